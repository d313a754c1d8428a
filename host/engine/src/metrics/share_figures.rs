//! The whole run's figures: those of the last checkpoint, with what the present attempt has added.
//!
//! So they include the rows of earlier processes, and a row that is read again after a retry counts once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_contract::share::Share;

use crate::metrics::progress::SourceProgress;
use crate::metrics::recent_rejects::RecentRejects;
use crate::state::checkpoint::{Label, NO_TABLE, SourceState, State, TablePhase, Tally};

#[derive(Clone, Default)]
pub struct TableFigures {
    pub phase: TablePhase,
    pub work_done: u64,
    pub work_total: u64,
    pub tally: Tally,
    /// Its names in the sinks.
    pub targets: BTreeSet<String>,
}

impl TableFigures {
    pub fn ratio(&self) -> Option<f64> {
        let Self { phase, work_done, work_total, .. } = *self;
        SourceProgress { rows_read: self.tally.read, work_done, work_total, has_ended: phase.is_read() }.ratio()
    }
}

#[derive(Clone, Default)]
pub struct SourceFigures {
    pub progress: SourceProgress,
    table_work: BTreeMap<String, (u64, u64)>,
    read_tables: BTreeSet<String>,
}

impl SourceFigures {
    pub fn new(progress: SourceProgress, source: &SourceState) -> Self {
        Self { progress, table_work: source.table_work.clone(), read_tables: source.read_tables.clone() }
    }
}

/// What a checkpoint says of a table, apart from its rows.
struct KnownTable {
    label: Label,
    targets: BTreeSet<String>,
    phase_until_read: TablePhase,
    phase_once_read: TablePhase,
    /// Another share has it.
    is_foreign: bool,
}

/// Those of one share, or of a job that is not divided.
#[derive(Clone, Default)]
pub struct ShareFigures {
    /// A table's index is its id.
    tables: Arc<Vec<KnownTable>>,
    /// By table id.
    tallies: BTreeMap<u32, Tally>,
    pub sources: BTreeMap<String, SourceFigures>,
    pub rejects: RecentRejects,
}

impl ShareFigures {
    /// Without rejected rows, which a checkpoint only counts.
    pub fn of(state: &State, share: Option<&Share>) -> Self {
        let tallies = state.tables.iter().zip(0..).map(|(table, id)| (id, table.tally.clone()));
        let mut figures = Self::default();
        figures.tallies.extend(tallies.chain([(NO_TABLE, state.strays.clone())]));
        for (name, source) in &state.sources {
            figures.sources.insert(name.clone(), SourceFigures::new(SourceProgress::of(state, name, source), source));
        }
        figures.note_tables(state, share);
        figures
    }

    pub fn note_tables(&mut self, state: &State, share: Option<&Share>) {
        let known = state.tables.iter().map(|table| KnownTable {
            label: table.label(),
            targets: table.targets.values().map(|target| target.name.to_string()).collect(),
            phase_until_read: state.phase_given(table, state.complete),
            phase_once_read: state.phase_given(table, true),
            is_foreign: share.is_some_and(|share| share.owner(&table.name).is_some_and(|owner| owner != share.index)),
        });
        self.tables = Arc::new(known.collect());
    }

    pub fn tally(&mut self, id: u32) -> &mut Tally {
        self.tallies.entry(id).or_default()
    }

    /// For a table whose copy starts again.
    pub fn forget(&mut self, id: u32) {
        self.tallies.remove(&id);
        self.rejects.forget_table(id);
    }

    /// With that of the rows which belong to no table.
    pub fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.tallies.values()
    }

    /// Adds this share's part of each table.
    pub fn add_tables_to(&self, sums: &mut BTreeMap<Label, TableFigures>) {
        let mut counts = BTreeMap::<&str, usize>::new();
        for table in self.tables.iter() {
            *counts.entry(table.label.0.as_str()).or_default() += 1;
        }
        let no_source = SourceFigures::default();
        let no_rows = Tally::default();
        for (table, id) in self.tables.iter().zip(0_u32..) {
            let tally = self.tallies.get(&id).unwrap_or(&no_rows);
            let (source_name, name) = &*table.label;
            let source = self.sources.get(source_name).unwrap_or(&no_source);
            let phase = if source.read_tables.contains(name) { table.phase_once_read } else { table.phase_until_read };
            if (phase == TablePhase::Dropped || table.is_foreign) && *tally == no_rows {
                continue;
            }
            // A source of one table need not say whose its work is.
            let (work_done, work_total) = match counts[source_name.as_str()] {
                1 => (source.progress.work_done, source.progress.work_total),
                _ => source.table_work.get(name).copied().unwrap_or_default(),
            };
            let first = || TableFigures { phase, ..TableFigures::default() };
            let sum = sums.entry(table.label.clone()).or_insert_with(first);
            sum.phase = sum.phase.min(phase);
            sum.work_done = sum.work_done.saturating_add(work_done);
            sum.work_total = sum.work_total.saturating_add(work_total);
            sum.tally.add(tally);
            sum.targets.extend(table.targets.iter().cloned());
        }
    }
}
