//! Makes a table's shape into the definition that sinks get. Nothing here talks to the server.

use arrow_schema::{DataType, Field};
use weir_database::matches;
use weir_database::window::check_recognisable;
use weir_sdk::cascade::{self, Effect};
use weir_sdk::{ColumnMetadata, Error, Finding, Pattern, Result, Table, TableInfo, TableName};

use super::config::{Mode, Options, TableOptions, ZeroDates};
use super::cursor::Cursor;
use super::follow::hidden_parent;
use super::instants::Instants;
use super::order::{Order, Part};
use super::scan::{READING, Reading, holds_instants};
use crate::catalog::Shape;
use crate::column::Column;
use crate::ddl::with_fill;
use crate::foreign_key::{ForeignKey, Parent};
use crate::zone::UTC;
use crate::{OWN_PREFIX, SYSTEM};

pub const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];
/// The name under which a followed table's metadata holds all its columns, copied or not.
const ALL_COLUMNS: &str = "mysql.columns";

/// Whether gh-ost or pt-online-schema-change names its working tables so.
pub fn is_shadow(name: &TableName) -> bool {
    name.table.starts_with('_')
        && ["_gho", "_ghc", "_del", "_new", "_old"].iter().any(|end| name.table.len() > 5 && name.table.ends_with(end))
}

/// Stands for a table of which only the name is needed.
pub fn placeholder(name: &TableName) -> Result<Table> {
    Table::new(TableInfo { name: name.clone(), ..TableInfo::default() }, [Field::new("none", DataType::Null, true)])
}

pub fn shape_of(table: &Table) -> Result<Shape> {
    let shape =
        table.native::<Shape>(SYSTEM).zip(table.native(ALL_COLUMNS)).map(|(shape, columns)| Shape { columns, ..shape });
    shape.ok_or_else(|| Error::internal("a table lacks its description"))
}

#[derive(Clone, Copy)]
pub struct Definer<'a> {
    pub options: &'a Options,
    /// The URL's.
    pub database: Option<&'a str>,
    pub paced: bool,
}

impl Definer<'_> {
    pub fn pattern_takes(&self, pattern: &Pattern, name: &TableName, is_view: bool) -> bool {
        let parts = pattern.parts();
        let names_database = parts.database == name.database || self.database == Some(&name.database);
        let is_ordinary =
            !(is_view || name.table.starts_with(OWN_PREFIX) || (self.options.follows_log() && is_shadow(name)));
        let is_open = names_database || !SYSTEM_DATABASES.contains(&name.database.as_str());
        let is_named = pattern.names(name) || (names_database && parts.table == name.table);
        matches(pattern, name, self.database) && (is_named || (is_ordinary && is_open))
    }

    pub fn patterns(&self) -> Vec<Pattern> {
        self.options
            .tables
            .clone()
            .or_else(|| self.database.map(|_| vec![Pattern::from("*".to_owned())]))
            .unwrap_or_default()
    }

    pub fn is_excluded(&self, name: &TableName) -> bool {
        self.options.exclude.iter().any(|pattern| matches(pattern, name, self.database))
    }

    /// Whether a base table of this name belongs to the job.
    pub fn takes(&self, name: &TableName) -> bool {
        let takes = |patterns: &[Pattern]| patterns.iter().any(|pattern| self.pattern_takes(pattern, name, false));
        self.options.tables.as_deref().map_or_else(|| takes(&self.patterns()), takes)
            && !self.is_excluded(name)
            && self.options.is_in_share(name)
    }

    pub fn zero_dates(&self, name: &TableName) -> ZeroDates {
        self.options.for_table(name).zero_dates.unwrap_or_default()
    }

    /// For a table that a statement in the log has created or altered.
    pub fn define_from_log(&self, shape: Shape, former_names: &[Option<String>]) -> Result<Table> {
        let former_name = |name: &String| {
            former_names[shape.columns.iter().position(|column| column.name == *name)?]
                .clone()
                .filter(|former| former != name)
        };
        let mut table = self.define(&shape, false, None, &mut Vec::new())?;
        let reading = table.native(READING).map(|reading| Reading { is_from_log: true, ..reading });
        table.info.native.insert(READING.to_owned(), serde_json::to_value(reading)?);
        let is_altered = former_names.iter().any(Option::is_some);
        let fields = table.columns().iter().map(|field| {
            let field = former_name(field.name()).into_iter().fold(Field::clone(field), Field::with_former_name);
            let mut columns = shape.columns.iter().zip(former_names);
            let added = columns.find(|(column, former)| is_altered && former.is_none() && column.name == *field.name());
            added.into_iter().fold(field, |field, (column, _)| with_fill(field, column))
        });
        Table::new(table.info.clone(), fields)
    }

    /// `known` is its definition in the checkpoint.
    pub fn define(
        &self,
        shape: &Shape,
        is_view: bool,
        known: Option<&Table>,
        findings: &mut Vec<Finding>,
    ) -> Result<Table> {
        let (options, changes) = (self.options.for_table(&shape.name), self.options.follows_log());
        if !shape.is_whole && !is_view && (options.columns.is_none() || changes) {
            return Err(Error::config(
                "the user may read only some of its columns: grant SELECT on the table, or list them in `columns`",
            ));
        } else if changes && (is_view || options.filter.is_some() || options.key.is_some()) {
            return Err(Error::config(
                "the log holds the rows of base tables as they are, so a view, `query`, `where` or `key` can't be followed",
            ));
        }
        let columns = match &options.columns {
            Some(names) => names.iter().map(|name| find(shape, "columns", name)).collect::<Result<Vec<_>>>()?,
            None => shape.columns.iter().collect(),
        };
        let (reading, key) = (self.reading(shape, &options, findings)?, key(shape, &options, &columns, findings)?);
        let reading = self.zoned(reading, shape, options.filter.as_deref(), is_view)?;
        // Without a key, a change that the copy holds already would be doubled.
        let needs_moment = self.options.mode == Mode::Cdc && key.is_empty();
        let resets_itself = known.map_or(self.options.is_exact() || needs_moment, |known| known.info.resets_itself);
        let restarts = match known {
            _ if resets_itself || changes => resets_itself,
            // Its splits were made for that, whatever the throttle is now.
            Some(known) => known.info.restarts,
            None => reading.order.is_none() && reading.cursor.is_none() && (reading.split_by.is_none() || self.paced),
        };
        let mut native = vec![(SYSTEM, serde_json::to_value(shape)?), (READING, serde_json::to_value(&reading)?)];
        native.extend(
            changes.then(|| serde_json::to_value(&shape.columns)).transpose()?.map(|columns| (ALL_COLUMNS, columns)),
        );
        let repeats = !key.is_empty() && (reading.cursor.is_some() || options.key.is_some());
        let native = native.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let overlaps = self.options.mode == Mode::Cdc && !resets_itself;
        let (name, foreign_keys) = (shape.name.clone(), self.cascading_keys(shape, &columns)?);
        let info = TableInfo {
            name,
            key,
            repeats,
            changes,
            overlaps,
            restarts,
            resets_itself,
            native,
            foreign_keys,
            time_zone: self.options.server_zone().map(|setting| setting.zone.to_string()),
            ..TableInfo::default()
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
        known
            .filter(|_| reading.cursor.is_some())
            .map_or(Ok(()), |known| check_recognisable(known, &table))
            .map(|()| table)
    }

    /// The same table with other foreign keys. Its columns no longer tell of an earlier ALTER, which sinks have had.
    pub fn redefine(&self, known: &Table, shape: &Shape) -> Result<Table> {
        let mut table = self.define(shape, false, Some(known), &mut Vec::new())?;
        table.info.native.extend(known.info.native.get(READING).map(|reading| (READING.to_owned(), reading.clone())));
        let is_same = shape_of(known)? == *shape && table.info.foreign_keys == known.info.foreign_keys;
        Ok(if is_same { known.clone() } else { table })
    }

    /// Fails on a key whose cascades the log does not even show the cause of.
    fn cascading_keys(&self, shape: &Shape, copied: &[&Column]) -> Result<Vec<cascade::ForeignKey>> {
        let keys =
            Vec::from_iter(shape.foreign_keys.iter().filter(|key| key.acts() && self.options.applies_cascades()));
        for ForeignKey { rule, parent } in &keys {
            match parent {
                Parent::Hidden if rule.on_delete.is_some() => return Err(Error::config(hidden_parent(rule))),
                Parent::Known(parent, _) if !self.takes(&rule.parent) => {
                    let effects = parent.foreign_keys.iter().flat_map(|ForeignKey { rule: above, .. }| {
                        [Effect::Delete, Effect::Update(&above.parent_columns)].map(|event| above.reaction(event))
                    });
                    if effects.flatten().any(|effect| rule.reaction(effect).is_some()) {
                        return Err(Error::config(format!(
                            "its foreign key {} acts on rows of {} that another key changes without a trace in the log: \
                             add that table to the job, or set cascades = \"ignore\" to go on without those changes",
                            rule.name, rule.parent
                        )));
                    }
                }
                _ => {}
            }
        }
        Ok(keys.iter().map(|key| key.reported(shape, |column| copied.contains(&column))).collect())
    }

    /// The server evaluates a user's SQL, a view and a virtual column by the session's zone.
    fn zoned(&self, reading: Reading, shape: &Shape, filter: Option<&str>, is_derived: bool) -> Result<Reading> {
        let setting =
            self.options.session_zone.get().ok_or_else(|| Error::internal("the server's zone is not known"))?;
        let mut instants = shape.columns.iter().filter(|column| holds_instants(column));
        let is_computed = shape.columns.iter().any(|column| column.generated) && instants.clone().next().is_some();
        let is_filtered =
            filter.is_some_and(|filter| instants.any(|column| crate::ddl::mentions(filter, &column.name)));
        if is_derived || is_filtered || is_computed {
            setting.require_rules("a view, a query, or SQL on a TIMESTAMP")?;
        }
        let instants =
            if is_derived && setting.zone.fixed_offset().is_none() { Instants::Derived } else { Instants::Stored };
        let is_evaluated = is_derived || filter.is_some() || is_computed;
        Ok(if is_evaluated && setting.name != UTC { reading.in_zone(&setting.name, instants, shape) } else { reading })
    }

    fn reading(&self, shape: &Shape, options: &TableOptions, findings: &mut Vec<Finding>) -> Result<Reading> {
        let (name, order) = (&shape.name, shape.key().and_then(|key| Order::of(shape, key)));
        let split_by = options
            .split_by
            .as_ref()
            .map(|name| Part::for_ranges(shape, find(shape, "split_by", name)?))
            .transpose()?;
        if split_by.is_some() && order.is_some() {
            findings.push(Finding::note(format!("{name} is read in ranges of its key, which makes split_by needless")));
        } else if order.is_none() && self.paced {
            findings.push(Finding::note(format!(
                "{name} is read in one query, which runs ahead of the throttle by the network's buffers"
            )));
        }
        let cursor = match (self.options.mode, &options.cursor) {
            (Mode::Incremental, None) => return Err(Error::config("mode \"incremental\" needs a `cursor` column")),
            (Mode::Incremental, Some(column)) => {
                let cursor = Cursor::new(shape, find(shape, "cursor", column)?, order.as_ref());
                findings.extend(cursor.findings(name, options.lookback, order.is_some())?);
                Some(cursor)
            }
            (_, None) if self.options.poll_interval.is_none() => None,
            _ => return Err(Error::config("`cursor` and `poll_interval` need mode = \"incremental\"")),
        };
        Ok(Reading { split_by: split_by.filter(|_| order.is_none()), order, cursor, ..Reading::default() })
    }
}

fn key(shape: &Shape, options: &TableOptions, copied: &[&Column], findings: &mut Vec<Finding>) -> Result<Vec<String>> {
    let is_copied = |name: &String| copied.iter().any(|column| column.name == *name);
    if let Some(names) = &options.key {
        return names.iter().map(|name| Ok(find(shape, "key", name)?.name.clone())).collect();
    }
    let key: Vec<String> = shape.key().into_iter().flat_map(|index| index.columns()).map(str::to_owned).collect();
    if key.iter().all(is_copied) {
        return Ok(key);
    }
    findings.push(Finding::warning(format!(
        "{}: `columns` leaves out part of its key, so the copy has no key",
        shape.name
    )));
    Ok(Vec::new())
}

fn find<'a>(shape: &'a Shape, option: &str, name: &str) -> Result<&'a Column> {
    shape.column(name).ok_or_else(|| {
        let names: Vec<_> = shape.columns.iter().map(|column| column.name.as_str()).collect();
        Error::config(format!("`{option}` names {name}, but its columns are {}", names.join(", ")))
    })
}
