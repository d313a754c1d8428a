//! Works out what a new definition does to the target, as far as `schema_changes` allows.
//!
//! Earlier changes of the same epoch have not been made yet, so this looks only at the definitions.

use serde::{Deserialize, Serialize};
use weir_database::landing::former_column;
use weir_sdk::sink::{SchemaChanges, Target};
use weir_sdk::{ColumnMetadata, Error, Finding, Result, Table};

use super::config::Options;
use super::types::{column_type, is_wider};

/// Each names a column as the source does.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Alteration {
    Drop(String),
    /// It may hold NULL from now on.
    Loosen(String),
    Rename {
        from: String,
        to: String,
    },
    /// With what the earlier rows hold in it, as text.
    Add {
        name: String,
        type_name: String,
        fill: Option<String>,
    },
    /// Unless `is_forced`, it leaves a column alone that the new type would not widen.
    Retype {
        name: String,
        type_name: String,
        is_forced: bool,
    },
    Key(Vec<String>),
}

pub fn evolve(target: &Target<Options>, previous: &Table, findings: &mut Vec<Finding>) -> Result<Vec<Alteration>> {
    let (table, policy, mut all) = (&target.table, target.options.schema_changes, Vec::new());
    let allow = |what: String| SchemaChanges::allow_addition(policy, &format!("in the source, {what}"));
    // Other tables that land here may still need what this one gives up.
    let mut follows = |what: String| {
        let follows = SchemaChanges::follows_loss(policy, &format!("in the source, {what}"))? && !target.shared;
        findings.extend(
            (!follows)
                .then(|| Finding::warning(format!("{}: in the source, {what}, which is not followed", table.name()))),
        );
        Ok::<_, Error>(follows)
    };
    let formers = Vec::from_iter(table.columns().iter().map(|field| former_column(previous, table, field)));
    for name in previous.column_names().filter(|name| !formers.iter().flatten().any(|former| former.name() == name)) {
        all.push(if follows(format!("column {name} was dropped"))? { Alteration::Drop } else { Alteration::Loosen }(
            name.into(),
        ));
    }
    let mut keeps_key = table
        .key_indices()
        .into_iter()
        .map(|index| formers[index].map(|former| former.name()))
        .eq(previous.info.key.iter().map(Some));
    for (field, former) in table.columns().iter().zip(formers) {
        let (name, type_name) = (field.name().clone(), column_type(field));
        let Some(former) = former else {
            allow(format!("column {name} was added"))?;
            if field.fill() == Some(None) && target.copied {
                return Err(Error::config(format!(
                    "the source does not say what its earlier rows hold in the new column {name}: copy the table again with `host resync`"
                )));
            }
            all.push(Alteration::Add { name, type_name, fill: field.fill().flatten() });
            continue;
        };
        if *former.name() != name {
            if !follows(format!("column {} was renamed to {name}", former.name()))? {
                keeps_key &= !table.info.key.contains(&name);
                all.extend([
                    Alteration::Loosen(former.name().clone()),
                    Alteration::Add { name, type_name, fill: None },
                ]);
                continue;
            }
            all.push(Alteration::Rename { from: former.name().clone(), to: name.clone() });
        }
        all.extend((field.is_nullable() && !former.is_nullable()).then(|| Alteration::Loosen(name.clone())));
        let old = column_type(former);
        if old != type_name {
            let (what, is_forced) =
                (format!("column {name} changed from {old} to {type_name}"), !is_wider(&type_name, &old));
            if if is_forced { follows(what)? } else { allow(what).map(|()| true)? } {
                all.push(Alteration::Retype { name, type_name, is_forced });
            }
        }
    }
    if !keeps_key && !follows("its key changed".into())? {
        return Err(Error::config(
            "its key changed in the source, and only schema_changes = \"evolve\" lets later rows land",
        ));
    }
    all.extend((!keeps_key).then(|| Alteration::Key(table.info.key.clone())));
    Ok(all)
}
