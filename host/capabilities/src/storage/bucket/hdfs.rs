//! How to reach HDFS, and what its faults mean.

use std::collections::BTreeMap;
use std::sync::Arc;

use hdfs_native::{ClientBuilder, HdfsError};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::ObjectStore;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_contract::{Error, Result};

use super::Bucket;

/// Settings that are left out come from the files in `HADOOP_CONF_DIR`.
#[derive(Default, Deserialize, JsonSchema)]
pub struct HdfsClient {
    /// The default is `HADOOP_USER_NAME`, or else the process's user.
    user: Option<String>,
    /// Hadoop's settings, such as "dfs.ha.namenodes.NAMESERVICE".
    #[serde(default)]
    config: BTreeMap<String, String>,
}

impl HdfsClient {
    pub(super) fn connect(self, url: &str) -> Result<Arc<dyn ObjectStore>> {
        let builder = ClientBuilder::new().with_url(url).with_config(self.config);
        let builder = self.user.into_iter().fold(builder, ClientBuilder::with_user);
        let client = builder.with_io_runtime(Bucket::runtime().handle().clone()).build();
        Ok(Arc::new(HdfsObjectStore::new(client.map_err(|error| Error::config(explain(&error)).within(url))?)))
    }
}

/// The server's messages end in a Java stack trace.
fn explain(error: &HdfsError) -> String {
    match error {
        HdfsError::IOError(error) => format!("{error}: check the host and port, and that the server runs"),
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => {
            format!("{}: {}", class.rsplit('.').next().unwrap_or(class), text.lines().next().unwrap_or_default())
        }
        other => format!("{other:?}").lines().next().unwrap_or_default().to_owned(),
    }
}

pub(super) fn fault(error: &object_store::Error) -> Error {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<HdfsError>());
    let text = cause.map_or_else(|| error.to_string(), explain);
    let is_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if is_any(&["AccessControl", "InvalidPath", "ParentNotDirectory", "SASL", "GSSAPI", "PathComponentTooLong"]) {
        Error::config(text)
    } else if is_any(&["QuotaExceeded"]) {
        Error::internal(format!("{text}. Make room and run again: nothing is lost"))
    } else {
        Error::transient(text)
    }
}
