//! The snapshot that a copy's readers share. A session of the planner's exports it, and each page's query imports it.

use std::time::Duration;

use weir_database::source::snapshot::{Snapshot, longest_idle_time};
use weir_database::source::{OpenSnapshot, SNAPSHOT_LOST};
use weir_sdk::{Context, Error, Result};

use super::config::Options;
use super::open_session;
use super::scan::Scan;
use crate::session::{Session, literal};
use crate::wire::Failure;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// How long a pooler may take to find a second connection.
const LONGEST_QUEUEING: Duration = Duration::from_secs(3);

pub struct SharedSnapshot {
    pub snapshot: Snapshot,
    /// The snapshot ends with it.
    holder: Session,
}

impl SharedSnapshot {
    /// The session whose transaction has the snapshot.
    pub fn holder(&mut self) -> &mut Session {
        &mut self.holder
    }

    /// None if `other` can't use it, as when it leads to another server, or a pooler has but one connection.
    /// With an `earlier` snapshot it is that one again, or None if that has ended.
    pub fn open(
        options: &Options,
        context: &Context,
        other: &mut Session,
        earlier: Option<&Snapshot>,
    ) -> Result<Option<Self>> {
        let max_age = options.max_snapshot_age();
        let mut holder = open_session(options, context)?;
        let idle = max_age.map_or(0, |age| longest_idle_time(age).as_millis());
        let beginning = earlier.map_or(vec![BEGIN.to_owned()], |earlier| import(earlier).to_vec());
        holder.send_preamble(&beginning, &[format!("SET LOCAL idle_in_transaction_session_timeout = {idle}")])?;
        let id = match holder.select_one("SELECT pg_export_snapshot()", &[]) {
            Err(_) if earlier.is_some() => return Ok(None),
            exported => exported?.unwrap_or_default(),
        };
        let snapshot = Snapshot::new(id, context, max_age);
        other.send_preamble(&import(&snapshot), &[])?;
        other.commit_with_next_query();
        other.begin_query("SELECT", &[""; 0], &[])?;
        other.request(None)?;
        let is_queued = other.is_pooled() && !other.answers_within(LONGEST_QUEUEING)?;
        if is_queued {
            holder.run("ROLLBACK")?;
        }
        match other.fetch(|_| Ok(()), |_| Ok(true)) {
            Err(failure) if failure.is_in_preamble => Ok(other.run("ROLLBACK").map(|()| None)?),
            imported => Ok(imported.map(|_| (!is_queued).then_some(Self { snapshot, holder }))?),
        }
    }
}

impl OpenSnapshot for SharedSnapshot {
    fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    fn is_one_moment(&self) -> bool {
        true
    }
}

fn import(snapshot: &Snapshot) -> [String; 2] {
    [BEGIN.to_owned(), format!("SET TRANSACTION SNAPSHOT {}", literal(&snapshot.id))]
}

/// Puts the session's next query under the snapshot. If that can no longer show the table, the preamble fails.
pub fn enter(session: &mut Session, snapshot: &Snapshot, scan: &Scan) -> Result<()> {
    // A table that was truncated, rewritten or replaced since would seem empty.
    let same = "SELECT count(*) FROM pg_class WHERE oid = id AND relfilenode IN (0, pg_relation_filenode(id))";
    let check = format!("{} SELECT FROM tree WHERE 1 / ({same}) = 0", scan.tree()?);
    session.send_preamble(&import(snapshot), &[format!("SELECT FROM {} LIMIT 0", scan.relation), check])?;
    session.commit_with_next_query();
    Ok(())
}

/// The error of a query that may have followed [`enter`]. If the snapshot was at fault, the session can go on.
pub fn explain(session: &mut Session, snapshot: Option<&Snapshot>, failure: Failure) -> Error {
    if snapshot.is_some() && session.run("ROLLBACK").is_ok() && failure.is_in_preamble {
        return Error::transient("the copy's snapshot has ended, or the table was rewritten since")
            .with_code(SNAPSHOT_LOST);
    }
    failure.error
}
