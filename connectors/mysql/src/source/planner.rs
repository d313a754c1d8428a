//! Hands out each table's first copy, and then, in mode `incremental`, rounds of looks for new rows.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use weir_sdk::source::{self, Next, Plan};
use weir_sdk::{Context, Error, Finding, Result, Stored, Table, TableName};

use super::config::{Mode, Options};
use super::definition::Definer;
use super::discovery::{Discovery, has_changed};
use super::follow::{self, Phases, Step};
use super::ranges::{Cutter, Rest};
use super::scan::Scan;
use super::window::Window;
use super::{Split, open_session};
use crate::session::{Session, quote_table, url_database};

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
    /// By the table's quoted name.
    tables: BTreeMap<String, Begun>,
    log: Phases,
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
}

impl source::Planner for Planner {
    type Options = Options;
    type State = State;
    type Split = Split;

    fn open(options: Options, context: &Context, state: State) -> Result<Self> {
        if options.start.is_some() && options.mode != Mode::Binlog {
            return Err(Error::config("`start` needs mode = \"binlog\""));
        }
        let (session, context) = (open_session(context)?, context.clone());
        Ok(Self {
            session,
            options,
            context,
            state,
            scans: Vec::new(),
            findings: Vec::new(),
            uncut: None,
            is_looking: false,
        })
    }

    fn is_endless(&self) -> bool {
        self.options.poll_interval.is_some() || self.options.follows_log()
    }

    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>> {
        let database = url_database(&self.context);
        let definer = Definer { options: &self.options, database: database.as_deref(), paced: self.context.paced };
        let (mut discovery, log) = (Discovery::new(&self.session, &definer, known.clone())?, &self.state.log);
        let mut tables = discovery.tables(|table| self.options.follows_log() && log.is_tracked(table))?;
        self.findings = discovery.findings;
        if self.options.follows_log() {
            self.findings.extend(follow::findings(&self.session, &tables)?);
            // From the past, a table is defined when the log first tells of it.
            tables.retain(|table| self.options.start_in_the_past().is_none() || log.is_tracked(table));
            self.state.log.compare(&known, &tables);
        }
        let scan = |table: &Table| Scan::new(&self.options, database.as_deref(), table.clone(), false, false);
        self.scans = tables.iter().map(scan).collect::<Result<_>>()?;
        Ok(tables)
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        Ok(self.findings.clone())
    }

    fn plan(&mut self, finished: Vec<Split>, running: usize) -> Result<Plan<Split>> {
        for split in finished {
            match split {
                Split { stream: Some(stream), .. } => self.state.log.take_back(stream),
                Split { changes: Some(_), .. } => self.state.log.announced(),
                Split { is_void: true, table, .. } => self.state.log.mark_stale(&table, true),
                Split { window: Some(window), table, .. } => {
                    self.state.tables.entry(quote_table(&table)).or_default().window = Some(window)
                }
                _ => {}
            }
        }
        let mut plan = Plan::new(Next::More);
        if let Some(next) = self.prepare_log(running, &mut plan)? {
            return Ok(Plan { next, ..plan });
        }
        let mut uncut = self.uncut.take().map_or_else(|| self.list_uncut(&mut plan), Ok)?;
        let most_splits = self.context.parallelism as usize * SPLITS_PER_READER;
        while let Some(&(index, rows)) = uncut.front().filter(|_| plan.splits.len() < most_splits) {
            match self.cut(index, rows, &mut plan) {
                Ok(is_all) => _ = uncut.pop_front_if(|_| is_all),
                Err(_) if self.has_changed(index) => {
                    self.state.log.mark_stale(self.scans[index].table.name(), true);
                    return Ok(Plan { next: Next::AfterSplits, ..plan });
                }
                Err(error) => return Err(error.within(self.scans[index].table.name())),
            }
        }
        let is_all_cut = self.uncut.insert(uncut).is_empty();
        plan.next = match self.options.mode {
            _ if !is_all_cut => Next::More,
            Mode::Snapshot => Next::Done,
            // A newer version of a row must follow the older one.
            _ if running > 0 || !plan.splits.is_empty() => Next::AfterSplits,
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
    fn has_changed(&self, index: usize) -> bool {
        let database = url_database(&self.context);
        let definer = Definer { options: &self.options, database: database.as_deref(), paced: false };
        self.options.follows_log() && has_changed(&self.session, &definer, &self.scans[index].table)
    }

    /// None once every table that is to be copied has a stored position in the log.
    fn prepare_log(&mut self, running: usize, plan: &mut Plan<Split>) -> Result<Option<Next>> {
        if !self.options.follows_log() {
            return Ok(None);
        }
        let database = url_database(&self.context);
        let definer = Definer { options: &self.options, database: database.as_deref(), paced: false };
        let tables = match self.state.log.prepare(&self.session, &definer, self.context.fence, running, plan)? {
            Step::Copy => return Ok(None),
            Step::Wait(next) => return Ok(Some(next)),
            Step::Described(tables) => tables,
        };
        for (name, table) in tables {
            self.state.tables.remove(&quote_table(&name));
            self.scans.retain(|scan| *scan.table.name() != name);
            self.scans.extend(
                table.map(|table| Scan::new(&self.options, definer.database, table, false, false)).transpose()?,
            );
        }
        self.uncut = None;
        Ok(Some(Next::AfterCommit))
    }

    /// Large tables come first, so that none is left to run alone at the end.
    fn list_uncut(&self, plan: &mut Plan<Split>) -> Result<VecDeque<(usize, u64)>> {
        let mut uncut = Vec::new();
        for (index, scan) in self.scans.iter().enumerate() {
            let name = scan.table.name();
            let needs_copy = self.options.mode != Mode::Binlog && !scan.reading.is_from_log;
            if needs_copy && self.state.tables.get(&quote_table(name)).is_none_or(|begun| begun.rest.is_some()) {
                uncut.push((index, if self.options.query.is_some() { 0 } else { self.estimate_rows(name)? }));
            }
        }
        if self.state.tables.is_empty() {
            plan.info.work = uncut.iter().map(|(_, rows)| rows).sum();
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
        let cutter = Cutter { session: &self.session, scan, estimated_rows, split_rows, readers, paced };
        let mut begun = match self.state.tables.remove(&quote_table(name)) {
            Some(begun) => begun,
            None => {
                let survey =
                    scan.reading.cursor.as_ref().map(|cursor| {
                        cursor.survey(&self.session, scan).map(|(_, floor)| Window::first(cursor, floor))
                    });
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
            (None, _, Some(part)) if !scan.table.info.restarts && !paced => {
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
            plan.add(name, Split { table: name.clone(), condition, ..split });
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
                    .and_then(|(window, cursor)| Some(format!("{name} at {}", window.position(cursor)?))),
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
