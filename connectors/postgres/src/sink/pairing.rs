//! How the incoming columns and key meet those of a table that is there.

use weir_database::sink::{TargetColumn, TargetIndex, TargetTable};
use weir_sdk::name::loose;
use weir_sdk::{Table, TableName};

use crate::catalog::{Column, Index, Kind, TableSchema};
use crate::session::quote_table;
use crate::source::Origin;

/// The column of the target that takes the table's of this name, unless a second might mean it too.
pub fn match_column<'a>(table: &Table, table_schema: &'a TableSchema, name: &str) -> Option<&'a Column> {
    let is_rival = |other: &str| other != name && loose(other) == loose(name);
    table_schema.column(name).filter(|column| column.name == name || !table.column_names().any(is_rival))
}

pub fn match_columns<'a>(table: &Table, table_schema: &'a TableSchema) -> Vec<Option<&'a Column>> {
    table.column_names().map(|name| match_column(table, table_schema, name)).collect()
}

pub fn pair(table: &Table, table_schema: &TableSchema) -> TargetTable {
    let column = |column: &Column| TargetColumn {
        name: column.name.clone(),
        type_name: column.type_name.clone(),
        is_nullable: column.is_nullable,
        needs_value: !column.is_nullable && !column.has_default,
        is_generated: column.is_generated,
        is_number: matches!(
            column.kind,
            Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Float32 | Kind::Float64 | Kind::Numeric(_)
        ),
    };
    let index = |index: &Index| TargetIndex {
        columns: index.columns.clone(),
        is_unique: index.is_unique,
        serves_upserts: index.is_immediate,
    };
    let place = |column: Option<&Column>| table_schema.columns.element_offset(column?);
    TargetTable {
        columns: table_schema.columns.iter().map(column).collect(),
        indexes: table_schema.indexes.iter().map(index).collect(),
        pairs: match_columns(table, table_schema).into_iter().map(place).collect(),
        is_partitioned: table_schema.kind == "p" || table_schema.has_heirs,
    }
}

/// The unique index by which an upsert finds a row.
pub fn key_index<'a>(table: &Table, table_schema: &'a TableSchema) -> Option<&'a Index> {
    pair(table, table_schema).key_index(table).map(|index| &table_schema.indexes[index])
}

/// Whether the source's table is copied without some of its heirs, which have their own targets.
pub fn stands_alone(table: &Table) -> bool {
    table
        .native(crate::SYSTEM)
        .is_some_and(|origin: Origin| origin.read_plan.is_only || !origin.read_plan.skipped.is_empty())
}

/// The target's name in a query or a deletion.
pub fn relation(table: &Table, name: &TableName, table_schema: &TableSchema) -> String {
    format!("{}{}", if table_schema.has_heirs && stands_alone(table) { "ONLY " } else { "" }, quote_table(name))
}
