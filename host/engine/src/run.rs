//! Runs a job in attempts. Each one claims the checkpoint, and goes on from it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use weir_capabilities::Waiter;
use weir_capabilities::bindings::planner::{Next, Planned};
use weir_contract::documents::Severity;
use weir_contract::{Error, ErrorClass, Result};

use crate::checkpoint::{self, Checkpoints, State};
use crate::job::Job;
use crate::sandbox::Identity;
use crate::setup::{OpenSource, Setup, absent_tables, open_sources, starting_state};
use crate::summary::{Ledger, Summary};
use crate::{Control, failpoint, pipeline, rejects, resync};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, Default)]
pub struct RunOptions {
    pub fresh: bool,
    pub until_caught_up: bool,
}

pub fn run(job: &Job, options: RunOptions, control: &Control) -> (Summary, Result<()>) {
    let started = Instant::now();
    let mut process = Process { job, options, control, id: crate::random_id(), ledger: Ledger::default() };
    let (mut retries, mut backoff, mut stuck_since) = (0, FIRST_BACKOFF, None);
    let result = loop {
        let before = process.ledger.summary(Duration::ZERO).total;
        let began = Instant::now();
        let result = process.attempt();
        let begins_again = std::mem::take(&mut process.ledger.begins_again) && !process.ledger.latest.complete;
        let error = match result {
            Ok(()) if begins_again && !control.is_stopped() => continue,
            Err(error) if error.class == ErrorClass::Transient && control.is_stopped() => break Ok(()),
            // A fault before anything has worked is most likely in the job, and the user is waiting.
            Err(error) if error.class == ErrorClass::Transient && process.ledger.has_begun() => error,
            other => break other,
        };
        let ran_idle = process.ledger.endless && began.elapsed() > job.checkpoint_interval + LONGEST_BACKOFF * 3;
        if ran_idle || process.ledger.summary(Duration::ZERO).total.rows_read > before.rows_read {
            (backoff, stuck_since) = (FIRST_BACKOFF, None);
        }
        if stuck_since.get_or_insert_with(Instant::now).elapsed() + backoff > job.retry_timeout {
            let timeout = humantime::format_duration(job.retry_timeout);
            break Err(Error::transient(format!(
                "{error}\nGave up, as retry.timeout is {timeout}. Running the job again resumes it"
            )));
        }
        tracing::warn!("{error}; going back to the last checkpoint in {}", humantime::format_duration(backoff));
        control.sleep(backoff);
        (retries, backoff) = (retries + 1, (backoff * 2).min(LONGEST_BACKOFF));
    };
    let summary = process.ledger.summary(started.elapsed());
    let folder = job.places.rejects.locate(&rejects::folder(&process.ledger.latest.run));
    let summary = Summary {
        job: job.name.clone(),
        complete: summary.complete && result.is_ok(),
        retries,
        rejects: (summary.total.rows_rejected > 0).then_some(folder),
        error: result.as_ref().err().map(ToString::to_string),
        ..summary
    };
    (summary, result)
}

struct Process<'job> {
    job: &'job Job,
    options: RunOptions,
    control: &'job Control,
    id: String,
    ledger: Ledger,
}

/// A checkpoint, and the means to store those after it.
struct Base<'job> {
    state: State,
    checkpoints: Checkpoints,
    identity: Identity<'job>,
    /// The files of requests that `state` has taken in.
    requests: Vec<String>,
}

impl<'job> Process<'job> {
    fn load(&self, cancel: &CancellationToken) -> Result<Base<'job>> {
        let (job, is_retry) = (self.job, self.ledger.has_begun());
        let newest = checkpoint::newest(&job.places.checkpoints, &mut Waiter::new(cancel.clone()))?;
        let mut state = match newest.state {
            Ok(Some(state)) if is_retry && state.holder == self.id => state,
            Ok(_) if is_retry => {
                return Err(Error::fenced("another process has taken or removed this job's checkpoint"));
            }
            stored => starting_state(job, stored, self.options.fresh && !is_retry)?,
        };
        let requests = resync::take(&job.places.checkpoints, &mut Waiter::new(cancel.clone()), &mut state)?;
        state.widest_parallelism = state.widest_parallelism.max(job.parallelism as u32);
        let checkpoints = Checkpoints::after(&job.places.checkpoints, newest.number);
        let identity = Identity {
            job,
            owner: state.owner.clone(),
            run: state.run.clone(),
            fence: checkpoints.next_number(),
            widest_parallelism: state.widest_parallelism,
            previewing: false,
            until_caught_up: self.options.until_caught_up,
            cancel: cancel.clone(),
            owner_check: Some(checkpoints.owner_check()),
        };
        Ok(Base { state, checkpoints, identity, requests })
    }

    /// False if another process stored a checkpoint first.
    fn claim(&mut self, base: &mut Base) -> Result<bool> {
        let mut claimed = State { holder: self.id.clone(), complete: false, stopped: false, ..base.state.clone() };
        // A stop must not leave it open whether the claim was stored.
        match base.checkpoints.store(&mut Waiter::default(), &mut claimed) {
            Err(error) if error.class == ErrorClass::Fenced => return Ok(false),
            other => other?,
        }
        self.ledger.begin(&base.state);
        self.ledger.latest.complete = false;
        base.state = claimed;
        let store = &self.job.places.checkpoints.store;
        base.requests.iter().try_for_each(|file| store.delete(&mut Waiter::default(), file))?;
        failpoint::pass("claimed");
        Ok(true)
    }

    fn attempt(&mut self) -> Result<()> {
        let cancel = CancellationToken::new();
        self.control.attach(Arc::new(cancel.clone()));
        let mut base = self.load(&cancel)?;
        let mut sources = open_sources(&base.identity, &base.state);
        let mut first_plans = Vec::new();
        if let Ok(sources) = &mut sources {
            self.ledger.endless = !self.options.until_caught_up && sources.iter().any(|source| source.info.endless);
            if base.state.complete && !self.ledger.endless && !find_work(sources, &base.state, &mut first_plans)? {
                self.ledger.begin(&base.state);
                return Ok(());
            }
        }
        let mut setup = Setup::open(base.identity.clone(), &base.state, sources)?;
        if !self.ledger.has_begun() {
            let warnings = setup.findings.iter().filter(|finding| finding.severity == Severity::Warning);
            warnings.for_each(|warning| tracing::warn!("{}", warning.message));
        }
        if !base.state.has_begun() {
            // So that a job which can't start leaves nothing behind, and stops no other process.
            setup.rehearse(&base.state)?;
            base.checkpoints.check_create_only(&mut base.identity.waiter())?;
        }
        if !self.claim(&mut base)? {
            // A live process stores checkpoints, maybe faster than connectors open: claim first, then open.
            base = self.load(&cancel)?;
            while !self.claim(&mut base)? {
                base = self.load(&cancel)?;
            }
            first_plans.clear();
            setup = Setup::open(base.identity.clone(), &base.state, open_sources(&base.identity, &base.state))?;
        }
        let opening = pipeline::Opening { setup, first_plans };
        let ran = pipeline::run(opening, base.state, &base.checkpoints, &mut self.ledger, self.control);
        // What a successor does to the target looks like any number of other faults.
        ran.map_err(|error| match error.class {
            ErrorClass::Transient | ErrorClass::Fenced => error,
            _ => base
                .checkpoints
                .ensure_owner(&mut Waiter::default())
                .err()
                .filter(|other| other.class == ErrorClass::Fenced)
                .unwrap_or(error),
        })
    }
}

/// Asks the sources of a finished job whether there is more, and keeps their answers.
fn find_work(sources: &mut [OpenSource], state: &State, plans: &mut Vec<Planned>) -> Result<bool> {
    let absent = absent_tables(sources, state);
    let known = state.tables.iter().zip(0..).filter(|(table, id)| !table.dropped && !absent.contains(id));
    let listed: usize = sources.iter().map(|source| source.tables.len()).sum();
    let is_owed = state
        .sources
        .values()
        .any(|source| !source.finished.is_empty() || source.splits.values().any(|split| split.info.endless));
    if is_owed || known.filter(|(table, _)| table.copied).count() != listed {
        return Ok(true);
    }
    for source in sources {
        plans.push(source.planner.plan(Vec::new(), 0)?);
    }
    Ok(plans
        .iter()
        .any(|plan| !plan.splits.is_empty() || !matches!(plan.next, Next::Done | Next::CaughtUp(_) | Next::Watch(_))))
}
