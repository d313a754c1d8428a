//! Measures how busy the server is, and how far its replicas are behind.

use std::time::Duration;

use weir_database::source::{LoadProbe, ReplicaLag};
use weir_sdk::{Context, Finding, Result};

use super::config::Options;
use super::{Source, open_session};
use crate::session::{Session, quote};

/// A standby that has replayed all that it has received is not behind, however old its last transaction is.
const OWN_LAG: &str = "SELECT CASE WHEN pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn() \
    THEN coalesce(extract(epoch FROM now() - pg_last_xact_replay_timestamp()), 0) \
    WHEN EXISTS (SELECT FROM pg_stat_wal_receiver) THEN 0 END WHERE pg_is_in_recovery()";
/// The lag of a replica that has caught up is NULL. A client that only stores the log replays none of it.
const REPLICAS_LAGS: &str = "SELECT application_name, coalesce(extract(epoch FROM replay_lag), 0) \
    FROM pg_stat_replication WHERE replay_lsn IS NOT NULL";

/// A session that reads the server's views of its own activity.
pub struct Statistics(Session);

impl Statistics {
    /// The server's own lag if it is a standby, and else that of each replica.
    fn lags(&mut self) -> Result<Vec<ReplicaLag>> {
        let lag = |seconds: &str| Duration::try_from_secs_f64(seconds.parse::<f64>().ok()?.max(0.0)).ok();
        if let Some(seconds) = self.0.select_one(OWN_LAG, &[])? {
            return Ok(vec![ReplicaLag { name: "the server".into(), lag: lag(&seconds) }]);
        }
        let replica =
            |[name, seconds]: [String; 2]| ReplicaLag { name: format!("the replica {name}"), lag: lag(&seconds) };
        Ok(self.0.select(REPLICAS_LAGS, &[])?.into_iter().map(replica).collect())
    }
}

impl LoadProbe<Source> for Statistics {
    fn open(options: &Options, context: &Context) -> Result<Self> {
        open_session(options, context).map(Self)
    }

    fn check(&mut self, options: &Options) -> Result<Vec<Finding>> {
        // Without this role, the server shows nothing of other accounts' sessions.
        let unprivileged = "SELECT current_user WHERE NOT pg_has_role('pg_read_all_stats', 'USAGE')";
        if let Some(user) = self.0.select_one(unprivileged, &[])? {
            let option = if options.max_replica_lag.is_some() { "max_replica_lag" } else { "max_threads_running" };
            let problem = format!("{option} needs a privilege: run GRANT pg_read_all_stats TO {}", quote(&user));
            return Ok(vec![Finding::problem(problem)]);
        }
        if options.max_replica_lag.is_some() && self.lags()?.is_empty() {
            return Ok(vec![Finding::problem("max_replica_lag is set, but the server is no replica, and has none")]);
        }
        Ok(Vec::new())
    }

    fn running_statements(&mut self) -> Result<Option<u64>> {
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND backend_type = 'client backend'";
        Ok(self.0.select_one(sql, &[])?.and_then(|count| count.parse().ok()))
    }

    fn replica_lags(&mut self) -> Result<Vec<ReplicaLag>> {
        let mut lags = self.lags()?;
        // There was one when the job began, and one that has disconnected is no longer listed.
        if lags.is_empty() {
            lags.push(ReplicaLag { name: "the server's replica".into(), lag: None });
        }
        Ok(lags)
    }
}
