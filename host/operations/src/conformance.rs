//! Drives a job's real connectors through what the contract lets a host do, and says which promises they keep.

mod content;
mod material;
mod sink;
mod source;
mod transform;

use std::sync::atomic::Ordering;

use material::Material;
use weir_contract::{Error, ErrorClass, Result};

use weir_engine::graph::roles::Identity;
use weir_engine::job::{Input, Job, Role, Stage};
use weir_engine::state::checkpoint::State;

pub enum Verdict {
    Kept,
    /// Why it could not be judged, as when the connector refuses such input outright.
    Untested(String),
    Broken(String),
}

pub struct Outcome<'job> {
    pub stage: &'job Stage,
    pub promise: &'static str,
    pub verdict: Verdict,
}

/// Gives a job whose source reads the table of this name from the sink's target.
pub type ReadBack<'a> = &'a dyn Fn(&str) -> Result<Job>;

pub struct Suite<'a> {
    /// Only the stage of this name.
    pub stage: Option<&'a str>,
    /// Sinks that have an endpoint may write to it.
    pub may_write: bool,
    pub read_back: Option<ReadBack<'a>>,
}

/// Ends one promise's test early.
enum Stop {
    Untested(String),
    Broken(String),
}

type Trial<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Broken(error.message)
    }
}

/// A connector may refuse input that it can't handle, if it says so before any row.
fn refusable<T>(result: Result<T>) -> Trial<T> {
    result.map_err(|error| match error.class {
        ErrorClass::Config => Stop::Untested(format!("it refuses that: {error}")),
        _ => error.into(),
    })
}

type Tell<'a> = &'a mut dyn FnMut(&'static str, Trial);

/// A run of its own, which shares nothing with the job's checkpoint.
fn identity(job: &Job) -> Identity<'_> {
    let state = State { owner: weir_engine::random_id(), run: weir_engine::random_id(), ..State::default() };
    let widest_parallelism = job.parallelism as u32;
    Identity { fence: 1, until_caught_up: true, widest_parallelism, ..Identity::read_only(job, &state, false) }
}

impl Suite<'_> {
    /// An error means that the tests could not be run.
    pub fn run<'job>(&self, job: &'job Job, mut report: impl FnMut(Outcome<'job>)) -> Result<()> {
        let is_chosen = |stage: &&Stage| self.stage.is_none_or(|name| name == stage.name);
        let stages = Vec::from_iter(job.sources.iter().chain(&job.transforms).chain(&job.sinks).filter(is_chosen));
        let sinks = Vec::from_iter(job.sinks.iter().filter(is_chosen));
        if stages.is_empty() {
            return Err(Error::config(format!("the job has no stage \"{}\"", self.stage.unwrap_or_default())));
        } else if let Some(sink) = sinks.iter().find(|sink| !self.may_write && !sink.grants.endpoints.is_empty()) {
            return Err(Error::config(format!(
                "testing the {sink} writes made-up changes to its target: point it at a scratch one, and add --write"
            )));
        } else if self.read_back.is_some() && sinks.len() != 1 {
            return Err(Error::config("--read-back is for one sink: choose it with --stage"));
        }
        let readings = job.sources.iter().map(|stage| source::read(job, stage)).collect::<Result<Vec<_>>>()?;
        for stage in stages {
            let tell: Tell = &mut |promise, trial| {
                let verdict = match trial {
                    Ok(()) => Verdict::Kept,
                    Err(Stop::Untested(reason)) => Verdict::Untested(reason),
                    Err(Stop::Broken(reason)) => Verdict::Broken(reason),
                };
                report(Outcome { stage, promise, verdict });
            };
            stage.grants.is_muted.store(true, Ordering::Relaxed);
            match job.sources.iter().position(|source| source.name == stage.name) {
                Some(index) => source::test(job, stage, &readings[index], tell),
                None if stage.role == Role::Transform => {
                    transform::test(job, stage, &input_of(job, stage, &readings)?, tell)?
                }
                None => sink::test(job, stage, &input_of(job, stage, &readings)?, self.read_back, tell)?,
            }
        }
        Ok(())
    }
}

/// Rows such as the stage gets in the job.
fn input_of(job: &Job, stage: &Stage, readings: &[source::ReadResult]) -> Result<Material> {
    let readings = match stage.input {
        Input::AllSources => readings,
        Input::Source(index) => &readings[index..=index],
        Input::Transform(index) => {
            let earlier = &job.transforms[index];
            return transform::output(job, earlier, &input_of(job, earlier, readings)?);
        }
    };
    let tables = readings.iter().flat_map(|reading| reading.tables.values());
    let largest = tables.filter(|read| stage.settings.takes(read.table.name())).max_by_key(|read| read.changes.len());
    let largest = largest.ok_or_else(|| Error::config(format!("no table of the job's source reaches the {stage}")))?;
    Material::new(&largest.table, &largest.batches)
}
