//! Finds the tables that a job names.

use std::collections::{BTreeSet, HashMap};

use weir_database::matches;
use weir_sdk::{Error, ErrorClass, Finding, Pattern, Result, Table, TableName};

use super::definition::{Definer, shape_of};
use super::order::Part;
use super::scan::{READING, Reading, Scan, derived_table};
use crate::catalog::{Shape, foreign_keys};
use crate::column::Column;
use crate::foreign_key::Parent;
use crate::session::{DENIED, MISSING, REBUILT, Session, quote, quote_table};
use crate::{SYSTEM, ddl};

const MOST_ERRORS_SHOWN: usize = 20;

pub struct Discovery<'a> {
    session: &'a Session,
    definer: &'a Definer<'a>,
    /// The definitions in the checkpoint.
    known: HashMap<TableName, Table>,
    server: String,
    /// Each database, with its collation.
    databases: Vec<Vec<String>>,
    parents: HashMap<TableName, Parent>,
    pub findings: Vec<Finding>,
}

/// Each base table's definition, if it exists.
pub type Described = Vec<(TableName, Option<Table>)>;

pub fn describe_now<'a>(
    session: &Session,
    definer: &Definer,
    names: impl Iterator<Item = &'a TableName>,
) -> Result<Described> {
    let mut discovery = Discovery::new(session, definer, Vec::new())?;
    names.map(|name| Ok((name.clone(), discovery.table(name, false)?))).collect()
}

/// Whether a copy failed because its table is gone, or no longer has this definition. False if the server can't say.
pub fn has_changed(session: &Session, definer: &Definer, table: &Table) -> bool {
    let describe = || describe_now(session, definer, [table.name()].into_iter());
    let trial = || session.show(&format!("SELECT 1 FROM {} LIMIT 1", quote_table(table.name())));
    // Definitions are compared as UTC shows them.
    definer.options.follows_log()
        && session.run(&crate::zone::statement(crate::zone::UTC)).is_ok()
        && (trial().is_err_and(|failure| failure.code == REBUILT)
            || describe().is_ok_and(|now| now[0].1.as_ref() != Some(table)))
}

impl<'a> Discovery<'a> {
    pub fn new(session: &'a Session, definer: &'a Definer<'a>, known: Vec<Table>) -> Result<Self> {
        definer.options.find_zone(session)?;
        let databases =
            session.select("SELECT SCHEMA_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA", &[])?;
        let known = known.into_iter().map(|table| (table.name().clone(), table)).collect();
        let (server, (parents, findings)) = (session.server_identity()?, Default::default());
        Ok(Self { session, definer, known, server, databases, parents, findings })
    }

    fn find_parents(&mut self, shape: &mut Shape) -> Result<()> {
        shape.find_parents(|name| match self.parents.get(name) {
            _ if !self.definer.options.applies_cascades() => Ok(Parent::Missing),
            Some(parent) => Ok(parent.clone()),
            None => {
                Parent::read(self.session, name).inspect(|parent| _ = self.parents.insert(name.clone(), parent.clone()))
            }
        })
    }

    /// Fits the foreign keys of stored definitions to today's options and grants. Definitions that `lack` them take the server's.
    pub fn revise_foreign_keys(&mut self, tables: &mut [Table], lack: bool) -> Result<()> {
        let listed = if lack { foreign_keys(self.session, tables)? } else { Vec::new() };
        let lacking = BTreeSet::from_iter(listed.into_iter().map(|(name, _)| name.clone()));
        let mut revise = |table: &mut Table| {
            let mut shape = shape_of(table)?;
            if shape.foreign_keys.is_empty() && lacking.contains(&shape.name) {
                shape.foreign_keys = Shape::read(self.session, &shape.name)?.unwrap_or_default().foreign_keys;
            }
            if !shape.foreign_keys.is_empty() {
                self.find_parents(&mut shape)?;
                *table = self.definer.redefine(table, &shape)?;
            }
            Ok(())
        };
        let refusals = tables.iter_mut().filter_map(|table| Some(Error::within(revise(table).err()?, table.name())));
        Error::all(refusals.take(MOST_ERRORS_SHOWN))
    }

    /// The databases of which a glob may match more tables than the account can see.
    pub fn seen_in_part(&self, tables: &[Table]) -> Vec<String> {
        let patterns = if self.definer.options.query.is_some() { Vec::new() } else { self.definer.patterns() };
        let is_globbed = |name: &&TableName| {
            let globs = patterns.iter().filter(|pattern| pattern.parts().table.contains(['*', '?', '[']));
            globs.into_iter().any(|pattern| self.definer.pattern_takes(pattern, name, false))
        };
        let databases =
            BTreeSet::from_iter(tables.iter().map(Table::name).filter(is_globbed).map(|name| &name.database));
        // The privilege is tested before the table is looked for.
        let is_limited = |database: &&String| {
            let trial = self.session.show(&format!("SELECT 1 FROM {}.`_weir_no such table`", quote(database)));
            trial.is_err_and(|failure| DENIED.contains(&failure.code))
        };
        databases.into_iter().filter(is_limited).cloned().collect()
    }

    /// `is_settled` tells the tables whose stored definition stands, since the log keeps it up to date.
    pub fn tables(&mut self, is_settled: impl Fn(&Table) -> bool) -> Result<Vec<Table>> {
        if let Some(query) = &self.definer.options.query {
            return Ok(vec![self.query_table(query).map_err(|error| error.within("query"))?]);
        }
        if self.definer.options.table.is_some() {
            return Err(Error::config(
                "`table` names the result of a `query`: to read a table, write tables = [\"db.name\"]",
            ));
        }
        let names = self.names()?;
        let mut tables: Vec<_> = self
            .known
            .values()
            .filter(|table| is_settled(table) && self.definer.takes(table.name()))
            .cloned()
            .collect();
        let (settled, mut errors): (BTreeSet<_>, _) =
            (tables.iter().map(|table| table.name().clone()).collect(), Vec::new());
        for (name, is_view) in names.iter().filter(|(name, _)| !settled.contains(name)) {
            match self.table(name, *is_view) {
                Err(error) if error.class == ErrorClass::Config && errors.len() < MOST_ERRORS_SHOWN => {
                    errors.push(error)
                }
                // An earlier fault may have cost the connection.
                Err(_) if !errors.is_empty() => break,
                other => tables.push(other?.ok_or_else(|| Error::transient(format!("{name} was dropped just now")))?),
            }
        }
        tables.sort_by(|a, b| a.name().cmp(b.name()));
        Error::all(errors).map(|()| tables)
    }

    fn table(&mut self, name: &TableName, is_view: bool) -> Result<Option<Table>> {
        let database_collation = self.databases.iter().find(|row| row[0] == name.database).map(|row| row[1].clone());
        let shape = Shape::read(self.session, name)
            .map(|shape| shape.map(|shape| Shape { server: self.server.clone(), database_collation, ..shape }));
        shape
            .and_then(|shape| shape.map(|shape| self.describe(shape, is_view)).transpose())
            .map_err(|error| error.within(name))
    }

    /// Each table to read, and whether it is a view.
    fn names(&self) -> Result<Vec<(TableName, bool)>> {
        let (Definer { options, database, .. }, patterns) = (*self.definer, self.definer.patterns());
        if patterns.is_empty() {
            return Err(Error::config("name what to read: tables = [\"db.*\"], or a `query`"));
        }
        let listed = self.list(&patterns)?;
        let takes = |pattern: &Pattern, (name, is_view): &(TableName, bool)| {
            self.definer.pattern_takes(pattern, name, *is_view)
        };
        let unmatched = |key: &str, pattern: &Pattern| {
            let advice = match database {
                None if pattern.parts().database.is_empty() => "write it as DATABASE.TABLE",
                _ => "check its spelling and case, and that the user has SELECT on it",
            };
            Error::config(format!("{key}: \"{pattern}\" matches no table: {advice}"))
        };
        // A followed table may be gone, with the log still to tell of it.
        let is_pardoned = options.follows_log() && !self.known.is_empty();
        let missing =
            patterns.iter().filter(|pattern| !is_pardoned && !listed.iter().any(|table| takes(pattern, table)));
        let mut errors: Vec<_> = missing.map(|pattern| unmatched("tables", pattern)).collect();
        if self.known.is_empty() && errors.is_empty() {
            let overridden =
                options.overrides.iter().flat_map(|entry| &entry.tables).map(|pattern| ("override", pattern));
            let others = options.exclude.iter().map(|pattern| ("exclude", pattern)).chain(overridden);
            let idle = others.filter(|(_, pattern)| !listed.iter().any(|(name, _)| matches(pattern, name, database)));
            errors.extend(idle.map(|(key, pattern)| unmatched(key, pattern)));
        }
        Error::all(errors)?;
        let is_taken = |table: &(TableName, bool)| {
            patterns.iter().any(|pattern| takes(pattern, table)) && !self.definer.is_excluded(&table.0)
        };
        let taken: Vec<_> = listed.into_iter().filter(is_taken).collect();
        if taken.is_empty() && !is_pardoned {
            Err(Error::config("`exclude` leaves no table to read"))
        } else {
            Ok(taken.into_iter().filter(|(name, _)| options.is_in_share(name)).collect())
        }
    }

    fn list(&self, patterns: &[Pattern]) -> Result<Vec<(TableName, bool)>> {
        let database_of = |pattern| match Pattern::parts(pattern).database.as_str() {
            "" => self.definer.database,
            glob if glob.contains(['*', '?', '[']) || Pattern::parts(pattern).table.contains('.') => None,
            name => Some(name),
        };
        let databases =
            patterns.iter().map(database_of).collect::<Option<BTreeSet<_>>>().map(Vec::from_iter).unwrap_or_default();
        let only = if databases.is_empty() {
            String::new()
        } else {
            format!(" WHERE TABLE_SCHEMA IN ({})", vec!["?"; databases.len()].join(", "))
        };
        let rows = self.session.select(
            &format!("SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES{only}"),
            &databases,
        )?;
        Ok(rows
            .iter()
            .map(|row| (TableName::new(&row[0], &row[1]), row[2].contains("VIEW") || row[2] == "SEQUENCE"))
            .collect())
    }

    fn query_table(&mut self, query: &str) -> Result<Table> {
        let Definer { options, database, .. } = *self.definer;
        if options.tables.is_some() {
            return Err(Error::config(
                "it takes the place of `tables`: keep one of them, and name the result with `table`",
            ));
        }
        let described = self.session.describe(&format!("SELECT * FROM {}", derived_table(query)))?;
        let mut name = TableName::parse(options.table.as_deref().unwrap_or("query"));
        if name.database.is_empty() {
            name.database = database.unwrap_or_default().to_owned();
        }
        self.describe(
            Shape {
                name,
                server: self.server.clone(),
                reads: self.tables_in(query, database.unwrap_or_default())?,
                columns: described.iter().map(Column::of_result).collect(),
                ..Shape::default()
            },
            true,
        )
    }

    /// The tables that a query may read, also through the views whose text the user may see.
    fn tables_in(&self, query: &str, database: &str) -> Result<Vec<TableName>> {
        let (mut found, mut unvisited) = (BTreeSet::new(), ddl::names_in(query, database));
        let sql = "SELECT VIEW_DEFINITION FROM information_schema.TABLES LEFT JOIN information_schema.VIEWS USING (TABLE_SCHEMA, TABLE_NAME) \
                   WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        while let Some(name) = unvisited.pop_first() {
            let is_possible =
                self.databases.iter().any(|row| row[0] == name.database) && name.table.chars().all(|c| c <= '\u{ffff}');
            if is_possible
                && !found.contains(&name)
                && let Some(view) = self.session.select_one(sql, &[&name.database, &name.table])?
            {
                unvisited.extend(ddl::names_in(&view, &name.database));
                found.insert(name);
            }
        }
        Ok(found.into_iter().collect())
    }

    fn describe(&mut self, mut shape: Shape, is_view: bool) -> Result<Table> {
        if is_view && self.definer.options.query.is_none() {
            shape.reads = self.tables_in(&quote_table(&shape.name), "")?;
        }
        let options = self.definer.options;
        shape.columns.iter_mut().for_each(|column| column.nullable |= is_view);
        if options.follows_log() {
            self.find_parents(&mut shape)?;
        } else {
            (shape.foreign_keys, shape.ignores_foreign_keys, shape.history) = Default::default();
        }
        let known = self.known.get(&shape.name).filter(|_| !options.follows_log());
        // It grows with each insert, which is no change of the definition.
        shape.next_id = known
            .map_or(shape.next_id, |known| known.native::<Shape>(SYSTEM)?.next_id)
            .filter(|_| !options.follows_log());
        let table = self.definer.define(&shape, is_view, known, &mut self.findings)?;
        // Stored ranges mean nothing under another key or order.
        let places = |table: &Table| {
            table.native::<Reading>(READING)?.order.map(|order| order.parts.iter().map(Part::place).collect::<Vec<_>>())
        };
        if known.is_some_and(|known| places(known) != places(&table)) {
            return Err(Error::config("its key has changed since the checkpoint: start over with --fresh"));
        }
        let trial = Scan::new(options, table.clone(), false, false)?.select(&[], None);
        // Only running it shows a placeholder in the user's SQL.
        let tried = if trial.contains(['?', ':']) {
            self.session.query(&format!("{trial} LIMIT 0"), &[])
        } else {
            self.session.describe(&trial)
        };
        match tried {
            Err(failure) if DENIED.contains(&failure.code) => {
                Err(Error::config(format!("{}: the user needs SELECT on it", failure.error)))
            }
            // It was altered just now, which the next description shows.
            Err(failure) if options.follows_log() && MISSING.contains(&failure.code) => Ok(table),
            other => Ok(other.map(|_| table)?),
        }
    }
}
