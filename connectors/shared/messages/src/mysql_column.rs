//! What a column was in MySQL, which the formats of changes were made for.

use arrow_schema::{DataType, Field};
use serde::Deserialize;
use weir_formats::mysql_type::Kind;
use weir_sdk::ColumnMetadata;

#[derive(Deserialize)]
struct Native {
    #[serde(rename = "type")]
    column_type: String,
}

/// Its type as `SHOW COLUMNS` spells it, unless a transform has changed it since.
pub fn origin(field: &Field) -> Option<(String, Kind)> {
    let Native { column_type } = field.native("mysql")?;
    Kind::parse(&column_type).filter(|kind| kind.data_type() == *field.data_type()).map(|kind| (column_type, kind))
}

/// That, or else a type that holds its values.
pub fn mysql_type(field: &Field) -> String {
    let digits = field.fraction_digits().unwrap_or(6).min(6);
    let foreign = || match field.data_type() {
        DataType::Boolean => "tinyint(1)".into(),
        DataType::UInt64 => "bigint unsigned".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("decimal({precision},{scale})")
        }
        DataType::Date32 => "date".into(),
        DataType::Timestamp(_, zone) => format!("{}({digits})", if zone.is_some() { "timestamp" } else { "datetime" }),
        DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => format!("time({digits})"),
        DataType::Binary | DataType::FixedSizeBinary(_) => "longblob".into(),
        other if other.is_integer() => "bigint".into(),
        other if other.is_nested() || field.is_json() => "json".into(),
        _ => "longtext".into(),
    };
    origin(field).map_or_else(foreign, |(column_type, _)| column_type)
}

/// The number in brackets, as in `bit(12)`.
pub fn length(column_type: &str) -> Option<usize> {
    column_type.split(['(', ')']).nth(1)?.parse().ok()
}
