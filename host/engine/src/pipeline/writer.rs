//! A thread that feeds one writer slot of a sink.

use std::collections::HashMap;
use std::sync::Arc;

use weir_capabilities::now;
use weir_contract::Result;
use weir_contract::documents::Delivery;

use super::Pipeline;
use super::journal::JournalWriter;
use super::queue::Item;
use super::reader::MOST_REJECTED_BYTES;
use crate::checkpoint::{Journal, Staged};
use crate::failpoint;
use crate::flow::{Lane, Rows};
use crate::latency::Sample;
use crate::rejects::Rejected;
use crate::sandbox::Writer;

/// One writer's part of an epoch.
pub struct Prepared {
    pub sink: usize,
    /// By table id.
    pub written: HashMap<u32, u64>,
    pub rejected: Rejected,
    pub staged: Vec<Staged>,
    pub journal: Option<Journal>,
    /// Rows that the epoch's commit shows, with their table's id.
    pub unseen: Vec<(u32, Sample)>,
}

impl Prepared {
    fn new(sink: usize) -> Self {
        Self {
            sink,
            written: HashMap::new(),
            rejected: Rejected::default(),
            staged: Vec::new(),
            journal: None,
            unseen: Vec::new(),
        }
    }
}

struct Writing<'a, 'job> {
    pipeline: &'a Pipeline<'job>,
    slot: usize,
    /// The version of each table that the writer knows.
    defined: HashMap<u32, Arc<Lane>>,
    journal: Option<JournalWriter>,
    epoch: Prepared,
    epoch_began: i64,
    barriers: u64,
    /// Rows that the next flush shows.
    unflushed: Vec<Sample>,
}

pub fn write(pipeline: &Pipeline, sink: usize, slot: usize) -> Result<()> {
    let mut writing = Writing {
        pipeline,
        slot,
        defined: HashMap::new(),
        journal: None,
        epoch: Prepared::new(sink),
        epoch_began: now(),
        barriers: 0,
        unflushed: Vec::new(),
    };
    // An idle writer opens no connection.
    let (mut writer, mut is_flushed) = (None::<Writer>, true);
    loop {
        let item = pipeline.queues[sink].pop(slot, is_flushed)?;
        is_flushed = !matches!(item, Some(Item::Rows(..)));
        match item {
            Some(Item::Rows(lane, rows)) => {
                let writer = match &mut writer {
                    Some(writer) => writer,
                    None => writer.insert(Writer::open(&pipeline.job.sinks[sink], &pipeline.identity, slot)?),
                };
                writing.write(writer, &lane, &rows)?;
            }
            Some(Item::Barrier(epoch, time)) => {
                (writing.epoch_began, writing.barriers) = (time, writing.barriers + 1);
                writing.end_epoch(writer.as_mut(), epoch)?
            }
            None => writer.as_mut().map_or(Ok(()), Writer::flush).map(|()| writing.note_flush())?,
        }
    }
}

impl Writing<'_, '_> {
    fn write(&mut self, writer: &mut Writer, lane: &Arc<Lane>, rows: &Rows) -> Result<()> {
        let (pipeline, taken_at, telemetry) = (self.pipeline, now(), &self.pipeline.identity.telemetry);
        let _span = tracing::info_span!("write", stage = writer.stage.name, table = rows.origin.label.1).entered();
        if !self.defined.insert(rows.id, lane.clone()).is_some_and(|known| Arc::ptr_eq(&known, lane)) {
            writer.define(&lane.target)?;
        }
        failpoint::pass("writing");
        let rejections = writer.write(lane.takes_marks, rows, self.epoch_began)?;
        if writer.take_checkpoint_request() {
            pipeline.board.post(|notices| {
                // Otherwise the barrier is on its way.
                if notices.barriers == self.barriers {
                    (notices.wants_epoch, notices.is_full, notices.gate_closed) = (true, true, true);
                }
            });
        }
        let remaining = pipeline.allowance.judge(&mut self.epoch.rejected, writer.stage, rows, &rejections)?;
        let accepted = if rejections.is_empty() {
            Some(rows.clone())
        } else {
            if self.epoch.rejected.bytes() > MOST_REJECTED_BYTES {
                pipeline.board.post(|notices| notices.wants_epoch = true);
            }
            rows.filter(remaining)?
        };
        let count = accepted.as_ref().map_or(0, Rows::len) as u64;
        *self.epoch.written.entry(rows.id).or_default() += count;
        telemetry.count(
            &writer.stage.name,
            &rows.origin.label,
            count,
            accepted.as_ref().map_or(0, |rows| rows.bytes.0.len()),
        );
        let samples =
            accepted.iter().flat_map(|rows| rows.origin.timing.samples(&rows.origin.marks, rows.len(), taken_at));
        match lane.delivery {
            Delivery::Staged | Delivery::Transactional => {
                self.epoch.unseen.extend(samples.map(|sample| (rows.id, sample)))
            }
            _ if lane.shows_at_once => telemetry.latency.lock().record(samples, None),
            _ => self.unflushed.extend(samples),
        }
        if lane.delivery == Delivery::Transactional {
            let journal = match &mut self.journal {
                Some(journal) => journal,
                None => self.journal.insert(JournalWriter::create(&pipeline.identity, self.slot)?),
            };
            accepted.map_or(Ok(()), |rows| journal.append(lane, &rows))?;
        }
        Ok(())
    }

    fn note_flush(&mut self) {
        self.pipeline.identity.telemetry.latency.lock().record(self.unflushed.drain(..), Some(now()));
    }

    fn end_epoch(&mut self, writer: Option<&mut Writer>, epoch: u64) -> Result<()> {
        let (board, sink) = (&self.pipeline.board, self.epoch.sink);
        let mut prepared = std::mem::replace(&mut self.epoch, Prepared::new(sink));
        let Some(writer) = writer.filter(|_| !prepared.written.is_empty()) else {
            board.post(|notices| notices.prepared.push(prepared));
            return Ok(());
        };
        let committables = writer.prepare(epoch)?.into_iter();
        self.note_flush();
        prepared.staged =
            committables.map(|staged| Staged { table: staged.target, data: staged.data.into() }).collect();
        prepared.journal = self.journal.take().map(JournalWriter::finish).transpose()?;
        let has_transaction = prepared.journal.is_some();
        board.post(|notices| notices.prepared.push(prepared));
        if has_transaction {
            drop(board.wait(|notices| notices.decided >= epoch)?);
            writer.committed(epoch)?;
            failpoint::pass("writer-committed");
            board.post(|notices| notices.transactions_committed += 1);
        }
        Ok(())
    }
}
