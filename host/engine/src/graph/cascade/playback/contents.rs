//! The rows of one child table that a window concerns, as they stand at some point in it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt8Array};
use arrow_select::interleave::interleave;
use weir_contract::batch::{self, Operations};
use weir_contract::table::{ColumnMetadata, Operation, Table};
use weir_contract::{Error, Result};
use weir_values::builder::ColumnBuilder;
use weir_values::cell::Cells;
use weir_values::value::{Raw, ValueParser};

use crate::graph::canonical_json;
use crate::graph::cascade::links::{Link, LinkedTable, Links};
use crate::graph::{Origin, Rows};

/// The numbers of the rows that have these values in a foreign key.
type ByValues = HashMap<Vec<String>, Vec<usize>>;

/// A row's key, or all its values if it has none.
pub type Identity = Vec<Option<String>>;

pub fn identity_of(table: &Table, key: &[usize], value: impl Fn(usize) -> Option<String>) -> Identity {
    if !key.is_empty() {
        return key.iter().map(|column| value(*column)).collect();
    }
    let columns = table.columns().iter().enumerate();
    columns
        .map(|(column, field)| value(column).map(|text| if field.is_json() { canonical_json(&text) } else { text }))
        .collect()
}

/// One version of a row.
#[derive(Clone)]
pub struct Row {
    batch: usize,
    number: usize,
    /// The values that cascades have set, by column.
    patches: BTreeMap<usize, Option<String>>,
    is_current: bool,
}

pub struct Contents<'a> {
    pub linked_table: &'a LinkedTable,
    key: Vec<usize>,
    batches: Vec<(&'a RecordBatch, Vec<Cells<'a>>)>,
    rows: Vec<Row>,
    /// These two also list versions that are no longer current.
    by_identity: HashMap<Identity, Vec<usize>>,
    by_link: Vec<(usize, &'a Link<'a>, ByValues)>,
}

impl<'a> Contents<'a> {
    pub fn new(links: &'a Links<'a>, child: usize, stored: Option<&'a Vec<RecordBatch>>) -> Option<Self> {
        let linked_table = links.children[child].linked_table.as_ref()?;
        let own = links.all.iter().enumerate().filter(|(_, link)| link.child == child);
        let mut contents = Self {
            linked_table,
            key: linked_table.table.key_indices(),
            batches: Vec::new(),
            rows: Vec::new(),
            by_identity: HashMap::new(),
            by_link: own.map(|(index, link)| (index, link, HashMap::new())).collect(),
        };
        for batch in stored.into_iter().flatten() {
            for row in contents.admit(batch) {
                contents.insert(row);
            }
        }
        Some(contents)
    }

    fn admit(&mut self, rows: &'a RecordBatch) -> impl Iterator<Item = Row> + use<> {
        let batch = self.batches.len();
        self.batches.push((rows, Cells::of(&self.linked_table.table, rows)));
        (0..rows.num_rows()).map(move |number| Row { batch, number, patches: BTreeMap::new(), is_current: true })
    }

    /// For changes from the log.
    pub fn apply(&mut self, changes: &'a RecordBatch) {
        let operations = Operations::of(&self.linked_table.table, changes);
        for row in self.admit(changes) {
            match operations.get(row.number) {
                Operation::Delete | Operation::UpdateBefore => self.remove_one(&self.identity(&row)),
                _ => _ = self.insert(row),
            }
        }
    }

    fn value_in(&self, row: &Row, column: usize) -> Option<String> {
        let stored = || self.batches[row.batch].1[column].get(row.number).to_canonical();
        row.patches.get(&column).cloned().unwrap_or_else(stored)
    }

    pub fn value(&self, row: usize, column: usize) -> Option<String> {
        self.value_in(&self.rows[row], column)
    }

    fn identity(&self, row: &Row) -> Identity {
        identity_of(&self.linked_table.table, &self.key, |column| self.value_in(row, column))
    }

    pub fn have_one_key(&self, one: usize, other: usize) -> bool {
        self.key.iter().all(|column| self.value(one, *column) == self.value(other, *column))
    }

    fn remove_one(&mut self, identity: &Identity) {
        let versions = self.by_identity.get_mut(identity);
        let current = versions.and_then(|all| std::iter::from_fn(|| all.pop()).find(|row| self.rows[*row].is_current));
        current.into_iter().for_each(|row| self.remove(row));
    }

    pub fn remove(&mut self, row: usize) {
        self.rows[row].is_current = false;
    }

    /// It takes the place of any row with its key.
    pub fn insert(&mut self, row: Row) -> usize {
        let identity = self.identity(&row);
        let index = self.rows.len();
        if !self.key.is_empty() {
            self.remove_one(&identity);
        }
        self.by_identity.entry(identity).or_default().push(index);
        for place in 0..self.by_link.len() {
            let link = self.by_link[place].1;
            let values: Option<Vec<_>> = link.columns.iter().map(|column| self.value_in(&row, *column)).collect();
            if let Some(values) = values {
                self.by_link[place].2.entry(link.fold(&values)).or_default().push(index);
            }
        }
        self.rows.push(row);
        index
    }

    /// The current rows that have these folded values in the link's columns.
    pub fn referring(&mut self, link: usize, folded: Vec<String>) -> Vec<usize> {
        let index = self.by_link.iter_mut().find(|(own, ..)| *own == link);
        let Some(rows) = index.and_then(|(.., index)| index.get_mut(&folded)) else { return Vec::new() };
        rows.retain(|row| self.rows[*row].is_current);
        rows.clone()
    }

    /// `values` are by the source's names of the columns.
    pub fn patched(&self, row: usize, values: Vec<(&String, Option<String>)>) -> Row {
        let mut row = self.rows[row].clone();
        for (name, value) in values {
            row.patches.extend(self.linked_table.copies_of(name).map(|column| (column, value.clone())));
        }
        row
    }

    fn column(&self, column: usize, rows: &[&Row]) -> Result<ArrayRef> {
        let field = &self.linked_table.table.columns()[column];
        let patches = Vec::from_iter(rows.iter().filter_map(|row| row.patches.get(&column)));
        let mut arrays = Vec::new();
        if !patches.is_empty() {
            let parser = ValueParser::new(field);
            let mut values = ColumnBuilder::new(field.data_type(), patches.len())?;
            for raw in patches.iter().map(|value| value.as_deref().map_or(Raw::Null, Raw::Untyped)) {
                let refusal = |cause| Error::data(format!("a cascade can't set the column {}: {cause}", field.name()));
                parser.push(&raw, &mut values).map_err(refusal)?;
            }
            arrays.push(values.finish()?);
        }
        let mut places = HashMap::new();
        let mut patched = 0..;
        let pick = |row: &&Row| match row.patches.contains_key(&column) {
            true => (0, patched.next().unwrap_or_default()),
            false => {
                let place = *places.entry(row.batch).or_insert(arrays.len());
                if place == arrays.len() {
                    arrays.push(self.batches[row.batch].0.column(column).clone());
                }
                (place, row.number)
            }
        };
        let picks = Vec::from_iter(rows.iter().map(pick));
        Ok(interleave(&Vec::from_iter(arrays.iter().map(|array| array.as_ref() as &dyn Array)), &picks)?)
    }

    pub fn as_rows(&self, id: u32, changes: &[(Operation, usize)], origin: Origin) -> Result<Rows> {
        let table = &self.linked_table.table;
        let rows = Vec::from_iter(changes.iter().map(|(_, row)| &self.rows[*row]));
        let mut columns =
            (0..table.columns().len()).map(|column| self.column(column, &rows)).collect::<Result<Vec<_>>>()?;
        columns.push(Arc::new(UInt8Array::from_iter_values(changes.iter().map(|(operation, _)| *operation as u8))));
        Rows::decode(id, table, batch::encode(&RecordBatch::try_new(table.schema.clone(), columns)?)?, origin)
    }
}
