use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_database::matches;
use weir_database::window::Lookback;
use weir_sdk::{Pattern, Span, TableName};

use crate::login::Security;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Snapshot,
    Incremental,
}

/// The options that may differ from table to table.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct TableOptions {
    /// The columns to copy, in order.
    pub columns: Option<Vec<String>>,
    /// An SQL condition on the rows to copy.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// For a view, a query or a table that has no key: the columns that tell its rows apart.
    pub key: Option<Vec<String>>,
    /// For mode "incremental": an integer, date or timestamp column that grows with each new or changed row.
    pub cursor: Option<String>,
    /// How far under the highest cursor a row may be written. The default is "10s", 1000 for a serial or identity column,
    /// and 0 for other integers.
    #[schemars(extend("x-tunable" = true))]
    pub lookback: Option<Lookback>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Override {
    pub tables: Vec<Pattern>,
    #[serde(flatten)]
    options: TableOptions,
}

#[derive(Deserialize, JsonSchema)]
pub struct Options {
    /// Names or globs of the form SCHEMA.TABLE. Views and partitions must be named in full.
    /// The default is every table of the database.
    #[schemars(extend("x-tunable" = true))]
    pub tables: Option<Vec<Pattern>>,
    /// Names or globs that are not copied.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub exclude: Vec<Pattern>,
    /// A SELECT whose result is copied, in place of `tables`.
    pub query: Option<String>,
    /// What the result of `query` is called. The default is "query".
    pub table: Option<String>,
    /// "snapshot" copies once. "incremental" then copies, at each run, the rows that are new by `cursor`.
    #[serde(default)]
    pub mode: Mode,
    /// For mode "incremental": the job goes on running, and looks for new rows this often.
    #[schemars(extend("x-tunable" = true))]
    pub poll_interval: Option<Span>,
    /// A copy reads under one snapshot, which holds back the server's vacuum. After this long it takes a new one.
    /// The default is "1h".
    #[schemars(extend("x-tunable" = true))]
    pub max_snapshot_age: Option<Span>,
    /// The rows in each range of keys that one reader takes. The default is 100000.
    #[schemars(range(min = 1), extend("x-tunable" = true))]
    pub split_rows: Option<u64>,
    #[serde(flatten)]
    defaults: TableOptions,
    /// [[source.override]]: `columns`, `where`, `key`, `cursor` or `lookback` for some `tables`. The first match wins.
    #[serde(default, rename = "override")]
    pub overrides: Vec<Override>,
    /// The schemas in which names are sought, as in "sales, public". The default is the account's.
    pub search_path: Option<String>,
    #[serde(flatten)]
    pub security: Security,
}

impl Options {
    /// `schema` is the one that names without a schema mean.
    pub fn for_table(&self, name: &TableName, schema: &str) -> TableOptions {
        let applies = |entry: &&Override| {
            entry.tables.iter().any(|pattern| pattern.names(name) || matches(pattern, name, Some(schema)))
        };
        let (own, rest) = (self.overrides.iter().find(applies).map(|entry| &entry.options), self.defaults.clone());
        let own = own.cloned().unwrap_or_default();
        let filter = own.filter.or(rest.filter).filter(|filter| !filter.trim().is_empty());
        let (columns, key) = (own.columns.or(rest.columns), own.key.or(rest.key));
        TableOptions {
            columns,
            filter,
            key,
            cursor: own.cursor.or(rest.cursor),
            lookback: own.lookback.or(rest.lookback),
        }
    }
}
