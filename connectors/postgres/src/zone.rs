//! The zone of a session, which is the job's or else the server's own. Instants cross the wire with their offset.

use weir_database::zone::{Grid, measure, of_job};
use weir_sdk::calendar::MICROS_PER_SECOND;
use weir_sdk::cell::Cell;
use weir_sdk::zone::{Fold, Zone, offset_text};
use weir_sdk::{Context, Error, Result, system};

use crate::session::Session;

/// POSIX counts an offset to the west.
fn of_offset(offset: i32) -> String {
    format!("<{}>{}", offset_text(offset).replace(':', ""), offset_text(-offset))
}

/// What `TimeZone` is to be set to. None leaves the server's own.
pub fn setting(session: &mut Session, context: &Context) -> Result<Option<String>> {
    let Some(job) = of_job(context)? else { return Ok(None) };
    Ok(match (job.name(), job.fixed_offset()) {
        (Some(name), _) => Some(name.to_owned()),
        (_, Some(0)) => Some("UTC".to_owned()),
        (_, Some(offset)) => Some(of_offset(offset)),
        _ if of_session(session)?.is_like(&job) => None,
        _ => Some(of_offset(job.offset_at(system::now() / MICROS_PER_SECOND))),
    })
}

pub fn of_session(session: &mut Session) -> Result<Zone> {
    let name = session.select_one("SELECT current_setting('TimeZone')", &[])?.unwrap_or_default();
    // An offset that stands alone is in POSIX's sense here.
    if let Some(zone) = Zone::parse(&name).ok().filter(|zone| zone.name().is_some() || zone.is_utc()) {
        return Ok(zone);
    }
    measure(|Grid { starts, step, count }| {
        let sql = format!(
            "SELECT second, extract(timezone FROM to_timestamp(second))::int FROM (SELECT start + n * {step}::bigint AS second \
             FROM unnest(ARRAY{starts:?}::bigint[]) AS start, generate_series(0, {count}) AS n) AS seconds"
        );
        let pairs =
            session.select(&sql, &[])?.into_iter().map(|[second, offset]| second.parse().ok().zip(offset.parse().ok()));
        pairs.collect::<Option<_>>().ok_or_else(|| Error::data("the server does not tell its time zone's offset"))
    })
}

/// None if the job has its own.
pub fn of_server(session: &mut Session, context: &Context) -> Result<Option<Zone>> {
    context.time_zone.is_none().then(|| of_session(session)).transpose()
}

/// The job's, or else the server's.
pub fn in_force(session: &mut Session, context: &Context) -> Result<Zone> {
    of_job(context)?.map_or_else(|| of_session(session), Ok)
}

/// Whether the text of this type's values has instants, as that of an array or a range of them does.
pub fn has_instants(type_name: &str) -> bool {
    type_name.starts_with("tstz") || (type_name.starts_with("timestamp") && type_name.contains("with time zone"))
}

/// Such a text as a session in UTC gives it, so that it does not depend on the server.
pub fn in_utc(text: &str) -> String {
    let respell = |(place, part): (usize, &str)| {
        let bare = part.trim_end_matches('\\');
        match Zone::default().to_instant(Cell::Text(bare), Fold::Earlier) {
            Ok(Cell::Timestamp(date, clock)) if place > 0 && date.year > 0 => {
                format!("{}+00{}", Cell::DateTime(date, clock).to_text(), &part[bare.len()..])
            }
            _ => part.to_owned(),
        }
    };
    Vec::from_iter(text.split('"').enumerate().map(respell)).join("\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_in_arrays_and_ranges_are_spelled_in_utc() {
        for (local, utc) in [
            (r#"{"2024-01-01 08:00:00.5+08",NULL,infinity}"#, r#"{"2024-01-01 00:00:00.5+00",NULL,infinity}"#),
            (r#"{"[\"2024-01-01 05:30:00+05:30\",)"}"#, r#"{"[\"2024-01-01 00:00:00+00\",)"}"#),
            ("empty", "empty"),
        ] {
            assert_eq!(in_utc(local), utc);
        }
    }
}
