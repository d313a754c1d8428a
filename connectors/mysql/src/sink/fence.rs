//! The table that shuts out earlier processes, and records which epoch each writer has committed.

use weir_database::landing::StateTable;
use weir_sdk::sink::{PROGRESS_SLOT, Target};
use weir_sdk::{Context, Error, Result, TableName, system};

use super::config::Options;
use crate::OWN_PREFIX;
use crate::session::{
    DENIED, Session, UNKNOWN_DATABASE, UNKNOWN_TABLE, hex, pack, quote_table, short_hash, url_database,
};

const VERSION: u32 = 1;
/// The row that holds the fence. The others hold epochs.
const FENCE_SLOT: i32 = -1;
/// The row that holds the number of the last checkpoint which counts on rows here.
const MARK_SLOT: i32 = -2;
/// The committer's, and two for each writer.
const MOST_SESSIONS: u32 = 1 + 2 * 256;
const NO_SUCH_SESSION: u16 = 1094;
const OUT_OF_RANGE: u16 = 1690;

pub struct Fence {
    pub table: TableName,
    /// Names this sink of this job.
    sink: String,
    run: String,
    number: u64,
    /// What this process has last put in the row of the mark.
    progress: u64,
    /// The job runs without the table. Only the checkpoint and the sessions' locks then shut out an earlier process.
    pub is_absent: bool,
}

pub fn lock_name(sink: &str, seat: u32) -> String {
    format!("weir-{sink}-{seat}")
}

fn fenced() -> Error {
    Error::fenced("another process has taken over this job in the target, so this one stops")
}

impl Fence {
    pub fn new(options: &Options, context: &Context) -> Self {
        let table =
            TableName::new(options.state_database(url_database(context).as_deref()), format!("{OWN_PREFIX}state"));
        Self {
            table,
            sink: format!("{}-{}", context.owner, short_hash(&context.stage)),
            run: context.run.clone(),
            number: context.fence,
            progress: 0,
            is_absent: false,
        }
    }

    /// Finds out whether the job must do without the table.
    pub fn look(&mut self, session: &Session, options: &Options) {
        if options.state_table == StateTable::Optional {
            let code = |statement: &str| session.describe(statement).err().map(|failure| failure.code);
            let is_denied = |code: Option<u16>| code.is_some_and(|code| DENIED.contains(&code));
            let recorded = code(&self.record_statement(0, 0));
            self.is_absent = is_denied(recorded) || (recorded.is_some() && is_denied(code(&self.create_statement())));
        }
    }

    pub fn create_statement(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (sink varbinary(64) NOT NULL, slot int NOT NULL, version int NOT NULL, \
             run varbinary(64) NOT NULL, number bigint unsigned NOT NULL, PRIMARY KEY (sink, slot)) \
             ENGINE=InnoDB COMMENT='Weir''s fences and commit markers'",
            quote_table(&self.table)
        )
    }

    /// It never lowers a number, so a process that woke late changes nothing.
    pub fn record_statement(&self, slot: i32, number: u64) -> String {
        format!(
            "INSERT INTO {} (sink, slot, version, run, number) VALUES (?, {slot}, {VERSION}, ?, {number}) \
             ON DUPLICATE KEY UPDATE run = IF(number < {number}, ?, run), number = GREATEST(number, {number})",
            quote_table(&self.table)
        )
    }

    fn record(&self, session: &Session, slot: i32, number: u64) -> Result<()> {
        if self.is_absent {
            return Ok(());
        }
        Ok(session
            .execute(&self.record_statement(slot, number), &pack(&[&self.sink, &self.run, &self.run]))
            .map(drop)?)
    }

    /// Says that this job writes to the table. Each writer has its own row, since it may stay locked until the checkpoint.
    pub fn claim_statement<O>(&self, table: &TableName, target: &Target<O>, slot: u32) -> Option<String> {
        let name = weir_database::claims::name(table, target, &self.sink);
        (!self.is_absent).then(|| {
            format!(
                "INSERT INTO {} (sink, slot, version, run, number) VALUES (x'{}', {slot}, {VERSION}, '', 1) \
                 ON DUPLICATE KEY UPDATE number = 1",
                quote_table(&self.table),
                hex(name.as_bytes())
            )
        })
    }

    /// Takes a named lock, by which a successor finds the session and ends it.
    pub fn enroll(&self, session: &Session, seat: u32) -> Result<()> {
        if session.select_one("SELECT GET_LOCK(?, 5)", &[&lock_name(&self.sink, seat)])?.as_deref() != Some("1") {
            self.check(session)?;
            return Err(Error::transient("a session of an earlier process is still rolling back"));
        }
        Ok(())
    }

    /// Ends the sessions of earlier processes, and shuts out their new ones. Returns each slot's epoch.
    pub fn raise(&self, session: &Session, create_database: impl Fn(&str) -> Result<()>) -> Result<Vec<(u32, u64)>> {
        if self.is_absent {
            self.end_earlier_sessions(session)?;
            return self.enroll(session, 0).map(|()| Vec::new());
        }
        let rows = format!("SELECT slot, number, run, version FROM {} WHERE sink = ?", quote_table(&self.table));
        match session.select(&rows, &[&self.sink]) {
            Err(failure) if [UNKNOWN_TABLE, UNKNOWN_DATABASE].contains(&failure.code) => {
                create_database(&self.table.database)?;
                session.run(&self.create_statement())?;
            }
            Ok(rows) if rows.iter().any(|row| row[3].parse().is_ok_and(|version: u32| version > VERSION)) => {
                return Err(Error::config(format!("{} was written by a newer Weir: use that one again", self.table)));
            }
            Ok(rows) if rows.is_empty() => {}
            other => other.map_err(Error::from).and_then(|_| self.end_earlier_sessions(session))?,
        }
        self.enroll(session, 0)?;
        self.record(session, FENCE_SLOT, self.number)?;
        self.check(session)?;
        let markers = session.select(&rows, &[&self.sink])?.into_iter().filter(|row| row[2] == self.run);
        let mut markers = Vec::from_iter(markers.filter_map(|row| row[0].parse().ok().zip(row[1].parse().ok())));
        markers.push((PROGRESS_SLOT, self.stored_progress(session)?));
        Ok(markers)
    }

    fn stored_progress(&self, session: &Session) -> Result<u64> {
        let table = quote_table(&self.table);
        let sql = format!("SELECT number FROM {table} WHERE sink = ? AND run = ? AND slot = {MARK_SLOT}");
        let number = session.select_one(&sql, &[&self.sink, &self.run])?;
        number.map_or(Ok(0), |number| number.parse().map_err(Error::internal))
    }

    pub fn mark_progress(&mut self, session: &Session, number: u64) -> Result<()> {
        self.check(session)?;
        if !self.is_absent && self.stored_progress(session)? < self.progress {
            return Err(weir_database::set_back());
        }
        self.progress = number;
        self.record(session, MARK_SLOT, number)
    }

    fn end_earlier_sessions(&self, session: &Session) -> Result<()> {
        let names: Vec<_> = (0..MOST_SESSIONS).map(|seat| lock_name(&self.sink, seat)).collect();
        let sql = format!("SELECT {}", vec!["IS_USED_LOCK(?)"; names.len()].join(", "));
        let holders = session.select(&sql, &Vec::from_iter(names.iter().map(String::as_str)))?.concat();
        // Checked after the listing, so none of these sessions is a successor's.
        system::ensure_owner()?;
        for id in holders.iter().filter_map(|id| id.parse::<u64>().ok()) {
            session
                .run(&format!("KILL {id}"))
                .map(drop)
                .or_else(|failure| if failure.code == NO_SUCH_SESSION { Ok(()) } else { Err(failure) })?;
        }
        Ok(())
    }

    /// In a transaction, the shared lock keeps a successor waiting until the transaction ends.
    pub fn check(&self, session: &Session) -> Result<()> {
        if self.is_absent {
            return system::ensure_owner();
        }
        let sql = format!(
            "SELECT number FROM {} WHERE sink = ? AND slot = {FENCE_SLOT} LOCK IN SHARE MODE",
            quote_table(&self.table)
        );
        match session.select_one(&sql, &[&self.sink])?.and_then(|number| number.parse::<u64>().ok()) {
            Some(number) if number == self.number => Ok(()),
            Some(number) if number > self.number => Err(fenced()),
            _ => Err(Error::data(format!(
                "this job's row in {} was removed or set back, so the target may have lost rows",
                self.table
            ))),
        }
    }

    /// Checks the fence and commits, in one round trip. Without this process's number, the subtraction fails first.
    pub fn commit(&self, session: &Session) -> Result<()> {
        if self.is_absent {
            return Ok(session.run("COMMIT").map(drop)?);
        }
        let sql = format!(
            "SELECT CAST(COUNT(*) AS UNSIGNED) - 1 FROM {} WHERE sink = x'{}' AND slot = {FENCE_SLOT} AND number = {} \
             LOCK IN SHARE MODE; COMMIT",
            quote_table(&self.table),
            hex(self.sink.as_bytes()),
            self.number
        );
        match session.run(&sql) {
            Err(failure) if failure.code == OUT_OF_RANGE => self.check(session).and(Err(failure.error)),
            committed => Ok(committed.map(drop)?),
        }
    }

    pub fn mark(&self, session: &Session, slot: u32, epoch: u64) -> Result<()> {
        self.record(session, slot as i32, epoch)
    }
}
