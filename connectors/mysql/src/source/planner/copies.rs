//! Cuts each table's first copy into splits.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use weir_sdk::source::Plan;
use weir_sdk::{Result, TableName};

use super::{Begun, Planner};
use crate::session::quote_table;
use crate::source::config::Mode;
use crate::source::ranges::Cutter;
use crate::source::scan::{Filter, Scan};
use crate::source::view::View;
use crate::source::{Split, keys};

const DEFAULT_SPLIT_ROWS: u64 = 100_000;
/// InnoDB cascades no deeper.
const MOST_LEVELS: usize = 15;

/// How many foreign keys lie above each table that has one.
fn levels(scans: &[Scan]) -> HashMap<&TableName, usize> {
    let mut levels = HashMap::new();
    for table in (0..MOST_LEVELS).flat_map(|_| scans).map(|scan| &scan.table) {
        let parents = table.info.foreign_keys.iter().filter(|key| key.parent != *table.name());
        let level = parents.map(|key| levels.get(&key.parent).unwrap_or(&0) + 1).max();
        levels.extend(level.map(|level| (table.name(), level)));
    }
    levels
}

impl Planner {
    pub(super) fn is_uncut(&self, scan: &Scan) -> bool {
        let begun = self.state.tables.get(&quote_table(scan.table.name()));
        let needs_copy = self.options.mode != Mode::Binlog && !scan.reading.is_from_log;
        needs_copy && begun.is_none_or(|begun| begun.rest.is_some())
    }

    /// Tables that can't outlive their snapshot come first. Parents come before their children, whose cascades are found
    /// through them. Then come large tables, so that none is left to run alone at the end.
    pub(super) fn list_uncut(&self, plan: &mut Plan<Split>) -> Result<VecDeque<(usize, u64)>> {
        let mut uncut = Vec::new();
        for (index, scan) in self.scans.iter().enumerate() {
            let name = scan.table.name();
            if self.is_uncut(scan) {
                uncut.push((index, if self.options.query.is_some() { 0 } else { self.estimate_rows(name)? }));
            }
        }
        if self.state.tables.is_empty() {
            plan.info.work = uncut.iter().map(|(_, rows)| rows).sum();
            plan.info.tables =
                uncut.iter().map(|(index, rows)| (self.scans[*index].table.name().clone(), *rows)).collect();
        }
        let levels = levels(&self.scans);
        uncut.sort_by_key(|(index, rows)| {
            let table = &self.scans[*index].table;
            (!table.info.resets_itself, levels.get(table.name()).copied(), Reverse(*rows))
        });
        Ok(uncut.into())
    }

    fn estimate_rows(&self, name: &TableName) -> Result<u64> {
        let sql = "SELECT TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        Ok(self
            .session
            .select_one(sql, &[&name.database, &name.table])?
            .and_then(|rows| rows.parse().ok())
            .unwrap_or(0))
    }

    fn cutter<'a>(&'a self, scan: &'a Scan, estimated_rows: u64) -> Cutter<'a> {
        Cutter {
            session: self.view.as_ref().map_or(&self.session, View::session),
            scan,
            estimated_rows,
            split_rows: self.options.split_rows.unwrap_or(DEFAULT_SPLIT_ROWS),
            readers: self.context.parallelism.into(),
            paced: self.context.paced,
        }
    }

    fn add(&self, split: Split, plan: &mut Plan<Split>) {
        let (name, snapshot) = (split.table.clone(), self.view.as_ref().map(|view| view.snapshot.clone()));
        let view = (snapshot.is_some() && self.state.viewed.contains(&name)).then_some(self.context.fence);
        let omitted = self.view.as_ref().and_then(|view| view.omitted.get(&quote_table(&name)));
        let omitted = omitted.cloned().unwrap_or_default();
        plan.add(&name, Split { snapshot, view, omitted, server: self.server(), is_returned: false, ..split });
    }

    /// A condition on the keys that are left to copy, while no split runs. None if no key tells.
    pub(super) fn rest_of(&self, scan: &Scan) -> Option<String> {
        let Some(begun) = self.state.tables.get(&quote_table(scan.table.name())) else { return Some(keys::ALL.into()) };
        let mut returned = self.state.returned.iter().filter(|split| split.table == *scan.table.name());
        let Some(order) = &scan.reading.order else {
            return returned.any(|split| split.condition.is_none()).then(|| keys::ALL.into());
        };
        let ranges = returned.map(|split| order.between(split.after.as_deref(), split.last.as_deref()));
        let ranges = ranges.chain(begun.rest.as_ref().map(|rest| rest.condition(order)));
        ranges.reduce(|all, range| format!("{all} OR {range}"))
    }

    /// Hands out again what readers have given back.
    pub(super) fn resume_copies(&mut self, plan: &mut Plan<Split>) -> Result<()> {
        for mut split in std::mem::take(&mut self.state.returned) {
            let Some(scan) = self.scans.iter().find(|scan| *scan.table.name() == split.table) else {
                self.state.returned.push(split);
                continue;
            };
            // With a new snapshot each time, it might otherwise chase new rows for ever.
            if let (Some(order), None, false) = (&scan.reading.order, &split.last, self.reads_whole_tables()) {
                split.last = self.cutter(scan, 0).last_key(order).map_err(|error| error.within(&split.table))?;
            }
            self.add(split, plan);
        }
        Ok(())
    }

    /// Readers whose snapshots differ must not share a table, unless the log makes up for it.
    fn reads_whole_tables(&self) -> bool {
        self.options.mode == Mode::Snapshot && self.view.as_ref().is_some_and(|view| !view.is_one_moment)
    }

    /// Returns a table's first splits, and what is left of it.
    fn begin_table(&self, cutter: &Cutter) -> Result<(Vec<Split>, Begun)> {
        let (scan, paced, zone) = (cutter.scan, self.context.paced, cutter.scan.reading.time_zone.as_deref());
        let window = scan
            .reading
            .cursor
            .as_ref()
            .map(|cursor| crate::zone::within(&self.session, zone, || cursor.first_window(&self.session, scan)));
        let (window, condition) = window.transpose()?.unzip();
        let filter = if paced { cutter.judge_filter()? } else { Filter::default() };
        let mut begun = Begun { condition, window, filter, ..Begun::default() };
        let splits = match (&scan.reading.order, &scan.reading.split_by) {
            _ if self.reads_whole_tables() || filter == Filter::Narrow => vec![Split::default()],
            (Some(order), _) => {
                begun.rest = cutter.begin(order)?;
                Vec::new()
            }
            // An update may move a row from one such range to another.
            (None, _) if scan.table.info.overlaps && self.context.keeps_changes => vec![Split::default()],
            (None, Some(part)) if !scan.table.info.is_reset_by_host() && !paced => {
                let ranges = cutter.column_ranges(part)?.into_iter();
                ranges.map(|range| Split { condition: Some(range), ..Split::default() }).collect()
            }
            (None, _) => vec![Split::default()],
        };
        Ok((splits, begun))
    }

    /// Adds some of a table's first copy to the plan. Returns whether that was all.
    pub(super) fn cut(&mut self, index: usize, estimated_rows: u64, plan: &mut Plan<Split>) -> Result<bool> {
        let name = self.scans[index].table.name().clone();
        let known = self.state.tables.remove(&quote_table(&name));
        let cutter = self.cutter(&self.scans[index], estimated_rows);
        let (mut splits, mut begun) =
            known.map_or_else(|| self.begin_table(&cutter), |begun| Ok((Vec::new(), begun)))?;
        if let Some((order, rest)) = cutter.scan.reading.order.as_ref().zip(begun.rest.take()) {
            let (split, rest) = cutter.cut(order, rest)?;
            splits.push(split);
            begun.rest = rest;
        }
        begun.unfinished += if self.state.viewed.contains(&name) { splits.len() } else { 0 };
        for split in splits {
            let conditions = split.condition.iter().chain(&begun.condition).map(|condition| format!("({condition})"));
            let condition = conditions.reduce(|all, next| format!("{all} AND {next}"));
            self.add(Split { table: name.clone(), condition, filter: begun.filter, ..split }, plan);
        }
        let is_all = begun.rest.is_none();
        self.state.tables.insert(quote_table(&name), Begun { condition: begun.condition.filter(|_| !is_all), ..begun });
        Ok(is_all)
    }
}
