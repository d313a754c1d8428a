//! The readers and writers of Kafka and Pulsar.

use serde_json::{Map, Value, json};

use super::{Plugin, stored};
use crate::Dialect;
use crate::draft::{Column, Sink, Source, declared};
use crate::keys::Keys;
use crate::sql_text::{identifier, literal};
use crate::types::instant;

const CLIENT_TUNING: &str = "zookeeper.connect auto.commit.* enable.auto.commit acks retries retry.* batch.size linger.ms buffer.memory \
                             max.* fetch.* request.timeout.ms delivery.timeout.ms session.timeout.ms heartbeat.interval.ms client.id \
                             enable.idempotence transaction.timeout.ms flink.* compression.type key.* value.* metadata.max.age.ms \
                             connections.max.idle.ms reconnect.backoff.* receive.buffer.bytes send.buffer.bytes \
                             default.api.timeout.ms partition.discovery.interval.ms commit.offsets.on.checkpoint \
                             allow.auto.create.topics check.crcs";
const METADATA: [&str; 6] = ["topic", "partition", "offset", "time", "time-type", "leader-epoch"];
pub const DELIVERIES: [(&str, Option<&str>); 3] =
    [("at-least-once", None), ("none", None), ("exactly-once", Some("exactly-once"))];

fn jaas_value(config: &str, name: &str) -> Option<String> {
    let rest = config.split_once(name)?.1.trim_start().strip_prefix('=')?.trim_start();
    let quote = rest.chars().next().filter(|first| ['"', '\''].contains(first))?;
    Some(rest[1..].split_once(quote)?.0.to_owned()).filter(|value| !value.contains('\\'))
}

/// From the properties of Java's client. None is passed on, since some of librdkafka's load code.
pub fn kafka_stage(properties: &mut Keys) -> Value {
    properties.tuning(CLIENT_TUNING);
    properties.only("isolation.level", &["read_committed"]);
    let servers = properties.need("bootstrap.servers").replace("PLAINTEXT://", "").replace(' ', "");
    let protocols = [("plaintext", None), ("sasl_plaintext", None), ("ssl", Some(true)), ("sasl_ssl", Some(true))];
    let mechanisms = ["plain", "scram-sha-256", "scram-sha-512"].map(|name| (name, name));
    let mut client = json!({
        "tls": properties.choice("security.protocol", &protocols).flatten(),
        "mechanism": properties.choice("sasl.mechanism", &mechanisms),
    });
    if let Some(config) = properties.text("sasl.jaas.config") {
        match jaas_value(&config, "username").zip(jaas_value(&config, "password")) {
            Some((user, password)) => (client["user"], client["password"]) = (user.into(), password.into()),
            None => properties.problem("sasl.jaas.config", "Weir takes only a username and a password from it"),
        }
    }
    json!({ "connector": "kafka", "url": format!("kafka://{servers}"), "client": client })
}

fn properties<'a>(plugin: &mut Plugin<'a>, name: &str) -> Keys<'a> {
    if plugin.dialect == Dialect::Sql { plugin.keys.group("properties.") } else { plugin.keys.child(name) }
}

/// From a text such as partition:0,offset:42;partition:1,offset:300.
fn offsets(text: &str, topic: &str) -> Option<Map<String, Value>> {
    let one = |pair: &str| {
        let (partition, offset) = pair.trim().strip_prefix("partition:")?.split_once(",offset:")?;
        Some((format!("{topic}:{partition}"), offset.parse::<u64>().ok()?.into()))
    };
    text.split_terminator(';').map(one).collect()
}

fn start(keys: &mut Keys, properties: &mut Keys, topics: &[String]) -> Value {
    keys.alias(&[
        ("scan.startup.mode", "mode"),
        ("scan.startup.timestamp-millis", "timestamp"),
        ("scan.startup.specific-offsets", "offset"),
    ]);
    let time = keys.positive("timestamp");
    let listed = keys.text("offset");
    let modes = [
        ("group-offsets", "group"),
        ("earliest-offset", "earliest"),
        ("latest-offset", "latest"),
        ("timestamp", "time"),
        ("specific-offsets", "offsets"),
    ];
    let mode = keys.choice("mode", &modes).unwrap_or("group");
    if properties.word("auto.offset.reset").as_deref() != Some("earliest") && ["group", "offsets"].contains(&mode) {
        keys.report.note("a partition for which there is no offset is read from its earliest message");
    }
    let start = match (mode, topics) {
        ("time", _) => time.and_then(instant).map(Value::from),
        ("offsets", [topic]) => listed.and_then(|text| offsets(&text, topic)).map(Value::from),
        ("offsets", _) => None,
        (named, _) => Some(named.into()),
    };
    start.unwrap_or_else(|| {
        keys.problem("mode", "it needs its time, or the offsets of one topic");
        Value::Null
    })
}

/// Sets how messages are read, for a JSON job.
fn decode(plugin: &mut Plugin, mut stage: Value) -> Source {
    plugin.keys.alias(&[("metaColumns", "column")]);
    let mut patterns = Vec::new();
    let mut columns = plugin.columns_with(true, |keys, _, place| {
        keys.tuning("index");
        patterns.extend(keys.text("format").map(|pattern| (place, pattern)));
    });
    let keys = &mut plugin.keys;
    keys.tuning("blankIgnore");
    keys.only("encoding", &["utf-8"]);
    keys.only("nullReplaceNotExistsField", &["true"]);
    let codec = keys
        .choice("codec", &[("text", "text"), ("plain", "text"), ("json", "json"), ("flat", "flat")])
        .unwrap_or("text");
    let adds_message = keys.flag("addMessage") != Some(false);
    let delimiter = keys.text("fieldDelimiter");
    if codec == "json" && columns.is_empty() && adds_message {
        stage["raw_column"] = "message".into();
        stage["types"] = json!({ "message": "text" });
    } else if codec == "json" {
        stage["columns"] = declared(stored(&columns));
    } else if columns.len() > 1 && plugin.system != "pulsar" {
        keys.problem("codec", "the codec \"text\" gives one column, and the job lists several");
    } else if columns.len() > 1 || codec == "flat" {
        keys.report.note("each message is read as a line of CSV, whose fields are the listed columns");
        stage["format"] = "csv".into();
        stage["delimiter"] = delimiter.into();
        stage["columns"] = declared(stored(&columns));
    } else {
        stage["format"] = "raw".into();
        columns = vec![Column {
            name: "message".into(),
            kind: Some("text".into()),
            value: Some("CAST(value AS STRING)".into()),
        }];
    }
    // ChunJun gives such a column as text in that pattern.
    for (place, pattern) in patterns {
        if let Some(column) = columns.get_mut(place).filter(|column| column.value.is_none()) {
            column.value = Some(format!("date_format({}, {})", identifier(&column.name), literal(&pattern)));
            column.kind = Some("text".into());
        }
    }
    Source { stage, columns, is_unbounded: true, ..Source::default() }
}

fn script_format(keys: &mut Keys, stage: &mut Value, is_source: bool) -> &'static str {
    let formats = ["json", "csv", "debezium-json", "canal-json", "maxwell-json", "changelog-json"];
    let formats = &formats[..formats.len() - usize::from(is_source)];
    keys.alias(&[("value.format", "format")]);
    for name in formats {
        for mut options in ["", "value.", "key."].map(|part| keys.group(&format!("{part}{name}."))) {
            options.tuning("decode.* encode.decimal-as-plain-number map-null-key.* schema-include");
            // Weir reads both spellings of a time.
            options.only("timestamp-format.standard", if is_source { &["sql", "iso-8601"] } else { &["sql"] });
            options.only("fail-on-missing-field", &["false"]);
            if options.flag("ignore-parse-errors") == Some(true) && is_source {
                keys.report.passes_errors.set(true);
            }
            options.text("field-delimiter").into_iter().for_each(|delimiter| stage["delimiter"] = delimiter.into());
        }
    }
    keys.only("key.format", &["json"]);
    keys.only("value.fields-include", &["all"]);
    keys.choice("format", &Vec::from_iter(formats.iter().map(|name| (*name, *name)))).unwrap_or("json")
}

pub fn kafka_source(plugin: &mut Plugin) -> Source {
    let mut properties = properties(plugin, "consumerSettings");
    let keys = &mut plugin.keys;
    keys.alias(&[("topics", "topic")]);
    keys.tuning("scan.parallelism scan.topic-partition-discovery.interval");
    let mut stage = kafka_stage(&mut properties);
    let topics = keys.names("topic");
    let is_upsert = plugin.system == "upsert-kafka";
    topics.is_empty().then(|| keys.problem("topic", "it is missing"));
    stage["start"] = if is_upsert { Value::Null } else { start(keys, &mut properties, &topics) };
    stage["table"] = (topics.len() > 1).then_some("messages").into();
    stage["topics"] = topics.into();
    stage["group"] = keys.text("groupId").or(properties.text("group.id")).into();
    if plugin.dialect != Dialect::Sql {
        return decode(plugin, stage);
    }
    keys.tuning("sink.* key.fields");
    keys.only("scan.bounded.mode", &["unbounded"]);
    let format = script_format(keys, &mut stage, true);
    let columns = plugin.columns(true);
    let has_changes = is_upsert || format.ends_with("-json");
    let is_used = |name: &str| {
        columns
            .iter()
            .any(|column| column.value.as_ref().is_some_and(|value| value.split(['(', ' ']).any(|word| word == name)))
    };
    let metadata = Vec::from_iter(METADATA.into_iter().filter(|name| is_used(&format!("_{}", name.replace('-', "_")))));
    stage["format"] = (format != "json").then_some(format).into();
    stage["columns"] = declared(stored(&columns));
    stage["metadata"] = (!metadata.is_empty()).then_some(metadata).into();
    stage["key"] = (has_changes && !plugin.key.is_empty()).then(|| plugin.key.clone()).into();
    Source { stage, columns, has_changes, is_unbounded: true, ..Source::default() }
}

fn fields(keys: &mut Keys) -> Vec<Column> {
    keys.texts("tableFields").into_iter().map(Column::named).collect()
}

pub fn kafka_sink(plugin: &mut Plugin, source: &Source) -> Sink {
    let mut properties = properties(plugin, "producerSettings");
    let is_script = plugin.dialect == Dialect::Sql;
    // One table of a script may be both read and written.
    properties.tuning("group.id auto.offset.reset");
    let mut stage = kafka_stage(&mut properties);
    let mut columns = plugin.sink_columns(plugin.is_flink);
    let keys = &mut plugin.keys;
    keys.alias(&[
        ("sink.semantic", "semantic"),
        ("sink.delivery-guarantee", "semantic"),
        ("partitionAssignColumns", "key.fields"),
    ]);
    keys.tuning("sink.parallelism sink.partitioner sink.buffer-flush.* sink.transaction* scan.* partitionStrategy dataCompelOrder");
    stage["topic"] = keys.need("topic").into();
    stage["delivery"] = keys.choice("semantic", &DELIVERIES).flatten().into();
    let format = if is_script { script_format(keys, &mut stage, false) } else { "json" };
    stage["format"] = format.into();
    stage["schema"] = (format == "debezium-json").then_some(false).into();
    if let Some(images) = source.events {
        stage["format"] = "chunjun-json".into();
        stage["images"] = images.into();
        return Sink { stage, ..Sink::default() };
    }
    // ChunJun passes over a list that is too short.
    let mut fields = fields(keys);
    if !fields.is_empty() && fields.len() >= source.columns.len() {
        fields.truncate(if source.columns.is_empty() { usize::MAX } else { source.columns.len() });
        columns = fields;
    }
    if plugin.system == "upsert-kafka" {
        plugin.key.is_empty().then(|| keys.problem("connector", "it needs a PRIMARY KEY"));
        stage["operations"] = false.into();
        return Sink { stage, columns, key: std::mem::take(&mut plugin.key), ..Sink::default() };
    } else if format.ends_with("-json") {
        keys.tuning("key.fields");
        return Sink { stage, columns, key: std::mem::take(&mut plugin.key), ..Sink::default() };
    } else if source.has_changes {
        keys.problem(
            "format",
            "it can't hold updates and deletes: use upsert-kafka, or the format debezium-json, in a script",
        );
    }
    stage["key"] = keys.names("key.fields").into();
    Sink { stage, columns, ..Sink::default() }
}

/// Also returns the topics' short names.
fn pulsar_stage(keys: &mut Keys) -> (Value, Vec<String>) {
    keys.tuning("timeout blankIgnore batch* consumerSettings producerSettings");
    let url = keys.need("pulsarServiceUrl");
    let topics = keys.names("topic");
    let split = |topic| {
        str::rsplit_once(str::trim_start_matches(topic, "persistent://"), '/').unwrap_or(("public/default", topic))
    };
    let (mut namespaces, names): (Vec<_>, Vec<_>) = topics.iter().map(|topic| split(topic.as_str())).unzip();
    namespaces.dedup();
    if namespaces.len() != 1 {
        keys.problem("topic", "it must name topics of one namespace");
    }
    let url = format!("{}/{}", url.trim_end_matches('/'), namespaces.concat());
    (
        json!({ "connector": "pulsar", "url": url, "client": { "token": keys.text("token") } }),
        names.into_iter().map(String::from).collect(),
    )
}

pub fn pulsar_source(plugin: &mut Plugin) -> Source {
    let (mut stage, topics) = pulsar_stage(&mut plugin.keys);
    stage["start"] = plugin
        .keys
        .choice("initialPosition", &[("latest", "latest"), ("earliest", "earliest")])
        .unwrap_or("latest")
        .into();
    stage["table"] = (topics.len() > 1).then_some("messages").into();
    stage["topics"] = topics.into();
    decode(plugin, stage)
}

pub fn pulsar_sink(plugin: &mut Plugin) -> Sink {
    let (mut stage, topics) = pulsar_stage(&mut plugin.keys);
    (topics.len() > 1).then(|| plugin.keys.problem("topic", "it must name one topic"));
    stage["topic"] = topics.concat().into();
    stage["format"] = "json".into();
    stage["key"] = json!([]);
    Sink { stage, columns: fields(&mut plugin.keys), ..Sink::default() }
}
