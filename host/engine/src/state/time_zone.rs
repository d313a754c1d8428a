//! The zone that a job runs in. Its checkpoint keeps it, so that no row is converted otherwise than the earlier ones.

use serde::{Deserialize, Serialize};
use weir_contract::{Error, Result};
use weir_values::zone::Zone;

use crate::job::{Job, ZONE_OF_SOURCE};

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

impl JobZone {
    /// None if the first source's server must be asked.
    pub fn of(job: &Job) -> Result<Option<Self>> {
        Ok(match job.time_zone.as_deref() {
            None => Some(Self::Servers),
            Some(ZONE_OF_SOURCE) => None,
            Some(given) => Some(Self::Given(Zone::parse(given)?.to_string())),
        })
    }

    pub fn check_resumable(&self, job: &Job) -> Result<()> {
        match (self, Self::of(job)?) {
            (Self::Unrecorded, _) | (Self::OfSource(_), None) => Ok(()),
            (_, Some(wanted)) if *self == wanted => Ok(()),
            _ => Err(Error::config(
                "the job can't resume, because this has changed since its checkpoint: time_zone. \
                 Undo the change, or start over with --fresh",
            )),
        }
    }

    /// What connectors are told.
    pub fn in_force(&self) -> Option<String> {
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
