//! Cuts each table's first copy into ranges, and then hands out rounds of looks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_database::snapshot::{Snapshot, max_age, note_further, shares_snapshots};
use weir_database::window::Window;
use weir_sdk::source::{self, Next, Plan, ScanInfo, Sharing};
use weir_sdk::{Context, Error, Finding, Result, Stored, Table};

use super::config::{Mode, Options};
use super::cursor::Measuring;
use super::discovery::Discovery;
use super::scan::Scan;
use super::view::{self, View};
use super::{Key, Split, open_session};
use crate::session::{Reply, Session, quote_all, quote_table};

const DEFAULT_SPLIT_ROWS: u64 = 100_000;
/// After so many snapshots have ended before their time, the copy goes on without any.
const MOST_LOSSES: u32 = 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Begun {
    /// What is left to hand out of the first copy.
    rest: Option<Split>,
    /// None while a split has it.
    window: Option<Window>,
}

/// By the table's quoted name.
#[derive(Default, Serialize, Deserialize)]
pub struct State(BTreeMap<String, Begun>);

impl Stored for State {}

pub struct Planner {
    session: Session,
    options: Options,
    context: Context,
    state: State,
    /// Each with its estimated rows, largest first.
    scans: Vec<(Scan, u64)>,
    findings: Vec<Finding>,
    is_looking: bool,
    has_looked: bool,
    view: Option<View>,
    lost_snapshots: u32,
    /// The server's, unless the job has its own.
    zone: Option<weir_sdk::zone::Zone>,
}

impl source::Planner for Planner {
    type Options = Options;
    type State = State;
    type Split = Split;

    fn open(options: Options, context: &Context, state: State) -> Result<Self> {
        if options.poll_interval.is_some() && options.mode != Mode::Incremental {
            return Err(Error::config("`poll_interval` needs mode = \"incremental\""));
        }
        max_age(options.max_snapshot_age)?;
        let (mut session, context) = (open_session(&options, context)?, context.clone());
        let zone = crate::zone::of_server(&mut session, &context)?;
        let (scans, findings, is_looking, has_looked, view, lost_snapshots) = Default::default();
        Ok(Self {
            session,
            options,
            context,
            state,
            scans,
            findings,
            is_looking,
            has_looked,
            view,
            lost_snapshots,
            zone,
        })
    }

    fn is_endless(&self) -> bool {
        self.options.poll_interval.is_some()
    }

    fn copies_again(&self) -> bool {
        true
    }

    fn sharing(&self) -> Sharing {
        if self.options.mode == Mode::Snapshot { Sharing::Splits } else { Sharing::Tables }
    }

    fn time_zone(&self) -> Option<String> {
        self.zone.as_ref().map(ToString::to_string)
    }

    fn scan(context: &Context) -> ScanInfo {
        weir_database::scan::of_source(context)
    }

    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>> {
        self.state.0.retain(|name, _| known.iter().any(|table| quote_table(table.name()) == *name));
        let schema = &self.session.default_schema()?;
        let mut discovery =
            Discovery { session: &mut self.session, options: &self.options, schema, known, findings: Vec::new() };
        (self.scans, self.findings) = (discovery.scans()?, discovery.findings);
        self.scans.retain(|(scan, _)| self.context.share.as_ref().is_none_or(|share| share.takes(scan.table.name())));
        let time_zone = self.time_zone();
        self.scans.iter_mut().for_each(|(scan, _)| scan.table.info.time_zone.clone_from(&time_zone));
        let tables = self.scans.iter().map(|(scan, _)| scan.table.clone()).collect();
        self.scans.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
        Ok(tables)
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        Ok(self.findings.iter().cloned().chain(self.zone.as_ref().map(crate::zone::note)).collect())
    }

    fn plan(&mut self, finished: Vec<Split>, running: usize) -> Result<Plan<Split>> {
        let (returned, finished): (Vec<_>, Vec<_>) = finished.into_iter().partition(|split| split.snapshot.is_some());
        for Split { table, window, .. } in finished.into_iter().filter(|split| split.window.is_some()) {
            self.state.0.entry(quote_table(&table)).and_modify(|begun| begun.window = window);
        }
        let mut plan = Plan::new(Next::More);
        if self.context.plans_for_workers && self.options.mode == Mode::Snapshot && self.state.0.is_empty() {
            note_further(&mut plan.info, 1, "workers can't share one");
        }
        for split in returned {
            self.give_up(split.snapshot.as_ref());
            if self.state.0.contains_key(&quote_table(&split.table)) {
                let split = Split { snapshot: self.snapshot(&mut plan)?, ..split };
                plan.add(&split.table.clone(), split);
            }
        }
        for index in 0..self.scans.len() {
            let name = self.scans[index].0.table.name().clone();
            while self.cut(index, &mut plan).map_err(|error| error.within(&name))? {
                if plan.splits.len() >= self.context.parallelism as usize {
                    return Ok(plan);
                }
            }
        }
        plan.next = match self.options.mode {
            // A running split may yet come back.
            Mode::Snapshot if self.takes_snapshots() && (running > 0 || !plan.splits.is_empty()) => Next::AfterSplits,
            Mode::Snapshot => {
                self.view = None;
                Next::Done
            }
            // A newer version of a row must follow the older one.
            Mode::Incremental if running > 0 || !plan.splits.is_empty() => Next::AfterSplits,
            Mode::Incremental => self.look(&mut plan),
        };
        Ok(plan)
    }

    fn state(&self) -> &State {
        &self.state
    }
}

/// The key that lies `skipped` rows into a range.
fn first_key(session: &mut Session, scan: &Scan, split: &Split, direction: &str, skipped: u64) -> Reply<Option<Key>> {
    // Only the one row's key is turned into text.
    let (key, (range, parameters)) =
        (quote_all(&scan.reading.order), scan.range(split.after.as_ref(), split.last.as_ref()));
    let row = format!("{} {} OFFSET {skipped} LIMIT 1", scan.select(&[key], &range), scan.order_by(direction));
    split.snapshot.iter().try_for_each(|snapshot| view::enter(session, snapshot, scan))?;
    Ok(session.select_any(&format!("SELECT {} FROM ({row}) AS found", scan.key_texts().join(", ")), &parameters)?.pop())
}

impl Planner {
    fn takes_snapshots(&self) -> bool {
        self.options.mode == Mode::Snapshot && shares_snapshots(&self.context)
    }

    /// Ends the view if a query has found that its snapshot is of no more use.
    fn give_up(&mut self, snapshot: Option<&Snapshot>) {
        let ended = self.view.take_if(|view| snapshot.is_some_and(|own| own.id == view.snapshot.id));
        self.lost_snapshots += u32::from(ended.is_some_and(|view| view.snapshot.is_live(&self.context)));
    }

    /// The one under which a split is to be read from now on.
    fn snapshot(&mut self, plan: &mut Plan<Split>) -> Result<Option<Snapshot>> {
        self.view.take_if(|view| !view.snapshot.is_live(&self.context));
        if self.view.is_none() && self.takes_snapshots() && self.lost_snapshots < MOST_LOSSES {
            self.view = View::open(&self.options, &self.context, &mut self.session)?;
            if self.view.is_none() {
                self.lost_snapshots = MOST_LOSSES;
                note_further(&mut plan.info, 1, "the connections to this address can't share one");
            } else if !self.state.0.is_empty() {
                note_further(
                    &mut plan.info,
                    1,
                    "it was interrupted, or its snapshot has ended or reached max_snapshot_age",
                );
            }
        }
        Ok(self.view.as_ref().map(|view| view.snapshot.clone()))
    }

    /// The copy ends at the highest key that the table has in its snapshot.
    fn begin(&mut self, index: usize, plan: &mut Plan<Split>) -> Result<Begun> {
        let snapshot = self.snapshot(plan)?;
        let (scan, session) = (&self.scans[index].0, &mut self.session);
        let (mut whole, mut window) = (Split { table: scan.table.name().clone(), snapshot, ..Split::default() }, None);
        if let Some(cursor) = &scan.reading.cursor {
            let first = window.insert(Window::first(cursor.scale, &mut Measuring { cursor, session, scan })?);
            whole.condition = Some(cursor.under(first.bounds().0));
        }
        if scan.reading.order.is_empty() {
            return Ok(Begun { rest: Some(whole), window });
        }
        match first_key(session, scan, &whole, " DESC", 0) {
            Err(failure) if failure.is_in_preamble && whole.snapshot.is_some() => {
                session.run("ROLLBACK").map_err(|_| failure)?;
                self.give_up(whole.snapshot.as_ref());
                self.begin(index, plan)
            }
            last => Ok(Begun { rest: last?.map(|last| Split { last: Some(last), ..whole }), window }),
        }
    }

    /// Adds a range of a table's first copy to the plan. False if none is left.
    fn cut(&mut self, index: usize, plan: &mut Plan<Split>) -> Result<bool> {
        let (name, estimated_rows) = (self.scans[index].0.table.name().clone(), self.scans[index].1);
        let mut begun = match self.state.0.get_mut(&quote_table(&name)) {
            Some(Begun { rest: None, .. }) => return Ok(false),
            Some(begun) => std::mem::take(begun),
            None => {
                plan.info.work += estimated_rows;
                plan.info.tables.push((name.clone(), estimated_rows));
                self.begin(index, plan)?
            }
        };
        // Any key will do as the end of a range, so it is sought without the snapshot.
        let mut split = begun.rest.take().map(|split| Split { snapshot: None, ..split });
        // Finding it reads the index, which a throttle would not see.
        if let Some(split) = split.as_mut().filter(|split| split.last.is_some() && !self.context.paced) {
            let rows = self.options.split_rows.unwrap_or(DEFAULT_SPLIT_ROWS);
            let end = first_key(&mut self.session, &self.scans[index].0, split, "", rows - 1)?;
            if end.is_some() && end != split.last {
                begun.rest = Some(Split { after: end.clone(), ..split.clone() });
                split.last = end;
            }
        }
        self.state.0.insert(quote_table(&name), begun);
        let Some(split) = split else { return Ok(false) };
        let snapshot = self.snapshot(plan)?;
        plan.add(&name, Split { snapshot, ..split });
        Ok(true)
    }

    /// Begins a round of looks, or ends the one that has finished.
    fn look(&mut self, plan: &mut Plan<Split>) -> Next {
        let mut windows = self
            .scans
            .iter()
            .filter_map(|(scan, _)| self.state.0.get(&quote_table(scan.table.name()))?.window.as_ref());
        self.is_looking = !self.is_looking || windows.any(Window::starts_over);
        let is_first_look = !std::mem::replace(&mut self.has_looked, true);
        for (Scan { table, reading, .. }, _) in &self.scans {
            let Some((begun, cursor)) = self.state.0.get_mut(&quote_table(table.name())).zip(reading.cursor.as_ref())
            else {
                continue;
            };
            let top = begun.window.as_ref().and_then(|window| window.bounds().1);
            let position = top.map(|top| format!("{} at {} = {}", table.name(), cursor.name, cursor.literal(top)));
            plan.info.position = plan.info.position.take().or(position);
            if let Some(window) = begun.window.take_if(|_| self.is_looking) {
                plan.add(
                    table.name(),
                    Split { table: table.name().clone(), window: Some(window), is_first_look, ..Split::default() },
                );
            }
        }
        if self.is_looking {
            Next::AfterSplits
        } else {
            self.options.poll_interval.map_or(Next::Done, |pause| Next::CaughtUp(pause.0))
        }
    }
}
