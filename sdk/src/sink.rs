//! A sink is several [`Writer`]s, which take rows, and one [`Committer`], which changes tables and
//! publishes what the writers staged.
//!
//! ```
//! use std::sync::Arc;
//!
//! use weir_sdk::arrow_array::StringArray;
//! use weir_sdk::cell::{Cell, Cells};
//! use weir_sdk::columns::typed_field;
//! use weir_sdk::sink::{AtLeastOnce, Target, Writer};
//! use weir_sdk::{Connector, Context, RecordBatch, Rejection, Result, Table, TableInfo, console, testing};
//!
//! weir_sdk::export!(Connector::new("lines", "Prints one column").prints().sink::<Lines, AtLeastOnce<Options>>());
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Options {}
//!
//! struct Lines;
//!
//! impl Writer for Lines {
//!     type Options = Options;
//!
//!     fn open(_: Options, _: &Context) -> Result<Self> {
//!         Ok(Self)
//!     }
//!
//!     fn write(&mut self, target: &Target<Options>, rows: RecordBatch) -> Result<Vec<Rejection>> {
//!         let (columns, mut rejections) = (Cells::of(&target.table, &rows), Vec::new());
//!         for row in 0..rows.num_rows() {
//!             match columns[0].get(row) {
//!                 Cell::Null => rejections.push(Rejection { row, column: None, cause: "nothing to print".into() }),
//!                 cell => console::write(format!("{}\n", cell.to_text()).as_bytes())?,
//!             }
//!         }
//!         Ok(rejections)
//!     }
//! }
//!
//! # fn main() -> Result<()> {
//! // The host makes these calls, and so can a test.
//! let table = Table::new(TableInfo::default(), [typed_field("name", "text")?])?;
//! let names = StringArray::from(vec![Some("Ada"), None, Some("Grace")]);
//! let rows = RecordBatch::try_new(table.schema.clone(), vec![Arc::new(names)])?;
//! let target = Target::new(table, Options {});
//!
//! let rejections = Lines::open(Options {}, &Context::default())?.write(&target, rows)?;
//! assert_eq!(testing::printed(), "Ada\nGrace\n");
//! assert_eq!((rejections.len(), rejections[0].row), (1, 1));
//! # Ok(()) }
//! ```

mod exports;
mod policy;

use std::marker::PhantomData;

pub(crate) use exports::{Openers, complete, scan};
pub use policy::{Existing, SchemaChanges, written_by_others};
use serde::de::DeserializeOwned;
pub use weir_contract::documents::{
    BatchInfo, Delivery, Distribution, MOST_COMMITTERS, PROGRESS_SLOT, PlannedFiles, TablePlan,
};

use crate::cutover::{Report, Request};
use crate::source::ScanInfo;
use crate::stored::{load, store};
use crate::{ChangeKind, Context, Error, Finding, Options, RecordBatch, Rejection, Result, Stored, Table, TableName};

/// A table as a sink sees it.
pub struct Target<O> {
    /// Outlives restarts.
    pub id: u32,
    /// Its definition after the job's transforms and routes.
    pub table: Table,
    /// The stage's options, with the table's override.
    pub options: O,
    /// None until the committer has planned the table.
    pub plan: Option<TablePlan>,
    /// A route may send other tables to the same name.
    pub shared: bool,
    /// Another table of this run has opened that name already, so its rows are not foreign.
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

impl<O> Target<O> {
    /// A table that has its destination to itself and is not planned yet, for unit tests.
    pub fn new(table: Table, options: O) -> Self {
        Self {
            id: 0,
            table,
            options,
            plan: None,
            shared: false,
            is_already_open: false,
            copied: false,
            purged: false,
            interrupted: false,
            origin: None,
        }
    }
    /// What the committer put in the plan's `state`, in version 1.
    pub fn planned<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        if self.plan.iter().any(|plan| plan.state_version.is_some_and(|version| version > 1)) {
            return Err(Error::config("the checkpoint holds a plan from a newer connector: use that one again"));
        }
        Ok(self.plan.as_ref().map(|plan| T::deserialize(&plan.state)).transpose()?)
    }
}

/// Work that a writer has staged for a table, and that the committer publishes.
#[derive(Clone)]
pub struct Committable {
    /// The [`Target::id`] of the table that the work is for.
    pub target: u32,
    data: Vec<u8>,
}

impl Committable {
    /// Wraps what the committer needs to publish the work, such as a staged file's name. It goes into the checkpoint.
    pub fn new(target: u32, work: &impl Stored) -> Result<Self> {
        Ok(Self { target, data: store(work)? })
    }

    /// Reads what the writer gave to [`Committable::new`], and upgrades it if it is of an older version.
    pub fn work<T: Stored>(&self) -> Result<T> {
        load(&self.data)
    }
}

/// Takes a sink's rows. The host opens one for each slot, and the table's [`Distribution`] picks among them.
pub trait Writer: Sized + 'static {
    /// The stage's options. Each [`Target`] has them too, with its table's override.
    type Options: Options;

    /// Comes before any other call. After a failure, the host opens a new writer.
    fn open(options: Self::Options, context: &Context) -> Result<Self>;

    /// Comes before a table's first rows, and again after each change to it.
    fn define(&mut self, _target: &Target<Self::Options>) -> Result<()> {
        Ok(())
    }

    /// Comes before each `write`.
    fn announce(&mut self, _batch: BatchInfo) {}

    /// Takes every row that it does not reject.
    fn write(&mut self, target: &Target<Self::Options>, rows: RecordBatch) -> Result<Vec<Rejection>>;

    /// No rows are waiting. Sinks that show rows between checkpoints show them now.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends an epoch in which this writer got rows. On return, staged rows are durable but unseen;
    /// transactional rows are in an open transaction, with a marker of this slot and epoch; and all
    /// other rows are durable in the target.
    fn prepare(&mut self, _epoch: u64) -> Result<Vec<Committable>> {
        self.flush().map(|()| Vec::new())
    }

    /// The epoch's checkpoint is stored: commit the transaction.
    fn committed(&mut self, _epoch: u64) -> Result<()> {
        Ok(())
    }
}

/// Plans and changes a sink's tables, and publishes what its writers staged. A stage has one, unless the connector
/// has [`independent_tables`](crate::Connector::independent_tables).
pub trait Committer: Sized + 'static {
    /// The stage's options: the same type as the writer's.
    type Options: Options;

    /// Writes nothing.
    fn open(options: Self::Options, context: &Context) -> Result<Self>;

    /// Reports every problem at once. Writes nothing.
    fn check(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Decides how a change will land, or refuses it. `previous` is the definition so far. Writes nothing.
    fn plan(&mut self, kind: ChangeKind, target: &Target<Self::Options>, previous: Option<Table>) -> Result<TablePlan>;

    /// Fences every earlier process and removes what they staged, except `keep`. `first` means that
    /// no table of this run has been begun. Returns each writer slot's newest committed epoch, and maybe [`PROGRESS_SLOT`].
    fn recover(&mut self, _first: bool, _keep: Vec<Committable>) -> Result<Vec<(u32, u64)>> {
        Ok(Vec::new())
    }

    /// Publishes an epoch. `targets` are those of the committables, and those whose hold ends with
    /// this commit. It may be repeated.
    fn commit(&mut self, _epoch: u64, _targets: Vec<Target<Self::Options>>, _work: Vec<Committable>) -> Result<()> {
        Ok(())
    }

    /// Carries out a planned change, after its epoch's commit. It may be repeated.
    fn apply(&mut self, _kind: ChangeKind, _target: &Target<Self::Options>) -> Result<()> {
        Ok(())
    }

    /// How the connector's own source reads back what this table has become, for `host verify`. Writes nothing.
    fn scan(&mut self, _target: &Target<Self::Options>) -> Result<ScanInfo> {
        Err(Error::config("it can't read back what it has written"))
    }

    /// Adds what these tables lack of their source's schema, for `host cutover`. It may be repeated.
    fn complete(&mut self, _request: Request, _targets: &[Target<Self::Options>]) -> Result<Report> {
        Ok(Report::default())
    }

    /// Everything is committed and the job ends. It may be repeated.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// With independent tables: takes the place of `recover` on each committer but the first.
    fn join(&mut self, _keep: Vec<Committable>) -> Result<()> {
        Ok(())
    }

    /// With independent tables: begins a round of `plan`, which will ask about these tables. Writes nothing.
    fn foresee(&mut self, _tables: Vec<(TableName, Self::Options)>) -> Result<()> {
        Ok(())
    }

    /// With independent tables: the ids of those targets of the last `commit` that need `upkeep`.
    fn due(&mut self) -> Vec<u32> {
        Vec::new()
    }

    /// Work such as compaction, which follows the table's commit of this epoch and holds up no other table.
    /// It may be repeated.
    fn upkeep(&mut self, _epoch: u64, _target: &Target<Self::Options>) -> Result<()> {
        Ok(())
    }
}

/// The committer of a sink that has nothing to commit: one writer gets every row, at least once.
pub struct AtLeastOnce<O>(PhantomData<O>);

impl<O: Options> Committer for AtLeastOnce<O> {
    type Options = O;

    fn open(_: O, _: &Context) -> Result<Self> {
        Ok(Self(PhantomData))
    }

    fn plan(&mut self, _: ChangeKind, _: &Target<O>, _: Option<Table>) -> Result<TablePlan> {
        Ok(TablePlan::default())
    }
}
