//! Keeps the checks, the partitions and the encryption of a table that Weir created like its origin's.

use weir_sdk::{Result, Table, TableName};

use super::{Sink, Target, WritePlan};
use crate::SYSTEM;
use crate::catalog::{ENCRYPTED, TableSchema};
use crate::ddl::{Cursor, tokenize};
use crate::session::{quote, quote_table};

/// What a change to partitions meets when it is made a second time.
const ALREADY_PARTITIONED: [u16; 6] = [1481, 1493, 1495, 1505, 1507, 1517];

const NO_PARTITION: u16 = 1526;

/// The target's names of the checks that the origin no longer has.
pub fn dropped_checks(previous: &Table, table: &Table, target: &TableSchema) -> Vec<String> {
    let [old, new] = [previous, table].map(|table| table.native::<TableSchema>(SYSTEM).unwrap_or_default().checks);
    let gone = Vec::from_iter(old.iter().filter(|(_, rule)| !new.iter().any(|(_, kept)| kept == rule)));
    let is_gone = |(name, rule): &&(String, String)| gone.iter().any(|old| old.0 == *name || old.1 == *rule);
    target.checks.iter().filter(is_gone).map(|(name, _)| name.clone()).collect()
}

/// The server shows partitioning in comments that name versions.
fn plain(sql: &str) -> String {
    Cursor(&tokenize(sql, 0)).sql()
}

impl Sink {
    pub(super) fn drop_checks(&self, table: &TableName, names: &[String]) -> Result<()> {
        let verb = if self.server.is_mariadb { "DROP CONSTRAINT" } else { "DROP CHECK" };
        for name in names {
            if self.table_schema(table)?.checks.iter().any(|(own, _)| own == name) {
                self.ddl(&format!("ALTER TABLE {} {verb} {}", quote_table(table), quote(name)))?;
            }
        }
        Ok(())
    }

    pub(super) fn follow_storage(&self, target: &Target, plan: &WritePlan, table_schema: &TableSchema) -> Result<()> {
        if !plan.is_created {
            return Ok(());
        }
        let table_ddl = self.table_ddl(target, &target.table);
        let alter = |clause: &str| format!("ALTER TABLE {} {clause}", quote_table(&table_schema.name));
        let is_encrypted = |table_schema: &TableSchema| table_schema.options.iter().any(|option| option == ENCRYPTED);
        if is_encrypted(&table_ddl.origin) && !is_encrypted(table_schema) {
            self.ddl(&alter(ENCRYPTED))?;
        }
        if !table_ddl.keeps_partitions() {
            return Ok(());
        }
        let Some(clause) = repartitioning(&table_ddl.origin, table_schema, target.copied) else { return Ok(()) };
        match self.try_ddl(&alter(&clause)) {
            Err(failure) if ALREADY_PARTITIONED.contains(&failure.code) => Ok(()),
            // The rows that a withheld purge has kept may fit none of the origin's partitions.
            Err(failure) if failure.code == NO_PARTITION && !plan.is_exclusive => Ok(()),
            other => Ok(other?),
        }
    }
}

/// The origin's last change to its partitions. Before a copy, the table may be partitioned anew instead.
fn repartitioning(origin: &TableSchema, target: &TableSchema, is_copied: bool) -> Option<String> {
    if let Some(clause) = &origin.repartitioning {
        return Some(plain(clause));
    }
    let wanted = plain(origin.partitioning.as_deref()?);
    let differs = target.partitioning.as_deref().map(plain).as_ref() != Some(&wanted);
    (differs && !is_copied).then_some(wanted)
}
