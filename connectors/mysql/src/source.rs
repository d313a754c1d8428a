//! Reads tables in short queries over ranges of their keys.

mod config;
mod cursor;
mod decode;
mod definition;
mod discovery;
mod follow;
mod instants;
mod keys;
mod omissions;
mod order;
mod pages;
mod planner;
mod pressure;
mod ranges;
mod reader;
mod scan;
mod view;

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use planner::Planner;
pub use reader::Reader;
use serde::{Deserialize, Serialize};
use weir_database::snapshot::Snapshot;
use weir_sdk::{ChangeKind, Context, Error, Result, Stored, Table, TableName};

use crate::session::{Session, quote, url_database};

const SQL_MODE: &str = "ALLOW_INVALID_DATES";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Split {
    table: TableName,
    /// The last row that was read, as SQL literals in the scan's order.
    after: Option<Vec<String>>,
    /// The last key of the range.
    last: Option<Vec<String>>,
    /// An SQL condition on its rows.
    condition: Option<String>,
    /// Set if the split looks for rows that are new by their cursor.
    window: Option<weir_database::window::Window>,
    /// Set if the split reads the log.
    stream: Option<follow::Stream>,
    /// In place of rows: changes to tables in base64, from the process with this fence.
    changes: Option<(u64, Vec<(ChangeKind, String)>)>,
    /// The fence of the process under whose snapshot alone it may be read.
    view: Option<u64>,
    /// The one that it is to be read under.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<Snapshot>,
    /// The keys that changed while that snapshot was opened. Their rows come from the log.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    omitted: BTreeSet<String>,
    /// Its reader gives it back, since that snapshot is gone or too old.
    is_returned: bool,
    /// Where it has none: the fence of its planner, and the server that this saw.
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<(u64, String)>,
    filter: scan::Filter,
    /// It is its planner's first look through the table.
    is_first_look: bool,
    /// Its table was altered while it was read, or its view is gone, so the copy must start again.
    is_void: bool,
    /// It asks for a few keys, so the server chooses the index.
    #[serde(skip)]
    is_lookup: bool,
}

impl Split {
    fn of_changes(fence: u64, changes: &[(ChangeKind, Table)]) -> Result<Self> {
        let encoded = changes.iter().map(|(kind, table)| Ok((*kind, BASE64_STANDARD.encode(table.encode()?))));
        Ok(Self { changes: Some((fence, encoded.collect::<Result<_>>()?)), ..Self::default() })
    }

    fn returned(&self) -> Self {
        Self { is_returned: true, snapshot: None, omitted: BTreeSet::new(), ..self.clone() }
    }

    fn void(table: &TableName) -> Self {
        Self { table: table.clone(), is_void: true, ..Self::default() }
    }

    /// None of an earlier process: the tables are described anew.
    fn changes(&self, fence: u64) -> Result<Vec<(ChangeKind, Table)>> {
        let own = self.changes.iter().filter(|(own, _)| *own == fence).flat_map(|(_, changes)| changes);
        own.map(|(kind, table)| Ok((*kind, Table::decode(&BASE64_STANDARD.decode(table).map_err(Error::internal)?)?)))
            .collect()
    }
}

impl Stored for Split {}

/// The session can't change data, whatever a job's SQL says.
fn open_session(context: &Context) -> Result<Session> {
    let database = url_database(context).map(|database| format!("; USE {}", quote(&database))).unwrap_or_default();
    Session::open_for(
        context,
        &format!(
            "SET SESSION sql_mode = '{SQL_MODE}', autocommit = 1; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY{database}"
        ),
    )
}
