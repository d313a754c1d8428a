//! Works out the ALTER TABLE that follows a change in the source, as far as `schema_changes` allows.

use arrow_schema::Field;
use weir_database::landing::former_column;
use weir_sdk::sink::{SchemaChanges, Target};
use weir_sdk::{Error, Finding, Result, Table};

use super::config::Options;
use super::create::{Clause, Design};
use crate::catalog::Shape;
use crate::column::Column;
use crate::session::{quote, quote_all};

pub struct Evolution<'a> {
    pub target: &'a Target<Options>,
    pub previous: &'a Table,
    /// The table as it is in the target.
    pub shape: &'a Shape,
    pub server: &'a super::Server,
    /// Weir created it, and so keeps its order of columns and its indexes like the source's.
    pub is_mirror: bool,
    pub clauses: Vec<String>,
    pub findings: Vec<Finding>,
}

impl<'a> Evolution<'a> {
    fn design(&self, table: &'a Table) -> Design<'a> {
        Design::new(table, self.target.shared, self.server)
    }

    fn existing(&self, name: &str) -> Option<&'a Column> {
        self.shape.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase())
    }

    /// Other tables that land here may still need what this one gives up.
    fn follows_loss(&mut self, what: String) -> Result<bool> {
        let follows =
            SchemaChanges::follows_loss(self.target.options.schema_changes, &format!("in the source, {what}"))?
                && !self.target.shared;
        self.findings.extend(
            (!follows).then(|| {
                Finding::warning(format!("{}: in the source, {what}, which is not followed", self.shape.name))
            }),
        );
        Ok(follows)
    }

    fn allow_addition(&self, what: String) -> Result<()> {
        SchemaChanges::allow_addition(self.target.options.schema_changes, &format!("in the source, {what}"))
    }

    fn former(&self, field: &Field) -> Option<&'a Field> {
        former_column(self.previous, &self.target.table, field)
    }

    pub fn work_out(&mut self) -> Result<()> {
        let (table, previous) = (&self.target.table, self.previous);
        let kept: Vec<_> = table
            .columns()
            .iter()
            .filter_map(|field| self.former(field))
            .map(|former| former.name().as_str())
            .collect();
        let is_reordered =
            self.is_mirror && !previous.column_names().filter(|name| kept.contains(name)).eq(kept.iter().copied());
        for name in previous.column_names().filter(|name| !kept.contains(name)) {
            match (self.follows_loss(format!("column {name} was dropped"))?, self.existing(name)) {
                (true, Some(column)) => self.clauses.push(format!("DROP COLUMN {}", quote(&column.name))),
                _ => self.abandon(name),
            }
        }
        let mut place = " FIRST".to_owned();
        for field in table.columns() {
            let clause = self.column_clause(field, is_reordered)?;
            self.clauses.extend(clause.map(|clause| if self.is_mirror { clause + &place } else { clause }));
            place = format!(" AFTER {}", quote(field.name()));
        }
        self.follow_key()?;
        self.follow_counter();
        if self.is_mirror && self.target.copied {
            self.clauses.extend(self.design(table).dropped_indexes(&self.design(previous), self.shape));
        }
        Ok(())
    }

    /// So that, after a cut-over, no id of a row that the source has deleted is given out again.
    fn follow_counter(&mut self) {
        let has_counter = self.shape.columns.iter().any(|column| column.auto_increment);
        let next = self.design(&self.target.table).origin.next_id;
        let next = next.filter(|next| has_counter && *next > self.shape.next_id.unwrap_or(1));
        self.clauses.extend(next.map(|next| format!("AUTO_INCREMENT = {next}")));
    }

    /// A column that gets no more values must not demand any.
    fn abandon(&mut self, name: &str) {
        if let Some(column) = self
            .existing(name)
            .filter(|column| !(column.nullable || column.has_default || column.auto_increment || column.generated))
        {
            let collation =
                column.collation.as_ref().map(|collation| format!(" COLLATE {collation}")).unwrap_or_default();
            self.clauses.push(format!("MODIFY COLUMN {} {}{collation} NULL", quote(&column.name), column.column_type));
        }
    }

    fn column_clause(&mut self, field: &Field, is_reordered: bool) -> Result<Option<String>> {
        let (name, design) = (field.name(), self.design(&self.target.table));
        let addition =
            self.existing(name).is_none().then(|| format!("ADD COLUMN {}", design.column(field, Clause::Add)));
        let Some((former, existing)) =
            self.former(field).and_then(|former| Some((former, self.existing(former.name())?)))
        else {
            return self.allow_addition(format!("column {name} was added")).map(|()| addition);
        };
        let (old, new) = (self.design(self.previous).as_column(former), design.as_column(field));
        if former.name() != name && !self.follows_loss(format!("column {} was renamed to {name}", former.name()))? {
            self.abandon(former.name());
            return Ok(addition);
        }
        let is_retyped =
            (&old.column_type, &old.collation, old.nullable) != (&new.column_type, &new.collation, new.nullable);
        let what = format!("column {name} changed from {} to {}", old.summary(), new.summary());
        let follows = match (is_retyped, new.holds_all_of(&old)) {
            (false, _) => {
                former.name() != name
                    || is_reordered
                    || (self.is_mirror && old.definition != new.definition && new.holds_all_of(existing))
            }
            // The target's may be wider already.
            (true, true) => self.allow_addition(what).map(|()| former.name() != name || new.holds_all_of(existing))?,
            (true, false) => self.follows_loss(what)?,
        };
        Ok(follows.then(|| format!("CHANGE COLUMN {} {}", quote(&existing.name), design.column(field, Clause::Change))))
    }

    fn follow_key(&mut self) -> Result<()> {
        let table = &self.target.table;
        let former_key =
            table.key_indices().into_iter().map(|index| self.former(table.schema.field(index)).map(Field::name));
        let is_renamed = table.info.key != self.previous.info.key;
        if former_key.eq(self.previous.info.key.iter().map(Some)) && (!is_renamed || self.findings.is_empty()) {
            return Ok(());
        }
        if !self.follows_loss("its key changed".into())? {
            return Err(Error::config(
                "in the source, its key changed, and later rows can't land under the old one: set schema_changes = \"evolve\"",
            ));
        }
        self.clauses.extend(
            self.shape.indexes.iter().any(|index| index.name == "PRIMARY").then(|| "DROP PRIMARY KEY".to_owned()),
        );
        self.clauses
            .extend((!table.info.key.is_empty()).then(|| format!("ADD PRIMARY KEY ({})", quote_all(&table.info.key))));
        Ok(())
    }
}
