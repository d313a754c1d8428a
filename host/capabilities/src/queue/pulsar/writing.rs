//! Sends batches, and counts their receipts.

use std::collections::BTreeMap;

use prost::Message as _;
use pulsar::Payload;
use pulsar::message::Message as Frame;
use pulsar::proto::MessageMetadata;
use weir_contract::message::Message;
use weir_contract::{Error, Result};

use super::link::{Link, command, refusal};
use super::{Session, entry};
use crate::bindings::weir::connector::queue::Partition;
use crate::queue::too_large;

const BATCH_BYTES: usize = 512 << 10;
const BATCH_MESSAGES: i32 = 1000;
const MOST_UNANSWERED: usize = 32;
/// Room for a batch's own metadata, and for data that compression makes larger.
const MARGIN: usize = 1024;

pub struct Producer {
    link: Link,
    id: u64,
    /// The broker's choice, and new each time, so that deduplication takes no new message for an old one.
    name: String,
    sequence: u64,
}

#[derive(Default)]
struct Batch {
    data: Vec<u8>,
    count: i32,
    /// The first message's, by which the broker dispatches the batch.
    key: Option<(String, bool)>,
}

impl Session {
    /// The broker creates it for its first producer, as the namespace's policy says.
    pub(super) async fn create_topic(&mut self, topic: &str, subscription: Option<String>) -> Result<()> {
        for number in 0..self.partitions(topic).await?.max(1) {
            self.producer(topic, number, subscription.clone()).await?;
        }
        Ok(())
    }

    async fn producer(
        &mut self,
        topic: &str,
        number: u32,
        initial_subscription_name: Option<String>,
    ) -> Result<&mut Producer> {
        let name = self.full_name(&Partition { topic: topic.to_owned(), number }).await?;
        if !self.producers.contains_key(&name) {
            let link = self.links.owner_of(&name).await?;
            let producer_id = self.links.next_id();
            let ask = |request_id| command!(Producer, producer: CommandProducer { topic: name.clone(), producer_id, request_id, initial_subscription_name, user_provided_producer_name: Some(false), });
            let answer = self.links.ask(&link, ask).await?.producer_success.unwrap_or_default();
            self.producers
                .insert(name.clone(), Producer { link, id: producer_id, name: answer.producer_name, sequence: 0 });
        }
        self.producers.get_mut(&name).ok_or_else(|| Error::internal("a producer is missing"))
    }

    async fn send_batch(&mut self, topic: &str, number: u32, batch: Batch) -> Result<()> {
        self.await_receipts(MOST_UNANSWERED).await?;
        let codec = self.codec;
        let producer = self.producer(topic, number, None).await?;
        let sequence_id = producer.sequence;
        let last = producer.sequence + batch.count as u64 - 1;
        let (partition_key, partition_key_b64_encoded) = batch.key.unzip();
        let metadata = MessageMetadata {
            producer_name: producer.name.clone(),
            sequence_id,
            highest_sequence_id: Some(last),
            publish_time: crate::now() as u64 / 1000,
            num_messages_in_batch: Some(batch.count),
            compression: Some(codec.into()),
            uncompressed_size: Some(batch.data.len() as u32),
            partition_key,
            partition_key_b64_encoded,
            ..Default::default()
        };
        let send = command!(Send, send: CommandSend {
            producer_id: producer.id,
            sequence_id,
            highest_sequence_id: Some(last),
            num_messages: Some(batch.count),
        });
        producer
            .link
            .post(Frame { payload: Some(Payload { metadata, data: entry::compress(codec, batch.data)? }), ..send });
        producer.sequence = last + 1;
        self.unanswered += 1;
        Ok(())
    }

    pub(super) async fn send(&mut self, topic: &str, mut messages: &[u8]) -> Result<Vec<(u32, String)>> {
        let partitions = self.partitions(topic).await?.max(1);
        let any = crate::random() as u32;
        // A proxy tells the limit only on a link to a broker.
        let limit = self.producer(topic, 0, None).await?.link.largest_message.saturating_sub(MARGIN);
        let mut batches = BTreeMap::<u32, Batch>::new();
        let mut refusals = Vec::new();
        for index in 0.. {
            if messages.is_empty() {
                break;
            }
            let message = Message::unpack(&mut messages)?;
            let Some(single) = entry::describe(&message) else {
                refusals.push((index, "Pulsar takes only headers that are text".into()));
                continue;
            };
            let size = 4 + single.encoded_len() + single.payload_size as usize + single.partition_key().len();
            if size > limit {
                refusals.push((index, too_large(size, limit)));
                continue;
            }
            let by_key = single.partition_key.as_ref().map(|key| entry::partition_of(key, partitions));
            let number = message.partition.or(by_key).unwrap_or(any) % partitions;
            let batch = batches.entry(number).or_default();
            if batch.count == BATCH_MESSAGES || (batch.count > 0 && batch.data.len() + size > BATCH_BYTES.min(limit)) {
                self.send_batch(topic, number, std::mem::take(batch)).await?;
            }
            if batch.count == 0 {
                batch.key = single.partition_key.clone().zip(single.partition_key_b64_encoded);
            }
            batch.data.extend_from_slice(&(single.encoded_len() as u32).to_be_bytes());
            single.encode(&mut batch.data).map_err(Error::internal)?;
            batch.data.extend_from_slice(message.value.unwrap_or_default());
            batch.count += 1;
        }
        for (number, batch) in batches {
            self.send_batch(topic, number, batch).await?;
        }
        Ok(refusals)
    }

    /// Waits until at most so many batches are without their receipt.
    pub(super) async fn await_receipts(&mut self, most: usize) -> Result<()> {
        while self.unanswered > most {
            let command = self.links.next().await?.command;
            if let Some(failed) = command.send_error {
                return Err(refusal(Some(failed.error), Some(&failed.message)));
            } else if command.close_producer.is_some() {
                return Err(Error::transient("the broker has given up a topic"));
            }
            self.unanswered -= usize::from(command.send_receipt.is_some());
        }
        Ok(())
    }
}
