//! Canal's flat messages, in which every value is a string.

use std::io::Write;

use serde_json::{Map, Value};
use weir_formats::mysql_type::Kind;
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::text::write_json_string;
use weir_sdk::zone::Zone;
use weir_sdk::{Operation, Result, Table};

use super::{Change, Labels, Style, WriteOptions, Written, differs, json_text};
use crate::mysql_column::mysql_type;

pub struct Canal {
    columns: Labels,
    key: Labels,
    kinds: Vec<Option<Kind>>,
    zone: Zone,
    /// As JSON.
    database: String,
    table: String,
    mysql_types: String,
    key_names: String,
    sql_types: String,
    truncation: String,
}

/// The codes of `java.sql.Types`.
fn sql_type(spelled: &str) -> i32 {
    let is_unsigned = spelled.contains("unsigned");
    match spelled.split(['(', ' ']).next().unwrap_or_default() {
        // Java has no unsigned numbers, so these need the next larger type.
        "tinyint" if is_unsigned => 5,
        "smallint" if is_unsigned => 4,
        "int" if is_unsigned => -5,
        "bigint" if is_unsigned => 3,
        "bit" | "set" => -7,
        "tinyint" => -6,
        "bigint" => -5,
        "char" => 1,
        "decimal" => 3,
        "int" | "mediumint" | "enum" => 4,
        "smallint" => 5,
        "float" => 7,
        "double" => 8,
        "date" => 91,
        "time" => 92,
        "datetime" | "timestamp" => 93,
        name if name.ends_with("blob") || name.ends_with("binary") => 2004,
        name if Kind::parse(name) == Some(Kind::Geometry) => 2004,
        name if name.ends_with("text") => 2005,
        _ => 12,
    }
}

impl Canal {
    pub fn new(table: &Table, options: &WriteOptions, context: &weir_sdk::Context) -> Result<Self> {
        let types: Vec<_> = table.columns().iter().map(|field| mysql_type(field)).collect();
        let by_name = |value: fn(&str) -> Value| {
            Value::from(Map::from_iter(
                table.column_names().map(str::to_owned).zip(types.iter().map(|spelled| value(spelled))),
            ))
            .to_string()
        };
        Ok(Self {
            columns: Labels::all(table),
            key: Labels::new(table, table.key_indices()),
            kinds: types.iter().map(|spelled| Kind::parse(spelled)).collect(),
            zone: Zone::or_utc(options.time_zone.as_deref().or(context.time_zone.as_deref()))?,
            database: json_text(&table.name().database),
            table: json_text(&table.name().table),
            mysql_types: by_name(|spelled| spelled.into()),
            key_names: serde_json::to_string(&Some(&table.info.key).filter(|key| !key.is_empty()))?,
            sql_types: by_name(|spelled| sql_type(spelled).into()),
            truncation: json_text(&format!("TRUNCATE TABLE `{}`", table.name().table.replace('`', "``"))),
        })
    }

    /// An ENUM is its number, a SET its bits, and bytes are the characters of ISO 8859-1.
    fn write_cell(&self, column: usize, cell: Cell, out: &mut Vec<u8>) -> Option<()> {
        let index = |labels: &[String], label: &str| labels.iter().position(|own| own == label);
        let text = match (cell, &self.kinds[column]) {
            (Cell::Null, _) => return super::written(cell, out),
            (Cell::Text(text), Some(Kind::Enum(labels))) => {
                index(labels, text).map(|index| index + 1).or(text.is_empty().then_some(0))?.to_string()
            }
            (Cell::Text(text), Some(Kind::Set(labels))) => text
                .split_terminator(',')
                .try_fold(0_u64, |bits, label| Some(bits | 1 << index(labels, label)?))?
                .to_string(),
            (Cell::Text(text) | Cell::Json(text), _) => return super::written(Cell::Text(text), out),
            (Cell::Bytes(bytes), _) => bytes.iter().map(|byte| char::from(*byte)).collect(),
            (Cell::Int(0), Some(Kind::Year)) => "0000".to_owned(),
            (Cell::Bool(value), _) => u8::from(value).to_string(),
            (Cell::Timestamp(..), _) => self.zone.to_clock(cell).to_text(),
            _ => cell.to_text(),
        };
        write_json_string(&text, out);
        Some(())
    }

    fn write_row(&self, cells: &[Cells], row: usize, is_wanted: impl Fn(usize) -> bool, out: &mut Vec<u8>) -> Written {
        out.push(b'[');
        self.columns.open(out, is_wanted, |column, out| self.write_cell(column, cells[column].get(row), out))?;
        out.extend_from_slice(b"}]");
        Ok(())
    }
}

impl Style for Canal {
    fn key(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) -> Written {
        self.key.open_plain(cells, row, out).map(|()| out.push(b'}'))
    }

    fn value(&mut self, cells: &[Cells], change: &Change, out: &mut Vec<u8>) -> Written {
        let Self { database, table, mysql_types, key_names, sql_types, .. } = &*self;
        out.extend_from_slice(b"{\"data\":");
        self.write_row(cells, change.row(), |_| true, out)?;
        let committed = change.committed_at() / 1000;
        let id = change.mark.map_or(0, |(mark, _)| mark.offset);
        let gtid = json_text(change.mark.and_then(|(mark, _)| mark.id.as_deref()).unwrap_or_default());
        let _ = write!(
            out,
            r#","database":{database},"es":{committed},"gtid":{gtid},"id":{id},"isDdl":false,"mysqlType":{mysql_types},"old":"#
        );
        match change.before.zip(change.after) {
            Some((before, after)) => {
                self.write_row(cells, before, |column| differs(&cells[column], [before, after]), out)?
            }
            None => out.extend_from_slice(b"null"),
        }
        let kind = match change.operation {
            Operation::Read | Operation::Insert => "INSERT",
            Operation::UpdateBefore | Operation::UpdateAfter => "UPDATE",
            Operation::Delete => "DELETE",
        };
        let now = change.now / 1000;
        let _ = write!(
            out,
            r#","pkNames":{key_names},"sql":"","sqlType":{sql_types},"table":{table},"ts":{now},"type":"{kind}"}}"#
        );
        Ok(())
    }

    fn truncate(&mut self, change: &Change, out: &mut Vec<u8>) -> bool {
        let Self { database, table, truncation, .. } = self;
        let now = change.now / 1000;
        let _ = write!(
            out,
            r#"{{"data":null,"database":{database},"es":{now},"gtid":"","id":0,"isDdl":true,"mysqlType":null,"old":null,"#
        );
        write!(
            out,
            r#""pkNames":null,"sql":{truncation},"sqlType":null,"table":{table},"ts":{now},"type":"TRUNCATE"}}"#
        )
        .is_ok()
    }
}
