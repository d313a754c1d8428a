//! The log, clock, randomness and standard output.

use std::io::{IsTerminal, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use tracing::Level;
use weir_contract::Error;

use crate::Capabilities;
use crate::bindings::types;
use crate::bindings::weir::connector::{console, system};

const LONGEST_PANIC: usize = 4096;

impl system::Host for Capabilities {
    fn log(&mut self, level: system::Level, message: String) {
        let level = match level {
            system::Level::Debug => Level::DEBUG,
            system::Level::Info => Level::INFO,
            system::Level::Warn => Level::WARN,
        };
        self.grants.log(level, &message);
    }

    fn panicking(&mut self, message: String) {
        self.panic = Some(self.grants.tidy(&message, LONGEST_PANIC));
    }

    fn now(&mut self) -> i64 {
        crate::now()
    }

    fn random(&mut self) -> u64 {
        crate::random()
    }

    fn sleep(&mut self, milliseconds: u32) -> Result<(), types::Error> {
        Ok(self.waiter.sleep(Duration::from_millis(milliseconds.into()))?)
    }

    fn request_checkpoint(&mut self) {
        self.wants_checkpoint = true;
    }

    fn ensure_owner(&mut self) -> Result<(), types::Error> {
        Ok(self.owner_check.as_ref().map_or(Ok(()), |check| check(&mut self.waiter))?)
    }
}

impl console::Host for Capabilities {
    fn is_terminal(&mut self) -> bool {
        std::io::stdout().is_terminal()
    }

    fn write(&mut self, text: Vec<u8>) -> Result<(), types::Error> {
        if !self.grants.console {
            return Err(Error::config("only a sink may write to the standard output").into());
        } else if self.grants.is_muted.load(Ordering::Relaxed) {
            return Ok(());
        }
        let written = self.waiter.block(|| {
            let mut out = std::io::stdout().lock();
            out.write_all(&text).and_then(|()| out.flush())
        });
        Ok(written.map_err(|error| Error::internal(format!("can't write to the standard output: {error}")))?)
    }
}
