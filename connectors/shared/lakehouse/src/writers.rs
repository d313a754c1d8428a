//! What a table's markers say of the jobs that have written to it. Each marker repeats it, since commits expire.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_sdk::{Context, Result};

use crate::{Marker, digest};

/// A job with more counts as having any.
const MOST_ORIGINS: usize = 32;

/// Since the table was last emptied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Writers {
    /// Another job than the marker's has written to it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_other_writers: bool,
    /// By job: the hashes of the values that it has written to an origin column.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    origins: BTreeMap<String, BTreeSet<u32>>,
}

impl Writers {
    /// As this job sees them. `commits` are the keys and texts of the markers in the table's history, from the newest.
    pub fn read<'a>(context: &Context, mut commits: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let newest = commits.find_map(|(key, text)| Some((key.strip_prefix(Marker::KEY_PREFIX)?, text)));
        let Some((writer, text)) = newest else { return Ok(Self::default()) };
        let mut writers = Marker::parse(text)?.writers;
        writers.has_other_writers |= !writer.starts_with(context.job_owner());
        Ok(writers)
    }

    pub fn add_origin(&mut self, context: &Context, origin: &str) {
        let own = self.origins.entry(context.job_owner().to_owned()).or_default();
        if own.len() <= MOST_ORIGINS {
            own.insert(digest(origin) as u32);
        }
    }

    /// Whether removing this job's rows could take another's: those of its origin, or else all.
    pub fn would_lose_rows(&self, context: &Context, origin: Option<&str>) -> bool {
        let Some(origin) = origin else { return self.has_other_writers };
        let mut others = self.origins.iter().filter(|(owner, _)| *owner != context.job_owner());
        others.any(|(_, hashes)| hashes.len() > MOST_ORIGINS || hashes.contains(&(digest(origin) as u32)))
    }
}
