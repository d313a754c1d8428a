//! Flink's forms of a query, in those that `sql` takes.

use super::cursor::Cursor;
use crate::sql_text::{Token, divide, identifier, literal, spelled, spelled_with};
use crate::types::cast;

const WINDOW_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

/// Whether the tokens from `start` up to `end` are a whole column of a SELECT.
fn is_selected(tokens: &[Token], start: usize, end: usize) -> bool {
    let mut depth = 0;
    let mut before = tokens[..start].iter().rev().filter(|token| {
        depth += i32::from(token.is(")")) - i32::from(token.is("("));
        depth <= 0
    });
    let clause = before.find(|token| ["select", "by", "from", "("].iter().any(|word| token.is(word)));
    let begins = start > 0 && ["select", "distinct", ","].iter().any(|word| tokens[start - 1].is(word));
    begins
        && clause.is_some_and(|clause| clause.is("select"))
        && tokens.get(end).is_some_and(|next| next.is(",") || next.is("from"))
}

/// A ROW is carried as JSON, so its fields are found by their paths.
pub fn with_fields(tokens: &[Token], fields: &[(Vec<String>, String)]) -> String {
    let mut replaced = vec![None; tokens.len()];
    let mut start = 0;
    while start < tokens.len() {
        let dotted = tokens[start + 1..].chunks_exact(2).map_while(|pair| pair[1].name().filter(|_| pair[0].is(".")));
        let names = Vec::from_iter(
            tokens[start].name().map(|first| std::iter::once(first).chain(dotted)).into_iter().flatten(),
        );
        let end = start + (2 * names.len()).max(2) - 1;
        // A table's name may come first.
        let found = (0..names.len().min(2))
            .find_map(|skip| Some((skip, fields.iter().find(|(path, _)| *path == names[skip..])?)));
        if let Some((skip, (path, kind))) = found {
            let steps = String::from_iter(path[1..].iter().map(|name| format!("['{name}']")));
            let column =
                Vec::from_iter(names[..=skip].iter().map(|name| format!("`{}`", name.replace('`', "``")))).join(".");
            let function = if kind == "json" { "json_query" } else { "json_value" };
            let value = cast(&format!("{function}({column}, {})", literal(&format!("${steps}"))), Some(kind));
            let alias = names
                .last()
                .filter(|_| is_selected(tokens, start, end))
                .map(|name| format!(" AS {}", identifier(name)));
            replaced[start..end].fill(Some(String::new()));
            replaced[start] = Some(value + &alias.unwrap_or_default());
        }
        start = end;
    }
    spelled_with(tokens, |place| replaced[place].clone())
}

/// Turns FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(at), ...)), and the same with HOP, into a window in GROUP BY.
pub fn with_group_window(tokens: &[Token]) -> Result<String, String> {
    let Some(start) = tokens.windows(3).position(|next| next[0].is("from") && next[1].is("table") && next[2].is("("))
    else {
        return Ok(spelled(tokens));
    };
    let mut after = Cursor::new(&tokens[start + 2..]);
    let unknown = after.fault("Weir runs TABLE(TUMBLE(TABLE name, DESCRIPTOR(column), length)) and HOP without an offset, with GROUP BY window_start");
    let mut call = Cursor::new(after.parenthesised().ok_or(&unknown)?);
    let kind = call.name()?.to_uppercase();
    let end = tokens.len() - after.rest().len();
    let arguments = divide(call.parenthesised().ok_or(&unknown)?, ",");
    let (table, time, lengths) = match (&arguments[..], kind.as_str()) {
        ([[_, table], [_, _, time, _], lengths @ ..], "TUMBLE" | "HOP")
            if lengths.len() == 1 + usize::from(kind == "HOP") =>
        {
            (table, time, lengths)
        }
        _ => return Err(unknown),
    };
    let window =
        format!("({}, {})", time.text, Vec::from_iter(lengths.iter().map(|length| spelled(length))).join(", "));
    // The columns belong to the SELECT of this FROM, and an outer one takes them by their names.
    let select = tokens[..start].iter().rposition(|token| token.is("select")).unwrap_or(0);
    let mut depth = 0;
    let length = tokens[end..].iter().take_while(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth >= 0
    });
    let last = end + length.count();
    let group = (end..last).find(|place| tokens[*place].is("group")).ok_or(&unknown)?;
    let groups_end = (group..last).find(|place| tokens[*place].is("having")).unwrap_or(last);
    let is_window = |item: &[Token]| {
        item.last().is_some_and(|name| WINDOW_COLUMNS.iter().any(|own| name.name().as_deref() == Some(own)))
    };
    let groups = divide(tokens.get(group + 2..groups_end).ok_or(&unknown)?, ",");
    if !groups.iter().any(|item| is_window(item)) {
        return Err(unknown);
    }
    let others = groups.into_iter().filter(|item| !is_window(item)).map(|item| format!(", {}", spelled(item)));
    let grouping = format!("GROUP BY {kind}{window}{}", String::from_iter(others));
    Ok(spelled_with(tokens, |place| {
        let value = match tokens[place].name().as_deref() {
            _ if place == start + 1 => return Some(table.text.into()),
            _ if place == group => return Some(grouping.clone()),
            _ if (start + 1..end).contains(&place) || (group..groups_end).contains(&place) => {
                return Some(String::new());
            }
            _ if !(select..last).contains(&place) || tokens[place.saturating_sub(1)].is("as") => return None,
            Some("window_start") => format!("{kind}_START{window}"),
            Some("window_end") => format!("{kind}_END{window}"),
            Some("window_time") => format!("{kind}_END{window} - INTERVAL '0.001' SECOND"),
            _ => return None,
        };
        Some(if is_selected(tokens, place, place + 1) {
            format!("{value} AS {}", tokens[place].text)
        } else {
            format!("({value})")
        })
    }))
}

/// Flink names each computed column that has no name of its own after its place.
pub fn with_names(tokens: &[Token]) -> String {
    let mut depth = 0;
    let is_from = |token: &Token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0 && token.is("from")
    };
    let Some(end) = tokens.iter().position(is_from).filter(|end| *end > 1) else { return spelled(tokens) };
    let named = |(place, item): (usize, &[Token])| match item.last() {
        Some(last) if last.is("*") || (last.name().is_some() && !last.is("end")) => spelled(item),
        _ => format!("{} AS `EXPR${place}`", spelled(item)),
    };
    let items = Vec::from_iter(divide(&tokens[1..end], ",").into_iter().enumerate().map(named));
    format!("SELECT {} {}", items.join(", "), spelled(&tokens[end..]))
}
