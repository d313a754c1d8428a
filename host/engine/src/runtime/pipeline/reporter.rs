//! A thread that stores the job's lag, whatever the writers and the coordinator wait for.

use std::time::{Duration, Instant};

use weir_capabilities::Waiter;
use weir_contract::Result;

use super::Pipeline;
use crate::metrics::lag::Report;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(5);

pub fn report_lag(pipeline: &Pipeline) -> Result<()> {
    let period = pipeline.job.checkpoint_interval.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    // The first comes early, since the previous run's says that the job is not running.
    let mut wait = SHORTEST_PERIOD;
    loop {
        drop(pipeline.shared_state.wait_until(Some(Instant::now() + wait), |_| false)?);
        wait = if store(pipeline, &mut pipeline.identity.waiter(), Some(period)) { period } else { SHORTEST_PERIOD };
    }
}

/// Returns whether there was a lag to report. No row depends on it, so a failure does not end the attempt.
pub fn store(pipeline: &Pipeline, waiter: &mut Waiter, next: Option<Duration>) -> bool {
    let applied_to = pipeline.shared_state.applied_to();
    if applied_to.is_empty() {
        return false;
    }
    let stored = Report::new(&pipeline.identity.run, applied_to, next).store(&pipeline.job.places.checkpoints, waiter);
    if let Err(error) = stored
        && !waiter.is_cancelled()
    {
        tracing::warn!("the lag that `host status` shows was not brought up to date: {error}");
    }
    true
}
