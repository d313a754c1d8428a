//! One module for each command, and the arguments that they share.

pub mod check;
pub mod connector;
pub mod preview;
pub mod resync;
pub mod run;
pub mod status;

use std::collections::BTreeMap;
use std::path::PathBuf;

use weir_contract::{Error, Result};
use weir_engine::job::{Job, JobFile};
use weir_engine::sandbox::Sandbox;

use crate::bundled;

#[derive(clap::Args)]
pub struct JobArguments {
    /// The job file
    job: PathBuf,
    /// Give ${KEY} in the job file a value
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Keep a separate checkpoint for this ID
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
}

impl JobArguments {
    fn variables(&self) -> Result<BTreeMap<String, String>> {
        // clap's own refusal would repeat the argument, which may be a password.
        let pairs =
            self.set.iter().map(|pair| pair.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())));
        pairs.collect::<Option<_>>().ok_or_else(|| Error::config("--set takes KEY=VALUE"))
    }

    fn read(&self) -> Result<JobFile> {
        JobFile::read(&self.job, &self.variables()?, self.run_id.as_deref())
    }

    fn load(&self) -> Result<Job> {
        self.read()?.bind(&Sandbox::new(bundled::CONNECTORS)?)
    }
}
