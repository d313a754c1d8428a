//! How rows are written to a table, and how those of an abandoned copy are taken back.

use arrow_schema::Field;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::sink::{Delivery, Distribution, Existing, SchemaChanges, TablePlan, Target};
use weir_sdk::{ColumnMetadata, Error, Result, Table, TableInfo, TableName};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Write {
    Upsert,
    Insert,
    Replace,
}

impl Write {
    pub fn default_for(table: &Table) -> Self {
        if table.info.key.is_empty() { Self::Insert } else { Self::Upsert }
    }

    /// For a table whose rows can't replace each other in the target.
    pub fn check_unmatched(self, info: &TableInfo) -> Result<()> {
        let needs_key = if info.changes { !info.key.is_empty() } else { info.repeats && self != Self::Insert };
        let refusal = match &info.key[..] {
            _ if !needs_key => return Ok(()),
            [] => "its rows may come again, and so need a key".to_owned(),
            _ if self == Self::Insert => "its updates and deletes need write = \"upsert\"".to_owned(),
            key => format!(
                "the target has no unique key on ({}): add one, or keep each version with write = \"insert\"",
                key.join(", ")
            ),
        };
        Err(Error::config(refusal))
    }
}

/// Whether a job runs where the account can't create `_weir_state`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StateTable {
    #[default]
    Required,
    Optional,
}

/// Without `_weir_state` or a staging table, only rows that replace themselves can be written again.
pub fn without_state(plan: &mut TablePlan, undo: &mut Undo) {
    plan.forgets_progress = plan.delivery != Delivery::Idempotent || matches!(undo, Undo::Staging(_));
    if matches!(undo, Undo::Staging(_)) {
        *undo = Undo::Needless;
    }
}

/// Nothing tells which rows an earlier run wrote after its last checkpoint, so they must be harmless to repeat.
pub fn check_resumable_without_state(write: Option<Write>) -> Result<()> {
    if matches!(write, Some(Write::Upsert | Write::Replace)) {
        return Ok(());
    }
    Err(Error::config(
        "the account can't use _weir_state, so resuming could double rows: grant that, start over with --fresh, \
         or set write = \"upsert\" if every table has a key",
    ))
}

pub const NO_STATE: &str =
    "the account can't create _weir_state, so an interrupted run resumes only where rows replace themselves";

/// How the rows of an abandoned copy are taken back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Undo {
    /// The copy resumes, or its rows replace themselves.
    Needless,
    /// The table holds no other rows.
    Truncate,
    /// They are written to this table, and moved when the copy ends.
    Staging(TableName),
}

impl Undo {
    /// Whether a reset removes rows from the table itself. It fails if that is needed, and would take others' too.
    pub fn removes_rows<O>(&self, target: &Target<O>, may_empty: bool, was_copied: bool) -> Result<bool> {
        let info = &target.table.info;
        let advice = match self {
            Self::Staging(_) if !was_copied => return Ok(false),
            Self::Staging(_) => "",
            _ if target.origin.is_some() || (may_empty && !target.shared) => return Ok(true),
            // The rows of an interrupted copy replace themselves.
            _ if info.restarts && !info.changes && !was_copied => return Ok(false),
            _ if target.shared => "give the route an origin_column, and ",
            _ => "set existing = \"overwrite\" to empty it, or ",
        };
        Err(Error::config(format!(
            "it must be copied again, but holds other rows too: {advice}start over with --fresh"
        )))
    }
}

/// Fails if `existing` does not say what to do with a table that holds rows.
pub fn check_existing(existing: Option<Existing>, holds_foreign_rows: bool) -> Result<()> {
    match existing {
        Some(Existing::OverwritePartitions) => Err(Error::config(
            "existing = \"overwrite-partitions\" is for files: use \"overwrite\", or delete rows in before_sql",
        )),
        None if holds_foreign_rows => Err(Error::config(
            "it already holds rows. Set `existing` on the sink to \"append\" (upserting by key) or \"overwrite\"",
        )),
        _ => Ok(()),
    }
}

/// For a target whose unique index has more columns than the key. Rows are then found by the key alone.
pub fn check_wider_key<O>(target: &Target<O>, existing: Option<Existing>) -> Result<()> {
    if target.shared || existing == Some(Existing::Append) {
        return Err(Error::config(format!(
            "its unique key is wider than ({}), and others' rows there may have the same values: give the source that whole key",
            target.table.info.key.join(", ")
        )));
    }
    Ok(())
}

/// A repeated row that omits a value might meet the deletion that followed it.
pub fn keep_omitted(plan: &mut TablePlan, table: &Table, write: Write) {
    plan.keeps_omitted = write == Write::Upsert;
    if plan.keeps_omitted && table.info.omits_values && plan.delivery == Delivery::Idempotent {
        (plan.delivery, plan.distribution) = (Delivery::Transactional, Distribution::Table);
    }
}

/// What a column of `table` was in the previous definition, unless it is new.
pub fn former_column<'a>(previous: &'a Table, table: &Table, field: &Field) -> Option<&'a Field> {
    let name = field.name();
    let is_given_up = table.columns().iter().any(|other| other.former_name() == Some(name));
    field.former_name().or((!is_given_up).then_some(name)).and_then(|name| previous.schema.field_with_name(name).ok())
}

/// Whether a table's key may be changed, so that it takes a NULL group. One that is overwritten is the job's own.
pub fn may_loosen_key(is_created: bool, existing: Option<Existing>, policy: Option<SchemaChanges>) -> bool {
    is_created || policy.map_or(existing == Some(Existing::Overwrite), |policy| policy == SchemaChanges::Evolve)
}
