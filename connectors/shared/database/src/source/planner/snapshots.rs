//! Gives the copies the snapshot that they need.

use std::collections::{BTreeMap, BTreeSet};

use weir_sdk::source::{LaterSnapshot, Next, Plan, SplitInfo};
use weir_sdk::{ChangeKind, Context, Result, Table, TableName, system};

use super::{Planner, TableProgress};
use crate::source::log::{ChangeLog, Definitions, Omitted, Owed, Step};
use crate::source::snapshot::note_further;
use crate::source::{Mode, OpenSnapshot, Scan, SourceDialect, Split, SplitOf};

/// After so many snapshots have ended before their time, the copy goes on without any.
const MOST_LOSSES: u32 = 8;

/// The snapshot that is open, and what has become of earlier ones.
pub(super) struct Snapshots<D: SourceDialect> {
    pub open: Option<D::Snapshot>,
    /// The keys that a copy under it leaves to the log.
    pub omitted: Omitted,
    /// A query under it has failed, so no further split gets it.
    is_lost: bool,
    losses: u32,
    /// The sinks have had the resets that go with it, and splits are handed out under it.
    pub is_in_use: bool,
    /// It was taken over from an earlier attempt, whose splits have yet to come back.
    pub owes_resets: bool,
    is_watched: bool,
}

impl<D: SourceDialect> Default for Snapshots<D> {
    fn default() -> Self {
        Self {
            open: None,
            omitted: Omitted::new(),
            is_lost: false,
            losses: 0,
            is_in_use: false,
            owes_resets: false,
            is_watched: false,
        }
    }
}

impl<D: SourceDialect> Snapshots<D> {
    pub fn note_loss(&mut self) {
        self.is_lost = true;
    }

    /// Notes the loss of the snapshot with this id, if that is the open one.
    pub fn note_loss_of(&mut self, id: Option<String>) {
        self.is_lost |= self.open.as_ref().is_some_and(|open| Some(&open.snapshot().id) == id.as_ref());
    }

    pub fn close(&mut self) {
        *self = Self { losses: self.losses + u32::from(self.is_lost), ..Self::default() };
    }

    pub fn are_unavailable(&self) -> bool {
        self.losses >= MOST_LOSSES
    }

    fn is_usable(&self, context: &Context) -> bool {
        !self.is_lost && self.open.as_ref().is_some_and(|open| open.snapshot().is_live(context))
    }
}

impl<D: SourceDialect> Planner<D> {
    /// Returns what the host must wait for before copies can be handed out, if anything.
    pub(super) fn prepare_snapshot(&mut self, running: usize, plan: &mut Plan<SplitOf<D>>) -> Result<Option<Next>> {
        if self.snapshots.owes_resets {
            return if running > 0 { Ok(Some(Next::AfterSplits)) } else { self.reset_unresumable(plan).map(Some) };
        }
        // Tables that became stale wait for the next snapshot.
        if self.snapshots.is_usable(&self.context) {
            return Ok(None);
        }
        if self.snapshots.open.is_some() && running > 0 {
            return Ok(Some(self.await_splits(plan)));
        }
        let was_lost = self.snapshots.is_lost;
        self.snapshots.close();
        if was_lost && self.snapshots.are_unavailable() {
            note_further(&mut plan.info, 1, "each has ended before its time");
        }
        if self.options.follows_log() {
            self.prepare_log(running, plan)
        } else if self.options.is_exact() || !self.state.exact_tables.is_empty() {
            self.prepare_exact(running, plan)
        } else {
            self.prepare_lock_free(plan)?;
            Ok(None)
        }
    }

    /// The tables of which something is left to hand out.
    pub(super) fn owed(&self) -> Vec<&Table> {
        let returned = BTreeSet::from_iter(self.state.returned.iter().map(|split| &split.table));
        let tables = self.scans.iter().map(Scan::table);
        tables.filter(|table| self.is_uncut(table) || returned.contains(table.name())).collect()
    }

    /// Names to the dialect the tables that a new snapshot will lock, or has locked in an earlier attempt.
    pub(super) fn watch_locks(&mut self) -> Result<()> {
        if self.snapshots.is_watched || self.snapshots.open.is_none() {
            return Ok(());
        }
        self.snapshots.is_watched = true;
        let mut names = self.state.exact_tables.clone();
        names.extend(self.owed().into_iter().map(|table| table.name().clone()));
        let scans = Vec::from_iter(self.scans.iter().filter(|scan| names.contains(scan.table().name())));
        self.snapshots.open.iter_mut().try_for_each(|snapshot| self.dialect.watch_locks(snapshot, &scans))
    }

    fn note_renewal(&self, plan: &mut Plan<SplitOf<D>>) {
        if !self.state.tables.is_empty() {
            note_further(
                &mut plan.info,
                1,
                "it was interrupted, or its snapshot has ended or reached max_snapshot_age",
            );
        }
    }

    fn prepare_lock_free(&mut self, plan: &mut Plan<SplitOf<D>>) -> Result<()> {
        if self.context.plans_for_workers && self.options.mode == Mode::Snapshot && self.state.tables.is_empty() {
            note_further(&mut plan.info, 1, "workers can't share one");
        }
        let tables = self.owed().len() as u64;
        if tables == 0 || !self.options.takes_snapshots(&self.context) || self.snapshots.are_unavailable() {
            return Ok(());
        }
        let Some(snapshot) = self.dialect.open_snapshot()? else {
            self.snapshots.losses = MOST_LOSSES;
            note_further(&mut plan.info, 1, "the connections to this address can't share one");
            return Ok(());
        };
        self.note_renewal(plan);
        let readers = tables.min(self.context.parallelism.into());
        if !snapshot.is_one_moment() && readers > 1 {
            note_further(
                &mut plan.info,
                readers - 1,
                "the server is too busy to open them together: each table has one",
            );
        }
        self.snapshots.open = Some(snapshot);
        Ok(())
    }

    /// Opens the one snapshot of an exact copy. What was copied under an earlier one is reset.
    fn prepare_exact(&mut self, running: usize, plan: &mut Plan<SplitOf<D>>) -> Result<Option<Next>> {
        if running > 0 {
            return Ok(Some(Next::AfterSplits));
        }
        let returned = BTreeSet::from_iter(self.state.returned.drain(..).map(|split| split.table));
        let earlier = std::mem::take(&mut self.state.exact_tables);
        let is_owed =
            |table: &&Table| earlier.contains(table.name()) || returned.contains(table.name()) || self.is_uncut(table);
        let tables = Vec::from_iter(self.scans.iter().map(Scan::table).filter(is_owed));
        if tables.is_empty() {
            return Ok(None);
        }
        self.state.exact_tables = tables.iter().map(|table| table.name().clone()).collect();
        self.snapshots.open = Some(self.dialect.open_exact_snapshot(&tables)?);
        let mut resets = Vec::new();
        for table in tables {
            let progress = self.state.tables.remove(&D::quote_table(table.name()));
            if progress.is_some() || earlier.contains(table.name()) {
                resets.push((ChangeKind::Reset, table.clone()));
            }
        }
        if !resets.is_empty() {
            system::info("the exact copy was interrupted, so it starts again");
            plan.splits.push((Split::of_changes(self.context.fence, &resets)?, SplitInfo::default()));
        }
        // A later process must know of the snapshot before any of its rows reaches a sink.
        Ok(Some(Next::AfterCommit))
    }

    /// Returns None once every table that is to be copied has a stored position in the log.
    fn prepare_log(&mut self, running: usize, plan: &mut Plan<SplitOf<D>>) -> Result<Option<Next>> {
        // The snapshot of these tables has ended.
        for name in std::mem::take(&mut self.state.exact_tables) {
            if self.scans.iter().any(|scan| *scan.table().name() == name) {
                self.state.log.mark_stale(&name, true);
            }
        }
        let owed = self.owed();
        let needs_snapshot = !owed.is_empty() && self.options.takes_snapshots(&self.context);
        let owed_names = Vec::from_iter(owed.iter().map(|table| table.name().clone()));
        let children = owed.iter().filter(|table| !table.info.foreign_keys.is_empty());
        let children = Vec::from_iter(children.map(|table| table.name().clone()));
        if needs_snapshot {
            for name in self.needing_own_position(&owed) {
                self.state.log.mark_stale(&name, false);
            }
        }
        let are_copied = self.options.mode.copies_beside_log();
        let may_leave_position = are_copied && !self.state.log.rests_on_position(self.scans.iter().map(Scan::table));
        let skips_copies = self.options.mode == Mode::LogWithLaterCopies && self.state.log.is_at_first_start();
        let owed = Owed { needs_snapshot, tables: owed_names, children, are_copied, skips_copies, may_leave_position };
        let (tables, start, snapshot) =
            match self.state.log.prepare(&mut self.dialect, self.context.fence, running, owed, plan)? {
                Step::Copy => return Ok(None),
                Step::Wait => return Ok(Some(self.await_splits(plan))),
                Step::Described { tables, start, snapshot } => (tables, start, snapshot),
            };
        self.snapshots.open = snapshot;
        self.redefine(tables)?;
        if needs_snapshot {
            self.note_renewal(plan);
        }
        if skips_copies {
            self.state.exact_tables.clear();
            let names = self.scans.iter().map(|scan| D::quote_table(scan.table().name()));
            self.state.tables.extend(names.map(|name| (name, TableProgress::default())));
        }
        self.copying.tables = self.owed().into_iter().map(|table| table.name().clone()).collect();
        let mut remaining_keys = if self.context.keeps_changes { self.note_overlap(&start)? } else { BTreeMap::new() };
        for name in &self.copying.tables {
            let keys = remaining_keys.remove(name);
            let follows_purge = self.state.log.is_purged(name);
            let snapshot = LaterSnapshot { keys, follows_interruption: self.is_resumed, follows_purge };
            plan.info.later_snapshots.push((name.clone(), snapshot));
        }
        if self.follows_beside_copies() {
            plan.info.copying = Some(self.copying.tables.iter().cloned().collect());
        }
        Ok(Some(Next::AfterCommit))
    }

    /// The tables whose copy has not begun, and must begin at the very position of its snapshot.
    fn needing_own_position(&self, owed: &[&Table]) -> Vec<TableName> {
        let needs_position = |table: &Table| {
            // An earlier process may have written a child's rows after its last checkpoint.
            let is_untouched_child = !table.info.foreign_keys.is_empty() && !self.is_resumed;
            let has_begun = self.state.tables.contains_key(&D::quote_table(table.name()));
            (table.info.resets_itself || is_untouched_child) && !has_begun
        };
        owed.iter().filter(|table| needs_position(table)).map(|table| table.name().clone()).collect()
    }

    /// Forgets the copies of these tables, which start again with their new definitions.
    fn redefine(&mut self, tables: Definitions) -> Result<()> {
        let names = BTreeSet::from_iter(tables.iter().map(|(name, _)| name));
        self.state.returned.retain(|split| !names.contains(&split.table));
        self.scans.retain(|scan| !names.contains(scan.table().name()));
        for (name, table) in tables {
            self.state.tables.remove(&D::quote_table(&name));
            let is_exact = self.options.is_exact() || table.as_ref().is_some_and(|table| table.info.resets_itself);
            if is_exact && self.snapshots.open.is_some() {
                self.state.exact_tables.insert(name);
            }
            if let Some(table) = table {
                self.scans.push(self.dialect.scan(table)?);
            }
        }
        self.uncut = None;
        Ok(())
    }

    /// Has the log know what is copied under the new snapshot. Returns each table's remaining keys.
    fn note_overlap(&mut self, start: &<D::Log as ChangeLog<D>>::Start) -> Result<BTreeMap<TableName, String>> {
        let owed = BTreeSet::from_iter(self.owed().into_iter().map(Table::name));
        let scans = self.scans.iter().filter(|scan| scan.table().info.overlaps && owed.contains(scan.table().name()));
        let remaining = Vec::from_iter(scans.filter_map(|scan| Some((scan, self.remaining(scan)?))));
        let keys = remaining.iter().map(|(scan, own)| (scan.table().name().clone(), D::Log::describe_keys(scan, own)));
        let keys = keys.collect();
        if !remaining.is_empty() {
            let snapshot = self.snapshots.open.as_mut();
            self.snapshots.omitted =
                self.state.log.note_overlap(&mut self.dialect, start, snapshot, remaining, self.is_resumed)?;
        }
        Ok(keys)
    }
}
