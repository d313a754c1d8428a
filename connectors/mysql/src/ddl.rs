//! Definitions of tables as SQL: as the server shows them, and as statements in its log make them.

mod alter;
mod collations;
mod definition;
mod shown;
mod statement;
mod tokens;

pub use alter::Alteration;
pub use collations::Collations;
pub use definition::{Dialect, SIZES};
pub use shown::{CreateTable, is_one_clause};
pub use statement::{Statement, names_in, parse};
pub use tokens::{Cursor, tokenize};

/// Reads the string or name in quotes that begins `text`, and returns it with what follows.
pub fn unquote(text: &str) -> Option<(String, &str)> {
    unquote_with(text, !text.starts_with('`'))
}

fn unquote_with(text: &str, has_escapes: bool) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let (quote, mut content) = (characters.next().filter(|c| matches!(c, '\'' | '"' | '`'))?, String::new());
    loop {
        content.push(match characters.next()? {
            c if c == quote && characters.as_str().starts_with(quote) => characters.next()?,
            c if c == quote => return Some((content, characters.as_str())),
            '\\' if has_escapes => match characters.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'b' => '\x08',
                'Z' => '\x1a',
                other => other,
            },
            c => c,
        });
    }
}
