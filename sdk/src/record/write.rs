//! Turns structs into rows. They pass through CBOR's values, which unlike JSON's can hold every float and integer.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ciborium::Value;
use serde::Serialize;

use super::Misfit;
use crate::arrow_schema::{DataType, FieldRef};
use crate::builder::{BatchBuilder, ColumnBuilder};
use crate::value::{Raw, ValueParser};
use crate::{ColumnMetadata, Table};

/// Adds structs to a batch, each exactly or not at all. See the [module's example](super).
pub struct RowWriter {
    columns: Vec<(FieldRef, ValueParser)>,
}

fn has_odd_float(value: &Value) -> bool {
    match value {
        Value::Float(number) => !number.is_finite(),
        Value::Array(items) => items.iter().any(has_odd_float),
        Value::Map(members) => members.iter().any(|(_, value)| has_odd_float(value)),
        _ => false,
    }
}

fn text_of(value: &Value, field: &FieldRef) -> Option<String> {
    match value {
        _ if field.is_json() => serde_json::to_string(value).ok().filter(|_| !has_odd_float(value)),
        Value::Text(text) => Some(text.clone()),
        Value::Bool(value) => Some(value.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Bytes(bytes) => Some(BASE64_STANDARD.encode(bytes)),
        Value::Array(_) if *field.data_type() == DataType::Binary => {
            value.deserialized::<Vec<u8>>().ok().map(|bytes| BASE64_STANDARD.encode(bytes))
        }
        _ => value
            .deserialized::<i128>()
            .map(|number| number.to_string())
            .or_else(|_| value.deserialized::<u128>().map(|number| number.to_string()))
            .ok(),
    }
}

fn push_value(
    value: Option<Value>,
    (field, parser): &(FieldRef, ValueParser),
    column: &mut ColumnBuilder,
) -> Result<(), String> {
    let is_text = matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
    match value.filter(|value| !value.is_null()) {
        None if field.is_nullable() => parser.push(&Raw::Null, column),
        None => Err("it has no value".into()),
        // The parser would take empty text for NULL.
        Some(value) => match text_of(&value, field).filter(|text| is_text || !text.trim_ascii().is_empty()) {
            Some(text) => parser.push(&Raw::Untyped(&text), column),
            None => Err(format!("the value is not of the type {}", crate::table::type_name(field))),
        },
    }
}

impl RowWriter {
    /// For a table without `changes`, whose columns the structs' fields name.
    pub fn new(table: &Table) -> Self {
        Self { columns: table.columns().iter().map(|field| (field.clone(), ValueParser::new(field))).collect() }
    }

    /// Adds a row, or leaves the batch as it was.
    pub fn push(&self, row: &impl Serialize, batch: &mut BatchBuilder) -> Result<(), Misfit> {
        let pushed = self.push_values(row, &mut batch.columns);
        if pushed.is_ok() {
            batch.end_row()
        } else {
            batch.cancel_row()
        }
        pushed
    }

    fn push_values(&self, row: &impl Serialize, builders: &mut [ColumnBuilder]) -> Result<(), Misfit> {
        let Ok(Value::Map(mut members)) = Value::serialized(row) else {
            return Err(Misfit { column: None, cause: "it does not serialize as a struct".into() });
        };
        for (column, builder) in self.columns.iter().zip(builders) {
            let place = members.iter().position(|(name, _)| name.as_text() == Some(column.0.name()));
            push_value(place.map(|place| members.remove(place).1), column, builder)
                .map_err(|cause| Misfit { column: Some(column.0.name().clone()), cause })?;
        }
        // Such a name is data, and so may not be logged.
        members.is_empty().then_some(()).ok_or(Misfit { column: None, cause: "it has a field without a column".into() })
    }
}
