//! Makes room for a group whose key is NULL. Until one comes, a table is better off with its primary key.

use weir_database::landing::may_loosen_key;
use weir_sdk::Result;
use weir_sdk::sink::{Delivery, Target};

use super::config::Options;
use super::landing::{Landing, match_columns};
use crate::catalog::Shape;
use crate::column::Column;
use crate::session::{Session, quote, quote_all, quote_table};

/// The key's columns, and those of them that are yet to take NULL.
fn key_columns<'a>(target: &Target<Options>, shape: &'a Shape) -> [Vec<&'a Column>; 2] {
    let (table, columns) = (&target.table, match_columns(&target.table, shape));
    let key = table.key_indices().into_iter().filter_map(|index| Some((&table.columns()[index], columns[index]?)));
    let strict = key.clone().filter(|(field, column)| field.is_nullable() && !column.nullable);
    [key.map(|(_, column)| column).collect(), strict.map(|(_, column)| column).collect()]
}

/// Turns the primary key into a unique one. Returns whether `known` is out of date.
pub fn admit(session: &Session, target: &Target<Options>, known: &Shape) -> Result<bool> {
    let [key, strict] = key_columns(target, known);
    // An ALTER would commit the open transaction.
    let commits_batches = target.plan.as_ref().is_some_and(|plan| plan.delivery == Delivery::Idempotent);
    if strict.is_empty()
        || !commits_batches
        || !may_loosen_key(Landing::of(target)?.creates, target.options.existing, target.options.schema_changes)
    {
        return Ok(false);
    }
    let loosen = |column: &&Column| {
        let collation = column.collation.as_ref().map(|name| format!(" COLLATE {}", quote(name))).unwrap_or_default();
        format!("MODIFY COLUMN {} {}{collation} NULL", quote(&column.name), column.column_type)
    };
    let altered = session.execute(
        &format!(
            "ALTER TABLE {} DROP PRIMARY KEY, {}, ADD UNIQUE KEY ({})",
            quote_table(&known.name),
            Vec::from_iter(strict.iter().map(loosen)).join(", "),
            quote_all(key.iter().map(|column| &column.name))
        ),
        &[],
    );
    match altered {
        Ok(_) => Ok(true),
        // Another writer came first.
        Err(_) if Shape::read(session, &known.name)?.is_some_and(|now| key_columns(target, &now)[1].is_empty()) => {
            Ok(true)
        }
        Err(failure) => Err(failure.error.within("a group is NULL, which its primary key can't hold")),
    }
}
