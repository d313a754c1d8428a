//! Gives rows to the writer that their sink asks for.

use twox_hash::XxHash64;
use weir_capabilities::bindings::types::Rejection;
use weir_contract::documents::Distribution;
use weir_contract::{Error, Result};

use super::Pipeline;
use crate::flow::{Destination, Flow, Outlet, Rows};
use crate::job::Stage;
use crate::rejects::Rejected;

pub struct Dispatch<'a, 'job> {
    pipeline: &'a Pipeline<'job>,
    pub rejected: Rejected,
    pub counters: Vec<(String, u64)>,
    /// Microseconds spent waiting for a checkpoint, or for room in a queue.
    pub blocked: u64,
}

impl<'a, 'job> Dispatch<'a, 'job> {
    pub fn new(pipeline: &'a Pipeline<'job>) -> Self {
        Self { pipeline, rejected: Rejected::default(), counters: Vec::new(), blocked: 0 }
    }
}

impl Destination for Dispatch<'_, '_> {
    fn deliver(&mut self, flow: &Flow, outlet: &Outlet, mut rows: Rows) -> Result<()> {
        (rows.origin.timing.blocked, rows.origin.timing.queued_at) = (self.blocked, weir_capabilities::now());
        let (pipeline, writers) = (self.pipeline, self.pipeline.job.parallelism);
        let lane = flow.lanes[outlet.sink].clone().ok_or_else(|| Error::internal("a sink has not planned a table"))?;
        let push = |slot: Option<usize>, rows: Rows| {
            rows.origin.stamp().inspect(|stamp| pipeline.board.backlog.add(stamp));
            pipeline.queues[outlet.sink].push(slot, lane.clone(), rows)
        };
        let slot_of = |name: &str| XxHash64::oneshot(0, name.as_bytes()) as usize % writers;
        let slot = match lane.distribution {
            Distribution::Any => None,
            Distribution::Group => rows.origin.group.as_deref().map(slot_of),
            Distribution::Key if writers > 1 && !rows.table.info.key.is_empty() => {
                for (slot, part) in rows.divide_by_key(writers)?.into_iter().enumerate() {
                    self.blocked += part.map_or(Ok(0), |part| push(Some(slot), part))?;
                }
                return Ok(());
            }
            Distribution::Changes if rows.are_only_read() => None,
            Distribution::Key | Distribution::Table | Distribution::Changes => {
                Some(slot_of(&rows.table.name().to_string()))
            }
            Distribution::Single => Some(0),
        };
        push(slot, rows).map(|waited| self.blocked += waited)
    }

    fn count(&mut self, name: String, count: u64) {
        self.counters.push((name, count));
    }

    fn reject(&mut self, stage: &Stage, rows: &Rows, rejections: &[Rejection]) -> Result<Vec<bool>> {
        self.pipeline.allowance.reject(&mut self.rejected, stage, rows, rejections)
    }

    fn judge(&mut self, stage: &Stage, rows: &Rows, rejections: &[Rejection]) -> Result<()> {
        self.pipeline.allowance.judge(&mut self.rejected, stage, rows, rejections).map(drop)
    }
}
