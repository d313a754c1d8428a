//! What the committer decides of a table, and the writers follow.

use serde::{Deserialize, Serialize};
use weir_database::landing::{Undo, Write};
use weir_sdk::name::loose;
use weir_sdk::sink::{Delivery, Distribution, Target};
use weir_sdk::{Error, Result, Table, TableName};

use super::config::Options;
use super::evolve::Alteration;
use crate::catalog::{Column, Index, Shape};
use crate::session::quote_table;
use crate::source::Origin;

#[derive(Clone, Serialize, Deserialize)]
pub struct Landing {
    pub table: TableName,
    pub write: Write,
    pub undo: Undo,
    /// The table held no rows but the job's own, so a new copy may empty it.
    pub is_exclusive: bool,
    /// Weir created it, so a copy that is made again may take any key.
    pub is_created: bool,
    /// A copy of it has ended.
    pub was_copied: bool,
    pub is_dropped: bool,
    /// Counts the table's changes. Each commits with its number, and so is made once.
    pub change: u64,
    /// The planned change removes the table's rows: an overwrite, a reset, a truncate or a drop.
    pub destroys: bool,
    pub alterations: Vec<Alteration>,
}

impl Landing {
    pub fn of(target: &Target<Options>) -> Result<Self> {
        target.planned()?.ok_or_else(|| Error::internal("a table was not planned"))
    }

    /// Where its rows go now.
    pub fn place(&self) -> &TableName {
        match &self.undo {
            Undo::Staging(staging) if !self.was_copied => staging,
            _ => &self.table,
        }
    }
}

/// The column of the target that takes the table's of this name, unless a second might mean it too.
pub fn match_column<'a>(table: &Table, shape: &'a Shape, name: &str) -> Option<&'a Column> {
    let is_rival = |other: &str| other != name && loose(other) == loose(name);
    shape.column(name).filter(|column| column.name == name || !table.column_names().any(is_rival))
}

pub fn match_columns<'a>(table: &Table, shape: &'a Shape) -> Vec<Option<&'a Column>> {
    table.column_names().map(|name| match_column(table, shape, name)).collect()
}

/// The unique index of the target that is on just the table's key. That of a partitioned mirror has the partitions' columns too.
pub fn key_index<'a>(table: &Table, shape: &'a Shape) -> Option<&'a Index> {
    let columns = match_columns(table, shape);
    let key: Vec<_> =
        table.key_indices().into_iter().map(|index| Some(&columns[index]?.name)).collect::<Option<_>>()?;
    let may_be_wider = (shape.kind == "p" || shape.has_heirs) && (table.info.changes || table.info.repeats);
    let is_given = |name: &String| columns.iter().flatten().any(|column| column.name == *name);
    let holds_key =
        |index: &&Index| index.is_immediate && !key.is_empty() && key.iter().all(|name| index.columns.contains(name));
    let fitting = shape
        .unique_indexes()
        .filter(holds_key)
        .filter(|index| index.columns.len() == key.len() || (may_be_wider && index.columns.iter().all(is_given)));
    fitting.min_by_key(|index| index.columns.len())
}

pub fn has_key(table: &Table, shape: &Shape) -> bool {
    key_index(table, shape).is_some()
}

/// Whether the source's table is copied without some of its heirs, which have their own targets.
pub fn stands_alone(table: &Table) -> bool {
    table
        .native(crate::SYSTEM)
        .is_some_and(|origin: Origin| origin.reading.is_only || !origin.reading.skipped.is_empty())
}

/// The target's name in a query or a deletion.
pub fn relation(table: &Table, name: &TableName, shape: &Shape) -> String {
    format!("{}{}", if shape.has_heirs && stands_alone(table) { "ONLY " } else { "" }, quote_table(name))
}

/// `existing` is None if Weir creates the table.
pub fn choose(table: &Table, existing: Option<&Shape>, write: Write) -> Result<(Delivery, Distribution)> {
    let (info, is_keyed) = (&table.info, existing.map_or(!table.info.key.is_empty(), |shape| has_key(table, shape)));
    let unique = existing.map_or(is_keyed.into(), |shape| shape.unique_indexes().count());
    if info.changes && existing.is_some_and(|shape| shape.has_foreign_keys || shape.is_referenced) {
        // Linked rows lock each other, so a second connection could wait for the first until the checkpoint.
        let matched = if is_keyed && write != Write::Insert { Ok(()) } else { write.check_unmatched(info) };
        return matched.map(|()| (Delivery::Transactional, Distribution::Single));
    } else if is_keyed && write != Write::Insert {
        let is_text = |index: &usize| *table.schema.field(*index).data_type() == arrow_schema::DataType::Utf8;
        return Ok(match (info.repeats || info.changes, unique > 1) {
            // A repeated row might meet a later one that has taken over its unique value.
            (true, true) if write == Write::Upsert && !info.restarts => (Delivery::Transactional, Distribution::Table),
            (_, true) => (Delivery::Idempotent, Distribution::Table),
            // The source may hold keys with different bytes to be equal.
            (true, _) if table.key_indices().iter().any(is_text) => (Delivery::Idempotent, Distribution::Table),
            (true, _) => (Delivery::Idempotent, Distribution::Key),
            (false, _) => (Delivery::Idempotent, Distribution::Any),
        });
    }
    write.check_unmatched(info)?;
    Ok(match info.changes {
        true => (Delivery::Transactional, Distribution::Table),
        // An open transaction would keep another with the same unique value waiting until the checkpoint.
        false => (
            if info.restarts { Delivery::Idempotent } else { Delivery::Transactional },
            if unique > 0 { Distribution::Single } else { Distribution::Any },
        ),
    })
}
