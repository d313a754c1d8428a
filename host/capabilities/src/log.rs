//! A connector's lines in the host's log: without secrets, on one line each, and not too many.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Level;

use crate::Grants;

const MAX_MESSAGE_BYTES: usize = 4096;
/// A stage may log a burst of this many lines, and then one for each interval.
const BURST: u32 = 2000;
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct LogBudget(Mutex<Spent>);

#[derive(Default)]
struct Spent {
    /// When all lines so far will be paid for.
    until: Option<Instant>,
    is_told: bool,
}

impl Grants {
    /// Without secrets, and cut to a length.
    pub fn tidy(&self, message: &str, most_bytes: usize) -> String {
        let mut message = self.redact(message);
        message.truncate(message.floor_char_boundary(most_bytes));
        message
    }

    fn may_log(&self) -> bool {
        let mut spent = self.log_budget.0.lock();
        let now = Instant::now();
        let until = spent.until.map_or(now, |until| until.max(now));
        if until - now < INTERVAL * BURST {
            spent.until = Some(until + INTERVAL);
            spent.is_told = spent.is_told && until > now;
            return true;
        } else if !std::mem::replace(&mut spent.is_told, true) {
            let stage = &self.stage;
            let rate = 1000 / INTERVAL.as_millis();
            tracing::warn!(stage, "the connector floods the log, so all but {rate} of its lines a second are dropped");
        }
        false
    }

    pub fn log(&self, level: Level, message: &str) {
        if (level == Level::DEBUG && !tracing::enabled!(Level::DEBUG)) || !self.may_log() {
            return;
        }
        let stage = &self.stage;
        let message = on_one_line(&self.tidy(message, MAX_MESSAGE_BYTES));
        match level {
            Level::DEBUG => tracing::debug!(stage, "{message}"),
            Level::INFO => tracing::info!(stage, "{message}"),
            _ => tracing::warn!(stage, "{message}"),
        }
    }
}

/// A line break would let a connector forge the host's own lines.
fn on_one_line(message: &str) -> String {
    let mut line = String::with_capacity(message.len());
    for character in message.chars() {
        if character.is_control() { line.extend(character.escape_default()) } else { line.push(character) }
    }
    line
}
