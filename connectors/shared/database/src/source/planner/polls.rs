//! Mode `incremental`: rounds in which each table is polled for rows that are new by its cursor.

use weir_sdk::source::{Next, Plan};

use super::Planner;
use crate::source::window::CursorWindow;
use crate::source::{Scan, SourceDialect, Split, SplitOf};

const MOST_POSITIONS_SHOWN: usize = 5;

impl<D: SourceDialect> Planner<D> {
    /// Begins a round of polls, or ends the one that has finished.
    pub(super) fn poll_round(&mut self, plan: &mut Plan<SplitOf<D>>) -> Next {
        let windows = Vec::from_iter(self.scans.iter().filter_map(|scan| Some((scan, self.window_of(scan)?))));
        let positions = windows
            .iter()
            .filter_map(|(scan, window)| Some(format!("{} at {}", scan.table().name(), scan.position(window)?)));
        let positions = Vec::from_iter(positions.take(MOST_POSITIONS_SHOWN));
        if !positions.is_empty() {
            plan.info.position = Some(positions.join(", "));
        }
        self.is_polling = !self.is_polling || windows.iter().any(|(_, window)| window.starts_over());
        if !self.is_polling {
            return self.options.poll_interval.map_or(Next::Done, |interval| Next::CaughtUp(interval.0));
        }
        let template = Split { server: self.required_server(), is_first_poll: !self.has_polled, ..Split::default() };
        self.has_polled = true;
        for name in self.scans.iter().map(|scan| scan.table().name()) {
            let progress = self.state.tables.get_mut(&D::quote_table(name));
            if let Some(window) = progress.and_then(|progress| progress.window.take()) {
                plan.add(name, Split { table: name.clone(), window: Some(window), ..template.clone() });
            }
        }
        Next::AfterSplits
    }

    fn window_of(&self, scan: &D::Scan) -> Option<&CursorWindow> {
        self.state.tables.get(&D::quote_table(scan.table().name()))?.window.as_ref()
    }
}
