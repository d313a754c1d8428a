//! Closes connections whose locks keep another statement waiting. A connector can't, since it runs only when called.

use std::sync::Weak;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_contract::{Error, Result};

use super::connection::Connection;
use crate::Waiter;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// A probe of many tables takes only a small part of the server's time.
const REST_PER_PROBE: u32 = 20;
const TURN: Duration = Duration::from_millis(20);

type Shared = Weak<Mutex<Connection>>;

/// The watch ends when the watcher is dropped, or has closed the holders.
pub(super) fn start(watcher: Shared, probe: String, holders: Vec<Shared>) -> Result<()> {
    let watch = move || {
        if let Some(cause) = await_failure(&watcher, &probe) {
            close(holders, &cause);
        }
    };
    std::thread::Builder::new().name("lock-watch".into()).spawn(watch).map(drop).map_err(Error::internal)
}

fn await_failure(watcher: &Shared, probe: &str) -> Option<Error> {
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
fn close(mut holders: Vec<Shared>, cause: &Error) {
    while !holders.is_empty() {
        holders.retain(|holder| {
            let Some(holder) = holder.upgrade() else { return false };
            let Some(mut connection) = holder.try_lock_for(TURN) else { return true };
            connection.close(cause.clone());
            false
        });
    }
}
