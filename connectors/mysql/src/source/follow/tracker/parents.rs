//! Keeps each foreign key's copy of its parent in step with the statements in the log.

use weir_sdk::{Result, TableName};

use super::{Shadow, Tracker};
use crate::catalog::TableSchema;
use crate::ddl::Alteration;
use crate::foreign_key::{ForeignKey, Parent};
use crate::source::config::SourceOptions;

impl Tracker<'_> {
    pub(super) fn find_parents(&self, table_schema: &mut TableSchema) -> Result<()> {
        table_schema.find_parents(|name| match self.find(name) {
            _ if !self.definer.options.applies_cascades() => Ok(Parent::Missing),
            Some(tracked) => Ok(Parent::of(&tracked.table_schema())),
            None => Parent::read(self.session, name),
        })
    }

    /// Changes each key that points to this table. Where `revise` fails, only the server knows the key.
    fn revise_keys(&mut self, parent: &TableName, revise: impl Fn(&mut ForeignKey) -> Result<()>) -> Result<()> {
        let points = |key: &ForeignKey| key.rule.parent == *parent;
        let shapes = self.captured.values().map(|captured| &captured.table_schema);
        let children = shapes.chain(self.stream.shadows.iter().map(|shadow| &shadow.table_schema));
        let children = children
            .filter(|table_schema| table_schema.name != *parent && table_schema.foreign_keys.iter().any(points));
        let mut names = Vec::from_iter(children.map(|table_schema| table_schema.name.clone()));
        names.sort();
        for name in names {
            let Some(mut child) = self.find(&name) else { continue };
            let before = child.table_schema.foreign_keys.clone();
            match child.table_schema.foreign_keys.iter_mut().filter(|key| points(key)).try_for_each(&revise) {
                Ok(()) if child.table_schema.foreign_keys == before && !before.iter().any(lacks_parent) => {}
                revised => self.put(&name, revised.ok().map(|()| child))?,
            }
        }
        Ok(())
    }

    pub(super) fn alter_parent(
        &mut self,
        name: &TableName,
        change: impl Fn(Alteration) -> Result<Alteration>,
    ) -> Result<()> {
        let dialect = self.dialect;
        self.revise_keys(name, |key| {
            let Some(table_schema) = key.parent.table_schema() else { return Ok(()) };
            let altered = change(Alteration::new(table_schema, dialect)?)?;
            altered.rename_columns(&mut key.rule.parent_columns);
            key.parent = Parent::of(&altered.table_schema);
            Ok(())
        })
    }

    /// For a table that is created or dropped, or altered in a way that is not followed.
    pub(super) fn replace_parent(&mut self, name: &TableName) -> Result<()> {
        self.revise_keys(name, |key| {
            key.parent = Parent::Missing;
            Ok(())
        })
    }

    /// Keys follow their parent to its new name.
    pub(super) fn rename_parent(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        self.revise_keys(from, |key| {
            key.rule.parent = to.clone();
            if let Parent::Known(table_schema, _) = &mut key.parent {
                table_schema.rename(to);
            }
            Ok(())
        })
    }
}

fn lacks_parent(key: &ForeignKey) -> bool {
    key.acts() && key.parent == Parent::Missing
}

impl TableSchema {
    /// The server renames the keys that it has named, too.
    pub(super) fn rename(&mut self, name: &TableName) {
        let old = std::mem::replace(&mut self.name, name.clone());
        for rule in self.foreign_keys.iter_mut().map(|key| &mut key.rule) {
            if let Some(number) = rule.name.strip_prefix(&format!("{}_ibfk_", old.table)) {
                rule.name = format!("{}_ibfk_{number}", name.table);
            }
            if rule.parent == old {
                rule.parent = name.clone();
            }
        }
    }
}

impl Shadow {
    pub(super) fn renamed(mut self, name: &TableName) -> Self {
        self.table_schema.rename(name);
        self
    }
}
