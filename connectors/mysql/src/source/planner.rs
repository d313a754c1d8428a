//! Hands out each table's first copy, and then, in mode `incremental`, rounds of looks for new rows.

mod copies;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use weir_database::window::Window;
use weir_sdk::source::{self, Next, Plan, ScanInfo, Sharing};
use weir_sdk::{Context, Error, Finding, MAIN_ENDPOINT, Result, Stored, Table, TableName};

use super::config::{Mode, Options};
use super::definition::Definer;
use super::discovery::{Discovery, has_changed};
use super::follow::{self, Phases};
use super::pressure::Pressure;
use super::ranges::Rest;
use super::scan::{Filter, Scan};
use super::view::{self, View};
use super::{Split, omissions, open_session};
use crate::session::{Session, quote_table};

const SPLITS_PER_READER: usize = 2;
const MOST_POSITIONS_SHOWN: usize = 5;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Begun {
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<Rest>,
    /// Holds for every range of the first copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<String>,
    /// None while a split has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<Window>,
    filter: Filter,
    /// How many splits of an exact copy have not ended.
    unfinished: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Without its secrets.
    url: Option<String>,
    /// By the table's quoted name.
    tables: BTreeMap<String, Begun>,
    log: Phases,
    /// The tables of an exact copy that has not ended.
    viewed: BTreeSet<TableName>,
    /// Splits that wait for a new snapshot.
    returned: Vec<Split>,
}

impl Stored for State {}

pub struct Planner {
    session: Session,
    options: Rc<Options>,
    context: Context,
    state: State,
    scans: Vec<Scan>,
    findings: Vec<Finding>,
    /// Indices of the scans whose first copy is not all handed out, with their estimated rows.
    uncut: Option<VecDeque<(usize, u64)>>,
    /// This process has handed out a round of looks, and has not reported its end.
    is_looking: bool,
    has_looked: bool,
    is_resumed: bool,
    view: Option<View>,
    /// The server that its session has come to.
    server: String,
    /// How many databases the account sees only a part of. The summary has yet to hear of them.
    seen_in_part: u64,
}

impl source::Planner for Planner {
    type Options = Options;
    type State = State;
    type Split = Split;

    fn open(options: Options, context: &Context, mut state: State) -> Result<Self> {
        if options.start.is_some() && options.mode != Mode::Binlog {
            return Err(Error::config("`start` needs mode = \"binlog\""));
        } else if options.is_exact() && !matches!(options.mode, Mode::Snapshot | Mode::Cdc) {
            return Err(Error::config("consistency = \"exact\" needs mode = \"snapshot\" or \"cdc\""));
        }
        weir_database::snapshot::max_age(options.max_snapshot_age)?;
        let (session, options, context) = (open_session(context)?, Rc::new(options.within(context)?), context.clone());
        options.find_zone(&session)?;
        let url = context.endpoints.get(MAIN_ENDPOINT).map(|endpoint| endpoint.url.clone());
        // A place in the log tells whether another server has the same data, and a range of keys does not.
        if let Some(earlier) =
            std::mem::replace(&mut state.url, url).filter(|earlier| Some(earlier) != state.url.as_ref())
        {
            let is_same_database = earlier.splitn(4, '/').nth(3) == options.database.as_deref();
            if !(options.follows_log() && is_same_database) {
                return Err(Error::config(format!(
                    "the job can't resume, because {}.url has changed since its checkpoint: set it back to {earlier}, or start over with --fresh",
                    context.stage
                )));
            }
        }
        state.log.check_server(&session)?;
        Ok(Self {
            server: session.server_identity()?,
            is_resumed: state.log.has_begun,
            session,
            options,
            context,
            state,
            scans: Vec::new(),
            findings: Vec::new(),
            uncut: None,
            is_looking: false,
            has_looked: false,
            view: None,
            seen_in_part: 0,
        })
    }

    fn is_endless(&self) -> bool {
        self.options.poll_interval.is_some() || self.options.follows_log()
    }

    fn copies_again(&self) -> bool {
        self.options.mode != Mode::Binlog
    }

    fn sharing(&self) -> Sharing {
        match self.options.mode {
            Mode::Snapshot if self.options.is_exact() => Sharing::Whole,
            Mode::Snapshot => Sharing::Splits,
            // The tables of an exact copy share one moment.
            _ if self.options.is_exact() || self.options.query.is_some() => Sharing::Whole,
            Mode::Incremental | Mode::Cdc | Mode::Binlog => Sharing::Tables,
        }
    }

    fn time_zone(&self) -> Option<String> {
        self.options.server_zone().map(|setting| setting.zone.to_string())
    }

    fn scan(context: &Context) -> ScanInfo {
        weir_database::scan::of_source(context)
    }

    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>> {
        let names: BTreeSet<_> = known.iter().map(|table| quote_table(table.name())).collect();
        self.state.tables.retain(|name, _| names.contains(name));
        self.state.returned.retain(|split| names.contains(&quote_table(&split.table)));
        let definer = Definer { paced: self.context.paced, ..self.options.definer() };
        let (mut discovery, log) = (Discovery::new(&self.session, &definer, known.clone())?, &self.state.log);
        let mut tables = discovery.tables(|table| self.options.follows_log() && log.is_tracked(table))?;
        if self.options.follows_log() {
            discovery.revise_foreign_keys(&mut tables, !log.knows_foreign_keys && !known.is_empty())?;
        }
        let seen_in_part = discovery.seen_in_part(&tables);
        (self.findings, self.seen_in_part) = (discovery.findings, seen_in_part.len() as u64);
        self.findings.extend(seen_in_part.iter().map(|database| {
            Finding::warning(format!(
                "the account sees only part of {database}, so tables there that it has no grant on are not copied"
            ))
        }));
        if self.options.follows_log() {
            self.findings.extend(follow::findings(&self.session, &tables)?);
            // From the past, a table is defined when the log first tells of it. A child may change before that.
            let is_child = |table: &Table| !table.info.foreign_keys.is_empty();
            tables
                .retain(|table| self.options.start_in_the_past().is_none() || log.is_tracked(table) || is_child(table));
            self.state.log.compare(&known, &tables);
            self.state.log.knows_foreign_keys = true;
        }
        let scan = |table: &Table| Scan::new(&self.options, table.clone(), false, false);
        self.scans = tables.iter().map(scan).collect::<Result<_>>()?;
        Ok(tables)
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        let (tables, mut findings) =
            (Vec::from_iter(self.scans.iter().map(|scan| scan.table.clone())), self.findings.clone());
        findings.extend(self.options.server_zone().map(crate::zone::Setting::note));
        let is_exact = self.options.is_exact();
        let needs_moment = |table: &&Table| is_exact || (self.options.mode == Mode::Cdc && table.info.resets_itself);
        findings.extend(view::findings(&self.session, &Vec::from_iter(tables.iter().filter(needs_moment)), is_exact)?);
        let overlapping = tables.iter().filter(|table| table.info.overlaps && self.context.keeps_changes);
        findings.extend(view::findings(&self.session, &Vec::from_iter(overlapping), false)?.into_iter().map(|lack| {
            Finding::warning(format!("{}, so files and queues may get changes that its copy held", lack.message))
        }));
        for table in &tables {
            let keys = table.info.foreign_keys.iter();
            findings.extend(keys.map(|key| {
                Finding::note(format!("{}: the cascades of its foreign key {} are applied", table.name(), key.name))
            }));
        }
        findings.extend(
            Pressure::open(&self.options, &self.context)?.map_or(Ok(Vec::new()), |pressure| pressure.findings())?,
        );
        if self.context.is_onlooker() && self.options.query.is_none() {
            findings.extend(omissions::findings(&self.session, &tables)?);
        }
        Ok(findings)
    }

    fn plan(&mut self, finished: Vec<Split>, running: usize) -> Result<Plan<Split>> {
        finished.into_iter().try_for_each(|split| self.take_back(split))?;
        let mut plan = Plan::new(Next::More);
        let seen_in_part = Some(std::mem::take(&mut self.seen_in_part)).filter(|count| *count > 0);
        plan.info.counters.extend(seen_in_part.map(|count| ("databases_seen_only_in_part".to_owned(), count)));
        if let Some(next) = self.prepare(running, &mut plan)? {
            return Ok(Plan { next, ..plan });
        }
        self.resume_copies(&mut plan)?;
        let mut uncut = self.uncut.take().map_or_else(|| self.list_uncut(&mut plan), Ok)?;
        let most_splits = self.context.parallelism as usize * SPLITS_PER_READER;
        while let Some(&(index, rows)) = uncut.front().filter(|_| plan.splits.len() < most_splits) {
            let (cut, table) = (self.cut(index, rows, &mut plan), &self.scans[index].table);
            let session = self.view.as_ref().map_or(&self.session, View::session);
            let is_all = match cut {
                Err(_) if has_changed(session, &self.options.definer(), table) => {
                    self.state.log.mark_stale(table.name(), true);
                    true
                }
                other => other.map_err(|error| error.within(table.name()))?,
            };
            uncut.pop_front_if(|_| is_all);
        }
        self.view.as_ref().map(|view| View::release(view.session())).transpose()?;
        let is_all_cut = self.uncut.insert(uncut).is_empty();
        plan.next = match self.options.mode {
            _ if !is_all_cut => Next::More,
            Mode::Snapshot if self.view.is_none() && !self.options.takes_snapshots(&self.context) => Next::Done,
            // A newer version of a row must follow the older one.
            _ if running > 0 || !plan.splits.is_empty() => Next::AfterSplits,
            _ if self.view.take().is_some() || self.state.log.has_stale() => {
                self.state.viewed.clear();
                Next::More
            }
            Mode::Snapshot => Next::Done,
            Mode::Incremental => self.look(&mut plan),
            Mode::Cdc | Mode::Binlog => self.state.log.follow(&self.session, self.context.fence, &mut plan)?,
        };
        Ok(plan)
    }

    fn state(&self) -> &State {
        &self.state
    }
}

impl Planner {
    fn take_back(&mut self, split: Split) -> Result<()> {
        match split {
            Split { stream: Some(stream), .. } => self.state.log.take_back(stream)?,
            Split { changes: Some(_), .. } => self.state.log.announced(),
            Split { is_void: true, table, .. } if self.options.follows_log() => self.state.log.mark_stale(&table, true),
            Split { is_void: true, table, .. } => _ = self.state.viewed.insert(table),
            Split { is_returned: true, .. } => self.state.returned.push(split),
            Split { window: Some(window), table, .. } => {
                self.state.tables.entry(quote_table(&table)).and_modify(|begun| begun.window = Some(window));
            }
            Split { table, .. } => {
                let Some(begun) = self.state.tables.get_mut(&quote_table(&table)) else { return Ok(()) };
                let is_last = begun.unfinished == 1 && begun.rest.is_none();
                begun.unfinished = begun.unfinished.saturating_sub(1);
                // Only the tables of an exact copy share their moment.
                if is_last && self.options.follows_log() && !self.options.is_exact() {
                    self.state.viewed.remove(&table);
                }
            }
        }
        Ok(())
    }

    /// For readers with sessions of their own, where a lagging replica would cost rows for good.
    fn server(&self) -> Option<(u64, String)> {
        (self.options.mode == Mode::Incremental).then(|| (self.context.fence, self.server.clone()))
    }

    /// Begins a round of looks, or ends the one that has finished.
    fn look(&mut self, plan: &mut Plan<Split>) -> Next {
        let mut windows = self
            .scans
            .iter()
            .filter_map(|scan| self.state.tables.get(&quote_table(scan.table.name()))?.window.as_ref());
        self.is_looking = !self.is_looking || windows.any(Window::starts_over);
        let (mut positions, server) = (Vec::new(), self.server());
        let is_first_look = !std::mem::replace(&mut self.has_looked, true);
        for scan in &self.scans {
            let (name, cursor) = (scan.table.name(), scan.reading.cursor.as_ref());
            let Some(begun) = self.state.tables.get_mut(&quote_table(name)) else { continue };
            positions.extend(
                begun
                    .window
                    .as_ref()
                    .zip(cursor)
                    .and_then(|(window, cursor)| Some(format!("{name} at {}", cursor.position(window)?))),
            );
            if let Some(window) = begun.window.take_if(|_| self.is_looking) {
                let (table, window, server) = (name.clone(), Some(window), server.clone());
                plan.add(name, Split { table, window, server, is_first_look, ..Split::default() });
            }
        }
        positions.truncate(MOST_POSITIONS_SHOWN);
        plan.info.position = Some(positions.join(", ")).filter(|text| !text.is_empty());
        match self.options.poll_interval {
            _ if self.is_looking => Next::AfterSplits,
            Some(interval) => Next::CaughtUp(interval.0),
            None => Next::Done,
        }
    }
}
