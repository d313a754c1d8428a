//! The SELECT that reads a table, and what each of its columns is for.

use serde::{Deserialize, Serialize};
use weir_database::source::window::CursorWindow;
use weir_database::source::{self, KeyOrder, SplitColumn};
use weir_sdk::zone::Zone;
use weir_sdk::{Error, Result, Table};

use super::config::{Options, SourceOptions, TableOptions};
use super::cursor::Cursor;
use super::instants::{Instants, is_near_change};
use super::order::{Order, Part};
use crate::catalog::TableSchema;
use crate::column::{Column, Kind};
use crate::session::{quote, quote_table};

/// The name under which a [`ReadPlan`] rides in a table's metadata.
pub const READ_PLAN: &str = "mysql.reading";
/// Each of their characters is in Unicode.
const LOSSLESS_CHARSETS: [&str; 8] = ["utf8mb4", "utf8mb3", "utf8", "latin1", "ucs2", "utf16", "utf16le", "utf32"];

/// How a table can be cut up.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadPlan {
    /// None if it has no key that gives rows in order.
    pub order: Option<Order>,
    pub split_by: Option<Part>,
    pub cursor: Option<Cursor>,
    /// A statement in the log gave it this definition.
    pub is_from_log: bool,
    /// The session's, if the server evaluates SQL that is not Weir's, and in another zone than UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    #[serde(skip_serializing_if = "Instants::are_plain")]
    pub instants: Instants,
}

pub fn holds_instants(column: &Column) -> bool {
    matches!(column.kind(), Ok(Kind::Timestamp(_)))
}

impl ReadPlan {
    /// The same, for a session in this zone.
    pub fn in_zone(mut self, name: &str, instants: Instants, table_schema: &TableSchema) -> Self {
        let of = |name: &str| {
            table_schema.column(name).filter(|own| holds_instants(own)).map_or(Instants::Plain, |_| instants)
        };
        let orders = self.order.iter_mut().chain(self.cursor.iter_mut().filter_map(|cursor| cursor.order.as_mut()));
        for part in orders.flat_map(|order| &mut order.parts).chain(&mut self.split_by) {
            part.instants = of(&part.column);
        }
        self.cursor.iter_mut().for_each(|cursor| cursor.instants = of(&cursor.column.name));
        Self { time_zone: Some(name.to_owned()), instants, ..self }
    }

    /// SQL for the column's value.
    pub fn value(&self, field: &arrow_schema::Field) -> String {
        let is_instant = Column::of(field).is_some_and(|column| holds_instants(&column));
        if is_instant { self.instants.value(&quote(field.name())) } else { quote(field.name()) }
    }
}

pub fn derived_table(query: &str) -> String {
    format!("(\n{}\n) AS `query`", query.trim().trim_end_matches(';'))
}

/// The line break ends any comment in a user's condition.
pub fn where_clause<'a>(conditions: impl IntoIterator<Item = &'a String>) -> String {
    let conditions: Vec<_> = conditions.into_iter().map(|condition| format!("({condition}\n)")).collect();
    if conditions.is_empty() { String::new() } else { format!("WHERE {}", conditions.join(" AND ")) }
}

pub struct Scan {
    pub table: Table,
    pub options: TableOptions,
    pub read_plan: ReadPlan,
    /// The table or query, as it follows FROM.
    pub relation: String,
    /// The order of this scan's pages. None if it is one query.
    pub order: Option<Order>,
    /// The table's columns, then those below.
    selected: Vec<String>,
    /// Conditions that are not about the order.
    filters: Vec<String>,
    /// Indices into `selected`: the order's parts, the cursor, whether the row passes the filters,
    /// and the number of a column whose text can't be converted.
    pub places: Vec<usize>,
    pub cursor: Option<usize>,
    pub passes: Option<usize>,
    pub garbled: Option<usize>,
    paced: bool,
    pub job_zone: Option<Zone>,
    /// For a view or a query: a condition on the rows that are left to a second query, since their instants may be off.
    pub doubtful: Option<String>,
}

impl Scan {
    pub fn new(all: &Options, table: Table, is_window: bool, paced: bool) -> Result<Self> {
        let read_plan: ReadPlan =
            table.native(READ_PLAN).ok_or_else(|| Error::internal("a table lacks its description"))?;
        let options = all.of_table(table.name());
        let cursor = if is_window { read_plan.cursor.clone() } else { None };
        let order = cursor.as_ref().and_then(|cursor| cursor.order.clone()).or(read_plan.order.clone());
        let mut selected: Vec<_> = table.columns().iter().map(|field| read_plan.value(field)).collect();
        let derived = table.columns().iter().filter(|field| {
            read_plan.instants == Instants::Derived && Column::of(field).is_some_and(|column| holds_instants(&column))
        });
        let doubtful =
            derived.map(|field| is_near_change(&quote(field.name()))).reduce(|all, one| format!("{all} OR {one}"));
        let mut select = |expression: String| {
            selected.iter().position(|known| *known == expression).unwrap_or_else(|| {
                selected.push(expression);
                selected.len() - 1
            })
        };
        // The key comes first in either order, so that a row's hash stays the same.
        read_plan.order.iter().flat_map(|order| &order.parts).for_each(|part| _ = select(part.probe()));
        let cursor = cursor.map(|cursor| select(cursor.value()));
        let places = order.iter().flat_map(|order| &order.parts).map(|part| select(part.probe())).collect();
        let garbled = garbled_column(&table).map(&mut select);
        let passes = doubtful.as_ref().map(|doubtful| select(format!("({doubtful}) IS NOT TRUE")));
        Ok(Self {
            relation: all.query.as_deref().map_or_else(|| quote_table(table.name()), derived_table),
            filters: options.filter.iter().cloned().collect(),
            paced: paced && order.is_some(),
            job_zone: all.job_zone.clone(),
            doubtful,
            passes,
            table,
            options,
            read_plan,
            order,
            selected,
            places,
            cursor,
            garbled,
        })
    }

    /// Under a throttle, filters become a column. In WHERE they would let the server read any
    /// number of rows to fill one page.
    pub fn add_filters(&mut self, conditions: impl IntoIterator<Item = String>) {
        self.filters.extend(conditions);
        if self.paced && !self.filters.is_empty() {
            self.passes = Some(self.selected.len());
            let all: Vec<_> = self.filters.drain(..).map(|filter| format!("({filter}\n)")).collect();
            self.selected.push(format!("({}) IS TRUE", all.join(" AND ")));
        }
    }

    pub fn width(&self) -> usize {
        self.selected.len()
    }

    /// The `doubtful` rows alone. The server stores them first, which keeps their instants in an empty `sql_mode`.
    pub fn select_doubtful(&self, doubtful: &str) -> String {
        let (users, own) = self.filters.split_at(usize::from(self.options.filter.is_some()));
        let inner = where_clause(users.iter().chain([&doubtful.to_owned()]));
        let stored = format!("SELECT * FROM {} {inner} LIMIT {}", self.relation, u64::MAX);
        let columns = self.selected[..self.selected.len() - 1].join(", ");
        format!("SELECT {columns}, TRUE FROM ({stored}) AS `stored` {}", where_clause(own))
    }

    /// `bounds` are conditions on the order.
    pub fn select(&self, bounds: &[String], limit: Option<usize>) -> String {
        let columns = self.selected.join(", ");
        let relation = &self.relation;
        let conditions = where_clause(bounds.iter().chain(&self.filters));
        let Some((order, limit)) = self.order.as_ref().zip(limit) else {
            return format!("SELECT {columns} FROM {relation} {conditions}");
        };
        // Another index may serve a user's filter better.
        let hint = if self.options.filter.is_none() || self.paced { order.hint() } else { String::new() };
        format!("SELECT {columns} FROM {relation} {hint} {conditions} {} LIMIT {limit}", order.order_by(false))
    }
}

impl source::Scan for Scan {
    fn table(&self) -> &Table {
        &self.table
    }

    fn key_order(&self) -> Option<KeyOrder> {
        Some(match &self.read_plan.order.as_ref()?.parts[..] {
            [only] if only.is_rising_integer() => KeyOrder::Integer,
            _ => KeyOrder::Opaque,
        })
    }

    fn split_column(&self) -> Option<SplitColumn> {
        let part = self.read_plan.split_by.as_ref()?;
        Some(SplitColumn { is_integer: part.is_rising_integer(), is_indexed: part.is_indexed })
    }

    fn column_range(&self, after: Option<&str>, last: Option<&str>) -> String {
        match (&self.read_plan.split_by, after, last) {
            (Some(part), None, Some(last)) => {
                format!("{} OR {} <=> NULL", part.compare("<=", last), quote(&part.column))
            }
            (Some(part), Some(after), Some(last)) => {
                format!("{} AND {}", part.compare(">", after), part.compare("<=", last))
            }
            (Some(part), Some(after), None) => part.compare(">", after),
            _ => "TRUE".into(),
        }
    }

    fn position(&self, window: &CursorWindow) -> Option<String> {
        self.read_plan.cursor.as_ref()?.position(window)
    }
}

/// The server sends `?` for a character that Unicode lacks, and says nothing.
fn garbled_column(table: &Table) -> Option<String> {
    let is_lossy = |column: &Column| column.charset().is_some_and(|charset| !LOSSLESS_CHARSETS.contains(&charset));
    let lossy =
        table.columns().iter().enumerate().filter(|(_, field)| Column::of(field).as_ref().is_some_and(is_lossy));
    let case = |(index, field): (usize, &arrow_schema::FieldRef)| {
        let length = |text: &str| format!("CHAR_LENGTH(REPLACE({text}, '?', ''))");
        let name = quote(field.name());
        format!("WHEN {} <> {} THEN {index} ", length(&name), length(&format!("CONVERT({name} USING utf8mb4)")))
    };
    let cases: String = lossy.map(case).collect();
    (!cases.is_empty()).then(|| format!("CASE {cases}END"))
}
