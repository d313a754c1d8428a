//! SQL that reads and compares a TIMESTAMP exactly in a session that is not in UTC, where one clock time may be two instants.

use serde::{Deserialize, Serialize};

/// Within these, the server converts a time between zones.
const CONVERTIBLE: std::ops::Range<&str> = "'1970-01-03".."'2038-01-17";
/// Set while rows are read whose instants can be trusted even near a change of the clocks.
pub const IS_EXACT: &str = "@weir_is_exact";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Instants {
    /// The session is in UTC, or the column is no TIMESTAMP.
    #[default]
    Plain,
    /// Those of a base table.
    Stored,
    /// Those of a view or a query, which MySQL gives only by way of their clock times until it has stored them.
    Derived,
}

/// Whether the clocks change within three hours of the column's value.
pub fn is_near_change(column: &str) -> String {
    format!("UNIX_TIMESTAMP({column} + INTERVAL 3 HOUR) - UNIX_TIMESTAMP({column} - INTERVAL 3 HOUR) <> 21600")
}

impl Instants {
    pub fn are_plain(&self) -> bool {
        *self == Self::Plain
    }

    /// The column's value in UTC.
    pub fn value(self, column: &str) -> String {
        let seconds = format!("UNIX_TIMESTAMP({column})");
        match self {
            Self::Plain => column.to_owned(),
            _ => format!(
                "IF({seconds} > 0, TIMESTAMP'1970-01-01 00:00:00' + INTERVAL {seconds} SECOND, CAST({column} AS DATETIME(6)))"
            ),
        }
    }

    /// `literal` is in UTC. Beside the exact condition stands a wider one on the clock time, which an index can serve.
    pub fn compare(self, column: &str, operator: &str, literal: &str) -> String {
        let exact = format!("{} {operator} {literal}", self.value(column));
        let exact = match self {
            Self::Plain => return exact,
            Self::Stored => exact,
            Self::Derived => format!("({exact} OR {IS_EXACT} IS NULL AND {})", is_near_change(column)),
        };
        let local = |hours: i32| {
            let time = format!("CAST({literal} AS DATETIME(6)) + INTERVAL {hours} HOUR");
            format!("CONVERT_TZ({time}, '+00:00', @@SESSION.time_zone) - INTERVAL {hours} HOUR")
        };
        let lower = (!operator.starts_with('<')).then(|| format!("{column} >= LEAST({}, {})", local(0), local(2)));
        let upper = (!operator.starts_with('>')).then(|| format!("{column} <= GREATEST({}, {})", local(0), local(-2)));
        let mut conditions = Vec::new();
        if CONVERTIBLE.contains(&literal) {
            conditions.extend(lower.into_iter().chain(upper));
        }
        conditions.push(exact);
        format!("({})", conditions.join(" AND "))
    }
}
