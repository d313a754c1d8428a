//! Plausible values of each type.

use arrow_schema::{DataType, Field};
use fastrand::Rng;
use weir_sdk::ColumnMetadata;
use weir_sdk::arrow_array::ArrowPrimitiveType;
use weir_sdk::arrow_array::types::Decimal256Type;
use weir_sdk::builder::ColumnBuilder;
use weir_sdk::calendar::{Date, MICROS_PER_SECOND, SECONDS_PER_DAY};

pub const USUAL_BYTES: usize = 16;
const FIRST_DAY: Date = Date { year: 2024, month: 1, day: 1 };
const DAYS: i32 = 366;
const WORDS: [&str; 16] = [
    "alder", "brook", "cedar", "delta", "eddy", "ford", "glen", "heron", "inlet", "jetty", "kelp", "lock", "marsh",
    "otter", "pike", "reed",
];

type WideDigits = <Decimal256Type as ArrowPrimitiveType>::Native;

pub fn generator_of_row(seed: u64, number: u64) -> Rng {
    Rng::with_seed(Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number).u64(..))
}

pub struct Maker {
    is_key: bool,
    is_json: bool,
    words: usize,
    text: String,
}

impl Maker {
    pub fn new(column: &Field, is_key: bool) -> Self {
        Self {
            is_key,
            is_json: column.is_json(),
            words: if column.name() == "note" { 6 } else { 2 },
            text: String::new(),
        }
    }

    pub fn push(&mut self, number: u64, random: &mut Rng, column: &mut ColumnBuilder) {
        let digits = |random: &mut Rng, precision: u8, scale: i8| {
            random.i64(0..10_i64.pow(precision.min(scale as u8 + 4).min(18).into()))
        };
        let time = |random: &mut Rng, days: i32| random.i64(0..i64::from(days) * SECONDS_PER_DAY) * MICROS_PER_SECOND;
        match *column.data_type() {
            _ if self.is_key => _ = column.push_integer(number.into()),
            DataType::Utf8 | DataType::Binary => column.push_bytes(self.words(random)),
            DataType::Boolean => column.push(u8::from(random.bool())),
            DataType::Float32 => column.push(random.f32() * 1000.0),
            DataType::Float64 => column.push(random.f64() * 1000.0),
            DataType::Decimal128(precision, scale) => column.push(i128::from(digits(random, precision, scale))),
            DataType::Decimal256(precision, scale) => column.push(WideDigits::from(digits(random, precision, scale))),
            DataType::Date32 => column.push(FIRST_DAY.to_days() + random.i32(0..DAYS)),
            DataType::Timestamp(..) => column.push(FIRST_DAY.to_micros(time(random, DAYS))),
            DataType::Time64(_) | DataType::Duration(_) => column.push(time(random, 1)),
            _ => _ = column.push_integer(random.i32(18..90).into()),
        }
    }

    fn words(&mut self, random: &mut Rng) -> &[u8] {
        self.text.clear();
        self.text.push_str(if self.is_json { "{\"words\": \"" } else { "" });
        for _ in 0..self.words {
            self.text.push_str(WORDS[random.u8(..WORDS.len() as u8) as usize]);
            self.text.push(' ');
        }
        self.text.pop();
        self.text.push_str(if self.is_json { "\"}" } else { "" });
        self.text.as_bytes()
    }
}
