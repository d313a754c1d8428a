//! The queues of one sink's writers, bounded by bytes.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use weir_contract::Result;

use super::ended;
use super::merges::footprint;
use crate::graph::throttle::LARGEST_POLL;
use crate::graph::{Rows, SinkTable};

/// A writer's queue holds this much, including the batch that is being written. An empty queue takes any one batch.
const QUEUE_BYTES: usize = 4 << 20;
/// A writer's memory grows to several times its largest batch and never shrinks, so only half of them get larger ones.
const LARGE_BATCH_BYTES: usize = 8 << 20;

/// What a writer is to do next.
pub enum Item {
    /// Batches of one table, in their order, which it writes as one.
    Rows(Arc<SinkTable>, Parts),
    /// Ends the epoch of this number, at this time.
    Barrier(u64, i64),
}

#[derive(Default)]
pub struct Parts {
    pub batches: Vec<Rows>,
    rows: usize,
    bytes: usize,
    /// Their [`footprint`].
    keys: HashSet<u64>,
}

impl Parts {
    fn of(rows: Rows, keys: HashSet<u64>) -> Self {
        let mut parts = Self::default();
        parts.push(rows, keys);
        parts
    }

    /// Whether the rows may join these batches. Both or neither must have marks, and together they must fit one poll.
    fn admits(&self, rows: &Rows) -> bool {
        let is_alike = self.batches[0].origin.marks.is_empty() == rows.origin.marks.is_empty();
        let count = self.rows + rows.len();
        let bytes = self.bytes + rows.bytes.0.len();
        is_alike && count as u64 <= LARGEST_POLL.rows && bytes as u64 <= LARGEST_POLL.bytes
    }

    fn push(&mut self, rows: Rows, keys: HashSet<u64>) {
        self.keys.extend(keys);
        self.rows += rows.len();
        self.bytes += rows.bytes.0.len();
        self.batches.push(rows);
    }
}

#[derive(Default)]
struct Slot {
    items: VecDeque<Item>,
    bytes: usize,
    /// The part of `bytes` that the writer has taken.
    taken: usize,
}

impl Slot {
    /// Joins the rows to those of their table that wait already, where that changes no order that counts. A write costs
    /// round trips, so a writer that is behind would otherwise never catch up.
    fn add(&mut self, sink_table: Arc<SinkTable>, rows: Rows, keys: HashSet<u64>) {
        self.bytes += rows.bytes.0.len();
        let stands_in_way = |item: &&mut Item| match item {
            Item::Rows(other, parts) => {
                Arc::ptr_eq(other, &sink_table) || other.is_ordered_with(&sink_table, || !parts.keys.is_disjoint(&keys))
            }
            Item::Barrier(..) => true,
        };
        match self.items.iter_mut().rev().find(stands_in_way) {
            Some(Item::Rows(other, parts)) if Arc::ptr_eq(other, &sink_table) && parts.admits(&rows) => {
                parts.push(rows, keys)
            }
            _ => self.items.push_back(Item::Rows(sink_table, Parts::of(rows, keys))),
        }
    }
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
    pub fn push(&self, slot: Option<usize>, sink_table: Arc<SinkTable>, rows: Rows) -> Result<u64> {
        let keys = footprint(&sink_table, &rows);
        let size = rows.bytes.0.len();
        let mut guard = self.slots.lock();
        let mut waiting_since = None::<Instant>;
        loop {
            let slots = guard.as_mut().ok_or_else(ended)?;
            let choices = if size > LARGE_BATCH_BYTES { slots.len().div_ceil(2) } else { slots.len() };
            let index = slot.or_else(|| (0..choices).min_by_key(|index| slots[*index].bytes)).unwrap_or(0);
            let slot = &mut slots[index];
            if slot.items.is_empty() || slot.bytes + size <= QUEUE_BYTES {
                slot.add(sink_table, rows, keys);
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
            if let Some(Item::Rows(_, parts)) = &item {
                slot.taken = parts.bytes;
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
