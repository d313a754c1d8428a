//! What `/api/status` says. Anyone who reaches the port may read it, so it has no cell's value.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use weir_engine::graph::without_keys;
use weir_engine::job::{Job, Role, Stage};
use weir_engine::metrics::telemetry::{Label, TableFigures};
use weir_engine::state::rejects::Record;

use super::observed::{Observed, Sample, seconds};

/// A stage that works, or a reader that is held, for less of the time is no bottleneck.
const LEAST_LOAD: f64 = 0.5;

#[derive(Default, Serialize)]
struct Table<'a> {
    source: &'a str,
    name: &'a str,
    rows_read: u64,
    rows_written: u64,
    rows_rejected: u64,
    copied: bool,
    progress: Option<f64>,
    seconds_left: Option<f64>,
}

struct Period<'a> {
    job: &'a Job,
    now: &'a Sample,
    then: &'a Sample,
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

    fn seconds_left(&self, total: u64, done: impl Fn(&Sample) -> u64) -> Option<f64> {
        Some(total.saturating_sub(done(self.now)) as f64 / self.now.rate(self.then, done))
            .filter(|left| left.is_finite() && *left > 0.0)
    }

    fn stage(&self, stage: &Stage) -> Value {
        let own = self.now.stage(stage);
        let joins = stage.role == Role::Transform && stage.connector.joins();
        let inputs = self.job.inputs(stage).iter().chain(self.job.lookups.iter().filter(|_| joins));
        json!({
            "name": stage.name,
            "role": stage.role.as_str(),
            "connector": stage.connector.description.name,
            "inputs": Vec::from_iter(inputs.map(|input| &input.name)),
            "rows": self.now.rows(stage),
            "bytes": own.map_or(0, |own| own.tables.values().map(|counts| counts.bytes).sum::<u64>()),
            "rows_per_second": self.now.rate(self.then, |sample| sample.rows(stage)),
            "busy": self.load(stage),
            "memory_bytes": own.map_or(0, |own| own.memory),
            "lag_seconds": own.and_then(|own| own.lag).map(seconds),
        })
    }

    fn tables(&self) -> Vec<Table<'_>> {
        let mut tables = BTreeMap::<&Label, Table>::new();
        for (label, TableFigures { is_copied, work_done, work_total }) in &self.now.figures.tables {
            let table = tables.entry(label).or_default();
            table.copied = *is_copied;
            table.progress = is_copied
                .then_some(1.0)
                .or((*work_total > 0).then(|| (*work_done as f64 / *work_total as f64).min(1.0)));
            table.seconds_left = if !is_copied {
                self.seconds_left(*work_total, |sample| sample.figures.tables.get(label).map_or(0, |own| own.work_done))
            } else {
                None
            };
        }
        for (stage, own) in self.job.stages().filter_map(|stage| Some((stage, self.now.stage(stage)?))) {
            own.rejected.iter().for_each(|((label, _), rows)| tables.entry(label).or_default().rows_rejected += rows);
            for (label, counts) in &own.tables {
                match stage.role {
                    Role::Source => tables.entry(label).or_default().rows_read += counts.rows,
                    Role::Sink => tables.entry(label).or_default().rows_written += counts.rows,
                    Role::Transform | Role::Lookup => {}
                }
            }
        }
        tables.into_iter().map(|(label, table)| Table { source: &label.0, name: &label.1, ..table }).collect()
    }
}

pub fn reject(Record { time, stage, table, column, cause, .. }: &Record) -> Value {
    json!({ "time": time, "stage": stage, "table": table.to_string(), "column": column, "cause": cause })
}

pub fn throttle(observed: &Observed) -> Value {
    let changed = observed.control.changed_rates();
    let rates = changed.or_else(|| observed.job.get()?.rates()).unwrap_or_default();
    json!({ "rows_per_second": rates.rows_per_second, "bytes_per_second": rates.bytes_per_second.map(|size| size.0), "changed": changed.is_some() })
}

pub fn status(observed: &Observed) -> Value {
    let now = observed.now();
    let then = observed.then();
    let end = observed.end.get();
    let period = observed.job.get().map(|job| Period { job, now: &now, then: &then });
    let period = period.as_ref();
    json!({
        "job": period.map_or("", |period| &period.job.name),
        "run": observed.run_id.as_ref().unwrap_or(&now.figures.run),
        "worker": observed.worker.index,
        "workers": observed.worker.count,
        "version": env!("CARGO_PKG_VERSION"),
        "state": observed.state(&now),
        "seconds": end.map_or(observed.started.elapsed().as_secs_f64(), |end| end.seconds),
        "error": end.map_or(&now.figures.fault, |end| &end.error).as_deref().map(without_keys),
        "stages": Vec::from_iter(period.iter().flat_map(|period| period.job.stages().map(|stage| period.stage(stage)))),
        "bottleneck": period.filter(|_| observed.state(&now) == "running").and_then(Period::bottleneck),
        "tables": period.map(Period::tables).unwrap_or_default(),
        "progress": observed.progress(&now),
        "seconds_left": period.filter(|_| end.is_none()).and_then(|period| period.seconds_left(now.progress.work_total, |sample| sample.progress.work_done)),
        "checkpoint_age_seconds": now.checkpoint_age(),
        "retries": now.figures.retries,
        "history": *observed.history.lock(),
        "latency": observed.control.telemetry.latency.lock().report(),
        "throttle": throttle(observed),
        "rejects": Vec::from_iter(now.figures.rejects.iter().map(reject)),
        "log": (observed.log.recent)(),
    })
}
