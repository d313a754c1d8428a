//! `host connector`

use std::path::Path;

use serde_json::Value;
use weir_contract::Result;
use weir_engine::job::Role;
use weir_engine::job::schema::expectation;
use weir_engine::sandbox::Sandbox;

use crate::terminal::{columns, show};
use crate::{Exit, bundled};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the bundled connectors
    List,
    /// Show a connector's options
    Show {
        /// A bundled connector's name, or the path of a .wasm file
        connector: String,
        /// Print the JSON Schema of its options
        #[arg(long)]
        json: bool,
    },
}

pub fn execute(command: Command) -> Result<Exit> {
    let sandbox = Sandbox::new(bundled::CONNECTORS)?;
    let load = |name: &str| sandbox.load(name, None, &Value::Null, Path::new(""));
    match command {
        Command::List => {
            let line = |names: &[&str]| {
                let connector = load(names[0])?;
                let roles =
                    Role::ALL.into_iter().filter(|role| connector.options_schema(*role).is_some()).map(Role::as_str);
                Ok(vec![names.join(", "), roles.collect::<Vec<_>>().join(", "), connector.description.summary.clone()])
            };
            show(columns(bundled::CONNECTORS.iter().map(|bundled| line(bundled.names)).collect::<Result<Vec<_>>>()?))?;
        }
        Command::Show { connector, json: true } => show(serde_json::to_string_pretty(&load(&connector)?.description)?)?,
        Command::Show { connector, json: false } => {
            let connector = load(&connector)?;
            let about = &connector.description;
            show(format_args!("{} {}: {}", about.name, about.version, about.summary))?;
            for (role, schema) in Role::ALL.into_iter().filter_map(|role| Some((role, connector.options_schema(role)?)))
            {
                show(format_args!("\nAs a {role}:"))?;
                show_options(schema)?;
            }
        }
    }
    Ok(Exit::Done)
}

fn show_options(schema: &Value) -> Result<()> {
    let Some(options) = schema["properties"].as_object().filter(|options| !options.is_empty()) else {
        return show("  no options");
    };
    for (name, option) in options {
        let is_required =
            schema["required"].as_array().is_some_and(|required| required.iter().any(|other| other == name));
        let default = match &option["default"] {
            _ if is_required => "; required".to_owned(),
            default @ (Value::String(_) | Value::Number(_) | Value::Bool(_)) => format!("; default {default}"),
            _ => String::new(),
        };
        show(format_args!("  {name}: {}{default}", expectation(option)))?;
        option["description"]
            .as_str()
            .unwrap_or_default()
            .lines()
            .try_for_each(|line| show(format_args!("      {line}")))?;
    }
    Ok(())
}
