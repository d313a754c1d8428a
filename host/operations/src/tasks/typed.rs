//! Makes rows of stored text again, exactly or not at all.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt8Array, new_null_array};
use arrow_schema::FieldRef;
use serde_json::value::RawValue;
use weir_contract::table::{ColumnMetadata, Operation, Table};
use weir_contract::{Result, batch};
use weir_values::builder::ColumnBuilder;
use weir_values::value::{Raw, ValueParser};

use weir_engine::graph::{Origin, Rows};
use weir_engine::state::rejects::Record;

/// The error is the reason, without the value.
fn column(field: &FieldRef, text: Option<&str>) -> Result<ArrayRef, String> {
    let name = field.name();
    let plain = field.as_ref().clone().with_native("", &());
    let Some(text) = text else {
        return field
            .is_nullable()
            .then(|| new_null_array(field.data_type(), 1))
            .ok_or(format!("column {name} needs a value"));
    };
    let mut column = ColumnBuilder::new(field.data_type(), 1).map_err(|_| format!("column {name} is nested"))?;
    ValueParser::new(&plain)
        .push(&Raw::Untyped(text), &mut column)
        .map_err(|cause| format!("column {name}: {cause}"))?;
    column.finish().map_err(|error| error.message)
}

/// `text_of` gives a column's value, or None for NULL.
pub fn row(
    table: &Table,
    operation: Operation,
    text_of: impl Fn(&FieldRef) -> Option<String>,
) -> Result<RecordBatch, String> {
    let mut columns =
        table.columns().iter().map(|field| column(field, text_of(field).as_deref())).collect::<Result<Vec<_>, _>>()?;
    if table.info.changes {
        columns.push(Arc::new(UInt8Array::from(vec![operation as u8])) as ArrayRef);
    }
    RecordBatch::try_new(table.schema.clone(), columns).map_err(|error| error.to_string())
}

pub fn members(object: &str) -> Option<HashMap<String, Box<RawValue>>> {
    serde_json::from_str(object).ok()
}

/// A string's text, or any other value as it is written.
pub fn text(value: &RawValue) -> Option<String> {
    serde_json::from_str::<Option<String>>(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

pub fn operation(record: &Record) -> Operation {
    Operation::ALL.into_iter().find(|one| Some(one.name()) == record.operation.as_deref()).unwrap_or(Operation::Read)
}

pub fn stored_row(table: &Table, record: &Record) -> Result<RecordBatch, String> {
    if !record.masked.is_empty() {
        return Err(
            "its masked values were not kept: `host verify --repair` writes the row as the source has it".into()
        );
    }
    let values = record.row.as_ref().and_then(|row| members(row.get())).ok_or("its values were not kept")?;
    // A new column may not be NULL in the source's older rows.
    if table.columns().iter().any(|field| !values.contains_key(field.name())) {
        return Err("the table has other columns now".into());
    }
    row(table, operation(record), |field| match &values[field.name()] {
        value if field.is_json() && (value.get() != "null" || record.json_nulls.contains(field.name())) => {
            Some(value.get().to_owned())
        }
        value => text(value),
    })
}

pub fn joined(id: u32, table: &Arc<Table>, parts: &[RecordBatch], origin: Origin) -> Result<Rows> {
    Rows::decode(id, table, batch::encode(&arrow_select::concat::concat_batches(&table.schema, parts)?)?, origin)
}
