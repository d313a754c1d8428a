//! Writes each batch in one transaction, and finds the single rows that the server refuses.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use weir_database::steps::{self, by_omissions, hides_changes, omits_values, steps, without_repeated_keys};
use weir_sdk::sink::{self, Committable, Delivery, Target};
use weir_sdk::zone::Zone;
use weir_sdk::{Context, Error, Operations, RecordBatch, Rejection, Result, Table, TableName};

use super::apply::shape;
use super::config::Options;
use super::encode::Encoded;
use super::fence::{Fence, Slot};
use super::landing::{Landing, match_columns};
use super::null_keys;
use super::statements::Statements;
use crate::catalog::{Column, Kind, Shape};
use crate::session::{Reply, Session};
use crate::wire::{Failure, row_cause};

/// After a COPY has met a row that is there, this many batches of the table go the other way.
const BATCHES_WITHOUT_COPY: u32 = 16;
/// One statement would change a row twice.
const SAME_ROW_TWICE: &str = "21000";
const DIVISION_BY_ZERO: &str = "22012";
/// A deferred constraint would fail the commit, when no single row can be rejected any more.
const CHECK_AT_ONCE: &str = "SET CONSTRAINTS ALL IMMEDIATE";

struct Link {
    session: Session,
    fence: Fence,
    in_transaction: bool,
    zone: Zone,
}

struct TableWriter {
    name: String,
    write: Statements,
    delete: Statements,
    /// Where its rows go.
    place: TableName,
    shape: Shape,
    is_transactional: bool,
    /// A unique value may pass from row to row, or a row refer to another, so no step can be left out.
    keeps_order: bool,
    /// The columns in which an empty text is NULL.
    emptied: Vec<usize>,
    batches_until_copy: u32,
}

pub struct Writer {
    options: Options,
    context: Context,
    /// The first commits each batch. The second keeps its transaction open until the checkpoint.
    links: [Option<Link>; 2],
    tables: HashMap<u32, TableWriter>,
    /// The statements by which it has claimed tables.
    claims: BTreeSet<String>,
}

impl sink::Writer for Writer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        Ok(Self {
            options,
            context: context.clone(),
            links: [None, None],
            tables: HashMap::new(),
            claims: BTreeSet::new(),
        })
    }

    fn define(&mut self, target: &Target<Options>) -> Result<()> {
        let (table, landing) = (&target.table, Landing::of(target)?);
        let is_transactional = target.plan.iter().any(|plan| plan.delivery == Delivery::Transactional);
        let link = match &mut self.links[usize::from(is_transactional)] {
            Some(link) => link,
            empty => {
                let (mut session, fence) = Fence::connect(&self.options, &self.context)?;
                let zone = crate::zone::in_force(&mut session, &self.context)?;
                empty.insert(Link { session, fence, in_transaction: false, zone })
            }
        };
        let claim = link.fence.claim_statement(&landing.table, target, self.context.slot);
        if let Some(claim) = claim.filter(|claim| self.claims.insert(claim.clone())) {
            link.session.run(&claim)?;
        }
        let place = landing.place();
        let is_number = |column: &Column| {
            matches!(
                column.kind,
                Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Float32 | Kind::Float64 | Kind::Numeric(_)
            )
        };
        let writer = shape(&mut link.session, place).and_then(|shape| {
            let numbers = match_columns(table, &shape)
                .into_iter()
                .enumerate()
                .filter(|(_, column)| column.is_some_and(is_number));
            Ok(TableWriter {
                emptied: numbers.map(|(index, _)| index).filter(|_| target.options.empty_as_null).collect(),
                name: landing.table.to_string(),
                write: Statements::write(table, place, &shape, landing.write, target.options.keep_on_null)?
                    .in_zone(table, &link.zone)?,
                delete: Statements::delete(table, place, &shape)?.in_zone(table, &link.zone)?,
                is_transactional,
                keeps_order: target.options.keep_on_null
                    || shape.is_referenced
                    || (table.info.repeats && (shape.has_heirs || shape.kind == "p"))
                    || shape.unique_indexes().count() > usize::from(!table.info.key.is_empty()),
                batches_until_copy: 0,
                place: place.clone(),
                shape,
            })
        });
        self.tables.insert(target.id, writer.map_err(|error| error.within(&landing.table))?);
        Ok(())
    }

    fn write(&mut self, target: &Target<Options>, rows: RecordBatch) -> Result<Vec<Rejection>> {
        if let Some((writer, link)) = self.tables.get(&target.id).zip(self.links[0].as_mut())
            && !writer.is_transactional
            && steps::has_null_keys(&target.table, &rows)
            && null_keys::admit(&mut link.session, target, &writer.shape).map_err(|error| error.within(&writer.name))?
        {
            self.define(target)?;
        }
        let found = self
            .tables
            .get_mut(&target.id)
            .and_then(|writer| Some((self.links[usize::from(writer.is_transactional)].as_mut()?, writer)));
        let (link, writer) = found.ok_or_else(|| Error::internal("rows came before their table"))?;
        let rows = weir_database::matching::empty_as_null(rows, &writer.emptied)?;
        writer.write(link, &target.table, &rows).map_err(|error| error.within(&writer.name))
    }

    fn prepare(&mut self, epoch: u64) -> Result<Vec<Committable>> {
        if let Some(Link { session, fence, in_transaction: true, .. }) = &mut self.links[1] {
            fence.record(session, Slot::Writer(self.context.slot), epoch)?;
        }
        Ok(Vec::new())
    }

    fn committed(&mut self, _: u64) -> Result<()> {
        self.links[1].as_mut().map_or(Ok(()), Link::commit)
    }
}

impl Link {
    fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.in_transaction, true) {
            self.fence.begin(&mut self.session)?;
            self.session.run(CHECK_AT_ONCE)?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) { Ok(self.session.run("COMMIT")?) } else { Ok(()) }
    }
}

/// The server's refusal of some row, or else the error.
fn refusal(reply: Reply<()>) -> Result<Option<Failure>> {
    match reply {
        Err(failure) if failure.state == SAME_ROW_TWICE || row_cause(&failure.state).is_some() => Ok(Some(failure)),
        other => Ok(other.map(|()| None)?),
    }
}

/// Does all that `work` sends or none of it, within the open transaction. The answer is the server's refusal of some row.
fn attempt(session: &mut Session, work: impl FnOnce(&mut Session) -> Reply<()>) -> Result<Option<Failure>> {
    let send = || {
        session.send("SAVEPOINT part", &[])?;
        work(session)?;
        session.send("RELEASE part", &[])?;
        session.settle()
    };
    let refused = refusal(send())?;
    if refused.is_some() {
        session.run("ROLLBACK TO part; RELEASE part")?;
    }
    Ok(refused)
}

impl Link {
    /// As `attempt`, in a transaction of its own, which costs one round trip.
    fn attempt_alone(&mut self, work: impl FnOnce(&mut Session) -> Reply<()>) -> Result<Option<Failure>> {
        let Self { session, fence, .. } = self;
        let send = || {
            fence.send_begin(session)?;
            session.send(CHECK_AT_ONCE, &[])?;
            work(session)?;
            session.send("COMMIT", &[])?;
            session.settle()
        };
        let refused = refusal(send())?;
        if refused.is_some() {
            session.run("ROLLBACK")?;
        }
        Ok(refused)
    }
}

/// A run of rows that are all deleted, or all written.
struct Step<'a> {
    statements: &'a Statements,
    encoded: Encoded,
    /// The COPY that is worth a try.
    copy: Option<&'a str>,
}

impl Step<'_> {
    fn all(&self) -> Range<usize> {
        0..self.encoded.numbers.len()
    }

    fn send(&self, session: &mut Session, rows: Range<usize>) -> Reply<()> {
        if let Some(copy) = self.copy {
            return session.send_copy(copy, &self.encoded.lines(rows));
        }
        let arrays = self.encoded.arrays(rows);
        self.statements.sql.iter().try_for_each(|sql| session.send(sql, &arrays))
    }
}

impl TableWriter {
    fn write(&mut self, link: &mut Link, table: &Table, rows: &RecordBatch) -> Result<Vec<Rejection>> {
        self.batches_until_copy = self.batches_until_copy.saturating_sub(1);
        if !self.keeps_order && !omits_values(table, rows) {
            let rejections = self.apply(link, table, rows, steps(table, rows, false))?;
            if !hides_changes(table, rows, &rejections) {
                return Ok(rejections);
            }
        }
        self.apply(link, table, rows, without_repeated_keys(table, rows, steps(table, rows, true)))
    }

    /// Refusals are rare, so all steps are sent before any answer is read.
    fn apply(
        &mut self,
        link: &mut Link,
        table: &Table,
        rows: &RecordBatch,
        steps: Vec<steps::Step>,
    ) -> Result<Vec<Rejection>> {
        let (operations, mut rejections, mut all) = (Operations::of(table, rows), Vec::new(), Vec::new());
        let (steps, mut updates) = (by_omissions(table, rows, steps), HashMap::new());
        for omitted in
            BTreeSet::from_iter(steps.iter().map(|(_, omitted)| omitted).filter(|omitted| !omitted.is_empty()))
        {
            let update = Statements::update(table, &self.place, &self.shape, omitted)?;
            updates.insert(omitted.clone(), update.in_zone(table, &link.zone)?);
        }
        for ((is_deletion, numbers), omitted) in steps {
            let statements = if is_deletion { &self.delete } else { updates.get(&omitted).unwrap_or(&self.write) };
            let encoded = Encoded::new(table, rows, &numbers, &statements.columns, &mut rejections);
            let are_new = table.info.key.is_empty() || numbers.iter().all(|row| operations.partner(*row).is_none());
            let copy = statements.copy.as_deref().filter(|_| self.batches_until_copy == 0 && are_new);
            all.extend((!encoded.numbers.is_empty()).then_some(Step { statements, encoded, copy }));
        }
        if self.is_transactional {
            link.begin()?;
        }
        loop {
            let work = |session: &mut Session| all.iter().try_for_each(|step| step.send(session, step.all()));
            let refused =
                if self.is_transactional { attempt(&mut link.session, work)? } else { link.attempt_alone(work)? };
            if refused.is_none() {
                return Ok(rejections);
            } else if all.iter().all(|step| step.copy.is_none()) {
                break;
            }
            self.batches_until_copy = BATCHES_WITHOUT_COPY;
            all.iter_mut().for_each(|step| step.copy = None);
        }
        link.begin()?;
        for step in &all {
            Sending { session: &mut link.session, table, step, rejections: &mut rejections }.send(step.all())?;
        }
        if !self.is_transactional {
            link.commit()?;
        }
        Ok(rejections)
    }
}

struct Sending<'a> {
    session: &'a mut Session,
    table: &'a Table,
    step: &'a Step<'a>,
    rejections: &'a mut Vec<Rejection>,
}

impl Sending<'_> {
    /// Halves a refused statement until one row is left.
    fn send(&mut self, rows: Range<usize>) -> Result<()> {
        let work = |session: &mut Session| self.step.send(session, rows.clone());
        let Some(failure) = attempt(self.session, work)? else { return Ok(()) };
        if rows.len() > 1 {
            let middle = rows.start + rows.len() / 2;
            return self.send(rows.start..middle).and_then(|()| self.send(middle..rows.end));
        }
        let is_missing = self.step.statements.needs_rows && failure.state == DIVISION_BY_ZERO;
        let cause = is_missing.then_some(weir_database::NOTHING_TO_KEEP).or(row_cause(&failure.state));
        let cause = cause.ok_or_else(|| failure.error.clone())?;
        let column = self.column_of(failure, rows.clone())?.map(|index| self.table.schema.field(index).name().clone());
        self.rejections.push(Rejection { row: self.step.encoded.numbers[rows.start], column, cause: cause.into() });
        Ok(())
    }

    /// The server names the column of a bad value only to COPY.
    fn column_of(&mut self, mut failure: Failure, row: Range<usize>) -> Result<Option<usize>> {
        let Statements { columns, names, copy, .. } = self.step.statements;
        if let Some(copy) = copy.as_ref().filter(|_| failure.state.starts_with("22")) {
            self.session.run("SAVEPOINT probe")?;
            self.session.send_copy(copy, &self.step.encoded.lines(row))?;
            failure = self.session.settle().err().unwrap_or(failure);
            self.session.run("ROLLBACK TO probe; RELEASE probe")?;
        }
        let in_context = failure.context.split_once(", line 1, column ").map_or("", |(_, rest)| rest);
        let is_named =
            |name: &String| failure.column.as_ref() == Some(name) || in_context.starts_with(&format!("{name}: "));
        Ok(names.iter().position(is_named).map(|place| columns[place].index))
    }
}
