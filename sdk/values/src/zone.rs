//! Time zones, by which an instant and a clock time turn into each other.

use std::fmt::{self, Display};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cell::{Cell, Clock};
use crate::time::Moment;
use weir_contract::calendar::{Date, SECONDS_PER_DAY};
use weir_contract::{Error, Result};

/// A server's rules are known up to this year, where MySQL's TIMESTAMP ends.
const LAST_LISTED_YEAR: i32 = 2037;
/// Zones that agree from 2000 to 2030 serve each other's purposes.
const RECENT: std::ops::Range<i64> = 946_684_800..1_893_456_000;

/// Why a clock time is refused.
pub const NO_SUCH_TIME: &str = "the time zone has no such time, since its clocks were put forward then";

#[derive(Debug, Clone, PartialEq)]
enum Rules {
    Named(TimeZone),
    /// The first offset, and each later one with the second at which it begins.
    Listed(i32, Arc<[(i64, i32)]>),
}

/// Which of the two instants is meant by a clock time that occurs twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    /// The one before the clocks were put back.
    Earlier,
    /// The one after.
    Later,
}

/// A zone of the IANA database, a fixed offset, or the offsets that a server was seen to have. Its text names it again.
///
/// ```
/// use weir_values::zone::Zone;
///
/// let berlin = Zone::parse("Europe/Berlin")?;
/// assert_eq!([0, 1_720_000_000].map(|second| berlin.offset_at(second)), [3600, 7200]);
/// assert_eq!(Zone::parse("+8:00")?.to_string(), "+08:00");
/// # weir_contract::Result::<()>::Ok(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Zone(Rules);

/// An offset in seconds as `+08:00`.
pub fn offset_text(offset: i32) -> String {
    let sign = if offset < 0 { '-' } else { '+' };
    let size = offset.unsigned_abs();
    let seconds = if size.is_multiple_of(60) { String::new() } else { format!(":{:02}", size % 60) };
    format!("{sign}{:02}:{:02}{seconds}", size / 3600, size / 60 % 60)
}

fn parse_offset(text: &str) -> Option<i32> {
    let micros = crate::time::parse_duration(text.strip_prefix('+').unwrap_or(text).as_bytes())?;
    let offset = i32::try_from(micros / 1_000_000).ok().filter(|offset| offset.abs() <= 18 * 3600);
    if text.starts_with(['+', '-']) { offset } else { None }
}

fn parse_list(text: &str) -> Option<Zone> {
    let mut words = text.split(' ');
    let first = parse_offset(words.next()?)?;
    let change = |word: &str| word.split_once('=').and_then(|(at, offset)| at.parse().ok().zip(parse_offset(offset)));
    let changes: Vec<(i64, i32)> = words.map(change).collect::<Option<_>>()?;
    changes.is_sorted().then(|| Zone::listed(first, changes))
}

/// The same day of the year and of the week, in a year that is listed.
fn within_listed_years(second: i64) -> i64 {
    let days = second.div_euclid(SECONDS_PER_DAY);
    let date = Date::after_epoch(days);
    if date.year <= LAST_LISTED_YEAR {
        return second;
    }
    let twins = (LAST_LISTED_YEAR - 11..=LAST_LISTED_YEAR).rev().map(|year| Date { year, ..date });
    let mut twins = twins.filter(|twin| twin.is_real()).map(|twin| i64::from(twin.to_days()));
    twins.find(|twin| (days - twin) % 7 == 0).map_or(second, |twin| second - (days - twin) * SECONDS_PER_DAY)
}

fn seconds_of(date: Date, clock: Clock) -> i64 {
    i64::from(date.to_days()) * SECONDS_PER_DAY + clock.seconds as i64
}

fn parts_of(second: i64, clock: Clock) -> (Date, Clock) {
    let seconds = second.rem_euclid(SECONDS_PER_DAY) as u64;
    (Date::after_epoch(second.div_euclid(SECONDS_PER_DAY)), Clock { seconds, ..clock })
}

/// A date and time in text as the value that it spells. Any other value stays as it is.
fn typed(cell: Cell) -> Cell {
    let Cell::Text(text) = cell else { return cell };
    let Some((moment, date)) = Moment::parse(text.trim().as_bytes()).and_then(|own| Some((own, own.date(None)?)))
    else {
        return cell;
    };
    let (date, micros) =
        Date::from_micros(date.to_micros(moment.micros_of_day.unwrap_or(0)) - moment.offset.unwrap_or(0));
    match moment.offset {
        Some(_) => Cell::Timestamp(date, Clock::of_micros(micros)),
        None => Cell::DateTime(date, Clock::of_micros(micros)),
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self::fixed(0)
    }
}

impl Zone {
    /// The zone that is always this many seconds ahead of UTC.
    pub fn fixed(offset: i32) -> Self {
        Self::listed(offset, Vec::new())
    }

    /// `changes` are in order: each second since 1970 at which another offset begins, and that offset.
    pub fn listed(first: i32, changes: Vec<(i64, i32)>) -> Self {
        Self(Rules::Listed(first, changes.into()))
    }

    /// Takes a name such as `Asia/Shanghai`, an offset such as `+08:00`, or a zone's own text.
    pub fn parse(text: &str) -> Result<Self> {
        let named = |name: &str| match name.to_lowercase().as_str() {
            "utc" | "etc/utc" | "gmt" | "z" => Some(Self::default()),
            _ => TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).map(|zone| Self(Rules::Named(zone))),
        };
        parse_list(text.trim()).or_else(|| named(text.trim())).ok_or_else(|| {
            Error::config(format!(
                "time_zone \"{text}\" is unknown: use a name such as \"Europe/Berlin\", or an offset such as \"+08:00\""
            ))
        })
    }

    /// As [`Zone::parse`]. With no text, it is UTC.
    pub fn or_utc(text: Option<&str>) -> Result<Self> {
        text.map_or(Ok(Self::default()), Self::parse)
    }

    /// Its name in the IANA database. None for UTC and other offsets.
    pub fn name(&self) -> Option<&str> {
        if let Rules::Named(zone) = &self.0 { zone.iana_name() } else { None }
    }

    /// The offset in seconds, if it was made as one.
    pub fn fixed_offset(&self) -> Option<i32> {
        match &self.0 {
            Rules::Listed(offset, changes) if changes.is_empty() => Some(*offset),
            _ => None,
        }
    }

    /// Whether it was made as the offset 0.
    pub fn is_utc(&self) -> bool {
        self.fixed_offset() == Some(0)
    }

    /// How many seconds its clocks are ahead of UTC, this many seconds after 1970.
    pub fn offset_at(&self, second: i64) -> i32 {
        match &self.0 {
            Rules::Named(zone) => {
                let second = second.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
                zone.to_offset(Timestamp::from_second(second).unwrap_or_default()).seconds()
            }
            Rules::Listed(first, changes) if changes.is_empty() => *first,
            Rules::Listed(first, changes) => {
                let second = within_listed_years(second);
                changes[..changes.partition_point(|(start, _)| *start <= second)].last().map_or(*first, |last| last.1)
            }
        }
    }

    /// Whether the two have the same clocks in each week from 2000 to 2030.
    pub fn is_like(&self, other: &Self) -> bool {
        RECENT.step_by(7 * SECONDS_PER_DAY as usize).all(|second| self.offset_at(second) == other.offset_at(second))
    }

    /// The seconds at which its clocks show this one: the first and the last. None if they skip it.
    pub fn instants(&self, clock: i64) -> Option<[i64; 2]> {
        let around = |shift: i64| {
            let offset = self.offset_at(clock.saturating_add(shift));
            Some(clock.saturating_sub(offset.into())).filter(|second| self.offset_at(*second) == offset)
        };
        let before = around(-SECONDS_PER_DAY);
        let after = around(SECONDS_PER_DAY);
        Some([before.or(after)?, after.or(before)?])
    }

    /// Whether the value is an instant whose clock time occurs twice.
    pub fn is_ambiguous(&self, cell: Cell) -> bool {
        let Cell::Timestamp(date, clock) = cell else { return false };
        let local = |second: i64| second + i64::from(self.offset_at(second));
        date.is_real() && self.instants(local(seconds_of(date, clock))).is_some_and(|[first, last]| first != last)
    }

    /// An instant, also one in text, as its clock time. Any other value stays as it is.
    pub fn to_clock<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        match typed(cell) {
            Cell::Timestamp(date, clock) if date.is_real() => {
                let second = seconds_of(date, clock);
                let (date, clock) = parts_of(second + i64::from(self.offset_at(second)), clock);
                Cell::DateTime(date, clock)
            }
            Cell::Timestamp(date, clock) => Cell::DateTime(date, clock),
            _ => cell,
        }
    }

    /// A clock time or a day's beginning, also one in text, as an instant. Any other value stays as it is.
    /// The error is [`NO_SUCH_TIME`].
    pub fn to_instant<'a>(&self, cell: Cell<'a>, fold: Fold) -> Result<Cell<'a>, &'static str> {
        let (date, clock) = match typed(cell) {
            Cell::DateTime(date, clock) if date.is_real() => (date, clock),
            Cell::Date(date) if date.is_real() => (date, Clock::of_micros(0)),
            instant @ Cell::Timestamp(..) => return Ok(instant),
            _ => return Ok(cell),
        };
        let instants = self.instants(seconds_of(date, clock)).ok_or(NO_SUCH_TIME)?;
        let (date, clock) = parts_of(instants[fold as usize], clock);
        Ok(Cell::Timestamp(date, clock))
    }

    /// As [`Cell::to_text`], but an instant has this zone's clock time and offset.
    pub fn text_of(&self, cell: Cell) -> String {
        let offset = match cell {
            Cell::Timestamp(date, clock) if date.is_real() => self.offset_at(seconds_of(date, clock)),
            _ => 0,
        };
        // RFC 3339 has no seconds in an offset, as those of before 1900 have.
        if offset == 0 || offset % 60 != 0 {
            return cell.to_text();
        }
        self.to_clock(cell).to_text().replace(' ', "T") + &offset_text(offset)
    }

    /// A short text for people.
    pub fn describe(&self, now: i64) -> String {
        match &self.0 {
            Rules::Listed(_, changes) if !changes.is_empty() => {
                format!("a system's own, now at {}", offset_text(self.offset_at(now)))
            }
            _ => self.to_string(),
        }
    }
}

impl Display for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            _ if self.is_utc() => formatter.write_str("UTC"),
            Rules::Named(zone) => formatter.write_str(zone.iana_name().unwrap_or_default()),
            Rules::Listed(first, changes) => {
                formatter.write_str(&offset_text(*first))?;
                changes.iter().try_for_each(|(start, offset)| write!(formatter, " {start}={}", offset_text(*offset)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin() -> Zone {
        Zone::parse("Europe/Berlin").unwrap()
    }

    #[test]
    fn a_clock_time_has_one_instant_or_two_or_none() {
        let instant = |text, fold| berlin().to_instant(Cell::Text(text), fold).map(|cell| cell.to_text());
        assert_eq!(instant("2024-07-01 12:00:00.5", Fold::Later).unwrap(), "2024-07-01T10:00:00.5Z");
        assert_eq!(instant("2024-10-27 02:30:00", Fold::Earlier).unwrap(), "2024-10-27T00:30:00Z");
        assert_eq!(instant("2024-10-27 02:30:00", Fold::Later).unwrap(), "2024-10-27T01:30:00Z");
        assert_eq!(instant("2024-03-31 02:30:00", Fold::Earlier), Err(NO_SUCH_TIME));
        assert_eq!(instant("2024-03-31 02:30:00-01:00", Fold::Earlier).unwrap(), "2024-03-31T03:30:00Z");
        assert_eq!(instant("0000-00-00", Fold::Earlier).unwrap(), "0000-00-00");
    }

    #[test]
    fn an_instant_keeps_its_meaning_in_text() {
        for (utc, local, is_ambiguous) in [
            ("2024-10-26T23:59:59Z", "2024-10-27T01:59:59+02:00", false),
            ("2024-10-27T00:00:00Z", "2024-10-27T02:00:00+02:00", true),
            ("2024-10-27T01:59:59Z", "2024-10-27T02:59:59+01:00", true),
            ("1850-01-01T00:00:00Z", "1850-01-01T00:00:00Z", false),
        ] {
            let instant = typed(Cell::Text(utc));
            assert_eq!((berlin().text_of(instant).as_str(), berlin().is_ambiguous(instant)), (local, is_ambiguous));
        }
    }

    #[test]
    fn a_zone_comes_back_from_its_text() {
        for text in ["UTC", "Asia/Shanghai", "-03:30", "+01:00 100=+02:00 200=-00:44:30"] {
            assert_eq!(Zone::parse(text).unwrap().to_string(), text);
        }
        // Java and POSIX read the sign of the first in opposite ways.
        for text in ["GMT+8", "CST", "8:00", "+25:00", "", "+01:00 200=+02:00 100=+01:00"] {
            assert!(Zone::parse(text).is_err(), "{text}");
        }
    }
}
