//! What the checkpoint remembers of how a table lands.

use serde::{Deserialize, Serialize};
use weir_sdk::Result;
use weir_sdk::sink::Target;

use super::evolve::Steps;

/// Which of a table's rows go.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Removal {
    #[default]
    Nothing,
    All,
    /// Those in the partitions that the copy writes.
    Partitions,
    /// Those with this value in this column.
    Origin(String, String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision {
    /// No row of the first copy can meet its key in the table.
    pub is_fresh: bool,
    /// The table holds nothing but this source table's rows.
    pub is_exclusive: bool,
    /// These rows are removed when the hold ends, in the commit that publishes the copy.
    pub replaces: Removal,
    /// It is a new copy that replaces them, which must leave other jobs' rows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_recopied: bool,
    /// When the hold began.
    pub held_since: i64,
    pub is_dropped: bool,
    pub change: Change,
}

/// The last change that was planned.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    pub id: (u64, u64),
    pub time: i64,
    pub removes: Removal,
    pub destroys: bool,
    pub steps: Steps,
}

impl Decision {
    pub fn of<O>(target: &Target<O>) -> Result<Self> {
        Ok(target.planned()?.unwrap_or_default())
    }
}

/// Whether the host keeps the table's staged work back, uncommitted, until its copy ends.
pub fn is_held<O>(target: &Target<O>) -> bool {
    !target.copied && target.plan.as_ref().is_some_and(|plan| plan.hold)
}

pub fn origin_of<O>(target: &Target<O>) -> Option<&str> {
    target.origin.as_ref().map(|(_, value)| value.as_str())
}
