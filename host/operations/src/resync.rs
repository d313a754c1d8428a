//! Requests to copy tables again.

use weir_contract::name::{Pattern, TableName, any_matches};
use weir_contract::{Error, Result};

use crate::cutover::check_not_handed_over;
use crate::submit::is_noticed;
use weir_engine::Control;
use weir_engine::graph::roles::Identity;
use weir_engine::job::Job;
use weir_engine::runtime::setup::{Setup, absent_tables, open_sources};
use weir_engine::runtime::workers::{CheckpointLineage, lineages};
use weir_engine::state::requests::{Task, Ticket};

pub struct Asked {
    pub tables: Vec<TableName>,
    tickets: Vec<(Job, Ticket)>,
}

/// The ids of the named tables, once the sources and sinks have agreed that they can copy them again.
fn agreed_tables(CheckpointLineage { job, state }: &CheckpointLineage, patterns: &[Pattern]) -> Result<Vec<u32>> {
    if job.only_reads_splits() {
        return Err(Error::config("workers have not finished the first copy: run them to their end first"));
    }
    let identity = Identity::read_only(job, state, false);
    let mut state = state.clone();
    // Before the sources open, since they may refuse to go on with such a table as it is.
    state.tables.iter_mut().for_each(|table| table.resyncs |= !table.dropped && any_matches(patterns, &table.name));
    let sources = open_sources(&identity, &state)?;
    let absent = absent_tables(&sources, &state);
    let known = state.tables.iter().zip(0..).filter(|(table, id)| !table.dropped && !absent.contains(id));
    let ids = Vec::from_iter(known.filter(|(table, _)| any_matches(patterns, &table.name)).map(|(_, id)| id));
    let is_asked = |name: &str| state.tables.iter().any(|table| table.resyncs && table.source == name);
    if let Some(source) =
        sources.iter().find(|source| !source.info.copies_again && is_asked(&source.planner.stage.name))
    {
        return Err(source.planner.stage.fault(Error::config("it can't copy a table again: start over with --fresh")));
    }
    Setup::open(identity, &state, Ok(sources))?.rehearse(&state).map(|_| ids)
}

/// Leaves a request with each share that has one of the tables.
pub fn ask(job: &Job, patterns: &[Pattern]) -> Result<Asked> {
    let lineages = lineages(job)?;
    check_not_handed_over(&lineages)?;
    if lineages.iter().all(|lineage| lineage.state.tables.is_empty() || (job.repeats && lineage.state.complete)) {
        return Err(Error::config("the job has not begun a table yet, so there is nothing to copy again: run it"));
    }
    let ids = lineages.iter().map(|lineage| agreed_tables(lineage, patterns)).collect::<Result<Vec<_>>>()?;
    let named = lineages
        .iter()
        .zip(&ids)
        .flat_map(|(lineage, ids)| ids.iter().map(|id| &lineage.state.tables[*id as usize].name));
    let tables = Vec::from_iter(named.cloned());
    if let Some(idle) = patterns.iter().find(|pattern| !tables.iter().any(|name| pattern.matches(name))) {
        return Err(Error::config(format!("\"{idle}\" matches none of the tables that `host status` lists")));
    }
    let ask = |(CheckpointLineage { job, state }, ids)| {
        Ticket::ask(&job.places.checkpoints, &state.run, &Task::Resync(ids)).map(|ticket| (job, ticket))
    };
    let tickets = lineages.into_iter().zip(ids).filter(|(_, ids)| !ids.is_empty()).map(ask).collect::<Result<_>>()?;
    Ok(Asked { tables, tickets })
}

impl Asked {
    /// Whether a running job takes the request.
    pub fn is_taken(&self, control: &Control) -> Result<bool> {
        self.tickets
            .iter()
            .try_fold(true, |so_far, (job, ticket)| Ok(so_far && is_noticed(ticket, job, &["ask", "taken"], control)?))
    }
}
