//! How far a table's copy has come, as `host status`, the pages and a run's history show it.

use serde::{Serialize, Serializer};

use super::state::{State, TableState, TargetState};

/// In the order of progress, so the least of several shares' phases is that of the table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TablePhase {
    #[default]
    Copying,
    /// Its rows are read, and a sink holds them back until the whole copy ends.
    Staged,
    /// Its rows are read, and the changes that were made meanwhile are not applied yet.
    CatchingUp,
    Copied,
    Dropped,
}

impl TablePhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Copying => "copying",
            Self::Staged => "staged",
            Self::CatchingUp => "catching up",
            Self::Copied => "copied",
            Self::Dropped => "dropped",
        }
    }

    pub fn is_read(self) -> bool {
        self != Self::Copying
    }
}

impl Serialize for TablePhase {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl State {
    pub fn phase(&self, table: &TableState) -> TablePhase {
        let source = self.sources.get(&table.source);
        let is_read = source.is_some_and(|source| source.read_tables.contains(&table.name.to_string()));
        self.phase_given(table, is_read)
    }

    /// For a running job, which knows before its next checkpoint that a table is read to its end.
    pub fn phase_given(&self, table: &TableState, is_read: bool) -> TablePhase {
        if table.dropped {
            TablePhase::Dropped
        } else if table.copied {
            TablePhase::Copied
        } else if !is_read {
            TablePhase::Copying
        } else if self.is_unbounded {
            TablePhase::CatchingUp
        } else if table.targets.values().any(TargetState::is_held) {
            TablePhase::Staged
        } else {
            TablePhase::Copied
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_contract::documents::TablePlan;
    use weir_contract::name::TableName;

    use super::TablePhase::*;
    use super::*;

    #[test]
    fn a_table_that_is_read_is_copied_only_once_its_target_can_have_it() {
        let name = TableName::new("", "t");
        let plain = TableState { dropped: false, ..TableState::new("source".into(), name.clone()) };
        let target = TargetState {
            id: 0,
            name,
            definition: Vec::new().into(),
            plan: Some(TablePlan { hold: true, ..TablePlan::default() }),
            shared: false,
            is_already_open: false,
            copied: false,
            origin: None,
        };
        let held = TableState { targets: [("sink".into(), target)].into(), ..plain.clone() };
        let copied = TableState { copied: true, ..plain.clone() };
        let dropped = TableState { dropped: true, ..copied.clone() };
        let bounded = State::default();
        let following = State { is_unbounded: true, ..State::default() };
        let complete = State { complete: true, ..State::default() };
        let cases = [
            (&bounded, &plain, [Copying, Copied]),
            (&bounded, &held, [Copying, Staged]),
            (&following, &plain, [Copying, CatchingUp]),
            (&following, &copied, [Copied, Copied]),
            (&following, &dropped, [Dropped, Dropped]),
            (&complete, &held, [Copying, Staged]),
        ];
        for (state, table, expected) in cases {
            assert_eq!([false, true].map(|is_read| state.phase_given(table, is_read)), expected);
        }
    }
}
