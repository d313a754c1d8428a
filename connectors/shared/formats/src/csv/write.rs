use weir_sdk::cell::{Cell, Cells};
use weir_sdk::{Operations, RecordBatch, Table};

use super::NULL_MARKER;

pub(super) fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for piece in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(piece);
        if piece.ends_with(b"\"") {
            out.push(b'"');
        }
    }
    out.push(b'"');
}

fn write_field(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    // Any usual delimiter is quoted, so that no reader takes it for the file's.
    let is_special = |found: bool, byte: &u8| {
        found | (*byte == delimiter) | matches!(byte, b'"' | b'\n' | b'\r' | b',' | b';' | b'\t' | b'|')
    };
    let could_vanish = text.first().is_none_or(u8::is_ascii_whitespace) || text == NULL_MARKER.as_bytes();
    if could_vanish || text.iter().fold(false, is_special) {
        write_quoted(text, out);
    } else {
        out.extend_from_slice(text);
    }
    out.push(delimiter);
}

pub fn write_header(table: &Table, delimiter: u8, out: &mut Vec<u8>) {
    table.schema.fields().iter().for_each(|field| write_field(field.name().as_bytes(), delimiter, out));
    out.pop();
    out.push(b'\n');
}

/// Appends one record without its line break.
#[inline]
pub fn write_record<'a>(
    cells: impl Iterator<Item = Cell<'a>>,
    delimiter: u8,
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    let mut width = 0;
    for cell in cells {
        match cell {
            Cell::Null => out.push(delimiter),
            Cell::Text(text) => write_field(text.as_bytes(), delimiter, out),
            cell => {
                scratch.clear();
                cell.write_text(scratch);
                write_field(scratch, delimiter, out);
            }
        }
        width += 1;
    }
    // A row of nothing but NULL would read as a blank line.
    if out.len() - start == width {
        out.splice(start..start, NULL_MARKER.bytes());
    }
    out.pop();
}

pub fn write_rows(table: &Table, rows: &RecordBatch, delimiter: u8, out: &mut Vec<u8>) {
    let columns = Cells::of(table, rows);
    let operations = Operations::of(table, rows);
    let mut scratch = Vec::new();
    for row in 0..rows.num_rows() {
        let operation = table.info.changes.then(|| Cell::Text(operations.get(row).name()));
        write_record(columns.iter().map(|column| column.get(row)).chain(operation), delimiter, &mut scratch, out);
        out.push(b'\n');
    }
}
