use schemars::JsonSchema;
use serde::Deserialize;
use weir_database::landing::{StateTable, Write};
use weir_database::matching::PairBy;
use weir_sdk::name::check_template;
use weir_sdk::sink::{Existing, SchemaChanges};
use weir_sdk::{Result, TableName};

use crate::login::Security;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Options {
    /// SCHEMA.TABLE, with {database} and {table} for the parts of the source's name. The default is "{table}", in the
    /// session's first schema. Missing schemas and tables are created.
    pub table: Option<String>,
    /// For a row whose key is there: "upsert" updates it, which is the default, and "insert" rejects the new row.
    /// "replace" deletes every row with which the new one shares a unique value.
    pub write: Option<Write>,
    /// In an upsert, NULL leaves the stored value as it is.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub keep_on_null: bool,
    /// "position" pairs the columns with those of a table that is there in their order, whatever their names.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub pair_by: PairBy,
    /// An empty text becomes NULL in a column of numbers.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub empty_as_null: bool,
    /// With "optional", the job also runs if the account can't create _weir_state. It may then be unable to resume.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true, "x-sink-wide" = true))]
    pub state_table: StateTable,
    /// A fresh run stops at a table that holds rows, unless this is "append" or "overwrite".
    #[schemars(extend("x-tunable" = true))]
    pub existing: Option<Existing>,
    /// Unless this is set, additions are followed, and a change that would destroy data stops the job.
    #[schemars(extend("x-tunable" = true))]
    pub schema_changes: Option<SchemaChanges>,
    /// Run before a fresh run writes, and again if it crashes just then.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true, "x-sink-wide" = true))]
    pub before_sql: Vec<String>,
    /// Run when all rows are committed, and again if the job crashes just then.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true, "x-sink-wide" = true))]
    pub after_sql: Vec<String>,
    /// Where the small table _weir_state lies, which makes restarts safe. The default is the schema that `table`
    /// names, or else the session's first.
    #[schemars(extend("x-sink-wide" = true))]
    pub state_schema: Option<String>,
    /// The schemas in which names are sought, as in "sales, public". The default is the account's.
    #[schemars(extend("x-sink-wide" = true))]
    pub search_path: Option<String>,
    #[serde(flatten)]
    pub security: Security,
}

impl Options {
    pub fn destination(&self, name: &TableName, default_schema: &str) -> Result<TableName> {
        let template = self.table.as_deref().unwrap_or("{table}");
        let TableName { database, table } = check_template(template).map(|()| name.rename(template))?;
        Ok(TableName::new(if database.is_empty() { default_schema } else { &database }, table))
    }

    pub fn state_schema(&self) -> Option<String> {
        let named = self.table.as_deref().map(|template| TableName::parse(template).database);
        self.state_schema.clone().or(named.filter(|schema| !schema.is_empty() && !schema.contains('{')))
    }
}
