//! One module for each command, and the arguments that they share.

pub mod check;
pub mod connector;
pub mod import;
pub mod preview;
pub mod resync;
pub mod run;
pub mod status;

use std::collections::BTreeMap;
use std::path::PathBuf;

use weir_contract::{Error, Result};
use weir_engine::job::{Job, JobFile, read_text};
use weir_engine::sandbox::Sandbox;
use weir_import::Dialect;

use crate::bundled;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct JobFileArguments {
    /// The job file: TOML, an SQL script, or a job of ChunJun, DataX or Flink CDC
    job: PathBuf,
    /// Give ${KEY} in the job file a value
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The same as the old tools take it: "a=1,b=2", or "-Da=1 -Db=2"
    #[arg(short = 'p', value_name = "LIST", allow_hyphen_values = true)]
    parameters: Vec<String>,
    /// Whose job it is, where the file does not show that: chunjun, datax, flink-cdc or sql
    #[arg(long)]
    dialect: Option<Dialect>,
}

#[derive(clap::Args)]
pub struct JobArguments {
    #[command(flatten)]
    file: JobFileArguments,
    /// Keep a separate checkpoint for this ID
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
}

impl JobFileArguments {
    fn variables(&self) -> Result<BTreeMap<String, String>> {
        // clap's own refusal would repeat the argument, which may be a password.
        let listed = self.parameters.iter().map(|list| weir_import::parameters(list)).collect::<Option<Vec<_>>>();
        let listed = listed.ok_or_else(|| Error::config("-p takes \"a=1,b=2\", or \"-Da=1 -Db=2\""))?.concat();
        let pairs =
            self.set.iter().map(|pair| pair.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())));
        listed
            .into_iter()
            .map(Some)
            .chain(pairs)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::config("--set takes KEY=VALUE"))
    }

    /// As TOML. Its notes go to stderr.
    fn imported(&self) -> Result<String> {
        let imported = weir_import::import(&self.job, &read_text(&self.job)?, self.dialect, &self.variables()?);
        let in_file = |problem| format!("{}: {problem}", self.job.display());
        let imported =
            imported.map_err(|problems| Error::config(Vec::from_iter(problems.into_iter().map(in_file)).join("\n")))?;
        imported.notes.iter().for_each(|note| say(format_args!("note: {note}")));
        Ok(imported.toml)
    }
}

impl JobArguments {
    fn variables(&self) -> Result<BTreeMap<String, String>> {
        self.file.variables()
    }

    fn read(&self) -> Result<JobFile> {
        let (JobFileArguments { job, dialect, .. }, run_id) = (&self.file, self.run_id.as_deref());
        if dialect.is_none() && !weir_import::is_foreign(job) {
            return JobFile::read(job, &self.variables()?, run_id);
        }
        JobFile::parse(
            job,
            &format!("{} (as `host import` prints it)", job.display()),
            &self.file.imported()?,
            &self.variables()?,
            run_id,
        )
    }

    fn load(&self) -> Result<Job> {
        self.read()?.bind(&Sandbox::new(bundled::CONNECTORS)?)
    }
}
