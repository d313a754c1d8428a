//! What a server needs before its log can be followed.

use weir_sdk::{Finding, Result, Table};

use super::position::log_status;
use crate::session::{DENIED, Session};

const SHORT_RETENTION_SECONDS: u64 = 24 * 3600;

pub fn findings(session: &Session, tables: &[Table]) -> Result<Vec<Finding>> {
    let names = "'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_expire_logs_seconds', 'log_bin_compress'";
    let settings = session.show(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})"))?;
    let setting = |name: &str| settings.iter().find(|row| row[0] == name).map(|row| row[1].as_str());
    let set = if setting("log_bin_compress").is_some() { "SET GLOBAL" } else { "SET PERSIST" };
    if setting("log_bin") != Some("ON") {
        return Ok(vec![Finding::problem(
            "the server keeps no binary log: start it with log_bin and binlog_format = ROW",
        )]);
    }
    let mut findings = Vec::new();
    for (name, needed) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("log_bin_compress", "OFF")] {
        let wrong = setting(name).filter(|value| *value != needed);
        findings.extend(wrong.map(|value| {
            Finding::problem(format!("{name} is {value}: run {set} {name} = '{needed}', and have writers reconnect"))
        }));
    }
    let user = session.select_one("SELECT CURRENT_USER()", &[])?.unwrap_or_default();
    let account = user.rsplit_once('@').map_or(user.clone(), |(name, host)| format!("'{name}'@'{host}'"));
    // Each needs the same privilege as the step that it stands for, and changes nothing.
    let trials = [
        ("REPLICATION CLIENT", log_status(session).err()),
        ("REPLICATION SLAVE", session.show("SHOW BINLOG EVENTS LIMIT 0").err()),
    ];
    for (privilege, _) in
        trials.iter().filter(|(_, failure)| failure.as_ref().is_some_and(|failure| DENIED.contains(&failure.code)))
    {
        findings
            .push(Finding::problem(format!("the user lacks a privilege: run GRANT {privilege} ON *.* TO {account}")));
    }
    if let Some(seconds @ 1..SHORT_RETENTION_SECONDS) =
        setting("binlog_expire_logs_seconds").and_then(|seconds| seconds.parse().ok())
    {
        findings.push(Finding::warning(format!(
            "the server keeps its log for {seconds} s, and a longer copy or pause loses the job's place: run {set} binlog_expire_logs_seconds = 604800"
        )));
    }
    let cascades = "SELECT CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS \
                    WHERE DELETE_RULE IN ('CASCADE', 'SET NULL') OR UPDATE_RULE IN ('CASCADE', 'SET NULL')";
    for row in session.select(cascades, &[])? {
        if let Some(table) = tables.iter().map(Table::name).find(|name| name.database == row[0] && name.table == row[1])
        {
            findings.push(Finding::warning(format!(
                "{table}: what the foreign key {} cascades to is not in the log, so the target misses it",
                row[2]
            )));
        }
    }
    Ok(findings)
}
