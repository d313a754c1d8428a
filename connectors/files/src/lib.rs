//! Reads and writes CSV, JSON, Parquet and any other files, on disk and S3.

mod binary;
mod compression;
mod path;
mod sink;
mod source;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::{Connector, Error, Result};

weir_sdk::export!(
    Connector::new("files", "Reads and writes CSV, JSON, Parquet and any other files, on disk and S3")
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

fn delimiter_byte(delimiter: &str) -> Result<u8> {
    match delimiter.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(*byte),
        _ => Err(Error::config("`delimiter` must be one ASCII character, and no quote or line break")),
    }
}

/// A storage error keeps its class on its way through the Parquet library.
fn parquet_error(error: parquet::errors::ParquetError) -> Error {
    match error {
        parquet::errors::ParquetError::External(inner) => match inner.downcast::<std::io::Error>() {
            Ok(error) => Error::from(*error),
            Err(other) => Error::data(other),
        },
        other => Error::data(other),
    }
}
