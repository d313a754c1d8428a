//! CSV in which NULL and the empty string differ: a bare empty field or `\N` is NULL, and whatever
//! is in quotes is data. The usual CSV crates do not say whether a field had quotes.

mod layout;
mod manner;
mod read;
mod write;

pub use layout::{Layout, Preferences};
pub use manner::Manner;
pub use read::Record;
pub use write::{write_header, write_record, write_rows};

const NULL_MARKER: &str = "\\N";
