//! Measures a cursor, and finds the transactions that may yet commit rows under its highest value.

use std::ops::Range;
use std::time::Duration;

use weir_database::source::window::{CursorBounds, CursorProbe, Storage};
use weir_sdk::{Error, Result, system};

use super::Cursor;
use crate::session::{Session, quote, quote_table};
use crate::source::scan::Scan;

/// Most transactions end within these pauses, and then need hold no floor until the next poll.
const PAUSES: [u64; 4] = [5, 45, 200, 750];
/// One less than a window's holds.
const MOST_HORIZONS: usize = 15;
const ZONE: &str = "(SELECT reset_val FROM pg_settings WHERE name = 'TimeZone')";

pub struct CursorQueries<'a> {
    pub cursor: &'a Cursor,
    pub session: &'a mut Session,
    pub scan: &'a Scan,
}

/// An id, and the age in microseconds if the account may see it.
type Transaction = (String, Option<i128>);

impl CursorQueries<'_> {
    fn numbers<const N: usize>(&mut self, sql: &str) -> Result<[Option<i128>; N]> {
        let row = self.session.select::<N>(sql, &[])?.pop();
        Ok(row.map_or([None; N], |row| row.map(|text| text.parse().ok())))
    }

    fn extreme(&mut self, function: &str, condition: &str) -> Result<Option<i128>> {
        let value = self.cursor.number(&format!("{function}({})", quote(&self.cursor.name)));
        let [found] = self.numbers(&self.scan.select(&[value], &[condition.to_owned()]))?;
        Ok(found)
    }

    /// SQL for whether the cursor is of this type.
    fn is_of_type(&self, name: &str) -> String {
        format!(
            "pg_typeof((SELECT {} FROM {} LIMIT 0)) = '{name}'::regtype",
            quote(&self.cursor.name),
            self.scan.relation
        )
    }

    /// A time is taken when its transaction begins, and an id only when that writes.
    fn open_transactions(&mut self) -> Result<Vec<Transaction>> {
        let sequences =
            "SELECT seqrelid FROM pg_sequence JOIN pg_depend ON objid = seqrelid JOIN tree ON refobjid = id";
        let own = format!("AND relation IN ({} SELECT id FROM tree UNION {sequences})", self.scan.tree()?);
        let database = "(SELECT oid FROM pg_database WHERE datname = current_database())";
        let writes = format!("mode = 'RowExclusiveLock' AND database = {database} {own}");
        let any = "locktype = 'virtualxid' AND granted AND datname = current_database()";
        let sql = format!(
            "SELECT DISTINCT virtualtransaction, (extract(epoch FROM now() - xact_start) * 1000000)::bigint \
             FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) \
             WHERE ({writes} OR {}) AND (pid IS NULL OR usesysid IS NOT NULL AND application_name <> 'weir')",
            if self.cursor.scale.is_integer() { "false" } else { any }
        );
        Ok(self.session.select(&sql, &[])?.into_iter().map(|[id, age]| (id, age.parse().ok())).collect())
    }

    fn lasting_transactions(&mut self) -> Result<Vec<Transaction>> {
        let mut lasting = self.open_transactions()?;
        let is_old = |(_, age): &Transaction| age.is_some_and(|micros| micros > 1_000_000);
        for pause in PAUSES {
            if lasting.iter().all(is_old) {
                break;
            }
            system::sleep(Duration::from_millis(pause))?;
            let open = self.open_transactions()?;
            lasting = open.into_iter().filter(|(id, _)| lasting.iter().any(|(own, _)| own == id)).collect();
        }
        Ok(lasting)
    }

    /// A standby knows only below which id all of the primary's transactions have ended. None on a primary.
    fn horizons(&mut self, earlier: &[String]) -> Result<Option<Vec<String>>> {
        let sql = "SELECT txid_snapshot_xmin(now), txid_snapshot_xmax(now) FROM txid_current_snapshot() AS now WHERE pg_is_in_recovery()";
        let [Some(oldest), Some(next)] = self.numbers(sql)? else { return Ok(None) };
        let unmet =
            earlier.iter().filter_map(|id| id.parse().ok()).filter(|id: &i128| *id > oldest).take(MOST_HORIZONS);
        Ok(Some(unmet.chain((next > oldest).then_some(next)).map(|id| id.to_string()).collect()))
    }

    /// A foreign table has none, and a grant on some columns does not show them.
    fn may_see_writers(&mut self) -> Result<bool> {
        let sql = "SELECT 1 FROM pg_class WHERE oid = $1::text::regclass AND relkind <> 'f' AND has_table_privilege(oid, 'SELECT')";
        Ok(self.session.select_one(sql, &[&quote_table(self.scan.table.name())])?.is_some())
    }

    fn integer_bounds(&mut self) -> Result<CursorBounds> {
        let lowest = self.extreme("min", "true")?;
        let top = self.extreme("max", "true")?;
        let mut bounds = CursorBounds { lowest, top, floor: top, ..CursorBounds::default() };
        let table = &self.scan.table;
        if self.scan.reads.contains(table.name()) && self.may_see_writers()? {
            // The first row has another writer once the table is filled anew, in whichever way.
            let is_first = lowest.map_or("false".into(), |lowest| format!("{} = {lowest}", quote(&self.cursor.name)));
            let id = self.session.select_one(&self.scan.select(&["min(xmin::text)".to_owned()], &[is_first]), &[])?;
            bounds.storage = id.map(|id| Storage::new(id, table));
        }
        Ok(bounds)
    }

    fn time_bounds(&mut self) -> Result<CursorBounds> {
        // A time in the future must not lift the floor over the rows that are still to come. One without a zone may be
        // in UTC, in the job's zone, or in the one that sessions begin with.
        let column = quote(&self.cursor.name);
        let is_instant = self.is_of_type("timestamptz");
        let present = format!(
            "CASE WHEN {is_instant} THEN localtimestamp ELSE \
             greatest(localtimestamp, now() AT TIME ZONE 'UTC', now() AT TIME ZONE {ZONE}) END + interval '1 second'"
        );
        let top = self.extreme("max", &format!("{column} < 'infinity'"))?;
        let high = self.extreme("max", &format!("{column} <= {present}"))?;
        let shortfall = |zone: &str| {
            let local = |hours: i32| format!("((now() + interval '{hours} hours') AT TIME ZONE {zone})");
            format!("interval '4 hours' - ({} - {})", local(2), local(-2))
        };
        let shortfall = format!("greatest({}, {})", shortfall(ZONE), shortfall("current_setting('TimeZone')"));
        let sql = format!("SELECT (extract(epoch FROM {shortfall}) * 1000000)::bigint WHERE NOT {is_instant}");
        let [set_back] = self.numbers(&sql)?;
        Ok(CursorBounds { top, floor: high.map(|high| high - set_back.unwrap_or(0).max(0)), ..CursorBounds::default() })
    }
}

impl CursorProbe for CursorQueries<'_> {
    fn bounds(&mut self, _: Option<i128>, earlier: &[String]) -> Result<CursorBounds> {
        let scale = self.cursor.scale;
        let mut bounds = if scale.is_integer() { self.integer_bounds()? } else { self.time_bounds()? };
        let mut oldest = 0;
        if let Some(horizons) = self.horizons(earlier)? {
            bounds.open = horizons;
        } else {
            for (id, age) in self.lasting_transactions()? {
                match age.filter(|_| !scale.is_integer()) {
                    Some(age) => oldest = oldest.max(age),
                    None => bounds.open.push(id),
                }
            }
        }
        let depth = self.scan.lookback(self.cursor)? + oldest;
        Ok(CursorBounds {
            floor: bounds.floor.map(|high| scale.floor(high, depth)),
            has_uncommitted: oldest > 0,
            ..bounds
        })
    }

    fn count_local(&mut self, range: Range<i128>) -> Result<Option<u64>> {
        if self.cursor.scale.is_integer() {
            return Ok(None);
        }
        let column = quote(&self.cursor.name);
        let [low, high] = [range.start, range.end].map(|end| self.cursor.literal(end));
        let counting =
            self.scan.select(&["count(*)".to_owned()], &[format!("{column} >= {low} AND {column} < {high}")]);
        let [count] = self.numbers(&format!("SELECT ({counting}) WHERE {}", self.is_of_type("timestamp")))?;
        count.map(|count| u64::try_from(count).map_err(Error::internal)).transpose()
    }
}
