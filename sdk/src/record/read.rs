//! Turns rows into structs.

use std::fmt::{self, Display};

use serde::de::value::{MapDeserializer, SeqDeserializer, StringDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor};
use serde_json::Value;

use super::Misfit;
use crate::cell::{Cell, Cells};
use crate::{RecordBatch, Table};

/// Reads a batch's rows as structs, whose fields name the columns that they want. See the [module's example](super).
///
/// Every value can be read as a `String`, which keeps each digit of a decimal or of JSON. A `serde_json::Value` gets
/// decimals, dates and times as text, and bytes in base64.
pub struct RowReader<'a> {
    columns: Vec<(&'a str, Cells<'a>)>,
}

impl<'a> RowReader<'a> {
    /// For rows of this table.
    pub fn new(table: &'a Table, rows: &'a RecordBatch) -> Self {
        Self { columns: table.column_names().zip(Cells::of(table, rows)).collect() }
    }

    /// The row of this number.
    pub fn get<T: DeserializeOwned>(&self, row: usize) -> Result<T, Misfit> {
        let mut latest = None;
        let members = self.columns.iter().map(|(name, cells)| (*name, CellDeserializer(cells.get(row))));
        let read = T::deserialize(MapDeserializer::new(members.inspect(|(name, _)| latest = Some(*name))));
        read.map_err(|Cause(cause)| Misfit { column: latest.map(str::to_owned), cause })
    }
}

/// Unlike serde's own messages, it quotes no value.
#[derive(Debug)]
struct Cause(String);

impl Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Cause {}

impl de::Error for Cause {
    fn custom<T: Display>(_: T) -> Self {
        Self("the connector can't read the value".into())
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        Self(format!(
            "the connector expects {expected} there{}",
            if found == Unexpected::Unit { ", not NULL" } else { "" }
        ))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

struct CellDeserializer<'a>(Cell<'a>);

impl<'de> IntoDeserializer<'de, Cause> for CellDeserializer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn unreadable(error: impl Display) -> Cause {
    de::Error::custom(error)
}

impl CellDeserializer<'_> {
    /// None unless it is JSON or nested.
    fn json(&self) -> Option<Result<Value, Cause>> {
        matches!(self.0, Cell::Json(_) | Cell::Nested(..))
            .then(|| serde_json::from_str(&self.0.to_text()).map_err(unreadable))
    }
}

/// Numbers that `deserialize_any` would give as text.
macro_rules! parse_numbers {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
            match self.0 {
                Cell::Float(number) if number.is_finite() => visitor.visit_f32(number),
                Cell::Double(number) if number.is_finite() => visitor.visit_f64(number),
                Cell::Float(_) | Cell::Double(_) | Cell::Decimal(..) => {
                    visitor.$visit(self.0.to_text().parse().map_err(unreadable)?)
                }
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for CellDeserializer<'_> {
    type Error = Cause;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        match (self.0, self.json()) {
            (_, Some(json)) => json?.deserialize_any(visitor).map_err(unreadable),
            (Cell::Null, _) => visitor.visit_unit(),
            (Cell::Bool(value), _) => visitor.visit_bool(value),
            (Cell::Int(number), _) => visitor.visit_i64(number),
            (Cell::UInt(number), _) => visitor.visit_u64(number),
            // Widening would add digits.
            (Cell::Float(number), _) if number.is_finite() => {
                visitor.visit_f64(self.0.to_text().parse().map_err(unreadable)?)
            }
            (Cell::Double(number), _) if number.is_finite() => visitor.visit_f64(number),
            (Cell::Text(text), _) => visitor.visit_str(text),
            (other, _) => visitor.visit_string(other.to_text()),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        if matches!(self.0, Cell::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        if matches!(self.0, Cell::Null) { visitor.visit_unit() } else { visitor.visit_string(self.0.to_text()) }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        self.deserialize_string(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        let Cell::Bytes(bytes) = self.0 else { return self.deserialize_any(visitor) };
        SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Cause> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        if let Cell::Bytes(bytes) = self.0 { visitor.visit_bytes(bytes) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Cause> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        cases: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Cause> {
        match self.json() {
            Some(json) => json?.deserialize_enum(name, cases, visitor).map_err(unreadable),
            None => visitor.visit_enum(StringDeserializer::new(self.0.to_text())),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Cause> {
        visitor.visit_unit()
    }

    parse_numbers! {
        deserialize_f32 visit_f32 deserialize_f64 visit_f64 deserialize_i64 visit_i64 deserialize_u64 visit_u64
        deserialize_i128 visit_i128 deserialize_u128 visit_u128
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 u8 u16 u32 char unit unit_struct tuple_struct map struct identifier
    }
}
