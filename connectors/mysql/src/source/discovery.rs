//! Finds the tables that a job names, and how each can be read.

use std::collections::{BTreeSet, HashMap};

use weir_sdk::{ColumnMetadata, Error, ErrorClass, Finding, Pattern, Result, Table, TableInfo, TableName};

use super::config::{Mode, Options, TableOptions, ZeroDates, matches};
use super::order::{Order, Part};
use super::scan::{READING, Reading, Scan};
use super::window::Cursor;
use crate::catalog::Shape;
use crate::column::Column;
use crate::session::{DENIED, Session};
use crate::{OWN_PREFIX, SYSTEM};

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];
const MOST_ERRORS_SHOWN: usize = 20;

pub struct Discovery<'a> {
    pub session: &'a Session,
    pub options: &'a Options,
    pub database: Option<&'a str>,
    pub paced: bool,
    /// The definitions in the checkpoint.
    pub known: HashMap<TableName, Table>,
    pub findings: Vec<Finding>,
}

impl Discovery<'_> {
    pub fn tables(&mut self) -> Result<Vec<Table>> {
        if let Some(query) = &self.options.query {
            return Ok(vec![self.query_table(query).map_err(|error| error.within("query"))?]);
        }
        if self.options.table.is_some() {
            return Err(Error::config(
                "`table` names the result of a `query`: to read a table, write tables = [\"db.name\"]",
            ));
        }
        let server = self.session.server_identity()?;
        let collations =
            self.session.select("SELECT SCHEMA_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA", &[])?;
        let (mut tables, mut errors) = (Vec::new(), Vec::new());
        for (name, is_view) in self.names()? {
            let database_collation = collations.iter().find(|row| row[0] == name.database).map(|row| row[1].clone());
            let described = Shape::read(self.session, &name).and_then(|shape| {
                let shape = shape.ok_or_else(|| Error::transient("it was dropped just now"))?;
                self.describe(Shape { server: server.clone(), database_collation, ..shape }, is_view)
            });
            match described.map_err(|error| error.within(&name)) {
                Err(error) if error.class == ErrorClass::Config && errors.len() < MOST_ERRORS_SHOWN => {
                    errors.push(error)
                }
                other => tables.push(other?),
            }
        }
        Error::all(errors).map(|()| tables)
    }

    /// Each table to read, and whether it is a view.
    fn names(&self) -> Result<Vec<(TableName, bool)>> {
        let all_of_database = self.database.map(|_| vec![Pattern::from("*".to_owned())]);
        let patterns = self.options.tables.clone().or(all_of_database).filter(|patterns| !patterns.is_empty());
        let patterns = patterns.ok_or_else(|| Error::config("name what to read: tables = [\"db.*\"], or a `query`"))?;
        let listed = self.list(&patterns)?;
        let takes = |pattern: &Pattern, (name, is_view): &(TableName, bool)| {
            let parts = pattern.parts();
            let names_database = parts.database == name.database || self.database == Some(&name.database);
            let is_named = names_database && parts.table == name.table;
            let is_ordinary = !is_view && !name.table.starts_with(OWN_PREFIX);
            let is_open = names_database || !SYSTEM_DATABASES.contains(&name.database.as_str());
            matches(pattern, name, self.database) && (is_named || pattern.names(name) || (is_ordinary && is_open))
        };
        let unmatched = |key: &str, pattern: &Pattern| {
            let advice = match self.database {
                None if pattern.parts().database.is_empty() => "write it as DATABASE.TABLE",
                _ => "check its spelling and case, and that the user has SELECT on it",
            };
            Error::config(format!("{key}: \"{pattern}\" matches no table: {advice}"))
        };
        let missing = patterns.iter().filter(|pattern| !listed.iter().any(|table| takes(pattern, table)));
        let mut errors: Vec<_> = missing.map(|pattern| unmatched("tables", pattern)).collect();
        let mut taken: Vec<_> =
            listed.iter().filter(|table| patterns.iter().any(|pattern| takes(pattern, table))).cloned().collect();
        if self.known.is_empty() && errors.is_empty() {
            let overridden =
                self.options.overrides.iter().flat_map(|entry| &entry.tables).map(|pattern| ("override", pattern));
            let others = self.options.exclude.iter().map(|pattern| ("exclude", pattern)).chain(overridden);
            let idle =
                others.filter(|(_, pattern)| !listed.iter().any(|(name, _)| matches(pattern, name, self.database)));
            errors.extend(idle.map(|(key, pattern)| unmatched(key, pattern)));
        }
        Error::all(errors)?;
        taken.retain(|(name, _)| !self.options.exclude.iter().any(|pattern| matches(pattern, name, self.database)));
        if taken.is_empty() { Err(Error::config("`exclude` leaves no table to read")) } else { Ok(taken) }
    }

    fn list(&self, patterns: &[Pattern]) -> Result<Vec<(TableName, bool)>> {
        let database_of = |pattern| match Pattern::parts(pattern).database.as_str() {
            "" => self.database,
            glob if glob.contains(['*', '?', '[']) => None,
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
        let mut listed: Vec<_> = rows
            .iter()
            .map(|row| (TableName::new(&row[0], &row[1]), row[2].contains("VIEW") || row[2] == "SEQUENCE"))
            .collect();
        listed.sort();
        Ok(listed)
    }

    fn query_table(&mut self, query: &str) -> Result<Table> {
        if self.options.tables.is_some() {
            return Err(Error::config(
                "it takes the place of `tables`: keep one of them, and name the result with `table`",
            ));
        }
        let described = self.session.describe(&format!("SELECT * FROM {}", super::scan::derived_table(query)))?;
        let mut name = TableName::parse(self.options.table.as_deref().unwrap_or("query"));
        if name.database.is_empty() {
            name.database = self.database.unwrap_or_default().to_owned();
        }
        self.describe(
            Shape { name, columns: described.iter().map(Column::of_result).collect(), ..Shape::default() },
            true,
        )
    }

    fn describe(&mut self, mut shape: Shape, is_view: bool) -> Result<Table> {
        let options = self.options.for_table(&shape.name, self.database);
        if !shape.is_whole && !is_view && options.columns.is_none() {
            return Err(Error::config(
                "the user may read only some of its columns: grant SELECT on the table, or list them in `columns`",
            ));
        }
        shape.columns.iter_mut().for_each(|column| column.nullable |= is_view);
        let columns = match &options.columns {
            Some(names) => names.iter().map(|name| find(&shape, "columns", name)).collect::<Result<Vec<_>>>()?,
            None => shape.columns.iter().collect(),
        };
        let reading = self.reading(&shape, &options)?;
        let key = self.key(&shape, &options, &columns)?;
        let is_one_query = reading.order.is_none() && reading.cursor.is_none();
        let restarts = match self.known.get(&shape.name) {
            // Its splits were made for that, whatever the throttle is now.
            Some(known) => known.info.restarts,
            None => is_one_query && (reading.split_by.is_none() || self.paced),
        };
        let native =
            [(SYSTEM.to_owned(), serde_json::to_value(&shape)?), (READING.to_owned(), serde_json::to_value(&reading)?)];
        let repeats = !key.is_empty() && (reading.cursor.is_some() || options.key.is_some());
        let info = TableInfo {
            name: shape.name.clone(),
            key,
            repeats,
            changes: false,
            restarts,
            native: native.into_iter().collect(),
        };
        let field = |column: &Column| {
            Ok(match (column.kind()?.has_date(), options.zero_dates.unwrap_or_default()) {
                (true, ZeroDates::Keep) => column.field()?.with_zero_dates(),
                (true, ZeroDates::Null) if !info.key.contains(&column.name) => column.field()?.with_nullable(true),
                _ => column.field()?,
            })
        };
        let fields = columns.into_iter().map(field).collect::<Result<Vec<_>>>()?;
        let table = Table::new(info, fields)?;
        self.check_known(&table, &reading)?;
        let trial = Scan::new(self.options, self.database, table.clone(), false, false)?.select(&[], None);
        match self.session.describe(&trial) {
            Err(failure) if DENIED.contains(&failure.code) => {
                Err(Error::config(format!("{}: the user needs SELECT on it", failure.error)))
            }
            other => Ok(other.map(|_| table)?),
        }
    }

    /// Stored ranges mean nothing under another key or order.
    fn check_known(&self, table: &Table, reading: &Reading) -> Result<()> {
        let places = |reading: &Reading| {
            reading.order.iter().flat_map(|order| &order.parts).map(Part::place).collect::<Vec<_>>()
        };
        match self.known.get(table.name()).and_then(|known| known.native::<Reading>(READING)) {
            Some(known) if places(&known) != places(reading) => {
                Err(Error::config("its key has changed since the checkpoint: start over with --fresh"))
            }
            _ => Ok(()),
        }
    }

    fn key(&mut self, shape: &Shape, options: &TableOptions, copied: &[&Column]) -> Result<Vec<String>> {
        let is_copied = |name: &String| copied.iter().any(|column| column.name == *name);
        if let Some(names) = &options.key {
            return names.iter().map(|name| Ok(find(shape, "key", name)?.name.clone())).collect();
        }
        let key: Vec<String> = shape.key().into_iter().flat_map(|index| index.columns()).map(str::to_owned).collect();
        if key.iter().all(is_copied) {
            return Ok(key);
        }
        self.findings.push(Finding::warning(format!(
            "{}: `columns` leaves out part of its key, so the copy has no key",
            shape.name
        )));
        Ok(Vec::new())
    }

    fn reading(&mut self, shape: &Shape, options: &TableOptions) -> Result<Reading> {
        let (name, order) = (&shape.name, shape.key().and_then(|key| Order::of(shape, key)));
        let split_by = options
            .split_by
            .as_ref()
            .map(|name| Part::for_ranges(shape, find(shape, "split_by", name)?))
            .transpose()?;
        if split_by.is_some() && order.is_some() {
            self.findings
                .push(Finding::note(format!("{name} is read in ranges of its key, which makes split_by needless")));
        } else if order.is_none() && self.paced {
            self.findings.push(Finding::note(format!(
                "{name} is read in one query, which runs ahead of the throttle by the network's buffers"
            )));
        }
        let cursor = match (self.options.mode, &options.cursor) {
            (Mode::Snapshot, None) if self.options.poll_interval.is_none() => None,
            (Mode::Snapshot, _) => {
                return Err(Error::config("`cursor` and `poll_interval` need mode = \"incremental\""));
            }
            (Mode::Incremental, None) => return Err(Error::config("mode \"incremental\" needs a `cursor` column")),
            (Mode::Incremental, Some(column)) => {
                let cursor = Cursor::new(shape, find(shape, "cursor", column)?, order.as_ref());
                self.findings.extend(cursor.findings(name, options.lookback, order.is_some())?);
                Some(cursor)
            }
        };
        Ok(Reading { split_by: split_by.filter(|_| order.is_none()), order, cursor })
    }
}

fn find<'a>(shape: &'a Shape, option: &str, name: &str) -> Result<&'a Column> {
    shape.column(name).ok_or_else(|| {
        let names: Vec<_> = shape.columns.iter().map(|column| column.name.as_str()).collect();
        Error::config(format!("`{option}` names {name}, but its columns are {}", names.join(", ")))
    })
}
