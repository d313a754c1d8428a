//! One moment of the database, which every reader sees. The planner opens the transactions, and shares them.

mod lock;

use std::collections::BTreeMap;

use lock::Lock;
use weir_sdk::{Context, Finding, Result, Table, TableName};

use super::open_session;
use crate::SYSTEM;
use crate::catalog::Shape;
use crate::session::Session;

pub struct View {
    /// The planner's, and then each reader's.
    sessions: Vec<Session>,
}

fn name(fence: u64, slot: u32) -> String {
    format!("view-{fence}-{slot}")
}

/// The base tables that reading these reads, with their engines. A view whose text is hidden stands for its tables.
fn base_tables<'a>(session: &Session, tables: impl IntoIterator<Item = &'a Table>) -> Result<Vec<(TableName, String)>> {
    let (mut engines, mut found) = (BTreeMap::<String, BTreeMap<String, String>>::new(), BTreeMap::new());
    for table in tables {
        let reads = table.native::<Shape>(SYSTEM).map(|shape| shape.reads).filter(|reads| !reads.is_empty());
        let mut own = Vec::new();
        for name in reads.unwrap_or_else(|| vec![table.name().clone()]) {
            if !engines.contains_key(&name.database) {
                let rows = session.select(
                    "SELECT TABLE_NAME, ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = ?",
                    &[&name.database],
                )?;
                engines.insert(
                    name.database.clone(),
                    rows.into_iter().map(|row| (row[0].clone(), row[1].clone())).collect(),
                );
            }
            own.extend(engines[&name.database].get(&name.table).map(|engine| (name.clone(), engine.clone())));
        }
        let has_base = own.iter().any(|(_, engine)| !engine.is_empty());
        found.extend(own.into_iter().filter(|(_, engine)| !(has_base && engine.is_empty())));
    }
    Ok(found.into_iter().collect())
}

impl View {
    /// `meanwhile` runs while no change to the tables can commit.
    pub fn open<'a, T>(
        context: &Context,
        tables: impl IntoIterator<Item = &'a Table>,
        meanwhile: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<(Self, T)> {
        let sessions = (0..=context.parallelism).map(|_| open_session(context)).collect::<Result<Vec<_>>>()?;
        let (names, _): (Vec<_>, Vec<_>) = base_tables(&sessions[0], tables)?.into_iter().unzip();
        let lock = Lock::take(context, &names)?;
        for session in &sessions {
            session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT; SAVEPOINT unlocked")?;
        }
        let result = meanwhile(lock.session())?;
        lock.release()?;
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
    let (names, engines): (Vec<_>, Vec<_>) = base_tables(session, tables)?.into_iter().unzip();
    let others = names.iter().zip(&engines).filter(|(_, engine)| !["InnoDB", ""].contains(&engine.as_str()));
    let problem = |(name, engine)| {
        Finding::problem(format!("{name} is a {engine} table, and only InnoDB can be read as of one moment"))
    };
    Ok(Lock::findings(session, &names)?.into_iter().chain(others.map(problem)).collect())
}
