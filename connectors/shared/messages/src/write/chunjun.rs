//! The events of ChunJun's reader of MySQL's log.

use std::io::Write;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_sdk::cell::{Cell, Cells, Clock};
use weir_sdk::{Operation, Table};

use super::{Change, Labels, Style, Written, json_text, written};

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Images {
    #[default]
    Prefixed,
    Split,
    Nested,
}

pub struct ChunJun {
    images: Images,
    /// Of the row before, and after.
    labels: [Labels; 2],
    key: Labels,
    names: String,
    last_id: i64,
}

/// Every kind of time is written as a date and a time.
fn write_cell(cell: Cell, out: &mut Vec<u8>) -> Option<()> {
    let short = |clock| Clock { digits: 0, ..clock };
    match cell {
        Cell::Date(date) => written(Cell::DateTime(date, Clock::of_micros(0)), out),
        Cell::DateTime(date, clock) | Cell::Timestamp(date, clock) => written(Cell::DateTime(date, short(clock)), out),
        Cell::Time(clock) if clock.negative || clock.seconds >= 86_400 => None,
        Cell::Time(clock) => write!(out, "\"1970-01-01 {}\"", Cell::Time(short(clock)).to_text()).ok(),
        Cell::Json(text) => written(Cell::Text(text), out),
        _ => written(cell, out),
    }
}

fn write_as_text(cell: Cell, out: &mut Vec<u8>) -> Option<()> {
    match cell {
        Cell::Null => written(cell, out),
        Cell::Timestamp(date, clock) => written(Cell::DateTime(date, clock), out),
        _ => written(Cell::Text(&cell.to_text()), out),
    }
}

impl ChunJun {
    pub fn new(table: &Table, images: Images) -> Self {
        let prefixes = if images == Images::Prefixed { ["before_", "after_"] } else { [""; 2] };
        let labels = |prefix| Labels::spelled(table, 0..table.columns().len(), |name| format!("{prefix}{name}"));
        let [schema, name, key] =
            [&table.name().database, &table.name().table, &table.info.key.join(",")].map(|text| json_text(text));
        Self {
            images,
            labels: prefixes.map(labels),
            key: Labels::new(table, table.key_indices()),
            names: format!(r#"{{"database":null,"schema":{schema},"table":{name},"primary_key":{key}"#),
            last_id: 0,
        }
    }
}

impl Style for ChunJun {
    fn key(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) -> Written {
        self.key.open_plain(cells, row, out).map(|()| out.push(b'}'))
    }

    fn value(&mut self, cells: &[Cells], change: &Change, out: &mut Vec<u8>) -> Written {
        let is_split = self.images == Images::Split;
        let is_nested = self.images == Images::Nested;
        let kind = match change.operation {
            Operation::Read | Operation::Insert => "INSERT",
            Operation::UpdateBefore => "UPDATE_BEFORE",
            Operation::UpdateAfter if is_split => "UPDATE_AFTER",
            Operation::UpdateAfter => "UPDATE",
            Operation::Delete => "DELETE",
        };
        // Milliseconds stand above 22 bits that count. Both halves of an update have one id.
        self.last_id =
            if kind == "UPDATE_AFTER" { self.last_id } else { (self.last_id + 1).max((change.now / 1000) << 22) };
        let place = change.mark.map(|(mark, _)| format!("{}/{:018}", mark.file, mark.offset)).unwrap_or_default();
        let names = &self.names;
        let id = self.last_id;
        let place = json_text(&place);
        let time = change.committed_at() / 1000;
        out.extend_from_slice(if is_nested { b"{\"message\":" } else { b"" });
        let _ = write!(out, r#"{names},"ts":{id},"lsn":{place},"opTime":"{time}","type":"{kind}""#);
        let before = if is_split && change.after.is_some() { None } else { change.before };
        let rows = [before, change.after];
        for ((name, labels), row) in ["before", "after"].iter().zip(&self.labels).zip(rows) {
            let joint = out.len();
            let cell = |column: usize| row.map(|row| cells[column].get(row));
            if is_nested {
                let _ = write!(out, ",\"{name}\":");
                labels.open(out, |_| row.is_some(), |column, out| write_as_text(cell(column)?, out))?;
                out.push(b'}');
            } else if row.is_some() {
                labels.open(out, |_| true, |column, out| write_cell(cell(column)?, out))?;
                out[joint] = b',';
            }
        }
        out.extend_from_slice(if is_nested { b"}}" } else { b"}" });
        Ok(())
    }
}
