//! One attempt's threads: a planner and readers for each source, writers for each sink, and the
//! coordinator, which cuts the flow of rows into epochs and commits them.

mod barrier;
pub mod commit;
mod coordinator;
mod dispatch;
mod journal;
mod merges;
mod planner;
mod queue;
mod reader;
mod reporter;
mod shared_state;
pub mod target_progress;
mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::Scope;

use coordinator::Coordinator;
pub use journal::JournalWriter;
use merges::Arrivals;
use parking_lot::{Mutex, RwLock};
use queue::Queues;
pub use reader::decode_rows;
use shared_state::SharedState;
use weir_capabilities::Waiter;
use weir_capabilities::bindings::planner::Planned;
use weir_contract::share::Sharing;
use weir_contract::{Error, Result};

use crate::Control;
use crate::graph::ErrorBudget;
use crate::graph::roles::Identity;
use crate::graph::throttle::Throttle;
use crate::graph::{Catalog, Transforms};
use crate::job::{Job, Stage};
use crate::metrics::lag::{AppliedTo, Report};
use crate::metrics::summary::Ledger;
use crate::runtime::setup::{Setup, absent_tables, opening_changes};
use crate::sandbox::STACK_BYTES;
use crate::state::checkpoint::{Checkpoints, State};

pub struct Opening<'job> {
    pub setup: Setup<'job>,
    /// Each source's first plan, if they have been asked already.
    pub first_plans: Vec<Planned>,
}

/// What the threads share.
struct Pipeline<'job> {
    job: &'job Job,
    identity: Identity<'job>,
    shared_state: Arc<SharedState>,
    catalog: RwLock<Catalog>,
    transforms: Transforms<'job>,
    /// By sink.
    queues: Vec<Queues>,
    error_budget: ErrorBudget,
    job_throttle: Throttle<'job>,
    source_throttles: Vec<Throttle<'job>>,
    /// By source.
    copies_again: Vec<bool>,
    /// By source.
    arrivals: Vec<Mutex<Arrivals>>,
    control: &'job Control,
}

/// Returns when the job has ended or is divided, or has stored a last checkpoint after a stop.
pub(super) fn run<'job>(
    opening: Opening<'job>,
    mut state: State,
    checkpoints: &Checkpoints,
    ledger: &mut Ledger,
    control: &'job Control,
) -> Result<()> {
    let Setup { identity, mut sources, transforms, mut committers, .. } = opening.setup;
    let job = identity.job;
    commit::recover(&identity, &mut committers, checkpoints, &mut state)?;
    let dividing = state.division.as_ref().filter(|division| !division.is_stored).map(|division| division.sharing);
    let changes = match dividing {
        // Whoever reads a whole table also defines it.
        Some(Sharing::Whole | Sharing::Tables) => Vec::new(),
        _ => opening_changes(job, &sources, &state)?,
    };
    let absent = absent_tables(&sources, &state);
    let shares = job.share.as_ref().map_or(1, |share| share.count);
    target_progress::check(&state, &absent)?;
    let arrivals = |source: &Stage| state.arrivals.get(&source.name).map(Arrivals::resume);
    let pipeline = Pipeline {
        job,
        shared_state: Arc::new(SharedState::new(job, &state, &absent, changes, sources.is_empty())),
        error_budget: ErrorBudget::resume(&identity, &state)?,
        identity,
        catalog: RwLock::default(),
        transforms,
        queues: job.sinks.iter().map(|_| Queues::new(job.parallelism)).collect(),
        job_throttle: Throttle::shared(&job.throttle, shares, Some(control)),
        source_throttles: job
            .sources
            .iter()
            .map(|source| Throttle::shared(&source.settings.throttle, shares, None))
            .collect(),
        copies_again: sources.iter().map(|source| source.info.copies_again).collect(),
        arrivals: job.sources.iter().map(|source| Mutex::new(arrivals(source).unwrap_or_default())).collect(),
        control,
    };
    let pipeline = &pipeline;
    let is_unbounded = state.is_unbounded;
    pipeline.shared_state.resume_lag(&pipeline.applied_before(&state)?);
    std::thread::scope(|scope| {
        pipeline.guard(|| {
            for (sink, slot) in (0..job.sinks.len()).flat_map(|sink| (0..job.parallelism).map(move |slot| (sink, slot)))
            {
                pipeline.spawn(scope, "writer", move || writer::write(pipeline, sink, slot))?;
            }
            let mut coordinator = Coordinator::open(pipeline, committers, checkpoints, state, absent, ledger)?;
            if dividing.is_some() {
                return coordinator.divide(&mut sources);
            }
            control.attach(job, pipeline.shared_state.clone());
            let mut first_plans = opening.first_plans.into_iter();
            for (index, source) in sources.into_iter().enumerate() {
                let first_plan = first_plans.next();
                pipeline.spawn(scope, "planner", move || planner::plan(pipeline, index, source.planner, first_plan))?;
            }
            for (index, slot) in
                (0..job.sources.len()).flat_map(|index| (0..job.parallelism).map(move |slot| (index, slot)))
            {
                pipeline.spawn(scope, "reader", move || reader::read(pipeline, index, slot, false))?;
                pipeline.spawn(scope, "follower", move || reader::read(pipeline, index, slot, true))?;
            }
            if is_unbounded {
                pipeline.spawn(scope, "reporter", move || reporter::report_lag(pipeline))?;
            }
            coordinator.run()
        });
        pipeline.end(Ok(()));
    });
    let applied_to = pipeline.shared_state.applied_to();
    control.telemetry.lock().applied_to.insert(pipeline.share(), applied_to);
    pipeline.shared_state.outcome()?;
    if is_unbounded {
        reporter::store(pipeline, &mut Waiter::default(), None);
    }
    Ok(())
}

impl Pipeline<'_> {
    fn share(&self) -> Option<u32> {
        self.job.share.as_ref().map(|share| share.index)
    }

    /// How far the previous attempt or process had come.
    fn applied_before(&self, state: &State) -> Result<AppliedTo> {
        let of_last_attempt = self.control.telemetry.lock().applied_to.get(&self.share()).cloned();
        match of_last_attempt {
            None if state.is_unbounded => {
                Ok(Report::load(&self.job.places.checkpoints, &mut self.identity.waiter(), state)?.into_applied_to())
            }
            known => Ok(known.unwrap_or_default()),
        }
    }

    fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        name: &str,
        work: impl FnOnce() -> Result<()> + Send + 'scope,
    ) -> Result<()> {
        let thread = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
        let spawned = thread.spawn_scoped(scope, || self.guard(work));
        spawned.map(drop).map_err(|error| Error::internal(format!("can't start a thread: {error}")))
    }

    /// Any thread's failure ends the attempt.
    fn guard(&self, work: impl FnOnce() -> Result<()>) {
        let result = catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err(Error::internal("a thread of the host panicked")));
        if result.is_err() {
            self.end(result);
        }
    }

    /// The first outcome stands. Every wait then ends with an error, which is ignored.
    fn end(&self, outcome: Result<()>) {
        self.shared_state.end(outcome);
        self.identity.cancel.cancel();
        self.queues.iter().for_each(Queues::close);
    }
}

fn ended() -> Error {
    Error::transient("the attempt was given up")
}
