//! A transform that puts one text column in upper case.

use std::sync::Arc;

use weir_sdk::arrow_array::StringArray;
use weir_sdk::arrow_array::cast::AsArray;
use weir_sdk::arrow_schema::DataType;
use weir_sdk::transform::{Applied, Transform};
use weir_sdk::{Connector, Context, Error, RecordBatch, Result, Table};

weir_sdk::export!(Connector::new("shout", "Puts a column in upper case").transform::<Shout>());

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Shout {
    /// The column to put in upper case.
    column: String,
}

impl Transform for Shout {
    type Options = Self;
    type State = ();

    fn open(options: Self, _: &Context, _: ()) -> Result<Self> {
        Ok(options)
    }

    fn define(&mut self, _: u32, table: &Table) -> Result<Table> {
        match table.schema.field_with_name(&self.column) {
            Ok(field) if *field.data_type() == DataType::Utf8 => Ok(table.clone()),
            _ => Err(Error::config(format!("{} has no text column {}", table.name(), self.column))),
        }
    }

    fn apply(&mut self, _: u32, table: &Table, rows: RecordBatch) -> Result<Applied> {
        let index = table.schema.index_of(&self.column)?;
        let mut columns = rows.columns().to_vec();
        let texts = columns[index].as_string::<i32>().iter();
        columns[index] = Arc::new(texts.map(|text| text.map(str::to_uppercase)).collect::<StringArray>());
        Ok(RecordBatch::try_new(rows.schema(), columns)?.into())
    }
}
