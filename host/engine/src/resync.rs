//! Requests to copy tables again. They lie beside the checkpoints until the job's owner takes them.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weir_capabilities::Waiter;
use weir_contract::name::{Pattern, TableName};
use weir_contract::{Error, ErrorClass, Result};

use crate::Control;
use crate::checkpoint::{self, State};
use crate::inspect::onlooker;
use crate::job::{Job, Place};
use crate::setup::{Setup, absent_tables, open_sources, starting_state};

const FOLDER: &str = "resync";
const VERSION: u32 = 1;
/// Beyond two intervals, which is how long a running job may need to look.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Request {
    version: u32,
    run: String,
    tables: Vec<u32>,
}

pub struct Asked {
    pub tables: Vec<TableName>,
    file: String,
}

/// Leaves a request, once the sources and sinks have agreed that they can carry it out.
pub fn ask(job: &Job, patterns: &[Pattern]) -> Result<Asked> {
    let (place, waiter) = (&job.places.checkpoints, &mut Waiter::default());
    let mut state = starting_state(job, checkpoint::newest(place, waiter)?.state, false)?;
    if state.tables.is_empty() {
        return Err(Error::config("the job has not begun a table yet, so there is nothing to copy again: run it"));
    }
    let identity = onlooker(job, &state, false);
    let is_named = |name: &TableName| patterns.iter().any(|pattern| pattern.matches(name));
    // Before the sources open, since they may refuse to go on with such a table as it is.
    state.tables.iter_mut().for_each(|table| table.resyncs |= !table.dropped && is_named(&table.name));
    let sources = open_sources(&identity, &state)?;
    let absent = absent_tables(&sources, &state);
    let known = state.tables.iter().zip(0..).filter(|(table, id)| !table.dropped && !absent.contains(id));
    let ids: Vec<u32> = known.filter(|(table, _)| is_named(&table.name)).map(|(_, id)| id).collect();
    if let Some(idle) =
        patterns.iter().find(|pattern| !ids.iter().any(|id| pattern.matches(&state.tables[*id as usize].name)))
    {
        return Err(Error::config(format!("\"{idle}\" matches none of the tables that `host status` lists")));
    }
    let is_asked = |name: &str| state.tables.iter().any(|table| table.resyncs && table.source == name);
    if let Some(source) =
        sources.iter().find(|source| !source.info.copies_again && is_asked(&source.planner.stage.name))
    {
        return Err(source.planner.stage.fault(Error::config("it can't copy a table again: start over with --fresh")));
    }
    Setup::open(identity, &state, Ok(sources))?.rehearse(&state)?;
    let tables = ids.iter().map(|id| state.tables[*id as usize].name.clone()).collect();
    let file = place.path(&format!("{FOLDER}/{}", crate::random_id()));
    place.store.create_new(
        waiter,
        &file,
        &serde_json::to_vec(&Request { version: VERSION, run: state.run, tables: ids })?,
    )?;
    Ok(Asked { tables, file })
}

impl Asked {
    /// Whether a running job takes the request.
    pub fn is_taken(&self, job: &Job, control: &Control) -> Result<bool> {
        let (place, waiter, began) = (&job.places.checkpoints, &mut Waiter::default(), Instant::now());
        for turn in 0.. {
            let state = checkpoint::newest(place, waiter)?.state?.unwrap_or_default();
            let is_late = began.elapsed() > job.checkpoint_interval * 2 + PATIENCE;
            if place.store.stat(waiter, &self.file)?.is_none() {
                return Ok(true);
            } else if is_late || control.is_stopped() || ((state.complete || state.stopped) && turn > 0) {
                break;
            } else if turn == 1 {
                tracing::info!("the job may be running: waiting for its next checkpoint");
            }
            control.sleep(Duration::from_millis(200));
        }
        Ok(false)
    }
}

fn list(place: &Place, waiter: &mut Waiter) -> Result<Vec<weir_capabilities::storage::Object>> {
    let files = place.store.list(waiter, &place.path(FOLDER))?;
    Ok(files.into_iter().filter(|file| !file.path.ends_with(".tmp")).collect())
}

pub(crate) fn is_asked(place: &Place, waiter: &mut Waiter) -> Result<bool> {
    Ok(!list(place, waiter)?.is_empty())
}

/// Marks the tables in the state. Returns the files to delete once that is stored.
pub(crate) fn take(place: &Place, waiter: &mut Waiter, state: &mut State) -> Result<Vec<String>> {
    let mut taken = Vec::new();
    for file in list(place, waiter)? {
        let bytes = match place.store.read(waiter, &file, 0, file.size) {
            // Another process has taken it.
            Err(error) if error.class == ErrorClass::Data => continue,
            other => other?,
        };
        let request = serde_json::from_slice::<Request>(&bytes).ok().filter(|request| request.version == VERSION);
        let request = request.ok_or_else(|| {
            Error::data(format!(
                "the request {} is damaged or from a newer Weir: delete it",
                place.store.locate(&file.path)
            ))
        })?;
        for id in request.tables.iter().filter(|_| request.run == state.run) {
            if let Some(table) = state.tables.get_mut(*id as usize).filter(|table| !table.dropped) {
                (table.resyncs, state.complete) = (true, false);
            }
        }
        taken.push(file.path);
    }
    Ok(taken)
}
