//! Looks at a job without changing anything.

mod preview;

use std::sync::Arc;

pub use preview::{Sample, preview};
use weir_capabilities::Waiter;
use weir_contract::Result;
use weir_contract::documents::{Finding, TablePlan};
use weir_contract::table::Table;

use weir_engine::graph::decode_table;
use weir_engine::graph::roles::Identity;
use weir_engine::job::{Job, Stage};
use weir_engine::runtime::setup::{Setup, open_sources, starting_state};
use weir_engine::state::checkpoint::{self, State};
use weir_engine::state::time_zone::JobZone;

pub struct Report<'job> {
    pub tables: Vec<TableReport<'job>>,
    pub findings: Vec<Finding>,
    pub time_zone: JobZone,
    /// The checkpoint that a run would go on from.
    pub resumes: Option<State>,
}

pub struct TableReport<'job> {
    pub source: String,
    pub table: Arc<Table>,
    pub sink_reports: Vec<SinkReport<'job>>,
}

/// How a table lands in one sink.
pub struct SinkReport<'job> {
    pub sink: &'job Stage,
    pub table: Table,
    /// With its column types, unless the table was begun in an earlier run.
    pub plan: TablePlan,
}

/// Fails with every problem that a run would meet before rows move.
pub fn check(job: &Job, fresh: bool) -> Result<Report<'_>> {
    let stored = checkpoint::newest(&job.places.checkpoints, &mut Waiter::default())?.state;
    let state = starting_state(job, stored, fresh)?;
    let rejects = &job.places.rejects;
    rejects.store.list(&mut Waiter::default(), &rejects.path(&weir_engine::state::rejects::folder(&state.run)))?;
    let identity = Identity::read_only(job, &state, false);
    let mut setup = Setup::open(identity.clone(), &state, open_sources(&identity, &state))?;
    let (next, mut planned) = setup.rehearse(&state)?;
    let mut tables = Vec::new();
    for table in next.tables.iter().filter(|table| !table.dropped) {
        let mut sink_reports = Vec::new();
        for (index, sink) in job.sinks.iter().enumerate() {
            let Some(target) = table.targets.get(&sink.name) else { continue };
            let column_types = planned.column_types.remove(&(index, target.id)).unwrap_or_default();
            let plan = TablePlan { column_types, ..target.plan.clone().unwrap_or_default() };
            sink_reports.push(SinkReport { sink, table: decode_table(target.definition.as_ref())?, plan });
        }
        tables.push(TableReport {
            source: table.source.clone(),
            table: Arc::new(decode_table(table.definition.as_ref())?),
            sink_reports,
        });
    }
    let told = |stage: &Stage| {
        let names = Vec::from_iter(stage.settings.secrets.keys().map(String::as_str)).join(", ");
        (!names.is_empty())
            .then(|| stage.finding(Finding::note(format!("the connector itself sees these secrets: {names}"))))
    };
    let secrets = job.stages().filter_map(told).collect();
    let findings = [setup.findings, planned.findings, secrets].concat();
    Ok(Report { tables, findings, time_zone: state.time_zone.clone(), resumes: Some(state).filter(State::has_begun) })
}
