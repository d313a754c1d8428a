//! MySQL reads each fraction in JSON text as a double, and not always as the nearest one. Numbers
//! that this would change are set again, as SQL literals, after the text is parsed.

use weir_sdk::number::Number;

const EXACT_DIGITS: usize = 15;

/// The JSON path and the literal of each such number. `keeps_scale` also keeps the zero of 19.90.
pub fn repairs(text: &str, keeps_scale: bool) -> Result<Vec<(String, String)>, &'static str> {
    enum Step<'a> {
        Member(&'a str),
        Item(usize),
    }
    let bytes = text.as_bytes();
    let mut at = 0;
    let mut path = Vec::new();
    let mut last_string = "";
    let mut repairs = Vec::new();
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match (byte, path.last_mut()) {
            (b'"', _) => {
                while let Some(length) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
                    at += length + 1;
                    if bytes[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                }
                last_string = text.get(start..at).unwrap_or_default();
            }
            (b'{', _) => path.push(Step::Member("")),
            (b'[', _) => path.push(Step::Item(0)),
            (b'}' | b']', _) => _ = path.pop(),
            (b':', Some(Step::Member(name))) => *name = last_string,
            (b',', Some(Step::Item(index))) => *index += 1,
            (b'-' | b'0'..=b'9', _) => {
                at += bytes[at..]
                    .iter()
                    .take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-'))
                    .count();
                if let Some(literal) = literal(&text[start..at], keeps_scale)? {
                    let steps = path.iter().map(|step| match step {
                        Step::Member(name) => format!(".{name}"),
                        Step::Item(index) => format!("[{index}]"),
                    });
                    repairs.push((format!("${}", steps.collect::<String>()), literal));
                }
            }
            _ => {}
        }
    }
    Ok(repairs)
}

fn literal(text: &str, keeps_scale: bool) -> Result<Option<String>, &'static str> {
    let Some(number) = Number::parse(text.as_bytes()) else { return Ok(None) };
    let digits = number.whole.len() + number.fraction.len();
    let is_integer = text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    let shows_scale = keeps_scale && number.exponent.is_none() && number.fraction.len() > 1 && text.ends_with('0');
    if is_integer || (digits <= EXACT_DIGITS && number.exponent.is_none() && !shows_scale) {
        Ok(None)
    } else if !shows_scale && (number.separator.is_some() || number.exponent.is_some()) && number.fits_double() {
        Ok(Some(if number.exponent.is_some() { text.to_owned() } else { format!("{text}e0") }))
    } else if number.exponent.is_none() && digits <= 65 && number.fraction.len() <= 30 {
        Ok(Some(text.to_owned()))
    } else if let Some(double) = text.parse::<f64>().ok().filter(|double| format!("{double:.0}") == text) {
        // Debezium spells out a large double.
        Ok(Some(format!("{double:e}")))
    } else {
        Err("the JSON holds a number that MySQL would round")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_would_change_are_set_again() {
        let text = r#"{"a\"": [1.5, "2.50", {"p": 19.90}], "n": 18446744073709551615, "d": 0.9999999999999999}"#;
        let expected = [(r#"$."a\""[2]."p""#, "19.90"), (r#"$."d""#, "0.9999999999999999e0")];
        assert_eq!(repairs(text, true).unwrap(), expected.map(|(path, literal)| (path.to_owned(), literal.to_owned())));
        assert!(repairs("[1.234567890123456789e400]", false).is_err());
    }
}
