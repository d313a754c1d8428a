//! Carries out what foreign keys do, where the source's log lacks it.
//!
//! A window of the log is held back until all before it is committed. The children that its cascades name are then read
//! from each target, and the window is played through in memory, in its order. Its own changes and those that follow from
//! it commit with one checkpoint, so no cascade ever meets a target that is ahead of it.

mod collation;
mod links;
mod playback;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;

pub use collation::fold;
use links::Links;
pub use links::check;
use playback::Playback;
use stored::{Found, Targets};
use weir_contract::cascade::Cascade;
use weir_contract::documents::{Delivery, Distribution};
use weir_contract::name::TableName;
use weir_contract::{Error, Result};

use crate::graph::roles::Identity;
use crate::graph::{Rows, SinkTable, TableFlow};
use crate::job::Job;
use crate::metrics::latency::Timing;

/// One step of a window.
pub enum Entry {
    /// As the sink of this index would get them.
    Rows(usize, Arc<TableFlow>, Rows),
    Cascade(Cascade, Timing),
}

/// Why a window has no result.
pub enum Setback {
    /// Only a new copy of the table with this id can be right, for this reason.
    Untraceable(u32, String),
    Failure(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

/// What one sink is to write for a window.
#[derive(Default)]
pub struct Outcome {
    /// Each table's rows in their order, and the tables in that of their first. A table may come again.
    pub tables: Vec<(Arc<TableFlow>, Vec<Rows>)>,
    places: HashMap<u32, usize>,
    /// How many rows its cascades delete or change.
    pub cascaded: u64,
    /// Its writers can keep any table's rows in a transaction.
    pub finds_rows: bool,
}

impl Outcome {
    fn add(&mut self, sink: usize, flow: &Arc<TableFlow>, rows: Rows) {
        // Such a target may have the foreign keys too, or others' keys, and then one table's rows must not pass another's.
        let keeps_order = flow.sink_tables[sink].as_ref().is_some_and(|sink_table| {
            sink_table.distribution == Distribution::Single || sink_table.state.shares_keys()
        });
        if keeps_order && self.tables.last().is_some_and(|(last, _)| last.id != flow.id) {
            self.places.remove(&flow.id);
        }
        let place = *self.places.entry(flow.id).or_insert(self.tables.len());
        if place == self.tables.len() {
            self.tables.push((flow.clone(), Vec::new()));
        }
        self.tables[place].1.push(rows);
    }
}

/// Serves one reader.
pub struct Cascader<'job> {
    job: &'job Job,
    targets: Targets<'job>,
    /// By sink and table id: the sink table as planned, and as one that commits with the checkpoint.
    transactional: HashMap<(usize, u32), (Arc<SinkTable>, Arc<SinkTable>)>,
}

impl<'job> Cascader<'job> {
    pub fn new(identity: &Identity<'job>) -> Self {
        Self { job: identity.job, targets: Targets::new(identity), transactional: HashMap::new() }
    }

    /// `flows` are the source's tables that have foreign keys.
    pub fn resolve(&mut self, sink: usize, flows: &[Arc<TableFlow>], window: &[Entry]) -> Result<Outcome, Setback> {
        let links = Links::new(self.job, sink, flows);
        let mut found = Found::default();
        links.check_window(window)?;
        // Each round shows which children the next level needs.
        loop {
            let mut playback = Playback::new(&links, &found, window);
            playback.play()?;
            let wanted = std::mem::take(&mut playback.wanted);
            if wanted.is_empty() {
                return Ok(playback.outcome()?);
            }
            for (link, keys) in wanted {
                self.targets.fetch(&links, link, keys, &mut found)?;
            }
        }
    }

    /// A writer defines a table anew for each sink table that it has not seen, so the same one is given again.
    pub fn transactional(&mut self, sink: usize, sink_table: &Arc<SinkTable>) -> Result<Arc<SinkTable>> {
        if sink_table.delivery != Delivery::Idempotent {
            return Ok(sink_table.clone());
        }
        let known = self
            .transactional
            .get(&(sink, sink_table.state.id))
            .filter(|(planned, _)| Arc::ptr_eq(planned, sink_table));
        let twin = match known {
            Some((_, twin)) => twin.clone(),
            None => Arc::new(sink_table.as_transactional(&self.job.sinks[sink])?),
        };
        self.transactional.insert((sink, sink_table.state.id), (sink_table.clone(), twin.clone()));
        Ok(twin)
    }
}

fn unknown_key(table: &TableName, key: &str) -> Error {
    Error::internal(format!("it reports a cascade by {key}, which is no foreign key of {table}"))
}
