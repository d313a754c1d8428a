//! Values that only PostgreSQL has. Between two of its tables they travel as the highest values of their Arrow types.

use arrow_buffer::i256;
use weir_sdk::calendar::Date;
use weir_sdk::cell::Cell;

/// For `infinity`, and for `-infinity`.
pub const DAYS: [i32; 2] = [i32::MAX, i32::MAX - 1];
pub const MICROS: [i64; 2] = [i64::MAX, i64::MAX - 1];
const INFINITIES: [&str; 2] = ["infinity", "-infinity"];
/// Below it lie all years of real timestamps.
const FIRST_SUSPECT_YEAR: i32 = 294_247;

/// The server's text for a cell that stands for such a value.
#[inline]
pub fn text(cell: Cell) -> Option<&'static str> {
    let place = match cell {
        Cell::Date(date) if date.year >= FIRST_SUSPECT_YEAR => {
            DAYS.iter().position(|days| Date::from_days(*days) == date)
        }
        Cell::DateTime(date, _) | Cell::Timestamp(date, _) if date.year >= FIRST_SUSPECT_YEAR => {
            MICROS.iter().position(|micros| cell.ticks(arrow_schema::TimeUnit::Microsecond) == Some(*micros))
        }
        Cell::Decimal(digits, _) => return [i256::MAX, i256::from_i128(i128::MAX)].contains(&digits).then_some("NaN"),
        _ => None,
    };
    place.map(|place| INFINITIES[place])
}
