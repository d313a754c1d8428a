//! Deletes many rows of a table without a key in two statements. One deletion must take just one of several equal
//! rows, so the first statement counts them, and the second takes those of which none is to stay.

use std::collections::HashMap;

use weir_sdk::Result;
use weir_sdk::mysql::Failure;

use super::refusal;
use super::statements::{Packed, Row, Statement};
use crate::session::Session;

/// Fewer are quicker one by one.
const FEWEST_ROWS: usize = 4;
/// The server gives up on an index for a longer condition.
const MOST_ROWS: usize = 512;

/// Returns the rows that are yet to be deleted, one by one. None if the caller must roll back, and delete all so.
pub fn delete_together(session: &Session, statement: &Statement, packed: &Packed) -> Result<Option<Vec<Row>>> {
    let all = gather_equal(packed);
    let mut left = Vec::new();
    let mut rest = &all[..];
    while !rest.is_empty() {
        // The count names each value twice.
        let count = statement.rows_within(rest.iter().take(MOST_ROWS).flat_map(|equal| [equal[0]; 2]), u16::MAX.into());
        let (part, after) = rest.split_at((count / 2).max(1));
        rest = after;
        let deleted = match delete_part(session, statement, packed, part) {
            Ok(Some(deleted)) => deleted,
            Err(failure) if refusal::cause(failure.code).is_none() => return Err(failure.error),
            Ok(None) | Err(_) => return Ok(None),
        };
        let kept = part.iter().zip(deleted).filter(|(_, is_deleted)| !is_deleted);
        left.extend(kept.flat_map(|(equal, _)| equal).map(|row| Row::clone(row)));
    }
    Ok(Some(left))
}

fn gather_equal(packed: &Packed) -> Vec<Vec<&Row>> {
    let mut places = HashMap::new();
    let mut all = Vec::<Vec<&Row>>::new();
    for row in &packed.rows {
        let place = *places.entry((&packed.parameters[row.parameters.clone()], &row.tuple)).or_insert(all.len());
        if place == all.len() {
            all.push(Vec::new());
        }
        all[place].push(row);
    }
    all
}

/// Says of each group of equal rows whether it is deleted. None if the table was not as counted.
fn delete_part(
    session: &Session,
    statement: &Statement,
    packed: &Packed,
    part: &[Vec<&Row>],
) -> Result<Option<Vec<bool>>, Failure> {
    if part.iter().map(Vec::len).sum::<usize>() < FEWEST_ROWS {
        return Ok(Some(vec![false; part.len()]));
    }
    let parameters = |rows: &[&Row]| -> Vec<u8> {
        Vec::from_iter(rows.iter().map(|row| &packed.parameters[row.parameters.clone()])).concat()
    };
    let any_of = |rows: &[&Row]| Vec::from_iter(rows.iter().map(|row| statement.tuple_of(row))).join(" OR ");

    let table = &statement.table;
    let samples = Vec::from_iter(part.iter().map(|equal| equal[0]));
    let cases =
        samples.iter().enumerate().map(|(place, row)| format!(" WHEN {} THEN {place}", statement.tuple_of(row)));
    let counting = format!(
        "SELECT CASE{} END, COUNT(*) FROM {table} WHERE {} GROUP BY 1",
        String::from_iter(cases),
        any_of(&samples)
    );
    let counts = session.text_rows(&session.query(&counting, &parameters(&samples).repeat(2))?)?;

    let mut deleted = vec![false; part.len()];
    let mut expected = 0;
    for row in counts {
        let (Ok(place), Ok(count)) = (row[0].parse::<usize>(), row[1].parse::<usize>()) else { return Ok(None) };
        if part.get(place).is_some_and(|equal| count <= equal.len()) {
            deleted[place] = true;
            expected += count as u64;
        }
    }
    let doomed =
        Vec::from_iter(samples.iter().zip(&deleted).filter(|(_, is_deleted)| **is_deleted).map(|(row, _)| *row));
    if doomed.is_empty() {
        return Ok(Some(deleted));
    }
    let outcome = session.execute(&format!("DELETE FROM {table} WHERE {}", any_of(&doomed)), &parameters(&doomed))?;
    Ok((outcome.affected_rows == expected && outcome.warnings == 0).then_some(deleted))
}
