//! How a `mysql://` URL is parsed and opened.

use std::path::Path;
use std::sync::Arc;

use weir_contract::Result;
use weir_contract::documents::EndpointInfo;
use weir_values::units::options_schema;

use super::{MysqlClient, MysqlUrl, Server};
use crate::endpoint::{Access, Capability, Opened, UrlParts, read_client};

impl Capability for MysqlUrl {
    fn from_url(url: &UrlParts) -> Option<Result<Self>> {
        matches!(url.scheme, "mysql" | "mariadb").then(|| Self::parse(url.rest))
    }

    fn public(&self) -> String {
        self.to_string()
    }

    fn client_schema(&self) -> serde_json::Value {
        options_schema::<MysqlClient>()
    }

    fn open(&self, client: &serde_json::Value, _: Access, base: &Path) -> Result<Arc<dyn Opened>> {
        Ok(Arc::new(Server::new(self, read_client(client)?, base)?))
    }
}

impl Opened for Server {
    fn endpoint_info(&self) -> EndpointInfo {
        self.info()
    }
}
