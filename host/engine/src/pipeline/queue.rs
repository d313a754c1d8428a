//! The queues of one sink's writers, bounded by bytes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use weir_contract::Result;

use super::ended;
use crate::flow::{Lane, Rows};

/// For each writer, with the batch that it is writing. An empty queue takes any one batch.
const QUEUE_BYTES: usize = 4 << 20;
/// A writer's memory grows to several times its largest batch and never shrinks, so only half of them get larger ones.
const LARGE_BATCH_BYTES: usize = 8 << 20;

// Nearly all items are rows, so a box would only add an allocation.
#[allow(clippy::large_enum_variant)]
pub enum Item {
    Rows(Arc<Lane>, Rows),
    /// Ends the epoch of this number, at this time.
    Barrier(u64, i64),
}

#[derive(Default)]
struct Slot {
    items: VecDeque<Item>,
    bytes: usize,
    /// The part of `bytes` that the writer has taken.
    taken: usize,
}

pub struct Queues {
    /// None once the attempt has ended.
    slots: Mutex<Option<Vec<Slot>>>,
    filled: Vec<Condvar>,
    drained: Condvar,
}

impl Queues {
    pub fn new(writers: usize) -> Self {
        let slots = Mutex::new(Some((0..writers).map(|_| Slot::default()).collect()));
        Self { slots, filled: (0..writers).map(|_| Condvar::new()).collect(), drained: Condvar::new() }
    }

    /// With no `slot`, the rows go to the writer that has least to do. Returns the microseconds that it waited for room.
    pub fn push(&self, slot: Option<usize>, lane: Arc<Lane>, rows: Rows) -> Result<u64> {
        let (size, mut guard, mut waiting_since) = (rows.bytes.0.len(), self.slots.lock(), None::<Instant>);
        loop {
            let slots = guard.as_mut().ok_or_else(ended)?;
            let choices = if size > LARGE_BATCH_BYTES { slots.len().div_ceil(2) } else { slots.len() };
            let index = slot.or_else(|| (0..choices).min_by_key(|index| slots[*index].bytes)).unwrap_or(0);
            let slot = &mut slots[index];
            if slot.items.is_empty() || slot.bytes + size <= QUEUE_BYTES {
                slot.bytes += size;
                slot.items.push_back(Item::Rows(lane, rows));
                self.filled[index].notify_one();
                return Ok(waiting_since.map_or(0, |since| since.elapsed().as_micros() as u64));
            }
            waiting_since.get_or_insert_with(Instant::now);
            self.drained.wait(&mut guard);
        }
    }

    pub fn push_barrier(&self, epoch: u64, time: i64) {
        for (slot, filled) in self.slots.lock().iter_mut().flatten().zip(&self.filled) {
            slot.items.push_back(Item::Barrier(epoch, time));
            filled.notify_one();
        }
    }

    /// Frees the room of the previous item. None if nothing is there and `wait` is false.
    pub fn pop(&self, index: usize, wait: bool) -> Result<Option<Item>> {
        let mut guard = self.slots.lock();
        loop {
            let slot = &mut guard.as_mut().ok_or_else(ended)?[index];
            slot.bytes -= std::mem::take(&mut slot.taken);
            let item = slot.items.pop_front();
            if let Some(Item::Rows(_, rows)) = &item {
                slot.taken = rows.bytes.0.len();
            }
            self.drained.notify_all();
            if item.is_some() || !wait {
                return Ok(item);
            }
            self.filled[index].wait(&mut guard);
        }
    }

    pub fn close(&self) {
        *self.slots.lock() = None;
        self.filled.iter().chain([&self.drained]).for_each(|waiters| _ = waiters.notify_all());
    }
}
