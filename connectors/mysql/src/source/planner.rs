//! Hands out each table's first copy, and then, in mode `incremental`, rounds of looks for new rows.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use weir_databases::window::Window;
use weir_sdk::source::{self, Next, Plan, ScanInfo, Sharing, SplitInfo};
use weir_sdk::{ChangeKind, Context, Error, Finding, MAIN_ENDPOINT, Result, Stored, Table, TableName, system};

use super::config::{Mode, Options};
use super::definition::Definer;
use super::discovery::{Discovery, has_changed};
use super::follow::{self, Phases, Step};
use super::pressure::Pressure;
use super::ranges::{Cutter, Rest};
use super::scan::Scan;
use super::view::{self, View};

use super::{Split, omissions, open_session};
use crate::session::{Session, quote_table};

const DEFAULT_SPLIT_ROWS: u64 = 100_000;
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
}

impl Stored for State {}

pub struct Planner {
    session: Session,
    options: Options,
    context: Context,
    state: State,
    scans: Vec<Scan>,
    findings: Vec<Finding>,
    /// Indices of the scans whose first copy is not all handed out, with their estimated rows.
    uncut: Option<VecDeque<(usize, u64)>>,
    /// This process has handed out a round of looks, and has not reported its end.
    is_looking: bool,
    view: Option<View>,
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
        let (session, options, context) = (open_session(context)?, options.within(context), context.clone());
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
            session,
            options,
            context,
            state,
            scans: Vec::new(),
            findings: Vec::new(),
            uncut: None,
            is_looking: false,
            view: None,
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

    fn scan(context: &Context) -> ScanInfo {
        weir_databases::scan::of_source(context)
    }

    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>> {
        let names: BTreeSet<_> = known.iter().map(|table| quote_table(table.name())).collect();
        self.state.tables.retain(|name, _| names.contains(name));
        let definer = Definer { paced: self.context.paced, ..self.options.definer() };
        let (mut discovery, log) = (Discovery::new(&self.session, &definer, known.clone())?, &self.state.log);
        let mut tables = discovery.tables(|table| self.options.follows_log() && log.is_tracked(table))?;
        self.findings = discovery.findings;
        if self.options.follows_log() {
            self.findings.extend(follow::findings(&self.session, &tables)?);
            // From the past, a table is defined when the log first tells of it.
            tables.retain(|table| self.options.start_in_the_past().is_none() || log.is_tracked(table));
            self.state.log.compare(&known, &tables);
        }
        let scan = |table: &Table| Scan::new(&self.options, table.clone(), false, false);
        self.scans = tables.iter().map(scan).collect::<Result<_>>()?;
        Ok(tables)
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        let (tables, mut findings) =
            (Vec::from_iter(self.scans.iter().map(|scan| scan.table.clone())), self.findings.clone());
        if self.options.is_exact() {
            findings.extend(view::findings(&self.session, &tables)?);
        } else if self.options.mode == Mode::Cdc {
            findings.push(Finding::note(
                "files, queues and aggregates may get changes that the copy already held, unless consistency is \"exact\"",
            ));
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
        for split in finished {
            match split {
                Split { stream: Some(stream), .. } => self.state.log.take_back(stream),
                Split { changes: Some(_), .. } => self.state.log.announced(),
                Split { is_void: true, table, .. } if self.options.follows_log() => {
                    self.state.log.mark_stale(&table, true)
                }
                Split { is_void: true, table, .. } => _ = self.state.viewed.insert(table),
                Split { window: Some(window), table, .. } => {
                    self.state.tables.entry(quote_table(&table)).and_modify(|begun| begun.window = Some(window));
                }
                _ => {}
            }
        }
        let mut plan = Plan::new(Next::More);
        let prepared = match self.view {
            // Tables that became stale wait for the next view.
            Some(_) => None,
            None if self.options.follows_log() => self.prepare_log(running, &mut plan)?,
            None => self.prepare_view(running, &mut plan)?,
        };
        if let Some(next) = prepared {
            return Ok(Plan { next, ..plan });
        }
        let mut uncut = self.uncut.take().map_or_else(|| self.list_uncut(&mut plan), Ok)?;
        let most_splits = self.context.parallelism as usize * SPLITS_PER_READER;
        while let Some(&(index, rows)) = uncut.front().filter(|_| plan.splits.len() < most_splits) {
            let (cut, table) = (self.cut(index, rows, &mut plan), &self.scans[index].table);
            self.view.as_ref().map(|view| View::release(view.session())).transpose()?;
            let is_all = match cut {
                Err(error) if has_changed(&self.session, &self.options.definer(), table, &error) => {
                    self.state.log.mark_stale(table.name(), true);
                    true
                }
                other => other.map_err(|error| error.within(table.name()))?,
            };
            uncut.pop_front_if(|_| is_all);
        }
        let is_all_cut = self.uncut.insert(uncut).is_empty();
        plan.next = match self.options.mode {
            _ if !is_all_cut => Next::More,
            Mode::Snapshot if self.view.is_none() => Next::Done,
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
    /// In mode `snapshot`. None once the copy has the view that it needs.
    fn prepare_view(&mut self, running: usize, plan: &mut Plan<Split>) -> Result<Option<Next>> {
        if !self.options.is_exact() && self.state.viewed.is_empty() {
            return Ok(None);
        } else if running > 0 {
            return Ok(Some(Next::AfterSplits));
        }
        let is_owed = |scan: &&Scan| self.state.viewed.contains(scan.table.name()) || self.is_uncut(scan);
        let tables: Vec<_> = self.scans.iter().filter(is_owed).map(|scan| &scan.table).collect();
        let earlier =
            std::mem::replace(&mut self.state.viewed, tables.iter().map(|table| table.name().clone()).collect());
        if tables.is_empty() {
            return Ok(None);
        }
        self.view = Some(View::open(&self.context, tables.iter().copied(), |_| Ok(()))?.0);
        let was_begun = |table: &&Table| {
            self.state.tables.remove(&quote_table(table.name())).is_some() || earlier.contains(table.name())
        };
        let resets: Vec<_> =
            tables.into_iter().filter(was_begun).map(|table| (ChangeKind::Reset, table.clone())).collect();
        if !resets.is_empty() {
            system::info("the exact copy was interrupted, so it starts again");
            plan.splits.push((Split::of_changes(self.context.fence, &resets)?, SplitInfo::default()));
        }
        // A later process must know of the view before any of its rows reaches a sink.
        Ok(Some(Next::AfterCommit))
    }

    /// None once every table that is to be copied has a stored position in the log.
    fn prepare_log(&mut self, running: usize, plan: &mut Plan<Split>) -> Result<Option<Next>> {
        for name in std::mem::take(&mut self.state.viewed) {
            // Its view ended with an earlier process.
            if self.scans.iter().any(|scan| *scan.table.name() == name) {
                self.state.log.mark_stale(&name, true);
            }
        }
        let step = self.state.log.prepare(&self.session, &self.options.definer(), &self.context, running, plan)?;
        let tables = match step {
            Step::Copy => return Ok(None),
            Step::Wait(next) => return Ok(Some(next)),
            Step::Described(tables, view) => {
                self.state.viewed.extend(tables.iter().filter(|_| view.is_some()).map(|(name, _)| name.clone()));
                self.view = view;
                tables
            }
        };
        for (name, table) in tables {
            self.state.tables.remove(&quote_table(&name));
            self.scans.retain(|scan| *scan.table.name() != name);
            self.scans.extend(table.map(|table| Scan::new(&self.options, table, false, false)).transpose()?);
        }
        self.uncut = None;
        Ok(Some(Next::AfterCommit))
    }

    fn is_uncut(&self, scan: &Scan) -> bool {
        let begun = self.state.tables.get(&quote_table(scan.table.name()));
        let needs_copy = self.options.mode != Mode::Binlog && !scan.reading.is_from_log;
        needs_copy && begun.is_none_or(|begun| begun.rest.is_some())
    }

    /// Large tables come first, so that none is left to run alone at the end.
    fn list_uncut(&self, plan: &mut Plan<Split>) -> Result<VecDeque<(usize, u64)>> {
        let mut uncut = Vec::new();
        for (index, scan) in self.scans.iter().enumerate() {
            let name = scan.table.name();
            if self.is_uncut(scan) {
                uncut.push((index, if self.options.query.is_some() { 0 } else { self.estimate_rows(name)? }));
            }
        }
        if self.state.tables.is_empty() {
            plan.info.work = uncut.iter().map(|(_, rows)| rows).sum();
            plan.info.tables =
                uncut.iter().map(|(index, rows)| (self.scans[*index].table.name().clone(), *rows)).collect();
        }
        uncut.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
        Ok(uncut.into())
    }

    fn estimate_rows(&self, name: &TableName) -> Result<u64> {
        let sql = "SELECT TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        Ok(self
            .session
            .select_one(sql, &[&name.database, &name.table])?
            .and_then(|rows| rows.parse().ok())
            .unwrap_or(0))
    }

    /// Adds some of a table's first copy to the plan. Returns whether that was all.
    fn cut(&mut self, index: usize, estimated_rows: u64, plan: &mut Plan<Split>) -> Result<bool> {
        let (scan, split_rows) = (&self.scans[index], self.options.split_rows.unwrap_or(DEFAULT_SPLIT_ROWS));
        let (name, readers, paced) = (scan.table.name(), self.context.parallelism.into(), self.context.paced);
        let (session, view) = (
            self.view.as_ref().map_or(&self.session, View::session),
            self.view.is_some().then_some(self.context.fence),
        );
        let cutter = Cutter { session, scan, estimated_rows, split_rows, readers, paced };
        let mut begun = match self.state.tables.remove(&quote_table(name)) {
            Some(begun) => begun,
            None => {
                let survey = scan
                    .reading
                    .cursor
                    .as_ref()
                    .map(|cursor| cursor.survey(&self.session, scan).map(|(_, floor)| cursor.first_window(floor)));
                let (window, condition) = survey.transpose()?.unzip();
                let rest = scan.reading.order.as_ref().map(|order| cutter.begin(order)).transpose()?.flatten();
                Begun { rest, condition, window }
            }
        };
        let mut splits = Vec::new();
        match (&scan.reading.order, begun.rest.take(), &scan.reading.split_by) {
            (Some(order), Some(rest), _) => {
                begun.rest = cutter.cut(order, rest).map(|(split, rest)| (splits.push(split), rest).1)?
            }
            (Some(_), None, _) => {}
            (None, _, Some(part)) if !scan.table.info.is_reset_by_host() && !paced => {
                splits.extend(
                    cutter
                        .column_ranges(part)?
                        .into_iter()
                        .map(|range| Split { condition: Some(range), ..Split::default() }),
                );
            }
            (None, ..) => splits.push(Split::default()),
        }
        for split in splits {
            let conditions = split.condition.iter().chain(&begun.condition).map(|condition| format!("({condition})"));
            let condition = conditions.reduce(|all, next| format!("{all} AND {next}"));
            plan.add(name, Split { table: name.clone(), condition, view, ..split });
        }
        let is_all = begun.rest.is_none();
        self.state.tables.insert(quote_table(name), Begun { condition: begun.condition.filter(|_| !is_all), ..begun });
        Ok(is_all)
    }

    /// Begins a round of looks, or ends the one that has finished.
    fn look(&mut self, plan: &mut Plan<Split>) -> Next {
        self.is_looking = !self.is_looking;
        let mut positions = Vec::new();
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
                plan.add(name, Split { table: name.clone(), window: Some(window), ..Split::default() });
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
