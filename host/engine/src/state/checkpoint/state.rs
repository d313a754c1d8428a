//! All that a job needs to go on after a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use weir_capabilities::bindings::types;
use weir_contract::Result;
use weir_contract::documents::{ChangeKind, Distribution, PlanInfo, SplitInfo, TablePlan, TargetInfo};
use weir_contract::name::TableName;
use weir_contract::share::{Share, Sharing};

use super::{Parked, PieceLog};
use crate::job::{Job, JobIdentity, Stage};
use crate::state::time_zone::JobZone;

/// A table by its source's name and its own there.
pub type Label = Arc<(String, String)>;

/// Bytes that only a connector understands.
#[derive(Debug, Clone, PartialEq)]
pub struct Blob(pub Arc<Vec<u8>>);

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl AsRef<[u8]> for Blob {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(self))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self::from).map_err(de::Error::custom)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub owner: String,
    pub run: String,
    /// The highest parallelism of any process of this owner.
    pub widest_parallelism: u32,
    /// The process that stored it.
    pub holder: String,
    pub stored_at: String,
    pub fingerprint: BTreeMap<String, String>,
    /// None in a checkpoint from before there was any.
    pub job_file: Option<JobIdentity>,
    pub time_zone: JobZone,
    /// The last epoch that was decided. An epoch has the number of the checkpoint that decides it.
    pub epoch: u64,
    pub complete: bool,
    /// Its process stored it as its last, when it was asked to stop.
    pub stopped: bool,
    /// A source waits for more rows.
    #[serde(rename = "is_endless")]
    pub is_unbounded: bool,
    /// Set if the job was begun by several workers.
    pub division: Option<Division>,
    /// The epoch that last replayed rejected rows. Those of earlier epochs no longer count.
    pub replayed_at: u64,
    /// These four are by the stage's name.
    pub sources: BTreeMap<String, SourceState>,
    pub transforms: BTreeMap<String, Blob>,
    /// Staged work of tables that are published when their first copy or their upkeep ends.
    pub held: BTreeMap<String, Vec<Staged>>,
    /// What `epoch` decided, and may not have been carried out yet.
    pub pending: BTreeMap<String, Pending>,
    /// For each sink that keeps a number with its rows: the number that it had after each table's last change.
    #[serde(rename = "marks")]
    pub target_progress: BTreeMap<String, BTreeMap<u32, u64>>,
    /// A table's index is its id.
    pub tables: Vec<TableState>,
    /// Of input that could not be read, and belongs to no known table.
    pub strays: Tally,
    pub counters: BTreeMap<String, u64>,
    /// By the source's name, a line break, and the name of the merged table. Without the last two, it holds for each.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub arrivals: BTreeMap<String, StoredArrivals>,
    /// By transform.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub state_logs: BTreeMap<String, PieceLog>,
    /// By source.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parked: BTreeMap<String, Parked>,
    /// What earlier epochs decided, and committers are still at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<BackgroundTask>,
}

/// The keys that a source's last transaction has inserted into merged tables. It may yet delete them from others.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredArrivals {
    /// Of that transaction.
    pub time: i64,
    /// For each key, its hash and its table's id, in 20 bytes.
    pub keys: Blob,
    /// The ids of the tables that got too many to remember.
    pub overflowed: BTreeSet<u32>,
}

/// What one mask does to one table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Masking {
    /// As in the mask's [`Lineage`](weir_contract::cascade::Lineage).
    pub columns: BTreeMap<String, String>,
    /// The source's columns that those are.
    pub origins: BTreeSet<String>,
}

/// How a job is divided among workers.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Division {
    pub sharing: Sharing,
    /// What all shares have in common.
    pub share: Share,
    /// All that comes before the shares is done.
    pub is_stored: bool,
    /// The shares are complete, and this state has taken in what they did.
    pub is_merged: bool,
}

impl Division {
    pub fn job_of_share(&self, job: &Job, run: &str, index: u32) -> Job {
        job.of_share(run, self.sharing, Share { index, ..self.share.clone() })
    }

    pub fn is_in_force(&self) -> bool {
        self.is_stored && !self.is_merged && self.sharing != Sharing::Whole
    }
}

/// In place of a table's id.
pub const NO_TABLE: u32 = u32::MAX;

impl State {
    /// Fails unless the job may go on from this checkpoint.
    pub fn check_resumable_by(&self, job: &Job) -> Result<()> {
        job.check_resumable(&self.run, self.job_file.as_ref(), &self.fingerprint)
    }

    /// Whether there is anything to go on from. A queue has positions before it has tables.
    pub fn has_begun(&self) -> bool {
        !self.tables.is_empty()
            || self.division.as_ref().is_some_and(|division| division.is_stored)
            || self.sources.values().any(|source| source.position.is_some())
    }

    /// The table with this id, as the sink of this name has it.
    pub fn target(&self, sink: &str, id: u32) -> Option<&TargetState> {
        self.tables.get(id as usize)?.targets.get(sink)
    }

    pub(super) fn logs(&self) -> impl Iterator<Item = &PieceLog> {
        self.state_logs.values().chain(self.parked.values().map(|parked| &parked.log))
    }

    pub fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.tables.iter().map(|table| &table.tally).chain([&self.strays])
    }

    /// Without those of copies that start again.
    pub fn lasting_tallies(&self) -> impl Iterator<Item = &Tally> {
        self.tables.iter().filter(|table| !table.restarts).map(|table| &table.tally).chain([&self.strays])
    }

    pub fn tally(&mut self, id: u32) -> &mut Tally {
        self.tables.get_mut(id as usize).map_or(&mut self.strays, |table| &mut table.tally)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceState {
    pub planner: Option<Blob>,
    /// The splits that have not ended, by id.
    pub splits: BTreeMap<u64, Split>,
    /// The last states of splits that the planner has not been told of.
    pub finished: Vec<Blob>,
    pub next_split: u64,
    pub work_done: u64,
    pub work_total: u64,
    /// The work that is done, and all of it, of each table that has an estimate.
    pub table_work: BTreeMap<String, (u64, u64)>,
    /// The tables that have been read to their end. They count as `copied` only when all are, so this is for showing.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub read_tables: BTreeSet<String>,
    /// The table of the last split that was planned, for as long as further ones may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_being_planned: Option<TableName>,
    /// The tables of which a reader has handed a split back to the planner.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub handed_back: BTreeSet<TableName>,
    pub position: Option<String>,
    /// How many seconds the position was behind the present.
    pub lag: Option<u64>,
}

impl SourceState {
    pub fn expect(&mut self, plan: &PlanInfo) {
        self.work_total = self.work_total.saturating_add(plan.work);
        for (name, work) in &plan.tables {
            let (_, total) = self.table_work.entry(name.to_string()).or_default();
            *total = total.saturating_add(*work);
        }
    }

    pub fn add_work(&mut self, split: u64, work: u64) {
        self.work_done = self.work_done.saturating_add(work);
        if work == 0 {
            return;
        }
        let table = self.splits.get(&split).and_then(|split| split.info.table.as_ref());
        if let Some((done, _)) = table.and_then(|name| self.table_work.get_mut(&name.to_string())) {
            *done = done.saturating_add(work);
        }
    }

    /// Returns the split's id.
    pub fn add_split(&mut self, split: Split) -> u64 {
        let id = self.next_split;
        let table = split.copied_table().cloned();
        self.splits.insert(id, split);
        self.next_split += 1;
        if let Some(table) = table {
            self.handed_back.remove(&table);
            self.note_unread(&table);
            if let Some(previous) = self.table_being_planned.replace(table) {
                self.note_if_read(&previous);
            }
        }
        id
    }

    /// Notes that the planner has no further split of the table that it planned last.
    pub fn end_planning_of_table(&mut self) {
        if let Some(table) = self.table_being_planned.take() {
            self.note_if_read(&table);
        }
    }

    pub fn has_splits_of_several_tables(&self) -> bool {
        let mut tables = self.splits.values().filter_map(Split::copied_table);
        let first = tables.next();
        tables.any(|table| Some(table) != first)
    }

    /// Comes before the split's end.
    pub fn note_handed_back(&mut self, split: u64) {
        self.handed_back.extend(self.splits.get(&split).and_then(Split::copied_table).cloned());
    }

    pub fn end_split(&mut self, id: u64) {
        if let Some(split) = self.splits.remove(&id)
            && let Some(table) = split.copied_table()
        {
            self.note_if_read(table);
        }
    }

    /// For a table whose copy starts again.
    pub fn forget_work(&mut self, table: &TableName) {
        self.note_unread(table);
        if let Some((done, _)) = self.table_work.get_mut(&table.to_string()) {
            self.work_done = self.work_done.saturating_sub(std::mem::take(done));
        }
    }

    /// The work that a table has taken replaces its estimate in the total.
    fn note_if_read(&mut self, table: &TableName) {
        let is_owed = self.table_being_planned.as_ref() == Some(table) || self.handed_back.contains(table);
        if is_owed || self.splits.values().any(|split| split.copied_table() == Some(table)) {
            return;
        }
        let (done, estimate) = self.table_work.get(&table.to_string()).copied().unwrap_or_default();
        if self.read_tables.insert(table.to_string()) {
            self.work_total = self.work_total.saturating_add(done).saturating_sub(estimate);
        }
    }

    fn note_unread(&mut self, table: &TableName) {
        let name = table.to_string();
        if self.read_tables.remove(&name) {
            let (done, estimate) = self.table_work.get(&name).copied().unwrap_or_default();
            self.work_total = self.work_total.saturating_add(estimate).saturating_sub(done);
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub state: Blob,
    pub info: SplitInfo,
}

impl Split {
    /// The table of which it copies a part.
    fn copied_table(&self) -> Option<&TableName> {
        if self.info.unbounded { None } else { self.info.table.as_ref() }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub source: String,
    pub name: TableName,
    pub definition: Blob,
    /// An interrupted copy starts again, and this one has not reached its end.
    pub restarts: bool,
    /// It is to be copied again, and its planner's state does not yet know.
    pub resyncs: bool,
    pub copied: bool,
    pub dropped: bool,
    /// The last epoch that ended with the table being emptied, dropped or copied again.
    pub emptied_at: u64,
    /// By the sink's name.
    pub targets: BTreeMap<String, TargetState>,
    pub tally: Tally,
    /// By the mask's name. None in a job without masks, and in a checkpoint from before they were recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masks: Option<BTreeMap<String, Masking>>,
}

impl TableState {
    /// One that has not been defined yet.
    pub fn new(source: String, name: TableName) -> Self {
        Self {
            source,
            name,
            definition: Vec::new().into(),
            restarts: false,
            resyncs: false,
            copied: false,
            dropped: true,
            emptied_at: 0,
            targets: BTreeMap::new(),
            tally: Tally::default(),
            masks: None,
        }
    }

    pub fn label(&self) -> Label {
        Arc::new((self.source.clone(), self.name.to_string()))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub read: u64,
    pub rejected: u64,
    /// By the sink's name.
    pub written: BTreeMap<String, u64>,
}

impl Tally {
    pub fn add(&mut self, part: &Self) {
        self.read += part.read;
        self.rejected += part.rejected;
        for (sink, rows) in &part.written {
            *self.written.entry(sink.clone()).or_default() += rows;
        }
    }
}

/// A table as one sink knows it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TargetState {
    pub id: u32,
    pub name: TableName,
    pub definition: Blob,
    pub plan: Option<TablePlan>,
    pub shared: bool,
    #[serde(rename = "joins")]
    pub is_already_open: bool,
    pub copied: bool,
    pub origin: Option<(String, String)>,
}

/// What a sink is told of a reset, as in [`TargetInfo`].
#[derive(Clone, Copy, Default)]
pub struct ResetCause {
    pub purged: bool,
    pub interrupted: bool,
}

impl TargetState {
    /// Options come from the job as it is now, so that none is stored.
    pub fn for_sink(&self, sink: &Stage) -> Result<types::Target> {
        self.for_plan(sink, ResetCause::default())
    }

    pub fn for_plan(&self, sink: &Stage, ResetCause { purged, interrupted }: ResetCause) -> Result<types::Target> {
        let Self { shared, is_already_open, copied, .. } = *self;
        let options = sink.options_for(&self.name);
        let plan = self.plan.clone();
        let origin = self.origin.clone();
        let info = TargetInfo { options, plan, shared, is_already_open, copied, purged, interrupted, origin };
        Ok(types::Target { id: self.id, table: self.definition.0.to_vec(), info: serde_json::to_string(&info)? })
    }

    /// Whether a key of this table may be another's in the target.
    pub fn shares_keys(&self) -> bool {
        self.shared && self.origin.is_none()
    }

    /// Whether its rows and those of other such tables of the sink must keep their order, for foreign keys.
    pub fn is_linked(&self) -> bool {
        let has_one_writer = |plan: &TablePlan| plan.finds_rows && plan.distribution == Distribution::Single;
        self.plan.as_ref().is_some_and(|plan| plan.is_linked || has_one_writer(plan))
    }

    pub fn is_held(&self) -> bool {
        !self.copied && self.plan.as_ref().is_some_and(|plan| plan.hold)
    }
}

/// A writer's committable.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    pub table: u32,
    pub data: Blob,
}

impl Staged {
    pub fn for_sink(&self) -> types::Committable {
        types::Committable { target: self.table, data: self.data.0.to_vec() }
    }
}

/// One sink's part of a decision, in the order in which it is carried out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub journals: Vec<Journal>,
    pub staged: Vec<Staged>,
    /// The tables of `staged`, and those whose hold ends.
    pub targets: Vec<TargetState>,
    pub changes: Vec<(ChangeKind, TargetState)>,
}

/// The rows of one writer's open transaction.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub slot: u32,
    pub file: String,
    pub checksum: u64,
    pub targets: Vec<TargetState>,
}

/// Work on some of a sink's tables, beside which the job goes on. It is repeated until a checkpoint lacks it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BackgroundTask {
    pub id: u64,
    pub sink: String,
    pub work: Work,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    /// Changes in their order. The tables get no rows meanwhile.
    Apply(Vec<(ChangeKind, TargetState)>),
    /// It follows the table's commit of this epoch. The table gets no commit meanwhile.
    Upkeep(u64, Box<TargetState>),
}

impl BackgroundTask {
    pub fn new(sink: &Stage, work: Work) -> Self {
        Self { id: weir_capabilities::random(), sink: sink.name.clone(), work }
    }

    pub fn is_upkeep(&self) -> bool {
        matches!(self.work, Work::Upkeep(..))
    }

    pub fn targets(&self) -> Vec<&TargetState> {
        match &self.work {
            Work::Apply(changes) => changes.iter().map(|(_, target)| target).collect(),
            Work::Upkeep(_, target) => vec![target],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(table: &str) -> TableName {
        TableName::new("", table)
    }

    fn add(source: &mut SourceState, table: &str) -> u64 {
        let info = SplitInfo { table: Some(name(table)), ..SplitInfo::default() };
        source.add_split(Split { state: Vec::new().into(), info })
    }

    #[test]
    fn a_table_is_read_when_no_split_of_it_is_left_or_to_come() {
        let mut source = SourceState::default();
        let first = add(&mut source, "a");
        source.end_split(first);
        assert!(source.read_tables.is_empty());

        let returned = add(&mut source, "b");
        source.end_planning_of_table();
        source.note_handed_back(returned);
        source.end_split(returned);
        assert_eq!(Vec::from_iter(&source.read_tables), ["a"]);

        let rest = add(&mut source, "b");
        source.end_planning_of_table();
        source.end_split(rest);
        assert_eq!(Vec::from_iter(&source.read_tables), ["a", "b"]);
    }

    #[test]
    fn the_work_that_a_table_took_replaces_its_estimate_until_it_starts_again() {
        let mut source = SourceState::default();
        let tables = vec![(name("a"), 100), (name("b"), 50)];
        source.expect(&PlanInfo { work: 150, tables, ..PlanInfo::default() });
        let split = add(&mut source, "a");
        source.end_planning_of_table();
        source.add_work(split, 10);
        source.end_split(split);
        assert_eq!((source.work_done, source.work_total), (10, 60));

        source.forget_work(&name("a"));
        assert_eq!((source.work_done, source.work_total), (0, 150));
    }
}
