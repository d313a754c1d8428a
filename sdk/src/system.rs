//! The host's log, clock and randomness. The standard library's own do not work in a component.

use std::fmt::Display;

use crate::Result;
use crate::bindings::weir::connector::system::{self, Level};

/// Log messages must hold no cell value.
pub fn debug(message: impl Display) {
    system::log(Level::Debug, &message.to_string());
}

pub fn info(message: impl Display) {
    system::log(Level::Info, &message.to_string());
}

pub fn warn(message: impl Display) {
    system::log(Level::Warn, &message.to_string());
}

/// Microseconds since 1970 in UTC.
pub fn now() -> i64 {
    system::now()
}

pub fn random() -> u64 {
    system::random()
}

/// Fails if the job ends or goes back to its checkpoint first.
pub fn sleep(duration: std::time::Duration) -> Result<()> {
    Ok(system::sleep(u32::try_from(duration.as_millis()).unwrap_or(u32::MAX))?)
}

/// Fails as fenced once a newer process has taken the checkpoint.
pub fn ensure_owner() -> Result<()> {
    Ok(system::ensure_owner()?)
}

/// For a writer that has staged as much as one commit should take. Sources wait for that checkpoint.
pub fn request_checkpoint() {
    system::request_checkpoint();
}

pub(crate) fn report_panics() {
    std::panic::set_hook(Box::new(|panic| system::panicking(&panic.to_string())));
}
