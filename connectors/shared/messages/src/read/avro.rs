//! Avro records, whose schemas are in a registry.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Value, json};
use weir_formats::avro::Type;
use weir_formats::json;
use weir_sdk::queue::Message;
use weir_sdk::table::OPERATION_COLUMN;
use weir_sdk::value::Raw;
use weir_sdk::{Context, Result};

use super::definition::Definer;
use super::plain::tombstone;
use super::record::{Content, Members, Parser, Record, Stated, as_text};
use crate::connect::Coding;
use crate::registry;

/// Messages that are not Avro may begin with any number.
const MOST_SCHEMAS: usize = 10_000;

type Schema = Result<(Type, Rc<Stated>), String>;

pub struct Avro {
    key: Option<Vec<String>>,
    schemas: HashMap<u32, Schema>,
    /// The last datum, as JSON.
    text: Vec<u8>,
}

/// The others define names for it, as earlier fields of a record would.
fn parse_last(schemas: Vec<Value>) -> Result<Type, String> {
    let field = |(place, schema)| json!({ "name": format!("f{place}"), "type": schema });
    let fields = Value::from_iter(schemas.into_iter().enumerate().map(field));
    match Type::parse(&json!({ "type": "record", "name": "_weir_references", "fields": fields })) {
        Ok(Type::Record(fields)) => fields.last().map(|(_, last)| last.clone()).ok_or_else(String::new),
        other => other.map_err(|error| error.message),
    }
}

impl Avro {
    pub fn new(definer: &Definer, context: &Context) -> Result<Self> {
        registry::require(context)?;
        Ok(Self { key: definer.key_in_content(), schemas: HashMap::new(), text: Vec::new() })
    }

    /// A datum that is no record becomes one with the field `alone`.
    fn load(&self, id: u32, alone: &str) -> Result<Schema> {
        let Some(schemas) = registry::fetch(id)? else {
            return Ok(Err(format!("the registry has no Avro schema {id}")));
        };
        Ok(parse_last(schemas).map(|parsed| {
            let fields = match parsed.without_null() {
                Type::Record(fields) => fields.clone(),
                _ => Rc::from([(alone.to_owned(), parsed.clone())]),
            };
            let column = |(name, kind): &(String, Type)| {
                (kind.field(name), if *kind.without_null() == Type::Text(true) { Coding::Text } else { Coding::Plain })
            };
            let columns =
                fields.iter().filter(|(name, _)| self.key.is_none() || name != OPERATION_COLUMN).map(column).collect();
            (
                if matches!(parsed.without_null(), Type::Record(_)) {
                    parsed.clone()
                } else {
                    Type::Record(fields.clone())
                },
                Rc::new(columns),
            )
        }))
    }

    fn read(&mut self, bytes: &[u8], alone: &str) -> Result<Result<Rc<Stated>, String>> {
        let [0, a, b, c, d, ref rest @ ..] = *bytes else {
            return Ok(Err("it does not begin with a zero byte and a schema's id".into()));
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        let mut datum = rest;
        if !self.schemas.contains_key(&id) {
            let schema = self.load(id, alone)?;
            let has_room = self.schemas.len() < MOST_SCHEMAS;
            self.schemas.retain(|_, _| has_room);
            self.schemas.insert(id, schema);
        }
        self.text.clear();
        Ok(self.schemas[&id].as_ref().map_err(String::clone).and_then(|(kind, stated)| {
            let is_whole = kind.read_as_json(&mut datum, &mut self.text).is_some() && datum.is_empty();
            is_whole.then(|| stated.clone()).ok_or_else(|| format!("it does not fit its schema {id}"))
        }))
    }
}

impl Parser for Avro {
    fn parse<'a>(&'a mut self, message: &Message<'a>) -> Result<Result<Content<'a>, String>> {
        let has_key = self.key.is_some();
        if let Some(value) = message.value {
            let stated = self.read(value, "value")?;
            return Ok(stated.and_then(|stated| Record::plain(json::read_object(&self.text)?, has_key, Some(stated))));
        }
        let first = self.key.iter().flatten().next().cloned();
        let stated = message.key.zip(first).map(|(key, first)| self.read(key, &first)).transpose()?;
        let this = &*self;
        let read_key = |key| -> Result<Members<'a>, String> {
            match (stated, this.key.as_deref().unwrap_or_default()) {
                (Some(Ok(_)), _) => json::read_object(&this.text),
                // Many producers write the key as a plain string.
                (_, [only]) if !<[u8]>::starts_with(key, &[0]) => Ok(vec![(only.into(), Raw::Untyped(as_text(key)?))]),
                (failed, _) => Err(failed.and_then(Result::err).unwrap_or_default()),
            }
        };
        Ok(tombstone(message, this.key.as_deref(), read_key))
    }
}
