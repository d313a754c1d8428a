//! Writes the record of this process, from its start to its end. No row depends on that, so a failure only warns.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use weir_contract::Result;
use weir_engine::Control;
use weir_engine::graph::without_keys;
use weir_engine::job::{NotifyEvent, NotifySettings, Reporting};
use weir_engine::metrics::summary::Summary;
use weir_engine::metrics::telemetry::Phase;
use weir_engine::runtime::workers::Worker;
use weir_engine::state::checkpoint::TablePhase;

use crate::files::{LATEST, LOGS};
use crate::history::History;
use crate::log::{KeptLog, LONGEST_MESSAGE};
use crate::process::{Process, host_name};
use crate::record::{Details, MOST_TABLES, Record, State, TableRows, VERSION, public_parameters};
use crate::run::{self, Run};
use crate::{notify, shortened};

const TICK: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(10);
/// By then, a process that was killed on another machine just before this one started has missed its heartbeats.
const SECOND_UPKEEP: Duration = Duration::from_secs(35);

/// What the command line says of a run.
pub struct Start {
    pub started_at: Timestamp,
    pub run_id: Option<String>,
    pub scheduled: Option<String>,
    pub parameters: BTreeMap<String, String>,
    pub worker: Worker,
    /// Where the live page listens.
    pub page: Option<SocketAddr>,
    pub log: &'static KeptLog,
}

struct Recording {
    /// The record as it is before the job has done anything.
    start: Record,
    history: Option<History>,
    retention: Option<Duration>,
    notify: Option<NotifySettings>,
    control: Arc<Control>,
    log: &'static KeptLog,
    has_ended: Mutex<bool>,
    ended: Condvar,
    has_warned: AtomicBool,
}

pub struct Recorder {
    recording: Arc<Recording>,
    heartbeat: JoinHandle<Vec<JoinHandle<()>>>,
}

fn page_url(address: SocketAddr, host: &str) -> String {
    if !address.ip().is_unspecified() {
        return format!("http://{address}/");
    }
    // A pod's name is known to no DNS, so `host k8s` tells it its address.
    match std::env::var("POD_IP").ok().and_then(|address| address.parse().ok()) {
        Some(own) => format!("http://{}/", SocketAddr::new(own, address.port())),
        None => format!("http://{host}:{}/", address.port()),
    }
}

fn public_error(error: &str) -> String {
    shortened(&without_keys(error), LONGEST_MESSAGE)
}

impl Recording {
    /// Returns false if the run has ended.
    fn sleep(&self, duration: Duration) -> bool {
        let mut has_ended = self.has_ended.lock();
        self.ended.wait_while_for(&mut has_ended, |has_ended| !*has_ended, duration);
        !*has_ended
    }

    fn in_history<T>(&self, work: impl FnOnce(&History) -> Result<T>) -> Option<T> {
        match work(self.history.as_ref()?) {
            Ok(value) => Some(value),
            Err(error) => {
                if !self.has_warned.swap(true, Ordering::Relaxed) {
                    tracing::warn!("can't keep the history of this run: {error}");
                }
                None
            }
        }
    }

    fn webhook_for(&self, event: NotifyEvent) -> Option<&NotifySettings> {
        self.notify.as_ref().filter(|settings| settings.tells(event))
    }

    fn observe(&self) -> (Record, Vec<TableRows>) {
        let figures = self.control.figures();
        let committed = self.control.telemetry.committed_rows.sum();
        let mut tables = Vec::from_iter(committed.tables.iter().map(|(label, totals)| TableRows {
            source: label.0.clone(),
            name: label.1.clone(),
            copied: figures.tables.get(label).is_some_and(|table| table.phase == TablePhase::Copied),
            totals: *totals,
        }));
        tables.sort_by_key(|table| table.totals.rows_rejected == 0);
        tables.truncate(MOST_TABLES);
        let state = match figures.phase {
            Phase::Retrying => State::Retrying,
            _ if self.control.is_paused() => State::Paused,
            _ => State::Running,
        };
        let record = Record {
            state,
            heartbeat_at: crate::now(),
            error: figures.fault.as_deref().map(public_error),
            totals: committed.totals,
            lag_seconds: figures.stages.values().filter_map(|stage| stage.lag).max().map(|micros| micros as f64 / 1e6),
            retries: figures.retries,
            table_count: figures.tables.len(),
            ..self.start.clone()
        };
        (record, tables)
    }

    fn store_details(&self, tables: Vec<TableRows>) -> bool {
        let (lines, omitted) = self.log.of_worker(self.start.worker);
        let details = Details { version: VERSION, tables, lines, omitted };
        self.in_history(|history| history.files.write(LOGS, &self.start.id, &details)).is_some()
    }

    fn store(&self, record: &Record) -> bool {
        self.in_history(|history| history.files.write(LATEST, &record.id, record)).is_some()
    }

    /// Returns whether another process is live.
    fn upkeep(&self, history: &History) -> Result<bool> {
        let latest = history.load_latest()?.records;
        if let Some(webhook) = self.webhook_for(NotifyEvent::Failed) {
            for lost in latest.iter().filter(|record| record.state == State::Lost && record.id != self.start.id) {
                if history.files.claim(&lost.id, "lost")? {
                    notify::send(webhook, NotifyEvent::Failed, &Run::of(std::slice::from_ref(lost)));
                }
            }
        }
        history.archive(&latest, &self.start.id)?;
        let live = latest.iter().filter(|record| record.state.is_live() && record.id != self.start.id).count();
        if let Some(retention) = self.retention {
            history.prune(retention, live + 1)?;
        }
        Ok(live > 0)
    }

    fn keep_up(&self) {
        if self.in_history(|history| self.upkeep(history)) == Some(true) && self.sleep(SECOND_UPKEEP) {
            self.in_history(|history| self.upkeep(history));
        }
    }

    /// Returns the threads that it has started for the webhook and the upkeep, since a late heartbeat would make the
    /// run look lost.
    fn beat(self: Arc<Self>) -> Vec<JoinHandle<()>> {
        let mut threads = Vec::new();
        // Without a record of this run, the archiving would leave the job unlisted.
        if self.store(&self.start) {
            let shared = self.clone();
            threads.push(thread::spawn(move || shared.keep_up()));
        }
        let mut stored_state = self.start.state;
        let mut stored_at = Instant::now();
        let mut stored_details = None;
        let mut is_lagging = false;
        while self.sleep(TICK) {
            let (record, tables) = self.observe();
            if let Some(webhook) = self.webhook_for(NotifyEvent::Lagging).cloned()
                && let Some(lag) = record.lag_seconds
            {
                let was_lagging = std::mem::replace(&mut is_lagging, lag > webhook.max_lag().as_secs_f64());
                if is_lagging && !was_lagging {
                    let run = Run::of(std::slice::from_ref(&record));
                    threads.retain(|thread| !thread.is_finished());
                    threads.push(thread::spawn(move || notify::send(&webhook, NotifyEvent::Lagging, &run)));
                }
            }
            if stored_details.is_some() && record.state == stored_state && stored_at.elapsed() < HEARTBEAT {
                continue;
            }
            stored_at = Instant::now();
            stored_state = record.state;
            self.store(&record);
            let details = Some((self.log.count(), tables.clone()));
            if details != stored_details {
                self.store_details(tables);
                stored_details = details;
            }
        }
        threads
    }

    /// The run of all workers, if it is complete and no other worker tells that.
    fn complete_run(&self, history: &History) -> Result<Option<Run>> {
        let runs = run::runs_of(history.load_latest()?.records);
        match runs.into_iter().find(|run| run.has_process(&self.start.id)) {
            Some(run) if run.state == State::Complete && history.files.claim(&run.id, "complete")? => Ok(Some(run)),
            _ => Ok(None),
        }
    }

    fn tell_end(&self, record: &Record) {
        let event = match record.state {
            State::Failed => NotifyEvent::Failed,
            State::Complete => NotifyEvent::Complete,
            _ => return,
        };
        let Some(webhook) = self.webhook_for(event) else { return };
        let own = Some(Run { state: record.state, ..Run::of(std::slice::from_ref(record)) });
        let run = match event {
            NotifyEvent::Complete if record.workers > 1 => {
                self.in_history(|history| self.complete_run(history)).unwrap_or(own)
            }
            _ => own,
        };
        if let Some(run) = run {
            notify::send(webhook, event, &run);
        }
    }
}

impl Recorder {
    pub fn start(reporting: Reporting, start: Start, control: Arc<Control>) -> Self {
        let host = host_name();
        let record = Record {
            version: VERSION,
            id: Record::new_id(start.started_at),
            parameters: public_parameters(&start.parameters, |value| reporting.may_be_secret(value)),
            job: reporting.job,
            run_id: start.run_id,
            scheduled: start.scheduled,
            worker: start.worker.index,
            workers: start.worker.count,
            page: start.page.map(|address| page_url(address, &host)),
            host,
            process: Process::own(),
            started_at: start.started_at,
            heartbeat_at: crate::now(),
            ..Record::default()
        };
        let recording = Arc::new(Recording {
            start: record,
            history: reporting.history.map(History::at),
            retention: reporting.retention,
            notify: reporting.notify,
            control,
            log: start.log,
            has_ended: Mutex::new(false),
            ended: Condvar::new(),
            has_warned: AtomicBool::new(false),
        });
        let shared = recording.clone();
        Self { recording, heartbeat: thread::spawn(move || shared.beat()) }
    }

    /// `outcome` is the last line of the stored log.
    pub fn end(self, summary: &Summary, outcome: &str) {
        let Self { recording, heartbeat } = self;
        let ended_at = crate::now();
        *recording.has_ended.lock() = true;
        recording.ended.notify_all();
        // A heartbeat that is under way must not replace the last record.
        let threads = heartbeat.join().unwrap_or_default();

        let state = match summary {
            Summary { error: Some(_), .. } => State::Failed,
            Summary { complete: true, .. } => State::Complete,
            _ => State::Stopped,
        };
        let (last, tables) = recording.observe();
        let record = Record {
            state,
            heartbeat_at: ended_at,
            ended_at: Some(ended_at),
            error: summary.error.as_deref().map(public_error),
            totals: summary.own,
            retries: summary.retries,
            rejects: summary.rejects.clone(),
            table_count: summary.tables.len(),
            ..last
        };
        recording.log.add("info", outcome, None, None);
        if let Some(error) = &record.error {
            recording.log.add("error", error, None, None);
        }
        // Whoever sees that the run has ended finds its whole log.
        let has_failed_before = recording.has_warned.load(Ordering::Relaxed);
        if recording.store_details(tables.clone()) || !has_failed_before {
            recording.store(&record);
        }
        let stored_lines = recording.log.count();
        for thread in threads {
            let _ = thread.join();
        }
        recording.tell_end(&record);
        // The log is where one finds out why a webhook was not told.
        if recording.log.count() > stored_lines && !recording.has_warned.load(Ordering::Relaxed) {
            recording.store_details(tables);
        }
    }
}
