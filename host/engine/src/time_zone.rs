//! The zone that a job runs in. Its checkpoint keeps it, so that no row is converted otherwise than the earlier ones.

use serde::{Deserialize, Serialize};
use weir_contract::{Error, Result};
use weir_values::zone::Zone;

use crate::checkpoint::State;
use crate::inspect::onlooker;
use crate::job::Job;
use crate::sandbox::Planner;

/// The `time_zone` that stands for that of the first source's server.
const OF_SOURCE: &str = "source";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobZone {
    /// Each server has its own.
    Servers,
    Given(String),
    OfSource(String),
    /// The job was begun when Weir knew only UTC.
    #[default]
    Unrecorded,
}

pub(crate) fn check(setting: Option<&str>) -> Result<()> {
    Zone::or_utc(setting.filter(|setting| *setting != OF_SOURCE)).map(drop)
}

impl JobZone {
    /// For a fresh run.
    pub(crate) fn of(job: &Job) -> Result<Self> {
        Ok(match job.time_zone.as_deref() {
            None => Self::Servers,
            Some(OF_SOURCE) => {
                let identity = onlooker(job, &State { time_zone: Self::Servers, ..State::default() }, false);
                let (_, info) = Planner::open(&job.sources[0], &identity, None)?;
                Self::OfSource(Zone::or_utc(info.time_zone.as_deref())?.to_string())
            }
            Some(given) => Self::Given(Zone::parse(given)?.to_string()),
        })
    }

    pub(crate) fn check_resumable(&self, job: &Job) -> Result<()> {
        let is_same = match (self, job.time_zone.as_deref()) {
            (Self::Unrecorded, _) | (Self::OfSource(_), Some(OF_SOURCE)) => true,
            (_, Some(OF_SOURCE)) => false,
            _ => *self == Self::of(job)?,
        };
        is_same.then_some(()).ok_or_else(|| {
            Error::config(
                "the job can't resume, because this has changed since its checkpoint: time_zone. \
                 Undo the change, or start over with --fresh",
            )
        })
    }

    /// What connectors are told.
    pub(crate) fn in_force(&self) -> Option<String> {
        match self {
            Self::Servers => None,
            Self::Given(zone) | Self::OfSource(zone) => Some(zone.clone()),
            Self::Unrecorded => Some(Zone::default().to_string()),
        }
    }

    pub fn describe(&self) -> Result<String> {
        Ok(match self {
            Self::Servers => "each server's own, and else UTC".to_owned(),
            Self::Given(zone) => zone.clone(),
            Self::OfSource(zone) => {
                format!("the source's, {}", Zone::parse(zone)?.describe(weir_capabilities::now() / 1_000_000))
            }
            Self::Unrecorded => "UTC, in which its checkpoint was begun, until the job starts over".to_owned(),
        })
    }
}
