//! A piece of a source's work, as a checkpoint stores it.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_sdk::{ChangeKind, Error, Result, Stored, Table, TableName};

use super::snapshot::Snapshot;
use super::window::CursorWindow;

/// A key's values, in a form of the dialect's own. Only the server compares keys, since only it knows the collation.
pub type Key = Vec<String>;

/// How a throttled copy applies the user's condition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Filter {
    /// As a column, so that the throttle sees the rows that it leaves out.
    #[default]
    Broad,
    /// In one query, since an index finds its few rows.
    Narrow,
    /// In each page's query, since it only limits the key.
    OnKey,
}

/// A split is the log if it has a `stream`, a poll if it has a `window`, a list of changes to tables if it has
/// `changes`, and otherwise a part of a copy.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Split<Log> {
    pub table: TableName,
    /// The key of the last row that was read.
    pub after: Option<Key>,
    /// The last key of the range.
    pub last: Option<Key>,
    /// An SQL condition on the rows.
    pub condition: Option<String>,
    pub filter: Filter,
    /// What is known of the rows near the cursor's highest value.
    pub window: Option<CursorWindow>,
    /// This is its planner's first poll of the table.
    pub is_first_poll: bool,
    pub stream: Option<Log>,
    /// Changes to tables in base64, with the fence of the process that planned them.
    pub changes: Option<(u64, Vec<(ChangeKind, String)>)>,
    /// The snapshot under which the rows are to be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// For an exact copy: the fence of the process under whose snapshot alone the rows may be read.
    #[serde(rename = "view")]
    pub exact_for: Option<u64>,
    /// The fence of a planner that has found that no snapshot can be had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_snapshot: Option<u64>,
    /// The keys that changed while the snapshot was opened. Their rows come from the log.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub omitted: BTreeSet<String>,
    /// The fence of its planner and the server that this saw, where a lagging replica would cost rows for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<(u64, String)>,
    /// The reader hands the rest back, since the snapshot is gone or too old.
    pub is_returned: bool,
    /// The id of that snapshot, if it failed before its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_snapshot: Option<String>,
    /// The table was altered while it was read, or the snapshot of its exact copy is gone, so its copy must start again.
    pub is_void: bool,
    /// It asks for a few keys, so the server chooses the index.
    #[serde(skip)]
    pub is_lookup: bool,
}

impl<Log: Default + Serialize + DeserializeOwned> Stored for Split<Log> {}

impl<Log: Clone + Default> Split<Log> {
    /// The last state of a split that has been read to its end.
    pub fn ended(&self, window: Option<CursorWindow>) -> Self {
        Self { table: self.table.clone(), window, ..Self::default() }
    }

    pub(super) fn returned(&self) -> Self {
        Self { is_returned: true, snapshot: None, omitted: BTreeSet::new(), ..self.clone() }
    }

    pub(super) fn void(&self) -> Self {
        Self { is_void: true, ..self.ended(None) }
    }

    pub(super) fn of_changes(fence: u64, changes: &[(ChangeKind, Table)]) -> Result<Self> {
        let encoded = changes.iter().map(|(kind, table)| Ok((*kind, BASE64_STANDARD.encode(table.encode()?))));
        Ok(Self { changes: Some((fence, encoded.collect::<Result<_>>()?)), ..Self::default() })
    }

    /// Leaves an empty list, which tells the planner that the changes were made. Those of an earlier process are
    /// dropped, since its successor describes the tables anew.
    pub(super) fn take_changes(&mut self, fence: u64) -> Result<Vec<(ChangeKind, Table)>> {
        let Some((_, changes)) = self.changes.take().filter(|(own, _)| *own == fence) else { return Ok(Vec::new()) };
        self.changes = Some((fence, Vec::new()));
        let decode = |table: &str| Table::decode(&BASE64_STANDARD.decode(table).map_err(Error::internal)?);
        changes.iter().map(|(kind, table)| Ok((*kind, decode(table)?))).collect()
    }
}
