//! Rows as Avro records, whose schemas are in a registry.

use arrow_schema::{DataType, Field};
use serde_json::{Value, json};
use weir_formats::avro::{Type, field_schema, legal_name, legal_names, write_bytes};
use weir_sdk::cell::Cells;
use weir_sdk::table::OPERATION_COLUMN;
use weir_sdk::{ColumnMetadata, Context, Result, Table};

use super::{Change, Channel, Style, Written};
use crate::registry;

pub struct Avro {
    types: Vec<Type>,
    key: Vec<usize>,
    /// The bytes that begin a key, and a value.
    openings: [[u8; 5]; 2],
    has_changes: bool,
}

/// The columns that the subject's consumers know as text.
fn text_fields(subject: &str) -> Result<Vec<String>> {
    let Some(Ok(Type::Record(fields))) = registry::latest(subject)?.map(|schema| Type::parse(&schema)) else {
        return Ok(Vec::new());
    };
    Ok(fields
        .iter()
        .filter(|(_, kind)| matches!(kind.without_null(), Type::Text(_)))
        .map(|(name, _)| name.clone())
        .collect())
}

impl Avro {
    pub fn new(table: &Table, channel: &Channel, context: &Context) -> Result<Self> {
        registry::require(context)?;
        let topic = channel.topic.map_or_else(|| table.name().to_string(), str::to_owned);
        let key = table.key_indices();
        let parts = [&table.name().database, &table.name().table].into_iter().filter(|part| !part.is_empty());
        let namespace = parts.map(|part| legal_name(part)).collect::<Vec<_>>().join(".");
        let subject = |name: &str| match channel.is_shared {
            true => format!("{topic}-{namespace}.{name}"),
            false => format!("{topic}-{}", name.to_lowercase()),
        };
        let has_nested = table.columns().iter().any(|field| field.data_type().is_nested());
        let texts = if has_nested { text_fields(&subject("Value"))? } else { Vec::new() };
        let mut fields = Vec::new();
        let mut types = Vec::new();
        for ((column, field), name) in table.columns().iter().enumerate().zip(legal_names(table.column_names())) {
            let as_json = Field::new(field.name(), DataType::Utf8, true).with_json();
            let stays_json = field.data_type().is_nested() && texts.contains(field.name());
            let is_required = key.contains(&column) && !field.is_nullable();
            let schema = field_schema(if stays_json { &as_json } else { field }, &name, &namespace, is_required);
            types.push(Type::parse(&schema["type"])?);
            fields.push(schema);
        }
        let register = |name: &str, fields: Vec<Value>| {
            let schema = json!({ "type": "record", "name": name, "namespace": namespace, "fields": fields });
            registry::register(&subject(name), &schema)
        };
        let key_fields: Vec<_> = key.iter().map(|column| fields[*column].clone()).collect();
        if table.info.changes {
            fields.push(json!({ "name": OPERATION_COLUMN, "type": "string", "default": "insert" }));
        }
        let openings = [if key.is_empty() { [0; 5] } else { register("Key", key_fields)? }, register("Value", fields)?];
        Ok(Self { types, key, openings, has_changes: table.info.changes })
    }

    fn write(
        &self,
        mut columns: impl Iterator<Item = usize>,
        cells: &[Cells],
        row: usize,
        out: &mut Vec<u8>,
    ) -> Written {
        columns.try_for_each(|column| self.types[column].write_cell(cells[column].get(row), out).ok_or(column))
    }
}

impl Style for Avro {
    fn key(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) -> Written {
        out.extend_from_slice(&self.openings[0]);
        self.write(self.key.iter().copied(), cells, row, out)
    }

    fn value(&mut self, cells: &[Cells], change: &Change, out: &mut Vec<u8>) -> Written {
        out.extend_from_slice(&self.openings[1]);
        self.write(0..cells.len(), cells, change.row(), out)?;
        if self.has_changes {
            write_bytes(change.operation.name().as_bytes(), out);
        }
        Ok(())
    }
}
