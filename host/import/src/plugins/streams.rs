//! Made-up rows, and the console.

use serde_json::json;

use super::{Plugin, stored};
use crate::Dialect;
use crate::draft::{Draft, Sink, Source, declared};

/// More than any run will make, and few enough for an `id` of 32 bits.
const ENDLESS: i64 = i32::MAX as i64;

pub fn source(plugin: &mut Plugin, draft: &mut Draft) -> Source {
    let columns = plugin.columns(true);
    let keys = &mut plugin.keys;
    keys.alias(&[("number-of-rows", "sliceRecordCount"), ("rows-per-second", "permitsPerSecond")]);
    let count = |text: &String| text.parse::<i64>().map_err(|_| "it must hold whole numbers");
    let counts = keys.texts("sliceRecordCount").iter().map(count).collect::<Result<Vec<_>, _>>();
    let counts = counts.map_err(|cause| keys.problem("sliceRecordCount", cause)).unwrap_or(vec![1]);
    if counts.is_empty() && plugin.dialect == Dialect::DataX {
        keys.problem("sliceRecordCount", "it is missing");
    }
    let rows = match plugin.dialect {
        _ if counts.is_empty() || counts.iter().any(|count| *count < 1) => ENDLESS,
        Dialect::DataX => counts[0].saturating_mul(plugin.channels),
        _ => counts.into_iter().fold(0, i64::saturating_add),
    };
    if let Some(rate) = keys.positive("permitsPerSecond") {
        draft.settings.entry("throttle").or_insert(json!({}))["rows_per_second"] = rate.into();
    }
    let stage = json!({ "connector": "generate", "rows": rows, "columns": declared(stored(&columns)) });
    Source { stage, columns, ..Source::default() }
}

pub fn sink(plugin: &mut Plugin, source: &Source) -> Sink {
    // Only a script's sink names what it prints.
    let columns =
        Some(plugin.sink_columns(plugin.is_flink)).filter(|_| plugin.dialect == Dialect::Sql).unwrap_or_default();
    let is_begun_in_utc = plugin.keys.report.is_begun_in_utc;
    let keys = &mut plugin.keys;
    let file = keys.text("path").zip(keys.text("fileName"));
    let delimiter = keys.text("fieldDelimiter");
    keys.tuning(
        "encoding recordNumBeforeSleep sleepTime sink.parallelism writeMode dateFormat fileFormat suffix header",
    );
    keys.tuning("print-identifier standard-error");
    let stage = match keys.flag("print") {
        _ if let Some((folder, name)) = file => json!({
            "connector": "files", "url": folder, "folder": "", "file_prefix": format!("{name}.weir-"), "existing": "overwrite", "format": "csv",
            "delimiter": delimiter.as_deref().unwrap_or("\t"), "header": false, "quotes": false, "null_text": "null",
            "timestamps": (!is_begun_in_utc).then_some("local"),
        }),
        Some(false) => json!({ "connector": "discard" }),
        _ => json!({ "connector": "print", "format": source.events.map(|_| "chunjun-json"), "images": source.events }),
    };
    Sink { stage, columns, ..Sink::default() }
}
