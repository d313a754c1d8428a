//! `partition_by`, and which partition each row belongs to.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::Field;
use serde::{Deserialize, Serialize};
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::name::find_column;
use weir_sdk::zone::Zone;
use weir_sdk::{Error, RecordBatch, Result, Table, system};

use crate::FileLayout;
use crate::keys::{KeyMap, Keys};
use crate::layout::{Kind, Layout};

/// File systems take 255 bytes.
pub const LONGEST_FOLDER_NAME: usize = 254;
pub const TOO_LONG: &str = "the value is too long to name a folder";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(i32),
    Truncate(i32),
    /// Always NULL: a level that Iceberg's format 1 has given up.
    Void,
}

impl Transform {
    pub const PERIODS: [Self; 4] = [Self::Year, Self::Month, Self::Day, Self::Hour];

    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Bucket(_) => "bucket",
            Self::Truncate(_) => "truncate",
            Self::Void => "void",
        }
    }

    /// Such as "2024-02" for a month. None for NULL.
    pub fn period(self, cell: Cell, zone: &Zone) -> Option<String> {
        let (date, seconds) = match zone.to_clock(cell) {
            Cell::DateTime(date, clock) => (date, clock.seconds),
            Cell::Date(date) => (date, 0),
            _ => return None,
        };
        let mut text = format!("{}-{:02}", Cell::Date(date).to_text(), seconds / 3600);
        text.truncate(text.len() - 3 * Self::PERIODS.iter().rev().position(|period| *period == self)?);
        Some(text)
    }
}

/// One level of partitions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub column: String,
    pub transform: Transform,
    pub name: String,
    /// The source's column is an instant, which a zone shifts. Hudi stores a datetime as one too.
    pub is_zoned: bool,
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = self.transform.name();
        let column = &self.column;
        match self.transform {
            Transform::Identity => formatter.write_str(column),
            Transform::Bucket(size) | Transform::Truncate(size) => write!(formatter, "{function}({size}, {column})"),
            _ => write!(formatter, "{function}({column})"),
        }
    }
}

impl Level {
    pub fn new(column: &str, transform: Transform) -> Self {
        let name =
            if transform == Transform::Identity { column.into() } else { format!("{column}_{}", transform.name()) };
        Self { column: column.into(), transform, name, is_zoned: false }
    }

    /// Only Iceberg `has_sizes`: buckets and truncation.
    pub fn parse(table: &Table, text: &str, has_sizes: bool) -> Result<Self> {
        let find = |name: &str| find_column(table.column_names(), name.trim());
        let refusal = |cause: &str| Error::config(format!("partition_by \"{text}\": {cause}"));
        let call =
            if find(text).is_none() { text.strip_suffix(')').and_then(|text| text.split_once('(')) } else { None };
        let transformed = |(function, arguments): (&str, _)| {
            let is_it = |transform: &Transform| function.trim().eq_ignore_ascii_case(transform.name());
            let sized = || {
                if !has_sizes {
                    return None;
                }
                let (first, second) = str::split_once(arguments, ',')?;
                let size_of = |text: &str| text.trim().parse().ok().filter(|size| *size > 0);
                let (size, column) = size_of(first).zip(Some(second)).or(size_of(second).zip(Some(first)))?;
                [Transform::Bucket(size), Transform::Truncate(size)].into_iter().find(is_it).zip(Some(column))
            };
            Transform::PERIODS.into_iter().find(is_it).zip(Some(arguments)).or_else(sized)
        };
        let functions = match has_sizes {
            true => "the functions are year, month, day, hour, bucket(N, col) and truncate(N, col)",
            false => "the functions are year, month, day and hour",
        };
        let (transform, column) =
            call.map_or(Some((Transform::Identity, text)), transformed).ok_or_else(|| refusal(functions))?;
        let field = &table.columns()[find(column).ok_or_else(|| refusal("the table has no such column"))?];
        let is_dated = matches!(Kind::of(field.data_type()), Kind::Date | Kind::DateTime | Kind::Timestamp);
        let level =
            Self { is_zoned: Kind::of(field.data_type()) == Kind::Timestamp, ..Self::new(field.name(), transform) };
        if Transform::PERIODS.contains(&transform) && !is_dated {
            Err(refusal("the column is no date or timestamp"))
        } else if level.name != level.column && table.column_names().any(|name| name == level.name) {
            Err(Error::config(format!("partition_by would hide the column {}", level.name)))
        } else {
            Ok(level)
        }
    }
}

/// Fills the columns that hold the values of levels such as `day(col)`.
pub fn derive(layout: &Layout, columns: &mut [ArrayRef]) -> Result<()> {
    for level in layout.derived_levels() {
        let zone = if level.is_zoned { &layout.zone } else { &layout.clock_zone };
        let zone = Zone::or_utc(zone.as_deref())?;
        let from = layout.index(&level.column)?;
        let cells = Cells::new(&layout.columns[from].field(), &columns[from]);
        let periods = (0..columns[from].len()).map(|row| level.transform.period(cells.get(row), &zone));
        columns[layout.index(&level.name)?] = Arc::new(StringArray::from_iter(periods));
    }
    Ok(())
}

/// Numbers the partitions that rows belong to.
#[derive(Default)]
pub struct Partitions {
    pub names: Vec<String>,
    numbers: HashMap<String, u32>,
}

impl Partitions {
    pub fn number(&mut self, name: &str) -> u32 {
        self.numbers.get(name).copied().unwrap_or_else(|| {
            self.numbers.insert(name.to_owned(), self.names.len() as u32);
            self.names.push(name.to_owned());
            self.names.len() as u32 - 1
        })
    }

    /// For each row, its partition or why it can have none.
    pub fn of(&mut self, file_layout: &impl FileLayout, rows: &RecordBatch) -> Result<Vec<Result<u32, &'static str>>> {
        let columns = file_layout.partition_columns(rows)?;
        let cells = |column| Cells::new(&Field::new("", ArrayRef::as_ref(column).data_type().clone(), true), column);
        let cells: Vec<_> = columns.iter().map(cells).collect();
        let mut number_of = |row: usize| {
            file_layout
                .partition(&cells.iter().map(|cells| cells.get(row)).collect::<Vec<_>>())
                .map(|name| self.number(&name))
        };
        if columns.is_empty() {
            return Ok(vec![number_of(0); rows.num_rows()]);
        }
        let keys = Keys::new(system::random()).of(&columns, rows.num_rows());
        let mut known = KeyMap::default();
        Ok(keys.into_iter().enumerate().map(|(row, key)| *known.entry(key).or_insert_with(|| number_of(row))).collect())
    }
}
