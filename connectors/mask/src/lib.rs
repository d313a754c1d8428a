//! Hashes, redacts, empties or drops columns, across tables.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, new_null_array};
use arrow_schema::{DataType, Field};
use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Sha256;
use weir_sdk::cascade::Lineage;
use weir_sdk::cell::{Cell, Cells, Clock};
use weir_sdk::transform::{Applied, Transform};
use weir_sdk::{ColumnMetadata, Connector, Context, Error, Finding, RecordBatch, Result, Table, TableInfo, TableName};

weir_sdk::export!(Connector::new("mask", "Hashes, redacts, empties or drops columns").transform::<Mask>());

const REDACTED: &str = "***";

/// Each is a list of globs, in any case: COLUMN, TABLE.COLUMN or DATABASE.TABLE.COLUMN.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Options {
    /// Columns, such as "*.*.phone", whose values become their HMAC-SHA256 under secrets.key, in hex.
    hash: Vec<String>,
    /// Columns whose values become "***".
    redact: Vec<String>,
    /// Columns whose values become NULL.
    null: Vec<String>,
    /// Columns that are left out.
    drop: Vec<String>,
}

/// A column that several rules name gets the last of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Hash,
    Redact,
    Null,
    Drop,
}

struct Rule {
    text: String,
    /// The column's, the table's and the database's, as far as they are given.
    parts: Vec<glob::Pattern>,
    action: Action,
    has_matched: bool,
}

impl Rule {
    fn new(text: String, action: Action) -> Result<Self> {
        let parts =
            text.trim().rsplitn(3, '.').map(|part| glob::Pattern::new(&part.to_lowercase())).collect::<Result<_, _>>();
        Ok(Self {
            parts: parts.map_err(|error| Error::config(format!("\"{text}\" is no glob: {}", error.msg)))?,
            text,
            action,
            has_matched: false,
        })
    }

    fn matches(&self, table: &TableName, column: &str) -> bool {
        self.parts
            .iter()
            .zip([column, &table.table, &table.database])
            .all(|(part, name)| part.matches(&name.to_lowercase()))
    }
}

struct Mask {
    rules: Vec<Rule>,
    hasher: Hmac<Sha256>,
    /// What is done to each column, and the result.
    tables: HashMap<u32, (Vec<Option<Action>>, Table)>,
}

impl Mask {
    fn action(&mut self, table: &Table, field: &Field) -> Result<Option<Action>> {
        let (name, column) = (table.name(), field.name());
        let mut action = None;
        for rule in self.rules.iter_mut().filter(|rule| rule.matches(name, column)) {
            (rule.has_matched, action) = (true, action.max(Some(rule.action)));
        }
        let escapes = |former: &&String| action.is_none() && self.rules.iter().any(|rule| rule.matches(name, former));
        if let Some(former) = field.former_name().filter(escapes) {
            return Err(Error::config(format!(
                "{name}: the masked column {former} was renamed to {column}, which no glob names"
            )));
        } else if action > Some(Action::Hash) && table.info.key.contains(column) {
            return Err(Error::config(format!("{name}: {column} is part of the key, which can only be hashed")));
        }
        Ok(action)
    }

    /// The text does not depend on a column's declared digits, so equal times stay equal across tables.
    fn hash(&self, cell: Cell) -> String {
        let plain = |clock| Clock { digits: 0, ..clock };
        let text = match cell {
            Cell::Bytes(bytes) => bytes.to_vec(),
            Cell::DateTime(date, clock) => Cell::DateTime(date, plain(clock)).to_text().into(),
            Cell::Timestamp(date, clock) => Cell::Timestamp(date, plain(clock)).to_text().into(),
            Cell::Time(clock) => Cell::Time(plain(clock)).to_text().into(),
            other => other.to_text().into(),
        };
        let digest = self.hasher.clone().chain_update(text).finalize().into_bytes();
        digest
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .filter_map(|half| char::from_digit(half.into(), 16))
            .collect()
    }

    fn mask(&self, action: Option<Action>, field: &Field, column: &ArrayRef) -> Option<ArrayRef> {
        let cells = Cells::new(field, column);
        let values = (0..column.len()).map(|row| Some(cells.get(row)).filter(|cell| !matches!(cell, Cell::Null)));
        Some(match action {
            None => column.clone(),
            Some(Action::Hash) => Arc::new(StringArray::from_iter(values.map(|cell| cell.map(|cell| self.hash(cell))))),
            Some(Action::Redact) => Arc::new(StringArray::from_iter(values.map(|cell| cell.map(|_| REDACTED)))),
            Some(Action::Null) => new_null_array(column.data_type(), column.len()),
            Some(Action::Drop) => return None,
        })
    }
}

/// It keeps nothing of the source's description, whose defaults and indexes would no longer hold.
fn masked(field: &Field, action: Option<Action>) -> Option<Field> {
    let text = || Field::new(field.name(), DataType::Utf8, field.is_nullable());
    let new = match action {
        None => return Some(field.clone()),
        Some(Action::Hash) => field.fill().into_iter().fold(text(), |new, _| new.with_fill(None)),
        Some(Action::Redact) => {
            field.fill().into_iter().fold(text(), |new, fill| new.with_fill(fill.map(|_| REDACTED.into())))
        }
        Some(Action::Null) => field.clone().without_weir_metadata().with_nullable(true),
        Some(Action::Drop) => return None,
    };
    Some(field.former_name().cloned().into_iter().fold(new, Field::with_former_name))
}

impl Transform for Mask {
    type Options = Options;
    type State = ();

    fn open(Options { hash, redact, null, drop }: Options, context: &Context, (): ()) -> Result<Self> {
        let key = context.secrets.get("key").filter(|key| !key.is_empty());
        if key.is_none() && !hash.is_empty() {
            return Err(Error::config(
                "`hash` needs secrets = { key = ... }: without a key, anyone can try all likely values",
            ));
        }
        let lists = [(hash, Action::Hash), (redact, Action::Redact), (null, Action::Null), (drop, Action::Drop)];
        let rules =
            lists.into_iter().flat_map(|(texts, action)| texts.into_iter().map(move |text| Rule::new(text, action)));
        let rules = rules.collect::<Result<Vec<_>>>()?;
        if rules.is_empty() {
            return Err(Error::config("it masks nothing: set `hash`, `redact`, `null` or `drop`"));
        }
        let hasher = Hmac::new_from_slice(key.map_or(&[], String::as_bytes)).map_err(Error::internal)?;
        Ok(Self { rules, hasher, tables: HashMap::new() })
    }

    fn define(&mut self, id: u32, table: &Table) -> Result<Table> {
        let actions = table.columns().iter().map(|field| self.action(table, field)).collect::<Result<Vec<_>>>()?;
        let names = |is_wanted: fn(Option<Action>) -> bool| {
            table
                .column_names()
                .zip(&actions)
                .filter(move |(_, action)| is_wanted(**action))
                .map(|(name, _)| name.to_owned())
        };
        let lineage = Lineage {
            copies: names(|action| action.is_none()).map(|name| (name.clone(), name)).collect(),
            computed_from: names(|action| action.is_some()).collect(),
            keeps_rows: true,
        };
        let output = Table::new(
            TableInfo { lineage: Some(lineage), ..table.info.clone() },
            table.columns().iter().zip(&actions).filter_map(|(field, action)| masked(field, *action)),
        )?;
        self.tables.insert(id, (actions, output.clone()));
        Ok(output)
    }

    /// A glob that matches nothing is a typo, which would let data past.
    fn check(&mut self, has_all_tables: bool) -> Result<Vec<Finding>> {
        let idle = self.rules.iter().filter(|rule| has_all_tables && !rule.has_matched);
        Ok(idle.map(|rule| Finding::problem(format!("\"{}\" matches no column", rule.text))).collect())
    }

    fn apply(&mut self, id: u32, table: &Table, rows: RecordBatch) -> Result<Applied> {
        let (actions, output) = self.tables.get(&id).ok_or_else(|| Error::internal("rows came before their table"))?;
        let columns = table.schema.fields().iter().zip(rows.columns()).enumerate();
        let columns = columns
            .filter_map(|(index, (field, column))| self.mask(actions.get(index).copied().flatten(), field, column));
        Ok(RecordBatch::try_new(output.schema.clone(), columns.collect())?.into())
    }
}
