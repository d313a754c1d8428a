//! How the `mysql` capability packs values: a tag byte, then little-endian fields. Rows follow each
//! other with nothing between them.

use crate::calendar::Date;
use crate::{Error, Result};

/// A statement's parameter, or one value of a row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// Tag 0.
    Null,
    /// Tag 1: a 32-bit length and the bytes. Text and decimals come so too.
    Bytes(&'a [u8]),
    /// Tag 2.
    Int(i64),
    /// Tag 3.
    UInt(u64),
    /// Tag 4.
    Float(f32),
    /// Tag 5.
    Double(f64),
    /// Tag 6: a 16-bit year, month, day, and 64-bit microseconds since midnight.
    DateTime(Date, i64),
    /// Tag 7: signed 64-bit microseconds.
    Time(i64),
}

impl Value<'_> {
    /// Appends the value to `out`. A statement's parameters are packed in the order of its `?`s.
    #[inline(always)]
    pub fn pack(&self, out: &mut Vec<u8>) {
        fn tagged<const N: usize>(tag: u8, field: [u8; N], out: &mut Vec<u8>) {
            out.push(tag);
            out.extend_from_slice(&field);
        }
        match *self {
            Self::Null => out.push(0),
            Self::Bytes(bytes) => {
                tagged(1, (bytes.len() as u32).to_le_bytes(), out);
                out.extend_from_slice(bytes);
            }
            Self::Int(value) => tagged(2, value.to_le_bytes(), out),
            Self::UInt(value) => tagged(3, value.to_le_bytes(), out),
            Self::Float(value) => tagged(4, value.to_le_bytes(), out),
            Self::Double(value) => tagged(5, value.to_le_bytes(), out),
            Self::DateTime(date, micros) => {
                let [low, high] = (date.year as u16).to_le_bytes();
                tagged(6, [low, high, date.month, date.day], out);
                out.extend_from_slice(&micros.to_le_bytes());
            }
            Self::Time(micros) => tagged(7, micros.to_le_bytes(), out),
        }
    }
}

/// Reads packed values in order.
#[derive(Clone)]
pub struct Values<'a>(pub &'a [u8]);

impl<'a> Values<'a> {
    /// Whether every value has been read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the next value. It fails if none is left, or the bytes are malformed.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Value<'a>> {
        self.try_read().ok_or_else(|| Error::internal("packed MySQL values are malformed"))
    }

    #[inline(always)]
    fn try_read(&mut self) -> Option<Value<'a>> {
        Some(match self.take::<1>()?[0] {
            0 => Value::Null,
            1 => {
                let length = u32::from_le_bytes(self.take()?);
                let (bytes, rest) = self.0.split_at_checked(length as usize)?;
                self.0 = rest;
                Value::Bytes(bytes)
            }
            2 => Value::Int(i64::from_le_bytes(self.take()?)),
            3 => Value::UInt(u64::from_le_bytes(self.take()?)),
            4 => Value::Float(f32::from_le_bytes(self.take()?)),
            5 => Value::Double(f64::from_le_bytes(self.take()?)),
            6 => {
                let [low, high, month, day] = self.take()?;
                let date = Date { year: u16::from_le_bytes([low, high]).into(), month, day };
                Value::DateTime(date, i64::from_le_bytes(self.take()?))
            }
            7 => Value::Time(i64::from_le_bytes(self.take()?)),
            _ => return None,
        })
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }
}
