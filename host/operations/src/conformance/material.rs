//! Inserts, updates and deletes, made of some real rows.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt8Array, UInt32Array};
use arrow_schema::{DataType, Field};
use arrow_select::concat::concat_batches;
use arrow_select::take::take;
use weir_contract::name::TableName;
use weir_contract::table::{Operation, Table, TableInfo};
use weir_contract::{Error, Result, batch};

use super::content::changes;
use weir_engine::graph::{Origin, Rows};

/// Half of them are inserted, and the others lend their values to updates.
const FEWEST_ROWS: usize = 12;
const MOST_ROWS: usize = 120;
pub const ADDED_COLUMN: &str = "weir_added";

/// A row that has the key of one of the material's, and the other values of another.
#[derive(Clone, Copy)]
pub struct Edit {
    pub operation: Operation,
    key: usize,
    values: usize,
}

pub struct Material {
    table: Table,
    /// Its columns, without any operation.
    columns: Vec<ArrayRef>,
    /// The rows that may be inserted. As many follow them.
    pub count: usize,
}

impl Material {
    pub fn new(table: &Table, batches: &[RecordBatch]) -> Result<Self> {
        let all = concat_batches(&table.schema, batches)?;
        let all = Rows::decode(0, &Arc::new(table.clone()), batch::encode(&all)?, Origin::unknown())?;
        let odd = all.zero_dates();
        let mut keys = HashSet::new();
        let changes = changes(table, &all.batch);
        let is_usable = |row: &usize| {
            let is_new = table.info.key.is_empty() || keys.insert(changes[*row].key(&table.info.key));
            is_new && !odd.iter().any(|rejection| rejection.row as usize == *row)
        };
        let chosen =
            UInt32Array::from_iter_values((0..all.len()).filter(is_usable).take(MOST_ROWS).map(|row| row as u32));
        if chosen.len() < FEWEST_ROWS {
            return Err(Error::config(format!(
                "the tests need a table of {FEWEST_ROWS} rows or more, and {} has {}",
                table.name(),
                chosen.len()
            )));
        }
        let columns = all.batch.columns()[..table.columns().len()].iter().map(|column| take(column, &chosen, None));
        Ok(Self { table: table.clone(), columns: columns.collect::<Result<_, _>>()?, count: chosen.len() / 2 })
    }

    pub fn name(&self) -> &TableName {
        self.table.name()
    }

    /// The table under this name, with or without changes and a further column.
    pub fn table(&self, name: &TableName, changes: bool, is_widened: bool) -> Result<Arc<Table>> {
        let info = TableInfo {
            name: name.clone(),
            changes,
            repeats: false,
            overlaps: false,
            restarts: false,
            resets_itself: false,
            ..self.table.info.clone()
        };
        let added = is_widened.then(|| Arc::new(Field::new(ADDED_COLUMN, DataType::Utf8, true)));
        Table::new(info, self.table.columns().iter().cloned().chain(added)).map(Arc::new)
    }

    pub fn inserts(&self, rows: Range<usize>) -> Vec<Edit> {
        rows.map(|row| Edit { operation: Operation::Insert, key: row, values: row }).collect()
    }

    /// Of the first half of the inserted rows.
    pub fn updates(&self) -> Vec<Edit> {
        let halves = |row| {
            [(Operation::UpdateBefore, row), (Operation::UpdateAfter, self.count + row)]
                .map(|(operation, values)| Edit { operation, key: row, values })
        };
        (0..self.count / 2).flat_map(halves).collect()
    }

    /// Of the second half. The last one comes back.
    pub fn deletes(&self) -> Vec<Edit> {
        let deletes = self
            .inserts(self.count / 2..self.count)
            .into_iter()
            .map(|edit| Edit { operation: Operation::Delete, ..edit });
        deletes.chain(self.inserts(self.count - 1..self.count)).collect()
    }

    /// The rows that are left of these edits, as inserts.
    pub fn remains(&self, edits: &[Edit]) -> Vec<Edit> {
        let is_last = |(index, edit): &(usize, &Edit)| !edits[index + 1..].iter().any(|later| later.key == edit.key);
        let last = edits.iter().enumerate().filter(is_last).filter(|(_, edit)| edit.operation != Operation::Delete);
        last.map(|(_, edit)| Edit { operation: Operation::Insert, ..*edit }).collect()
    }

    pub fn rows(&self, table: &Arc<Table>, edits: &[Edit]) -> Result<Rows> {
        let pick =
            |choose: fn(&Edit) -> usize| UInt32Array::from_iter_values(edits.iter().map(|edit| choose(edit) as u32));
        let key = table.key_indices();
        let picks = [pick(|edit| edit.values), pick(|edit| edit.key)];
        let own = self
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| take(column, &picks[usize::from(key.contains(&index))], None));
        let mut columns = own.collect::<Result<Vec<_>, _>>()?;
        if table.columns().len() > columns.len() {
            columns.push(Arc::new(StringArray::from_iter_values(
                edits.iter().map(|edit| format!("added {}", edit.values)),
            )));
        }
        if table.info.changes {
            columns.push(Arc::new(UInt8Array::from_iter_values(edits.iter().map(|edit| edit.operation as u8))));
        }
        Rows::decode(0, table, batch::encode(&RecordBatch::try_new(table.schema.clone(), columns)?)?, Origin::unknown())
    }
}
