//! A table's foreign keys, with what is needed to find their cascades in the log.

use serde::{Deserialize, Serialize};
use weir_sdk::cascade::{self, Collation};
use weir_sdk::{ErrorClass, Result, TableName};

use crate::catalog::TableSchema;
use crate::column::{Column, Kind};
use crate::ddl;
use crate::session::Session;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parent {
    /// It has not been looked for, or was not there.
    #[default]
    Missing,
    /// The account may not read it.
    Hidden,
    /// As it was at its child's place in the log. The job need not have it, or may have it as of another place.
    Known(Box<TableSchema>, Vec<Column>),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub rule: cascade::ForeignKey,
    /// Only for a key that acts, and points to another table.
    pub parent: Parent,
}

impl Parent {
    /// Keeps what decoding its rows and following its ALTERs needs.
    pub fn of(table_schema: &TableSchema) -> Self {
        let columns =
            table_schema.columns.iter().map(|column| Column { definition: None, has_default: false, ..column.clone() });
        let own_keys =
            table_schema.foreign_keys.iter().map(|key| ForeignKey { rule: key.rule.clone(), parent: Self::Missing });
        let kept = TableSchema {
            name: table_schema.name.clone(),
            indexes: table_schema.indexes.iter().filter(|index| index.unique && !index.ordered).cloned().collect(),
            database_collation: table_schema.database_collation.clone(),
            foreign_keys: own_keys.collect(),
            history: table_schema.history.clone(),
            ..TableSchema::default()
        };
        Self::Known(Box::new(kept), columns.collect())
    }

    pub fn read(session: &Session, name: &TableName) -> Result<Self> {
        match TableSchema::read(session, name) {
            Ok(Some(table_schema)) if table_schema.is_whole => Ok(Self::of(&table_schema)),
            Ok(None) => Ok(Self::Missing),
            Err(error) if error.class != ErrorClass::Config => Err(error),
            Ok(Some(_)) | Err(_) => Ok(Self::Hidden),
        }
    }

    pub fn table_schema(&self) -> Option<TableSchema> {
        let Self::Known(table_schema, columns) = self else { return None };
        Some(TableSchema { columns: columns.clone(), ..TableSchema::clone(table_schema) })
    }
}

impl ForeignKey {
    pub fn acts(&self) -> bool {
        self.rule.on_delete.is_some() || self.rule.on_update.is_some()
    }

    /// The key as the host is to know it. `is_copied` tells the columns that the job reads.
    pub fn reported(&self, child: &TableSchema, is_copied: impl Fn(&Column) -> bool) -> cascade::ForeignKey {
        let own = self.rule.columns.iter().filter_map(|name| child.column(name));
        let collations = own.filter_map(|column| Some((column.name.clone(), collation(column)?))).collect();
        let is_computed = |column: &&Column| {
            let text = if column.generated && is_copied(column) { column.definition.as_deref() } else { None };
            text.is_some_and(|text| self.rule.columns.iter().any(|name| ddl::mentions(text, name)))
        };
        let computed_column = child.columns.iter().find(is_computed).map(|column| column.name.clone());
        cascade::ForeignKey { collations, computed_column, ..self.rule.clone() }
    }
}

fn collation(column: &Column) -> Option<Collation> {
    let name = column.collation.clone().filter(|_| matches!(column.kind(), Ok(Kind::Char | Kind::Text)))?;
    let ignores_case = name.ends_with("_ci");
    let ignores_accents = name.contains("_ai_") || (ignores_case && !name.contains("_as_"));
    let pads = !name.contains("_0900_") && !name.contains("_nopad_");
    (ignores_case || ignores_accents || pads).then_some(Collation { name, ignores_case, ignores_accents, pads })
}

impl TableSchema {
    /// Looks for the parents that acting keys lack.
    pub fn find_parents(&mut self, mut find: impl FnMut(&TableName) -> Result<Parent>) -> Result<()> {
        for index in 0..self.foreign_keys.len() {
            let mut key = self.foreign_keys[index].clone();
            if key.rule.parent == self.name {
                // InnoDB refuses an update that would cascade within its table.
                key.rule.on_update = None;
                key.parent = Parent::Missing;
            } else if key.acts() && !matches!(key.parent, Parent::Known(..)) {
                key.parent = find(&key.rule.parent)?;
            }
            let parent = if key.rule.parent == self.name { Some(self.clone()) } else { key.parent.table_schema() };
            respell(&mut key.rule.columns, self);
            parent.inspect(|parent| respell(&mut key.rule.parent_columns, parent));
            self.foreign_keys[index] = key;
        }
        Ok(())
    }
}

/// A statement may name a column in any case.
fn respell(names: &mut [String], table_schema: &TableSchema) {
    for name in names {
        let column = table_schema.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
        column.inspect(|column| name.clone_from(&column.name));
    }
}
