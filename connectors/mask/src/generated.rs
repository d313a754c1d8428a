//! Finds the columns from which a MySQL column is computed. Its own description tells, also in older checkpoints.

use arrow_schema::Field;
use serde::Deserialize;
use weir_sdk::ColumnMetadata;

#[derive(Deserialize)]
pub struct MySqlColumn {
    /// In the source, whatever a transform has made of it.
    pub name: String,
    definition: Option<String>,
}

impl MySqlColumn {
    pub fn of(field: &Field) -> Option<Self> {
        field.native("mysql")
    }

    /// The names in its expression, or in its default.
    pub fn inputs(&self) -> Vec<String> {
        let definition = self.definition.as_deref().unwrap_or_default();
        let outside_text = without_literals(definition);
        let starts =
            ["GENERATED ALWAYS AS ", " DEFAULT "].into_iter().filter_map(|start| outside_text.split_once(start));
        starts.flat_map(|(_, expression)| names(expression)).collect()
    }
}

fn without_literals(sql: &str) -> String {
    let mut kept = String::new();
    let mut quote = None;
    let mut characters = sql.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some('\''), '\\') => _ = characters.next(),
            (Some(open), _) if open == character => quote = None,
            (None, '\'' | '`') => quote = Some(character),
            _ => {}
        }
        if quote != Some('\'') {
            kept.push(character);
        }
    }
    kept
}

/// The server quotes each name. A statement in the log need not, and then has the expression in brackets.
fn names(expression: &str) -> Vec<String> {
    let parts = Vec::from_iter(expression.split('`'));
    let mut names = Vec::from_iter(parts.iter().skip(1).step_by(2).map(|name| (*name).to_owned()));
    let bracketed = expression.rfind(')').filter(|_| expression.starts_with('(')).map_or("", |end| &expression[..end]);
    for mut rest in bracketed.split('`').step_by(2) {
        let is_in_word = |character: char| character.is_alphanumeric() || "_$".contains(character);
        while let Some(start) = rest.find(is_in_word) {
            let end =
                rest[start..].find(|character| !is_in_word(character)).map_or(rest.len(), |length| start + length);
            if !rest[end..].trim_start().starts_with('(') {
                names.push(rest[start..end].to_owned());
            }
            rest = &rest[end..];
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_outside_of_text_and_are_no_functions() {
        let cases: [(&str, &[&str]); 5] = [
            ("text GENERATED ALWAYS AS (concat('+86 it\\'s note',`my phone`)) VIRTUAL COMMENT '`note`'", &["my phone"]),
            ("date GENERATED ALWAYS AS (date (born)) STORED", &["born"]),
            ("text NULL DEFAULT (upper(`mail`))", &["mail"]),
            ("text DEFAULT concat('x',`mail`)", &["mail"]),
            ("text DEFAULT 'mail' COMMENT ' DEFAULT (mail)'", &[]),
        ];
        for (definition, expected) in cases {
            let column = MySqlColumn { name: "c".into(), definition: Some(definition.into()) };
            assert_eq!(column.inputs(), expected, "{definition}");
        }
    }
}
