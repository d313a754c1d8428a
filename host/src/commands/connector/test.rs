//! `host connector test`

use std::collections::BTreeMap;
use std::path::PathBuf;

use weir_contract::Result;
use weir_engine::job::JobFile;
use weir_engine::sandbox::Sandbox;
use weir_operations::conformance::{Outcome, ReadBack, Suite, Verdict};

use crate::commands::JobArguments;
use crate::terminal::{count, show};
use crate::{Exit, bundled};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub(in crate::commands) job: JobArguments,
    /// Test only the stage of this name, such as source, transform or sink
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Let a sink write tables named weir_test_* to its target. They stay there
    #[arg(long)]
    write: bool,
    /// A job whose source reads the table ${TABLE} from the sink's target, so that its rows can be judged
    #[arg(long, value_name = "JOB")]
    pub(in crate::commands) read_back: Option<PathBuf>,
}

impl Arguments {
    pub(in crate::commands) fn read_back_variables(&self, table: &str) -> Result<BTreeMap<String, String>> {
        let mut variables = self.job.variables()?;
        variables.insert("TABLE".into(), table.into());
        Ok(variables)
    }
}

pub fn execute(arguments: Arguments) -> Result<Exit> {
    let sandbox = Sandbox::new(bundled::CONNECTORS)?;
    let job = arguments.job.read()?.bind(&sandbox)?;
    let read_back = arguments
        .read_back
        .as_ref()
        .map(|file| |table: &str| JobFile::read(file, &arguments.read_back_variables(table)?, None)?.bind(&sandbox));
    let read_back = read_back.as_ref().map(|read_back| read_back as ReadBack);
    let suite = Suite { stage: arguments.stage.as_deref(), may_write: arguments.write, read_back };
    let [mut kept, mut untested, mut broken] = [0; 3];
    let mut heading = String::new();
    let mut shown = Ok(());
    suite.run(&job, |Outcome { stage, promise, verdict }| {
        let (tally, line) = match verdict {
            Verdict::Kept => (&mut kept, format!("  kept      {promise}")),
            Verdict::Untested(reason) => (&mut untested, format!("  untested  {promise}: {reason}")),
            Verdict::Broken(reason) => (&mut broken, format!("  BROKEN    {promise}: {reason}")),
        };
        *tally += 1;
        let is_first = std::mem::replace(&mut heading, stage.to_string()) != heading;
        shown = shown.clone().and(show(if is_first { format!("{heading}\n{line}") } else { line }));
    })?;
    shown.and(show(format_args!("{} kept, {broken} broken, {untested} untested.", count(kept, "promise"))))?;
    Ok(if broken > 0 { Exit::Failed } else { Exit::Done })
}
