//! The rows of `_weir_state` by which a table knows which jobs have written to it.

use twox_hash::XxHash64;
use weir_sdk::sink::Target;
use weir_sdk::{Context, Result, TableName};

/// Matches a claim in the column `sink`. Its `number` is 1 while it holds.
pub const PATTERN: &str = "@%";
const TABLE_DIGITS: usize = 16;
const ORIGIN_DIGITS: usize = 8;

fn table_part(table: &TableName) -> String {
    format!("@{:0TABLE_DIGITS$x}", XxHash64::oneshot(0, table.to_string().as_bytes()))
}

fn origin_part<O>(target: &Target<O>) -> String {
    let hash = target.origin.as_ref().map_or(0, |(_, value)| XxHash64::oneshot(0, value.as_bytes()) as u32);
    format!("{hash:0ORIGIN_DIGITS$x}")
}

/// `sink` names this sink of this job, as in its fence.
pub(super) fn name<O>(table: &TableName, target: &Target<O>, sink: &str) -> String {
    format!("{}{}{sink}", table_part(table), origin_part(target))
}

#[derive(Clone)]
pub struct Claim {
    /// The `_weir_state` that has it.
    pub place: TableName,
    pub name: String,
}

impl Claim {
    /// The name of the sink that made the claim, as in its fence.
    pub fn sink(&self) -> &str {
        self.name.get(1 + TABLE_DIGITS + ORIGIN_DIGITS..).unwrap_or_default()
    }
}

/// The claims of other jobs, on all of a server's tables.
pub(super) struct Claims(Vec<Claim>);

impl Claims {
    pub fn of_others(mut all: Vec<Claim>, context: &Context) -> Self {
        all.retain(|claim| !claim.sink().starts_with(context.job_owner()));
        Self(all)
    }

    pub fn on(&self, table: &TableName) -> Vec<&Claim> {
        let start = table_part(table);
        self.0.iter().filter(|claim| claim.name.starts_with(&start)).collect()
    }

    /// For a change that removes the target's rows: all of the table's, or those of its origin.
    pub fn check_removal<O>(&self, table: &TableName, target: &Target<O>) -> Result<()> {
        let own = table_part(table) + &origin_part(target);
        if self.on(table).iter().any(|claim| target.origin.is_none() || claim.name.starts_with(&own)) {
            return Err(weir_sdk::sink::written_by_others());
        }
        Ok(())
    }
}
