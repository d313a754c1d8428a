//! Writes repairs and replays as an epoch of their own. The checkpoint's owner does that before any reader starts, so the
//! log stands still, and whatever it holds is applied afterwards.

mod repair;
mod replay;
mod typed;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use weir_capabilities::bindings::types::Rejection;
use weir_contract::documents::{Delivery, TablePlan};
use weir_contract::{ErrorClass, Result};

use crate::submit::submit;
use weir_engine::Control;
use weir_engine::graph::ErrorBudget;
use weir_engine::graph::roles::{Identity, Writer};
use weir_engine::graph::{Destination, Rows, SinkEdge, SinkTable, TableFlow};
use weir_engine::job::{Job, Stage};
use weir_engine::runtime::pipeline::{JournalWriter, commit, target_progress};
use weir_engine::runtime::setup::Setup;
use weir_engine::runtime::workers::{CheckpointLineage, lineages};
use weir_engine::state::checkpoint::{Checkpoints, Staged, State};
use weir_engine::state::rejects::{self, Rejected};
use weir_engine::state::requests::{Repair, Task, TaskOutcome, Ticket};

struct OpenWriter<'job> {
    writer: Writer<'job>,
    journal: Option<JournalWriter>,
    /// With the rows that each has taken.
    sink_tables: BTreeMap<u32, (Arc<SinkTable>, u64)>,
}

struct TaskWriter<'a, 'job> {
    identity: &'a Identity<'job>,
    error_budget: ErrorBudget,
    began: i64,
    /// By sink.
    writers: BTreeMap<usize, OpenWriter<'job>>,
    rejected: Rejected,
    outcome: TaskOutcome,
}

impl TaskWriter<'_, '_> {
    /// Returns how many rows the sink took.
    fn write(&mut self, sink: usize, sink_table: &Arc<SinkTable>, rows: &Rows) -> Result<u64> {
        let stage = &self.identity.job.sinks[sink];
        // A copy that restarts takes its rows back after a failure, which this can't do.
        let is_unguarded = sink_table.delivery == Delivery::Idempotent && rows.table.info.restarts;
        let sink_table = &if is_unguarded { Arc::new(sink_table.as_transactional(stage)?) } else { sink_table.clone() };
        let open = match self.writers.entry(sink) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(OpenWriter {
                writer: Writer::open(stage, self.identity, 0)?,
                journal: None,
                sink_tables: BTreeMap::new(),
            }),
        };
        if !open.sink_tables.contains_key(&sink_table.state.id) {
            open.writer.define(&sink_table.target)?;
        }
        let (_, written) = open.sink_tables.entry(sink_table.state.id).or_insert_with(|| (sink_table.clone(), 0));
        let rejections = open.writer.restate(self.identity, rows, self.began)?;
        let taken = rows.filter(self.error_budget.judge(&mut self.rejected, stage, rows, &rejections)?)?;
        let count = taken.as_ref().map_or(0, Rows::len) as u64;
        *written += count;
        self.outcome.rejected = self.outcome.rejected + rows.len() as u64 - count;
        if sink_table.delivery == Delivery::Transactional {
            let journal = match &mut open.journal {
                Some(journal) => journal,
                none => none.insert(JournalWriter::create(self.identity, 0)?),
            };
            taken.map_or(Ok(()), |rows| journal.append(sink_table, &Rows { id: sink_table.state.id, ..rows }))?;
        }
        Ok(count)
    }

    fn count_rejected(&mut self, remaining: Vec<bool>) -> Vec<bool> {
        self.outcome.rejected += remaining.iter().filter(|remains| !**remains).count() as u64;
        remaining
    }

    /// Ends the writers' epoch, and puts it into the state.
    fn prepare(&mut self, next: &mut State) -> Result<()> {
        for OpenWriter { writer, journal, sink_tables } in self.writers.values_mut() {
            let name = writer.stage.name.clone();
            let staged = writer.prepare(next.epoch)?;
            let pending = next.pending.entry(name.clone()).or_default();
            pending.staged =
                staged.into_iter().map(|staged| Staged { table: staged.target, data: staged.data.into() }).collect();
            let has_work = |id: &u32| pending.staged.iter().any(|staged| staged.table == *id);
            pending.targets = sink_tables
                .iter()
                .filter(|(id, _)| has_work(id))
                .map(|(_, (sink_table, _))| sink_table.state.clone())
                .collect();
            pending.journals.extend(journal.take().map(JournalWriter::finish).transpose()?);
            sink_tables
                .iter()
                .for_each(|(id, (_, rows))| *next.tally(*id).written.entry(name.clone()).or_default() += rows);
        }
        self.rejected.counts().for_each(|(id, rows)| next.tally(id).rejected += rows);
        Ok(())
    }
}

impl Destination for TaskWriter<'_, '_> {
    fn deliver(&mut self, flow: &TableFlow, edge: &SinkEdge, rows: Rows) -> Result<()> {
        self.write(edge.sink, flow.sink_table(edge.sink)?, &rows).map(drop)
    }

    fn reject(&mut self, stage: &Stage, rows: &Rows, rejections: &[Rejection]) -> Result<Vec<bool>> {
        let remaining = self.error_budget.reject(&mut self.rejected, stage, rows, rejections)?;
        Ok(self.count_rejected(remaining))
    }

    fn judge(&mut self, stage: &Stage, rows: &Rows, rejections: &[Rejection]) -> Result<()> {
        let remaining = self.error_budget.judge(&mut self.rejected, stage, rows, rejections)?;
        self.count_rejected(remaining);
        Ok(())
    }
}

/// Has the job, or each of its shares, send its rejected rows again.
pub fn replay(job: &Job, control: &Control) -> Result<TaskOutcome> {
    let mut sum = TaskOutcome::default();
    // An earlier replay may be decided, and not yet committed.
    let has_work = |lineage: &&CheckpointLineage| {
        lineage.state.tallies().any(|tally| tally.rejected > 0) || !lineage.state.pending.is_empty()
    };
    for CheckpointLineage { job, state } in lineages(job)?.iter().filter(has_work) {
        let TaskOutcome { replayed, superseded, rejected, kept, .. } = submit(job, &state.run, &Task::Replay, control)?;
        sum.replayed += replayed;
        sum.superseded += superseded;
        sum.rejected += rejected;
        kept.into_iter().for_each(|(reason, count)| *sum.kept.entry(reason).or_default() += count);
    }
    Ok(sum)
}

/// A task that can't be done is answered with the cause, and costs the job nothing. The attempt must end either way.
pub(crate) fn carry_out(
    setup: Setup,
    state: &mut State,
    checkpoints: &Checkpoints,
    ticket: &Ticket,
    task: &Task,
) -> Result<()> {
    let Setup { identity, transforms, mut committers, .. } = setup;
    commit::recover(&identity, &mut committers, checkpoints, state, false)?;
    transforms.restore(state)?;
    let places = &identity.job.places;
    let error_budget = ErrorBudget::unlimited(&identity);
    let began = weir_capabilities::now();
    let mut task_writer = TaskWriter {
        identity: &identity,
        error_budget,
        began,
        writers: BTreeMap::new(),
        rejected: Rejected::default(),
        outcome: TaskOutcome::default(),
    };
    let mut next = State { epoch: checkpoints.next_number(), ..state.clone() };
    let written = match task {
        Task::Repair(repairs) => {
            repairs.iter().for_each(|repair| target_progress::clear(&mut next, &repair.sink, repair.table));
            let differing = Vec::from_iter(repairs.iter().filter(|repair| !repair.keys.is_empty()));
            repair::repair(&mut task_writer, &transforms, &mut committers, state, &differing)
        }
        Task::Replay => replay::replay(&mut task_writer, &transforms, state, &mut next),
        Task::Order(tables) => {
            for (sink, id) in tables.iter().flat_map(|(sink, ids)| ids.iter().map(move |id| (sink, *id))) {
                let target = next.tables.get_mut(id as usize).and_then(|table| table.targets.get_mut(sink));
                target.into_iter().flat_map(|target| &mut target.plan).for_each(TablePlan::keep_order);
            }
            Ok(())
        }
        Task::Resync(_) => Ok(()),
    };
    match written.and_then(|()| transforms.save(&mut next, checkpoints)).and_then(|()| task_writer.prepare(&mut next)) {
        Err(error) if ![ErrorClass::Transient, ErrorClass::Fenced].contains(&error.class) => {
            return ticket.answer(&places.checkpoints, &state.run, Err(error.message));
        }
        other => other?,
    }
    let waiter = &mut identity.waiter();
    weir_capabilities::failpoint::pass("mend-prepared");
    checkpoints.ensure_owner(waiter)?;
    task_writer.rejected.store(&places.rejects, waiter, &next.run, next.epoch)?;
    target_progress::advance_all(&mut committers, checkpoints, state, &mut next)?;
    checkpoints.store(waiter, &mut next)?;
    weir_capabilities::failpoint::pass("mend-decided");
    for OpenWriter { writer, .. } in task_writer.writers.values_mut() {
        if next.pending.get(&writer.stage.name).is_some_and(|pending| !pending.journals.is_empty()) {
            writer.committed(next.epoch)?;
        }
    }
    commit::publish(&identity, &mut committers, checkpoints, &mut next)?;
    rejects::sweep(&places.rejects, checkpoints, waiter, &next)?;
    *state = next;
    ticket.answer(&places.checkpoints, &state.run, Ok(task_writer.outcome))
}
