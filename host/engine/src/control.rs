//! What the outside may see of a running job, and ask of it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// Since the last fresh start.
    pub rows_read: u64,
    pub work_done: u64,
    /// Zero if the sources give no estimate.
    pub work_total: u64,
}

/// The part of the engine that is at work now.
pub(crate) trait Controlled: Send + Sync {
    fn stop(&self);

    fn progress(&self) -> Option<Progress> {
        None
    }
}

#[derive(Default)]
struct Inner {
    stopped: bool,
    current: Option<Arc<dyn Controlled>>,
}

#[derive(Default)]
pub struct Control {
    inner: Mutex<Inner>,
    changed: Condvar,
}

impl Control {
    /// Asks for a last checkpoint and an end.
    pub fn stop(&self) {
        let mut inner = self.inner.lock();
        inner.stopped = true;
        inner.current.as_ref().inspect(|current| current.stop());
        self.changed.notify_all();
    }

    pub fn is_stopped(&self) -> bool {
        self.inner.lock().stopped
    }

    /// None while no rows flow.
    pub fn progress(&self) -> Option<Progress> {
        self.inner.lock().current.as_ref()?.progress()
    }

    pub(crate) fn attach(&self, current: Arc<dyn Controlled>) {
        let mut inner = self.inner.lock();
        if inner.stopped {
            current.stop();
        }
        inner.current = Some(current);
    }

    /// A stop ends the sleep.
    pub(crate) fn sleep(&self, duration: Duration) {
        self.changed.wait_while_for(&mut self.inner.lock(), |inner| !inner.stopped, duration);
    }
}

/// Before rows flow there is nothing to save, so a stop just ends what the job waits for.
impl Controlled for tokio_util::sync::CancellationToken {
    fn stop(&self) {
        self.cancel();
    }
}
