//! Cuts each table's first copy into ranges, and then hands out rounds of looks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};
use weir_databases::window::Window;
use weir_sdk::source::{self, Next, Plan, ScanInfo, Sharing};
use weir_sdk::{Context, Error, Finding, Result, Stored, Table};

use super::config::{Mode, Options};
use super::discovery::Discovery;
use super::scan::Scan;
use super::{Key, Split, open_session};
use crate::session::{Session, quote_all, quote_table};

const DEFAULT_SPLIT_ROWS: u64 = 100_000;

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
}

impl source::Planner for Planner {
    type Options = Options;
    type State = State;
    type Split = Split;

    fn open(options: Options, context: &Context, state: State) -> Result<Self> {
        if options.poll_interval.is_some() && options.mode != Mode::Incremental {
            return Err(Error::config("`poll_interval` needs mode = \"incremental\""));
        }
        let (session, (scans, findings, is_looking)) = (open_session(&options, context)?, Default::default());
        Ok(Self { session, options, context: context.clone(), state, scans, findings, is_looking })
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

    fn scan(context: &Context) -> ScanInfo {
        weir_databases::scan::of_source(context)
    }

    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>> {
        self.state.0.retain(|name, _| known.iter().any(|table| quote_table(table.name()) == *name));
        let schema = &self.session.default_schema()?;
        let mut discovery =
            Discovery { session: &mut self.session, options: &self.options, schema, known, findings: Vec::new() };
        (self.scans, self.findings) = (discovery.scans()?, discovery.findings);
        self.scans.retain(|(scan, _)| self.context.share.as_ref().is_none_or(|share| share.takes(scan.table.name())));
        let tables = self.scans.iter().map(|(scan, _)| scan.table.clone()).collect();
        self.scans.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
        Ok(tables)
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        Ok(self.findings.clone())
    }

    fn plan(&mut self, finished: Vec<Split>, running: usize) -> Result<Plan<Split>> {
        for Split { table, window, .. } in finished.into_iter().filter(|split| split.window.is_some()) {
            self.state.0.entry(quote_table(&table)).and_modify(|begun| begun.window = window);
        }
        let mut plan = Plan::new(Next::More);
        for index in 0..self.scans.len() {
            let name = self.scans[index].0.table.name().clone();
            while self.cut(index, &mut plan).map_err(|error| error.within(&name))? {
                if plan.splits.len() >= self.context.parallelism as usize {
                    return Ok(plan);
                }
            }
        }
        plan.next = match self.options.mode {
            Mode::Snapshot => Next::Done,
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

fn first_key(
    session: &mut Session,
    scan: &Scan,
    range: (Vec<String>, Key),
    direction: &str,
    skipped: u64,
) -> Result<Option<Key>> {
    // Only the one row's key is turned into text.
    let key = quote_all(&scan.reading.order);
    let row = format!("{} {} OFFSET {skipped} LIMIT 1", scan.select(&[key], &range.0), scan.order_by(direction));
    Ok(session.select_any(&format!("SELECT {} FROM ({row}) AS found", scan.key_texts().join(", ")), &range.1)?.pop())
}

/// The copy ends at the highest key that the table has now.
fn begin(session: &mut Session, scan: &Scan) -> Result<Begun> {
    let (mut whole, mut window) = (Split { table: scan.table.name().clone(), ..Split::default() }, None);
    if let Some(cursor) = &scan.reading.cursor {
        let (_, floor) = cursor.survey(session, &scan.relation, scan.lookback(cursor)?)?;
        (whole.condition, window) = (Some(cursor.under(floor)), Some(Window::above(floor)));
    }
    if !scan.reading.order.is_empty() {
        whole.last = first_key(session, scan, Default::default(), " DESC", 0)?;
    }
    Ok(Begun { rest: Some(whole).filter(|whole| whole.last.is_some() || scan.reading.order.is_empty()), window })
}

impl Planner {
    /// Adds a range of a table's first copy to the plan. False if none is left.
    fn cut(&mut self, index: usize, plan: &mut Plan<Split>) -> Result<bool> {
        let (scan, estimated_rows) = &self.scans[index];
        let begun = match self.state.0.entry(quote_table(scan.table.name())) {
            Entry::Occupied(begun) => begun.into_mut(),
            Entry::Vacant(place) => {
                plan.info.work += estimated_rows;
                plan.info.tables.push((scan.table.name().clone(), *estimated_rows));
                place.insert(begin(&mut self.session, scan)?)
            }
        };
        let Some(mut split) = begun.rest.take() else { return Ok(false) };
        // Finding the end of a range reads the index, which a throttle would not see.
        if split.last.is_some() && !self.context.paced {
            let (range, rows) = (
                scan.range(split.after.as_ref(), split.last.as_ref()),
                self.options.split_rows.unwrap_or(DEFAULT_SPLIT_ROWS),
            );
            let end = first_key(&mut self.session, scan, range, "", rows - 1)?;
            if end.is_some() && end != split.last {
                begun.rest = Some(Split { after: end.clone(), ..split.clone() });
                split.last = end;
            }
        }
        plan.add(scan.table.name(), split);
        Ok(true)
    }

    /// Begins a round of looks, or ends the one that has finished.
    fn look(&mut self, plan: &mut Plan<Split>) -> Next {
        self.is_looking = !self.is_looking;
        for (Scan { table, reading, .. }, _) in &self.scans {
            let Some((begun, cursor)) = self.state.0.get_mut(&quote_table(table.name())).zip(reading.cursor.as_ref())
            else {
                continue;
            };
            let top = begun.window.as_ref().and_then(|window| window.bounds().1);
            let position = top.map(|top| format!("{} at {} = {}", table.name(), cursor.name, cursor.literal(top)));
            plan.info.position = plan.info.position.take().or(position);
            if let Some(window) = begun.window.take_if(|_| self.is_looking) {
                plan.add(table.name(), Split { table: table.name().clone(), window: Some(window), ..Split::default() });
            }
        }
        if self.is_looking {
            Next::AfterSplits
        } else {
            self.options.poll_interval.map_or(Next::Done, |pause| Next::CaughtUp(pause.0))
        }
    }
}
