//! Foreign keys that change their table's rows, for a source whose log lacks those changes.
//!
//! The source lists such keys in its tables, and reports each change to a parent row as a [`Cascade`]. The host finds the
//! children in each target, and sends ordinary changes for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::documents::Mark;
use crate::name::TableName;

/// What a foreign key does to the children of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// They are deleted with it, or take its new values.
    Cascade,
    /// The key's columns become NULL.
    SetNull,
}

/// What happens to a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect<'a> {
    /// It is deleted.
    Delete,
    /// These columns may change.
    Update(&'a [String]),
}

/// Which texts with different bytes a column takes for equal.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Collation {
    /// The source's name for it.
    pub name: String,
    /// `a` equals `A`.
    pub ignores_case: bool,
    /// Some letters may equal others, as `e` may equal `é`.
    pub ignores_accents: bool,
    /// Spaces at the end do not count.
    pub pads: bool,
}

/// A foreign key, as its child table has it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForeignKey {
    /// No other key of its table has this name.
    pub name: String,
    /// The child's columns.
    pub columns: Vec<String>,
    /// It need not be among the job's tables.
    pub parent: TableName,
    /// The parent's column for each of `columns`.
    pub parent_columns: Vec<String>,
    /// None if a deletion leaves the children alone.
    pub on_delete: Option<Action>,
    /// None if an update leaves them alone.
    pub on_update: Option<Action>,
    /// By the name of each of `columns` that is not compared by its bytes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub collations: Vec<(String, Collation)>,
    /// A column of the child that is computed from one of `columns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub computed_column: Option<String>,
}

impl ForeignKey {
    /// What happens to the children of a row to which this happens.
    pub fn reaction(&self, of_parent: Effect) -> Option<Effect<'_>> {
        let update = Effect::Update(&self.columns);
        match of_parent {
            Effect::Delete => {
                self.on_delete.map(|action| if action == Action::Cascade { Effect::Delete } else { update })
            }
            Effect::Update(columns) => {
                let is_referenced = columns.iter().any(|column| self.parent_columns.contains(column));
                (is_referenced && self.on_update.is_some()).then_some(update)
            }
        }
    }

    /// None if the column is compared by its bytes.
    pub fn collation(&self, column: &str) -> Option<&Collation> {
        self.collations.iter().find(|(own, _)| own == column).map(|(_, collation)| collation)
    }
}

/// A parent row's values in a key's columns, as `Cell::to_canonical` gives them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ParentChange {
    /// A row with NULL in any of them has no children.
    pub old: Vec<String>,
    /// None if it was deleted.
    pub new: Option<Vec<Option<String>>>,
}

/// Changes to parent rows, on which one foreign key has acted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cascade {
    /// How many of the poll's batches come before it.
    pub batches_before: u32,
    /// The child table.
    pub table: TableName,
    /// The name of its foreign key.
    pub key: String,
    /// In their order.
    pub changes: Vec<ParentChange>,
    /// The tables to which it may lead, but for those that were copied later and so have had it already.
    pub reaches: Vec<TableName>,
    /// Where and when the source committed it.
    pub mark: Mark,
}

impl Cascade {
    /// Its mark, for a batch that begins with its rows.
    pub fn first_mark(&self) -> Mark {
        Mark { row: 0, ..self.mark.clone() }
    }
}

/// How a transform's rows come from those that it is given. A cascade can pass only a transform that says so.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// Each column of the input that the output has unchanged, with its name there. It may come several times.
    pub copies: Vec<(String, String)>,
    /// The columns of the input from which any other column is computed, or which decide whether a row is kept.
    pub computed_from: Vec<String>,
    /// No row is left out.
    pub keeps_rows: bool,
    /// The columns of the input whose values must be seen nowhere, each with a text that changes if their masked form does.
    pub masked: BTreeMap<String, String>,
    /// Those that it would mask in a table of another name.
    pub masked_elsewhere: Vec<String>,
    /// Those that the job declares safe to pass as they are.
    pub declared_safe: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reacts_only_to_its_own_event_and_columns() {
        let names = |name: &str| vec![name.to_owned()];
        let own = names("parent");
        let referenced = names("id");
        let other = names("note");
        let key = |on_delete, on_update| ForeignKey {
            columns: own.clone(),
            parent_columns: referenced.clone(),
            on_delete,
            on_update,
            ..ForeignKey::default()
        };
        let deleting = key(Some(Action::Cascade), None);
        let nulling = key(Some(Action::SetNull), Some(Action::Cascade));
        let events = [Effect::Delete, Effect::Update(&referenced), Effect::Update(&other)];
        let update = Some(Effect::Update(&own));
        assert_eq!(events.map(|event| deleting.reaction(event)), [Some(Effect::Delete), None, None]);
        assert_eq!(events.map(|event| nulling.reaction(event)), [update, update, None]);
    }
}
