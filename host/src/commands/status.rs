//! `host status`

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use jiff::Timestamp;
use serde_json::json;
use weir_contract::Result;
use weir_contract::documents::LATE_ROWS;
use weir_engine::job::Places;
use weir_engine::metrics::lag::Liveness;
use weir_engine::metrics::progress::SourceProgress;
use weir_engine::metrics::summary::Totals;
use weir_engine::runtime::workers::{self, MissingShare, Overview};
use weir_engine::state::checkpoint::{SourceState, State, TablePhase, TableState};
use weir_history::{History, Run, State as RunState};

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
    let run = last_run(&job.places, arguments.job.run_id.as_deref()).unwrap_or_else(|error| {
        tracing::warn!("can't tell whether the job is running: {error}");
        None
    });
    let run = run.as_ref();
    let liveness = if run.and_then(ended_at).is_some() { Liveness::HasEnded } else { Liveness::MayRun };
    let overview = Overview::read(&job.places, liveness)?;
    let missing = workers::missing_shares(&job.places)?;
    match (overview, run) {
        (overview, _) if arguments.json => {
            show(format_args!("{:#}", as_json(&job.name, &overview.unwrap_or_default(), run, &missing)))?
        }
        (Some(overview), _) => show_text(&job.name, &overview, run, &missing)?,
        (None, Some(run)) if run.state != RunState::Complete => {
            show(format_args!("{} It has no checkpoint.", headline(&job.name, &State::default(), Some(run))))?;
            show_error(run)?;
        }
        (None, _) => show(format_args!(
            "{} has no checkpoint in {}: it has not run yet.",
            job.name,
            job.places.checkpoints.locate("")
        ))?,
    }
    Ok(Exit::Done)
}

/// A job has one history for all its run IDs.
fn last_run(places: &Places, run_id: Option<&str>) -> Result<Option<Run>> {
    let history = History::of(places);
    match (history.latest()?, run_id) {
        (Some(run), _) if run.run_id.as_deref() == run_id => Ok(Some(run)),
        (Some(_), Some(run_id)) => history.find(run_id),
        _ => Ok(None),
    }
}

/// None while a process of the run lives. For one that was killed, it is its last heartbeat.
fn ended_at(run: &Run) -> Option<Timestamp> {
    if run.has_live_worker() { None } else { Some(run.ended_at.unwrap_or(run.heartbeat_at)) }
}

/// Whether a worker has stopped, or has not started.
fn lacks_worker(run: &Run) -> bool {
    let newest = |index| run.workers.iter().rfind(|worker| worker.index == index);
    let count = run.workers.first().map_or(0, |worker| worker.count);
    (0..count).any(|index| newest(index).is_none_or(|worker| worker.state == RunState::Stopped))
}

fn is_following(state: &State) -> bool {
    state.is_unbounded && state.tables.iter().all(|table| table.copied || table.dropped)
}

/// Such as "2025-01-31T03:15:00Z, 2 minutes ago".
fn moment(time: Timestamp) -> String {
    let age = Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
    format!("{time:.0}, {} ago", HumanDuration(age))
}

fn headline(job: &str, state: &State, run: Option<&Run>) -> String {
    let completeness = if state.complete { "complete" } else { "not complete" };
    let Some(run) = run else { return format!("{job} is {completeness}.") };
    let Some(ended_at) = ended_at(run) else {
        let lag = state.sources.values().filter_map(|source| source.lag).max();
        let activity = match run.state {
            RunState::Paused => "is paused",
            RunState::Retrying => "is retrying after an error",
            RunState::Failed => "is running, but one of its workers has failed",
            RunState::Lost => "is running, but one of its workers is lost",
            _ if lacks_worker(run) => "is running, but not on all its workers",
            _ if is_following(state) => "is following its source",
            _ if state.is_unbounded => "is copying its tables",
            _ => "is running",
        };
        return match lag {
            Some(seconds) if state.is_unbounded => format!("{job} {activity}, {seconds} s behind."),
            _ if state.is_unbounded || state.complete => format!("{job} {activity}."),
            _ => format!("{job} {activity}, and is not complete."),
        };
    };
    let since = moment(ended_at);
    let cause = match run.state {
        RunState::Failed => "it failed",
        _ if state.complete && !state.is_unbounded => return format!("{job} is complete."),
        RunState::Lost => "its process was last seen then, and was killed or cut off",
        RunState::Complete => "it had caught up",
        _ => "it was stopped",
    };
    let rest = if state.is_unbounded { String::new() } else { format!(" It is {completeness}.") };
    format!("{job} is not running since {since}: {cause}.{rest}")
}

fn show_error(run: &Run) -> Result<()> {
    run.error.iter().try_for_each(|error| show(format_args!("Its last error: {error}")))
}

/// `has_ended` says that no process of the job lives.
fn describe_source(state: &State, name: &str, source: &SourceState, has_ended: bool) -> String {
    let mut facts = Vec::new();
    // A log or a queue is never finished.
    let splits = source.splits.values().filter(|split| !split.info.unbounded).count() as u64;
    if !state.complete && !is_following(state) {
        let ratio = SourceProgress::of(state, name, source).ratio();
        if let Some(ratio) = ratio.filter(|ratio| *ratio < 1.0 && splits > 0) {
            facts.push(format!("about {:.0}% read", ratio * 100.0));
        }
    }
    if splits > 0 {
        facts.push(format!("{} to finish", count(splits, "split")));
    }
    facts.extend(source.position.clone());
    let describe_lag = |seconds: u64| {
        if has_ended && state.is_unbounded {
            format!("changes of the last {} are not applied", HumanDuration(Duration::from_secs(seconds.max(1))))
        } else {
            format!("{seconds} s behind")
        }
    };
    facts.extend(source.lag.map(describe_lag));
    facts.join("; ")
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

fn as_json(job: &str, overview: &Overview, run: Option<&Run>, missing: &[MissingShare]) -> serde_json::Value {
    let state = &overview.state;
    let source = |(name, source): (&String, &SourceState)| json!({ "name": name, "position": source.position, "lag_seconds": source.lag, "splits": source.splits.len() });
    let table = |(table, phase): (&TableState, TablePhase)| json!({ "source": table.source, "name": table.name.to_string(), "state": phase, "total": Totals::of([&table.tally]) });
    json!({
        "job": job,
        "complete": state.complete,
        "state": run.map(|run| run.state.to_string()),
        "following": run.is_some_and(|run| run.state.is_live()) && is_following(state),
        "not_running_since": run.and_then(ended_at).map(|time| time.to_string()),
        "error": run.and_then(|run| run.error.as_ref()),
        "checkpoint_age_seconds": age(state).map(|age| age.as_secs_f64()),
        "total": totals(state),
        "late_rows": late_rows(state),
        "missing_workers": missing,
        "sources": Vec::from_iter(state.sources.iter().map(source)),
        "tables": Vec::from_iter(overview.tables().map(table)),
    })
}

fn show_text(job: &str, overview: &Overview, run: Option<&Run>, missing: &[MissingShare]) -> Result<()> {
    let state = &overview.state;
    show(headline(job, state, run))?;
    run.into_iter().try_for_each(show_error)?;
    let age = HumanDuration(age(state).unwrap_or_default());
    show(format_args!("Its last checkpoint is from {}, {age} ago.", state.stored_at))?;
    for (name, source) in &state.sources {
        let facts = describe_source(state, name, source, run.and_then(ended_at).is_some());
        if !facts.is_empty() {
            show(format_args!("{name}: {facts}"))?;
        }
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
    let tables =
        overview.tables().map(|(table, phase)| row(table.name.to_string(), phase.name(), Totals::of([&table.tally])));
    show(columns([header].into_iter().chain(tables).chain([row("total".into(), "", totals(state))])))
}
