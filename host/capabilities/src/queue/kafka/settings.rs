//! A stage's `client` table as librdkafka's properties.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use weir_contract::{Error, Result};

use crate::endpoint::unreadable;
use crate::queue::QueueUrl;
use crate::tls::Certificates;

/// These run programs, or would break a guarantee. Some have two names.
const RESERVED: [&str; 19] = [
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "metadata.broker.list",
    "plugin.library.paths",
    "request.required.acks",
    "sasl.kerberos.kinit.cmd",
    "ssl.engine.location",
    "ssl.providers",
    "test.mock.num.brokers",
    "transactional.id",
];

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mechanism {
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct KafkaClient {
    user: Option<String>,
    password: Option<String>,
    /// The default is "plain".
    mechanism: Option<Mechanism>,
    /// The default is true with `ca_file` or `cert_file`.
    tls: Option<bool>,
    #[serde(flatten)]
    certificates: Certificates,
    /// Any other of librdkafka's properties.
    #[serde(flatten)]
    properties: BTreeMap<String, Value>,
}

const ALIASES: [(&str, &str); 3] = [
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("compression.type", "compression.codec"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

/// TOML reads a name with dots as tables inside each other, unless it is quoted.
fn add_property(name: String, value: Value, config: &mut ClientConfig) -> Result<()> {
    if RESERVED.contains(&name.trim_start_matches("topic.")) {
        return Err(crate::endpoint::bad_setting(&name, "can't be set: Weir's guarantees rest on its own value"));
    }
    // Under two names, a setting and Weir's default would be applied in any order.
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, own)| (*own).into());
    match value {
        Value::Object(members) => {
            return members
                .into_iter()
                .try_for_each(|(inner, value)| add_property(format!("{name}.{inner}"), value, config));
        }
        Value::String(text) => config.set(name, text),
        other => config.set(name, other.to_string()),
    };
    Ok(())
}

impl KafkaClient {
    pub(in crate::queue) fn config(self, url: &QueueUrl, base: &Path) -> Result<ClientConfig> {
        if self.user.is_none() && (self.password.is_some() || self.mechanism.is_some()) {
            let given = if self.password.is_some() { "password" } else { "mechanism" };
            return Err(crate::endpoint::bad_setting(given, "needs client.user"));
        }
        let mut config = ClientConfig::new();
        let Certificates { ca_file, cert_file, key_file } = self.certificates;
        let protocol = match (self.user.is_some(), self.tls.unwrap_or(ca_file.is_some() || cert_file.is_some())) {
            (true, true) => "sasl_ssl",
            (true, false) => "sasl_plaintext",
            (false, true) => "ssl",
            (false, false) => "plaintext",
        };
        config.set("bootstrap.servers", url.servers()).set("security.protocol", protocol).set("client.id", "weir");
        config.set("allow.auto.create.topics", "false").set("socket.keepalive.enable", "true");
        config
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "1000")
            .set("enable.metrics.push", "false");
        // The library's own new start, once all brokers were down, can leave a transaction hanging for good.
        // A retry makes a new client, which begins at the URL's servers too.
        config.set("metadata.recovery.strategy", "none");
        if let Some(user) = self.user {
            let mechanism = match self.mechanism.unwrap_or(Mechanism::Plain) {
                Mechanism::Plain => "PLAIN",
                Mechanism::ScramSha256 => "SCRAM-SHA-256",
                Mechanism::ScramSha512 => "SCRAM-SHA-512",
            };
            let password =
                self.password.ok_or_else(|| crate::endpoint::bad_setting("user", "needs client.password"))?;
            config.set("sasl.mechanism", mechanism).set("sasl.username", user).set("sasl.password", password);
        }
        for (setting, name, file) in [
            ("ca_file", "ssl.ca.location", ca_file),
            ("cert_file", "ssl.certificate.location", cert_file),
            ("key_file", "ssl.key.location", key_file),
        ] {
            let Some(file) = file else { continue };
            std::fs::metadata(base.join(&file)).map_err(|error| unreadable(setting, &file, error))?;
            config.set(name, base.join(file).to_string_lossy());
        }
        self.properties.into_iter().try_for_each(|(name, value)| add_property(name, value, &mut config))?;
        let uses_tls = config.get("security.protocol").is_some_and(|protocol| protocol.to_lowercase().ends_with("ssl"));
        let verifies = config.get("enable.ssl.certificate.verification") != Some("false");
        if uses_tls && verifies && ["ssl.ca.location", "ssl.ca.pem"].iter().all(|name| config.get(name).is_none()) {
            config.set("ssl.ca.pem", system_authorities()?);
        }
        config.create_native_config().map_err(refusal)?;
        Ok(config)
    }
}

/// As PEM. The OpenSSL inside a release would look for them where it was built.
fn system_authorities() -> Result<String> {
    let certificates = rustls_native_certs::load_native_certs().certs;
    if certificates.is_empty() {
        return Err(Error::config("this system trusts no certificate authority: set client.ca_file"));
    }
    let pem = |certificate| {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(certificate))
    };
    Ok(certificates.iter().map(pem).collect())
}

/// The library's own message would quote the value.
pub(super) fn refusal(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, cause, name, _) if cause.starts_with("No such") => crate::endpoint::bad_setting(
            &name,
            "is none of librdkafka's properties, nor user, password, mechanism, tls, ca_file, cert_file or key_file",
        ),
        KafkaError::ClientConfig(_, _, name, _) => {
            crate::endpoint::bad_setting(&name, "has a value that librdkafka does not take")
        }
        other => Error::config(format!("`client` is wrong: {other}")),
    }
}

/// The user's properties come before `defaults`.
pub(super) fn with_defaults(config: &ClientConfig, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = config.clone();
    for (name, value) in defaults {
        if config.get(name).is_none() {
            config.set(*name, *value);
        }
    }
    config
}
