//! The job that is being put together, and how a source's columns reach a sink's.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::report::Report;
use crate::sql_text::identifier;

#[derive(Clone, Default)]
pub struct Column {
    pub name: String,
    /// Weir's name for its type.
    pub kind: Option<String>,
    /// The SQL that computes it, unless the source has it under its name.
    pub value: Option<String>,
}

impl Column {
    pub fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

/// As the option `columns` takes them.
pub fn declared<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Value {
    // The last colon comes before a type, so a name with one needs the long form.
    let plain = |column: &Column| match &column.kind {
        Some(kind) => json!(format!("{}:{kind}", column.name)),
        None if column.name.contains(':') => json!({ "name": column.name }),
        None => json!(column.name),
    };
    let all = Vec::from_iter(columns.into_iter().map(plain));
    if all.is_empty() { Value::Null } else { all.into() }
}

#[derive(Default)]
pub struct Source {
    pub stage: Value,
    /// In the order in which the old tool gives them. Empty if the job does not say.
    pub columns: Vec<Column>,
    /// The stage gives other columns too.
    pub has_more: bool,
    pub has_changes: bool,
    pub is_unbounded: bool,
    /// The stage may give several tables, which the job takes as one.
    pub is_merged: bool,
    /// Its changes are to be written as ChunJun's events, with these `images`.
    pub events: Option<&'static str>,
}

impl Source {
    /// The query that makes its columns of the stage's, unless they are the same.
    pub fn selection(&self) -> Option<String> {
        let item = |column: &Column| match (&column.value, identifier(&column.name)) {
            (Some(value), name) if *value != name => format!("{value} AS {name}"),
            (_, name) => name,
        };
        let differs = self.has_more || self.columns.iter().any(|column| column.value.is_some());
        differs.then(|| format!("SELECT {} FROM input", Vec::from_iter(self.columns.iter().map(item)).join(", ")))
    }
}

#[derive(Default)]
pub struct Sink {
    pub stage: Value,
    /// What the rows' columns become, by position. A type is one to convert to. Empty if they stay as they are.
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// The name that the rows' table must have, where the stage has no option for it.
    pub table: Option<String>,
}

#[derive(Default)]
pub struct Draft {
    pub settings: Map<String, Value>,
    pub sources: Vec<Value>,
    pub lookups: Vec<Value>,
    pub transforms: Vec<Value>,
    pub routes: Vec<Value>,
    pub sinks: Vec<Value>,
    /// Its first source is given in Weir's own keys, so each server keeps its zone.
    pub is_own: bool,
}

/// Puts the members of `over` in the place of those of `base`, at any depth.
pub fn overlay(base: &mut Value, over: Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(name, value)| overlay(base.entry(name).or_insert(Value::Null), value))
        }
        (base, over) => *base = over,
    }
}

fn holds_text(value: &Value, text: &str) -> bool {
    value == text || value.as_object().is_some_and(|members| members.values().any(|member| holds_text(member, text)))
}

/// The transform that a sink needs, if any. `query` reads `input`, and `keeps_columns` if its result has the source's.
pub fn bridge(
    source: &Source,
    query: Option<String>,
    keeps_columns: bool,
    sink: &Sink,
    report: &Report,
) -> Option<Value> {
    let given = source.columns.len();
    let taken = sink.columns.len();
    if keeps_columns && given > 0 && taken > 0 && given != taken {
        report.problem(format!("columns are paired by position, but {given} are read and {taken} are written"));
    }
    let is_same = |(from, to): (&Column, &Column)| from.name == to.name && (to.kind.is_none() || from.kind == to.kind);
    let fits = keeps_columns && given == taken && source.columns.iter().zip(&sink.columns).all(is_same);
    let columns = if fits { Value::Null } else { declared(&sink.columns) };
    let key = (!sink.key.is_empty()).then_some(&sink.key);
    (query.is_some() || !columns.is_null() || key.is_some() || sink.table.is_some()).then(|| {
        json!({ "connector": "sql", "query": query.as_deref().unwrap_or("SELECT * FROM input"), "columns": columns, "key": key, "table": sink.table })
    })
}

impl Draft {
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.settings.insert(name.into(), value.into());
    }

    /// The old tools keep nothing of a run that has ended, and schedulers count on that.
    pub fn repeat_unless(&mut self, is_unbounded: bool) {
        self.set("repeat", (!is_unbounded).then_some(true));
    }

    /// A single line of stages needs no names.
    pub fn simplify_names(&mut self) {
        let is_line = self.sinks.len() == 1 && self.sources.len() == 1;
        let stages = self.sources.iter_mut().chain(&mut self.transforms).chain(&mut self.sinks);
        stages.filter(|_| is_line).for_each(|stage| (stage["name"], stage["input"]) = (Value::Null, Value::Null));
    }

    /// Sets the job's keys as the user gives them in Weir's own words.
    pub fn overlay(&mut self, own: Value) {
        for (name, value) in own.as_object().cloned().unwrap_or_default() {
            overlay(self.settings.entry(name).or_insert(Value::Null), value);
        }
    }

    /// Those of the parameters that tell runs apart, which credentials don't. Only a job that ends has any.
    pub fn identity(&self, mut parameters: BTreeMap<String, String>) -> Option<String> {
        let stages = self.sources.iter().chain(&self.lookups).chain(&self.sinks);
        let credentials =
            Vec::from_iter(stages.flat_map(|stage| ["client", "secrets", "endpoints"].map(|name| &stage[name])));
        parameters.retain(|_, value| {
            !value.to_lowercase().contains("password=") && !credentials.iter().any(|own| holds_text(own, value))
        });
        (self.settings.get("repeat")? == true && !parameters.is_empty()).then(|| json!(parameters).to_string())
    }

    pub fn finish(mut self, report: &Report) -> Map<String, Value> {
        let has_server = self
            .sources
            .first()
            .is_some_and(|first| ["mysql", "postgres"].iter().any(|name| first["connector"] == *name));
        let zone = report.zone().or((has_server && !self.is_own).then(|| "source".into()));
        self.settings.entry("time_zone").or_insert(zone.into());
        if report.passes_errors.get() {
            report.note("the job passes over bad rows, so Weir sets any number of them aside as rejected rows");
            self.overlay(json!({ "errors": { "max_ratio": 1 } }));
        }
        let one_or_many =
            |mut stages: Vec<Value>| if stages.len() < 2 { stages.pop().into() } else { Value::from(stages) };
        let routes = (!self.routes.is_empty()).then_some(self.routes);
        let stages = [self.sources, self.transforms, self.sinks];
        let [sources, transforms, sinks] = stages.map(one_or_many);
        let lookups = (!self.lookups.is_empty()).then_some(self.lookups).into();
        let stages = [
            ("source", sources),
            ("lookup", lookups),
            ("transform", transforms),
            ("route", routes.into()),
            ("sink", sinks),
        ];
        stages.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(self.settings).collect()
    }
}
