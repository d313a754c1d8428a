//! Where a MySQL server is, and how to log in.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_contract::documents::EndpointInfo;
use weir_contract::{Error, Result};
use weir_values::units::Span;

use super::Connection;
use super::failure::{Reply, login_failure};
use super::login::Account;
use super::session::Session;
use crate::bindings::weir::connector::mysql::Failure;
use crate::login::{Login, decode};
use crate::tls::{self, Certificates};

const DEFAULT_PORT: u16 = 3306;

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
        let (host, port) = tls::host_and_port(server, Some(DEFAULT_PORT)).ok_or_else(malformed)?;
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
    #[serde(flatten)]
    certificates: Certificates,
    /// The default is 10s.
    connect_timeout: Option<Span>,
}

pub struct Server {
    url: MysqlUrl,
    account: Arc<Account>,
    timeout: Duration,
    pub(super) shared: Mutex<HashMap<String, Weak<Mutex<Connection>>>>,
}

/// The way to the server that one connection took. After a failover, its name leads to another.
#[derive(Clone)]
pub(super) struct Route {
    account: Arc<Account>,
    addresses: Vec<SocketAddr>,
    pub(super) timeout: Duration,
}

impl Route {
    pub(super) async fn connect(&self) -> Reply<Session> {
        let stream = tokio::net::TcpStream::connect(&self.addresses[..]).await?;
        tls::tune(&stream)?;
        self.account.log_in(stream).await
    }
}

impl Server {
    pub(crate) fn new(url: &MysqlUrl, client: MysqlClient, base: &Path) -> Result<Self> {
        let verifies =
            client.verify.unwrap_or(client.certificates.ca_file.is_some() || client.tls == Some(Tls::Required));
        let tls = match client.tls.unwrap_or(Tls::Preferred) {
            Tls::Preferred if verifies => Tls::Required,
            asked => asked,
        };
        let config = client.certificates.config_with(base, verifies, webpki_roots::TLS_SERVER_ROOTS)?;
        let user = client.user.unwrap_or_else(|| url.user.clone());
        if user.is_empty() {
            return Err(Error::config("the URL names no user: write mysql://USER:PASSWORD@HOST"));
        }
        let account = Account {
            host: url.host.clone(),
            user,
            password: client.password.or_else(|| url.password.clone()),
            tls: match tls {
                Tls::Disabled => None,
                _ if verifies => Some(config),
                _ => Some(tls::unverified(&config)),
            },
            requires_tls: tls == Tls::Required,
        };
        let timeout = client.connect_timeout.map_or(Duration::from_secs(10), |span| span.0);
        Ok(Self { url: url.clone(), account: account.into(), timeout, shared: Mutex::default() })
    }

    pub(crate) fn info(&self) -> EndpointInfo {
        EndpointInfo { url: self.url.to_string(), path: self.url.database.clone(), ..EndpointInfo::default() }
    }

    pub(super) async fn connect(&self) -> Result<(Session, Route), Failure> {
        let connecting = async {
            let found = tokio::net::lookup_host((self.url.host.trim_matches(['[', ']']), self.url.port)).await?;
            let route = Route { account: self.account.clone(), addresses: found.collect(), timeout: self.timeout };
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
