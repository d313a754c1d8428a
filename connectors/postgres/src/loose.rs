//! Finds text that another system's collation may take for equal, from an index.

use crate::session::quote;

/// Outside ASCII and the common Chinese characters, any letter may equal another, so all such texts share one value.
pub fn expression(column: &str) -> String {
    let column = quote(column);
    format!(
        r#"(CASE WHEN {column} COLLATE "C" ~ '^[\u0001-\u007f\u4e00-\u9fff]*$' THEN lower(rtrim({column} COLLATE "C")) ELSE '' END)"#
    )
}

/// What `expression` gives for this text.
pub fn value(text: &str) -> String {
    let is_plain = text.chars().all(|character| matches!(character, '\u{1}'..='\u{7f}' | '\u{4e00}'..='\u{9fff}'));
    if is_plain { text.trim_end_matches(' ').to_ascii_lowercase() } else { String::new() }
}
