//! Hashes, redacts, empties or drops columns, across tables.

mod generated;
mod rules;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, new_null_array};
use arrow_schema::{DataType, Field};
use hmac::{Hmac, KeyInit, Mac};
use rules::{Action, Glob, Rules, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Sha256;
use weir_sdk::cascade::Lineage;
use weir_sdk::cell::{Cell, Cells, Clock};
use weir_sdk::transform::{Applied, Transform};
use weir_sdk::{ColumnMetadata, Connector, Context, Error, Finding, RecordBatch, Result, Table, TableInfo, TableName};

weir_sdk::export!(Connector::new("mask", "Hashes, redacts, empties or drops columns").transform::<Mask>());

const REDACTED: &str = "***";
/// Too few to confirm a guessed key, and enough to notice another.
const KEY_PRINT_DIGITS: usize = 8;

/// Each is a list of globs, in any case: COLUMN, TABLE.COLUMN or DATABASE.TABLE.COLUMN.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Options {
    /// Columns, such as "*.*.phone", whose values become their HMAC-SHA256 under secrets.key, in hex.
    #[schemars(extend("x-tunable" = true))]
    hash: Vec<String>,
    /// Columns whose values become "***".
    #[schemars(extend("x-tunable" = true))]
    redact: Vec<String>,
    /// Columns whose values become NULL.
    #[schemars(extend("x-tunable" = true))]
    null: Vec<String>,
    /// Columns that are left out.
    #[schemars(extend("x-tunable" = true))]
    drop: Vec<String>,
    /// Columns that pass as they are, though they derive from a masked column or might be one under another name.
    #[schemars(extend("x-tunable" = true))]
    keep: Vec<String>,
}

struct Mask {
    rules: Rules,
    hasher: Hmac<Sha256>,
    /// Tells this key from another, and says nothing of it in another run.
    key_print: String,
    /// The globs that no column has matched yet.
    idle: BTreeSet<String>,
    /// What is done to each column, and the result.
    tables: HashMap<u32, (Vec<Option<Action>>, Table)>,
    notes: BTreeMap<TableName, String>,
}

fn describe(column: &str, Verdict { action, origin }: &Verdict) -> String {
    match origin {
        Some(origin) => format!("{column} derives from {origin} and is {}", action.participle()),
        None => format!("{column} is {}", action.participle()),
    }
}

impl Mask {
    fn lineage(&self, table: &Table, actions: &[Option<Action>]) -> Lineage {
        let mut lineage = Lineage { keeps_rows: true, ..Lineage::default() };
        for (name, action) in table.column_names().map(str::to_owned).zip(actions) {
            if let Some(action) = *action {
                let key =
                    if action == Action::Hash { format!(" under the key {}", self.key_print) } else { String::new() };
                lineage.masked.insert(name.clone(), format!("{}{key}", action.participle()));
                lineage.computed_from.push(name);
                continue;
            }
            if self.rules.masks_elsewhere(&name) {
                lineage.masked_elsewhere.push(name.clone());
            }
            lineage.copies.push((name.clone(), name));
        }
        let safe = table.column_names().filter(|name| self.rules.keeps(table.name(), name));
        Lineage { declared_safe: safe.map(str::to_owned).collect(), ..lineage }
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

    fn open(Options { hash, redact, null, drop, keep }: Options, context: &Context, (): ()) -> Result<Self> {
        let key = context.secrets.get("key").filter(|key| !key.is_empty());
        if key.is_none() && !hash.is_empty() {
            return Err(Error::config(
                "`hash` needs secrets = { key = ... }: without a key, anyone can try all likely values",
            ));
        }
        let lists = [(hash, Action::Hash), (redact, Action::Redact), (null, Action::Null), (drop, Action::Drop)];
        let masks = lists
            .into_iter()
            .flat_map(|(texts, action)| texts.into_iter().map(move |text| Ok((Glob::new(text)?, action))));
        let masks = masks.collect::<Result<Vec<_>>>()?;
        if masks.is_empty() {
            return Err(Error::config("it masks nothing: set `hash`, `redact`, `null` or `drop`"));
        }
        let mut mask = Self {
            hasher: Hmac::new_from_slice(key.map_or(&[], String::as_bytes)).map_err(Error::internal)?,
            key_print: String::new(),
            idle: masks.iter().map(|(glob, _)| glob.text.clone()).collect(),
            rules: Rules { masks, kept: keep.into_iter().map(Glob::new).collect::<Result<_>>()? },
            tables: HashMap::new(),
            notes: BTreeMap::new(),
        };
        mask.key_print = mask.hash(Cell::Text(&format!("run {}", context.run)))[..KEY_PRINT_DIGITS].to_owned();
        Ok(mask)
    }

    fn masks(&self) -> bool {
        true
    }

    fn define(&mut self, id: u32, table: &Table) -> Result<Table> {
        for (glob, _) in &self.rules.masks {
            if table.column_names().any(|column| glob.matches(table.name(), column)) {
                self.idle.remove(&glob.text);
            }
        }
        let verdicts = self.rules.judge(table)?;
        let described = table
            .column_names()
            .zip(&verdicts)
            .filter_map(|(column, verdict)| Some(describe(column, verdict.as_ref()?)));
        self.notes.insert(table.name().clone(), Vec::from_iter(described).join("; "));
        let actions = Vec::from_iter(verdicts.iter().map(|verdict| Some(verdict.as_ref()?.action)));
        let lineage = self.lineage(table, &actions);
        let output = Table::new(
            TableInfo { lineage: Some(lineage), ..table.info.clone() },
            table.columns().iter().zip(&actions).filter_map(|(field, action)| masked(field, *action)),
        )?;
        self.tables.insert(id, (actions, output.clone()));
        Ok(output)
    }

    /// A glob that matches nothing is a typo, which would let data past.
    fn check(&mut self, has_all_tables: bool) -> Result<Vec<Finding>> {
        let idle = self.idle.iter().filter(|_| has_all_tables);
        let problems = idle.map(|glob| Finding::problem(format!("\"{glob}\" matches no column")));
        let notes = std::mem::take(&mut self.notes).into_iter().filter(|(_, note)| !note.is_empty());
        Ok(problems.chain(notes.map(|(table, note)| Finding::note(format!("{table}: {note}")))).collect())
    }

    fn apply(&mut self, id: u32, table: &Table, rows: RecordBatch) -> Result<Applied> {
        let (actions, output) = self.tables.get(&id).ok_or_else(|| Error::internal("rows came before their table"))?;
        let columns = table.schema.fields().iter().zip(rows.columns()).enumerate();
        let columns = columns
            .filter_map(|(index, (field, column))| self.mask(actions.get(index).copied().flatten(), field, column));
        Ok(RecordBatch::try_new(output.schema.clone(), columns.collect())?.into())
    }
}
