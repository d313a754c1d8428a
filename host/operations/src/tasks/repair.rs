//! Makes some keys of a target what the source has now.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use weir_contract::table::{Operation, Table, TableInfo};
use weir_contract::{Error, Result};

use super::{Repair, TaskWriter, typed};
use crate::verify::digest::{Key, key_values};
use crate::verify::sides::{Pair, Sides};
use weir_engine::graph::roles::Committer;
use weir_engine::graph::{Origin, Rows, SinkTable, Transforms, decode_table};
use weir_engine::state::checkpoint::{State, TargetState};

const DELETIONS_PER_BATCH: usize = 4096;

/// The table as one of changes, whose deletions need only their key.
fn as_changes(pair: &Pair, sink_table: &SinkTable, task_writer: &TaskWriter) -> Result<(Arc<SinkTable>, Arc<Table>)> {
    let table = decode_table(sink_table.state.definition.as_ref())?;
    let key = pair.key_names();
    let relaxed = table
        .columns()
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(field.is_nullable() || !key.contains(field.name())));
    let table = Table::new(TableInfo { changes: true, key: key.clone(), ..table.info.clone() }, relaxed)?;
    let state = TargetState { definition: table.encode()?.into(), ..sink_table.state.clone() };
    Ok((Arc::new(SinkTable::new(&state, &task_writer.identity.job.sinks[pair.sink])?), Arc::new(table)))
}

pub fn repair<'job>(
    task_writer: &mut TaskWriter<'_, 'job>,
    transforms: &Transforms<'job>,
    committers: &mut [Committer],
    state: &State,
    repairs: &[&Repair],
) -> Result<()> {
    if repairs.is_empty() {
        return Ok(());
    }
    let identity = task_writer.identity;
    let is_named = |table: &_| {
        repairs.iter().any(|repair| state.tables.get(repair.table as usize).is_some_and(|own| std::ptr::eq(own, table)))
    };
    let sides = Sides::open(identity, transforms, committers, &state.tables, is_named)?;
    for Repair { table, sink, keys } in repairs {
        let is_it = |pair: &Pair| {
            identity.job.sinks[pair.sink].name == *sink && pair.members.iter().any(|member| member.flow.id == *table)
        };
        let index = sides
            .pairs
            .iter()
            .position(is_it)
            .ok_or_else(|| Error::data("a table has changed since it was compared"))?;
        let pair = &sides.pairs[index];
        let keys = BTreeSet::from_iter(keys.iter().map(|key| key.0.to_vec()));
        let sink_tables = pair
            .members
            .iter()
            .map(|member| Ok((member.flow.id, as_changes(pair, &member.sink_table, task_writer)?)))
            .collect::<Result<HashMap<_, _>>>()?;

        // Deletions come first, since the target may take two keys for equal.
        let present = Mutex::new(BTreeSet::<Key>::new());
        let spool = Mutex::new(Vec::new());
        let collect = |_, rows: &Rows| {
            let digest = pair.expected(rows)?;
            let own = Vec::from_iter((0..rows.len()).map(|row| Some(digest.key(row)).filter(|key| keys.contains(key))));
            spool.lock().extend(rows.filter(own.iter().map(Option::is_some).collect())?);
            present.lock().extend(own.into_iter().flatten());
            Ok(())
        };
        sides.find_expected(index, &keys, true, &collect)?;
        // A transform may have put another column in the key's place, so only a scan shows that a row is gone.
        if present.lock().len() < keys.len() && pair.members.iter().any(|member| !member.branch.steps.is_empty()) {
            spool.lock().clear();
            sides.read_expected(&[index], &collect)?;
        }
        let present = present.into_inner();
        let (sink_table, changes) = &sink_tables[table];
        let names = pair.key_names();
        let mut taken = 0;
        let zones = pair.zones_of(&names);
        let deletion = |key: &&Key| {
            let values = key_values(key);
            typed::row(changes, Operation::Delete, |field| {
                let place = names.iter().position(|name| name == field.name())?;
                weir_engine::graph::scan::in_own_type(field, &zones[place], values[place].as_ref()?).pop()
            })
        };
        for gone in Vec::from_iter(keys.difference(&present)).chunks(DELETIONS_PER_BATCH) {
            let rows = gone
                .iter()
                .map(deletion)
                .collect::<Result<Vec<_>, _>>()
                .map_err(|cause| Error::data(format!("an extra row can't be deleted: {cause}")))?;
            taken +=
                task_writer.write(pair.sink, sink_table, &typed::joined(*table, changes, &rows, Origin::unknown())?)?;
        }
        for rows in spool.into_inner() {
            let (sink_table, changes) = &sink_tables[&rows.id];
            let rows: Rows = rows.recast(rows.id, changes, Operation::Insert)?;
            let zero_dates =
                if sink_table.takes_zero_dates { Vec::new() } else { rows.reject_zero_dates(identity.job) };
            let stage = &identity.job.sinks[pair.sink];
            if let Some(rows) =
                rows.filter(weir_engine::graph::Destination::reject(task_writer, stage, &rows, &zero_dates)?)?
            {
                taken += task_writer.write(pair.sink, sink_table, &rows)?;
            }
        }
        task_writer.outcome.repaired.push(taken.min(keys.len() as u64));
    }
    Ok(())
}
