//! Holds a copy back while the server is busy, or a replica is behind.

use std::time::Duration;

use weir_sdk::{Context, Error, Finding, MAIN_ENDPOINT, Result, system};

use super::config::Options;
use crate::session::{DENIED, SYNTAX_ERROR, Session};

/// How long one look at the servers stands.
const LOOK: Duration = Duration::from_millis(200);

pub struct Pressure {
    /// By endpoint.
    servers: Vec<(String, Session)>,
    max_threads: Option<u64>,
    max_lag: Option<Duration>,
    looked_at: i64,
    is_paused: bool,
}

/// The seconds that each replication channel is behind. None if it is not running.
fn lags(session: &Session) -> Result<Vec<Option<u64>>> {
    let columns = match session.query_text("SHOW REPLICA STATUS") {
        Err(failure) if failure.code == SYNTAX_ERROR => session.query_text("SHOW SLAVE STATUS"),
        other => other,
    };
    let columns = match columns {
        Err(failure) if DENIED.contains(&failure.code) => {
            let privilege = if session.show("SELECT @@version")?.concat().concat().contains("MariaDB") {
                "SLAVE MONITOR"
            } else {
                "REPLICATION CLIENT"
            };
            let account = session.account()?;
            return Err(Error::config(format!(
                "max_replica_lag needs a privilege: run GRANT {privilege} ON *.* TO {account}"
            )));
        }
        other => other?,
    };
    let lag = columns.iter().position(|column| column.name.starts_with("Seconds_Behind_"));
    Ok(session.text_rows(&columns)?.iter().map(|row| row[lag?].parse().ok()).collect())
}

impl Pressure {
    /// None if the job sets no such limit.
    pub fn open(options: &Options, context: &Context) -> Result<Option<Self>> {
        let (max_threads, max_lag) = (options.max_threads_running, options.max_replica_lag.map(|span| span.0));
        if max_threads.is_none() && max_lag.is_none() {
            return Ok(None);
        }
        let watched = context.endpoints.keys().filter(|name| max_lag.is_some() || *name == MAIN_ENDPOINT);
        let servers = watched.map(|name| Ok((name.clone(), Session::open_at(name, "SET SESSION autocommit = 1")?)));
        Ok(Some(Self {
            servers: servers.collect::<Result<_>>()?,
            max_threads,
            max_lag,
            looked_at: 0,
            is_paused: false,
        }))
    }

    pub fn findings(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for (name, session) in self.servers.iter().filter(|_| self.max_lag.is_some()) {
            let problem = match (lags(session)?.is_empty(), name.as_str(), self.servers.len()) {
                (true, MAIN_ENDPOINT, 1) => {
                    "the server is no replica: name each replica's `url` in [source.endpoints.NAME]".to_owned()
                }
                (false, ..) | (true, MAIN_ENDPOINT, _) => continue,
                (true, name, _) => format!("endpoints.{name} is no replica"),
            };
            findings.push(Finding::problem(format!("max_replica_lag is set, but {problem}")));
        }
        Ok(findings)
    }

    fn cause(&self) -> Result<Option<String>> {
        for (name, session) in &self.servers {
            if let Some(most) = self.max_threads.filter(|_| name == MAIN_ENDPOINT) {
                let running = session.status("Threads_running")?.and_then(|count| count.parse::<u64>().ok());
                if let Some(running) = running.filter(|count| *count > most) {
                    return Ok(Some(format!("the server runs {running} threads, and max_threads_running is {most}")));
                }
            }
            let Some(most) = self.max_lag else { continue };
            let replica = if name == MAIN_ENDPOINT { "the server".to_owned() } else { format!("endpoints.{name}") };
            match lags(session)?.into_iter().find(|lag| lag.is_none_or(|seconds| Duration::from_secs(seconds) > most)) {
                Some(Some(seconds)) => {
                    return Ok(Some(format!("{replica} is {seconds} s behind, which is above max_replica_lag")));
                }
                Some(None) => return Ok(Some(format!("{replica} is not replicating, and max_replica_lag is set"))),
                None => {}
            }
        }
        Ok(None)
    }

    /// Returns the microseconds that it has waited in place of a page, if the page must wait.
    pub fn hold_back(&mut self) -> Result<Option<u64>> {
        let now = system::now();
        if !self.is_paused && now.abs_diff(self.looked_at) < LOOK.as_micros() as u64 {
            return Ok(None);
        }
        let cause = self.cause()?;
        match (&cause, std::mem::replace(&mut self.is_paused, cause.is_some())) {
            (Some(cause), false) => system::info(format_args!("the copy pauses: {cause}")),
            (None, true) => system::info("the copy goes on"),
            _ => {}
        }
        self.looked_at = now;
        cause.map(|_| system::sleep(LOOK).map(|()| system::now().abs_diff(now))).transpose()
    }
}
