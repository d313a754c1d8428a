//! Rows that a stage refused: how many are allowed, and how they are kept.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde_json::value::RawValue;
use weir_capabilities::Waiter;
use weir_capabilities::bindings::types::Rejection;
use weir_contract::batch::Operations;
use weir_contract::cell::Cells;
use weir_contract::documents::Unreadable;
use weir_contract::name::TableName;
use weir_contract::text::write_json_object;
use weir_contract::{Error, Result};

use crate::checkpoint::{Checkpoints, State};
use crate::flow::Rows;
use crate::job::{ErrorSettings, Job, Keep, Stage};

const VERSION: u32 = 1;
const LONGEST_SHOWN_POSITION: usize = 200;

/// One line of a file of rejected rows.
#[derive(Serialize)]
struct Record<'a> {
    version: u32,
    time: String,
    stage: &'a str,
    table: &'a TableName,
    position: String,
    key: Option<Box<RawValue>>,
    column: Option<&'a str>,
    cause: String,
    operation: Option<&'static str>,
    row: Option<Box<RawValue>>,
}

/// The rejected rows of one epoch, by table id.
#[derive(Default)]
pub struct Rejected {
    tables: BTreeMap<u32, (u64, Vec<u8>)>,
}

impl Rejected {
    pub fn bytes(&self) -> usize {
        self.tables.values().map(|(_, lines)| lines.len()).sum()
    }

    pub fn append(&mut self, other: Self) {
        for (id, (count, lines)) in other.tables {
            let own = self.tables.entry(id).or_default();
            own.0 += count;
            own.1.extend(lines);
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (u32, u64)> {
        self.tables.iter().map(|(id, (count, _))| (*id, *count))
    }

    /// Comes before the decision, which makes the files count.
    pub fn store(&self, job: &Job, waiter: &mut Waiter, run: &str, epoch: u64) -> Result<()> {
        let place = &job.places.rejects;
        for (id, (_, lines)) in &self.tables {
            let mut file = place.store.create(&place.path(&format!("{}/{epoch:012}-{id}.jsonl", folder(run))))?;
            file.write(waiter, lines)?;
            file.finish(waiter)?;
        }
        Ok(())
    }
}

pub fn folder(run: &str) -> String {
    format!("rejected/{run}")
}

/// Removes the files of epochs that were never decided, and of copies that start again.
pub fn sweep(job: &Job, checkpoints: &Checkpoints, waiter: &mut Waiter, state: &State) -> Result<()> {
    let is_void = |name: &str| -> Option<bool> {
        let (epoch, id) = name.strip_suffix(".jsonl")?.split_once('-')?;
        Some(epoch.parse::<u64>().ok()? > state.epoch || state.tables.get(id.parse::<usize>().ok()?)?.restarts)
    };
    checkpoints
        .sweep(waiter, &job.places.rejects, &folder(&state.run), |name| is_void(name).unwrap_or(name.ends_with(".tmp")))
}

/// Counts a run's rejected rows against `[errors]`.
pub struct Allowance<'job> {
    settings: &'job ErrorSettings,
    count: AtomicU64,
}

impl<'job> Allowance<'job> {
    pub fn new(job: &'job Job, so_far: u64) -> Self {
        Self { settings: &job.errors, count: so_far.into() }
    }

    pub fn unreadable(&self, kept: &mut Rejected, stage: &Stage, id: u32, input: &Unreadable) -> Result<()> {
        let row =
            (self.settings.store == Keep::Row).then(|| serde_json::value::to_raw_value(&input.raw)).transpose()?;
        let record = Record {
            row,
            ..record(stage, &input.table, input.position.clone(), input.column.as_deref(), &input.cause)
        };
        self.add(kept, stage, id, &record)
    }

    /// Keeps the rejected rows, and returns which of the rows remain. An update is rejected whole.
    pub fn reject(
        &self,
        kept: &mut Rejected,
        stage: &Stage,
        rows: &Rows,
        rejections: &[Rejection],
    ) -> Result<Vec<bool>> {
        let (table, mut remaining) = (&rows.table, vec![true; rows.len()]);
        let (cells, operations) = (Cells::of(table, &rows.batch), Operations::of(table, &rows.batch));
        let object = |columns: &[usize], row: usize| -> Result<Box<RawValue>> {
            let mut text = Vec::new();
            write_json_object(
                columns.iter().map(|&index| (table.schema.field(index).name(), cells[index].get(row))),
                &mut text,
            );
            // A JSON column may hold what no parser takes.
            serde_json::from_slice(&text)
                .or_else(|_| Ok(serde_json::value::to_raw_value(&String::from_utf8_lossy(&text))?))
        };
        let (key_columns, all_columns) = (table.key_indices(), Vec::from_iter(0..cells.len()));
        for rejection in rejections {
            if rejection.row as usize >= rows.len() {
                return Err(stage.fault(Error::internal("it rejected a row that the batch does not have")));
            }
            let halves = [Some(rejection.row as usize), operations.partner(rejection.row as usize)];
            let mut halves: Vec<_> = halves.into_iter().flatten().filter(|row| remaining[*row]).collect();
            halves.sort_unstable();
            for row in halves {
                remaining[row] = false;
                let key = (!key_columns.is_empty()).then(|| object(&key_columns, row)).transpose()?;
                let position = rows.origin.position(row).or_else(|| Some(format!("key {}", key.as_ref()?)));
                let position = position.unwrap_or_else(|| "a row without a key".to_owned());
                let record = Record {
                    key,
                    operation: table.info.changes.then(|| operations.get(row).name()),
                    row: (self.settings.store == Keep::Row).then(|| object(&all_columns, row)).transpose()?,
                    ..record(stage, table.name(), position, rejection.column.as_deref(), &rejection.cause)
                };
                self.add(kept, stage, rows.id, &record)?;
            }
        }
        Ok(remaining)
    }

    fn add(&self, kept: &mut Rejected, stage: &Stage, id: u32, record: &Record) -> Result<()> {
        let count = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        let advice = match (self.settings.max_rows, self.settings.max_ratio) {
            (None, None) => "Mend it, or set [errors] max_rows to keep such rows aside".to_owned(),
            (Some(most), _) if count > most => format!("That is more rejected rows than errors.max_rows = {most}"),
            _ => {
                let (count, lines) = kept.tables.entry(id).or_default();
                *count += 1;
                serde_json::to_writer(&mut *lines, record)?;
                lines.push(b'\n');
                return Ok(());
            }
        };
        let position = &record.position[..record.position.floor_char_boundary(LONGEST_SHOWN_POSITION)];
        let column = record.column.map(|column| format!(", column {column}")).unwrap_or_default();
        Err(stage.fault(Error::data(format!("{}, {position}{column}: {}. {advice}", record.table, record.cause))))
    }

    /// `rows` is how many the job has read, or may yet read.
    pub fn check_ratio(&self, rejected: u64, rows: u64, latest: &Rejected) -> Result<()> {
        let Some(ratio) = self.settings.max_ratio.filter(|ratio| rejected as f64 / rows.max(1) as f64 > *ratio) else {
            return Ok(());
        };
        let first = latest.tables.values().next().and_then(|(_, lines)| lines.split(|byte| *byte == b'\n').next());
        let example = first.and_then(|line| serde_json::from_slice::<serde_json::Value>(line).ok()).map(|record| {
            let text = |name: &str| record[name].as_str().unwrap_or("none").to_owned();
            format!(". One is at {}, column {}: {}", text("position"), text("column"), text("cause"))
        });
        Err(Error::data(format!(
            "{rejected} rejected rows are more than errors.max_ratio = {ratio} allows{}",
            example.unwrap_or_default()
        )))
    }
}

fn record<'a>(
    stage: &'a Stage,
    table: &'a TableName,
    position: String,
    column: Option<&'a str>,
    cause: &str,
) -> Record<'a> {
    let (time, cause) = (crate::now_text(), stage.grants.redact(cause));
    Record {
        version: VERSION,
        time,
        stage: &stage.name,
        table,
        position,
        key: None,
        column,
        cause,
        operation: None,
        row: None,
    }
}
