//! The formats in which a message is just a row.

use weir_formats::{csv, json};
use weir_sdk::queue::Message;
use weir_sdk::table::OPERATION_COLUMN;
use weir_sdk::value::Raw;
use weir_sdk::{Error, Result};

use super::definition::Definer;
use super::record::{Content, Members, Parser, Record, as_text};
use crate::delimiter_byte;

pub struct Bytes;

impl Parser for Bytes {
    fn parse<'a>(&'a mut self, _: &Message<'a>) -> Result<Result<Content<'a>, String>> {
        Ok(Ok(Content::Bytes))
    }
}

/// A tombstone in a table with a key. It must not pass in silence if its key can't be read.
pub fn tombstone<'a>(
    message: &Message<'a>,
    columns: Option<&[String]>,
    read: impl FnOnce(&'a [u8]) -> Result<Members<'a>, String>,
) -> Result<Content<'a>, String> {
    let key = message
        .key
        .zip(columns)
        .map(|(key, columns)| if columns.is_empty() { Ok(Vec::new()) } else { read(key) })
        .transpose()
        .map_err(|cause| format!("it is a tombstone, and of its key: {cause}"))?;
    Ok(Content::Tombstone(key.map(Record::deletion)))
}

pub struct Json {
    key: Option<Vec<String>>,
}

impl Json {
    pub fn new(definer: &Definer) -> Self {
        Self { key: definer.key_in_content() }
    }

    /// An object, or the one key column's value.
    fn read_key<'a>(&'a self, bytes: &'a [u8]) -> Result<Members<'a>, String> {
        let text = as_text(bytes)?;
        let columns = self.key.as_deref().unwrap_or_default();
        match (columns, json::read_object(text.as_bytes())) {
            ([only], Err(_)) => {
                let value = serde_json::from_str::<String>(text)
                    .map_or(Raw::Untyped(text), |unquoted| Raw::String(unquoted.into(), text));
                Ok(vec![(only.into(), value)])
            }
            (_, object) => object
                .map(|members| members.into_iter().filter(|(name, _)| columns.iter().any(|own| own == name)).collect()),
        }
    }
}

impl Parser for Json {
    fn parse<'a>(&'a mut self, message: &Message<'a>) -> Result<Result<Content<'a>, String>> {
        let this = &*self;
        let has_key = self.key.is_some();
        Ok(match message.value {
            Some(value) => {
                as_text(value).and_then(|text| Record::plain(json::read_object(text.as_bytes())?, has_key, None))
            }
            None => tombstone(message, this.key.as_deref(), |key| this.read_key(key)),
        })
    }
}

pub struct Csv {
    /// With a key, `_op` may follow them.
    names: Vec<String>,
    key: Option<Vec<String>>,
    delimiter: u8,
    record: csv::Record,
}

impl Csv {
    pub fn new(definer: &Definer) -> Result<Self> {
        let columns = definer
            .options
            .columns
            .as_ref()
            .ok_or_else(|| Error::config("the format \"csv\" needs `columns`, as a message has no header"))?;
        let names = columns.0.iter().map(|(name, _)| name.clone()).collect();
        let delimiter = delimiter_byte(definer.options.delimiter.as_deref())?;
        Ok(Self { names, key: definer.key_in_content(), delimiter, record: csv::Record::default() })
    }
}

fn read_fields<'a>(
    record: &'a mut csv::Record,
    bytes: &[u8],
    delimiter: u8,
    names: &'a [String],
    may_have_operation: bool,
) -> Result<Members<'a>, String> {
    // With tabs between them, a row of nulls is all white space.
    let is_all_null = !bytes.is_empty() && bytes.iter().all(|byte| *byte == delimiter);
    let line = if is_all_null { bytes } else { as_text(bytes)?.trim_end_matches(['\r', '\n']).as_bytes() };
    let width = record.read_whole(line, delimiter).ok_or("it is not one line of CSV, or a quote is never closed")?;
    let has_operation = may_have_operation && width == names.len() + 1;
    if width != names.len() && !has_operation {
        return Err(format!("it has {width} fields where {} are expected", names.len()));
    }
    let names = names.iter().map(|name| name.as_str().into()).chain([OPERATION_COLUMN.into()]);
    Ok(names.zip(record.values(width)?).collect())
}

impl Parser for Csv {
    fn parse<'a>(&'a mut self, message: &Message<'a>) -> Result<Result<Content<'a>, String>> {
        let Self { names, key, delimiter, record } = self;
        let key: &'a Option<Vec<String>> = key;
        let (key, has_key, delimiter) = (key.as_deref(), key.is_some(), *delimiter);
        Ok(match message.value {
            Some(value) => read_fields(record, value, delimiter, names, has_key)
                .and_then(|values| Record::plain(values, has_key, None)),
            None => {
                tombstone(message, key, |bytes| read_fields(record, bytes, delimiter, key.unwrap_or_default(), false))
            }
        })
    }
}
