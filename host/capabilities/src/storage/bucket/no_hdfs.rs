//! Stands in for `hdfs.rs` in a build without that feature.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::path::Path;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use weir_contract::{Error, Result};

use crate::optional::lacking;

/// It takes any settings, so that the user hears of what the build lacks and not of them.
#[derive(Default, Deserialize, JsonSchema)]
pub struct HdfsClient(Map<String, Value>);

impl HdfsClient {
    pub(super) fn connect(self, _url: &str) -> Result<(Arc<dyn ObjectStore>, Option<Umask>)> {
        Err(lacking("HDFS"))
    }
}

#[derive(Clone)]
pub(super) enum Umask {}

impl Umask {
    pub async fn make_folders(&self, _: &Path) -> Result<()> {
        match *self {}
    }

    pub async fn restrict(&self, _: &Path) -> Result<()> {
        match *self {}
    }
}

pub(super) fn fault(_: &object_store::Error) -> Error {
    lacking("HDFS")
}
