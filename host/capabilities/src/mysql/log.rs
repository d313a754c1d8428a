//! A connection on which the server sends its binary log.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use mysql_async::binlog::BinlogChecksumAlg;
use mysql_async::binlog::events::Event;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Sid};
use weir_contract::{Error, Result};

use super::failure::failure;
use crate::bindings::weir::connector::mysql::{Failure, LogStart};

const COMPRESSED_TRANSACTION: u8 = 40;

pub(super) struct Log {
    stream: BinlogStream,
    /// A failure that came after some events waits here for the next call, so that those events are not lost.
    failure: Option<Failure>,
}

impl Log {
    pub(super) async fn open(conn: Conn, start: &LogStart) -> Result<Self, Failure> {
        let request = BinlogStreamRequest::new(start.server_id);
        let request = match &start.gtids {
            Some(set) => request
                .with_gtid()
                .with_gtid_set(set.split(',').filter(|part| !part.is_empty()).map(origin).collect::<Result<Vec<_>>>()?),
            None => request.with_filename(start.file.as_bytes()).with_pos(start.offset),
        };
        Ok(Self { stream: conn.get_binlog_stream(request).await.map_err(failure)?, failure: None })
    }

    /// Waits for one event, and adds those that have already arrived. The result is empty if none came in time.
    pub(super) async fn events(&mut self, max_bytes: usize, wait: Duration) -> Result<Vec<u8>, Failure> {
        self.failure.take().map_or(Ok(()), Err)?;
        let mut frames = Vec::new();
        let mut next = tokio::time::timeout(wait, self.stream.next()).await.ok();
        while let Some(received) = next {
            let event = received
                .ok_or_else(|| Error::transient("the server ended its log").into())
                .and_then(|event| event.map_err(failure));
            match event.and_then(|event| Ok(frame(&event, &mut frames)?)) {
                Err(failure) if frames.is_empty() => return Err(failure),
                other => self.failure = other.err(),
            }
            let has_room = self.failure.is_none() && frames.len() < max_bytes;
            next = has_room.then(|| tokio::task::unconstrained(self.stream.next()).now_or_never()).flatten();
        }
        Ok(frames)
    }
}

/// Parses one server's part of a GTID set: `UUID[:TAG]:FIRST-LAST...`.
fn origin(text: &str) -> Result<Sid<'static>> {
    text.parse().map_err(|_| Error::config("the GTID set is malformed"))
}

/// Verifies the event's checksum, and appends its header, the length of its body and the undecoded body to `out`.
fn frame(event: &Event, out: &mut Vec<u8>) -> Result<()> {
    let header = event.header();
    let footer = event.footer();
    let crc = BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32;
    // Events inside a compressed transaction are covered by its checksum.
    let stored = if footer.get_checksum_enabled() && footer.get_checksum_alg() == Ok(Some(crc)) {
        event.checksum()
    } else {
        None
    };
    if stored.is_some_and(|stored| u32::from_le_bytes(stored) != event.calc_checksum(crc)) {
        return Err(Error::data(format!(
            "the event that ends at offset {} of the log fails its checksum",
            header.log_pos()
        )));
    }
    let body = if header.event_type_raw() == COMPRESSED_TRANSACTION { &[] } else { event.data() };
    out.extend_from_slice(&header.timestamp().to_le_bytes());
    out.push(header.event_type_raw());
    out.extend_from_slice(
        [header.server_id(), header.event_size(), header.log_pos()].map(u32::to_le_bytes).as_flattened(),
    );
    out.extend_from_slice(&header.flags_raw().to_le_bytes());
    out.extend_from_slice(&(body.len() as u32).to_le_bytes());
    out.extend_from_slice(body);
    Ok(())
}
