//! Asks each sink how changes to whole tables will land. Nothing is written here.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use weir_contract::documents::{ChangeKind, Delivery, Distribution, Finding, Severity};
use weir_contract::name::TableName;
use weir_contract::table::Table;
use weir_contract::{Error, ErrorClass, Result};

use super::{Branch, GraphBuilder, SinkEdge, Transforms, decode_table, masks};
use crate::graph::roles::Committer;
use crate::job::Job;
use crate::state::checkpoint::{ResetCause, TableState, Tally, TargetState};

const MOST_ERRORS_SHOWN: usize = 20;

#[derive(Clone)]
pub struct Change {
    pub source: usize,
    pub kind: ChangeKind,
    pub table: Arc<Table>,
}

#[derive(Default)]
pub struct Planned {
    /// The sink, and what it is to apply.
    pub steps: Vec<(usize, ChangeKind, TargetState)>,
    pub changed: BTreeSet<u32>,
    /// Tables whose copy starts again.
    pub reset: BTreeSet<u32>,
    /// Those too, and tables that are emptied or dropped.
    pub emptied: BTreeSet<u32>,
    pub findings: Vec<Finding>,
    /// By sink and table id.
    pub column_types: HashMap<(usize, u32), Vec<String>>,
}

/// Brings `tables` up to date. It reports every refusal at once.
pub fn plan_changes<'job>(
    job: &'job Job,
    transforms: &Transforms<'job>,
    committers: &mut [Committer],
    tables: &mut Vec<TableState>,
    changes: &[Change],
    is_opening: bool,
) -> Result<Planned> {
    // Tables that readers define come one by one, so no pattern can be judged by them, nor by one share's.
    let is_first = is_opening && tables.is_empty() && job.share.is_none();
    let has_nothing_masked = tables.is_empty() && (is_opening || job.share.is_none());
    if is_opening && transforms.have_masks() {
        masks::resume(job, transforms, tables)?;
    }
    let mut builder = GraphBuilder::new(job, transforms);
    let mut ids: HashMap<_, _> =
        tables.iter().zip(0..).map(|(table, id)| ((table.source.clone(), table.name.clone()), id)).collect();
    let mut built = Vec::new();
    for change in changes {
        let source = job.sources[change.source].name.clone();
        let name = change.table.name().clone();
        let id = *ids.entry((source.clone(), name.clone())).or_insert_with(|| {
            tables.push(TableState::new(source, name));
            tables.len() as u32 - 1
        });
        let branch = (change.kind == ChangeKind::Define).then(|| builder.build(change.source, id, &change.table));
        built.push((change, id, branch.transpose()?));
    }
    if is_first && !changes.is_empty() {
        builder.check_patterns()?;
    }

    let mut findings = Vec::new();
    if transforms.have_masks() {
        let defined = built.iter().filter_map(|(change, id, branch)| Some((&change.table, *id, branch.as_ref()?)));
        let shapes = defined.clone().map(|(table, _, branch)| (table.column_names().collect(), branch.maskings(job)));
        let shapes = shapes.filter(|(_, masks)| !masks.is_empty()).collect();
        let round = masks::Round { job, transforms, tables, changes, is_first: has_nothing_masked, shapes };
        for (table, id, branch) in defined {
            round.check(&tables[id as usize], table, branch)?;
            findings.extend(masks::notes(job, table, branch));
        }
    }
    findings.extend(transforms.check(is_first && !changes.is_empty())?);

    let planned = Planned { findings, ..Planned::default() };
    let mut planning = Planning {
        job,
        has_masks: transforms.have_masks(),
        committers,
        sharers: HashMap::new(),
        resets: BTreeSet::new(),
        planned,
    };
    planning.count_sharers(tables, &built);
    planning.foresee(tables, &built)?;
    planning.resets =
        built.iter().filter(|(change, ..)| change.kind == ChangeKind::Reset).map(|(_, id, _)| *id).collect();
    let mut refusals = Vec::new();
    for (change, id, branch) in built {
        let result = match branch {
            Some(branch) => planning.define(tables, id, &change.table, &branch),
            None => planning.change(transforms, &mut tables[id as usize], id, change),
        };
        match result {
            Err(error) if error.class == ErrorClass::Config && refusals.len() < MOST_ERRORS_SHOWN => {
                refusals.push(error)
            }
            Err(_) if !refusals.is_empty() => break,
            other => other?,
        }
    }
    refusals.dedup();
    Error::all(refusals)?;
    planning.align_sharers(tables)?;
    check_destinations(job, tables)?;
    if changes.iter().any(|change| change.kind == ChangeKind::Define && !change.table.info.foreign_keys.is_empty()) {
        crate::graph::cascade::check(job, transforms, tables)?;
    }
    Ok(planning.planned)
}

struct Planning<'a, 'job, 'open> {
    job: &'job Job,
    has_masks: bool,
    committers: &'a mut [Committer<'open>],
    /// The tables that come to each name of each sink.
    sharers: HashMap<(usize, TableName), BTreeSet<u32>>,
    /// The tables whose copy starts again in this round.
    resets: BTreeSet<u32>,
    planned: Planned,
}

impl Planning<'_, '_, '_> {
    fn count_sharers(&mut self, tables: &[TableState], built: &[(&Change, u32, Option<Branch>)]) {
        let mut count = |sink, name: &TableName, id| self.sharers.entry((sink, name.clone())).or_default().insert(id);
        for (sink, stage) in self.job.sinks.iter().enumerate() {
            for target in tables.iter().filter_map(|table| table.targets.get(&stage.name)) {
                count(sink, &target.name, target.id);
            }
        }
        for (_, id, branch) in built {
            for edge in branch.iter().flat_map(Branch::edges) {
                count(edge.sink, edge.table.name(), *id);
            }
        }
    }

    /// Tells each sink which new tables it will be asked about, so that it can look for all of them at once.
    fn foresee(&mut self, tables: &[TableState], built: &[(&Change, u32, Option<Branch>)]) -> Result<()> {
        let new = built.iter().filter(|(_, id, _)| tables[*id as usize].dropped);
        let edges = Vec::from_iter(new.flat_map(|(_, _, branch)| branch.iter().flat_map(Branch::edges)));
        for (sink, committer) in self.committers.iter_mut().enumerate() {
            committer.foresee(edges.iter().filter(|edge| edge.sink == sink).map(|edge| edge.table.name()))?;
        }
        Ok(())
    }

    fn define(&mut self, tables: &mut [TableState], id: u32, table: &Table, branch: &Branch) -> Result<()> {
        let known = &tables[id as usize];
        if !known.dropped && decode_table(known.definition.as_ref())? == *table {
            return Ok(());
        }
        let mut state = TableState { definition: table.encode()?.into(), dropped: false, ..known.clone() };
        state.restarts |= known.dropped && table.info.is_reset_by_host();
        state.copied &= !known.dropped;
        state.masks = self.has_masks.then(|| branch.maskings(self.job));
        for edge in branch.edges() {
            let sink = &self.job.sinks[edge.sink];
            let name = edge.table.name().clone();
            let others = self.sharers[&(edge.sink, name.clone())].iter().filter(|other| **other != id);
            let others: Vec<_> = others.map(|other| &tables[*other as usize]).collect();
            self.check_merge(edge, &state, others.first().copied())?;
            let previous = state.targets.remove(&sink.name);
            let target = TargetState {
                id,
                name,
                definition: edge.table.encode()?.into(),
                plan: previous.as_ref().and_then(|previous| previous.plan.clone()),
                shared: edge.may_merge || !others.is_empty(),
                is_already_open: previous
                    .as_ref()
                    .map_or(others.iter().any(|other| !other.dropped), |previous| previous.is_already_open),
                copied: state.copied,
                origin: edge
                    .route
                    .and_then(|route| self.job.routes[route].origin_column.clone())
                    .zip(edge.origin_name.clone()),
            };
            let target = self.ask(
                edge.sink,
                (ChangeKind::Define, ResetCause::default()),
                target,
                previous.as_ref().map(|previous| &*previous.definition.0),
            )?;
            state.targets.insert(sink.name.clone(), target);
        }
        tables[id as usize] = state;
        self.planned.changed.insert(id);
        Ok(())
    }

    /// Changes to one key must take one way, whichever table they come from. A sink plans each table by itself.
    fn align_sharers(&mut self, tables: &mut [TableState]) -> Result<()> {
        for ((sink, _), ids) in self.sharers.iter().filter(|(_, ids)| ids.len() > 1) {
            let sink = &self.job.sinks[*sink].name;
            let target = |id: &u32| tables[*id as usize].targets.get(sink).filter(|target| target.shares_keys());
            let plans = ids.iter().filter_map(|id| Some((*id, target(id)?.plan.clone()?)));
            let plans =
                Vec::from_iter(plans.filter(|(_, plan)| plan.finds_rows && plan.distribution != Distribution::Any));
            let Some((first_id, first)) = plans.first() else { continue };
            let are_alike =
                plans.iter().all(|(_, own)| (own.delivery, own.distribution) == (first.delivery, first.distribution));
            if are_alike
                || decode_table(tables[*first_id as usize].targets[sink].definition.as_ref())?.info.key.is_empty()
            {
                continue;
            }
            let is_single = plans.iter().any(|(_, plan)| plan.distribution == Distribution::Single);
            let is_transactional = plans.iter().any(|(_, plan)| plan.delivery == Delivery::Transactional);
            for (id, mut plan) in plans {
                plan.distribution = if is_single { Distribution::Single } else { Distribution::Table };
                if is_transactional {
                    plan.delivery = Delivery::Transactional;
                }
                tables[id as usize].targets.entry(sink.clone()).and_modify(|target| target.plan = Some(plan));
                self.planned.changed.insert(id);
            }
        }
        Ok(())
    }

    /// Whether every table that lands there is copied again, so that none has rows to keep.
    fn are_all_reset(&self, sink: usize, name: &TableName) -> bool {
        self.sharers.get(&(sink, name.clone())).is_none_or(|ids| ids.is_subset(&self.resets))
    }

    /// Fails if rows of a merged table come again, and nothing would take the place of the earlier ones.
    fn check_recount(&self, transforms: &Transforms, state: &TableState, change: &Change) -> Result<()> {
        let is_renamed = change.kind == ChangeKind::Drop && change.table.info.is_renamed;
        if state.tally.read == 0 || !(is_renamed || change.kind == ChangeKind::Reset) {
            return Ok(());
        }
        for (sink, stage) in self.job.sinks.iter().enumerate() {
            let Some(target) = state.targets.get(&stage.name).filter(|target| target.shares_keys()) else { continue };
            let counts = |index: &usize| {
                transforms.info(*index).merges_tables && self.job.transforms[*index].settings.takes(&state.name)
            };
            let is_counted = self.job.transforms_before(stage).iter().any(counts);
            let is_appended = is_renamed && change.table.info.key.is_empty();
            if (is_counted || is_appended) && !self.are_all_reset(sink, &target.name) {
                let name = &state.name;
                let event = if is_renamed { "was renamed" } else { "must be copied again" };
                return Err(Error::config(format!(
                    "{name} {event}, so {} would count its rows twice, among those of other tables: start over with --fresh",
                    target.name
                )));
            }
        }
        Ok(())
    }

    fn check_merge(&self, edge: &SinkEdge, table: &TableState, other: Option<&TableState>) -> Result<()> {
        let Some(other) = other else { return Ok(()) };
        let advice = match edge.route.map(|index| &self.job.routes[index]) {
            None => "Add a [[route]] that merges them, or keeps them apart",
            Some(_) if edge.is_total => return Ok(()),
            Some(route) if edge.table.info.key.is_empty() || route.keys_unique || route.origin_column.is_some() => {
                return Ok(());
            }
            Some(_) => "Equal keys would overwrite each other: give the route an origin_column, or keys_unique = true",
        };
        let name = |table: &TableState| match self.job.sources.len() {
            1 => table.name.to_string(),
            _ => format!("{} of \"{}\"", table.name, table.source),
        };
        let mut names = [name(table), name(other)];
        names.sort();
        Err(Error::config(format!("{} both become {}. {advice}", names.join(" and "), edge.table.name())))
    }

    fn change(&mut self, transforms: &Transforms, state: &mut TableState, id: u32, change: &Change) -> Result<()> {
        // A change may come again after a restart.
        if state.dropped || (change.kind == ChangeKind::Copied && state.copied) {
            return Ok(());
        }
        self.check_recount(transforms, state, change)?;
        let interrupts_copy = change.kind == ChangeKind::Reset && !state.copied;
        let written = state.tally.written.clone();
        match change.kind {
            ChangeKind::Copied => {
                state.copied = true;
                state.restarts = false;
            }
            ChangeKind::Reset => {
                state.copied = false;
                state.restarts = change.table.info.is_reset_by_host();
                state.tally = Tally::default();
                self.planned.reset.insert(id);
            }
            ChangeKind::Drop => {
                state.dropped = true;
                state.restarts = false;
            }
            ChangeKind::Define | ChangeKind::Truncate => {}
        }
        if change.kind != ChangeKind::Copied {
            transforms.clear(id)?;
            self.planned.emptied.insert(id);
        }
        for (sink, stage) in self.job.sinks.iter().enumerate() {
            if let Some(target) = state.targets.remove(&stage.name) {
                let has_rows = written.get(&stage.name).is_some_and(|rows| *rows > 0);
                let cause =
                    ResetCause { purged: change.table.info.is_purged, interrupted: interrupts_copy && has_rows };
                let target =
                    self.ask(sink, (change.kind, cause), TargetState { copied: state.copied, ..target }, None)?;
                state.targets.insert(stage.name.clone(), target);
            }
        }
        self.planned.changed.insert(id);
        Ok(())
    }

    fn ask(
        &mut self,
        sink: usize,
        (kind, cause): (ChangeKind, ResetCause),
        mut target: TargetState,
        previous: Option<&Vec<u8>>,
    ) -> Result<TargetState> {
        let stage = &self.job.sinks[sink];
        let starts_over = kind == ChangeKind::Reset && target.shares_keys() && self.are_all_reset(sink, &target.name);
        let asked = TargetState { shared: target.shared && !starts_over, ..target.clone() };
        let mut plan = self.committers[sink].plan(kind, &asked.for_plan(stage, cause)?, previous)?;
        let findings = plan.findings.drain(..).map(|finding| stage.finding(finding));
        let (problems, others): (Vec<_>, Vec<_>) = findings.partition(|finding| finding.severity == Severity::Problem);
        Error::all(problems.into_iter().map(|problem| Error::config(problem.message)))?;
        self.planned.findings.extend(others);
        self.planned.column_types.insert((sink, target.id), std::mem::take(&mut plan.column_types));
        target.plan = Some(plan);
        self.planned.steps.push((sink, kind, target.clone()));
        Ok(target)
    }
}

/// Tables must not meet by accident, as through a sink's template.
fn check_destinations(job: &Job, tables: &[TableState]) -> Result<()> {
    let mut taken = HashMap::new();
    for sink in &job.sinks {
        for target in tables.iter().filter_map(|table| table.targets.get(&sink.name)) {
            if let Some(files) = target.plan.as_ref().and_then(|plan| plan.files.as_ref()) {
                job.sources.iter().chain(&job.lookups).try_for_each(|source| source.check_files_apart(sink, files))?;
            }
            let plan = target.plan.as_ref().filter(|plan| !plan.is_multi_table);
            let Some(destination) = plan.and_then(|plan| plan.destination.as_ref()) else { continue };
            let first = *taken.entry((&sink.name, destination)).or_insert(&target.name);
            if *first != target.name {
                return Err(sink.fault(Error::config(format!(
                    "{first} and {} would both be written to {destination}. Keep them apart, or merge them with a [[route]]",
                    target.name
                ))));
            }
        }
    }
    Ok(())
}
