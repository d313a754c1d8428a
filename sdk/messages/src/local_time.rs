//! Instants as the local times that Canal writes.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use weir_sdk::calendar::Date;
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::{Error, Result};

pub struct Zone(TimeZone);

impl Zone {
    pub fn named(name: Option<&str>) -> Result<Self> {
        let zone =
            name.map_or(Ok(TimeZone::UTC), |name| jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name));
        zone.map(Self).map_err(|_| Error::config("time_zone must be a zone such as \"Asia/Shanghai\" or \"+08:00\""))
    }

    /// Any other value stays as it is.
    pub fn localize<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        let Cell::Timestamp(date, clock) = cell else { return cell };
        let seconds = date.is_real().then(|| i64::from(date.to_days()) * 86_400 + clock.seconds as i64);
        let Some(instant) = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()) else {
            return Cell::DateTime(date, clock);
        };
        let local = instant.as_second() + i64::from(self.0.to_offset(instant).seconds());
        Cell::DateTime(
            Date::after_epoch(local.div_euclid(86_400)),
            Clock { seconds: local.rem_euclid(86_400) as u64, ..clock },
        )
    }

    /// The text of the instant. None if the zone has that time twice, or never.
    pub fn instant(&self, local: &str) -> Option<String> {
        Some(self.0.to_ambiguous_timestamp(local.parse::<DateTime>().ok()?).unambiguous().ok()?.to_string())
    }
}
