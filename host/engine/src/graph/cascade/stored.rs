//! Reads children back from a target, as rows of the table that was sent there.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use arrow_select::filter::filter_record_batch;
use weir_contract::name::find_column;
use weir_contract::table::{ColumnMetadata, Table};
use weir_contract::{Error, Result};
use weir_values::builder::ColumnBuilder;
use weir_values::cell::{Cell, Cells};
use weir_values::value::{Raw, ValueParser};
use weir_values::zone::{Fold, Zone};

use super::Setback;
use super::links::{Link, LinkedTable, Links};
use super::playback::{Identity as RowIdentity, identity_of};
use crate::graph::roles::{Committer, Identity};
use crate::graph::scan::{Scanner, in_own_types};
use crate::graph::{Rows, SinkTable};

/// What one window may read back from one sink. Copying the table again needs less memory than more would.
const MOST_BYTES: usize = 128 << 20;
const MOST_ROWS: usize = 1_000_000;
/// Each keeps a connection.
const MOST_OPEN_TABLES: usize = 8;

/// The rows that a target held before the window, as far as they have been asked for.
#[derive(Default)]
pub struct Found {
    /// By child. They have no column for an operation.
    pub batches: HashMap<usize, Vec<RecordBatch>>,
    /// By link.
    pub asked: HashMap<usize, HashSet<Vec<String>>>,
    /// How many equal rows the batches have.
    counts: HashMap<(usize, RowIdentity), usize>,
    bytes: usize,
    rows: usize,
}

impl Found {
    /// Leaves out the rows that an earlier answer had.
    fn add(&mut self, child: usize, table: &Table, answer: Vec<RecordBatch>) -> Result<()> {
        let mut counts = HashMap::<RowIdentity, usize>::new();
        for batch in answer {
            let cells = Cells::of(table, &batch);
            let key = table.key_indices();
            let is_new = |row: usize| {
                let identity = identity_of(table, &key, |column| cells[column].get(row).to_canonical());
                let count = counts.entry(identity.clone()).or_default();
                *count += 1;
                let known = self.counts.entry((child, identity)).or_default();
                let is_new = *count > *known;
                *known += usize::from(is_new);
                is_new
            };
            let batch =
                filter_record_batch(&batch, &BooleanArray::from(Vec::from_iter((0..batch.num_rows()).map(is_new))))?;
            self.batches.entry(child).or_default().push(batch);
        }
        Ok(())
    }

    /// Fails if these rows are more than it may hold.
    fn make_room(&mut self, rows: &RecordBatch) -> Result<()> {
        let size = |column: &ArrayRef| column.to_data().get_slice_memory_size();
        self.bytes += rows.columns().iter().map(size).sum::<Result<usize, _>>()?;
        self.rows += rows.num_rows();
        if self.is_full() { Err(Error::data("too many rows")) } else { Ok(()) }
    }

    fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES || self.rows > MOST_ROWS
    }
}

/// One table of a target.
struct Stored<'job> {
    sink_table: Arc<SinkTable>,
    scanner: Scanner<'job>,
    table: Arc<Table>,
    /// Its name for each column that was sent.
    names: Vec<String>,
    /// For each of those: in which its instants and clock times have turned into each other.
    zones: Vec<Zone>,
}

pub struct Targets<'job> {
    identity: Identity<'job>,
    /// By sink.
    committers: HashMap<usize, Committer<'job>>,
    /// With its sink. The last was used last.
    open: VecDeque<(usize, Stored<'job>)>,
}

/// The values in the type that they were sent in.
fn convert(values: &ArrayRef, stored: &Field, sent: &Field, zone: &Zone) -> Result<ArrayRef> {
    if stored.data_type() == sent.data_type() {
        return Ok(values.clone());
    }
    let refusal = |cause: String| Error::data(format!("its column {} can't be read back: {cause}", stored.name()));
    let mut column = ColumnBuilder::new(sent.data_type(), values.len()).map_err(|error| refusal(error.message))?;
    let cells = Cells::new(stored, values);
    let parser = ValueParser::new(&sent.clone().with_native("", &()));
    for row in 0..values.len() {
        let cell = match (cells.get(row), sent.data_type()) {
            (Cell::Text(text), DataType::Binary) => Cell::Bytes(text.as_bytes()),
            (Cell::Bytes(bytes), DataType::Utf8) => Cell::Text(str::from_utf8(bytes).map_err(Error::data)?),
            (cell, DataType::Timestamp(_, None) | DataType::Date32) => zone.to_clock(cell),
            (cell, DataType::Timestamp(_, Some(_))) => {
                zone.to_instant(cell, Fold::Earlier).map_err(|cause| refusal(cause.to_owned()))?
            }
            (cell, _) => cell,
        };
        let text = if matches!(cell, Cell::Bool(_)) { cell.to_canonical().unwrap_or_default() } else { cell.to_text() };
        let raw = if matches!(cell, Cell::Null) { Raw::Null } else { Raw::Untyped(&text) };
        parser.push(&raw, &mut column).map_err(refusal)?;
    }
    column.finish()
}

/// Picks the wanted children out of a target's rows.
struct Selection<'a> {
    linked_table: &'a LinkedTable,
    link: &'a Link<'a>,
    names: &'a [String],
    zones: &'a [Zone],
    folded: HashSet<Vec<String>>,
}

impl Selection<'_> {
    fn column(&self, rows: &RecordBatch, index: usize) -> Result<ArrayRef> {
        let place = rows.schema_ref().index_of(&self.names[index])?;
        convert(
            rows.column(place),
            rows.schema_ref().field(place),
            &self.linked_table.table.columns()[index],
            &self.zones[index],
        )
    }

    fn pick(&self, rows: &Rows) -> Result<RecordBatch> {
        let table = &self.linked_table.table;
        let origin = self.linked_table.sink_table.state.origin.as_ref();
        let origin_column = origin.map(|(column, _)| table.schema.index_of(column)).transpose()?;
        let places = Vec::from_iter(self.link.columns.iter().copied().chain(origin_column));
        let columns = places.iter().map(|index| self.column(&rows.batch, *index)).collect::<Result<Vec<_>>>()?;
        let cells =
            Vec::from_iter(places.iter().zip(&columns).map(|(index, own)| Cells::new(&table.columns()[*index], own)));
        let is_wanted = |row: usize| {
            let values: Option<Vec<_>> = cells.iter().map(|cells| cells.get(row).to_canonical()).collect();
            values.is_some_and(|values| {
                origin.is_none_or(|(_, name)| values.last() == Some(name))
                    && self.folded.contains(&self.link.fold(&values))
            })
        };
        let picked =
            filter_record_batch(&rows.batch, &BooleanArray::from(Vec::from_iter((0..rows.len()).map(is_wanted))))?;
        let columns = (0..self.names.len()).map(|index| self.column(&picked, index)).collect::<Result<_>>()?;
        RecordBatch::try_new(Arc::new(Schema::new(table.columns())), columns).map_err(Error::data)
    }
}

impl<'job> Stored<'job> {
    /// The target's table, with the key's collations for its reader to heed.
    fn with_collations(&self, link: &Link) -> Result<Arc<Table>> {
        let field = |field: &FieldRef| {
            let place = link.columns.iter().position(|index| self.names[*index] == *field.name());
            let collation = place.and_then(|place| link.collations[place]);
            collation.into_iter().fold(Field::clone(field), Field::with_collation)
        };
        Table::new(self.table.info.clone(), self.table.columns().iter().map(field)).map(Arc::new)
    }

    fn read(
        &mut self,
        linked_table: &LinkedTable,
        link: &Link,
        keys: &BTreeSet<Vec<String>>,
        found: &mut Found,
    ) -> Result<()> {
        let folded = keys.iter().map(|key| link.fold(key)).collect();
        let selection = Selection { linked_table, link, names: &self.names, zones: &self.zones, folded };
        let pick = |rows: Rows, found: &mut Found| {
            let picked = selection.pick(&rows)?;
            found.make_room(&picked).map(|()| picked)
        };
        if !self.scanner.info.gets {
            let mut state = [(Vec::new(), &mut *found)];
            let unreadable = self.scanner.read(
                |name| name == self.table.name(),
                &mut state,
                |(answer, found), rows| pick(rows, found).map(|picked| answer.push(picked)),
            )?;
            let [(answer, _)] = state;
            return match unreadable {
                0 => found.add(link.child, &linked_table.table, answer),
                count => Err(Error::data(format!("{count} of its rows can't be read"))),
            };
        }
        // A reader need not know that e may equal é.
        let accented = keys.iter().filter(|key| !key.concat().is_ascii()).map(|key| link.fold(key));
        let keys = Vec::from_iter(BTreeSet::from_iter(keys.iter().cloned().chain(accented)));
        let columns = Vec::from_iter(link.columns.iter().map(|index| self.names[*index].clone()));
        let table = self.with_collations(link)?;
        let zones = Vec::from_iter(link.columns.iter().map(|index| self.zones[*index].clone()));
        self.scanner.get(&table, &columns, &in_own_types(&table, &columns, &zones, &keys), |rows| {
            let picked = pick(rows, found)?;
            found.add(link.child, &linked_table.table, vec![picked])
        })
    }
}

impl<'job> Targets<'job> {
    pub fn new(identity: &Identity<'job>) -> Self {
        let identity = Identity { fence: 0, owner_check: None, ..identity.clone() };
        Self { identity, committers: HashMap::new(), open: VecDeque::new() }
    }

    fn open(&mut self, sink: usize, linked_table: &LinkedTable) -> Result<Stored<'job>> {
        let stage = &self.identity.job.sinks[sink];
        let mut committer = self.committers.remove(&sink).map_or_else(|| Committer::open(stage, &self.identity), Ok)?;
        let info = committer.scan(&linked_table.sink_table.target)?;
        self.committers.insert(sink, committer);
        let scanner = Scanner::new(stage, &self.identity, info).unthrottled();
        let table = scanner.table(scanner.info.table.as_ref())?;
        let stored_name = |(index, sent): (usize, &str)| {
            let name = scanner.info.columns.get(index).map_or(sent, String::as_str);
            let place = find_column(table.column_names(), name);
            let lack = || stage.fault(Error::data(format!("{} has no column {name}", table.name())));
            place.map(|place| table.columns()[place].name().clone()).ok_or_else(lack)
        };
        let names = linked_table.table.column_names().enumerate().map(stored_name).collect::<Result<_>>()?;
        let zone = |name: &str| Zone::or_utc(scanner.info.time_zones.get(name).map(String::as_str));
        let zones = linked_table.table.column_names().map(zone).collect::<Result<_>>()?;
        Ok(Stored { sink_table: linked_table.sink_table.clone(), scanner, table, names, zones })
    }

    /// Adds the rows that have these values in the link's columns.
    pub fn fetch(
        &mut self,
        links: &Links,
        index: usize,
        keys: BTreeSet<Vec<String>>,
        found: &mut Found,
    ) -> Result<(), Setback> {
        let link = &links.all[index];
        let sink = links.sink;
        let child = &links.children[link.child];
        let linked_table =
            child.linked_table.as_ref().ok_or_else(|| Error::internal("a cascade leads out of its sink"))?;
        let place =
            self.open.iter().position(|(own, stored)| *own == sink && stored.sink_table.state.id == child.flow.id);
        let known = place.and_then(|place| self.open.remove(place)).map(|(_, stored)| stored);
        let known = known.filter(|stored| Arc::ptr_eq(&stored.sink_table, &linked_table.sink_table));
        let mut stored = known.map_or_else(|| self.open(sink, linked_table), Ok)?;
        match stored.read(linked_table, link, &keys, found) {
            Err(_) if found.is_full() => {
                let reason = format!("cascades change more than {MOST_ROWS} rows or {} MiB at once", MOST_BYTES >> 20);
                return Err(Setback::Untraceable(child.flow.id, reason));
            }
            other => other
                .map_err(|error| error.within(format_args!("finding the children in {}", linked_table.table.name())))?,
        }
        found.asked.entry(index).or_default().extend(keys);
        self.open.push_back((sink, stored));
        self.open.iter_mut().rev().skip(MOST_OPEN_TABLES).for_each(|(_, stored)| stored.scanner.disconnect());
        Ok(())
    }
}
