//! Holds a copy back while the server is busy, or a replica is behind.

use std::time::Duration;

use weir_sdk::{Context, Finding, Result, system};

use super::{OptionsOf, SourceDialect};

/// How long one measurement stands.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

pub struct ReplicaLag {
    /// How a message calls the replica.
    pub name: String,
    /// None if it is not replicating.
    pub lag: Option<Duration>,
}

/// The sessions that measure a server's load.
pub trait LoadProbe<D: SourceDialect>: Sized {
    fn open(options: &OptionsOf<D>, context: &Context) -> Result<Self>;

    /// Says why a limit that the job sets can't be measured.
    fn check(&mut self, options: &OptionsOf<D>) -> Result<Vec<Finding>>;

    /// None if the server does not tell.
    fn running_statements(&mut self) -> Result<Option<u64>>;

    fn replica_lags(&mut self) -> Result<Vec<ReplicaLag>>;
}

pub(super) struct LoadLimits<D: SourceDialect> {
    pub probe: D::Load,
    max_running: Option<u64>,
    max_lag: Option<Duration>,
    probed_at: i64,
    is_paused: bool,
}

impl<D: SourceDialect> LoadLimits<D> {
    /// None if the job sets no such limit.
    pub fn open(options: &OptionsOf<D>, context: &Context) -> Result<Option<Self>> {
        if options.max_threads_running.is_none() && options.max_replica_lag.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            probe: D::Load::open(options, context)?,
            max_running: options.max_threads_running,
            max_lag: options.max_replica_lag.map(|span| span.0),
            probed_at: 0,
            is_paused: false,
        }))
    }

    /// Why the copy must wait, if it must.
    fn excess(&mut self) -> Result<Option<String>> {
        if let Some(most) = self.max_running
            && let Some(running) = self.probe.running_statements()?
            && running > most
        {
            return Ok(Some(format!("the server runs {running} threads, and max_threads_running is {most}")));
        }
        let Some(most) = self.max_lag else { return Ok(None) };
        let describe = |ReplicaLag { name, lag }| match lag {
            None => Some(format!("{name} is not replicating, and max_replica_lag is set")),
            Some(lag) if lag > most => {
                Some(format!("{name} is {} s behind, which is above max_replica_lag", lag.as_secs()))
            }
            Some(_) => None,
        };
        Ok(self.probe.replica_lags()?.into_iter().find_map(describe))
    }

    /// Waits a little in place of a page while a limit is exceeded, and then returns the microseconds that this took.
    pub fn hold_back(&mut self) -> Result<Option<u64>> {
        let now = system::now();
        if !self.is_paused && Duration::from_micros(now.abs_diff(self.probed_at)) < PROBE_INTERVAL {
            return Ok(None);
        }
        let excess = self.excess()?;
        match (&excess, self.is_paused) {
            (Some(cause), false) => system::info(format_args!("the copy pauses: {cause}")),
            (None, true) => system::info("the copy goes on"),
            _ => {}
        }
        self.is_paused = excess.is_some();
        self.probed_at = now;
        if !self.is_paused {
            return Ok(None);
        }
        system::sleep(PROBE_INTERVAL)?;
        Ok(Some(system::now().abs_diff(now)))
    }
}
