//! The readers and writers of ChunJun and DataX. A script's tables come here too, under the names of the JSON keys.

mod binlog;
mod databases;
mod files;
pub mod jdbc;
pub mod lakes;
pub mod queues;
mod streams;

use serde_json::Value;

use crate::Dialect;
use crate::draft::{Column, Draft, Sink, Source};
use crate::keys::{Keys, lack_of};
use crate::types::{constant, weir_type};

pub use binlog::{log_stage, log_start};

pub struct Plugin<'a> {
    pub dialect: Dialect,
    /// Such as "mysql" or "hdfs".
    pub system: String,
    pub keys: Keys<'a>,
    /// Those of a script's CREATE TABLE.
    pub declared: Option<Vec<Column>>,
    pub key: Vec<String>,
    pub channels: i64,
    /// A query stands between the reader and the writer.
    pub is_queried: bool,
}

impl Plugin<'_> {
    fn is_datax(&self) -> bool {
        self.dialect == Dialect::DataX
    }

    fn lacks<T: Default>(&mut self, role: &str) -> T {
        self.keys.report.problem(lack_of(role, &self.system));
        self.keys.abandon();
        T::default()
    }

    pub fn source(mut self, draft: &mut Draft) -> Source {
        self.keys.tuning("checkFormat");
        match self.system.as_str() {
            "mysql" | "postgresql" => databases::source(&mut self),
            "binlog" => binlog::source(&mut self, draft),
            "mysqlcdc" => binlog::copying_source(&mut self),
            "kafka" | "upsert-kafka" => queues::kafka_source(&mut self),
            "pulsar" => queues::pulsar_source(&mut self),
            "txtfile" | "hdfs" | "s3" => files::source(&mut self),
            "hudi" => lakes::hudi_source(&mut self),
            "stream" => streams::source(&mut self, draft),
            _ => self.lacks("source"),
        }
    }

    pub fn sink(mut self, source: &Source) -> Sink {
        self.keys.tuning("batchSize batchByteSize flushIntervalMills checkFormat");
        if source.events.is_some() && !["kafka", "stream"].contains(&self.system.as_str()) {
            self.keys.report.problem("Weir writes the events of binlogreader to Kafka or the console. For another writer, list the reader's columns and add a transformSql");
        }
        match self.system.as_str() {
            "mysql" | "postgresql" => databases::sink(&mut self, source),
            "kafka" | "upsert-kafka" => queues::kafka_sink(&mut self, source),
            "pulsar" => queues::pulsar_sink(&mut self),
            "txtfile" | "hdfs" | "s3" => files::sink(&mut self),
            "hudi" => lakes::hudi_sink(&mut self),
            "stream" => streams::sink(&mut self, source),
            _ => self.lacks("sink"),
        }
    }

    /// Empty for `["*"]`. Unless `is_typed`, a type may be unknown: a database has many more than Weir. `more` reads a column's further keys.
    fn columns_with(&mut self, is_typed: bool, mut more: impl FnMut(&mut Keys, &mut Column, usize)) -> Vec<Column> {
        if let Some(declared) = self.declared.take() {
            return declared;
        }
        let (items, mut columns) = (self.keys.list("column"), Vec::new());
        for (index, item) in items.iter().enumerate().filter(|_| items != [Value::from("*")]) {
            if !item.is_object() {
                columns.push(Column::named(self.keys.as_text("column", item.clone())));
                continue;
            }
            let mut keys = self.keys.item("column", index, item.clone());
            let mut column = Column::named(keys.text("name").unwrap_or_else(|| format!("column_{}", index + 1)));
            let value = keys.raw("value").filter(|value| !value.is_null()).map(|value| keys.as_text("value", value));
            // In ChunJun, an empty value is no constant.
            let value = value.filter(|value| self.is_datax() || !value.is_empty());
            if let Some(name) = keys.word("type") {
                // DataX has one type for all dates and times.
                let is_time = self.is_datax() && name == "date" && item.get("name").is_none();
                column.kind = weir_type(if is_time { "datetime" } else { &name }, "decimal(38,18)");
                (column.kind.is_none() && (is_typed || value.is_some()))
                    .then(|| keys.problem("type", format!("Weir knows no type {name}")));
            }
            column.value = value.map(|value| constant(&value, column.kind.as_deref()));
            more(&mut keys, &mut column, index);
            columns.push(column);
        }
        columns
    }

    fn columns(&mut self, is_typed: bool) -> Vec<Column> {
        // Where columns have names, their index changes nothing.
        let mut columns = self.columns_with(is_typed, |keys, _, _| keys.tuning("index"));
        columns.iter_mut().filter(|_| !is_typed).for_each(|column| column.kind = None);
        columns
    }

    /// A writer's columns are only names and types.
    fn sink_columns(&mut self, is_typed: bool) -> Vec<Column> {
        let columns = self.columns(is_typed);
        if columns.iter().any(|column| column.value.is_some()) {
            self.keys.problem("column", "a writer's column can't have a value of its own");
        }
        columns
    }
}

/// Those that the stage itself must give.
fn stored(columns: &[Column]) -> impl Iterator<Item = &Column> {
    columns.iter().filter(|column| column.value.is_none())
}
