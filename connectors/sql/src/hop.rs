//! Windows that overlap. A query computes the start of a row's last one, and the aggregation adds the earlier ones.

use datafusion_sql::sqlparser::ast::{DateTimeField, Expr, Interval};

const MOST_WINDOWS_PER_ROW: i64 = 10_000;
const HOUR: i64 = 3_600_000_000;
pub const USAGE: &str = "a query has one HOP(time, step, length), whose INTERVALs are whole seconds, minutes, hours or days, \
                         and whose length is from 1 to 10,000 steps";

fn micros(value: &Expr) -> Option<i64> {
    let Expr::Interval(Interval { value, leading_field: Some(unit), last_field: None, .. }) = value else {
        return None;
    };
    let seconds = match unit {
        DateTimeField::Second | DateTimeField::Seconds => 1,
        DateTimeField::Minute | DateTimeField::Minutes => 60,
        DateTimeField::Hour | DateTimeField::Hours => 3600,
        DateTimeField::Day | DateTimeField::Days => 86_400,
        _ => return None,
    };
    value
        .to_string()
        .trim_matches('\'')
        .parse::<i64>()
        .ok()
        .filter(|count| *count > 0)?
        .checked_mul(seconds * 1_000_000)
}

/// The windows' length, and the SQL for a call of hop, hop_start or hop_end.
pub fn template(name: &str, arguments: &[Expr]) -> Option<(i64, String)> {
    let [_, step, length] = arguments else { return None };
    let (step, length) = micros(step).zip(micros(length))?;
    let template = match name {
        // Short steps go by elapsed time, and taking a negative span away keeps their end off the calendar.
        "hop_end" if step <= HOUR => format!("date_bin($2, $1) - INTERVAL '-{}' SECOND", length / 1_000_000),
        "hop_end" => "date_bin($2, $1) + $3".to_owned(),
        _ => "date_bin($2, $1)".to_owned(),
    };
    (length % step == 0 && length / step <= MOST_WINDOWS_PER_ROW).then_some((length, template))
}
