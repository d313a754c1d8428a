//! Debezium's change events, as Kafka Connect's JSON converter writes them.

use serde_json::{Value, json};
use weir_formats::avro::legal_name;
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::text::{append, write_json_string};
use weir_sdk::{Context, Operation, Table};

use super::{Change, Channel, Labels, Style, WriteOptions, Written, json_text};
use crate::connect::{Coding, member};

/// Keeps the keys of tables apart that share a topic.
const TABLE_IN_KEY: &str = "__dbz__physicalTableIdentifier";

pub struct Debezium {
    codings: Vec<Coding>,
    columns: Labels,
    key: Labels,
    /// What stands before and after a key's columns, and before and after a value.
    key_frame: [String; 2],
    frame: [String; 2],
    /// The parts of `source` that never change.
    source: [String; 3],
    /// `source` up to its `row`, and what it was made for.
    head: (Vec<u8>, Option<(i64, u64, bool)>),
    /// All after that, by operation, and the time that it was made for.
    tails: ([Vec<u8>; 5], i64),
}

fn write_times(micros: i64, between: &str, out: &mut Vec<u8>) {
    let parts =
        [("\"ts_ms\":", micros.div_euclid(1000)), (between, micros), (",\"ts_ns\":", micros.saturating_mul(1000))];
    for (label, time) in parts {
        out.extend_from_slice(label.as_bytes());
        Cell::Int(time).write_text(out);
    }
}

fn source_schema() -> Value {
    let snapshot = json!({
        "type": "string",
        "optional": true,
        "name": "io.debezium.data.Enum",
        "version": 1,
        "parameters": { "allowed": "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental" },
        "default": "false",
        "field": "snapshot",
    });
    let fields = [
        member("string", false, "version"),
        member("string", false, "connector"),
        member("string", false, "name"),
        member("int64", false, "ts_ms"),
        snapshot,
        member("string", false, "db"),
        member("string", true, "sequence"),
        member("int64", true, "ts_us"),
        member("int64", true, "ts_ns"),
        member("string", true, "table"),
        member("int64", false, "server_id"),
        member("string", true, "gtid"),
        member("string", false, "file"),
        member("int64", false, "pos"),
        member("int32", false, "row"),
        member("int64", true, "thread"),
        member("string", true, "query"),
    ];
    json!({ "type": "struct", "fields": fields, "optional": false, "name": "io.debezium.connector.mysql.Source", "version": 1, "field": "source" })
}

fn envelope_schema(name: &str, columns: &[Value]) -> Value {
    let image = |field| json!({ "type": "struct", "fields": columns, "optional": true, "name": format!("{name}.Value"), "field": field });
    let order = [
        member("string", false, "id"),
        member("int64", false, "total_order"),
        member("int64", false, "data_collection_order"),
    ];
    let fields = [
        image("before"),
        image("after"),
        source_schema(),
        json!({ "type": "struct", "fields": order, "optional": true, "name": "event.block", "version": 1, "field": "transaction" }),
        member("string", false, "op"),
        member("int64", true, "ts_ms"),
        member("int64", true, "ts_us"),
        member("int64", true, "ts_ns"),
    ];
    json!({ "type": "struct", "fields": fields, "optional": false, "name": format!("{name}.Envelope"), "version": 2 })
}

impl Debezium {
    pub fn new(table: &Table, options: &WriteOptions, channel: &Channel, context: &Context) -> Self {
        let codings: Vec<_> =
            table.columns().iter().map(|field| Coding::of(field, options.decimals.unwrap_or_default())).collect();
        let server = options.server_name.as_deref().unwrap_or(&context.job);
        let name = table.name();
        let parts = [server, &name.database, &name.table].into_iter().filter(|part| !part.is_empty());
        let full_name = parts.clone().map(legal_name).collect::<Vec<_>>().join(".");
        let columns: Vec<_> = codings.iter().zip(table.columns()).map(|(coding, field)| coding.schema(field)).collect();
        let frame = |schema: Value| match options.schema.unwrap_or(channel.topic.is_some()) {
            true => [format!("{{\"schema\":{schema},\"payload\":"), "}}".to_owned()],
            false => [String::new(), "}".to_owned()],
        };
        let identifier = channel.is_shared.then(|| member("string", false, TABLE_IN_KEY));
        let key =
            Vec::from_iter(table.key_indices().into_iter().map(|column| columns[column].clone()).chain(identifier));
        let mut key_frame =
            frame(json!({ "type": "struct", "fields": key, "optional": false, "name": format!("{full_name}.Key") }));
        if channel.is_shared {
            key_frame[1]
                .insert_str(0, &format!(",\"{TABLE_IN_KEY}\":{}", json_text(&parts.collect::<Vec<_>>().join("."))));
        }
        let version = concat!("weir-", env!("CARGO_PKG_VERSION"));
        Self {
            columns: Labels::all(table),
            key: Labels::new(table, table.key_indices()),
            frame: frame(envelope_schema(&full_name, &columns)),
            source: [
                format!(
                    ",\"source\":{{\"version\":\"{version}\",\"connector\":\"mysql\",\"name\":{},",
                    json_text(server)
                ),
                format!("\"db\":{},\"sequence\":null,\"ts_us\":", json_text(&name.database)),
                format!(",\"table\":{},\"server_id\":", json_text(&name.table)),
            ],
            head: (Vec::new(), None),
            tails: (Default::default(), i64::MIN),
            key_frame,
            codings,
        }
    }

    #[inline]
    fn open_image(&self, labels: &Labels, cells: &[Cells], row: usize, out: &mut Vec<u8>) -> Written {
        labels.open(out, |_| true, |column, out| self.codings[column].write(cells[column].get(row), out))
    }

    fn renew_head(&mut self, change: &Change) {
        let out = &mut self.head.0;
        let mark = change.mark.map(|(mark, _)| mark);
        out.clear();
        out.extend_from_slice(self.source[0].as_bytes());
        let between = format!(",\"snapshot\":\"{}\",{}", change.operation == Operation::Read, self.source[1]);
        write_times(change.committed_at(), &between, out);
        out.extend_from_slice(self.source[2].as_bytes());
        Cell::UInt(mark.map_or(0, |mark| mark.server.into())).write_text(out);
        out.extend_from_slice(b",\"gtid\":");
        mark.and_then(|mark| mark.id.as_deref()).map_or(Cell::Null, Cell::Text).write_json(out);
        out.extend_from_slice(b",\"file\":");
        write_json_string(mark.map_or("", |mark| &mark.file), out);
        out.extend_from_slice(b",\"pos\":");
        Cell::UInt(mark.map_or(0, |mark| mark.offset)).write_text(out);
        out.extend_from_slice(b",\"row\":");
    }

    /// `operation` indexes the letters of read, create, update, delete and truncate.
    fn write_source_and_end(&mut self, change: &Change, operation: usize, out: &mut Vec<u8>) {
        let place = Some((
            change.committed_at(),
            change.mark.map_or(0, |(mark, _)| mark.offset),
            change.operation == Operation::Read,
        ));
        if std::mem::replace(&mut self.head.1, place) != place {
            self.renew_head(change);
        }
        if std::mem::replace(&mut self.tails.1, change.now) != change.now {
            for (tail, letter) in self.tails.0.iter_mut().zip("rcudt".chars()) {
                *tail =
                    format!(",\"thread\":null,\"query\":null}},\"transaction\":null,\"op\":\"{letter}\",").into_bytes();
                write_times(change.now, ",\"ts_us\":", tail);
                tail.extend_from_slice(self.frame[1].as_bytes());
            }
        }
        out.extend_from_slice(&self.head.0);
        Cell::UInt(change.mark.map_or(0, |(_, row)| row.into())).write_text(out);
        out.extend_from_slice(&self.tails.0[operation]);
    }
}

impl Style for Debezium {
    fn key(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) -> Written {
        out.extend_from_slice(self.key_frame[0].as_bytes());
        self.open_image(&self.key, cells, row, out).map(|()| out.extend_from_slice(self.key_frame[1].as_bytes()))
    }

    fn value(&mut self, cells: &[Cells], change: &Change, out: &mut Vec<u8>) -> Written {
        out.extend_from_slice(self.frame[0].as_bytes());
        for (label, image) in [(b"{\"before\":".as_slice(), change.before), (b",\"after\":", change.after)] {
            append(label, out);
            match image {
                Some(row) => self.open_image(&self.columns, cells, row, out).map(|()| out.push(b'}'))?,
                None => out.extend_from_slice(b"null"),
            }
        }
        let operation = match change.operation {
            Operation::Read => 0,
            Operation::Insert => 1,
            Operation::UpdateBefore | Operation::UpdateAfter => 2,
            Operation::Delete => 3,
        };
        self.write_source_and_end(change, operation, out);
        Ok(())
    }

    fn truncate(&mut self, change: &Change, out: &mut Vec<u8>) -> bool {
        out.extend_from_slice(self.frame[0].as_bytes());
        out.extend_from_slice(b"{\"before\":null,\"after\":null");
        self.write_source_and_end(change, 4, out);
        true
    }
}
