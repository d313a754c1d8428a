//! Moves a job back in its log or queue.
//!
//! Only the sources' positions go back. Checkpoint numbers, epochs and fences go on rising, so no sink takes a row that
//! comes again for one that it has committed. What the last checkpoint has decided stays in the new one, and the next
//! run commits it before it reads.

mod repeats;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use weir_capabilities::Waiter;
use weir_contract::name::TableName;
use weir_contract::rewind::{Destination, Rewound};
use weir_contract::{Error, ErrorClass, Result};
use weir_engine::Control;
use weir_engine::graph::Transforms;
use weir_engine::graph::roles::{Identity, Planner};
use weir_engine::job::{Job, Stage};
use weir_engine::metrics::lag::{AppliedTo, Report};
use weir_engine::runtime::pipeline::target_progress;
use weir_engine::runtime::setup::{absent_tables, open_sources};
use weir_engine::runtime::workers::{CheckpointLineage, lineages};
use weir_engine::state::checkpoint::{self, Checkpoints, State};
use weir_values::time::Moment;

use crate::cutover::check_not_handed_over;
use crate::submit::is_running;

/// What becomes of one source, or of one worker's part of it.
pub struct Move {
    pub source: String,
    pub rewound: Rewound,
}

/// A checkpoint that is ready to be stored.
struct Successor {
    job: Job,
    state: State,
    checkpoints: Checkpoints,
}

/// A rewind that every source has agreed to. Nothing is changed before [`Rewind::store`].
#[derive(Default)]
pub struct Rewind {
    pub moves: Vec<Move>,
    /// Each sink that will hold rows twice, with the table.
    pub duplicates: BTreeSet<(String, TableName)>,
    successors: Vec<Successor>,
}

/// A time must have its zone, since the user, the job and the server may each have another.
pub fn parse_destination(text: &str) -> Result<Destination> {
    let text = text.trim();
    match Moment::parse(text.as_bytes()) {
        Some(moment) => moment.instant().map(Destination::Time).ok_or_else(|| {
            Error::config(
                "a time in --to needs a real date, a time of day and a zone, such as 2025-01-31T12:00:00Z or \
                 2025-01-31T20:00:00+08:00",
            )
        }),
        None if text.is_empty() => Err(Error::config("--to is empty: give a time, a position or \"earliest\"")),
        None if text == "earliest" => Ok(Destination::Earliest),
        None => Ok(Destination::Position(text.to_owned())),
    }
}

/// Fails if a process of the job answers. One that does not, as when it is frozen, is fenced by the new checkpoint.
pub fn check_stopped(job: &Job, control: &Control) -> Result<()> {
    for lineage in lineages(job)? {
        if is_running(&lineage.job, control)? {
            return Err(Error::config("the job is running: stop it first, with all its workers"));
        }
    }
    Ok(())
}

fn not_begun() -> Error {
    Error::config("the job, or one of its workers, has no position to go back from: run it first")
}

/// The names of the sources to move.
fn choose_sources<'a>(names: &[&'a str], destination: &Destination, chosen: Option<&str>) -> Result<Vec<&'a str>> {
    let listed = names.join(", ");
    match chosen {
        Some(chosen) => match names.iter().find(|name| **name == chosen) {
            Some(name) => Ok(vec![*name]),
            None => Err(Error::config(format!("the job has no source \"{chosen}\": its sources are {listed}"))),
        },
        None if names.len() > 1 && matches!(destination, Destination::Position(_)) => {
            Err(Error::config(format!("a position belongs to one source: add --source with one of {listed}")))
        }
        None => Ok(names.to_vec()),
    }
}

/// Fails unless all that the source has read is in the sinks, or decided for them.
fn check_loaded(source: &str, state: &State, absent: &HashSet<u32>) -> Result<()> {
    let tables = state.tables.iter().zip(0..).filter(|(table, id)| !table.dropped && !absent.contains(id));
    let mut own = tables.map(|(table, _)| table).filter(|table| table.source == source);
    let uncopied = own.find(|table| !table.copied || table.resyncs).map(|table| &table.name);
    let held = state.parked.get(source).and_then(|parked| parked.holds.first()).map(|hold| &hold.table);
    match uncopied.or(held) {
        Some(table) => Err(Error::config(format!(
            "{table} is still being loaded or altered: finish that with `host run --until-caught-up` first"
        ))),
        None => Ok(()),
    }
}

fn check_stateless(identity: &Identity, state: &State) -> Result<()> {
    let transforms = Transforms::open(identity, state)?;
    match identity.job.transforms.iter().enumerate().find(|(index, _)| transforms.is_stateful(*index)) {
        Some((_, stage)) => Err(stage.fault(Error::config(
            "it keeps state, as an aggregate does, and would count rows twice: start over with --fresh",
        ))),
        None => Ok(()),
    }
}

/// Has the source take its splits back and move them. `state` is changed only if it has moved.
fn rewind_source(stage: &Stage, identity: &Identity, state: &mut State, destination: &Destination) -> Result<Rewound> {
    let tables = state.tables.iter().filter(|table| table.source == stage.name && !table.dropped);
    let tables = Vec::from_iter(tables.map(|table| table.definition.0.to_vec()));
    let source = state.sources.get_mut(&stage.name).ok_or_else(not_begun)?;
    let stored = source.planner.clone().ok_or_else(not_begun)?;
    let splits = source.finished.iter().chain(source.splits.values().map(|split| &split.state));
    let splits = Vec::from_iter(splits.map(|split| split.0.to_vec()));
    let (mut planner, _) = Planner::open(stage, identity, Some(stored.as_ref()))?;
    let (planner_state, rewound) = planner.rewind(destination, &splits, &tables)?;
    if rewound.to.is_some() {
        source.planner = Some(planner_state.into());
        source.splits.clear();
        source.finished.clear();
        source.position.clone_from(&rewound.to);
        source.lag = None;
        // They are of the last transaction that was read, which now lies ahead.
        state.arrivals.retain(|name, _| name.split('\n').next() != Some(stage.name.as_str()));
    }
    Ok(rewound)
}

impl Rewind {
    /// Works out the new checkpoint of the job, or of each of its shares. It writes nothing.
    pub fn plan(job: &Job, destination: &Destination, source: Option<&str>, control: &Control) -> Result<Self> {
        let names = Vec::from_iter(job.sources.iter().map(|stage| stage.name.as_str()));
        let sources = choose_sources(&names, destination, source)?;
        let lineages = lineages(job)?;
        if lineages.is_empty() {
            return Err(not_begun());
        }
        check_not_handed_over(&lineages)?;
        let mut rewind = Self::default();
        for lineage in lineages {
            rewind.plan_lineage(lineage, destination, &sources, control)?;
        }
        if rewind.successors.is_empty() {
            let places = rewind.moves.iter().map(|own| format!("{} is at {}", own.source, own.rewound.from));
            return Err(Error::config(format!(
                "the job has not read past --to: {}. It only goes back, since skipping ahead would lose rows",
                Vec::from_iter(places).join("; ")
            )));
        }
        Ok(rewind)
    }

    fn plan_lineage(
        &mut self,
        lineage: CheckpointLineage,
        destination: &Destination,
        sources: &[&str],
        control: &Control,
    ) -> Result<()> {
        let job = lineage.job;
        let newest = checkpoint::newest(&job.places.checkpoints, &mut Waiter::default())?;
        let mut state = newest.state?.filter(|state| state.run == lineage.state.run).ok_or_else(not_begun)?;
        if job.only_reads_splits() || (job.repeats && state.complete) {
            return Err(Error::config("the job only copies, and has no log to go back in: start over with --fresh"));
        }
        let identity = Identity::read_only(&job, &state, false);
        control.attach(&job, Arc::new(identity.cancel.clone()));
        check_stateless(&identity, &state)?;
        // These planners are not the ones to rewind, since `discover` changes a state that only a run may store.
        let absent = absent_tables(&open_sources(&identity, &state)?, &state);
        target_progress::check(&state, &absent)?;
        let mut has_moved = false;
        for stage in job.sources.iter().filter(|stage| sources.contains(&stage.name.as_str())) {
            check_loaded(&stage.name, &state, &absent)?;
            let rewound = rewind_source(stage, &identity, &mut state, destination)?;
            if rewound.to.is_some() {
                self.duplicates.extend(repeats::duplicates(&job, &state, &stage.name, &rewound)?);
                has_moved = true;
            }
            let source = match &job.share {
                Some(share) => format!("{} (worker {}/{})", stage.name, share.index, share.count),
                None => stage.name.clone(),
            };
            self.moves.push(Move { source, rewound });
        }
        if has_moved {
            // A process that waits to retry looks at the holder, and so learns that the job is no longer its own.
            let state = State { holder: weir_engine::random_id(), complete: false, stopped: true, ..state };
            self.successors.push(Successor { job: job.clone(), state, checkpoints: newest.successors });
        }
        Ok(())
    }

    /// Stores the new checkpoints, unless the job has stored one since the plan was made.
    pub fn store(self, control: &Control) -> Result<()> {
        if control.is_stopped() {
            return Err(Error::transient("it was stopped before anything was changed"));
        }
        let waiter = &mut Waiter::default();
        for successor in &self.successors {
            successor.checkpoints.ensure_owner(waiter).map_err(|error| explain(error, 0))?;
        }
        for (stored, Successor { job, mut state, checkpoints }) in self.successors.into_iter().enumerate() {
            checkpoints.store(waiter, &mut state).map_err(|error| explain(error, stored))?;
            // The last run's report would say that the job is up to date.
            let report = Report::new(&state.run, AppliedTo::new(), None);
            if let Err(error) = report.store(&job.places.checkpoints, waiter) {
                tracing::warn!("the lag will be too low until the job runs: {error}");
            }
        }
        Ok(())
    }
}

/// `stored` counts the workers that are rewound already. Each has a checkpoint of its own, so that does no harm.
fn explain(error: Error, stored: usize) -> Error {
    let error = match error.class {
        ErrorClass::Fenced => Error::config("the job has run meanwhile: stop it, and repeat this command"),
        _ => error,
    };
    match stored {
        0 => error,
        _ => error.within(format_args!("only {stored} of the workers went back, so repeat this command")),
    }
}

#[cfg(test)]
mod tests {
    use weir_engine::state::checkpoint::{Hold, Parked, TableState};

    use super::*;

    #[test]
    fn a_time_is_one_instant_in_every_zone_and_needs_one() {
        for text in ["2025-01-31T12:00:00Z", "2025-01-31T20:00:00+08:00", " 2025-01-31 07:00-05:00 "] {
            assert_eq!(parse_destination(text), Ok(Destination::Time(1_738_324_800_000_000)), "{text}");
        }
        for text in ["2025-01-31T12:00:00", "2025-01-31", "2025-02-30T12:00:00Z", "01/02/2025 12:00Z", ""] {
            assert_eq!(parse_destination(text).map_err(|error| error.class), Err(ErrorClass::Config), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_is_left_to_the_source() {
        assert_eq!(parse_destination("earliest"), Ok(Destination::Earliest));
        for text in ["binlog.000007:1234", "20250131-0000-0000-0000-000000000000:1-5", "2025-01-31:0=5"] {
            assert_eq!(parse_destination(text), Ok(Destination::Position(text.to_owned())));
        }
    }

    #[test]
    fn a_time_moves_every_source_and_a_position_only_one() {
        let position = Destination::Position("binlog.000007:4".into());
        assert_eq!(choose_sources(&["a", "b"], &Destination::Time(0), None), Ok(vec!["a", "b"]));
        assert_eq!(choose_sources(&["a", "b"], &position, Some("b")), Ok(vec!["b"]));
        assert_eq!(choose_sources(&["a"], &position, None), Ok(vec!["a"]));
        assert!(choose_sources(&["a", "b"], &position, None).is_err());
        assert!(choose_sources(&["a", "b"], &Destination::Earliest, Some("c")).is_err());
    }

    #[test]
    fn only_the_sources_own_unfinished_tables_stand_in_the_way() {
        let table = |source: &str, copied| TableState {
            copied,
            dropped: false,
            ..TableState::new(source.into(), TableName::parse("t"))
        };
        let mut state = State { tables: vec![table("a", true), table("b", false)], ..State::default() };
        let none = HashSet::new();
        assert!(check_loaded("a", &state, &none).is_ok());
        assert!(check_loaded("b", &state, &none).is_err());
        assert!(check_loaded("b", &state, &HashSet::from([1])).is_ok());
        state.parked.insert("a".into(), Parked { holds: vec![Hold::default()], ..Parked::default() });
        assert!(check_loaded("a", &state, &none).is_err());
    }
}
