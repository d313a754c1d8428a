//! What a query must know of a column beyond its type, kept in the metadata that DataFusion passes on.

use arrow::datatypes::Field;
use datafusion_common::DFSchema;
use datafusion_expr::{Expr, ExprSchemable};
use serde_json::Value;
use weir_sdk::{ColumnMetadata, Table};

const SYSTEM: &str = "sql";

#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Traits {
    /// Its text is a number of any length.
    pub is_number: bool,
    /// Its text is filled with spaces to this length.
    pub padded_to: Option<usize>,
    pub is_of_lookup: bool,
    pub fraction_digits: Option<u8>,
}

impl Traits {
    pub fn of_column(field: &Field) -> Self {
        let origin = field.native::<Value>("postgres").unwrap_or_default();
        let name = origin["type_name"].as_str().filter(|_| field.data_type().is_string()).unwrap_or_default();
        Self {
            is_number: name.starts_with("numeric") && !name.ends_with(']'),
            padded_to: name.strip_prefix("character(").and_then(|rest| rest.strip_suffix(')')?.parse().ok()),
            is_of_lookup: false,
            fraction_digits: field.fraction_digits(),
        }
    }

    /// Only a plain column has any.
    pub fn of(value: &Expr, schema: &DFSchema) -> Self {
        let field = value.try_as_col().and_then(|_| value.to_field(schema).ok());
        field.and_then(|(_, field)| field.native(SYSTEM)).unwrap_or_default()
    }
}

/// DataFusion acts on some metadata, and must not count on NOT NULL where a later definition may allow it.
pub fn plain_columns(table: &Table, is_of_lookup: bool) -> impl Iterator<Item = Field> {
    table.columns().iter().map(move |field| {
        let plain = Field::new(field.name(), field.data_type().clone(), true);
        let traits = Traits::of_column(field);
        let plain = plain.with_native(SYSTEM, &Traits { is_of_lookup, ..traits });
        if field.may_hold_zero_dates() { plain.with_zero_dates() } else { plain }
    })
}
