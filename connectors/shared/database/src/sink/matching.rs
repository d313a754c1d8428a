//! How a table's columns and values meet those of a target that is there already.

use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_sdk::arrow_array::cast::AsArray;
use weir_sdk::arrow_array::{ArrayRef, BooleanArray};
use weir_sdk::sink::Target;
use weir_sdk::{RecordBatch, Result};

use super::TargetColumn;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PairBy {
    #[default]
    Name,
    Position,
}

/// The target with the names of the `stored` columns in place of its own, and those names.
pub(super) fn by_position<O: Clone>(target: &Target<O>, stored: &[TargetColumn]) -> Result<(Target<O>, Vec<String>)> {
    let takes_generated = stored.len() == target.table.columns().len();
    let paired = stored.iter().filter(|column| takes_generated || !column.is_generated);
    let names = Vec::from_iter(paired.map(|column| column.name.clone()));
    let renamed = Target {
        table: target.table.with_column_names(&names)?,
        options: target.options.clone(),
        plan: target.plan.clone(),
        origin: target.origin.clone(),
        ..*target
    };
    Ok((renamed, names))
}

/// The rows with NULL for each empty text in these columns.
pub(super) fn empty_as_null(rows: RecordBatch, chosen: &[usize]) -> Result<RecordBatch> {
    let (schema, mut columns, _) = rows.into_parts();
    let mut fields = schema.fields().to_vec();
    for index in chosen.iter().copied().filter(|index| *schema.field(*index).data_type() == DataType::Utf8) {
        let is_empty = BooleanArray::from_unary(columns[index].as_string::<i32>(), str::is_empty);
        columns[index] = arrow_select::nullif::nullif(&columns[index], &is_empty)? as ArrayRef;
        fields[index] = schema.field(index).clone().with_nullable(true).into();
    }
    Ok(RecordBatch::try_new(arrow_schema::Schema::new(fields).into(), columns)?)
}
