//! How the URL of a Kafka or Pulsar cluster is parsed and opened.

use std::path::Path;
use std::sync::Arc;

use weir_contract::Result;
use weir_contract::documents::EndpointInfo;

use super::{Cluster, QueueUrl};
use crate::endpoint::{Access, Capability, Opened, UrlParts};

impl Capability for QueueUrl {
    fn from_url(url: &UrlParts) -> Option<Result<Self>> {
        matches!(url.scheme, "kafka" | "pulsar" | "pulsar+ssl").then(|| Self::parse(url.scheme, url.rest))
    }

    /// These are among the properties that pass through to librdkafka.
    fn has_secret(setting: &str) -> bool {
        setting.contains("jaas") || setting.ends_with("key.pem")
    }

    fn public(&self) -> String {
        QueueUrl::public(self)
    }

    fn client_schema(&self) -> serde_json::Value {
        QueueUrl::client_schema(self)
    }

    fn open(&self, client: &serde_json::Value, access: Access, base: &Path) -> Result<Arc<dyn Opened>> {
        Ok(Arc::new(Cluster::new(self, client, access, base)?))
    }
}

impl Opened for Cluster {
    fn endpoint_info(&self) -> EndpointInfo {
        self.info()
    }
}
