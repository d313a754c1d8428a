//! Sends each row as a message: at least once, or on Kafka in transactions that commit with the checkpoint.

mod committer;
mod config;
mod writer;

pub use committer::Committer;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;
use weir_sdk::{Context, Stored};
pub use writer::Writer;

/// A writer's open transaction.
#[derive(Serialize, Deserialize)]
struct Prepared {
    slot: u32,
    /// Its marker is kept with this topic.
    topic: String,
    /// Microseconds since 1970.
    time: i64,
}

impl Stored for Prepared {}

/// It outlives `--fresh`, so that a new run ends the transactions of the old one.
fn transactions(context: &Context, slot: u32) -> String {
    format!("weir-{}-{:08x}-{slot}", context.owner, XxHash64::oneshot(0, context.stage.as_bytes()) as u32)
}

/// A marker is its version, the run, and then the epoch.
fn marker_prefix(run: &str) -> String {
    format!("1 {run} ")
}
