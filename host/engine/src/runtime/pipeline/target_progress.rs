//! Notices a target that has been set back, as by a restore or a failover.
//!
//! A sink that offers it keeps one number with its rows: that of the checkpoint which counts on them. The checkpoint has
//! that number for each table, as of the table's last change.
//!
//! These numbers have nothing to do with a batch's `Mark`, which is a position in a source's log.

use std::collections::HashSet;

use weir_contract::documents::PROGRESS_SLOT;
use weir_contract::{Error, Result};

use crate::graph::roles::Committer;
use crate::state::checkpoint::{Checkpoints, State};

/// In place of a table's number, until it is repaired or copied again.
const BEHIND: u64 = u64::MAX;
const MOST_NAMED: usize = 10;

/// Takes the markers that a sink has just recovered. Returns whether they show that further tables are behind.
pub fn compare(state: &mut State, sink: &str, markers: &[(u32, u64)]) -> bool {
    let Some((_, found)) = markers.iter().find(|(slot, _)| *slot == PROGRESS_SLOT) else {
        state.target_progress.remove(sink);
        return false;
    };
    let numbers = state.target_progress.entry(sink.to_owned()).or_default().values_mut();
    let mut has_lost_changes = false;
    for number in numbers.filter(|number| (found + 1..BEHIND).contains(number)) {
        *number = BEHIND;
        has_lost_changes = true;
    }
    has_lost_changes
}

/// Comes just before a checkpoint is stored, when what was done to these tables is durable.
pub fn advance(
    committer: &mut Committer,
    checkpoints: &Checkpoints,
    state: &mut State,
    tables: Vec<u32>,
) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let Some(numbers) = state.target_progress.get_mut(&committer.stage.name) else { return Ok(()) };
    let number = checkpoints.next_number();
    committer.commit(number, &[], &[])?;
    for id in tables {
        let stored = numbers.entry(id).or_default();
        *stored = number.max(*stored);
    }
    Ok(())
}

/// The tables of which this sink has taken rows between two states.
pub fn written(sink: &str, earlier: &State, later: &State) -> Vec<u32> {
    let count = |state: &State, id: usize| state.tables.get(id)?.tally.written.get(sink).copied();
    (0..later.tables.len()).filter(|id| count(earlier, *id) != count(later, *id)).map(|id| id as u32).collect()
}

pub fn is_behind(state: &State, sink: &str, id: u32) -> bool {
    state.target_progress.get(sink).and_then(|numbers| numbers.get(&id)) == Some(&BEHIND)
}

/// The table has been compared with its source, and made equal.
pub fn clear(state: &mut State, sink: &str, id: u32) {
    state
        .target_progress
        .get_mut(sink)
        .into_iter()
        .for_each(|numbers| numbers.retain(|own, number| (*own, *number) != (id, BEHIND)));
}

/// Fails if a table that the job still has is behind.
pub fn check(state: &State, absent: &HashSet<u32>) -> Result<()> {
    let refusal = |sink: &String| {
        let tables = state.tables.iter().zip(0..).filter(|(table, id)| !table.dropped && !absent.contains(id));
        let behind = tables.filter(|(table, id)| is_behind(state, sink, *id) && !table.restarts);
        let mut names = Vec::from_iter(behind.map(|(table, _)| table.name.to_string()));
        let further = names.len().checked_sub(MOST_NAMED).filter(|count| *count > 0);
        names.truncate(MOST_NAMED);
        names.extend(further.map(|count| format!("and {count} more")));
        (!names.is_empty()).then(|| {
            Error::data(format!(
                "{sink}: the target is behind the checkpoint, as after a restore or a failover, and lacks changes to {}. \
                 Mend it with `host verify --repair`, or copy those tables again with `host resync`",
                names.join(", ")
            ))
        })
    };
    Error::all(state.target_progress.keys().filter_map(refusal))
}

/// Has each sink that was written to between the two states store the next checkpoint's number.
pub fn advance_all(
    committers: &mut [Committer],
    checkpoints: &Checkpoints,
    last: &State,
    next: &mut State,
) -> Result<()> {
    for committer in committers {
        let written = written(&committer.stage.name, last, next);
        advance(committer, checkpoints, next, written)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tables_that_changed_after_the_targets_number_are_behind_and_stay_so() {
        let mut state = State::default();
        state.target_progress.insert("sink".into(), [(0, 4), (1, 7), (2, 9)].into());
        assert!(compare(&mut state, "sink", &[(0, 99), (PROGRESS_SLOT, 7)]));
        assert!(!compare(&mut state, "sink", &[(PROGRESS_SLOT, 12)]));
        assert_eq!([0, 1, 2].map(|id| is_behind(&state, "sink", id)), [false, false, true]);
        clear(&mut state, "sink", 2);
        assert!(!is_behind(&state, "sink", 2));
    }
}
