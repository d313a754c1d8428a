//! Closes connections whose locks keep another statement waiting. A connector can't, since it runs only when called.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_contract::{Error, Result};

use super::connection::{Connection, Interrupter};
use crate::Waiter;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// A probe of many tables takes only a small part of the server's time.
const REST_PER_PROBE: u32 = 20;
/// Most pages of rows take less than this.
const TURN: Duration = Duration::from_millis(300);

type Shared = Mutex<Connection>;

struct Holder {
    connection: Weak<Shared>,
    interrupter: Interrupter,
}

/// The watch ends when the watcher is dropped, or has closed the holders.
pub(super) fn start(watcher: &Arc<Shared>, probe: String, holders: &[Arc<Shared>]) -> Result<()> {
    let watcher = Arc::downgrade(watcher);
    let holder =
        |own: &Arc<Shared>| Ok(Holder { connection: Arc::downgrade(own), interrupter: own.lock().interrupter()? });
    let holders = holders.iter().map(holder).collect::<Result<Vec<_>>>()?;
    let watch = move || {
        if let Some(cause) = await_failure(&watcher, &probe) {
            close(holders, &cause);
        }
    };
    std::thread::Builder::new().name("lock-watch".into()).spawn(watch).map(drop).map_err(Error::internal)
}

fn await_failure(watcher: &Weak<Shared>, probe: &str) -> Option<Error> {
    let mut rest = SHORTEST_REST;
    loop {
        std::thread::sleep(rest);
        let began = Instant::now();
        if let Err(failure) = watcher.upgrade()?.lock().run(&mut Waiter::default(), probe.to_owned()) {
            let cause = Error::from(failure.error);
            return Some(Error::transient(format!("Weir has closed its snapshot to give up its locks: {cause}")));
        }
        rest = (began.elapsed() * REST_PER_PROBE).clamp(SHORTEST_REST, LONGEST_REST);
    }
}

/// One holder may be amid a query that waits behind the locks of another, so each gets only a turn.
fn close(mut holders: Vec<Holder>, cause: &Error) {
    while !holders.is_empty() {
        holders.retain(|holder| !holder.try_close(cause));
    }
}

impl Holder {
    fn try_close(&self, cause: &Error) -> bool {
        let Some(shared) = self.connection.upgrade() else { return true };
        let Some(mut connection) = shared.try_lock_for(TURN) else {
            self.interrupter.interrupt();
            return false;
        };
        connection.close(cause.clone());
        true
    }
}
