//! Finds the other jobs that have written to a table.

use weir_database::claims::{Claim, Claims, PATTERN};
use weir_sdk::{Result, TableName};

use super::Committer;
use crate::session::{DENIED, UNKNOWN_TABLE, pack, quote_table};
use crate::sink::fence::lock_name;

impl Committer {
    /// Each job may keep its state in another database.
    fn read_claims(&self) -> Result<Claims> {
        let (sql, table) =
            ("SELECT TABLE_SCHEMA FROM information_schema.TABLES WHERE TABLE_NAME = ?", &self.fence.table.table);
        let mut all = Vec::new();
        for database in self.session.select(sql, &[table])?.concat() {
            let place = TableName::new(database, table);
            let sql =
                format!("SELECT DISTINCT sink FROM {} WHERE sink LIKE '{PATTERN}' AND number = 1", quote_table(&place));
            match self.session.show(&sql) {
                Err(failure) if DENIED.contains(&failure.code) || failure.code == UNKNOWN_TABLE => {}
                names => all.extend(names?.concat().into_iter().map(|name| Claim { place: place.clone(), name })),
            }
        }
        Ok(Claims::of_others(all, &self.context))
    }

    /// As they were when this round of changes began.
    pub(super) fn claims(&self) -> Result<&Claims> {
        match self.claims.get() {
            Some(claims) => Ok(claims),
            None => self.read_claims().map(|claims| self.claims.get_or_init(|| claims)),
        }
    }

    /// No rows of earlier jobs are left in an empty table. One that runs may yet write more.
    pub(super) fn void_claims(&self, table: &TableName) -> Result<()> {
        for claim in self.claims()?.on(table) {
            let sql = format!(
                "UPDATE {} SET number = 0 WHERE sink = ? AND IS_USED_LOCK(?) IS NULL AND NOT EXISTS (SELECT 1 FROM {})",
                quote_table(&claim.place),
                quote_table(table)
            );
            match self.session.execute(&sql, &pack(&[&claim.name, &lock_name(claim.sink(), 0)])) {
                Err(failure) if DENIED.contains(&failure.code) => {}
                voided => _ = voided?,
            }
        }
        Ok(())
    }
}
