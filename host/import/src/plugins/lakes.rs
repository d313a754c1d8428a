//! The readers and writers of Hudi and Iceberg.

use serde_json::{Value, json};

use super::files::{hadoop_client, on_hdfs};
use super::{Plugin, stored};
use crate::draft::{Sink, Source};
use crate::keys::Keys;

pub const TABLE_TYPES: [(&str, &str); 2] = [("merge_on_read", "merge-on-read"), ("copy_on_write", "copy-on-write")];

/// Both of ChunJun's forms, and a script's, then have their settings at the top.
fn flatten(keys: &mut Keys) {
    let settings = keys.child("hudiConfig");
    keys.absorb(settings);
    keys.alias(&[
        ("hoodie.datasource.write.recordkey.field", "key"),
        ("write.recordkey.field", "key"),
        ("hoodie.datasource.write.partitionpath.field", "partition"),
        ("write.precombine.field", "precombine.field"),
        ("hoodie.datasource.write.precombine.field", "precombine.field"),
    ]);
    keys.tuning("hoodie.table.name batchInterval write.tasks read.tasks compaction.* write.bucket_assign.tasks write.task.max.size write.rate.limit");
}

pub fn hudi_source(plugin: &mut Plugin) -> Source {
    flatten(&mut plugin.keys);
    plugin.keys.tuning("table.type key partition precombine.field hive_sync.* write.*");
    plugin.keys.only("read.streaming.enabled", &["false"]);
    let path = plugin.keys.need("path");
    let stage = json!({ "connector": "hudi", "url": on_hdfs(&mut plugin.keys, path) });
    let columns = plugin.columns(false);
    let has_more = stored(&columns).next().is_some();
    Source { stage, columns, has_more, ..Source::default() }
}

pub fn hudi_sink(plugin: &mut Plugin) -> Sink {
    flatten(&mut plugin.keys);
    let columns = plugin.sink_columns(true);
    let keys = &mut plugin.keys;
    // FlinkX's own writer has a key of its own, and orders by nothing.
    let is_older = keys.peek("hiveJdbcUrl").is_some() || keys.peek("hiveMetastore").is_some();
    keys.tuning("hiveJdbcUrl hiveUser hivePass read.*");
    keys.only("write.operation", &["upsert"]);
    let path = keys.need("path");
    let path = on_hdfs(keys, path);
    // A table lies at URL/DATABASE/TABLE.
    let [table, database, url] = path.trim_end_matches('/').rsplitn(3, '/').collect::<Vec<_>>()[..] else {
        keys.problem("path", "it must lie at least two folders deep");
        return Sink::default();
    };
    let key = [keys.names("key"), plugin.key.clone(), vec![if is_older { "id" } else { "uuid" }.into()]]
        .into_iter()
        .find(|key| !key.is_empty());
    let usual_order = columns.iter().any(|column| column.name == "ts" && !is_older).then(|| "ts".to_owned());
    let mut metastore = keys.text("hiveMetastore");
    let mut name = keys.text("tableName");
    let mut sync = keys.group("hive_sync.");
    if sync.flag("enable").or(sync.flag("enabled")) == Some(true) {
        let part = |given: Option<String>, own: &str| given.unwrap_or(own.into());
        name = Some(format!("{}.{}", part(sync.text("db"), database), part(sync.text("table"), table)));
        metastore = Some(sync.need("metastore.uris"));
    }
    sync.tuning("*");
    if metastore.take_if(|_| name != Some(format!("{database}.{table}"))).is_some() {
        keys.report.note("the table is not registered in Hive, since Weir names it there after the last two folders of `path`, and the job names another");
    }
    let stage = json!({
        "connector": "hudi", "url": if url.is_empty() { "/" } else { url }, "client": hadoop_client(keys.child("hadoopConfig")),
        "table_type": keys.choice("table.type", &TABLE_TYPES), "key": key, "order_by": keys.text("precombine.field").or(usual_order),
        "partition_by": Some(keys.names("partition")).filter(|all| !all.is_empty()).map_or(Value::Null, Value::from), "existing": "append",
        "endpoints": { "metastore": { "url": metastore } },
    });
    Sink { stage, columns, table: Some(format!("`{database}`.`{table}`")), ..Sink::default() }
}

/// Flink's own connector, which has its catalog in the table's options.
pub fn iceberg_sink(plugin: &mut Plugin) -> Sink {
    let columns = plugin.sink_columns(true);
    let keys = &mut plugin.keys;
    keys.tuning("catalog-name property-version clients cache-enabled write.upsert.enabled write.distribution-mode engine.hive.enabled");
    keys.only("format-version", &["2"]);
    keys.only("write.format.default", &["parquet"]);
    let endpoint =
        keys.choice("catalog-type", &[("hive", Some("metastore")), ("rest", Some("catalog")), ("hadoop", None)]);
    let warehouse = keys.need("warehouse");
    let mut stage = json!({ "connector": "iceberg", "url": on_hdfs(keys, warehouse), "existing": "append" });
    if let Some(endpoint) = endpoint.unwrap_or(Some("metastore")) {
        stage["endpoints"][endpoint]["url"] = keys.need("uri").into();
    }
    stage["partition_by"] = Some(keys.names("partition")).filter(|all| !all.is_empty()).into();
    let database = keys.text("catalog-database");
    let table = keys.need("catalog-table");
    keys.tuning("catalog-table");
    let table = format!("`{}`.`{table}`", database.as_deref().unwrap_or("default_database"));
    Sink { stage, columns, key: std::mem::take(&mut plugin.key), table: Some(table) }
}
