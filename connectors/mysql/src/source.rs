//! Reads tables in short queries over ranges of their keys.

mod config;
mod cursor;
mod decode;
mod definition;
mod discovery;
mod follow;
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

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use planner::Planner;
pub use reader::Reader;
use serde::{Deserialize, Serialize};
use weir_sdk::{ChangeKind, Context, Error, Result, Stored, Table, TableName};

use crate::session::{Session, quote, url_database};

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
    window: Option<weir_databases::window::Window>,
    /// Set if the split reads the log.
    stream: Option<follow::Stream>,
    /// In place of rows: changes to tables in base64, from the process with this fence.
    changes: Option<(u64, Vec<(ChangeKind, String)>)>,
    /// The fence of the process whose consistent view it reads.
    view: Option<u64>,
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
    Session::open(&format!(
        "SET SESSION sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY{database}"
    ))
}
