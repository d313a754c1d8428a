//! `host preview`

use weir_contract::Result;
use weir_operations::inspect;
use weir_values::grid::grid;

use super::JobArguments;
use crate::Exit;
use crate::terminal::show;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub(super) job: JobArguments,
    /// How many rows of each table to show
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    rows: u16,
}

pub fn execute(arguments: Arguments) -> Result<Exit> {
    let job = arguments.job.load()?;
    for sample in inspect::preview(&job, arguments.rows.into())? {
        show(format_args!("{} to the {}\n{}\n", sample.table.name(), sample.sink, grid(&sample.table, &sample.rows)))?;
    }
    Ok(Exit::Done)
}
