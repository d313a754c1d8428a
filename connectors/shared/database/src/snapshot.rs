//! The snapshot under which a copy's readers read.
//!
//! The planner opens it, and names it in each split. A reader gives a split back whose snapshot is too old or is that of an
//! earlier process, and the planner hands the rest out under a new one.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_sdk::source::PlanInfo;
use weir_sdk::{Context, Error, Result, Span, system};

const DEFAULT_MAX_AGE: Duration = Duration::from_secs(3600);
const SHORTEST_MAX_AGE: Duration = Duration::from_secs(1);
/// Past its age, a snapshot is still there for the page that has just begun.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: String,
    /// Of the process whose planner holds it.
    fence: u64,
    expires_at: Option<i64>,
}

impl Snapshot {
    /// With no `max_age`, it lasts as long as the process.
    pub fn new(id: String, context: &Context, max_age: Option<Duration>) -> Self {
        let expires_at =
            max_age.map(|age| system::now().saturating_add(age.as_micros().try_into().unwrap_or(i64::MAX)));
        Self { id, fence: context.fence, expires_at }
    }

    pub fn is_live(&self, context: &Context) -> bool {
        self.fence == context.fence && self.expires_at.is_none_or(|time| system::now() < time)
    }
}

pub fn max_age(option: Option<Span>) -> Result<Duration> {
    let age = option.map_or(DEFAULT_MAX_AGE, |span| span.0);
    (age >= SHORTEST_MAX_AGE).then_some(age).ok_or_else(|| Error::config("max_snapshot_age must be at least 1s"))
}

/// After this long without a query the server is to end a snapshot's session, as when the job is paused.
pub fn longest_idle_time(max_age: Duration) -> Duration {
    max_age.saturating_add(GRACE).min(Duration::from_secs(2_000_000))
}

/// Workers can't share one, and a command that only looks needs none.
pub fn shares_snapshots(context: &Context) -> bool {
    !context.is_onlooker() && !context.plans_for_workers && context.share.is_none()
}

/// Has the summary say that the copy is not one point in time.
pub fn note_further(info: &mut PlanInfo, count: u64, cause: &str) {
    system::info(format_args!("the copy spans several snapshots, since {cause}"));
    *info.counters.entry("further_snapshots".to_owned()).or_default() += count;
}
