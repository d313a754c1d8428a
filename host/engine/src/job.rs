//! A job file: read, checked, and bound to its connectors and endpoints.

mod document;
mod fingerprint;
mod graph;
mod places;
mod schedule;
pub mod schema;
mod settings;
mod stage;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use document::read_text;
use document::{Document, Key};
pub(crate) use graph::Input;
pub use places::{Place, Places};
pub(crate) use schedule::{Rates, ThrottleSettings};
use settings::JobSettings;
pub(crate) use settings::{ErrorSettings, Keep, Limits, Route, Unmatched};
use stage::Declared;
pub use stage::{Role, Stage};
use weir_contract::name::check_template;
use weir_contract::units::options_schema;
use weir_contract::{Error, Result};

use crate::sandbox::Sandbox;

const MOST_DEFAULT_PARALLELISM: usize = 8;

/// A job file whose connectors are not loaded yet.
pub struct JobFile {
    pub name: String,
    pub places: Places,
    base: PathBuf,
    document: Document,
    settings: JobSettings,
    stages: Vec<Declared>,
}

pub struct Job {
    pub name: String,
    pub parallelism: usize,
    pub places: Places,
    pub sources: Vec<Stage>,
    pub transforms: Vec<Stage>,
    pub sinks: Vec<Stage>,
    pub(crate) repeats: bool,
    pub(crate) routes: Vec<Route>,
    pub(crate) checkpoint_interval: Duration,
    pub(crate) retry_timeout: Duration,
    pub(crate) throttle: ThrottleSettings,
    pub(crate) errors: ErrorSettings,
}

impl JobFile {
    /// `variables` fill `${NAME}` before the environment does. Each `run_id` has checkpoints of its own.
    pub fn read(path: &Path, variables: &BTreeMap<String, String>, run_id: Option<&str>) -> Result<Self> {
        Self::parse(path, &path.display().to_string(), &read_text(path)?, variables, run_id)
    }

    /// Takes TOML that stands for the file at `path`. `label` is its name in messages.
    pub fn parse(
        path: &Path,
        label: &str,
        text: &str,
        variables: &BTreeMap<String, String>,
        run_id: Option<&str>,
    ) -> Result<Self> {
        let (mut document, mut value) = Document::parse(path, label, text, variables)?;
        let root = Key::default();
        let is_list = ["source", "transform", "sink"].map(|role| value[role].is_array());
        schema::check(&mut document, &root, &mut value, &options_schema::<JobSettings>());
        document.check()?;
        let mut settings: JobSettings = serde_json::from_value(value).map_err(Error::config)?;

        let base = path.parent().unwrap_or(Path::new("")).to_owned();
        let roles = [
            (Role::Source, &mut settings.source),
            (Role::Transform, &mut settings.transform),
            (Role::Sink, &mut settings.sink),
        ];
        let mut stages = Vec::new();
        for ((role, tables), is_list) in roles.into_iter().zip(is_list) {
            let (key, count) = (root.child(role.as_str()), tables.len());
            if count == 0 && role != Role::Transform {
                document.fault(&key, format!("the job needs a [{role}]"));
            }
            for (index, members) in tables.drain(..).enumerate() {
                let key = if is_list { key.item(index) } else { key.clone() };
                stages.extend(Declared::read(&mut document, key, role, members, (count > 1).then_some(index), &base));
            }
        }
        for (index, route) in settings.route.iter().enumerate() {
            let named =
                if route.to.trim().is_empty() { Err(Error::config("it is empty")) } else { check_template(&route.to) };
            document.keep(&root.child("route").item(index).child("to"), named);
        }
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = settings.name.clone().unwrap_or_else(stem);
        document.check()?;
        graph::connect(&mut document, &mut stages);
        let places = Places::open(&mut document, &settings, &stages, &base, &name, run_id);
        document.check()?;
        let places = places.ok_or_else(|| Error::internal("the checkpoint has no place"))?;
        Ok(Self { name, places, base, document, settings, stages })
    }

    /// Loads the connectors, checks their options, and grants their endpoints.
    pub fn bind(mut self, sandbox: &Sandbox) -> Result<Job> {
        let bound = self.stages.into_iter().map(|stage| stage.bind(&mut self.document, sandbox, &self.base));
        let stages: Vec<Stage> = bound.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        self.document.check()?;
        let (sources, rest): (Vec<_>, Vec<_>) = stages.into_iter().partition(|stage| stage.role == Role::Source);
        let (transforms, sinks): (Vec<_>, Vec<_>) = rest.into_iter().partition(|stage| stage.role == Role::Transform);
        sources.iter().try_for_each(|source| sinks.iter().try_for_each(|sink| source.check_apart(sink)))?;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MOST_DEFAULT_PARALLELISM);
        Ok(Job {
            name: self.name,
            parallelism: self.settings.parallelism.unwrap_or_else(cores),
            places: self.places,
            sources,
            transforms,
            sinks,
            repeats: self.settings.repeat,
            routes: self.settings.route,
            checkpoint_interval: self.settings.checkpoint.interval(),
            retry_timeout: self.settings.retry.timeout(),
            throttle: self.settings.throttle,
            errors: self.settings.errors,
        })
    }
}
