//! Reads a list, map or struct from JSON.

use std::collections::BTreeMap;

use arrow_schema::{DataType, TimeUnit};
use serde_json::value::RawValue;

use super::{Raw, ValueParser};
use crate::builder::ColumnBuilder;
use crate::time::Moment;
use weir_contract::calendar::MICROS_PER_DAY;

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// In the order in which they are written.
fn entries_of(text: &str) -> Option<Vec<(String, &RawValue)>> {
    let mut entries = Vec::from_iter(serde_json::from_str::<Object>(text).ok()?);
    entries.sort_by_key(|(_, value)| value.get().as_ptr());
    Some(entries)
}

/// For a year that has no four digits. The calendar repeats itself after 400 years.
fn distant_micros(text: &str) -> Option<i64> {
    let (year, rest) = text.split_at(text.get(1..)?.find('-')? + 1);
    let year = year.parse::<i32>().ok().filter(|year| !(0..=9999).contains(year))?;
    let near = Moment::parse(format!("{}{rest}", 2000 + year.rem_euclid(400)).as_bytes())?;
    let micros = near.date(None)?.to_micros(near.micros_of_day.unwrap_or(0)) - near.offset.unwrap_or(0);
    i64::from(year.div_euclid(400) - 5).checked_mul(146_097 * MICROS_PER_DAY)?.checked_add(micros)
}

impl ValueParser {
    pub(super) fn push_nested(&self, text: &str, column: &mut ColumnBuilder) -> Option<()> {
        let rows = column.len();
        let pushed = self.push_members(text, column);
        if pushed.is_some() {
            column.end_nested(true)
        } else {
            column.truncate(rows)
        }
        pushed
    }

    fn push_member(&self, value: Option<&RawValue>, column: &mut ColumnBuilder) -> Option<()> {
        let raw = match value.map_or("null", RawValue::get) {
            "null" => Raw::Null,
            quoted if quoted.starts_with('"') => {
                Raw::String(serde_json::from_str::<String>(quoted).ok()?.into(), quoted)
            }
            other => Raw::Json(other),
        };
        if self.push(&raw, column).is_err() {
            match column.data_type() {
                DataType::Date32 => column.push(i32::try_from(distant_micros(raw.text())? / MICROS_PER_DAY).ok()?),
                DataType::Timestamp(TimeUnit::Microsecond, _) => column.push(distant_micros(raw.text())?),
                _ => return None,
            }
        }
        Some(())
    }

    fn push_members(&self, text: &str, column: &mut ColumnBuilder) -> Option<()> {
        match (column.data_type(), &self.members[..]) {
            (DataType::List(_), [(_, item)]) => {
                let items = serde_json::from_str::<Vec<&RawValue>>(text).ok()?;
                items.into_iter().try_for_each(|value| item.push_member(Some(value), &mut column.members[0]))
            }
            (DataType::Map(..), [(_, pair)]) => {
                let entries = &mut column.members[0];
                for (key, value) in entries_of(text)? {
                    pair.members[0].1.push(&Raw::Untyped(&key), &mut entries.members[0]).ok()?;
                    pair.members[1].1.push_member(Some(value), &mut entries.members[1])?;
                    entries.end_nested(true);
                }
                Some(())
            }
            _ => {
                let mut object = serde_json::from_str::<Object>(text).ok()?;
                for ((name, parser), member) in self.members.iter().zip(&mut column.members) {
                    parser.push_member(object.remove(name), member)?;
                }
                object.values().all(|unknown| unknown.get() == "null").then_some(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::Field;

    use super::*;
    use crate::cell::Cells;
    use weir_contract::nested::{list_of, map_of};

    #[test]
    fn any_year_comes_back() {
        let instant = Field::new("", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), true);
        let list = Field::new("l", list_of(instant), true);
        let text = r#"["10000-01-01T04:59:59Z","-0044-03-15T00:00:00Z"]"#;
        let mut column = ColumnBuilder::new(list.data_type(), 0).unwrap();
        ValueParser::new(&list).push(&Raw::Json(text), &mut column).unwrap();
        assert_eq!(Cells::new(&list, &column.finish().unwrap()).get(0).to_text(), text);
    }

    #[test]
    fn a_value_that_fails_halfway_leaves_nothing() {
        let field = |name: &str, data_type| Field::new(name, data_type, true);
        let counts = map_of(field("", DataType::Int8), field("", list_of(field("", DataType::Int8))));
        let whole = Field::new_struct("s", vec![field("a", DataType::Utf8), field("b", counts)], true);
        let parser = ValueParser::new(&whole);
        let mut column = ColumnBuilder::new(whole.data_type(), 0).unwrap();
        let good = [r#"{"a":"","b":{"4":[1,null],"2":null}}"#, "", r#"{"a":null,"b":{"3":[]}}"#];
        for text in good {
            for bad in [r#"{"a":"x","b":{"1":[1],"2":[3,300]}}"#, r#"{"a":"x","c":1}"#, r#"{"b":{"":[]}}"#, "[]"] {
                assert!(parser.push(&Raw::Json(bad), &mut column).is_err(), "{bad}");
            }
            parser.push(&Raw::Json(text), &mut column).unwrap();
        }
        let values = column.finish().unwrap();
        assert_eq!([0, 1, 2].map(|row| Cells::new(&whole, &values).get(row).to_text()), good);
    }
}
