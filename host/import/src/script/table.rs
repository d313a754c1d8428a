//! One CREATE TABLE.

use serde_json::{Map, Value};

use super::cursor::Cursor;
use super::rewrite::with_fields;
use crate::draft::Column;
use crate::sql_text::{Token, divide, spelled, tokens};
use crate::types::weir_type;

const MOST_LEVELS: usize = 32;

#[derive(Clone, Default)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub partitions: Vec<String>,
    /// Each field of a ROW, by its path from the column, with Weir's name for its type.
    pub fields: Vec<(Vec<String>, String)>,
    /// From its WATERMARK.
    pub lateness: Option<String>,
    pub options: Map<String, Value>,
    /// Why it can't be read, which matters only if it is.
    pub unreadable: Vec<String>,
}

fn metadata(name: &str, kind: &str) -> Option<String> {
    Some(match name {
        "topic" | "partition" | "offset" => format!("_{name}"),
        "database_name" => "_database".into(),
        "table_name" => "_table".into(),
        "leader-epoch" => "_leader_epoch".into(),
        "timestamp-type" => "_time_type".into(),
        "timestamp" if kind == "timestamp" => "_time".into(),
        "timestamp" => "CAST(_time AS DATETIME)".into(),
        _ => return None,
    })
}

fn lateness(mut cursor: Cursor) -> Result<String, String> {
    let column = cursor.name()?;
    cursor.expect("as")?;
    let same = cursor.name()?;
    let unknown = cursor.fault("a watermark is its column, less an INTERVAL of seconds, minutes, hours or days");
    let (count, unit) = match cursor.skip("- interval") {
        true => (cursor.string()?, cursor.name()?.to_lowercase()),
        false => ("0".into(), "second".into()),
    };
    let units = [("second", 1e3), ("minute", 6e4), ("hour", 3.6e6), ("day", 8.64e7)];
    let factor = units.iter().find(|(name, _)| unit.trim_end_matches('s') == *name).map(|(_, factor)| factor);
    let milliseconds = count.parse::<f64>().ok().zip(factor).map(|(count, factor)| count * factor);
    milliseconds
        .filter(|_| column == same && cursor.rest().is_empty())
        .map(|length| format!("{length:.0}ms"))
        .ok_or(unknown)
}

impl Table {
    pub fn parse(name: String, mut cursor: Cursor) -> Result<Self, String> {
        let mut table = Self { name, ..Self::default() };
        for element in divide(cursor.parenthesised().unwrap_or_default(), ",") {
            table.element(Cursor::new(element))?;
        }
        if cursor.skip("comment") {
            cursor.string()?;
        }
        if cursor.skip("partitioned by") {
            let names = divide(cursor.parenthesised().unwrap_or_default(), ",");
            table.partitions = names.into_iter().map(|name| Cursor::new(name).name()).collect::<Result<_, _>>()?;
        }
        cursor.expect("with")?;
        for option in
            divide(cursor.parenthesised().ok_or_else(|| cursor.fault("options in parentheses should come here"))?, ",")
        {
            let mut option = Cursor::new(option);
            let (key, value) = option.assignment()?;
            if table.options.insert(key.clone(), value.into()).is_some() {
                return Err(option.fault(&format!("'{key}' is set twice")));
            }
        }
        for value in table.columns.iter_mut().filter_map(|column| column.value.as_mut()) {
            *value = with_fields(&tokens(value)?, &table.fields);
        }
        cursor.expect_end().map(|()| table)
    }

    fn note_fields(&mut self, path: &[String], written: &[Token]) {
        let [kind, _, members @ .., _] = written else { return };
        if kind.is("row") && path.len() < MOST_LEVELS {
            for member in divide(members, ",").into_iter() {
                let mut cursor = Cursor::new(member);
                let Ok(name) = cursor.name() else { continue };
                let path = [path, &[name]].concat();
                let written = cursor.until(&["not", "null"]);
                self.fields.extend(weir_type(&spelled(written), "decimal(10,0)").map(|kind| (path.clone(), kind)));
                self.note_fields(&path, written);
            }
        }
    }

    fn element(&mut self, mut cursor: Cursor) -> Result<(), String> {
        if cursor.skip("constraint") {
            cursor.name()?;
        }
        if cursor.skip("primary key") {
            let names = divide(cursor.parenthesised().unwrap_or_default(), ",");
            self.key = names.into_iter().map(|name| Cursor::new(name).name()).collect::<Result<_, _>>()?;
            cursor.skip("not enforced");
            return cursor.expect_end();
        } else if cursor.skip("watermark for") {
            return lateness(cursor).map(|lateness| self.lateness = Some(lateness));
        }
        let mut column = Column::named(cursor.name()?);
        if cursor.skip("as") {
            column.value = Some(spelled(cursor.until(&["comment"])));
        } else {
            let written = cursor.until(&["not", "null", "primary", "metadata", "comment"]);
            self.note_fields(std::slice::from_ref(&column.name), written);
            let written = spelled(written);
            // Weir's own names for types are taken too.
            let own = [
                "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64",
                "duration",
            ];
            let own = own.into_iter().find(|own| own.eq_ignore_ascii_case(&written)).map(String::from);
            column.kind = Some(
                weir_type(&written, "decimal(10,0)")
                    .or(own)
                    .ok_or_else(|| cursor.fault(&format!("Weir knows no type \"{written}\"")))?,
            );
        }
        while !cursor.rest().is_empty() {
            if cursor.skip("primary key") {
                self.key = vec![column.name.clone()];
            } else if cursor.skip("comment") {
                cursor.string()?;
            } else if cursor.skip("metadata") {
                let name = if cursor.skip("from") { cursor.string()? } else { column.name.clone() };
                let value = metadata(&name, column.kind.as_deref().unwrap_or_default());
                self.unreadable
                    .extend(value.is_none().then(|| cursor.fault(&format!("Weir has no metadata '{name}'"))));
                column.value = value.or(Some("NULL".into()));
            } else if !["not null", "null", "not enforced", "virtual"].iter().any(|words| cursor.skip(words)) {
                return cursor.expect_end();
            }
        }
        self.columns.push(column);
        Ok(())
    }
}
