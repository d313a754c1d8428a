//! Makes the host's calls to a whole source or sink, in the host's order.

use std::time::Duration;

use weir_contract::documents::Severity;

use super::endpoints::ReadOnly;
use crate::connector::read_options;
use crate::sink::{Committable, Committer, Delivery, TablePlan, Target, Writer};
use crate::source::{Budget, Next, Planner, Progress, Reader, SplitInfo};
use crate::stored::{load, store};
use crate::{ChangeKind, Context, Error, Finding, RecordBatch, Rejection, Result, Table, TableName};

const BUDGET: Budget = Budget { rows: 2, bytes: 1 << 20, wait: Duration::ZERO };
/// Nothing arrives in a fake while it is read, so a source that is idle for so many calls would never end.
const MOST_IDLE_CALLS: usize = 1000;

fn refuse_problems(findings: Vec<Finding>) -> Result<()> {
    let problems = findings.into_iter().filter(|finding| finding.severity == Severity::Problem);
    Error::all(problems.map(|problem| Error::config(problem.message)))
}

fn never_ends() -> Error {
    Error::internal("the source neither gives rows nor ends")
}

/// Reads a source until it has caught up, two rows at a time, and returns each batch with its table.
///
/// Wherever the source says that it can go on, a new reader does so from the stored state, as after a crash.
/// It fails on a problem that `check` finds, on input that the source reports as unreadable, and on a change to a fake.
pub fn read_source<P, R>(context: &Context) -> Result<Vec<(Table, RecordBatch)>>
where
    P: Planner,
    R: Reader<Split = P::Split>,
{
    crate::system::start();
    let _read_only = ReadOnly::begin();
    let mut planner = P::open(read_options(&context.options)?, context, P::State::default())?;
    let mut source = Source { context, tables: planner.discover(Vec::new())?, batches: Vec::new() };
    refuse_problems(planner.check()?)?;
    let mut finished = Vec::new();
    let mut idle_calls = 0;
    while idle_calls < MOST_IDLE_CALLS {
        let plan = planner.plan(std::mem::take(&mut finished), 0)?;
        load::<P::State>(&store(planner.state())?)?;
        idle_calls = if plan.splits.is_empty() { idle_calls + 1 } else { 0 };
        for (split, info) in plan.splits {
            finished.push(source.read_split::<R>(split, &info)?);
        }
        if matches!(plan.next, Next::Done | Next::CaughtUp(_) | Next::Watch(_)) {
            return Ok(source.batches);
        }
    }
    Err(never_ends())
}

struct Source<'a> {
    context: &'a Context,
    tables: Vec<Table>,
    batches: Vec<(Table, RecordBatch)>,
}

impl Source<'_> {
    fn table(&self, name: &TableName) -> Result<Table> {
        let table = self.tables.iter().find(|table| table.name() == name).cloned();
        table.ok_or_else(|| Error::internal(format!("rows of {name} came before its definition")))
    }

    fn reader_at<R: Reader>(&self, split: &R::Split, info: &SplitInfo) -> Result<R> {
        let is_given = |table: &&Table| info.all_tables || info.table.as_ref() == Some(table.name());
        let mut reader = R::open(read_options(&self.context.options)?, self.context)?;
        reader.assign(0, load(&store(split)?)?, self.tables.iter().filter(is_given).cloned().collect())?;
        Ok(reader)
    }

    /// Returns the split's last state.
    fn read_split<R: Reader>(&mut self, split: R::Split, info: &SplitInfo) -> Result<R::Split> {
        let mut reader = self.reader_at::<R>(&split, info)?;
        let mut idle_calls = 0;
        while idle_calls < MOST_IDLE_CALLS {
            idle_calls += 1;
            let Some(output) = reader.poll(BUDGET)? else { continue };
            Error::all(output.info.unreadable.iter().map(|input| Error::data(&input.cause)))?;
            for (kind, table) in output.changes {
                if kind == ChangeKind::Reset {
                    self.batches.retain(|(other, _)| other.name() != table.name());
                }
                self.tables.retain(|other| other.name() != table.name());
                self.tables.push(table);
            }
            for (rows, about) in output.rows.into_iter().filter(|(rows, _)| rows.num_rows() > 0) {
                self.batches.push((self.table(&about.table)?, rows));
                idle_calls = 0;
            }
            match output.progress {
                Progress::Finished(split) => return Ok(split),
                Progress::At(split) if idle_calls == 0 => reader = self.reader_at::<R>(&split, info)?,
                Progress::At(_) | Progress::Between => {}
            }
        }
        Err(never_ends())
    }
}

/// Copies a table into a sink, with a checkpoint after each batch, and returns the rows that it rejects in each.
///
/// Each call that the host may repeat is made twice. It fails on a problem that `check` or `plan` finds.
pub fn write_sink<W, C>(context: &Context, table: &Table, batches: &[RecordBatch]) -> Result<Vec<Vec<Rejection>>>
where
    W: Writer,
    C: Committer<Options = W::Options>,
{
    crate::system::start();
    let mut committer = C::open(read_options(&context.options)?, context)?;
    refuse_problems(committer.check()?)?;
    committer.recover(true, Vec::new())?;
    let mut sink = Sink { context, table, committer, plan: None, is_copied: false };
    sink.plan(ChangeKind::Define)?;
    sink.apply(ChangeKind::Define)?;

    let mut writer = W::open(read_options(&context.options)?, context)?;
    writer.define(&sink.target()?)?;
    let plan = sink.plan.clone().unwrap_or_default();
    let mut epoch = context.fence;
    let mut staged = Vec::new();
    let mut rejections = Vec::new();
    for rows in batches {
        epoch += 1;
        writer.announce(Default::default());
        rejections.push(writer.write(&sink.target()?, rows.clone())?);
        staged.extend(writer.prepare(epoch)?);
        if plan.delivery == Delivery::Transactional {
            writer.committed(epoch)?;
        }
        if !plan.hold && !staged.is_empty() {
            sink.commit(sink.plan.clone(), epoch, &std::mem::take(&mut staged))?;
        }
    }

    sink.is_copied = true;
    sink.plan(ChangeKind::Copied)?;
    if plan.hold {
        sink.commit(Some(plan), epoch + 1, &staged)?;
    }
    sink.apply(ChangeKind::Copied)?;
    sink.committer.finish()?;
    sink.committer.finish()?;
    Ok(rejections)
}

struct Sink<'a, C> {
    context: &'a Context,
    table: &'a Table,
    committer: C,
    plan: Option<TablePlan>,
    is_copied: bool,
}

impl<C: Committer> Sink<'_, C> {
    fn target(&self) -> Result<Target<C::Options>> {
        let target = Target::new(self.table.clone(), read_options(&self.context.options)?);
        Ok(Target { plan: self.plan.clone(), copied: self.is_copied, ..target })
    }

    fn plan(&mut self, kind: ChangeKind) -> Result<()> {
        let mut plan = self.committer.plan(kind, &self.target()?, None)?;
        refuse_problems(std::mem::take(&mut plan.findings))?;
        self.plan = Some(plan);
        Ok(())
    }

    fn apply(&mut self, kind: ChangeKind) -> Result<()> {
        let target = self.target()?;
        self.committer.apply(kind, &target)?;
        self.committer.apply(kind, &target)
    }

    fn commit(&mut self, plan: Option<TablePlan>, epoch: u64, work: &[Committable]) -> Result<()> {
        for _ in 0..2 {
            let target = Target { plan: plan.clone(), ..self.target()? };
            self.committer.commit(epoch, vec![target], work.to_vec())?;
        }
        Ok(())
    }
}
