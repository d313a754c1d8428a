//! The column by which new rows are found.

mod probe;

pub use probe::CursorQueries;
use serde::{Deserialize, Serialize};
use weir_database::source::window::{CursorWindow, Scale};
use weir_sdk::calendar::Date;
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::{Error, Result};

use crate::catalog::{Column, Kind};
use crate::session::quote;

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
        // A type without a zone passes over the offset.
        format!("'{}+00'", Cell::DateTime(date, Clock::of_micros(micros)).to_text())
    }

    /// The rows of a first copy, which no poll takes.
    pub fn under(&self, floor: Option<i128>) -> String {
        let column = quote(&self.name);
        let under = |floor| format!("{} IS NOT NULL AND {column} < {}", self.number(&column), self.literal(floor));
        floor.map_or("false".into(), under)
    }

    /// The rows of a poll: those in the window, and those whose cursor says nothing.
    pub fn within(&self, window: &CursorWindow) -> String {
        let column = quote(&self.name);
        let (floor, top) = window.range();
        let above = floor.map(|floor| format!("{column} >= {} AND ", self.literal(floor))).unwrap_or_default();
        let within = top.map_or("false".into(), |top| format!("{above}{column} <= {}", self.literal(top)));
        let infinite =
            if self.scale.is_integer() { "false".into() } else { format!("{column} IN ('infinity', '-infinity')") };
        format!("({within} OR {column} IS NULL OR {infinite})")
    }
}
