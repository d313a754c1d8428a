use schemars::JsonSchema;
use serde::Deserialize;
use weir_database::landing::{StateTable, Write};
use weir_database::matching::PairBy;
use weir_sdk::name::check_template;
use weir_sdk::sink::{Existing, SchemaChanges};
use weir_sdk::{Error, Result, TableName};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Options {
    /// Where each table lands, such as "dst.{table}"; {database} works too. The default is the table's own
    /// name, in the URL's database if it has one. Missing databases and tables are created.
    pub table: Option<String>,
    /// "upsert" (the default with a key) updates a row that is there. "insert" rejects the new row.
    /// "replace" first deletes each row that shares a unique value with it.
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
    /// What a fresh run does if the table holds rows: "append" upserts by key, "overwrite" empties it first.
    /// Unset, the job stops.
    #[schemars(extend("x-tunable" = true))]
    pub existing: Option<Existing>,
    /// Unset, new columns are added, and a change that would destroy data stops the job.
    #[schemars(extend("x-tunable" = true))]
    pub schema_changes: Option<SchemaChanges>,
    /// Statements to run before a fresh run writes. A crash just then repeats them.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true, "x-sink-wide" = true))]
    pub before_sql: Vec<String>,
    /// Statements to run when the job has committed everything. A crash just then repeats them.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true, "x-sink-wide" = true))]
    pub after_sql: Vec<String>,
    /// Have the server check foreign keys. Tables are loaded in no fixed order, so their parents must be there already.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true, "x-sink-wide" = true))]
    pub foreign_key_checks: bool,
    /// The database of the small table _weir_state, which makes restarts safe. The default is the database
    /// that the URL or `table` names, and else "weir".
    #[schemars(extend("x-sink-wide" = true))]
    pub state_database: Option<String>,
    #[serde(flatten)]
    pub session: crate::session::UsersSettings,
}

impl Options {
    pub fn destination(&self, name: &TableName, url_database: Option<&str>) -> Result<TableName> {
        let template = self.table.as_deref().unwrap_or("{table}");
        check_template(template)?;
        let mut destination = name.rename(template);
        if destination.database.is_empty() {
            destination.database = url_database.unwrap_or(&name.database).to_owned();
        }
        if destination.database.is_empty() {
            return Err(Error::config(format!(
                "{name} has no database to land in: set table = \"DATABASE.{{table}}\""
            )));
        }
        Ok(destination)
    }

    pub fn state_database(&self, url_database: Option<&str>) -> String {
        let in_template = self.table.as_deref().map(|template| TableName::parse(template).database);
        let in_template = in_template.filter(|database| !database.is_empty() && !database.contains('{'));
        self.state_database.clone().or(url_database.map(str::to_owned)).or(in_template).unwrap_or_else(|| "weir".into())
    }
}
