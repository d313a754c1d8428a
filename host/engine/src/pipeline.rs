//! One attempt's threads: a planner and readers for each source, writers for each sink, and the
//! coordinator, which cuts the flow of rows into epochs and commits them.

mod board;
mod commit;
mod coordinator;
mod dispatch;
mod journal;
mod planner;
mod queue;
mod reader;
mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::Scope;

use board::Board;
use coordinator::Coordinator;
use parking_lot::{Mutex, RwLock};
use queue::Queues;
pub(crate) use reader::decode_rows;
use weir_capabilities::bindings::planner::Planned;
use weir_contract::{Error, Result};

use crate::Control;
use crate::checkpoint::{Checkpoints, State};
use crate::flow::{Catalog, Transforms};
use crate::job::Job;
use crate::latency::Histograms;
use crate::rejects::Allowance;
use crate::sandbox::Identity;
use crate::setup::{Setup, absent_tables, opening_changes};
use crate::summary::Ledger;
use crate::throttle::Throttle;

/// WebAssembly takes up to 1 MiB of it, and the capabilities run on top.
const STACK_BYTES: usize = 8 << 20;

pub struct Opening<'job> {
    pub setup: Setup<'job>,
    /// Each source's first plan, if they have been asked already.
    pub first_plans: Vec<Planned>,
}

/// What the threads share.
struct Pipeline<'job> {
    job: &'job Job,
    identity: Identity<'job>,
    board: Arc<Board>,
    catalog: RwLock<Catalog>,
    transforms: Transforms<'job>,
    /// By sink.
    queues: Vec<Queues>,
    allowance: Allowance<'job>,
    job_throttle: Throttle<'job>,
    source_throttles: Vec<Throttle<'job>>,
    latency: Arc<Mutex<Histograms>>,
}

/// Returns when the job has ended, or has stored a last checkpoint after a stop.
pub fn run(
    opening: Opening,
    mut state: State,
    checkpoints: &Checkpoints,
    ledger: &mut Ledger,
    control: &Control,
) -> Result<()> {
    let Setup { identity, sources, transforms, mut committers, .. } = opening.setup;
    let job = identity.job;
    commit::recover(&identity, &mut committers, checkpoints, &mut state)?;
    let (changes, absent) = (opening_changes(&sources, &state)?, absent_tables(&sources, &state));
    let rejected = state.lasting_tallies().map(|tally| tally.rejected).sum();
    let pipeline = Pipeline {
        job,
        board: Arc::new(Board::new(job, &state, &absent, changes)),
        identity,
        catalog: RwLock::default(),
        transforms,
        queues: job.sinks.iter().map(|_| Queues::new(job.parallelism)).collect(),
        allowance: Allowance::new(job, rejected),
        job_throttle: Throttle::new(&job.throttle),
        source_throttles: job.sources.iter().map(|source| Throttle::new(&source.settings.throttle)).collect(),
        latency: ledger.latency.clone(),
    };
    let pipeline = &pipeline;
    std::thread::scope(|scope| {
        pipeline.guard(|| {
            for (sink, slot) in (0..job.sinks.len()).flat_map(|sink| (0..job.parallelism).map(move |slot| (sink, slot)))
            {
                pipeline.spawn(scope, "writer", move || writer::write(pipeline, sink, slot))?;
            }
            let mut coordinator = Coordinator::open(pipeline, committers, checkpoints, state, absent, ledger)?;
            control.attach(pipeline.board.clone());
            let mut first_plans = opening.first_plans.into_iter();
            for (index, source) in sources.into_iter().enumerate() {
                let first_plan = first_plans.next();
                pipeline.spawn(scope, "planner", move || planner::plan(pipeline, index, source.planner, first_plan))?;
                for slot in 0..job.parallelism {
                    pipeline.spawn(scope, "reader", move || reader::read(pipeline, index, slot, false))?;
                    pipeline.spawn(scope, "follower", move || reader::read(pipeline, index, slot, true))?;
                }
            }
            coordinator.run()
        });
        pipeline.end(Ok(()));
    });
    pipeline.board.outcome()
}

impl Pipeline<'_> {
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
        self.board.end(outcome);
        self.identity.cancel.cancel();
        self.queues.iter().for_each(Queues::close);
    }
}

fn ended() -> Error {
    Error::transient("the attempt was given up")
}
