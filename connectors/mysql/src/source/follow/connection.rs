//! The connection on which the server sends its log, and where in the log its events lie.

use std::time::Duration;

use weir_sdk::source::Budget;
use weir_sdk::{Error, Result, system};

use super::BinlogState;
use super::position::{FIRST_OFFSET, Identity, Position};
use crate::binlog::event::{Content, Event};
use crate::session::Session;

const HEARTBEAT_SECONDS: i64 = 1;
/// After this many missed heartbeats the connection counts as lost.
const MISSED_HEARTBEATS: i64 = 30;
pub const LOG_UNREADABLE: u16 = 1236;

pub struct LogConnection {
    session: Session,
    pub is_mariadb: bool,
    /// The server keeps names of tables in lower case, however a statement spells them.
    pub lowers_names: bool,
    /// The position after the last event that `pass` was given.
    place: Position,
    /// The offset at which that event began.
    pub event_offset: u64,
    /// The position that the server was asked for, which an error message names.
    start: String,
    /// The first event names the file that was asked for, in a form that differs between servers.
    skips_rotation: bool,
    awaits_gtids: bool,
    /// Events, and how many of their bytes have been read.
    unread: (Vec<u8>, usize),
    /// Events that `insert` has set aside. They are read once `unread` is used up.
    postponed: Vec<(Vec<u8>, usize)>,
    /// When the last event or heartbeat arrived, by the host's clock.
    pub heard_at: i64,
}

/// The server sends a heartbeat whenever it has had no event for this long.
pub fn open_for_log(heartbeat: Duration) -> Result<Session> {
    let period = heartbeat.as_nanos();
    Session::open(&format!(
        "SET @source_heartbeat_period = {period}, @master_heartbeat_period = {period}, \
         @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4"
    ))
}

/// The id is random because the server ends an earlier connection that has the same one.
pub fn random_server_id() -> u32 {
    (1 << 30) + (system::random() >> 34) as u32
}

impl LogConnection {
    pub fn open(stream: &mut BinlogState, server_id: Option<u32>) -> Result<Self> {
        let session = open_for_log(Duration::from_secs(HEARTBEAT_SECONDS as u64))?;
        stream.log_file = stream.check_log(&session)?;
        let Identity { server, has_gtids, is_mariadb, .. } = Identity::read(&session)?;
        let position = &mut stream.position;
        position.gtids.take_if(|_| !has_gtids);
        // Only the beginning of a file tells the GTIDs so far, and a request takes only 32 bits of offset.
        let awaits_gtids = has_gtids && position.gtids.is_none();
        if position.gtids.is_none()
            && position.offset > FIRST_OFFSET
            && (awaits_gtids || position.offset > u32::MAX.into())
        {
            stream.begin.get_or_insert(position.clone());
            position.offset = FIRST_OFFSET;
        }
        position.server = server;
        let lowers_names =
            session.select_one("SELECT @@lower_case_table_names", &[])?.is_some_and(|setting| setting != "0");
        session.follow(
            server_id.unwrap_or_else(random_server_id),
            &position.file,
            position.offset,
            position.gtids.clone().map(String::from).as_deref(),
        )?;
        Ok(Self {
            place: Position { gtids: None, ..position.clone() },
            event_offset: position.offset,
            start: position.to_string(),
            skips_rotation: position.gtids.is_none(),
            unread: (Vec::new(), 0),
            postponed: Vec::new(),
            heard_at: system::now(),
            session,
            is_mariadb,
            lowers_names,
            awaits_gtids,
        })
    }

    pub fn place(&self) -> &Position {
        &self.place
    }

    /// True once, if the position is to take its GTIDs from the first file.
    pub fn awaits_gtids(&mut self) -> bool {
        std::mem::take(&mut self.awaits_gtids)
    }

    /// Waits for events, unless some are left. Returns whether there are any.
    pub fn receive(&mut self, budget: Budget) -> Result<bool> {
        if let Some(events) = self.take_unread() {
            self.unread = events;
            return Ok(true);
        }
        let asked_at = system::now();
        let events = self.session.events(budget.bytes, budget.wait).map_err(|failure| match failure.code {
            LOG_UNREADABLE if !failure.error.message.contains("same server_") => Error::position_lost(format!(
                "the server can't send its log from {}, most likely because it was purged: {}. Changes would be missed, so start over with --fresh",
                self.start, failure.error
            )),
            _ => failure.error,
        })?;
        if !events.is_empty() {
            self.heard_at = system::now();
        } else if asked_at - self.heard_at > HEARTBEAT_SECONDS * MISSED_HEARTBEATS * 1_000_000 {
            return Err(Error::transient("the server has stopped sending its log"));
        }
        self.unread = (events, 0);
        Ok(!self.unread.0.is_empty())
    }

    /// Whether the lack of events may mean a broken connection, and not just an idle server.
    pub fn has_missed_heartbeats(&self) -> bool {
        system::now() - self.heard_at > 2 * HEARTBEAT_SECONDS * 1_000_000
    }

    pub fn put_back(&mut self, events: Vec<u8>, read: usize) {
        self.unread = (events, read);
    }

    /// Puts these events before those that are still unread.
    pub fn insert(&mut self, first: Vec<u8>) {
        self.postponed.push(std::mem::replace(&mut self.unread, (first, 0)));
    }

    /// Events that are there already, and where the unread ones begin.
    pub fn take_unread(&mut self) -> Option<(Vec<u8>, usize)> {
        while self.unread.1 == self.unread.0.len() {
            self.unread = self.postponed.pop()?;
        }
        Some(std::mem::take(&mut self.unread))
    }

    /// Moves the position past this event.
    pub fn pass(&mut self, event: &Event, content: &Content) {
        self.event_offset = self.place.offset;
        match content {
            Content::Rotate(..) if std::mem::take(&mut self.skips_rotation) => {}
            Content::Rotate(file, offset) => (self.place.file, self.place.offset) = (file.clone(), *offset),
            _ if event.end == 0 => {}
            // An event has only the low bits of its offset, and a file may pass 4 GiB.
            _ => self.place.offset += event.end.wrapping_sub(self.place.offset as u32).cast_signed().max(0) as u64,
        }
    }
}
