//! Spells a list, map or struct alike, however a target holds its members.

use arrow_schema::{DataType, Field, TimeUnit};
use serde_json::Value;
use weir_contract::nested::members;
use weir_contract::table::ColumnMetadata;
use weir_values::cell::Cell;
use weir_values::time::Moment;
use weir_values::zone::Zone;

fn settle_time(text: &str, zone: &Zone) -> Option<String> {
    let moment = Moment::parse(text.as_bytes())?;
    let micros = moment.date(None)?.to_micros(moment.micros_of_day.unwrap_or(0)) - moment.offset.unwrap_or(0);
    Some(zone.to_clock(Cell::of_ticks(micros, TimeUnit::Microsecond, moment.offset.is_some())?).to_text())
}

fn settle(value: &mut Value, field: &Field, zone: &Zone) {
    // A target may hold such a member as text.
    while (field.is_json() || field.data_type().is_nested())
        && let Some(inner) = value.as_str().and_then(|text| serde_json::from_str(text).ok())
    {
        *value = inner;
    }
    match (value, field.data_type()) {
        (Value::Array(items), DataType::List(item)) => items.iter_mut().for_each(|value| settle(value, item, zone)),
        (Value::Object(entries), DataType::Map(pair, _)) if let [_, own] = members(pair.data_type()) => {
            entries.values_mut().for_each(|value| settle(value, own, zone))
        }
        (Value::Object(values), DataType::Struct(fields)) => {
            fields
                .iter()
                .for_each(|own| values.get_mut(own.name()).into_iter().for_each(|value| settle(value, own, zone)));
            values.retain(|_, value| !value.is_null());
        }
        (Value::String(text), DataType::Timestamp(..)) if let Some(settled) = settle_time(text, zone) => {
            *text = settled
        }
        _ => {}
    }
}

/// As JSON. `field` is the source's.
pub fn settled(cell: Cell, field: &Field, zone: &Zone) -> String {
    let text = cell.to_text();
    let Ok(mut value) = serde_json::from_str::<Value>(&text) else { return text };
    settle(&mut value, field, zone);
    value.to_string()
}
