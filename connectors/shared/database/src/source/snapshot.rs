//! The snapshot under which a copy's readers read.
//!
//! The planner opens it, and names it in each split. A reader gives a split back whose snapshot is too old or is that of an
//! earlier process, and the planner hands the rest out under a new one.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_sdk::source::PlanInfo;
use weir_sdk::{Context, system};

/// Counts the snapshots after a copy's first, in the summary.
pub(super) const FURTHER_SNAPSHOTS: &str = "further_snapshots";
/// Past its age, a snapshot is still there for the page that has just begun.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: String,
    /// The fence of the process whose planner holds the snapshot open.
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

/// After this long without a query the server is to end a snapshot's session, as when the job is paused.
pub fn longest_idle_time(max_age: Duration) -> Duration {
    max_age.saturating_add(GRACE).min(Duration::from_secs(2_000_000))
}

/// Has the summary say that the copy is not one point in time.
pub(super) fn note_further(info: &mut PlanInfo, count: u64, cause: &str) {
    system::info(format_args!("the copy spans several snapshots, since {cause}"));
    *info.counters.entry(FURTHER_SNAPSHOTS.to_owned()).or_default() += count;
}
