use std::collections::HashSet;

use arrow_buffer::i256;
use arrow_schema::{DataType, Field, TimeUnit};
use serde_json::{Value, json};
use weir_sdk::ColumnMetadata;
use weir_sdk::cell::Cell;

use super::{DURATION, Type};
use weir_sdk::number::to_big_endian;

pub fn write_long(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Any character but a letter, digit or `_` becomes `_`, which also comes before a first digit.
pub fn legal_name(name: &str) -> String {
    let lead = (!name.starts_with(|c: char| !c.is_ascii_digit())).then_some('_');
    lead.into_iter().chain(name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })).collect()
}

/// A name that another column has already gets `_` added until it is free.
pub fn legal_names<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let mut taken: HashSet<_> = names.clone().map(str::to_owned).collect();
    let legal = |name: &str| {
        let mut legal = legal_name(name);
        while legal != name && !taken.insert(legal.clone()) {
            legal.push('_');
        }
        legal
    };
    names.map(legal).collect()
}

/// The schema that holds a column's values. Nested ones become JSON text.
pub fn type_of(field: &Field) -> Value {
    let logical = |kind: &str, logical: &str| json!({ "type": kind, "logicalType": logical });
    let decimal = |precision: u8, scale: i8| json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale });
    match field.data_type() {
        DataType::Boolean => json!("boolean"),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => json!("int"),
        DataType::Int64 | DataType::UInt32 => json!("long"),
        DataType::UInt64 => decimal(20, 0),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => decimal(*precision, *scale),
        DataType::Binary | DataType::FixedSizeBinary(_) => json!("bytes"),
        DataType::Date32 => logical("int", "date"),
        DataType::Time32(_) | DataType::Time64(_) => logical("long", "time-micros"),
        DataType::Duration(_) => logical("long", DURATION),
        DataType::Timestamp(unit, zone) => {
            let unit = if *unit == TimeUnit::Nanosecond { "nanos" } else { "micros" };
            logical("long", &format!("{}timestamp-{unit}", if zone.is_some() { "" } else { "local-" }))
        }
        other if field.is_json() || other.is_nested() => logical("string", "json"),
        _ => json!("string"),
    }
}

impl Type {
    /// Appends a value. None if the type can't hold it exactly.
    #[inline]
    pub fn write_cell(&self, cell: Cell, out: &mut Vec<u8>) -> Option<()> {
        match (self, cell) {
            (Self::Union(branches), _) => {
                let index =
                    branches.iter().position(|branch| matches!(branch, Self::Null) == matches!(cell, Cell::Null))?;
                write_long(index as i64, out);
                branches[index].write_cell(cell, out)?;
            }
            (Self::Null, Cell::Null) => {}
            (_, Cell::Null) => return None,
            (Self::Boolean, Cell::Bool(value)) => out.push(value.into()),
            (Self::Int | Self::Long, Cell::Int(value)) => write_long(value, out),
            (Self::Int | Self::Long, Cell::UInt(value)) => write_long(value.try_into().ok()?, out),
            (Self::Float, Cell::Float(value)) => out.extend_from_slice(&value.to_le_bytes()),
            (Self::Double, Cell::Double(value)) => out.extend_from_slice(&value.to_le_bytes()),
            (Self::Date, Cell::Date(date)) if date.is_real() => write_long(date.to_days().into(), out),
            (Self::Time(unit, _) | Self::Timestamp(unit, _), _) => write_long(cell.ticks(*unit)?, out),
            (Self::Text(_), Cell::Text(text) | Cell::Json(text)) => write_bytes(text.as_bytes(), out),
            (Self::Text(_), _) => write_bytes(cell.to_text().as_bytes(), out),
            (Self::Bytes(None), Cell::Bytes(bytes)) => write_bytes(bytes, out),
            (Self::Bytes(Some(size)), Cell::Bytes(bytes)) if bytes.len() == *size => out.extend_from_slice(bytes),
            (Self::Decimal(_, 0, _), Cell::UInt(value)) => {
                self.write_cell(Cell::Decimal(i256::from_i128(value.into()), 0), out)?
            }
            (Self::Decimal(_, scale, size), Cell::Decimal(digits, own)) if own == *scale => {
                let (bytes, start) = to_big_endian(digits);
                match size {
                    Some(size) => {
                        out.extend_from_slice(&bytes[bytes.len().checked_sub(*size).filter(|first| *first <= start)?..])
                    }
                    None => write_bytes(&bytes[start..], out),
                }
            }
            _ => return None,
        }
        Some(())
    }
}
