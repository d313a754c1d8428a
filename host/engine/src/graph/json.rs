//! Compares JSON values whose texts differ.

use serde_json::Value;

/// A text that equal JSON values share.
pub fn canonical_json(text: &str) -> String {
    let Ok(mut value) = serde_json::from_str::<Value>(text) else { return text.to_owned() };
    value.sort_all_objects();
    settle_numbers(&mut value);
    value.to_string()
}

fn settle_numbers(value: &mut Value) {
    match value {
        Value::Number(number) => {
            let whole = number.as_f64().filter(|float| number.is_f64() && float.fract() == 0.0 && float.abs() < 9e18);
            whole.into_iter().for_each(|whole| *value = (whole as i64).into());
        }
        Value::Array(items) => items.iter_mut().for_each(settle_numbers),
        Value::Object(members) => members.values_mut().for_each(settle_numbers),
        _ => {}
    }
}
