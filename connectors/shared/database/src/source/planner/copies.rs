//! Cuts each table's first copy into splits.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use weir_sdk::source::Plan;
use weir_sdk::{Result, Table, TableName};

use super::{Planner, TableProgress};
use crate::source::log::{ChangeLog, Remaining};
use crate::source::ranges::Cutter;
use crate::source::{Filter, KeyProbe, Mode, OpenSnapshot, Scan, SourceDialect, Split, SplitOf};

const SPLITS_PER_READER: usize = 2;
/// No database that Weir follows cascades deeper.
const MOST_LEVELS: usize = 15;

/// A table whose first copy is not all handed out.
#[derive(Clone, Copy)]
pub(super) struct Uncut {
    /// Its index among the planner's scans.
    pub scan: usize,
    estimated_rows: u64,
}

/// How many foreign keys lie above each table that has one.
fn levels<'a>(tables: impl Iterator<Item = &'a Table> + Clone) -> HashMap<&'a TableName, usize> {
    let mut levels = HashMap::new();
    for table in (0..MOST_LEVELS).flat_map(|_| tables.clone()) {
        let parents = table.info.foreign_keys.iter().filter(|key| key.parent != *table.name());
        if let Some(level) = parents.map(|key| levels.get(&key.parent).unwrap_or(&0) + 1).max() {
            levels.insert(table.name(), level);
        }
    }
    levels
}

impl<D: SourceDialect> Planner<D> {
    /// Adds enough splits to keep the readers busy. Returns whether none is left to add.
    pub(super) fn hand_out_copies(&mut self, plan: &mut Plan<SplitOf<D>>) -> Result<bool> {
        self.resume_returned(plan)?;
        if self.uncut.is_none() {
            self.uncut = Some(self.list_uncut(plan)?);
        }
        let most_splits = self.context.parallelism as usize * SPLITS_PER_READER;
        while let Some(table) = self.next_uncut()
            && plan.splits.len() < most_splits
        {
            let cut = self.cut(table, plan);
            let definition = self.scans[table.scan].table();
            let is_all_cut = match cut {
                Err(_) if D::Log::has_changed(&mut self.dialect, self.snapshots.open.as_ref(), definition) => {
                    self.state.log.mark_stale(definition.name(), true);
                    true
                }
                other => other.map_err(|error| error.within(definition.name()))?,
            };
            if is_all_cut && let Some(uncut) = &mut self.uncut {
                uncut.pop_front();
            }
        }
        if let Some(snapshot) = &self.snapshots.open {
            self.dialect.release_locks(snapshot)?;
        }
        Ok(self.next_uncut().is_none())
    }

    fn next_uncut(&self) -> Option<Uncut> {
        self.uncut.as_ref()?.front().copied()
    }

    pub(super) fn is_uncut(&self, table: &Table) -> bool {
        let progress = self.state.tables.get(&D::quote_table(table.name()));
        let needs_copy = self.options.mode != Mode::LogOnly && !D::Log::has_defined(table);
        needs_copy && progress.is_none_or(|progress| progress.rest.is_some())
    }

    /// Tables that can't outlive their snapshot come first. Parents come before their children, whose cascades are found
    /// through them. Then come large tables, so that none is left to run alone at the end.
    fn list_uncut(&mut self, plan: &mut Plan<SplitOf<D>>) -> Result<VecDeque<Uncut>> {
        let tables = self.scans.iter().map(Scan::table).enumerate().filter(|(_, table)| self.is_uncut(table));
        let (scans, names): (Vec<_>, Vec<_>) = tables.map(|(scan, table)| (scan, table.name())).unzip();
        let estimates = if self.options.query.is_some() { vec![0] } else { self.dialect.estimate_rows(&names)? };
        let mut uncut = Vec::from_iter(
            scans.into_iter().zip(estimates).map(|(scan, estimated_rows)| Uncut { scan, estimated_rows }),
        );
        let table_of = |uncut: &Uncut| self.scans[uncut.scan].table();
        if self.state.tables.is_empty() {
            plan.info.work = uncut.iter().map(|table| table.estimated_rows).sum();
            plan.info.tables =
                uncut.iter().map(|table| (table_of(table).name().clone(), table.estimated_rows)).collect();
        }
        let levels = levels(self.scans.iter().map(Scan::table));
        uncut.sort_by_key(|uncut| {
            let table = table_of(uncut);
            (!table.info.resets_itself, levels.get(table.name()).copied(), Reverse(uncut.estimated_rows))
        });
        Ok(uncut.into())
    }

    fn cutter(&mut self, table: Uncut) -> Cutter<'_, D> {
        Cutter {
            dialect: &mut self.dialect,
            snapshot: self.snapshots.open.as_ref(),
            scan: &self.scans[table.scan],
            estimated_rows: table.estimated_rows,
            split_rows: self.options.split_rows(),
            readers: self.context.parallelism.into(),
            is_paced: self.context.paced,
        }
    }

    /// Puts a split into the plan, under the snapshot that is open.
    fn add(&mut self, mut split: SplitOf<D>, plan: &mut Plan<SplitOf<D>>) {
        let fence = self.context.fence;
        split.snapshot = self.snapshots.open.as_ref().map(|open| open.snapshot().clone());
        let is_exact = split.snapshot.is_some() && self.state.exact_tables.contains(&split.table);
        split.exact_for = is_exact.then_some(fence);
        split.without_snapshot = self.snapshots.are_unavailable().then_some(fence);
        split.omitted = self.snapshots.omitted.get(&D::quote_table(&split.table)).cloned().unwrap_or_default();
        split.server = self.required_server();
        split.is_returned = false;
        self.copying.begin_split(&split.table);
        plan.add(&split.table.clone(), split);
    }

    /// The keys that are left to copy, while no split runs. None if there are none, or no key tells.
    pub(super) fn remaining(&self, scan: &D::Scan) -> Option<Remaining> {
        let name = scan.table().name();
        let Some(progress) = self.state.tables.get(&D::quote_table(name)) else { return Some(Remaining::All) };
        let mut returned = self.state.returned.iter().filter(|split| split.table == *name);
        if scan.key_order().is_none() {
            return returned.any(|split| split.condition.is_none()).then_some(Remaining::All);
        }
        let mut ranges = Vec::from_iter(returned.map(|split| (split.after.clone(), split.last.clone())));
        ranges.extend(progress.rest.iter().map(|rest| (rest.after.clone(), Some(rest.last.clone()))));
        if ranges.is_empty() { None } else { Some(Remaining::Ranges(ranges)) }
    }

    /// Hands out again what readers have given back. A split waits on if its table is not among the job's now.
    fn resume_returned(&mut self, plan: &mut Plan<SplitOf<D>>) -> Result<()> {
        let mut place = 0;
        while let Some(split) = self.state.returned.get(place) {
            let name = split.table.clone();
            let Some(scan) = self.scans.iter().position(|scan| *scan.table().name() == name) else {
                place += 1;
                continue;
            };
            // With a new snapshot each time, a range without an end might chase new rows for ever.
            if split.last.is_none() && self.scans[scan].key_order().is_some() && !self.reads_whole_tables() {
                let last = self.cutter(Uncut { scan, estimated_rows: 0 }).find_key(KeyProbe::Last);
                self.state.returned[place].last = last.map_err(|error| error.within(name))?;
            }
            let split = self.state.returned.remove(place);
            self.add(split, plan);
        }
        Ok(())
    }

    /// Readers whose snapshots differ must not share a table, unless the log makes up for it.
    fn reads_whole_tables(&self) -> bool {
        self.options.mode == Mode::Snapshot && self.snapshots.open.as_ref().is_some_and(|open| !open.is_one_moment())
    }

    /// Returns the conditions of the splits that are not cut by key, and what is left of the table.
    fn begin_table(&mut self, table: Uncut) -> Result<(Vec<Option<String>>, TableProgress)> {
        let reads_whole_tables = self.reads_whole_tables();
        let keeps_changes = self.context.keeps_changes;
        let mut cutter = self.cutter(table);
        let scan = cutter.scan;
        let info = &scan.table().info;
        let (window, condition) = cutter.dialect.first_window(scan)?.unzip();
        let mut progress = TableProgress { condition, window, ..TableProgress::default() };
        if cutter.is_paced {
            progress.filter = cutter.dialect.judge_filter(scan, cutter.snapshot, table.estimated_rows)?;
        }
        let whole_table = vec![None];
        let conditions = match (scan.key_order(), scan.split_column()) {
            _ if reads_whole_tables || progress.filter == Filter::Narrow => whole_table,
            (Some(order), _) => {
                progress.rest = cutter.begin(order)?;
                Vec::new()
            }
            // An update may move a row from one range of a column to another.
            (None, _) if info.overlaps && keeps_changes => whole_table,
            (None, Some(column)) if !info.is_reset_by_host() && !cutter.is_paced => {
                cutter.column_ranges(column)?.into_iter().map(Some).collect()
            }
            (None, _) => whole_table,
        };
        Ok((conditions, progress))
    }

    /// Adds some of a table's first copy to the plan. Returns whether that was all. After an error, nothing has changed.
    fn cut(&mut self, table: Uncut, plan: &mut Plan<SplitOf<D>>) -> Result<bool> {
        let name = self.scans[table.scan].table().name().clone();
        let (conditions, mut progress) = match self.progress_of(&name) {
            Some(progress) => (Vec::new(), progress.clone()),
            None => self.begin_table(table)?,
        };
        let mut splits =
            Vec::from_iter(conditions.into_iter().map(|condition| Split { condition, ..Split::default() }));
        if let Some(rest) = progress.rest.take() {
            let (last, left) = self.cutter(table).cut(&rest)?;
            splits.push(Split { after: rest.after, last: Some(last), ..Split::default() });
            progress.rest = left;
        }
        if self.state.exact_tables.contains(&name) {
            progress.unfinished += splits.len();
        }
        for split in splits {
            let conditions =
                split.condition.iter().chain(&progress.condition).map(|condition| format!("({condition})"));
            let condition = conditions.reduce(|all, next| format!("{all} AND {next}"));
            self.add(Split { table: name.clone(), condition, filter: progress.filter, ..split }, plan);
        }
        let is_all_cut = progress.rest.is_none();
        if is_all_cut {
            progress.condition = None;
        }
        self.state.tables.insert(D::quote_table(&name), progress);
        Ok(is_all_cut)
    }
}
