//! One source, transform, sink or lookup of a job.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use weir_capabilities::storage::{StorageUrl, Store};
use weir_capabilities::{Access, Address, Endpoint, Grants};
use weir_contract::documents::{Finding, MAIN_ENDPOINT, SINK_WIDE};
use weir_contract::name::{Pattern, TableName, any_matches};
use weir_contract::{Error, ErrorClass, Result};
use weir_values::units::options_schema;

use super::document::{Document, Key};
use super::graph::Input;
use super::schema;
use super::settings::{Members, StageSettings};
use crate::sandbox::{Connector, Sandbox};

/// Of an error or a finding.
const LONGEST_MESSAGE: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Source,
    Transform,
    Sink,
    /// A source whose rows transforms ask for.
    Lookup,
}

impl Role {
    /// Those for which a connector has options.
    pub const ALL: [Self; 3] = [Self::Source, Self::Transform, Self::Sink];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Transform => "transform",
            Self::Sink => "sink",
            Self::Lookup => "lookup",
        }
    }

    /// The schema of the keys that the host reads in this role.
    pub fn host_schema(self) -> Value {
        let foreign: &[&str] = match self {
            Self::Source => &["input", "tables", "exclude", "unmatched", "override", "cache"],
            Self::Lookup => &["input", "tables", "exclude", "unmatched", "override"],
            Self::Transform => &["throttle", "override", "cache"],
            Self::Sink => &["throttle", "cache"],
        };
        let mut schema = options_schema::<StageSettings>();
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.retain(|name, _| !foreign.contains(&name.as_str()));
        }
        schema
    }
}

impl Role {
    /// None if the connector does not play this role.
    pub fn options_schema(self, connector: &Connector) -> Option<&Value> {
        match self {
            Self::Source | Self::Lookup => connector.description.source.as_ref(),
            Self::Transform => connector.description.transform.as_ref(),
            Self::Sink => connector.description.sink.as_ref(),
        }
    }
}

impl Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// A URL with its checked `client`.
pub(super) struct Grant {
    key: Key,
    pub address: Address,
    pub client: Value,
}

impl Grant {
    pub fn read(document: &mut Document, key: &Key, url: &str, client: Option<Members>, base: &Path) -> Option<Self> {
        let address = document.keep(&key.child("url"), Address::parse(url, base))?;
        let client = client.map_or(Value::Null, |mut client| {
            schema::check_members(document, &key.child("client"), &mut client, &address.client_schema(), &[]);
            client.into()
        });
        Some(Self { key: key.clone(), address, client })
    }

    /// Notes an error of opening as a fault of the `client` setting that it names, or else of the `url`.
    pub fn keep<T>(&self, document: &mut Document, opened: Result<T>) -> Option<T> {
        match opened {
            Err(ref error) if let Some(setting) = error.key() => {
                document.fault(&self.key.child(setting), format!("{}.{error}", self.key.as_str()));
                None
            }
            other => document.keep(&self.key.child("url"), other),
        }
    }
}

/// A stage whose connector is not loaded yet.
pub(super) struct Declared {
    pub key: Key,
    pub role: Role,
    pub name: String,
    pub input: Input,
    pub settings: StageSettings,
    pub grants: BTreeMap<String, Grant>,
    options: Members,
}

#[derive(Clone)]
pub struct Stage {
    pub role: Role,
    pub name: String,
    pub connector: Arc<Connector>,
    pub input: Input,
    pub settings: StageSettings,
    pub options: Members,
    pub overrides: Vec<(Vec<Pattern>, Members)>,
    pub grants: Arc<Grants>,
}

impl Declared {
    /// `place` is its index among several of its role.
    pub fn read(
        document: &mut Document,
        key: Key,
        role: Role,
        members: Members,
        place: Option<usize>,
        base: &Path,
    ) -> Option<Self> {
        let host_schema = role.host_schema();
        let is_for_host = |(name, _): &(String, Value)| host_schema["properties"].get(name).is_some();
        let (mut own, options): (Members, Members) = members.into_iter().partition(is_for_host);
        if !own.contains_key("connector") {
            own.extend(
                options.clone().into_iter().filter(|(name, _)| crate::spelling::nearest(name, ["connector"]).is_some()),
            );
        }
        schema::check_members(document, &key, &mut own, &host_schema, &[]);
        // The schema has refused all that could fail here.
        let mut settings: StageSettings = serde_json::from_value(own.into()).ok()?;
        let name = settings.name.clone().unwrap_or_else(|| match place {
            None => role.to_string(),
            Some(index) => format!("{role}-{}", index + 1),
        });
        if role == Role::Source && place.is_some() && settings.name.is_none() {
            document.fault(&key, "each of several sources needs a `name`");
        } else if role == Role::Lookup && settings.name.is_none() {
            document.fault(&key, "a lookup needs a `name`, by which a query joins it");
        }
        let mut grants = BTreeMap::new();
        if let Some(url) = &settings.url {
            grants.extend(
                Grant::read(document, &key, url, settings.client.take(), base)
                    .map(|grant| (MAIN_ENDPOINT.into(), grant)),
            );
        }
        for (name, endpoint) in std::mem::take(&mut settings.endpoints) {
            let key = key.child("endpoints").child(&name);
            if name == MAIN_ENDPOINT {
                document.fault(&key, format!("the endpoint \"{name}\" is the stage's own `url`: choose another name"));
            }
            grants.extend(Grant::read(document, &key, &endpoint.url, endpoint.client, base).map(|grant| (name, grant)));
        }
        Some(Self { key, role, name, input: Input::AllSources, settings, grants, options })
    }

    /// None if the document has been told of a fault.
    pub fn bind(mut self, document: &mut Document, sandbox: &Sandbox, base: &Path) -> Result<Option<Stage>> {
        let on_s3 =
            self.grants.get(MAIN_ENDPOINT).filter(|grant| matches!(grant.address.get(), Some(StorageUrl::S3 { .. })));
        let client = self.settings.connector_client.take().or(self.settings.client.take()).map(Value::from);
        let client = client.or(on_s3.map(|grant| grant.client.clone())).unwrap_or_default();
        let loaded = sandbox.load(&self.settings.connector, self.settings.sha256.as_deref(), &client, base);
        let Some(connector) = document.keep(&self.key.child("connector"), only_config_faults(loaded)?) else {
            return Ok(None);
        };
        let Some(options_schema) = self.role.options_schema(&connector) else {
            document.fault(&self.key.child("connector"), format!("{} is no {}", self.settings.connector, self.role));
            return Ok(None);
        };
        let host_schema = self.role.host_schema();
        schema::check_members(
            document,
            &self.key,
            &mut self.options,
            options_schema,
            &schema::property_names(&host_schema),
        );
        let overrides = self.read_overrides(document, options_schema);

        let access = if self.role == Role::Sink { Access::Write } else { Access::Read };
        let mut endpoints = BTreeMap::new();
        for (name, grant) in self.grants {
            let address = grant.address.spoken_by(&connector.description.schemes);
            if let Some(password) = address.as_ref().ok().and_then(Address::password_for_connector) {
                let secret = if name == MAIN_ENDPOINT { "password".into() } else { format!("{name}.password") };
                self.settings.secrets.entry(secret).or_insert(password);
            }
            let opened = address.and_then(|address| Endpoint::open(&address, &grant.client, access, base));
            endpoints.extend(grant.keep(document, only_config_faults(opened)?).map(|endpoint| (name, endpoint)));
        }
        let mut secrets = Vec::from_iter(self.settings.secrets.values().cloned());
        for members in [&self.options].into_iter().chain(overrides.iter().map(|(_, members)| members)) {
            let secret_options = members.iter().filter(|(name, _)| schema::is_secret(options_schema, name));
            secrets.extend(secret_options.filter_map(|(_, value)| Some(value.as_str()?.to_owned())));
        }
        let grants = Arc::new(Grants {
            stage: self.name.clone(),
            endpoints,
            console: self.role == Role::Sink,
            secrets,
            ..Grants::default()
        });
        let Self { role, name, input, settings, options, .. } = self;
        Ok(Some(Stage { role, name, connector, input, settings, options, overrides, grants }))
    }

    fn read_overrides(&mut self, document: &mut Document, options_schema: &Value) -> Vec<(Vec<Pattern>, Members)> {
        let mut properties = options_schema["properties"].as_object().cloned().unwrap_or_default();
        properties.retain(|_, option| option[SINK_WIDE] != true);
        properties.insert("tables".into(), options_schema_of_tables());
        let override_schema = json!({ "properties": properties, "required": ["tables"] });
        let overrides = std::mem::take(&mut self.settings.overrides).into_iter().enumerate();
        let read = |(index, mut members): (usize, Members)| {
            schema::check_members(
                document,
                &self.key.child("override").item(index),
                &mut members,
                &override_schema,
                &[],
            );
            Some((serde_json::from_value(members.remove("tables")?).ok()?, members))
        };
        overrides.filter_map(read).collect()
    }
}

fn options_schema_of_tables() -> Value {
    options_schema::<Vec<Pattern>>()
}

/// The inner error is a fault of the job, for the document; any other ends the reading.
fn only_config_faults<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.class != ErrorClass::Config => Err(error),
        other => Ok(other),
    }
}

impl Stage {
    /// Of each instance, in bytes.
    pub fn memory_limit(&self) -> u64 {
        self.settings.limits.memory()
    }

    /// The options, with the first override that matches the table.
    pub fn options_for(&self, table: &TableName) -> Value {
        let mut options = self.options.clone();
        let matching = self.overrides.iter().find(|(tables, _)| any_matches(tables, table));
        options.extend(matching.into_iter().flat_map(|(_, members)| members.clone()));
        options.into()
    }

    /// None unless its `url` is a path, or of S3 or HDFS.
    fn store(&self) -> Option<Arc<Store>> {
        self.grants.endpoints.get(MAIN_ENDPOINT)?.get()
    }

    /// A source must not find what a sink of the same job writes.
    pub(super) fn check_apart(&self, sink: &Self) -> Result<()> {
        match [self, sink].map(Self::store) {
            [Some(read), Some(written)] if read.encloses(&written) => Err(Error::config(format!(
                "the {sink} writes inside {}, so the {self} would read the job's own output: move one of them, or narrow it with a glob such as *.csv",
                read.info().url
            ))),
            _ => Ok(()),
        }
    }

    /// Nor may one table's files replace a source's, or be taken for them.
    pub fn check_files_apart(&self, sink: &Self, files: &weir_contract::documents::PlannedFiles) -> Result<()> {
        match [self, sink].map(Self::store) {
            [Some(read), Some(written)] if read.meets(&written, files) => {
                let harm = if files.overwrites { "overwrite the input of" } else { "add files to the input of" };
                let place = written.locate(&files.folder);
                Err(Error::config(format!("in {place}, the {sink} would {harm} the {self}: move one of them")))
            }
            _ => Ok(()),
        }
    }

    pub fn fault(&self, error: Error) -> Error {
        Error::new(error.class, self.grants.tidy(&error.message, LONGEST_MESSAGE)).within(self)
    }

    pub fn finding(&self, finding: Finding) -> Finding {
        Finding { message: self.fault(Error::config(finding.message)).message, ..finding }
    }
}

impl Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.connector.description.name, self.role)?;
        if self.name != self.role.as_str() {
            write!(formatter, " \"{}\"", self.name)?;
        }
        Ok(())
    }
}
