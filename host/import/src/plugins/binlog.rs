//! ChunJun's readers of MySQL's log.

use serde_json::{Value, json};

use super::{Plugin, jdbc, stored};
use crate::Dialect;
use crate::draft::Source;
use crate::keys::Keys;
use crate::types::instant;

const TUNING: &str = "connectionCharset detectingEnable detectingSQL enableTsdb bufferSize transactionSize parallel parallelThreadSize \
                      period offsetLength queryTimeOut connectTimeOut isGTIDMode slaveId";

/// Where in the log to start, by the keys of these names.
pub fn log_start(keys: &mut Keys, [time, file, offset]: [&str; 3]) -> Option<String> {
    let (time, file, offset) = (keys.positive(time).and_then(instant), keys.text(file), keys.positive(offset));
    time.or(file.map(|file| format!("{file}:{}", offset.unwrap_or(4))))
}

fn address(keys: &mut Keys) -> String {
    format!("{}:{}", keys.need("host"), keys.text("port").as_deref().unwrap_or("3306"))
}

fn finish(plugin: &mut Plugin, mut stage: Value) -> Source {
    let columns = plugin.columns(false);
    stage["columns"] =
        Some(Vec::from_iter(stored(&columns).map(|column| column.name.clone()))).filter(|all| !all.is_empty()).into();
    Source { stage, columns, has_changes: true, is_endless: true, ..Source::default() }
}

pub fn source(plugin: &mut Plugin) -> Source {
    if plugin.dialect != Dialect::Sql {
        plugin.keys.report.problem("Weir has no format for the events of binlogreader, with their before_ and after_ fields: use binlog-x in a script");
        plugin.keys.abandon();
        return Source::default();
    }
    let keys = &mut plugin.keys;
    keys.tuning(TUNING);
    keys.only("timestamp-format.standard", &["sql"]);
    let (mut stage, address) = (jdbc::stage(keys, "mysql", true), address(keys));
    let database = stage["url"].as_str().and_then(|url| url.splitn(4, '/').nth(3)).unwrap_or_default();
    (stage["url"], stage["mode"]) = (format!("mysql://{address}/{database}").into(), "binlog".into());
    (stage["tables"], stage["start"]) =
        (json!([keys.need("table")]), log_start(keys, ["timestamp", "journal-name", "position"]).into());
    let kinds = keys.word("cat");
    if kinds.is_some_and(|kinds| !["insert", "update", "delete"].iter().all(|kind| kinds.contains(kind))) {
        keys.problem("cat", "Weir follows every kind of change: filter by _op in the query");
    }
    finish(plugin, stage)
}

pub fn copying_source(plugin: &mut Plugin) -> Source {
    let keys = &mut plugin.keys;
    keys.tuning("serverId databaseList writeMode");
    let address = address(keys);
    let mut stage = jdbc::mysql_stage(keys, &address);
    (stage["mode"], stage["tables"]) = ("cdc".into(), keys.texts("tableList").into());
    finish(plugin, stage)
}
