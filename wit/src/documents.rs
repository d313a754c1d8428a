//! The JSON documents that the WIT files name. Readers ignore unknown keys and default missing
//! ones, so these may grow without breaking a built connector.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cascade::Cascade;
use crate::name::TableName;
use crate::share::{Share, Sharing};

/// The name of the endpoint that a stage's `url` grants.
pub const MAIN_ENDPOINT: &str = "main";

/// Set to true on an option's schema if a job may resume after the option changed.
pub const TUNABLE: &str = "x-tunable";

/// Set to true on a role's schema if the connector itself decides whether a job may resume on other servers.
pub const JUDGES_SERVER: &str = "x-judges-server";

/// Set to true on a sink option's schema if it holds for all tables, and so can't be overridden.
pub const SINK_WIDE: &str = "x-sink-wide";

/// What a connector says of itself before any role is opened.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// Names it in messages. A job can't resume from its checkpoint once this has changed.
    pub name: String,
    /// Shown by `host connector show`. The SDK takes it from the connector's crate.
    pub version: String,
    /// One line on what it does, which `host connector show` prints.
    pub summary: String,
    /// Its sink writes to the standard output, where a progress bar would be in the way.
    pub prints: bool,
    /// Its sink keeps at most one row for each key, so a change that comes again leaves no trace.
    pub mirrors: bool,
    /// Its sink passes changes on as they are, so the placeholder may stand for a value that an update omits.
    pub shows_omitted: bool,
    /// Its sink's tables may be committed and changed at the same time, by several committers.
    pub has_independent_tables: bool,
    /// The schemes of URLs whose protocol it speaks itself over `tcp`, each with its default port.
    pub schemes: BTreeMap<String, u16>,
    /// The JSON Schema of its options as a source. None if it is no source.
    pub source: Option<Value>,
    /// The JSON Schema of its options as a transform. None if it is no transform.
    pub transform: Option<Value>,
    /// The JSON Schema of its options as a sink. None if it is no sink.
    pub sink: Option<Value>,
}

/// Who an instance is, and what it may reach.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// The job's `name`, which is by default the stem of its file.
    pub job: String,
    /// The stage's `name` in the job, such as `source` or `sink-2`.
    pub stage: String,
    /// The stage's options, which the host has checked against the role's schema.
    pub options: Value,
    /// What the stage may reach, by name: its `url` as [`MAIN_ENDPOINT`], and each of its `endpoints`.
    pub endpoints: BTreeMap<String, EndpointInfo>,
    /// The stage's own `secrets`.
    pub secrets: BTreeMap<String, String>,
    /// How many slots for readers or writers the stage has.
    pub parallelism: u32,
    /// Which reader, writer or committer this is, from 0. It is 0 in every other role.
    /// A source has two readers in each slot: one for splits that end, and one for unbounded ones.
    pub slot: u32,
    /// The highest parallelism of any process of this owner, this one too.
    pub widest_parallelism: u32,
    /// The job's `checkpoint.interval`.
    pub checkpoint_interval_ms: u64,
    /// The source is throttled or previewed: it must not read rows to plan, nor ahead of a budget.
    pub paced: bool,
    /// The run ends once its sources have caught up.
    pub until_caught_up: bool,
    /// Names the line of checkpoints. It outlives `--fresh`, so that a fresh run fences an old one.
    pub owner: String,
    /// Names the data since the last fresh start. With the stage and the epoch, it names a commit.
    pub run: String,
    /// Higher in each later process or attempt of the same owner.
    pub fence: u64,
    /// Set if the job is divided among workers. Each share has its own `owner`, and all have one `run`.
    pub share: Option<Share>,
    /// The planner's splits will be read by other processes.
    pub plans_for_workers: bool,
    /// Every stage of the job is this connector, so rows may hold values that no other would understand.
    pub is_among_its_own: bool,
    /// A sink of the job keeps each change, so a source should say which ones its copy held: see [`RowsInfo::overlap`].
    pub keeps_changes: bool,
    /// A sink of the job keeps one row for each key, so an inserted row must come with all its values.
    pub has_mirror: bool,
    /// A sink of the job can neither keep a value that an update omits, nor show the placeholder for it.
    pub refuses_omitted: bool,
    /// The job has a transform, which gets no row that omits a value.
    pub has_transforms: bool,
    /// The job's, as `Zone::parse` takes it. With None, each server's own holds, and else UTC.
    pub time_zone: Option<String>,
    /// A transform waits for every partition, so a reader should give [`PollInfo::drained_at`].
    pub has_watermarks: bool,
    /// A route may merge tables, so a reader of changes should give [`Mark::sequence`].
    pub merges_tables: bool,
    /// The host can park a log's changes to tables that are being copied: see [`PlanInfo::copying`].
    pub parks_changes: bool,
    /// Set if the planner of this process's last attempt is still open: see [`PlanInfo::holds_snapshot`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
}

/// The most committers that one sink has at a time.
pub const MOST_COMMITTERS: u32 = 32;

/// What a planner must know in order to go on under an earlier attempt's snapshot.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    /// A sink would keep these tables' rows twice if they came again without a reset.
    pub unrepeatable: Vec<TableName>,
}

impl Context {
    /// Begins the `owner` of every share of this job.
    pub fn job_owner(&self) -> &str {
        let suffix = self.share.as_ref().map(|share| format!("s{}", share.index));
        suffix.and_then(|suffix| self.owner.strip_suffix(&suffix)).unwrap_or(&self.owner)
    }

    /// Whether it serves a command that must change nothing, such as `host check`.
    pub fn is_read_only(&self) -> bool {
        self.fence == 0
    }
}

/// What a connector may know of an endpoint. Fields that are not for its kind are empty or false.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointInfo {
    /// The URL without its secrets.
    pub url: String,
    /// MySQL and `tcp`: the URL's database or path. Pulsar: its namespace.
    /// Storage: the file or glob after the fixed prefix; empty for a folder.
    pub path: String,
    /// Storage: the fixed prefix as a whole URL, with no slash at its end.
    pub location: String,
    /// Storage: the keys come from a REST catalog, as a table is loaded there, and hold only for that table's folders.
    pub has_vended_keys: bool,
    /// `tcp`: the URL's user. Its password is the secret `password`, or `NAME.password` for a further endpoint.
    pub user: String,
    /// `tcp`: the host speaks TLS from the first byte.
    pub is_secure: bool,
    /// `tcp`: `client` has settings for TLS, so the connector must not go on without it.
    pub expects_tls: bool,
}

/// What a [`Finding`] means for the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The job can't run.
    Problem,
    /// The job runs, but may not do what the user expects.
    Warning,
    /// Shown by `host check` alone.
    Note,
}

/// One thing that a check has to tell the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Decides whether the job may run, and where the message is shown.
    pub severity: Severity,
    /// For the user: what was found, and what to do about it.
    pub message: String,
}

impl Finding {
    /// A finding that keeps the job from running.
    pub fn problem(message: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, message: message.into() }
    }

    /// A finding that is shown, but lets the job run.
    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into() }
    }

    /// A finding that only `host check` shows.
    pub fn note(message: impl Into<String>) -> Self {
        Self { severity: Severity::Note, message: message.into() }
    }
}

/// What a source's planner answers when it is opened.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceInfo {
    /// The source keeps waiting for more rows.
    #[serde(rename = "endless")]
    pub unbounded: bool,
    /// A table that `discover` does not get as known is read from its beginning, which `host resync` needs.
    pub copies_again: bool,
    /// How its work can be divided among workers.
    pub sharing: Sharing,
    /// The zone of its server, if it has one and the job has none.
    pub time_zone: Option<String>,
}

/// What the host must know of a split, whose state it can't read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SplitInfo {
    /// The table whose definition the reader gets with the split.
    pub table: Option<TableName>,
    /// The reader gets the definitions of all the source's tables, as they are at the split's state.
    pub all_tables: bool,
    /// The split keeps waiting for more rows, as in a log or queue. One reader may hold many such splits.
    #[serde(rename = "endless")]
    pub unbounded: bool,
    /// Unbounded splits of one group go to the same reader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Its reader gets an `ack` after each commit, for as long as it holds the split.
    pub acknowledges: bool,
    /// For an unbounded split that is one of several: a name that it keeps in later runs. Its reader gives
    /// [`PollInfo::drained_at`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// It ends, but reads a log. As with an unbounded split, its changes to a table that must wait are parked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub catches_up: bool,
    /// With `all_tables`: a reader that holds another split already gets no definitions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_tables: bool,
}

/// What goes with a plan: figures on the source's progress, and how its log stands to its copies.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PlanInfo {
    /// Newly found work, in any unit that [`PollInfo::work`] shares. It drives the progress bar.
    pub work: u64,
    /// Each table's part of that work, if the source has several.
    pub tables: Vec<(TableName, u64)>,
    /// Where the source stands, for `host status`.
    pub position: Option<String>,
    /// It knows of a partition that it does not hand out yet, for which windows must wait.
    pub holds_back: bool,
    /// What the summary is to add up, beside the readers' counters.
    pub counters: BTreeMap<String, u64>,
    /// With `after-splits`: the planner is called as soon as any split has ended.
    pub awaits_any_split: bool,
    /// The host ends the unbounded splits where they stand, and gives their states back as finished.
    pub recalls_log: bool,
    /// All tables whose copy has not ended. The host parks what the log gives of them, and passes it on in its order once
    /// they are `copied` or no longer in this list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copying: Option<Vec<TableName>>,
    /// The tables whose last split has ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copied: Vec<TableName>,
    /// The tables whose copy goes on under a snapshot that has seen all that is parked so far.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_snapshots: Vec<(TableName, LaterSnapshot)>,
    /// The planner keeps a snapshot open that its successor could go on with. After a transient fault, the host leaves it
    /// open for the next attempt.
    pub holds_snapshot: bool,
}

/// What a copy's further snapshot means for the parked changes before it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaterSnapshot {
    /// The keys that are left to copy, in the source's own words. None if no sink keeps each change.
    pub keys: Option<String>,
    /// As in [`Overlap`].
    pub follows_interruption: bool,
    /// As in [`Overlap`].
    pub follows_purge: bool,
}

/// The folders in which table formats keep their records. They may be listed even where a glob leaves them out.
pub const RECORD_FOLDERS: [&str; 3] = [".hoodie", "metadata", "_delta_log"];

/// A committer that returns this slot from `recover` lets the host notice a target that was set back. It then gets
/// commits without any target, keeps their number durably with its rows, and returns the last one in this slot, or 0.
pub const PROGRESS_SLOT: u32 = u32::MAX;

/// What goes with one batch from a reader.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RowsInfo {
    /// The table whose rows these are. The source must have defined it.
    pub table: TableName,
    /// Batches of one group reach the same writer, in order.
    pub group: Option<String>,
    /// Where the rows come from, such as a file and the word for its rows.
    pub origin: Option<String>,
    /// The number of the first row there, if the rest follow without gaps.
    pub first: Option<u64>,
    /// For rows from a log or queue, in the order of the rows.
    pub marks: Vec<Mark>,
    /// The changes among them that the table's copy already held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
}

/// Changes that a copy has seen, since it read their rows later. The host withholds them from sinks that keep each change.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overlap {
    /// Their indices in the batch, in rising order.
    pub rows: Vec<u32>,
    /// Those rows may have been read before, by a process that failed. A sink that repeats rows then needs these changes.
    pub follows_interruption: bool,
    /// The copy follows a purge, whose rows a sink may have kept. One that can't replace its table then needs these changes.
    pub follows_purge: bool,
}

/// Where and when the source committed a run of rows, which lasts until the next mark.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    /// The first of them in the batch.
    pub row: u32,
    /// Microseconds since 1970, by the source's clock.
    pub time: i64,
    /// The log's file that holds them. Empty where there are no files, as in a queue.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub file: String,
    /// The byte offset of their event in that file, or the offset of their message in a queue.
    pub offset: u64,
    /// The transaction's global id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The id of the MySQL server on which they were first written. Other sources leave it 0.
    pub server: u32,
    /// The offset at which the transaction before theirs ended. Only PostgreSQL gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_commit: Option<u64>,
    /// Puts the marks of all a poll's batches in their order, from 1. The host keeps that order for each key of a target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u32>,
}

/// What goes with one batch to a writer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchInfo {
    /// Only if the table's plan asks for them.
    pub marks: Vec<Mark>,
    /// Microseconds since 1970, the same for all writers of the epoch.
    pub epoch_began: i64,
    /// Rows count from 0 under each fence, over all writers. With the fence, that gives a row a version which is higher
    /// than that of any row written before it.
    pub first_row: u64,
    /// The rows come from a repair or a replay. Each says what its key has now, whatever the target holds for that, and a
    /// deletion has only its key.
    pub restates: bool,
}

/// Begins an [`Unreadable::position`] that goes on with the row's key as a JSON object. The host keeps such a key out
/// of logs, and hides it if a mask covers it.
pub const KEY_POSITION: &str = "key ";

/// Input that a reader could not turn into a row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Unreadable {
    /// It need not be defined.
    pub table: TableName,
    /// Where the user can find it, in words, such as `orders.csv, line 7`.
    pub position: String,
    /// The column at fault, if it is known.
    pub column: Option<String>,
    /// Holds no cell value.
    pub cause: String,
    /// The input as it was read.
    pub raw: Value,
    /// `raw` has each value under its column's name. Other input is not kept in a job that masks.
    pub is_row: bool,
}

/// What a poll reports beside its rows. A reader may leave all of it at the default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PollInfo {
    /// The host treats each of these as a rejected row.
    pub unreadable: Vec<Unreadable>,
    /// What the poll made the source read, if that is more than it returned. The throttle counts it.
    pub scanned_rows: u64,
    /// The bytes that the source sent, if the reader knows. The throttle counts them.
    pub scanned_bytes: Option<u64>,
    /// The work that this poll did, in the unit of [`PlanInfo::work`].
    pub work: u64,
    /// The split ends, but its planner will hand out the rest again. So its table is not shown as copied.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_handed_back: bool,
    /// Things done to the data by a declared rule, which the summary adds up.
    pub counters: BTreeMap<String, u64>,
    /// Where the source stands now, for `host status`.
    pub position: Option<String>,
    /// All that was committed before this has been read, in microseconds since 1970 by the source's clock.
    /// A later poll that gives nothing counts as having read all.
    pub read_to: Option<i64>,
    /// All that the split had at this time has been read, in microseconds since 1970 by the host's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<i64>,
    /// When the input of these rows arrived, in microseconds since 1970 by the host's clock.
    pub received_at: Option<i64>,
    /// How far the source's clock is ahead of the host's.
    pub clock_skew_micros: i64,
    /// How long the poll held back to spare the source.
    pub paused_micros: u64,
    /// How much log the server keeps for this job alone, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_log_bytes: Option<u64>,
    /// What foreign keys did between its batches, in order. They may only follow a state from which the split can resume.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cascades: Vec<Cascade>,
}

/// What a transform answers when it is opened.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TransformInfo {
    /// One instance gets every row, and its state is saved in checkpoints. Otherwise each reader has its own.
    pub stateful: bool,
    /// It saves most of its state in pieces, each with what has changed.
    pub has_state_log: bool,
    /// It has state, and is to be told of its [`Inputs`].
    pub has_watermarks: bool,
    /// It keeps one state for all tables that have the same [`merged_as`](crate::table::TableInfo::merged_as).
    pub merges_tables: bool,
    /// It hides columns, and names them in each table's [`Lineage`](crate::cascade::Lineage).
    pub masks: bool,
}

/// The counter of the rows that came after their window had closed.
pub const LATE_ROWS: &str = "late_rows";

/// The parts of one source whose rows have no common order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inputs {
    /// The source's name in the job.
    pub source: String,
    /// Those that may give further rows, each with its last [`PollInfo::drained_at`].
    pub partitions: BTreeMap<String, Option<i64>>,
    /// Others are yet to be planned, and may hold rows of any time.
    pub has_unplanned: bool,
    /// The one that gave the next batch. None before a tick.
    pub current: Option<String>,
}

/// What happens to a table as a whole. The rows before it are committed first, and those after it wait for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    /// The table is new, or has a new definition.
    Define,
    /// Its copy starts again.
    Reset,
    /// Its first copy is committed.
    Copied,
    /// The source's table was emptied.
    Truncate,
    /// The source's table is gone.
    Drop,
}

/// How a sink makes each row of a table land once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// Rows are written unseen, and published by the committer.
    Staged,
    /// Repeating rows, or a reset and the whole copy, gives the same result.
    Idempotent,
    /// An epoch's marker commits with its rows; the host feeds them again if it is missing.
    Transactional,
    /// Rows since the last checkpoint are repeated after a failure.
    #[default]
    AtLeastOnce,
}

/// Which writer gets a table's rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    /// Whichever is free.
    Any,
    /// Whichever is free, but a batch's order group stays with one.
    Group,
    /// Rows with equal key bytes stay with one.
    Key,
    /// The whole table stays with one.
    Table,
    /// As `Table`, but a batch of rows that were only read goes to whichever is free.
    Changes,
    /// The first writer.
    #[default]
    Single,
}

/// A committer's decision on how a table lands. The host stores it, and passes it back with the target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TablePlan {
    /// Where the rows land. Two tables may share it only through a route.
    pub destination: Option<String>,
    /// Decides what the host does about the table's rows after a failure.
    pub delivery: Delivery,
    /// The default sends every row to the first writer; any other lets writers work in parallel.
    pub distribution: Distribution,
    /// The host keeps the table's committables until its first copy ends, and drops them on a reset.
    pub hold: bool,
    /// The sink can store dates that no calendar has. Otherwise the host rejects their rows.
    pub zero_dates: bool,
    /// Rows can be seen in the target when `write` returns, and not only after `flush`.
    #[serde(rename = "shows_at_once")]
    pub is_visible_on_write: bool,
    /// Other tables may land in the same destination, since each row names its table.
    #[serde(rename = "mingles")]
    pub is_multi_table: bool,
    /// Writers and committers of other shares may add rows to the table at the same time.
    pub takes_many_workers: bool,
    /// Cascades can reach it: its rows can be read back, and a change replaces or removes one. If it is `Idempotent`, the
    /// sink's writers also take any table as `Transactional` when its plan says so.
    pub finds_rows: bool,
    /// It leaves a stored value as it is where a row omits it. Otherwise the host rejects such rows.
    pub keeps_omitted: bool,
    /// The version of `state`, if that is not 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_version: Option<u32>,
    /// The writer gets each batch's marks.
    pub takes_marks: bool,
    /// The target keeps no record of what it has taken, so an interrupted run can't go on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forgets_progress: bool,
    /// Foreign keys tie it to other tables of the target, so it is never changed at the same time as they are.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_linked: bool,
    /// With `Idempotent`: a row that comes again replaces itself, so a copy can go on without a reset.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_repeats: bool,
    /// The host sets it, with `Transactional` and one writer, before a cutover gives the table a unique index. Its
    /// changes must then be written one by one, and later plans must keep it so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_order: bool,
    /// The target's own name for each column, where they are paired by position. The SDK gives a sink the table so.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub column_names: Vec<String>,
    /// The files that the sink makes, which no source of the job may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<PlannedFiles>,
    /// Each column's type in the target, for `host check`. The host does not store these.
    pub column_types: Vec<String>,
    /// What the user should know of this decision. The host does not store these.
    pub findings: Vec<Finding>,
    /// Whatever else the sink must remember of its decision.
    pub state: Value,
}

impl TablePlan {
    /// Sets `keeps_order`, and the delivery and distribution that go with it.
    pub fn keep_order(&mut self) {
        self.keeps_order = true;
        self.delivery = Delivery::Transactional;
        if self.distribution != Distribution::Single {
            self.distribution = Distribution::Table;
        }
    }
}

/// A table that a round of planning will ask about.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Foreseen {
    /// Its name after the job's transforms and routes.
    pub name: TableName,
    /// The stage's options, with the table's override.
    pub options: Value,
}

/// Where a table's files lie, and how they are named.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlannedFiles {
    /// Under the stage's URL.
    pub folder: String,
    /// Each name begins so.
    pub prefix: String,
    /// None if the files keep the names that they have.
    pub extension: Option<String>,
    /// The files that are there under such a beginning get deleted.
    pub overwrites: bool,
}

/// What a sink is told of a table beside its definition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetInfo {
    /// The stage's options, with the table's override.
    pub options: Value,
    /// None until the committer has planned the table.
    pub plan: Option<TablePlan>,
    /// A route may send other tables to the same name.
    pub shared: bool,
    /// Another table of this run has opened that name already, so its rows are not foreign.
    #[serde(rename = "joins")]
    pub is_already_open: bool,
    /// The table's first copy has ended.
    pub copied: bool,
    /// In the plan of a reset: the source has removed rows in bulk, as a truncate does.
    pub purged: bool,
    /// In the plan of a reset: the copy had not ended, and some of its rows are committed.
    pub interrupted: bool,
    /// The column that tells this table's rows from others in the same place, and its value.
    pub origin: Option<(String, String)>,
}

/// How a queue's client is to connect. The default has no group and no transactions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSettings {
    /// Kafka's consumer group, or Pulsar's subscription.
    pub group: Option<String>,
    /// Messages are sent in transactions of this name. Connecting fences every earlier client that has it.
    pub transactions: Option<String>,
    /// How long the stage keeps a transaction open. A client whose timeout forbids that is refused.
    pub commit_interval_ms: Option<u64>,
    /// "none", "gzip", "snappy", "lz4" or "zstd".
    pub compression: Option<String>,
}

/// What Kafka says of a topic.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicInfo {
    /// It changes when the topic is made anew. None if the broker has no ids, or no such topic.
    pub id: Option<String>,
    /// Of a compacted topic, if the user may see its settings: `delete.retention.ms`.
    pub tombstone_life_ms: Option<u64>,
}

/// What is left out is the broker's default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicSettings {
    /// How many partitions a new topic gets.
    pub partitions: Option<u32>,
    /// How many brokers keep a copy of each partition.
    pub replicas: Option<u32>,
    /// The topic's own settings under Kafka's names, such as `cleanup.policy`.
    pub config: BTreeMap<String, String>,
    /// Pulsar creates this subscription with the topic, and so keeps its messages for a later reader.
    pub subscription: Option<String>,
}

/// What a transform says of one batch, beside its rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AppliedInfo {
    /// Things done to the data by a declared rule, which the summary adds up.
    pub counters: BTreeMap<String, u64>,
    /// Set in place of any output: the rows that the transform needs before it can go on.
    pub wants: Option<Wanted>,
}

/// Rows of a lookup, by their values in some columns.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wanted {
    /// The lookup's name in the job.
    pub lookup: String,
    /// Among the lookup's.
    pub columns: Vec<String>,
    /// Each has a value for each column, as `Cell::to_canonical` gives it.
    pub keys: Vec<Vec<String>>,
}

/// How the connector's own source reads tables as they are now.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanInfo {
    /// The source's options for one copy, which must end. It has the stage's endpoints.
    pub options: Value,
    /// A reader with those options answers `get`.
    pub gets: bool,
    /// The rest is for a target. Its name there, if that source finds other tables too.
    pub table: Option<TableName>,
    /// The name there of each of the table's columns, if any differs.
    pub columns: Vec<String>,
    /// The columns by which the sink tells rows apart, if they are not the table's key.
    pub key: Option<Vec<String>>,
    /// There is nothing to read.
    pub is_empty: bool,
    /// The sink replaces and deletes rows by their key, even where the job only copies.
    pub upserts: bool,
    /// It keeps each version of a row, and the copy gives them in order.
    pub is_ordered: bool,
    /// The column that has the name of each row's operation.
    pub operation_column: Option<String>,
    /// For each of the table's columns whose instants it holds as clock times, or the reverse: the zone of that.
    pub time_zones: BTreeMap<String, String>,
    /// Another job has written to it, so rows that the source lacks may be that job's.
    pub has_other_writers: bool,
}
