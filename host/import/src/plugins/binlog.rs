//! ChunJun's and Flink CDC's readers of MySQL's log.

use serde_json::{Value, json};

use super::{Plugin, jdbc, stored};
use crate::draft::{Draft, Source};
use crate::keys::Keys;
use crate::report::ZoneRank;
use crate::types::instant;

const TUNING: &str = "connectionCharset detectingEnable detectingSQL enableTsdb bufferSize transactionSize parallel parallelThreadSize \
                      period offsetLength queryTimeOut connectTimeOut isGTIDMode slaveId schema database";
const FLINK_TUNING: &str = "server-id scan.incremental.* scan.snapshot.* connect.* connection.pool.size heartbeat.interval \
                            chunk-* split-key.* scan.newly-added-table.enabled scan.parse.online.schema.changes.enabled \
                            use.legacy.json.format debezium.snapshot.locking.mode debezium.snapshot.fetch.size \
                            debezium.min.row.count.to.stream.results debezium.max.* debezium.poll.interval.ms \
                            debezium.connect.* debezium.database.history.* debezium.include.schema.changes \
                            debezium.decimal.handling.mode debezium.bigint.unsigned.handling.mode";
const KINDS: [&str; 3] = ["insert", "update", "delete"];

/// Where in the log to start, by the keys of these names.
fn log_start(keys: &mut Keys, [time, file, offset]: [&str; 3]) -> Option<String> {
    let time = keys.positive(time).and_then(instant);
    let file = keys.text(file);
    let offset = keys.positive(offset);
    time.or(file.map(|file| format!("{file}:{}", offset.unwrap_or(4))))
}

/// Sets the stage's mode, start and zone by Flink CDC's keys.
pub fn flink_start(keys: &mut Keys, stage: &mut Value) {
    let names =
        ["timestamp-millis", "specific-offset.file", "specific-offset.pos"].map(|name| format!("scan.startup.{name}"));
    let given =
        keys.text("scan.startup.specific-offset.gtid-set").or(log_start(keys, names.each_ref().map(String::as_str)));
    let modes = [
        ("initial", "cdc"),
        ("snapshot", "snapshot"),
        ("earliest-offset", "earliest"),
        ("latest-offset", "latest"),
        ("specific-offset", ""),
        ("timestamp", ""),
    ];
    let older = keys.choice("debezium.snapshot.mode", &[("initial", "cdc"), ("schema_only", "latest")]);
    (stage["mode"], stage["start"]) = match keys.choice("scan.startup.mode", &modes).or(older).unwrap_or("cdc") {
        mode @ ("cdc" | "snapshot") => (mode.into(), Value::Null),
        "" => ("binlog".into(), given.unwrap_or_else(|| keys.need("scan.startup.specific-offset.file")).into()),
        start => ("binlog".into(), start.into()),
    };
    keys.refuse(
        "scan.startup.specific-offset.skip-events scan.startup.specific-offset.skip-rows",
        "Weir starts between two transactions",
    );
    keys.report.state_zone(ZoneRank::Server, keys.text("server-time-zone"));
}

/// Flink SQL's `mysql-cdc`, whose names are regular expressions.
pub fn flink_source(plugin: &mut Plugin) -> Source {
    let keys = &mut plugin.keys;
    keys.tuning(FLINK_TUNING);
    keys.only("scan.read-changelog-as-append-only.enabled", &["false"]);
    let mut stage = log_stage(keys, "hostname");
    jdbc::driver_settings(keys.group("jdbc.properties."), &mut stage, true);
    flink_start(keys, &mut stage);
    let pattern = pattern(format!("{}\\.{}", keys.need("database-name"), keys.need("table-name")));
    let is_merged = pattern.starts_with('/');
    let follows = stage["mode"] != "snapshot";
    stage["tables"] = json!([pattern]);
    Source { is_merged, has_changes: follows, is_unbounded: follows, ..finish(plugin, stage) }
}

/// A regular expression as a name, if it is no more than that.
fn pattern(written: String) -> String {
    let plain = written.replace("\\.", ".");
    let is_plain = plain.matches('.').count() == 1 && plain.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if is_plain { plain } else { format!("/{written}/") }
}

fn address(keys: &mut Keys, host: &str) -> String {
    format!("{}:{}", keys.need(host), keys.text("port").as_deref().unwrap_or("3306"))
}

/// `host` is the name of that key.
pub fn log_stage(keys: &mut Keys, host: &str) -> Value {
    let address = address(keys, host);
    jdbc::mysql_stage(keys, &address)
}

/// Canal takes each as a regular expression.
fn tables(keys: &mut Keys, database: &str) -> Vec<String> {
    let listed = keys.texts("table");
    let filter = keys.names("filter");
    let full = |table: String| if table.contains('.') { table } else { format!("{database}.{table}") };
    match (listed.is_empty(), filter.is_empty()) {
        (false, _) => listed.into_iter().map(full).map(pattern).collect(),
        (true, false) => filter.into_iter().map(pattern).collect(),
        (true, true) => vec![format!("{database}.*")],
    }
}

fn finish(plugin: &mut Plugin, mut stage: Value) -> Source {
    let columns = plugin.columns(false);
    stage["columns"] =
        Some(Vec::from_iter(stored(&columns).map(|column| column.name.clone()))).filter(|all| !all.is_empty()).into();
    Source { stage, columns, has_changes: true, is_unbounded: true, ..Source::default() }
}

pub fn source(plugin: &mut Plugin, draft: &mut Draft) -> Source {
    let keys = &mut plugin.keys;
    keys.tuning(TUNING);
    keys.only("timestamp-format.standard", &["sql"]);
    keys.only("timestampFormat", &["sql"]);
    keys.only("ddlSkip", &["true"]);
    keys.only("initialTableStructure", &["false"]);
    let (mut stage, settings) = jdbc::stage(keys, "mysql");
    settings.into_iter().for_each(|own| jdbc::driver_settings(own, &mut stage, true));
    let database = stage["url"].as_str().and_then(|url| url.splitn(4, '/').nth(3)).unwrap_or_default().to_owned();
    if keys.peek("host").is_some_and(|host| host != "") {
        stage["url"] = format!("mysql://{}/{database}", address(keys, "host")).into();
    }
    keys.tuning("port");
    stage["mode"] = "binlog".into();
    let start = keys.child("start");
    keys.absorb(start);
    stage["tables"] = tables(keys, &database).into();
    stage["start"] = log_start(keys, ["timestamp", "journal-name", "position"]).into();
    let listed = keys.word("cat");
    let kinds =
        Vec::from_iter(KINDS.into_iter().filter(|kind| listed.as_ref().is_none_or(|listed| listed.contains(kind))));
    let is_paved = keys.flag("pavingData") != Some(false);
    let is_split = keys.flag("split") == Some(true);
    if keys.flag("splitUpdate") == Some(true) && !is_split {
        keys.report
            .note("ChunJun passes over splitUpdate, and so does this job: the key that splits an update is `split`");
    }
    if kinds.len() < KINDS.len() && (plugin.needs_rows || kinds.is_empty()) {
        keys.problem("cat", "Weir follows every kind of change: filter by _op in the query");
    } else if kinds.len() < KINDS.len() {
        keys.report.note("for `cat`, an update of a key counts as a delete and an insert");
        draft.transforms.push(json!({ "connector": "sql", "query": format!("SELECT * FROM input WHERE _op IN ('{}')", kinds.join("', '")) }));
    }
    if plugin.needs_rows {
        return finish(plugin, stage);
    }
    // An event has all of its row's columns.
    keys.tuning("column");
    let images = if is_split {
        "split"
    } else if is_paved {
        "prefixed"
    } else {
        "nested"
    };
    Source { stage, has_changes: true, is_unbounded: true, events: Some(images), ..Source::default() }
}

pub fn copying_source(plugin: &mut Plugin) -> Source {
    let keys = &mut plugin.keys;
    keys.tuning("serverId databaseList writeMode");
    let mut stage = log_stage(keys, "host");
    stage["mode"] = "cdc".into();
    stage["tables"] = keys.texts("tableList").into_iter().map(pattern).collect();
    finish(plugin, stage)
}
