//! A date pattern, as Flink or MySQL writes it, for the library that prints and reads dates.

use chrono::format::{Item, StrftimeItems};

/// MySQL's specifiers. The library's own stay as they are where MySQL has none of that letter.
fn of_mysql(pattern: &str) -> Result<String, String> {
    let mut out = String::new();
    let mut letters = pattern.chars();
    while let Some(next) = letters.next() {
        let Some(letter) = (next == '%').then(|| letters.next()).flatten() else {
            out.push(next);
            continue;
        };
        let follows_hours =
            ["%H", "%I"].iter().any(|hours| out.trim_end_matches(|c: char| !c.is_ascii_alphabetic()).ends_with(hours));
        let same = format!("%{letter}");
        out += match letter {
            'M' if !follows_hours => "%B",
            'c' => "%-m",
            'e' => "%-d",
            'f' => "%6f",
            'h' => "%I",
            'i' => "%M",
            'k' => "%-H",
            'l' => "%-I",
            'r' => "%I:%M:%S %p",
            's' => "%S",
            'v' => "%V",
            'W' => "%A",
            'x' => "%G",
            'D' | 'u' | 'V' | 'X' => return Err(format!("Weir does not know %{letter} in a date pattern")),
            _ => &same,
        };
    }
    Ok(out)
}

pub fn translated(pattern: &str) -> Result<String, String> {
    let own = if pattern.contains('%') { of_mysql(pattern) } else { weir_sdk::date_pattern::to_strftime(pattern) }?;
    let is_known = !StrftimeItems::new(&own).any(|item| item == Item::Error);
    is_known.then_some(own).ok_or_else(|| "the date pattern has a % that Weir does not know".to_owned())
}

/// The library reads an incomplete time of day as midnight.
pub fn check_for_reading(own: &str) -> Result<(), &'static str> {
    let has = |letters: &[&str]| {
        letters.iter().any(|letter| own.contains(&format!("%{letter}")) || own.contains(&format!("%-{letter}")))
    };
    match (has(&["H", "I"]), has(&["M"]), has(&["S"])) {
        _ if has(&["I"]) && !has(&["p", "P"]) => {
            Err("hh counts twelve hours, and so needs AM or PM: for 24 hours, write HH")
        }
        (true, true, _) | (false, false, false) => Ok(()),
        _ => Err("a pattern that reads a time needs both hours and minutes: add what is missing to the text too"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capital_m_is_minutes_only_after_hours() {
        let own =
            ["%H:%i:%s", "%Y%m%d %H:%M:%S%.3f", "%W, %e %M %Y", "100%%"].map(|pattern| translated(pattern).unwrap());
        assert_eq!(own, ["%H:%M:%S", "%Y%m%d %H:%M:%S%.3f", "%A, %-d %B %Y", "100%%"]);
        assert!(["%", "%Q", "%D"].into_iter().all(|pattern| translated(pattern).is_err()));
    }
}
