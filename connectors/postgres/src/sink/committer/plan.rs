//! Plans changes to whole tables.

use weir_database::OWN_PREFIX;
use weir_database::landing::{Undo, Write, check_existing, check_wider_key, keep_omitted};
use weir_sdk::sink::{Delivery, Existing, SchemaChanges, TablePlan, Target};
use weir_sdk::{ChangeKind, Error, Finding, Result, Table, TableName};

use super::Committer;
use crate::SYSTEM;
use crate::catalog::{Kind, Shape};
use crate::session::{check_column_name, check_name};
use crate::sink::apply::check_cascade;
use crate::sink::config::Options;
use crate::sink::evolve::{Alteration, evolve};
use crate::sink::landing::{Landing, choose, has_key, key_index, match_columns, relation};
use crate::sink::types::column_type;
use crate::source::Origin;

fn with_state(mut plan: TablePlan, table: &Table, landing: Landing) -> Result<TablePlan> {
    keep_omitted(&mut plan, table, landing.write);
    Ok(TablePlan { state: serde_json::to_value(landing)?, finds_rows: true, ..plan })
}

impl Committer {
    /// `dropped_at` is the change that drops the table, which the server may still show.
    pub(super) fn plan_first(
        &mut self,
        target: &Target<Options>,
        name: &TableName,
        dropped_at: Option<u64>,
    ) -> Result<TablePlan> {
        let (table, options) = (&target.table, &target.options);
        let names = [&name.database, &name.table].map(|name| check_name(name)).into_iter();
        Error::all(names.chain(table.column_names().map(check_column_name)).filter_map(Result::err))?;
        let is_read = table
            .native(SYSTEM)
            .is_some_and(|origin: Origin| origin.server == self.identity && origin.reads.contains(name));
        if is_read && (table.name() == name || options.existing == Some(Existing::Overwrite)) {
            return Err(Error::config("the source reads this very table: set `table`, such as \"copy.{table}\""));
        }
        let write = options.write.unwrap_or(Write::default_for(table));
        let privileges = ["SELECT", "INSERT", "UPDATE", "DELETE"];
        let needed = if table.info.changes || write == Write::Replace {
            4
        } else if write == Write::Upsert {
            3
        } else {
            2
        };
        if let Some(denial) = super::denial(&mut self.session, name, &privileges[..needed])? {
            return Err(Error::config(format!("permission is denied: {denial}")));
        }
        let existing = if dropped_at.is_some() { None } else { Shape::read(&mut self.session, name)? };
        let index = existing.as_ref().and_then(|shape| key_index(table, shape)).filter(|_| write != Write::Insert);
        if index.is_some_and(|index| index.columns.len() > table.info.key.len()) {
            check_wider_key(target, options.existing)?;
        }
        let (delivery, distribution) = choose(table, existing.as_ref(), write)?;
        let column_types = table.columns().iter().map(|field| column_type(field)).collect();
        let mut plan = TablePlan {
            destination: Some(name.to_string()),
            delivery,
            distribution,
            shows_at_once: true,
            takes_many_workers: distribution == weir_sdk::sink::Distribution::Any,
            column_types,
            ..TablePlan::default()
        };
        let any_row = existing.as_ref().map(|shape| {
            self.session.select_one(&format!("SELECT 1 FROM {} LIMIT 1", relation(table, name, shape)), &[])
        });
        let holds_rows = any_row.transpose()?.flatten().is_some();
        if !self.awaits_before_sql {
            check_existing(options.existing, holds_rows && !target.joins)?;
            existing.iter().try_for_each(|shape| inspect(target, name, shape, write, &mut plan))?;
        }
        let destroys = holds_rows && !target.joins && options.existing == Some(Existing::Overwrite);
        let is_exclusive = destroys || !holds_rows;
        let replaces_itself = write != Write::Insert
            && existing.as_ref().map_or(!table.info.key.is_empty(), |shape| has_key(table, shape));
        let mut undo = match delivery {
            Delivery::Idempotent if replaces_itself => Undo::Needless,
            Delivery::Idempotent if is_exclusive && !target.shared && options.existing != Some(Existing::Append) => {
                Undo::Truncate
            }
            Delivery::Idempotent => {
                Undo::Staging(TableName::new(&name.database, format!("{OWN_PREFIX}{}_{}", self.fence.sink, target.id)))
            }
            _ => Undo::Needless,
        };
        if self.fence.is_absent {
            keep_omitted(&mut plan, table, write);
            weir_database::landing::without_state(&mut plan, &mut undo);
        }
        if let Some(shape) = existing.as_ref().filter(|_| !self.awaits_before_sql) {
            (destroys || write == Write::Replace).then(|| check_cascade(shape)).transpose()?;
            if matches!(undo, Undo::Staging(_)) && shape.unique_indexes().next().is_some() {
                return Err(Error::config(
                    "rows without its key are added all at once, when none that breaks a unique index can be rejected: set the source's `key`, or existing = \"overwrite\"",
                ));
            }
        }
        let add = |field: &arrow_schema::FieldRef| Alteration::Add {
            name: field.name().clone(),
            type_name: column_type(field),
            fill: None,
        };
        let landing = Landing {
            table: name.clone(),
            write,
            undo,
            is_exclusive,
            is_created: existing.is_none(),
            was_copied: false,
            is_dropped: false,
            change: dropped_at.unwrap_or(0) + 1,
            destroys,
            alterations: table.columns().iter().map(add).collect(),
        };
        with_state(plan, table, landing)
    }

    pub(super) fn plan_change(
        &mut self,
        kind: ChangeKind,
        target: &Target<Options>,
        previous: Option<Table>,
        mut plan: TablePlan,
        landing: Landing,
    ) -> Result<TablePlan> {
        let (table, options) = (&target.table, &target.options);
        let mut landing = Landing { change: landing.change + 1, destroys: false, alterations: Vec::new(), ..landing };
        match (kind, previous) {
            (ChangeKind::Define, Some(previous)) => {
                table.column_names().try_for_each(check_column_name)?;
                landing.alterations = evolve(target, &previous, &mut plan.findings)?;
                if landing.alterations.iter().any(|alteration| matches!(alteration, Alteration::Key(_))) {
                    if !landing.is_created {
                        return Err(Error::config(
                            "its key changed in the source: change it here too, and start over with --fresh",
                        ));
                    }
                    landing.write = options.write.unwrap_or(Write::default_for(table));
                    (plan.delivery, plan.distribution) = choose(table, None, landing.write)?;
                }
            }
            (ChangeKind::Reset, _)
                if let Some(warning) = SchemaChanges::withholds_purge(options.schema_changes, target)? =>
            {
                landing.is_exclusive = false;
                plan.findings.push(warning);
            }
            (ChangeKind::Reset, _) => {
                let may_empty = landing.is_exclusive || options.existing == Some(Existing::Overwrite);
                landing.destroys = landing.undo.removes_rows(target, may_empty, landing.was_copied)?;
            }
            (ChangeKind::Copied, _) => landing.was_copied = true,
            (ChangeKind::Truncate | ChangeKind::Drop, _) => {
                let warning;
                (landing.destroys, warning) =
                    SchemaChanges::follows_removal(options.schema_changes, kind, target, target.origin.is_some())?;
                landing.is_dropped = landing.destroys && kind == ChangeKind::Drop && !target.shared;
                landing.is_exclusive &= landing.destroys;
                plan.findings.extend(warning);
            }
            (ChangeKind::Define, None) => {}
        }
        if landing.destroys {
            self.claims()?.0.check_removal(&landing.table, target)?;
        }
        with_state(plan, table, landing)
    }
}

/// Notes what stands in the way in a table that is there.
fn inspect(
    target: &Target<Options>,
    name: &TableName,
    shape: &Shape,
    write: Write,
    plan: &mut TablePlan,
) -> Result<()> {
    if !["r", "p"].contains(&shape.kind.as_str()) {
        return Err(Error::config("it is a view or a foreign table, which the sink can't write"));
    }
    let (table, columns, mut problems) = (&target.table, match_columns(&target.table, shape), Vec::new());
    for ((field, column), shown) in table.columns().iter().zip(&columns).zip(&mut plan.column_types) {
        match column {
            Some(column) => {
                let (own, type_name) = (&column.name, &column.type_name);
                let is_unchecked = matches!(column.kind, Kind::Other | Kind::Interval(_))
                    && column.has_builtin_type()
                    && !["uuid", "interval", shown].contains(&type_name.as_str());
                plan.findings.extend(is_unchecked.then(|| {
                    Finding::warning(format!(
                        "{name}: the server converts values to the {type_name} of {own}, and may round or cut them"
                    ))
                }));
                let is_updated =
                    write == Write::Upsert && has_key(table, shape) && !table.info.key.contains(field.name());
                problems.extend(
                    (column.is_fixed && is_updated).then(|| {
                        Error::config(format!("no upsert can set {own}: alter it to SET GENERATED BY DEFAULT"))
                    }),
                );
                shown.clone_from(type_name);
            }
            None => {
                let what = format!("it lacks the column {}", field.name());
                problems.extend(SchemaChanges::allow_addition(target.options.schema_changes, &what).err());
                plan.findings.push(Finding::warning(format!("{name}: {what}, which is added")));
            }
        }
    }
    for column in shape.columns.iter().filter(|column| !column.is_nullable && !column.has_default) {
        let is_filled = columns.iter().flatten().any(|filled| filled.name == column.name);
        problems.extend(
            (!is_filled).then(|| {
                Error::config(format!("its column {} needs a value, which {} lacks", column.name, table.name()))
            }),
        );
    }
    plan.findings.extend(shape.has_foreign_keys.then(|| {
        Finding::warning(format!(
            "{name} has foreign keys, and tables load in no fixed order: a row that comes before its parent is rejected"
        ))
    }));
    Error::all(problems)
}
