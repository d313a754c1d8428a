//! The log, clock, randomness and standard output.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use weir_contract::Error;

use crate::Capabilities;
use crate::bindings::types;
use crate::bindings::weir::connector::{console, system};

const MAX_MESSAGE_BYTES: usize = 4096;

impl Capabilities {
    fn tidy(&self, message: &str) -> String {
        let mut message = self.grants.redact(message);
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message
    }
}

impl system::Host for Capabilities {
    fn log(&mut self, level: system::Level, message: String) {
        let (stage, message) = (&self.grants.stage, self.tidy(&message));
        match level {
            system::Level::Debug => tracing::debug!(stage, "{message}"),
            system::Level::Info => tracing::info!(stage, "{message}"),
            system::Level::Warn => tracing::warn!(stage, "{message}"),
        }
    }

    fn panicking(&mut self, message: String) {
        self.panic = Some(self.tidy(&message));
    }

    fn now(&mut self) -> i64 {
        crate::now()
    }

    fn random(&mut self) -> u64 {
        crate::random()
    }

    fn sleep(&mut self, milliseconds: u32) -> Result<(), types::Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(Error::internal)?;
        Ok(self
            .waiter
            .wait(&runtime, async { tokio::time::sleep(Duration::from_millis(milliseconds.into())).await })?)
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
        }
        let written = self.waiter.block(|| {
            let mut out = std::io::stdout().lock();
            out.write_all(&text).and_then(|()| out.flush())
        });
        Ok(written.map_err(|error| Error::internal(format!("can't write to the standard output: {error}")))?)
    }
}
