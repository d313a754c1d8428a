//! The options that Iceberg adds to those of every lake.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Options<C> {
    /// The name of the warehouse, for a catalog (`endpoints.catalog`) that has several.
    pub warehouse: Option<String>,
    #[serde(flatten)]
    pub common: C,
}

impl<C> AsRef<C> for Options<C> {
    fn as_ref(&self) -> &C {
        &self.common
    }
}

pub type SinkOptions = Options<weir_lakehouse::sink::SinkOptions>;
pub type SourceOptions = Options<weir_lakehouse::source::SourceOptions>;
