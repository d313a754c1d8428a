//! Rows as a table for people to read.

use arrow_array::RecordBatch;
use comfy_table::presets::UTF8_FULL_CONDENSED;

use crate::cell::{Cell, Cells};
use weir_contract::batch::Operations;
use weir_contract::table::{OPERATION_COLUMN, Table};

const WIDEST_CELL: usize = 60;

/// Cuts long values, and spells out characters that would steer a terminal.
fn shown(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    let cut = text.chars().nth(WIDEST_CELL).map(|_| "…".to_owned());
    text.chars().take(WIDEST_CELL).map(spell).chain(cut).collect()
}

/// Draws the batches under one header. Values are cut at 60 characters, and control characters are spelled out.
pub fn grid(table: &Table, batches: &[RecordBatch]) -> String {
    let mut grid = comfy_table::Table::new();
    let header = table.column_names().chain(table.info.changes.then_some(OPERATION_COLUMN));
    grid.load_style(UTF8_FULL_CONDENSED).set_header(header.map(shown));
    for rows in batches {
        let columns = Cells::of(table, rows);
        let operations = Operations::of(table, rows);
        for row in 0..rows.num_rows() {
            let cells = columns.iter().map(|column| match column.get(row) {
                Cell::Null => "NULL".to_owned(),
                cell => shown(&cell.to_text()),
            });
            grid.add_row(cells.chain(table.info.changes.then(|| operations.get(row).name().to_owned())));
        }
    }
    grid.to_string()
}
