//! How far event time has come in every partition of a table's source.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use weir_sdk::transform::Inputs;

/// Samples of the highest time are this part of the idle timeout apart, and this many are kept.
const SAMPLES_PER_TIMEOUT: i64 = 8;
const MOST_SAMPLES: usize = 32;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Partition {
    highest: i64,
    /// When its last row came, by the clock.
    heard_at: i64,
}

/// All times are in microseconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watermark {
    pub source: String,
    partitions: BTreeMap<String, Partition>,
    /// Times by the clock, in order, each with the highest event time that had come by then.
    samples: VecDeque<(i64, i64)>,
}

impl Watermark {
    pub fn highest(&self) -> Option<i64> {
        self.samples.back().map(|(_, highest)| *highest)
    }

    /// An idle partition counts as having come as far as the others had when its timeout began. So a backlog that
    /// arrives in all partitions at once closes no window before each of them is read.
    fn progress(&self, name: &str, drained_at: Option<i64>, idle_timeout: i64) -> i64 {
        let own = self.partitions.get(name);
        let since = drained_at.map(|time| time.saturating_sub(idle_timeout));
        let since = since.filter(|since| own.is_none_or(|own| own.heard_at <= *since));
        let sample = since.and_then(|since| self.samples.iter().rfind(|(time, _)| *time <= since));
        own.map(|own| own.highest).max(sample.map(|(_, highest)| *highest)).unwrap_or(i64::MIN)
    }

    /// How far all partitions but the current one have come.
    pub fn of_others(&self, inputs: Option<&Inputs>, idle_timeout: i64) -> i64 {
        let Some(inputs) = inputs else { return i64::MAX };
        // One that has left the job for good is drained for all time.
        let others = inputs.partitions.iter().filter(|(_, drained_at)| **drained_at != Some(i64::MAX));
        let others = others.filter(|(name, _)| Some(*name) != inputs.current.as_ref());
        let lowest = others.map(|(name, drained_at)| self.progress(name, *drained_at, idle_timeout)).min();
        if inputs.has_unplanned { i64::MIN } else { lowest.unwrap_or(i64::MAX) }
    }

    pub fn of_current(&self, inputs: Option<&Inputs>) -> i64 {
        let own = inputs.and_then(|inputs| self.partitions.get(inputs.current.as_ref()?));
        own.map_or(i64::MIN, |own| own.highest)
    }

    /// The current partition has given rows, and has come this far.
    pub fn advance(&mut self, inputs: Option<&Inputs>, highest: i64, now: i64, idle_timeout: i64) {
        if let Some(Inputs { source, partitions, current, .. }) = inputs {
            self.source.clone_from(source);
            self.partitions.retain(|name, _| partitions.contains_key(name));
            self.partitions.extend(current.clone().map(|name| (name, Partition { highest, heard_at: now })));
        }
        let highest = self.highest().unwrap_or(highest).max(highest);
        let period = idle_timeout / SAMPLES_PER_TIMEOUT + 1;
        self.samples.pop_back_if(|(time, _)| *time / period >= now / period);
        self.samples.push_back((now, highest));
        self.samples.drain(..self.samples.len().saturating_sub(MOST_SAMPLES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: i64 = 60;

    fn inputs(current: Option<&str>, drained_at: [Option<i64>; 2]) -> Inputs {
        let partitions = ["a", "b"].map(String::from).into_iter().zip(drained_at).collect();
        Inputs { partitions, current: current.map(String::from), ..Inputs::default() }
    }

    #[test]
    fn a_partition_holds_time_back_until_it_is_seen_to_be_idle() {
        let mut watermark = Watermark::default();
        let a = inputs(Some("a"), [None; 2]);
        watermark.advance(Some(&a), 500, 1000, TIMEOUT);
        assert_eq!(watermark.of_others(Some(&a), TIMEOUT), i64::MIN);
        assert_eq!(watermark.of_others(Some(&inputs(Some("a"), [None, Some(1059)])), TIMEOUT), i64::MIN);
        assert_eq!(watermark.of_others(Some(&inputs(None, [None, Some(1060)])), TIMEOUT), 500);
        assert_eq!(watermark.of_others(Some(&Inputs { has_unplanned: true, ..Inputs::default() }), TIMEOUT), i64::MIN);
    }

    #[test]
    fn a_backlog_after_a_pause_waits_for_the_partitions_that_were_idle() {
        let mut watermark = Watermark::default();
        watermark.advance(Some(&inputs(Some("a"), [None; 2])), 500, 1000, TIMEOUT);
        watermark.advance(Some(&inputs(Some("b"), [None; 2])), 490, 1001, TIMEOUT);
        let after_pause = inputs(Some("a"), [Some(5000); 2]);
        watermark.advance(Some(&after_pause), 9000, 5001, TIMEOUT);
        assert_eq!(watermark.of_others(Some(&after_pause), TIMEOUT), 500);
    }
}
