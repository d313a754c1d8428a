//! One table's groups, and the changes that bring the result up to date with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions, UInt8Array, new_null_array};
use arrow::compute::{cast, interleave};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use weir_sdk::transform::{Applied, Inputs, LATE_ROWS};
use weir_sdk::{Error, Operation, Operations, Rejection, Result, system};

use crate::accumulator::Accumulator;
use crate::datum::{self, Datum};
use crate::plan::{Aggregation, Program, Window};
use crate::rowwise::with_partners;
use crate::steps::Passed;
use crate::watermark::Watermark;

/// The start of its window, or 0, and the values that it groups by.
type Key = (i64, Vec<Datum>);

#[derive(Default, Serialize, Deserialize)]
struct Group {
    rows: i64,
    accumulators: Vec<Accumulator>,
    /// The results that were last given out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    given: Option<Vec<Datum>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Groups {
    /// What the groups were computed as. A definition under which that differs can't go on with them.
    meaning: Vec<String>,
    #[serde(serialize_with = "store_pairs", deserialize_with = "load_pairs")]
    groups: BTreeMap<Key, Group>,
    /// The windows that end at or before this time have closed.
    closed_to: Option<i64>,
    /// For windows by the clock: the time of the last checkpoint.
    checkpointed_at: Option<i64>,
    #[serde(default)]
    watermark: Watermark,
    /// The ids of the tables whose rows it has had, if a route merges them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub members: BTreeSet<u32>,
    /// Those of them that have been emptied or dropped since it last had a row.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub cleared: BTreeSet<u32>,
    #[serde(skip)]
    bytes: Option<i64>,
}

fn store_pairs<S: Serializer>(groups: &BTreeMap<Key, Group>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(groups)
}

fn load_pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Key, Group>, D::Error> {
    Vec::<(Key, Group)>::deserialize(deserializer).map(BTreeMap::from_iter)
}

fn size(key: &Key, group: &Group) -> i64 {
    128 + key.1.iter().map(Datum::bytes).sum::<i64>() + group.accumulators.iter().map(Accumulator::bytes).sum::<i64>()
}

/// A group's results before and after. None where it had or has no rows.
struct Turn {
    key: Vec<Datum>,
    old: Option<Vec<Datum>>,
    new: Option<Vec<Datum>>,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn bytes(&mut self) -> u64 {
        *self.bytes.get_or_insert_with(|| self.groups.iter().map(|(key, group)| size(key, group)).sum()) as u64
    }

    /// Takes in the groups that a checkpoint holds for one of the merged tables.
    pub fn absorb(&mut self, other: Self) -> Result<()> {
        if other.groups.keys().any(|key| self.groups.contains_key(key)) {
            return Err(Error::config(
                "its checkpoint counts a group apart for each of the merged tables, so the target's totals are \
                 wrong: start over with --fresh",
            ));
        }
        if self.groups.is_empty() {
            self.meaning = other.meaning;
        }
        self.groups.extend(other.groups);
        self.closed_to = self.closed_to.max(other.closed_to);
        self.bytes = None;
        Ok(())
    }

    fn grow(bytes: &mut Option<i64>, by: i64) {
        *bytes = bytes.map(|bytes| bytes + by);
    }

    fn check_meaning(&mut self, program: &Program, aggregation: &Aggregation) -> Result<()> {
        let types = program.before.schema.fields().iter().map(|field| datum::family(field.data_type()));
        let meaning = Vec::from_iter(types.chain([format!("retracts: {}", aggregation.retracts)]));
        if !self.groups.is_empty() && self.meaning != meaning {
            return Err(Error::config(if self.members.len() > 1 {
                "a column that the query aggregates has other types in the merged tables: cast it, and start over with --fresh"
            } else {
                "a column that the query aggregates has changed its type: count it again with `host resync`"
            }));
        }
        self.meaning = meaning;
        Ok(())
    }

    /// Notes each row's time in turn, so that the batches play no part. Returns the places of the late rows, and how
    /// far windows had closed before each row.
    fn pass_time(
        &mut self,
        window: &Window,
        columns: &[Vec<Datum>],
        passed: &mut Passed,
        inputs: Option<&Inputs>,
    ) -> (BTreeSet<usize>, Vec<Option<i64>>) {
        let mut late = BTreeSet::new();
        let mut closed = Vec::new();
        let mut own = self.watermark.of_current(inputs);
        let others = self.watermark.of_others(inputs, window.idle_timeout);
        for (place, (start, time)) in columns[window.column].iter().zip(&columns[columns.len() - 1]).enumerate() {
            closed.push(self.closed_to);
            let mut reject = |cause: &str| {
                passed.failures.push(Rejection { row: passed.rows[place], column: None, cause: cause.into() })
            };
            match start.integer().zip(time.integer()) {
                None => reject("it has no time, and so belongs to no window"),
                Some((start, time)) if self.closed_to.is_some_and(|closed| window.end(start as i64) <= closed) => {
                    own = own.max(time as i64);
                    late.insert(place);
                    if !window.drops_late_rows {
                        reject("its window has closed: raise `lateness`, or set late_rows = \"drop\"");
                    }
                }
                Some((_, time)) => {
                    own = own.max(time as i64);
                    self.pass(window, own.min(others));
                }
            }
        }
        if window.lateness.is_some() && !passed.rows.is_empty() {
            self.watermark.advance(inputs, own, system::now(), window.idle_timeout);
        }
        (late, closed)
    }

    /// Every partition has come to this time.
    fn pass(&mut self, window: &Window, time: i64) {
        self.closed_to = self.closed_to.max(window.lateness.map(|lateness| time.saturating_sub(lateness)));
    }

    pub fn apply(
        &mut self,
        program: &Program,
        aggregation: &Aggregation,
        operations: Operations,
        mut passed: Passed,
        inputs: Option<&Inputs>,
    ) -> Result<Applied> {
        self.check_meaning(program, aggregation)?;
        let columns = passed.batch.columns().iter().map(datum::read).collect::<Result<Vec<_>>>()?;
        let window = aggregation.window.as_ref();
        let (late, closed) =
            window.map(|window| self.pass_time(window, &columns, &mut passed, inputs)).unwrap_or_default();
        let rejected = with_partners(&passed.failures, operations);
        let mut touched = BTreeSet::new();
        for (place, row) in
            passed.rows.iter().enumerate().filter(|(place, row)| !rejected.contains(row) && !late.contains(place))
        {
            let sign = if matches!(operations.get(*row), Operation::UpdateBefore | Operation::Delete) { -1 } else { 1 };
            let values = Vec::from_iter(columns[..aggregation.width].iter().map(|column| column[place].clone()));
            let Some(window) = window else {
                let key = (0, values);
                self.count(aggregation, &key, &columns, place, sign)?;
                touched.insert(key);
                continue;
            };
            let is_open = |start: &i64| closed[place].is_none_or(|closed| window.end(*start) > closed);
            let mut key = (0, values);
            for start in window.starts(key.1[window.column].integer().unwrap_or(0) as i64).take_while(is_open) {
                key.0 = start;
                key.1[window.column] = Datum::Whole(arrow::datatypes::i256::from_i128(start.into()));
                self.count(aggregation, &key, &columns, place, sign)?;
            }
        }
        let turns = match window {
            Some(window) => self.close(aggregation, window),
            None => touched.into_iter().filter_map(|key| self.turn(aggregation, key, false)).collect(),
        };
        let counters = BTreeMap::from_iter((!late.is_empty()).then(|| (LATE_ROWS.to_owned(), late.len() as u64)));
        Ok(Applied { rows: changes(program, aggregation, turns)?, rejections: passed.failures, counters, wants: None })
    }

    /// Adds the row at this place to a group, or takes it back.
    fn count(
        &mut self,
        aggregation: &Aggregation,
        key: &Key,
        columns: &[Vec<Datum>],
        place: usize,
        sign: i64,
    ) -> Result<()> {
        let unknown = || {
            Error::data(
                "a row is updated or deleted that the aggregate never saw: its source must begin with a copy of the table",
            )
        };
        if !self.groups.contains_key(key) {
            let group =
                Group { accumulators: vec![Accumulator::default(); aggregation.functions.len()], ..Group::default() };
            Self::grow(&mut self.bytes, size(key, &group));
            self.groups.insert(key.clone(), group);
        }
        let group = self.groups.get_mut(key).ok_or_else(unknown)?;
        group.rows = Some(group.rows + sign).filter(|rows| *rows >= 0).ok_or_else(unknown)?;
        let inputs = aggregation.functions.iter().zip(columns[aggregation.width..].chunks_exact(2));
        for (accumulator, (function, input)) in group.accumulators.iter_mut().zip(inputs) {
            if input[1][place].integer() == Some(1) {
                let added = accumulator.add(*function, &input[0][place], sign, aggregation.retracts);
                Self::grow(&mut self.bytes, added.ok_or_else(unknown)?);
            }
        }
        Ok(())
    }

    fn turn(&mut self, aggregation: &Aggregation, key: Key, closes: bool) -> Option<Turn> {
        let group = self.groups.get_mut(&key)?;
        let results = group
            .accumulators
            .iter()
            .zip(&aggregation.functions)
            .map(|(accumulator, function)| accumulator.value(*function));
        let new = (group.rows > 0).then(|| results.collect());
        let old = std::mem::replace(&mut group.given, new.clone());
        if closes || new.is_none() {
            Self::grow(&mut self.bytes, -size(&key, group));
            self.groups.remove(&key);
        }
        // After a crash the target may be ahead of the state, so a group that was touched is given out even if it is as it
        // was. A window is given out only once it is final.
        (old != new || aggregation.window.is_none()).then_some(Turn { key: key.1, old, new })
    }

    fn close(&mut self, aggregation: &Aggregation, window: &Window) -> Vec<Turn> {
        let has_closed = |(start, _): &&Key| self.closed_to.is_some_and(|closed| window.end(*start) <= closed);
        let keys = Vec::from_iter(self.groups.keys().take_while(has_closed).cloned());
        keys.into_iter().filter_map(|key| self.turn(aggregation, key, true)).collect()
    }

    /// When the input ends, open windows are given out as they are. They stay open for a later run.
    pub fn tick(
        &mut self,
        program: &Program,
        aggregation: &Aggregation,
        inputs: &HashMap<String, Inputs>,
        last: bool,
    ) -> Result<Option<RecordBatch>> {
        let Some(window) = aggregation.window.as_ref().filter(|_| !self.groups.is_empty()) else { return Ok(None) };
        self.check_meaning(program, aggregation)?;
        if window.lateness.is_none() {
            // Rows that are read again after a crash fall into later windows, so only what a checkpoint holds is final.
            self.closed_to = self.closed_to.max(self.checkpointed_at.replace(system::now()));
        }
        if let Some((highest, inputs)) = self.watermark.highest().zip(inputs.get(&self.watermark.source)) {
            self.pass(window, highest.min(self.watermark.of_others(Some(inputs), window.idle_timeout)));
        }
        let mut turns = self.close(aggregation, window);
        let open = Vec::from_iter(self.groups.keys().filter(|_| last && program.output.info.changes).cloned());
        turns.extend(open.into_iter().filter_map(|key| self.turn(aggregation, key, false)));
        changes(program, aggregation, turns)
    }
}

/// Runs the rest of the query on the groups' old and new results.
fn changes(program: &Program, aggregation: &Aggregation, turns: Vec<Turn>) -> Result<Option<RecordBatch>> {
    let width = aggregation.width;
    let output = &program.output;
    let after = &aggregation.after;
    let versions = Vec::from_iter(
        turns.iter().flat_map(|turn| [&turn.old, &turn.new].into_iter().flatten().map(|results| (&turn.key, results))),
    );
    let column = |(index, field): (usize, &Arc<arrow::datatypes::Field>)| {
        let values = versions.iter().map(|(key, results)| key.get(index).unwrap_or_else(|| &results[index - width]));
        Ok(cast(&datum::build(field.name(), &aggregation.types[index], values)?, field.data_type())?)
    };
    let columns = aggregation.schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    let count = RecordBatchOptions::new().with_row_count(Some(versions.len()));
    let passed = after.run(RecordBatch::try_new_with_options(aggregation.schema.clone(), columns, &count)?)?;
    if let Some(failure) = passed.failures.first() {
        return Err(Error::data(format!(
            "for one group, {}{}",
            failure.column.iter().map(|name| format!("{name}: ")).collect::<String>(),
            failure.cause
        )));
    }
    let mut next = 0..;
    let mut picks = Vec::new();
    let mut codes = Vec::new();
    for (number, turn) in turns.iter().enumerate() {
        let mut shown =
            |version: &Option<Vec<Datum>>| passed.rows.binary_search(&version.as_ref().and_then(|_| next.next())?).ok();
        let rows: &[_] = match (shown(&turn.old), shown(&turn.new)) {
            (Some(old), Some(new)) => &[((0, old), Operation::UpdateBefore), ((0, new), Operation::UpdateAfter)],
            (None, Some(new)) => &[((0, new), Operation::Insert)],
            (Some(old), None) => &[((0, old), Operation::Delete)],
            (None, None) if aggregation.window.is_none() => &[((1, number), Operation::Delete)],
            (None, None) => &[],
        };
        picks.extend(rows.iter().map(|(pick, _)| *pick));
        codes.extend(rows.iter().map(|(_, operation)| *operation as u8));
    }
    let one = Datum::Whole(1.into());
    let column = |(index, shown): (usize, &Arc<dyn Array>)| {
        let name = output.schema.field(index).name();
        let data_type = shown.data_type();
        let bare_keys = match after.origins[index].filter(|origin| *origin < width) {
            Some(origin) => datum::build(name, data_type, turns.iter().map(|turn| &turn.key[origin]))?,
            None if output.info.key.contains(name) => datum::build(name, data_type, turns.iter().map(|_| &one))?,
            None => new_null_array(data_type, turns.len()),
        };
        Ok(interleave(&[shown, &bare_keys], &picks)?)
    };
    let mut columns = passed.batch.columns().iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    if output.info.changes {
        columns.push(Arc::new(UInt8Array::from(codes)));
    }
    Ok(Some(RecordBatch::try_new(output.schema.clone(), columns)?).filter(|rows| rows.num_rows() > 0))
}
