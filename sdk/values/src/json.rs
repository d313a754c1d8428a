//! Checks JSON text from outside, with causes that quote none of it.

use std::fmt::{self, Display};

use serde_json::value::RawValue;

/// How deep a JSON value may be. It is MySQL's own limit.
pub const MAX_NESTING: usize = 100;

/// The words that Python and others write in place of a number. They are no JSON.
pub const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// A value has more levels than were allowed.
#[derive(Debug, PartialEq, Eq)]
pub struct TooDeep;

impl Display for TooDeep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "it is nested more than {MAX_NESTING} levels deep")
    }
}

/// The length of the value at the start of `text`, or None if it goes on. Fails if it is nested too deep.
pub fn value_length(text: &[u8], most_levels: usize) -> Result<Option<usize>, TooDeep> {
    let mut at = 0;
    let mut depth = 0_usize;
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => loop {
                let Some(length) = text.get(at + 1..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) else {
                    return Ok(None);
                };
                at += length + 1;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b'{' | b'[' if depth == most_levels => return Err(TooDeep),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Ok(Some(at + 1)),
            b'}' | b']' | b',' | b'\n' if depth == 0 => return Ok(Some(at.max(1))),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    Ok(None)
}

/// The cause of a parser's error. Its own message may quote a value.
pub fn malformed(error: serde_json::Error) -> String {
    match error.classify() {
        serde_json::error::Category::Data => "it is not a JSON object".to_owned(),
        _ => format!("it is not valid JSON: {}", error.to_string().split(" at line").next().unwrap_or_default()),
    }
}

/// Checks that a value is within [`MAX_NESTING`]. The error is the cause of the refusal.
pub fn check_nesting(text: &str) -> Result<(), String> {
    value_length(text.as_bytes(), MAX_NESTING).map(drop).map_err(|too_deep| too_deep.to_string())
}

/// Checks that a text is one JSON value. The error is the cause of the refusal.
pub fn check(text: &str) -> Result<(), String> {
    check_nesting(text)?;
    serde_json::from_str::<&RawValue>(text).map(drop).map_err(malformed)
}
