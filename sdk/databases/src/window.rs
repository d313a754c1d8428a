//! Finds the rows that are new by their cursor, each once.
//!
//! Rows may share a cursor value, and may commit after a higher one was read. So each look starts at
//! a floor that lies `lookback` under the highest value, and skips the rows whose hash it has seen.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use weir_sdk::calendar::MICROS_PER_SECOND;
use weir_sdk::{Error, Finding, Result, Span, Table, TableName, system};

/// A window with more hashes than this is not checkpointed inside, and is closed once it is old.
const FEW_HASHES: usize = 10_000;
const MOST_HASHES: usize = 4_000_000;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Lookback {
    Values(u64),
    Time(Span),
}

/// What a cursor counts. Dates and times are in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scale {
    Integer,
    /// An integer that the server gives out before the row commits.
    Serial,
    Date,
    /// With the digits of a second.
    Time(u8),
}

impl Scale {
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Integer | Self::Serial)
    }

    fn step(self) -> i128 {
        match self {
            Self::Integer | Self::Serial => 1,
            Self::Date => weir_sdk::calendar::MICROS_PER_DAY.into(),
            Self::Time(digits) => 10_i128.pow(6 - u32::from(digits.min(6))),
        }
    }

    /// The option, in the units of the cursor of this name.
    pub fn lookback(self, name: &str, lookback: Option<Lookback>) -> Result<i128> {
        match (self.is_integer(), lookback) {
            (true, None) => Ok(if self == Self::Serial { 1000 } else { 0 }),
            (true, Some(Lookback::Values(values))) => Ok(values.into()),
            (true, _) => Err(Error::config(format!("the cursor {name} is an integer, so `lookback` must be a number"))),
            (false, None) => Ok(10 * i128::from(MICROS_PER_SECOND)),
            (false, Some(Lookback::Time(span))) => Ok(span.0.as_micros() as i128),
            (false, Some(Lookback::Values(0))) => Ok(0),
            (false, _) => Err(Error::config(format!(
                "the cursor {name} is a date or time, so `lookback` must be a duration such as \"10s\""
            ))),
        }
    }

    pub fn floor(self, highest: i128, lookback: i128) -> i128 {
        (highest - lookback).div_euclid(self.step()) * self.step()
    }

    /// Says what a cursor can't see.
    pub fn limits(self, table: &TableName, name: &str, lookback: i128) -> Finding {
        let amount = if self.is_integer() { lookback.to_string() } else { format!("{} s", lookback as f64 / 1e6) };
        Finding::note(format!(
            "{table}: deletes are not seen, nor a row that commits with {name} more than {amount} (`lookback`) under the highest"
        ))
    }
}

/// Rows that were seen have other hashes under new columns, and so come again. Only a key makes that harmless.
pub fn check_recognisable(known: &Table, table: &Table) -> Result<()> {
    let types = |table: &Table| Vec::from_iter(table.columns().iter().map(|field| field.data_type().clone()));
    if table.info.key.is_empty() && types(known) != types(table) {
        return Err(Error::config(
            "its columns changed, and without a key its latest rows would be copied twice: copy it again with `host resync`",
        ));
    }
    Ok(())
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
    /// The window above a table's first copy, which takes the rows under the floor and those without a cursor.
    pub fn above(floor: Option<i128>) -> Self {
        Self { floor, ..Self::default() }
    }

    /// The lowest and the highest value that a look reads.
    pub fn bounds(&self) -> (Option<i128>, Option<i128>) {
        (self.floor, self.top.map(|(top, _)| top))
    }
}

/// A window while a reader looks through it.
pub struct Sieve {
    pub window: Window,
    look: Look,
    /// A table without a key may hold a row twice.
    unmatched: HashMap<u64, u32>,
}

impl Sieve {
    /// `survey` gives the highest value now, and the floor that follows from it.
    pub fn open(
        mut window: Window,
        by_cursor: bool,
        survey: impl FnOnce() -> Result<(Option<i128>, Option<i128>)>,
    ) -> Result<Self> {
        let look = match window.look.take() {
            Some(look) if look.by_cursor == by_cursor => look,
            Some(_) => {
                return Err(Error::config(
                    "the index on the cursor changed during a look: restore it, or start over with --fresh",
                ));
            }
            None => {
                let (began, (top, floor)) = (system::now(), survey()?);
                window.top = window
                    .top
                    .filter(|(known, _)| top.is_none_or(|top| top <= *known))
                    .or(top.map(|top| (top, system::now())));
                // A floor never sinks, since the rows under it have no hashes.
                Look { began, next_floor: floor.max(window.floor), next_seen: Hashes::default(), by_cursor }
            }
        };
        let mut unmatched = HashMap::new();
        std::mem::take(&mut window.seen.0).into_iter().for_each(|hash| *unmatched.entry(hash).or_default() += 1);
        Ok(Self { window, look, unmatched })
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

    pub fn finish(self, scale: Scale, lookback: i128) -> Window {
        let (Look { began, next_floor, next_seen, .. }, top) = (self.look, self.window.top);
        // After a bulk change, every later look would read all its rows again. Once the highest time
        // has stood for longer than `lookback`, no row can commit at or under it any more.
        if let (Scale::Time(_), Some((value, since)), Some(floor)) = (scale, top, next_floor)
            && next_seen.0.len() > FEW_HASHES
            && value - floor <= lookback + i128::from(MICROS_PER_SECOND)
            && i128::from(began - since) > lookback + i128::from(MICROS_PER_SECOND)
        {
            return Window { floor: Some(value + scale.step()), top, ..Window::default() };
        }
        Window { floor: next_floor, seen: next_seen, top, look: None }
    }
}
