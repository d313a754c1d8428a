//! `hoodie.properties`: what a table is, and whether Weir can read or write it.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use weir_formats::avro::legal_name;
use weir_lakehouse::layout::Layout;
use weir_lakehouse::partition::{Level, Transform};
use weir_sdk::name::find_column;
use weir_sdk::{Error, Result, TableName};

use crate::config::{Options, TableType};
use crate::schema;
use crate::slice::Rule;

pub const PATH: &str = ".hoodie/hoodie.properties";
const LATEST_WINS: &str = "OverwriteWithLatestAvroPayload";
const KEY: &str = "hoodie.table.recordkey.fields";
const PARTITIONS: &str = "hoodie.table.partition.fields";
const ORDER: &str = "hoodie.table.precombine.field";
const GENERATOR: &str = "hoodie.table.keygenerator.class";
const PAYLOAD: &str = "hoodie.compaction.payload.class";
const SCHEMA: &str = "hoodie.table.create.schema";
/// How the partition columns come from others, and in which zone.
const LEVELS: &str = "weir.partitions.v1";

/// The first record of what commits then carry on.
const OWN: &str = "weir.table.v1";

/// What Weir has decided for a table. Commits carry it, since Hudi's tools drop properties that they don't know.
#[derive(Serialize, Deserialize)]
pub struct Own {
    pub is_external: bool,
    pub is_unproved: bool,
    pub has_plain_keys: bool,
    pub clock_zone: Option<String>,
    /// As in the property of that name.
    levels: Option<String>,
}

impl Own {
    pub const KEY: &str = OWN;

    pub fn in_utc(is_external: bool) -> Self {
        Self {
            is_external,
            is_unproved: false,
            has_plain_keys: !is_external,
            clock_zone: Some("UTC".into()),
            levels: None,
        }
    }

    pub fn of(layout: &Layout) -> Result<String> {
        let levels = layout
            .derived_levels()
            .next()
            .map(|_| serde_json::to_string(&(&layout.levels, &layout.zone)))
            .transpose()?;
        let &Layout { is_external, is_unproved, has_plain_keys, .. } = layout;
        Ok(serde_json::to_string(&Self {
            is_external,
            is_unproved,
            has_plain_keys,
            clock_zone: layout.clock_zone.clone(),
            levels,
        })?)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Properties(BTreeMap<String, String>);

fn unescape(text: &str) -> String {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match if c == '\\' { chars.next().map(|c| (true, c)) } else { Some((false, c)) } {
            Some((true, 'u')) => units.extend(u16::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16)),
            Some((true, 'n')) => units.push(b'\n'.into()),
            Some((_, c)) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
            None => {}
        }
    }
    String::from_utf16_lossy(&units)
}

/// The column that `order_by` names.
fn asked_order(layout: &Layout, options: &Options) -> Option<usize> {
    find_column(layout.columns.iter().map(|column| column.source.as_str()), options.common.order_by()?)
}

impl Properties {
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let pairs = text.lines().filter(|line| !line.starts_with(['#', '!'])).filter_map(|line| line.split_once('='));
        Self(pairs.map(|(key, value)| (key.trim().to_owned(), unescape(value.trim_start()))).collect())
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (key, value) in &self.0 {
            text.extend([key, "="]);
            for unit in value.encode_utf16() {
                let _ = match u8::try_from(unit).map(char::from) {
                    Ok(c @ (':' | '=' | '\\' | '#' | '!')) => write!(text, "\\{c}"),
                    Ok(c @ ' '..='~') => write!(text, "{c}"),
                    _ => write!(text, "\\u{unit:04X}"),
                };
            }
            text.push('\n');
        }
        text
    }

    pub fn new(name: &TableName, layout: &Layout, options: &Options) -> Result<Self> {
        let database = legal_name(&name.database);
        let table = legal_name(&name.table);
        let is_merged = options.table_type == Some(TableType::MergeOnRead);
        let settings = [
            ("table.checksum", crc32fast::hash(format!("{database}.{table}").as_bytes()).to_string()),
            ("table.name", table),
            ("database.name", database),
            ("table.type", if is_merged { "MERGE_ON_READ" } else { "COPY_ON_WRITE" }.into()),
            ("table.version", "6".into()),
            ("timeline.layout.version", "1".into()),
            ("table.timeline.timezone", "UTC".into()),
            ("table.base.file.format", "PARQUET".into()),
            ("datasource.write.hive_style_partitioning", "true".into()),
            ("datasource.write.partitionpath.urlencode", "true".into()),
            ("datasource.write.drop.partition.columns", "false".into()),
            ("populate.meta.fields", "true".into()),
            ("archivelog.folder", "archived".into()),
        ];
        let mut properties = Self(settings.into_iter().map(|(key, value)| (format!("hoodie.{key}"), value)).collect());
        // Weir judges `order_by` itself. Readers that did so too would lose a row that is deleted and comes back older.
        properties.set(PAYLOAD, format!("org.apache.hudi.common.model.{LATEST_WINS}"));
        properties.set(PARTITIONS, layout.levels.iter().map(|level| level.name.as_str()).collect::<Vec<_>>().join(","));
        if layout.derived_levels().next().is_some() {
            properties.set(LEVELS, serde_json::to_string(&(&layout.levels, &layout.zone))?);
        }
        properties.set(OWN, Own::of(layout)?);
        properties.set(SCHEMA, schema::render(properties.name(), &layout.columns).to_string());
        Ok(properties.following(layout, options, false))
    }

    /// With the key and the order as they are now. Readers would apply a new order to the logs that are there.
    pub fn following(&self, layout: &Layout, options: &Options, has_logs: bool) -> Self {
        let mut new = self.clone();
        if self.key() != layout.key || self.generator().is_none() {
            let generator = match (layout.key.len(), layout.levels.len()) {
                (_, 0) => "Nonpartitioned",
                (0 | 1, 1) => "Simple",
                _ => "Complex",
            };
            new.set(GENERATOR, format!("org.apache.hudi.keygen.{generator}KeyGenerator"));
            new.set(KEY, layout.key.join(","));
        }
        if self.order().is_none_or(|name| layout.index(name).is_err()) {
            let order = if !has_logs { asked_order(layout, options) } else { None };
            new.set(ORDER, order.map(|index| layout.columns[index].name.clone()).unwrap_or_default());
        }
        new
    }

    fn set(&mut self, key: &str, value: String) {
        if !value.is_empty() {
            self.0.insert(key.to_owned(), value);
        } else if self.get(key).is_some() {
            self.0.remove(key);
        }
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn list(&self, key: &str) -> Vec<String> {
        self.get(key).into_iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect()
    }

    /// Of the settings under `hoodie.datasource.write`.
    pub fn is_on(&self, setting: &str) -> bool {
        self.get(&format!("hoodie.datasource.write.{setting}")) == Some("true")
    }

    pub fn name(&self) -> &str {
        self.get("hoodie.table.name").unwrap_or("table")
    }

    pub fn version(&self) -> u32 {
        self.get("hoodie.table.version").and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn is_merged_on_read(&self) -> bool {
        self.get("hoodie.table.type") == Some("MERGE_ON_READ")
    }

    pub fn first_schema(&self) -> Option<&str> {
        self.get(SCHEMA)
    }

    pub fn own(&self) -> Option<&str> {
        self.get(OWN)
    }

    pub fn has_meta_columns(&self) -> bool {
        self.get("hoodie.populate.meta.fields") != Some("false")
    }

    pub fn key(&self) -> Vec<String> {
        self.list(KEY)
    }

    fn generator(&self) -> Option<&str> {
        self.get(GENERATOR).or(self.get("hoodie.table.keygenerator.type"))
    }

    /// Unless the timeline is in UTC, the next writer's clock may be up to twelve hours behind, and its instants must come later.
    pub fn instant_time(&self, micros: i64) -> i64 {
        if self.get("hoodie.table.timeline.timezone") == Some("UTC") { micros } else { micros - 12 * 3_600_000_000 }
    }

    fn order(&self) -> Option<&str> {
        self.get(ORDER).or(self.get("hoodie.table.ordering.fields"))
    }

    /// With the zone in which they read a timestamp.
    pub fn levels(&self, own: Option<&Own>) -> Result<(Vec<Level>, Option<String>)> {
        // From 1.0, the key generator's type may follow a colon.
        let level = |field: String| Level::new(field.split(':').next().unwrap_or_default(), Transform::Identity);
        let plain = self.list(PARTITIONS).into_iter().map(level);
        self.get(LEVELS)
            .or(own.and_then(|own| own.levels.as_deref()))
            .map_or_else(|| Ok((plain.collect(), None)), |text| Ok(serde_json::from_str(text)?))
    }

    /// How logs are merged, and the column whose highest value then wins.
    pub fn merging(&self) -> Result<(Rule, Option<&str>)> {
        let strategy =
            self.get("hoodie.compaction.record.merger.strategy").or(self.get("hoodie.record.merge.strategy.id"));
        let is_custom =
            strategy.is_some_and(|id| !["eeb8d96f", "ce9acb64", "00000000"].iter().any(|own| id.starts_with(own)));
        let is_old = self.version() < 8;
        let payload = self.get(PAYLOAD).map(|class| class.rsplit('.').next().unwrap_or(class));
        match (self.get("hoodie.record.merge.mode"), payload) {
            _ if self.get("hoodie.table.partial.update.mode").is_some_and(|mode| mode != "NONE") => {
                Err(Error::config("its logs hold partial updates, which Weir can't merge: compact it first"))
            }
            (None, None | Some(LATEST_WINS)) if is_old && !is_custom => Ok((Rule::AmongLogs, self.order())),
            (Some("COMMIT_TIME_ORDERING"), _) | (None, None | Some(LATEST_WINS)) if !is_custom => {
                Ok((Rule::AmongLogs, None))
            }
            (Some("EVENT_TIME_ORDERING"), _) | (None, Some("DefaultHoodieRecordPayload" | "EventTimeAvroPayload"))
                if !is_custom =>
            {
                Ok((if is_old { Rule::AmongRows } else { Rule::EventTime }, self.order()))
            }
            _ => Err(Error::config("its logs are merged by custom code, which Weir can't run: compact it first")),
        }
    }

    fn refuse(faults: &[(bool, &str)]) -> Result<()> {
        faults.iter().find(|(is_there, _)| *is_there).map_or(Ok(()), |(_, fault)| Err(Error::config(fault)))
    }

    pub fn check_readable(&self) -> Result<()> {
        let version = format!("it is a Hudi table of version {}, and Weir reads 5 to 9", self.version());
        Self::refuse(&[
            (!(5..=9).contains(&self.version()), &version),
            (
                self.get("hoodie.table.base.file.format").is_some_and(|format| format != "PARQUET"),
                "its files are not Parquet",
            ),
            (
                self.get("hoodie.table.multiple.base.file.formats.enable") == Some("true"),
                "its files need not be Parquet",
            ),
            (self.get("hoodie.bootstrap.base.path").is_some(), "it is bootstrapped from files elsewhere"),
            (self.is_on("drop.partition.columns"), "its files lack the partition columns"),
        ])
    }

    pub fn check_writable(&self, layout: &Layout, options: &Options) -> Result<()> {
        let version = format!("it is a Hudi table of version {}, and Weir writes version 6", self.version());
        let generator = self.generator().unwrap_or("simple").to_lowercase();
        let is_plain = ["simple", "complex", "nonpartitioned", "non_partition"]
            .iter()
            .any(|name| generator.trim_start_matches("org.apache.hudi.keygen.").starts_with(name));
        let index = self.get("hoodie.index.type").or(self.get("index.type")).unwrap_or_default();
        let order = self.order().filter(|_| self.is_merged_on_read()).and_then(|name| layout.index(name).ok());
        let asked = asked_order(layout, options);
        let unordered = format!(
            "its logs are ordered by {0}: set order_by = \"{0}\" on the sink",
            self.order().unwrap_or_default()
        );
        let has_metadata_table =
            ["", ".inflight"].iter().any(|end| self.get(&format!("hoodie.table.metadata.partitions{end}")).is_some());
        let is_merged = options.table_type.map(|kind| kind == TableType::MergeOnRead);
        let is_zoned = layout.derived_levels().next().is_some() && options.time_zone.is_some();
        Self::refuse(&[
            (self.version() != 6, &version),
            (
                has_metadata_table,
                "it has a metadata table, which Weir does not keep up: write once with hoodie.metadata.enable=false",
            ),
            (index.contains("BUCKET"), "it has a bucket index, which Weir does not keep up"),
            (!is_plain, "its key generator is none of Simple, Complex and Nonpartitioned"),
            (!self.has_meta_columns(), "its files lack Hudi's meta columns"),
            (self.get("hoodie.table.cdc.enabled") == Some("true"), "it keeps a change log, which Weir does not write"),
            (is_merged.is_some_and(|asked| asked != self.is_merged_on_read()), "it has the other `table_type`"),
            (is_zoned && layout.zone != options.time_zone, "it was partitioned in another `time_zone`"),
            (
                self.is_merged_on_read() && !matches!(self.merging(), Ok((Rule::AmongLogs, _) | (_, None))),
                "its readers merge logs by a rule that Weir does not write for: it needs the payload class OverwriteWithLatestAvroPayload",
            ),
            (order.is_some() && order != asked, &unordered),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_comes_back() {
        let properties = Properties([("a.b".to_owned(), "{\"x\":\"=\\n é😀\n#\"}".to_owned())].into());
        assert!(properties.text().is_ascii() && Properties::parse(properties.text().as_bytes()) == properties);
    }
}
