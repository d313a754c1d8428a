//! The readers and writers of MySQL and PostgreSQL.

use serde_json::{Value, json};

use super::{Plugin, jdbc, stored};
use crate::Dialect;
use crate::draft::{Column, Sink, Source};
use crate::sql_text::{is_plain_name, tokens};

const TUNING: &str = "splitPk splitStrategy splitFactor fetchSize queryTimeOut connectTimeOut requestAccumulatorInterval orderByColumn \
                      isOrderBy isAutoCommit fullColumn semantic scan.parallelism scan.default-fetch-size scan.restore.* \
                      scan.increment.column-type sink.buffer-flush.* sink.parallelism sink.max-retries sink.connection-timeout \
                      lookup.* vertx.* druid.*";

fn connect(plugin: &mut Plugin, is_source: bool) -> (Value, Vec<String>) {
    let (is_datax, keys) = (plugin.is_datax(), &mut plugin.keys);
    let mut connections = keys.children("connection");
    if connections.len() > 1 {
        keys.problem(
            "connection",
            "Weir takes one connection from a job of this kind: write a job with several stages",
        );
        connections[1..].iter_mut().for_each(|other| other.abandon());
    }
    connections.into_iter().take(1).for_each(|first| keys.absorb(first));
    keys.tuning(TUNING);
    let (stage, schema, mut tables) =
        (jdbc::stage(keys, &plugin.system, is_source), keys.text("schema"), keys.texts("table"));
    if tables.len() > 1 && !is_datax {
        keys.report.note("ChunJun uses only the first of a connection's tables, and so does this job");
        tables.truncate(1);
    }
    let full = |table: String| {
        schema.iter().filter(|_| !table.contains('.')).map(|schema| format!("{schema}.")).collect::<String>() + &table
    };
    (stage, tables.into_iter().map(|table| full(table.replace('"', "`"))).collect())
}

/// DataX puts a column into its SQL as it is written, so that may be a quoted name or any expression.
fn bare_name(written: &str) -> Option<String> {
    match tokens(written).ok()?[..] {
        [only] if !only.is("null") && !only.is("true") && !only.is("false") => only.name(),
        _ => None,
    }
}

/// The condition that keeps the rows past `startLocation`.
fn increment(plugin: &mut Plugin, stage: &mut Value, columns: &[Column]) -> Option<String> {
    let keys = &mut plugin.keys;
    let interval = keys.positive("pollingInterval");
    let polls = keys.flag("polling").unwrap_or(plugin.dialect == Dialect::Sql && interval.is_some());
    let (start, includes_start) =
        (keys.parsed::<i128>("startLocation", "one whole number"), keys.flag("useMaxFunc") == Some(true));
    let named = keys.text("increColumn")?;
    let column = named
        .parse()
        .map_or_else(|_| columns.iter().find(|column| column.name == named), |index: usize| columns.get(index));
    let name = column.map_or(named, |column| column.name.clone());
    if polls {
        (stage["mode"], stage["cursor"]) = ("incremental".into(), name.as_str().into());
        stage["poll_interval"] = format!("{}ms", interval.unwrap_or(5000)).into();
    }
    let is_number = column.and_then(|column| column.kind.as_ref()).is_some_and(|kind| kind.starts_with("int"));
    if start.is_some() && !(is_number && is_plain_name(&name)) {
        keys.problem(
            "startLocation",
            "Weir takes it only for a column that is declared as an integer: put the condition in `where`",
        );
    }
    start.map(|start| format!("{name} {} {start}", if includes_start { ">=" } else { ">" }))
}

pub fn source(plugin: &mut Plugin) -> Source {
    let (mut stage, tables) = connect(plugin, true);
    let mut columns = plugin.columns_with(false, |keys, _, _| keys.tuning("index"));
    let start = increment(plugin, &mut stage, &columns);
    columns.iter_mut().for_each(|column| column.kind = None);
    let (is_datax, keys) = (plugin.is_datax(), &mut plugin.keys);
    let (condition, queries) = (keys.text("where"), keys.texts(if is_datax { "querySql" } else { "customSql" }));
    if condition.is_some() || !queries.is_empty() {
        keys.report.note(jdbc::ZONE_NOTE);
    }
    let condition = match (condition, start) {
        (Some(own), Some(start)) => Some(format!("({own}) AND {start}")),
        (own, start) => own.or(start),
    };
    let names: Option<Vec<_>> = stored(&columns)
        .map(|column| if is_datax { bare_name(&column.name) } else { Some(column.name.clone()) })
        .collect();
    let filtered =
        |select: String| condition.iter().fold(select, |select, condition| format!("{select} WHERE {condition}"));
    let joined = |selects: Vec<String>| {
        if selects.len() == 1 { selects.concat() } else { format!("({})", selects.join(") UNION ALL (")) }
    };
    match (&tables[..], names) {
        _ if !queries.is_empty() => {
            stage["query"] =
                joined(queries.iter().map(|query| query.trim().trim_end_matches(';').to_owned()).collect()).into();
            if is_datax {
                columns.clear();
            } else {
                (stage["where"], stage["columns"]) =
                    (condition.into(), stored(&columns).map(|column| column.name.clone()).collect());
            }
        }
        ([], _) => keys.problem("table", "it is missing"),
        ([table], Some(names)) => {
            (stage["tables"], stage["where"]) = (json!([table]), condition.into());
            columns
                .iter_mut()
                .filter(|column| column.value.is_none())
                .zip(&names)
                .for_each(|(column, name)| column.name.clone_from(name));
            stage["columns"] = (!names.is_empty()).then_some(names).into();
        }
        _ => {
            let mut items = Vec::new();
            for (index, column) in columns.iter_mut().enumerate() {
                let (name, made_up) = (bare_name(&column.name), format!("column_{}", index + 1));
                items.push(if name.is_some() { column.name.clone() } else { format!("{} AS {made_up}", column.name) });
                column.name = name.unwrap_or(made_up);
            }
            let items = if items.is_empty() { "*".to_owned() } else { items.join(", ") };
            let quoted =
                |table: &String| if plugin.system == "mysql" { table.clone() } else { table.replace('`', "\"") };
            stage["query"] =
                joined(tables.iter().map(|table| filtered(format!("SELECT {items} FROM {}", quoted(table)))).collect())
                    .into();
        }
    }
    Source { is_endless: !stage["poll_interval"].is_null(), stage, columns, ..Source::default() }
}

pub fn sink(plugin: &mut Plugin, source: &Source) -> Sink {
    let (mut stage, tables) = connect(plugin, false);
    let (mut columns, is_datax) = (plugin.sink_columns(false), plugin.is_datax());
    let keys = &mut plugin.keys;
    columns
        .iter_mut()
        .filter(|_| is_datax)
        .for_each(|column| column.name = bare_name(&column.name).unwrap_or(column.name.clone()));
    if columns.is_empty() {
        keys.report.note("the writer lists no columns, so they are paired by name and not by position. One that the target lacks stops the job");
    }
    if tables.len() != 1 {
        keys.problem("table", "it must name one table");
    }
    keys.alias(&[("mode", "writeMode"), ("updateKey", "uniqueKey")]);
    let has_key = !plugin.key.is_empty();
    let write = keys.choice("writeMode", &[("insert", "insert"), ("replace", "replace"), ("update", "upsert")]);
    let write = write.unwrap_or(if has_key { "upsert" } else { "insert" });
    // Without it, ChunJun keeps a stored value when NULL arrives.
    stage["keep_on_null"] =
        (keys.flag("allReplace") != Some(true) && !is_datax && write == "upsert").then_some(true).into();
    // The target's own unique keys decide, as they do in MySQL.
    if plugin.system == "mysql" {
        keys.tuning("uniqueKey");
    }
    keys.only("emptyAsNull", &["false"]);
    let table = tables.concat();
    (stage["table"], stage["write"]) =
        (table.as_str().into(), if source.has_changes && write == "insert" { "upsert" } else { write }.into());
    (stage["existing"], stage["schema_changes"]) = ("append".into(), "fail".into());
    for (own, theirs) in [("before_sql", "preSql"), ("after_sql", "postSql")] {
        let statements =
            keys.texts(theirs).into_iter().map(|sql| if is_datax { sql.replace("@table", &table) } else { sql });
        stage[own] = Some(Vec::from_iter(statements)).filter(|all| !all.is_empty()).into();
    }
    Sink { stage, columns, key: std::mem::take(&mut plugin.key), ..Sink::default() }
}
