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

/// Its columns' names are in lower case.
fn read_key<'a>(message: &Message<'a>) -> Option<Record<'a>> {
    let key = message.key?;
    read_hash_key(key).or_else(|| read_array_key(key)).filter(|record| !record.values.is_empty())
}

/// `["DATABASE", "TABLE", [{"id": 1}]]`
fn read_array_key(key: &[u8]) -> Option<Record<'_>> {
    let (database, table, columns): (Text, Text, Vec<&RawValue>) = serde_json::from_slice(key).ok()?;
    let columns = columns.into_iter().map(members).collect::<Result<Vec<_>, String>>().ok()?;
    Some(Record { table: Some((database.0, table.0)), ..Record::deletion(columns.concat()) })
}

/// `{"database": …, "table": …, "pk.id": 1}`
fn read_hash_key(key: &[u8]) -> Option<Record<'_>> {
    let all = json::read_object(key).ok()?;
    let text = |wanted: &str| {
        all.iter().find(|(name, _)| name == wanted).map(|(_, value)| Cow::Owned(value.text().to_owned()))
    };
    let table = text("database").zip(text("table"));
    let values: Vec<_> = all
        .into_iter()
        .filter_map(|(name, value)| Some((name.strip_prefix("pk.")?.to_owned().into(), value)))
        .collect();
    Some(Record { table, ..Record::deletion(values) })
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
    let listed: Option<Vec<_>> = row.primary_key_columns.map(|names| names.into_iter().map(|name| name.0).collect());
    let values = members(row.data.ok_or("it lacks its `data`")?)?;
    let as_in_data = |name: Cow<'a, str>| {
        let mut names = values.iter().map(|(own, _)| own);
        let found = names.clone().find(|own| **own == name).or_else(|| names.find(|own| own.to_lowercase() == *name));
        found.cloned().unwrap_or(name)
    };
    let key =
        listed.or_else(|| Some(read_key(message)?.values.into_iter().map(|(name, _)| as_in_data(name)).collect()));
    let record = Record {
        table: row.table.map(|table| (row.database.unwrap_or_default().0, table.0)),
        values,
        key,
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
