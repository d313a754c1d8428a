//! Decides how a table's rows land exactly once.

use serde::{Deserialize, Serialize};
use weir_database::landing::{Undo, Write};
use weir_sdk::sink::{Delivery, Distribution, Target};
use weir_sdk::{Error, Result, Table, TableName};

use super::config::Options;
use crate::catalog::{Index, Shape};
use crate::column::Column;

/// What the committer decided, and the writers follow.
#[derive(Clone, Serialize, Deserialize)]
pub struct Landing {
    pub table: TableName,
    pub write: Write,
    /// Weir creates the table, and so adds its indexes after the copy.
    pub creates: bool,
    pub undo: Undo,
    /// The planned change is to be carried out on the rows: an overwrite, a reset, a truncate or a drop.
    pub destroys: bool,
    /// The table held no rows but the job's own, so a new copy may empty it.
    pub is_exclusive: bool,
    /// A copy of it has ended.
    pub was_copied: bool,
    /// The server still shows it if the drop is planned in the same epoch.
    pub is_dropped: bool,
    /// The clauses of the planned ALTER TABLE, and a hash of the table that they were made for.
    pub alteration: Option<(String, String)>,
    /// The names of the checks that go before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_checks: Vec<String>,
}

impl Landing {
    pub fn of(target: &Target<Options>) -> Result<Self> {
        target.planned()?.ok_or_else(|| Error::internal("a table has no plan"))
    }
}

/// The column of the target that takes each of the table's, if it has one.
pub fn match_columns<'a>(table: &Table, shape: &'a Shape) -> Vec<Option<&'a Column>> {
    let is_named_by = |column: &Column, name: &str| column.name.to_lowercase() == name.to_lowercase();
    let find = |name: &str| {
        let is_free = |column: &&Column| !table.column_names().any(|other| is_named_by(column, other));
        shape.columns.iter().find(|column| is_named_by(column, name)).or(shape.column(name).filter(is_free))
    };
    table.column_names().map(find).collect()
}

/// The unique index of the target that is on just the table's key. That of a partitioned mirror has the partitions' columns too.
pub fn key_index<'a>(table: &Table, shape: &'a Shape) -> Option<&'a Index> {
    let columns = match_columns(table, shape);
    let key: Vec<_> = table
        .key_indices()
        .into_iter()
        .map(|index| columns[index].map(|column| column.name.as_str()))
        .collect::<Option<_>>()?;
    let may_be_wider = shape.partitioning.is_some() && (table.info.changes || table.info.repeats) && !key.is_empty();
    let is_given = |name: &str| columns.iter().flatten().any(|column| column.name == name && !column.generated);
    let holds_key = |index: &&Index| index.unique && key.iter().all(|name| index.columns().any(|own| own == *name));
    let fits = |index: &&Index| index.parts.len() == key.len() || (may_be_wider && index.columns().all(is_given));
    shape.indexes.iter().filter(holds_key).filter(fits).min_by_key(|index| index.parts.len())
}

/// Whether two of the table's rows could collide in the target. They can't in an id that the target counts itself.
pub fn has_unique_values(table: &Table, shape: &Shape) -> bool {
    let given = match_columns(table, shape);
    let is_counted = |name: &str| {
        let is_given = given.iter().flatten().any(|column| column.name == name);
        !is_given && shape.column(name).is_some_and(|column| column.auto_increment)
    };
    shape.indexes.iter().any(|index| index.unique && !index.columns().any(is_counted))
}

/// A replay, or a batch's last changes, may meet a stale row that still has a unique value. If the source compares such
/// values in the same way, that row is certain to be written again, so it can be replaced. Columns of the target's own would be lost.
pub fn may_replace(table: &Table, shape: &Shape) -> bool {
    let (origin, given) = (table.native::<Shape>(crate::SYSTEM).unwrap_or_default(), match_columns(table, shape));
    let unique = Vec::from_iter(shape.indexes.iter().filter(|index| index.unique));
    let is_alike = |name: &str| {
        let origin = table.schema.field_with_name(name).ok().and_then(Column::of);
        origin.zip(shape.column(name)).is_some_and(|(origin, own)| origin.collation == own.collation && !own.generated)
    };
    let is_in_origin = |index: &&Index| {
        let is_same =
            |own: &Index| own.columns().eq(index.columns()) && (index.ordered || own.definition == index.definition);
        origin.indexes.iter().any(|own| own.unique && is_same(own)) && index.columns().all(is_alike)
    };
    let has_own_columns = shape.columns.iter().any(|column| !column.generated && !given.contains(&Some(column)));
    table.info.changes && unique.len() > 1 && unique.iter().all(is_in_origin) && !has_own_columns
}

/// `existing` is None if Weir creates the table. `replaces` means that its writers will remove stale rows.
pub fn choose(
    table: &Table,
    existing: Option<&Shape>,
    write: Write,
    replaces: bool,
) -> Result<(Delivery, Distribution)> {
    let info = &table.info;
    let has_key = existing.map_or(!info.key.is_empty(), |shape| key_index(table, shape).is_some());
    let unique_indexes = |shape: &Shape| shape.indexes.iter().filter(|index| index.unique).count();
    // A created table gets its origin's unique indexes when the copy ends.
    let later = table.native(crate::SYSTEM).filter(|_| info.repeats || info.changes).as_ref().map_or(0, unique_indexes);
    let unique = existing.map_or(later.max(has_key.into()), unique_indexes);
    if has_key && write != Write::Insert {
        let has_text_key = table
            .key_indices()
            .iter()
            .any(|index| *table.schema.field(*index).data_type() == arrow_schema::DataType::Utf8);
        return Ok(match info.repeats || info.changes {
            // A repeated row might meet a later one that has taken over its unique value.
            true if unique > 1 && write == Write::Upsert && !replaces && !info.restarts => {
                (Delivery::Transactional, Distribution::Table)
            }
            // Keys with different bytes may be equal to the server, or meet in another index.
            _ if unique > 1 => (Delivery::Idempotent, Distribution::Table),
            true if has_text_key => (Delivery::Idempotent, Distribution::Table),
            true => (Delivery::Idempotent, Distribution::Key),
            false => (Delivery::Idempotent, Distribution::Any),
        });
    }
    write.check_unmatched(info)?;
    if info.changes {
        // A deletion finds its row by all its values, and must not be repeated.
        return Ok((Delivery::Transactional, Distribution::Table));
    }
    // Two open transactions with one unique value would wait for each other until the checkpoint.
    let distribution = if unique > 0 { Distribution::Single } else { Distribution::Any };
    Ok((if info.restarts { Delivery::Idempotent } else { Delivery::Transactional }, distribution))
}
