//! How a URL of a connector's own scheme is parsed and opened.

use std::path::Path;
use std::sync::Arc;

use weir_contract::Result;
use weir_contract::documents::EndpointInfo;
use weir_values::units::options_schema;

use super::{Peer, TcpClient, TcpUrl};
use crate::endpoint::{Access, Capability, Opened, UrlParts, read_client};

impl Capability for TcpUrl {
    fn from_url(url: &UrlParts) -> Option<Result<Self>> {
        Some(Self::parse(url.scheme, url.rest))
    }

    fn public(&self) -> String {
        self.to_string()
    }

    fn client_schema(&self) -> serde_json::Value {
        options_schema::<TcpClient>()
    }

    fn open(&self, client: &serde_json::Value, _: Access, base: &Path) -> Result<Arc<dyn Opened>> {
        Ok(Arc::new(Peer::new(self, read_client(client)?, base)?))
    }
}

impl Opened for Peer {
    fn endpoint_info(&self) -> EndpointInfo {
        self.info()
    }
}
