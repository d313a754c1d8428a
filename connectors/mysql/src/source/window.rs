//! Finds the rows that are new by their cursor, each once.
//!
//! Rows may share a cursor value, and may commit after a higher one was read. So each look starts at
//! a floor that lies `lookback` under the highest value, and skips the rows whose hash it has seen.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use weir_sdk::calendar::{Date, MICROS_PER_DAY, MICROS_PER_SECOND};
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::mysql::Value;
use weir_sdk::{Error, Finding, Result, TableName, system};

use super::config::Lookback;
use super::order::{Order, Part};
use super::scan::Scan;
use crate::catalog::Shape;
use crate::column::{Column, Kind};
use crate::session::{Session, quote};

/// A window with more hashes than this is not checkpointed inside, and is closed once it is old.
const FEW_HASHES: usize = 10_000;
const MOST_HASHES: usize = 4_000_000;
const EARLIEST: Date = Date { year: 1, month: 1, day: 1 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub column: Column,
    /// An index that gives rows by cursor, then by key.
    pub order: Option<Order>,
}

impl Cursor {
    pub fn new(shape: &Shape, column: &Column, key: Option<&Order>) -> Self {
        let order = key.and_then(|key| {
            if key.parts[0].column == column.name {
                return Some(key.clone()).filter(|key| !key.parts[0].place().1);
            }
            // InnoDB ends each index with the primary key.
            let rest: Vec<_> = key.parts.iter().filter(|part| part.column != column.name).cloned().collect();
            let parts = [vec![Part::new(shape, column, false)?], rest].concat();
            let wanted: Vec<_> = parts.iter().map(|part| (part.column.clone(), part.place().1)).collect();
            let index = shape.indexes.iter().find(|index| index.ordered && wanted.starts_with(&index.parts))?;
            Some(Order { index: index.name.clone(), parts })
        });
        Self { column: column.clone(), order }
    }

    /// In the cursor's units: microseconds for a date or time.
    fn lookback(&self, lookback: Option<Lookback>) -> Result<i128> {
        let (kind, name) = (self.column.kind()?, &self.column.name);
        match (matches!(kind, Kind::Integer { .. }), kind.has_date(), lookback) {
            (true, _, None) => Ok(if self.column.auto_increment { 1000 } else { 0 }),
            (true, _, Some(Lookback::Values(values))) => Ok(values.into()),
            (true, ..) => {
                Err(Error::config(format!("the cursor {name} is an integer, so `lookback` must be a number")))
            }
            (_, true, None) => Ok(10 * i128::from(MICROS_PER_SECOND)),
            (_, true, Some(Lookback::Time(span))) => Ok(span.0.as_micros() as i128),
            (_, true, Some(Lookback::Values(0))) => Ok(0),
            (_, true, _) => Err(Error::config(format!(
                "the cursor {name} is a date or time, so `lookback` must be a duration such as \"10s\""
            ))),
            _ => Err(Error::config(format!(
                "the cursor {name} must be an integer, a date or a time, and is {}",
                self.column.column_type
            ))),
        }
    }

    pub fn findings(&self, table: &TableName, lookback: Option<Lookback>, has_key: bool) -> Result<Vec<Finding>> {
        let (name, amount) = (&self.column.name, self.lookback(lookback)?);
        let amount =
            if self.column.kind()?.has_date() { format!("{} s", amount as f64 / 1e6) } else { amount.to_string() };
        let limit = format!(
            "{table}: deletes are not seen, nor a row that commits with {name} more than {amount} (`lookback`) under the highest"
        );
        let warnings = [
            (
                has_key && self.order.is_none(),
                format!("{table}: no index is on {name} alone, so each look reads the whole table, partly unthrottled"),
            ),
            (
                self.column.nullable && !self.column.has_value_by_default(),
                format!("{table}: rows whose {name} is NULL are copied by the first run only"),
            ),
        ];
        let warnings = warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| Finding::warning(text));
        Ok(warnings.chain([Finding::note(limit)]).collect())
    }

    pub fn literal(&self, value: i128) -> String {
        if !self.column.kind().is_ok_and(|kind| kind.has_date()) {
            return value.to_string();
        }
        let (date, micros) = Date::from_micros((value as i64).max(EARLIEST.to_micros(0)));
        format!("'{}'", Cell::DateTime(date, Clock::of_micros(micros)).to_text())
    }

    fn highest(&self, session: &Session, scan: &Scan, condition: &str) -> Result<Option<i128>> {
        session.query(&format!("SELECT MAX({}) FROM {} {condition}", quote(&self.column.name), scan.relation), &[])?;
        Ok(session.map_rows(1, |_, value| Ok(number(value)))?.into_iter().flatten().next().flatten())
    }

    /// The highest value now, and the floor that follows from it.
    pub fn survey(&self, session: &Session, scan: &Scan) -> Result<(Option<i128>, Option<i128>)> {
        let (kind, top) = (self.column.kind()?, self.highest(session, scan, "")?);
        // A date in the future must not lift the floor over the rows that are still to come.
        let offset = "SELECT TIMESTAMPDIFF(SECOND, NOW(), CONVERT_TZ(NOW(), '+00:00', @@GLOBAL.time_zone))";
        let is_zoneless = matches!(kind, Kind::Date | Kind::DateTime(_));
        let seconds_ahead: Option<i64> = is_zoneless
            .then(|| session.select_one(offset, &[]))
            .transpose()?
            .flatten()
            .and_then(|seconds| seconds.parse().ok());
        let now: i64 = session
            .select_one("SELECT UNIX_TIMESTAMP()", &[])?
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or_default();
        let present = i128::from((now + 1 + seconds_ahead.unwrap_or(0).max(0)) * MICROS_PER_SECOND);
        let high = match top {
            Some(top) if kind.has_date() && top > present => self.highest(
                session,
                scan,
                &format!("WHERE {} <= {}", quote(&self.column.name), self.literal(present)),
            )?,
            other => other,
        };
        let step = match kind {
            Kind::Date => MICROS_PER_DAY.into(),
            Kind::DateTime(digits) | Kind::Timestamp(digits) => 10_i128.pow(6 - u32::from(digits)),
            _ => 1,
        };
        let lookback = self.lookback(scan.options.lookback)?;
        Ok((top, high.map(|high| (high - lookback).div_euclid(step) * step)))
    }
}

/// A cursor's value as a number. None for NULL and for dates that no calendar has.
pub fn number(value: Value) -> Option<i128> {
    match value {
        Value::Int(value) => Some(value.into()),
        Value::UInt(value) => Some(value.into()),
        Value::DateTime(date, micros) if date.is_real() => Some(date.to_micros(micros).into()),
        _ => None,
    }
}

#[derive(Clone, Default)]
struct Hashes(Vec<u64>);

impl Serialize for Hashes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(
            &BASE64_STANDARD.encode(self.0.iter().flat_map(|hash| hash.to_le_bytes()).collect::<Vec<_>>()),
        )
    }
}

impl<'de> Deserialize<'de> for Hashes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(Self(bytes.as_chunks().0.iter().map(|hash| u64::from_le_bytes(*hash)).collect()))
    }
}

/// What is known of the rows at and above a floor.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Window {
    /// None until the table has had a row with a cursor.
    floor: Option<i128>,
    seen: Hashes,
    /// The highest value so far, and when it was first found.
    top: Option<(i128, i64)>,
    look: Option<Look>,
}

/// A look that is under way.
#[derive(Clone, Serialize, Deserialize)]
struct Look {
    began: i64,
    next_floor: Option<i128>,
    next_seen: Hashes,
    /// Its pages go by cursor. If that changes, it starts again.
    by_cursor: bool,
}

impl Window {
    /// The window above a table's first copy, which takes the rows that meet the returned condition.
    pub fn first(cursor: &Cursor, floor: Option<i128>) -> (Self, String) {
        let column = quote(&cursor.column.name);
        let below = floor.map(|floor| format!("{column} < {} OR ", cursor.literal(floor))).unwrap_or_default();
        // Unlike IS NULL, this never takes 0000-00-00 for NULL.
        (Self { floor, ..Self::default() }, format!("{below}{column} <=> NULL"))
    }

    pub fn position(&self, cursor: &Cursor) -> Option<String> {
        Some(format!("{} = {}", cursor.column.name, cursor.literal(self.top?.0)))
    }
}

/// A window while a reader looks through it.
pub struct Sieve {
    window: Window,
    look: Look,
    /// A table without a key may hold a row twice.
    unmatched: HashMap<u64, u32>,
}

impl Sieve {
    /// Also returns the conditions on the cursor.
    pub fn open(session: &Session, scan: &Scan, cursor: &Cursor, mut window: Window) -> Result<(Self, Vec<String>)> {
        let look = match window.look.take() {
            Some(look) if look.by_cursor == cursor.order.is_some() => look,
            Some(_) => {
                return Err(Error::config(
                    "the index on the cursor changed during a look: restore it, or start over with --fresh",
                ));
            }
            None => {
                let (began, (top, floor)) = (system::now(), cursor.survey(session, scan)?);
                window.top = window
                    .top
                    .filter(|(known, _)| top.is_none_or(|top| top <= *known))
                    .or(top.map(|top| (top, system::now())));
                // A floor never sinks, since the rows under it have no hashes.
                Look {
                    began,
                    next_floor: floor.max(window.floor),
                    next_seen: Hashes::default(),
                    by_cursor: cursor.order.is_some(),
                }
            }
        };
        let column = quote(&cursor.column.name);
        let bound = |operator: &str, value: i128| format!("{column} {operator} {}", cursor.literal(value));
        let above = window.floor.map_or_else(|| format!("NOT {column} <=> NULL"), |floor| bound(">=", floor));
        let bounds = [above].into_iter().chain(window.top.map(|(top, _)| bound("<=", top))).collect();
        let mut unmatched = HashMap::new();
        std::mem::take(&mut window.seen.0).into_iter().for_each(|hash| *unmatched.entry(hash).or_default() += 1);
        Ok((Self { window, look, unmatched }, bounds))
    }

    /// Whether the row has not been delivered before.
    pub fn is_new(&mut self, cursor: Option<i128>, hash: u64) -> Result<bool> {
        if cursor >= self.look.next_floor || cursor.is_none() {
            self.look.next_seen.0.push(hash);
        }
        if self.look.next_seen.0.len() > MOST_HASHES {
            return Err(Error::config(format!(
                "over {MOST_HASHES} rows lie within `lookback` of the highest cursor: lower it, or choose a finer cursor"
            )));
        }
        Ok(match self.unmatched.remove(&hash) {
            Some(count @ 2..) => self.unmatched.insert(hash, count - 1).is_some(),
            seen => seen.is_none(),
        })
    }

    /// None while that would be large.
    pub fn pause(&self) -> Option<Window> {
        (self.unmatched.len() + self.look.next_seen.0.len() <= FEW_HASHES).then(|| {
            let seen = self.unmatched.iter().flat_map(|(hash, count)| std::iter::repeat_n(*hash, *count as usize));
            Window { seen: Hashes(seen.collect()), look: Some(self.look.clone()), ..self.window.clone() }
        })
    }

    pub fn finish(self, scan: &Scan, cursor: &Cursor) -> Result<Window> {
        let (Look { began, next_floor, next_seen, .. }, top) = (self.look, self.window.top);
        let (kind, lookback) = (cursor.column.kind()?, cursor.lookback(scan.options.lookback)?);
        // After a bulk change, every later look would read all its rows again. Once the highest time
        // has stood for longer than `lookback`, no row can commit at or under it any more.
        if let (Kind::DateTime(digits) | Kind::Timestamp(digits), Some((value, since)), Some(floor)) =
            (kind, top, next_floor)
            && next_seen.0.len() > FEW_HASHES
            && value - floor <= lookback + i128::from(MICROS_PER_SECOND)
            && i128::from(began - since) > lookback + i128::from(MICROS_PER_SECOND)
        {
            return Ok(Window { floor: Some(value + 10_i128.pow(6 - u32::from(digits))), top, ..Window::default() });
        }
        Ok(Window { floor: next_floor, seen: next_seen, top, look: None })
    }
}
