//! The keys of rows, as SQL that the server compares.

use arrow_schema::Field;
use weir_database::scan::any_key;
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::source::Keys;
use weir_sdk::{ColumnMetadata, RecordBatch, Result, Table};

use super::scan::{READ_PLAN, ReadPlan};
use crate::SYSTEM;
use crate::binlog::address;
use crate::catalog::TableSchema;
use crate::column::{Column, Kind};
use crate::session::{Session, hex, quote};

/// The condition that every key meets.
pub const ALL: &str = "TRUE";
const KEYS_PER_QUERY: usize = 1000;

/// Every server has it, and it ignores case, accents and spaces at the end.
const BLIND_COLLATION: &str = "utf8mb4_unicode_ci";

fn literal(cell: Cell, column: Option<&Column>) -> Option<String> {
    Some(match cell {
        Cell::Text(text) | Cell::Json(text) => {
            let plain = format!("_utf8mb4 x'{}'", hex(text.as_bytes()));
            // Unconverted, a character that the column can't hold would fail the query.
            match column.and_then(|column| column.charset().zip(column.collation.as_deref())) {
                Some((charset, collation)) => format!("CONVERT({plain} USING {charset}) COLLATE {collation}"),
                None => plain,
            }
        }
        Cell::Bytes(bytes) => format!("x'{}'", hex(bytes)),
        Cell::Float(number) => return literal(Cell::Double(number.into()), column),
        Cell::Double(number) => number.is_finite().then(|| format!("{number:e}"))?,
        Cell::Date(date) | Cell::DateTime(date, _) | Cell::Timestamp(date, _) if !(0..=9999).contains(&date.year) => {
            return None;
        }
        Cell::Timestamp(date, clock) => format!("'{}'", Cell::DateTime(date, clock).to_text()),
        Cell::Date(_) | Cell::DateTime(..) | Cell::Time(_) => format!("'{}'", cell.to_text()),
        Cell::Null | Cell::Nested(..) => return None,
        Cell::Bool(_) | Cell::Int(_) | Cell::UInt(_) | Cell::Decimal(..) => cell.to_text(),
    })
}

/// The column as it is to be compared.
fn compared(field: &Field, read_plan: &ReadPlan) -> (String, Option<Column>) {
    let name = read_plan.value(field);
    let column = Column::of(field);
    let own = column.as_ref().and_then(|column| column.collation.as_ref());
    if field.collation().is_none_or(|wanted| own.is_none_or(|own| *own == wanted.name)) {
        return (name, column);
    }
    let blind = Column { collation: Some(BLIND_COLLATION.to_owned()), ..Column::default() };
    (format!("CONVERT({name} USING utf8mb4) COLLATE {BLIND_COLLATION}"), Some(blind))
}

pub fn condition(table: &Table, keys: &Keys) -> String {
    let read_plan: ReadPlan = table.native(READ_PLAN).unwrap_or_default();
    let (names, columns): (Vec<_>, Vec<_>) =
        keys.table.columns().iter().map(|field| compared(field, &read_plan)).unzip();
    any_key(&names, &keys.spelled(|place, cell| literal(cell, columns[place].as_ref())))
}

/// False only for a base table, whose indexes are known.
pub fn are_indexed(table: &Table, keys: &Keys) -> bool {
    let begins = |first: &str| keys.table.column_names().any(|name| name == first);
    table.native::<TableSchema>(SYSTEM).is_none_or(|table_schema| {
        !table_schema.reads.is_empty()
            || table_schema.indexes.iter().any(|index| index.columns().next().is_some_and(begins))
    })
}

/// A text for each row that only rows with the same key bytes share.
pub fn texts(table: &Table, rows: &RecordBatch) -> Vec<String> {
    let cells = Cells::of(table, rows);
    let key = table.key_indices();
    let text = |row| serde_json::Value::from_iter(key.iter().map(|column| cells[*column].get(row).to_canonical()));
    (0..rows.num_rows()).map(|row| text(row).to_string()).collect()
}

/// An expression that sorts as the column's own value does.
fn sortable(cell: Cell, column: &Column) -> Option<String> {
    let cast = |name: &str| Some(format!("CAST({} AS {name})", literal(cell, None)?));
    match (cell, column.kind().ok()?) {
        (Cell::Text(label), Kind::Enum(labels)) => {
            let ordinal = labels.iter().position(|own| own == label).map(|place| place + 1);
            ordinal.or(label.is_empty().then_some(0)).map(|ordinal| ordinal.to_string())
        }
        (Cell::Date(_) | Cell::DateTime(..) | Cell::Timestamp(..), _) => cast("DATETIME(6)"),
        (Cell::Time(_), _) => cast("TIME(6)"),
        _ if address::width(&column.column_type).is_some() => cast(&column.column_type),
        _ => literal(cell, Some(column)),
    }
}

/// The indices of the rows whose key meets a condition on the key's columns. The server reads no table for it.
pub fn meeting(session: &Session, table: &Table, rows: &RecordBatch, condition: &str) -> Result<Vec<u32>> {
    let all = Vec::from_iter(0..rows.num_rows() as u32);
    if condition == ALL {
        return Ok(all);
    }
    let cells = Cells::of(table, rows);
    let key = Vec::from_iter(table.key_indices().into_iter().map(|index| (index, Column::of(&table.columns()[index]))));
    let select = |row: &u32| {
        let value = |(index, column): &(usize, Option<Column>)| {
            let expression = sortable(cells[*index].get(*row as usize), column.as_ref()?)?;
            Some(format!("{expression} AS {}", quote(table.columns()[*index].name())))
        };
        let values: Vec<_> = key.iter().map(value).collect::<Option<_>>()?;
        Some(format!("SELECT {row} AS _weir_row, {}", values.join(", ")))
    };
    let selects = Vec::from_iter(all.iter().filter_map(select));
    let mut found = Vec::new();
    for selects in selects.chunks(KEYS_PER_QUERY) {
        // A limit keeps the server from pushing the condition into the union, which crashes MySQL 8.0 if a key is empty bytes.
        let changed = format!("{} LIMIT {}", selects.join(" UNION ALL "), selects.len());
        let sql = format!("SELECT _weir_row FROM ({changed}) AS changed WHERE {condition}");
        found.extend(session.show(&sql)?.concat().iter().filter_map(|row| row.parse::<u32>().ok()));
    }
    found.sort_unstable();
    Ok(found)
}
