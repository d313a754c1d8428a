//! Positions in the binary log: a file with an offset, and a GTID set if the server has GTIDs.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use weir_sdk::calendar::MICROS_PER_SECOND;
use weir_sdk::time::Moment;
use weir_sdk::{Error, Result};

use super::BinlogState;
use super::log_file::LogFile;
use crate::binlog::gtid::{Gtid, GtidSet};
use crate::session::{Row, SYNTAX_ERROR, Session};

pub const FIRST_OFFSET: u64 = 4;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The server whose files these are.
    pub server: String,
    pub file: String,
    pub offset: u64,
    /// The transactions before it, which mean the same on every replica.
    pub gtids: Option<GtidSet>,
}

/// What a server says of itself.
pub struct Identity {
    pub server: String,
    /// The `server_id`, which names the server in positions from MySQL 5.7 that have no UUID.
    number: String,
    pub has_gtids: bool,
    pub is_mariadb: bool,
}

impl Identity {
    pub fn read(session: &Session) -> Result<Self> {
        let row = session.show("SELECT @@version, @@server_id /*!50700 , @@server_uuid, @@gtid_mode */")?.concat();
        Ok(Self {
            server: row[row.len().min(3) - 1].clone(),
            number: if row[0].starts_with("5.") { row[1].clone() } else { String::new() },
            has_gtids: row.get(3).is_some_and(|mode| mode == "ON"),
            is_mariadb: row[0].contains("MariaDB"),
        })
    }

    pub fn has_written(&self, position: &Position) -> bool {
        position.server == self.server || position.server == self.number
    }
}

pub fn file_number(name: &str) -> Option<u64> {
    name.rsplit('.').next()?.parse().ok()
}

pub fn log_status(session: &Session) -> Result<Vec<Row>, weir_sdk::mysql::Failure> {
    match session.show("SHOW BINARY LOG STATUS") {
        Err(failure) if failure.code == SYNTAX_ERROR => session.show("SHOW MASTER STATUS"),
        other => other,
    }
}

impl Position {
    pub fn current(session: &Session) -> Result<Self> {
        let identity = Identity::read(session)?;
        let status = log_status(session)?.concat();
        let [file, offset, ..] = &status[..] else {
            return Err(Error::config("the server keeps no binary log: start it with log_bin"));
        };
        let gtids = status.get(4).filter(|_| identity.has_gtids).map(|set| set.clone().try_into()).transpose()?;
        Ok(Self {
            server: identity.server,
            file: file.clone(),
            offset: offset.parse().map_err(Error::internal)?,
            gtids,
        })
    }

    /// Fails unless the position means the same on this server as on the one that it was taken from.
    pub fn check_server(&self, session: &Session) -> Result<()> {
        if Identity::read(session)?.has_written(self) {
            return Ok(());
        }
        match (&self.gtids, Self::current(session)?.gtids) {
            (Some(read), Some(executed)) if executed.covers(read) => Ok(()),
            // A replica may yet catch up.
            (Some(_), Some(_)) => Err(Error::transient(
                "the server lacks transactions that the job has read from another: let it catch up, or start over with --fresh",
            )),
            _ => Err(Error::position_lost(format!(
                "{self} is a place in another server's log, and only GTIDs carry over: point `url` back, or start over with --fresh"
            ))),
        }
    }

    /// After a reset, the server knows nothing of the transactions before it.
    pub fn may_be_purged(&self, session: &Session) -> Result<bool> {
        let Some(read) = &self.gtids else { return Ok(true) };
        Ok(GtidSet::try_from(session.show("SELECT @@GLOBAL.gtid_purged")?.concat().concat())?.covers(read))
    }

    fn place(&self) -> (Option<u64>, u64) {
        (file_number(&self.file), self.offset)
    }

    pub fn has_reached(&self, other: &Self) -> bool {
        match (&self.gtids, &other.gtids) {
            (Some(own), Some(others)) => own.covers(others),
            _ => self.place() >= other.place(),
        }
    }

    /// Whether the transaction that begins at `start` lies before this position.
    pub fn includes(&self, start: &Self, gtid: Option<&Gtid>) -> bool {
        self.gtids.as_ref().zip(gtid).map_or_else(|| start.place() < self.place(), |(set, gtid)| set.has(gtid))
    }

    /// As `includes`, for a position that was read while transactions went on. The server lists a GTID a moment after its
    /// rows can be seen.
    pub fn may_include(&self, start: &Self, gtid: Option<&Gtid>) -> bool {
        self.includes(start, gtid) || (self.server == start.server && start.place() < self.place())
    }
}

impl Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.gtids {
            Some(gtids) if self.file.is_empty() => write!(formatter, "the GTIDs {}", String::from(gtids.clone())),
            _ => write!(formatter, "{}:{}", self.file, self.offset),
        }
    }
}

impl BinlogState {
    pub fn at(position: Position) -> Self {
        Self { position, ..Self::default() }
    }

    /// `start` is "earliest", a time, a file with an offset, or a GTID set.
    pub fn in_the_past(session: &Session, start: &str) -> Result<Self> {
        let identity = Identity::read(session)?;
        let files = session.show("SHOW BINARY LOGS")?;
        let first =
            files.first().ok_or_else(|| Error::config("the server keeps no binary log: start it with log_bin"))?;
        let at = |file: &str, offset| Position {
            server: identity.server.clone(),
            file: file.to_owned(),
            offset,
            gtids: None,
        };
        let earliest = Self::at(at(&first[0], FIRST_OFFSET));
        if start == "earliest" {
            return Ok(earliest);
        }
        if let Some(moment) = Moment::parse(start.as_bytes()) {
            let micros = moment.instant();
            let seconds = micros.and_then(|micros| u32::try_from(micros / MICROS_PER_SECOND).ok());
            let refusal = || Error::config("a time in `start` needs its zone, such as 2025-01-31T12:00:00Z");
            let seconds = seconds.ok_or_else(refusal)?;
            let is_too_new = |file: LogFile| file.created_at >= seconds;
            if file_number(&first[0]) > Some(1) && LogFile::read(&first[0])?.is_none_or(is_too_new) {
                return Err(Error::config(format!(
                    "the log from the time in `start` has been purged: choose a later one, or \"earliest\" to begin with {}",
                    first[0]
                )));
            }
            return Ok(Self { begin_time: Some(seconds), ..earliest });
        }
        match start
            .rsplit_once(':')
            .and_then(|(file, offset)| Some((file, offset.parse::<u64>().ok()?)))
            .filter(|(file, _)| file.contains('.'))
        {
            Some((file, offset))
                if files.iter().any(|row| row[0] == file && row[1].parse().is_ok_and(|size: u64| offset <= size)) =>
            {
                Ok(Self::at(at(file, offset)))
            }
            Some(_) => {
                Err(Error::config(format!("`start` is not in the server's log, which begins with {}", first[0])))
            }
            None => {
                let forms = "`start` is \"latest\", \"earliest\", a time, FILE:OFFSET, or a GTID set on a server with gtid_mode = ON";
                let gtids = GtidSet::try_from(start.to_owned())
                    .ok()
                    .filter(|_| identity.has_gtids)
                    .ok_or_else(|| Error::config(forms))?;
                Ok(Self::at(Position { gtids: Some(gtids), ..at("", 0) }))
            }
        }
    }
}
