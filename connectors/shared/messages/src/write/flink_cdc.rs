//! Flink CDC's own formats, which it calls debezium-json and changelog-json: short envelopes around plain values.

use std::io::Write;

use weir_sdk::cell::{Cell, Cells};
use weir_sdk::{Operation, Table};

use super::{Change, Labels, Style, Written, json_text, written};

pub struct FlinkCdc {
    columns: Labels,
    key: Labels,
    table_id: String,
    source: String,
}

/// An instant has a space where ISO 8601 has its T, and no fraction ends in zeros.
fn write_cell(cell: Cell, out: &mut Vec<u8>) -> Option<()> {
    match cell {
        Cell::Timestamp(date, clock) => write!(out, "\"{}Z\"", Cell::DateTime(date, clock).to_canonical()?).ok(),
        Cell::DateTime(..) | Cell::Time(_) => write!(out, "\"{}\"", cell.to_canonical()?).ok(),
        Cell::Decimal(..) => write!(out, "{}", cell.to_canonical()?).ok(),
        Cell::Json(text) => written(Cell::Text(text), out),
        _ => written(cell, out),
    }
}

fn write_row(labels: &Labels, cells: &[Cells], row: Option<usize>, out: &mut Vec<u8>) -> Written {
    let Some(row) = row else {
        out.extend_from_slice(b"null");
        return Ok(());
    };
    labels.open(out, |_| true, |column, out| write_cell(cells[column].get(row), out)).map(|()| out.push(b'}'))
}

impl FlinkCdc {
    pub fn new(table: &Table) -> Self {
        let name = table.name();
        Self {
            columns: Labels::all(table),
            key: Labels::new(table, table.key_indices()),
            table_id: format!("{{\"TableId\":{}", json_text(&name.to_string())),
            source: format!("{{\"db\":{},\"table\":{}}}", json_text(&name.database), json_text(&name.table)),
        }
    }
}

impl Style for FlinkCdc {
    fn key(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) -> Written {
        out.extend_from_slice(self.table_id.as_bytes());
        let joint = out.len();
        write_row(&self.key, cells, Some(row), out).map(|()| out[joint] = b',')
    }

    fn value(&mut self, cells: &[Cells], change: &Change, out: &mut Vec<u8>) -> Written {
        let operation = match change.operation {
            Operation::Read | Operation::Insert => 'c',
            Operation::UpdateBefore | Operation::UpdateAfter => 'u',
            Operation::Delete => 'd',
        };
        out.extend_from_slice(b"{\"before\":");
        write_row(&self.columns, cells, change.before, out)?;
        out.extend_from_slice(b",\"after\":");
        write_row(&self.columns, cells, change.after, out)?;
        let _ = write!(out, r#","op":"{operation}","source":{}}}"#, self.source);
        Ok(())
    }
}

pub struct Changelog {
    columns: Labels,
    key: Labels,
}

impl Changelog {
    pub fn new(table: &Table) -> Self {
        Self { columns: Labels::all(table), key: Labels::new(table, table.key_indices()) }
    }
}

impl Style for Changelog {
    fn key(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) -> Written {
        write_row(&self.key, cells, Some(row), out)
    }

    fn value(&mut self, cells: &[Cells], change: &Change, out: &mut Vec<u8>) -> Written {
        let operation = match change.operation {
            Operation::Read | Operation::Insert => "+I",
            Operation::UpdateBefore => "-U",
            Operation::UpdateAfter => "+U",
            Operation::Delete => "-D",
        };
        out.extend_from_slice(b"{\"data\":");
        write_row(&self.columns, cells, Some(change.row()), out)?;
        let _ = write!(out, r#","op":"{operation}"}}"#);
        Ok(())
    }
}
