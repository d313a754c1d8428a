//! Reads and writes CSV, JSON, Parquet and any other files, on disk, S3 and HDFS.

mod binary;
mod compression;

mod sink;
mod source;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_lakehouse::{parquet_error, path};
use weir_sdk::Connector;

weir_sdk::export!(
    Connector::new("files", "Reads and writes CSV, JSON, Parquet and any other files, on disk, S3 and HDFS")
        .source::<source::Planner, source::Reader>()
        .sink::<sink::Writer, sink::Committer>()
);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Format {
    Csv,
    Json,
    Parquet,
    Binary,
}
