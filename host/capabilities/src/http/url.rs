//! How an HTTP URL is parsed and opened.

use std::path::Path;
use std::sync::Arc;

use weir_contract::Result;
use weir_contract::documents::EndpointInfo;
use weir_values::units::options_schema;

use super::{HttpClient, Site};
use crate::endpoint::{Access, Capability, Opened, UrlParts, read_client};

pub struct HttpUrl(reqwest::Url);

impl Capability for HttpUrl {
    fn from_url(url: &UrlParts) -> Option<Result<Self>> {
        matches!(url.scheme, "http" | "https").then(|| super::parse(url.whole).map(Self))
    }

    fn has_secret(setting: &str) -> bool {
        setting.split('.').any(|part| part == "headers")
    }

    fn public(&self) -> String {
        super::public(&self.0)
    }

    fn client_schema(&self) -> serde_json::Value {
        options_schema::<HttpClient>()
    }

    fn open(&self, client: &serde_json::Value, _: Access, base: &Path) -> Result<Arc<dyn Opened>> {
        Ok(Arc::new(Site::new(&self.0, read_client(client)?, base)?))
    }
}

impl Opened for Site {
    fn endpoint_info(&self) -> EndpointInfo {
        self.info()
    }
}
