//! What a server needs before its log can be followed.

use std::collections::BTreeSet;

use weir_sdk::mysql::Failure;
use weir_sdk::{Finding, Result, Table};

use super::position::log_status;
use crate::session::{DENIED, SYNTAX_ERROR, Session, UNKNOWN_TABLE};

const SHORT_RETENTION_SECONDS: u64 = 24 * 3600;

/// MariaDB logs by default only what is written to the server itself.
fn unlogged_replication(session: &Session, is_mariadb: bool) -> Result<Option<Finding>> {
    let cause = "its log lacks what it replicates: start it with log_slave_updates, or follow its primary";
    let channels = match session.show(if is_mariadb { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" }) {
        Err(failure) if failure.code == SYNTAX_ERROR => session.show("SHOW SLAVE STATUS"),
        other => other,
    };
    Ok(match channels {
        Err(failure) if DENIED.contains(&failure.code) => {
            let privilege = if is_mariadb { "SLAVE MONITOR" } else { "REPLICATION CLIENT" };
            let account = session.account()?;
            Some(Finding::problem(format!(
                "the user can't see whether the server is a replica, whose log would lack what it replicates: \
                 run GRANT {privilege} ON *.* TO {account}"
            )))
        }
        other => (!other?.is_empty()).then(|| Finding::problem(format!("the server is a replica, and {cause}"))),
    })
}

fn unlogged_databases(session: &Session, tables: &[Table]) -> Result<Vec<Finding>> {
    let status = match log_status(session) {
        // The missing privilege is a problem of its own.
        Err(failure) if DENIED.contains(&failure.code) => Vec::new(),
        other => other?.concat(),
    };
    let [_, _, only, ignored, ..] = &status[..] else { return Ok(Vec::new()) };
    let has = |list: &str, database: &str| list.split(',').any(|name| name == database);
    let databases = BTreeSet::from_iter(tables.iter().map(|table| table.name().database.as_str()));
    let unlogged =
        databases.into_iter().filter(|name| if only.is_empty() { has(ignored, name) } else { !has(only, name) });
    let problem =
        |name| Finding::problem(format!("the server's binlog-do-db or binlog-ignore-db keeps {name} out of its log"));
    Ok(unlogged.map(problem).collect())
}

/// Amazon RDS purges the log by a setting of its own, and by default within minutes.
fn hosted_retention(session: &Session) -> Result<Option<Finding>> {
    let advice = "run CALL mysql.rds_set_configuration('binlog retention hours', 168)";
    let sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
    Ok(match session.show(sql).map(|rows| rows.concat().concat().parse::<u64>().unwrap_or(0)) {
        Ok(0) => Some(Finding::problem(format!(
            "RDS purges the log as soon as it can, so the job would lose its place: {advice}"
        ))),
        Ok(hours) => (hours * 3600 < SHORT_RETENTION_SECONDS).then(|| {
            Finding::warning(format!(
                "RDS keeps the log for {hours} h, and a longer copy or pause loses the job's place: {advice}"
            ))
        }),
        Err(failure) if DENIED.contains(&failure.code) || failure.code == UNKNOWN_TABLE => {
            Some(Finding::warning(format!(
                "the user can't read mysql.rds_configuration, and by default RDS purges the log within minutes: {advice}"
            )))
        }
        Err(failure) => return Err(failure.into()),
    })
}

pub fn findings(session: &Session, tables: &[Table]) -> Result<Vec<Finding>> {
    let names = "'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_expire_logs_seconds', 'log_bin_compress', \
                 'log_slave_updates', 'log_replica_updates', 'wsrep_on', 'basedir'";
    let settings = session.show(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})"))?;
    let setting = |name: &str| settings.iter().find(|row| row[0] == name).map(|row| row[1].as_str());
    let is_mariadb = setting("log_bin_compress").is_some();
    let set = if is_mariadb || setting("binlog_expire_logs_seconds").is_none() { "SET GLOBAL" } else { "SET PERSIST" };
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
    if [setting("log_slave_updates"), setting("log_replica_updates")].contains(&Some("OFF")) {
        let in_cluster =
            "the server is a Galera node, and its log lacks the other nodes' writes: start it with log_slave_updates";
        if setting("wsrep_on") == Some("ON") {
            findings.push(Finding::problem(in_cluster));
        }
        findings.extend(unlogged_replication(session, is_mariadb)?);
    }
    findings.extend(unlogged_databases(session, tables)?);
    let account = session.account()?;
    // Each trial needs the same privilege as the step that it stands for, and changes nothing.
    let is_granted = |trial: Result<_, Failure>| match trial {
        Err(failure) if DENIED.contains(&failure.code) => Ok(false),
        other => other.map(|_| true),
    };
    let may_follow = if is_mariadb {
        session.has_global_privileges(&["REPLICATION SLAVE"])?
    } else {
        // With LIMIT 0, the server would send its whole oldest file.
        is_granted(session.show("SHOW BINLOG EVENTS LIMIT 1"))?
    };
    let trials = [("REPLICATION CLIENT", is_granted(log_status(session))?), ("REPLICATION SLAVE", may_follow)];
    for (privilege, _) in trials.iter().filter(|(_, is_granted)| !is_granted) {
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
    if setting("basedir").is_some_and(|folder| folder.contains("/rdsdbbin")) {
        findings.extend(hosted_retention(session)?);
    }
    Ok(findings)
}
