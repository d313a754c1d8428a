//! The keys by which a reader is asked for rows.

use std::sync::Arc;

use crate::builder::BatchBuilder;
use crate::cell::{Cell, Cells};
use crate::value::{Raw, ValueParser};
use crate::{RecordBatch, Result, Table, TableInfo};

/// Values of some of a table's columns, in those columns' own types. None is NULL.
pub struct Keys {
    /// Has just those columns.
    pub table: Table,
    /// One row for each key. There may be none.
    pub rows: RecordBatch,
}

impl Keys {
    /// Leaves out a key that the columns can't hold, since no row has it.
    pub fn parse(table: &Table, columns: &[String], texts: &[Vec<String>]) -> Result<Self> {
        let field = |name: &String| Ok(Arc::new(table.schema.field_with_name(name)?.clone().with_nullable(false)));
        let fields = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
        let table = Table::new(TableInfo { name: table.name().clone(), ..TableInfo::default() }, fields)?;
        let parsers = Vec::from_iter(table.columns().iter().map(|field| ValueParser::new(field)));
        let mut batch = BatchBuilder::new(&table, texts.len())?;
        for key in texts {
            let mut parts = parsers.iter().zip(key).zip(&mut batch.columns);
            if parts.all(|((parser, text), column)| parser.push(&Raw::Untyped(text), column).is_ok()) {
                batch.end_row()
            } else {
                batch.cancel_row()
            }
        }
        Ok(Self { rows: batch.finish()?, table })
    }

    /// Each key's values, as `spell` gives them for a column's place. A key with a value that it refuses is left out.
    pub fn spelled(&self, spell: impl Fn(usize, Cell) -> Option<String>) -> Vec<Vec<String>> {
        let cells = Cells::of(&self.table, &self.rows);
        let key = |row| cells.iter().enumerate().map(|(place, cells)| spell(place, cells.get(row))).collect();
        (0..self.rows.num_rows()).filter_map(key).collect()
    }
}
