//! The table that shuts out earlier processes, and records what has been committed.

use std::collections::BTreeMap;

use twox_hash::XxHash64;
use weir_database::OWN_PREFIX;
use weir_database::landing::StateTable;
use weir_sdk::sink::{PROGRESS_SLOT, Target};
use weir_sdk::{Context, Error, Result, TableName};

use super::committer::denial;
use super::config::Options;
use crate::session::{Reply, Session, check_name, literal, quote_table};
use crate::settings::Purpose;

const VERSION: u32 = 1;
pub const PRIVILEGES: [&str; 3] = ["SELECT", "INSERT", "UPDATE"];

/// A row of the table.
#[derive(Clone, Copy)]
pub enum Slot {
    Fence,
    /// It holds the writer's last epoch.
    Writer(u32),
    /// It holds the number of the table's last change.
    Table(u32),
    /// It holds the number of the last checkpoint that counts on rows here.
    Progress,
}

impl Slot {
    fn number(self) -> i64 {
        match self {
            Self::Fence => -1,
            Self::Writer(slot) => slot.into(),
            Self::Progress => PROGRESS_SLOT.into(),
            Self::Table(id) => -2 - i64::from(id),
        }
    }
}

pub struct Fence {
    pub table: TableName,
    /// Names this sink of this job.
    pub sink: String,
    run: String,
    number: u64,
    /// What this process has last put in [`Slot::Progress`].
    progress: u64,
    /// The job runs without the table. Only the checkpoint and the sessions' names then shut out an earlier process.
    pub is_absent: bool,
}

impl Fence {
    /// The session's name tells a successor whose it is.
    pub fn connect(options: &Options, context: &Context) -> Result<(Session, Self)> {
        let sink = format!("{}-{:016x}", context.owner, XxHash64::oneshot(0, context.stage.as_bytes()));
        let name = if context.is_onlooker() { "weir".into() } else { format!("weir {sink} {}", context.fence) };
        let mut session =
            Session::open(context, options.security, options.search_path.as_deref(), &name, Purpose::Writing)?;
        let schema = options.state_schema().map_or_else(|| session.default_schema(), Ok)?;
        let table = check_name(&schema).map(|()| TableName::new(schema, format!("{OWN_PREFIX}state")))?;
        let is_absent =
            options.state_table == StateTable::Optional && denial(&mut session, &table, &PRIVILEGES)?.is_some();
        if is_absent && !context.is_onlooker() {
            weir_sdk::system::ensure_owner()?;
        }
        Ok((session, Self { table, sink, run: context.run.clone(), number: context.fence, progress: 0, is_absent }))
    }

    pub fn create_statement(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (sink text, slot bigint, version int NOT NULL, run text NOT NULL, number bigint NOT NULL, \
             PRIMARY KEY (sink, slot))",
            quote_table(&self.table)
        )
    }

    /// Only the fence's number must grow from one run to the next, and only its holder writes the others.
    pub fn record(&self, session: &mut Session, slot: Slot, number: u64) -> Result<()> {
        if self.is_absent {
            return Ok(());
        }
        Ok(session.run(&format!(
            "INSERT INTO {} AS old VALUES ({}, {}, {VERSION}, {}, {number}) ON CONFLICT (sink, slot) \
             DO UPDATE SET run = excluded.run, number = excluded.number WHERE old.slot <> -1 OR old.number < excluded.number",
            quote_table(&self.table),
            literal(&self.sink),
            slot.number(),
            literal(&self.run),
        ))?)
    }

    /// Says that this job writes to the table. Each writer has its own row, since it may stay locked until the checkpoint.
    pub fn claim_statement<O>(&self, table: &TableName, target: &Target<O>, slot: u32) -> Option<String> {
        let name = literal(&weir_database::claims::name(table, target, &self.sink));
        let state = quote_table(&self.table);
        (!self.is_absent).then(|| {
            format!("INSERT INTO {state} VALUES ({name}, {slot}, {VERSION}, '', 1) ON CONFLICT (sink, slot) DO UPDATE SET number = 1")
        })
    }

    /// What this run has recorded there.
    pub fn recorded(&self, session: &mut Session, slot: Slot) -> Result<Option<u64>> {
        if self.is_absent {
            return Ok(None);
        }
        let sql = format!(
            "SELECT number FROM {} WHERE sink = $1 AND run = $2 AND slot = {}",
            quote_table(&self.table),
            slot.number()
        );
        Ok(session.select_one(&sql, &[&self.sink, &self.run])?.and_then(|number| number.parse().ok()))
    }

    fn end_earlier_sessions(&self, session: &mut Session) -> Result<()> {
        session.select_any(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND \
             CASE WHEN application_name ~ ('^weir ' || $1::text || ' [0-9]+$') \
             THEN split_part(application_name, ' ', 3)::numeric < $2::numeric END",
            &[&self.sink, &self.number.to_string()],
        )?;
        Ok(())
    }

    /// Ends the sessions of earlier processes, and shuts out their new ones. Returns each writer's epoch.
    pub fn raise(&self, session: &mut Session) -> Result<Vec<(u32, u64)>> {
        if self.is_absent {
            return self.end_earlier_sessions(session).map(|()| Vec::new());
        }
        let table = quote_table(&self.table);
        let newer = format!("SELECT 1 FROM {table} WHERE sink = $1 AND version > {VERSION}");
        if session.select_one(&newer, &[&self.sink])?.is_some() {
            return Err(Error::config(format!("a newer Weir has written {}: use that one again", self.table)));
        }
        // A frozen process may hold the row's lock, and may take it again before this one does.
        loop {
            self.end_earlier_sessions(session)?;
            let lock = format!("SELECT FROM {table} WHERE sink = {} AND slot = -1 FOR UPDATE", literal(&self.sink));
            match session.run(&format!("BEGIN; SET LOCAL lock_timeout = '2s'; {lock}")) {
                Err(failure) if failure.state == "55P03" => session.run("ROLLBACK")?,
                locked => break locked?,
            }
            weir_sdk::system::ensure_owner()?;
        }
        self.record(session, Slot::Fence, self.number)?;
        session.run("COMMIT")?;
        self.begin(session)?;
        let rows = session.select(
            &format!("SELECT slot, number FROM {table} WHERE sink = $1 AND run = $2"),
            &[&self.sink, &self.run],
        )?;
        session.run("COMMIT")?;
        let mut markers = BTreeMap::from([(PROGRESS_SLOT, 0)]);
        markers.extend(
            rows.into_iter().filter_map(|[slot, number]| slot.parse::<u32>().ok().zip(number.parse::<u64>().ok())),
        );
        Ok(markers.into_iter().collect())
    }

    pub fn mark_progress(&mut self, session: &mut Session, number: u64) -> Result<()> {
        self.begin(session)?;
        if !self.is_absent && self.recorded(session, Slot::Progress)?.unwrap_or(0) < self.progress {
            return Err(weir_database::set_back());
        }
        self.record(session, Slot::Progress, number)?;
        self.progress = number;
        Ok(session.run("COMMIT")?)
    }

    /// As `begin`, without waiting. Without this process's number the division fails, and `begin` then tells why.
    pub fn send_begin(&self, session: &mut Session) -> Reply<()> {
        session.send("BEGIN", &[])?;
        if self.is_absent {
            return Ok(());
        }
        let own = format!("sink = {} AND slot = -1 AND number = {}", literal(&self.sink), self.number);
        let table = quote_table(&self.table);
        session.send(&format!("SELECT 1 / count(*) FROM (SELECT FROM {table} WHERE {own} FOR SHARE) AS fence"), &[])
    }

    /// Begins a transaction, whose shared lock keeps a successor waiting until it ends.
    pub fn begin(&self, session: &mut Session) -> Result<()> {
        session.run("BEGIN")?;
        if self.is_absent {
            return Ok(());
        }
        let sql = format!("SELECT number FROM {} WHERE sink = $1 AND slot = -1 FOR SHARE", quote_table(&self.table));
        match session
            .select_one(&sql, &[&self.sink])?
            .and_then(|number| number.parse::<u64>().ok())
            .cmp(&Some(self.number))
        {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => {
                Err(Error::fenced("a newer process writes this job's tables, so this one stops"))
            }
            std::cmp::Ordering::Less => Err(Error::data(format!(
                "{} has lost this job's row or was restored, so rows may be missing too",
                self.table
            ))),
        }
    }
}
