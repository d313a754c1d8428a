//! The table that carries whole files: each row is a piece of one.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_schema::{DataType, Field};
use weir_sdk::builder::BatchBuilder;
use weir_sdk::{RecordBatch, Result, Table, TableInfo, TableName};

const MARK: &str = "files.binary";

pub struct Piece<'a> {
    pub path: &'a str,
    pub offset: u64,
    /// Of the whole file.
    pub size: u64,
    pub data: &'a [u8],
}

fn fields() -> [Field; 4] {
    let columns = [
        ("path", DataType::Utf8),
        ("offset", DataType::UInt64),
        ("size", DataType::UInt64),
        ("data", DataType::Binary),
    ];
    columns.map(|(name, data_type)| Field::new(name, data_type, false))
}

pub fn table(name: TableName) -> Result<Table> {
    let native = [(MARK.to_owned(), true.into())].into_iter().collect();
    Table::new(TableInfo { name, native, ..TableInfo::default() }, fields())
}

pub fn is_binary(table: &Table) -> bool {
    table.info.native.contains_key(MARK) && table.schema.fields().iter().map(AsRef::as_ref).eq(&fields())
}

impl<'a> Piece<'a> {
    pub fn to_batch(&self, table: &Table) -> Result<RecordBatch> {
        let mut batch = BatchBuilder::new(table, 1)?;
        batch.columns[0].push_bytes(self.path.as_bytes());
        batch.columns[1].push(self.offset);
        batch.columns[2].push(self.size);
        batch.columns[3].push_bytes(self.data);
        batch.finish()
    }

    pub fn at(batch: &'a RecordBatch, row: usize) -> Self {
        let number = |column: usize| batch.column(column).as_primitive::<UInt64Type>().value(row);
        let path = batch.column(0).as_string::<i32>().value(row);
        let data = batch.column(3).as_binary::<i32>().value(row);
        Self { path, offset: number(1), size: number(2), data }
    }
}
