//! Numbers as text, read without rounding.

use arrow_buffer::i256;

/// The parts of `-12.50e3`.
#[derive(Debug, Clone, Copy)]
pub struct Number<'a> {
    /// `b'-'` or `b'+'`, if one was written.
    pub sign: Option<u8>,
    /// The ASCII digits before the separator, with any leading zeros. Empty in `.5`.
    pub whole: &'a [u8],
    /// The point or comma.
    pub separator: Option<u8>,
    /// The ASCII digits after the separator, with any trailing zeros. It may be empty.
    pub fraction: &'a [u8],
    /// The power of ten after `e` or `E`, if one was written.
    pub exponent: Option<i32>,
}

#[inline]
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

#[inline]
fn split_first_of<'a>(text: &'a [u8], choices: &[u8; 2]) -> (Option<u8>, &'a [u8]) {
    match text {
        [first, rest @ ..] if *first == choices[0] || *first == choices[1] => (Some(*first), rest),
        _ => (None, text),
    }
}

impl<'a> Number<'a> {
    /// None unless all of the text is one number, with no spaces or grouping, and any exponent fits an `i16`.
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (sign, text) = split_first_of(text, b"-+");
        let (whole, text) = split_digits(text);
        let (separator, text) = split_first_of(text, b".,");
        let (fraction, text) = split_digits(text);
        let exponent = match text {
            [] => None,
            [b'e' | b'E', rest @ ..] => Some(str::from_utf8(rest).ok()?.parse::<i16>().ok()?.into()),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { sign, whole, separator, fraction, exponent })
    }

    /// Whether it was written with a minus, as `-0` is too.
    #[inline]
    pub(crate) fn is_negative(&self) -> bool {
        self.sign == Some(b'-')
    }

    /// Whether its spelling says more than its value, as with 007, +4915, "12." and 12E34.
    pub fn is_label(&self, text: &str) -> bool {
        matches!(self.whole, [b'0', _, ..])
            || self.sign == Some(b'+')
            || text == "-0"
            || (self.separator.is_some() && self.fraction.is_empty())
            || (self.exponent.is_some() && self.separator.is_none() && !text[1..].contains(['+', '-']))
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// The number times ten to the `scale`, if that is whole and has at most `precision` digits.
    #[inline]
    pub fn scaled(&self, precision: u8, scale: u8) -> Option<i256> {
        let count = self.whole.len() + self.fraction.len();
        let size = if self.exponent.is_none()
            && self.fraction.len() == usize::from(scale)
            && count <= usize::from(precision.min(18))
        {
            let add =
                |sum: u64, digits: &[u8]| digits.iter().fold(sum, |sum, digit| sum * 10 + u64::from(digit - b'0'));
            i256::from_i128(add(add(0, self.whole), self.fraction).into())
        } else {
            let (digits, power) = self.significant();
            let zeros = if digits.is_empty() { 0 } else { usize::try_from(power + i64::from(scale)).ok()? };
            if digits.len() + zeros > usize::from(precision) {
                return None;
            }
            let all = digits.into_iter().chain(std::iter::repeat_n(0, zeros));
            all.fold(i256::ZERO, |sum, digit| sum * i256::from(10) + i256::from(i32::from(digit)))
        };
        Some(if self.is_negative() { size.wrapping_neg() } else { size })
    }

    /// The digits without zeros at either end, and the power of ten of the last.
    fn significant(&self) -> (Vec<u8>, i64) {
        let trailing = self.digits().rev().take_while(|digit| *digit == 0).count();
        let count = self.whole.len() + self.fraction.len() - trailing;
        let digits: Vec<u8> = self.digits().take(count).skip_while(|digit| *digit == 0).collect();
        let power = i64::from(self.exponent.unwrap_or(0)) - self.fraction.len() as i64 + trailing as i64;
        if digits.is_empty() { (digits, 0) } else { (digits, power) }
    }

    /// How many digits it needs after the point. That is negative for a multiple of ten.
    pub fn scale(&self) -> i64 {
        -self.significant().1
    }

    /// Whether all its digits are 0.
    pub fn is_zero(&self) -> bool {
        self.digits().all(|digit| digit == 0)
    }

    /// Whether two texts spell the same number.
    pub fn equals(&self, other: &Number) -> bool {
        let own = self.significant();
        let others = other.significant();
        own == others && (own.0.is_empty() || self.is_negative() == other.is_negative())
    }

    /// The nearest float.
    pub fn to_float<F: std::str::FromStr>(&self) -> Option<F> {
        let text = |digits| str::from_utf8(digits).unwrap_or_default();
        let sign = if self.is_negative() { "-" } else { "" };
        format!("{sign}0{}.{}e{}", text(self.whole), text(self.fraction), self.exponent.unwrap_or(0)).parse().ok()
    }

    /// Whether a 64-bit float prints as this number again.
    pub fn fits_double(&self) -> bool {
        let is_plain = self.exponent.is_none() && self.whole.len() + self.fraction.len() <= 15;
        let prints_alike = |value: f64| {
            // Programs print either the shortest digits, or a fixed count of them.
            let texts = [format!("{value:e}"), format!("{value:.*e}", self.significant().0.len().clamp(1, 17) - 1)];
            texts.iter().any(|text| Number::parse(text.as_bytes()).is_some_and(|printed| printed.equals(self)))
        };
        is_plain || self.to_float().is_some_and(prints_alike)
    }
}

/// Two's complement, and where its shortest form begins.
pub fn to_big_endian(digits: i256) -> ([u8; 32], usize) {
    let bytes = digits.to_be_bytes();
    let sign = if digits.is_negative() { 0xff } else { 0 };
    let skipped = if digits.to_i128().is_some_and(|narrow| i64::try_from(narrow).is_ok()) { 24 } else { 0 };
    let start = (skipped..31).find(|index| bytes[*index] != sign || (bytes[index + 1] ^ sign) >= 0x80);
    (bytes, start.unwrap_or(31))
}

/// Reads two's complement with the highest byte first. None unless there are from 1 to 32 bytes.
pub fn from_big_endian(bytes: &[u8]) -> Option<i256> {
    let mut all = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 32];
    all[32_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i256::from_be_bytes(all))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_scaled_exactly_or_not_at_all() {
        let scaled = |text: &str, precision, scale| Number::parse(text.as_bytes())?.scaled(precision, scale)?.to_i128();
        assert_eq!(scaled("-12,50", 4, 2), Some(-1250));
        assert_eq!(scaled("0012.500", 4, 2), Some(1250));
        assert_eq!(scaled("1.5e3", 4, 0), Some(1500));
        assert_eq!(scaled("0.00", 2, 2), Some(0));
        assert_eq!(scaled("12.505", 9, 2), None);
        assert_eq!(scaled("123.00", 4, 2), None);
        assert_eq!(scaled("1e30000", 76, 0), None);
        assert_eq!(scaled(".", 9, 0), None);
    }

    #[test]
    fn long_digits_do_not_fit_a_double() {
        let fits = |text: &str| Number::parse(text.as_bytes()).unwrap().fits_double();
        assert!(fits("0.1") && fits("1.7976931348623157e308") && fits("0.10000000000000001"));
        assert!(!fits("9007199254740993") && !fits("1e999") && !fits("0.1234567890123456789"));
    }
}
