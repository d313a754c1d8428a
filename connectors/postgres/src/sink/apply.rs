//! Carries out a planned change, in one transaction with its number.

use twox_hash::XxHash64;
use weir_database::OWN_PREFIX;
use weir_database::landing::Undo;
use weir_sdk::builder::ColumnBuilder;
use weir_sdk::cascade::ForeignKey;
use weir_sdk::cell::Cells;
use weir_sdk::sink::Target;
use weir_sdk::value::{Raw, ValueParser};
use weir_sdk::{ChangeKind, Error, Result, Table, TableName};

use super::config::Options;
use super::encode::encode;
use super::evolve::Alteration;
use super::fence::{Fence, Slot};
use super::landing::{Landing, match_column, match_columns, relation};
use super::types::{column_type, is_wider};
use crate::catalog::{Kind, Shape};
use crate::loose;
use crate::session::{Session, literal, quote, quote_all, quote_table};

/// In a transaction. Its lock keeps two jobs from creating the same thing at once, which IF NOT EXISTS does not.
pub fn create_schema(session: &mut Session, name: &str) -> Result<()> {
    session.select_any("SELECT pg_advisory_xact_lock(hashtext('weir ' || $1::text))", &[name])?;
    // Even IF NOT EXISTS needs the privilege.
    if session.select_one("SELECT 1 FROM pg_namespace WHERE nspname = $1::text", &[name])?.is_none() {
        session.run(&format!("CREATE SCHEMA {}", quote(name)))?;
    }
    Ok(())
}

pub fn shape(session: &mut Session, name: &TableName) -> Result<Shape> {
    Shape::read(session, name)?
        .ok_or_else(|| Error::config("the table is gone from the target: start over with --fresh"))
}

/// For rows that are deleted though the source has not deleted them.
pub fn check_cascade(shape: &Shape) -> Result<()> {
    let refusal = |other| {
        Error::config(format!("removing its rows would cascade to {other}: drop that table's foreign key for the load"))
    };
    shape.cascades_to.as_ref().map(refusal).map_or(Ok(()), Err)
}

pub fn apply(
    session: &mut Session,
    fence: &Fence,
    kind: ChangeKind,
    target: &Target<Options>,
    landing: &Landing,
) -> Result<()> {
    fence.begin(session)?;
    if fence.recorded(session, Slot::Table(target.id))? < Some(landing.change) {
        Applying { session, target, landing }.change(kind)?;
        fence.record(session, Slot::Table(target.id), landing.change)?;
    }
    Ok(session.run("COMMIT")?)
}

struct Applying<'a> {
    session: &'a mut Session,
    target: &'a Target<Options>,
    landing: &'a Landing,
}

impl Applying<'_> {
    /// Prepared, so that it can only be one statement.
    fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.session.execute(sql)?)
    }

    fn change(&mut self, kind: ChangeKind) -> Result<()> {
        let (landing, table) = (self.landing, quote_table(&self.landing.table));
        if landing.is_dropped {
            return self.execute(&format!("DROP TABLE IF EXISTS {table}"));
        }
        if !(kind == ChangeKind::Define && self.create()?) {
            landing.destroys.then(|| self.remove_rows(kind)).transpose()?;
            self.alter(&landing.table)?;
        }
        if landing.is_created && (landing.was_copied || self.target.copied) {
            self.index_foreign_keys()?;
        }
        let Undo::Staging(staging) = &landing.undo else { return Ok(()) };
        match (kind, Shape::read(self.session, staging)?.is_some()) {
            (ChangeKind::Copied, true) => self.move_staged(staging),
            (_, false) if landing.was_copied => Ok(()),
            (ChangeKind::Define, true) if landing.change > 1 => self.alter(staging),
            _ => {
                let staging = quote_table(staging);
                self.execute(&format!("DROP TABLE IF EXISTS {staging}"))?;
                self.execute(&format!("CREATE TABLE {staging} (LIKE {table} INCLUDING ALL)"))
            }
        }
    }

    /// Without an index, each cascade would read the whole table.
    fn index_foreign_keys(&mut self) -> Result<()> {
        let table = &self.target.table;
        let is_needed = |key: &&ForeignKey| {
            let is_there = key.columns.iter().all(|name| table.schema.index_of(name).is_ok());
            key.on_delete.is_some()
                && is_there
                && !(table.info.key.starts_with(&key.columns) && key.collations.is_empty())
        };
        for key in table.info.foreign_keys.iter().filter(is_needed) {
            let part =
                |name: &String| if key.collation(name).is_some() { loose::expression(name) } else { quote(name) };
            let place = format!(
                "{} ({})",
                quote_table(&self.landing.table),
                Vec::from_iter(key.columns.iter().map(part)).join(", ")
            );
            let name = format!("{OWN_PREFIX}{:016x}", XxHash64::oneshot(0, place.as_bytes()));
            let index = quote_table(&TableName::new(&self.landing.table.database, &name));
            // Even IF NOT EXISTS would lock the table.
            if self.session.select_one("SELECT 1 WHERE to_regclass($1) IS NULL", &[&index])?.is_some() {
                self.execute(&format!("CREATE INDEX {name} ON {place}"))?;
            }
        }
        Ok(())
    }

    /// False if it is there.
    fn create(&mut self) -> Result<bool> {
        let (table, name) = (&self.target.table, &self.landing.table);
        if Shape::read(self.session, name)?.is_some() {
            return Ok(false);
        }
        // Only a first definition adds every column.
        let adds = self.landing.alterations.iter().filter(|alteration| matches!(alteration, Alteration::Add { .. }));
        if adds.count() < table.columns().len() {
            return shape(self.session, name).map(|_| false);
        }
        create_schema(self.session, &name.database)?;
        let mut parts = Vec::from_iter(
            table.columns().iter().map(|field| format!("{} {}", quote(field.name()), column_type(field))),
        );
        parts.extend((!table.info.key.is_empty()).then(|| format!("PRIMARY KEY ({})", quote_all(&table.info.key))));
        self.execute(&format!("CREATE TABLE IF NOT EXISTS {} ({})", quote_table(name), parts.join(", "))).map(|()| true)
    }

    /// An overwrite takes all rows. Any other change leaves those of the other tables that a route sends here.
    fn remove_rows(&mut self, kind: ChangeKind) -> Result<()> {
        let shape = shape(self.session, &self.landing.table)?;
        let table = relation(&self.target.table, &self.landing.table, &shape);
        let condition = match self.target.origin.as_ref().filter(|_| kind != ChangeKind::Define) {
            Some((column, value)) => format!("{} = {}", quote(column), literal(value)),
            None => match self.session.run(&format!("SAVEPOINT emptying; TRUNCATE {table}")) {
                // It needs a privilege of its own, and no foreign key that points here.
                Err(failure) if ["42501", "0A000"].contains(&failure.state.as_str()) => {
                    self.session.run("ROLLBACK TO emptying").map(|()| "true".to_owned())?
                }
                other => return Ok(other?),
            },
        };
        check_cascade(&shape).and_then(|()| self.execute(&format!("DELETE FROM {table} WHERE {condition}")))
    }

    fn move_staged(&mut self, staging: &TableName) -> Result<()> {
        let shape = shape(self.session, staging)?;
        let filled =
            match_columns(&self.target.table, &shape).into_iter().flatten().filter(|column| !column.is_generated);
        let (columns, table, staging) =
            (quote_all(filled.map(|column| &column.name)), quote_table(&self.landing.table), quote_table(staging));
        self.execute(&format!(
            "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {staging}"
        ))?;
        self.execute(&format!("DROP TABLE {staging}"))
    }

    fn alter(&mut self, name: &TableName) -> Result<()> {
        if self.landing.alterations.is_empty() {
            return Ok(());
        }
        let (table, mut known) = (&self.target.table, shape(self.session, name)?);
        let (renames, others): (Vec<_>, Vec<_>) =
            self.landing.alterations.iter().partition(|one| matches!(one, Alteration::Rename { .. }));
        let (drops, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|one| matches!(one, Alteration::Drop(_)));
        // Two columns may swap their names, so each goes by a third.
        let detour = |number: usize| format!("_weir_renamed_{number}");
        let (mut away, mut back) = (Vec::new(), Vec::new());
        for (number, rename) in renames.into_iter().enumerate() {
            let Alteration::Rename { from, to } = rename else { continue };
            away.push(Alteration::Rename { from: from.clone(), to: detour(number) });
            back.push(Alteration::Rename { from: detour(number), to: to.clone() });
        }
        for alteration in drops.into_iter().chain(&away).chain(&back).chain(others) {
            let clauses = self.clauses(table, name, &known, alteration)?;
            clauses
                .iter()
                .try_for_each(|clause| self.execute(&format!("ALTER TABLE {} {clause}", quote_table(name))))?;
            if !clauses.is_empty() {
                known = shape(self.session, name)?;
            }
        }
        Ok(())
    }

    fn clauses(
        &mut self,
        table: &Table,
        place: &TableName,
        shape: &Shape,
        alteration: &Alteration,
    ) -> Result<Vec<String>> {
        let own = |name: &String| shape.column(name).map(|column| (column, quote(&column.name)));
        Ok(match alteration {
            Alteration::Drop(name) => Vec::from_iter(own(name).map(|(_, name)| format!("DROP COLUMN {name}"))),
            Alteration::Loosen(name) => {
                let is_in_key =
                    |name: &String| shape.unique_indexes().next().is_some_and(|key| key.columns.contains(name));
                let required = own(name).filter(|(column, _)| !column.is_nullable && !is_in_key(&column.name));
                Vec::from_iter(required.map(|(_, name)| format!("ALTER COLUMN {name} DROP NOT NULL")))
            }
            Alteration::Rename { from, to } => {
                Vec::from_iter(own(from).map(|(_, from)| format!("RENAME COLUMN {from} TO {}", quote(to))))
            }
            Alteration::Add { name, .. } if match_column(table, shape, name).is_some() => Vec::new(),
            Alteration::Add { name, type_name, fill: None } => vec![format!("ADD COLUMN {} {type_name}", quote(name))],
            Alteration::Add { name, type_name, fill: Some(fill) } => {
                let (fill, name) = (literal(&fill_text(table, name, type_name, fill)?), quote(name));
                // The rows of other tables that land here need it until they have the column too.
                let ends = (!self.target.shared).then(|| format!("ALTER COLUMN {name} DROP DEFAULT"));
                [format!("ADD COLUMN {name} {type_name} DEFAULT {fill}")].into_iter().chain(ends).collect()
            }
            Alteration::Retype { name, type_name, is_forced } => {
                let column = own(name).filter(|(column, _)| *is_forced || is_wider(type_name, &column.type_name));
                let through = if *is_forced { "::text" } else { "" };
                Vec::from_iter(column.map(|(column, name)| match column.kind {
                    Kind::Bytes => {
                        format!("ALTER COLUMN {name} TYPE {type_name} USING convert_from({name}, 'UTF8')::{type_name}")
                    }
                    _ if type_name == "bytea" => {
                        format!("ALTER COLUMN {name} TYPE bytea USING convert_to({name}::text, 'UTF8')")
                    }
                    _ => format!("ALTER COLUMN {name} TYPE {type_name} USING {name}{through}::{type_name}"),
                }))
            }
            Alteration::Key(key) => {
                let sql = "SELECT conname FROM pg_constraint WHERE conrelid = $1::text::regclass AND contype = 'p'";
                let old = self
                    .session
                    .select_one(sql, &[&quote_table(place)])?
                    .map(|old| format!("DROP CONSTRAINT {}", quote(&old)));
                let old_columns = shape
                    .unique_indexes()
                    .next()
                    .filter(|_| old.is_some())
                    .into_iter()
                    .flat_map(|index| &index.columns);
                let loosened =
                    Vec::from_iter(old_columns.map(|name| format!("ALTER COLUMN {} DROP NOT NULL", quote(name))));
                old.into_iter()
                    .chain(loosened)
                    .chain((!key.is_empty()).then(|| format!("ADD PRIMARY KEY ({})", quote_all(key))))
                    .collect()
            }
        })
    }
}

/// A new column's value in earlier rows, from Weir's text form into the server's.
fn fill_text(table: &Table, name: &str, type_name: &str, fill: &str) -> Result<String> {
    let field = table.schema.field_with_name(name)?;
    let refusal = |cause: &str| {
        Error::config(format!("the earlier rows can't take the default of the new column {name}: {cause}"))
    };
    let (mut column, mut text) = (ColumnBuilder::new(field.data_type(), 1)?, Vec::new());
    ValueParser::new(field).push(&Raw::Untyped(fill), &mut column).map_err(|cause| refusal(&cause))?;
    let kind = if type_name == "bytea" { Kind::Bytes } else { Kind::Other };
    encode(Cells::new(field, &column.finish()?).get(0), kind, &mut text).map_err(refusal)?;
    crate::wire::utf8(&text)
}
