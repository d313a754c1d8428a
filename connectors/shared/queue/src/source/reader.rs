//! Reads any number of partitions through one client, and hands over one partition's rows at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use weir_messages::read::{Backlog, Decoded, Decoder, Truncation, place, spelled};
use weir_sdk::arrow_schema::TimeUnit;
use weir_sdk::cell::Cell;
use weir_sdk::queue::{Client, Message, Place, Position, Run};
use weir_sdk::source::{self, Budget, Output, PollInfo, Progress};
use weir_sdk::{ChangeKind, Context, Error, Result, Table, TableName, system};

use super::Split;
use super::config::{Options, Truncates};
use super::drain::Drain;
use super::tombstones::Watch;
use crate::is_pulsar;

/// The copies of a truncate, and the rows before them, may get their times from different clocks.
const CLOCK_MARGIN_MILLIS: i64 = 60_000;
const PATIENCE_MICROS: i64 = 60_000_000;
const MOST_NAMED: usize = 20;

/// A truncate that some partitions have reached, and others not yet.
struct Pending {
    topic: String,
    table: TableName,
    partitions: u32,
    /// In milliseconds.
    sent_at: Option<i64>,
    /// None once the wait has been warned of.
    awaited_since: Option<i64>,
}

struct Held {
    split: Split,
    /// Where this run stops.
    end: Option<Position>,
    /// It has reached this truncate, and is not followed until the topic's other partitions have too.
    awaits: Option<String>,
    is_followed: bool,
    tombstones: Option<Watch>,
    assigned_at: i64,
    drain: Drain,
}

struct Waiting {
    id: u64,
    run: Run,
    /// The bytes of its messages that have been taken.
    taken: usize,
}

pub struct Reader {
    client: Client,
    options: Options,
    decoder: Decoder,
    has_ledgers: bool,
    until_caught_up: bool,
    has_watermarks: bool,
    held: BTreeMap<u64, Held>,
    waiting: VecDeque<Waiting>,
    received_at: i64,
    /// The truncates that have been passed on.
    applied: BTreeSet<String>,
    /// By the truncate's id.
    pending: BTreeMap<String, Pending>,
    /// The truncates that some partition began just after.
    passed: BTreeSet<String>,
    /// The `began_at` of each partition, also of those that have finished.
    beginnings: BTreeMap<(String, u32), i64>,
    /// By topic.
    tombstone_lives: BTreeMap<String, Option<u64>>,
}

impl source::Reader for Reader {
    type Options = Options;
    type Split = Split;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let options = options.within(context);
        let has_ledgers = is_pulsar(context);
        let client = options.connect(context)?;
        let decoder = Decoder::new(options.reading.clone(), context, has_ledgers)?;
        let (held, waiting, applied, pending, passed, beginnings) = Default::default();
        Ok(Self {
            client,
            options,
            decoder,
            has_ledgers,
            until_caught_up: context.until_caught_up,
            has_watermarks: context.has_watermarks,
            held,
            waiting,
            received_at: 0,
            applied,
            pending,
            passed,
            beginnings,
            tombstone_lives: BTreeMap::new(),
        })
    }

    fn assign(&mut self, id: u64, split: Split, tables: Vec<Table>) -> Result<()> {
        for table in tables {
            if self.decoder.table(table.name()).is_none() {
                self.decoder.adopt(table)?;
            }
        }
        let is_followed = self.options.takes(&split.topic);
        let assigned_at = system::now();
        let end = match () {
            () if !is_followed => Some(split.next),
            () if self.until_caught_up => self.client.locate(&split.partition(), Place::End)?,
            () => None,
        };
        let mut tombstones = None;
        if is_followed {
            self.decoder.recall(&split.memory)?;
            tombstones = self.tombstone_life(&split.topic)?.map(Watch::new);
            self.client.follow(&split.partition(), split.next)?;
            split
                .anchor
                .iter()
                .try_for_each(|anchor| self.client.check_anchor(&split.partition(), anchor, split.next))?;
        }
        self.applied.extend(split.truncated.clone());
        self.passed.extend(split.began_after.clone());
        self.beginnings.extend(split.began_at.map(|time| ((split.topic.clone(), split.number), time)));
        self.held.insert(
            id,
            Held { split, end, awaits: None, is_followed, tombstones, assigned_at, drain: Drain::default() },
        );
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Option<Output<Split>>> {
        let looks = self.has_watermarks && !self.until_caught_up;
        let count = self.held.len();
        for (id, held) in &mut self.held {
            if looks && let Some(time) = held.drain.advance(&self.client, &held.split, count)? {
                let info = PollInfo { drained_at: Some(time), ..PollInfo::default() };
                return Ok(Some(Output { info, ..Output::new(*id, Progress::At(held.split.clone())) }));
            }
            if let Some(watch) = &mut held.tombstones
                && watch.advance(&self.client, &mut held.split)?
            {
                return Ok(Some(Output::new(*id, Progress::At(held.split.clone()))));
            }
            if held.awaits.take_if(|round| self.applied.contains(round)).is_some() {
                self.client.follow(&held.split.partition(), held.split.next)?;
                held.is_followed = true;
            }
        }
        // What the others wait for lies past the end of one that has finished.
        let is_stuck = self.until_caught_up && self.held.values().all(|held| held.awaits.is_some());
        self.review_pending(is_stuck)?;
        let has_ended = |held: &Held| is_stuck || held.end.is_some_and(|end| held.split.next >= end);
        if let Some(id) = self.held.iter().find(|(_, held)| has_ended(held)).map(|(id, _)| *id) {
            self.leave(id)?;
            let finished = |held: Held| {
                // A topic that has left the job never has rows again.
                let drained_at = if self.options.takes(&held.split.topic) { held.assigned_at } else { i64::MAX };
                let info = PollInfo { drained_at: Some(drained_at), ..PollInfo::default() };
                Output { info, ..Output::new(id, Progress::Finished(held.split)) }
            };
            return Ok(self.held.remove(&id).map(finished));
        }
        if self.waiting.is_empty() {
            for run in self.client.receive(budget.rows, budget.bytes, budget.wait)? {
                let is_it = |held: &Held| {
                    held.is_followed
                        && held.split.number == run.partition.number
                        && held.split.topic == run.partition.topic
                };
                let Some((id, held)) = self.held.iter().find(|(_, held)| is_it(held)) else { continue };
                held.tombstones.iter().try_for_each(|watch| watch.check(&held.split, &run))?;
                self.waiting.push_back(Waiting { id: *id, run, taken: 0 });
            }
            self.received_at = system::now();
        }
        self.waiting.pop_front().map(|waiting| self.decode(waiting, budget)).transpose()
    }

    fn ack(&mut self, states: Vec<(u64, Split)>) -> Result<()> {
        // The checkpoint holds the position, so the job can do without the group.
        if let Err(error) = self.client.acknowledge(states.iter().map(|(_, split)| (split.partition(), split.next))) {
            system::warn(format_args!("the group was not told how far the job has come: {error}"));
        }
        Ok(())
    }
}

impl Reader {
    fn held(&mut self, id: u64) -> Result<&mut Held> {
        self.held.get_mut(&id).ok_or_else(|| Error::internal("messages have no split"))
    }

    /// None unless the topic is compacted, and its tombstones delete rows.
    fn tombstone_life(&mut self, topic: &str) -> Result<Option<u64>> {
        if self.decoder.has_changes() && !self.has_ledgers && !self.tombstone_lives.contains_key(topic) {
            let names = self.client.topics()?.into_iter().map(|topic| topic.name);
            let names = Vec::from_iter(names.filter(|name| self.options.takes(name)));
            let lives = self.client.describe(&names, true)?.into_iter().map(|info| info.tombstone_life_ms);
            self.tombstone_lives = names.into_iter().zip(lives).collect();
        }
        Ok(self.tombstone_lives.get(topic).copied().flatten())
    }

    fn leave(&mut self, id: u64) -> Result<()> {
        self.waiting.retain(|waiting| waiting.id != id);
        let held = self.held(id)?;
        let was_followed = std::mem::take(&mut held.is_followed);
        let partition = held.split.partition();
        if was_followed { self.client.leave(&partition) } else { Ok(()) }
    }

    fn decode(&mut self, waiting: Waiting, budget: Budget) -> Result<Output<Split>> {
        let id = waiting.id;
        let run = &waiting.run;
        let (end, mut split) = self.held(id).map(|held| (held.end, held.split.clone()))?;
        let mut backlog = Backlog {
            partition: &run.partition,
            messages: &run.messages[waiting.taken..],
            end,
            memory: &mut split.memory,
        };
        let Decoded { mut changes, rows, mut info, truncation, time } =
            self.decoder.decode(&mut backlog, budget.rows)?;
        let mut left = backlog.messages;
        let mut must_wait = false;
        if split.began_at.is_none() && time.is_some() {
            split.began_at = Message::unpack(&mut &run.messages[waiting.taken..])?.time;
            self.beginnings.extend(split.began_at.map(|time| ((split.topic.clone(), split.number), time)));
        }
        if let Some(truncation) = truncation {
            let mut after = left;
            let message = Message::unpack(&mut after)?;
            let place = format!("{} {}", place(&run.partition), spelled(message.position, self.has_ledgers));
            match self.truncate(id, &truncation, message.time).map_err(|error| error.within(place))? {
                Some(true) => changes
                    .extend(self.decoder.table(&truncation.table).map(|table| (ChangeKind::Truncate, table.clone()))),
                Some(false) if self.options.truncates == Truncates::Skip => {
                    _ = info.counters.insert("truncates_skipped".into(), 1)
                }
                Some(false) => {}
                None => must_wait = true,
            }
            if !must_wait {
                left = after;
                split.truncated = truncation.round.map(|(round, _)| round).or(split.truncated);
            }
        }
        split.next = if left.is_empty() { run.next } else { Message::unpack(&mut { left })?.position }.max(split.next);
        if left.is_empty() && self.has_ledgers {
            split.anchor = self.client.anchor(&run.partition)?.or(split.anchor);
        }
        let taken = run.messages.len() - left.len();
        info.position = Some(format!("{} {}", place(&run.partition), spelled(split.next, self.has_ledgers)));
        info.received_at = Some(self.received_at);
        info.read_to = time.map(|time| time.saturating_mul(1000));
        info.scanned_bytes = Some((taken - waiting.taken) as u64);
        self.held(id)?.split = split.clone();
        if must_wait {
            self.leave(id)?;
        } else if taken < run.messages.len() {
            self.waiting.push_front(Waiting { taken, ..waiting });
        }
        Ok(Output { split: id, changes, rows, progress: Progress::At(split), info })
    }

    /// Whether the table is to be emptied now. None if the partition must wait for the others.
    fn truncate(&mut self, id: u64, truncation: &Truncation, sent_at: Option<i64>) -> Result<Option<bool>> {
        let (topic, has_read) = self.held(id).map(|held| (held.split.topic.clone(), held.split.began_at.is_some()))?;
        let (round, partitions) = match &truncation.round {
            _ if self.options.truncates == Truncates::Skip => return Ok(Some(false)),
            // It lies before the job's start, so it counts only if rows that it removes have been read.
            Some((round, _)) if self.passed.contains(round) && !has_read => return Ok(Some(false)),
            Some((round, _)) if self.passed.contains(round) => {
                return Err(missed_truncate("another partition", &truncation.table, sent_at));
            }
            Some((round, _)) if self.applied.contains(round) => return Ok(Some(false)),
            Some(round) => round,
            None if self.client.topics()?.iter().all(|own| own.name != topic || own.partitions == 1) => {
                return Ok(Some(true));
            }
            None => {
                return Err(Error::data(format!(
                    "{} is truncated here, and nothing tells which rows of the other partitions came before that. \
                     To pass over it, set truncates = \"skip\"",
                    truncation.table
                )));
            }
        };
        let others = self.held.values().filter(|held| held.awaits.as_ref() == Some(round)).count();
        if others + 1 >= *partitions as usize {
            self.pending.remove(round);
            return Ok(Some(self.applied.insert(round.clone())));
        } else if others == 0 {
            system::info(format_args!(
                "{} is truncated once every partition of {topic} has come that far",
                truncation.table
            ));
            let table = truncation.table.clone();
            let awaited_since = Some(system::now());
            self.pending
                .insert(round.clone(), Pending { topic, table, partitions: *partitions, sent_at, awaited_since });
        }
        self.held(id)?.awaits = Some(round.clone());
        Ok(None)
    }

    /// Stops the job if a truncate is awaited in vain, and warns if it may be.
    fn review_pending(&mut self, is_stuck: bool) -> Result<()> {
        self.pending.retain(|round, _| !self.applied.contains(round));
        for (round, Pending { topic, table, partitions, sent_at, awaited_since }) in &mut self.pending {
            let arrived = self.held.values().filter(|held| held.awaits.as_ref() == Some(round));
            let arrived: BTreeSet<u32> = arrived.map(|held| held.split.number).collect();
            let is_lacking = |number: &u32| *number < *partitions && !arrived.contains(number);
            let after = sent_at.map_or(i64::MAX, |time| time.saturating_add(CLOCK_MARGIN_MILLIS));
            let mut beginnings = self.beginnings.range((topic.clone(), 0)..=(topic.clone(), u32::MAX));
            if let Some(((_, number), _)) = beginnings.find(|((_, number), time)| is_lacking(number) && **time > after)
            {
                return Err(missed_truncate(&format!("partition {number} of {topic}"), table, *sent_at));
            }
            if awaited_since.take_if(|since| is_stuck || system::now() - *since > PATIENCE_MICROS).is_some() {
                let lacking = Vec::from_iter((0..*partitions).filter(is_lacking).take(MOST_NAMED));
                system::warn(format_args!(
                    "{topic} has not caught up: it waits at a truncate of {table}, which partitions {lacking:?} have not \
                     shown. If they no longer have it, {}",
                    ways_past_truncate(*sent_at)
                ));
            }
        }
        Ok(())
    }
}

fn ways_past_truncate(sent_at: Option<i64>) -> String {
    let after = sent_at.and_then(|time| Cell::of_ticks(time.saturating_add(1), TimeUnit::Millisecond, true));
    let later = after.map_or_else(|| "a later `start`".to_owned(), |time| format!("start = {:?}", time.to_text()));
    format!("start over after it with --fresh and {later}, or keep the rows that it removes with truncates = \"skip\"")
}

/// Rows from both sides of the truncate are mingled, so neither following nor skipping it would be right.
fn missed_truncate(partition: &str, table: &TableName, sent_at: Option<i64>) -> Error {
    Error::position_lost(format!(
        "{partition} begins after a truncate of {table} that others still have, through retention or `start`: {}",
        ways_past_truncate(sent_at)
    ))
}
