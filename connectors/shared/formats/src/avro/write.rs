use std::collections::HashSet;

use arrow_buffer::i256;
use arrow_schema::{DataType, Field, TimeUnit};
use serde_json::{Value, json};
use weir_sdk::ColumnMetadata;
use weir_sdk::arrow_array::Array;
use weir_sdk::arrow_array::cast::AsArray;
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::nested::members;

use super::{DURATION, ORIGINAL_NAME, Type};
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

/// A record's field of this legal name. `path` begins the names of the records in it, and no other field may have it.
pub fn field_schema(field: &Field, name: &str, path: &str, is_required: bool) -> Value {
    let kind = type_of(field, &format!("{path}.{name}"));
    // With a default, a field can come and go under a registry's usual rule of compatibility.
    let mut schema = match is_required {
        true => json!({ "name": name, "type": kind }),
        false => json!({ "name": name, "type": ["null", kind], "default": null }),
    };
    if name != field.name() {
        schema[ORIGINAL_NAME] = field.name().as_str().into();
    }
    schema
}

fn type_of(field: &Field, path: &str) -> Value {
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
        DataType::List(item) => json!({ "type": "array", "items": ["null", type_of(item, path)] }),
        DataType::Map(entries, _) if let [_, value] = members(entries.data_type()) => {
            json!({ "type": "map", "values": ["null", type_of(value, path)] })
        }
        DataType::Struct(fields) => {
            let names = legal_names(fields.iter().map(|member| member.name().as_str()));
            let fields = fields.iter().zip(names).map(|(member, name)| field_schema(member, &name, path, false));
            json!({ "type": "record", "name": "Record", "namespace": path, "fields": Value::from_iter(fields) })
        }
        _ if field.is_json() => logical("string", "json"),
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
            (_, Cell::Nested(array, row)) => self.write_nested(array, row, out)?,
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

    /// A record's fields are a struct's, in its order. A map's keys become text.
    fn write_nested(&self, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Option<()> {
        let (kind, keys, values, field) = match (self, array.data_type()) {
            (Self::Record(kinds), DataType::Struct(fields)) if kinds.len() == fields.len() => {
                let mut all = kinds.iter().zip(fields).zip(array.as_struct().columns());
                return all.try_for_each(|(((_, kind), field), values)| {
                    kind.write_cell(Cells::new(field, values).get(row), out)
                });
            }
            (Self::Array(kind), DataType::List(item)) => (kind, None, array.as_list::<i32>().value(row), item.clone()),
            (Self::Map(kind), DataType::Map(..)) => {
                let (fields, pair, _) = array.as_map().value(row).into_parts();
                (kind, Some((fields[0].clone(), pair[0].clone())), pair[1].clone(), fields[1].clone())
            }
            _ => return None,
        };
        let keys = keys.as_ref().map(|(field, keys)| Cells::new(field, keys));
        let cells = Cells::new(&field, &values);
        if !values.is_empty() {
            write_long(values.len() as i64, out);
        }
        for index in 0..values.len() {
            keys.iter().for_each(|keys| write_bytes(keys.get(index).to_text().as_bytes(), out));
            kind.write_cell(cells.get(index), out)?;
        }
        out.push(0);
        Some(())
    }
}
