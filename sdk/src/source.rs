//! A source is one [`Planner`], which finds tables and cuts the work into splits, and several
//! [`Reader`]s, which turn splits into rows.

mod exports;

use std::time::Duration;

pub(crate) use exports::Openers;
pub use weir_contract::documents::{PlanInfo, PollInfo, RowsInfo, SplitInfo, Unreadable};

use crate::{ChangeKind, Context, Finding, Options, RecordBatch, Result, Stored, Table, TableName};

pub trait Planner: Sized + 'static {
    type Options: Options;
    /// What the planner must remember of the work that it has handed out.
    type State: Stored + Default;
    /// A piece of work, and how far a reader has come in it.
    type Split: Stored;

    /// `state` is that of the last checkpoint, or the default on a fresh start.
    fn open(options: Self::Options, context: &Context, state: Self::State) -> Result<Self>;

    /// Whether the source keeps waiting for more rows.
    fn is_endless(&self) -> bool {
        false
    }

    /// Whether a table that `discover` does not get as known is read from its beginning. `host resync` needs that.
    fn copies_again(&self) -> bool {
        false
    }

    /// Returns the tables to read. `known` are their definitions in the checkpoint.
    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>>;

    /// Reports every problem at once. It follows `discover`.
    fn check(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// `finished` are the last states of the splits that ended since the previous call, and
    /// `running` counts the others that were handed out.
    fn plan(&mut self, finished: Vec<Self::Split>, running: usize) -> Result<Plan<Self::Split>>;

    /// Stored together with the splits of the last plan.
    fn state(&self) -> &Self::State;
}

/// When the host is to call [`Planner::plan`] again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// When readers need work.
    More,
    /// When every split has ended.
    AfterSplits,
    /// When every split has ended and its rows are committed.
    AfterCommit,
    /// All that existed is planned. Call again this long after every split has ended.
    CaughtUp(Duration),
    /// All that existed is planned. Call again after this long, while the splits go on.
    Watch(Duration),
    /// Never, in this run.
    Done,
}

pub struct Plan<S> {
    pub splits: Vec<(S, SplitInfo)>,
    pub next: Next,
    pub info: PlanInfo,
}

impl<S> Plan<S> {
    pub fn new(next: Next) -> Self {
        Self { splits: Vec::new(), next, info: PlanInfo::default() }
    }

    /// Adds a split that ends. Its reader gets the table's definition with it.
    pub fn add(&mut self, table: &TableName, split: S) {
        self.splits.push((split, SplitInfo { table: Some(table.clone()), ..SplitInfo::default() }));
    }
}

pub trait Reader: Sized + 'static {
    type Options: Options;
    type Split: Stored;

    fn open(options: Self::Options, context: &Context) -> Result<Self>;

    /// A reader holds one split that ends, or any number of endless ones.
    fn assign(&mut self, id: u64, split: Self::Split, tables: Vec<Table>) -> Result<()>;

    /// Returns what is there as soon as the input is idle, and `None` if the wait passed.
    fn poll(&mut self, budget: Budget) -> Result<Option<Output<Self::Split>>>;

    /// These states are committed, of endless splits whose [`SplitInfo`] asks to be told.
    fn ack(&mut self, _states: Vec<(u64, Self::Split)>) -> Result<()> {
        Ok(())
    }
}

/// The most that one poll may make the source read, and wait for. One row is always allowed.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub rows: usize,
    pub bytes: usize,
    pub wait: Duration,
}

pub enum Progress<S> {
    /// Reading from this state gives exactly the rows after this output.
    At(S),
    /// No state does that here. Checkpoints wait for the next one, unless the table `restarts`.
    Between,
    /// The split has ended. The planner gets this state.
    Finished(S),
}

pub struct Output<S> {
    pub split: u64,
    /// These come before the rows, and may only follow a [`Progress::At`].
    pub changes: Vec<(ChangeKind, Table)>,
    pub rows: Vec<(RecordBatch, RowsInfo)>,
    pub progress: Progress<S>,
    pub info: PollInfo,
}

impl<S> Output<S> {
    pub fn new(split: u64, progress: Progress<S>) -> Self {
        Self { split, changes: Vec::new(), rows: Vec::new(), progress, info: PollInfo::default() }
    }

    /// Adds rows that may go to any writer.
    pub fn with_rows(mut self, table: &TableName, rows: RecordBatch) -> Self {
        self.rows.push((rows, RowsInfo { table: table.clone(), ..RowsInfo::default() }));
        self
    }
}
