//! A consumer that is given its partitions, and joins no group.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use weir_contract::message::Position;
use weir_contract::{Error, Result};

use super::faults::Faults;
use super::fetch::fetch;
use super::settings::{refusal, with_defaults};
use crate::Waiter;
use crate::bindings::weir::connector::queue::{Partition, Place, Run};
use crate::queue::run_for;

/// After this long with no message, the brokers are asked whether they are there. The library would wait for ever.
const SILENCE: Duration = Duration::from_secs(10);

pub struct PartitionReader {
    pub consumer: BaseConsumer<Faults>,
    config: ClientConfig,
    faults: Faults,
    /// The next offset of each partition that is followed.
    next: HashMap<(String, u32), u64>,
    heard_at: Instant,
}

pub fn listed(topic: &str, number: u32, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    if topic.contains('\0') || list.add_partition_offset(topic, number as i32, offset).is_err() {
        return Err(Error::config(format!("{topic:?} is no topic's name, or the offset is out of range")));
    }
    Ok(list)
}

fn offset_in(list: TopicPartitionList) -> Result<Option<Position>, KafkaError> {
    let elements = list.elements();
    elements.iter().try_for_each(|element| element.error())?;
    Ok(match elements.first().map(|element| element.offset()) {
        Some(Offset::Offset(offset)) => Some(Position::at(offset as u64)),
        _ => None,
    })
}

impl PartitionReader {
    pub fn open(config: &ClientConfig, group: &str, faults: &Faults) -> Result<Self> {
        let defaults = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("queued.max.messages.kbytes", "16384"),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.wait.max.ms", "200"),
            ("fetch.error.backoff.ms", "100"),
        ];
        let consumer = with_defaults(config, &defaults).create_with_context(faults.clone()).map_err(refusal)?;
        Ok(Self {
            consumer,
            config: config.clone(),
            faults: faults.clone(),
            next: HashMap::new(),
            heard_at: Instant::now(),
        })
    }

    /// The first offset that is kept, and the one after the last that is committed.
    fn bounds(&self, waiter: &mut Waiter, topic: &str, number: u32) -> Result<(u64, u64)> {
        listed(topic, number, Offset::End)?;
        let ask = |wait: Duration| self.consumer.fetch_watermarks(topic, number as i32, wait);
        let bounds = self.faults.persist(waiter, |wait| match ask(wait) {
            // The library goes by what it has cached, which for minutes may lack a new partition or leader.
            Err(KafkaError::MetadataFetch(
                Code::UnknownPartition
                | Code::UnknownTopicOrPartition
                | Code::NotLeaderForPartition
                | Code::LeaderNotAvailable,
            )) => self.consumer.fetch_metadata(Some(topic), wait).and_then(|_| ask(wait)),
            answer => answer,
        });
        bounds
            .map(|(first, end)| (first as u64, end as u64))
            .map_err(|error| error.within(format_args!("{topic}, partition {number}")))
    }

    pub fn locate(
        &self,
        waiter: &mut Waiter,
        Partition { topic, number }: &Partition,
        place: Place,
    ) -> Result<Option<Position>> {
        let list = listed(topic, *number, Offset::Offset(if let Place::Time(time) = place { time.max(0) } else { 0 }))?;
        match place {
            Place::Earliest => Ok(Some(Position::at(self.bounds(waiter, topic, *number)?.0))),
            Place::End => Ok(Some(Position::at(self.bounds(waiter, topic, *number)?.1))),
            Place::Time(_) => {
                self.faults.persist(waiter, |wait| offset_in(self.consumer.offsets_for_times(list.clone(), wait)?))
            }
            Place::Group => {
                self.faults.persist(waiter, |wait| offset_in(self.consumer.committed_offsets(list.clone(), wait)?))
            }
        }
    }

    /// It lies beyond the end of `bounds` while a transaction is open.
    fn uncommitted_end(&self, waiter: &mut Waiter, topic: &str, number: u32) -> Result<u64> {
        let config = self.config.clone().set("isolation.level", "read_uncommitted").clone();
        let consumer: BaseConsumer<Faults> = config.create_with_context(self.faults.clone()).map_err(refusal)?;
        let bounds = self.faults.persist(waiter, |wait| consumer.fetch_watermarks(topic, number as i32, wait));
        super::drop_later(consumer);
        bounds.map(|(_, end)| end as u64)
    }

    fn check_offset(&self, waiter: &mut Waiter, topic: &str, number: u32, offset: u64) -> Result<()> {
        let fault = match self.bounds(waiter, topic, number)? {
            (first, _) if offset < first => {
                format!("the offsets {offset}..{} were deleted before they were read", first - 1)
            }
            (_, end) if offset > end && offset > self.uncommitted_end(waiter, topic, number)? => {
                format!("it ends at offset {end}, before {offset}: the topic may have been made anew")
            }
            _ => return Ok(()),
        };
        Err(Error::position_lost(format!(
            "{topic}, partition {number}: {fault}. To go on regardless, start over with --fresh"
        )))
    }

    pub fn follow(&mut self, waiter: &mut Waiter, Partition { topic, number }: Partition, start: u64) -> Result<()> {
        self.check_offset(waiter, &topic, number, start)?;
        let assigned = self.consumer.incremental_assign(&listed(&topic, number, Offset::Offset(start as i64))?);
        self.next.insert((topic, number), start);
        assigned.map_err(|error| self.faults.explain(&error))
    }

    pub fn leave(&mut self, Partition { topic, number }: &Partition) -> Result<()> {
        self.next.remove(&(topic.clone(), *number));
        self.consumer
            .incremental_unassign(&listed(topic, *number, Offset::Invalid)?)
            .map_err(|error| self.faults.explain(&error))
    }

    pub fn receive(
        &mut self,
        waiter: &mut Waiter,
        max_messages: usize,
        max_bytes: usize,
        mut wait: Duration,
    ) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        let mut scratch = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        while count < max_messages && (bytes < max_bytes || count == 0) {
            let room = (max_bytes - bytes).checked_div(bytes / count.max(1)).unwrap_or(1);
            let all = fetch(&self.consumer, room.clamp(1, max_messages - count), std::mem::take(&mut wait));
            if all.is_empty() {
                break;
            }
            for fetched in all {
                match (fetched.error(), fetched.partition()) {
                    (None, Some((topic, number))) => {
                        let run = run_for(&mut runs, topic, number);
                        let before = run.messages.len();
                        fetched.pack(&mut scratch, &mut run.messages);
                        (run.next.offset, count, bytes) =
                            (fetched.offset() + 1, count + 1, bytes + run.messages.len() - before);
                    }
                    // Markers and aborted messages may lie before the end.
                    (Some(Code::PartitionEOF), Some((topic, number))) => {
                        let next = &mut run_for(&mut runs, topic, number).next;
                        next.offset = next.offset.max(fetched.offset());
                    }
                    (Some(code), partition) => return Err(self.fault(waiter, code, partition, &runs)),
                    (None, None) => return Err(Error::internal("a message has no partition")),
                }
            }
        }
        for Run { partition, next, .. } in &mut runs {
            let known = self.next.entry((partition.topic.clone(), partition.number)).or_default();
            *known = next.offset.max(*known);
            next.offset = *known;
        }
        if runs.is_empty() && self.heard_at.elapsed() < SILENCE {
            return Ok(runs);
        } else if let Some((topic, number)) = self.next.keys().next()
            && runs.is_empty()
        {
            self.bounds(waiter, topic, *number)?;
        }
        self.heard_at = Instant::now();
        Ok(runs)
    }

    fn fault(&self, waiter: &mut Waiter, code: Code, partition: Option<(&str, u32)>, runs: &[Run]) -> Error {
        let error = self.faults.explain(&KafkaError::MessageConsumption(code));
        let Some((topic, number)) = partition else { return error };
        let is_own = |run: &&Run| run.partition.topic == topic && run.partition.number == number;
        let next =
            runs.iter().find(is_own).map(|run| run.next.offset).or(self.next.get(&(topic.to_owned(), number)).copied());
        let lost = next
            .filter(|_| code == Code::AutoOffsetReset)
            .and_then(|next| self.check_offset(waiter, topic, number, next).err());
        lost.unwrap_or_else(|| error.within(format_args!("{topic}, partition {number}, offset {}", next.unwrap_or(0))))
    }

    pub fn acknowledge(&self, waiter: &mut Waiter, positions: Vec<(Partition, Position)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (Partition { topic, number }, position) in positions {
            let offset = Offset::Offset(position.offset as i64);
            listed(&topic, number, offset)?;
            list.add_partition_offset(&topic, number as i32, offset).map_err(Error::internal)?;
        }
        waiter.block(|| self.consumer.commit(&list, CommitMode::Sync)).map_err(|error| self.faults.explain(&error))
    }
}
