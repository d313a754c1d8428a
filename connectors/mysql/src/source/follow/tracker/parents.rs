//! Keeps each foreign key's copy of its parent in step with the statements in the log.

use weir_sdk::{Result, TableName};

use super::{Shadow, Tracker};
use crate::catalog::Shape;
use crate::ddl::Alteration;
use crate::foreign_key::{ForeignKey, Parent};
use crate::source::config::SourceOptions;

impl Tracker<'_> {
    pub(super) fn find_parents(&self, shape: &mut Shape) -> Result<()> {
        shape.find_parents(|name| match self.find(name) {
            _ if !self.definer.options.applies_cascades() => Ok(Parent::Missing),
            Some(tracked) => Ok(Parent::of(&tracked.shape())),
            None => Parent::read(self.session, name),
        })
    }

    /// Changes each key that points to this table. Where `revise` fails, only the server knows the key.
    fn revise_keys(&mut self, parent: &TableName, revise: impl Fn(&mut ForeignKey) -> Result<()>) -> Result<()> {
        let points = |key: &ForeignKey| key.rule.parent == *parent;
        let shapes = self.captured.values().map(|captured| &captured.shape);
        let children = shapes.chain(self.stream.shadows.iter().map(|shadow| &shadow.shape));
        let children = children.filter(|shape| shape.name != *parent && shape.foreign_keys.iter().any(points));
        let mut names = Vec::from_iter(children.map(|shape| shape.name.clone()));
        names.sort();
        for name in names {
            let Some(mut child) = self.find(&name) else { continue };
            let before = child.shape.foreign_keys.clone();
            match child.shape.foreign_keys.iter_mut().filter(|key| points(key)).try_for_each(&revise) {
                Ok(()) if child.shape.foreign_keys == before && !before.iter().any(lacks_parent) => {}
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
            let Some(shape) = key.parent.shape() else { return Ok(()) };
            let altered = change(Alteration::new(shape, dialect)?)?;
            altered.rename_columns(&mut key.rule.parent_columns);
            key.parent = Parent::of(&altered.shape);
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
            if let Parent::Known(shape, _) = &mut key.parent {
                shape.rename(to);
            }
            Ok(())
        })
    }
}

fn lacks_parent(key: &ForeignKey) -> bool {
    key.acts() && key.parent == Parent::Missing
}

impl Shape {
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
        self.shape.rename(name);
        self
    }
}
