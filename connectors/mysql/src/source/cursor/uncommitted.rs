//! Finds out how low a row may lie that has yet to commit.

use std::collections::HashSet;

use weir_sdk::calendar::MICROS_PER_SECOND;
use weir_sdk::mysql::Value;
use weir_sdk::{Result, system};

use super::{Cursor, number};
use crate::session::{DENIED, Session, quote};
use crate::source::scan::Scan;

const MOST_ROWS: usize = 500_000;

/// What the server says of the transactions that write.
pub struct Writers {
    /// None is open for certain.
    pub are_absent: bool,
    /// For how long the oldest has been, in microseconds. A statement's time is that of its beginning.
    pub age: i128,
}

pub fn writers(session: &Session) -> Result<Writers> {
    // The list is a cache, which is up to date only if it has this very query.
    let token = format!("weir{:016x}", system::random());
    let sql = format!(
        "SELECT trx_query LIKE '%{token}%', trx_rows_modified + trx_lock_structs > 0 AND trx_is_read_only = 0, \
         TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')) \
         FROM information_schema.INNODB_TRX"
    );
    session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
    let listed = session.show(&sql);
    session.run("COMMIT")?;
    let rows = match listed {
        Err(failure) if DENIED.contains(&failure.code) => return blocked_statements(session),
        other => other?,
    };
    let seconds = |row: &Vec<String>| row[2].parse::<i128>().ok();
    let oldest = rows.iter().filter(|row| row[1] == "1").map(|row| seconds(row).unwrap_or(0)).max();
    // Servers differ in the zone that they show this time in, which this session's own transaction tells.
    let own = rows.iter().find(|row| row[0] == "1").map(|row| seconds(row).unwrap_or(0));
    let age = oldest.map_or(0, |oldest| (oldest - own.unwrap_or(0)).max(0) + 1);
    Ok(Writers { are_absent: own.is_some() && oldest.is_none(), age: age * i128::from(MICROS_PER_SECOND) })
}

/// Without PROCESS, only the number of statements that wait for a row is known.
fn blocked_statements(session: &Session) -> Result<Writers> {
    let is_blocked = session.status("Innodb_row_lock_current_waits")?.is_some_and(|count| count != "0");
    let seconds = if is_blocked { session.number("SELECT @@GLOBAL.innodb_lock_wait_timeout")? } else { 0 };
    Ok(Writers { are_absent: false, age: i128::from(seconds) * i128::from(MICROS_PER_SECOND) })
}

impl Cursor {
    /// Each row's cursor, with a checksum of its key.
    fn list(&self, session: &Session, scan: &Scan, low: i128, high: i128) -> Result<Vec<(Option<i128>, Option<i128>)>> {
        let key = scan.read_plan.order.iter().flat_map(|order| &order.parts);
        let key = String::from_iter(key.map(|part| format!(", CAST({} AS BINARY)", quote(&part.column))));
        let value = self.value();
        let relation = &scan.relation;
        let above = self.compare(">=", low);
        let under = self.compare("<=", high);
        session.query(
            &format!(
                "SELECT {value}, CRC32(CONCAT_WS(',', ''{key})) FROM {relation} WHERE {above} AND {under} LIMIT {}",
                MOST_ROWS + 1
            ),
            &[],
        )?;
        let values = session.map_rows(2, |_, value: Value| Ok(number(value)))?;
        Ok(values.into_iter().map(|row| (row[0], row[1])).collect())
    }

    /// The lowest value in the range that a row has which was not committed a moment ago. It needs no privilege.
    pub(super) fn lowest_uncommitted(
        &self,
        session: &Session,
        scan: &Scan,
        low: i128,
        high: i128,
    ) -> Result<Option<i128>> {
        let committed = self.list(session, scan, low, high)?;
        if committed.len() > MOST_ROWS {
            let middle = low + (high - low) / 2;
            let lower = if low == high { Some(low) } else { self.lowest_uncommitted(session, scan, low, middle)? };
            return lower.map_or_else(|| self.lowest_uncommitted(session, scan, middle + 1, high), |low| Ok(Some(low)));
        }
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")?;
        let all = self.list(session, scan, low, high);
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        let all = all?;
        let committed = HashSet::<_>::from_iter(committed);
        let lowest = all.iter().filter(|row| !committed.contains(row)).filter_map(|(value, _)| *value).min();
        Ok(if all.len() > MOST_ROWS { Some(low) } else { lowest })
    }
}
