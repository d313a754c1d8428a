//! What a job sets in each of its sessions with MySQL.

use serde_json::Value;

use crate::keys::Keys;
use crate::report::ZoneRank;
use crate::sql_text::{Token, divide, spelled, tokens};

/// Under these modes a query's text means something else.
const PARSING_MODES: [&str; 7] =
    ["ANSI", "PIPES_AS_CONCAT", "NO_BACKSLASH_ESCAPES", "ORACLE", "POSTGRESQL", "MSSQL", "DB2"];

/// The variable's name in lower case, and its value.
fn assigned(assignment: &[Token]) -> Option<(String, String)> {
    let [.., name, equals, value] = assignment else { return None };
    let is_users = assignment[0].is("@") && !assignment[1].is("@");
    (equals.is("=") && !is_users)
        .then(|| (name.text.to_lowercase(), value.string().or(value.name()).unwrap_or(value.text.into())))
}

/// Takes one SET statement of the key `name`.
pub fn apply(keys: &Keys, name: &str, statement: &str, stage: &mut Value, is_source: bool) {
    let tokens = tokens(statement.trim().trim_end_matches(';')).unwrap_or_default();
    let Some((_, assignments)) = tokens.split_first().filter(|(first, _)| first.is("set")) else {
        return keys.problem(name, "Weir takes only SET statements here");
    };
    for assignment in divide(assignments, ",") {
        match assigned(assignment).as_ref().map(|(variable, value)| (variable.as_str(), value)) {
            Some(("time_zone", zone)) if zone.eq_ignore_ascii_case("system") => {}
            Some(("time_zone", zone)) => keys.report.state_zone(ZoneRank::Job, Some(zone.clone())),
            Some(("foreign_key_checks", value)) if !is_source => {
                stage["foreign_key_checks"] = ["1", "on", "true"].contains(&value.to_lowercase().as_str()).into()
            }
            Some(("sql_mode", modes)) => {
                keys.report.note("sessions have Weir's own sql_mode, under which no value is cut or changed");
                let changes_parsing = PARSING_MODES.iter().any(|mode| modes.to_uppercase().contains(mode));
                let own_sql = ["query", "where", "before_sql", "after_sql"].iter().flat_map(|key| match &stage[*key] {
                    Value::Array(all) => all.clone(),
                    one => vec![one.clone()],
                });
                let is_affected =
                    |sql: Value| sql.as_str().is_some_and(|sql| sql.contains("||") || sql.contains(['"', '\\']));
                if changes_parsing && own_sql.into_iter().any(is_affected) {
                    keys.problem(name, "under its sql_mode, the job's ||, \" or \\ means something else: write that SQL for MySQL's usual mode");
                }
            }
            _ => {
                let mut statements = stage["session_sql"].as_array().cloned().unwrap_or_default();
                statements.push(format!("SET {}", spelled(assignment)).into());
                stage["session_sql"] = statements.into();
            }
        }
    }
}
