//! A script's SET.

use serde_json::Value;

use super::Script;
use super::cursor::Cursor;
use crate::keys::place;
use crate::report::ZoneRank;
use crate::types::duration;

/// What begins so only tunes Flink or its cluster.
const TUNING: &str = "execution. pipeline. state. restart-strategy sql-client. taskmanager. jobmanager. yarn. kubernetes. rest. \
                      table.optimizer. table.exec.mini-batch. table.exec.state.ttl table.exec.resource. \
                      table.exec.sink.upsert-materialize table.dml-sync table.dynamic-table-options.enabled";

impl Script<'_> {
    pub(super) fn set(&mut self, mut cursor: Cursor) -> Result<(), String> {
        let (key, value) = cursor.setting()?;
        let (own, value) = match key.as_str() {
            "parallelism.default" => ("parallelism", value),
            "execution.checkpointing.interval" => ("checkpoint.interval", duration(&value)),
            "table.local-time-zone" | "pipeline.local-time-zone" => {
                self.report.state_zone(ZoneRank::Job, Some(value).filter(|zone| zone != "default"));
                return Ok(());
            }
            "table.exec.source.idle-timeout" => {
                self.idle_timeout = Some(duration(&value)).filter(|length| length != "0ms");
                return Ok(());
            }
            _ if TUNING.split_whitespace().any(|start| key.starts_with(start)) => {
                self.report.ignore(key);
                return Ok(());
            }
            own => (own, value),
        };
        let mut settings = Value::Object(std::mem::take(&mut self.draft.settings));
        let placed = place(&mut settings, own, value.into());
        self.draft.settings = settings.as_object().cloned().unwrap_or_default();
        placed.ok_or_else(|| cursor.fault(&format!("{key} does not fit an earlier setting")))
    }
}
