use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::Size;
use weir_sdk::columns::Columns;

use crate::{Decimals, Format};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Metadata {
    Key,
    Headers,
    Topic,
    Partition,
    Offset,
    Time,
    TimeType,
    LeaderEpoch,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct ReadOptions {
    /// What the messages hold. The default is "json".
    #[serde(default)]
    pub format: Format,
    /// The only columns to read, such as { id = "int64", name = "text" }. By default they come from the messages,
    /// and a new field becomes a new column.
    pub columns: Option<Columns>,
    /// Types for some columns, each named alone or as TABLE.COLUMN.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub types: BTreeMap<String, String>,
    /// The columns that identify a row. A later message then replaces an earlier one, and a tombstone deletes it.
    /// The formats of changes name their keys themselves.
    pub key: Option<Vec<String>>,
    /// The table's name, which may use {topic}, {database} and {table}. The default is the topic,
    /// or what a format of changes says.
    pub table: Option<String>,
    /// Adds the columns _key, _headers, _topic, _partition, _offset, _time, _time_type or _leader_epoch.
    #[serde(default)]
    pub metadata: Vec<Metadata>,
    /// A column of this name keeps each message's bytes. Without a key, it also gets those that can't be parsed.
    pub raw_column: Option<String>,
    /// A larger message is rejected. The default, and the most, is "64MiB".
    #[schemars(extend("x-tunable" = true))]
    pub max_message_size: Option<Size>,
    /// In "debezium-json" without a schema: how the columns are spelled that `types` declares decimal.
    pub decimals: Option<Decimals>,
    /// The zone of instants that are written without one, as Canal's TIMESTAMP values are. The default is the job's.
    pub time_zone: Option<String>,
    /// In "csv": one character, or "tab". The default is a comma.
    pub delimiter: Option<String>,
}

impl ReadOptions {
    pub(super) fn largest_message(&self) -> u64 {
        self.max_message_size.map_or(u64::MAX, |size| size.0).min(64 << 20)
    }
}
