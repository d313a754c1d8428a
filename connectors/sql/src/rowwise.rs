//! Keeps changes right when a query treats each row alone.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, UInt8Array};
use arrow::compute::filter_record_batch;
use weir_sdk::cell::Cells;
use weir_sdk::transform::Applied;
use weir_sdk::{Operation, Operations, Rejection, Result, Table};

use crate::plan::Program;
use crate::steps::Passed;

/// The rows that are rejected, since an update is rejected whole.
pub fn with_partners(rejections: &[Rejection], operations: Operations) -> HashSet<usize> {
    rejections.iter().flat_map(|rejection| [Some(rejection.row), operations.partner(rejection.row)]).flatten().collect()
}

pub fn finish(program: &Program, table: &Table, input: &RecordBatch, passed: Passed) -> Result<Applied> {
    let (Passed { mut batch, mut rows, failures }, output) = (passed, &program.output);
    let operations = Operations::of(table, input);
    if table.info.changes && !failures.is_empty() {
        let rejected = with_partners(&failures, operations);
        batch = filter_record_batch(&batch, &BooleanArray::from_iter(rows.iter().map(|row| !rejected.contains(row))))?;
        rows.retain(|row| !rejected.contains(row));
    }
    let mut columns = batch.columns().to_vec();
    if table.info.changes {
        let key = output.key_indices().into_iter().filter(|_| program.has_own_key);
        let key = Vec::from_iter(key.map(|index| Cells::new(output.schema.field(index), batch.column(index))));
        let is_update = |before: usize| {
            let is_same = |cells: &Cells| {
                [before, before + 1]
                    .map(|place| format!("{:?}", cells.get(place)))
                    .windows(2)
                    .all(|pair| pair[0] == pair[1])
            };
            rows.get(before + 1) == Some(&(rows[before] + 1)) && key.iter().all(is_same)
        };
        let code = |(place, row): (usize, &usize)| match operations.get(*row) {
            Operation::UpdateBefore if !is_update(place) => Operation::Delete as u8,
            Operation::UpdateAfter if !place.checked_sub(1).is_some_and(is_update) => Operation::Insert as u8,
            other => other as u8,
        };
        columns.push(Arc::new(UInt8Array::from_iter_values(rows.iter().enumerate().map(code))));
    }
    Ok(Applied {
        rows: Some(RecordBatch::try_new(output.schema.clone(), columns)?),
        rejections: failures,
        ..Applied::default()
    })
}
