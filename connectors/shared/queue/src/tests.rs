//! The source and the sink together, on a cluster in memory.

use serde_json::{Value, json};
use weir_sdk::cell::Cells;
use weir_sdk::queue::Message;
use weir_sdk::testing::{self, FakeQueue};
use weir_sdk::{RecordBatch, Table};

use crate::{sink, source};

const COUNT: u32 = 7;

fn order(id: u32) -> Value {
    json!({ "id": id, "city": format!("北京 {id}") })
}

fn cluster_with_orders() -> FakeQueue {
    let cluster = FakeQueue::grant();
    cluster.create_topic("orders", 3);
    for id in 0..COUNT {
        let value = order(id).to_string();
        cluster.produce("orders", Message { value: Some(value.as_bytes()), ..Message::default() }).unwrap();
    }
    cluster
}

fn read(options: Value) -> (Table, Vec<RecordBatch>) {
    let batches = testing::read_source::<source::Planner, source::Reader>(&testing::context(options)).unwrap();
    (batches[0].0.clone(), batches.into_iter().map(|(_, rows)| rows).collect())
}

fn ids((table, batches): &(Table, Vec<RecordBatch>)) -> Vec<String> {
    let mut ids = Vec::new();
    for rows in batches {
        let columns = Cells::of(table, rows);
        ids.extend((0..rows.num_rows()).map(|row| columns[0].get(row).to_text().to_string()));
    }
    ids.sort();
    ids
}

#[test]
fn a_source_that_is_resumed_after_each_batch_gives_each_message_once() {
    cluster_with_orders();
    let orders = read(json!({ "topics": ["orders"], "format": "json" }));
    assert_eq!(ids(&orders), ["0", "1", "2", "3", "4", "5", "6"]);
}

#[test]
fn a_partition_without_a_given_offset_begins_at_its_earliest() {
    cluster_with_orders();
    let orders = read(json!({ "topics": ["orders"], "format": "json", "start": { "orders:0": 2, "orders:1": 2 } }));
    assert_eq!(ids(&orders), ["2", "5", "6"]);
}

#[test]
fn each_delivery_sends_every_row_once() {
    for delivery in ["at-least-once", "exactly-once"] {
        let cluster = cluster_with_orders();
        let (table, batches) = read(json!({ "topics": ["orders"], "format": "json" }));
        let context = testing::context(json!({ "topic": "copy", "delivery": delivery }));
        let rejections = testing::write_sink::<sink::Writer, sink::Committer>(&context, &table, &batches).unwrap();
        assert_eq!(rejections.concat(), []);
        let values = cluster.messages("copy").into_iter().flat_map(|message| message.value);
        let mut sent: Vec<Value> = values.map(|value| serde_json::from_slice(&value).unwrap()).collect();
        sent.sort_by_key(|order| order["id"].as_u64());
        assert_eq!(sent, Vec::from_iter((0..COUNT).map(order)), "{delivery}");
    }
}
