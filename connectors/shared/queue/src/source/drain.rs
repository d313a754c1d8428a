//! Finds out up to when a partition has been read, by asking the broker for its end now and then.

use weir_sdk::queue::{Client, Place, Position};
use weir_sdk::{Result, system};

use super::Split;

const SHORTEST_PAUSE_MICROS: i64 = 500_000;
/// So that a reader of many partitions asks no more than 20 times a second.
const PAUSE_FOR_EACH_MICROS: i64 = 50_000;

#[derive(Default)]
pub struct Drain {
    asked_at: i64,
    /// The answer, until it has been read to.
    end: Option<Position>,
}

impl Drain {
    /// A time at which the partition had no more than has now been read. The reader holds this many `partitions`.
    pub fn advance(&mut self, client: &Client, split: &Split, partitions: usize) -> Result<Option<i64>> {
        let pause = SHORTEST_PAUSE_MICROS.max(PAUSE_FOR_EACH_MICROS * partitions as i64);
        let now = system::now();
        if self.end.is_none() && now - self.asked_at >= pause {
            self.asked_at = now;
            self.end = Some(client.locate(&split.partition(), Place::End)?.unwrap_or_default());
        }
        Ok(self.end.take_if(|end| split.next >= *end).map(|_| self.asked_at))
    }
}
