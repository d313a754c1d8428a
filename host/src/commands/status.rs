//! `host status`

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use serde_json::json;
use weir_contract::Result;
use weir_contract::documents::LATE_ROWS;
use weir_engine::metrics::summary::Totals;
use weir_engine::runtime::workers::{self, MissingShare};
use weir_engine::state::checkpoint::{SourceState, State, TableState};

use super::JobArguments;
use crate::Exit;
use crate::terminal::{columns, count, show};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub(super) job: JobArguments,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> Result<Exit> {
    let job = arguments.job.read()?;
    let state = workers::overview(&job.places)?;
    let missing = workers::missing_shares(&job.places)?;
    match state {
        _ if arguments.json => show(format_args!("{:#}", as_json(&job.name, &state.unwrap_or_default(), &missing)))?,
        Some(state) => show_text(&job.name, &state, &missing)?,
        None => show(format_args!(
            "{} has no checkpoint in {}: it has not run yet.",
            job.name,
            job.places.checkpoints.locate("")
        ))?,
    }
    Ok(Exit::Done)
}

fn totals(state: &State) -> Totals {
    Totals::of(state.tallies())
}

fn late_rows(state: &State) -> u64 {
    state.counters.get(LATE_ROWS).copied().unwrap_or(0)
}

fn age(state: &State) -> Option<Duration> {
    Some(humantime::parse_rfc3339(&state.stored_at).ok()?.elapsed().unwrap_or_default())
}

fn phase(table: &TableState) -> &'static str {
    match (table.dropped, table.copied) {
        (true, _) => "dropped",
        (_, true) => "copied",
        _ => "copying",
    }
}

fn as_json(job: &str, state: &State, missing: &[MissingShare]) -> serde_json::Value {
    let source = |(name, source): (&String, &SourceState)| json!({ "name": name, "position": source.position, "lag_seconds": source.lag, "splits": source.splits.len() });
    let table = |table: &TableState| json!({ "source": table.source, "name": table.name.to_string(), "state": phase(table), "total": Totals::of([&table.tally]) });
    json!({
        "job": job,
        "complete": state.complete,
        "checkpoint_age_seconds": age(state).map(|age| age.as_secs_f64()),
        "total": totals(state),
        "late_rows": late_rows(state),
        "missing_workers": missing,
        "sources": Vec::from_iter(state.sources.iter().map(source)),
        "tables": Vec::from_iter(state.tables.iter().map(table)),
    })
}

fn show_text(job: &str, state: &State, missing: &[MissingShare]) -> Result<()> {
    let phase_of_job = if state.complete { "complete" } else { "not complete" };
    let age = HumanDuration(age(state).unwrap_or_default());
    show(format_args!("{job} is {phase_of_job}. Its last checkpoint is from {}, {age} ago.", state.stored_at))?;
    for (name, source) in &state.sources {
        let share = (!state.complete && source.work_done < source.work_total)
            .then(|| source.work_done as f64 / source.work_total as f64);
        let share = share.map(|share| format!("about {:.0}% read", share * 100.0));
        let splits = Some(format!("{} to finish", count(source.splits.len() as u64, "split")));
        let lag = source.lag.map(|seconds| format!("{seconds} s behind"));
        show(format_args!(
            "{name}: {}",
            [share, splits, source.position.clone(), lag].into_iter().flatten().collect::<Vec<_>>().join("; ")
        ))?;
    }
    missing.iter().try_for_each(|share| show(format_args!("incomplete: {share}")))?;
    if late_rows(state) > 0 {
        show(format_args!("{} came after the window had closed.", count(late_rows(state), "late row")))?;
    }
    let row = |name: String, phase: &str, totals: Totals| {
        let counts =
            [totals.rows_read, totals.rows_written, totals.rows_rejected].map(|rows| HumanCount(rows).to_string());
        [name, phase.to_owned()].into_iter().chain(counts).collect()
    };
    let header = ["table", "state", "read", "written", "rejected"].map(String::from).to_vec();
    let tables = state.tables.iter().map(|table| row(table.name.to_string(), phase(table), Totals::of([&table.tally])));
    show(columns([header].into_iter().chain(tables).chain([row("total".into(), "", totals(state))])))
}
