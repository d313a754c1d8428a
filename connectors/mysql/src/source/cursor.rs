//! The column by which new rows are found, and the SQL for its [`CursorWindow`].

mod uncommitted;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_database::source::window::{
    CursorBounds, CursorProbe, CursorWindow, Deduplicator, Lookback, PollMethod, Scale, Storage,
};
use weir_sdk::calendar::{Date, MICROS_PER_SECOND};
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::mysql::Value;
use weir_sdk::{Error, Finding, Result, TableName};

use super::instants::Instants;
use super::order::{Order, Part};
use super::scan::Scan;
use crate::catalog::TableSchema;
use crate::column::{Column, Kind};
use crate::session::{Session, quote};

const FIRST_IDS: i128 = 1000;
const EARLIEST: Date = Date { year: 1, month: 1, day: 1 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub column: Column,
    /// An index that gives rows by cursor, then by key.
    pub order: Option<Order>,
    #[serde(default, skip_serializing_if = "Instants::are_plain")]
    pub instants: Instants,
}

impl Cursor {
    pub fn new(table_schema: &TableSchema, column: &Column, key: Option<&Order>) -> Self {
        let order = key.and_then(|key| {
            if key.parts[0].column == column.name {
                return Some(key.clone()).filter(|key| !key.parts[0].place().1);
            }
            // InnoDB ends each index with the primary key.
            let rest: Vec<_> = key.parts.iter().filter(|part| part.column != column.name).cloned().collect();
            let parts = [vec![Part::new(table_schema, column, false)?], rest].concat();
            let wanted: Vec<_> = parts.iter().map(|part| (part.column.clone(), part.place().1)).collect();
            let index = table_schema.indexes.iter().find(|index| index.ordered && wanted.starts_with(&index.parts))?;
            Some(Order { index: index.name.clone(), parts })
        });
        Self { column: column.clone(), order, instants: Instants::Plain }
    }

    fn scale(&self) -> Result<Scale> {
        match self.column.kind()? {
            Kind::Integer { .. } => Ok(if self.column.auto_increment { Scale::Serial } else { Scale::Integer }),
            Kind::Date => Ok(Scale::Date),
            Kind::DateTime(digits) | Kind::Timestamp(digits) => Ok(Scale::Time(digits)),
            _ => Err(Error::config(format!(
                "the cursor {} must be an integer, a date or a time, and is {}",
                self.column.name, self.column.column_type
            ))),
        }
    }

    fn lookback(&self, lookback: Option<Lookback>) -> Result<i128> {
        self.scale()?.lookback(&self.column.name, lookback)
    }

    pub fn findings(&self, table: &TableName, lookback: Option<Lookback>, has_key: bool) -> Result<Vec<Finding>> {
        let name = &self.column.name;
        let limits = self.scale()?.limits(table, name, self.lookback(lookback)?);
        let unindexed = (has_key && self.order.is_none()).then(|| {
            Finding::warning(format!(
                "{table}: no index is on {name} alone, so each poll reads the whole table, partly unthrottled"
            ))
        });
        Ok(unindexed.into_iter().chain([limits]).collect())
    }

    pub fn literal(&self, value: i128) -> String {
        if !self.column.kind().is_ok_and(|kind| kind.has_date()) {
            return value.to_string();
        }
        let (date, micros) = Date::from_micros((value as i64).max(EARLIEST.to_micros(0)));
        format!("'{}'", Cell::DateTime(date, Clock::of_micros(micros)).to_text())
    }

    /// SQL for its value.
    pub fn value(&self) -> String {
        self.instants.value(&quote(&self.column.name))
    }

    fn compare(&self, operator: &str, value: i128) -> String {
        self.instants.compare(&quote(&self.column.name), operator, &self.literal(value))
    }

    /// The rows whose cursor is NULL or before all dates. None if there can be none.
    fn blanks(&self) -> Result<Option<String>> {
        let column = quote(&self.column.name);
        // Unlike IS NULL, this never takes 0000-00-00 for NULL.
        let null = self.column.nullable.then(|| format!("{column} <=> NULL"));
        let zero = self.column.kind()?.has_date().then(|| format!("{column} < {}", self.literal(i64::MIN.into())));
        Ok(null.into_iter().chain(zero).reduce(|null, zero| format!("{null} OR {zero}")))
    }

    /// The rows from the floor up, without the blanks.
    fn above(&self, floor: Option<i128>) -> Result<String> {
        let lowest = floor.or(self.column.kind()?.has_date().then_some(i64::MIN.into()));
        let column = quote(&self.column.name);
        Ok(lowest.map_or(format!("NOT {column} <=> NULL"), |lowest| self.compare(">=", lowest)))
    }

    /// The window above a table's first copy, which takes the rows that meet the returned condition.
    pub fn first_window(&self, session: &Session, scan: &Scan) -> Result<(CursorWindow, String)> {
        let window = CursorWindow::first(self.scale()?, &mut CursorQueries { cursor: self, session, scan })?;
        let dated = self.above(None)?;
        let under = window.range().0.map(|floor| format!("{dated} AND {}", self.compare("<", floor)));
        Ok((window, under.unwrap_or_else(|| "FALSE".into())))
    }

    pub fn position(&self, window: &CursorWindow) -> Option<String> {
        Some(format!("{} = {}", self.column.name, self.literal(window.range().1?)))
    }

    /// Also returns the condition for the rows in the window, and that for the blanks.
    pub fn begin_poll(
        &self,
        session: &Session,
        scan: &Scan,
        window: CursorWindow,
        is_first: bool,
    ) -> Result<(Deduplicator, String, Option<String>)> {
        let by_cursor = self.order.is_some();
        let has_key = !scan.table.info.key.is_empty();
        let method = PollMethod { scale: self.scale()?, by_cursor, has_key, is_first };
        let deduplicator = Deduplicator::open(window, method, &mut CursorQueries { cursor: self, session, scan })?;
        let (floor, top) = deduplicator.window.range();
        let under = top.map(|top| format!(" AND {}", self.compare("<=", top)));
        Ok((deduplicator, self.above(floor)? + &under.unwrap_or_default(), self.blanks()?))
    }

    pub fn end_poll(&self, scan: &Scan, deduplicator: Deduplicator) -> Result<CursorWindow> {
        deduplicator.finish(self.scale()?, self.lookback(scan.options.lookback)?)
    }
}

struct CursorQueries<'a> {
    cursor: &'a Cursor,
    session: &'a Session,
    scan: &'a Scan,
}

impl CursorQueries<'_> {
    fn values<const N: usize>(&self, list: &str, condition: &str) -> Result<[Option<i128>; N]> {
        self.row(&format!("SELECT {list} FROM {} WHERE {condition}", self.scan.relation))
    }

    fn row<const N: usize>(&self, sql: &str) -> Result<[Option<i128>; N]> {
        self.session.query(sql, &[])?;
        let row = self.session.map_rows(N, |_, value| Ok(number(value)))?.pop();
        row.and_then(|row| row.try_into().ok()).ok_or_else(|| Error::internal("an aggregate gave no row"))
    }

    /// The lowest and the highest value among these rows.
    fn extremes(&self, condition: &str) -> Result<[Option<i128>; 2]> {
        let column = quote(&self.cursor.column.name);
        let value = self.cursor.value();
        let relation = &self.scan.relation;
        if self.cursor.instants.are_plain() {
            return self.values(&format!("MIN({column}), MAX({column})"), condition);
        }
        // MIN and MAX would go by the clock time.
        let first = |order: &str| {
            format!(
                "(SELECT {value} FROM {relation} WHERE {condition} AND NOT {column} <=> NULL ORDER BY {column} {order} LIMIT 1)"
            )
        };
        self.row(&format!("SELECT {}, {}", first("ASC"), first("DESC")))
    }

    /// The latest value that the clock can have given, and by how much a local clock is set back around now.
    fn clock(&self) -> Result<(i128, i128)> {
        let offset = |hours: i32| {
            let time = format!("UTC_TIMESTAMP() + INTERVAL {hours} HOUR");
            format!("TIMESTAMPDIFF(SECOND, {time}, CONVERT_TZ({time}, '+00:00', @@GLOBAL.time_zone))")
        };
        let row =
            self.session.show(&format!("SELECT UNIX_TIMESTAMP(), {}, {}, {}", offset(-2), offset(0), offset(2)))?;
        let seconds = row.concat().iter().map(|text| text.parse::<i128>().ok()).collect::<Option<Vec<_>>>();
        let Some([now, before, present, after]) = seconds.as_deref() else {
            return Err(Error::data("the server does not tell its time, or its time zone's offset"));
        };
        let is_local = matches!(self.cursor.column.kind()?, Kind::Date | Kind::DateTime(_));
        let is_blurred = is_local || self.cursor.instants == Instants::Derived;
        // The application may write its clock times in the job's zone.
        let own =
            self.scan.job_zone.as_ref().map(|zone| [-7200, 0, 7200].map(|shift| zone.offset_at((now + shift) as i64)));
        let [own_before, own_present, own_after] = own.unwrap_or_default().map(i128::from);
        let ahead = if is_local { *present.max(&own_present).max(&0) } else { 0 };
        let set_back = if is_blurred { (before - after).max(own_before - own_after).max(0) } else { 0 };
        let second = i128::from(MICROS_PER_SECOND);
        Ok(((now + 1 + ahead) * second, set_back * second))
    }

    /// What a TRUNCATE changes, and the next AUTO_INCREMENT value. MySQL 8 keeps the time of creation, so the first rows count too.
    fn storage(&self, lowest: Option<i128>) -> Result<(Option<Storage>, Option<i128>)> {
        let sql = "SELECT CAST(CREATE_TIME AS CHAR), AUTO_INCREMENT FROM information_schema.TABLES \
                   WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND TABLE_TYPE = 'BASE TABLE'";
        let name = self.scan.table.name();
        let Some(row) = self.session.select(sql, &[&name.database, &name.table])?.pop() else {
            return Ok((None, None));
        };
        let values =
            Vec::from_iter(self.scan.table.column_names().map(|name| format!("CAST({} AS BINARY)", quote(name))));
        let is_first = lowest
            .map_or("FALSE".into(), |lowest| format!("{} < {}", quote(&self.cursor.column.name), lowest + FIRST_IDS));
        let [first] =
            self.values(&format!("CAST(SUM(CRC32(CONCAT_WS(',', {}))) AS UNSIGNED)", values.join(", ")), &is_first)?;
        Ok((
            Some(Storage::new(format!("{} {}", row[0], first.unwrap_or_default()), &self.scan.table)),
            row[1].parse().ok().filter(|_| self.cursor.column.auto_increment),
        ))
    }
}

impl CursorProbe for CursorQueries<'_> {
    fn bounds(&mut self, known_floor: Option<i128>, _: &[String]) -> Result<CursorBounds> {
        let Self { cursor, session, scan } = *self;
        let scale = cursor.scale()?;
        let [lowest, top] = self.extremes("TRUE")?;
        let mut high = top;
        let mut depth = cursor.lookback(scan.options.lookback)?;
        let mut bounds = CursorBounds::default();
        let writers = uncommitted::writers(session)?;
        if scale.is_integer() {
            (bounds.storage, bounds.next_id) = self.storage(lowest)?;
        } else {
            let (present, set_back) = self.clock()?;
            depth += set_back + writers.age;
            // A date in the future must not lift the floor over the rows that are still to come.
            if top > Some(present) {
                [_, high] = self.extremes(&cursor.compare("<=", present))?;
            }
        }
        let floor = high.map(|high| scale.floor(high, depth));
        let deepest = known_floor.or(floor.map(|floor| floor - scale.first_depth()));
        let range = deepest.zip(high).filter(|(low, high)| !writers.are_absent && low <= high);
        let late = range.map(|(low, high)| cursor.lowest_uncommitted(session, scan, low, high)).transpose()?.flatten();
        let floor = floor.map(|floor| late.map_or(floor, |late| floor.min(scale.floor(late, 0))));
        Ok(CursorBounds { lowest, top, floor, has_uncommitted: late.is_some() || writers.age > 0, ..bounds })
    }

    fn count_local(&mut self, range: Range<i128>) -> Result<Option<u64>> {
        if !matches!(self.cursor.column.kind()?, Kind::DateTime(_)) {
            return Ok(None);
        }
        let column = quote(&self.cursor.column.name);
        let [low, high] = [range.start, range.end].map(|end| self.cursor.literal(end));
        let [count] = self.values("COUNT(*)", &format!("{column} >= {low} AND {column} < {high}"))?;
        Ok(count.map(|count| count as u64))
    }
}

/// A cursor's value as a number. None for NULL and for dates that no calendar has.
pub fn number(value: Value) -> Option<i128> {
    match value {
        Value::Int(value) => Some(value.into()),
        Value::UInt(value) => Some(value.into()),
        Value::DateTime(date, micros) if date.is_real() && date.year >= EARLIEST.year => {
            Some(date.to_micros(micros).into())
        }
        _ => None,
    }
}
