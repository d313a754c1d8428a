//! Lists and defines the tables that a job names.

use std::collections::HashMap;

use arrow_schema::Field;
use weir_database::source::definition::Described;
use weir_database::source::discovery::{Catalog, Listed, Selection, find_tables};
use weir_database::source::window::check_recognisable;
use weir_database::source::{Discovered, Known};
use weir_sdk::{ColumnMetadata, Error, Finding, Pattern, Result, Table, TableName};

use super::Source;
use super::config::{Options, TableOptions};
use super::cursor::Cursor;
use super::scan::{Origin, ReadPlan, Scan, SplitBy, subquery};
use crate::SYSTEM;
use crate::catalog::{Column, ColumnOrigin, Index, Kind, TableSchema, describe, heirs};
use crate::session::{Session, quote, quote_table};

pub struct Discovery<'a> {
    session: &'a mut Session,
    options: &'a Options,
    selection: &'a Selection<'a>,
    schema: &'a str,
    server: String,
    time_zone: Option<String>,
    is_paced: bool,
    known: &'a [Table],
    /// The tables that the job copies under their own names.
    selected: Vec<TableName>,
    estimated_rows: &'a mut HashMap<TableName, u64>,
    findings: Vec<Finding>,
}

impl Catalog for Discovery<'_> {
    fn list(&mut self, _: &[Pattern]) -> Result<Vec<Listed>> {
        let rows = self.session.select(
            "SELECT nspname, relname, relkind IN ('r', 'p') AND NOT relispartition, \
             nspname ~ '^pg_' OR nspname = 'information_schema' FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY 1, 2",
            &[],
        )?;
        let table = |[schema, table, is_base_table, is_system]: [String; 4]| Listed {
            name: TableName::new(schema, table),
            is_base_table: is_base_table == "t",
            is_system: is_system == "t",
            is_named_in_any_database: is_system != "t",
        };
        let listed = Vec::from_iter(rows.into_iter().map(table));
        self.selected =
            listed.iter().filter(|table| self.selection.takes(table)).map(|table| table.name.clone()).collect();
        Ok(listed)
    }

    fn define(&mut self, table: &Listed) -> Result<Option<Table>> {
        let Some(table_schema) = TableSchema::read(self.session, &table.name)? else { return Ok(None) };
        self.estimated_rows.insert(table.name.clone(), table_schema.estimated_rows);
        self.table(&table.name, table_schema).map(Some)
    }

    fn define_query(&mut self, name: TableName, query: &str) -> Result<Table> {
        let columns = describe(self.session, &format!("SELECT * FROM {}", subquery(query)))?;
        self.table(&name, TableSchema { columns, kind: "v".into(), ..TableSchema::default() })
    }
}

impl Discovery<'_> {
    pub fn run(source: &mut Source, known: &Known) -> Result<Discovered> {
        let Source { session, options, context, schema, zone, estimated_rows } = source;
        let selection =
            &Selection { tables: options.tables.as_deref(), exclude: &options.exclude, database: Some(schema) };
        let mut discovery = Discovery {
            server: session.identity()?,
            session,
            options,
            selection,
            schema,
            time_zone: zone.as_ref().map(ToString::to_string),
            is_paced: context.paced,
            known: known.tables,
            selected: Vec::new(),
            estimated_rows,
            findings: Vec::new(),
        };
        let tables = find_tables(&mut discovery, options, selection, known, |_| false)?;
        Ok(Discovered { tables, findings: discovery.findings, ..Discovered::default() })
    }

    fn table(&mut self, name: &TableName, mut table_schema: TableSchema) -> Result<Table> {
        if table_schema.columns.is_empty() {
            return Err(Error::config("it has no columns: name it in `exclude`"));
        }
        let options = self.options.for_table(name, Some(self.schema));
        let read_plan = if table_schema.has_heirs { self.divide_heirs(name)? } else { ReadPlan::default() };
        if table_schema.has_heirs && !read_plan.is_only {
            forget_unique_indexes(&mut table_schema, &options)?;
        }
        let origin = Origin { server: self.server.clone(), reads: self.tables_behind(name, &table_schema)?, read_plan };
        let table = self.definition(origin, name, &table_schema, &options)?;
        let scan = Scan::new(self.options, self.schema, table)?;
        // This reads no row, and tests the privileges and the condition.
        let columns = Vec::from_iter(scan.table.column_names().map(quote));
        self.session.select_any(&format!("{} LIMIT 0", scan.select(&columns, scan.filter().as_slice())), &[""; 0])?;
        if let Some(cursor) = &scan.read_plan.cursor {
            self.findings.push(cursor.scale.limits(name, &cursor.name, scan.lookback(cursor)?));
            if !table_schema.is_indexed(&cursor.name) && table_schema.kind != "v" {
                let warning =
                    format!("{name}: no index begins with {}, so each poll reads the whole table", cursor.name);
                self.findings.push(Finding::warning(warning));
            }
        }
        Ok(scan.table)
    }

    /// A table has the rows of its heirs, but for those that the job copies under their own names, or excludes.
    fn divide_heirs(&mut self, name: &TableName) -> Result<ReadPlan> {
        let heirs = heirs(self.session, name)?;
        let mut skipped = Vec::new();
        for (heir, parent) in &heirs {
            if self.selected.contains(heir) || self.selection.excludes(heir) || skipped.contains(parent) {
                skipped.push(heir.clone());
            }
        }
        let is_only = heirs.iter().all(|(heir, _)| skipped.contains(heir));
        Ok(ReadPlan { is_only, skipped: if is_only { Vec::new() } else { skipped }, ..ReadPlan::default() })
    }

    fn tables_behind(&mut self, name: &TableName, table_schema: &TableSchema) -> Result<Vec<TableName>> {
        let mut scanned = vec![quote_table(name)];
        if !["r", "p"].contains(&table_schema.kind.as_str()) {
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

    fn definition(
        &mut self,
        mut origin: Origin,
        name: &TableName,
        table_schema: &TableSchema,
        options: &TableOptions,
    ) -> Result<Table> {
        let is_required = |name: &String| table_schema.column(name).is_some_and(|column| !column.is_nullable);
        let key = table_schema
            .unique_indexes()
            .find(|index| !index.columns.is_empty() && index.columns.iter().all(is_required));
        if let Some(Index { columns, comparison, is_ordered: true, .. }) = key {
            origin.read_plan.order.clone_from(columns);
            origin.read_plan.comparison.clone_from(comparison);
        }
        let known = self.known.iter().find(|known| known.name() == name);
        if let Some(earlier) = known.and_then(|known| known.native::<Origin>(SYSTEM)) {
            keep_order(&mut origin, earlier, table_schema)?;
        }
        let described = Described {
            name,
            columns: table_schema.columns.iter().map(|column| column.name.as_str()).collect(),
            key: key.map(|index| index.columns.clone()).unwrap_or_default(),
            is_ordered: !origin.read_plan.order.is_empty(),
        };
        let chosen = described.choose(self.options.mode, options, &mut self.findings)?;
        origin.read_plan.cursor = chosen.cursor.map(|index| Cursor::new(&table_schema.columns[index])).transpose()?;
        origin.read_plan.split_by =
            chosen.split_by.map(|index| split_by(table_schema, &table_schema.columns[index])).transpose()?;

        let mut info = chosen.table_info(name, self.options, known, self.is_paced);
        info.native.insert(SYSTEM.to_owned(), serde_json::to_value(origin)?);
        info.time_zone.clone_from(&self.time_zone);
        let columns = chosen.columns.iter().map(|index| &table_schema.columns[*index]);
        let table = Table::new(info, columns.map(|column| derived(field(column, known), column, table_schema)))?;
        if let Some(known) = known
            && chosen.cursor.is_some()
        {
            check_recognisable(known, &table)?;
        }
        Ok(table)
    }
}

/// For a table that is read with the rows of its heirs, which its indexes do not cover.
fn forget_unique_indexes(table_schema: &mut TableSchema, options: &TableOptions) -> Result<()> {
    let cursor = options.cursor.as_ref().and_then(|name| table_schema.column(name));
    let sees_updates = cursor.is_some_and(|column| !column.is_serial);
    if sees_updates && options.key.is_none() && table_schema.unique_indexes().next().is_some() {
        return Err(Error::config(
            "its key does not cover the tables that inherit from it, so a changed row would come as a new one: \
             set `key` to columns that are unique across them all",
        ));
    }
    for index in &mut table_schema.indexes {
        index.is_unique = false;
    }
    Ok(())
}

/// Stored ranges are in the order that the copy began with.
fn keep_order(origin: &mut Origin, earlier: Origin, table_schema: &TableSchema) -> Result<()> {
    let was = earlier.read_plan;
    let is = &mut origin.read_plan;
    if !was.order.is_empty() && (&was.order, &was.comparison) != (&is.order, &is.comparison) {
        return Err(Error::config(
            "its key, or the order of that, changed since the checkpoint: copy it again with `host resync`",
        ));
    }
    if was.is_only && table_schema.has_heirs && !is.is_only {
        return Err(Error::config(
            "it was copied without the tables that inherit from it: copy it again with `host resync`",
        ));
    }
    is.order = was.order;
    is.comparison = was.comparison;
    // A restart of the server is no change of the definition.
    origin.server = earlier.server;
    Ok(())
}

fn split_by(table_schema: &TableSchema, column: &Column) -> Result<SplitBy> {
    let is_uuid = column.type_name == "uuid";
    if matches!(column.kind, Kind::Boolean | Kind::Json | Kind::Interval(_) | Kind::Other) && !is_uuid {
        return Err(Error::config(format!(
            "split_by needs a number, a date or a short string, and {} is {}",
            column.name, column.type_name
        )));
    }
    Ok(SplitBy {
        column: column.name.clone(),
        is_integer: column.kind.is_integer(),
        is_indexed: table_schema.is_indexed(&column.name),
    })
}

/// The column's field, with what has happened to it since the `known` definition.
fn field(column: &Column, known: Option<&Table>) -> Field {
    let type_name = column.has_builtin_type().then(|| column.type_name.clone());
    let origin = ColumnOrigin { kind: column.kind, type_name, number: column.number };
    let field = column.kind.field(&column.name).with_nullable(column.is_nullable).with_native(SYSTEM, &origin);
    if column.number <= 0 {
        return field;
    }
    let Some(known) = known else { return field };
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

fn derived(field: Field, column: &Column, table_schema: &TableSchema) -> Field {
    let inputs = table_schema.columns.iter().filter(|other| column.inputs.contains(&other.number));
    let names = Vec::from_iter(inputs.map(|other| other.name.clone()));
    if names.is_empty() { field } else { field.with_derivation(&weir_sdk::table::Derivation::Computed(names)) }
}
