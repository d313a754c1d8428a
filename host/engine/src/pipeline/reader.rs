//! A thread that polls splits and queues their rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use twox_hash::XxHash64;
use weir_capabilities::bindings::reader::{self, Budget, Output, Progress};
use weir_capabilities::now;
use weir_contract::documents::{PollInfo, RowsInfo};
use weir_contract::{Error, Result};

use super::board::Notices;
use super::dispatch::Dispatch;
use super::{Pipeline, ended};
use crate::checkpoint::NO_TABLE;
use crate::flow::{Catalog, Change, Conveyor, Flow, Origin, Rows};
use crate::latency::{Stalls, Timing, Waits, between};
use crate::sandbox::Reader;
use crate::throttle::{Account, Amount};

pub const LARGEST_POLL: Amount = Amount { rows: 16_384, bytes: 2 << 20 };
const POLL_WAIT_MS: u32 = 200;
/// How often a paused reader looks whether it may go on.
const PAUSE: Duration = Duration::from_millis(50);
/// More rejected rows than this in memory bring the next checkpoint forward.
pub(super) const MOST_REJECTED_BYTES: usize = 8 << 20;

struct Held {
    /// Its table, if that starts again after an interruption.
    restarting: Option<u32>,
    /// Names its table in the log.
    span: tracing::Span,
}

struct Reading<'a, 'job> {
    pipeline: &'a Pipeline<'job>,
    source: usize,
    slot: usize,
    /// Readers of endless splits are a pool of their own, so that they never starve the others.
    endless: bool,
    held: HashMap<u64, Held>,
    is_between: bool,
    conveyor: Conveyor<'a, 'job>,
    account: Account<'a>,
    stalls: Stalls,
}

pub fn read(pipeline: &Pipeline, source: usize, slot: usize, endless: bool) -> Result<()> {
    let account = Account::new([&pipeline.job_throttle, &pipeline.source_throttles[source]]);
    let conveyor = Conveyor::new(&pipeline.transforms);
    let mut reading = Reading {
        pipeline,
        source,
        slot,
        endless,
        held: HashMap::new(),
        is_between: false,
        conveyor,
        account,
        stalls: Stalls::default(),
    };
    // An idle reader opens no connection.
    let mut splits = reading.take_splits()?;
    let mut reader = Reader::open(&pipeline.job.sources[source], &pipeline.identity, slot)?;
    loop {
        splits.into_iter().try_for_each(|id| reading.assign(&mut reader, id))?;
        if endless {
            reading.acknowledge(&mut reader)?;
        }
        if !reading.is_paused()? {
            reading.poll(&mut reader)?;
        }
        splits = reading.take_splits()?;
    }
}

/// Checks a batch from a reader against its table.
pub fn decode_rows(
    reader: &Reader,
    catalog: &Catalog,
    source: usize,
    rows: reader::Rows,
    timing: Timing,
) -> Result<(Arc<Flow>, Rows)> {
    let info: RowsInfo = reader.document(&rows.info)?;
    let decoded = catalog.find(source, &info.table).and_then(|flow| {
        let RowsInfo { group, origin: place, first, .. } = info;
        let origin = Origin { label: flow.label.clone(), timing, marks: info.marks.into(), group, place, first };
        let rows = Rows::decode(flow.id, &flow.table, rows.batch, origin)?;
        let starts = rows.origin.marks.iter().map(|mark| mark.row as usize).chain([rows.len()]);
        let is_in_order = rows.origin.marks.first().is_none_or(|mark| mark.row == 0) && starts.is_sorted();
        is_in_order.then_some((flow, rows)).ok_or_else(|| Error::internal("a batch's marks do not fit its rows"))
    });
    decoded.map_err(|error| reader.stage.fault(error))
}

impl Reading<'_, '_> {
    /// Waits until this reader has work.
    fn take_splits(&self) -> Result<Vec<u64>> {
        let new_endless = |notices: &Notices| -> Vec<u64> {
            let source = &notices.sources[self.source];
            let is_new = |id: &u64| {
                let group = || source.state.splits.get(id)?.info.group.as_ref();
                let number = || group().map_or(*id, |group| XxHash64::oneshot(0, group.as_bytes()));
                !self.held.contains_key(id) && number() as usize % self.pipeline.job.parallelism == self.slot
            };
            source.endless.iter().copied().filter(is_new).collect()
        };
        let board = &self.pipeline.board;
        match (self.endless, self.held.is_empty()) {
            (true, idle) => {
                board.wait(|notices| !idle || !new_endless(notices).is_empty()).map(|notices| new_endless(&notices))
            }
            (false, false) => Ok(Vec::new()),
            (false, true) => {
                let split = board.wait(|notices| !notices.sources[self.source].waiting.is_empty())?.sources
                    [self.source]
                    .waiting
                    .pop_front();
                board.wake();
                Ok(Vec::from_iter(split))
            }
        }
    }

    fn assign(&mut self, reader: &mut Reader, id: u64) -> Result<()> {
        let split = self.pipeline.board.lock().sources[self.source].state.splits[&id].clone();
        let catalog = self.pipeline.catalog.read();
        let tables = catalog.definitions_for(self.source, &split.info).map_err(|error| reader.stage.fault(error))?;
        let span = tracing::info_span!(
            "read",
            stage = reader.stage.name,
            table = split.info.table.as_ref().map(ToString::to_string)
        );
        let flow = split.info.table.and_then(|name| catalog.find(self.source, &name).ok());
        drop(catalog);
        reader.assign(id, split.state.as_ref(), &tables)?;
        let restarting = flow.filter(|flow| flow.table.info.is_reset_by_host()).map(|flow| flow.id);
        self.held.insert(id, Held { restarting, span });
        Ok(())
    }

    fn untold(&self, notices: &Notices) -> Vec<(u64, Vec<u8>)> {
        let own = notices.sources[self.source].untold().filter(|(id, _)| self.held.contains_key(id));
        own.map(|(id, state)| (id, state.0.to_vec())).collect()
    }

    fn acknowledge(&self, reader: &mut Reader) -> Result<()> {
        let states = self.untold(&self.pipeline.board.lock());
        if !states.is_empty() {
            reader.ack(&states)?;
            self.pipeline.board.post(|notices| {
                for (id, told) in &states {
                    let committed = notices.sources[self.source].committed.entry(*id);
                    committed.and_modify(|(state, is_told)| *is_told = *state.0 == *told);
                }
            });
        }
        Ok(())
    }

    /// Returns whether it had to wait. After a stop the gate stays closed, and the last commit is told meanwhile.
    fn enter_gate(&self, reader: &mut Reader) -> Result<bool> {
        let mut has_waited = false;
        loop {
            let mut notices = self.pipeline.board.wait(|notices| {
                has_waited |= notices.gate_closed;
                !notices.gate_closed || !self.untold(notices).is_empty()
            })?;
            if !notices.gate_closed {
                notices.inside += 1;
                return Ok(has_waited);
            }
            drop(notices);
            self.acknowledge(reader)?;
        }
    }

    /// Waits a little if it is. A reader in mid-split goes on while a checkpoint waits for it.
    fn is_paused(&mut self) -> Result<bool> {
        let (board, is_needed) = (&self.pipeline.board, |notices: &Notices| self.is_between && notices.gate_closed);
        if !self.pipeline.control.is_paused() || is_needed(&*board.wait_until(Some(Instant::now() + PAUSE), is_needed)?)
        {
            return Ok(false);
        }
        self.stalls.add(now(), Waits { throttled: PAUSE.as_micros() as u64, blocked: 0 });
        Ok(true)
    }

    fn poll(&mut self, reader: &mut Reader) -> Result<()> {
        let (pipeline, telemetry) = (self.pipeline, &self.pipeline.identity.telemetry);
        let _span = self.held.values().next().filter(|_| self.held.len() == 1).map(|held| held.span.clone().entered());
        let busy = |source: &super::board::Source| {
            source.unfinished - source.waiting.len() + source.endless.len().min(pipeline.job.parallelism)
        };
        let readers = pipeline.board.wait(|_| true)?.sources.iter().map(busy).sum();
        let (slice, mut throttled) =
            self.account.draw(LARGEST_POLL, readers, || !pipeline.identity.cancel.is_cancelled()).ok_or_else(ended)?;
        self.stalls.add(now(), Waits { throttled, blocked: 0 });
        let budget = Budget { rows: slice.rows as u32, bytes: slice.bytes as u32, wait_ms: POLL_WAIT_MS };
        let polled_at = now();
        let Some(mut output) = reader.poll(budget)? else {
            let read_to = &mut pipeline.board.lock().sources[self.source].read_to;
            if self.endless || read_to.contains_key(&(false, self.slot)) {
                read_to.insert((self.endless, self.slot), polled_at);
            }
            return Ok(());
        };
        let decoded_at = now();
        if !self.held.contains_key(&output.split) || (self.is_between && !output.changes.is_empty()) {
            return Err(reader
                .stage
                .fault(Error::internal("it gave a split that it does not hold, or a change in mid-split")));
        }
        let info: PollInfo = reader.document(&output.info)?;
        throttled = throttled.saturating_add(info.paused_micros);
        let mut is_held_up = !output.changes.is_empty();
        if is_held_up {
            self.await_changes(reader, &output, &info)?;
        }
        if !self.is_between {
            is_held_up |= self.enter_gate(reader)?;
        }

        let (mut dispatch, mut counts, mut bytes) = (Dispatch::new(pipeline), BTreeMap::<u32, u64>::new(), 0);
        dispatch.blocked = if is_held_up { between(decoded_at, now()) } else { 0 };
        let received_at = info.received_at.unwrap_or(decoded_at);
        let worked_since = if self.endless { received_at.max(polled_at) } else { polled_at };
        reader.meter.add_busy(between(worked_since, decoded_at).saturating_sub(info.paused_micros));
        let later_waits = self.stalls.between(received_at, decoded_at);
        let timing = Timing {
            clock_skew_micros: info.clock_skew_micros,
            received_at,
            later_waits,
            decoded_at,
            ..Timing::default()
        };
        for input in &info.unreadable {
            let id = pipeline.catalog.read().find(self.source, &input.table).map_or(NO_TABLE, |flow| flow.id);
            pipeline.allowance.unreadable(&mut dispatch.rejected, reader.stage, id, input)?;
            *counts.entry(id).or_default() += 1;
            telemetry.count(&reader.stage.name, &Arc::new((reader.stage.name.clone(), input.table.to_string())), 1, 0);
        }
        for rows in std::mem::take(&mut output.rows) {
            let (flow, mut rows) = decode_rows(reader, &pipeline.catalog.read(), self.source, rows, timing)?;
            rows.origin.timing.waits = match rows.origin.marks.first() {
                Some(mark) => self.stalls.between(mark.time.saturating_sub(info.clock_skew_micros), received_at),
                None => Waits { throttled, blocked: 0 },
            };
            *counts.entry(flow.id).or_default() += rows.len() as u64;
            bytes += rows.bytes.0.len() as u64;
            telemetry.count(&reader.stage.name, &flow.label, rows.len() as u64, rows.bytes.0.len());
            self.conveyor.carry(&flow, &flow.root, &rows, &mut dispatch)?;
        }
        self.stalls.add(now(), Waits { throttled: info.paused_micros, blocked: dispatch.blocked });
        telemetry.note(&reader.stage.name, |stage| {
            (stage.throttled, stage.blocked) =
                (stage.throttled.saturating_add(throttled), stage.blocked + dispatch.blocked)
        });
        let rows: u64 = counts.values().sum();
        self.account.spend(Amount { rows: rows.max(info.scanned_rows), bytes: info.scanned_bytes.unwrap_or(bytes) });

        let mut notices = pipeline.board.lock();
        notices.rows_read += rows;
        let intake = &mut notices.intake;
        counts.into_iter().for_each(|(id, rows)| *intake.rows.entry(id).or_default() += rows);
        info.counters
            .into_iter()
            .chain(dispatch.counters)
            .for_each(|(name, count)| *intake.counters.entry(name).or_default() += count);
        intake.rejected.append(dispatch.rejected);
        notices.wants_epoch |= notices.intake.rejected.bytes() > MOST_REJECTED_BYTES;
        let state = &mut notices.sources[self.source].state;
        state.add_work(output.split, info.work);
        state.position = info.position.or(state.position.take());
        let read_to = info.read_to.map(|time| ((self.endless, self.slot), time.saturating_sub(info.clock_skew_micros)));
        notices.sources[self.source].read_to.extend(read_to);
        let has_ended = matches!(output.progress, Progress::Finished(_));
        self.record(&mut notices, output.split, output.progress);
        if has_ended || notices.gate_closed || notices.wants_epoch {
            pipeline.board.wake();
        }
        Ok(())
    }

    /// Records the progress that matches the queued rows, and leaves the gate if there is one.
    fn record(&mut self, notices: &mut Notices, id: u64, progress: Progress) {
        let (source, restarting) = (&mut notices.sources[self.source], self.held[&id].restarting);
        let is_between = matches!(progress, Progress::Between) && restarting.is_none();
        match progress {
            Progress::At(state) if restarting.is_none() => {
                _ = source.state.splits.entry(id).and_modify(|split| split.state = state.into())
            }
            Progress::At(_) | Progress::Between => {}
            Progress::Finished(state) => {
                self.held.remove(&id);
                source.state.splits.remove(&id);
                source.last_read_to = source.queued_to();
                source.read_to.retain(|reader, _| !self.held.is_empty() || *reader != (self.endless, self.slot));
                source.state.finished.extend((!source.forgets_finished).then(|| state.into()));
                source.endless.retain(|other| *other != id);
                source.unfinished -= usize::from(!self.endless);
                notices.intake.read_whole.extend(restarting);
            }
        }
        notices.between = notices.between + usize::from(is_between) - usize::from(self.is_between);
        notices.inside -= usize::from(!is_between);
        self.is_between = is_between;
    }

    /// Changes end an epoch, and the rows after them wait until they are applied.
    fn await_changes(&self, reader: &Reader, output: &Output, info: &PollInfo) -> Result<()> {
        let change = |change: &reader::Change| {
            Ok(Change { source: self.source, kind: change.kind.into(), table: Arc::new(reader.table(&change.table)?) })
        };
        let changes = output.changes.iter().map(change).collect::<Result<Vec<_>>>()?;
        let barrier = self.pipeline.board.post(|notices| {
            notices.intake.changes.extend(changes);
            if let (Progress::At(state), [], []) = (&output.progress, &output.rows[..], &info.unreadable[..]) {
                notices.intake.progress_with_changes.push((self.source, output.split, state.clone().into()));
            }
            notices.barriers + 1
        });
        self.pipeline.board.wait(|notices| notices.settled >= barrier).map(drop)
    }
}
