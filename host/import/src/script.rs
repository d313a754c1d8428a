//! A job as one SQL script, in the manner of Flink and ChunJun.

mod cursor;
mod stages;
mod table;

use std::collections::BTreeMap;

use cursor::Cursor;
use serde_json::{Value, json};
use table::Table;

use crate::draft::{Column, Draft, Source, bridge};
use crate::report::Report;
use crate::sql_text::{Token, divide, spelled, table_places, tokens, with_tables, without_system_time};

const LONGEST_QUERY: usize = 1 << 20;
/// Flink's names for two of the job's keys.
const SETTINGS: [(&str, &str); 2] =
    [("parallelism.default", "parallelism"), ("execution.checkpointing.interval", "checkpoint.interval")];

/// A query over `input`.
#[derive(Clone)]
struct Query {
    /// The table that `input` stands for.
    table: String,
    /// None if it gives all of that table's columns as they are.
    sql: Option<String>,
    has_window: bool,
}

struct Script<'a> {
    report: &'a Report,
    tables: BTreeMap<String, Table>,
    views: BTreeMap<String, Query>,
    sources: Vec<(String, Source)>,
    draft: Draft,
}

impl Script<'_> {
    fn source(&mut self, name: &str) -> &Source {
        let place = self.sources.iter().position(|(own, _)| own == name).unwrap_or_else(|| {
            self.sources.push((name.into(), stages::source(&self.tables[name], self.report, &mut self.draft)));
            self.sources.len() - 1
        });
        &self.sources[place].1
    }

    fn lookup(&mut self, token: &Token, is_temporal: bool) -> Result<(), String> {
        let table = token.name().and_then(|name| self.tables.get(&name));
        let table = table.ok_or_else(|| {
            format!("line {}: a query joins a table that an earlier statement created, and no view", token.line)
        })?;
        self.report.note("a join compares text by its bytes, whatever the collation of the table that it looks up");
        if !is_temporal {
            self.report.note(format!(
                "each row is joined with {} as that is when the row passes, as with FOR SYSTEM_TIME AS OF",
                table.name
            ));
        }
        if !self.draft.lookups.iter().any(|known| known["name"] == table.name) {
            self.draft.lookups.push(named(json!({ "name": table.name }), stages::lookup(table, self.report)));
        }
        Ok(())
    }

    fn query(&mut self, cursor: &Cursor) -> Result<Query, String> {
        let tokens = &without_system_time(cursor.rest())[..];
        let (joined, read): (Vec<_>, Vec<_>) =
            table_places(tokens).into_iter().partition(|place| tokens[place - 1].is("join"));
        for name in joined.iter().map(|place| &tokens[*place]) {
            self.lookup(name, tokens.len() < cursor.rest().len())?;
        }
        let named = Vec::from_iter(read.iter().filter_map(|place| tokens[*place].name()));
        let known = Vec::from_iter(
            named.iter().filter(|name| self.tables.contains_key(*name) || self.views.contains_key(*name)),
        );
        let [name] = known[..] else {
            return Err(cursor.fault("a query must read one table or view that an earlier statement created"));
        };
        if joined.iter().any(|place| tokens[*place].name().as_ref() == Some(name)) {
            return Err(cursor.fault("a query can't join the table that it reads"));
        }
        let inner = self.views.get(name).cloned().unwrap_or_else(|| Query {
            table: name.clone(),
            sql: self.source(name).selection(),
            has_window: false,
        });
        let is_all = matches!(tokens, [select, star, _, _, alias @ ..] if select.is("select") && star.is("*") && alias.len() < 2);
        let from = inner.sql.as_ref().map_or("input".to_owned(), |sql| format!("({sql})"));
        let sql = if is_all {
            inner.sql
        } else {
            Some(self.report.fill(&with_tables(tokens, |own| (own == name).then(|| from.clone()))))
        };
        if sql.as_ref().is_some_and(|sql| sql.len() > LONGEST_QUERY) {
            return Err(cursor.fault("the query is longer than 1 MiB"));
        }
        Ok(Query {
            table: inner.table,
            sql,
            has_window: inner.has_window || tokens.iter().any(|token| token.is("tumble")),
        })
    }

    fn insert(&mut self, mut cursor: Cursor) -> Result<(), String> {
        let name = cursor.name()?;
        let mut target = self
            .tables
            .get(&name)
            .cloned()
            .ok_or_else(|| cursor.fault(&format!("no table {name} has been created")))?;
        if !cursor.rest().get(1).is_some_and(|token| token.is("select"))
            && let Some(list) = cursor.parenthesised()
        {
            let find = |item: &[Token]| {
                target
                    .columns
                    .iter()
                    .find(|column| item.len() == 1 && item[0].name().as_ref() == Some(&column.name))
                    .cloned()
            };
            target.columns = divide(list, ",")
                .into_iter()
                .map(find)
                .collect::<Option<Vec<Column>>>()
                .ok_or_else(|| cursor.fault(&format!("it lists a column that {name} does not have")))?;
        }
        let (query, report) = (self.query(&cursor)?, self.report);
        let lateness = self.tables[&query.table].lateness.clone();
        let source = self.source(&query.table);
        let sink = stages::sink(&target, source, report);
        let keeps_columns = query.sql == source.selection();
        let is_by_clock = query.sql.as_ref().is_some_and(|sql| stages::is_windowed_by_clock(sql, source));
        let (mut input, mut stage) = (query.table, sink.stage.clone());
        if let Some(mut transform) = bridge(source, query.sql, keeps_columns, &sink, report) {
            if query.has_window && !is_by_clock {
                // Flink drops late rows.
                (transform["lateness"], transform["late_rows"]) = (lateness.into(), "drop".into());
            }
            let own_name = format!("{name}-{}", self.draft.transforms.len() + 1);
            self.draft.transforms.push(named(json!({ "name": own_name, "input": input }), transform));
            input = own_name;
        }
        stage = named(json!({ "input": input }), stage);
        self.draft.sinks.push(stage);
        Ok(())
    }

    fn set(&mut self, mut cursor: Cursor) -> Result<(), String> {
        let (key, value) = cursor.assignment()?;
        let key = SETTINGS.iter().find(|(theirs, _)| *theirs == key).map_or(key.as_str(), |(_, own)| own);
        let mut settings = Value::Object(std::mem::take(&mut self.draft.settings));
        let placed = stages::place(&mut settings, key, value.into());
        self.draft.settings = settings.as_object().cloned().unwrap_or_default();
        placed.ok_or_else(|| cursor.fault(&format!("{key} does not fit an earlier setting")))
    }

    fn statement(&mut self, tokens: &[Token]) -> Result<(), String> {
        let mut cursor = Cursor::new(tokens);
        // All INSERTs run as one job, with or without these.
        if cursor.skip("execute statement set begin") | cursor.skip("begin statement set") | cursor.skip("end")
            && cursor.rest().is_empty()
        {
            return Ok(());
        } else if cursor.skip("insert into") {
            return self.insert(cursor);
        } else if cursor.skip("set") {
            return self.set(cursor);
        }
        let creates = cursor.skip("create temporary") || cursor.skip("create");
        let is_view = creates && cursor.skip("view");
        if !(is_view || (creates && cursor.skip("table"))) {
            let start = spelled(&tokens[..tokens.iter().take(2).take_while(|token| token.name().is_some()).count()]);
            return Err(cursor
                .fault(&format!("Weir runs CREATE TABLE, CREATE VIEW, INSERT INTO and SET, and not this: {start}")));
        }
        cursor.skip("if not exists");
        let name = cursor.name()?;
        if self.tables.contains_key(&name) || self.views.contains_key(&name) {
            return Err(cursor.fault(&format!("{name} is created twice")));
        } else if is_view {
            cursor.expect("as")?;
            let query = self.query(&cursor)?;
            self.views.insert(name, query);
        } else {
            self.tables.insert(name.clone(), Table::parse(name, cursor)?);
        }
        Ok(())
    }
}

fn named(mut head: Value, stage: Value) -> Value {
    stage.as_object().into_iter().flatten().for_each(|(name, value)| head[name] = value.clone());
    head
}

pub fn translate(text: &str, report: &Report) -> Result<Draft, String> {
    let mut script = Script {
        report,
        tables: BTreeMap::new(),
        views: BTreeMap::new(),
        sources: Vec::new(),
        draft: Draft::default(),
    };
    divide(&tokens(text)?, ";").into_iter().try_for_each(|statement| script.statement(statement))?;
    let Script { mut draft, sources, .. } = script;
    if draft.sinks.is_empty() {
        return Err("the script has no INSERT INTO".into());
    } else if !draft.settings.contains_key("repeat") {
        draft.repeat_unless(sources.iter().any(|(_, source)| source.is_endless));
    }
    draft.sources = sources.into_iter().map(|(name, source)| named(json!({ "name": name }), source.stage)).collect();
    draft.simplify_names();
    Ok(draft)
}
