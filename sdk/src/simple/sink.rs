//! One writer, which gets every row at least once and in order.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::record::{RowReader, check_readable};
use crate::sink::{Committer, TablePlan, Target, Writer};
use crate::{ChangeKind, Context, Error, Operation, Operations, Options, RecordBatch, Rejection, Result, Table};

/// What happened to a row.
#[derive(Debug, Clone, PartialEq)]
pub enum Change<Row> {
    /// It was read, inserted or updated, and replaces any row with its key.
    Put(Row),
    /// It was deleted. In a table without a key, an update is a `Delete` and a `Put`.
    Delete(Row),
}

/// A sink that gets every row at least once: after a failure, those since the last checkpoint come again.
///
/// ```
/// use weir_sdk::simple::{Change, Sink};
/// use weir_sdk::{Result, Table, TableInfo, console, record, testing};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Greeter {}
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Person {
///     name: String,
/// }
///
/// impl Sink for Greeter {
///     type Row = Person;
///
///     fn write(&mut self, _: &Table, changes: Vec<Change<Person>>) -> Result<()> {
///         changes.iter().try_for_each(|change| match change {
///             Change::Put(person) => console::write(format!("hello, {}\n", person.name).as_bytes()),
///             Change::Delete(person) => console::write(format!("goodbye, {}\n", person.name).as_bytes()),
///         })
///     }
/// }
///
/// let table = Table::new(TableInfo::default(), record::columns_of::<Person>()?)?;
/// Greeter {}.write(&table, vec![Change::Put(Person { name: "you".into() })])?;
/// assert_eq!(testing::printed(), "hello, you\n");
/// # Result::<()>::Ok(())
/// ```
pub trait Sink: Options {
    /// Its fields name the columns that the sink wants, and `serde_json::Value` takes all. A row that does not fit it
    /// is a rejected row.
    type Row: DeserializeOwned + JsonSchema;

    /// Checks the options, and connects. It comes before any other call, and must write nothing: `host check` calls it.
    fn open(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Stores the changes in order. They must be durable on return.
    fn write(&mut self, table: &Table, changes: Vec<Change<Self::Row>>) -> Result<()>;

    /// The source's table was truncated or dropped. It may be repeated. Unless the sink has this, the job stops.
    fn clear(&mut self, table: &Table) -> Result<()> {
        Err(Error::config(format!("{} was truncated or dropped, which this sink can't follow", table.name())))
    }
}

pub(crate) struct OpenSink<S>(S);

impl<S: Sink> Writer for OpenSink<S> {
    type Options = S;

    fn open(mut sink: S, context: &Context) -> Result<Self> {
        sink.open(context).map(|()| Self(sink))
    }

    fn write(&mut self, target: &Target<S>, rows: RecordBatch) -> Result<Vec<Rejection>> {
        let table = &target.table;
        let reader = RowReader::new(table, &rows);
        let operations = Operations::of(table, &rows);
        let mut changes = Vec::new();
        let mut rejections = Vec::new();
        for row in (0..rows.num_rows()).filter(|row| operations.get(*row) != Operation::UpdateBefore) {
            let before = if table.info.key.is_empty() { operations.partner(row) } else { None };
            let read = before.map(|before| reader.get(before)).transpose().and_then(|old| Ok((old, reader.get(row)?)));
            match read {
                Err(misfit) => rejections.push(misfit.of_row(row)),
                Ok((_, deleted)) if operations.get(row) == Operation::Delete => changes.push(Change::Delete(deleted)),
                Ok((old, new)) => changes.extend(old.map(Change::Delete).into_iter().chain([Change::Put(new)])),
            }
        }
        self.0.write(table, changes).map(|()| rejections)
    }
}

impl<S: Sink> Committer for OpenSink<S> {
    type Options = S;

    fn open(sink: S, context: &Context) -> Result<Self> {
        Writer::open(sink, context)
    }

    fn plan(&mut self, _: ChangeKind, target: &Target<S>, _: Option<Table>) -> Result<TablePlan> {
        check_readable::<S::Row>(&target.table)
            .map(|()| TablePlan { is_visible_on_write: true, ..TablePlan::default() })
    }

    fn apply(&mut self, kind: ChangeKind, target: &Target<S>) -> Result<()> {
        match kind {
            ChangeKind::Truncate | ChangeKind::Drop if target.shared => Err(Error::config(format!(
                "one of the tables that become {} was truncated or dropped, which this sink can't follow",
                target.table.name()
            ))),
            ChangeKind::Truncate | ChangeKind::Drop => self.0.clear(&target.table),
            ChangeKind::Define | ChangeKind::Reset | ChangeKind::Copied => Ok(()),
        }
    }
}
