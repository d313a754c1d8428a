//! Writers stage new rows as finished files, and all others as they come. The committer, which alone sees the
//! table between commits, finds their keys in it.

mod committer;
mod config;
mod decision;
mod evolve;
mod merge;
mod planner;
mod staged;
mod table;
mod writer;

pub use committer::Committer;
pub use config::SinkOptions;
pub use evolve::{Evolution, Origin};
pub use writer::Writer;

use crate::Lake;
use crate::layout::{Kind, Layout};

/// What tells rows apart beside the key. In others' tables, Hudi looks for a key only in its partition.
fn partition_key<L: Lake>(layout: &Layout, key: &[String]) -> Vec<String> {
    if L::KEEPS_KEYS_IN_PLACE && layout.is_others && !key.is_empty() {
        layout.partition_columns(key)
    } else {
        Vec::new()
    }
}

/// At any depth.
pub fn has_clock_times(field: &weir_sdk::arrow_schema::Field) -> bool {
    weir_sdk::nested::leaves(field).iter().any(|leaf| Kind::of(leaf.data_type()) == Kind::DateTime)
}
