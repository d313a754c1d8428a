//! Decides how a table, or a change to it, will land. Nothing is written here.

use std::collections::HashSet;

use weir_database::landing::{Undo, Write, check_existing, check_wider_key, keep_omitted, without_state};
use weir_sdk::sink::{Delivery, Distribution, Existing, SchemaChanges, TablePlan, Target};
use weir_sdk::{ChangeKind, Error, Finding, Result, Table, TableName};

use super::upkeep::dropped_checks;
use super::{Committer, shape_hash};
use crate::OWN_PREFIX;
use crate::catalog::Shape;
use crate::session::{DENIED, quote, quote_table, short_hash};
use crate::sink::config::Options;
use crate::sink::create::{Design, check_name};
use crate::sink::evolve::Evolution;
use crate::sink::landing::{Landing, choose, key_index, match_columns, may_replace};

impl Committer {
    pub(super) fn plan_change(
        &self,
        kind: ChangeKind,
        target: &Target<Options>,
        previous: Option<Table>,
        mut plan: TablePlan,
    ) -> Result<TablePlan> {
        let (table, mut landing) = (
            &target.table,
            Landing { destroys: false, alteration: None, dropped_checks: Vec::new(), ..Landing::of(target)? },
        );
        match (kind, previous) {
            (ChangeKind::Define, Some(previous)) => {
                // A dropped table has come back.
                let Some(shape) = Shape::read(&self.session, &landing.table)?.filter(|_| !landing.is_dropped) else {
                    return self.plan_first(target, &landing.table, None);
                };
                table.column_names().try_for_each(check_name)?;
                let is_mirror = landing.creates && !target.shared;
                let mut evolution = Evolution {
                    target,
                    previous: &previous,
                    shape: &shape,
                    server: &self.server,
                    is_mirror,
                    clauses: Vec::new(),
                    findings: Vec::new(),
                };
                evolution.work_out()?;
                landing.alteration = Some((evolution.clauses.join(", "), shape_hash(&shape)?))
                    .filter(|(clauses, _)| !clauses.is_empty());
                plan.findings = evolution.findings;
                landing.dropped_checks = if is_mirror { dropped_checks(&previous, table, &shape) } else { Vec::new() };
                if table.info.changes && (is_mirror || table.info.key != previous.info.key) {
                    let has_own_columns = !plan.findings.is_empty() || shape.columns.len() > previous.columns().len();
                    let replaces = is_mirror && !has_own_columns && !target.options.keep_on_null;
                    (plan.delivery, plan.distribution) = choose(table, None, landing.write, replaces)?;
                }
            }
            (ChangeKind::Reset, _)
                if let Some(warning) = SchemaChanges::withholds_purge(target.options.schema_changes, target)? =>
            {
                landing.is_exclusive = false;
                plan.findings.push(warning);
            }
            (ChangeKind::Reset, _) => {
                let may_empty = landing.is_exclusive || target.options.existing == Some(Existing::Overwrite);
                landing.destroys = landing.undo.removes_rows(target, may_empty, landing.was_copied)?;
            }
            (ChangeKind::Copied, _) => landing.was_copied = true,
            (ChangeKind::Truncate | ChangeKind::Drop, _) => {
                let (destroys, warning) = SchemaChanges::follows_removal(
                    target.options.schema_changes,
                    kind,
                    target,
                    target.origin.is_some(),
                )?;
                (landing.destroys, landing.is_dropped) =
                    (destroys, destroys && kind == ChangeKind::Drop && !target.shared);
                landing.is_exclusive &= destroys;
                plan.findings.extend(warning);
            }
            _ => {}
        }
        if landing.destroys {
            self.claims()?.check_removal(&landing.table, target)?;
        }
        keep_omitted(&mut plan, table, landing.write);
        plan.forgets_progress |= self.fence.is_absent && plan.delivery != Delivery::Idempotent;
        Ok(TablePlan { state: serde_json::to_value(landing)?, finds_rows: true, ..plan })
    }

    pub(super) fn plan_first(
        &self,
        target: &Target<Options>,
        name: &TableName,
        existing: Option<Shape>,
    ) -> Result<TablePlan> {
        let (table, design) = (&target.table, Design::new(&target.table, target.shared, &self.server));
        [name.database.as_str(), &name.table].into_iter().chain(table.column_names()).try_for_each(check_name)?;
        let mut names = HashSet::new();
        if let Some(twin) = table.column_names().find(|name| !names.insert(name.to_lowercase())) {
            return Err(Error::config(format!("two columns are named {twin} but for case, which MySQL ignores")));
        }
        if design.origin.server == self.identity
            && design.origin.name.to_string().to_lowercase() == name.to_string().to_lowercase()
        {
            return Err(Error::config("this is the source table itself: set `table`, such as \"copy.{table}\""));
        }
        let is_read =
            design.origin.reads.iter().any(|read| read.to_string().to_lowercase() == name.to_string().to_lowercase());
        if design.origin.server == self.identity && is_read && target.options.existing == Some(Existing::Overwrite) {
            return Err(Error::config(
                "the source reads this table itself, and overwriting would empty it first: set another `table`",
            ));
        }
        check_existing(target.options.existing, false)?;
        let write = target.options.write.unwrap_or(Write::default_for(table));
        let (mut plan, mut holds_rows) = (
            TablePlan {
                destination: Some(name.to_string()),
                zero_dates: true,
                shows_at_once: true,
                finds_rows: true,
                ..TablePlan::default()
            },
            false,
        );
        self.check_privileges(table, name, existing.as_ref(), write, &design)?;
        match &existing {
            Some(shape) => holds_rows = self.inspect(target, shape, &mut plan)?,
            None => {
                plan.column_types =
                    table.columns().iter().map(|field| design.column_type(field).replace('`', "")).collect()
            }
        }
        let destroys = holds_rows && !target.joins && target.options.existing == Some(Existing::Overwrite);
        let may_replace = existing.as_ref().is_none_or(|shape| !target.shared && may_replace(table, shape));
        (plan.delivery, plan.distribution) =
            choose(table, existing.as_ref(), write, may_replace && !target.options.keep_on_null)?;
        keep_omitted(&mut plan, table, write);
        let index = existing.as_ref().and_then(|shape| key_index(table, shape)).filter(|_| write != Write::Insert);
        if index.is_some_and(|index| index.parts.len() > table.info.key.len()) {
            check_wider_key(target, target.options.existing)?;
        }
        if target.options.foreign_key_checks && table.info.changes {
            // A child must not overtake its parent.
            plan.distribution = Distribution::Single;
        }
        let replaces_itself = write != Write::Insert
            && existing.as_ref().map_or(!table.info.key.is_empty(), |shape| key_index(table, shape).is_some());
        let mut undo = match plan.delivery {
            Delivery::Idempotent if replaces_itself => Undo::Needless,
            Delivery::Idempotent
                if !target.shared && (destroys || !holds_rows) && target.options.existing != Some(Existing::Append) =>
            {
                Undo::Truncate
            }
            Delivery::Idempotent => {
                let id = short_hash(&format!("{} {} {}", self.context.owner, self.context.stage, target.id));
                Undo::Staging(TableName::new(&name.database, format!("{OWN_PREFIX}{id}")))
            }
            _ => Undo::Needless,
        };
        if self.fence.is_absent {
            without_state(&mut plan, &mut undo);
        }
        Ok(TablePlan {
            state: serde_json::to_value(Landing {
                table: name.clone(),
                write,
                creates: existing.is_none(),
                undo,
                destroys,
                is_exclusive: destroys || !holds_rows,
                was_copied: false,
                is_dropped: false,
                alteration: None,
                dropped_checks: Vec::new(),
            })?,
            takes_many_workers: plan.distribution == weir_sdk::sink::Distribution::Any,
            ..plan
        })
    }

    /// Notes what stands in the way in a table that is there. Returns whether it holds rows.
    fn inspect(&self, target: &Target<Options>, shape: &Shape, plan: &mut TablePlan) -> Result<bool> {
        let (table, name, columns) = (&target.table, &shape.name, match_columns(&target.table, shape));
        if self.engine(name)?.as_deref() != Some("InnoDB") {
            return Err(Error::config(
                "it is no InnoDB table, and without transactions a restart could double its rows",
            ));
        }
        columns.iter().flatten().try_for_each(|column| column.kind().map(drop))?;
        plan.column_types =
            columns.iter().map(|column| column.map_or("(new)".into(), |column| column.column_type.clone())).collect();
        let mut problems = Vec::new();
        let new: Vec<_> =
            table.column_names().zip(&columns).filter(|(_, column)| column.is_none()).map(|(name, _)| name).collect();
        if !new.is_empty() {
            let what = format!("it lacks the columns {}", new.join(", "));
            problems.extend(SchemaChanges::allow_addition(target.options.schema_changes, &what).err());
            plan.findings.push(Finding::warning(format!("{name}: {what}, which are added")));
        }
        let is_unfilled = |column: &&crate::column::Column| {
            !(column.nullable
                || column.has_default
                || column.auto_increment
                || column.generated
                || columns.contains(&Some(column)))
        };
        let unfilled = shape.columns.iter().filter(is_unfilled);
        problems.extend(unfilled.map(|column| {
            Error::config(format!("its column {} has no default, and {} has no such column", column.name, table.name()))
        }));
        let holds_rows = !self.session.show(&format!("SELECT 1 FROM {} LIMIT 1", quote_table(name)))?.is_empty();
        problems.extend(check_existing(target.options.existing, holds_rows && !target.joins).err());
        Error::all(problems.into_iter().filter(|_| !self.awaits_before_sql)).map(|()| holds_rows)
    }

    fn check_privileges(
        &self,
        table: &Table,
        name: &TableName,
        existing: Option<&Shape>,
        write: Write,
        design: &Design,
    ) -> Result<()> {
        let column = existing
            .and_then(|shape| shape.columns.iter().find(|column| !column.generated))
            .map_or("c", |column| &column.name);
        let (quoted, column) = (quote_table(name), quote(column));
        let mut statements = vec![format!("INSERT INTO {quoted} ({column}) VALUES (NULL)")];
        statements.extend((write == Write::Upsert).then(|| format!("UPDATE {quoted} SET {column} = NULL")));
        statements.extend((write == Write::Replace || table.info.changes).then(|| format!("DELETE FROM {quoted}")));
        statements.extend(existing.is_none().then(|| design.create_table(name, false)));
        let advice =
            format!("Grant SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER and DROP on {}.*", quote(&name.database));
        // Preparing an ALTER tests nothing. This one has no clause, and no table to alter.
        let alter = (existing.is_none() && design.has_late_indexes())
            .then(|| self.session.run(&format!("ALTER TABLE {quoted}")).err());
        let cannot_alter =
            alter.flatten().filter(|failure| DENIED.contains(&failure.code)).map(|failure| failure.error);
        self.denial(&statements)?
            .or(cannot_alter)
            .map_or(Ok(()), |denial| Err(Error::config(format!("{denial}. {advice}"))))
    }

    /// Preparing a statement tests its privileges, and runs nothing.
    pub(super) fn denial(&self, statements: &[String]) -> Result<Option<Error>> {
        for statement in statements {
            match self.session.describe(statement) {
                Err(failure) if DENIED.contains(&failure.code) => return Ok(Some(failure.error)),
                Err(failure) if failure.code == 0 => return Err(failure.error),
                _ => {}
            }
        }
        Ok(None)
    }
}
