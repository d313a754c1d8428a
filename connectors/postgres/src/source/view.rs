//! The snapshot that a copy's readers share. A session of the planner's exports it, and each page's query imports it.

use std::time::Duration;

use weir_database::snapshot::{Snapshot, longest_idle_time};
use weir_sdk::{Context, Result};

use super::config::Options;
use super::open_session;
use super::scan::Scan;
use crate::session::{Session, literal};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// How long a pooler may take to find a second connection.
const LONGEST_QUEUEING: Duration = Duration::from_secs(3);

pub struct View {
    pub snapshot: Snapshot,
    /// The snapshot ends with it.
    _holder: Session,
}

impl View {
    /// None if `other` can't use it, as when it leads to another server, or a pooler has but one connection.
    pub fn open(options: &Options, context: &Context, other: &mut Session) -> Result<Option<Self>> {
        let max_age = weir_database::snapshot::max_age(options.max_snapshot_age)?;
        let mut holder = open_session(options, context)?;
        let idle = longest_idle_time(max_age).as_millis();
        holder
            .send_preamble(&[BEGIN.to_owned()], &[format!("SET LOCAL idle_in_transaction_session_timeout = {idle}")])?;
        let id = holder.select_one("SELECT pg_export_snapshot()", &[])?.unwrap_or_default();
        let snapshot = Snapshot::new(id, context, Some(max_age));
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
            imported => Ok(imported.map(|_| (!is_queued).then_some(Self { snapshot, _holder: holder }))?),
        }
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
