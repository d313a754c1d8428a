//! Reads a file, a folder or a glob as one table.

mod config;

mod planner;
mod reader;
mod rows;
mod schema;
mod text_file;
pub mod transcode;

pub use planner::Planner;
pub use reader::Reader;
use serde::{Deserialize, Serialize};
use weir_formats::input::Mark;
use weir_formats::json::Framing;
use weir_sdk::source::Unreadable;
use weir_sdk::storage::Object;
use weir_sdk::{RecordBatch, Stored};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Split {
    files: Vec<Object>,
    /// How many of them are read whole.
    done: usize,
    /// Where the next one goes on, if it is begun.
    place: Option<Place>,
    /// In place of files: a wider table, found by the process with this fence.
    definition: Option<(u64, String)>,
}

impl Stored for Split {}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Place {
    /// In text after decoding, in rows for Parquet, and in bytes for other files.
    mark: Mark,
    framing: Option<Framing>,
}

/// What one poll read of a file.
struct Portion {
    rows: RecordBatch,
    /// The word for its rows and the number of the first, if the others follow without gaps.
    numbering: Option<(&'static str, u64)>,
    unreadable: Vec<Unreadable>,
    blank_lines: u64,
    /// How far into the stored file it reached.
    stored_bytes: u64,
    /// None at the file's end.
    next: Option<Place>,
}
