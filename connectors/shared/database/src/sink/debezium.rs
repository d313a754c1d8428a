//! Values that Debezium has encoded, and sent without the schema that says how. The target's column tells instead.

use arrow_schema::{Field, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use weir_sdk::calendar::Date;
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::number::{Number, from_big_endian};
use weir_sdk::value::{STYLE, Style};
use weir_sdk::{ColumnMetadata, Table};

/// What the target's column holds.
#[derive(Clone, Copy)]
pub enum Meaning {
    /// With its scale.
    Decimal(u8),
    Date,
    /// With the digits of a second.
    DateTime(u8),
    Time,
}

#[derive(Clone, Copy)]
pub struct Decoding {
    meaning: Meaning,
    /// Whether decimals are bytes, if the job says.
    has_bytes: Option<bool>,
}

impl Decoding {
    /// None unless the column's type was inferred from such messages.
    pub fn of(table: &Table, field: &Field, meaning: Option<Meaning>) -> Option<Self> {
        field.native::<Style>(STYLE).filter(|style| style.is_inferred)?;
        let decimals = table.info.native.get("debezium")?["decimals"].as_str();
        Some(Self { meaning: meaning?, has_bytes: decimals.map(|spelling| spelling == "bytes") })
    }

    pub fn decode<'a>(self, cell: Cell<'a>) -> Result<Cell<'a>, &'static str> {
        const AMBIGUOUS: &str = "the number may count milliseconds or microseconds: declare the column in `types`";
        const OUT_OF_RANGE: &str = "the value is out of its column's range";
        Ok(match (cell, self.meaning) {
            (Cell::Text(text), Meaning::Decimal(scale)) => {
                let digits = BASE64_STANDARD.decode(text).ok().and_then(|bytes| from_big_endian(&bytes));
                match (digits, self.has_bytes) {
                    (None, _) | (_, Some(false)) => cell,
                    (_, None) if Number::parse(text.as_bytes()).is_some() => {
                        return Err("the value may be a number or its bytes in base64: set the source's `decimals`");
                    }
                    (Some(digits), _) => Cell::Decimal(digits, scale),
                }
            }
            (Cell::Int(days), Meaning::Date) => {
                Cell::Date(Date::after_epoch(i32::try_from(days).map_err(|_| OUT_OF_RANGE)?.into()))
            }
            (Cell::Int(ticks), Meaning::DateTime(digits)) => {
                let unit = if digits <= 3 { TimeUnit::Millisecond } else { TimeUnit::Microsecond };
                // Milliseconds of any real date would be early in 1970 as microseconds, and those after 9999 as milliseconds.
                let is_likely = if digits <= 3 {
                    ticks.unsigned_abs() < 253 * 10_u64.pow(12)
                } else {
                    ticks.unsigned_abs() >= 10_u64.pow(13)
                };
                if !is_likely && ticks != 0 {
                    return Err(AMBIGUOUS);
                }
                Cell::of_ticks(ticks, unit, false).ok_or(OUT_OF_RANGE)?
            }
            (Cell::Int(1..86_400_000), Meaning::Time) => return Err(AMBIGUOUS),
            (Cell::Int(micros), Meaning::Time) => Cell::Time(Clock::of_micros(micros)),
            _ => cell,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_decoded_only_where_it_has_one_reading() {
        let decode =
            |cell, meaning, has_bytes| Decoding { meaning, has_bytes }.decode(cell).ok().map(|cell| cell.to_text());
        let cases = [
            (Cell::Text("BNI="), Meaning::Decimal(2), None, Some("12.34")),
            (Cell::Text("12.34"), Meaning::Decimal(2), None, Some("12.34")),
            (Cell::Text("1234"), Meaning::Decimal(2), None, None),
            (Cell::Text("1234"), Meaning::Decimal(2), Some(false), Some("1234")),
            (Cell::Int(36_000_000), Meaning::Time, None, None),
            (Cell::Int(1_735_689_600_000_000), Meaning::DateTime(3), None, None),
            (Cell::Int(20089), Meaning::Date, None, Some("2025-01-01")),
            (Cell::Int(1_735_689_600_000), Meaning::DateTime(6), None, None),
        ];
        for (cell, meaning, has_bytes, expected) in cases {
            assert_eq!(decode(cell, meaning, has_bytes).as_deref(), expected);
        }
    }
}
