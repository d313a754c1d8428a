//! Sorts rows into `name=value` folders.

use std::collections::BTreeMap;

use arrow_array::UInt32Array;
use arrow_schema::DataType;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use weir_sdk::calendar::{Date, MICROS_PER_SECOND};
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::name::find_column;
use weir_sdk::{Error, RecordBatch, Rejection, Result, Table, TableInfo};

use super::config::Options;
use crate::path::{NULL_PARTITION, escape};

/// File systems take 255 bytes.
const LONGEST_FOLDER_NAME: usize = 255;
/// With how much of "2024-02-29-13" each keeps from the end.
const UNITS: [(&str, usize); 4] = [("year", 9), ("month", 6), ("day", 3), ("hour", 0)];

struct Level {
    column: usize,
    name: String,
    cut: Option<usize>,
}

pub struct Partitioning {
    levels: Vec<Level>,
    zone: TimeZone,
    /// The table without the columns that are whole in the folders' names.
    pub stored: Table,
    stored_columns: Vec<usize>,
}

fn level(table: &Table, text: &str) -> Result<Level> {
    let find = |name: &str| find_column(table.column_names(), name.trim());
    let call = text.strip_suffix(')').and_then(|text| text.split_once('(')).filter(|_| find(text).is_none());
    let unit = call.map(|(function, _)| UNITS.into_iter().find(|(unit, _)| function.trim().eq_ignore_ascii_case(unit)));
    let refusal = |cause: &str| Error::config(format!("partition_by \"{text}\": {cause}"));
    let unit =
        unit.map(|unit| unit.ok_or_else(|| refusal("the functions are year, month, day and hour"))).transpose()?;
    let column =
        find(call.map_or(text, |(_, column)| column)).ok_or_else(|| refusal("the table has no such column"))?;
    let field = &table.columns()[column];
    match (unit, field.data_type()) {
        (Some((unit, cut)), DataType::Date32 | DataType::Timestamp(..)) => {
            Ok(Level { column, name: format!("{}_{unit}", field.name()), cut: Some(cut) })
        }
        (Some(_), _) => Err(refusal("the column is no date or timestamp")),
        (None, other) if other.is_nested() || *other == DataType::Binary => {
            Err(refusal("bytes and nested values can't name a folder"))
        }
        (None, _) => Ok(Level { column, name: field.name().clone(), cut: None }),
    }
}

impl Partitioning {
    pub fn new(table: &Table, options: &Options) -> Result<Self> {
        let levels = options.partition_by.iter().map(|text| level(table, text)).collect::<Result<Vec<_>>>()?;
        if let Some(level) =
            levels.iter().find(|level| level.cut.is_some() && table.column_names().any(|name| name == level.name))
        {
            return Err(Error::config(format!("partition_by would hide the column {}", level.name)));
        }
        let unknown =
            |name| Error::config(format!("time_zone \"{name}\" is unknown: use a name such as \"Europe/Berlin\""));
        let zone = options
            .time_zone
            .as_ref()
            .map_or(Ok(TimeZone::UTC), |name| TimeZone::get(name).map_err(|_| unknown(name)))?;
        let is_stored = |column: &usize| !levels.iter().any(|level| level.column == *column && level.cut.is_none());
        let stored_columns: Vec<_> = (0..table.schema.fields().len()).filter(is_stored).collect();
        let fields = stored_columns.iter().filter_map(|column| table.columns().get(*column).cloned());
        let stored = Table::new(TableInfo { key: Vec::new(), ..table.info.clone() }, fields);
        Ok(Self {
            stored: stored.map_err(|_| Error::config("partition_by leaves no column for the files"))?,
            levels,
            zone,
            stored_columns,
        })
    }

    pub fn is_flat(&self) -> bool {
        self.levels.is_empty()
    }

    fn value(&self, cell: Cell, cut: Option<usize>) -> String {
        let (date, seconds) = match (cell, cut) {
            (Cell::Null, _) => return NULL_PARTITION.to_owned(),
            (Cell::Timestamp(date, clock), Some(_)) if date.is_real() => {
                let micros = date.to_micros(clock.seconds as i64 * MICROS_PER_SECOND);
                let ahead =
                    Timestamp::from_microsecond(micros).map_or(0, |instant| self.zone.to_offset(instant).seconds());
                let (date, micros) = Date::from_micros(micros + i64::from(ahead) * MICROS_PER_SECOND);
                (date, (micros / MICROS_PER_SECOND) as u64)
            }
            (Cell::DateTime(date, clock) | Cell::Timestamp(date, clock), Some(_)) => (date, clock.seconds),
            (Cell::Date(date), Some(_)) => (date, 0),
            _ => return escape(&cell.to_text()),
        };
        let mut text = format!("{}-{:02}", Cell::Date(date).to_text(), seconds / 3600);
        text.truncate(text.len() - cut.unwrap_or(0));
        text
    }

    /// Each folder's rows, with the stored columns.
    pub fn divide(
        &self,
        table: &Table,
        rows: &RecordBatch,
        rejections: &mut Vec<Rejection>,
    ) -> Result<Vec<(String, RecordBatch)>> {
        if self.is_flat() {
            return Ok(vec![(String::new(), rows.clone())]);
        }
        let (cells, mut folders) = (Cells::of(table, rows), BTreeMap::<String, Vec<u32>>::new());
        let names: Vec<_> = self.levels.iter().map(|level| escape(&level.name)).collect();
        let folder_of = |row: usize| {
            let part = |(level, name): (&Level, &String)| {
                let part = format!("{name}={}/", self.value(cells[level.column].get(row), level.cut));
                if part.len() > LONGEST_FOLDER_NAME { Err(level.column) } else { Ok(part) }
            };
            self.levels.iter().zip(&names).map(part).collect::<Result<String, usize>>()
        };
        let operations = weir_sdk::Operations::of(table, rows);
        for row in 0..rows.num_rows() {
            // An update is rejected whole.
            match operations.partner(row).map(folder_of).transpose().and(folder_of(row)) {
                Ok(folder) => folders.entry(folder).or_default().push(row as u32),
                Err(column) => {
                    let column = Some(table.columns()[column].name().clone());
                    rejections.push(Rejection { row, column, cause: "the value is too long to name a folder".into() });
                }
            }
        }
        let stored = rows.project(&self.stored_columns)?;
        let take = |(folder, numbers): (String, Vec<u32>)| {
            Ok((folder, arrow_select::take::take_record_batch(&stored, &UInt32Array::from(numbers))?))
        };
        folders.into_iter().map(take).collect()
    }
}
