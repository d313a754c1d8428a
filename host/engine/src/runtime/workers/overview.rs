//! One state that stands for all a job's shares. It is only for showing.

use std::collections::HashMap;

use weir_contract::Result;
use weir_contract::share::Sharing;

use super::{newest, states};
use crate::job::Places;
use crate::metrics::lag::{self, Liveness};
use crate::state::checkpoint::{Label, State, TablePhase, TableState};

#[derive(Default)]
pub struct Overview {
    pub state: State,
    /// Of each table in `state`, by index.
    phases: Vec<TablePhase>,
}

impl Overview {
    /// None if the job has no checkpoint.
    pub fn read(places: &Places, liveness: Liveness) -> Result<Option<Self>> {
        let Some(mut lead) = newest(places)? else { return Ok(None) };
        let Some(division) = lead.division.as_ref().filter(|division| division.is_in_force()) else {
            lag::refresh(&places.checkpoints, &mut lead, liveness)?;
            let phases = lead.tables.iter().map(|table| lead.phase(table)).collect();
            return Ok(Some(Self { state: lead, phases }));
        };
        let mut whole =
            State { stored_at: crate::now_text(), complete: division.sharing != Sharing::Splits, ..State::default() };
        let mut phases = Vec::<TablePhase>::new();
        let mut positions = HashMap::<Label, usize>::new();
        for ((own, mut state), index) in states(places)?.into_iter().zip(0..) {
            lag::refresh(&own.checkpoints, &mut state, liveness)?;
            let is_own = |table: &TableState| division.share.owner(&table.name).is_none_or(|owner| owner == index);
            for table in std::mem::take(&mut state.tables).into_iter().filter(is_own) {
                let phase = state.phase(&table);
                if let Some(&position) = positions.get(&table.label()) {
                    phases[position] = phases[position].min(phase);
                    whole.tables[position].copied &= table.copied;
                    whole.tables[position].tally.add(&table.tally);
                } else {
                    positions.insert(table.label(), phases.len());
                    phases.push(phase);
                    whole.tables.push(table);
                }
            }
            whole.is_unbounded |= state.is_unbounded;
            whole.complete &= state.complete;
            let stored_at = if state.stored_at.is_empty() { lead.stored_at.clone() } else { state.stored_at };
            whole.stored_at = whole.stored_at.min(stored_at);
            let sources = state.sources.into_iter().map(|(name, source)| (format!("{name}, share {index}"), source));
            whole.sources.extend(sources);
            whole.strays.add(&state.strays);
        }
        Ok(Some(Self { state: whole, phases }))
    }

    pub fn tables(&self) -> impl Iterator<Item = (&TableState, TablePhase)> {
        self.state.tables.iter().zip(self.phases.iter().copied())
    }
}
