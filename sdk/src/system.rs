//! The host's log, clock and randomness. The standard library's own do not work in a component.

use std::fmt::Display;

use crate::Result;
use crate::at_most_u32;
use crate::host::system::{self, Level};

/// Log messages must hold no cell value.
pub fn debug(message: impl Display) {
    system::log(Level::Debug, &message.to_string());
}

/// Logs what a user may want to know, under the stage's name. It must hold no cell value.
pub fn info(message: impl Display) {
    system::log(Level::Info, &message.to_string());
}

/// Logs what a user should look into, under the stage's name. It must hold no cell value.
pub fn warn(message: impl Display) {
    system::log(Level::Warn, &message.to_string());
}

/// Microseconds since 1970 in UTC.
pub fn now() -> i64 {
    system::now()
}

/// 64 random bits, which the host takes from the operating system.
pub fn random() -> u64 {
    system::random()
}

/// Fails if the job ends or goes back to its checkpoint first.
pub fn sleep(duration: std::time::Duration) -> Result<()> {
    Ok(system::sleep(at_most_u32(duration.as_millis()))?)
}

/// Fails as fenced once a newer process has taken the checkpoint.
pub fn ensure_owner() -> Result<()> {
    Ok(system::ensure_owner()?)
}

/// For a writer that has staged as much as one commit should take. Sources wait for that checkpoint.
pub fn request_checkpoint() {
    system::request_checkpoint();
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        match record.level() {
            log::Level::Error | log::Level::Warn => warn(record.args()),
            log::Level::Info => info(record.args()),
            log::Level::Debug | log::Level::Trace => debug(record.args()),
        }
    }

    fn flush(&self) {}
}

/// Sends panics and the `log` crate's messages to the host.
pub(crate) fn start() {
    if cfg!(target_arch = "wasm32") {
        std::panic::set_hook(Box::new(|panic| system::panicking(&panic.to_string())));
    }
    // Libraries may put values in their debug messages.
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

/// Serves `rand`, `uuid` and all else that is built on `getrandom` 0.3 or 0.4.
#[cfg(getrandom_backend = "custom")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(start: *mut u8, length: usize) -> Result<(), getrandom::Error> {
    for (at, byte) in (0..length).zip(std::iter::repeat_with(random).flat_map(u64::to_le_bytes)) {
        // SAFETY: the caller gives room for `length` bytes.
        unsafe { start.add(at).write(byte) };
    }
    Ok(())
}
