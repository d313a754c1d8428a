//! ChunJun's readers of MySQL's log.

use serde_json::{Value, json};

use super::{Plugin, jdbc, stored};
use crate::draft::{Draft, Source};
use crate::keys::Keys;
use crate::types::instant;

const TUNING: &str = "connectionCharset detectingEnable detectingSQL enableTsdb bufferSize transactionSize parallel parallelThreadSize \
                      period offsetLength queryTimeOut connectTimeOut isGTIDMode slaveId schema database";
const KINDS: [&str; 3] = ["insert", "update", "delete"];

/// Where in the log to start, by the keys of these names.
pub fn log_start(keys: &mut Keys, [time, file, offset]: [&str; 3]) -> Option<String> {
    let (time, file, offset) = (keys.positive(time).and_then(instant), keys.text(file), keys.positive(offset));
    time.or(file.map(|file| format!("{file}:{}", offset.unwrap_or(4))))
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
    let (listed, filter) = (keys.texts("table"), keys.names("filter"));
    let full = |table: String| if table.contains('.') { table } else { format!("{database}.{table}") };
    let pattern = |written: String| {
        let plain = written.replace("\\.", ".");
        let is_plain =
            plain.matches('.').count() == 1 && plain.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        if is_plain { plain } else { format!("/{written}/") }
    };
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
    Source { stage, columns, has_changes: true, is_endless: true, ..Source::default() }
}

pub fn source(plugin: &mut Plugin, draft: &mut Draft) -> Source {
    let keys = &mut plugin.keys;
    keys.tuning(TUNING);
    keys.only("timestamp-format.standard", &["sql"]);
    keys.only("timestampFormat", &["sql"]);
    keys.only("ddlSkip", &["true"]);
    let (mut stage, address) = (jdbc::stage(keys, "mysql", true), address(keys, "host"));
    let database = stage["url"].as_str().and_then(|url| url.splitn(4, '/').nth(3)).unwrap_or_default().to_owned();
    (stage["url"], stage["mode"]) = (format!("mysql://{address}/{database}").into(), "binlog".into());
    let start = keys.child("start");
    keys.absorb(start);
    (stage["tables"], stage["start"]) =
        (tables(keys, &database).into(), log_start(keys, ["timestamp", "journal-name", "position"]).into());
    let listed = keys.word("cat");
    let kinds =
        Vec::from_iter(KINDS.into_iter().filter(|kind| listed.as_ref().is_none_or(|listed| listed.contains(kind))));
    let (is_paved, is_split) = (keys.flag("pavingData") != Some(false), keys.flag("split") == Some(true));
    if keys.flag("splitUpdate") == Some(true) && !is_split {
        keys.report
            .note("ChunJun passes over splitUpdate, and so does this job: the key that splits an update is `split`");
    }
    if kinds.len() < KINDS.len() && (plugin.is_queried || kinds.is_empty()) {
        keys.problem("cat", "Weir follows every kind of change: filter by _op in the query");
    } else if kinds.len() < KINDS.len() {
        keys.report.note("for `cat`, an update of a key counts as a delete and an insert");
        draft.transforms.push(json!({ "connector": "sql", "query": format!("SELECT * FROM input WHERE _op IN ('{}')", kinds.join("', '")) }));
    }
    if plugin.is_queried {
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
    Source { stage, has_changes: true, is_endless: true, events: Some(images), ..Source::default() }
}

pub fn copying_source(plugin: &mut Plugin) -> Source {
    let keys = &mut plugin.keys;
    keys.tuning("serverId databaseList writeMode");
    let mut stage = log_stage(keys, "host");
    (stage["mode"], stage["tables"]) = ("cdc".into(), keys.texts("tableList").into());
    finish(plugin, stage)
}
