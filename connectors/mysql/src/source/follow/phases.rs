//! The planner's part in following the log: it stores a position, has tables copied, has the log
//! replayed up to the present, and then hands out the split that never ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_sdk::source::{Next, Plan, SplitInfo};
use weir_sdk::{ChangeKind, Context, Error, Result, Table, TableName, system};

use super::position::Position;
use super::start::Start;
use super::{Ahead, Overlap, Stream};
use crate::column::Column;
use crate::session::Session;
use crate::source::Split;
use crate::source::config::Mode;
use crate::source::definition::{Definer, placeholder, shape_of};
use crate::source::discovery::{Described, describe_now};
use crate::source::scan::{READING, Reading};

const MOST_DESCRIPTIONS: usize = 10;
/// How often one process copies a table again for a cascade that met its copy.
const MOST_BLURS: u32 = 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    /// None before the first position, and while a split has it.
    stream: Option<Stream>,
    pub has_begun: bool,
    /// Tables to describe and copy, and whether a sink has rows of each.
    stale: Vec<(TableName, bool)>,
    /// Those of them whose new definitions are on their way to the sinks.
    announcing: Vec<(TableName, bool)>,
    /// Tables that were described at a position.
    described: BTreeSet<TableName>,
    /// Tables that were taken out of the job, and so have missed changes.
    left: BTreeSet<TableName>,
    /// Stale tables that have lost a partition's rows, with their columns at that point.
    purged: Vec<(TableName, Vec<Column>)>,
    /// Stored definitions have their foreign keys.
    pub knows_foreign_keys: bool,

    #[serde(skip)]
    blurs: BTreeMap<TableName, u32>,
    #[serde(skip)]
    has_replayed: bool,
}

/// What is left of the copies.
pub struct Owed {
    pub needs_view: bool,
    /// The tables among them that have foreign keys.
    pub children: Vec<TableName>,
}

pub enum Step {
    Wait(Next),
    /// These tables have new definitions, or none any more.
    Described(Described, Box<Start>),
    /// Copies may be handed out.
    Copy,
}

impl Phases {
    pub fn mark_stale(&mut self, name: &TableName, has_rows: bool) {
        let had_rows = self.stale.extract_if(.., |(other, _)| other == name).any(|(_, had_rows)| had_rows);
        self.stale.push((name.clone(), has_rows || had_rows));
    }

    /// For a position that no reader holds, as during a copy.
    pub fn check_server(&self, session: &Session) -> Result<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        stream.check_log(session)?;
        stream.ahead.iter().try_for_each(|ahead| ahead.position.check_server(session))
    }

    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub fn add_overlap(&mut self, overlap: Overlap) {
        if let Some(stream) = &mut self.stream {
            stream.add_snapshot(overlap, self.purged.iter().map(|(name, _)| name));
        }
    }

    /// Whether the log has kept its stored definition up to date.
    pub fn is_tracked(&self, table: &Table) -> bool {
        let is_from_log = table.native::<Reading>(READING).is_some_and(|reading| reading.is_from_log);
        (is_from_log || self.described.contains(table.name())) && !self.left.contains(table.name())
    }

    /// Notes which of the job's tables are new, or back, and which of the known ones have left it.
    pub fn compare(&mut self, known: &[Table], tables: &[Table]) {
        let [known_names, names] =
            [known, tables].map(|tables| tables.iter().map(|table| table.name().clone()).collect::<BTreeSet<_>>());
        self.described.retain(|name| known_names.contains(name));
        for table in tables {
            if !self.is_tracked(table) {
                self.mark_stale(table.name(), self.left.contains(table.name()));
            }
        }
        self.left = &known_names - &names;
    }

    /// From now on the tables keep their position, since their rows may reach a sink.
    pub fn announced(&mut self) {
        let announced = std::mem::take(&mut self.announcing);
        self.purged.retain(|(name, _)| announced.iter().all(|(other, _)| other != name));
    }

    pub fn take_back(&mut self, mut stream: Stream) -> Result<()> {
        std::mem::take(&mut stream.stale).iter().for_each(|(name, has_rows)| self.mark_stale(name, *has_rows));
        self.purged.append(&mut stream.purged);
        for name in std::mem::take(&mut stream.blurred) {
            let count = self.blurs.entry(name.clone()).or_default();
            *count += 1;
            if *count > MOST_BLURS {
                return Err(Error::data(format!(
                    "cascades have met each of {count} copies of {name} between two snapshots: raise max_snapshot_age above \
                     the time that its copy takes, or set consistency = \"exact\""
                )));
            }
        }
        self.stream = Some(stream);
        Ok(())
    }

    pub fn prepare(
        &mut self,
        session: &Session,
        definer: &Definer,
        context: &Context,
        running: usize,
        owed: Owed,
        plan: &mut Plan<Split>,
    ) -> Result<Step> {
        // An earlier process stopped before the sinks had them, and so before it copied a row.
        std::mem::take(&mut self.announcing).iter().for_each(|(name, has_rows)| self.mark_stale(name, *has_rows));
        if self.has_begun && self.stale.is_empty() && self.stream.is_some() && !owed.needs_view {
            return Ok(Step::Copy);
        } else if running > 0 {
            return Ok(Step::Wait(Next::AfterSplits));
        }
        self.check_server(session)?;
        let (start, tables) = self.describe_stale(session, definer, context)?;
        let (copies, past) = (definer.options.mode == Mode::Cdc, definer.options.start_in_the_past());
        let mut stream = match (self.stream.take(), past) {
            (Some(stream), _) => stream,
            (None, Some(start)) => Stream::in_the_past(session, start)?,
            (None, None) => Stream::at(start.first.clone()),
        };
        if stream.log_file.is_none() && stream.position.server == start.first.server {
            stream.log_file = stream.check_log(session)?;
        }
        let replayed = self.replayed(&tables)?;
        stream.place_copies(&start, &tables, &replayed, owed.children, copies);
        self.stream = Some(stream);
        self.described.extend(tables.iter().map(|(name, _)| name.clone()));
        plan.splits.push((Split::of_changes(context.fence, &self.changes(&tables, copies)?)?, SplitInfo::default()));
        (self.has_begun, self.has_replayed, self.announcing) = (true, false, std::mem::take(&mut self.stale));
        Ok(Step::Described(tables, Box::new(start)))
    }

    /// The purged tables for which the log is not skipped up to their new copy. A sink may keep their old rows, and must then
    /// get each deletion.
    fn replayed(&self, tables: &Described) -> Result<Vec<TableName>> {
        let stored = |column: &Column| (column.name.clone(), column.kind().ok(), column.collation.clone());
        let mut replayed = Vec::new();
        for table in tables.iter().filter_map(|(_, table)| table.as_ref()).filter(|table| table.info.overlaps) {
            let Some((name, columns)) = self.purged.iter().rfind(|(name, _)| name == table.name()) else { continue };
            let shape = shape_of(table)?;
            if shape.columns.iter().map(stored).eq(columns.iter().map(stored)) {
                replayed.push(name.clone());
            }
        }
        Ok(replayed)
    }

    /// What the sinks must hear of the stale tables, which are described so.
    fn changes(&self, tables: &Described, copies: bool) -> Result<Vec<(ChangeKind, Table)>> {
        let mut changes = Vec::new();
        for ((name, table), (_, has_rows)) in tables.iter().zip(&self.stale) {
            let Some(table) = table else {
                changes.push((ChangeKind::Drop, placeholder(name)?));
                continue;
            };
            if *has_rows && copies {
                system::info(format_args!(
                    "{name} is copied again, since its copy was interrupted or the log does not hold all that happened to its rows"
                ));
                let mut reset = table.clone();
                reset.info.is_purged = self.purged.iter().any(|(purged, _)| purged == name);
                changes.push((ChangeKind::Reset, reset));
            }
            changes.push((ChangeKind::Define, table.clone()));
        }
        Ok(changes)
    }

    /// A start at which the tables have these definitions: they are the same before and after it is taken.
    fn describe_stale(&self, session: &Session, definer: &Definer, context: &Context) -> Result<(Start, Described)> {
        let describe = || describe_now(session, definer, self.stale.iter().map(|(name, _)| name));
        let mut before = describe()?;
        for _ in 0..MOST_DESCRIPTIONS {
            let exact = before.iter().filter_map(|(_, table)| table.as_ref()).filter(|table| table.info.resets_itself);
            let start = Start::take(session, definer.options, context, &Vec::from_iter(exact))?;
            let after = describe()?;
            if after == before {
                return Ok((start, after));
            }
            before = after;
        }
        Err(Error::transient("tables are altered faster than they can be described"))
    }

    /// Every copy has been read. Hands out the log: first up to the present, and then for ever.
    pub fn follow(&mut self, session: &Session, fence: u64, plan: &mut Plan<Split>) -> Result<Next> {
        let mut stream = self.stream.take().ok_or_else(|| Error::internal("the log's position is missing"))?;
        let endless = std::mem::replace(&mut self.has_replayed, true);
        (stream.until, stream.fence) = ((!endless).then(|| Position::current(session)).transpose()?, fence);
        plan.info.position = Some(stream.position.to_string());
        plan.splits.push((
            Split { stream: Some(stream), ..Split::default() },
            SplitInfo { endless, all_tables: true, ..SplitInfo::default() },
        ));
        Ok(if endless { Next::CaughtUp(Duration::ZERO) } else { Next::AfterSplits })
    }
}

impl Stream {
    /// Notes as of where the described tables, and the rest of the `children`, are read.
    fn place_copies(
        &mut self,
        start: &Start,
        tables: &Described,
        replayed: &[TableName],
        mut children: Vec<TableName>,
        copies: bool,
    ) {
        let is_described = |name: &TableName| tables.iter().any(|(own, _)| own == name);
        self.ahead.iter_mut().for_each(|ahead| ahead.tables.retain(|name| !is_described(name)));
        self.ahead.retain(|ahead| !ahead.tables.is_empty());
        tables.iter().for_each(|(name, _)| self.forget_copy(name));
        let (mut exact, mut others) = (Vec::new(), Vec::new());
        for (name, table) in tables.iter().filter(|(name, _)| !replayed.contains(name)) {
            let info = table.as_ref().map(|table| &table.info);
            if info.is_some_and(|info| info.resets_itself) { &mut exact } else { &mut others }.push(name.clone());
            children.extend(info.is_some_and(|info| !info.foreign_keys.is_empty()).then(|| name.clone()));
        }
        for (position, tables) in [(&start.first, others), (&start.last, exact)] {
            self.ahead.extend((!tables.is_empty()).then(|| Ahead {
                position: position.clone(),
                tables,
                are_copied: copies,
            }));
        }
        if copies {
            self.settled.get_or_insert_with(|| start.settled.clone());
            self.overlaps.extend((!children.is_empty()).then(|| (start.last.clone(), children)));
        }
    }
}
