//! What a job needs of its pods, and what in it can't go into a ConfigMap.

use std::collections::BTreeMap;

use serde_json::Value;
use weir_engine::job::{Reference, fill_with};

use super::Arguments;
use crate::bundled;
use crate::commands::scheduled;

pub const CLAIM_FOLDER: &str = "/data";
/// It stands for a value that only the pod will know.
const UNKNOWN: &str = "\u{fffd}";

/// How long a job's sources have rows to give.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    #[default]
    Once,
    /// Each run reads what is new.
    Growing,
    Unknown,
    Endless,
}

#[derive(Default)]
pub struct Needs {
    pub name: Option<String>,
    pub span: Span,
    /// Those of `--set` that the job uses.
    pub given: BTreeMap<String, String>,
    /// The other variables, each with whether it has a default.
    pub secrets: BTreeMap<String, bool>,
    /// Paths as the job has them, by their key in the Secret.
    pub files: BTreeMap<String, String>,
}

struct Survey<'a> {
    arguments: &'a Arguments,
    given: &'a BTreeMap<String, String>,
    needs: Needs,
    problems: Vec<String>,
}

fn is_secret(key: &str) -> bool {
    let (name, parts) = (key.rsplit('.').next().unwrap_or(key).to_lowercase(), Vec::from_iter(key.split('.')));
    let is_credential = ["password", "secret", "token", "jaas"].iter().any(|word| name.contains(word))
        || key.contains("jaas")
        || key.ends_with("key.pem")
        || parts.contains(&"headers");
    parts.get(1) == Some(&"secrets") || (is_credential && parts.iter().any(|part| part.ends_with("client")))
}

fn password_in(url: &str) -> Option<&str> {
    Some(url.split_once("://")?.1.rsplit_once('@')?.0.split_once(':')?.1)
}

fn stages<'a>(job: &'a Value, role: &str) -> &'a [Value] {
    job.get(role).map_or(&[], |stages| stages.as_array().map_or(std::slice::from_ref(stages), Vec::as_slice))
}

fn is_bundled(connector: &str) -> bool {
    bundled::CONNECTORS.iter().any(|bundled| bundled.names.contains(&connector))
}

fn span(source: &Value) -> Span {
    let (connector, mode) =
        (source["connector"].as_str().unwrap_or_default(), source["mode"].as_str().unwrap_or_default());
    let watches = source.get("watch").is_some_and(|watch| *watch != false && *watch != "false");
    match (connector, mode) {
        _ if !is_bundled(connector) || mode.contains(UNKNOWN) || source["watch"] == UNKNOWN => Span::Unknown,
        ("kafka" | "pulsar", _) | (_, "cdc" | "binlog") => Span::Endless,
        _ if watches || source.get("poll_interval").is_some() => Span::Endless,
        (_, "incremental") => Span::Growing,
        _ => Span::Once,
    }
}

impl Survey<'_> {
    fn need_file(&mut self, key: &str, path: &str) {
        let name = path
            .rsplit('/')
            .next()
            .unwrap_or(path)
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c), "_");
        if self.needs.files.insert(name.clone(), path.into()).is_some_and(|other| other != path) {
            self.problems.push(format!("{key}: two files are named {name}, and a Secret has each name once"));
        }
    }

    fn value_of(&mut self, key: &str, reference: Reference) -> String {
        let Arguments { schedule, run_id, .. } = self.arguments;
        match reference {
            Reference::File(path) => self.need_file(key, path),
            Reference::Name(name, _) if self.given.contains_key(name) => {
                return self.needs.given.entry(name.into()).or_insert(self.given[name].clone()).clone();
            }
            Reference::Name(name, _) if schedule.is_some() && scheduled::VARIABLES.contains(&name) => {}
            Reference::Name("RUN_ID", _) if schedule.is_some() || run_id.is_some() => {}
            Reference::Name(name, default) => {
                *self.needs.secrets.entry(name.into()).or_insert(true) &= default.is_some();
                // The manifests show a default, so it is judged as a value.
                return default.filter(|default| !default.is_empty()).unwrap_or(UNKNOWN).into();
            }
        }
        UNKNOWN.into()
    }

    /// Fills each string as far as its value is known here.
    fn visit(&mut self, key: &str, value: &mut Value) {
        match value {
            Value::Object(members) => members
                .iter_mut()
                .for_each(|(name, value)| self.visit(format!("{key}.{name}").trim_start_matches('.'), value)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.visit(key, item)),
            Value::String(text) => match fill_with(text, false, |reference| Ok(self.value_of(key, reference))) {
                Ok(filled) => *text = filled,
                Err(error) => self.problems.push(format!("{key}: {error}")),
            },
            _ => {}
        }
        let (text, is_url) = (value.as_str().unwrap_or_default(), key.ends_with(".url"));
        let secret = if is_url { password_in(text) } else { is_secret(key).then_some(text) };
        if secret.is_some_and(|secret| !secret.is_empty() && !secret.contains(UNKNOWN))
            || (is_secret(key) && value.is_number())
        {
            self.problems.push(format!(
                "{key} has a secret that the manifests would show: write ${{NAME}} for it, and leave NAME to the Secret"
            ));
        } else if key.contains("client.") && key.ends_with("_file") && !text.contains(UNKNOWN) {
            self.need_file(key, text);
        } else if is_url {
            self.check_place(key, text);
        }
    }

    fn check_place(&mut self, key: &str, url: &str) {
        let path = url.trim().trim_start_matches("file://");
        let is_mounted = self.arguments.claim.is_some() && std::path::Path::new(path).starts_with(CLAIM_FOLDER);
        if !path.contains("://") && !path.starts_with(UNKNOWN) && !is_mounted {
            self.problems.push(format!(
                "{key}: a pod keeps no files. Give an s3:// or hdfs:// URL, or a path under {CLAIM_FOLDER} with --claim"
            ));
        }
    }

    fn check_connector(&mut self, role: &str, stage: &Value) {
        let connector = stage["connector"].as_str().unwrap_or_default();
        let is_pinned = connector.contains("://") && stage["sha256"].is_string();
        if !is_bundled(connector) && !is_pinned {
            self.problems.push(format!("{role}.connector: \"{connector}\" is not in the image. Give its s3:// URL, and the `sha256` that `host connector show` prints"));
        }
    }
}

impl Needs {
    /// The error has a line for each problem.
    pub fn of(mut job: Value, arguments: &Arguments, given: &BTreeMap<String, String>) -> Result<Self, Vec<String>> {
        let mut survey = Survey { arguments, given, needs: Self::default(), problems: Vec::new() };
        survey.visit("", &mut job);
        if job["checkpoint"]["url"].is_null() {
            survey.check_place("checkpoint.url", "");
        }
        if job["repeat"] == true && arguments.workers > 1 {
            survey.problems.push(
                "repeat: workers can't tell one run from the next. Leave it out, and give --schedule or a new --run-id"
                    .into(),
            );
        }
        for role in ["source", "transform", "lookup", "sink"] {
            stages(&job, role).iter().for_each(|stage| survey.check_connector(role, stage));
        }
        let span = stages(&job, "source").iter().map(span).max();
        survey.problems.extend(span.is_none().then(|| "the job needs a [source]".into()));
        let needs = Self { name: job["name"].as_str().map(Into::into), span: span.unwrap_or_default(), ..survey.needs };
        if survey.problems.is_empty() { Ok(needs) } else { Err(survey.problems) }
    }
}
