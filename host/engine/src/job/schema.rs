//! Checks values against the part of JSON Schema that options use, with messages for people.
//! Since `${...}` only fills strings, a string is also taken where it spells a number or a boolean.

use serde::Deserialize;
use serde_json::{Map, Value};
use weir_values::units::{Size, Span};

use super::document::{Document, Key};
use super::schedule::{TimeOfDay, Zone};
use crate::spelling::nearest;

/// Whether a connector's schema marks this option as a secret.
pub fn is_secret(options_schema: &Value, option: &str) -> bool {
    options_schema["properties"][option]["x-secret"] == true
}

/// The setting, as `OPTION = VALUE`, that a connector's schema marks as the way out of this fault.
pub fn remedy(options_schema: &Value, fault: &str) -> Option<String> {
    let mut options = options_schema["properties"].as_object()?.iter();
    options.find_map(|(name, option)| Some(format!("{name} = {}", option["x-remedy"].get(fault)?)))
}

fn branches(schema: &Value) -> Vec<&Value> {
    match schema.get("anyOf").or(schema.get("oneOf")).and_then(Value::as_array) {
        Some(alternatives) => {
            alternatives.iter().flat_map(branches).filter(|branch| branch["type"] != "null").collect()
        }
        None => vec![schema],
    }
}

fn types(schema: &Value) -> Vec<&str> {
    let listed = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    listed.iter().filter_map(Value::as_str).filter(|name| *name != "null").collect()
}

/// The values that the schema allows, if it lists them.
fn choices(schema: &Value) -> Option<Vec<&Value>> {
    let listed = branches(schema).into_iter().map(|branch| match branch.get("const") {
        Some(only) => Some(std::slice::from_ref(only)),
        None => branch["enum"].as_array().map(Vec::as_slice),
    });
    Some(listed.collect::<Option<Vec<_>>>()?.into_iter().flatten().filter(|choice| !choice.is_null()).collect())
}

/// What the schema takes, in words.
pub fn expectation(schema: &Value) -> String {
    if let Some(choices) = choices(schema) {
        return choices.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
    }
    let words = |branch: &Value| match branch["format"].as_str() {
        Some("size") => vec!["a size such as \"20MiB\""],
        Some("span") => vec!["a duration such as \"10s\""],
        Some("time-of-day") => vec!["a time of day such as \"18:30\""],
        Some("time-zone") => vec!["a time zone such as \"Europe/Berlin\" or \"+08:00\""],
        _ => Vec::from_iter(types(branch).into_iter().map(|name| match name {
            "string" => "text",
            "integer" => "a whole number",
            "number" => "a number",
            "boolean" => "true or false",
            "array" => "a list",
            _ => "a table",
        })),
    };
    let mut all: Vec<_> = branches(schema).into_iter().flat_map(words).collect();
    all.dedup();
    all.join(" or ")
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "string" => value.is_string(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        _ => value.is_object(),
    }
}

fn converted(value: &Value, name: &str) -> Option<Value> {
    match (value, name) {
        (Value::String(text), "integer" | "number" | "boolean") => {
            serde_json::from_str(&text.replace('_', "")).ok().filter(|parsed| has_type(parsed, name))
        }
        (Value::Number(number), "string") if number.is_i64() => Some(number.to_string().into()),
        (Value::String(_) | Value::Object(_), "array") => Some(Value::Array(vec![value.clone()])),
        _ => None,
    }
}

/// Notes each fault in the document, and converts values to the schema's types.
pub fn check(document: &mut Document, key: &Key, value: &mut Value, schema: &Value) {
    if schema.is_boolean() || schema.is_null() {
        return;
    }
    let name = key.as_str();
    let refuse = |document: &mut Document| document.fault(key, format!("{name} must be {}", expectation(schema)));
    if let Some(choices) = choices(schema) {
        if !choices.contains(&&*value) {
            refuse(document);
        }
        return;
    }
    let branches = branches(schema);
    let fits = |branch: &&&Value| types(branch).is_empty() || types(branch).iter().any(|name| has_type(value, name));
    let branch = match branches.iter().find(fits) {
        Some(branch) => *branch,
        None => {
            let convert = |branch: &Value| types(branch).into_iter().find_map(|name| converted(value, name));
            let Some((branch, new)) = branches.iter().find_map(|branch| Some((*branch, convert(branch)?))) else {
                return refuse(document);
            };
            // One item may stand for a list of one, and keeps its own name in messages.
            if new.is_array() {
                check(document, key, value, &branch["items"]);
                *value = Value::Array(vec![value.take()]);
                return;
            }
            *value = new;
            branch
        }
    };
    let well_formed = match branch["format"].as_str() {
        Some("size") => Size::deserialize(&*value).is_ok(),
        Some("span") => Span::deserialize(&*value).is_ok(),
        Some("time-of-day") => TimeOfDay::deserialize(&*value).is_ok(),
        Some("time-zone") => Zone::deserialize(&*value).is_ok(),
        _ => true,
    };
    match value {
        _ if !well_formed => refuse(document),
        Value::Object(members) => check_members(document, key, members, branch, &[]),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                check(document, &key.item(index), item, &branch["items"]);
            }
        }
        Value::Number(number) => {
            let bound = |name: &str| branch[name].as_f64().zip(number.as_f64());
            if bound("minimum").is_some_and(|(least, number)| number < least) {
                document.fault(key, format!("{name} must be at least {}", branch["minimum"]));
            } else if bound("maximum").is_some_and(|(most, number)| number > most) {
                document.fault(key, format!("{name} must be at most {}", branch["maximum"]));
            }
        }
        _ => {}
    }
}

/// The names of a table's keys.
pub fn property_names(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect()
}

/// `siblings` are further keys of the same table, which are checked elsewhere.
pub fn check_members(
    document: &mut Document,
    key: &Key,
    members: &mut Map<String, Value>,
    schema: &Value,
    siblings: &[&str],
) {
    let mut meant = Vec::new();
    for (name, value) in members.iter_mut() {
        let others = schema.get("additionalProperties").filter(|others| **others != false);
        if let Some(schema) = schema["properties"].get(name).or(others) {
            check(document, &key.child(name), value, schema);
            continue;
        }
        let known = [property_names(schema).as_slice(), siblings].concat();
        let suggestion = nearest(name, known.iter().copied());
        let advice = match suggestion {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        meant.extend(suggestion);
        document.fault(&key.child(name), format!("unknown key `{}`: {advice}", key.child(name).as_str()));
    }
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    for missing in required.filter(|name| !members.contains_key(*name) && !meant.contains(name)) {
        document.fault(key, format!("`{}` is missing", key.child(missing).as_str()));
    }
}
