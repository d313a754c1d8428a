//! The other tools' names for types.

use crate::sql_text::literal;

/// Weir's name for the type. A decimal that states no digits is `bare_decimal`.
pub fn weir_type(name: &str, bare_decimal: &str) -> Option<String> {
    let name = name.to_lowercase();
    let (head, arguments) =
        name.split_once(['(', '<']).map_or((name.as_str(), None), |(head, rest)| (head, rest.split(')').next()));
    let kind = match head.trim() {
        "decimal" | "numeric" | "dec" => {
            return Some(
                arguments.map_or(bare_decimal.into(), |digits| format!("decimal({})", digits.replace(' ', ""))),
            );
        }
        "timestamp_ltz" | "timestamptz" => "timestamp",
        "timestamp" | "timestamp with local time zone" if name.ends_with("local time zone") => "timestamp",
        "timestamp" | "datetime" | "timestamp without time zone" => "datetime",
        "string" | "varchar" | "char" | "character" | "text" => "text",
        "boolean" | "bool" => "boolean",
        "tinyint" | "byte" => "int8",
        "smallint" | "short" | "year" => "int16",
        "int" | "integer" => "int32",
        "bigint" | "long" | "id" => "int64",
        "float" | "real" => "float32",
        "double" | "double precision" => "float64",
        "date" => "date",
        "time" => "time",
        "bytes" | "binary" | "varbinary" => "bytes",
        "json" | "array" | "map" | "row" => "json",
        _ => return None,
    };
    Some(kind.into())
}

/// The SQL for a value of one of Weir's types, which is given as text.
pub fn constant(text: &str, kind: Option<&str>) -> String {
    cast(&literal(text), kind)
}

/// The SQL that turns a text into one of Weir's types.
pub fn cast(text: &str, kind: Option<&str>) -> String {
    let sql_type = match kind.unwrap_or("text") {
        "text" | "json" => return text.into(),
        "int8" => "tinyint",
        "int16" => "smallint",
        "int32" => "int",
        "int64" => "bigint",
        "float32" => "float",
        "float64" => "double",
        "timestamp" => "timestamp_ltz",
        same => same,
    };
    format!("CAST({text} AS {})", sql_type.to_uppercase())
}

/// From milliseconds since 1970.
pub fn instant(milliseconds: i64) -> Option<String> {
    jiff::Timestamp::from_millisecond(milliseconds).ok().map(|time| time.to_string())
}

/// Java writes an offset as GMT+8, whose plus a URL may have turned into a space.
pub fn zone_name(written: &str) -> String {
    let offset = ["GMT", "UTC", ""].iter().find_map(|word| written.strip_prefix(word)).unwrap_or_default();
    let (sign, digits) =
        offset.split_at_checked(1).filter(|(sign, _)| ["+", "-", " "].contains(sign)).unwrap_or_default();
    let (hours, minutes) =
        digits.split_once(':').or(digits.split_at_checked(2).filter(|_| digits.len() == 4)).unwrap_or((digits, "0"));
    match (hours.parse::<u8>(), minutes.parse::<u8>()) {
        (Ok(hours), Ok(minutes)) => format!("{}{hours:02}:{minutes:02}", sign.replace(' ', "+")),
        _ if written == "CTT" => "Asia/Shanghai".into(),
        _ => written.into(),
    }
}

/// Flink's lengths of time are bare milliseconds, or have a unit.
pub fn duration(written: &str) -> String {
    let joined = written.replace(' ', "");
    if joined.bytes().all(|byte| byte.is_ascii_digit()) { format!("{joined}ms") } else { joined }
}
