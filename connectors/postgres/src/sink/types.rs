//! The types of the columns that the sink creates.

use arrow_schema::{DataType, Field};
use weir_sdk::ColumnMetadata;

use crate::catalog::ColumnOrigin;

/// Any connector may have written it, and it becomes part of a statement.
fn is_type_name(text: &str) -> bool {
    let (name, rest) = text.split_once('(').unwrap_or((text, ")"));
    let is_words =
        |text: &str| text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || " _[]".contains(c));
    rest.split_once(')').is_some_and(|(numbers, tail)| {
        is_words(name) && is_words(tail) && numbers.chars().all(|c| c.is_ascii_digit() || ",-".contains(c))
    })
}

/// As the server spells it, so that the two can be compared.
pub fn column_type(field: &Field) -> String {
    // A transform may have changed the column and kept its metadata.
    let origin = ColumnOrigin::of(field).filter(|origin| origin.kind.field("").data_type() == field.data_type());
    let own = origin.and_then(|origin| origin.type_name);
    if let Some(own) = own.filter(|own| is_type_name(own)) {
        return own;
    }
    use DataType::*;
    match field.data_type() {
        Boolean => "boolean",
        Int8 | Int16 | UInt8 => "smallint",
        Int32 | UInt16 => "integer",
        Int64 | UInt32 => "bigint",
        UInt64 => "numeric(20,0)",
        Float32 => "real",
        Float64 => "double precision",
        Decimal128(precision, scale) | Decimal256(precision, scale) => return format!("numeric({precision},{scale})"),
        Binary | FixedSizeBinary(_) => "bytea",
        Date32 => "date",
        Timestamp(_, None) => "timestamp without time zone",
        Timestamp(_, Some(_)) => "timestamp with time zone",
        Time32(_) | Time64(_) => "time without time zone",
        Duration(_) => "interval",
        List(_) | Struct(_) | Map(..) => "jsonb",
        _ if field.is_json() => "jsonb",
        _ => "text",
    }
    .to_owned()
}

/// The digits before and after the point.
fn digits(type_name: &str) -> Option<(i32, i32)> {
    match type_name {
        "smallint" => Some((5, 0)),
        "integer" => Some((10, 0)),
        "bigint" => Some((19, 0)),
        "numeric" => Some((i32::MAX, i32::MAX)),
        _ => {
            let (precision, scale) = type_name.strip_prefix("numeric(")?.strip_suffix(')')?.split_once(',')?;
            let precision: i32 = precision.parse().ok()?;
            let scale: i32 = scale.parse().ok()?;
            Some((precision - scale, scale))
        }
    }
}

/// Whether every value of the old type stays the same in the new one.
pub fn is_wider(new: &str, old: &str) -> bool {
    let length = |name: &str| match name {
        "text" | "character varying" => Some(usize::MAX),
        _ => name.strip_prefix("character varying(")?.strip_suffix(')')?.parse().ok(),
    };
    match (digits(new).zip(digits(old)), length(new).zip(length(old))) {
        // An integer type has not every number of its digits.
        (Some((wide, narrow)), _) if new.ends_with("int") || new == "integer" => wide.0 > narrow.0 && narrow.1 <= 0,
        (Some((wide, narrow)), _) => wide.0 >= narrow.0 && wide.1 >= narrow.1,
        (_, Some((wide, narrow))) => wide >= narrow,
        _ => (new, old) == ("double precision", "real"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_type_is_taken_from_metadata() {
        assert!(["uuid", "numeric(5,-2)[]", "timestamp(3) with time zone"].into_iter().all(is_type_name));
        assert!(!["int, x int", "int); DROP TABLE t; --", "int DEFAULT f()", "text(1"].into_iter().any(is_type_name));
    }

    #[test]
    fn a_wider_type_holds_every_value() {
        let wider = [
            ("bigint", "integer"),
            ("numeric(20,0)", "bigint"),
            ("integer", "numeric(9,0)"),
            ("text", "character varying(3)"),
        ];
        assert!(wider.iter().all(|(new, old)| is_wider(new, old) && !is_wider(old, new)));
        assert!(!is_wider("integer", "numeric(10,0)") && !is_wider("numeric(12,3)", "numeric(12,2)"));
    }
}
