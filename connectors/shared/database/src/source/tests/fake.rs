//! A database in memory with one table, whose one column holds numbers.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_sdk::arrow_array::Int64Array;
use weir_sdk::columns::typed_field;
use weir_sdk::source::{Budget, Keys, Output, Progress};
use weir_sdk::zone::Zone;
use weir_sdk::{Context, Error, Finding, RecordBatch, Result, Table, TableName};

use crate::source::definition::Described;
use crate::source::log::NoLog;
use crate::source::snapshot::Snapshot;
use crate::source::window::CursorWindow;
use crate::source::*;

const PAGE_ROWS: usize = 3;

#[derive(Default)]
pub struct Server {
    /// In their order. Only a table without a key has NULL.
    pub rows: Vec<Option<i64>>,
    pub order: Option<KeyOrder>,
    /// Every page under a snapshot fails once this many have been read under it.
    pub pages_per_snapshot: Option<usize>,
    /// How many pages have been read under each snapshot.
    pub snapshots: Vec<usize>,
    pub splits: usize,
}

thread_local! {
    pub static SERVER: RefCell<Server> = RefCell::default();
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct Nothing {}

impl Overridable for Nothing {
    fn or(self, _: Self) -> Self {
        self
    }
}

/// It plays every part of the dialect that has no state of its own.
pub struct Fake {
    options: Rc<OptionsOf<Self>>,
    context: Context,
}

fn number(key: &Key) -> i64 {
    key[0].parse().unwrap()
}

fn values() -> Vec<i64> {
    SERVER.with_borrow(|server| server.rows.iter().flatten().copied().collect())
}

impl SourceDialect for Fake {
    type Options = Nothing;
    type TableOptions = Nothing;
    type Scan = FakeScan;
    type Snapshot = FakeSnapshot;
    type Reader = Self;
    type Load = Nothing;
    type Log = NoLog;

    fn mode(_: &Nothing) -> Mode {
        Mode::Snapshot
    }

    fn default_database(_: &Context) -> Option<String> {
        None
    }

    fn quote_table(name: &TableName) -> String {
        name.to_string()
    }

    fn outline(_: &OptionsOf<Self>, _: &Context, _: &[TableName]) -> Result<(crate::cutover::Schema, Vec<TableName>)> {
        Ok(Default::default())
    }

    fn connect(options: Rc<OptionsOf<Self>>, context: &Context) -> Result<Self> {
        Ok(Self { options, context: context.clone() })
    }

    fn server_identity(&mut self) -> Result<String> {
        Ok(String::new())
    }

    fn server_zone(&self) -> Option<&Zone> {
        None
    }

    fn discover(&mut self, _: Known) -> Result<Discovered> {
        let name = &TableName::new("src", "t");
        let is_ordered = SERVER.with_borrow(|server| server.order.is_some());
        let described = Described { name, columns: vec!["n"], key: Vec::new(), is_ordered };
        let chosen = described.choose(Mode::Snapshot, &self.options.for_table(name, None), &mut Vec::new())?;
        let table = Table::new(chosen.table_info(name, &self.options, None, false), [typed_field("n", "int64")?])?;
        Ok(Discovered { tables: vec![table], ..Discovered::default() })
    }

    fn check(&mut self, _: &[&Table]) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn scan(&self, table: Table) -> Result<FakeScan> {
        let has_split_column = self.options.for_table(table.name(), None).split_by.is_some();
        Ok(FakeScan { table, has_split_column })
    }

    fn estimate_rows(&mut self, names: &[&TableName]) -> Result<Vec<u64>> {
        Ok(vec![SERVER.with_borrow(|server| server.rows.len() as u64); names.len()])
    }

    fn open_snapshot(&mut self) -> Result<Option<FakeSnapshot>> {
        let id = SERVER.with_borrow_mut(|server| {
            server.snapshots.push(0);
            server.snapshots.len() - 1
        });
        Ok(Some(FakeSnapshot(Snapshot::new(id.to_string(), &self.context, self.options.max_snapshot_age()))))
    }

    fn open_exact_snapshot(&mut self, _: &[&Table]) -> Result<FakeSnapshot> {
        Ok(self.open_snapshot()?.unwrap())
    }

    fn rejoin_snapshot(&mut self, earlier: &Snapshot) -> Result<Option<FakeSnapshot>> {
        Ok(Some(FakeSnapshot(Snapshot::new(earlier.id.clone(), &self.context, None))))
    }

    fn find_key(&mut self, _: &FakeScan, _: Option<&FakeSnapshot>, probe: KeyProbe) -> Result<Option<Key>> {
        let mut keys = values().into_iter();
        let found = match probe {
            KeyProbe::First => keys.next(),
            KeyProbe::Last => keys.next_back(),
            KeyProbe::Within { after, last, skipped } => {
                keys.filter(|key| Some(*key) > after.map(number) && *key <= number(last)).nth(skipped as usize)
            }
        };
        Ok(found.map(|key| vec![key.to_string()]))
    }

    fn judge_filter(&mut self, _: &FakeScan, _: Option<&FakeSnapshot>, _: u64) -> Result<Filter> {
        Ok(Filter::Broad)
    }

    fn column_extremes(&mut self, _: &FakeScan, _: Option<&FakeSnapshot>) -> Result<Option<(i128, i128)>> {
        let values = values().into_iter().map(i128::from);
        Ok(values.clone().min().zip(values.max()))
    }

    fn column_quantiles(&mut self, _: &FakeScan, _: Option<&FakeSnapshot>, _: u64) -> Result<Vec<String>> {
        Err(Error::internal("an integer column is cut by arithmetic"))
    }

    fn first_window(&mut self, _: &FakeScan) -> Result<Option<(CursorWindow, String)>> {
        Ok(None)
    }
}

pub struct FakeScan {
    table: Table,
    has_split_column: bool,
}

impl Scan for FakeScan {
    fn table(&self) -> &Table {
        &self.table
    }

    fn key_order(&self) -> Option<KeyOrder> {
        SERVER.with_borrow(|server| server.order)
    }

    fn split_column(&self) -> Option<SplitColumn> {
        self.has_split_column.then_some(SplitColumn { is_integer: true, is_indexed: true })
    }

    fn column_range(&self, after: Option<&str>, last: Option<&str>) -> String {
        format!("{}..{}", after.unwrap_or_default(), last.unwrap_or_default())
    }

    fn position(&self, _: &CursorWindow) -> Option<String> {
        None
    }
}

pub struct FakeSnapshot(Snapshot);

impl OpenSnapshot for FakeSnapshot {
    fn snapshot(&self) -> &Snapshot {
        &self.0
    }

    fn is_one_moment(&self) -> bool {
        true
    }
}

impl LoadProbe<Fake> for Nothing {
    fn open(_: &OptionsOf<Fake>, _: &Context) -> Result<Self> {
        Ok(Self {})
    }

    fn check(&mut self, _: &OptionsOf<Fake>) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn running_statements(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn replica_lags(&mut self) -> Result<Vec<ReplicaLag>> {
        Ok(Vec::new())
    }
}

pub struct FakePages {
    id: u64,
    split: SplitOf<Fake>,
    scan: FakeScan,
}

impl FakePages {
    /// The rows that the split has left.
    fn rows(&self) -> Vec<Option<i64>> {
        let (after, last) =
            match self.split.condition.as_deref().and_then(|range| range.trim_matches(['(', ')']).split_once("..")) {
                Some((after, last)) => (after.parse().ok(), last.parse().ok()),
                None => (self.split.after.as_ref().map(number), self.split.last.as_ref().map(number)),
            };
        let is_within = |row: &Option<i64>| (after.is_none() || *row > after) && (last.is_none() || *row <= last);
        SERVER.with_borrow(|server| server.rows.iter().copied().filter(is_within).collect())
    }
}

impl PageReader<Fake> for Fake {
    type Pages = FakePages;

    fn new(options: Rc<OptionsOf<Self>>, context: &Context) -> Self {
        Self { options, context: context.clone() }
    }

    fn server_identity(&mut self) -> Result<String> {
        Ok(String::new())
    }

    fn scan(&mut self, _: &SplitOf<Self>, table: Table) -> Result<FakeScan> {
        SourceDialect::scan(self, table)
    }

    fn begin(&mut self, id: u64, split: SplitOf<Self>, scan: FakeScan) -> Result<FakePages> {
        SERVER.with_borrow_mut(|server| server.splits += 1);
        Ok(FakePages { id, split, scan })
    }

    fn read(&mut self, pages: &mut FakePages, _: Budget) -> Result<Output<SplitOf<Self>>> {
        let is_lost = SERVER.with_borrow_mut(|server| {
            let Some(snapshot) = &pages.split.snapshot else { return false };
            let count = &mut server.snapshots[snapshot.id.parse::<usize>().unwrap()];
            *count += 1;
            server.pages_per_snapshot.is_some_and(|most| *count > most)
        });
        if is_lost {
            return Err(Error::transient("the snapshot is gone").with_code(SNAPSHOT_LOST));
        }
        let mut rows = pages.rows();
        let progress = if pages.scan.key_order().is_some() && rows.len() > PAGE_ROWS {
            rows.truncate(PAGE_ROWS);
            pages.split.after = rows[PAGE_ROWS - 1].map(|key| vec![key.to_string()]);
            Progress::At(pages.split.clone())
        } else {
            Progress::Finished(pages.split.ended(None))
        };
        let table = &pages.scan.table;
        let rows = RecordBatch::try_new(table.schema.clone(), vec![Arc::new(Int64Array::from(rows))])?;
        Ok(Output::new(pages.id, progress).with_rows(table.name(), rows))
    }

    fn end(&mut self, _: FakePages) -> Result<()> {
        Ok(())
    }

    fn key_condition(&mut self, _: &Table, _: &Keys) -> String {
        String::new()
    }
}

impl Pages<Fake> for FakePages {
    fn scan(&self) -> &FakeScan {
        &self.scan
    }

    fn split(&mut self) -> &mut SplitOf<Fake> {
        &mut self.split
    }

    fn is_between_queries(&self) -> bool {
        true
    }

    fn pause(&mut self) -> Result<Option<Progress<SplitOf<Fake>>>> {
        Ok(None)
    }
}
