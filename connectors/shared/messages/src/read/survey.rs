//! Works out the definitions that some messages need. A table only ever grows, since partitions
//! are read in no common order, and an old message may follow a new one.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};
use weir_formats::infer::Guess;
use weir_sdk::number::Number;
use weir_sdk::table::{Derivation, OPERATION_COLUMN, decimal_type};
use weir_sdk::value::{Raw, STYLE, Style};
use weir_sdk::{ColumnMetadata, Table, TableName};

use super::debezium::may_be_encoded;
use super::definition::Definer;
use super::record::{Record, Stated};
use crate::Format;

/// Beyond this, names are most likely data.
pub const MOST_COLUMNS: usize = 1000;
/// A float64 keeps every number of so many digits.
const FLOAT_DIGITS: usize = 15;
/// Every int64, and as many digits after the point.
const LONG_FRACTION: DataType = DataType::Decimal128(38, 19);

/// The style of an inferred integer column, with what it has held.
#[derive(Default, Serialize, Deserialize)]
struct IntegerStyle {
    #[serde(flatten)]
    style: Style,
    /// A float64 might round rows that have been written.
    #[serde(default)]
    has_long_numbers: bool,
}

#[derive(Default)]
struct Draft {
    /// Each name, with what is stated of it and what its values suggest.
    columns: Vec<(String, Option<Field>, Guess)>,
    indices: HashMap<String, usize>,
    stated: Option<Rc<Stated>>,
    key: Option<Vec<String>>,
    /// The columns that have had a long number.
    long: HashSet<String>,
    omits_values: bool,
    /// For each column of Debezium's without a schema: whether all its values may be encoded decimals or dates.
    encoded: BTreeMap<String, bool>,
    /// What the keys of tombstones suggest. They are often spelled unlike the values, so those come first.
    of_tombstones: Vec<(String, Guess)>,
    /// For each column of a change, the columns of the first row that had it.
    neighbours: HashMap<String, Rc<HashSet<String>>>,
}

#[derive(Default)]
pub struct Survey(BTreeMap<TableName, Draft>);

/// The digits before and after the point that a number of this type may have.
fn digits(data_type: &DataType) -> Option<(u8, u8)> {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some((precision - scale as u8, scale as u8))
        }
        DataType::UInt64 => Some((20, 0)),
        ref other if other.is_integer() => Some(([3, 5, 10, 19][other.primitive_width()?.ilog2() as usize], 0)),
        _ => None,
    }
}

pub fn is_inferred(field: &Field) -> bool {
    field.native::<Style>(STYLE).is_some_and(|style| style.is_inferred)
}

pub fn is_long_number(value: &Raw) -> bool {
    value.text().len() > FLOAT_DIGITS && Number::parse(value.text().trim_ascii().as_bytes()).is_some()
}

/// Whether it is an inferred integer column all of whose values a float64 keeps.
pub fn may_become_float(field: &Field) -> bool {
    field.data_type().is_integer()
        && field.native::<IntegerStyle>(STYLE).is_some_and(|own| own.style.is_inferred && !own.has_long_numbers)
}

/// A column that takes the values of both. Only a stated type can make it text: a stray value is rejected instead.
pub fn widened(old: &Field, new: &Field, is_stated: bool) -> Field {
    use DataType::*;
    let retyped = |data_type| old.clone().with_data_type(data_type);
    match (old.data_type(), new.data_type()) {
        (Utf8, Utf8) if is_stated && old.is_json() && !new.is_json() => new.clone(),
        (own, other)
            if own == other && old.fraction_digits().unwrap_or(9) < new.fraction_digits().unwrap_or(9) && is_stated =>
        {
            new.clone()
        }
        (own, other) if own == other => old.clone(),
        (Utf8, other) if other.is_nested() => old.clone(),
        (own, Utf8) if own.is_nested() && is_stated => new.clone(),
        (own, other) if own.is_nested() && other.is_nested() => widened_members(old, new),
        (own, other) if own.is_integer() && other.is_integer() => {
            let bits =
                |kind: &DataType| kind.primitive_width().unwrap_or(8) * 8 - usize::from(kind.is_signed_integer());
            let most = bits(own).max(bits(other));
            let are_unsigned = own.is_unsigned_integer() && other.is_unsigned_integer();
            let kinds = if are_unsigned { [UInt8, UInt16, UInt32, UInt64] } else { [Int8, Int16, Int32, Int64] };
            retyped(kinds.into_iter().find(|kind| bits(kind) >= most).unwrap_or(Decimal128(20, 0)))
        }
        (Float64, other)
            if other.is_numeric() && (!is_stated || digits(other).is_none_or(|(whole, scale)| whole + scale <= 15)) =>
        {
            old.clone()
        }
        (own, Float64)
            if own.is_numeric()
                && digits(own)
                    .is_none_or(|(whole, scale)| whole + scale <= 15 || (!is_stated && may_become_float(old))) =>
        {
            retyped(Float64)
        }
        (Int64, Float64) if !is_stated => retyped(LONG_FRACTION),
        (own, other)
            if let Some((own, other)) =
                digits(own).zip(digits(other)).filter(|(own, other)| own.0.max(other.0) + own.1.max(other.1) <= 76) =>
        {
            let scale = own.1.max(other.1);
            retyped(decimal_type(own.0.max(other.0) + scale, scale as i8))
        }
        (Date32, Timestamp(_, None)) if is_stated => new.clone(),
        (Timestamp(_, None), Date32) | (Binary, _) | (_, Binary) => old.clone(),
        _ if is_stated => Field::new(old.name(), Utf8, true),
        _ => old.clone(),
    }
}

/// A struct gets the fields of both. Values of different shapes have only JSON in common.
fn widened_members(old: &Field, new: &Field) -> Field {
    let wider = |own: &FieldRef, other: &FieldRef| Arc::new(widened(own, other, true));
    old.clone().with_data_type(match (old.data_type(), new.data_type()) {
        (DataType::List(own), DataType::List(other)) => DataType::List(wider(own, other)),
        (DataType::Map(own, _), DataType::Map(other, _)) => DataType::Map(wider(own, other), false),
        (DataType::Struct(own), DataType::Struct(other)) => {
            let kept =
                own.iter().map(|field| other.find(field.name()).map_or(field.clone(), |(_, new)| wider(field, new)));
            DataType::Struct(kept.chain(other.iter().filter(|new| own.find(new.name()).is_none()).cloned()).collect())
        }
        _ => return Field::new(old.name(), DataType::Utf8, true).with_json(),
    })
}

impl Draft {
    fn column(&mut self, name: &str) -> Option<&mut (String, Option<Field>, Guess)> {
        if !self.indices.contains_key(name) && self.columns.len() < MOST_COLUMNS {
            self.indices.insert(name.to_owned(), self.columns.len());
            self.columns.push((name.to_owned(), None, Guess::default()));
        }
        self.indices.get(name).map(|index| &mut self.columns[*index])
    }

    fn table(mut self, name: &TableName, definer: &Definer, known: Option<&Table>) -> Option<Table> {
        let own = known.map_or(&[][..], |known| &known.columns()[..known.columns().len() - definer.parts.len()]);
        let mut fields: Vec<Field> = own.iter().map(|field| Field::clone(field)).collect();
        for field in &mut fields {
            if let Some(declared) = definer.declared(name, field.name()) {
                *field = declared;
            }
        }
        for (column, guess) in std::mem::take(&mut self.of_tombstones) {
            if let Some((_, None, shown)) = self.column(&column)
                && shown.stream_field(&column).is_none()
            {
                *shown = guess;
            }
        }
        for (column, stated, guess) in self.columns {
            let declared = definer.declared(name, &column);
            let index = fields.iter().position(|field| *field.name() == column);
            let is_reserved = definer.parts.iter().any(|(field, _)| *field.name() == column)
                || (column == OPERATION_COLUMN && self.key.is_some());
            match (index, declared, stated) {
                _ if is_reserved => {}
                (Some(_), Some(_), _) => {}
                (Some(index), None, Some(stated)) => fields[index] = widened(&fields[index], &stated, true),
                (Some(index), None, None) => {
                    let guessed = if is_inferred(&fields[index]) { guess.stream_field(&column) } else { None };
                    fields[index] =
                        guessed.map_or(fields[index].clone(), |guessed| widened(&fields[index], &guessed, false));
                }
                // A field that has only been null has no type yet.
                (None, declared, stated) if fields.len() < MOST_COLUMNS => {
                    let is_coded = definer.options.format == Format::DebeziumJson;
                    // Such text may be a decimal.
                    let mark = |field: Field| match *field.data_type() == DataType::Utf8 && is_coded && !field.is_json()
                    {
                        true => field.with_native(STYLE, &Style { is_inferred: true, ..Style::default() }),
                        false => field,
                    };
                    let is_gone = |name: &&String| self.neighbours.get(&column).is_some_and(|row| !row.contains(*name));
                    let gone = Vec::from_iter(fields.iter().map(Field::name).filter(is_gone).cloned());
                    let new = declared.or(stated).or_else(|| guess.stream_field(&column).map(mark));
                    fields.extend(match gone.is_empty() {
                        true => new,
                        false => new.map(|field| field.with_derivation(&Derivation::Replaces(gone))),
                    });
                }
                (None, ..) => {}
            }
        }
        for field in fields.iter_mut().filter(|field| self.long.contains(field.name()) && may_become_float(field)) {
            let style = IntegerStyle { style: field.native(STYLE).unwrap_or_default(), has_long_numbers: true };
            *field = field.clone().with_native(STYLE, &style);
        }
        let key = known.map(|known| known.info.key.clone()).or(self.key);
        let mut table = definer.define(name, fields, key).ok()?;
        table.info.omits_values = self.omits_values || known.is_some_and(|known| known.info.omits_values);
        Some(table).filter(|table| Some(table) != known)
    }
}

impl Survey {
    pub fn encoded(&self) -> impl Iterator<Item = (&TableName, &str)> {
        self.0.iter().flat_map(|(name, draft)| {
            draft.encoded.iter().filter(|(_, may_be)| **may_be).map(move |(column, _)| (name, column.as_str()))
        })
    }

    pub fn mention(&mut self, name: TableName) {
        self.0.entry(name).or_default();
    }

    pub fn observe_tombstone(&mut self, name: TableName, record: &Record) {
        let guesses = &mut self.0.entry(name).or_default().of_tombstones;
        for (name, value) in &record.values {
            if guesses.len() < MOST_COLUMNS && !guesses.iter().any(|(own, _)| own == name) {
                guesses.push((name.to_string(), Guess::default()));
            }
            guesses.iter_mut().filter(|(own, _)| own == name).for_each(|(_, guess)| guess.observe(value));
        }
    }

    pub fn observe(&mut self, name: Cow<TableName>, record: &Record, definer: &Definer) {
        let draft = self.0.entry(name.into_owned()).or_default();
        draft.omits_values |= record.omits;
        if definer.options.format.is_of_changes() && draft.key.as_ref().is_none_or(Vec::is_empty) {
            draft.key = Some(record.key.iter().flatten().map(|name| name.to_string()).collect());
        }
        for (name, value) in record.before.iter().flatten().chain(&record.values) {
            if is_long_number(value) && !draft.long.contains(&**name) {
                draft.long.insert(name.to_string());
            }
        }
        let names = record.values.iter().map(|(name, _)| &**name);
        let has_new = || names.clone().any(|name| !draft.neighbours.contains_key(name));
        if definer.options.format.is_of_changes() && draft.neighbours.len() < MOST_COLUMNS && has_new() {
            let row = Rc::new(HashSet::from_iter(names.map(str::to_owned)));
            for name in row.iter() {
                draft.neighbours.entry(name.clone()).or_insert_with(|| row.clone());
            }
        }
        let Some(stated) = &record.stated else {
            for (name, value) in record.before.iter().flatten().chain(&record.values) {
                if let Some((.., guess)) = draft.column(name)
                    && *value != Raw::Null
                {
                    guess.observe(value);
                    if definer.options.format == Format::DebeziumJson {
                        *draft.encoded.entry(name.to_string()).or_insert(true) &= may_be_encoded(value);
                    }
                }
            }
            return;
        };
        if draft.stated.replace(stated.clone()).is_none_or(|last| !Rc::ptr_eq(&last, stated)) {
            for (field, _) in stated.iter() {
                if let Some((_, so_far, _)) = draft.column(field.name()) {
                    *so_far =
                        Some(so_far.as_ref().map_or_else(|| field.clone(), |so_far| widened(so_far, field, true)));
                }
            }
        }
    }

    /// The definitions that are new. A table that can't be defined is left out, so that its messages are rejected.
    pub fn tables<'a>(self, definer: &Definer, known: impl Fn(&TableName) -> Option<&'a Table>) -> Vec<Table> {
        self.0.into_iter().filter_map(|(name, draft)| draft.table(&name, definer, known(&name))).collect()
    }
}

#[cfg(test)]
mod tests {
    use weir_sdk::columns::typed_field;
    use weir_sdk::table::type_name;

    use super::*;

    #[test]
    fn an_integer_column_that_has_had_a_long_number_never_becomes_a_float() {
        let widened_by_a_fraction = |has_long_numbers| {
            let style = IntegerStyle { style: Style { is_inferred: true, ..Style::default() }, has_long_numbers };
            let old = Field::new("c", DataType::Int64, true).with_native(STYLE, &style);
            assert!(is_inferred(&old));
            type_name(&widened(&old, &Field::new("c", DataType::Float64, true), false))
        };
        assert_eq!([false, true].map(widened_by_a_fraction), ["float64", "decimal(38,19)"]);
    }

    #[test]
    fn a_stated_type_widens_the_same_in_either_order() {
        let cases = [
            ("int16", "int64", "int64"),
            ("uint32", "int8", "int64"),
            ("uint64", "int8", "decimal(20,0)"),
            ("decimal(5,4)", "int32", "decimal(14,4)"),
            ("float32", "float64", "float64"),
            ("int64", "float64", "text"),
            ("date", "datetime", "datetime"),
            ("json", "text", "text"),
            ("int32", "text", "text"),
        ];
        for (one, other, expected) in cases {
            let [one, other] = [one, other].map(|spelled| typed_field("c", spelled).unwrap());
            assert_eq!(
                [widened(&one, &other, true), widened(&other, &one, true)].map(|field| type_name(&field)),
                [expected; 2]
            );
        }
    }
}
