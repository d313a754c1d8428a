//! What other commands ask of a job. Each request lies beside the checkpoints, and only their owner carries it out.
//!
//! A file's extension tells how far it has come: `ask`, `taken`, `done`; or for a probe `ping`, `seen`, and gone.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_capabilities::Waiter;
use weir_capabilities::storage::Object;
use weir_contract::{Error, ErrorClass, Result};

use crate::job::{Job, Place};
use crate::mend::{Mended, Repair};
use crate::run::{Part, run_line};
use crate::{Control, RunOptions, checkpoint};

const FOLDER: &str = "requests";
const VERSION: u32 = 1;
/// Beyond two intervals, which is how long a running job may need to look.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_TASK: Duration = Duration::from_secs(1800);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    /// The ids of the tables to copy again.
    Resync(Vec<u32>),
    Repair(Vec<Repair>),
    Replay,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    run: String,
    content: T,
}

/// A request's path, without its extension.
pub struct Ticket(String);

fn list(place: &Place, waiter: &mut Waiter) -> Result<Vec<(Ticket, String, Object)>> {
    let split = |file: Object| {
        let (stem, extension) = file.path.rsplit_once('.')?;
        Some((Ticket(stem.to_owned()), extension.to_owned(), file.clone()))
    };
    Ok(place.store.list(waiter, &place.path(FOLDER))?.into_iter().filter_map(split).collect())
}

/// None if another process has removed it.
fn read<T: DeserializeOwned>(place: &Place, waiter: &mut Waiter, file: &Object) -> Result<Option<Envelope<T>>> {
    let bytes = match place.store.read(waiter, file, 0, file.size) {
        Err(error) if error.class == ErrorClass::Data => return Ok(None),
        other => other?,
    };
    let envelope = serde_json::from_slice::<Envelope<T>>(&bytes).ok().filter(|envelope| envelope.version == VERSION);
    let path = place.store.locate(&file.path);
    envelope
        .map(Some)
        .ok_or_else(|| Error::data(format!("the request {path} is damaged or from a newer Weir: delete it")))
}

impl Ticket {
    fn file(&self, extension: &str) -> String {
        format!("{}.{extension}", self.0)
    }

    fn write(&self, place: &Place, extension: &str, run: &str, content: impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(&Envelope { version: VERSION, run: run.to_owned(), content })?;
        place.store.create_new(&mut Waiter::default(), &self.file(extension), &bytes).map(drop)
    }

    fn new(place: &Place) -> Self {
        Self(place.path(&format!("{FOLDER}/{}", crate::random_id())))
    }

    pub fn ask(place: &Place, run: &str, task: &Task) -> Result<Self> {
        let ticket = Self::new(place);
        ticket.write(place, "ask", run, task).map(|()| ticket)
    }

    fn has(&self, place: &Place, extension: &str) -> Result<Option<Object>> {
        place.store.stat(&mut Waiter::default(), &self.file(extension))
    }

    pub fn remove(&self, place: &Place, extensions: &[&str]) -> Result<()> {
        extensions.iter().try_for_each(|extension| place.store.delete(&mut Waiter::default(), &self.file(extension)))
    }

    /// Whether a running job removes the files with these extensions.
    pub fn is_noticed(&self, job: &Job, extensions: &[&str], control: &Control) -> Result<bool> {
        let (place, began) = (&job.places.checkpoints, Instant::now());
        for turn in 0.. {
            let state = checkpoint::newest(place, &mut Waiter::default())?.state?.unwrap_or_default();
            let is_late = began.elapsed() > job.checkpoint_interval * 2 + PATIENCE;
            let has = |extension: &&str| self.has(place, extension).map(|file| file.is_some());
            let present = extensions.iter().map(has).collect::<Result<Vec<_>>>()?;
            // A job that has moved the first file is running, though it may not be done with it.
            if !present.contains(&true) || (is_late && !present[0]) {
                return Ok(true);
            } else if is_late || control.is_stopped() || ((state.complete || state.stopped) && turn > 0) {
                break;
            } else if turn == 1 {
                tracing::info!("the job may be running: waiting for its next checkpoint");
            }
            control.sleep(LOOK_EVERY * 2);
        }
        Ok(false)
    }

    /// Tells whoever asked that the job's owner has it.
    pub fn take(&self, place: &Place) -> Result<()> {
        let rename =
            |file: Object| place.store.rename(&mut Waiter::default(), &file.path, &self.file("taken")).map(drop);
        self.has(place, "ask")?.map_or(Ok(()), rename)
    }

    pub fn answer(&self, place: &Place, run: &str, outcome: Result<Mended, String>) -> Result<()> {
        self.write(place, "done", run, outcome).and_then(|()| self.remove(place, &["ask", "taken"]))
    }
}

/// Has the job's owner carry out a task. If the job is not running, this process is that owner for the while.
pub fn submit(job: &Job, run: &str, task: &Task, control: &Control) -> Result<Mended> {
    let place = &job.places.checkpoints;
    let ticket = Ticket::ask(place, run, task)?;
    if !ticket.is_noticed(job, &["ask"], control)? && !control.is_stopped() {
        let (_, mended) = run_line(job, RunOptions::default(), Part::Mend, control);
        mended.or_else(|error| ticket.remove(place, &["ask", "taken"]).and(Err(error)))?;
    }
    let began = Instant::now();
    loop {
        if let Some(file) = ticket.has(place, "done")? {
            let outcome = read::<Result<Mended, String>>(place, &mut Waiter::default(), &file)?;
            ticket.remove(place, &["done"])?;
            return outcome.ok_or_else(|| Error::data("the job's answer was removed"))?.content.map_err(Error::data);
        } else if control.is_stopped() || began.elapsed() > LONGEST_TASK {
            return Err(Error::transient("no answer has come yet: the job carries out the request when it can"));
        }
        control.sleep(LOOK_EVERY);
    }
}

/// Waits until the job has committed all that its sources had when this was called. False if it is not running.
pub fn await_catching_up(job: &Job, patience: Duration, control: &Control) -> Result<bool> {
    let (place, began) = (&job.places.checkpoints, Instant::now());
    let ticket = Ticket::new(place);
    ticket.write(place, "ping", "", ())?;
    let is_running = ticket.is_noticed(job, &["ping"], control)?;
    while is_running && ticket.has(place, "seen")?.is_some() {
        if began.elapsed() > patience || control.is_stopped() {
            ticket.remove(place, &["seen"])?;
            return Err(Error::transient(
                "the job did not catch up, so its lag can't be told from damage: raise --wait",
            ));
        }
        control.sleep(LOOK_EVERY);
    }
    ticket.remove(place, &["ping"]).map(|()| is_running)
}

/// The tasks that wait, with the run that each is for.
pub fn tasks(place: &Place, waiter: &mut Waiter) -> Result<Vec<(Ticket, String, Task)>> {
    let mut tasks = Vec::new();
    for (ticket, _, file) in
        list(place, waiter)?.into_iter().filter(|(_, extension, _)| ["ask", "taken"].contains(&extension.as_str()))
    {
        tasks.extend(read(place, waiter, &file)?.map(|envelope| (ticket, envelope.run, envelope.content)));
    }
    Ok(tasks)
}

/// The probes that a running job has yet to answer, each with the time at which it first saw it.
#[derive(Default)]
pub struct Probes(Vec<(Ticket, i64)>);

impl Probes {
    pub fn earliest(&self) -> Option<i64> {
        self.0.iter().map(|(_, time)| *time).min()
    }

    /// Follows a commit of all that the sources had by `read_to`. Returns whether a task waits.
    pub fn look(&mut self, place: &Place, waiter: &mut Waiter, read_to: Option<i64>) -> Result<bool> {
        for (ticket, _) in self.0.extract_if(.., |(_, time)| Some(*time) <= read_to) {
            ticket.remove(place, &["seen"])?;
        }
        let mut has_task = false;
        for (ticket, extension, file) in list(place, waiter)? {
            let next = match extension.as_str() {
                "ask" | "taken" => "taken",
                "ping" | "seen" if self.0.iter().all(|(known, _)| known.0 != ticket.0) => "seen",
                _ => continue,
            };
            if extension != next {
                place.store.rename(waiter, &file.path, &ticket.file(next))?;
            }
            has_task |= next == "taken";
            self.0.extend((next == "seen").then(|| (ticket, weir_capabilities::now())));
        }
        Ok(has_task)
    }
}
