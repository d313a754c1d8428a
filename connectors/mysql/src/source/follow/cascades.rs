//! Reports the changes to parent rows on which foreign keys act.

use std::collections::{BTreeMap, HashMap, HashSet};

use weir_sdk::cascade::{Action, Cascade, Effect, ForeignKey, ParentChange};
use weir_sdk::cell::Cells;
use weir_sdk::source::PollInfo;
use weir_sdk::{Error, Operation, Operations, Result, TableName};

use super::BinlogState;
use super::rows::{Captured, Converter, split_image};
use crate::binlog::event::{Rows, RowsKind};
use crate::binlog::gtid::Gtid;
use crate::binlog::table_map::{Layout, MappedColumn, TableMap};
use crate::column::{Column, Kind};
use crate::ddl::Collations;
use crate::foreign_key::Parent;

/// How a table's rows in the target stand to the transaction that begins now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    InStep,
    /// Some were copied before it, and some after.
    Overlapping,
    /// All were copied after it.
    Ahead,
}

/// How a parent's rows are read.
enum Decoding {
    /// With whether the last table map fits.
    Known(Box<Captured>, bool),
    /// The child's columns, the layouts in the last table map, and the places that may be the referenced columns.
    Hidden(Vec<Column>, Vec<Layout>, Vec<usize>),
    Missing,
}

struct Watch {
    child: TableName,
    key: ForeignKey,
    /// Its name among a transaction's counts of rows.
    label: String,
    decoding: Decoding,
}

#[derive(Default)]
pub struct Watches {
    by_parent: HashMap<TableName, Vec<Watch>>,
    /// The parents of all keys that act on delete, also of those whose cascades are ignored.
    acting: HashSet<TableName>,
}

/// What one event of a parent means.
#[derive(Default)]
pub struct Consequences {
    /// Each with its label, and the event's number of rows.
    pub cascades: Vec<(String, u64, Cascade)>,
    /// Tables whose rows in the target do not tell what it did to them.
    pub unresolved_children: Vec<TableName>,
}

/// Where the log stands.
pub struct Place<'a> {
    pub stream: &'a BinlogState,
    pub gtid: Option<&'a Gtid>,
    /// The rows of the transaction so far, and those that an earlier reader delivered.
    pub rows: &'a BTreeMap<String, u64>,
    pub delivered: &'a BTreeMap<String, u64>,
}

/// The tables that follow from one key's action.
#[derive(Default)]
struct Reach {
    tables: Vec<TableName>,
    unresolved_children: Vec<TableName>,
    /// Each label, with whether the parent was deleted, and whether its children are unresolved.
    visited: Vec<(String, bool, bool)>,
}

fn may_be_referenced(mapped: &MappedColumn, child: &Column, names: &[String]) -> bool {
    let Ok(kind) = child.kind() else { return true };
    match (&mapped.name, &kind) {
        (Some(name), _) => names.iter().any(|own| own.to_lowercase() == name.to_lowercase()),
        (_, Kind::Char | Kind::Text | Kind::Bytes | Kind::FixedBytes(_)) => {
            matches!(mapped.layout, Layout::Fixed(_) | Layout::Variable(_))
        }
        _ => mapped.suits(&kind, &child.column_type),
    }
}

impl Watch {
    fn new(child: &Captured, key: &ForeignKey) -> Result<Self> {
        let own = child.table_schema.foreign_keys.iter().find(|own| own.rule.name == key.name);
        let table_schema = if key.parent == child.table_schema.name {
            Some(child.table_schema.clone())
        } else {
            own.and_then(|own| own.parent.table_schema())
        };
        let has_columns = |table_schema: &crate::catalog::TableSchema| {
            key.parent_columns.iter().all(|name| table_schema.column(name).is_some())
        };
        let decoding = match table_schema.filter(has_columns) {
            Some(table_schema) => {
                Decoding::Known(Box::new(Captured::of_columns(table_schema, &key.parent_columns)?), false)
            }
            None if own.is_some_and(|own| own.parent == Parent::Hidden) => {
                let columns = key.columns.iter().filter_map(|name| child.table_schema.column(name)).cloned();
                Decoding::Hidden(columns.collect(), Vec::new(), Vec::new())
            }
            None => Decoding::Missing,
        };
        let child = child.table_schema.name.clone();
        Ok(Self { label: format!("{} of {child}", key.name), child, key: key.clone(), decoding })
    }

    /// How many rows the event has, and the changes among all but the first `skipped`. None if it can't be decoded.
    fn changes(
        &mut self,
        rows: Rows,
        skipped: u64,
        converter: &mut Converter,
    ) -> Result<Option<(u64, Vec<ParentChange>)>> {
        let captured = match &mut self.decoding {
            Decoding::Known(captured, true) => captured,
            Decoding::Hidden(_, layouts, suspects) => {
                let mut images = rows.images;
                let mut before = Vec::new();
                let mut after = Vec::new();
                while !images.0.is_empty() {
                    split_image(layouts, &mut images, false, &mut before)?;
                    split_image(layouts, &mut images, rows.kind == RowsKind::PartialUpdate, &mut after)?;
                    if suspects.iter().any(|column| before[*column] != after[*column]) {
                        return Err(Error::config(hidden_parent(&self.key)).within(&self.child));
                    }
                }
                return Ok(Some((0, Vec::new())));
            }
            Decoding::Known(_, false) | Decoding::Missing => return Ok(None),
        };
        let mut info = PollInfo::default();
        let count = captured.add(rows, skipped, converter, &mut info)?;
        let Some((batch, _)) = captured.take_batch(&mut info)? else { return Ok(Some((count, Vec::new()))) };
        let cells = Cells::of(&captured.table, &batch);
        let operations = Operations::of(&captured.table, &batch);
        let values = |row: usize| Vec::from_iter(cells.iter().map(|cells| cells.get(row).to_canonical()));
        // A change of these columns is a deletion and an insertion.
        let change = |row: usize| {
            let old = values(row).into_iter().collect::<Option<_>>()?;
            Some(ParentChange { old, new: (rows.kind != RowsKind::Delete).then(|| values(row + 1)) })
        };
        let changes = (0..batch.num_rows()).filter(|row| operations.get(*row) == Operation::Delete).filter_map(change);
        Ok(info.unreadable.is_empty().then(|| (count, changes.collect())))
    }
}

pub fn hidden_parent(key: &ForeignKey) -> String {
    format!(
        "its foreign key {} changes its rows without a trace in the log, and the account can't see when: grant SELECT on {}, \
         or set cascades = \"ignore\" to go on without those changes",
        key.name, key.parent
    )
}

impl Watches {
    pub fn new(captured: &HashMap<TableName, Captured>) -> Result<Self> {
        let keys = captured.values().flat_map(|child| &child.table_schema.foreign_keys).map(|key| &key.rule);
        let acting = keys.filter(|key| key.on_delete.is_some()).map(|key| key.parent.clone()).collect();
        let mut watches = Self { acting, ..Self::default() };
        let is_child = |(_, child): &(&TableName, &Captured)| !child.table.info.foreign_keys.is_empty();
        for child in BTreeMap::from_iter(captured.iter().filter(is_child)).into_values() {
            for key in &child.table.info.foreign_keys {
                watches.by_parent.entry(key.parent.clone()).or_default().push(Watch::new(child, key)?);
            }
        }
        Ok(watches)
    }

    pub fn acts_on_delete(&self, parent: &TableName) -> bool {
        self.acting.contains(parent)
    }

    pub fn has_parent(&self, name: &TableName) -> bool {
        self.by_parent.contains_key(name)
    }

    pub fn adopt_map(
        &mut self,
        parent: &TableName,
        raw: &[u8],
        collations: &Collations,
        is_mariadb: bool,
    ) -> Result<()> {
        for watch in self.by_parent.get_mut(parent).into_iter().flatten() {
            match &mut watch.decoding {
                Decoding::Known(captured, fits) => *fits = captured.adopt_map(raw, collations, is_mariadb).is_ok(),
                Decoding::Hidden(columns, layouts, suspects) => {
                    let mapped = TableMap::read(raw, is_mariadb)?.columns;
                    let is_suspect = |place: &usize| {
                        columns.iter().any(|child| may_be_referenced(&mapped[*place], child, &watch.key.parent_columns))
                    };
                    *suspects = (0..mapped.len()).filter(is_suspect).collect();
                    *layouts = mapped.iter().map(|column| column.layout).collect();
                }
                Decoding::Missing => {}
            }
        }
        Ok(())
    }

    /// A deletion is right for rows of any age, since whatever gave a later row that parent is in the log and comes again.
    /// A new value is not, and the level below can't be found through rows that are not in step.
    fn walk(&self, watch: &Watch, event: Effect, is_blurred: bool, place: &Place, reach: &mut Reach) {
        let Some(effect) = watch.key.reaction(event) else { return };
        let visit = (watch.label.clone(), event == Effect::Delete, is_blurred);
        if reach.visited.contains(&visit) {
            return;
        }
        reach.visited.push(visit);
        let standing = place.stream.standing(&watch.child, place.gtid);
        let moves = event != Effect::Delete && watch.key.on_update == Some(Action::Cascade);
        match standing {
            Standing::Ahead => {}
            _ if is_blurred || (moves && standing == Standing::Overlapping) => {
                reach.unresolved_children.push(watch.child.clone())
            }
            _ => reach.tables.push(watch.child.clone()),
        }
        for below in self.by_parent.get(&watch.child).into_iter().flatten() {
            self.walk(below, effect, is_blurred || standing != Standing::InStep, place, reach);
        }
    }

    pub fn read(
        &mut self,
        parent: &TableName,
        rows: Rows,
        place: &Place,
        converter: &mut Converter,
    ) -> Result<Consequences> {
        let mut consequences = Consequences::default();
        for index in 0..self.by_parent.get(parent).map_or(0, Vec::len) {
            let Some(watch) = self.by_parent.get_mut(parent).and_then(|all| all.get_mut(index)) else { break };
            let deletes = rows.kind == RowsKind::Delete;
            if (if deletes { watch.key.on_delete } else { watch.key.on_update }).is_none() {
                continue;
            }
            let count_of = |counts: &BTreeMap<String, u64>| counts.get(&watch.label).copied().unwrap_or(0);
            let skipped = count_of(place.delivered).saturating_sub(count_of(place.rows));
            let read = watch.changes(rows, skipped, converter)?;
            let watch = &self.by_parent[parent][index];
            let mut reach = Reach::default();
            if read.as_ref().is_none_or(|(_, changes)| !changes.is_empty()) {
                let event = if deletes { Effect::Delete } else { Effect::Update(&watch.key.parent_columns) };
                self.walk(watch, event, read.is_none(), place, &mut reach);
            }
            consequences.unresolved_children.extend(reach.unresolved_children);
            let (count, mut changes) = read.unwrap_or_default();
            changes.retain(|_| !reach.tables.is_empty());
            let table = watch.child.clone();
            let key = watch.key.name.clone();
            let cascade = Cascade { table, key, changes, reaches: reach.tables, ..Cascade::default() };
            consequences.cascades.push((watch.label.clone(), count, cascade));
        }
        Ok(consequences)
    }
}
