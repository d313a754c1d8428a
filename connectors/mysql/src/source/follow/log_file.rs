//! Tells one log from another that has the same file names, as after a reset or on a server with the same id.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_sdk::{Error, Result};

use super::BinlogState;
use super::connection::{LOG_UNREADABLE, open_for_log, random_server_id};
use super::position::{FIRST_OFFSET, Identity, file_number};
use crate::binlog::Bytes;
use crate::binlog::event::{Content, Event};
use crate::session::Session;

/// A heartbeat ends the wait for a file's first transaction, if it has none.
const HEARTBEAT: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const HEAD_BYTES: usize = 4096;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LogFile {
    pub name: String,
    /// In seconds since 1970.
    pub created_at: u32,
    /// In microseconds since 1970. It tells apart two files that were created in the same second.
    pub first_commit: Option<i64>,
}

impl LogFile {
    /// None if it has just been purged.
    pub fn read(name: &str) -> Result<Option<Self>> {
        let session = open_for_log(HEARTBEAT)?;
        session.follow(random_server_id(), name, FIRST_OFFSET, None)?;
        let mut file = None::<Self>;
        loop {
            let events = match session.events(HEAD_BYTES, LONGEST_WAIT) {
                Err(failure) if failure.code == LOG_UNREADABLE => return Ok(file),
                other => other?,
            };
            if events.is_empty() {
                return Err(Error::transient("the server does not send its log"));
            }
            let mut unread = Bytes(&events);
            while !unread.0.is_empty() {
                let event = Event::read(&mut unread)?;
                match (event.content()?, &mut file) {
                    (Content::Format, None) => {
                        file = Some(Self { name: name.to_owned(), created_at: event.time, first_commit: None })
                    }
                    (Content::Start(start), Some(own)) => {
                        own.first_commit = start.committed_at;
                        return Ok(file);
                    }
                    (Content::Rotate(..) | Content::Heartbeat, Some(_)) => return Ok(file),
                    _ => {}
                }
            }
        }
    }

    fn is_start_of(&self, later: &Self) -> bool {
        self.created_at == later.created_at && self.first_commit.is_none_or(|time| later.first_commit == Some(time))
    }

    /// A log that is given another name counts from 1 again.
    fn lies_after(&self, other: &str) -> bool {
        let stem = |name: &str| name.rsplit_once('.').map(|(stem, _)| stem.to_owned());
        stem(&self.name) == stem(other) && file_number(&self.name) > file_number(other)
    }
}

impl BinlogState {
    /// Fails unless the position means the same in this server's log. Returns the file by which to know the log from now on.
    pub(super) fn check_log(&self, session: &Session) -> Result<Option<LogFile>> {
        self.check_omitted(session)?;
        let position = &self.position;
        position.check_server(session)?;
        let names =
            Vec::from_iter(session.show("SHOW BINARY LOGS")?.into_iter().filter_map(|row| row.into_iter().next()));
        let Some(newest) = names.last() else { return Ok(None) };
        // After a failover, the GTIDs alone say where the job stands.
        if !Identity::read(session)?.has_written(position) {
            return LogFile::read(newest);
        }
        let mut found = None;
        if let Some(known) = &self.log_file {
            found = names.contains(&known.name).then(|| LogFile::read(&known.name)).transpose()?.flatten();
            let is_same = match &found {
                Some(found) => known.is_start_of(found),
                None => !known.lies_after(newest) && position.may_be_purged(session)?,
            };
            if !is_same {
                return Err(Error::position_lost(format!(
                    "the server's log is not the one whose file {} the job knows: it was reset, or this is another server. \
                     Changes would be missed, so point `url` back, or start over with --fresh",
                    known.name
                )));
            }
        }
        if position.gtids.is_none() && !names.contains(&position.file) {
            return Err(Error::position_lost(format!(
                "the server's log lacks {position}: it was purged, or this is another server. Changes would be missed, so \
                 point `url` back, or start over with --fresh"
            )));
        }
        found.filter(|found| found.name == *newest).map_or_else(|| LogFile::read(newest), |found| Ok(Some(found)))
    }
}

#[cfg(test)]
mod tests {
    use super::LogFile;

    fn file(created_at: u32, first_commit: Option<i64>) -> LogFile {
        LogFile { name: "binlog.000010".into(), created_at, first_commit }
    }

    #[test]
    fn a_file_may_gain_its_first_transaction_but_never_change_it() {
        let later = [file(5, None), file(5, Some(1)), file(5, Some(2)), file(6, Some(1))];
        assert_eq!(later.each_ref().map(|later| file(5, None).is_start_of(later)), [true, true, true, false]);
        assert_eq!(later.each_ref().map(|later| file(5, Some(1)).is_start_of(later)), [false, true, false, false]);
    }

    #[test]
    fn only_a_lower_number_under_the_same_name_means_a_reset() {
        let newest = ["binlog.000009", "binlog.1000000", "other.000001"];
        assert_eq!(newest.map(|name| file(5, None).lies_after(name)), [true, false, false]);
    }
}
