//! How a path, or a URL of S3 or HDFS, is parsed and opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_contract::documents::EndpointInfo;
use weir_contract::{Error, Result};
use weir_values::units::options_schema;

use super::{HdfsClient, S3Client, Store};
use crate::endpoint::{Access, Capability, Opened, UrlParts};
use crate::tls::host_and_port;

pub enum StorageUrl {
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

impl Capability for StorageUrl {
    fn from_url(url: &UrlParts) -> Option<Result<Self>> {
        let (authority, path) = url.rest.split_once('/').unwrap_or((url.rest, ""));
        Some(match url.scheme {
            "file" => Ok(Self::Disk { base: url.base.to_owned(), path: url.rest.to_owned() }),
            "hdfs" if host_and_port(authority, Some(0)).is_some() => {
                Ok(Self::Hdfs { server: authority.to_owned(), path: path.to_owned() })
            }
            "hdfs" => Err(Error::config("an HDFS URL is hdfs://HOST:PORT/PATH, or hdfs://NAMESERVICE/PATH")),
            "s3" | "s3a" if !authority.is_empty() && !authority.contains([':', '@']) => {
                Ok(Self::S3 { bucket: authority.to_owned(), key: path.to_owned() })
            }
            "s3" | "s3a" => {
                Err(Error::config("an S3 URL is s3://BUCKET/PATH, and its keys and endpoint go in `client`"))
            }
            _ => return None,
        })
    }

    fn public(&self) -> String {
        match self {
            Self::S3 { bucket, key } => format!("s3://{bucket}/{key}"),
            Self::Hdfs { server, path } => format!("hdfs://{server}/{path}"),
            Self::Disk { path, .. } => path.clone(),
        }
    }

    fn client_schema(&self) -> serde_json::Value {
        match self {
            Self::Hdfs { .. } => options_schema::<HdfsClient>(),
            // A path takes S3's settings and needs none, so that one job serves both through `${...}`.
            Self::S3 { .. } | Self::Disk { .. } => options_schema::<S3Client>(),
        }
    }

    fn open(&self, client: &serde_json::Value, access: Access, base: &Path) -> Result<Arc<dyn Opened>> {
        Ok(Arc::new(Store::at(self, client, access, base)?))
    }
}

impl Opened for Store {
    fn endpoint_info(&self) -> EndpointInfo {
        self.info()
    }
}
