//! Gives the copies the snapshot that they need.

use std::collections::BTreeSet;

use weir_database::snapshot::note_further;
use weir_sdk::source::{Next, Plan, SplitInfo};
use weir_sdk::{ChangeKind, Result, Table, TableName, system};

use super::Planner;
use crate::session::quote_table;
use crate::source::Split;
use crate::source::follow::{Overlap, Owed, Start, Step};
use crate::source::scan::Scan;
use crate::source::view::View;

impl Planner {
    /// None once copies may be handed out.
    pub(super) fn prepare(&mut self, running: usize, plan: &mut Plan<Split>) -> Result<Option<Next>> {
        match &self.view {
            // Tables that became stale wait for the next view.
            Some(view) if view.snapshot.is_live(&self.context) => return Ok(None),
            Some(_) if running > 0 => return Ok(Some(Next::AfterSplits)),
            _ => self.view = None,
        }
        if self.options.follows_log() {
            self.prepare_log(running, plan)
        } else if self.options.is_exact() || !self.state.viewed.is_empty() {
            self.prepare_exact_view(running, plan)
        } else {
            self.prepare_view(plan).map(|()| None)
        }
    }

    /// The tables of which something is left to hand out.
    fn owed(&self) -> Vec<&Table> {
        let returned = BTreeSet::from_iter(self.state.returned.iter().map(|split| &split.table));
        let owed = self.scans.iter().filter(|scan| self.is_uncut(scan) || returned.contains(scan.table.name()));
        owed.map(|scan| &scan.table).collect()
    }

    fn note_renewal(&self, plan: &mut Plan<Split>) {
        if !self.state.tables.is_empty() {
            note_further(&mut plan.info, 1, "it was interrupted, or its snapshot has reached max_snapshot_age");
        }
    }

    fn prepare_view(&mut self, plan: &mut Plan<Split>) -> Result<()> {
        let tables = self.owed().len() as u64;
        if self.context.plans_for_workers && self.state.tables.is_empty() {
            note_further(&mut plan.info, 1, "workers can't share one");
        }
        if tables == 0 || !self.options.takes_snapshots(&self.context) {
            return Ok(());
        }
        let mut view = View::connect(&self.options, &self.context)?;
        if view.begin_together(|_| Ok(Some(())))?.is_none() {
            view.begin_apart()?;
        }
        view.is_one_moment &= view.is_on(view.session())?;
        view.share(&self.options, &self.context)?;
        self.note_renewal(plan);
        let readers = tables.min(self.context.parallelism.into());
        if !view.is_one_moment && readers > 1 {
            note_further(
                &mut plan.info,
                readers - 1,
                "the server is too busy to open them together: each table has one",
            );
        }
        self.view = Some(view);
        Ok(())
    }

    fn prepare_exact_view(&mut self, running: usize, plan: &mut Plan<Split>) -> Result<Option<Next>> {
        if running > 0 {
            return Ok(Some(Next::AfterSplits));
        }
        let returned =
            BTreeSet::from_iter(std::mem::take(&mut self.state.returned).into_iter().map(|split| split.table));
        let is_listed = |name: &TableName| self.state.viewed.contains(name) || returned.contains(name);
        let is_owed = |scan: &&Scan| is_listed(scan.table.name()) || self.is_uncut(scan);
        let tables: Vec<_> = self.scans.iter().filter(is_owed).map(|scan| &scan.table).collect();
        let earlier =
            std::mem::replace(&mut self.state.viewed, tables.iter().map(|table| table.name().clone()).collect());
        if tables.is_empty() {
            return Ok(None);
        }
        let mut view = View::connect(&self.options, &self.context)?;
        view.begin_locked(&self.context, &tables, |_| Ok(()))?;
        view.require_one_server(&self.session)?;
        view.share(&self.options, &self.context)?;
        self.view = Some(view);
        let was_begun = |table: &&Table| {
            self.state.tables.remove(&quote_table(table.name())).is_some() || earlier.contains(table.name())
        };
        let resets: Vec<_> =
            tables.into_iter().filter(was_begun).map(|table| (ChangeKind::Reset, table.clone())).collect();
        if !resets.is_empty() {
            system::info("the exact copy was interrupted, so it starts again");
            plan.splits.push((Split::of_changes(self.context.fence, &resets)?, SplitInfo::default()));
        }
        // A later process must know of the view before any of its rows reaches a sink.
        Ok(Some(Next::AfterCommit))
    }

    /// None once every table that is to be copied has a stored position in the log.
    fn prepare_log(&mut self, running: usize, plan: &mut Plan<Split>) -> Result<Option<Next>> {
        for name in std::mem::take(&mut self.state.viewed) {
            // Its view has ended.
            if self.scans.iter().any(|scan| *scan.table.name() == name) {
                self.state.log.mark_stale(&name, true);
            }
        }
        let (owed, mut unbegun) = (self.owed(), Vec::new());
        let is_child = |table: &&&Table| !table.info.foreign_keys.is_empty();
        let children = Vec::from_iter(owed.iter().filter(is_child).map(|table| table.name().clone()));
        let needs_view = !owed.is_empty() && self.options.takes_snapshots(&self.context);
        // These need the new view's own position. An earlier process may have written a child's rows after its last checkpoint.
        let is_untouched = |table: &&&Table| table.info.resets_itself || (is_child(table) && !self.is_resumed);
        for table in owed.iter().filter(|table| needs_view && is_untouched(table)) {
            unbegun.extend((!self.state.tables.contains_key(&quote_table(table.name()))).then(|| table.name().clone()));
        }
        unbegun.iter().for_each(|name| self.state.log.mark_stale(name, false));
        let (definer, owed) = (self.options.definer(), Owed { needs_view, children });
        let (tables, mut start) =
            match self.state.log.prepare(&self.session, &definer, &self.context, running, owed, plan)? {
                Step::Copy => return Ok(None),
                Step::Wait(next) => return Ok(Some(next)),
                Step::Described(tables, start) => (tables, start),
            };
        for (name, table) in tables {
            let is_exact = self.options.is_exact() || table.as_ref().is_some_and(|table| table.info.resets_itself);
            self.state.viewed.extend((is_exact && start.view.is_some()).then(|| name.clone()));
            self.state.tables.remove(&quote_table(&name));
            self.state.returned.retain(|split| split.table != name);
            self.scans.retain(|scan| *scan.table.name() != name);
            self.scans.extend(table.map(|table| Scan::new(&self.options, table, false, false)).transpose()?);
        }
        if needs_view {
            self.note_renewal(plan);
        }
        if self.context.keeps_changes {
            self.note_overlap(&mut start)?;
        }
        (self.view, self.uncut) = (start.view, None);
        Ok(Some(Next::AfterCommit))
    }

    /// Has the log know what is copied under the new view.
    fn note_overlap(&mut self, start: &mut Start) -> Result<()> {
        let owed = BTreeSet::from_iter(self.owed().into_iter().map(Table::name));
        let scans = self.scans.iter().filter(|scan| scan.table.info.overlaps && owed.contains(scan.table.name()));
        let rests = Vec::from_iter(scans.filter_map(|scan| Some((scan.table.clone(), self.rest_of(scan)?))));
        if rests.is_empty() {
            return Ok(());
        }
        let overlap = Overlap::find(start, rests, self.is_resumed, &self.options, &self.context)?;
        if let Some(view) = &mut start.view {
            view.omitted = overlap.omitted.clone();
            view.restart_age(&self.options, &self.context)?;
        }
        self.state.log.add_overlap(overlap);
        Ok(())
    }
}
