//! The zone in which a session evaluates a user's SQL, defaults and triggers. Weir's own statements run in UTC.

use weir_database::zone::{Grid, measure};
use weir_sdk::calendar::MICROS_PER_SECOND;
use weir_sdk::zone::{Zone, offset_text};
use weir_sdk::{Error, Result, system};

use crate::session::{Session, hex};

pub const UTC: &str = "+00:00";
const UNKNOWN_ZONE: u16 = 1298;

/// What a session's `time_zone` is set to.
#[derive(Clone)]
pub struct Setting {
    pub name: String,
    /// The rules that the server has for it.
    pub zone: Zone,
    /// The server lacks the job's zone, so this is only its present offset.
    pub is_provisional: bool,
}

fn literal(name: &str) -> String {
    match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-:/_".contains(&byte)) {
        true => format!("'{name}'"),
        false => format!("_utf8mb4 x'{}'", hex(name.as_bytes())),
    }
}

pub fn statement(name: &str) -> String {
    format!("SET SESSION time_zone = {}", literal(name))
}

/// Does the work in this zone, and leaves the session in UTC.
pub fn within<T>(session: &Session, name: Option<&str>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(name) = name.filter(|name| *name != UTC) else { return work() };
    session.run(&statement(name))?;
    let result = work();
    let restored = session.run(&statement(UTC));
    result.and_then(|result| Ok(restored.map(|_| result)?))
}

/// A server's rules are asked for even where they have a name, since its tables may be of another year than Weir's.
fn rules_of(session: &Session, name: &str) -> Result<Zone> {
    if name.starts_with(['+', '-']) {
        return Zone::parse(name);
    }
    measure(|Grid { starts, step, count }| {
        let rows =
            |numbers: Vec<i64>| Vec::from_iter(numbers.iter().map(|n| format!("SELECT {n} AS n"))).join(" UNION ALL ");
        let starts = rows(starts.clone());
        let steps = rows((0..=*count).map(|n| n * step).collect());
        let time = "TIMESTAMP'1970-01-01 00:00:00' + INTERVAL a.n + b.n SECOND";
        let offset = format!("TIMESTAMPDIFF(SECOND, {time}, CONVERT_TZ({time}, '{UTC}', {}))", literal(name));
        let rows = session.show(&format!("SELECT a.n + b.n, {offset} FROM ({starts}) AS a, ({steps}) AS b"))?;
        let pairs = rows.iter().map(|row| row[0].parse().ok().zip(row[1].parse().ok())).collect::<Option<_>>();
        pairs.ok_or_else(|| Error::data("the server does not tell its time zone's offset"))
    })
}

impl Setting {
    pub fn fixed(offset: i32) -> Self {
        Self { name: offset_text(offset), zone: Zone::fixed(offset), is_provisional: false }
    }

    /// The offset that the zone has now.
    pub fn present(zone: &Zone) -> Self {
        let present = Self::fixed(zone.offset_at(system::now() / MICROS_PER_SECOND));
        Self { is_provisional: !zone.is_like(&present.zone), ..present }
    }

    fn of_server(session: &Session) -> Result<Self> {
        let row = session.show("SELECT @@GLOBAL.time_zone, @@system_time_zone")?.concat();
        let name = if row == ["SYSTEM", "UTC"] { UTC } else { &row[0] };
        let zone = rules_of(session, name)?;
        Ok(zone.fixed_offset().map_or(Self { name: name.to_owned(), zone, is_provisional: false }, Self::fixed))
    }

    /// The job's zone, or else the server's own.
    pub fn find(session: &Session, job: Option<&Zone>) -> Result<Self> {
        let Some(job) = job else { return Self::of_server(session) };
        if let Some(offset) = job.fixed_offset() {
            return Ok(Self::fixed(offset));
        }
        if let Some(name) = job.name() {
            match session.run(&format!("{}; {}", statement(name), statement(UTC))) {
                Ok(_) => {
                    return Ok(Self { name: name.to_owned(), zone: rules_of(session, name)?, is_provisional: false });
                }
                Err(failure) if failure.code != UNKNOWN_ZONE => return Err(failure.into()),
                Err(_) => {}
            }
        }
        Ok(Some(Self::of_server(session)?).filter(|own| own.zone.is_like(job)).unwrap_or_else(|| Self::present(job)))
    }

    /// For SQL that takes a TIMESTAMP of any season apart.
    pub fn require_rules(&self, what: &str) -> Result<()> {
        match self.is_provisional {
            true => Err(Error::config(format!(
                "{what} needs the rules of the job's time_zone, which the server lacks: load them with \
                 mysql_tzinfo_to_sql, or leave time_zone out to take the server's own"
            ))),
            false => Ok(()),
        }
    }
}
