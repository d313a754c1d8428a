//! Leaves a request with a job, and waits for what the job makes of it.

use std::time::{Duration, Instant};

use weir_capabilities::Waiter;
use weir_contract::{Error, Result};

use weir_engine::Control;
use weir_engine::RunOptions;
use weir_engine::job::Job;
use weir_engine::state::checkpoint;
use weir_engine::state::requests::{Task, TaskOutcome, Ticket};

/// A running job may need two intervals to notice a request. It is given this much more.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_TASK: Duration = Duration::from_secs(1800);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Whether a running job removes the files with these extensions.
pub fn is_noticed(ticket: &Ticket, job: &Job, extensions: &[&str], control: &Control) -> Result<bool> {
    let place = &job.places.checkpoints;
    let began = Instant::now();
    for turn in 0.. {
        let state = checkpoint::newest(place, &mut Waiter::default())?.state?.unwrap_or_default();
        let is_late = began.elapsed() > job.checkpoint_interval * 2 + PATIENCE;
        let has = |extension: &&str| ticket.has(place, extension).map(|file| file.is_some());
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

/// Has the job's owner carry out a task. If the job is not running, this process is that owner for the while.
pub fn submit(job: &Job, run: &str, task: &Task, control: &Control) -> Result<TaskOutcome> {
    let place = &job.places.checkpoints;
    let ticket = Ticket::ask(place, run, task)?;
    if !is_noticed(&ticket, job, &["ask"], control)? && !control.is_stopped() {
        let options = RunOptions { only_tasks: true, ..RunOptions::default() };
        if let (_, Err(error)) = crate::run(job, options, control) {
            ticket.remove(place, &["ask", "taken"])?;
            return Err(error);
        }
    }
    let began = Instant::now();
    loop {
        if let Some(outcome) = ticket.take_answer(place)? {
            return Ok(outcome);
        } else if control.is_stopped() || began.elapsed() > LONGEST_TASK {
            return Err(Error::transient("no answer has come yet: the job carries out the request when it can"));
        }
        control.sleep(LOOK_EVERY);
    }
}

pub fn is_running(job: &Job, control: &Control) -> Result<bool> {
    let place = &job.places.checkpoints;
    let ticket = Ticket::probe(place)?;
    let is_running = is_noticed(&ticket, job, &["ping"], control)?;
    ticket.remove(place, &["ping", "seen", "left"])?;
    Ok(is_running)
}

/// Waits until the job has committed all that its sources had when this was called. False if it is not running.
pub fn await_catching_up(job: &Job, patience: Duration, control: &Control) -> Result<bool> {
    let place = &job.places.checkpoints;
    let began = Instant::now();
    let ticket = Ticket::probe(place)?;
    let is_running = is_noticed(&ticket, job, &["ping"], control)?;
    while is_running && ticket.has(place, "seen")?.is_some() {
        if began.elapsed() > patience || control.is_stopped() {
            ticket.remove(place, &["seen", "left"])?;
            return Err(Error::transient("the job did not catch up in time: raise --wait"));
        }
        control.sleep(LOOK_EVERY);
    }
    let has_ended = ticket.has(place, "left")?.is_some();
    ticket.remove(place, &["ping", "left"])?;
    Ok(is_running && !has_ended)
}
