//! Each of the tables that a route merges has its own files, whose names sort in the order in which they were closed.
//! So when a key moves, the file that has its earlier changes must be closed first.

use std::collections::{HashMap, HashSet};
use std::hash::Hasher;

use twox_hash::XxHash64;
use weir_sdk::cell::Cells;
use weir_sdk::sink::Target;
use weir_sdk::{Operation, Operations, RecordBatch, TableName};

use super::config::Options;

/// By the merged table, and the id of each of its tables: the hashes of the keys that its open files have changed.
#[derive(Default)]
pub struct OpenKeys(HashMap<TableName, HashMap<u32, HashSet<u64>>>);

impl OpenKeys {
    /// Returns the ids of the tables whose files must be closed before these rows are written.
    pub fn add(&mut self, target: &Target<Options>, rows: &RecordBatch) -> Vec<u32> {
        let table = &target.table;
        let key = target.table.key_indices();
        if !target.shared || target.origin.is_some() || !table.info.changes || key.is_empty() {
            return Vec::new();
        }
        let cells = Cells::of(table, rows);
        let operations = Operations::of(table, rows);
        let hash = |row: usize| {
            let mut hasher = XxHash64::default();
            key.iter()
                .filter_map(|column| cells[*column].get(row).to_canonical())
                .for_each(|text| hasher.write(text.as_bytes()));
            hasher.finish()
        };
        let own =
            HashSet::from_iter((0..rows.num_rows()).filter(|row| operations.get(*row) != Operation::Read).map(hash));
        let sharers = self.0.entry(table.name().clone()).or_default();
        let earlier = Vec::from_iter(
            sharers.extract_if(|id, keys| *id != target.id && !keys.is_disjoint(&own)).map(|(id, _)| id),
        );
        sharers.entry(target.id).or_default().extend(own);
        earlier
    }
}
