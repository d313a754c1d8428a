//! Rows as text, what a run of changes leaves of them, and how two such results differ.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use weir_contract::batch::Operations;
use weir_contract::table::{OPERATION_COLUMN, Operation, Table};
use weir_values::cell::{Cell, Cells, Clock};

use super::{Stop, Trial};

/// By column, without NULLs, so that a column which is added later changes no earlier row.
pub type Row = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Change {
    pub operation: Operation,
    pub row: Row,
}

/// How often each row is there.
pub type Content = BTreeMap<Row, i64>;

fn text(cell: Cell) -> Option<String> {
    let plain = |clock| Clock { digits: 0, ..clock };
    Some(match cell {
        Cell::Null => return None,
        Cell::Json(text) => serde_json::from_str::<serde_json::Value>(text).map_or(text.to_owned(), |mut value| {
            value.sort_all_objects();
            value.to_string()
        }),
        Cell::DateTime(date, clock) => Cell::DateTime(date, plain(clock)).to_text(),
        Cell::Timestamp(date, clock) => Cell::Timestamp(date, plain(clock)).to_text(),
        Cell::Time(clock) => Cell::Time(plain(clock)).to_text(),
        other => other.to_text(),
    })
}

/// A file of changes names each operation in a text column.
pub fn changes(table: &Table, rows: &RecordBatch) -> Vec<Change> {
    let columns = Vec::from_iter(table.column_names().zip(Cells::of(table, rows)));
    let operations = Operations::of(table, rows);
    let change = |number| {
        let mut row = Row::from_iter(
            columns.iter().filter_map(|(name, cells)| Some(((*name).to_owned(), text(cells.get(number))?))),
        );
        let named =
            row.remove(OPERATION_COLUMN).and_then(|name| Operation::ALL.into_iter().find(|one| one.name() == name));
        Change { operation: named.unwrap_or(operations.get(number)), row }
    };
    (0..rows.num_rows()).map(change).collect()
}

impl Change {
    pub fn key(&self, columns: &[String]) -> Vec<Option<&String>> {
        columns.iter().map(|column| self.row.get(column)).collect()
    }

    pub fn removes(&self) -> bool {
        matches!(self.operation, Operation::UpdateBefore | Operation::Delete)
    }

    pub fn narrowed(&self, keeps: impl Fn(&str) -> bool) -> Self {
        let kept = self.row.iter().filter(|(name, _)| keeps(name));
        Self { operation: self.operation, row: kept.map(|(name, value)| (name.clone(), value.clone())).collect() }
    }
}

/// With a key, each row replaces the one before it. Without, rows add up and their order does not matter.
pub fn settle(changes: &[Change], key: &[String]) -> Content {
    let mut content = Content::new();
    if key.is_empty() {
        changes.iter().for_each(|change| {
            *content.entry(change.row.clone()).or_default() += if change.removes() { -1 } else { 1 }
        });
    } else {
        let latest = BTreeMap::from_iter(changes.iter().map(|change| (change.key(key), change)));
        content.extend(latest.into_values().filter(|change| !change.removes()).map(|change| (change.row.clone(), 1)));
    }
    content.retain(|_, count| *count != 0);
    content
}

/// It counts rows and shows none, since they may be anyone's.
pub fn compare(expected: &Content, found: &Content, when: &str) -> Trial {
    let lacking = |all: &Content, other: &Content, is_known: bool| -> i64 {
        let rows = all.iter().filter(|(row, _)| other.contains_key(*row) == is_known);
        rows.map(|(row, count)| if is_known { (count - other[row]).max(0) } else { count.abs() }).sum()
    };
    let counts = [
        (lacking(expected, found, false) + lacking(expected, found, true), "missing"),
        (lacking(found, expected, true), "doubled"),
        (lacking(found, expected, false), "unexpected or changed"),
    ];
    let faults = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    match Vec::from_iter(faults).join(", ") {
        faults if faults.is_empty() => Ok(()),
        faults => Err(Stop::Broken(format!("{when}, rows are wrong: {faults}"))),
    }
}
