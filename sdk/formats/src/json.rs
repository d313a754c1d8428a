//! Rows as JSON objects. Numbers keep every digit, and nested values stay JSON text.

mod frames;

use std::borrow::Cow;

pub use frames::Framing;
use serde::de::{self, Deserialize, Deserializer, MapAccess};
use serde_json::value::RawValue;
use weir_sdk::cell::Cells;
use weir_sdk::json::{check_nesting, malformed};
use weir_sdk::table::OPERATION_COLUMN;
use weir_sdk::text::write_json_string;
use weir_sdk::{Operations, RecordBatch, Table};

use crate::input::NOT_TEXT;
use weir_sdk::value::Raw;

/// Appends one object on one line for each row.
pub fn write_lines(table: &Table, rows: &RecordBatch, out: &mut Vec<u8>) {
    let label = |(index, name): (usize, &str)| {
        let mut label = vec![if index == 0 { b'{' } else { b',' }];
        write_json_string(name, &mut label);
        label.push(b':');
        label
    };
    let columns: Vec<_> = table.column_names().enumerate().map(label).zip(Cells::of(table, rows)).collect();
    let operations = Operations::of(table, rows);
    for row in 0..rows.num_rows() {
        for (label, cells) in &columns {
            out.extend_from_slice(label);
            cells.get(row).write_json(out);
        }
        if table.info.changes {
            for piece in [",\"", OPERATION_COLUMN, "\":\"", operations.get(row).name(), "\""] {
                out.extend_from_slice(piece.as_bytes());
            }
        }
        out.extend_from_slice(b"}\n");
    }
}

/// A string that is borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// The members of one object. The error is the cause of the refusal.
pub fn read_object(text: &[u8]) -> Result<Vec<(Cow<'_, str>, Raw<'_>)>, String> {
    let Members(members) = serde_json::from_str(str::from_utf8(text).map_err(|_| NOT_TEXT)?).map_err(malformed)?;
    let mut values = Vec::with_capacity(members.len());
    for (Text(name), written) in members {
        let written = written.get();
        let value = match written.as_bytes()[0] {
            b'n' => Raw::Null,
            b'"' => Raw::String(serde_json::from_str::<Text>(written).map_err(malformed)?.0, written),
            b'{' | b'[' => check_nesting(written).map(|()| Raw::Json(written))?,
            _ => Raw::Json(written),
        };
        values.push((name, value));
    }
    Ok(values)
}

/// The same JSON value without white space between its tokens.
pub fn compact(text: &str) -> Cow<'_, str> {
    let (mut in_string, mut escaped) = (false, false);
    let mut is_kept = |c: &char| {
        in_string ^= *c == '"' && !escaped;
        escaped = in_string && *c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    };
    if text.contains([' ', '\t', '\n', '\r']) { text.chars().filter(&mut is_kept).collect() } else { text.into() }
}
