//! Cuts a batch of changes into runs that one statement can apply.

use std::collections::HashSet;

use weir_sdk::cell::Cells;
use weir_sdk::{Operation, Operations, RecordBatch, Table};

/// Runs of rows to delete (true) or to write. Unless `keeps_order`, only each key's last change counts.
pub fn steps(table: &Table, batch: &RecordBatch, keeps_order: bool) -> Vec<(bool, Vec<usize>)> {
    if !table.info.changes {
        return vec![(false, (0..batch.num_rows()).collect())];
    }
    let (cells, operations, key) = (Cells::of(table, batch), Operations::of(table, batch), table.key_indices());
    let key_of = |row: usize| {
        let mut text = Vec::new();
        for column in &key {
            cells[*column].get(row).write_json(&mut text);
            text.push(b',');
        }
        text
    };
    let is_deletion = |row: &usize| matches!(operations.get(*row), Operation::Delete | Operation::UpdateBefore);
    let counts = |row: &usize| {
        operations.get(*row) != Operation::UpdateBefore || key.is_empty() || key_of(*row) != key_of(row + 1)
    };
    let mut rows: Vec<_> = (0..batch.num_rows()).filter(counts).collect();
    if !keeps_order && !key.is_empty() {
        let mut seen = HashSet::new();
        rows = rows.into_iter().rev().filter(|row| seen.insert(key_of(*row))).collect();
        rows.sort_by_key(|row| (!is_deletion(row), *row));
    }
    rows.chunk_by(|a, b| is_deletion(a) == is_deletion(b)).map(|run| (is_deletion(&run[0]), run.to_vec())).collect()
}
