//! Finds the other jobs that have written to a table.

use weir_database::claims::{Claim, Claims, PATTERN};
use weir_sdk::{Context, Result, TableName};

use super::fence::Fence;
use crate::session::{Session, quote_table};

/// Each job may keep its state in another schema.
pub fn read(session: &mut Session, fence: &Fence, context: &Context) -> Result<Claims> {
    let sql = "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = $1::text \
               AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')";
    let mut all = Vec::new();
    for [schema] in session.select(sql, &[&fence.table.table])? {
        let place = TableName::new(schema, &fence.table.table);
        let sql =
            format!("SELECT DISTINCT sink FROM {} WHERE sink LIKE '{PATTERN}' AND number = 1", quote_table(&place));
        all.extend(session.select(&sql, &[])?.into_iter().map(|[name]| Claim { place: place.clone(), name }));
    }
    Ok(Claims::of_others(all, context))
}

/// No rows of earlier jobs are left in an empty table. One that runs may yet write more.
pub fn void(session: &mut Session, claims: &Claims, table: &TableName) -> Result<()> {
    for claim in claims.on(table) {
        let place = quote_table(&claim.place);
        if session.select_one("SELECT 1 WHERE has_table_privilege($1::text, 'UPDATE')", &[&place])?.is_some() {
            let sql = format!(
                "UPDATE {place} SET number = 0 WHERE sink = $1 AND NOT EXISTS (SELECT FROM {}) \
                 AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'weir ' || $2::text || ' %')",
                quote_table(table)
            );
            session.select_any(&sql, &[claim.name.as_str(), claim.sink()])?;
        }
    }
    Ok(())
}
