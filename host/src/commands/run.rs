//! `host run`

mod progress;

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use weir_console::Watchers;
use weir_contract::{Error, Result};
use weir_engine::Control;
use weir_engine::RunOptions;
use weir_engine::job::Job;
use weir_engine::metrics::latency::{Figures, Latency, STAGES};
use weir_engine::metrics::summary::Summary;
use weir_engine::runtime::workers::Worker;

use super::{JobArguments, signals};
use crate::terminal::{columns, count, say};
use crate::{Exit, log};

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

pub fn execute(mut arguments: Arguments) -> Result<Exit> {
    arguments.job.starts_over = arguments.fresh;
    let control = signals::listen()?;
    log::follow(control.clone(), arguments.worker);
    // Created first, so that a wrong path shows before rows move and no earlier report is left standing.
    let unwritable = |path: &PathBuf, error| Error::config(format!("can't write {}: {error}", path.display()));
    let report =
        arguments.summary.iter().map(|path| Ok((File::create(path).map_err(|error| unwritable(path, error))?, path)));
    let report = report.collect::<Result<Vec<_>>>()?;

    let watchers = Watchers::start(
        &arguments.watch,
        &control,
        arguments.worker,
        arguments.job.run_id.as_deref(),
        crate::log::for_console(),
    )?;
    let (summary, result) = match arguments.job.load() {
        Ok(job) => {
            let Arguments { fresh, until_caught_up, worker, .. } = arguments;
            watchers.as_ref().inspect(|watchers| watchers.begin(&job));
            with_progress(&job, RunOptions { fresh, until_caught_up, worker, only_tasks: false }, &control)
        }
        Err(error) => (Summary { error: Some(error.to_string()), ..Summary::default() }, Err(error)),
    };
    let json = serde_json::to_string_pretty(&summary)? + "\n";
    let reported = report
        .into_iter()
        .try_for_each(|(mut file, path)| file.write_all(json.as_bytes()).map_err(|error| unwritable(path, error)));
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
    result.map(|()| if summary.complete || summary.unbounded { Exit::Done } else { Exit::Stopped })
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

fn tell(summary: &Summary) {
    let job = &summary.job;
    let own = summary.own;
    if summary.nothing_new {
        return say(format_args!(
            "{job} is complete and found nothing new, so nothing was written. --fresh starts it over."
        ));
    }
    let state = match (summary.complete, &summary.error) {
        (true, _) => "is complete",
        (false, Some(_)) => "failed",
        (false, None) => "was stopped",
    };
    say(format_args!(
        "{job} {state}: {} read from {}, {} written, {} rejected, in {:.2} s ({} a second).",
        count(own.rows_read, "row"),
        count(summary.tables.len() as u64, "table"),
        indicatif::HumanCount(own.rows_written),
        indicatif::HumanCount(own.rows_rejected),
        summary.seconds,
        count((own.rows_read as f64 / summary.seconds.max(0.001)) as u64, "row"),
    ));
    if summary.total != own {
        say(format_args!("With earlier runs: {} read.", count(summary.total.rows_read, "row")));
    }
    if summary.latency.of_changes {
        tell_latency(&summary.latency);
    }
    summary.counters.iter().for_each(|(name, number)| say(format_args!("{name}: {number}")));
    summary.rejects.iter().for_each(|folder| say(format_args!("The rejected rows are in {folder}")));
    if !summary.complete && summary.error.is_none() {
        say("Running it again resumes it.");
    }
}
