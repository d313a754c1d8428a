//! Reads tables in short queries by key, and then, in mode `incremental`, what is new by a cursor.

mod config;
mod cursor;
mod decode;
mod discovery;
mod keys;
mod planner;
mod reader;
mod scan;
mod view;

pub use planner::Planner;
pub use reader::Reader;
pub use scan::Origin;
use serde::{Deserialize, Serialize};
use weir_database::snapshot::Snapshot;
use weir_database::window::Window;
use weir_sdk::{Context, Result, Stored, TableName};

use crate::session::Session;
use crate::settings::Purpose;

/// A key's values, in the server's text form.
type Key = Vec<String>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Split {
    table: TableName,
    /// It has the rows above `after`, up to `last`. Without `last`, it is one query.
    after: Option<Key>,
    last: Option<Key>,
    /// Keeps a first copy under its cursor's floor.
    condition: Option<String>,
    /// It is a look for new rows.
    window: Option<Window>,
    /// It is the first look of its process.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_first_look: bool,
    /// A finished split that still names one is returned, to be read under the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<Snapshot>,
}

impl Stored for Split {}

fn open_session(options: &config::Options, context: &Context) -> Result<Session> {
    Session::open(context, options.security, options.search_path.as_deref(), "weir", Purpose::Reading)
}
