//! Writes each batch in one transaction, and finds the single rows that the server refuses.

use std::collections::{HashMap, HashSet};

use weir_database::landing::{Undo, Write};
use weir_database::steps::{
    Step, by_omissions, has_null_keys, hides_changes, omits_values, steps, without_repeated_keys,
};
use weir_sdk::sink::{self, Committable, Delivery, Target};
use weir_sdk::zone::Zone;
use weir_sdk::{Context, RecordBatch, Rejection, Result, Table};

use super::config::Options;
use super::fence::Fence;
use super::landing::match_columns;
use super::landing::{Landing, has_unique_values, may_replace};
use super::statements::{Packed, Row, Statement, missing_table};
use super::{LENIENT_MODE, Server, keyless, load, null_keys, open_session, refusal};
use crate::catalog::Shape;
use crate::column::{Column, Kind};
use crate::session::Session;

/// After a failed load, this many batches of the table go the other way.
const BATCHES_WITHOUT_LOAD: u32 = 16;

const DATA_TRUNCATED: &str = "1265";

struct Link {
    session: Session,
    server: Server,
    in_transaction: bool,
}

struct TableWriter {
    shape: Shape,
    write: Statement,
    delete: Option<Statement>,
    /// Comes before `write`, if an upsert would not find a row that has moved to another partition.
    find_moved: Option<Statement>,
    is_transactional: bool,
    /// A unique value may pass from row to row, or a row refer to another, so no step can be left out.
    keeps_order: bool,
    /// The columns in which an empty text is NULL.
    emptied: Vec<usize>,
    batches_until_load: u32,
}

pub struct Writer {
    fence: Fence,
    slot: u32,
    context: Context,
    options: Options,
    /// One commits each batch. The other keeps its transaction open until the checkpoint.
    links: [Option<Link>; 2],
    tables: HashMap<u32, TableWriter>,
    /// The statements by which it has claimed tables.
    claims: HashSet<String>,
}

impl Writer {
    fn connect(&mut self, is_transactional: bool) -> Result<&mut Link> {
        Ok(match &mut self.links[usize::from(is_transactional)] {
            Some(link) => link,
            empty => {
                let (session, server) = open_session(self.options.foreign_key_checks, &self.context)?;
                self.fence.look(&session, &self.options);
                self.fence.enroll(&session, 1 + 2 * self.slot + u32::from(is_transactional))?;
                // A process that has been taken over must not even lock a row.
                self.fence.check(&session)?;
                if !is_transactional {
                    session.run("SET autocommit = 0")?;
                }
                empty.insert(Link { session, server, in_transaction: false })
            }
        })
    }

    fn open_transaction(&mut self) -> Option<&mut Link> {
        self.links[1].as_mut().filter(|link| link.in_transaction)
    }
}

impl sink::Writer for Writer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let fence = Fence::new(&options, context);
        Ok(Self {
            fence,
            slot: context.slot,
            context: context.clone(),
            options,
            links: [None, None],
            tables: HashMap::new(),
            claims: HashSet::new(),
        })
    }

    fn define(&mut self, target: &Target<Options>) -> Result<()> {
        let (table, landing) = (&target.table, Landing::of(target)?);
        let is_transactional = target.plan.as_ref().is_some_and(|plan| plan.delivery == Delivery::Transactional);
        self.connect(is_transactional)?;
        let claim = self.fence.claim_statement(&landing.table, target, self.slot);
        let claim = claim.filter(|claim| self.claims.insert(claim.clone()));
        let name = match landing.undo {
            Undo::Staging(staging) if !landing.was_copied => staging,
            _ => landing.table,
        };
        let Link { session, server, .. } = self.connect(is_transactional)?;
        let shape = Shape::read(session, &name)?.ok_or_else(|| missing_table(&name))?;
        // An open transaction would keep the committer from changing the table.
        let commit = (!is_transactional).then(|| "COMMIT".to_owned());
        let statements = Vec::from_iter(claim.into_iter().chain(commit));
        if !statements.is_empty() {
            session.run(&statements.join("; "))?;
        }
        if shape.columns.iter().any(|column| column.generated)
            && shape.columns.iter().any(|own| own.column_type.starts_with("timestamp"))
        {
            server
                .zones
                .usual
                .require_rules("a generated column beside a TIMESTAMP")
                .map_err(|error| error.within(&name))?;
        }
        let keeps_on_null = target.options.keep_on_null;
        let replaces = landing.write == Write::Upsert && !keeps_on_null && !target.shared && may_replace(table, &shape);
        let write = Statement::write(
            table,
            &shape,
            if replaces { Write::Replace } else { landing.write },
            keeps_on_null,
            server,
        )
        .map_err(|error| error.within(&name))?;
        let delete = table.info.changes.then(|| Statement::delete(table, &shape, server)).transpose()?;
        let find_moved = Statement::find_moved(table, &shape, server)?.filter(|_| landing.write != Write::Insert);
        if find_moved.is_some() && keeps_on_null {
            return Err(weir_sdk::Error::config(format!("{name}: keep_on_null needs a unique index on just the key")));
        }
        let may_collide = match table.info.key[..] {
            [] => has_unique_values(table, &shape),
            _ => !replaces && shape.indexes.iter().filter(|index| index.unique).count() > 1,
        };
        let keeps_order = keeps_on_null || may_collide || target.options.foreign_key_checks;
        let is_number = |column: &Column| {
            matches!(column.kind(), Ok(Kind::Integer { .. } | Kind::Decimal(..) | Kind::Float(_) | Kind::Double(_)))
        };
        let numbers =
            match_columns(table, &shape).into_iter().enumerate().filter(|(_, column)| column.is_some_and(is_number));
        let emptied = numbers.map(|(index, _)| index).filter(|_| target.options.empty_as_null).collect();
        self.tables.insert(
            target.id,
            TableWriter {
                shape,
                write,
                delete,
                find_moved,
                is_transactional,
                keeps_order,
                emptied,
                batches_until_load: 0,
            },
        );
        Ok(())
    }

    fn write(&mut self, target: &Target<Options>, rows: RecordBatch) -> Result<Vec<Rejection>> {
        let undefined = || weir_sdk::Error::internal("rows came before their table");
        if has_null_keys(&target.table, &rows) {
            let writer = self.tables.get(&target.id).ok_or_else(undefined)?;
            let link = self.links[usize::from(writer.is_transactional)].as_ref().ok_or_else(undefined)?;
            if null_keys::admit(&link.session, target, &writer.shape)
                .map_err(|error| error.within(&writer.shape.name))?
            {
                self.define(target)?;
            }
        }
        let writer = self.tables.get_mut(&target.id).ok_or_else(undefined)?;
        let link = self.links[usize::from(writer.is_transactional)].as_mut().ok_or_else(undefined)?;
        let rows = weir_database::matching::empty_as_null(rows, &writer.emptied)?;
        let written = writer.write(link, &self.fence, &target.table, &rows);
        written.map_err(|error| error.within(&writer.shape.name))
    }

    fn prepare(&mut self, epoch: u64) -> Result<Vec<Committable>> {
        if let Some(link) = self.links[1].as_ref().filter(|link| link.in_transaction) {
            self.fence.mark(&link.session, self.slot, epoch)?;
        }
        Ok(Vec::new())
    }

    fn committed(&mut self, _: u64) -> Result<()> {
        self.open_transaction().map_or(Ok(()), Link::commit)
    }
}

impl Link {
    /// For the transaction that stays open until the checkpoint.
    fn begin_batch(&mut self, fence: &Fence) -> Result<()> {
        if !std::mem::replace(&mut self.in_transaction, true) {
            self.session.run("BEGIN")?;
            fence.check(&self.session)?;
        }
        Ok(self.session.run("SAVEPOINT batch").map(drop)?)
    }

    fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        Ok(self.session.run("COMMIT").map(drop)?)
    }
}

/// How a try at a batch ended.
enum Outcome {
    Written(Vec<Rejection>),
    LoadFailed,
    /// A statement did what it should not have, and only a savepoint before each can tell which row is at fault.
    NeedsCare,
}

impl TableWriter {
    /// Faults are rare, so the first try spends no round trip on savepoints within the batch.
    fn write(&mut self, link: &mut Link, fence: &Fence, table: &Table, rows: &RecordBatch) -> Result<Vec<Rejection>> {
        if self.is_transactional {
            link.begin_batch(fence)?;
        }
        self.batches_until_load = self.batches_until_load.saturating_sub(1);
        let (mut keeps_order, mut is_careful) = (self.keeps_order || omits_values(table, rows), false);
        let rejections = loop {
            match self.attempt(link, table, rows, steps(table, rows, keeps_order), is_careful)? {
                Outcome::Written(rejections) if !keeps_order && hides_changes(table, rows, &rejections) => {
                    keeps_order = true
                }
                Outcome::Written(rejections) => break rejections,
                Outcome::LoadFailed => self.batches_until_load = BATCHES_WITHOUT_LOAD,
                Outcome::NeedsCare => is_careful = true,
            }
            link.session.run(if self.is_transactional { "ROLLBACK TO SAVEPOINT batch" } else { "ROLLBACK" })?;
        };
        if !self.is_transactional {
            fence.commit(&link.session)?;
        }
        Ok(rejections)
    }

    fn attempt(
        &mut self,
        link: &Link,
        table: &Table,
        rows: &RecordBatch,
        steps: Vec<Step>,
        is_careful: bool,
    ) -> Result<Outcome> {
        let (session, mut rejections) = (&link.session, Vec::new());
        let may_load = link.server.allows_load && self.batches_until_load == 0;
        let steps = if self.find_moved.is_some() { without_repeated_keys(table, rows, steps) } else { steps };
        let zones = &link.server.zones;
        let by_ambiguity = |((is_deletion, numbers), omitted): (Step, Vec<usize>)| match zones.may_be_ambiguous() {
            true => {
                let runs = self.write.by_ambiguity(table, rows, &numbers, &zones.usual.zone).into_iter();
                runs.map(|(is_ambiguous, run)| ((is_deletion, run.to_vec()), omitted.clone(), is_ambiguous)).collect()
            }
            false => vec![((is_deletion, numbers), omitted, false)],
        };
        let steps = Vec::from_iter(by_omissions(table, rows, steps).into_iter().flat_map(by_ambiguity));
        for ((is_deletion, numbers), omitted, is_ambiguous) in steps {
            let zone = &zones.enter(session, is_ambiguous)?;
            let (updated, numbers) =
                self.divide((link, zone), table, rows, (is_deletion, numbers), &omitted, &mut rejections)?;
            if !updated.is_empty() {
                let mut update = Statement::update(table, &self.shape, &omitted, &link.server)?;
                let packed = &update.pack(table, rows, &updated, zone, &mut rejections);
                let sending = Sending { session, table, statement: &update, packed };
                if !sending.send(&packed.rows, is_careful, &mut rejections)? {
                    return Ok(Outcome::NeedsCare);
                }
            }
            let statement = self.delete.as_mut().filter(|_| is_deletion).unwrap_or(&mut self.write);
            let mut packed = statement.pack(table, rows, &numbers, zone, &mut rejections);
            if may_load && !is_deletion && load::suits(statement, &packed) {
                if !load::load(session, &self.shape.name, statement, &packed)? {
                    return Ok(Outcome::LoadFailed);
                }
                continue;
            }
            if is_deletion && table.info.key.is_empty() && !is_careful {
                let Some(left) = keyless::delete_together(session, statement, &packed)? else {
                    return Ok(Outcome::NeedsCare);
                };
                packed.rows = left;
            }
            let sending = Sending { session, table, statement, packed: &packed };
            if !sending.send(&packed.rows, is_careful, &mut rejections)? {
                return Ok(Outcome::NeedsCare);
            }
        }
        Ok(Outcome::Written(rejections))
    }

    /// The rows of a step that only an UPDATE can write, and the others.
    fn divide(
        &mut self,
        (link, zone): (&Link, &Zone),
        table: &Table,
        rows: &RecordBatch,
        (is_deletion, numbers): Step,
        omitted: &[usize],
        rejections: &mut Vec<Rejection>,
    ) -> Result<(Vec<usize>, Vec<usize>)> {
        let mut by_key =
            (!omitted.is_empty()).then(|| Statement::find_each(table, &self.shape, &link.server)).transpose()?;
        let find = by_key.as_mut().or(self.find_moved.as_mut().filter(|_| !is_deletion));
        let Some(find) = find else { return Ok((Vec::new(), numbers)) };
        let packed = find.pack(table, rows, &numbers, zone, rejections);
        let found = matching(&link.session, find, &packed, &packed.rows)?;
        let others = packed.rows.iter().map(|row| row.number).filter(|number| !found.contains(number));
        if omitted.is_empty() {
            let others = others.collect();
            return Ok((found, others));
        }
        rejections.extend(others.map(|row| Rejection {
            row,
            column: None,
            cause: weir_database::NOTHING_TO_KEEP.into(),
        }));
        Ok((found, Vec::new()))
    }
}

/// The numbers of the rows for which `find` gives anything. They are rare, so it asks for many at once.
fn matching(session: &Session, find: &Statement, packed: &Packed, mut rows: &[Row]) -> Result<Vec<usize>> {
    let mut numbers = Vec::new();
    while !rows.is_empty() {
        let part = rows.split_off(..find.rows_per_statement(rows)).unwrap_or_default();
        match (session.text_rows(&session.query(&find.sql(part), packed.parameters_of(part))?)?.is_empty(), part) {
            (true, _) => {}
            (false, [row]) => numbers.push(row.number),
            (false, _) => {
                for half in part.chunks(part.len() / 2) {
                    numbers.extend(matching(session, find, packed, half)?);
                }
            }
        }
    }
    Ok(numbers)
}

struct Sending<'a> {
    session: &'a Session,
    table: &'a Table,
    statement: &'a Statement,
    packed: &'a Packed,
}

/// The server's complaint about a row of a statement.
struct Complaint {
    cause: &'static str,
    message: String,
    /// It was a warning, so the statement took effect.
    has_written: bool,
}

impl Sending<'_> {
    /// Halves a refused statement until one row is left. False if that needs to be `careful`.
    fn send(&self, mut rows: &[Row], careful: bool, rejections: &mut Vec<Rejection>) -> Result<bool> {
        while !rows.is_empty() {
            let part = rows.split_off(..self.statement.rows_per_statement(rows)).unwrap_or_default();
            if careful {
                self.session.run("SAVEPOINT part")?;
            }
            let Some(complaint) = self.execute(part)? else { continue };
            match (complaint.has_written, careful) {
                (true, false) => return Ok(false),
                (true, true) => _ = self.session.run("ROLLBACK TO SAVEPOINT part")?,
                (false, _) => {}
            }
            if let [row] = part {
                let fitters = &self.statement.fitters;
                let position = refusal::column_in(
                    &complaint.message,
                    fitters.iter().map(|(_, fitter)| fitter.column.name.as_str()),
                );
                // The server names no column when text has no place in its character set.
                let is_narrow = |position: &usize| {
                    fitters[*position].1.column.charset().is_some_and(|charset| charset != "utf8mb4")
                };
                let narrow: Vec<_> = (0..fitters.len()).filter(is_narrow).collect();
                let position = position.or(narrow
                    .first()
                    .copied()
                    .filter(|_| narrow.len() == 1 && complaint.cause.ends_with("character set")));
                let column = position.map(|position| self.table.columns()[fitters[position].0].name().clone());
                rejections.push(Rejection { row: row.number, column, cause: complaint.cause.into() });
                continue;
            }
            for half in part.chunks(part.len() / 2) {
                if !self.send(half, careful, rejections)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn execute(&self, rows: &[Row]) -> Result<Option<Complaint>> {
        if !rows.iter().any(|row| row.needs_leniency) {
            return self.execute_expecting(rows, &[]);
        }
        self.session.run(&format!("SET SESSION sql_mode = '{LENIENT_MODE}'"))?;
        let complaint = self.execute_expecting(rows, &self.statement.enums)?;
        self.session.run(&format!("SET SESSION sql_mode = 'STRICT_ALL_TABLES,{LENIENT_MODE}'"))?;
        Ok(complaint)
    }

    /// The server may warn that it has cut the values at these positions.
    fn execute_expecting(&self, rows: &[Row], cut: &[usize]) -> Result<Option<Complaint>> {
        let is_expected = |warning: &[String]| {
            let names = cut.iter().map(|position| self.statement.fitters[*position].1.column.name.as_str());
            warning[1] == DATA_TRUNCATED && refusal::column_in(&warning[2], names).is_some()
        };
        let complaint = |code, message: &str, has_written| {
            Some(Complaint { cause: refusal::cause(code)?, message: message.into(), has_written })
        };
        let (sql, parameters) = self.statement.bound(self.packed, rows);
        match self.session.execute(&sql, &parameters) {
            Ok(outcome) if outcome.warnings == 0 => Ok(None),
            Ok(outcome) => {
                let warnings = self.session.show("SHOW WARNINGS")?;
                let about_a_row = warnings
                    .iter()
                    .filter(|warning| !is_expected(warning))
                    .find_map(|warning| complaint(warning[1].parse().ok()?, &warning[2], true));
                // The list is cut at max_error_count.
                let is_cut = warnings.len() < outcome.warnings.into();
                Ok(about_a_row.or(is_cut.then(|| Complaint {
                    cause: "the server warned of it",
                    message: String::new(),
                    has_written: true,
                })))
            }
            Err(failure) => complaint(failure.code, &failure.error.message, false).map(Some).ok_or(failure.error),
        }
    }
}
