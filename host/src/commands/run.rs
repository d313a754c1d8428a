//! `host run`

mod progress;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_console::Watchers;
use weir_contract::{Error, Result};
use weir_engine::Control;
use weir_engine::RunOptions;
use weir_engine::job::{Job, JobFile, Reporting};
use weir_engine::metrics::latency::{Figures, Latency, STAGES};
use weir_engine::metrics::summary::Summary;
use weir_engine::runtime::workers::Worker;
use weir_engine::sandbox::Sandbox;
use weir_history::{Recorder, Start};

use super::{JobArguments, JobFileArguments, Noted, signals};
use crate::terminal::{columns, count, say};
use crate::{Exit, bundled, log};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub(super) job: JobArguments,
    /// Start over, ignoring the checkpoint
    #[arg(long)]
    fresh: bool,
    /// Stop an unbounded job once it has committed all that existed when it started
    #[arg(long)]
    until_caught_up: bool,
    /// Write the final report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Be worker I of N, which share the job through its checkpoints. I counts from 0
    #[arg(long, value_name = "I/N", default_value_t)]
    worker: Worker,
    #[command(flatten)]
    watch: weir_console::Arguments,
}

/// `--summary`. The file is created first, so that a wrong path shows before rows move and no earlier report is left.
struct Report {
    file: File,
    path: PathBuf,
}

fn unwritable(path: &Path, error: std::io::Error) -> Error {
    Error::config(format!("can't write {}: {error}", path.display()))
}

impl Report {
    fn create(path: &Path) -> Result<Self> {
        Ok(Self { file: File::create(path).map_err(|error| unwritable(path, error))?, path: path.to_owned() })
    }

    fn write(mut self, summary: &Summary) -> Result<()> {
        let json = serde_json::to_string_pretty(summary)? + "\n";
        self.file.write_all(json.as_bytes()).map_err(|error| unwritable(&self.path, error))
    }
}

/// Where a run is reported that could not read all of its job.
fn reporting_of(file: &Result<JobFile>, noted: &Noted, arguments: &JobFileArguments) -> Reporting {
    let path = &arguments.job;
    match (file, &noted.outline) {
        (Ok(file), _) => file.reporting(),
        (Err(_), Some(outline)) => outline.reporting(),
        (Err(_), None) if arguments.is_foreign() && path.is_file() => Reporting::of_untranslated(path),
        (Err(_), None) => Reporting::of_unreadable(path),
    }
}

/// The start of a run with no parameters and one worker.
pub(super) fn plain_start() -> Start {
    Start {
        started_at: weir_history::now(),
        run_id: None,
        scheduled: None,
        parameters: BTreeMap::new(),
        worker: Worker::default(),
        page: None,
        log: &log::KEPT,
    }
}

/// Records the run that `work` does, and tells the webhook of it.
pub(super) fn recorded(
    mut reporting: Reporting,
    start: Start,
    control: &Arc<Control>,
    work: impl FnOnce() -> Result<(Summary, Result<()>)>,
) -> (Summary, Result<()>) {
    let job = reporting.job.clone();
    let webhook_is_usable = reporting.take_webhook_of_environment();
    let recorder = Recorder::start(reporting, start, control.clone());
    let (summary, result) = webhook_is_usable
        .and_then(|()| work())
        .unwrap_or_else(|error| (Summary { job, error: Some(error.to_string()), ..Summary::default() }, Err(error)));
    recorder.end(&summary, &outcome(&summary));
    (summary, result)
}

pub fn execute(mut arguments: Arguments) -> Result<Exit> {
    let start = plain_start();
    arguments.job.starts_over = arguments.fresh;
    let Arguments { fresh, until_caught_up, worker, ref job, .. } = arguments;
    let control = signals::listen()?;
    log::follow(control.clone(), worker);
    let report = arguments.summary.as_deref().map(Report::create).transpose();
    let watchers = Watchers::start(&arguments.watch, &control, worker, job.run_id.as_deref(), log::for_console());
    // A fault here is a failed run, so it waits until the job's history is known.
    let fault = report.as_ref().err().or(watchers.as_ref().err()).cloned();
    let report = report.unwrap_or_default();
    let watchers = watchers.unwrap_or_default();

    let mut noted = Noted::default();
    let file = job.read_noting(&mut noted);
    let reporting = reporting_of(&file, &noted, &job.file);
    if let Some(watchers) = &watchers {
        watchers.name(&reporting.job);
    }
    let start = Start {
        run_id: job.run_id.clone(),
        scheduled: job.scheduled.clone(),
        parameters: job.parameters(noted.variables),
        worker,
        page: watchers.as_ref().and_then(Watchers::address),
        ..start
    };
    let (summary, result) = recorded(reporting, start, &control, || {
        if let Some(fault) = fault {
            return Err(fault);
        }
        let job = file?.bind(&Sandbox::new(bundled::CONNECTORS)?)?;
        if let Some(watchers) = &watchers {
            watchers.begin(&job);
        }
        Ok(with_progress(&job, RunOptions { fresh, until_caught_up, worker, only_tasks: false }, &control))
    });
    let reported = report.map_or(Ok(()), |report| report.write(&summary));
    let exit = conclude(&summary, result).and_then(|exit| reported.map(|()| exit));
    watchers.into_iter().for_each(|watchers| watchers.end(&summary));
    exit
}

pub(super) fn with_progress(job: &Job, options: RunOptions, control: &Control) -> (Summary, Result<()>) {
    let prints_rows = job.sinks.iter().any(|sink| sink.connector.description.prints) && std::io::stdout().is_terminal();
    progress::show_during(control, !prints_rows, || weir_operations::run(job, options, control))
}

pub(super) fn conclude(summary: &Summary, result: Result<()>) -> Result<Exit> {
    if result.is_ok() || summary.own.rows_read > 0 {
        tell(summary);
    }
    let is_done = summary.complete || summary.unbounded || summary.is_cut_over;
    result.map(|()| if is_done { Exit::Done } else { Exit::Stopped })
}

fn tell_latency(latency: &Latency) {
    let row = |(name, figures): (&str, &Figures)| {
        let cells = [figures.mean_ms, figures.p50_ms, figures.p99_ms, figures.max_ms].map(|ms| format!("{ms:>9.2}"));
        [name.to_owned()].into_iter().chain(cells).collect()
    };
    let header = ["stage".to_owned()].into_iter().chain(["mean", "p50", "p99", "max"].map(|name| format!("{name:>9}")));
    let rows = STAGES.into_iter().zip(&latency.stages.0).chain([("total", &latency.total)]).map(row);
    say(format_args!("Milliseconds from commit in the source to the target, over {}:", count(latency.rows, "row")));
    say(columns([header.collect()].into_iter().chain(rows)));
}

/// One sentence on how the run ended.
fn outcome(summary: &Summary) -> String {
    let job = &summary.job;
    let own = summary.own;
    if summary.nothing_new {
        return format!("{job} is complete and found nothing new, so nothing was written. --fresh starts it over.");
    }
    let state = match (summary.complete, &summary.error) {
        (true, _) => "is complete",
        (false, Some(_)) => "failed",
        (false, None) if summary.is_cut_over => "was cut over",
        (false, None) => "was stopped",
    };
    format!(
        "{job} {state}: {} read from {}, {} written, {} rejected, in {:.2} s ({} a second).",
        count(own.rows_read, "row"),
        count(summary.tables.len() as u64, "table"),
        indicatif::HumanCount(own.rows_written),
        indicatif::HumanCount(own.rows_rejected),
        summary.seconds,
        count((own.rows_read as f64 / summary.seconds.max(0.001)) as u64, "row"),
    )
}

fn tell(summary: &Summary) {
    say(outcome(summary));
    if summary.nothing_new {
        return;
    }
    if summary.total != summary.own {
        say(format_args!("With earlier runs: {} read.", count(summary.total.rows_read, "row")));
    }
    if summary.latency.of_changes {
        tell_latency(&summary.latency);
    }
    summary.counters.iter().for_each(|(name, number)| say(format_args!("{name}: {number}")));
    summary.rejects.iter().for_each(|folder| say(format_args!("The rejected rows are in {folder}")));
    if !summary.complete && !summary.is_cut_over && summary.error.is_none() {
        say("Running it again resumes it.");
    }
}
