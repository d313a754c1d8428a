//! A server's own time zone, and the zone in which a column's instants and clock times turn into each other.

use std::collections::BTreeMap;

use arrow_schema::{DataType, TimeUnit};
use weir_sdk::calendar::MICROS_PER_SECOND;
use weir_sdk::cell::Cell;
use weir_sdk::zone::{Fold, Zone};
use weir_sdk::{ColumnMetadata, Context, Error, Finding, Result, Table, system};

const WEEK: i64 = 7 * 86_400;
/// From 1970-01-02 to January 2038, within which MySQL converts.
const FIRST_SECOND: i64 = 86_400;
const WEEKS_PER_ROW: i64 = 71;
const ROWS: i64 = 50;
/// A change is sought within a week by these steps, down to a minute.
const STEPS: [i64; 3] = [6 * 3600, 900, 60];

/// The seconds `start + step * n` for each of `starts`, and each `n` from 0 to `count`.
pub struct Grid {
    pub starts: Vec<i64>,
    pub step: i64,
    pub count: i64,
}

/// For a zone that has no name. `ask` gives each second of a grid with the server's offset then.
pub fn measure(mut ask: impl FnMut(&Grid) -> Result<Vec<(i64, i32)>>) -> Result<Zone> {
    let starts = (0..ROWS).map(|row| FIRST_SECOND + row * WEEKS_PER_ROW * WEEK).collect();
    let mut offsets = BTreeMap::from_iter(ask(&Grid { starts, step: WEEK, count: WEEKS_PER_ROW })?);
    // The last second before each change that is known, and the first after it.
    let changes = |offsets: &BTreeMap<i64, i32>| {
        let pairs = offsets.iter().zip(offsets.iter().skip(1)).filter(|(before, after)| before.1 != after.1);
        Vec::from_iter(pairs.map(|((before, _), (after, offset))| (*before, (*after, *offset))))
    };
    let mut width = WEEK;
    for step in STEPS {
        let starts = Vec::from_iter(changes(&offsets).into_iter().map(|(before, _)| before));
        if !starts.is_empty() {
            offsets.extend(ask(&Grid { starts, step, count: width / step })?);
        }
        width = step;
    }
    let first =
        offsets.values().next().ok_or_else(|| Error::data("the server does not tell its time zone's offset"))?;
    Ok(Zone::listed(*first, changes(&offsets).into_iter().map(|(_, change)| change).collect()))
}

pub fn of_job(context: &Context) -> Result<Option<Zone>> {
    context.time_zone.as_deref().map(Zone::parse).transpose()
}

/// Tells the user which zone a server is in.
pub fn note(zone: &Zone) -> Finding {
    Finding::note(format!("its server's time zone is {}", zone.describe(system::now() / MICROS_PER_SECOND)))
}

/// How a target's column holds a date and time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Instants,
    ClockTimes,
}

/// Turns a column's values into the kind that its target holds.
#[derive(Clone)]
pub struct Conversion {
    zone: Zone,
    /// Set if the target holds instants.
    fold: Option<Fold>,
    is_of_key: bool,
}

impl Conversion {
    /// The zone is that of the server which holds the clock time. `own` is the target's, or the job's where it has one.
    /// `fold` is what the target's own clients get. None if the values are of that kind already.
    pub fn of(table: &Table, column: usize, holds: Holds, own: &Zone, fold: Fold) -> Result<Option<Self>> {
        let field = &table.columns()[column];
        let zone = match (field.data_type(), holds, field.clock_zone().or(table.info.time_zone.as_ref())) {
            (DataType::Timestamp(_, Some(_)), Holds::Instants, _) => return Ok(None),
            (DataType::Timestamp(_, None) | DataType::Date32, Holds::ClockTimes, _) => return Ok(None),
            (_, Holds::Instants, Some(source)) => Zone::parse(source)?,
            _ => own.clone(),
        };
        let is_of_key = table.info.key.contains(field.name());
        Ok(Some(Self { zone, fold: (holds == Holds::Instants).then_some(fold), is_of_key }))
    }

    /// The error is the cause of the refusal.
    pub fn apply<'a>(&self, cell: Cell<'a>) -> Result<Cell<'a>, &'static str> {
        if let Some(fold) = self.fold {
            return self.zone.to_instant(cell, fold);
        }
        let clock = self.zone.to_clock(cell);
        let is_second = || {
            self.zone
                .to_instant(clock, Fold::Earlier)
                .is_ok_and(|first| first.ticks(TimeUnit::Microsecond) != cell.ticks(TimeUnit::Microsecond))
        };
        if self.is_of_key && matches!(cell, Cell::Timestamp(..)) && is_second() {
            return Err("its clock time occurs twice in the zone, so the key would be that of the hour before");
        }
        Ok(clock)
    }
}

/// For a `ScanInfo`, from the conversion of each column.
pub fn for_scan(table: &Table, conversions: impl IntoIterator<Item = Option<Conversion>>) -> BTreeMap<String, String> {
    let converted = table.columns().iter().zip(conversions).filter(|(field, _)| field.data_type().is_temporal());
    converted.filter_map(|(field, conversion)| Some((field.name().clone(), conversion?.zone.to_string()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_found_from_its_offsets_alone() {
        for name in ["Europe/Berlin", "Asia/Shanghai", "Australia/Lord_Howe", "America/St_Johns", "UTC"] {
            let real = Zone::parse(name).unwrap();
            let measured = measure(|Grid { starts, step, count }| {
                let seconds = starts.iter().flat_map(|start| (0..=*count).map(move |n| start + n * step));
                Ok(seconds
                    .inspect(|second| assert!(*second < 1 << 31))
                    .map(|second| (second, real.offset_at(second)))
                    .collect())
            });
            let measured = Zone::parse(&measured.unwrap().to_string()).unwrap();
            // Also past the years that were measured.
            for second in (FIRST_SECOND..2_600_000_000).step_by(2699) {
                assert_eq!(measured.offset_at(second), real.offset_at(second), "{name} at {second}");
            }
        }
    }
}
