//! Asks the brokers for the ids of topics, which the safe wrapper can't.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};

use super::faults::Faults;

/// A topic is left out if it is not there, or the brokers are too old to have ids.
pub fn topic_ids(client: &Client<Faults>, topics: &[String], wait: Duration) -> KafkaResult<HashMap<String, String>> {
    let names = topics.iter().map(|topic| CString::new(topic.as_str())).collect::<Result<Vec<_>, _>>()?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let millis = wait.as_millis() as i32;
    // SAFETY: the request copies the names and the options, and each object is destroyed once, after its last use.
    unsafe {
        let client = client.native_ptr();
        let mut unused = [0; 128];
        let collection = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let options = native::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        native::rd_kafka_AdminOptions_set_request_timeout(options, millis, unused.as_mut_ptr(), unused.len());
        let queue = native::rd_kafka_queue_new(client);
        native::rd_kafka_DescribeTopics(client, collection, options, queue);
        native::rd_kafka_AdminOptions_destroy(options);
        native::rd_kafka_TopicCollection_destroy(collection);
        // The request's own timeout ends with an event too.
        let event = native::rd_kafka_queue_poll(queue, millis.saturating_mul(2));
        let ids = read(event);
        native::rd_kafka_event_destroy(event);
        native::rd_kafka_queue_destroy(queue);
        ids
    }
}

/// SAFETY: `event` is null, or the living answer to such a request.
unsafe fn read(event: *mut native::rd_kafka_event_t) -> KafkaResult<HashMap<String, String>> {
    if event.is_null() {
        return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut));
    }
    unsafe {
        let code = native::rd_kafka_event_error(event);
        if code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(KafkaError::MetadataFetch(code.into()));
        }
        let result = native::rd_kafka_event_DescribeTopics_result(event);
        let mut count = 0;
        let mut ids = HashMap::new();
        let topics = native::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        for topic in (0..count).map(|index| *topics.add(index)) {
            let uuid = native::rd_kafka_TopicDescription_topic_id(topic);
            let id =
                [native::rd_kafka_Uuid_most_significant_bits(uuid), native::rd_kafka_Uuid_least_significant_bits(uuid)];
            if native::rd_kafka_TopicDescription_error(topic).is_null() && id != [0, 0] {
                let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic)).to_string_lossy();
                ids.insert(name.into_owned(), format!("{:016x}{:016x}", id[0], id[1]));
            }
        }
        Ok(ids)
    }
}
