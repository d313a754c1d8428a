//! Takes messages straight from librdkafka's queue. The safe wrapper takes one at a time, and does not
//! say which topic an end or an error belongs to.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;
use weir_contract::message::{Headers, Message, Position};

use super::faults::Faults;

const MOST_AT_ONCE: usize = 512;

/// A message, the end of a partition, or an error.
pub struct Fetched(NonNull<native::rd_kafka_message_t>);

/// SAFETY: `start` is null, or points to `length` bytes that last for `'a`.
unsafe fn bytes<'a>(start: *const std::ffi::c_void, length: usize) -> Option<&'a [u8]> {
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}

impl Fetched {
    fn fields(&self) -> &native::rd_kafka_message_t {
        // SAFETY: it is ours until it is dropped.
        unsafe { self.0.as_ref() }
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        Some(self.fields().err).filter(|code| *code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).map(Into::into)
    }

    pub fn offset(&self) -> u64 {
        self.fields().offset.max(0) as u64
    }

    pub fn partition(&self) -> Option<(&str, u32)> {
        let topic = NonNull::new(self.fields().rkt)?;
        // SAFETY: the message keeps its topic alive.
        let name = unsafe { CStr::from_ptr(native::rd_kafka_topic_name(topic.as_ptr())) };
        name.to_str().ok().zip(self.fields().partition.try_into().ok())
    }

    pub fn pack(&self, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        let fields = self.fields();
        let mut headers = ptr::null_mut();
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut length = 0;
        let is_done = |code| code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        scratch.clear();
        // SAFETY: every pointer comes from the message, and is used only while that lives.
        unsafe {
            if is_done(native::rd_kafka_message_headers(fields, &mut headers)) {
                for index in 0..native::rd_kafka_header_cnt(headers) {
                    if is_done(native::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length)) {
                        Headers::pack(CStr::from_ptr(name).to_bytes(), bytes(value, length), scratch);
                    }
                }
            }
            let mut clock = native::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
            let message = Message {
                position: Position::at(self.offset()),
                time: Some(native::rd_kafka_message_timestamp(fields, &mut clock)),
                is_broker_time: clock == native::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME,
                leader_epoch: native::rd_kafka_message_leader_epoch(fields).try_into().ok(),
                key: bytes(fields.key, fields.key_len),
                value: bytes(fields.payload, fields.len),
                headers: Headers(scratch),
                ..Message::default()
            };
            message.pack(out);
        }
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        // SAFETY: no other pointer to it is left.
        unsafe { native::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// Waits for the first, and adds those that are there already. They must be dropped before the consumer.
pub fn fetch(consumer: &BaseConsumer<Faults>, most: usize, wait: Duration) -> Vec<Fetched> {
    let mut taken = [ptr::null_mut(); MOST_AT_ONCE];
    // SAFETY: the consumer has a group, and so a queue; `taken` has room for what is asked for.
    unsafe {
        let queue = native::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        taken[0] = native::rd_kafka_consume_queue(queue, wait.as_millis() as i32);
        if !taken[0].is_null() && most > 1 {
            let count =
                native::rd_kafka_consume_batch_queue(queue, 0, taken[1..].as_mut_ptr(), most.min(MOST_AT_ONCE) - 1);
            taken[1 + count.max(0) as usize..].fill(ptr::null_mut());
        }
        native::rd_kafka_queue_destroy(queue);
    }
    taken.into_iter().map_while(NonNull::new).map(Fetched).collect()
}

/// Whether every message has had its answer. The safe wrapper looks only ten times a second.
pub fn await_deliveries(client: &rdkafka::client::Client<Faults>, wait: Duration) -> bool {
    // SAFETY: the client is alive, and its own thread serves the reports.
    unsafe {
        native::rd_kafka_flush(client.native_ptr(), wait.as_millis() as i32)
            == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
    }
}
