//! Makes room for a group whose key is NULL. Until one comes, a table is better off with its primary key.

use weir_database::landing::may_loosen_key;
use weir_sdk::Result;
use weir_sdk::sink::Target;

use super::config::Options;
use super::landing::{Landing, match_columns};
use crate::catalog::Shape;
use crate::session::{Session, quote, quote_all, quote_table};

/// Turns the primary key into a unique one. Returns whether `known` is out of date.
pub fn admit(session: &mut Session, target: &Target<Options>, known: &Shape) -> Result<bool> {
    let (table, landing, columns) = (&target.table, Landing::of(target)?, match_columns(&target.table, known));
    let key = table.key_indices().into_iter().filter_map(|index| Some((&table.columns()[index], columns[index]?)));
    let strict = Vec::from_iter(key.clone().filter(|(field, column)| field.is_nullable() && !column.is_nullable));
    if strict.is_empty() || !may_loosen_key(landing.is_created, target.options.existing, target.options.schema_changes)
    {
        return Ok(false);
    }
    let name = quote_table(&landing.table);
    session.run(&format!("BEGIN; LOCK TABLE {name}"))?;
    // Another writer may have come first.
    let sql = "SELECT conname FROM pg_constraint WHERE conrelid = $1::text::regclass AND contype = 'p'";
    if let Some(primary) = session.select_one(sql, &[&name])? {
        let loosened = strict.iter().map(|(_, column)| format!("ALTER COLUMN {} DROP NOT NULL", quote(&column.name)));
        session.execute(&format!("ALTER TABLE {name} DROP CONSTRAINT {}", quote(&primary)))?;
        // Without a primary key, a table that is published could no longer be updated.
        session.execute(&format!(
            "ALTER TABLE {name} {}, ADD UNIQUE ({}), REPLICA IDENTITY FULL",
            Vec::from_iter(loosened).join(", "),
            quote_all(key.map(|(_, column)| &column.name))
        ))?;
    }
    session.run("COMMIT")?;
    Ok(true)
}
