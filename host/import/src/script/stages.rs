//! A script's table as a stage: of one of Weir's connectors, or of ChunJun's.

use serde_json::{Value, json};

use super::table::Table;
use crate::Dialect;
use crate::draft::{Column, Draft, Sink, Source, declared};
use crate::keys::Keys;
use crate::plugins::Plugin;
use crate::report::Report;
use crate::sql_text::tokens;

/// The JSON keys for the options of mysql-x and postgresql-x.
const DATABASE_OPTIONS: [(&str, &str); 18] = [
    ("url", "jdbcUrl"),
    ("table-name", "table"),
    ("scan.where", "where"),
    ("scan.custom-sql", "customSql"),
    ("scan.order-by.column", "orderByColumn"),
    ("scan.partition.column", "splitPk"),
    ("scan.partition.strategy", "splitStrategy"),
    ("scan.increment.column", "increColumn"),
    ("scan.start-location", "startLocation"),
    ("scan.polling-interval", "pollingInterval"),
    ("scan.fetch-size", "fetchSize"),
    ("scan.query-timeout", "queryTimeOut"),
    ("scan.connection-timeout", "connectTimeOut"),
    ("sink.all-replace", "allReplace"),
    ("sink.semantic", "semantic"),
    ("sink.pre-sql", "preSql"),
    ("sink.post-sql", "postSql"),
    ("sink.buffer-flush.max-rows", "batchSize"),
];

/// Sets a key such as client.password. None if a part of it already holds something else.
pub fn place(mut table: &mut Value, key: &str, value: Value) -> Option<()> {
    // A client's own settings have dots in their names.
    for part in key.splitn(if key.starts_with("client.") { 2 } else { 4 }, '.') {
        table = (table.is_object() || table.is_null()).then(|| &mut table[part])?;
    }
    *table = value;
    Some(())
}

fn plugin<'a>(table: &Table, report: &'a Report) -> Option<Plugin<'a>> {
    let system = table.options.get("connector")?.as_str()?.strip_suffix("-x")?.to_owned();
    let mut keys = Keys::new(report, format!("{}: ", table.name), table.options.clone().into());
    keys.take("connector");
    if !system.ends_with("kafka") {
        keys.alias(&DATABASE_OPTIONS);
    }
    Some(Plugin {
        dialect: Dialect::Sql,
        system,
        keys,
        declared: Some(table.columns.clone()),
        key: table.key.clone(),
        channels: 1,
        is_queried: true,
    })
}

/// Its options are the stage's keys. The host judges them, and fills their variables.
fn own_stage(table: &Table, report: &Report) -> Value {
    let mut stage = json!({});
    for (key, value) in &table.options {
        let listed =
            value.as_str().filter(|text| text.starts_with(['[', '{'])).and_then(|text| json5::from_str(text).ok());
        if place(&mut stage, key, listed.unwrap_or(value.clone())).is_none() {
            report.problem(format!("{}: '{key}' does not fit an earlier option", table.name));
        }
    }
    if stage["connector"].is_null() {
        report.problem(format!("{}: it needs a 'connector'", table.name));
    }
    stage
}

pub fn source(table: &Table, report: &Report, draft: &mut Draft) -> Source {
    table.unreadable.iter().for_each(|problem| report.problem(problem));
    if let Some(plugin) = plugin(table, report) {
        return plugin.source(draft);
    }
    let (mut stage, columns) = (own_stage(table, report), table.columns.clone());
    let connector = stage["connector"].as_str().unwrap_or_default().to_owned();
    let is_added = |column: &Column| stage["raw_column"] == column.name;
    let stored = Vec::from_iter(columns.iter().filter(|column| column.value.is_none() && !is_added(column)).cloned());
    let is_last = columns.iter().rev().skip(1).all(|column| !is_added(column));
    let has_all_added = stage["metadata"].is_null() && (stage["raw_column"].is_null() || columns.iter().any(is_added));
    let mut has_more = !(columns.is_empty() || (is_last && has_all_added));
    match connector.as_str() {
        _ if columns.is_empty() => {}
        "kafka" | "pulsar" | "files" | "s3" | "hdfs" | "generate" => stage["columns"] = declared(&stored),
        "mysql" | "postgres" => stage["columns"] = stored.into_iter().map(|column| column.name).collect(),
        _ => has_more = true,
    }
    let follows = ["cdc", "binlog"].iter().any(|mode| stage["mode"] == *mode);
    // Weir's own connectors keep their rule that a complete job copies only what is new.
    Source { has_changes: follows, is_endless: true, stage, columns, has_more, events: None }
}

/// A table that a query joins.
pub fn lookup(table: &Table, report: &Report) -> Value {
    let mut table = table.clone();
    let (own, others) = std::mem::take(&mut table.options).into_iter().partition(|(key, _)| key.starts_with("lookup."));
    table.options = others;
    let mut keys = Keys::new(report, format!("{}: ", table.name), Value::Object(own));
    let (period, ttl) = (keys.positive("lookup.cache-period"), keys.positive("lookup.cache.ttl"));
    let ttl = keys
        .choice("lookup.cache-type", &[("none", Some(0)), ("lru", ttl), ("all", period.or(Some(3_600_000)))])
        .unwrap_or(ttl);
    keys.tuning("lookup.*");
    let Source { mut stage, columns, has_changes, .. } = source(&table, report, &mut Draft::default());
    if has_changes || ["kafka", "pulsar"].iter().any(|queue| stage["connector"] == *queue) {
        report.problem(format!("{}: Weir joins a table that it can look up, and no stream", table.name));
    } else if columns.iter().any(|column| column.value.is_some()) {
        report.problem(format!(
            "{}: a joined table can't have computed columns, or fields that are read by position",
            table.name
        ));
    } else if let Some(ttl) = ttl {
        stage["cache"] = json!({ "ttl": format!("{ttl}ms") });
    }
    stage
}

pub fn sink(table: &Table, source: &Source, report: &Report) -> Sink {
    if table.columns.iter().any(|column| column.value.is_some()) {
        report.problem(format!("{}: Weir can't write to a table with computed columns or metadata", table.name));
    }
    if let Some(plugin) = plugin(table, report) {
        return plugin.sink(source);
    }
    let (mut stage, columns) = (own_stage(table, report), table.columns.clone());
    let is_database = ["mysql", "postgres"].iter().any(|name| stage["connector"] == *name);
    let is_lake = ["hudi", "iceberg"].iter().any(|name| stage["connector"] == *name);
    if is_database && stage["table"].is_null() {
        stage["table"] = format!("`{}`", table.name.replace('`', "``")).into();
    }
    // A lake's sink has no option for a table's name.
    let name = is_lake.then(|| stage["table"].take().as_str().map(String::from)).flatten();
    Sink { stage, columns, key: table.key.clone(), table: name, date_pattern: None }
}

/// Whether the query's TUMBLE is over the time of processing.
pub fn is_windowed_by_clock(sql: &str, source: &Source) -> bool {
    let tokens = tokens(sql).unwrap_or_default();
    let is_clock = |name: &str| {
        let is_computed = |column: &Column| {
            column.name.eq_ignore_ascii_case(name)
                && column.value.as_ref().is_some_and(|value| value.to_lowercase().contains("proctime"))
        };
        name.eq_ignore_ascii_case("proctime") || source.columns.iter().any(is_computed)
    };
    let time = tokens.iter().skip_while(|token| !token.is("tumble")).take_while(|token| !token.is(","));
    time.filter_map(|token| token.name()).any(|name| is_clock(&name))
}
