//! The engine owns the guarantees: order, checkpoints, throttling, rejected rows and retries.
//! It names no connector.

mod cascade;
pub mod checkpoint;
pub mod conformance;
mod control;
mod flow;
pub mod inspect;
pub mod job;
mod lag;
pub mod latency;
pub mod mend;
mod pipeline;
pub mod rejects;
mod requests;
pub mod resync;
mod run;
pub mod sandbox;
mod scan;
mod setup;
pub mod summary;
pub mod telemetry;
mod throttle;
pub mod time_zone;
pub mod verify;
pub mod workers;

pub use control::{Control, Progress};
pub use run::RunOptions;
use weir_capabilities::failpoint;
pub use workers::run;

/// In hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn random_id() -> String {
    format!("{:016x}", weir_capabilities::random())
}

fn now_text() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}
