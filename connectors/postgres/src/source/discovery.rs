//! Finds the tables that the job names, and defines them.

use arrow_schema::Field;
use weir_database::window::check_recognisable;
use weir_database::{OWN_PREFIX, matches};
use weir_sdk::name::find_column;
use weir_sdk::{ColumnMetadata, Error, Finding, Pattern, Result, Table, TableInfo, TableName};

use super::config::{Mode, Options};
use super::cursor::Cursor;
use super::scan::{Origin, Reading, Scan, subquery};
use crate::SYSTEM;
use crate::catalog::{Column, ColumnOrigin, Index, Kind, Shape, describe, heirs};
use crate::session::{Session, quote, quote_table};

pub struct Discovery<'a> {
    pub session: &'a mut Session,
    pub options: &'a Options,
    pub schema: &'a str,
    pub known: Vec<Table>,
    pub findings: Vec<Finding>,
}

impl Discovery<'_> {
    fn names(&mut self) -> Result<Vec<TableName>> {
        let listed = self.session.select(
            "SELECT nspname, relname, relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^pg_' \
             AND nspname <> 'information_schema' FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY 1, 2",
            &[],
        )?;
        let all = listed.into_iter().map(|[schema, table, is_plain]| {
            (is_plain == "t" && !table.starts_with(OWN_PREFIX), TableName::new(schema, table))
        });
        let (all, schema) = (Vec::from_iter(all), Some(self.schema));
        let takes = |pattern: &Pattern, (is_plain, name): &(bool, TableName)| {
            matches(pattern, name, schema) && (*is_plain || pattern.parts().table == name.table)
        };
        let overrides = self.options.overrides.iter().flat_map(|entry| &entry.tables);
        let patterns = self.options.tables.iter().flatten().chain(&self.options.exclude).chain(overrides);
        let idle = patterns.filter(|pattern| self.known.is_empty() && !all.iter().any(|entry| takes(pattern, entry)));
        Error::all(idle.map(|pattern| {
            Error::config(format!("no table matches {pattern}: names are SCHEMA.TABLE, in their own case"))
        }))?;
        let is_wanted = |entry: &&(bool, TableName)| {
            self.options.tables.as_ref().map_or(entry.0, |tables| tables.iter().any(|pattern| takes(pattern, entry)))
                && !self.options.exclude.iter().any(|pattern| matches(pattern, &entry.1, schema))
        };
        let names: Vec<_> = all.iter().filter(is_wanted).map(|(_, name)| name.clone()).collect();
        if names.is_empty() && self.known.is_empty() {
            return Err(Error::config("there is no table to copy: check the URL's database, `tables` and `exclude`"));
        }
        Ok(names)
    }

    /// Each with its estimated rows.
    pub fn scans(&mut self) -> Result<Vec<(Scan, u64)>> {
        let names = match &self.options.query {
            Some(_) if self.options.tables.is_some() => return Err(Error::config("set `tables` or `query`, not both")),
            Some(_) => vec![TableName::parse(self.options.table.as_deref().unwrap_or("query"))],
            None => self.names()?,
        };
        let (server, mut scans, mut faults) = (self.session.identity()?, Vec::new(), Vec::new());
        for name in &names {
            match self.scan(&server, name, &names) {
                Ok(scan) => scans.push(scan),
                Err(error) if error.class == weir_sdk::ErrorClass::Config => faults.push(error.within(name)),
                Err(error) => return Err(error),
            }
        }
        Error::all(faults).map(|()| scans)
    }

    fn scan(&mut self, server: &str, name: &TableName, all: &[TableName]) -> Result<(Scan, u64)> {
        let mut shape = match &self.options.query {
            Some(query) => Shape {
                columns: describe(self.session, &format!("SELECT * FROM {}", subquery(query)))?,
                kind: "v".into(),
                ..Shape::default()
            },
            None => Shape::read(self.session, name)?.ok_or_else(|| Error::transient("it was dropped just now"))?,
        };
        if shape.columns.is_empty() {
            return Err(Error::config("it has no columns: name it in `exclude`"));
        }
        let reading = if shape.has_heirs { self.divide_heirs(name, all)? } else { Reading::default() };
        if shape.has_heirs && !reading.is_only {
            let options = self.options.for_table(name, self.schema);
            let sees_updates =
                options.cursor.and_then(|name| shape.column(&name)).is_some_and(|column| !column.is_serial);
            if sees_updates && options.key.is_none() && shape.unique_indexes().next().is_some() {
                return Err(Error::config(
                    "its key does not cover the tables that inherit from it, so a changed row would come as a new one: \
                     set `key` to columns that are unique across them all",
                ));
            }
            shape.indexes.iter_mut().for_each(|index| index.is_unique = false);
        }
        let origin = Origin { server: server.into(), reads: self.tables_behind(name, &shape)?, reading };
        let scan = Scan::new(self.options, self.schema, self.define(origin, name, &shape)?)?;
        // It reads no row, and tests the privileges and the condition.
        let columns = Vec::from_iter(scan.table.column_names().map(quote));
        self.session.select_any(&format!("{} LIMIT 0", scan.select(&columns, scan.filter().as_slice())), &[""; 0])?;
        if let Some(cursor) = &scan.reading.cursor {
            self.findings.push(cursor.scale.limits(name, &cursor.name, scan.lookback(cursor)?));
            if !shape.indexes.iter().any(|index| index.columns.first() == Some(&cursor.name)) && shape.kind != "v" {
                let warning =
                    format!("{name}: no index begins with {}, so each look reads the whole table", cursor.name);
                self.findings.push(Finding::warning(warning));
            }
        }
        Ok((scan, shape.estimated_rows))
    }

    /// A table has the rows of its heirs, but for those that the job copies under their own names, or excludes.
    fn divide_heirs(&mut self, name: &TableName, all: &[TableName]) -> Result<Reading> {
        let (heirs, mut skipped) = (heirs(self.session, name)?, Vec::new());
        for (heir, parent) in &heirs {
            let is_excluded = self.options.exclude.iter().any(|pattern| matches(pattern, heir, Some(self.schema)));
            if all.contains(heir) || is_excluded || skipped.contains(parent) {
                skipped.push(heir.clone());
            }
        }
        let is_only = heirs.iter().all(|(heir, _)| skipped.contains(heir));
        Ok(Reading { is_only, skipped: if is_only { Vec::new() } else { skipped }, ..Reading::default() })
    }

    fn tables_behind(&mut self, name: &TableName, shape: &Shape) -> Result<Vec<TableName>> {
        let mut scanned = vec![quote_table(name)];
        if !["r", "p"].contains(&shape.kind.as_str()) {
            let relation = self.options.query.as_deref().map_or(quote_table(name), subquery);
            let plan =
                self.session.select_one(&format!("EXPLAIN (VERBOSE, FORMAT JSON) SELECT FROM {relation}"), &[])?;
            let sql = "SELECT DISTINCT format('%I.%I', node ->> 'Schema', node ->> 'Relation Name') \
            FROM jsonb_path_query($1::jsonb, 'strict $.** ? (exists(@.\"Relation Name\"))') AS node";
            scanned = self.session.select(sql, &[&plan.unwrap_or_default()])?.into_iter().map(|[name]| name).collect();
        }
        let sql = "SELECT DISTINCT nspname, relname FROM jsonb_array_elements_text($1::jsonb) AS name, \
        LATERAL (SELECT name::regclass UNION SELECT pg_partition_ancestors(name::regclass)) AS one(id) \
        JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace";
        let found = self.session.select(sql, &[&serde_json::to_string(&scanned)?])?;
        Ok(found.into_iter().map(|[schema, table]| TableName::new(schema, table)).collect())
    }

    fn define(&self, mut origin: Origin, name: &TableName, shape: &Shape) -> Result<Table> {
        let options = self.options.for_table(name, self.schema);
        let find = |name: &String| shape.column(name).ok_or_else(|| Error::config(format!("it has no column {name}")));
        let columns: Vec<&Column> = match &options.columns {
            Some(names) => names.iter().map(find).collect::<Result<_>>()?,
            None => shape.columns.iter().collect(),
        };
        let is_key = |index: &&Index| {
            !index.columns.is_empty()
                && index.columns.iter().all(|name| find(name).is_ok_and(|column| !column.is_nullable))
        };
        let index = shape.unique_indexes().find(is_key);
        let place = |name: &String| find_column(columns.iter().map(|column| column.name.as_str()), name);
        let key = match &options.key {
            Some(key) => key.iter().map(|name| place(name).map_or(name, |at| &columns[at].name).clone()).collect(),
            None => index
                .map(|index| index.columns.clone())
                .filter(|key| key.iter().all(|name| place(name).is_some()))
                .unwrap_or_default(),
        };
        let cursor = match (self.options.mode, &options.cursor) {
            (Mode::Incremental, Some(cursor)) => Some(Cursor::new(find(cursor)?)?),
            (Mode::Incremental, None) => return Err(Error::config("mode = \"incremental\" needs a `cursor`")),
            (Mode::Snapshot, Some(_)) => return Err(Error::config("`cursor` needs mode = \"incremental\"")),
            (Mode::Snapshot, None) => None,
        };
        let ordered =
            index.filter(|index| index.is_ordered).map(|index| (index.columns.clone(), index.comparison.clone()));
        let (order, comparison) = ordered.unwrap_or_default();
        origin.reading = Reading { order, comparison, cursor, ..origin.reading };
        let known = self.known.iter().find(|known| known.name() == name);
        if let Some(earlier) = known.and_then(|known| known.native::<Origin>(SYSTEM)) {
            // Stored ranges are in the order that the copy began with.
            let (was, is) = (&earlier.reading, &origin.reading);
            if !was.order.is_empty() && (&was.order, &was.comparison) != (&is.order, &is.comparison) {
                return Err(Error::config(
                    "its key, or the order of that, changed since the checkpoint: copy it again with `host resync`",
                ));
            }
            if was.is_only && shape.has_heirs && !is.is_only {
                return Err(Error::config(
                    "it was copied without the tables that inherit from it: copy it again with `host resync`",
                ));
            }
            let Reading { order, comparison, .. } = earlier.reading;
            origin =
                Origin { reading: Reading { order, comparison, ..origin.reading }, reads: origin.reads, ..earlier };
        }
        let has_cursor = origin.reading.cursor.is_some();
        let info = TableInfo {
            name: name.clone(),
            repeats: !key.is_empty() && (origin.reading.cursor.is_some() || options.key.is_some()),
            restarts: origin.reading.order.is_empty() && origin.reading.cursor.is_none(),
            native: serde_json::Map::from_iter([(SYSTEM.to_owned(), serde_json::to_value(origin)?)]),
            key,
            ..TableInfo::default()
        };
        let table = Table::new(info, columns.iter().map(|column| derived(field(column, known), column, shape)))?;
        known.filter(|_| has_cursor).map_or(Ok(()), |known| check_recognisable(known, &table)).map(|()| table)
    }
}

/// With what has happened to the column since the `known` definition.
fn field(column: &Column, known: Option<&Table>) -> Field {
    let type_name = column.has_builtin_type().then(|| column.type_name.clone());
    let origin = ColumnOrigin { kind: column.kind, type_name, number: column.number };
    let field = column.kind.field(&column.name).with_nullable(column.is_nullable).with_native(SYSTEM, &origin);
    let Some(known) = known.filter(|_| column.number > 0) else { return field };
    let former =
        known.columns().iter().find(|old| ColumnOrigin::of(old).is_some_and(|old| old.number == column.number));
    match former {
        Some(former) if *former.name() != column.name => field.with_former_name(former.name().clone()),
        None if column.has_default || column.fill.is_some() || !column.is_nullable => {
            let is_spelled_alike = !matches!(column.kind, Kind::Bytes | Kind::Json | Kind::Interval(_) | Kind::Other);
            field.with_fill(column.fill.clone().filter(|_| is_spelled_alike))
        }
        _ => field,
    }
}

fn derived(field: Field, column: &Column, shape: &Shape) -> Field {
    let inputs = shape.columns.iter().filter(|other| column.inputs.contains(&other.number));
    let names = Vec::from_iter(inputs.map(|other| other.name.clone()));
    if names.is_empty() { field } else { field.with_derivation(&weir_sdk::table::Derivation::Computed(names)) }
}
