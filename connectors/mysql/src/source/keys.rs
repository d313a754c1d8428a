//! Keys as a condition that the server can answer from an index.

use arrow_schema::Field;
use weir_databases::scan::any_key;
use weir_sdk::cell::Cell;
use weir_sdk::source::Keys;
use weir_sdk::{ColumnMetadata, Table};

use crate::SYSTEM;
use crate::catalog::Shape;
use crate::column::Column;
use crate::session::{hex, quote};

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
fn compared(field: &Field) -> (String, Option<Column>) {
    let (name, column) = (quote(field.name()), Column::of(field));
    let own = column.as_ref().and_then(|column| column.collation.as_ref());
    if field.collation().is_none_or(|wanted| own.is_none_or(|own| *own == wanted.name)) {
        return (name, column);
    }
    let blind = Column { collation: Some(BLIND_COLLATION.to_owned()), ..Column::default() };
    (format!("CONVERT({name} USING utf8mb4) COLLATE {BLIND_COLLATION}"), Some(blind))
}

pub fn condition(keys: &Keys) -> String {
    let (names, columns): (Vec<_>, Vec<_>) = keys.table.columns().iter().map(|field| compared(field)).unzip();
    any_key(&names, &keys.spelled(|place, cell| literal(cell, columns[place].as_ref())))
}

/// False only for a base table, whose indexes are known.
pub fn are_indexed(table: &Table, keys: &Keys) -> bool {
    let begins = |first: &str| keys.table.column_names().any(|name| name == first);
    table.native::<Shape>(SYSTEM).is_none_or(|shape| {
        !shape.reads.is_empty() || shape.indexes.iter().any(|index| index.columns().next().is_some_and(begins))
    })
}
