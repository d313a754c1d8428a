//! Reads a stage's tables as they are now, outside any checkpoint: whole, or by some keys.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_schema::{DataType, Field};
use parking_lot::{Condvar, Mutex};
use weir_capabilities::bindings::planner::{Next, Split};
use weir_capabilities::bindings::reader::{Budget, Progress};
use weir_contract::documents::{PollInfo, RowsInfo, ScanInfo, SplitInfo};
use weir_contract::name::TableName;
use weir_contract::table::Table;
use weir_contract::{Error, Result};
use weir_values::cell::Cell;
use weir_values::zone::{Fold, Zone};

use crate::graph::roles::{Identity, Planner, Reader, scan_source};
use crate::graph::throttle::{Account, Amount, LARGEST_POLL, Throttle};
use crate::graph::{Origin, Rows};
use crate::job::Stage;
use crate::sandbox::STACK_BYTES;

const MOST_KEYS: u64 = 1000;
const MOST_KEY_BYTES: usize = 256 << 10;

pub struct Scanner<'job> {
    pub stage: &'job Stage,
    pub info: ScanInfo,
    identity: Identity<'job>,
    throttles: Vec<Throttle<'job>>,
    /// For keys. The lock only lets a scan's threads share the rest.
    reader: Mutex<Option<Reader<'job>>>,
}

/// The splits of one scan.
struct Work<'job> {
    planner: Planner<'job>,
    waiting: VecDeque<Split>,
    finished: Vec<Vec<u8>>,
    running: usize,
    next: Next,
    has_failed: bool,
}

struct Scan<'a, 'job> {
    scanner: &'a Scanner<'job>,
    tables: Vec<Arc<Table>>,
    work: Mutex<Work<'job>>,
    changed: Condvar,
    threads: usize,
    unreadable: AtomicU64,
}

impl<'job> Scanner<'job> {
    pub fn of_source(stage: &'job Stage, identity: &Identity<'job>) -> Result<Self> {
        scan_source(stage, identity).map(|info| Self::new(stage, identity, info))
    }

    pub fn new(stage: &'job Stage, identity: &Identity<'job>, mut info: ScanInfo) -> Self {
        info.options.as_object_mut().into_iter().for_each(|options| options.retain(|_, value| !value.is_null()));
        // The job's throttle is for the rows that it copies.
        let of_job = (stage.role != crate::job::Role::Lookup).then_some(&identity.job.throttle);
        let throttles = of_job.into_iter().chain([&stage.settings.throttle]).map(Throttle::new).collect();
        Self { stage, identity: identity.scanning(info.options.clone()), info, throttles, reader: Mutex::new(None) }
    }

    /// For a target, which the throttle is not meant to protect.
    pub fn unthrottled(self) -> Self {
        Self { throttles: Vec::new(), ..self }
    }

    fn open(&self) -> Result<(Planner<'job>, Vec<Arc<Table>>)> {
        let (mut planner, info) = Planner::open(self.stage, &self.identity, None)?;
        if info.unbounded {
            return Err(self.stage.fault(Error::config("it only follows, and can't read a table as it is now")));
        }
        let tables = planner.discover(&[])?;
        Ok((planner, tables.into_iter().map(Arc::new).collect()))
    }

    pub fn tables(&self) -> Result<Vec<Arc<Table>>> {
        self.open().map(|(_, tables)| tables)
    }

    /// With no name, the only one.
    pub fn table(&self, name: Option<&TableName>) -> Result<Arc<Table>> {
        let found = self.tables()?.into_iter().find(|table| name.is_none_or(|name| table.name() == name));
        let name = name.map_or("its table".to_owned(), ToString::to_string);
        found.ok_or_else(|| self.stage.fault(Error::data(format!("it no longer has {name}"))))
    }

    pub fn disconnect(&mut self) {
        *self.reader.get_mut() = None;
    }

    /// Reads with one thread for each of `states`. Returns how many rows could not be read.
    pub fn read<S: Send>(
        &self,
        is_wanted: impl Fn(&TableName) -> bool + Sync,
        states: &mut [S],
        visit: impl Fn(&mut S, Rows) -> Result<()> + Sync,
    ) -> Result<u64> {
        let (planner, tables) = self.open()?;
        let work = Work {
            planner,
            waiting: VecDeque::new(),
            finished: Vec::new(),
            running: 0,
            next: Next::More,
            has_failed: false,
        };
        let work = Mutex::new(work);
        let changed = Condvar::new();
        let threads = states.len();
        let scan = Scan { scanner: self, tables, work, changed, threads, unreadable: 0.into() };
        let read = |(slot, state): (usize, &mut S)| {
            scan.read(slot, &is_wanted, |rows| visit(state, rows)).inspect_err(|_| {
                scan.work.lock().has_failed = true;
                scan.changed.notify_all();
            })
        };
        std::thread::scope(|scope| {
            let spawn =
                |seat| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || read(seat));
            let threads =
                states.iter_mut().enumerate().map(spawn).collect::<Result<Vec<_>, _>>().map_err(Error::internal)?;
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| Error::internal("a thread of the host panicked"))?)
        })?;
        Ok(scan.unreadable.into_inner())
    }

    /// At least the rows of `table` that have one of these keys.
    pub fn get(
        &mut self,
        table: &Arc<Table>,
        columns: &[String],
        keys: &[Vec<String>],
        mut visit: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let reader = match self.reader.get_mut() {
            Some(reader) => reader,
            none => none.insert(Reader::open(self.stage, &self.identity, 0)?),
        };
        let mut account = Account::new(&self.throttles);
        let mut rest = keys;
        let definition = table.encode()?;
        while !rest.is_empty() {
            let most = Amount { rows: MOST_KEYS, ..LARGEST_POLL };
            let (slice, _) = account.draw(most, 1, || !self.identity.cancel.is_cancelled()).ok_or_else(given_up)?;
            let mut bytes = 0;
            let fits = |key: &&Vec<String>| {
                bytes += key.iter().map(String::len).sum::<usize>();
                bytes <= MOST_KEY_BYTES
            };
            let count = rest.iter().take(slice.rows as usize).take_while(fits).count().max(1);
            let found = reader.get(&definition, columns, rest.split_off(..count).unwrap_or_default())?;
            account.spend(Amount { rows: count as u64, bytes: found.len() as u64 });
            visit(Rows::decode(0, table, found, Origin::unknown()).map_err(|error| self.stage.fault(error))?)?;
        }
        Ok(())
    }
}

/// The values of the column that a text may stand for, if one is an instant and the other a clock time in this zone.
pub fn in_own_type(field: &Field, zone: &Zone, text: &str) -> Vec<String> {
    let instant = |fold| zone.to_instant(Cell::Text(text), fold).ok().and_then(|cell| cell.to_canonical());
    let mut values = match field.data_type() {
        DataType::Timestamp(_, Some(_)) => Vec::from_iter([Fold::Earlier, Fold::Later].into_iter().filter_map(instant)),
        DataType::Timestamp(_, None) | DataType::Date32 => vec![zone.to_clock(Cell::Text(text)).to_text()],
        _ => vec![text.to_owned()],
    };
    values.dedup();
    values
}

/// The keys in these columns of the table that each may stand for. `zones` are by column.
pub fn in_own_types(table: &Table, columns: &[String], zones: &[Zone], keys: &[Vec<String>]) -> Vec<Vec<String>> {
    let mut keys = keys.to_vec();
    for (place, (name, zone)) in columns.iter().zip(zones).enumerate() {
        let Some(field) = table.schema.field_with_name(name).ok().filter(|own| own.data_type().is_temporal()) else {
            continue;
        };
        let respelled = |key: Vec<String>| {
            let values = in_own_type(field, zone, &key[place]).into_iter();
            values.map(move |value| [&key[..place], &[value], &key[place + 1..]].concat())
        };
        keys = keys.into_iter().flat_map(respelled).collect();
    }
    keys
}

fn given_up() -> Error {
    Error::transient("the reading was given up")
}

impl Scan<'_, '_> {
    /// None when all is handed out.
    fn take_split(&self) -> Result<Option<Split>> {
        let mut work = self.work.lock();
        loop {
            if work.has_failed {
                return Ok(None);
            } else if let Some(split) = work.waiting.pop_front() {
                work.running += 1;
                return Ok(Some(split));
            }
            match work.next {
                Next::AfterSplits | Next::AfterCommit if work.running > 0 => self.changed.wait(&mut work),
                Next::More | Next::AfterSplits | Next::AfterCommit => {
                    let finished = std::mem::take(&mut work.finished);
                    let running = work.running;
                    let planned = work.planner.plan(finished, running)?;
                    work.waiting = planned.splits.into();
                    work.next = planned.next;
                }
                Next::CaughtUp(_) | Next::Watch(_) | Next::Done => return Ok(None),
            }
        }
    }

    fn read(
        &self,
        slot: usize,
        is_wanted: impl Fn(&TableName) -> bool,
        mut visit: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let Scanner { stage, identity, throttles, .. } = self.scanner;
        let mut open = None;
        let mut account = Account::new(throttles);
        while let Some(split) = self.take_split()? {
            let info: SplitInfo = serde_json::from_str(&split.info).map_err(|error| stage.fault(error.into()))?;
            let mut last = split.state;
            if info.table.as_ref().is_none_or(&is_wanted) {
                let reader = match &mut open {
                    Some(reader) => reader,
                    none => none.insert(Reader::open(stage, identity, slot)?),
                };
                let given =
                    self.tables.iter().filter(|table| info.all_tables || info.table.as_ref() == Some(table.name()));
                reader.assign(0, &last, &given.map(|table| table.encode()).collect::<Result<Vec<_>>>()?)?;
                last = self.read_split(reader, &mut account, &is_wanted, &mut visit)?;
            }
            let mut work = self.work.lock();
            work.finished.push(last);
            work.running -= 1;
            self.changed.notify_all();
        }
        Ok(())
    }

    /// Returns the split's last state.
    fn read_split(
        &self,
        reader: &mut Reader,
        account: &mut Account,
        is_wanted: impl Fn(&TableName) -> bool,
        mut visit: impl FnMut(Rows) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let stage = reader.stage;
        let cancel = &self.scanner.identity.cancel;
        let changed = || stage.fault(Error::transient("a table changed its definition while it was read: try again"));
        loop {
            let (slice, _) =
                account.draw(LARGEST_POLL, self.threads, || !cancel.is_cancelled()).ok_or_else(given_up)?;
            let Some(output) =
                reader.poll(Budget { rows: slice.rows as u32, bytes: slice.bytes as u32, wait_ms: 200 })?
            else {
                continue;
            };
            let info = reader.document::<PollInfo>(&output.info)?;
            let mut used = Amount { rows: 0, bytes: 0 };
            if !output.changes.is_empty() {
                return Err(changed());
            }
            self.unreadable.fetch_add(info.unreadable.len() as u64, Ordering::Relaxed);
            for rows in output.rows {
                let name = reader.document::<RowsInfo>(&rows.info)?.table;
                let table = self.tables.iter().find(|table| *table.name() == name).ok_or_else(changed)?;
                let rows = Rows::decode(0, table, rows.batch, Origin::unknown()).map_err(|error| stage.fault(error))?;
                used = Amount { rows: used.rows + rows.len() as u64, bytes: used.bytes + rows.bytes.0.len() as u64 };
                if is_wanted(&name) {
                    visit(rows)?;
                }
            }
            account.spend(Amount {
                rows: used.rows.max(info.scanned_rows),
                bytes: info.scanned_bytes.unwrap_or(used.bytes),
            });
            if let Progress::Finished(state) = output.progress {
                return Ok(state);
            }
        }
    }
}
