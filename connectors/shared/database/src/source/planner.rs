//! Hands out each table's first copy, and then rounds of polls or the log.

mod copies;
mod following;
mod polls;
mod rejoining;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_sdk::cutover::Outline;
use weir_sdk::rewind::{Destination, Rewound};
use weir_sdk::source::{self, Next, Plan, ScanInfo, Sharing};
use weir_sdk::{Context, Error, Finding, MAIN_ENDPOINT, Result, Stored, Table, TableName};

use self::copies::Uncut;
use self::following::Copying;
use self::snapshots::Snapshots;
use super::load::LoadLimits;
use super::log::{Phases, still_loading};
use super::ranges::Rest;
use super::snapshot::Snapshot;
use super::window::CursorWindow;
use super::{Filter, Known, LoadProbe, Mode, OpenSnapshot, OptionsOf, SNAPSHOT_LOST, Scan, SourceDialect, SplitOf};

/// How far a table has been handed out.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct TableProgress {
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<Rest>,
    /// Holds for every range of the first copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<String>,
    /// None while a split has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<CursorWindow>,
    filter: Filter,
    /// How many splits of an exact copy have not ended.
    unfinished: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(default, bound = "")]
pub struct State<D: SourceDialect> {
    /// The source's URL without its secrets.
    url: Option<String>,
    /// The tables whose copy has begun, by their quoted names.
    tables: BTreeMap<String, TableProgress>,
    log: Phases<D>,
    /// The tables of an exact copy that has not ended.
    #[serde(rename = "viewed")]
    exact_tables: BTreeSet<TableName>,
    /// Splits that wait for a new snapshot.
    returned: Vec<SplitOf<D>>,
    /// The snapshot of an exact copy whose splits are being handed out.
    #[serde(skip_serializing_if = "Option::is_none")]
    exact_snapshot: Option<Snapshot>,
}

impl<D: SourceDialect> Default for State<D> {
    fn default() -> Self {
        Self {
            url: None,
            tables: BTreeMap::new(),
            log: Phases::default(),
            exact_tables: BTreeSet::new(),
            returned: Vec::new(),
            exact_snapshot: None,
        }
    }
}

impl<D: SourceDialect> Stored for State<D> {
    const VERSION: u32 = D::STATE_VERSION;

    fn upgrade(version: u32, state: Value) -> Result<Self> {
        Ok(serde_json::from_value(D::upgrade_state(version, state)?)?)
    }
}

pub struct Planner<D: SourceDialect> {
    dialect: D,
    options: Rc<OptionsOf<D>>,
    context: Context,
    state: State<D>,
    scans: Vec<D::Scan>,
    findings: Vec<Finding>,
    /// What discovery has counted, until a plan takes it to the summary.
    counters: BTreeMap<String, u64>,
    /// The tables whose first copy is not all handed out. None until they are listed.
    uncut: Option<VecDeque<Uncut>>,
    snapshots: Snapshots<D>,
    copying: Copying,
    has_planned: bool,
    /// This process has handed out a round of polls, and has not reported its end.
    is_polling: bool,
    has_polled: bool,
    /// An earlier process began to follow the log.
    is_resumed: bool,
    /// In mode `incremental`: the server that the planner's session has come to.
    server: Option<String>,
}

impl<D: SourceDialect> source::Planner for Planner<D> {
    type Options = OptionsOf<D>;
    type State = State<D>;
    type Split = SplitOf<D>;

    fn open(options: Self::Options, context: &Context, mut state: State<D>) -> Result<Self> {
        let mode = D::mode(&options.own);
        let options = Rc::new(options.complete(mode, D::default_database(context), context)?);
        let mut dialect = D::connect(options.clone(), context)?;
        state.move_to_url(&options, context)?;
        let server = if mode == Mode::Incremental { Some(dialect.server_identity()?) } else { None };
        Ok(Self {
            dialect,
            options,
            context: context.clone(),
            is_resumed: state.log.has_begun,
            state,
            scans: Vec::new(),
            findings: Vec::new(),
            counters: BTreeMap::new(),
            uncut: None,
            snapshots: Snapshots::default(),
            copying: Copying::default(),
            has_planned: false,
            is_polling: false,
            has_polled: false,
            server,
        })
    }

    fn is_unbounded(&self) -> bool {
        self.options.poll_interval.is_some() || self.options.follows_log()
    }

    fn copies_again(&self) -> bool {
        self.options.mode != Mode::LogOnly
    }

    fn sharing(&self) -> Sharing {
        match self.options.mode {
            Mode::LogWithLaterCopies => Sharing::Tables,
            // The tables of an exact copy share one moment.
            _ if self.options.is_exact() => Sharing::Whole,
            Mode::Snapshot => Sharing::Splits,
            _ if self.options.query.is_some() => Sharing::Whole,
            Mode::Incremental | Mode::Cdc | Mode::LogOnly => Sharing::Tables,
        }
    }

    fn time_zone(&self) -> Option<String> {
        self.dialect.server_zone().map(ToString::to_string)
    }

    fn scan(context: &Context) -> ScanInfo {
        crate::scan::of_source(context)
    }

    fn clean(options: Self::Options, context: &Context, remove: bool) -> Result<Vec<String>> {
        D::clean(&options, context, remove)
    }

    fn outline(options: Self::Options, context: &Context, tables: &[Table]) -> Result<Outline> {
        let names = match options.query {
            Some(_) => Vec::new(),
            None => Vec::from_iter(tables.iter().map(|table| table.name().clone())),
        };
        let (mut schema, open_writes) = D::outline(&options, context, &names)?;
        schema.manual.push("accounts, their privileges, and who owns what".to_owned());
        Ok(Outline { schema: serde_json::to_value(schema)?, open_writes })
    }

    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>> {
        if !self.options.mode.copies_beside_log() || self.state.log.rests_on_position(known.iter()) {
            self.state.log.check_server(&mut self.dialect)?;
        }
        let names = BTreeSet::from_iter(known.iter().map(|table| D::quote_table(table.name())));
        self.state.tables.retain(|name, _| names.contains(name));
        self.state.returned.retain(|split| names.contains(&D::quote_table(&split.table)));
        let follows_log = self.options.follows_log();
        let log = &mut self.state.log;
        let discovered = self.dialect.discover(Known {
            tables: &known,
            is_tracked: &|table| follows_log && log.is_tracked(table),
            lacks_foreign_keys: !log.knows_foreign_keys && !known.is_empty(),
        })?;
        if follows_log {
            log.compare(&known, &discovered.tables);
            log.knows_foreign_keys = true;
        }
        self.findings = discovered.findings;
        self.counters = discovered.counters;
        self.scans = discovered.tables.iter().map(|table| self.dialect.scan(table.clone())).collect::<Result<_>>()?;
        Ok(discovered.tables)
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        let mut findings = self.findings.clone();
        findings.extend(self.dialect.server_zone().map(crate::zone::note));
        findings.extend(self.dialect.check(&Vec::from_iter(self.scans.iter().map(Scan::table)))?);
        if let Some(mut limits) = LoadLimits::<D>::open(&self.options, &self.context)? {
            findings.extend(limits.probe.check(&self.options)?);
        }
        Ok(findings)
    }

    fn plan(&mut self, finished: Vec<SplitOf<D>>, running: usize) -> Result<Plan<SplitOf<D>>> {
        for split in finished {
            self.take_back(split)?;
        }
        let mut plan = Plan::new(Next::More);
        plan.info.counters.append(&mut self.counters);
        if !self.has_planned {
            self.has_planned = true;
            self.rejoin()?;
        }
        let awaited = self.prepare_snapshot(running, &mut plan)?;
        self.watch_locks()?;
        plan.next = match awaited {
            Some(next) => next,
            None => self.plan_reading(running, &mut plan)?,
        };
        if self.options.follows_log() {
            self.keep_following(&mut plan)?;
        }
        let is_exact = self.options.is_exact() && self.snapshots.is_in_use;
        let exact = if is_exact { self.snapshots.open.as_ref() } else { None };
        self.state.exact_snapshot = exact.map(|open| open.snapshot().clone());
        plan.info.holds_snapshot = exact.is_some();
        Ok(plan)
    }

    fn rewind(&mut self, to: &Destination, splits: Vec<SplitOf<D>>, tables: Vec<Table>) -> Result<Rewound> {
        if !self.options.follows_log() {
            return Err(Error::config("this mode has no log to go back in: copy tables again with `host resync`"));
        }
        for split in splits {
            self.state.log.take_back(split.stream.ok_or_else(still_loading)?)?;
        }
        self.state.log.rewind(&mut self.dialect, to, tables)
    }

    fn state(&self) -> &State<D> {
        &self.state
    }
}

fn database_of(url: &str) -> Option<&str> {
    url.splitn(4, '/').nth(3).filter(|path| !path.is_empty())
}

impl<D: SourceDialect> State<D> {
    /// A place in the log tells whether another server has the same data, and a range of keys does not.
    fn move_to_url(&mut self, options: &OptionsOf<D>, context: &Context) -> Result<()> {
        let url = context.endpoints.get(MAIN_ENDPOINT).map(|endpoint| endpoint.url.clone());
        if let Some(earlier) = &self.url
            && Some(earlier) != url.as_ref()
        {
            let is_same_database = database_of(earlier) == url.as_deref().and_then(database_of);
            if !(options.follows_log() && is_same_database) {
                return Err(Error::config(format!(
                    "the job can't resume, because {}.url has changed since its checkpoint: set it back to {earlier}, or start over with --fresh",
                    context.stage
                )));
            }
        }
        self.url = url;
        Ok(())
    }
}

impl<D: SourceDialect> Planner<D> {
    fn progress_of(&mut self, name: &TableName) -> Option<&mut TableProgress> {
        self.state.tables.get_mut(&D::quote_table(name))
    }

    fn plan_reading(&mut self, running: usize, plan: &mut Plan<SplitOf<D>>) -> Result<Next> {
        self.snapshots.is_in_use = self.snapshots.open.is_some();
        match self.hand_out_copies(plan) {
            Ok(true) => self.after_copies(running, plan),
            Ok(false) => Ok(Next::More),
            Err(error) if error.has_code(SNAPSHOT_LOST) && !self.options.is_exact() => {
                self.snapshots.note_loss();
                Ok(Next::More)
            }
            Err(error) => Err(error),
        }
    }

    /// Takes the last state of a split that has ended.
    fn take_back(&mut self, mut split: SplitOf<D>) -> Result<()> {
        self.copying.end_split(&split.table);
        if let Some(stream) = split.stream.take() {
            self.state.log.take_back(stream)?;
        } else if split.changes.is_some() {
            self.state.log.announced();
        } else if split.is_void && self.options.follows_log() {
            self.state.log.mark_stale(&split.table, true);
        } else if split.is_void {
            self.state.exact_tables.insert(split.table);
        } else if split.is_returned {
            self.snapshots.note_loss_of(split.lost_snapshot.take());
            self.state.returned.push(split);
        } else if let Some(progress) = self.progress_of(&split.table) {
            if split.window.is_some() {
                progress.window = split.window;
                return Ok(());
            }
            let is_last = progress.unfinished == 1 && progress.rest.is_none();
            progress.unfinished = progress.unfinished.saturating_sub(1);
            // A table that is exact only for its lack of a key shares its moment with no other.
            if is_last && self.options.follows_log() && !self.options.is_exact() {
                self.state.exact_tables.remove(&split.table);
            }
        }
        Ok(())
    }

    /// What follows once every copy has been handed out.
    fn after_copies(&mut self, running: usize, plan: &mut Plan<SplitOf<D>>) -> Result<Next> {
        let is_under_snapshot = self.snapshots.open.is_some() || self.options.takes_snapshots(&self.context);
        if self.options.mode == Mode::Snapshot && !is_under_snapshot {
            return Ok(Next::Done);
        }
        // A running split may yet come back, and a newer version of a row must follow the older one.
        if running > 0 || !plan.splits.is_empty() {
            return Ok(self.await_splits(plan));
        }
        if self.snapshots.open.is_some() || self.state.log.has_stale() {
            self.snapshots.close();
            self.state.exact_tables.clear();
            return Ok(Next::More);
        }
        Ok(match self.options.mode {
            Mode::Snapshot => Next::Done,
            Mode::Incremental => self.poll_round(plan),
            _ => self.state.log.follow(&mut self.dialect, &self.context, plan)?,
        })
    }

    /// The server that readers must be on, with this process's fence.
    fn required_server(&self) -> Option<(u64, String)> {
        Some((self.context.fence, self.server.clone()?))
    }
}
