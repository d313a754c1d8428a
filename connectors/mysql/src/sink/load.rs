//! `LOAD DATA LOCAL`, the quickest way in where the server allows it. It turns bad values and
//! duplicates into warnings, so its result only counts if there is none.

use weir_sdk::cell::Cell;
use weir_sdk::mysql::{Value, Values};
use weir_sdk::{Result, TableName};

use super::refusal;
use super::statements::{Packed, Statement};
use crate::session::{Session, quote_table};

/// Smaller batches gain nothing.
const FEWEST_ROWS: usize = 256;

pub fn suits(statement: &Statement, packed: &Packed) -> bool {
    let is_plain = packed.rows.len() >= FEWEST_ROWS && packed.rows.iter().all(|row| row.tuple.is_none());
    is_plain && statement.fitters.iter().all(|(_, fitter)| fitter.survives_text())
}

/// False if the caller must roll back, and write the rows another way.
pub fn load(session: &Session, table: &TableName, statement: &Statement, packed: &Packed) -> Result<bool> {
    let mut values = Values(&packed.parameters);
    let mut text = Vec::with_capacity(packed.parameters.len());
    for _ in &packed.rows {
        for _ in &statement.fitters {
            match values.read()? {
                Value::Null => text.extend_from_slice(b"\\N"),
                Value::Bytes(bytes) => escape(bytes, &mut text),
                Value::Int(number) => Cell::Int(number).write_text(&mut text),
                Value::UInt(number) => Cell::UInt(number).write_text(&mut text),
                Value::Double(number) => Cell::Double(number).write_text(&mut text),
                Value::Float(_) | Value::DateTime(..) | Value::Time(_) => return Ok(false),
            }
            text.push(b'\t');
        }
        text.pop();
        text.push(b'\n');
    }
    let sql = format!(
        "LOAD DATA LOCAL INFILE 'weir' INTO TABLE {} CHARACTER SET utf8mb4 ({})",
        quote_table(table),
        statement.column_list()
    );
    match session.load(&sql, &text) {
        Ok(outcome) => Ok(outcome.warnings == 0 && outcome.affected_rows == packed.rows.len() as u64),
        // The server may have switched it off since.
        Err(failure) if refusal::cause(failure.code).is_some() || [1148, 3948, 4166].contains(&failure.code) => {
            Ok(false)
        }
        Err(failure) => Err(failure.into()),
    }
}

fn escape(mut bytes: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\\', b'\t', b'\n', bytes) {
        out.extend_from_slice(&bytes[..at]);
        out.extend_from_slice(&[b'\\', bytes[at]]);
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
}
