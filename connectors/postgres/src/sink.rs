//! Writes tables, each row once: by upserts where a key allows, and else in transactions that commit with the checkpoint.

mod apply;
mod claims;
mod committer;
mod config;
mod encode;
mod evolve;
mod fence;
mod landing;
mod null_keys;
mod statements;
mod types;
mod writer;

pub use committer::Committer;
pub use writer::Writer;
