use weir_sdk::cell::{Cell, Cells};
use weir_sdk::{Operations, RecordBatch, Table};

use super::NULL_MARKER;

fn write_field(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    // Any usual delimiter is quoted, so that no reader takes it for the file's.
    let is_special = |found: bool, byte: &u8| {
        found | (*byte == delimiter) | matches!(byte, b'"' | b'\n' | b'\r' | b',' | b';' | b'\t' | b'|')
    };
    let could_vanish = text.first().is_none_or(u8::is_ascii_whitespace) || text == NULL_MARKER.as_bytes();
    if could_vanish || text.iter().fold(false, is_special) {
        out.push(b'"');
        for piece in text.split_inclusive(|byte| *byte == b'"') {
            out.extend_from_slice(piece);
            out.extend(piece.ends_with(b"\"").then_some(b'"'));
        }
        out.push(b'"');
    } else {
        out.extend_from_slice(text);
    }
    out.push(delimiter);
}

fn end_line(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

pub fn write_header(table: &Table, delimiter: u8, out: &mut Vec<u8>) {
    table.schema.fields().iter().for_each(|field| write_field(field.name().as_bytes(), delimiter, out));
    end_line(out);
}

pub fn write_rows(table: &Table, rows: &RecordBatch, delimiter: u8, out: &mut Vec<u8>) {
    let (columns, operations, mut text) = (Cells::of(table, rows), Operations::of(table, rows), Vec::new());
    for row in 0..rows.num_rows() {
        let start = out.len();
        for column in &columns {
            match column.get(row) {
                Cell::Null => out.push(delimiter),
                Cell::Text(text) => write_field(text.as_bytes(), delimiter, out),
                cell => {
                    text.clear();
                    cell.write_text(&mut text);
                    write_field(&text, delimiter, out);
                }
            }
        }
        if table.info.changes {
            write_field(operations.get(row).name().as_bytes(), delimiter, out);
        } else if out.len() - start == columns.len() {
            // A row of nothing but NULL would read as a blank line.
            out.splice(start..start, NULL_MARKER.bytes());
        }
        end_line(out);
    }
}
