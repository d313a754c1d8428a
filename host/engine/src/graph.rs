//! The way of each table from its source, through transforms and routes, to its sinks.

pub mod cascade;
mod changes;
mod design;
mod error_budget;
mod json;
mod lookup;
mod masks;
pub mod roles;
mod rows;
pub mod scan;
pub mod throttle;
mod transforms;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

pub use changes::{Change, Planned, plan_changes};
pub use design::{Branch, Designer, Outlet, carried_key};
pub use error_budget::{Allowance, without_keys};
pub use json::canonical_json;
pub use rows::{Origin, Rows, decode_table};
pub use transforms::{Conveyor, Destination, Transforms};
use weir_capabilities::bindings::types;
use weir_contract::documents::{Delivery, Distribution, Overlap, SplitInfo};
use weir_contract::name::TableName;
use weir_contract::table::{Operation, Table};
use weir_contract::{Error, Result};

use crate::job::{Job, Stage};
use crate::metrics::telemetry::Label;
use crate::state::checkpoint::{Blob, TableState, TargetState};

/// One version of a table in one sink.
pub struct Lane {
    pub state: TargetState,
    pub target: types::Target,
    pub delivery: Delivery,
    pub distribution: Distribution,
    pub takes_zero_dates: bool,
    pub keeps_omitted: bool,
    pub takes_marks: bool,
    pub shows_at_once: bool,
}

impl Lane {
    pub fn new(state: &TargetState, sink: &Stage) -> Result<Self> {
        let plan = state.plan.clone().unwrap_or_default();
        Ok(Self {
            state: state.clone(),
            target: state.for_sink(sink)?,
            delivery: plan.delivery,
            distribution: plan.distribution,
            takes_zero_dates: plan.zero_dates,
            keeps_omitted: plan.keeps_omitted,
            takes_marks: plan.takes_marks,
            shows_at_once: plan.shows_at_once,
        })
    }

    /// The same, with rows that commit with the checkpoint.
    pub fn as_transactional(&self, sink: &Stage) -> Result<Self> {
        let mut state = self.state.clone();
        state.plan.iter_mut().for_each(|plan| plan.delivery = Delivery::Transactional);
        Self::new(&state, sink)
    }

    /// Whether rows with different keys may meet in the target, as in a further unique index.
    pub fn may_collide(&self) -> bool {
        self.delivery == Delivery::Transactional
    }

    /// A mirror needs every change, since a row that was copied later may have displaced another by a unique value.
    pub fn needs(&self, overlap: &Overlap) -> bool {
        let is_mirror = self.state.plan.as_ref().is_some_and(|plan| plan.finds_rows);
        let keeps_strays = matches!(self.delivery, Delivery::Idempotent | Delivery::AtLeastOnce);
        let keeps_purged = self.delivery != Delivery::Staged;
        is_mirror || (overlap.follows_interruption && keeps_strays) || (overlap.follows_purge && keeps_purged)
    }

    /// Whether the sink may count on the order between this table's rows and the other's. `keys_meet` says whether
    /// they have a key in common.
    pub fn is_ordered_with(&self, other: &Self, keys_meet: impl FnOnce() -> bool) -> bool {
        let is_sequential = |lane: &Self| matches!(lane.distribution, Distribution::Single | Distribution::Group);
        let share_keys = self.state.shares_keys() && self.state.name == other.state.name && keys_meet();
        let [own, others] = [self, other].map(|lane| lane.state.plan.as_ref().filter(|plan| plan.mingles));
        let mingle = own.zip(others).is_some_and(|(own, others)| own.destination == others.destination);
        share_keys || mingle || (is_sequential(self) && is_sequential(other))
    }
}

/// One version of a source's table.
pub struct Flow {
    pub id: u32,
    pub label: Label,
    pub table: Arc<Table>,
    pub definition: Blob,
    pub root: Branch,
    /// By sink.
    pub lanes: Vec<Option<Arc<Lane>>>,
}

impl Flow {
    pub fn lane(&self, sink: usize) -> Result<&Arc<Lane>> {
        self.lanes[sink].as_ref().ok_or_else(|| Error::internal("a sink has not planned a table"))
    }

    /// The ways to the sinks that need these changes, and to those that must not get them.
    pub fn divide(&self, overlap: &Overlap) -> [Branch; 2] {
        // A row that has moved may be deleted from a table that was copied earlier.
        let needs = |outlet: &Outlet| {
            outlet.takes_moved_rows() || self.lanes[outlet.sink].as_ref().is_none_or(|lane| lane.needs(overlap))
        };
        [true, false].map(|wanted| self.root.pruned(&|_| true, &|outlet| needs(outlet) == wanted))
    }

    /// Rows that were scanned, as a reader of the job would give them.
    pub fn admit(&self, rows: &Rows, operation: Operation) -> Result<Rows> {
        let mut rows = rows.recast(self.id, &self.table, operation)?;
        rows.origin.label = self.label.clone();
        Ok(rows)
    }
}

/// Every table's flow. It changes only between epochs.
#[derive(Default)]
pub struct Catalog {
    flows: HashMap<u32, Arc<Flow>>,
    ids: HashMap<(usize, TableName), u32>,
}

impl Catalog {
    pub fn update<'job>(
        &mut self,
        job: &'job Job,
        transforms: &Transforms<'job>,
        id: u32,
        state: &TableState,
    ) -> Result<()> {
        let source = job.sources.iter().position(|source| source.name == state.source);
        let source = source.ok_or_else(|| Error::internal(format!("the job has no source {}", state.source)))?;
        if state.dropped {
            self.flows.remove(&id);
            return Ok(());
        }
        let lane =
            |sink: &Stage| state.targets.get(&sink.name).map(|state| Lane::new(state, sink).map(Arc::new)).transpose();
        let table = Arc::new(decode_table(state.definition.as_ref())?);
        let root = Designer::new(job, transforms).design(source, id, &table)?;
        masks::check_unchanged(job, state, &root)?;
        for outlet in root.outlets() {
            let sink = &job.sinks[outlet.sink];
            // Sinks read batches unchecked, by the definition that they were given.
            let known =
                state.targets.get(&sink.name).map(|target| decode_table(target.definition.as_ref())).transpose()?;
            if known.as_ref() != Some(&outlet.table) {
                return Err(Error::config(format!(
                    "{} no longer reaches the {sink} as it did at the checkpoint: start over with --fresh",
                    state.name
                )));
            }
        }
        let lanes = job.sinks.iter().map(lane).collect::<Result<_>>()?;
        self.insert(
            source,
            Flow { id, label: state.label(), table, definition: state.definition.clone(), root, lanes },
        );
        Ok(())
    }

    pub fn insert(&mut self, source: usize, flow: Flow) {
        self.ids.insert((source, flow.table.name().clone()), flow.id);
        self.flows.insert(flow.id, Arc::new(flow));
    }

    pub fn get(&self, id: u32) -> Option<Arc<Flow>> {
        self.flows.get(&id).cloned()
    }

    /// The source's tables that have foreign keys, by their ids.
    pub fn children(&self, source: &Stage) -> Vec<Arc<Flow>> {
        let is_child = |flow: &&Arc<Flow>| !flow.table.info.foreign_keys.is_empty() && flow.label.0 == source.name;
        let mut children = Vec::from_iter(self.flows.values().filter(is_child).cloned());
        children.sort_by_key(|flow| flow.id);
        children
    }

    /// The definitions that a reader gets with a split.
    pub fn definitions_for(&self, source: usize, split: &SplitInfo) -> Result<Vec<Vec<u8>>> {
        let all = self
            .ids
            .iter()
            .filter(|((own, _), _)| split.all_tables && *own == source)
            .filter_map(|(_, id)| self.get(*id));
        let named = split.table.as_ref().map(|name| self.find(source, name)).transpose()?;
        Ok(named.into_iter().chain(all).map(|flow| flow.definition.0.to_vec()).collect())
    }

    pub fn find(&self, source: usize, name: &TableName) -> Result<Arc<Flow>> {
        let flow = self.ids.get(&(source, name.clone())).and_then(|id| self.get(*id));
        flow.ok_or_else(|| Error::internal(format!("it names the table {name}, which it has not defined")))
    }
}
