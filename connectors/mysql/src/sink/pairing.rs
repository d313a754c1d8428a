//! How the incoming columns and key meet those of a table that is there.

use weir_database::sink::{TargetColumn, TargetIndex, TargetTable};
use weir_sdk::Table;

use crate::catalog::{Index, TableSchema};
use crate::column::{Column, Kind};

/// The column of the target that takes each of the table's, if it has one.
pub fn match_columns<'a>(table: &Table, table_schema: &'a TableSchema) -> Vec<Option<&'a Column>> {
    let is_named_by = |column: &Column, name: &str| column.name.to_lowercase() == name.to_lowercase();
    let find = |name: &str| {
        let is_free = |column: &&Column| !table.column_names().any(|other| is_named_by(column, other));
        table_schema
            .columns
            .iter()
            .find(|column| is_named_by(column, name))
            .or(table_schema.column(name).filter(is_free))
    };
    table.column_names().map(find).collect()
}

pub fn pair(table: &Table, table_schema: &TableSchema) -> TargetTable {
    let column = |column: &Column| TargetColumn {
        name: column.name.clone(),
        type_name: column.column_type.clone(),
        is_nullable: column.nullable,
        needs_value: needs_value(column),
        is_generated: column.generated,
        is_number: matches!(
            column.kind(),
            Ok(Kind::Integer { .. } | Kind::Decimal(..) | Kind::Float(_) | Kind::Double(_))
        ),
    };
    let index = |index: &Index| TargetIndex {
        columns: index.columns().map(str::to_owned).collect(),
        is_unique: index.unique,
        serves_upserts: true,
    };
    let place = |column: Option<&Column>| table_schema.columns.element_offset(column?);
    TargetTable {
        columns: table_schema.columns.iter().map(column).collect(),
        indexes: table_schema.indexes.iter().map(index).collect(),
        pairs: match_columns(table, table_schema).into_iter().map(place).collect(),
        is_partitioned: table_schema.partitioning.is_some(),
    }
}

/// Whether an insert that leaves the column out fails.
pub fn needs_value(column: &Column) -> bool {
    !(column.nullable || column.has_default || column.auto_increment || column.generated)
}

/// The unique index by which an upsert finds a row.
pub fn key_index<'a>(table: &Table, table_schema: &'a TableSchema) -> Option<&'a Index> {
    pair(table, table_schema).key_index(table).map(|index| &table_schema.indexes[index])
}

/// Whether two of the table's rows could collide in the target. They can't in an id that the target counts itself.
pub fn has_unique_values(table: &Table, table_schema: &TableSchema) -> bool {
    let given = match_columns(table, table_schema);
    let is_counted = |name: &str| {
        let is_given = given.iter().flatten().any(|column| column.name == name);
        !is_given && table_schema.column(name).is_some_and(|column| column.auto_increment)
    };
    table_schema.indexes.iter().any(|index| index.unique && !index.columns().any(is_counted))
}

/// A replay, or a batch's last changes, may meet a stale row that still has a unique value. If the source compares such
/// values in the same way, that row is certain to be written again, so it can be replaced. Columns of the target's own would be lost.
pub fn may_replace(table: &Table, table_schema: &TableSchema) -> bool {
    let origin = table.native::<TableSchema>(crate::SYSTEM).unwrap_or_default();
    let given = match_columns(table, table_schema);
    let unique = Vec::from_iter(table_schema.indexes.iter().filter(|index| index.unique));
    let is_alike = |name: &str| {
        let origin = table.schema.field_with_name(name).ok().and_then(Column::of);
        origin
            .zip(table_schema.column(name))
            .is_some_and(|(origin, own)| origin.collation == own.collation && !own.generated)
    };
    let is_in_origin = |index: &&Index| {
        let is_same =
            |own: &Index| own.columns().eq(index.columns()) && (index.ordered || own.definition == index.definition);
        origin.indexes.iter().any(|own| own.unique && is_same(own)) && index.columns().all(is_alike)
    };
    let has_own_columns = table_schema.columns.iter().any(|column| !column.generated && !given.contains(&Some(column)));
    table.info.changes && unique.len() > 1 && unique.iter().all(is_in_origin) && !has_own_columns
}
