//! Where a row's time goes, from its commit in the source until it can be seen in the target.
//! All times are in microseconds, by the host's clock.

use hdrhistogram::Histogram;
use serde::Serialize;
use weir_capabilities::now;
use weir_contract::documents::Mark;

/// The last two are waits, which are left out of the stages in which they happened.
pub const STAGES: [&str; 7] = ["received", "decoded", "transformed", "written", "visible", "throttled", "blocked"];
const VISIBLE: usize = 4;
const MOST_STALLS: usize = 1024;

pub fn between(start: i64, end: i64) -> u64 {
    end.saturating_sub(start).max(0) as u64
}

/// How long a reader has not been reading.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Waits {
    pub throttled: u64,
    /// By a full queue or a checkpoint.
    pub blocked: u64,
}

/// One reader's waits so far, at moments in its past. A change that was committed during one waited too.
#[derive(Default)]
pub struct Stalls(Vec<(i64, Waits)>);

impl Stalls {
    fn total(&self) -> Waits {
        self.0.last().map(|(_, total)| *total).unwrap_or_default()
    }

    pub fn add(&mut self, ended_at: i64, waits: Waits) {
        if waits == Waits::default() {
            return;
        }
        let Waits { throttled, blocked } = self.total();
        if self.0.len() == MOST_STALLS {
            self.0 = self.0.iter().copied().skip(1).step_by(2).collect();
        }
        let throttled = throttled.saturating_add(waits.throttled);
        let blocked = blocked + waits.blocked;
        self.0.push((ended_at, Waits { throttled, blocked }));
    }

    pub fn between(&self, start: i64, end: i64) -> Waits {
        let [before, after] = [start, end.max(start)].map(|moment| {
            let earlier = self.0[..self.0.partition_point(|(ended_at, _)| *ended_at <= moment)].last();
            earlier.map(|(_, total)| *total).unwrap_or_default()
        });
        Waits { throttled: after.throttled - before.throttled, blocked: after.blocked - before.blocked }
    }
}

/// A batch's way so far.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub clock_skew_micros: i64,
    /// Before it was received.
    pub waits: Waits,
    pub received_at: i64,
    /// While it lay in the reader, which may receive more than one poll takes.
    pub later_waits: Waits,
    pub decoded_at: i64,
    /// Between being decoded and being queued.
    pub blocked: u64,
    pub queued_at: i64,
}

/// Rows that took about the same time, and are written but maybe not yet visible.
pub struct Sample {
    rows: u64,
    is_change: bool,
    spans: [u64; STAGES.len()],
    written_at: i64,
}

impl Timing {
    pub fn from_now() -> Self {
        let now = now();
        Self { received_at: now, decoded_at: now, queued_at: now, ..Self::default() }
    }

    /// By the host's clock. A queue's messages may have no time.
    pub fn oldest_change(&self, marks: &[Mark]) -> Option<i64> {
        let oldest = marks.iter().map(|mark| mark.time).filter(|time| *time > 0).min()?;
        Some(oldest.saturating_sub(self.clock_skew_micros))
    }

    /// For a batch whose writing began at `taken_at`, and has just ended.
    pub fn samples(&self, marks: &[Mark], rows: usize, taken_at: i64) -> Vec<Sample> {
        let written_at = now();
        let later = self.later_waits;
        let sample = |age: Option<u64>, rows: u64| {
            let throttled = self.waits.throttled.min(age.unwrap_or(u64::MAX));
            let stalled = self.waits.blocked.min(age.unwrap_or(0).saturating_sub(throttled));
            let spans = [
                age.unwrap_or(0).saturating_sub(throttled + stalled),
                between(self.received_at, self.decoded_at)
                    .saturating_sub(later.throttled.saturating_add(later.blocked)),
                between(self.decoded_at, self.queued_at).saturating_sub(self.blocked),
                between(taken_at, written_at),
                0,
                throttled.saturating_add(later.throttled),
                stalled + later.blocked + self.blocked + between(self.queued_at, taken_at),
            ];
            Sample { rows, is_change: age.is_some(), spans, written_at }
        };
        let ends = marks.iter().skip(1).map(|next| next.row as usize).chain([rows]);
        let mut ages: Vec<(u64, u64)> = Vec::new();
        for (mark, end) in marks.iter().zip(ends) {
            let age = between(mark.time.saturating_sub(self.clock_skew_micros), self.received_at);
            let count = end.saturating_sub(mark.row as usize) as u64;
            match ages.last_mut() {
                // The histograms keep two digits.
                Some((known, rows)) if known.abs_diff(age) <= age / 100 => *rows += count,
                _ => ages.push((age, count)),
            }
        }
        match marks {
            [] => vec![sample(None, rows as u64)],
            _ => ages.into_iter().map(|(age, rows)| sample(Some(age), rows)).collect(),
        }
    }
}

/// Durations, counted as Prometheus takes them.
#[derive(Clone, Copy, Default)]
pub struct Buckets {
    /// Of those up to each bound and above the one before, and last of those above all.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub sum: f64,
}

impl Buckets {
    pub const BOUNDS: [u64; 16] = [
        100,
        500,
        1_000,
        2_500,
        5_000,
        10_000,
        25_000,
        50_000,
        100_000,
        250_000,
        1_000_000,
        2_500_000,
        10_000_000,
        30_000_000,
        120_000_000,
        600_000_000,
    ];

    pub fn add(&mut self, span: u64, count: u64) {
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < span)] += count;
        self.sum += span as f64 * count as f64;
    }
}

/// Each stage's, and then their sum's.
pub struct Histograms {
    /// Copied rows are kept apart, as they would drown the changes.
    exact: [[Histogram<u64>; STAGES.len() + 1]; 2],
    pub buckets: [Buckets; STAGES.len() + 1],
}

impl Default for Histograms {
    fn default() -> Self {
        let exact = [(); 2].map(|()| std::array::from_fn(|_| Histogram::new(2).expect("two digits are allowed")));
        Self { exact, buckets: Default::default() }
    }
}

impl Histograms {
    /// With no `visible_at`, the rows could be seen once they were written.
    pub fn record(&mut self, samples: impl IntoIterator<Item = Sample>, visible_at: Option<i64>) {
        for mut sample in samples.into_iter().filter(|sample| sample.rows > 0) {
            sample.spans[VISIBLE] = visible_at.map_or(0, |visible_at| between(sample.written_at, visible_at));
            let total = sample.spans.iter().fold(0, |sum: u64, span| sum.saturating_add(*span));
            let histograms = self.exact[usize::from(sample.is_change)].iter_mut().zip(&mut self.buckets);
            for ((histogram, buckets), span) in histograms.zip(sample.spans.into_iter().chain([total])) {
                // It can only fail to grow, which loses one measurement.
                let _ = histogram.record_n(span, sample.rows);
                buckets.add(span, sample.rows);
            }
        }
    }

    pub fn report(&self) -> Latency {
        let of_changes = !self.exact[1][0].is_empty();
        let [stages @ .., total] = &self.exact[usize::from(of_changes)];
        Latency {
            rows: total.len(),
            of_changes,
            total: Figures::of(total),
            stages: Stages(stages.each_ref().map(Figures::of)),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Figures {
    pub mean_ms: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

impl Figures {
    fn of(histogram: &Histogram<u64>) -> Self {
        let millis = |quantile| histogram.value_at_quantile(quantile) as f64 / 1000.0;
        Self {
            mean_ms: histogram.mean().round() / 1000.0,
            p50_ms: millis(0.5),
            p99_ms: millis(0.99),
            max_ms: millis(1.0),
        }
    }
}

/// In the order of [`STAGES`].
#[derive(Debug, Clone, Default)]
pub struct Stages(pub [Figures; STAGES.len()]);

impl Serialize for Stages {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(STAGES.iter().zip(&self.0))
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Latency {
    pub rows: u64,
    /// The rows came from a log or queue, and are timed from their commit there.
    pub of_changes: bool,
    #[serde(flatten)]
    pub total: Figures,
    pub stages: Stages,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_and_skew_are_taken_out_of_the_first_stage() {
        let mut stalls = Stalls::default();
        stalls.add(900, Waits { throttled: 500, blocked: 0 });
        stalls.add(1050, Waits { throttled: 30, blocked: 20 });
        let timing = Timing {
            clock_skew_micros: 7000,
            waits: stalls.between(1000, 1100),
            received_at: 1100,
            ..Timing::default()
        };
        let marks = [(0, 8000), (3, 8090)].map(|(row, time)| Mark { row, time, ..Mark::default() });
        let spans = |sample: &Sample| (sample.rows, sample.spans[0], sample.spans[5], sample.spans[6]);
        assert_eq!(Vec::from_iter(timing.samples(&marks, 4, 0).iter().map(spans)), [(3, 50, 30, 20), (1, 0, 10, 0)]);
    }

    #[test]
    fn a_wait_after_receiving_is_not_decoding() {
        let later_waits = Waits { throttled: 900, blocked: 60 };
        let timing = Timing { received_at: 1000, later_waits, decoded_at: 2000, ..Timing::default() };
        let spans = timing.samples(&[], 1, 0)[0].spans;
        assert_eq!((spans[1], spans[5], spans[6]), (40, 900, 60));
    }
}
