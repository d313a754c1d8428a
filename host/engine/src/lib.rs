//! The engine owns the guarantees: order, checkpoints, throttling, rejected rows and retries.
//! It names no connector.

pub mod checkpoint;
pub mod conformance;
mod control;

mod flow;
pub mod inspect;
pub mod job;
pub mod latency;
mod pipeline;
mod rejects;
pub mod resync;
mod run;
pub mod sandbox;
mod setup;
pub mod summary;
mod throttle;

pub use control::{Control, Progress};
pub use run::{RunOptions, run};

fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn random_id() -> String {
    format!("{:016x}", weir_capabilities::random())
}

fn now_text() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

use weir_capabilities::failpoint;
