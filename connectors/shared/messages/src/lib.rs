//! Rows and changes as the messages that other tools write and read.

mod connect;
mod mysql_column;
pub mod read;
mod registry;
pub mod write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::{ColumnMetadata, Result, Table};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Json,
    DebeziumJson,
    CanalJson,
    MaxwellJson,
    FlinkCdcJson,
    ChunjunJson,
    ChangelogJson,
    Avro,
    Csv,
    Raw,
}

impl Format {
    pub fn usual_for(table: &Table) -> Self {
        let is_raw = table.column_names().take(3).eq(RAW_COLUMNS) && table.schema.field(2).is_json();
        match () {
            () if table.info.changes => Self::DebeziumJson,
            () if is_raw => Self::Raw,
            () => Self::Json,
        }
    }

    /// Whether each message names its table, and what happened to its row.
    pub fn is_of_changes(self) -> bool {
        matches!(
            self,
            Self::DebeziumJson
                | Self::CanalJson
                | Self::MaxwellJson
                | Self::FlinkCdcJson
                | Self::ChunjunJson
                | Self::ChangelogJson
        )
    }
}

/// How Debezium spells a decimal: its `decimal.handling.mode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Decimals {
    #[default]
    Bytes,
    String,
    Number,
}

/// What divides the fields in the format `csv`.
fn delimiter_byte(delimiter: Option<&str>) -> Result<u8> {
    weir_formats::csv::delimiter_byte(delimiter.unwrap_or(","))
}

/// The header of a truncate that is sent to every partition: its id, a slash, and the number of partitions.
pub const TRUNCATE_HEADER: &[u8] = b"weir.truncate";
/// The columns of the format `raw`.
const RAW_COLUMNS: [&str; 3] = ["key", "value", "headers"];
