//! What a run did.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};
use weir_contract::share::Share;

use crate::metrics::committed::CommittedRows;
use crate::metrics::latency::Latency;
use crate::metrics::telemetry::{Label, Telemetry};
use crate::state::checkpoint::{State, Tally};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// With those that could not be read.
    pub rows_read: u64,
    /// The sum over all sinks.
    pub rows_written: u64,
    pub rows_rejected: u64,
}

impl std::ops::Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            rows_read: self.rows_read + other.rows_read,
            rows_written: self.rows_written + other.rows_written,
            rows_rejected: self.rows_rejected + other.rows_rejected,
        }
    }
}

impl Totals {
    pub fn of<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Self {
        let one = |tally: &Tally| Self {
            rows_read: tally.read,
            rows_written: tally.written.values().sum(),
            rows_rejected: tally.rejected,
        };
        tallies.into_iter().fold(Self::default(), |sum, tally| sum + one(tally))
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            rows_read: self.rows_read.saturating_sub(earlier.rows_read),
            rows_written: self.rows_written.saturating_sub(earlier.rows_written),
            rows_rejected: self.rows_rejected.saturating_sub(earlier.rows_rejected),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    pub job: String,
    /// The job has reached its end.
    pub complete: bool,
    /// It had reached its end before, and found nothing to add.
    pub nothing_new: bool,
    /// A source waits for more rows, so only a signal ends the job.
    #[serde(rename = "endless")]
    pub unbounded: bool,
    /// `host cutover` has ended the run.
    #[serde(skip)]
    pub is_cut_over: bool,
    /// What this process has committed.
    #[serde(flatten)]
    pub own: Totals,
    /// Since the last fresh start.
    pub total: Totals,
    /// The rows that this process has committed to each sink.
    pub sinks: BTreeMap<String, u64>,
    #[serde(serialize_with = "as_count")]
    pub tables: BTreeSet<Label>,
    pub counters: BTreeMap<String, u64>,
    pub latency: Latency,
    pub seconds: f64,
    pub retries: u64,
    /// The folder of the rejected rows, if there are any.
    pub rejects: Option<String>,
    pub error: Option<String>,
}

fn as_count<S: Serializer>(tables: &BTreeSet<Label>, serializer: S) -> Result<S::Ok, S::Error> {
    tables.len().serialize(serializer)
}

impl Summary {
    /// With that of another share.
    pub fn beside(mut self, other: Self) -> Self {
        for (sums, counts) in [(&mut self.sinks, other.sinks), (&mut self.counters, other.counters)] {
            counts.into_iter().for_each(|(name, count)| *sums.entry(name).or_default() += count);
        }
        self.tables.extend(other.tables);
        Self {
            complete: self.complete && other.complete,
            nothing_new: self.nothing_new && other.nothing_new,
            unbounded: self.unbounded || other.unbounded,
            is_cut_over: self.is_cut_over || other.is_cut_over,
            own: self.own + other.own,
            total: self.total + other.total,
            retries: self.retries + other.retries,
            rejects: self.rejects.or(other.rejects),
            ..self
        }
    }

    /// With what the process did before. This total has that in it, unless it has no rows.
    pub fn after(self, earlier: Self) -> Self {
        let complete = self.complete;
        let nothing_new = self.nothing_new && earlier.own == Totals::default();
        let total = if self.total == Totals::default() { earlier.total } else { self.total };
        Self { complete, nothing_new, total, ..self.beside(earlier) }
    }
}

/// What outlives an attempt.
#[derive(Default)]
pub struct Ledger {
    id: String,
    /// The checkpoint at which this process came in.
    start: Option<State>,
    pub latest: State,
    pub unbounded: bool,
    /// The attempt stopped only to make way for the next.
    pub begins_again: bool,
    pub is_cut_over: bool,
}

impl Ledger {
    pub fn named(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }

    /// Whether this process has owned the job.
    pub fn has_begun(&self) -> bool {
        self.start.is_some()
    }

    pub fn begin(&mut self, state: &State) {
        self.start.get_or_insert_with(|| state.clone());
        self.latest = state.clone();
    }

    /// Earlier processes' rows of this table no longer count.
    pub fn forget(&mut self, id: u32) {
        if let Some(table) = self.start.as_mut().and_then(|start| start.tables.get_mut(id as usize)) {
            table.tally = Tally::default();
        }
    }

    /// Shows what has been committed while the job still runs. A share leaves out the tables of the others.
    pub fn publish(&self, telemetry: &Telemetry, share: Option<&Share>) {
        let start = self.start.as_ref().unwrap_or(&self.latest);
        let totals = Totals::of(self.latest.tallies()).since(Totals::of(start.tallies()));
        let mut rows = CommittedRows { totals, ..CommittedRows::default() };
        for (id, table) in self.latest.tables.iter().enumerate() {
            let own = Totals::of([&table.tally]).since(Totals::of(start.tables.get(id).map(|table| &table.tally)));
            let is_foreign =
                share.is_some_and(|share| share.owner(&table.name).is_some_and(|owner| owner != share.index));
            if own != Totals::default() || !(table.dropped || is_foreign) {
                let known = rows.tables.entry(table.label()).or_default();
                *known = *known + own;
            }
        }
        telemetry.committed_rows.set(&self.id, rows);
    }

    pub fn summary(&self) -> Summary {
        let latest = &self.latest;
        let start = self.start.as_ref().unwrap_or(&self.latest);
        let [before, total] = [start, latest].map(|state| Totals::of(state.tallies()));
        let written = |state: &State| {
            let mut sums = BTreeMap::new();
            for (sink, rows) in state.tables.iter().flat_map(|table| &table.tally.written) {
                *sums.entry(sink.clone()).or_default() += rows;
            }
            sums
        };
        let since = |mut now: BTreeMap<String, u64>, then: &BTreeMap<String, u64>| {
            now.iter_mut()
                .for_each(|(name, count)| *count = count.saturating_sub(then.get(name).copied().unwrap_or(0)));
            now
        };
        let own = total.since(before);

        Summary {
            complete: latest.complete,
            nothing_new: start.complete
                && latest.complete
                && own == Totals::default()
                && start.tables.len() == latest.tables.len(),
            unbounded: self.unbounded,
            is_cut_over: self.is_cut_over,
            own,
            total,
            sinks: since(written(latest), &written(start)),
            tables: latest.tables.iter().filter(|table| !table.dropped).map(|table| table.label()).collect(),
            counters: since(latest.counters.clone(), &start.counters)
                .into_iter()
                .filter(|(_, count)| *count > 0)
                .collect(),
            ..Summary::default()
        }
    }
}
