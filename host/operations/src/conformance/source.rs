//! Reads a source as a job would, but on one thread, so that it can be interrupted at an exact place.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use weir_capabilities::bindings::planner::Next;
use weir_capabilities::bindings::reader::{Budget, Output, Progress};
use weir_contract::documents::{ChangeKind, PollInfo, RowsInfo, SplitInfo};
use weir_contract::name::TableName;
use weir_contract::table::{Operation, Table};
use weir_contract::{Error, Result};

use super::content::{Change, changes, compare, settle};
use super::{Stop, Tell, Trial, identity};
use weir_engine::graph::roles::{Identity, Planner, Reader};
use weir_engine::graph::{Origin, Rows};
use weir_engine::job::{Job, Stage};

const MOST_ROWS: usize = 100_000;
const MOST_PLANS: usize = 10_000;
/// The small budget is this part of all rows.
const CHECKPOINTS: usize = 20;
const MOST_INTERRUPTIONS: usize = 60;
const USUAL_ROWS: u32 = 8192;
const USUAL_BYTES: u32 = 8 << 20;
/// An unbounded split that gives nothing for this long has caught up. Any other should not be silent for ten times that.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Read {
    pub table: Arc<Table>,
    /// Those of its present definition.
    pub batches: Vec<RecordBatch>,
    pub changes: Vec<Change>,
}

/// What was read, and the checkpoint that goes with it.
#[derive(Clone, Default)]
pub struct ReadResult {
    pub tables: BTreeMap<TableName, Read>,
    unreadable: usize,
    planner: Option<Vec<u8>>,
    splits: VecDeque<(SplitInfo, Vec<u8>)>,
    finished: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
enum Pace {
    Free,
    /// Polls ask in turn for one row, for this many, and for one byte.
    Budgeted(u32),
    /// The process dies after each checkpoint, which comes after this many rows.
    Interrupted(u32),
}

struct Driver<'job> {
    stage: &'job Stage,
    identity: Identity<'job>,
    reading: ReadResult,
    pace: Pace,
    polls: usize,
    rows: usize,
    /// Of the first poll that gave more than its budget: the rows, and the budget.
    overdraft: Option<(usize, u32)>,
    /// The last rows had marks. A log's event may hold many rows, and can't be divided.
    is_log: bool,
    interruptions: usize,
}

enum Ending {
    Finished(Vec<u8>),
    Silent,
    Interrupted,
}

impl ReadResult {
    fn define(&mut self, table: Table) {
        let new = || Read { table: Arc::new(table.clone()), batches: Vec::new(), changes: Vec::new() };
        let read = self.tables.entry(table.name().clone()).or_insert_with(new);
        read.batches.retain(|_| read.table.schema == table.schema);
        read.table = Arc::new(table);
    }

    fn clear(&mut self, name: &TableName) {
        self.tables.entry(name.clone()).and_modify(|read| (read.batches, read.changes) = Default::default());
    }

    fn definitions(&self, is_wanted: impl Fn(&TableName) -> bool) -> Result<Vec<Vec<u8>>> {
        self.tables.iter().filter(|(name, _)| is_wanted(name)).map(|(_, read)| read.table.encode()).collect()
    }

    fn len(&self) -> usize {
        self.tables.values().map(|read| read.changes.len()).sum::<usize>() + self.unreadable
    }
}

impl<'job> Driver<'job> {
    fn finish(job: &'job Job, stage: &'job Stage, reading: ReadResult, pace: Pace) -> Result<Self> {
        let identity = identity(job);
        let (polls, rows, overdraft, is_log, interruptions) = Default::default();
        let mut driver = Self { stage, identity, reading, pace, polls, rows, overdraft, is_log, interruptions };
        while !driver.attempt()? {
            driver.identity.fence += 1;
            driver.interruptions += 1;
        }
        Ok(driver)
    }

    /// One process's work. False if it was interrupted.
    fn attempt(&mut self) -> Result<bool> {
        let (mut planner, _) = Planner::open(self.stage, &self.identity, self.reading.planner.as_deref())?;
        planner
            .discover(&self.reading.definitions(|_| true)?)?
            .into_iter()
            .for_each(|table| self.reading.define(table));
        let mut readers = [None, None];
        for _ in 0..MOST_PLANS {
            let planned = planner.plan(std::mem::take(&mut self.reading.finished), self.reading.splits.len())?;
            let mut waiting = Vec::new();
            let is_last = matches!(planned.next, Next::Done | Next::CaughtUp(_) | Next::Watch(_));
            for split in planned.splits {
                let info: SplitInfo = planner.document(&split.info)?;
                match info.unbounded && is_last && !matches!(planned.next, Next::Done) {
                    true => waiting.push((info, split.state)),
                    false => self.reading.splits.push_back((info, split.state)),
                }
            }
            self.reading.planner = Some(planned.state);
            let mut is_silent = false;
            while let Some((info, mut state)) = self.reading.splits.pop_front() {
                let place = &mut readers[usize::from(info.unbounded)];
                let mut reader = place.take().map_or_else(|| Reader::open(self.stage, &self.identity, 0), Ok)?;
                match self.read_split(&mut reader, &info, &mut state)? {
                    Ending::Finished(last) => {
                        if !matches!(planned.next, Next::Done) {
                            self.reading.finished.push(last);
                        }
                        *place = Some(reader);
                    }
                    Ending::Silent => {
                        waiting.push((info, state));
                        is_silent = true;
                    }
                    Ending::Interrupted => {
                        self.reading.splits.push_front((info, state));
                        self.reading.splits.extend(waiting);
                        return Ok(false);
                    }
                }
                if self.is_interrupted() && !self.reading.splits.is_empty() {
                    self.reading.splits.extend(waiting);
                    return Ok(false);
                }
            }
            self.reading.splits.extend(waiting);
            if is_last || is_silent {
                return Ok(true);
            }
        }
        Err(self.stage.fault(Error::internal(format!("its planner has not come to an end after {MOST_PLANS} plans"))))
    }

    fn is_interrupted(&self) -> bool {
        matches!(self.pace, Pace::Interrupted(_)) && self.interruptions < MOST_INTERRUPTIONS
    }

    fn budget(&mut self) -> Budget {
        self.polls += 1;
        let (rows, bytes) = match self.pace {
            Pace::Free => (USUAL_ROWS, USUAL_BYTES),
            Pace::Budgeted(rows) => [(rows, 1), (1, USUAL_BYTES), (rows, USUAL_BYTES)][self.polls % 3],
            Pace::Interrupted(rows) => (rows, USUAL_BYTES),
        };
        Budget { rows, bytes, wait_ms: 100 }
    }

    fn read_split(&mut self, reader: &mut Reader, info: &SplitInfo, state: &mut Vec<u8>) -> Result<Ending> {
        let id = self.polls as u64;
        reader.assign(
            id,
            state,
            &self.reading.definitions(|name| info.all_tables || Some(name) == info.table.as_ref())?,
        )?;
        let restarts = info
            .table
            .as_ref()
            .filter(|name| self.reading.tables.get(name).is_some_and(|read| read.table.info.is_reset_by_host()));
        let mut heard_at = Instant::now();
        let unreadable = self.reading.unreadable;
        loop {
            let budget = self.budget();
            let rows = self.rows;
            let output = reader.poll(budget)?;
            let has_moved =
                output.as_ref().is_some_and(|output| !matches!(&output.progress, Progress::At(next) if next == state));
            let progress = output.map(|output| self.take(reader, id, output)).transpose()?;
            if self.rows - rows > budget.rows as usize && !self.is_log {
                self.overdraft.get_or_insert((self.rows - rows, budget.rows));
            }
            heard_at = if self.rows > rows || (has_moved && !info.unbounded) { Instant::now() } else { heard_at };
            match (progress, restarts) {
                (Some(Progress::Finished(last)), _) => return Ok(Ending::Finished(last)),
                (Some(_), Some(name)) if self.is_interrupted() => {
                    // Its copy starts again, so it would never end if it were always interrupted.
                    self.reading.clear(name);
                    self.reading.unreadable = unreadable;
                    self.interruptions = MOST_INTERRUPTIONS;
                    return Ok(Ending::Interrupted);
                }
                (Some(Progress::At(next)), None) if has_moved => {
                    *state = next;
                    if self.is_interrupted() {
                        // What a process reads after its last checkpoint is lost with it.
                        return reader.poll(self.budget()).map(|_| Ending::Interrupted);
                    }
                }
                _ => {}
            }
            match heard_at.elapsed() {
                silence if silence > SILENCE && info.unbounded => return Ok(Ending::Silent),
                silence if silence > SILENCE * 10 => {
                    return Err(self.stage.fault(Error::internal("a split neither gives rows nor ends")));
                }
                _ => {}
            }
        }
    }

    fn take(&mut self, reader: &Reader, id: u64, output: Output) -> Result<Progress> {
        let fault = |message: &str| self.stage.fault(Error::internal(message));
        if output.split != id {
            return Err(fault("it gave a split that it does not hold"));
        }
        for change in &output.changes {
            let table = reader.table(&change.table)?;
            match change.kind.into() {
                ChangeKind::Define => self.reading.define(table),
                ChangeKind::Drop => _ = self.reading.tables.remove(table.name()),
                ChangeKind::Truncate => self.reading.clear(table.name()),
                ChangeKind::Reset => {
                    self.reading.clear(table.name());
                    self.interruptions = MOST_INTERRUPTIONS;
                }
                ChangeKind::Copied => {}
            }
        }
        let unreadable = reader.document::<PollInfo>(&output.info)?.unreadable.len();
        self.reading.unreadable += unreadable;
        self.rows += unreadable;
        for rows in output.rows {
            let info: RowsInfo = reader.document(&rows.info)?;
            let read = self
                .reading
                .tables
                .get_mut(&info.table)
                .ok_or_else(|| fault("it gave rows of a table that it has not defined"))?;
            let rows =
                Rows::decode(0, &read.table, rows.batch, Origin::unknown()).map_err(|error| self.stage.fault(error))?;
            self.rows += rows.len();
            self.is_log = !info.marks.is_empty();
            read.changes.extend(changes(&read.table, &rows.batch));
            read.batches.push(rows.batch);
        }
        if self.rows > 2 * MOST_ROWS || self.reading.len() > MOST_ROWS {
            return Err(self
                .stage
                .fault(Error::config(format!("it gives over {MOST_ROWS} rows: test it on less data"))));
        }
        Ok(output.progress)
    }
}

/// All that the source has now.
pub fn read(job: &Job, stage: &Stage) -> Result<ReadResult> {
    Driver::finish(job, stage, ReadResult::default(), Pace::Free).map(|driver| driver.reading)
}

fn agree(expected: &ReadResult, found: &ReadResult, when: &str) -> Trial {
    if !expected.tables.keys().eq(found.tables.keys()) || expected.unreadable != found.unreadable {
        return Err(Stop::Broken(format!("{when}, it gives other tables, or rejects another number of rows")));
    }
    for ((name, expected), found) in expected.tables.iter().zip(found.tables.values()) {
        // Each change must come once, and each key must end as it did.
        let all = |read: &Read| {
            let named = |Change { operation, row }: &Change| {
                let row = row.clone().into_iter().chain([(String::new(), operation.name().to_owned())]).collect();
                Change { operation: Operation::Read, row }
            };
            settle(&Vec::from_iter(read.changes.iter().map(named)), &[])
        };
        let when = format!("{when}, in {name}");
        let key = &expected.table.info.key;
        compare(&all(expected), &all(found), &when)?;
        compare(
            &settle(&expected.changes, key),
            &settle(&found.changes, key),
            &format!("{when}, changes are out of order, so"),
        )?;
    }
    Ok(())
}

fn check_keys(reading: &ReadResult) -> Trial {
    for (name, Read { table, changes, .. }) in reading.tables.iter().filter(|(_, read)| !read.table.info.key.is_empty())
    {
        let info = &table.info;
        let mut seen = HashSet::new();
        if changes.iter().any(|change| change.key(&info.key).contains(&None)) {
            return Err(Stop::Broken(format!("a row of {name} has NULL in its key")));
        } else if !info.changes && !info.repeats && !changes.iter().all(|change| seen.insert(change.key(&info.key))) {
            return Err(Stop::Broken(format!(
                "two rows of {name} have one key, and the table does not say that it `repeats`"
            )));
        }
    }
    Ok(())
}

pub fn test(job: &Job, stage: &Stage, whole: &ReadResult, tell: Tell) {
    let small = whole.len().div_ceil(CHECKPOINTS).max(1) as u32;
    let again = |from: ReadResult, pace: Pace| Driver::finish(job, stage, from, pace).map_err(Stop::from);
    tell("its keys identify its rows", check_keys(whole));
    let budgeted = again(ReadResult::default(), Pace::Budgeted(small)).and_then(|driver| match driver.overdraft {
        Some((rows, budget)) => Err(Stop::Broken(format!("a poll for at most {budget} gave {rows} rows"))),
        None => agree(whole, &driver.reading, "under small budgets"),
    });
    tell("it keeps to its budgets", budgeted);
    let interrupted =
        again(ReadResult::default(), Pace::Interrupted(small)).and_then(|driver| match driver.interruptions {
            0 => Err(Stop::Untested("it gave no checkpoint before its end: test it on more rows".into())),
            _ => agree(whole, &driver.reading, "after resuming"),
        });
    tell("it resumes at every checkpoint", interrupted);
    let rerun =
        again(whole.clone(), Pace::Free).and_then(|driver| agree(whole, &driver.reading, "after a further run"));
    tell("it gives nothing when nothing is new", rerun);
}
