//! One module for each command, and the arguments that they share.

pub mod check;
pub mod clean;
pub mod completions;
pub mod connector;
pub mod copy;
pub mod cutover;
mod history;
pub mod import;
pub mod jobs;
pub mod k8s;
pub mod logs;
pub mod needs;
pub mod preview;
pub mod rejects;
pub mod resync;
pub mod rewind;
pub mod run;
pub mod runs;
mod scheduled;
pub mod schema;
mod signals;
pub mod status;
pub mod ui;
pub mod verify;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use weir_contract::{Error, Result};
use weir_engine::job::{Job, JobFile, JobText, Outline, read_text};
use weir_engine::metrics::lag::Liveness;
use weir_engine::runtime::workers::Overview;
use weir_engine::sandbox::Sandbox;
use weir_engine::state::time_zone::JobZone;
use weir_import::{Dialect, Imported};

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
    /// The scheduled run's name, which ends in its date or in minutes since 1970, as a CronJob's Jobs do.
    /// It gives ${RUN_DATE}, ${PREVIOUS_DATE}, each also with _COMPACT for 20250131, and ${RUN_TIME}
    #[arg(long, value_name = "NAME")]
    scheduled: Option<String>,
    /// The command ignores the checkpoint.
    #[arg(skip)]
    starts_over: bool,
}

/// What is known of a job whose file may have faults.
#[derive(Default)]
struct Noted {
    variables: BTreeMap<String, String>,
    outline: Option<Outline>,
}

impl Noted {
    fn parse(&mut self, path: &Path, text: &str, is_own: bool) -> Result<JobText> {
        let job = JobText::parse(path, text, is_own, &self.variables)?;
        self.outline = Some(job.outline.clone());
        Ok(job)
    }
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

    fn is_foreign(&self) -> bool {
        self.dialect.is_some() || weir_import::is_foreign(&self.job)
    }

    fn translate(&self, text: &str, variables: &BTreeMap<String, String>, is_begun_in_utc: bool) -> Result<Imported> {
        let in_file = |problem| format!("{}: {problem}", self.job.display());
        weir_import::import(&self.job, text, self.dialect, variables, is_begun_in_utc)
            .map_err(|problems| Error::config(Vec::from_iter(problems.into_iter().map(in_file)).join("\n")))
    }

    /// Its notes go to stderr.
    fn imported(&self, variables: &BTreeMap<String, String>) -> Result<Imported> {
        let imported = self.translate(&read_text(&self.job)?, variables, false)?;
        imported.notes.iter().for_each(|note| say(format_args!("note: {note}")));
        Ok(imported)
    }
}

impl JobArguments {
    fn variables(&self) -> Result<BTreeMap<String, String>> {
        let mut variables = self.scheduled.as_deref().map(scheduled::variables).unwrap_or_default();
        let mut given = self.file.variables()?;
        for value in given.values_mut() {
            *value = scheduled::fill(value, &variables)?;
        }
        variables.extend(self.run_id.clone().map(|id| ("RUN_ID".into(), id)));
        variables.extend(given);
        Ok(variables)
    }

    /// Those of the variables that `--set` and `-p` give.
    fn parameters(&self, mut variables: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let given = self.file.variables().unwrap_or_default();
        variables.retain(|name, _| given.contains_key(name));
        variables
    }

    fn read(&self) -> Result<JobFile> {
        self.read_noting(&mut Noted::default())
    }

    /// Notes what it has learnt, even if it fails.
    fn read_noting(&self, noted: &mut Noted) -> Result<JobFile> {
        let path = &self.file.job;
        match self.variables() {
            Ok(variables) => noted.variables = variables,
            Err(error) => {
                // The job's store and webhook should still hear of this run.
                noted.variables = self.file.variables()?;
                if !self.file.is_foreign() {
                    noted.parse(path, &read_text(path)?, true)?;
                }
                return Err(error);
            }
        }
        let run_id = self.run_id.as_deref();
        let job = if self.file.is_foreign() {
            self.read_foreign(noted)?
        } else {
            JobFile::check(noted.parse(path, &read_text(path)?, true)?, run_id)?
        };
        crate::log::name_job(&job.name, run_id);
        Ok(job)
    }

    /// Each set of parameters has a checkpoint of its own, unless the job has an unfinished one without that.
    fn read_foreign(&self, noted: &mut Noted) -> Result<JobFile> {
        let variables = &noted.variables.clone();
        let Imported { toml, parameterised, advice, .. } = self.file.imported(variables)?;
        crate::log::advise(advice);
        let mut parse =
            |toml: &str, run_id: Option<&str>| JobFile::check(noted.parse(&self.file.job, toml, false)?, run_id);
        let job = parse(&toml, self.run_id.as_deref())?;
        let overview = Overview::read(&job.places, Liveness::MayRun)?;
        let state = overview.map(|overview| overview.state).filter(|state| state.has_begun());
        let goes_on = state.filter(|state| !(state.complete && job.repeats()));
        match (goes_on, parameterised.filter(|_| self.run_id.is_none())) {
            (Some(state), _) if state.time_zone == JobZone::Unrecorded && !self.starts_over => {
                let Imported { toml, .. } = self.file.translate(&read_text(&self.file.job)?, variables, true)?;
                parse(&toml, self.run_id.as_deref())
            }
            (None, Some(parameters)) => parse(&toml, Some(&weir_engine::sha256(parameters.as_bytes())[..12])),
            _ => Ok(job),
        }
    }

    fn load(&self) -> Result<Job> {
        self.read()?.bind(&Sandbox::new(bundled::CONNECTORS)?)
    }
}
