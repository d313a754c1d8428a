//! Measures how busy the server is, and how far its replicas are behind.

use std::time::Duration;

use weir_database::source::{LoadProbe, ReplicaLag};
use weir_sdk::{Context, Error, Finding, MAIN_ENDPOINT, Result};

use super::Source;
use super::config::Options;
use crate::session::{DENIED, SYNTAX_ERROR, Session};

/// A session on the source's server and on each replica that the job names, by their endpoints.
pub struct Servers(Vec<(String, Session)>);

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

impl LoadProbe<Source> for Servers {
    fn open(options: &Options, context: &Context) -> Result<Self> {
        let watched =
            context.endpoints.keys().filter(|name| options.max_replica_lag.is_some() || *name == MAIN_ENDPOINT);
        let servers = watched.map(|name| Ok((name.clone(), Session::open_at(name, "SET SESSION autocommit = 1")?)));
        Ok(Self(servers.collect::<Result<_>>()?))
    }

    fn check(&mut self, options: &Options) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        if options.max_replica_lag.is_none() {
            return Ok(findings);
        }
        for (name, session) in &self.0 {
            let problem = match (lags(session)?.is_empty(), name.as_str(), self.0.len()) {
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

    fn running_statements(&mut self) -> Result<Option<u64>> {
        let Some((_, session)) = self.0.iter().find(|(name, _)| name == MAIN_ENDPOINT) else { return Ok(None) };
        Ok(session.status("Threads_running")?.and_then(|count| count.parse().ok()))
    }

    fn replica_lags(&mut self) -> Result<Vec<ReplicaLag>> {
        let mut all = Vec::new();
        for (endpoint, session) in &self.0 {
            let name =
                if endpoint == MAIN_ENDPOINT { "the server".to_owned() } else { format!("endpoints.{endpoint}") };
            let channel =
                |seconds: Option<u64>| ReplicaLag { name: name.clone(), lag: seconds.map(Duration::from_secs) };
            all.extend(lags(session)?.into_iter().map(channel));
        }
        Ok(all)
    }
}
