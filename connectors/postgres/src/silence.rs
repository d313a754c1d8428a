//! Tells a connection that has gone silent from a statement that takes long, by asking on a second connection.

use std::time::Duration;

use weir_sdk::{Context, Error, ErrorClass, Result};

use crate::login::{Security, log_in};
use crate::session::{Reply, Session};
use crate::wire::Wire;

pub const SILENCE: Duration = Duration::from_secs(15);
/// One probe may come between two packets, or meet a short outage.
const SUSPECT_PROBES: u32 = 2;

pub struct Watch {
    context: Context,
    security: Security,
    process: i32,
    suspicions: u32,
}

impl Watch {
    pub fn new(context: &Context, security: Security, process: i32) -> Self {
        Self { context: context.clone(), security, process, suspicions: 0 }
    }

    pub fn note_answer(&mut self) {
        self.suspicions = 0;
    }

    /// Fails if the session will never answer.
    pub fn note_silence(&mut self) -> Result<()> {
        // A server that refuses the probe, or is slow after the login, is there and may well be working.
        let is_suspect = match log_in(&self.context, self.security, "weir probe") {
            Ok(probe) => self.waits_for_client(probe).unwrap_or(false),
            Err(failure) => failure.state.is_empty() && failure.error.class == ErrorClass::Transient,
        };
        self.suspicions = if is_suspect { self.suspicions + 1 } else { 0 };
        if self.suspicions == SUSPECT_PROBES {
            return Err(Error::transient("the connection to PostgreSQL has gone silent"));
        }
        Ok(())
    }

    fn waits_for_client(&self, probe: Wire) -> Reply<bool> {
        // A pooler gives its clients ids of its own, by which the server's list says nothing.
        let sql = format!(
            "SELECT 1 FROM pg_stat_activity WHERE pid = {} AND pg_backend_pid() = {} AND wait_event_type = 'Client'",
            self.process, probe.process
        );
        Ok(Session::on(probe).select_one(&sql, &[])?.is_some())
    }
}
