//! The binary log's format. Nothing here talks to a server.

pub mod address;
pub mod charset;
pub mod event;
pub mod gtid;
mod json;
pub mod table_map;
pub mod value;

use weir_sdk::{Error, Result};

pub fn malformed() -> Error {
    Error::data("the event is malformed")
}

/// Reads fields off the front of some bytes.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(malformed)
    }

    /// An unsigned number of up to eight bytes, the lowest first.
    #[inline]
    pub fn little(&mut self, count: usize) -> Result<u64> {
        Ok(self.take(count)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    #[inline]
    pub fn big(&mut self, count: usize) -> Result<u64> {
        Ok(self.take(count)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    /// The protocol's number of one to nine bytes.
    pub fn packed(&mut self) -> Result<usize> {
        let number = match self.byte()? {
            252 => self.little(2)?,
            253 => self.little(3)?,
            254 => self.little(8)?,
            small => small.into(),
        };
        usize::try_from(number).map_err(|_| malformed())
    }

    /// Bytes after their length, which has this many bytes.
    #[inline]
    pub fn counted(&mut self, length_bytes: usize) -> Result<&'a [u8]> {
        let length = self.little(length_bytes)?;
        self.take(usize::try_from(length).map_err(|_| malformed())?)
    }

    pub fn packed_counted(&mut self) -> Result<&'a [u8]> {
        let length = self.packed()?;
        self.take(length)
    }
}

#[inline]
pub fn has_bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
