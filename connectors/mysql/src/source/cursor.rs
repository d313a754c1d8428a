//! The column by which new rows are found, and the SQL for its [`Window`].

use serde::{Deserialize, Serialize};
use weir_databases::window::{Lookback, Scale, Sieve, Window};
use weir_sdk::calendar::{Date, MICROS_PER_SECOND};
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::mysql::Value;
use weir_sdk::{Error, Finding, Result, TableName};

use super::order::{Order, Part};
use super::scan::Scan;
use crate::catalog::Shape;
use crate::column::{Column, Kind};
use crate::session::{Session, quote};

const EARLIEST: Date = Date { year: 1, month: 1, day: 1 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub column: Column,
    /// An index that gives rows by cursor, then by key.
    pub order: Option<Order>,
}

impl Cursor {
    pub fn new(shape: &Shape, column: &Column, key: Option<&Order>) -> Self {
        let order = key.and_then(|key| {
            if key.parts[0].column == column.name {
                return Some(key.clone()).filter(|key| !key.parts[0].place().1);
            }
            // InnoDB ends each index with the primary key.
            let rest: Vec<_> = key.parts.iter().filter(|part| part.column != column.name).cloned().collect();
            let parts = [vec![Part::new(shape, column, false)?], rest].concat();
            let wanted: Vec<_> = parts.iter().map(|part| (part.column.clone(), part.place().1)).collect();
            let index = shape.indexes.iter().find(|index| index.ordered && wanted.starts_with(&index.parts))?;
            Some(Order { index: index.name.clone(), parts })
        });
        Self { column: column.clone(), order }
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
        let warnings = [
            (
                has_key && self.order.is_none(),
                format!("{table}: no index is on {name} alone, so each look reads the whole table, partly unthrottled"),
            ),
            (
                self.column.nullable && !self.column.has_value_by_default(),
                format!("{table}: rows whose {name} is NULL are copied by the first run only"),
            ),
        ];
        let warnings = warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| Finding::warning(text));
        Ok(warnings.chain([limits]).collect())
    }

    pub fn literal(&self, value: i128) -> String {
        if !self.column.kind().is_ok_and(|kind| kind.has_date()) {
            return value.to_string();
        }
        let (date, micros) = Date::from_micros((value as i64).max(EARLIEST.to_micros(0)));
        format!("'{}'", Cell::DateTime(date, Clock::of_micros(micros)).to_text())
    }

    fn highest(&self, session: &Session, scan: &Scan, condition: &str) -> Result<Option<i128>> {
        session.query(&format!("SELECT MAX({}) FROM {} {condition}", quote(&self.column.name), scan.relation), &[])?;
        Ok(session.map_rows(1, |_, value| Ok(number(value)))?.into_iter().flatten().next().flatten())
    }

    /// The highest value now, and the floor that follows from it.
    pub fn survey(&self, session: &Session, scan: &Scan) -> Result<(Option<i128>, Option<i128>)> {
        let (kind, top) = (self.column.kind()?, self.highest(session, scan, "")?);
        // A date in the future must not lift the floor over the rows that are still to come.
        let offset = "SELECT TIMESTAMPDIFF(SECOND, NOW(), CONVERT_TZ(NOW(), '+00:00', @@GLOBAL.time_zone))";
        let is_zoneless = matches!(kind, Kind::Date | Kind::DateTime(_));
        let seconds_ahead: Option<i64> = is_zoneless
            .then(|| session.select_one(offset, &[]))
            .transpose()?
            .flatten()
            .and_then(|seconds| seconds.parse().ok());
        let now: i64 = session
            .select_one("SELECT UNIX_TIMESTAMP()", &[])?
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or_default();
        let present = i128::from((now + 1 + seconds_ahead.unwrap_or(0).max(0)) * MICROS_PER_SECOND);
        let high = match top {
            Some(top) if kind.has_date() && top > present => self.highest(
                session,
                scan,
                &format!("WHERE {} <= {}", quote(&self.column.name), self.literal(present)),
            )?,
            other => other,
        };
        let (scale, lookback) = (self.scale()?, self.lookback(scan.options.lookback)?);
        Ok((top, high.map(|high| scale.floor(high, lookback))))
    }

    /// The window above a table's first copy, which takes the rows that meet the returned condition.
    pub fn first_window(&self, floor: Option<i128>) -> (Window, String) {
        let column = quote(&self.column.name);
        let below = floor.map(|floor| format!("{column} < {} OR ", self.literal(floor))).unwrap_or_default();
        // Unlike IS NULL, this never takes 0000-00-00 for NULL.
        (Window::above(floor), format!("{below}{column} <=> NULL"))
    }

    pub fn position(&self, window: &Window) -> Option<String> {
        Some(format!("{} = {}", self.column.name, self.literal(window.bounds().1?)))
    }

    /// Also returns the conditions on the cursor.
    pub fn begin_look(&self, session: &Session, scan: &Scan, window: Window) -> Result<(Sieve, Vec<String>)> {
        let sieve = Sieve::open(window, self.order.is_some(), || self.survey(session, scan))?;
        let (column, (floor, top)) = (quote(&self.column.name), sieve.window.bounds());
        let bound = |operator: &str, value: i128| format!("{column} {operator} {}", self.literal(value));
        let above = floor.map_or_else(|| format!("NOT {column} <=> NULL"), |floor| bound(">=", floor));
        Ok((sieve, [above].into_iter().chain(top.map(|top| bound("<=", top))).collect()))
    }

    pub fn end_look(&self, scan: &Scan, sieve: Sieve) -> Result<Window> {
        Ok(sieve.finish(self.scale()?, self.lookback(scan.options.lookback)?))
    }
}

/// A cursor's value as a number. None for NULL and for dates that no calendar has.
pub fn number(value: Value) -> Option<i128> {
    match value {
        Value::Int(value) => Some(value.into()),
        Value::UInt(value) => Some(value.into()),
        Value::DateTime(date, micros) if date.is_real() => Some(date.to_micros(micros).into()),
        _ => None,
    }
}
