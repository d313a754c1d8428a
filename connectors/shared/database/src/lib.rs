//! What Weir's connectors for SQL databases share.

pub mod claims;
pub mod debezium;
pub mod foreign;
pub mod landing;
pub mod matching;
pub mod scan;
pub mod snapshot;
pub mod steps;
pub mod window;
pub mod zone;

use weir_sdk::{Error, Pattern, TableName};

/// Begins the names of a sink's own tables, which sources leave out.
pub const OWN_PREFIX: &str = "_weir_";

/// Why a row that omits a value is rejected.
pub const NOTHING_TO_KEEP: &str = "it omits a value that did not change, and the target has no row with its key";

/// The next attempt finds out which tables it concerns.
pub fn set_back() -> Error {
    Error::transient("the target has been set back while the job ran")
}

/// A pattern without a database means the default one, if there is one.
pub fn matches(pattern: &Pattern, name: &TableName, database: Option<&str>) -> bool {
    match database.filter(|_| pattern.parts().database.is_empty()) {
        Some(database) => name.database == database && pattern.matches(&TableName::new("", &name.table)),
        None => pattern.matches(name),
    }
}
