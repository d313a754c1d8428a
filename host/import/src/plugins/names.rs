//! The names of tables and columns, as the old tools put them into SQL.

use crate::sql_text::{Token, divide, spelled, tokens};

const MOST_TABLES_IN_RANGE: u32 = 4096;

fn name_of(token: &Token, folds: bool) -> Option<String> {
    token.name().map(|name| if folds && name == token.text { name.to_ascii_lowercase() } else { name })
}

/// DataX puts a column into its SQL as it is written, so that may be a quoted name or any expression.
pub fn bare_name(written: &str, folds: bool) -> Option<String> {
    match tokens(written).ok()?[..] {
        [only] if !only.is("null") && !only.is("true") && !only.is("false") => name_of(&only, folds),
        _ => None,
    }
}

/// One item of DataX's lists may hold several, with commas between them.
pub fn items(written: &str) -> Vec<String> {
    match tokens(written).ok().map(|tokens| Vec::from_iter(divide(&tokens, ",").into_iter().map(spelled))) {
        Some(several) if several.len() > 1 => several,
        _ => vec![written.to_owned()],
    }
}

/// As Weir takes it. A variable that is not filled yet stays as it is.
pub fn table_name(written: &str, folds: bool) -> String {
    let part = |token: &Token| match name_of(token, folds) {
        Some(name) if name == token.text || !token.text.starts_with(['"', '`']) => name,
        Some(name) => format!("`{}`", name.replace('`', "``")),
        None => token.text.to_owned(),
    };
    match tokens(written).ok().filter(|_| folds) {
        Some(tokens) => tokens.iter().map(part).collect(),
        None => written.replace('"', "`"),
    }
}

/// DataX's `t_[0-3]` stands for four tables. A first number with a leading zero pads the others.
pub fn expanded(written: &str) -> Vec<String> {
    let range = || {
        let (head, rest) = written.split_once('[')?;
        let ((first, last), tail) =
            rest.split_once(']').and_then(|(range, tail)| Some((range.split_once('-')?, tail)))?;
        let (one, other) = first.parse::<u32>().ok().zip(last.parse::<u32>().ok())?;
        let width = if first.starts_with('0') { first.len() } else { 0 };
        let numbers = (one.abs_diff(other) < MOST_TABLES_IN_RANGE).then(|| one.min(other)..=one.max(other))?;
        Some(numbers.map(|number| format!("{head}{number:0width$}{tail}")).collect())
    };
    range().unwrap_or_else(|| vec![written.to_owned()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_and_expand_as_in_the_old_tools() {
        assert_eq!(table_name("Sales.\"Big One\"", true), "sales.`Big One`");
        assert_eq!(table_name("ORDERS", false), "ORDERS");
        assert_eq!(items("a, concat(b, ',')"), ["a", "concat(b, ',')"]);
        assert_eq!(expanded("t_[09-11]_x"), ["t_09_x", "t_10_x", "t_11_x"]);
    }
}
