//! The zones of a session that writes. Defaults and triggers need the server's own or the job's, but in that the hour which
//! occurs twice can't be written. So rows with such an instant are written at a fixed offset.

use std::cell::RefCell;

use weir_database::zone::{Conversion, Holds, of_job};
use weir_sdk::zone::{Fold, Zone};
use weir_sdk::{Context, Result, Table};

use crate::column::{Column, Kind};
use crate::session::Session;
use crate::zone::{self, Setting};

/// Ends the definition of a DATETIME that Weir creates for instants, which then keeps them in every hour.
pub const IN_UTC: &str = " COMMENT 'UTC'";

pub struct Zones {
    job: Option<Zone>,
    pub usual: Setting,
    /// What the session is set to.
    current: RefCell<Setting>,
}

impl Zones {
    /// The session stays in UTC.
    pub fn find(session: &Session, context: &Context) -> Result<Self> {
        let job = of_job(context)?;
        Ok(Self { usual: Setting::find(session, job.as_ref())?, current: Setting::fixed(0).into(), job })
    }

    /// None if the job has its own.
    pub fn of_server(&self) -> Option<&Setting> {
        self.job.is_none().then_some(&self.usual)
    }

    /// Whether a DATETIME that is created for instants has them in UTC.
    pub fn creates_in_utc(&self) -> bool {
        self.job.as_ref().is_none_or(Zone::is_utc)
    }

    pub fn conversion(&self, table: &Table, index: usize, column: &Column) -> Result<Option<Conversion>> {
        let holds = match column.kind()? {
            Kind::Timestamp(_) => Holds::Instants,
            Kind::DateTime(_) | Kind::Date => Holds::ClockTimes,
            _ => return Ok(None),
        };
        let is_in_utc =
            holds == Holds::ClockTimes && column.definition.as_ref().is_some_and(|text| text.ends_with(IN_UTC));
        let own = if is_in_utc { Zone::default() } else { self.job.as_ref().unwrap_or(&self.usual.zone).clone() };
        Conversion::of(table, index, holds, &own, Fold::Earlier)
    }

    pub fn may_be_ambiguous(&self) -> bool {
        self.usual.zone.fixed_offset().is_none()
    }

    /// Sets the session up for rows that have an ambiguous instant, or none. Returns the zone in which to spell them.
    pub fn enter(&self, session: &Session, is_ambiguous: bool) -> Result<Zone> {
        let present = |zone: &Zone| Setting::fixed(zone.offset_at(weir_sdk::system::now() / 1_000_000));
        let wanted = match &self.job {
            Some(job) if self.usual.is_provisional => present(job),
            _ if is_ambiguous => present(&self.usual.zone),
            _ => self.usual.clone(),
        };
        if wanted.name != self.current.borrow().name {
            session.run(&zone::statement(&wanted.name))?;
        }
        self.current.replace(wanted.clone());
        Ok(wanted.zone)
    }
}
