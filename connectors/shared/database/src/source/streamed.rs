//! The dialect of any database whose queries give a stream of Arrow columns. It has no shared snapshot and no log.
//!
//! Each split is one query. A table with an ordered key resumes at its last row, and any other starts again.

mod cursor;
mod pages;
mod scan;

use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;

use arrow_schema::Field;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_sdk::arrow_array::ArrayRef;
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::source::Budget;
use weir_sdk::zone::Zone;
use weir_sdk::{Context, Error, Finding, Pattern, Result, Table, TableName};

use self::scan::StreamedScan;
use super::definition::Described;
use super::discovery::{Catalog, Listed, Selection, find_tables};
use super::log::NoLog;
use super::snapshot::Snapshot;
use super::window::{CursorWindow, check_recognisable};
use super::{
    Discovered, Filter, Key, KeyProbe, Known, LoadProbe, Mode, OpenSnapshot, Options, Overridable, ReplicaLag,
    SourceDialect,
};
use crate::cutover::Schema;
use crate::location::Location;

pub type ServerOptions<S> = Options<<S as Server>::Options, <S as Server>::TableOptions>;

/// The modes of a source that has no log.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CopyMode {
    #[default]
    Snapshot,
    Incremental,
}

/// How a database spells the parts of a query.
pub trait Syntax: Clone + 'static {
    /// The extremes of no rows are zeros there, and not NULL.
    const HAS_ZERO_EXTREMES: bool = false;

    /// The value is not NULL. An integer must be its plain digits.
    fn literal(&self, cell: Cell) -> String;

    /// What a query selects in order to get this value of such a column.
    fn selection(&self, _field: &Field, value: &str) -> String {
        value.to_owned()
    }

    /// What follows `ORDER BY` in order to get the one row after so many others.
    fn one_row(&self, skipped: u64) -> String;
}

#[derive(Clone)]
pub struct Column {
    pub field: Field,
    /// As a condition names it.
    pub quoted: String,
    /// What a query selects in order to get it.
    pub selection: String,
    /// The server counts its values.
    pub is_serial: bool,
    /// Set if it has a type that Weir does not read, which matters only if the job takes it.
    pub refusal: Option<String>,
}

/// A table, a view or a query.
#[derive(Clone, Default)]
pub struct Relation {
    /// What follows `FROM`.
    pub from: String,
    /// Leaves out the rows that only mark a deletion.
    pub condition: Option<String>,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// An index gives the rows in the order of the key, whose values have exact literals.
    pub is_ordered: bool,
}

/// A value that its column's type can't hold. NULL stands in its place.
pub struct Fault {
    pub row: usize,
    pub column: usize,
    pub cause: &'static str,
    pub raw: serde_json::Value,
}

/// Some rows of a query.
pub struct Fetched {
    pub columns: Vec<ArrayRef>,
    pub faults: Vec<Fault>,
}

pub trait RowStream {
    /// At least one row, or None at the end.
    fn fetch(&mut self, budget: Budget) -> Result<Option<Fetched>>;
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Table(&'a TableName),
    Query(&'a str),
}

/// One connection to such a database.
pub trait Server: Sized + 'static {
    type Options: weir_sdk::Options;
    type TableOptions: weir_sdk::Options + Overridable;
    type Syntax: Syntax;
    type Rows: RowStream;

    fn mode(options: &Self::Options) -> CopyMode;

    fn connect(options: &ServerOptions<Self>, context: &Context) -> Result<Self>;

    fn syntax(&self) -> Self::Syntax;

    /// The one that a pattern without any means.
    fn default_database(&self) -> Option<&str>;

    fn zone(&self) -> Option<&Zone>;

    /// The same for two connections only if they are to one server. Empty if the database does not tell.
    fn identity(&mut self) -> Result<String>;

    /// At least all that the patterns may match. With no pattern, all that the default database has.
    fn list(&mut self, patterns: &[Pattern]) -> Result<Vec<Listed>>;

    fn describe(&mut self, origin: Origin, options: &Self::TableOptions) -> Result<Relation>;

    /// The catalog's guess, for which no row is read.
    fn estimate_rows(&mut self, names: &[&TableName]) -> Result<Vec<u64>>;

    /// The result has these fields, each of which may be NULL. The connection serves no other query meanwhile.
    fn query(&mut self, sql: &str, fields: &[Field]) -> Result<Self::Rows>;

    /// None if the database does not tell.
    fn running_statements(&mut self) -> Result<Option<u64>>;
}

/// The dialect of the database that `S` speaks to.
pub struct Streamed<S: Server> {
    server: S,
    options: Rc<ServerOptions<S>>,
    is_paced: bool,
    known: HashMap<TableName, Table>,
    relations: HashMap<TableName, Relation>,
    findings: Vec<Finding>,
}

fn describe<S: Server>(server: &mut S, options: &ServerOptions<S>, name: &TableName) -> Result<Relation> {
    let own = options.for_table(name, server.default_database()).own;
    server.describe(options.query.as_deref().map_or(Origin::Table(name), Origin::Query), &own)
}

/// The first row of a query, as `take` sees each of its values.
fn first_row<S: Server, T>(
    server: &mut S,
    sql: &str,
    fields: &[Field],
    take: impl Fn(Cell) -> T,
) -> Result<Option<Vec<T>>> {
    let budget = Budget { rows: 1, bytes: 1 << 20, wait: std::time::Duration::ZERO };
    let Some(fetched) = server.query(sql, fields)?.fetch(budget)? else { return Ok(None) };
    if let Some(fault) = fetched.faults.iter().find(|fault| fault.row == 0) {
        return Err(Error::data(format!("a value of {} can't be read: {}", fields[fault.column].name(), fault.cause)));
    }
    Ok(Some(
        fields.iter().zip(&fetched.columns).map(|(field, values)| take(Cells::new(field, values).get(0))).collect(),
    ))
}

impl<S: Server> Streamed<S> {
    fn define_table(&mut self, name: &TableName) -> Result<Table> {
        let relation = describe(&mut self.server, &self.options, name)?;
        let options = self.options.for_table(name, self.server.default_database());
        let columns = relation.columns.iter().map(|column| column.field.name().as_str()).collect();
        let described = Described { name, columns, key: relation.key.clone(), is_ordered: relation.is_ordered };
        let chosen = described.choose(self.options.mode, &options, &mut self.findings)?;
        let columns = chosen.columns.iter().map(|index| &relation.columns[*index]);
        Error::all(columns.clone().filter_map(|column| column.refusal.as_ref()).map(Error::config))?;
        let mut info = chosen.table_info(name, &self.options, self.known.get(name), self.is_paced);
        info.time_zone = self.server.zone().filter(|_| self.options.job_zone.is_none()).map(ToString::to_string);
        Location { server: self.server.identity()?, table: name.clone() }.mark(&mut info);
        let table = Table::new(info, columns.map(|column| column.field.clone()))?;
        if let Some(known) = self.known.get(name).filter(|_| chosen.cursor.is_some()) {
            check_recognisable(known, &table)?;
        }
        self.relations.insert(name.clone(), relation);
        Ok(table)
    }
}

impl<S: Server> Catalog for Streamed<S> {
    fn list(&mut self, patterns: &[Pattern]) -> Result<Vec<Listed>> {
        self.server.list(patterns)
    }

    fn define(&mut self, table: &Listed) -> Result<Option<Table>> {
        self.define_table(&table.name).map(Some)
    }

    fn define_query(&mut self, mut name: TableName, _: &str) -> Result<Table> {
        if name.database.is_empty() {
            name.database = self.server.default_database().unwrap_or_default().to_owned();
        }
        self.define_table(&name)
    }
}

fn no_moment<T>() -> Result<T> {
    Err(Error::config("consistency = \"exact\" needs one snapshot of all tables, which this connector can't take"))
}

impl<S: Server> SourceDialect for Streamed<S> {
    type Options = S::Options;
    type TableOptions = S::TableOptions;
    type Scan = StreamedScan<S::Syntax>;
    type Snapshot = Infallible;
    type Reader = pages::StreamReader<S>;
    type Load = Probe<S>;
    type Log = NoLog;

    fn mode(options: &S::Options) -> Mode {
        match S::mode(options) {
            CopyMode::Snapshot => Mode::Snapshot,
            CopyMode::Incremental => Mode::Incremental,
        }
    }

    fn default_database(_: &Context) -> Option<String> {
        None
    }

    fn quote_table(name: &TableName) -> String {
        crate::scan::pattern(name)
    }

    fn connect(options: Rc<ServerOptions<S>>, context: &Context) -> Result<Self> {
        if options.is_exact() {
            return no_moment();
        }
        Ok(Self {
            server: S::connect(&options, context)?,
            options,
            is_paced: context.paced,
            known: HashMap::new(),
            relations: HashMap::new(),
            findings: Vec::new(),
        })
    }

    fn outline(_: &ServerOptions<S>, _: &Context, _: &[TableName]) -> Result<(Schema, Vec<TableName>)> {
        let manual = vec!["all of the source's schema beside its columns and keys".to_owned()];
        Ok((Schema { manual, ..Schema::default() }, Vec::new()))
    }

    fn server_identity(&mut self) -> Result<String> {
        self.server.identity()
    }

    fn server_zone(&self) -> Option<&Zone> {
        self.server.zone().filter(|_| self.options.job_zone.is_none())
    }

    fn discover(&mut self, known: Known) -> Result<Discovered> {
        self.known = known.tables.iter().map(|table| (table.name().clone(), table.clone())).collect();
        let options = self.options.clone();
        let database = self.server.default_database().map(str::to_owned);
        let selection =
            Selection { tables: options.tables.as_deref(), exclude: &options.exclude, database: database.as_deref() };
        let tables = find_tables(self, &options, &selection, &known, |_| false)?;
        Ok(Discovered { tables, findings: std::mem::take(&mut self.findings), ..Discovered::default() })
    }

    /// A query that gives no row finds a missing privilege, and a fault in `where`.
    fn check(&mut self, tables: &[&Table]) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for table in tables {
            let scan = self.scan((*table).clone())?;
            findings.extend(scan.cursor.as_ref().map(|cursor| cursor.limits(table.name())));
            let sql = scan.select(&scan.selected, Some("1 = 0".to_owned()));
            match first_row(&mut self.server, &sql, &scan.fields(), |_| ()) {
                Err(error) if error.class == weir_sdk::ErrorClass::Config => {
                    findings.push(Finding::problem(error.within(table.name()).to_string()));
                }
                other => _ = other?,
            }
        }
        Ok(findings)
    }

    fn scan(&self, table: Table) -> Result<Self::Scan> {
        let relation = self.relations.get(table.name()).ok_or_else(|| Error::internal("a table was not described"))?;
        StreamedScan::new(&self.server, &self.options, relation.clone(), table)
    }

    fn estimate_rows(&mut self, names: &[&TableName]) -> Result<Vec<u64>> {
        self.server.estimate_rows(names)
    }

    fn open_snapshot(&mut self) -> Result<Option<Infallible>> {
        Ok(None)
    }

    fn open_exact_snapshot(&mut self, _: &[&Table]) -> Result<Infallible> {
        no_moment()
    }

    fn rejoin_snapshot(&mut self, _: &Snapshot) -> Result<Option<Infallible>> {
        Ok(None)
    }

    fn find_key(&mut self, scan: &Self::Scan, _: Option<&Infallible>, probe: KeyProbe) -> Result<Option<Key>> {
        let (range, direction, skipped) = match probe {
            KeyProbe::First => (None, "", 0),
            KeyProbe::Last => (None, " DESC", 0),
            KeyProbe::Within { after, last, skipped } => (scan.key_range(after, Some(last)), "", skipped),
        };
        let key = Vec::from_iter(scan.order.iter().map(|place| scan.selected[*place].clone()));
        let sql = format!("{}{}{}", scan.select(&key, range), scan.order_by(direction), scan.syntax.one_row(skipped));
        let fields = Vec::from_iter(key.into_iter().map(|column| column.field));
        first_row(&mut self.server, &sql, &fields, |cell| scan.syntax.literal(cell))
    }

    fn judge_filter(&mut self, _: &Self::Scan, _: Option<&Infallible>, _: u64) -> Result<Filter> {
        Ok(Filter::OnKey)
    }

    fn column_extremes(&mut self, scan: &Self::Scan, _: Option<&Infallible>) -> Result<Option<(i128, i128)>> {
        scan.split_by.as_ref().map_or(Ok(None), |column| scan.extremes(&mut self.server, column))
    }

    fn column_quantiles(&mut self, scan: &Self::Scan, _: Option<&Infallible>, parts: u64) -> Result<Vec<String>> {
        let Some(column) = &scan.split_by else { return Ok(Vec::new()) };
        let Some((lowest, highest)) = scan.extremes(&mut self.server, column)? else { return Ok(Vec::new()) };
        let parts = i128::from(parts);
        // Not every server has a literal for a fraction of a second.
        let step =
            if column.field.data_type().is_temporal() { weir_sdk::calendar::MICROS_PER_SECOND.into() } else { 1 };
        let bound = |part: i128| (lowest + (highest - lowest) * part / parts).div_euclid(step) * step;
        Ok((1..parts).map(|part| cursor::literal(&scan.syntax, &column.field, bound(part))).collect())
    }

    fn first_window(&mut self, scan: &Self::Scan) -> Result<Option<(CursorWindow, String)>> {
        let Some(cursor) = &scan.cursor else { return Ok(None) };
        let window = CursorWindow::first(cursor.scale, &mut cursor::Bounds { server: &mut self.server, scan, cursor })?;
        let below = window.range().0.map_or("1 = 0".to_owned(), |floor| cursor.compare(&scan.syntax, "<", floor));
        Ok(Some((window, below)))
    }
}

impl OpenSnapshot for Infallible {
    fn snapshot(&self) -> &Snapshot {
        match *self {}
    }

    fn is_one_moment(&self) -> bool {
        match *self {}
    }
}

pub struct Probe<S>(S);

impl<S: Server> LoadProbe<Streamed<S>> for Probe<S> {
    fn open(options: &ServerOptions<S>, context: &Context) -> Result<Self> {
        S::connect(options, context).map(Self)
    }

    fn check(&mut self, options: &ServerOptions<S>) -> Result<Vec<Finding>> {
        let mut unknown = Vec::from_iter(options.max_replica_lag.map(|_| "max_replica_lag"));
        if options.max_threads_running.is_some() && self.0.running_statements()?.is_none() {
            unknown.push("max_threads_running");
        }
        let problem = |option| Finding::problem(format!("{option} can't be measured on this database: use a throttle"));
        Ok(unknown.into_iter().map(problem).collect())
    }

    fn running_statements(&mut self) -> Result<Option<u64>> {
        self.0.running_statements()
    }

    fn replica_lags(&mut self) -> Result<Vec<ReplicaLag>> {
        Ok(Vec::new())
    }
}
