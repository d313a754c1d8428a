//! One object of a foreign job. Each key that nothing has taken by the time it is dropped is a problem.

use std::fmt::Display;

use serde_json::{Map, Value};

use crate::report::Report;

struct Member {
    written: String,
    /// The name by which it is asked for.
    loose: String,
    value: Value,
    is_taken: bool,
}

pub struct Keys<'a> {
    pub report: &'a Report,
    path: String,
    members: Vec<Member>,
}

/// The tools spell one key as defaultFS in JSON and as default-fs in SQL.
fn loose(name: &str) -> String {
    name.to_lowercase().replace(['-', '_'], "")
}

/// Job templates are full of keys that say nothing.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(members) => members.values().all(is_blank),
        other => other.is_null(),
    }
}

impl<'a> Keys<'a> {
    /// `path` stands before each key's name in messages.
    pub fn new(report: &'a Report, path: String, value: Value) -> Self {
        let members = match value {
            Value::Object(members) => members,
            other => {
                if !is_blank(&other) {
                    report.problem(format!("{}: it must hold keys with values", path.trim_end_matches('.')));
                }
                Map::new()
            }
        };
        let member =
            |(written, value): (String, Value)| Member { loose: loose(&written), written, value, is_taken: false };
        Self { report, path, members: members.into_iter().map(member).collect() }
    }

    /// Lets each first name be asked for by the second.
    pub fn alias(&mut self, pairs: &[(&str, &str)]) {
        for member in &mut self.members {
            if let Some((_, name)) = pairs.iter().find(|(other, _)| loose(other) == member.loose) {
                member.loose = loose(name);
            }
        }
    }

    /// Takes over the keys of another object.
    pub fn absorb(&mut self, mut other: Keys) {
        self.members.append(&mut other.members);
    }

    fn place(&self, name: &str) -> String {
        let written =
            self.members.iter().find(|member| member.loose == loose(name)).map(|member| member.written.as_str());
        format!("{}{}", self.path, written.unwrap_or(name))
    }

    pub fn problem(&self, name: &str, cause: impl Display) {
        self.report.problem(format!("{}: {cause}", self.place(name)));
    }

    pub fn peek(&self, name: &str) -> Option<&Value> {
        self.members.iter().find(|member| !member.is_taken && member.loose == loose(name)).map(|member| &member.value)
    }

    /// The value as it was written, even if it is blank.
    pub fn raw(&mut self, name: &str) -> Option<Value> {
        let member = self.members.iter_mut().find(|member| !member.is_taken && member.loose == loose(name))?;
        member.is_taken = true;
        Some(member.value.take())
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        std::iter::from_fn(|| self.raw(name)).find(|value| !is_blank(value))
    }

    pub fn as_text(&self, name: &str, value: Value) -> String {
        match value {
            Value::String(text) => self.report.fill(&text),
            Value::Array(_) | Value::Object(_) => {
                self.problem(name, "it must be one value");
                String::new()
            }
            other => other.to_string(),
        }
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.take(name).map(|value| self.as_text(name, value)).filter(|text| !text.is_empty())
    }

    pub fn need(&mut self, name: &str) -> String {
        self.text(name).unwrap_or_else(|| {
            self.problem(name, "it is missing");
            String::new()
        })
    }

    /// In lower case.
    pub fn word(&mut self, name: &str) -> Option<String> {
        self.text(name).map(|text| text.trim().to_lowercase())
    }

    /// A single value counts as a list of one.
    pub fn list(&mut self, name: &str) -> Vec<Value> {
        match self.take(name) {
            Some(Value::Array(items)) => items,
            other => Vec::from_iter(other),
        }
    }

    pub fn texts(&mut self, name: &str) -> Vec<String> {
        self.list(name).into_iter().filter(|item| !is_blank(item)).map(|item| self.as_text(name, item)).collect()
    }

    /// From a list, or from a text with commas or semicolons.
    pub fn names(&mut self, name: &str) -> Vec<String> {
        let texts = self.texts(name);
        texts
            .iter()
            .flat_map(|text| text.split([',', ';']))
            .map(str::trim)
            .filter(|one| !one.is_empty())
            .map(String::from)
            .collect()
    }

    pub fn parsed<T: std::str::FromStr>(&mut self, name: &str, kind: &str) -> Option<T> {
        let text = self.word(name)?;
        text.parse().map_err(|_| self.problem(name, format!("it must be {kind}{}", advice(&text)))).ok()
    }

    /// The tools take zero, and less, for "no limit".
    pub fn positive(&mut self, name: &str) -> Option<i64> {
        self.parsed(name, "a whole number").filter(|number| *number > 0)
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, "true or false")
    }

    /// What the value stands for, by a table of those that Weir has an equal of.
    pub fn choice<T: Copy>(&mut self, name: &str, table: &[(&str, T)]) -> Option<T> {
        let word = self.word(name)?;
        let found = table.iter().find(|(own, _)| loose(own) == loose(&word)).map(|(_, meaning)| *meaning);
        if found.is_none() {
            let known = Vec::from_iter(table.iter().map(|(own, _)| *own)).join(", ");
            self.problem(name, format!("Weir has no equal of \"{word}\", only of {known}{}", advice(&word)));
        }
        found
    }

    /// For a key that is harmless at these values.
    pub fn only(&mut self, name: &str, harmless: &[&str]) {
        self.choice(name, &Vec::from_iter(harmless.iter().map(|value| (*value, ()))));
    }

    pub fn child(&mut self, name: &str) -> Keys<'a> {
        Keys::new(self.report, format!("{}.", self.place(name)), self.take(name).unwrap_or_default())
    }

    /// For an item of the list `name`.
    pub fn item(&self, name: &str, index: usize, value: Value) -> Keys<'a> {
        Keys::new(self.report, format!("{}[{}].", self.place(name), index + 1), value)
    }

    pub fn children(&mut self, name: &str) -> Vec<Keys<'a>> {
        self.list(name).into_iter().enumerate().map(|(index, value)| self.item(name, index, value)).collect()
    }

    /// All that are left and begin so, without that beginning.
    pub fn take_prefixed(&mut self, prefix: &str) -> Map<String, Value> {
        let take = |member: &mut Member| {
            let name = member.written.strip_prefix(prefix).filter(|_| !member.is_taken)?.to_owned();
            member.is_taken = true;
            Some((name, member.value.take()))
        };
        self.members.iter_mut().filter_map(take).collect()
    }

    pub fn group(&mut self, prefix: &str) -> Keys<'a> {
        Keys::new(self.report, format!("{}{prefix}", self.path), self.take_prefixed(prefix).into())
    }

    /// Weir's own keys, from the object `weir` or with `weir.` before their names.
    pub fn own(&mut self) -> Value {
        let mut own = self.raw("weir").filter(Value::is_object).unwrap_or_default();
        for (key, value) in self.take_prefixed("weir.") {
            if place(&mut own, &key, listed(value)).is_none() {
                self.problem(&format!("weir.{key}"), "it does not fit an earlier key");
            }
        }
        own
    }

    /// For keys that change something only if they have a value other than "false" or 0.
    pub fn refuse(&mut self, names: &str, cause: &str) {
        for name in names.split_whitespace() {
            if self.word(name).is_some_and(|value| !["false", "0", "-1"].contains(&value.as_str())) {
                self.problem(name, cause);
            }
        }
    }

    /// Passes over keys that only tune the old tool. The names are divided by spaces, and one may end in `*`.
    pub fn tuning(&mut self, names: &str) {
        let names = Vec::from_iter(names.split_whitespace().map(loose));
        for member in self.members.iter_mut().filter(|member| !member.is_taken) {
            let takes = |name: &String| {
                name.strip_suffix('*').map_or(*name == member.loose, |prefix| member.loose.starts_with(prefix))
            };
            member.is_taken = names.iter().any(takes);
            if member.is_taken && !is_blank(&member.value) {
                self.report.ignore(format!("{}{}", self.path, member.written));
            }
        }
    }

    /// After a problem that makes its other keys beside the point.
    pub fn abandon(&mut self) {
        self.members.clear();
    }
}

/// Sets a key such as client.password. None if a part of it already holds something else.
pub fn place(mut table: &mut Value, key: &str, value: Value) -> Option<()> {
    // A client's own settings have dots in their names.
    for part in key.splitn(if key.starts_with("client.") { 2 } else { 4 }, '.') {
        table = (table.is_object() || table.is_null()).then(|| &mut table[part])?;
    }
    *table = value;
    Some(())
}

/// A script gives a list or a table as JSON in a string.
pub fn listed(value: Value) -> Value {
    value
        .as_str()
        .filter(|text| text.starts_with(['[', '{']))
        .and_then(|text| json5::from_str(text).ok())
        .unwrap_or(value)
}

/// Why there is no source or sink for `system`.
pub fn lack_of(role: &str, system: &str) -> String {
    match system.trim() {
        "" => format!("the job does not say which system its {role} is"),
        system => format!("Weir has no {role} for {system}"),
    }
}

pub fn advice(text: &str) -> &'static str {
    if text.contains('$') { " (give its variable with -p)" } else { "" }
}

impl Drop for Keys<'_> {
    fn drop(&mut self) {
        for member in self.members.iter().filter(|member| !member.is_taken && !is_blank(&member.value)) {
            self.report.problem(format!("{}{}: Weir has no equal of this setting", self.path, member.written));
        }
    }
}
