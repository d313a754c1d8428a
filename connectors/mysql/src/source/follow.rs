//! Follows the binary log.

mod cascades;
mod change_log;
mod clock;
mod connection;
mod follower;
mod log_file;
mod overlap;
mod position;
mod readiness;
mod rows;
mod side_effects;
mod start;
mod tracker;

use std::collections::BTreeMap;

pub use cascades::hidden_parent;
use follower::Follower;
use log_file::LogFile;
use overlap::Overlap;
use position::Position;
pub use readiness::findings;
use serde::{Deserialize, Serialize};
use start::Start;
use weir_sdk::TableName;

use crate::column::Column;

/// All that a reader needs to go on in the log, but for the definitions of the captured tables:
/// the host stores those at the same checkpoint.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stream {
    /// After the last whole transaction.
    position: Position,
    /// A file of the log that the position is in. A checkpoint without one takes it at its next start.
    log_file: Option<LogFile>,
    /// The next transaction's id, and how many of its rows each table has had already.
    partial: Option<(String, BTreeMap<String, u64>)>,
    /// Transactions before this place or second are only counted.
    begin: Option<Position>,
    begin_time: Option<u32>,
    /// Tables that were described at a later position.
    ahead: Vec<Ahead>,
    /// Tables with foreign keys, some of whose rows were copied as late as this position.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    overlaps: Vec<(Position, Vec<TableName>)>,
    /// The snapshots of copies, oldest first, for as long as they bear on changes to come.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    snapshots: Vec<Overlap>,
    /// The events of each prepared XA transaction, in base64.
    prepared: BTreeMap<String, String>,
    /// The copy has seen every XA transaction that commits before this.
    settled: Option<Position>,
    /// Tables that may be about to replace a captured one.
    shadows: Vec<tracker::Shadow>,
    /// Tables that the planner must describe again, and whether a sink has rows of each.
    stale: Vec<(TableName, bool)>,
    /// Those of them that a cascade met while their copy was not in step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    blurred: Vec<TableName>,
    /// Those of them that have lost a partition's rows, with their columns at that point.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    purged: Vec<(TableName, Vec<Column>)>,
    /// The split ends here.
    until: Option<Position>,
    /// Of the process that handed the split out. A later one takes it back.
    fence: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Ahead {
    position: Position,
    tables: Vec<TableName>,
    /// They were copied from there, so nothing before it concerns them.
    are_copied: bool,
}
