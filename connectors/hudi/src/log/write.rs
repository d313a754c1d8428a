use arrow_array::{ArrayRef, StringArray};
use serde_json::Value;
use weir_formats::avro::{Type, write_bytes, write_long};
use weir_sdk::cell::Cells;
use weir_sdk::{Error, Result};

use super::{AVRO, DELETES, INSTANT, MAGIC, SCHEMA};

const CONTENT_VERSION: u32 = 3;

fn block(kind: u32, instant: &str, schema: &Value, content: &[&[u8]], out: &mut Vec<u8>) {
    let mut head = [1, kind, 2].map(u32::to_be_bytes).concat();
    for (key, value) in [(INSTANT, instant), (SCHEMA, &schema.to_string())] {
        head.extend([key, value.len() as u32].map(u32::to_be_bytes).concat());
        head.extend(value.as_bytes());
    }
    let content_length = content.iter().map(|part| part.len() as u64).sum::<u64>();
    // With the content's length, an empty footer, and the length of the whole.
    let length = head.len() as u64 + 8 + content_length + 4 + 8;
    let front = [MAGIC, &length.to_be_bytes(), &head, &content_length.to_be_bytes()];
    let back = [&[0; 4][..], &(length + MAGIC.len() as u64).to_be_bytes()];
    front.iter().chain(content).chain(&back).for_each(|part| out.extend_from_slice(part));
}

/// Each batch has the columns of the schema.
pub fn rows_block(instant: &str, schema: &Value, batches: &[Vec<ArrayRef>], out: &mut Vec<u8>) -> Result<()> {
    let Type::Record(fields) = Type::parse(schema)? else { return Err(Error::internal("a schema is no record")) };
    let mut records = Vec::new();
    let mut count = 0_u32;
    for columns in batches {
        let cells: Vec<_> = fields
            .iter()
            .zip(columns)
            .map(|((name, kind), column)| (kind, Cells::new(&kind.field(name), column)))
            .collect();
        for row in 0..columns[0].len() {
            let start = records.len();
            records.extend([0; 4]);
            let written = cells.iter().try_for_each(|(kind, cells)| kind.write_cell(cells.get(row), &mut records));
            written.ok_or_else(|| Error::internal("a value does not fit the table's schema"))?;
            let length = (records.len() - start - 4) as u32;
            records[start..start + 4].copy_from_slice(&length.to_be_bytes());
            count += 1;
        }
    }
    block(AVRO, instant, schema, &[&CONTENT_VERSION.to_be_bytes(), &count.to_be_bytes(), &records], out);
    Ok(())
}

pub fn deletes_block(instant: &str, schema: &Value, partition: &str, keys: &[StringArray], out: &mut Vec<u8>) {
    let mut records = Vec::new();
    write_long(keys.iter().flatten().count() as i64, &mut records);
    for key in keys.iter().flatten() {
        for text in [key.unwrap_or_default(), partition] {
            write_long(1, &mut records);
            write_bytes(text.as_bytes(), &mut records);
        }
        // The int 0 as its ordering value, which wins over all.
        records.extend([4, 0]);
    }
    records.push(0);
    block(
        DELETES,
        instant,
        schema,
        &[&CONTENT_VERSION.to_be_bytes(), &(records.len() as u32).to_be_bytes(), &records],
        out,
    );
}
