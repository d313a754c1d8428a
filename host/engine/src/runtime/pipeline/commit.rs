//! Carries out a stored decision: at once, and again after a crash. Every step may be repeated.

use std::collections::BTreeMap;

use weir_contract::documents::ChangeKind;
use weir_contract::{Error, Result};

use super::{journal, target_progress};
use crate::failpoint;
use crate::graph::roles::{Committer, Identity};
use crate::job::Stage;
use crate::state::checkpoint::{Checkpoints, Pending, Staged, State};
use crate::state::rejects;

/// Has the committer shut out earlier processes, and discard staged work that the checkpoint does not keep. Returns the
/// last epoch that each writer slot has committed, if the sink records that.
pub fn fence_earlier(committer: &mut Committer, state: &State, is_fresh: bool) -> Result<Vec<(u32, u64)>> {
    let pending = state.pending.get(&committer.stage.name);
    let held = state.held.get(&committer.stage.name);
    let held = held.into_iter().flatten().filter(|staged| !state.tables[staged.table as usize].restarts);
    let keep = held.chain(pending.iter().flat_map(|pending| &pending.staged)).map(Staged::for_sink);
    committer.recover(is_fresh, &Vec::from_iter(keep))
}

fn check_resumable(sink: &Stage, state: &State) -> Result<()> {
    let mut plans = state.tables.iter().filter_map(|table| table.targets.get(&sink.name)?.plan.as_ref());
    let has_journals = state.pending.get(&sink.name).is_some_and(|pending| !pending.journals.is_empty());
    if (!state.complete || has_journals) && plans.any(|plan| plan.forgets_progress) {
        return Err(sink.fault(Error::config(
            "the run was interrupted, and its target has no record of the rows that it took: remove them, and start \
             over with --fresh. With the privilege to create _weir_state, a run resumes",
        )));
    }
    Ok(())
}

/// Fences earlier processes, finishes what they decided, and removes what they did not.
pub fn recover(
    identity: &Identity,
    committers: &mut [Committer],
    checkpoints: &Checkpoints,
    state: &mut State,
) -> Result<()> {
    for committer in committers.iter_mut() {
        check_resumable(committer.stage, state)?;
        let sink = committer.stage;
        let markers = fence_earlier(committer, state, !state.has_begun() && identity.job.share.is_none())?;
        // Stored at once, since the target's number will pass the tables' again.
        if target_progress::compare(state, &sink.name, &markers) {
            checkpoints.store(&mut identity.waiter(), state)?;
        }
        for journal in state.pending.get(&sink.name).iter().flat_map(|pending| &pending.journals) {
            if !markers.iter().any(|(slot, epoch)| *slot == journal.slot && *epoch >= state.epoch) {
                journal::replay(identity, sink, journal, state.epoch)?;
                failpoint::pass("replayed");
            }
        }
    }
    failpoint::pass("recovered");
    publish(identity, committers, checkpoints, state)?;
    let waiter = &mut identity.waiter();
    checkpoints.sweep(waiter, &identity.job.places.checkpoints, journal::FOLDER, |_| true)?;
    rejects::sweep(&identity.job.places.rejects, checkpoints, waiter, state)
}

/// Has each committer publish its staged work and apply the changes to whole tables, and stores a checkpoint that says
/// so. The writers' transactions must be committed already.
pub fn publish(
    identity: &Identity,
    committers: &mut [Committer],
    checkpoints: &Checkpoints,
    state: &mut State,
) -> Result<()> {
    if state.pending.is_empty() {
        return Ok(());
    }
    for committer in committers.iter_mut() {
        let sink = committer.stage;
        let Some(pending) = state.pending.get(&sink.name) else { continue };
        if !pending.targets.is_empty() {
            let targets = pending.targets.iter().map(|target| target.for_sink(sink)).collect::<Result<Vec<_>>>()?;
            committer.commit(
                state.epoch,
                &targets,
                &pending.staged.iter().map(Staged::for_sink).collect::<Vec<_>>(),
            )?;
        }
        failpoint::pass("committed");
    }
    let changed = BTreeMap::from_iter(state.pending.iter().map(|(sink, pending)| {
        let journaled = pending.journals.iter().flat_map(|journal| &journal.targets);
        let targets = journaled.chain(pending.changes.iter().map(|(_, target)| target));
        (sink.clone(), Vec::from_iter(targets.map(|target| target.id)))
    }));
    // Without its committables, a sink could not tell that a journal is committed.
    let spent: Vec<_> = state.pending.values_mut().flat_map(|pending| std::mem::take(&mut pending.journals)).collect();
    // A repeated commit would miss the files that these remove.
    let removes_rows = |pending: &Pending| {
        pending
            .changes
            .iter()
            .any(|(kind, _)| matches!(kind, ChangeKind::Reset | ChangeKind::Truncate | ChangeKind::Drop))
    };
    if state.pending.values().any(|pending| !pending.targets.is_empty() && removes_rows(pending)) {
        state.pending.values_mut().for_each(|pending| (pending.staged, pending.targets) = Default::default());
        checkpoints.store(&mut identity.waiter(), state)?;
    }
    for committer in committers.iter_mut() {
        let sink = committer.stage;
        for (kind, target) in state.pending.get(&sink.name).iter().flat_map(|pending| &pending.changes) {
            committer.apply(*kind, &target.for_sink(sink)?)?;
            failpoint::pass("applied");
        }
        target_progress::advance(committer, checkpoints, state, changed.get(&sink.name).cloned().unwrap_or_default())?;
    }
    // From here on users may move the published files, which a repeated commit would miss.
    let place = &identity.job.places.checkpoints;
    let waiter = &mut identity.waiter();
    state.pending.clear();
    checkpoints.store(waiter, state)?;
    failpoint::pass("settled");
    spent
        .iter()
        .try_for_each(|spent| place.store.delete(waiter, &place.path(&format!("{}/{}", journal::FOLDER, spent.file))))
}
