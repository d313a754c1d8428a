//! Each dialect's `transformer`, as a query.

use crate::draft::Source;
use crate::keys::Keys;
use crate::sql_text::{identifier, literal, table_places, tokens, with_tables};

/// What a query's FROM takes for the source's columns.
fn from_clause(source: &Source) -> String {
    source.selection().map_or("input".into(), |select| format!("({select})"))
}

/// ChunJun's SELECT over the reader's table.
pub fn select(mut transformer: Keys, table: Option<String>, source: &Source) -> Option<String> {
    let sql = transformer.text("transformSql")?;
    let tokens = tokens(&sql).map_err(|cause| transformer.problem("transformSql", cause)).ok()?;
    if !table_places(&tokens).iter().any(|place| tokens[*place].name() == table) {
        transformer.problem("transformSql", "it must read the table that reader.table.tableName names");
    }
    Some(with_tables(&tokens, |name| (Some(name) == table.as_deref()).then(|| from_clause(source))))
}

enum Effect {
    Value(String),
    /// The condition under which a row goes.
    Drops(String),
}

fn effect(name: &str, value: &str, is_text: bool, arguments: &[String]) -> Option<Effect> {
    let (text, number) = (format!("CAST({value} AS STRING)"), |text: &str| text.parse::<u32>().ok().map(u64::from));
    let long_enough = |start| {
        if start == 0 {
            text.clone()
        } else {
            format!("reject_if(char_length({text}) < {start}, '{name} starts past the end of the text', {text})")
        }
    };
    let operator = arguments.first().map(|operator| operator.to_lowercase());
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    Some(match (name, &arguments[..]) {
        ("dx_substr", [start, length]) => Effect::Value(format!(
            "substr({}, {}, {})",
            long_enough(number(start)?),
            number(start)? + 1,
            number(length)?
        )),
        ("dx_replace", [start, length, new]) => {
            let start = number(start)?;
            let length = number(length)?;
            Effect::Value(format!(
                "substr({}, 1, {start}) || {} || substr({text}, {})",
                long_enough(start),
                literal(new),
                start + length + 1
            ))
        }
        ("dx_pad", [side @ ("l" | "r"), length, filler]) => {
            Effect::Value(format!("{side}pad(coalesce({text}, ''), {}, {})", number(length)?, literal(filler)))
        }
        ("dx_digest", [hash @ ("md5" | "sha1"), case @ ("toLowerCase" | "toUpperCase")]) => Effect::Value(format!(
            "{}({hash}(coalesce({text}, '')))",
            if *case == "toLowerCase" { "lower" } else { "upper" }
        )),
        ("dx_filter", [_, pattern]) if matches!(operator.as_deref(), Some("like" | "not like")) => {
            let matches = format!("regexp({text}, {})", literal(&format!("^(?:{pattern})$")));
            Effect::Drops(if operator.as_deref() == Some("like") { matches } else { format!("{matches} IS NOT TRUE") })
        }
        ("dx_filter", [operator @ ("=" | "==" | "!="), other]) if other.eq_ignore_ascii_case("null") => {
            let is_null = if is_text {
                format!("coalesce({value} = {}, TRUE)", literal(other))
            } else {
                format!("{value} IS NULL")
            };
            Effect::Drops(if *operator == "!=" { format!("NOT {is_null}") } else { is_null })
        }
        ("dx_filter", [operator @ ("=" | "==" | "!=" | "<" | ">" | "<=" | ">="), other])
            if !other.eq_ignore_ascii_case("null") =>
        {
            let other = if is_text || other.parse::<i64>().is_err() { literal(other) } else { (*other).to_owned() };
            Effect::Drops(if *operator == "!=" {
                format!("{value} IS DISTINCT FROM {other}")
            } else {
                format!("{value} {operator} {other}")
            })
        }
        _ => return None,
    })
}

/// DataX's list of calls.
pub fn calls(calls: Vec<Keys>, source: &Source) -> Option<String> {
    let mut columns = source.columns.clone();
    let mut conditions = String::new();
    let is_empty = calls.is_empty();
    for mut call in calls {
        let name = call.need("name");
        let mut parameter = call.child("parameter");
        let index = parameter.parsed::<usize>("columnIndex", "a column's number, from 0");
        let arguments = parameter.texts("paras");
        parameter.abandon();
        if name == "dx_groovy" {
            call.problem("name", "Weir can't run dx_groovy's code");
            continue;
        }
        let Some(column) = index.and_then(|index| columns.get_mut(index)) else {
            call.problem(
                "name",
                format!("Weir runs {name} only with the columnIndex of a column that the reader lists"),
            );
            continue;
        };
        let value = column.value.as_ref().map_or(identifier(&column.name), |value| format!("({value})"));
        match effect(&name, &value, column.kind.as_deref() == Some("text"), &arguments) {
            // Each call may repeat its column's SQL.
            Some(Effect::Value(value)) if value.len() < 1 << 16 => {
                (column.value, column.kind) = (Some(value), Some("text".into()))
            }
            Some(Effect::Drops(condition)) => {
                conditions +=
                    &format!(" {} ({condition}) IS NOT TRUE", if conditions.is_empty() { "WHERE" } else { "AND" })
            }
            _ => call.problem("name", format!("Weir has no equal of {name} with these `paras`")),
        }
    }
    Source { columns, has_more: true, ..Source::default() }
        .selection()
        .filter(|_| !is_empty)
        .map(|select| select + &conditions)
}
