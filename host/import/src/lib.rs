//! Turns SQL scripts, and the jobs of ChunJun, DataX and Flink CDC, into Weir's job files.

mod draft;
mod json_job;
mod keys;
mod parameters;
mod pipeline;
mod plugins;
mod render;
mod report;
mod script;
mod sql_text;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

pub use parameters::parameters;
use report::Report;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    ChunJun,
    DataX,
    FlinkCdc,
    Sql,
}

impl FromStr for Dialect {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_lowercase().as_str() {
            "chunjun" | "flinkx" => Ok(Self::ChunJun),
            "datax" => Ok(Self::DataX),
            "flink-cdc" => Ok(Self::FlinkCdc),
            "sql" => Ok(Self::Sql),
            _ => Err("the dialects are chunjun, datax, flink-cdc and sql"),
        }
    }
}

pub struct Imported {
    pub toml: String,
    /// What only tuned the old tool, and what Weir does otherwise.
    pub notes: Vec<String>,
    /// For a job that ends: the parameters that it uses, but for credentials.
    pub parameterised: Option<String>,
    /// Where the keys go that Weir's messages name.
    pub advice: &'static str,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether the file's name is that of another tool's job, or of a script.
pub fn is_foreign(path: &Path) -> bool {
    ["json", "yaml", "yml", "sql"].contains(&extension(path).as_str())
}

/// A variable that is not given stays in the job, for the host to fill. The error has a line for each problem.
pub fn import(
    path: &Path,
    text: &str,
    dialect: Option<Dialect>,
    variables: &BTreeMap<String, String>,
    is_begun_in_utc: bool,
) -> Result<Imported, Vec<String>> {
    let report = Report::new(variables.clone(), is_begun_in_utc);
    let (draft, advice) = match (dialect, extension(path).as_str()) {
        (Some(Dialect::Sql), _) | (None, "sql") => (script::translate(text, &report), script::ADVICE),
        (Some(Dialect::FlinkCdc), _) | (None, "yaml" | "yml") => (pipeline::translate(text, &report), pipeline::ADVICE),
        (Some(_), _) | (None, "json") => (json_job::translate(text, dialect, &report), json_job::ADVICE),
        _ => return Err(vec!["its name ends in none of .json, .yaml and .sql: give its --dialect".into()]),
    };
    let draft = draft.map_err(|problem| report.problem(problem)).unwrap_or_default();
    let parameterised = draft.identity(report.used.take());
    let toml = render::toml(&draft.finish(&report));
    Ok(Imported { notes: report.conclude()?, toml, parameterised, advice })
}
