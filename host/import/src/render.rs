//! A job as short TOML.

use serde_json::{Map, Value};
use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

const LONGEST_LINE: usize = 110;

/// An empty table says nothing, but an empty list may.
fn is_set(value: &Value) -> bool {
    value.as_object().map_or(!value.is_null(), |members| members.values().any(is_set))
}

fn pairs(members: &Map<String, Value>) -> impl Iterator<Item = (String, &Value)> {
    members.iter().filter(|(_, value)| is_set(value)).map(|(name, value)| (name.as_str().to_toml_key(), value))
}

fn inline(value: &Value, may_break: bool) -> String {
    let (items, [open, close]): (Vec<_>, _) = match value {
        // The terminal is spared control characters, so they must be escaped already.
        Value::String(text) if text.contains('\t') => return TomlStringBuilder::new(text).as_basic().to_toml_value(),
        Value::String(text) => return text.as_str().to_toml_value(),
        Value::Array(items) => (items.iter().map(|item| inline(item, false)).collect(), ["[", "]"]),
        Value::Object(members) => {
            (pairs(members).map(|(name, value)| format!("{name} = {}", inline(value, false))).collect(), ["{ ", " }"])
        }
        other => return other.to_string(),
    };
    match items.join(", ") {
        line if may_break && value.is_array() && line.len() > LONGEST_LINE => {
            format!("[\n  {},\n]", items.join(",\n  "))
        }
        line => format!("{open}{line}{close}"),
    }
}

fn write_table(path: &str, members: &Map<String, Value>, out: &mut String) {
    let is_section = |value: &Value| match value {
        Value::Object(_) => path.is_empty() || inline(value, false).len() > LONGEST_LINE,
        other => other[0].is_object(),
    };
    let (sections, plain): (Vec<_>, Vec<_>) = pairs(members).partition(|(_, value)| is_section(value));
    out.extend(plain.into_iter().map(|(name, value)| format!("{name} = {}\n", inline(value, true))));
    for (name, value) in sections {
        let tables = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for members in tables.iter().filter_map(Value::as_object) {
            *out += &if value.is_array() { format!("\n[[{path}{name}]]\n") } else { format!("\n[{path}{name}]\n") };
            write_table(&format!("{path}{name}."), members, out);
        }
    }
}

pub fn toml(job: &Map<String, Value>) -> String {
    let mut out = String::new();
    write_table("", job, &mut out);
    out.trim_start().to_owned()
}
