use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use weir_contract::{Error, Result};

/// Blocks a thread on I/O, until the attempt is cancelled or the current call runs out of time.
#[derive(Clone, Default)]
pub struct Waiter {
    cancel: CancellationToken,
    deadline: Option<Instant>,
    /// Until then, time spent waiting does not count against the deadline.
    patience: Option<Instant>,
    /// The wait in which the call ran out of time. The connector is stopped before it can pass that on.
    pub overdue: Option<Error>,
}

impl Waiter {
    pub fn new(cancel: CancellationToken) -> Self {
        Self { cancel, ..Self::default() }
    }

    pub fn begin_call(&mut self, timeout: Duration, patience: Option<Duration>) {
        let now = Instant::now();
        self.deadline = Some(now + timeout);
        self.patience = patience.map(|patience| now + patience);
        self.overdue = None;
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// A sleep waits for no server, so it always counts.
    pub(crate) fn sleep(&mut self, span: Duration) -> Result<()> {
        if self.time_left().is_some_and(|left| span > left) {
            return Err(Error::internal("the connector would sleep for longer than limits.call_timeout"));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(Error::internal)?;
        runtime.block_on(async { self.cancel.run_until_cancelled(tokio::time::sleep(span)).await }).ok_or_else(given_up)
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// For I/O that is done in short steps.
    pub(crate) fn check(&mut self) -> Result<()> {
        match () {
            () if self.is_cancelled() => Err(given_up()),
            () if self.is_late() => Err(self.overdue.insert(late()).clone()),
            () => Ok(()),
        }
    }

    pub(crate) fn wait<T>(&mut self, runtime: &Runtime, work: impl Future<Output = T>) -> Result<T> {
        let cancel = self.cancel.clone();
        let deadline = self.patience.or(self.deadline);
        let overdue = if self.patience.is_some() { out_of_patience } else { late };
        let timeout = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => std::future::pending().await,
            }
        };
        let guarded = async {
            tokio::select! {
                biased;
                () = cancel.cancelled() => Err(given_up()),
                result = work => Ok(result),
                () = timeout => Err(overdue()),
            }
        };
        self.block(|| runtime.block_on(guarded)).inspect_err(|error| self.overdue = Some(error.clone()))
    }

    /// Runs I/O that can't be interrupted.
    pub(crate) fn block<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        if let Some(deadline) = self.deadline.as_mut()
            && self.patience.is_some_and(|patience| start < patience)
        {
            *deadline += start.elapsed();
        }
        result
    }
}

fn given_up() -> Error {
    Error::transient("the attempt was given up")
}

fn late() -> Error {
    Error::transient("the server did not answer within limits.call_timeout")
}

fn out_of_patience() -> Error {
    Error::transient("the server did not answer within limits.server_timeout")
}
