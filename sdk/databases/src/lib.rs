//! What Weir's connectors for SQL databases share.

pub mod landing;
pub mod scan;
pub mod steps;
pub mod window;

use weir_sdk::{Pattern, TableName};

/// Begins the names of a sink's own tables, which sources leave out.
pub const OWN_PREFIX: &str = "_weir_";

/// A pattern without a database means the default one, if there is one.
pub fn matches(pattern: &Pattern, name: &TableName, database: Option<&str>) -> bool {
    match database.filter(|_| pattern.parts().database.is_empty()) {
        Some(database) => name.database == database && pattern.matches(&TableName::new("", &name.table)),
        None => pattern.matches(name),
    }
}
