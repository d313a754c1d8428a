//! Values that the metadata gives for a column, as text in Weir's spelling.

use serde_json::Value;
use weir_lakehouse::layout::Kind;
use weir_sdk::arrow_schema::TimeUnit;
use weir_sdk::calendar::Date;
use weir_sdk::cell::{Cell, Clock};

use crate::partition::Literal;

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.replace('-', "");
    (0..digits.len()).step_by(2).map(|start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok()).collect()
}

/// The outer None is for one that is malformed, or that Weir can't spell.
pub fn of_json(value: &Value, kind: Kind) -> Option<Option<String>> {
    Some(Some(match (value, kind) {
        (Value::Null, _) => return Some(None),
        (Value::Array(items), Kind::List) if items.iter().all(Value::is_number) => value.to_string(),
        _ if kind.has_members() => return None,
        (Value::String(hex), Kind::Bytes) => Cell::Bytes(&from_hex(hex)?).to_text(),
        (Value::String(text), _) => text.clone(),
        _ => value.to_string(),
    }))
}

pub fn of_partition(value: &Literal, kind: Kind) -> Option<String> {
    let cell = match (value, kind) {
        (Literal::Bytes(bytes), Kind::Text) => Cell::Text(str::from_utf8(bytes).ok()?),
        (Literal::Bytes(bytes), _) => Cell::Bytes(bytes),
        (Literal::Bits(bits), Kind::Float) => Cell::Float(f64::from_bits(*bits) as f32),
        (Literal::Bits(bits), _) => Cell::Double(f64::from_bits(*bits)),
        (Literal::Number(digits), Kind::Decimal(_, scale)) => Cell::Decimal((*digits).into(), scale),
        (Literal::Number(number), kind) => match (i64::try_from(*number).ok()?, kind) {
            (number, Kind::Boolean) => Cell::Bool(number != 0),
            (days, Kind::Date) => Cell::Date(Date::after_epoch(days)),
            (micros, Kind::Time) => Cell::Time(Clock::of_micros(micros)),
            (micros, Kind::DateTime | Kind::Timestamp) => {
                Cell::of_ticks(micros, TimeUnit::Microsecond, kind == Kind::Timestamp)?
            }
            (number, _) => Cell::Int(number),
        },
    };
    Some(cell.to_text())
}
