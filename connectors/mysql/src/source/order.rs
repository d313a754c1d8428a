//! Places in an index, as SQL. Only the server compares them, since only it knows the collation.

use serde::{Deserialize, Serialize};
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::mysql::Value;
use weir_sdk::{Error, Result};

use super::instants::Instants;
use crate::catalog::{Index, TableSchema};
use crate::column::{Column, Kind};
use crate::session::{hex, quote};

/// How a column's value is written as a literal that equals it exactly.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Spelling {
    Integer,
    /// Other numbers, dates and times.
    Plain,
    Bit,
    Bytes,
    /// In this character set.
    Text(String),
    /// By ordinal, among this many labels.
    Enum(usize),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub column: String,
    descending: bool,
    spelling: Spelling,
    collation: Option<String>,
    /// An index begins with it.
    pub is_indexed: bool,
    #[serde(default, skip_serializing_if = "Instants::are_plain")]
    pub instants: Instants,
}

impl Part {
    /// None if the column's values have no usable order.
    pub fn new(table_schema: &TableSchema, column: &Column, descending: bool) -> Option<Self> {
        let spelling = match column.kind().ok()? {
            Kind::Integer { .. } => Spelling::Integer,
            Kind::Bit => Spelling::Bit,
            Kind::FixedBytes(_) | Kind::Bytes => Spelling::Bytes,
            Kind::Char | Kind::Text => Spelling::Text(column.charset().unwrap_or("utf8mb4").to_owned()),
            Kind::Enum(labels) => Spelling::Enum(labels.len()),
            // These compare as if rounded, but sort as they are.
            Kind::Float(Some(_)) | Kind::Double(Some(_)) => return None,
            Kind::Set(_) | Kind::Json | Kind::Geometry => return None,
            _ => Spelling::Plain,
        };
        let is_indexed = table_schema.indexes.iter().any(|index| index.ordered && index.parts[0].0 == column.name);
        Some(Self {
            column: column.name.clone(),
            descending,
            spelling,
            collation: column.collation.clone(),
            is_indexed,
            instants: Instants::Plain,
        })
    }

    pub fn for_ranges(table_schema: &TableSchema, column: &Column) -> Result<Self> {
        // Long values are sorted by their beginning alone.
        let is_long = column.column_type.ends_with("text") || column.column_type.ends_with("blob");
        let part = Self::new(table_schema, column, false)
            .filter(|part| !is_long && !matches!(part.spelling, Spelling::Enum(_) | Spelling::Bit));
        part.ok_or_else(|| {
            Error::config(format!(
                "split_by needs a number, a date or a short string, and {} is {}",
                column.name, column.column_type
            ))
        })
    }

    /// What decides where a value sorts.
    pub fn place(&self) -> (String, bool, Option<String>) {
        (self.column.clone(), self.descending, self.collation.clone())
    }

    pub fn is_rising_integer(&self) -> bool {
        self.spelling == Spelling::Integer && !self.descending
    }

    /// What to select in order to spell the value of `expression`.
    pub fn probe_of(&self, expression: &str) -> String {
        match &self.spelling {
            Spelling::Enum(_) => format!("CAST({expression} + 0 AS UNSIGNED)"),
            Spelling::Text(charset) if !charset.starts_with("utf8") => format!("CAST({expression} AS BINARY)"),
            _ => self.instants.value(expression),
        }
    }

    pub fn probe(&self) -> String {
        self.probe_of(&quote(&self.column))
    }

    pub fn literal(&self, value: Value) -> String {
        match (value, &self.spelling) {
            (Value::Null, _) => "NULL".into(),
            (Value::Int(number), _) => number.to_string(),
            (Value::UInt(number), _) => number.to_string(),
            (Value::Float(number), _) => format!("{:e}", f64::from(number)),
            (Value::Double(number), _) => format!("{number:e}"),
            (Value::DateTime(date, 0), _) => format!("'{}'", Cell::Date(date).to_text()),
            (Value::DateTime(date, micros), _) => {
                format!("'{}'", Cell::DateTime(date, Clock::of_micros(micros)).to_text())
            }
            (Value::Time(micros), _) => format!("TIME'{}'", Cell::Time(Clock::of_micros(micros)).to_text()),
            (Value::Bytes(bytes), Spelling::Bit) => super::decode::bits(bytes).to_string(),
            (Value::Bytes(bytes), Spelling::Text(charset)) => format!("_{charset} x'{}'", hex(bytes)),
            (Value::Bytes(bytes), Spelling::Bytes) => format!("x'{}'", hex(bytes)),
            (Value::Bytes(digits), _) => {
                digits.iter().map(|byte| char::from(*byte)).filter(|c| matches!(c, '0'..='9' | '-' | '.')).collect()
            }
        }
    }

    pub fn compare(&self, operator: &str, literal: &str) -> String {
        self.instants.compare(&quote(&self.column), operator, literal)
    }

    /// The rows that sort after the literal (`later`), or before it.
    fn beyond(&self, literal: &str, later: bool) -> String {
        let column = quote(&self.column);
        let greater = later != self.descending;
        match (&self.spelling, literal.parse::<usize>()) {
            // The server uses no index for `>` on an ENUM.
            (Spelling::Enum(labels), Ok(ordinal)) => {
                let ordinals = if greater { ordinal + 1..labels + 1 } else { 0..ordinal };
                let list: Vec<_> = ordinals.map(|ordinal| ordinal.to_string()).collect();
                if list.is_empty() { "FALSE".into() } else { format!("{column} IN ({})", list.join(", ")) }
            }
            _ => self.compare(if greater { ">" } else { "<" }, literal),
        }
    }
}

/// An index whose parts identify a row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub index: String,
    pub parts: Vec<Part>,
}

impl Order {
    pub fn of(table_schema: &TableSchema, index: &Index) -> Option<Self> {
        let parts = index
            .parts
            .iter()
            .map(|(name, descending)| Part::new(table_schema, table_schema.column(name)?, *descending));
        index.ordered.then_some(Self { index: index.name.clone(), parts: parts.collect::<Option<_>>()? })
    }

    pub fn hint(&self) -> String {
        format!("FORCE INDEX ({})", quote(&self.index))
    }

    pub fn order_by(&self, backwards: bool) -> String {
        let part =
            |part: &Part| format!("{}{}", quote(&part.column), if part.descending != backwards { " DESC" } else { "" });
        format!("ORDER BY {}", self.parts.iter().map(part).collect::<Vec<_>>().join(", "))
    }

    pub fn after(&self, place: &[String]) -> String {
        self.compare(place, true)
    }

    /// With the place itself. It may name only the first parts.
    pub fn up_to(&self, place: &[String]) -> String {
        self.compare(place, false)
    }

    /// The rows after one place and up to another. Either may be open.
    pub fn between(&self, after: Option<&[String]>, last: Option<&[String]>) -> String {
        let bounds = after.map(|place| self.after(place)).into_iter().chain(last.map(|place| self.up_to(place)));
        bounds.fold("TRUE".to_owned(), |all, bound| format!("{all} AND ({bound})"))
    }

    /// Spelled out, since the server uses no range for `(a, b) > (1, 2)`.
    fn compare(&self, place: &[String], later: bool) -> String {
        let mut equal = Vec::new();
        let mut alternatives = Vec::new();
        for (part, literal) in self.parts.iter().zip(place) {
            alternatives.push([&equal[..], &[part.beyond(literal, later)]].concat().join(" AND "));
            equal.push(part.compare("=", literal));
        }
        if !later {
            alternatives.push(equal.join(" AND "));
        }
        alternatives.join(" OR ")
    }
}
