//! Reads tables in short queries over ranges of their keys.

mod config;
mod decode;
mod discovery;
mod order;
mod planner;
mod ranges;
mod reader;
mod scan;
mod window;

pub use planner::Planner;
pub use reader::Reader;
use serde::{Deserialize, Serialize};
use weir_sdk::{Context, Result, Stored, TableName};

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
    window: Option<window::Window>,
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
