//! Holds writes back for a moment, without harm to the application.
//!
//! One `LOCK TABLES` of several tables deadlocks with transactions that write to two of them, and the server then
//! rolls those back. A global read lock does not, but behind a long query it stalls the server even after its
//! timeout. So that is taken only when no long query runs, and otherwise each table is locked by a session of its own.

use std::time::Duration;

use weir_sdk::mysql::Failure;
use weir_sdk::{Context, Error, Finding, Result, TableName, system};

use crate::session::{DENIED, MISSING, Session, quote, quote_table};
use crate::source::open_session;

pub const LOCK_TIMEOUT: u16 = 1205;
/// Hosted servers refuse the global lock as a wrong login.
const REFUSED: u16 = 1045;
const MOST_SESSIONS: usize = 32;
const LONGEST_HOLD_MICROS: i64 = 1_000_000;
pub const TIMEOUT: &str = "SET SESSION lock_wait_timeout = 1";

/// Dropping it unlocks.
pub struct Lock(Vec<Session>);

fn busy() -> Error {
    Error::transient(
        "an exact copy needs a moment in which writes can be held back, and an open transaction or a long query is in the way",
    )
}

fn explain(failure: Failure) -> Error {
    match failure.code {
        LOCK_TIMEOUT => busy(),
        code if MISSING.contains(&code) => Error::transient(failure.error),
        _ => failure.error,
    }
}

fn may_lock_all(session: &Session) -> Result<bool> {
    session.has_global_privileges(&["RELOAD", "PROCESS"])
}

/// Whether every query that runs now ends within a moment.
fn is_calm(session: &Session) -> Result<bool> {
    let sql = "SELECT ID, INFO FROM information_schema.PROCESSLIST WHERE COMMAND IN ('Query', 'Execute') AND INFO <> '' AND ID <> CONNECTION_ID()";
    let mut running = session.show(sql)?;
    for _ in 0..10 {
        if running.is_empty() {
            break;
        }
        system::sleep(Duration::from_millis(5))?;
        let still = session.show(sql)?;
        running.retain(|query| still.contains(query));
    }
    Ok(running.is_empty())
}

impl Lock {
    pub fn take(context: &Context, tables: &[TableName]) -> Result<Self> {
        let mut sessions = vec![open_session(context)?];
        let first = &sessions[0];
        let is_few = tables.len() <= MOST_SESSIONS;
        if tables.len() > 1 && may_lock_all(first)? && is_calm(first)? {
            match first.run(&format!("{TIMEOUT}; FLUSH TABLES WITH READ LOCK")) {
                Err(failure) if is_few && (failure.code == REFUSED || DENIED.contains(&failure.code)) => {}
                other => return other.map(|_| Self(sessions)).map_err(explain),
            }
        }
        if !is_few {
            return Err(busy());
        }
        (1..tables.len()).try_for_each(|_| open_session(context).map(|session| sessions.push(session)))?;
        let began = system::now();
        for (session, table) in sessions.iter().zip(tables) {
            if system::now() - began >= LONGEST_HOLD_MICROS {
                return Err(busy());
            }
            session.run(&format!("{TIMEOUT}; LOCK TABLES {} READ", quote_table(table))).map_err(explain)?;
        }
        Ok(Self(sessions))
    }

    pub fn session(&self) -> &Session {
        &self.0[0]
    }

    /// Fails if a lock was lost meanwhile.
    pub fn release(self) -> Result<()> {
        self.0.iter().try_for_each(|session| Ok(session.run("UNLOCK TABLES").map(drop)?))
    }

    pub fn findings(session: &Session, tables: &[TableName]) -> Result<Vec<Finding>> {
        let mut lacks = Vec::new();
        if tables.len() > MOST_SESSIONS {
            if !may_lock_all(session)? {
                lacks.push("RELOAD, PROCESS ON *.*".to_owned());
            }
        } else {
            for database in tables.chunk_by(|a, b| a.database == b.database).map(|names| quote(&names[0].database)) {
                // The privilege is tested before the table is looked for.
                let trial = session.run(&format!("LOCK TABLES {database}.`_weir_no such table` READ"));
                if trial.is_err_and(|failure| failure.code == DENIED[0]) {
                    lacks.push(format!("LOCK TABLES ON {database}.*"));
                }
            }
        }
        let account = session.account()?;
        Ok(lacks
            .iter()
            .map(|grant| Finding::problem(format!("an exact copy needs a privilege: run GRANT {grant} TO {account}")))
            .collect())
    }
}
