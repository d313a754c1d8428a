//! The planner's part in following the log: it stores a position, has tables copied, has the log
//! replayed up to the present, and then hands out the split that never ends.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_sdk::source::{Next, Plan, SplitInfo};
use weir_sdk::{ChangeKind, Context, Error, Result, Table, TableName, system};

use super::position::Position;
use super::{Ahead, Stream};
use crate::session::{DENIED, Session};
use crate::source::Split;
use crate::source::config::Mode;
use crate::source::definition::{Definer, placeholder};
use crate::source::discovery::{Described, describe_now};
use crate::source::scan::{READING, Reading};
use crate::source::view::View;

const MOST_DESCRIPTIONS: usize = 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    /// None before the first position, and while a split has it.
    stream: Option<Stream>,
    has_begun: bool,
    /// Tables to describe and copy, and whether a sink has rows of each.
    stale: Vec<(TableName, bool)>,
    /// Those of them whose new definitions are on their way to the sinks.
    announcing: Vec<(TableName, bool)>,
    /// Tables that were described at a position.
    described: BTreeSet<TableName>,
    /// Tables that were taken out of the job, and so have missed changes.
    left: BTreeSet<TableName>,

    #[serde(skip)]
    has_replayed: bool,
}

pub enum Step {
    Wait(Next),
    /// These tables have new definitions, or none any more.
    Described(Described, Option<View>),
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
        self.stream.as_ref().map_or(Ok(()), |stream| stream.check_log(session).map(drop))
    }

    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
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
        self.announcing.clear();
    }

    pub fn take_back(&mut self, mut stream: Stream) {
        std::mem::take(&mut stream.stale).iter().for_each(|(name, has_rows)| self.mark_stale(name, *has_rows));
        self.stream = Some(stream);
    }

    pub fn prepare(
        &mut self,
        session: &Session,
        definer: &Definer,
        context: &Context,
        running: usize,
        plan: &mut Plan<Split>,
    ) -> Result<Step> {
        // An earlier process stopped before the sinks had them, and so before it copied a row.
        std::mem::take(&mut self.announcing).iter().for_each(|(name, has_rows)| self.mark_stale(name, *has_rows));
        if self.has_begun && self.stale.is_empty() && self.stream.is_some() {
            return Ok(Step::Copy);
        } else if running > 0 {
            return Ok(Step::Wait(Next::AfterSplits));
        }
        self.check_server(session)?;
        let (position, tables, view) = self.describe_stale(session, definer, context)?;
        let (copies, past) = (definer.options.mode == Mode::Cdc, definer.options.start_in_the_past());
        let stream = match (self.stream.take(), past) {
            (Some(stream), _) => stream,
            (None, Some(start)) => Stream::in_the_past(session, start)?,
            (None, None) => Stream::at(position.clone()),
        };
        let stream = self.stream.insert(stream);
        if stream.log_file.is_none() && stream.position.server == position.server {
            stream.log_file = stream.check_log(session)?;
        }
        let names: Vec<_> = tables.iter().map(|(name, _)| name.clone()).collect();
        stream.ahead.iter_mut().for_each(|ahead| ahead.tables.retain(|name| !names.contains(name)));
        if view.is_some() {
            stream.settled.get_or_insert(position.clone());
        } else if copies {
            await_commits(session, &position)?;
            stream.settled.get_or_insert(Position::current(session)?);
        }
        self.described.extend(names.iter().cloned());
        stream.ahead.push(Ahead { position, tables: names, are_copied: copies });

        let mut changes = Vec::new();
        for ((name, table), (_, has_rows)) in tables.iter().zip(&self.stale) {
            if *has_rows && copies && table.is_some() {
                system::info(format_args!(
                    "{name} is copied again, since its copy was interrupted or the log does not hold all that happened to its rows"
                ));
            }
            let reset = table.clone().filter(|_| *has_rows && copies).map(|table| (ChangeKind::Reset, table));
            let last = table.clone().map_or_else(
                || placeholder(name).map(|table| (ChangeKind::Drop, table)),
                |table| Ok((ChangeKind::Define, table)),
            )?;
            changes.extend(reset.into_iter().chain([last]));
        }
        plan.splits.push((Split::of_changes(context.fence, &changes)?, SplitInfo::default()));
        (self.has_begun, self.has_replayed, self.announcing) = (true, false, std::mem::take(&mut self.stale));
        Ok(Step::Described(tables, view))
    }

    /// A position at which the tables have these definitions: they are the same before and after it is read.
    fn describe_stale(
        &self,
        session: &Session,
        definer: &Definer,
        context: &Context,
    ) -> Result<(Position, Described, Option<View>)> {
        let describe = || describe_now(session, definer, self.stale.iter().map(|(name, _)| name));
        let mut before = describe()?;
        for _ in 0..MOST_DESCRIPTIONS {
            let (view, position) = if definer.options.is_exact() {
                let tables = before.iter().filter_map(|(_, table)| table.as_ref());
                View::open(context, tables, locked_position).map(|(view, position)| (Some(view), position))?
            } else {
                (None, Position::current(session)?)
            };
            let after = describe()?;
            if after == before {
                return Ok((position, after, view));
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

fn locked_position(session: &Session) -> Result<Position> {
    // Its rows lie before the position and are not in the view. Without the privilege, the reader stops at its end.
    if session.show("XA RECOVER").is_ok_and(|prepared| !prepared.is_empty()) {
        return Err(Error::transient("an exact copy waits for the transactions that XA RECOVER lists"));
    }
    Position::current(session)
}

/// A transaction is in the log a moment before queries see it, and a prepared XA transaction long before.
/// The copy must see all that lies before its position.
fn await_commits(session: &Session, position: &Position) -> Result<()> {
    let committing = "SELECT ID FROM information_schema.PROCESSLIST WHERE STATE = 'waiting for handler commit' OR STATE LIKE '%semi-sync ACK%' OR STATE = 'Commit'";
    // A GTID counts as executed only once its rows can be seen.
    for sql in ["XA RECOVER"].into_iter().chain(position.gtids.is_none().then_some(committing)) {
        let mut open = match session.show(sql) {
            // Then the reader stops if it meets the end of such a transaction.
            Err(failure) if DENIED.contains(&failure.code) || failure.code == 1401 => continue,
            other => other?,
        };
        for turn in 1.. {
            if open.is_empty() {
                break;
            } else if turn == 100 {
                system::warn("the copy waits for transactions that are prepared or committing: see XA RECOVER");
            }
            session.run("DO SLEEP(0.02)")?;
            let still = session.show(sql)?;
            open.retain(|row| still.contains(row));
        }
    }
    Ok(())
}
