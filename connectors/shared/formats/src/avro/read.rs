use weir_sdk::calendar::Date;
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::table::MAX_NESTING;
use weir_sdk::text::write_json_string;

use super::Type;
use crate::input::MAX_RECORD_BYTES;
use weir_sdk::number::from_big_endian;

pub fn read_long(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

pub fn read_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(read_long(bytes)?).ok()?;
    bytes.split_off(..length)
}

fn read_sized<'a>(bytes: &mut &'a [u8], size: Option<usize>) -> Option<&'a [u8]> {
    match size {
        Some(size) => bytes.split_off(..size),
        None => read_bytes(bytes),
    }
}

fn read_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(read_bytes(bytes)?).ok()
}

impl Type {
    /// Reads a value that is not nested. None if the bytes do not fit the type.
    pub fn read_cell<'a>(&'a self, bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
        Some(match self {
            Self::Null => Cell::Null,
            Self::Boolean => Cell::Bool(*bytes.split_off_first().filter(|byte| **byte <= 1)? == 1),
            Self::Int | Self::Long => Cell::Int(read_long(bytes)?),
            Self::Float => Cell::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)),
            Self::Double => Cell::Double(f64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
            Self::Date => Cell::Date(Date::after_epoch(i32::try_from(read_long(bytes)?).ok()?.into())),
            Self::Time(unit, _) => Cell::Time(Clock::of_ticks(read_long(bytes)?, *unit)),
            Self::Timestamp(unit, is_instant) => Cell::of_ticks(read_long(bytes)?, *unit, *is_instant)?,
            Self::Text(_) => Cell::Text(read_text(bytes)?),
            Self::Bytes(size) => Cell::Bytes(read_sized(bytes, *size)?),
            Self::Decimal(_, scale, size) => Cell::Decimal(from_big_endian(read_sized(bytes, *size)?)?, *scale),
            Self::Enum(symbols) => Cell::Text(symbols.get(usize::try_from(read_long(bytes)?).ok()?)?),
            Self::Union(branches) => branches.get(usize::try_from(read_long(bytes)?).ok()?)?.read_cell(bytes)?,
            Self::Array(_) | Self::Map(_) | Self::Record(_) => return None,
        })
    }

    /// Appends a value as JSON. None if the bytes do not fit the type, or make more than 64 MiB.
    pub fn read_as_json(&self, bytes: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        self.read_nested(bytes, out, 2 * MAX_NESTING, out.len() + MAX_RECORD_BYTES)
    }

    fn read_nested(&self, bytes: &mut &[u8], out: &mut Vec<u8>, levels: usize, limit: usize) -> Option<()> {
        if out.len() > limit {
            return None;
        }
        let levels = levels.checked_sub(1)?;
        let closing = match self {
            Self::Union(branches) => {
                return branches.get(usize::try_from(read_long(bytes)?).ok()?)?.read_nested(bytes, out, levels, limit);
            }
            Self::Record(fields) => {
                out.push(b'{');
                for (name, field) in fields.iter() {
                    write_json_string(name, out);
                    out.push(b':');
                    field.read_nested(bytes, out, levels, limit)?;
                    out.push(b',');
                }
                b'}'
            }
            Self::Array(item) | Self::Map(item) => {
                let is_map = matches!(self, Self::Map(_));
                out.push(if is_map { b'{' } else { b'[' });
                while let Some(count) = Some(read_long(bytes)?).filter(|count| *count != 0) {
                    // A negative count is followed by the block's size.
                    if count < 0 {
                        read_long(bytes)?;
                    }
                    for _ in 0..count.unsigned_abs() {
                        if is_map {
                            write_json_string(read_text(bytes)?, out);
                            out.push(b':');
                        }
                        item.read_nested(bytes, out, levels, limit)?;
                        out.push(b',');
                    }
                }
                if is_map { b'}' } else { b']' }
            }
            plain => {
                let mut rest: &[u8] = bytes;
                plain.read_cell(&mut rest)?.write_json(out);
                *bytes = &bytes[bytes.len() - rest.len()..];
                return Some(());
            }
        };
        out.pop_if(|last| *last == b',');
        out.push(closing);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_count_of_nothing_is_refused() {
        let mut bytes = Vec::new();
        crate::avro::write_long(i64::MAX, &mut bytes);
        assert_eq!(Type::Array(Type::Null.into()).read_as_json(&mut &bytes[..], &mut Vec::new()), None);
    }
}
