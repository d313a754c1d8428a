//! Turns the host's calls into calls of a sink's traits.

use std::collections::HashMap;

use weir_contract::documents::{Foreseen, TablePlan, TargetInfo};

use super::{Committable, Committer, Target, Writer};
use crate::bindings::exports::weir::connector::{committer, parallel_committer, writer};
use crate::bindings::weir::connector::types;
use crate::connector::{Exported, Slot, open_role, read_options, rows_from_host, with_role};
use crate::{ChangeKind, Context, Error, Options, Result, Table};

thread_local! {
    static WRITER: Slot<dyn AnyWriter> = Slot::default();
    static COMMITTER: Slot<dyn AnyCommitter> = Slot::default();
}

pub(crate) struct Openers {
    writer: fn(&Context) -> Result<Box<dyn AnyWriter>>,
    committer: fn(&Context) -> Result<Box<dyn AnyCommitter>>,
}

impl Openers {
    pub(crate) fn of<W: Writer, C: Committer>() -> Self {
        Self {
            writer: |context| {
                let writer = W::open(read_options(&context.options)?, context)?;
                Ok(Box::new(OpenWriter { writer, targets: HashMap::new() }))
            },
            committer: |context| Ok(Box::new(C::open(read_options(&context.options)?, context)?)),
        }
    }
}

fn as_planned(table: Table, plan: Option<&TablePlan>) -> Result<Table> {
    match plan.filter(|plan| !plan.column_names.is_empty()) {
        Some(plan) => table.with_column_names(&plan.column_names),
        None => Ok(table),
    }
}

fn read_target<O: Options>(target: &types::Target) -> Result<Target<O>> {
    let TargetInfo { options, plan, shared, is_already_open, copied, purged, interrupted, origin } =
        serde_json::from_str(&target.info)?;
    let table = as_planned(Table::decode(&target.table)?, plan.as_ref())?;
    Ok(Target {
        id: target.id,
        table,
        options: read_options(&options)?,
        plan,
        shared,
        is_already_open,
        copied,
        purged,
        interrupted,
        origin,
    })
}

fn read_committables(committables: Vec<types::Committable>) -> Vec<Committable> {
    committables.into_iter().map(|types::Committable { target, data }| Committable { target, data }).collect()
}

struct OpenWriter<W: Writer> {
    writer: W,
    targets: HashMap<u32, Target<W::Options>>,
}

trait AnyWriter {
    fn define(&mut self, target: &types::Target) -> Result<()>;
    fn write(&mut self, target: u32, rows: Vec<u8>, info: &str) -> Result<Vec<types::Rejection>>;
    fn flush(&mut self) -> Result<()>;
    fn prepare(&mut self, epoch: u64) -> Result<Vec<types::Committable>>;
    fn committed(&mut self, epoch: u64) -> Result<()>;
}

impl<W: Writer> AnyWriter for OpenWriter<W> {
    fn define(&mut self, target: &types::Target) -> Result<()> {
        let target = read_target(target)?;
        self.writer.define(&target)?;
        self.targets.insert(target.id, target);
        Ok(())
    }

    fn write(&mut self, target: u32, rows: Vec<u8>, info: &str) -> Result<Vec<types::Rejection>> {
        let target = self.targets.get(&target).ok_or_else(|| Error::internal("rows came before their table"))?;
        self.writer.announce(serde_json::from_str(info)?);
        let rejections = self.writer.write(target, rows_from_host(&target.table, rows)?)?;
        Ok(rejections.into_iter().map(Into::into).collect())
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush()
    }

    fn prepare(&mut self, epoch: u64) -> Result<Vec<types::Committable>> {
        let staged = self.writer.prepare(epoch)?.into_iter();
        Ok(staged.map(|Committable { target, data }| types::Committable { target, data }).collect())
    }

    fn committed(&mut self, epoch: u64) -> Result<()> {
        self.writer.committed(epoch)
    }
}

impl<T: Exported> writer::Guest for T {
    fn open(context: String) -> Result<(), types::Error> {
        open_role(&WRITER, T::connector().sink, &context, |openers, context| (openers.writer)(context))
    }

    fn define(target: types::Target) -> Result<(), types::Error> {
        with_role(&WRITER, |writer| writer.define(&target))
    }

    fn write(target: u32, batch: Vec<u8>, info: String) -> Result<Vec<types::Rejection>, types::Error> {
        with_role(&WRITER, |writer| writer.write(target, batch, &info))
    }

    fn flush() -> Result<(), types::Error> {
        with_role(&WRITER, |writer| writer.flush())
    }

    fn prepare(epoch: u64) -> Result<Vec<types::Committable>, types::Error> {
        with_role(&WRITER, |writer| writer.prepare(epoch))
    }

    fn committed(epoch: u64) -> Result<(), types::Error> {
        with_role(&WRITER, |writer| writer.committed(epoch))
    }
}

pub(crate) fn scan(target: &types::Target) -> Result<String, types::Error> {
    with_role(&COMMITTER, |committer| committer.scan(target))
}

pub(crate) fn complete(request: &str, targets: &[types::Target]) -> Result<String, types::Error> {
    with_role(&COMMITTER, |committer| committer.complete(request, targets))
}

trait AnyCommitter {
    fn complete(&mut self, request: &str, targets: &[types::Target]) -> Result<String>;
    fn scan(&mut self, target: &types::Target) -> Result<String>;
    fn check(&mut self) -> Result<String>;
    fn plan(&mut self, kind: ChangeKind, target: &types::Target, previous: Option<Vec<u8>>) -> Result<String>;
    fn recover(&mut self, first: bool, keep: Vec<Committable>) -> Result<Vec<(u32, u64)>>;
    fn commit(&mut self, epoch: u64, targets: &[types::Target], work: Vec<Committable>) -> Result<()>;
    fn apply(&mut self, kind: ChangeKind, target: &types::Target) -> Result<()>;
    fn finish(&mut self) -> Result<()>;
    fn join(&mut self, keep: Vec<Committable>) -> Result<()>;
    fn foresee(&mut self, tables: &str) -> Result<()>;
    fn due(&mut self) -> Vec<u32>;
    fn upkeep(&mut self, epoch: u64, target: &types::Target) -> Result<()>;
}

impl<C: Committer> AnyCommitter for C {
    fn complete(&mut self, request: &str, targets: &[types::Target]) -> Result<String> {
        let targets = targets.iter().map(read_target).collect::<Result<Vec<_>>>()?;
        Ok(serde_json::to_string(&C::complete(self, serde_json::from_str(request)?, &targets)?)?)
    }

    fn scan(&mut self, target: &types::Target) -> Result<String> {
        let given = Table::decode(&target.table)?;
        let target = read_target(target)?;
        let mut info = C::scan(self, &target)?;
        if given.column_names().ne(target.table.column_names()) {
            info.columns = target.table.column_names().map(String::from).collect();
            let zone = |(given, own): (&str, &String)| Some((given.to_owned(), info.time_zones.get(own)?.clone()));
            info.time_zones = given.column_names().zip(&info.columns).filter_map(zone).collect();
        }
        Ok(serde_json::to_string(&info)?)
    }

    fn check(&mut self) -> Result<String> {
        Ok(serde_json::to_string(&C::check(self)?)?)
    }

    fn plan(&mut self, kind: ChangeKind, target: &types::Target, previous: Option<Vec<u8>>) -> Result<String> {
        let target = read_target(target)?;
        let previous = previous.map(|table| as_planned(Table::decode(&table)?, target.plan.as_ref())).transpose()?;
        Ok(serde_json::to_string(&C::plan(self, kind, &target, previous)?)?)
    }

    fn recover(&mut self, first: bool, keep: Vec<Committable>) -> Result<Vec<(u32, u64)>> {
        C::recover(self, first, keep)
    }

    fn commit(&mut self, epoch: u64, targets: &[types::Target], work: Vec<Committable>) -> Result<()> {
        C::commit(self, epoch, targets.iter().map(read_target).collect::<Result<_>>()?, work)
    }

    fn apply(&mut self, kind: ChangeKind, target: &types::Target) -> Result<()> {
        C::apply(self, kind, &read_target(target)?)
    }

    fn finish(&mut self) -> Result<()> {
        C::finish(self)
    }

    fn join(&mut self, keep: Vec<Committable>) -> Result<()> {
        C::join(self, keep)
    }

    fn foresee(&mut self, tables: &str) -> Result<()> {
        let tables: Vec<Foreseen> = serde_json::from_str(tables)?;
        let read = |table: Foreseen| Ok((table.name, read_options(&table.options)?));
        C::foresee(self, tables.into_iter().map(read).collect::<Result<_>>()?)
    }

    fn due(&mut self) -> Vec<u32> {
        C::due(self)
    }

    fn upkeep(&mut self, epoch: u64, target: &types::Target) -> Result<()> {
        C::upkeep(self, epoch, &read_target(target)?)
    }
}

impl<T: Exported> committer::Guest for T {
    fn open(context: String) -> Result<(), types::Error> {
        open_role(&COMMITTER, T::connector().sink, &context, |openers, context| (openers.committer)(context))
    }

    fn check() -> Result<String, types::Error> {
        with_role(&COMMITTER, |committer| committer.check())
    }

    fn plan(kind: types::ChangeKind, target: types::Target, previous: Option<Vec<u8>>) -> Result<String, types::Error> {
        with_role(&COMMITTER, |committer| committer.plan(kind.into(), &target, previous))
    }

    fn recover(first: bool, keep: Vec<types::Committable>) -> Result<Vec<(u32, u64)>, types::Error> {
        with_role(&COMMITTER, |committer| committer.recover(first, read_committables(keep)))
    }

    fn commit(epoch: u64, targets: Vec<types::Target>, work: Vec<types::Committable>) -> Result<(), types::Error> {
        with_role(&COMMITTER, |committer| committer.commit(epoch, &targets, read_committables(work)))
    }

    fn apply(kind: types::ChangeKind, target: types::Target) -> Result<(), types::Error> {
        with_role(&COMMITTER, |committer| committer.apply(kind.into(), &target))
    }

    fn finish() -> Result<(), types::Error> {
        with_role(&COMMITTER, |committer| committer.finish())
    }
}

impl<T: Exported> parallel_committer::Guest for T {
    fn join(keep: Vec<types::Committable>) -> Result<(), types::Error> {
        with_role(&COMMITTER, |committer| committer.join(read_committables(keep)))
    }

    fn foresee(tables: String) -> Result<(), types::Error> {
        with_role(&COMMITTER, |committer| committer.foresee(&tables))
    }

    fn due() -> Result<Vec<u32>, types::Error> {
        with_role(&COMMITTER, |committer| Ok(committer.due()))
    }

    fn upkeep(epoch: u64, target: types::Target) -> Result<(), types::Error> {
        with_role(&COMMITTER, |committer| committer.upkeep(epoch, &target))
    }
}
