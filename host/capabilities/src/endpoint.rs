//! A stage's `url` and `client`: what they grant, and what of them may be shown.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weir_contract::documents::EndpointInfo;
use weir_contract::{Error, Result};
use weir_values::units::options_schema;

use crate::http::{self, HttpClient, Site};
use crate::mysql::{MysqlClient, MysqlUrl, Server};
use crate::queue::{Cluster, QueueUrl};
use crate::storage::{HdfsClient, S3Client, Store};
use crate::tcp::{Peer, TcpClient, TcpUrl};
use crate::tls::host_and_port;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The URL may name one file or a glob, and nothing may be changed.
    Read,
    /// The URL names a folder.
    Write,
}

#[derive(Clone)]
pub enum Address {
    Mysql(MysqlUrl),
    Queue(QueueUrl),
    Http(reqwest::Url),
    Tcp(TcpUrl),
    Hdfs {
        server: String,
        path: String,
    },
    S3 {
        bucket: String,
        key: String,
    },
    /// `base` is kept apart so that it is never read as a glob.
    Disk {
        base: PathBuf,
        path: String,
    },
}

impl Address {
    /// Relative paths start at `base`. No error repeats the URL, which may hold a password.
    pub fn parse(url: &str, base: &Path) -> Result<Self> {
        let url = url.trim();
        let disk = |path: &str| Ok(Self::Disk { base: base.to_owned(), path: path.to_owned() });
        let Some((scheme, rest)) = url.split_once("://") else {
            let before_slash = url.split('/').next().unwrap_or_default();
            return match url {
                "" => Err(Error::config("the URL is empty")),
                _ if before_slash.contains(':') => Err(Error::config(
                    "the URL needs a scheme such as mysql:// (begin a path that has a colon with ./)",
                )),
                _ => disk(url),
            };
        };
        match scheme.to_ascii_lowercase().as_str() {
            "mysql" | "mariadb" => MysqlUrl::parse(rest).map(Self::Mysql),
            scheme @ ("kafka" | "pulsar" | "pulsar+ssl") => QueueUrl::parse(scheme, rest).map(Self::Queue),
            "http" | "https" => http::parse(url).map(Self::Http),

            "hdfs" => match rest.split_once('/').unwrap_or((rest, "")) {
                (server, path) if host_and_port(server, Some(0)).is_some() => {
                    Ok(Self::Hdfs { server: server.to_owned(), path: path.to_owned() })
                }
                _ => Err(Error::config("an HDFS URL is hdfs://HOST:PORT/PATH, or hdfs://NAMESERVICE/PATH")),
            },
            "file" => disk(rest),
            "s3" | "s3a" => match rest.split_once('/').unwrap_or((rest, "")) {
                (bucket, key) if !bucket.is_empty() && !bucket.contains([':', '@']) => {
                    Ok(Self::S3 { bucket: bucket.to_owned(), key: key.to_owned() })
                }
                _ => Err(Error::config("an S3 URL is s3://BUCKET/PATH, and its keys and endpoint go in `client`")),
            },
            "jdbc:mysql" => Err(Error::config("leave out `jdbc:`: the URL is mysql://USER:PASSWORD@HOST:PORT")),
            "jdbc:postgresql" => {
                Err(Error::config("leave out `jdbc:`: the URL is postgres://USER:PASSWORD@HOST/DATABASE"))
            }
            scheme => TcpUrl::parse(scheme, rest).map(Self::Tcp),
        }
    }

    /// Any scheme that the host does not know must be one of the connector's own, which has a default port.
    pub fn spoken_by(&self, schemes: &BTreeMap<String, u16>) -> Result<Self> {
        if let Self::Tcp(url) = self { url.spoken_by(schemes).map(Self::Tcp) } else { Ok(self.clone()) }
    }

    /// Over `tcp`, the connector must log in itself.
    pub fn password_for_connector(&self) -> Option<String> {
        if let Self::Tcp(url) = self { url.password.clone() } else { None }
    }

    /// The URL without credentials, and without the folder of the job file.
    pub fn public(&self) -> String {
        match self {
            Self::Mysql(url) => url.to_string(),
            Self::Queue(url) => url.public(),
            Self::Http(url) => http::public(url),
            Self::S3 { bucket, key } => format!("s3://{bucket}/{key}"),
            Self::Hdfs { server, path } => format!("hdfs://{server}/{path}"),
            Self::Tcp(url) => url.to_string(),
            Self::Disk { path, .. } => path.clone(),
        }
    }
}

/// The JSON Schema of `client` for this kind of address.
pub fn client_schema(address: &Address) -> Value {
    match address {
        Address::Mysql(_) => options_schema::<MysqlClient>(),
        Address::Queue(url) => url.client_schema(),
        Address::Http(_) => options_schema::<HttpClient>(),
        Address::Tcp(_) => options_schema::<TcpClient>(),
        Address::Hdfs { .. } => options_schema::<HdfsClient>(),
        // A path takes S3's settings and needs none, so that one job serves both through `${...}`.
        Address::S3 { .. } | Address::Disk { .. } => options_schema::<S3Client>(),
    }
}

pub(crate) fn read_client<T: DeserializeOwned + Default>(client: &Value) -> Result<T> {
    // The parser's message may quote a secret.
    let client = Option::<T>::deserialize(client).map_err(|_| Error::config("`client` has a value of the wrong type"));
    Ok(client?.unwrap_or_default())
}

/// For the file that a setting of `client` names.
pub(crate) fn unreadable(setting: &str, file: &str, cause: impl std::fmt::Display) -> Error {
    let key = format!("client.{setting}");
    Error::config(format!("{key}: can't read {file}: {cause}")).with_key(key)
}

/// `problem` goes on from the name of the setting, as in "needs client.user".
pub(crate) fn bad_setting(setting: &str, problem: impl std::fmt::Display) -> Error {
    let key = format!("client.{setting}");
    Error::config(format!("{key} {problem}")).with_key(key)
}

#[derive(Clone)]
pub enum Endpoint {
    Mysql(Arc<Server>),
    Queue(Arc<Cluster>),
    Http(Arc<Site>),
    Tcp(Arc<Peer>),
    Storage(Arc<Store>),
}

impl Endpoint {
    pub fn open(address: &Address, client: &Value, access: Access, base: &Path) -> Result<Self> {
        Ok(match address {
            Address::Mysql(url) => Self::Mysql(Arc::new(Server::new(url, read_client(client)?, base)?)),
            Address::Queue(url) => Self::Queue(Arc::new(Cluster::new(url, client, access, base)?)),
            Address::Http(url) => Self::Http(Arc::new(Site::new(url, read_client(client)?, base)?)),
            Address::Tcp(url) => Self::Tcp(Arc::new(Peer::new(url, read_client(client)?, base)?)),
            _ => Self::Storage(Arc::new(Store::open(address, client, access, base)?)),
        })
    }

    pub fn info(&self) -> EndpointInfo {
        match self {
            Self::Mysql(server) => server.info(),
            Self::Queue(cluster) => cluster.info(),
            Self::Http(site) => site.info(),
            Self::Tcp(peer) => peer.info(),
            Self::Storage(store) => store.info(),
        }
    }
}
