//! Patterns for dates, as the JVM's tools write them.

/// Turns a pattern of Java's, such as yyyy-MM-dd, into strftime's. One with a % is strftime's already.
/// The error names the letters that have no equal.
pub fn to_strftime(pattern: &str) -> Result<String, String> {
    if pattern.contains('%') {
        return Ok(pattern.to_owned());
    }
    let mut out = String::new();
    let mut is_quoted = false;
    for run in Vec::from_iter(pattern.chars()).chunk_by(|a, b| a == b) {
        let text = String::from_iter(run);
        out += match text.as_str() {
            _ if run[0] == '\'' => {
                is_quoted ^= run.len() % 2 == 1;
                &text[..run.len() / 2]
            }
            _ if is_quoted || !run[0].is_ascii_alphabetic() => &text,
            "yyyy" | "uuuu" => "%Y",
            "yy" => "%y",
            "MMMM" => "%B",
            "MMM" => "%b",
            "MM" => "%m",
            "M" => "%-m",
            "dd" => "%d",
            "d" => "%-d",
            "HH" => "%H",
            "H" => "%-H",
            "hh" => "%I",
            "mm" => "%M",
            "ss" => "%S",
            "SSS" => "%3f",
            "SSSSSS" => "%6f",
            "EEEE" => "%A",
            "EEE" | "E" => "%a",
            "a" => "%p",
            other => return Err(format!("Weir does not know {other} in a date pattern")),
        };
    }
    Ok(out)
}
