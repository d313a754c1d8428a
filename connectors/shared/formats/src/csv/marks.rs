//! Finds out from a file's first rows how each column writes its numbers.

use weir_sdk::marks::{Certainty, Form, Marks};
use weir_sdk::number::Number;

use super::Record;

/// What some numbers show of their marks.
#[derive(Clone, Copy, Default)]
struct Evidence {
    point: Option<Certainty>,
    comma: Option<Certainty>,
    has_ambiguous_comma: bool,
}

impl Evidence {
    /// A column with anything but numbers shows nothing.
    fn of<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let mut found = Self::default();
        for text in texts {
            let (mark, certainty) = match Form::of(text) {
                Form::Unmarked if Number::parse(text.as_bytes()).is_none() => return Self::default(),
                Form::Fraction(mark) => (mark, Certainty::Shown),
                Form::GroupedFraction(mark) => (mark, Certainty::Grouped),
                other => {
                    found.has_ambiguous_comma |= other == Form::Ambiguous(b',');
                    continue;
                }
            };
            let shown = if mark == b'.' { &mut found.point } else { &mut found.comma };
            *shown = (*shown).max(Some(certainty));
        }
        found
    }

    fn and(self, other: &Self) -> Self {
        Self { point: self.point.max(other.point), comma: self.comma.max(other.comma), ..self }
    }
}

/// Semicolons divide the fields where commas are decimal, so they speak for that, and a file that denies it is in doubt.
fn decide(own: Evidence, file: Evidence, has_semicolons: bool) -> Marks {
    let known = |mark, certainty| Marks { decimal: Some(mark), certainty };
    let unknown = Marks { decimal: None, certainty: Certainty::Assumed };
    match (file.point, file.comma) {
        (None, Some(_)) if has_semicolons => known(b',', Certainty::Grouped),
        (None, Some(certainty)) if certainty == Certainty::Grouped || own.comma.is_some() => known(b',', certainty),
        (Some(Certainty::Shown), None) if has_semicolons && own.has_ambiguous_comma => unknown,
        (Some(certainty), None) => known(b'.', certainty),
        (None, None) if !has_semicolons => Marks::UNSEEN,
        _ => match (own.point, own.comma) {
            (Some(certainty), _) => known(b'.', certainty),
            (None, Some(certainty)) => known(b',', certainty),
            (None, None) => unknown,
        },
    }
}

pub fn of_columns(rows: &[Record], width: usize, delimiter: &[u8]) -> Vec<Marks> {
    let mut columns = vec![Vec::new(); width];
    for values in rows.iter().filter_map(|row| row.values(width).ok()) {
        for (column, value) in columns.iter_mut().zip(values) {
            if let weir_sdk::value::Raw::Untyped(text) = value {
                column.extend(Some(text.trim_ascii()).filter(|text| !text.is_empty()));
            }
        }
    }
    let own = Vec::from_iter(columns.into_iter().map(|texts| Evidence::of(texts.into_iter())));
    let file = own.iter().fold(Evidence::default(), Evidence::and);
    own.into_iter().map(|own| decide(own, file, delimiter == b";")).collect()
}
