//! What `/api/status` says. Anyone who reaches the port may read it, so it has no cell's value.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use weir_engine::graph::throttle::{Limit, limits};
use weir_engine::graph::without_keys;
use weir_engine::job::{Job, Role, Stage};
use weir_engine::metrics::progress::seconds_left;
use weir_engine::metrics::summary::Totals;
use weir_engine::metrics::telemetry::{Label, TableFigures};
use weir_engine::state::checkpoint::{TablePhase, Tally};
use weir_engine::state::rejects::Record;

use super::observed::{Observed, Sample, seconds};

/// A stage that works, or a reader that is held, for less of the time is no bottleneck.
const LEAST_LOAD: f64 = 0.5;

/// Its rows are those of the whole run.
#[derive(Serialize)]
struct Table<'a> {
    source: &'a str,
    name: &'a str,
    /// Its names in the sinks.
    targets: &'a BTreeSet<String>,
    #[serde(flatten)]
    totals: Totals,
    rows_written_by_sink: &'a BTreeMap<String, u64>,
    /// Rows of it were read in the last seconds.
    active: bool,
    state: TablePhase,
    copied: bool,
    dropped: bool,
    progress: Option<f64>,
    seconds_left: Option<f64>,
}

struct Period<'a> {
    job: &'a Job,
    now: &'a Sample,
    /// The first of `before`, or else `now`.
    then: &'a Sample,
    before: &'a [Arc<Sample>],
    is_running: bool,
}

impl Period<'_> {
    /// The part of the time for which the stage's busiest instance worked.
    fn load(&self, stage: &Stage) -> f64 {
        let of_instance = |index| {
            self.now
                .rate(self.then, |sample| sample.stage(stage).and_then(|own| own.busy.get(index).copied()).unwrap_or(0))
        };
        let instances = 0..self.now.stage(stage).map_or(0, |own| own.busy.len());
        (instances.map(of_instance).fold(0.0, f64::max) / 1e6).min(1.0)
    }

    fn bottleneck(&self) -> Option<Value> {
        let held =
            |source| self.now.rate(self.then, |sample| sample.stage(source).map_or(0, |own| own.throttled)) / 1e6;
        let (stage, load) =
            self.job.stages().map(|stage| (stage, self.load(stage))).max_by(|a, b| a.1.total_cmp(&b.1))?;
        match self.job.sources.iter().find(|source| held(*source) >= LEAST_LOAD.max(load)) {
            Some(source) => Some(json!({ "stage": source.name, "reason": "throttle" })),
            None => (load >= LEAST_LOAD).then(|| json!({ "stage": stage.name, "reason": "busy" })),
        }
    }

    /// At the pace since the first sample that has a ratio. An estimate may come some time after the start.
    fn seconds_left(&self, ratio: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        if !self.is_running {
            return None;
        }
        let (earlier, at) = self.before.iter().find_map(|sample| Some((ratio(sample)?, sample.at)))?;
        seconds_left(earlier, ratio(self.now)?, (self.now.at - at).as_secs_f64())
    }

    /// `total` is the whole run's.
    fn stage(&self, stage: &Stage, total: &Tally) -> Value {
        let rows = match stage.role {
            Role::Source => {
                let shares = self.now.figures.shares.values();
                shares.filter_map(|share| share.sources.get(&stage.name)).map(|own| own.progress.rows_read).sum()
            }
            Role::Sink => total.written.get(&stage.name).copied().unwrap_or(0),
            Role::Transform | Role::Lookup => self.now.rows(stage),
        };
        let own = self.now.stage(stage);
        let joins = stage.role == Role::Transform && stage.connector.joins();
        let inputs = self.job.inputs(stage).iter().chain(self.job.lookups.iter().filter(|_| joins));
        json!({
            "name": stage.name,
            "role": stage.role.as_str(),
            "connector": stage.connector.description.name,
            "inputs": Vec::from_iter(inputs.map(|input| &input.name)),
            "rows": rows,
            "bytes": own.map_or(0, |own| own.tables.values().map(|counts| counts.bytes).sum::<u64>()),
            "rows_per_second": self.now.rate(self.then, |sample| sample.rows(stage)),
            "busy": self.load(stage),
            "memory_bytes": own.map_or(0, |own| own.memory),
            "lag_seconds": own.and_then(|own| own.lag).map(seconds),
        })
    }

    fn table<'a>(&self, label: &'a Label, figures: &'a TableFigures) -> Table<'a> {
        let rows_then = self.then.figures.tables.get(label).map_or(0, |then| then.tally.read);
        Table {
            source: &label.0,
            name: &label.1,
            targets: &figures.targets,
            totals: Totals::of([&figures.tally]),
            rows_written_by_sink: &figures.tally.written,
            active: figures.tally.read > rows_then,
            state: figures.phase,
            copied: figures.phase == TablePhase::Copied,
            dropped: figures.phase == TablePhase::Dropped,
            progress: figures.ratio(),
            seconds_left: self.seconds_left(|sample| sample.figures.tables.get(label)?.ratio()),
        }
    }

    fn tables(&self) -> Vec<Table<'_>> {
        self.now.figures.tables.iter().map(|(label, figures)| self.table(label, figures)).collect()
    }
}

pub fn reject(Record { id, time, stage, table, column, cause, .. }: &Record) -> Value {
    json!({ "id": id, "time": time, "stage": stage, "table": table.to_string(), "column": column, "cause": cause })
}

/// The job's own limit, which a request may replace.
pub fn throttle(observed: &Observed) -> Value {
    let changed = observed.control.changed_rates();
    let rates = changed.or_else(|| observed.job.get()?.rates()).unwrap_or_default();
    json!({
        "rows_per_second": rates.rows_per_second,
        "bytes_per_second": rates.bytes_per_second.map(|size| size.0),
        "changed": changed.is_some(),
    })
}

fn limit(limit: &Limit) -> Value {
    let rates = limit.rates.unwrap_or_default();
    json!({
        "source": limit.source,
        "origin": limit.origin,
        "paused": limit.rates.is_none(),
        "rows_per_second": rates.rows_per_second,
        "bytes_per_second": rates.bytes_per_second.map(|size| size.0),
        "until": limit.until.map(|time| time.to_string()),
    })
}

pub fn status(observed: &Observed) -> Value {
    let end = observed.end.get();
    let now = observed.now();
    let state = observed.state(&now);
    // An answer that tells of the end must have the last figures.
    if end.is_none() && observed.end.get().is_some() {
        return status(observed);
    }
    let before = observed.before(&now);
    let then = before.first().map_or(&now, |first| &**first);
    let is_running = state == "running";
    let period = observed.job.get().map(|job| Period { job, now: &now, then, before: &before, is_running });
    let period = period.as_ref();
    let total = now.figures.total();
    let stages = period.map(|period| Vec::from_iter(period.job.stages().map(|stage| period.stage(stage, &total))));
    let limits = period.map(|period| limits(period.job, &observed.control)).unwrap_or_default();
    let bottleneck = if is_running { period.and_then(Period::bottleneck) } else { None };
    json!({
        "job": observed.job_name().unwrap_or_default(),
        "run": observed.run_id.as_ref().unwrap_or(&now.figures.run),
        "process": observed.process,
        "worker": observed.worker.index,
        "workers": observed.worker.count,
        "version": env!("CARGO_PKG_VERSION"),
        "state": state,
        "paused_on_request": observed.control.is_paused(),
        "seconds": end.map_or(observed.started.elapsed().as_secs_f64(), |end| end.seconds),
        "error": end.map_or(&now.figures.fault, |end| &end.error).as_deref().map(without_keys),
        "total": Totals::of([&total]),
        "stages": stages.unwrap_or_default(),
        "bottleneck": bottleneck,
        "tables": period.map(Period::tables).unwrap_or_default(),
        "progress": observed.progress(&now),
        "seconds_left": period.and_then(|period| period.seconds_left(|sample| sample.progress.ratio)),
        "checkpoint_age_seconds": now.checkpoint_age(),
        "retries": now.figures.retries,
        "history": *observed.history.lock(),
        "latency": observed.control.telemetry.latency.lock().report(),
        "throttle": throttle(observed),
        "limits": Vec::from_iter(limits.iter().map(limit)),
        "rejects": Vec::from_iter(now.figures.rejects().iter().map(|recent| reject(&recent.record))),
        "log": (observed.log.recent)(),
    })
}
