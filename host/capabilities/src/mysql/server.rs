//! Where a MySQL server is, and how to log in.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Weak;
use std::time::Duration;

use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use parking_lot::Mutex;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_contract::documents::EndpointInfo;
use weir_contract::{Error, Result};
use weir_values::units::Span;

use super::Connection;
use super::failure::login_failure;
use crate::bindings::weir::connector::mysql::Failure;
use crate::endpoint::unreadable;
use crate::login::{Login, decode};

const DEFAULT_PORT: u16 = 3306;
const LARGEST_PACKET: usize = 1 << 30;

#[derive(Clone)]
pub struct MysqlUrl {
    user: String,
    password: Option<String>,
    host: String,
    port: u16,
    database: String,
}

impl MysqlUrl {
    /// Reads what follows `mysql://`.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let Login { user, password, place } = Login::split(text);
        if place.contains('?') {
            return Err(Error::config(
                "a MySQL URL takes no `?` settings: put them in `client`, such as tls = \"required\"",
            ));
        }
        let (server, database) = place.split_once('/').unwrap_or((place, ""));
        let malformed = || Error::config("a MySQL URL is mysql://USER:PASSWORD@HOST:PORT/DATABASE");
        let (host, port) = crate::tls::host_and_port(server, Some(DEFAULT_PORT)).ok_or_else(malformed)?;
        Ok(Self { port, user, password, host, database: decode(database) })
    }
}

impl Display for MysqlUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.database.is_empty() { "" } else { "/" };
        write!(formatter, "mysql://{}:{}{slash}{}", self.host, self.port, self.database)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Tls {
    Disabled,
    Preferred,
    Required,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct MysqlClient {
    /// In place of the URL's user.
    user: Option<String>,
    /// In place of the URL's password.
    password: Option<String>,
    /// The default is `preferred`, which means `required` if the certificate is checked.
    tls: Option<Tls>,
    /// Whether the server's certificate is checked. The default is true with `ca_file`, or if `tls` is `required`.
    verify: Option<bool>,
    /// The certificate authority to trust, as PEM.
    ca_file: Option<String>,
    /// The client's certificate, as PEM.
    cert_file: Option<String>,
    /// The client's key, as PEM.
    key_file: Option<String>,
    /// The default is 10s.
    connect_timeout: Option<Span>,
}

pub struct Server {
    url: MysqlUrl,
    options: OptsBuilder,
    tls: Tls,
    timeout: Duration,
    pub(super) shared: Mutex<HashMap<String, Weak<Mutex<Connection>>>>,
}

/// The way to the server that one connection took. After a failover, its name leads to another.
pub(super) struct Route {
    options: OptsBuilder,
    tls: Tls,
    pub(super) timeout: Duration,
}

impl Route {
    pub(super) async fn connect(&self) -> mysql_async::Result<Conn> {
        match Conn::new(self.options.clone()).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.tls == Tls::Preferred => {
                Conn::new(self.options.clone().ssl_opts(None)).await
            }
            other => other,
        }
    }
}

impl Server {
    pub(crate) fn new(url: &MysqlUrl, client: MysqlClient, base: &Path) -> Result<Self> {
        let verifies = client.verify.unwrap_or(client.ca_file.is_some() || client.tls == Some(Tls::Required));
        let tls = match client.tls.unwrap_or(Tls::Preferred) {
            Tls::Preferred if verifies => Tls::Required,
            asked => asked,
        };
        let read = |setting: &str, file: &String| {
            std::fs::read(base.join(file)).map_err(|error| unreadable(setting, file, error))
        };
        let identity = match (&client.cert_file, &client.key_file) {
            (Some(certificate), Some(key)) => {
                Some(ClientIdentity::new(read("cert_file", certificate)?.into(), read("key_file", key)?.into()))
            }
            (None, None) => None,
            _ => return Err(crate::endpoint::bad_setting("cert_file", "and client.key_file go together")),
        };
        let roots = match &client.ca_file {
            Some(file) => vec![read("ca_file", file)?.into()],
            None if verifies => {
                // The driver would fail at the first one that it can't parse.
                let mut authorities = rustls_native_certs::load_native_certs().certs;
                authorities.retain(|authority| rustls::RootCertStore::empty().add(authority.clone()).is_ok());
                authorities.iter().map(|authority| authority.to_vec().into()).collect()
            }
            None => Vec::new(),
        };
        let secure = SslOpts::default()
            .with_root_certs(roots)
            .with_disable_built_in_roots(client.ca_file.is_some())
            .with_client_identity(identity)
            .with_danger_accept_invalid_certs(!verifies)
            .with_danger_skip_domain_validation(!verifies);
        let user = client.user.unwrap_or_else(|| url.user.clone());
        if user.is_empty() {
            return Err(Error::config("the URL names no user: write mysql://USER:PASSWORD@HOST"));
        }
        let options = OptsBuilder::default()
            .ip_or_hostname(url.host.trim_matches(['[', ']']))
            .tcp_port(url.port)
            .user(Some(user))
            .pass(client.password.or_else(|| url.password.clone()))
            .ssl_opts((tls != Tls::Disabled).then_some(secure))
            // Otherwise the driver tries the server's socket path on this machine, which may be another server.
            .prefer_socket(false)
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(usize::MAX >> 40))
            .stmt_cache_size(16)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .connect_attribute("program_name", "weir");
        let timeout = client.connect_timeout.map_or(Duration::from_secs(10), |span| span.0);
        Ok(Self { url: url.clone(), options, tls, timeout, shared: Mutex::default() })
    }

    pub(crate) fn info(&self) -> EndpointInfo {
        EndpointInfo { url: self.url.to_string(), path: self.url.database.clone(), ..EndpointInfo::default() }
    }

    pub(super) async fn connect(&self) -> Result<(Conn, Route), Failure> {
        let connecting = async {
            let found = tokio::net::lookup_host((self.url.host.trim_matches(['[', ']']), self.url.port)).await?;
            let addresses = Vec::from_iter(found.map(|address| address.ip()));
            let options = self.options.clone().resolved_ips(Some(addresses));
            let route = Route { options, tls: self.tls, timeout: self.timeout };
            Ok((route.connect().await?, route))
        };
        match tokio::time::timeout(self.timeout, connecting).await {
            Ok(connected) => connected.map_err(|error| login_failure(error, &self.url)),
            Err(_) => Err(Error::transient(format!(
                "{} did not answer within {:?}: check the host, port and firewall",
                self.url, self.timeout
            ))
            .into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_any_character_and_is_never_shown() {
        let url = MysqlUrl::parse("me:p@ss/w:?#%41@[::1]:3307/my%20db").unwrap();
        assert_eq!((url.user.as_str(), url.password.as_deref()), ("me", Some("p@ss/w:?#A")));
        assert_eq!(url.to_string(), "mysql://[::1]:3307/my db");
        assert!(!MysqlUrl::parse("me:secret").err().unwrap().message.contains("secret"));
    }
}
