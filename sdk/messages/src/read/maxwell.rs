//! Maxwell's rows. They state no types.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_formats::json;
use weir_sdk::queue::Message;
use weir_sdk::{Operation, Result};

use super::record::{Content, Parser, Record, Text, as_text, envelope, members};

#[derive(Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    database: Option<Text<'a>>,
    table: Option<Text<'a>>,
    r#type: Text<'a>,
    data: Option<&'a RawValue>,
    old: Option<&'a RawValue>,
    primary_key_columns: Option<Vec<Text<'a>>>,
}

pub struct Maxwell;

/// A message's key is `{"database": …, "table": …, "pk.id": 1}`.
fn read_key<'a>(message: &Message<'a>) -> Option<Record<'a>> {
    let all = json::read_object(message.key?).ok()?;
    let text = |wanted: &str| {
        all.iter().find(|(name, _)| name == wanted).map(|(_, value)| Cow::Owned(value.text().to_owned()))
    };
    let table = text("database").zip(text("table"));
    let values: Vec<_> = all
        .into_iter()
        .filter_map(|(name, value)| Some((name.strip_prefix("pk.")?.to_owned().into(), value)))
        .collect();
    (!values.is_empty()).then(|| Record { table, ..Record::deletion(values) })
}

fn read<'a>(message: &Message<'a>, value: &'a [u8]) -> Result<Content<'a>, String> {
    let row: Row = envelope(as_text(value)?, "maxwell-json")?;
    let operation = match &*row.r#type.0 {
        "insert" | "update" => Operation::Insert,
        "bootstrap-insert" => Operation::Read,
        "delete" => Operation::Delete,
        other if ["bootstrap-", "table-", "database-", "heartbeat"].iter().any(|kind| other.starts_with(kind)) => {
            return Ok(Content::Other);
        }
        _ => return Err("it has no `type` that maxwell-json knows".into()),
    };
    let listed = row.primary_key_columns.map(|names| names.into_iter().map(|name| name.0).collect());
    let record = Record {
        table: row.table.map(|table| (row.database.unwrap_or_default().0, table.0)),
        values: members(row.data.ok_or("it lacks its `data`")?)?,
        key: listed.or_else(|| Some(read_key(message)?.values.into_iter().map(|(name, _)| name).collect())),
        operation,
        ..Record::default()
    };
    // An update that changed no logged column has no `old`.
    let old = (row.r#type.0 == "update").then(|| row.old.map_or(Ok(Vec::new()), members)).transpose()?;
    Ok(Content::Records(vec![old.into_iter().fold(record, Record::with_old)]))
}

impl Parser for Maxwell {
    fn parse<'a>(&'a mut self, message: &Message<'a>) -> Result<Result<Content<'a>, String>> {
        Ok(message.value.map_or_else(|| Ok(Content::Tombstone(read_key(message))), |value| read(message, value)))
    }
}
