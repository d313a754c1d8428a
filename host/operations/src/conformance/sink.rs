//! Writes a new table for each promise, and compares what a second job reads back.

mod driver;

use driver::Driver;
use weir_contract::documents::{ChangeKind, Delivery};
use weir_contract::name::TableName;
use weir_contract::table::Table;
use weir_contract::{Error, ErrorClass, Result};

use super::content::{Change, Content, compare, settle};
use super::material::{ADDED_COLUMN, Edit, Material};
use super::{ReadBack, Stop, Tell, Trial, refusable, source};
use weir_engine::job::{Job, Stage};

/// In the order of an epoch.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Step {
    Written,
    Prepared,
    Decided,
    WriterCommitted,
    Committed,
}

const CRASHES: [(Step, &str); 5] = [
    (Step::Written, "after a crash between `write` and `prepare`"),
    (Step::Prepared, "after a crash between `prepare` and the checkpoint"),
    (Step::Decided, "after a crash between the checkpoint and the commit"),
    (Step::WriterCommitted, "after a crash between `committed` and `commit`"),
    (Step::Committed, "after a crash just after `commit`"),
];

struct Tests<'a, 'job> {
    job: &'job Job,
    stage: &'job Stage,
    material: &'a Material,
    read_back: Option<ReadBack<'a>>,
}

pub fn test(job: &Job, stage: &Stage, material: &Material, read_back: Option<ReadBack>, tell: Tell) -> Result<()> {
    let tests = Tests { job, stage, material, read_back };
    // A fault here is the job's, and would spoil every test.
    let mut first = tests.open(false, 1)?;
    read_back.map(|read_back| read_back(&first.table.name().table)).transpose()?;
    tell(
        "it takes empty input",
        first.finish().map_err(Stop::from).and_then(|()| tests.check(&first, false, "with no input")),
    );
    drop(first);
    tell("it stores the rows that it takes", tests.changes(false, Vec::new()));
    tell("it resumes at every step of a commit", tests.crashes());
    tell("a repeated commit changes nothing", tests.repetitions());
    tell("it shows no row before its commit", tests.isolation());
    tell("it applies updates", tests.changes(true, material.updates()));
    tell("it applies deletes", tests.changes(true, material.deletes()));
    tell("it follows a new column", tests.new_column());
    tell("it follows a truncate", tests.truncate());
    if read_back.is_none() {
        tell(
            "its target holds the right rows",
            Err(Stop::Untested("only its answers were judged above: add --read-back".into())),
        );
    }
    Ok(())
}

impl<'job> Tests<'_, 'job> {
    fn open(&self, changes: bool, repetitions: usize) -> Result<Driver<'job>> {
        let name =
            TableName::new(&self.material.name().database, format!("weir_test_{}", &weir_engine::random_id()[..8]));
        let table = self.material.table(&name, changes, false)?;
        let mut driver = Driver::open(self.job, self.stage, table.clone())?;
        driver.repetitions = repetitions;
        [ChangeKind::Define, ChangeKind::Copied]
            .into_iter()
            .try_for_each(|kind| driver.change(kind, &table).map(drop))?;
        Ok(driver)
    }

    fn land(&self, driver: &mut Driver, edits: &[Edit]) -> Result<()> {
        driver.land(&self.material.rows(&driver.table, edits)?)
    }

    fn half(&self, second: bool) -> Vec<Edit> {
        let middle = self.material.count / 2;
        let end = self.material.count;
        self.material.inserts(if second { middle..end } else { 0..middle })
    }

    fn changes(&self, has_changes: bool, edits: Vec<Edit>) -> Trial {
        let mut driver = refusable(self.open(has_changes, 1))?;
        [self.half(false), self.half(true), edits]
            .iter()
            .filter(|edits| !edits.is_empty())
            .try_for_each(|edits| self.land(&mut driver, edits))?;
        if driver.written.is_empty() {
            return Err(Stop::Broken("it rejected every row".into()));
        }
        driver.finish()?;
        self.check(&driver, false, "at the end")
    }

    fn crashes(&self) -> Trial {
        let mut driver = self.open(false, 1)?;
        let share = self.material.count / CRASHES.len();
        for (index, (last, when)) in CRASHES.into_iter().enumerate() {
            let rows = self.material.rows(&driver.table, &self.material.inserts(index * share..(index + 1) * share))?;
            let mut epoch = || {
                let prepared = if last == Step::Written {
                    driver.write(&rows).map(|_| None)?
                } else {
                    Some(driver.prepare(&rows)?)
                };
                if last < Step::Decided {
                    return driver.crash(None).and_then(|()| driver.land(&rows));
                }
                let Some(epoch) = prepared else {
                    return driver.crash(None).and_then(|()| driver.land(&rows));
                };
                driver.decide(&epoch);
                (last >= Step::WriterCommitted).then(|| driver.commit_transaction(&epoch)).transpose()?;
                (last >= Step::Committed).then(|| driver.publish(&epoch)).transpose()?;
                driver.crash(Some(&epoch))
            };
            epoch().map_err(|error: Error| error.within(when))?;
            self.check(&driver, driver.delivery() == Delivery::AtLeastOnce, when)?;
        }
        Ok(())
    }

    fn repetitions(&self) -> Trial {
        let mut driver = self.open(false, 2)?;
        [false, true].into_iter().try_for_each(|second| self.land(&mut driver, &self.half(second)))?;
        driver.finish()?;
        self.check(&driver, false, "after each `commit`, `apply` and `finish` came twice")
    }

    fn isolation(&self) -> Trial {
        let mut driver = self.open(false, 1)?;
        if !matches!(driver.delivery(), Delivery::Staged | Delivery::Transactional) {
            return Err(Stop::Untested("its delivery promises no such thing".into()));
        }
        self.land(&mut driver, &self.half(false))?;
        let epoch = driver.prepare(&self.material.rows(&driver.table, &self.half(true))?)?;
        let checked = self.check(&driver, false, "between `prepare` and the commit");
        driver.commit_transaction(&epoch).and_then(|()| driver.publish(&epoch))?;
        checked
    }

    fn new_column(&self) -> Trial {
        let mut driver = self.open(false, 2)?;
        self.land(&mut driver, &self.half(false))?;
        let wider = self.material.table(driver.table.name(), false, true)?;
        refusable(driver.change(ChangeKind::Define, &wider))?;
        self.land(&mut driver, &self.half(true))?;
        driver.finish()?;
        self.check(&driver, false, "after a new column")
    }

    fn truncate(&self) -> Trial {
        let mut driver = refusable(self.open(true, 2))?;
        self.land(&mut driver, &self.half(false))?;
        let table = driver.table.clone();
        if let Some(warning) = refusable(driver.change(ChangeKind::Truncate, &table))?.pop() {
            return Err(Stop::Untested(format!("it warns: {warning}")));
        }
        driver.written.clear();
        self.land(&mut driver, &self.half(true))?;
        driver.finish()?;
        self.check(&driver, false, "after a truncate")
    }

    fn check(&self, driver: &Driver, may_repeat: bool, when: &str) -> Trial {
        let Some(read_back) = self.read_back else { return Ok(()) };
        let own = &driver.table;
        let job = read_back(&driver.table.name().table)?;
        let readings = match job.sources.iter().map(|stage| source::read(&job, stage)).collect::<Result<Vec<_>>>() {
            // A table without rows may have left nothing to find.
            Err(error) if error.class == ErrorClass::Config && driver.written.is_empty() => return Ok(()),
            other => other.map_err(|error| error.within(format!("{when}, reading back")))?,
        };
        let reads = Vec::from_iter(readings.iter().flat_map(|reading| reading.tables.values()));
        // Values of different types may be written differently, and a sink may store only some columns.
        let is_compared = |name: &str| {
            let kinds = |table: &Table| table.schema.field_with_name(name).ok().map(|field| field.data_type().clone());
            let is_alike = |read: &&source::Read| {
                kinds(own)
                    .zip(kinds(&read.table))
                    .is_some_and(|(own, read)| own == read || (own.is_integer() && read.is_integer()))
            };
            name == ADDED_COLUMN || own.info.key.iter().any(|key| key == name) || reads.iter().any(is_alike)
        };
        // Such a target may be a log of each key's versions.
        let key = if driver.delivery() == Delivery::AtLeastOnce && own.info.changes { &own.info.key[..] } else { &[] };
        let content = |changes: &mut dyn Iterator<Item = &Change>| {
            let settled = settle(&Vec::from_iter(changes.map(|change| change.narrowed(is_compared))), key);
            Content::from_iter(
                settled.into_iter().map(|(row, count)| (row, if may_repeat { count.min(1) } else { count })),
            )
        };
        compare(&content(&mut driver.written.iter()), &content(&mut reads.iter().flat_map(|read| &read.changes)), when)
    }
}
