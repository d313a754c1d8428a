//! Notices that compaction may have removed a tombstone before it was read.
//!
//! A tombstone lives at least `delete.retention.ms` from its writing, and from when its row could last be read. A gap in the
//! offsets hides none while the partition has been read up to an end that is younger than that.

use weir_sdk::queue::{Client, Message, Place, Position, Run};
use weir_sdk::{Error, Result, system};

use super::Split;

/// How often within a tombstone's life the end is looked up.
const LOOKS: i64 = 16;

pub struct Watch {
    life_micros: i64,
    /// An end that has not been reached yet.
    end: Option<Position>,
    looked_at: i64,
}

impl Watch {
    pub fn new(life_ms: u64) -> Self {
        Self { life_micros: i64::try_from(life_ms).unwrap_or(i64::MAX).saturating_mul(1000), end: None, looked_at: 0 }
    }

    /// Returns whether the split has changed.
    pub fn advance(&mut self, client: &Client, split: &mut Split) -> Result<bool> {
        let now = system::now();
        let before = split.complete_at;
        if self.end.is_none() && now - self.looked_at > self.life_micros / LOOKS {
            self.end = client.locate(&split.partition(), Place::End)?;
            self.looked_at = now;
        }
        let is_reached = self.end.take_if(|end| split.next >= *end).is_some();
        split.complete_at = Some(if is_reached { self.looked_at } else { before.unwrap_or(now) });
        Ok(split.complete_at != before)
    }

    /// For a run that follows the split's position.
    pub fn check(&self, split: &Split, run: &Run) -> Result<()> {
        if split.complete_at.is_none_or(|time| system::now() - time < self.life_micros) || split.began_at.is_none() {
            return Ok(());
        }
        let mut messages = &run.messages[..];
        let mut next = split.next.offset;
        while !messages.is_empty() && Message::unpack(&mut messages)?.position.offset == next {
            next += 1;
        }
        if next < run.next.offset {
            return Err(Error::position_lost(format!(
                "{}, partition {}: the job has been behind for longer than delete.retention.ms, and offset {next} is gone. \
                 It may have deleted a row, so start over with --fresh into an empty target. If it only ended a transaction, \
                 raise delete.retention.ms",
                split.topic, split.number
            )));
        }
        Ok(())
    }
}
