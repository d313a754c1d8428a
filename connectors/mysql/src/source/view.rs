//! One moment of the database, which every reader sees. The planner opens the transactions, and shares them.

use weir_sdk::{Context, Error, Finding, Result, Table, TableName};

use super::open_session;
use crate::SYSTEM;
use crate::catalog::Shape;
use crate::session::{DENIED, MISSING, Session, quote, quote_table};

const LOCK_TIMEOUT: u16 = 1205;
const DEADLOCK: u16 = 1213;

pub struct View {
    /// The planner's, and then each reader's.
    sessions: Vec<Session>,
}

fn name(fence: u64, slot: u32) -> String {
    format!("view-{fence}-{slot}")
}

/// The base tables that reading these reads.
fn base_tables<'a>(tables: impl IntoIterator<Item = &'a Table>) -> Vec<TableName> {
    let behind =
        |table: &Table| table.native::<Shape>(SYSTEM).map(|shape| shape.reads).filter(|reads| !reads.is_empty());
    let mut names: Vec<_> =
        tables.into_iter().flat_map(|table| behind(table).unwrap_or_else(|| vec![table.name().clone()])).collect();
    names.sort();
    names.dedup();
    names
}

impl View {
    /// `meanwhile` runs while no transaction has written to the tables and not ended.
    pub fn open<'a, T>(
        context: &Context,
        tables: impl IntoIterator<Item = &'a Table>,
        meanwhile: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<(Self, T)> {
        let sessions = (0..=context.parallelism).map(|_| open_session(context)).collect::<Result<Vec<_>>>()?;
        let (locker, names) = (open_session(context)?, base_tables(tables));
        // Unlike FLUSH TABLES WITH READ LOCK, it waits for no query, and stops no write to another table.
        let locks: Vec<_> = names.iter().map(|name| format!("{} READ", quote_table(name))).collect();
        if !locks.is_empty() {
            let statement = format!("SET SESSION lock_wait_timeout = 1; LOCK TABLES {}", locks.join(", "));
            locker.run(&statement).map_err(|failure| match failure.code {
                LOCK_TIMEOUT | DEADLOCK => Error::transient(
                    "an exact copy needs a moment in which no open transaction has written to its tables, and a second passed without one",
                ),
                code if MISSING.contains(&code) => Error::transient(failure.error),
                _ => failure.error,
            })?;
        }
        for session in &sessions {
            session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT; SAVEPOINT unlocked")?;
        }
        let result = meanwhile(&locker)?;
        locker.run("UNLOCK TABLES")?;
        (0..).zip(&sessions[1..]).try_for_each(|(slot, session)| session.share(&name(context.fence, slot)))?;
        Ok((Self { sessions }, result))
    }

    pub fn session(&self) -> &Session {
        &self.sessions[0]
    }

    pub fn attach(context: &Context) -> Result<Session> {
        Session::attach(&name(context.fence, context.slot))
    }

    /// Gives up the locks on the tables that were read, so that an ALTER does not stall the server behind the copy.
    pub fn release(session: &Session) -> Result<()> {
        Ok(session.run("ROLLBACK TO SAVEPOINT unlocked").map(drop)?)
    }
}

pub fn findings(session: &Session, tables: &[Table]) -> Result<Vec<Finding>> {
    let (names, mut findings) = (base_tables(tables), Vec::new());
    for database in names.chunk_by(|a, b| a.database == b.database).map(|names| &names[0].database) {
        // The privilege is tested before the table is looked for.
        let trial = session.run(&format!("LOCK TABLES {}.`_weir_no such table` READ", quote(database)));
        if trial.is_err_and(|failure| failure.code == DENIED[0]) {
            let (database, account) = (quote(database), session.account()?);
            findings.push(Finding::problem(format!(
                "an exact copy needs a privilege: run GRANT LOCK TABLES ON {database}.* TO {account}"
            )));
        }
        let sql =
            "SELECT TABLE_NAME, ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND ENGINE <> 'InnoDB'";
        for row in session.select(sql, &[database])? {
            let name = TableName::new(database, &row[0]);
            findings.extend(names.contains(&name).then(|| {
                Finding::problem(format!("{name} is a {} table, and only InnoDB can be read as of one moment", row[1]))
            }));
        }
    }
    Ok(findings)
}
