//! The date of a scheduled run, which must stay the same however late the run starts or resumes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

pub const VARIABLES: [&str; 3] = ["RUN_DATE", "PREVIOUS_DATE", "RUN_TIME"];

fn moment(name: &str, zone: &TimeZone) -> Option<DateTime> {
    let date =
        name.get(name.len().saturating_sub("2025-01-31".len())..).and_then(|end| Date::strptime("%Y-%m-%d", end).ok());
    // Eight digits that begin with 20 would be a date, or minutes in 2008.
    let minutes =
        name.rsplit('-').next()?.parse::<i64>().ok().filter(|minutes| (25_000_000..100_000_000).contains(minutes));
    date.map(DateTime::from).or_else(|| Some(zone.to_datetime(Timestamp::from_second(minutes? * 60).ok()?)))
}

/// None for a name that shows no time, so that only a job which needs one fails.
pub fn variables(name: &str) -> BTreeMap<String, String> {
    // A zone that is named and unknown must not pass for UTC.
    let zone = TimeZone::try_system().ok().or_else(|| std::env::var_os("TZ").is_none().then_some(TimeZone::UTC));
    let texts = zone.and_then(|zone| moment(name, &zone)).and_then(|at| {
        Some([at.date().to_string(), at.date().yesterday().ok()?.to_string(), at.strftime("%F %T").to_string()])
    });
    if texts.is_none() {
        tracing::warn!(
            "the run has no date, since TZ is unknown, or its name ends neither in one such as 2025-01-31 nor in a CronJob's minutes"
        );
    }
    VARIABLES.map(String::from).into_iter().zip(texts.into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_time_in_the_zone() {
        let at = |name| moment(name, &TimeZone::fixed(jiff::tz::offset(8))).map(|at| at.to_string());
        assert_eq!(at("nightly-28928160").as_deref(), Some("2025-01-01T08:00:00"));
        assert_eq!(at("again-2025-02-28").as_deref(), Some("2025-02-28T00:00:00"));
        assert_eq!([at("again-1"), at("again-20250228"), at("é")], [None, None, None]);
    }
}
