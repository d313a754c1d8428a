//! Writes each batch in one transaction, and finds the single rows that the server refuses.

use std::collections::HashMap;
use std::ops::Range;

use weir_databases::steps::steps;
use weir_sdk::sink::{self, Committable, Delivery, Target};
use weir_sdk::{Context, Error, RecordBatch, Rejection, Result, Table};

use super::apply::shape;
use super::config::Options;
use super::encode::Encoded;
use super::fence::{Fence, Slot};
use super::landing::Landing;
use super::statements::Statements;
use crate::session::{Reply, Session};
use crate::wire::{Failure, row_cause};

/// After a COPY has met a row that is there, this many batches of the table go the other way.
const BATCHES_WITHOUT_COPY: u32 = 16;
/// One statement would change a row twice.
const SAME_ROW_TWICE: &str = "21000";

struct Link {
    session: Session,
    fence: Fence,
    in_transaction: bool,
}

struct TableWriter {
    name: String,
    write: Statements,
    delete: Statements,
    is_transactional: bool,
    /// A unique value may pass from row to row, so no step can be left out.
    keeps_order: bool,
    batches_until_copy: u32,
}

pub struct Writer {
    options: Options,
    context: Context,
    /// The first commits each batch. The second keeps its transaction open until the checkpoint.
    links: [Option<Link>; 2],
    tables: HashMap<u32, TableWriter>,
}

impl sink::Writer for Writer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        Ok(Self { options, context: context.clone(), links: [None, None], tables: HashMap::new() })
    }

    fn define(&mut self, target: &Target<Options>) -> Result<()> {
        let (table, landing) = (&target.table, Landing::of(target)?);
        let is_transactional = target.plan.iter().any(|plan| plan.delivery == Delivery::Transactional);
        let link = match &mut self.links[usize::from(is_transactional)] {
            Some(link) => link,
            empty => {
                let (session, fence) = Fence::connect(&self.options, &self.context)?;
                empty.insert(Link { session, fence, in_transaction: false })
            }
        };
        let place = landing.place();
        let writer = shape(&mut link.session, place).and_then(|shape| {
            Ok(TableWriter {
                name: landing.table.to_string(),
                write: Statements::write(table, place, &shape, landing.write, target.options.keep_on_null)?,
                delete: Statements::delete(table, place, &shape)?,
                is_transactional,
                keeps_order: target.options.keep_on_null
                    || shape.unique_indexes().count() > usize::from(!table.info.key.is_empty()),
                batches_until_copy: 0,
            })
        });
        self.tables.insert(target.id, writer.map_err(|error| error.within(&landing.table))?);
        Ok(())
    }

    fn write(&mut self, target: &Target<Options>, rows: RecordBatch) -> Result<Vec<Rejection>> {
        let found = self
            .tables
            .get_mut(&target.id)
            .and_then(|writer| Some((self.links[usize::from(writer.is_transactional)].as_mut()?, writer)));
        let (link, writer) = found.ok_or_else(|| Error::internal("rows came before their table"))?;
        writer.write(link, &target.table, &rows).map_err(|error| error.within(&writer.name))
    }

    fn prepare(&mut self, epoch: u64) -> Result<Vec<Committable>> {
        if let Some(Link { session, fence, in_transaction: true }) = &mut self.links[1] {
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
            // A deferred constraint would fail the commit, when no single row can be rejected any more.
            self.session.run("SET CONSTRAINTS ALL IMMEDIATE")?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) { Ok(self.session.run("COMMIT")?) } else { Ok(()) }
    }
}

/// Does all of the work or none. The answer is the server's refusal of some row.
fn attempt(session: &mut Session, work: impl FnOnce(&mut Session) -> Reply<()>) -> Result<Option<Failure>> {
    session.run("SAVEPOINT part")?;
    match work(session) {
        Err(failure) if failure.state == SAME_ROW_TWICE || row_cause(&failure.state).is_some() => {
            Ok(session.run("ROLLBACK TO part; RELEASE part").map(|()| Some(failure))?)
        }
        done => Ok(done.and_then(|()| session.run("RELEASE part")).map(|()| None)?),
    }
}

impl TableWriter {
    fn write(&mut self, link: &mut Link, table: &Table, rows: &RecordBatch) -> Result<Vec<Rejection>> {
        link.begin()?;
        let (session, mut rejections, mut steps) =
            (&mut link.session, Vec::new(), steps(table, rows, self.keeps_order));
        if table.info.key.is_empty() && !self.keeps_order {
            // Each deletion reads the whole table, and equal rows are alike, so all can follow the insertions.
            let all = |kind: bool| {
                (kind, steps.iter().filter(|step| step.0 == kind).flat_map(|step| step.1.clone()).collect())
            };
            steps = vec![all(false), all(true)];
        }
        self.batches_until_copy = self.batches_until_copy.saturating_sub(1);
        for (is_deletion, numbers) in steps {
            let statements = if is_deletion { &self.delete } else { &self.write };
            let encoded = Encoded::new(table, rows, &numbers, &statements.columns, &mut rejections);
            let all = 0..encoded.numbers.len();
            if all.is_empty() {
                continue;
            }
            let has_updates =
                || numbers.iter().any(|row| weir_sdk::Operations::of(table, rows).partner(*row).is_some());
            if let Some(copy) = statements.copy.as_ref().filter(|_| self.batches_until_copy == 0 && !has_updates()) {
                if attempt(session, |session| session.copy(copy, &encoded.lines(all.clone())))?.is_none() {
                    continue;
                }
                self.batches_until_copy = BATCHES_WITHOUT_COPY;
            }
            Sending { session, table, statements, encoded: &encoded, rejections: &mut rejections }.send(all)?;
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
    statements: &'a Statements,
    encoded: &'a Encoded,
    rejections: &'a mut Vec<Rejection>,
}

impl Sending<'_> {
    /// Halves a refused statement until one row is left.
    fn send(&mut self, rows: Range<usize>) -> Result<()> {
        let (statements, arrays) = (self.statements, self.encoded.arrays(rows.clone()));
        let work = |session: &mut Session| statements.sql.iter().try_for_each(|sql| session.execute(sql, &arrays));
        let Some(failure) = attempt(self.session, work)? else { return Ok(()) };
        drop(arrays);
        if rows.len() > 1 {
            let middle = rows.start + rows.len() / 2;
            return self.send(rows.start..middle).and_then(|()| self.send(middle..rows.end));
        }
        let cause = row_cause(&failure.state).ok_or_else(|| failure.error.clone())?;
        let column = self.column_of(failure, rows.clone())?.map(|index| self.table.schema.field(index).name().clone());
        self.rejections.push(Rejection { row: self.encoded.numbers[rows.start], column, cause: cause.into() });
        Ok(())
    }

    /// The server names the column of a bad value only to COPY.
    fn column_of(&mut self, mut failure: Failure, row: Range<usize>) -> Result<Option<usize>> {
        let Statements { columns, names, copy, .. } = self.statements;
        if let Some(copy) = copy.as_ref().filter(|_| failure.state.starts_with("22")) {
            self.session.run("SAVEPOINT probe")?;
            failure = self.session.copy(copy, &self.encoded.lines(row)).err().unwrap_or(failure);
            self.session.run("ROLLBACK TO probe; RELEASE probe")?;
        }
        let in_context = failure.context.split_once(", line 1, column ").map_or("", |(_, rest)| rest);
        let is_named =
            |name: &String| failure.column.as_ref() == Some(name) || in_context.starts_with(&format!("{name}: "));
        Ok(names.iter().position(is_named).map(|place| columns[place].0))
    }
}
