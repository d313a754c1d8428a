//! MySQL as a dialect of the shared database source.

mod config;
mod cursor;
mod decode;
mod definition;
mod discovery;
mod follow;
mod instants;
mod keys;
mod load;
mod omissions;
mod order;
mod pages;
mod probes;
mod scan;
mod shared_snapshot;

use std::rc::Rc;

use config::{Options, OwnOptions, OwnTableOptions, SourceOptions};
use weir_database::cutover::Schema;
use weir_database::source::snapshot::Snapshot;
use weir_database::source::window::CursorWindow;
use weir_database::source::{Discovered, Filter, Key, KeyProbe, Known, Mode, SourceDialect, SplitOf};
use weir_sdk::zone::Zone;
use weir_sdk::{Context, Error, Finding, Result, Table, TableName};

use self::probes::Probes;
use self::scan::Scan;
use self::shared_snapshot::SharedSnapshot;
use crate::session::{Session, quote, quote_table, url_database};

const SQL_MODE: &str = "ALLOW_INVALID_DATES";

type Split = SplitOf<Source>;

pub struct Source {
    session: Session,
    options: Rc<Options>,
    context: Context,
}

/// The session can't change data, whatever a job's SQL says.
fn open_session(context: &Context) -> Result<Session> {
    let database = url_database(context).map(|database| format!("; USE {}", quote(&database))).unwrap_or_default();
    Session::open_for(
        context,
        &format!(
            "SET SESSION sql_mode = '{SQL_MODE}', autocommit = 1; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY{database}"
        ),
    )
}

impl Source {
    /// The planner's session under the snapshot, or else its own.
    fn session_in<'a>(&'a self, snapshot: Option<&'a SharedSnapshot>) -> &'a Session {
        snapshot.map_or(&self.session, SharedSnapshot::session)
    }

    fn probes<'a>(&'a self, scan: &'a Scan, snapshot: Option<&'a SharedSnapshot>) -> Probes<'a> {
        Probes { session: self.session_in(snapshot), scan }
    }
}

impl SourceDialect for Source {
    type Options = OwnOptions;
    type TableOptions = OwnTableOptions;
    type Scan = Scan;
    type Snapshot = SharedSnapshot;
    type Reader = pages::Reader;
    type Load = load::Servers;
    type Log = follow::BinlogState;

    fn mode(options: &OwnOptions) -> Mode {
        options.mode.into()
    }

    fn default_database(context: &Context) -> Option<String> {
        url_database(context)
    }

    fn quote_table(name: &TableName) -> String {
        quote_table(name)
    }

    fn connect(options: Rc<Options>, context: &Context) -> Result<Self> {
        if options.own.start.is_some() && options.mode != Mode::LogOnly {
            return Err(Error::config("`start` needs mode = \"binlog\""));
        }
        let session = open_session(context)?;
        options.find_zone(&session)?;
        Ok(Self { session, options, context: context.clone() })
    }

    fn outline(_: &Options, context: &Context, tables: &[TableName]) -> Result<(Schema, Vec<TableName>)> {
        let session = open_session(context)?;
        crate::outline::check_visible(&session, tables)?;
        Ok((crate::outline::read(&session, tables)?, crate::outline::open_writes(&session, tables)?))
    }

    fn server_identity(&mut self) -> Result<String> {
        self.session.server_identity()
    }

    fn server_zone(&self) -> Option<&Zone> {
        self.options.server_zone()
    }

    fn discover(&mut self, known: Known) -> Result<Discovered> {
        discovery::discover(&self.session, &self.options, self.context.paced, &known)
    }

    fn check(&mut self, tables: &[&Table]) -> Result<Vec<Finding>> {
        let is_exact = self.options.is_exact();
        let needs_moment = |table: &&Table| is_exact || (self.options.mode == Mode::Cdc && table.info.resets_itself);
        let exact = Vec::from_iter(tables.iter().copied().filter(needs_moment));
        let mut findings = shared_snapshot::findings(&self.session, &exact, is_exact)?;
        if self.context.keeps_changes {
            let overlapping = Vec::from_iter(tables.iter().copied().filter(|table| table.info.overlaps));
            for lack in shared_snapshot::findings(&self.session, &overlapping, false)? {
                findings.push(Finding::warning(format!(
                    "{}, so files and queues may get changes that its copy held",
                    lack.message
                )));
            }
        }
        for table in tables {
            for key in &table.info.foreign_keys {
                findings.push(Finding::note(format!(
                    "{}: the cascades of its foreign key {} are applied",
                    table.name(),
                    key.name
                )));
            }
        }
        if self.context.is_read_only() && self.options.query.is_none() {
            findings.extend(omissions::findings(&self.session, tables)?);
        }
        Ok(findings)
    }

    fn scan(&self, table: Table) -> Result<Scan> {
        Scan::new(&self.options, table, false, false)
    }

    fn estimate_rows(&mut self, names: &[&TableName]) -> Result<Vec<u64>> {
        let rows = crate::catalog::property(&self.session, "TABLE_ROWS", names)?;
        Ok(names.iter().map(|name| rows.get(*name).and_then(|rows| rows.parse().ok()).unwrap_or(0)).collect())
    }

    fn open_snapshot(&mut self) -> Result<Option<SharedSnapshot>> {
        let mut shared_snapshot = SharedSnapshot::connect(&self.options, &self.context)?;
        if shared_snapshot.begin_together(|_| Ok(Some(())))?.is_none() {
            shared_snapshot.begin_apart()?;
        }
        shared_snapshot.is_one_moment &= shared_snapshot.is_on(shared_snapshot.session())?;
        shared_snapshot.share(&self.options, &self.context)?;
        Ok(Some(shared_snapshot))
    }

    fn open_exact_snapshot(&mut self, tables: &[&Table]) -> Result<SharedSnapshot> {
        let mut shared_snapshot = SharedSnapshot::connect(&self.options, &self.context)?;
        shared_snapshot.begin_locked(&self.context, tables, |_| Ok(()))?;
        shared_snapshot.require_one_server(&self.session)?;
        shared_snapshot.share(&self.options, &self.context)?;
        Ok(shared_snapshot)
    }

    fn rejoin_snapshot(&mut self, earlier: &Snapshot) -> Result<Option<SharedSnapshot>> {
        Ok(SharedSnapshot::rejoin(earlier, &self.context).ok())
    }

    fn release_locks(&mut self, snapshot: &SharedSnapshot) -> Result<()> {
        if snapshot.keeps_locks { Ok(()) } else { SharedSnapshot::release(snapshot.session()) }
    }

    fn watch_locks(&mut self, snapshot: &mut SharedSnapshot, scans: &[&Scan]) -> Result<()> {
        snapshot.watch_kept_locks(&self.context, scans)
    }

    fn find_key(&mut self, scan: &Scan, snapshot: Option<&SharedSnapshot>, probe: KeyProbe) -> Result<Option<Key>> {
        self.probes(scan, snapshot).key(probe)
    }

    fn judge_filter(&mut self, scan: &Scan, snapshot: Option<&SharedSnapshot>, rows: u64) -> Result<Filter> {
        self.probes(scan, snapshot).judge_filter(rows)
    }

    fn column_extremes(&mut self, scan: &Scan, snapshot: Option<&SharedSnapshot>) -> Result<Option<(i128, i128)>> {
        self.probes(scan, snapshot).column_extremes()
    }

    fn column_quantiles(&mut self, scan: &Scan, snapshot: Option<&SharedSnapshot>, parts: u64) -> Result<Vec<String>> {
        self.probes(scan, snapshot).column_quantiles(parts)
    }

    fn first_window(&mut self, scan: &Scan) -> Result<Option<(CursorWindow, String)>> {
        let Some(cursor) = &scan.read_plan.cursor else { return Ok(None) };
        let zone = scan.read_plan.time_zone.as_deref();
        crate::zone::within(&self.session, zone, || cursor.first_window(&self.session, scan)).map(Some)
    }
}
