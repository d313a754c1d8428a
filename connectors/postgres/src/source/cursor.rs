//! The column by which new rows are found.

use serde::{Deserialize, Serialize};
use weir_databases::window::{Scale, Window};
use weir_sdk::calendar::Date;
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::{Error, Result};

use crate::catalog::{Column, Kind};
use crate::session::{Session, quote};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub name: String,
    pub scale: Scale,
}

impl Cursor {
    pub fn new(column: &Column) -> Result<Self> {
        let scale = match column.kind {
            Kind::Int16 | Kind::Int32 | Kind::Int64 if column.is_serial => Scale::Serial,
            Kind::Int16 | Kind::Int32 | Kind::Int64 => Scale::Integer,
            Kind::Date => Scale::Date,
            Kind::DateTime(digits) | Kind::Timestamp(digits) => Scale::Time(digits),
            _ => {
                let Column { name, type_name, .. } = column;
                return Err(Error::config(format!(
                    "the cursor {name} is {type_name}: use an integer, date or timestamp"
                )));
            }
        };
        Ok(Self { name: column.name.clone(), scale })
    }

    /// SQL for a value in the cursor's units. It is NULL for an infinite time.
    pub fn number(&self, value: &str) -> String {
        match self.scale.is_integer() {
            true => format!("{value}::bigint"),
            false => format!("CASE WHEN isfinite({value}) THEN (extract(epoch FROM {value}) * 1000000)::bigint END"),
        }
    }

    pub fn literal(&self, value: i128) -> String {
        if self.scale.is_integer() {
            return value.to_string();
        }
        let (date, micros) = Date::from_micros((value as i64).max(Date { year: 1, month: 1, day: 1 }.to_micros(0)));
        format!("'{}'", Cell::DateTime(date, Clock::of_micros(micros)).to_text())
    }

    /// The highest value now, and the floor that follows from it.
    pub fn survey(
        &self,
        session: &mut Session,
        relation: &str,
        lookback: i128,
    ) -> Result<(Option<i128>, Option<i128>)> {
        let column = quote(&self.name);
        let mut highest = |condition: &str| {
            let sql = format!("SELECT {} FROM {relation} WHERE {condition}", self.number(&format!("max({column})")));
            session.select_one(&sql, &[]).map(|text| text?.parse::<i128>().ok())
        };
        if self.scale.is_integer() {
            let top = highest("true")?;
            return Ok((top, top.map(|top| self.scale.floor(top, lookback))));
        }
        // A time in the future must not lift the floor over the rows that are still to come. One without a zone may be
        // in UTC or in the zone that sessions begin with.
        let zone = "(SELECT reset_val FROM pg_settings WHERE name = 'TimeZone')";
        let present = format!(
            "CASE WHEN pg_typeof((SELECT {column} FROM {relation} LIMIT 0)) = 'timestamptz'::regtype THEN localtimestamp \
             ELSE greatest(localtimestamp, now() AT TIME ZONE {zone}) END + interval '1 second'"
        );
        let (top, high) = (highest(&format!("{column} < 'infinity'"))?, highest(&format!("{column} <= {present}"))?);
        Ok((top, high.map(|high| self.scale.floor(high, lookback))))
    }

    /// The rows of a first copy, which no look takes.
    pub fn under(&self, floor: Option<i128>) -> String {
        let column = quote(&self.name);
        let below = floor.map(|floor| format!(" OR {column} < {}", self.literal(floor))).unwrap_or_default();
        format!("{} IS NULL{below}", self.number(&column))
    }

    /// The rows of a look.
    pub fn within(&self, window: &Window) -> String {
        let (column, (floor, top)) = (quote(&self.name), window.bounds());
        let above = floor.map_or_else(
            || format!("{} IS NOT NULL", self.number(&column)),
            |floor| format!("{column} >= {}", self.literal(floor)),
        );
        top.map_or("false".into(), |top| format!("{above} AND {column} <= {}", self.literal(top)))
    }
}
