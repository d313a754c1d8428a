//! Debezium's change events, with or without their schema.

use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use weir_formats::json;
use weir_sdk::cell::UNCHANGED;
use weir_sdk::queue::Message;
use weir_sdk::value::Raw;
use weir_sdk::{Operation, Result, TableName};

use super::record::{Content, Members, Parser, Recent, Record, Stated, Text, as_text, envelope, members};
use crate::connect::Coding;

const FORMAT: &str = "debezium-json";
/// The placeholder as text, as bytes, and as an array of numbers.
const UNAVAILABLE: [&str; 3] = [
    UNCHANGED,
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101",
];

#[derive(Deserialize)]
struct Wrapped<'a> {
    schema: Value,
    #[serde(borrow)]
    payload: &'a RawValue,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    source: Option<Source<'a>>,
    op: Option<Text<'a>>,
    /// These tell a heartbeat, a statement and a transaction's bounds from any other object.
    ts_ms: Option<IgnoredAny>,
    ddl: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Source<'a> {
    #[serde(borrow)]
    db: Option<Text<'a>>,
    schema: Option<Text<'a>>,
    table: Option<Text<'a>>,
}

type Schemas = Recent<Option<Rc<Stated>>>;

#[derive(Default)]
pub struct Debezium {
    /// By all that comes before the payload.
    values: Schemas,
    keys: Schemas,
}

fn columns(fields: &Value) -> Option<Rc<Stated>> {
    fields.as_array()?.iter().map(Coding::column).collect::<Option<_>>().map(Rc::new)
}

/// The payload, and the columns that `pick` finds in the schema.
fn unwrap<'a>(
    bytes: &'a [u8],
    known: &mut Schemas,
    pick: fn(&Value) -> Option<Rc<Stated>>,
) -> Result<(&'a str, Option<Rc<Stated>>), String> {
    let text = as_text(bytes)?.trim_ascii();
    let inside = text.strip_suffix('}').unwrap_or_default();
    if let Some((length, stated)) = known.find(|opening| inside.starts_with(opening)) {
        return Ok((&inside[length..], stated));
    }
    let first_name = inside.get(1..).unwrap_or_default().trim_ascii_start();
    let may_be_wrapped = first_name.starts_with("\"schema\"") || first_name.starts_with("\"payload\"");
    let Some(Wrapped { schema, payload }) = may_be_wrapped.then(|| serde_json::from_str(text).ok()).flatten() else {
        return Ok((text, None));
    };
    let opening = inside.strip_suffix(payload.get());
    Ok((payload.get(), opening.map_or_else(|| pick(&schema), |opening| known.add(opening, pick(&schema)))))
}

fn image_columns(schema: &Value) -> Option<Rc<Stated>> {
    columns(&schema["fields"].as_array()?.iter().find(|field| field["field"] == "after")?["fields"])
}

impl Debezium {
    fn key<'a>(&mut self, message: &Message<'a>) -> Option<(Members<'a>, Option<Rc<Stated>>)> {
        let (text, stated) = unwrap(message.key?, &mut self.keys, |schema| columns(&schema["fields"])).ok()?;
        json::read_object(text.as_bytes()).ok().map(|members| (members, stated))
    }

    fn tombstone<'a>(&mut self, message: &Message<'a>) -> Content<'a> {
        Content::Tombstone(self.key(message).map(|(mut values, stated)| {
            let identifier = Vec::from_iter(values.extract_if(.., |(name, _)| name.starts_with("__dbz__"))).pop();
            let table = identifier
                .and_then(|(_, name)| if let Raw::String(name, _) = name { Some(("".into(), name)) } else { None });
            Record { table, stated, ..Record::deletion(values) }
        }))
    }

    fn read<'a>(&mut self, message: &Message<'a>) -> Result<Content<'a>, String> {
        let unwrapped = message.value.map(|value| unwrap(value, &mut self.values, image_columns)).transpose()?;
        let Some((text, stated)) = unwrapped.filter(|(text, _)| *text != "null") else {
            return Ok(self.tombstone(message));
        };
        let event: Event = envelope(text, FORMAT)?;
        let catalog = event
            .source
            .as_ref()
            .and_then(|source| source.schema.as_ref().and(source.db.as_ref()))
            .map(|db| db.0.clone());
        let table =
            event.source.and_then(|source| Some((source.schema.or(source.db).unwrap_or_default().0, source.table?.0)));
        let (operation, before, image) = match (event.op.as_ref().map(|op| &*op.0), event.before) {
            (Some("r"), _) => (Operation::Read, None, event.after),
            // Some databases do not log the row as it was.
            (Some("c"), _) | (Some("u"), None) => (Operation::Insert, None, event.after),
            (Some("u"), before) => (Operation::UpdateAfter, before, event.after),
            (Some("d"), before) => (Operation::Delete, None, before),
            (Some("t"), _) => {
                let (database, table) = table.ok_or("it truncates a table that it does not name")?;
                return Ok(Content::Truncate(TableName::new(database, table)));
            }
            (Some("m"), _) => return Ok(Content::Other),
            (None, None) if event.after.is_none() && (event.ts_ms.is_some() || event.ddl.is_some()) => {
                return Ok(Content::Other);
            }
            _ => return Err(format!("it has no `op` that {FORMAT} knows")),
        };
        let names = |(members, _): (Members<'a>, _)| {
            members.into_iter().map(|(name, _)| name).filter(|name| !name.starts_with("__dbz__")).collect()
        };
        let key = self.key(message).map(names);
        let values = members(image.ok_or("it lacks the row that its `op` needs")?)?;
        let mut record = Record {
            table,
            catalog,
            operation,
            before: before.map(members).transpose()?,
            values,
            key,
            stated,
            omits: false,
        };
        if UNAVAILABLE.iter().any(|spelling| text.contains(spelling)) {
            fill_unavailable(&mut record);
        }
        Ok(Content::Records(vec![record]))
    }
}

/// Whether it looks like a decimal's bytes, or like the days, milliseconds or microseconds of a date from 1980 on.
pub fn may_be_encoded(value: &Raw) -> bool {
    match value {
        Raw::String(text, _) => {
            let is_word = text.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
            !is_word && BASE64_STANDARD.decode(&**text).is_ok_and(|bytes| bytes.len() <= 16)
        }
        _ => value
            .text()
            .parse::<i64>()
            .is_ok_and(|number| matches!(number, 3652..50_000 | 315_000_000_000..5_000_000_000_000_000)),
    }
}

pub fn is_unavailable(value: &Raw) -> bool {
    let text = value.text().trim_matches(['[', ']', '{', '}']);
    let text = text.split('"').nth(1).unwrap_or(text);
    UNAVAILABLE.contains(&text)
}

/// An unchanged large value is not in PostgreSQL's log, unless the old row has it.
fn fill_unavailable(record: &mut Record) {
    let old = record.before.as_mut().or((record.operation == Operation::Delete).then_some(&mut record.values));
    old.into_iter().flatten().filter(|(_, value)| is_unavailable(value)).for_each(|(_, value)| *value = Raw::Null);
    for (name, value) in record.values.iter_mut().filter(|(_, value)| is_unavailable(value)) {
        match record.before.iter().flatten().find(|(own, old)| own == name && *old != Raw::Null) {
            Some((_, old)) => *value = old.clone(),
            None => record.omits = true,
        }
    }
}

impl Parser for Debezium {
    fn parse<'a>(&'a mut self, message: &Message<'a>) -> Result<Result<Content<'a>, String>> {
        Ok(self.read(message))
    }
}
