//! A Kafka cluster in memory, as a test sees it.

pub(crate) mod client;

use std::collections::BTreeMap;

use super::endpoints::{self, Fake};
use super::shared::Shared;
use crate::queue::{Headers, Message, Partition, TopicSettings};
use crate::{Error, MAIN_ENDPOINT, Result};

/// The default of Kafka's `max.message.bytes`.
const LARGEST_MESSAGE: usize = 1_048_588;

/// A Kafka cluster in memory, behind this thread's main endpoint.
///
/// What a client sends is seen only once it flushes or is dropped, or with transactions once it commits. As in Kafka, a
/// commit takes an offset in each partition that it wrote, and the first `receive` after a `follow` finds nothing.
/// `receive` never waits. Messages of one key go to one partition, though not to the one that Kafka's clients choose.
///
/// ```
/// use weir_sdk::queue::{Client, Message, QueueSettings};
/// use weir_sdk::testing::FakeQueue;
///
/// let cluster = FakeQueue::grant();
/// cluster.create_topic("orders", 1);
/// let mut packed = Vec::new();
/// Message { value: Some(b"first"), ..Message::default() }.pack(&mut packed);
///
/// let client = Client::open(&QueueSettings::default())?;
/// client.send("orders", &packed)?;
/// assert!(cluster.messages("orders").is_empty());
/// client.flush()?;
/// assert_eq!(cluster.messages("orders")[0].value.as_deref(), Some(&b"first"[..]));
/// # weir_sdk::Result::<()>::Ok(())
/// ```
#[derive(Clone, Default)]
pub struct FakeQueue(Shared<Cluster>);

/// A message that a [`FakeQueue`] holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredMessage {
    /// Counts from 0.
    pub partition: u32,
    /// Counts from 0 in each partition.
    pub offset: u64,
    /// Milliseconds since 1970.
    pub time: i64,
    /// None if it has no key.
    pub key: Option<Vec<u8>>,
    /// None for a tombstone.
    pub value: Option<Vec<u8>>,
    /// Packed: [`Headers`] reads them.
    pub headers: Vec<u8>,
}

#[derive(Default)]
struct Cluster {
    topics: BTreeMap<String, Topic>,
    /// By group, topic and partition.
    acknowledged: BTreeMap<(String, String, u32), u64>,
    /// By their name.
    transactions: BTreeMap<String, Transactions>,
    is_read_only: bool,
}

struct Topic {
    partitions: Vec<Log>,
    largest_message: usize,
}

#[derive(Clone, Default)]
struct Log {
    /// The index is the offset, so those that count as deleted stay. None is the end of a transaction.
    entries: Vec<Option<StoredMessage>>,
    first_kept: u64,
}

#[derive(Default)]
struct Transactions {
    /// How many clients have had the name. Only the last may use it.
    generation: u64,
    /// By topic.
    markers: BTreeMap<String, String>,
}

impl FakeQueue {
    /// Puts a cluster with no topic behind the stage's `url`.
    pub fn grant() -> Self {
        let cluster = Self::default();
        endpoints::grant(MAIN_ENDPOINT, Fake::Queue(cluster.clone()));
        cluster
    }

    /// Creates a topic, or adds partitions to one until it has so many.
    pub fn create_topic(&self, name: &str, partitions: u32) {
        let mut cluster = self.0.lock();
        let empty = Topic { partitions: Vec::new(), largest_message: LARGEST_MESSAGE };
        let logs = &mut cluster.topics.entry(name.to_owned()).or_insert(empty).partitions;
        logs.resize(logs.len().max(partitions as usize), Log::default());
    }

    /// Appends a message as another program would. It fails if there is no such topic.
    pub fn produce(&self, topic: &str, message: Message) -> Result<()> {
        self.0.lock().append(topic, &message).map(drop)
    }

    /// Those that a reader of committed messages finds, one partition after another.
    pub fn messages(&self, topic: &str) -> Vec<StoredMessage> {
        let cluster = self.0.lock();
        let logs = cluster.topics.get(topic).into_iter().flat_map(|topic| &topic.partitions);
        logs.flat_map(|log| &log.entries[log.first_kept as usize..]).flatten().cloned().collect()
    }

    /// Deletes a partition's messages before an offset, as retention does.
    pub fn delete_before(&self, topic: &str, partition: u32, offset: u64) -> Result<()> {
        let mut cluster = self.0.lock();
        let log = cluster.log(&Partition { topic: topic.to_owned(), number: partition })?;
        log.first_kept = offset.clamp(log.first_kept, log.end());
        Ok(())
    }

    /// The offset at which a group has said that it goes on.
    pub fn acknowledged(&self, group: &str, topic: &str, partition: u32) -> Option<u64> {
        self.0.lock().acknowledged.get(&(group.to_owned(), topic.to_owned(), partition)).copied()
    }

    /// Refuses to create topics and to send, as the host does in any stage but a sink.
    pub fn set_read_only(&self, is_read_only: bool) {
        self.replace_read_only(is_read_only);
    }

    pub(super) fn replace_read_only(&self, is_read_only: bool) -> bool {
        std::mem::replace(&mut self.0.lock().is_read_only, is_read_only)
    }
}

impl Cluster {
    fn topic(&mut self, name: &str) -> Result<&mut Topic> {
        self.topics.get_mut(name).ok_or_else(|| Error::config(format!("there is no topic {name}")))
    }

    fn log(&mut self, Partition { topic, number }: &Partition) -> Result<&mut Log> {
        let log = self.topic(topic)?.partitions.get_mut(*number as usize);
        log.ok_or_else(|| Error::config(format!("{topic} has no partition {number}")))
    }

    fn create_topic(&mut self, name: &str, settings: &TopicSettings) -> Result<()> {
        let largest_message = match settings.config.get("max.message.bytes") {
            Some(size) => size.parse().map_err(|_| Error::config("max.message.bytes is no number"))?,
            None => LARGEST_MESSAGE,
        };
        let partitions = vec![Log::default(); settings.partitions.unwrap_or(1) as usize];
        self.topics.entry(name.to_owned()).or_insert(Topic { partitions, largest_message });
        Ok(())
    }

    /// Returns the partition's number.
    fn append(&mut self, topic: &str, message: &Message) -> Result<u32> {
        let logs = &self.topic(topic)?.partitions;
        let choice = match (message.partition, message.key) {
            (Some(number), _) => number as usize,
            (None, Some(key)) => key.iter().map(|byte| usize::from(*byte)).sum(),
            // Messages without a key take turns, so that no test comes to rely on their order.
            (None, None) => logs.iter().map(|log| log.entries.len()).sum(),
        };
        let number = choice.checked_rem(logs.len()).unwrap_or_default() as u32;
        let log = self.log(&Partition { topic: topic.to_owned(), number })?;
        log.entries.push(Some(StoredMessage {
            partition: number,
            offset: log.end(),
            time: message.time.unwrap_or_else(|| crate::system::now() / 1000),
            key: message.key.map(<[u8]>::to_vec),
            value: message.value.map(<[u8]>::to_vec),
            headers: message.headers.0.to_vec(),
        }));
        Ok(number)
    }
}

impl Log {
    fn end(&self) -> u64 {
        self.entries.len() as u64
    }

    fn starting_at(&self, offset: u64) -> Result<&[Option<StoredMessage>]> {
        let rest = if offset >= self.first_kept { self.entries.get(offset as usize..) } else { None };
        let bounds = || format!("the offset {offset} is outside {}..{}", self.first_kept, self.end());
        rest.ok_or_else(|| Error::position_lost(bounds()))
    }
}

impl StoredMessage {
    fn as_received(&self) -> Message<'_> {
        Message {
            position: crate::queue::Position::at(self.offset),
            time: Some(self.time),
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: Headers(&self.headers),
            ..Message::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::FakeQueue;
    use crate::ErrorClass;
    use crate::queue::{Client, Message, Partition, Place, Position, QueueSettings, TopicSettings};

    fn message(value: &[u8]) -> Message<'_> {
        Message { value: Some(value), ..Message::default() }
    }

    fn packed(values: &[&[u8]]) -> Vec<u8> {
        let mut bytes = Vec::new();
        values.iter().for_each(|value| message(value).pack(&mut bytes));
        bytes
    }

    #[test]
    fn a_newer_client_ends_the_open_transaction_of_an_older() {
        let cluster = FakeQueue::grant();
        cluster.create_topic("t", 1);
        let settings = QueueSettings { transactions: Some("job".into()), ..QueueSettings::default() };
        let older = Client::open(&settings).unwrap();
        let write = |value: &[u8], marker| {
            older.send("t", &packed(&[value])).unwrap();
            older.mark("t", marker).unwrap();
            older.flush().unwrap();
        };
        assert!(older.mark("t", "0").is_err() && older.commit().is_err());
        write(b"kept", "1");
        older.commit().unwrap();
        write(b"lost", "2");
        let newer = Client::open(&settings).unwrap();
        assert_eq!(older.commit().unwrap_err().class, ErrorClass::Fenced);
        assert_eq!(newer.marker("t").unwrap().as_deref(), Some("1"));
        assert_eq!(Vec::from_iter(cluster.messages("t").into_iter().flat_map(|stored| stored.value)), [b"kept"]);
    }

    #[test]
    fn a_commit_takes_an_offset_that_holds_no_message() {
        FakeQueue::grant().create_topic("t", 1);
        let settings = QueueSettings { transactions: Some("job".into()), ..QueueSettings::default() };
        let client = Client::open(&settings).unwrap();
        client.send("t", &packed(&[b"v"])).unwrap();
        client.commit().unwrap();
        client.follow(&Partition { topic: "t".into(), number: 0 }, Position::at(0)).unwrap();
        let receive =
            || Vec::from_iter(client.receive(1, 99, Duration::ZERO).unwrap().iter().map(|run| run.next.offset));
        assert_eq!([receive(), receive(), receive(), receive()], [vec![], vec![1], vec![2], vec![]]);
    }

    #[test]
    fn a_dropped_client_delivers_only_what_is_outside_a_transaction() {
        for (transactions, delivered) in [(None, 1), (Some("job".into()), 0)] {
            let cluster = FakeQueue::grant();
            cluster.create_topic("t", 1);
            let client = Client::open(&QueueSettings { transactions, ..QueueSettings::default() }).unwrap();
            client.send("t", &packed(&[b"v"])).unwrap();
            drop(client);
            assert_eq!(cluster.messages("t").len(), delivered);
        }
    }

    #[test]
    fn reading_keeps_its_limits_and_notices_deleted_messages() {
        let cluster = FakeQueue::grant();
        cluster.create_topic("t", 1);
        for time in [10, 20, 30, 40] {
            cluster.produce("t", Message { time: Some(time), ..message(b"v") }).unwrap();
        }
        let partition = Partition { topic: "t".into(), number: 0 };
        let client = Client::open(&QueueSettings { group: Some("g".into()), ..QueueSettings::default() }).unwrap();
        let places = [Place::Earliest, Place::Time(11), Place::Time(41), Place::End, Place::Group];
        let found = places.map(|place| client.locate(&partition, place).unwrap().map(|position| position.offset));
        assert_eq!(found, [Some(0), Some(1), None, Some(4), None]);

        client.follow(&partition, Position::at(0)).unwrap();
        assert!(client.receive(2, 1 << 20, Duration::ZERO).unwrap().is_empty());
        assert_eq!(client.receive(2, 1 << 20, Duration::ZERO).unwrap()[0].next.offset, 2);
        assert_eq!(client.receive(9, 1, Duration::ZERO).unwrap()[0].next.offset, 3);
        client.acknowledge([(partition.clone(), Position::at(3))]).unwrap();
        assert_eq!(cluster.acknowledged("g", "t", 0), Some(3));

        cluster.delete_before("t", 0, 4).unwrap();
        let lost = client.receive(9, 1 << 20, Duration::ZERO).err().unwrap();
        assert_eq!(lost.class, ErrorClass::PositionLost);
        assert_eq!(client.follow(&partition, Position::at(5)).unwrap_err().class, ErrorClass::PositionLost);
    }

    #[test]
    fn it_refuses_what_the_host_refuses() {
        let cluster = FakeQueue::grant();
        let client = Client::open(&QueueSettings::default()).unwrap();
        assert!(client.send("t", &packed(&[b"v"])).is_err());
        let config = [("max.message.bytes".to_owned(), "91".to_owned())].into();
        client.create_topic("t", &TopicSettings { config, ..TopicSettings::default() }).unwrap();
        let refused = client.send("t", &packed(&[b"fits", b"too long"])).unwrap();
        assert_eq!(Vec::from_iter(refused.iter().map(|(number, _)| *number)), [1]);
        assert!(client.commit().is_err());
        client.flush().unwrap();
        assert_eq!(cluster.messages("t").len(), 1);
        cluster.set_read_only(true);
        assert!(client.send("t", &packed(&[b"v"])).unwrap_err().message.contains("only a sink"));
    }
}
