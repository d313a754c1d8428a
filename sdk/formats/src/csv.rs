//! CSV in which NULL and the empty string differ: a bare empty field or `\N` is NULL, and whatever
//! is in quotes is data. The usual CSV crates do not say whether a field had quotes.

mod layout;
mod manner;
mod read;
mod write;

pub use layout::{Layout, Preferences};
pub use manner::Manner;
pub use read::Record;
use weir_sdk::{Error, Result};
pub use write::{write_header, write_record, write_rows};

const NULL_MARKER: &str = "\\N";

/// From the option `delimiter`.
pub fn delimiter_byte(delimiter: &str) -> Result<u8> {
    match delimiter.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(*byte),
        _ => Err(Error::config("`delimiter` must be one ASCII character, and no quote or line break")),
    }
}
