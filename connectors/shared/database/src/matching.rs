//! How a table's columns and values meet those of a target that is there already.

use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_sdk::arrow_array::cast::AsArray;
use weir_sdk::arrow_array::{ArrayRef, BooleanArray};
use weir_sdk::sink::Target;
use weir_sdk::{RecordBatch, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PairBy {
    #[default]
    Name,
    Position,
}

/// The target with the names of the columns that are there. `stored` tells of each whether the server computes it.
pub fn by_position<'a, O: Clone>(
    target: &Target<O>,
    stored: impl Iterator<Item = (&'a String, bool)> + Clone,
) -> Result<(Target<O>, Vec<String>)> {
    let takes_computed = stored.clone().count() == target.table.columns().len();
    let names = stored.filter(|(_, is_computed)| takes_computed || !is_computed);
    let names = Vec::from_iter(names.map(|(name, _)| name.clone()));
    let (table, options) = (target.table.with_column_names(&names)?, target.options.clone());
    Ok((Target { table, options, plan: target.plan.clone(), origin: target.origin.clone(), ..*target }, names))
}

/// The rows with NULL for each empty text in these columns.
pub fn empty_as_null(rows: RecordBatch, chosen: &[usize]) -> Result<RecordBatch> {
    let (schema, mut columns, _) = rows.into_parts();
    let mut fields = schema.fields().to_vec();
    for index in chosen.iter().copied().filter(|index| *schema.field(*index).data_type() == DataType::Utf8) {
        let is_empty = BooleanArray::from_unary(columns[index].as_string::<i32>(), str::is_empty);
        columns[index] = arrow_select::nullif::nullif(&columns[index], &is_empty)? as ArrayRef;
        fields[index] = schema.field(index).clone().with_nullable(true).into();
    }
    Ok(RecordBatch::try_new(arrow_schema::Schema::new(fields).into(), columns)?)
}
