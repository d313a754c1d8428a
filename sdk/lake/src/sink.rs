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
