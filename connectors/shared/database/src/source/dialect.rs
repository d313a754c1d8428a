//! What a database must supply in order to be a source.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;
use weir_sdk::source::{Budget, Keys, Output, Progress};
use weir_sdk::zone::Zone;
use weir_sdk::{Context, Error, ErrorCode, Finding, Result, Table, TableName};

use super::log::ChangeLog;
use super::snapshot::Snapshot;
use super::window::CursorWindow;
use super::{Filter, Key, LoadProbe, Mode, Options, Overridable, Split};
use crate::cutover::Schema;

pub type OptionsOf<D> = Options<<D as SourceDialect>::Options, <D as SourceDialect>::TableOptions>;
pub type SplitOf<D> = Split<<D as SourceDialect>::Log>;

/// A query failed because its snapshot has ended, or can no longer show its table.
pub const SNAPSHOT_LOST: ErrorCode = ErrorCode("snapshot-lost");
/// A page failed because its table has another definition now, which the log will tell of.
pub const TABLE_CHANGED: ErrorCode = ErrorCode("table-changed");

/// The planner's connection. Queries that get a `snapshot` must see the table as that does.
pub trait SourceDialect: Sized + 'static {
    /// The options that only this database has, with its names of the modes.
    type Options: weir_sdk::Options;
    /// Those of them that may differ from table to table.
    type TableOptions: weir_sdk::Options + Overridable;
    type Scan: Scan;
    type Snapshot: OpenSnapshot;
    type Reader: PageReader<Self>;
    type Load: LoadProbe<Self>;
    /// [`NoLog`](super::log::NoLog) for a database whose log is not followed.
    type Log: ChangeLog<Self>;

    /// The version under which the planner's state is stored.
    const STATE_VERSION: u32 = 1;

    /// Brings the JSON of an older state into the form of [`State`](super::State).
    fn upgrade_state(version: u32, _state: Value) -> Result<Value> {
        Err(Error::config(format!("the connector can't read its state of version {version}")))
    }

    fn mode(options: &Self::Options) -> Mode;

    /// The database that a pattern without one means, if the URL tells.
    fn default_database(context: &Context) -> Option<String>;

    /// The stored state names its tables so.
    fn quote_table(name: &TableName) -> String;

    fn connect(options: Rc<OptionsOf<Self>>, context: &Context) -> Result<Self>;

    /// Names what the job has left on the server. With `remove`, it is gone afterwards.
    fn clean(_options: &OptionsOf<Self>, _context: &Context, _remove: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Describes these tables and the rest of their schemas. Also names those that an open transaction has written to.
    fn outline(options: &OptionsOf<Self>, context: &Context, tables: &[TableName]) -> Result<(Schema, Vec<TableName>)>;

    /// The same for two sessions only if they are on one server.
    fn server_identity(&mut self) -> Result<String>;

    /// None if the job has a zone of its own.
    fn server_zone(&self) -> Option<&Zone>;

    /// Defines the job's tables, with the help of [`find_tables`](super::discovery::find_tables).
    fn discover(&mut self, known: Known) -> Result<Discovered>;

    /// What else the user should know before these tables are read.
    fn check(&mut self, tables: &[&Table]) -> Result<Vec<Finding>>;

    fn scan(&self, table: Table) -> Result<Self::Scan>;

    /// The catalog's guess for each table, for which no row is read.
    fn estimate_rows(&mut self, names: &[&TableName]) -> Result<Vec<u64>>;

    /// Opens a snapshot for all readers without a lock. None if their connections can't share one.
    fn open_snapshot(&mut self) -> Result<Option<Self::Snapshot>>;

    /// Opens one that is one moment for these tables, and does not age.
    fn open_exact_snapshot(&mut self, tables: &[&Table]) -> Result<Self::Snapshot>;

    /// Takes over an exact snapshot that an earlier planner of this process still holds. None if it has ended.
    fn rejoin_snapshot(&mut self, earlier: &Snapshot) -> Result<Option<Self::Snapshot>>;

    /// Gives up the locks that planning has taken, so that no ALTER stalls behind them.
    fn release_locks(&mut self, _: &Self::Snapshot) -> Result<()> {
        Ok(())
    }

    /// For a server that can't release them. It comes once for each snapshot, before these scans are read under it.
    fn watch_locks(&mut self, _: &mut Self::Snapshot, _: &[&Self::Scan]) -> Result<()> {
        Ok(())
    }

    /// None if the table has no such row.
    fn find_key(
        &mut self,
        scan: &Self::Scan,
        snapshot: Option<&Self::Snapshot>,
        probe: KeyProbe,
    ) -> Result<Option<Key>>;

    /// How a throttled copy is to apply the user's condition.
    fn judge_filter(&mut self, scan: &Self::Scan, snapshot: Option<&Self::Snapshot>, rows: u64) -> Result<Filter>;

    /// The lowest and the highest value of an integer [`SplitColumn`]. None if it has only NULL.
    fn column_extremes(&mut self, scan: &Self::Scan, snapshot: Option<&Self::Snapshot>)
    -> Result<Option<(i128, i128)>>;

    /// The values that cut any [`SplitColumn`] into this many parts of equal size, in their order.
    fn column_quantiles(
        &mut self,
        scan: &Self::Scan,
        snapshot: Option<&Self::Snapshot>,
        parts: u64,
    ) -> Result<Vec<String>>;

    /// For a table with a cursor: the window above its first copy, and a condition on the rows of that copy.
    fn first_window(&mut self, scan: &Self::Scan) -> Result<Option<(CursorWindow, String)>>;
}

/// What the checkpoint knows of the tables.
pub struct Known<'a> {
    pub tables: &'a [Table],
    /// Whether the log has kept a table's stored definition up to date, so that it stands.
    pub is_tracked: &'a dyn Fn(&Table) -> bool,
    /// The definitions were stored without their foreign keys.
    pub lacks_foreign_keys: bool,
}

#[derive(Default)]
pub struct Discovered {
    pub tables: Vec<Table>,
    pub findings: Vec<Finding>,
    /// For the run's summary.
    pub counters: BTreeMap<String, u64>,
}

/// A key whose index gives rows in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyOrder {
    /// One rising integer, so a key is its digits.
    Integer,
    /// Only the server can compare such keys.
    Opaque,
}

/// The column that the option `split_by` names.
#[derive(Clone, Copy)]
pub struct SplitColumn {
    pub is_integer: bool,
    /// An index begins with it.
    pub is_indexed: bool,
}

/// Which key of a table is wanted.
#[derive(Clone, Copy)]
pub enum KeyProbe<'a> {
    First,
    Last,
    /// The one that lies `skipped` rows into a range.
    Within {
        after: Option<&'a Key>,
        last: &'a Key,
        skipped: u64,
    },
}

/// A table with the way in which it is read.
pub trait Scan {
    fn table(&self) -> &Table;

    /// None if the table is read in one query.
    fn key_order(&self) -> Option<KeyOrder>;

    fn split_column(&self) -> Option<SplitColumn>;

    /// A condition on the [`SplitColumn`]. A range that has no lower end also takes NULL.
    fn column_range(&self, after: Option<&str>, last: Option<&str>) -> String;

    /// How far the cursor has come, for `host status`.
    fn position(&self, window: &CursorWindow) -> Option<String>;
}

/// The sessions that keep a snapshot open. Dropping them ends it.
pub trait OpenSnapshot {
    fn snapshot(&self) -> &Snapshot;

    /// Otherwise each reader sees a moment of its own.
    fn is_one_moment(&self) -> bool;
}

/// A reader's connections.
pub trait PageReader<D: SourceDialect>: Sized {
    type Pages: Pages<D>;

    /// Connects only when a split needs it.
    fn new(options: Rc<OptionsOf<D>>, context: &Context) -> Self;

    /// That of the session which reads outside any snapshot.
    fn server_identity(&mut self) -> Result<String>;

    fn scan(&mut self, split: &SplitOf<D>, table: Table) -> Result<D::Scan>;

    fn begin(&mut self, id: u64, split: SplitOf<D>, scan: D::Scan) -> Result<Self::Pages>;

    /// Reads one page. An error may have the code [`SNAPSHOT_LOST`] or [`TABLE_CHANGED`].
    fn read(&mut self, pages: &mut Self::Pages, budget: Budget) -> Result<Output<SplitOf<D>>>;

    fn end(&mut self, pages: Self::Pages) -> Result<()>;

    /// A condition that holds for at least the rows with these keys.
    fn key_condition(&mut self, table: &Table, keys: &Keys) -> String;
}

/// A split while it is being read.
pub trait Pages<D: SourceDialect> {
    fn scan(&self) -> &D::Scan;

    /// With the last key that has been read.
    fn split(&mut self) -> &mut SplitOf<D>;

    /// Whether a page has been read, and no query is left half read.
    fn is_between_queries(&self) -> bool;

    /// The progress of a poll that reads nothing. None if a pause here would hold up checkpoints.
    fn pause(&mut self) -> Result<Option<Progress<SplitOf<D>>>>;
}
