//! The queries by which the planner finds where to cut a table.

use weir_database::source::{Filter, Key, KeyProbe};
use weir_sdk::Result;

use super::scan::Scan;
use super::shared_snapshot::{self, SharedSnapshot};
use crate::session::{Session, quote, quote_all};

/// The server reads so many rows at once, unseen by a throttle, to spare reading all of a table.
const MOST_SORTED: u64 = 100_000;

pub fn key(
    session: &mut Session,
    scan: &Scan,
    shared_snapshot: Option<&SharedSnapshot>,
    probe: KeyProbe,
) -> Result<Option<Key>> {
    let ((range, parameters), skipped) = match probe {
        KeyProbe::First | KeyProbe::Last => (scan.range(None, None), 0),
        KeyProbe::Within { after, last, skipped } => (scan.range(after, Some(last)), skipped),
    };
    let is_last = matches!(probe, KeyProbe::Last);
    let keys = scan.select(&[quote_all(&scan.read_plan.order)], &range);
    let row = format!("{keys} {} OFFSET {skipped} LIMIT 1", scan.order_by(if is_last { " DESC" } else { "" }));
    // Only the one row's key is turned into text.
    let sql = format!("SELECT {} FROM ({row}) AS found", scan.key_texts().join(", "));
    // A copy must reach the last key of its snapshot. Any other key will do as the end of a range.
    let snapshot = if is_last { shared_snapshot.map(|shared_snapshot| &shared_snapshot.snapshot) } else { None };
    if let Some(snapshot) = snapshot {
        shared_snapshot::enter(session, snapshot, scan)?;
    }
    match session.select_any(&sql, &parameters) {
        Ok(mut rows) => Ok(rows.pop()),
        Err(failure) => Err(shared_snapshot::explain(session, snapshot, failure)),
    }
}

/// A filter is narrow if the server finds its rows in an index, and need not sort many.
pub fn judge_filter(session: &mut Session, scan: &Scan) -> Result<Filter> {
    let Some(filter) = scan.filter() else { return Ok(Filter::Broad) };
    if scan.read_plan.order.is_empty() {
        return Ok(Filter::Broad);
    }
    let query = format!("{} {}", scan.select(&[], &[filter]), scan.order_by(""));
    let plan = session.select_one(&format!("EXPLAIN (FORMAT JSON) {query}"), &[])?.unwrap_or_default();
    let unindexed = r#"exists(@."Relation Name") && !exists(@."Index Cond") && !exists(@."Recheck Cond")"#;
    let path =
        format!(r#"strict $.** ? (({unindexed}) || (@."Node Type" == "Sort" && @."Plan Rows" > {MOST_SORTED}))"#);
    let sql = "SELECT 1 FROM jsonb_path_query($1::jsonb, $2::jsonpath)";
    let is_broad = session.select_one(sql, &[&plan, &path])?.is_some();
    Ok(if is_broad { Filter::Broad } else { Filter::Narrow })
}

pub fn column_extremes(session: &mut Session, scan: &Scan) -> Result<Option<(i128, i128)>> {
    let Some(split_by) = &scan.read_plan.split_by else { return Ok(None) };
    let sql = scan.select(&[format!("min({0}), max({0})", quote(&split_by.column))], &[]);
    let extremes = session.select(&sql, &[])?.pop();
    Ok(extremes.and_then(|[lowest, highest]| lowest.parse().ok().zip(highest.parse().ok())))
}

pub fn column_quantiles(session: &mut Session, scan: &Scan, parts: u64) -> Result<Vec<String>> {
    let Some(split_by) = &scan.read_plan.split_by else { return Ok(Vec::new()) };
    let fractions = format!("ARRAY(SELECT part::float8 / {parts} FROM generate_series(1, {parts} - 1) AS part)");
    let quantiles = format!("percentile_disc({fractions}) WITHIN GROUP (ORDER BY {})", quote(&split_by.column));
    let all = scan.select(&[quantiles], &[]);
    let sql = format!("SELECT value FROM unnest(({all})) WITH ORDINALITY AS ends(value, place) ORDER BY place");
    Ok(session.select(&sql, &[])?.into_iter().map(|[end]| end).collect())
}
