//! A script's table as a stage: of one of Weir's connectors, of ChunJun's or of Flink's.

use serde_json::{Value, json};

use super::table::Table;
use crate::Dialect;
use crate::draft::{Column, Draft, Sink, Source, declared};
use crate::keys::{Keys, listed, place};
use crate::plugins::Plugin;
use crate::report::Report;
use crate::sql_text::{identifier, tokens};
use crate::types::duration;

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

/// The plugin's system for one of Flink's own connectors. Weir's of the same names all have a `url`.
fn flink_system(table: &Table, connector: &str) -> Option<&'static str> {
    let url = table.options.get("url").and_then(Value::as_str);
    Some(match (connector, url) {
        ("jdbc", Some(url)) if url.starts_with("jdbc:postgres") => "postgresql",
        ("jdbc", _) => "mysql",
        ("mysql-cdc", _) => "mysql-cdc",
        ("upsert-kafka", _) => "upsert-kafka",
        ("kafka", None) => "kafka",
        ("hudi", None) => "hudi",
        ("iceberg", None) => "iceberg",
        ("datagen" | "blackhole", _) => "stream",
        ("print", _) if ["print-identifier", "standard-error"].iter().any(|key| table.options.contains_key(*key)) => {
            "stream"
        }
        _ => return None,
    })
}

fn plugin<'a>(table: &Table, report: &'a Report) -> Option<Plugin<'a>> {
    let connector = table.options.get("connector")?.as_str()?;
    let of_flink = flink_system(table, connector);
    let system = connector.strip_suffix("-x").or(of_flink)?;
    let mut keys = Keys::new(report, format!("{}: ", table.name), table.options.clone().into());
    keys.take("connector");
    let implied = match connector {
        "blackhole" => json!({ "print": false }),
        "hudi" => json!({ "partition": table.partitions }),
        "iceberg" => json!({ "partition": table.partitions, "catalog-table": table.name }),
        _ => json!({ "PARTITIONED BY": table.partitions }),
    };
    keys.absorb(Keys::new(report, String::new(), implied));
    if !system.ends_with("kafka") && system != "mysql-cdc" {
        keys.alias(&DATABASE_OPTIONS);
    }
    let declared = Some(table.columns.clone());
    let key = table.key.clone();
    Some(Plugin { declared, key, is_flink: of_flink.is_some(), ..Plugin::new(Dialect::Sql, system, keys) })
}

pub fn is_own(table: &Table) -> bool {
    let connector = table.options.get("connector").and_then(Value::as_str).unwrap_or_default();
    !connector.ends_with("-x") && flink_system(table, connector).is_none()
}

/// MySQL has no booleans, so Flink makes them of numbers.
pub fn cast_booleans(table: &Table, source: &mut Source) {
    let is_mysql = source.stage["connector"] == "mysql" && !is_own(table);
    if is_mysql {
        for (column, declared) in source.columns.iter_mut().zip(&table.columns) {
            if declared.kind.as_deref() == Some("boolean") && column.value.is_none() {
                column.value = Some(format!("CAST({} AS BOOLEAN)", identifier(&column.name)));
            }
        }
    }
}

/// Its options are the stage's keys. The host judges them, and fills their variables.
fn own_stage(table: &Table, report: &Report) -> Value {
    let mut stage = json!({});
    for (key, value) in &table.options {
        if place(&mut stage, key, listed(value.clone())).is_none() {
            report.problem(format!("{}: '{key}' does not fit an earlier option", table.name));
        }
    }
    if !table.partitions.is_empty() {
        stage["partition_by"] = table.partitions.clone().into();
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
    let mut stage = own_stage(table, report);
    let columns = table.columns.clone();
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
    Source { has_changes: follows, is_unbounded: true, stage, columns, has_more, ..Source::default() }
}

/// A table that a query joins.
pub fn lookup(table: &Table, report: &Report) -> Value {
    let mut table = table.clone();
    let (own, others) = std::mem::take(&mut table.options).into_iter().partition(|(key, _)| key.starts_with("lookup."));
    table.options = others;
    let mut keys = Keys::new(report, format!("{}: ", table.name), Value::Object(own));
    keys.alias(&[("lookup.partial-cache.expire-after-write", "lookup.cache.ttl")]);
    let period = keys.text("lookup.cache-period");
    let ttl = keys.text("lookup.cache.ttl");
    // Flink caches nothing unless it is told to.
    let usual = table.options.get("connector").is_some_and(|own| own == "jdbc").then_some("0");
    let all = period.as_deref().or(Some("1h"));
    let some = ttl.as_deref();
    let ttl =
        keys.choice("lookup.cache-type", &[("none", Some("0")), ("lru", some), ("all", all)]).unwrap_or(some.or(usual));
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
        stage["cache"] = json!({ "ttl": duration(ttl) });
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
    let mut stage = own_stage(table, report);
    let columns = table.columns.clone();
    let is_database = ["mysql", "postgres"].iter().any(|name| stage["connector"] == *name);
    let is_lake = ["hudi", "iceberg"].iter().any(|name| stage["connector"] == *name);
    if is_database && stage["table"].is_null() {
        stage["table"] = format!("`{}`", table.name.replace('`', "``")).into();
    }
    // These sinks have no option for a table's name. Without columns, a script may stand for many tables.
    let takes_name = is_lake
        || (["files", "s3", "hdfs"].iter().any(|name| stage["connector"] == *name) && stage["folder"].is_null());
    let own_name =
        (!columns.is_empty() || !source.columns.is_empty()).then(|| format!("`{}`", table.name.replace('`', "``")));
    let own_name = if !report.is_begun_in_utc { own_name } else { None };
    let name = takes_name.then(|| stage["table"].take().as_str().map(String::from).or(own_name)).flatten();
    Sink { stage, columns, key: table.key.clone(), table: name }
}

/// Whether the query's window is over the time of processing.
pub fn is_windowed_by_clock(sql: &str, source: &Source) -> bool {
    let tokens = tokens(sql).unwrap_or_default();
    let is_clock = |name: &str| {
        let is_computed = |column: &Column| {
            column.name.eq_ignore_ascii_case(name)
                && column.value.as_ref().is_some_and(|value| value.to_lowercase().contains("proctime"))
        };
        name.eq_ignore_ascii_case("proctime") || source.columns.iter().any(is_computed)
    };
    let time =
        tokens.iter().skip_while(|token| !token.is("tumble") && !token.is("hop")).take_while(|token| !token.is(","));
    time.filter_map(|token| token.name()).any(|name| is_clock(&name))
}
