//! One aggregate of one group. It is exact, so taking a row back leaves no trace of it.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, i256};
use num_bigint::BigInt;
use num_traits::{Float, Signed, ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

use crate::datum::Datum;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Count,
    CountDistinct,
    Sum {
        is_float: bool,
    },
    /// With the further digits that a decimal's mean has.
    Mean {
        further_digits: Option<u32>,
    },
    Min,
    Max,
    First,
    Last,
}

impl Function {
    pub fn new(name: &str, is_distinct: bool, takes: &DataType, gives: &DataType) -> Result<Self, &'static str> {
        let scale = |data_type: &DataType| match data_type {
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(i32::from(*scale)),
            _ => None,
        };
        Ok(match (name, is_distinct) {
            ("count", false) => Self::Count,
            ("count", true) => Self::CountDistinct,
            ("min", _) => Self::Min,
            ("max", _) => Self::Max,
            ("first_value", _) => Self::First,
            ("last_value", _) => Self::Last,
            (_, true) => return Err("of the aggregates, only count takes DISTINCT"),
            _ if !takes.is_numeric() => return Err("sum and avg take numbers"),
            ("sum", _) => Self::Sum { is_float: takes.is_floating() },
            _ => Self::Mean {
                further_digits: scale(gives).zip(scale(takes)).map(|(gives, takes)| (gives - takes).max(0) as u32),
            },
        })
    }
}

/// `digits` times two to the `power`, which holds any sum of floats, and of integers with a power of 0.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "(String, i32, [i64; 3])", try_from = "(String, i32, [i64; 3])")]
struct Sum {
    digits: BigInt,
    power: i32,
    /// How many were NaN, infinite, and infinite below zero.
    odd: [i64; 3],
}

impl From<Sum> for (String, i32, [i64; 3]) {
    fn from(sum: Sum) -> Self {
        (sum.digits.to_string(), sum.power, sum.odd)
    }
}

impl TryFrom<(String, i32, [i64; 3])> for Sum {
    type Error = num_bigint::ParseBigIntError;

    fn try_from((digits, power, odd): (String, i32, [i64; 3])) -> Result<Self, Self::Error> {
        Ok(Self { digits: digits.parse()?, power, odd })
    }
}

impl Sum {
    fn add(&mut self, value: &Datum, sign: i64) {
        match (value, value.integer(), value.float()) {
            (_, Some(number), _) => {
                if sign > 0 {
                    self.digits += number
                } else {
                    self.digits -= number
                }
            }
            (Datum::Whole(wide), ..) => self.digits += BigInt::from_signed_bytes_le(&wide.to_le_bytes()) * sign,
            (.., Some(number)) if number.is_nan() => self.odd[0] += sign,
            (.., Some(number)) if number.is_infinite() => self.odd[if number > 0.0 { 1 } else { 2 }] += sign,
            (.., Some(number)) if number != 0.0 => {
                let (digits, power, own_sign) = number.integer_decode();
                let (digits, power) =
                    (digits >> digits.trailing_zeros(), i32::from(power) + digits.trailing_zeros() as i32);
                let lowest = if self.digits.is_zero() { power } else { power.min(self.power) };
                self.digits <<= (self.power - lowest).max(0);
                self.digits += BigInt::from(digits as i64 * i64::from(own_sign) * sign) << (power - lowest);
                self.power = lowest;
            }
            _ => {}
        }
    }

    fn to_float(&self) -> f64 {
        match self.odd.map(|count| count > 0) {
            [true, ..] | [_, true, true] => f64::NAN,
            [_, true, _] => f64::INFINITY,
            [.., true] => f64::NEG_INFINITY,
            _ => {
                // Neither the digits nor the power need fit a float alone.
                let dropped = self.digits.bits().saturating_sub(900) as i32;
                let digits = (&self.digits >> dropped).to_f64().unwrap_or(f64::NAN);
                let power = self.power + dropped;
                digits * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2)
            }
        }
    }
}

/// One that no type holds is given as the largest, which none takes either.
fn whole(number: &BigInt) -> Datum {
    Datum::Whole(
        number.to_i128().map(i256::from_i128).or_else(|| i256::from_string(&number.to_string())).unwrap_or(i256::MAX),
    )
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Accumulator {
    /// Of values that are not NULL.
    count: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    sum: Option<Sum>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<Datum, i64>,
}

impl Accumulator {
    /// Returns how many bytes it has grown by, or None if it is to take back what it does not have.
    pub fn add(&mut self, function: Function, value: &Datum, sign: i64, retracts: bool) -> Option<i64> {
        if *value == Datum::Null {
            return Some(0);
        }
        self.count = Some(self.count + sign).filter(|count| *count >= 0)?;
        let mut grown = 0;
        match function {
            Function::Count => {}
            Function::First if self.count > 1 => {}
            Function::First | Function::Last => {
                grown = value.bytes() - self.values.pop_first().map_or(0, |(earlier, _)| earlier.bytes());
                self.values.insert(value.clone(), 1);
            }
            Function::Sum { .. } | Function::Mean { .. } => self.sum.get_or_insert_default().add(value, sign),
            _ => {
                let count = self.values.get(value).map_or(sign, |count| count + sign);
                grown = match count {
                    ..0 => return None,
                    0 => self.values.remove(value).map_or(0, |_| -value.bytes()),
                    _ => self.values.insert(value.clone(), count).map_or(value.bytes(), |_| 0),
                };
            }
        }
        // Where no row is ever taken back, only the best so far matters.
        let beaten = match function {
            Function::Min if !retracts && self.values.len() > 1 => self.values.pop_last(),
            Function::Max if !retracts && self.values.len() > 1 => self.values.pop_first(),
            _ => None,
        };
        Some(grown - beaten.map_or(0, |(value, _)| value.bytes()))
    }

    pub fn bytes(&self) -> i64 {
        128 + self.values.keys().map(Datum::bytes).sum::<i64>()
    }

    pub fn value(&self, function: Function) -> Datum {
        let first = |value: Option<&Datum>| value.cloned().unwrap_or(Datum::Null);
        match (function, self.sum.as_ref().filter(|_| self.count > 0)) {
            (Function::Count, _) => Datum::Whole(self.count.into()),
            (Function::CountDistinct, _) => Datum::Whole((self.values.len() as i64).into()),
            (Function::Min | Function::First | Function::Last, _) => first(self.values.keys().next()),
            (Function::Max, _) => first(self.values.keys().next_back()),
            (_, None) => Datum::Null,
            (Function::Sum { is_float: false }, Some(sum)) => whole(&sum.digits),
            (Function::Sum { .. }, Some(sum)) => Datum::of_float(sum.to_float()),
            (Function::Mean { further_digits: None }, Some(sum)) => Datum::of_float(sum.to_float() / self.count as f64),
            (Function::Mean { further_digits: Some(digits) }, Some(sum)) => {
                // Halves are rounded away from zero.
                let twice = &sum.digits * BigInt::from(10).pow(digits) * 2 + sum.digits.signum() * self.count;
                whole(&(twice / (2 * self.count)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Accumulator, Function};
    use crate::datum::Datum;

    fn whole(number: i64) -> Datum {
        Datum::Whole(number.into())
    }

    /// It is stored and loaded after each step, as by a checkpoint.
    fn after(function: Function, added: &[Datum], taken_back: &[Datum]) -> Datum {
        let mut accumulator = Accumulator::default();
        let steps = added.iter().map(|value| (value, 1)).chain(taken_back.iter().map(|value| (value, -1)));
        for (value, sign) in steps {
            accumulator.add(function, value, sign, true).unwrap();
            accumulator = serde_json::from_str(&serde_json::to_string(&accumulator).unwrap()).unwrap();
        }
        accumulator.value(function)
    }

    #[test]
    fn a_value_that_is_taken_back_leaves_no_trace() {
        let added = [whole(3), whole(3), Datum::Null, whole(-9), whole(5), whole(i64::MAX)];
        let taken_back = [whole(i64::MAX), whole(-9), Datum::Null];
        let expected = [
            (Function::Count, 3),
            (Function::CountDistinct, 2),
            (Function::Sum { is_float: false }, 11),
            (Function::Min, 3),
            (Function::Max, 5),
        ];
        for (function, value) in expected {
            assert_eq!(after(function, &added, &taken_back), whole(value), "{function:?}");
        }
    }

    #[test]
    fn a_small_float_survives_any_other() {
        let others = [1e300, f64::NAN, f64::INFINITY, 5e-324].map(Datum::of_float);
        let added = [&others[..], &[Datum::of_float(0.1)]].concat();
        let sum = Function::Sum { is_float: true };
        assert_eq!(after(sum, &added, &[]), Datum::of_float(f64::NAN));
        assert_eq!(after(sum, &added, &others), Datum::of_float(0.1));
        assert_eq!(after(sum, &added, &added), Datum::Null);
    }

    #[test]
    fn a_mean_rounds_halves_away_from_zero() {
        let mean = Function::Mean { further_digits: Some(0) };
        for (values, expected) in [(&[1, 2][..], 2), (&[-1, -2], -2), (&[1, 1, 2], 1), (&[-1, -1, -2], -1)] {
            assert_eq!(after(mean, &Vec::from_iter(values.iter().copied().map(whole)), &[]), whole(expected));
        }
    }

    #[test]
    fn taking_back_what_was_never_added_fails() {
        let mut accumulator = Accumulator::default();
        assert_eq!(accumulator.add(Function::Count, &whole(1), -1, true), None);
        accumulator.add(Function::Min, &whole(1), 1, true).unwrap();
        assert_eq!(accumulator.add(Function::Min, &whole(2), -1, true), None);
    }
}
