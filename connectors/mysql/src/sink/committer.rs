//! Plans and makes changes to whole tables.

use std::collections::HashSet;

use weir_sdk::sink::{self, Committable, Delivery, Existing, SchemaChanges, TablePlan, Target};
use weir_sdk::{ChangeKind, Context, Error, Finding, Result, Table, TableName, system};

use super::config::{Options, Write};
use super::create::{Clause, Design, check_name, create_database};
use super::evolve::Evolution;
use super::fence::Fence;
use super::landing::{Landing, Undo, choose, key_index, match_columns};
use super::{Server, open_session};
use crate::OWN_PREFIX;
use crate::catalog::Shape;
use crate::session::{DENIED, Session, quote, quote_all, quote_table, short_hash, url_database};

const CHECK_NAME_TAKEN: u16 = 3822;

pub struct Committer {
    session: Session,
    server: Server,
    identity: String,
    options: Options,
    context: Context,
    fence: Fence,
    /// Until `before_sql` has run, the target may not be as the copy will find it.
    awaits_before_sql: bool,
}

impl sink::Committer for Committer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let (session, server) = open_session(options.foreign_key_checks)?;
        let (identity, fence, awaits_before_sql) =
            (session.server_identity()?, Fence::new(&options, context), !options.before_sql.is_empty());
        Ok(Self { session, server, identity, options, context: context.clone(), fence, awaits_before_sql })
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        if self.server.is_read_only && self.session.show("SELECT 0 /*!80000 + @@super_read_only */")?.concat() != ["0"]
        {
            return Err(Error::transient("the server is read-only: point `url` at the primary"));
        }
        check_name(&self.fence.table.database)?;
        let mut statements = vec![self.fence.record_statement(0, 0)];
        statements.extend(self.engine(&self.fence.table)?.is_none().then(|| self.fence.create_statement()));
        let advice = format!(
            "Grant SELECT, INSERT, UPDATE and CREATE on {}.*, or set state_database",
            quote(&self.fence.table.database)
        );
        let denied = self
            .denial(&statements)?
            .map(|denial| Finding::problem(format!("can't keep its state: {denial}. {advice}")));
        Ok(denied
            .into_iter()
            .chain(self.server.is_read_only.then(|| Finding::warning("the server is set read_only")))
            .collect())
    }

    fn plan(&mut self, kind: ChangeKind, target: &Target<Options>, previous: Option<Table>) -> Result<TablePlan> {
        let name = target.options.destination(target.table.name(), url_database(&self.context).as_deref())?;
        let planned = match (kind, previous, target.plan.clone()) {
            (ChangeKind::Define, None, _) | (_, _, None) => self.plan_first(target, &name),
            (kind, previous, Some(plan)) => self.plan_change(kind, target, previous, plan),
        };
        planned.map_err(|error| error.within(name))
    }

    fn recover(&mut self, first: bool, _: Vec<Committable>) -> Result<Vec<(u32, u64)>> {
        let markers = self.fence.raise(&self.session, |database| self.create_database(database, None))?;
        if first {
            self.run_users_sql("before_sql", &self.options.before_sql)?;
        }
        self.awaits_before_sql = false;
        Ok(markers)
    }

    fn apply(&mut self, kind: ChangeKind, target: &Target<Options>) -> Result<()> {
        let landing = Landing::of(target)?;
        // DDL commits at once and so holds no lock on the fence. A successor ends this session instead.
        self.fence.check(&self.session)?;
        let applied = match (kind, &landing.undo) {
            (ChangeKind::Define, _) => self.define(target, &landing),
            (ChangeKind::Reset, Undo::Needless) if !target.table.info.changes => Ok(()),
            (ChangeKind::Reset, Undo::Truncate | Undo::Needless) => self.truncate(&landing.table),
            (ChangeKind::Reset, Undo::Staging(staging)) => self.truncate(staging),
            (ChangeKind::Copied, _) => self.end_copy(target, &landing),
            (ChangeKind::Truncate, _) if landing.destroys => self.truncate(&landing.table),
            (ChangeKind::Drop, _) if landing.destroys => {
                self.ddl(&format!("DROP TABLE IF EXISTS {}", quote_table(&landing.table)))
            }
            (ChangeKind::Truncate | ChangeKind::Drop, _) => Ok(()),
        };
        applied.map_err(|error| error.within(&landing.table))
    }

    fn finish(&mut self) -> Result<()> {
        self.fence.check(&self.session)?;
        self.run_users_sql("after_sql", &self.options.after_sql)
    }
}

fn shape_hash(shape: &Shape) -> Result<String> {
    Ok(short_hash(&serde_json::to_string(&(&shape.columns, &shape.indexes))?))
}

impl Committer {
    fn plan_change(
        &self,
        kind: ChangeKind,
        target: &Target<Options>,
        previous: Option<Table>,
        mut plan: TablePlan,
    ) -> Result<TablePlan> {
        let (table, mut landing) =
            (&target.table, Landing { destroys: false, alteration: None, ..Landing::of(target)? });
        match (kind, previous) {
            (ChangeKind::Define, Some(previous)) => {
                // A dropped table has come back.
                let Some(shape) = Shape::read(&self.session, &landing.table)? else {
                    return self.plan_first(target, &landing.table);
                };
                table.column_names().try_for_each(check_name)?;
                let (is_mariadb, is_mirror) = (self.server.is_mariadb, landing.creates && !target.shared);
                let mut evolution = Evolution {
                    target,
                    previous: &previous,
                    shape: &shape,
                    is_mariadb,
                    is_mirror,
                    clauses: Vec::new(),
                    findings: Vec::new(),
                };
                evolution.work_out()?;
                landing.alteration = Some((evolution.clauses.join(", "), shape_hash(&shape)?))
                    .filter(|(clauses, _)| !clauses.is_empty());
                plan.findings = evolution.findings;
                if table.info.changes && (is_mirror || table.info.key != previous.info.key) {
                    (plan.delivery, plan.distribution) = choose(table, None, landing.write)?;
                }
            }
            (ChangeKind::Reset, _) if table.info.changes && (target.shared || !landing.is_exclusive) => {
                return Err(Error::config(
                    "it must be copied again, but holds other rows too: start over with --fresh",
                ));
            }
            (ChangeKind::Truncate | ChangeKind::Drop, _) => {
                let (destroys, warning) = SchemaChanges::follows_removal(target.options.schema_changes, kind, target)?;
                landing.destroys = destroys;
                plan.findings.extend(warning);
            }
            _ => {}
        }
        Ok(TablePlan { state: serde_json::to_value(landing)?, ..plan })
    }

    fn plan_first(&self, target: &Target<Options>, name: &TableName) -> Result<TablePlan> {
        let (table, design) = (&target.table, Design::new(&target.table, target.shared, self.server.is_mariadb));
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
        if target.options.existing == Some(Existing::OverwritePartitions) {
            return Err(Error::config(
                "existing = \"overwrite-partitions\" is for files: use \"overwrite\", or delete rows in before_sql",
            ));
        }
        let existing = Shape::read(&self.session, name)?;
        let write =
            target.options.write.unwrap_or(if table.info.key.is_empty() { Write::Insert } else { Write::Upsert });
        let (mut plan, mut holds_rows) =
            (TablePlan { destination: Some(name.to_string()), zero_dates: true, ..TablePlan::default() }, false);
        self.check_privileges(table, name, existing.as_ref(), write, &design)?;
        match &existing {
            Some(shape) => holds_rows = self.inspect(target, shape, &mut plan)?,
            None => {
                plan.column_types =
                    table.columns().iter().map(|field| design.column_type(field).replace('`', "")).collect()
            }
        }
        let destroys = holds_rows && !target.joins && target.options.existing == Some(Existing::Overwrite);
        (plan.delivery, plan.distribution) = choose(table, existing.as_ref(), write)?;
        let replaces_itself = write != Write::Insert
            && existing.as_ref().map_or(!table.info.key.is_empty(), |shape| key_index(table, shape).is_some());
        let undo = match plan.delivery {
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
        Ok(TablePlan {
            state: serde_json::to_value(Landing {
                table: name.clone(),
                write,
                creates: existing.is_none(),
                undo,
                destroys,
                is_exclusive: destroys || !holds_rows,
                alteration: None,
            })?,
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
        if holds_rows && !target.joins && target.options.existing.is_none() && !self.awaits_before_sql {
            problems.push(Error::config(
                "it already holds rows. Set `existing` on the sink to \"append\" (upserting by key) or \"overwrite\"",
            ));
        }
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
    fn denial(&self, statements: &[String]) -> Result<Option<Error>> {
        for statement in statements {
            match self.session.describe(statement) {
                Err(failure) if DENIED.contains(&failure.code) => return Ok(Some(failure.error)),
                Err(failure) if failure.code == 0 => return Err(failure.error),
                _ => {}
            }
        }
        Ok(None)
    }

    fn engine(&self, name: &TableName) -> Result<Option<String>> {
        let sql = "SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        Ok(self.session.select_one(sql, &[&name.database, &name.table])?)
    }

    /// Prepared, so that it can only be one statement.
    fn ddl(&self, statement: &str) -> Result<()> {
        Ok(self.session.execute(statement, &[]).map(drop)?)
    }

    /// Asks first, since even IF NOT EXISTS needs the privilege.
    fn create_database(&self, name: &str, collation: Option<&str>) -> Result<()> {
        match self.session.select_one("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = ?", &[name])? {
            Some(_) => Ok(()),
            None => self.ddl(&create_database(name, collation)),
        }
    }

    fn run_users_sql(&self, option: &str, statements: &[String]) -> Result<()> {
        if let Some(database) = url_database(&self.context).filter(|_| !statements.is_empty()) {
            self.create_database(&database, None)?;
            self.session.run(&format!("USE {}", quote(&database)))?;
        }
        for (statement, number) in statements.iter().zip(1..) {
            self.session
                .run(statement)
                .map_err(|failure| failure.error.within(format!("{option}, statement {number}")))?;
        }
        Ok(())
    }

    fn truncate(&self, name: &TableName) -> Result<()> {
        match self.session.run(&format!("TRUNCATE TABLE {}", quote_table(name))) {
            // It needs the privilege DROP, and no foreign key in force.
            Err(failure) if DENIED.contains(&failure.code) || failure.code == 1701 => {
                self.ddl(&format!("DELETE FROM {}", quote_table(name)))
            }
            other => Ok(other.map(drop)?),
        }
    }

    fn shape(&self, name: &TableName) -> Result<Shape> {
        Shape::read(&self.session, name)?
            .ok_or_else(|| Error::config("the table was dropped in the target: start over with --fresh"))
    }

    fn define(&self, target: &Target<Options>, landing: &Landing) -> Result<()> {
        let (table, design) = (&target.table, Design::new(&target.table, target.shared, self.server.is_mariadb));
        if landing.creates && landing.alteration.is_none() && self.engine(&landing.table)?.is_none() {
            self.create_database(&landing.table.database, design.origin.database_collation.as_deref())?;
            match self.session.execute(&design.create_table(&landing.table, true), &[]) {
                Err(failure) if failure.code == CHECK_NAME_TAKEN => {
                    self.ddl(&design.create_table(&landing.table, false))?
                }
                other => _ = other?,
            }
        }
        if landing.destroys {
            self.truncate(&landing.table)?;
        }
        // The statement is atomic, so a table that differs from the planned one has had it already.
        if let Some((clauses, planned_for)) = &landing.alteration
            && shape_hash(&self.shape(&landing.table)?)? == *planned_for
        {
            let statement = format!("ALTER TABLE {} {clauses}", quote_table(&landing.table));
            self.session.execute(&statement, &[]).map_err(super::refusal::without_values)?;
        }
        let shape = self.shape(&landing.table)?;
        let missing = table.columns().iter().zip(match_columns(table, &shape)).filter(|(_, column)| column.is_none());
        let additions: Vec<_> =
            missing.map(|(field, _)| format!("ADD COLUMN {}", design.column(field, Clause::Add))).collect();
        if !additions.is_empty() {
            self.ddl(&format!("ALTER TABLE {} {}", quote_table(&landing.table), additions.join(", ")))?;
        }
        if target.copied {
            self.add_indexes(target, landing)?;
        }
        // Such a copy has just been reset, so the staging table holds nothing of it.
        if let (Undo::Staging(staging), false) = (&landing.undo, target.copied) {
            self.ddl(&format!("DROP TABLE IF EXISTS {}", quote_table(staging)))?;
            self.ddl(&format!("CREATE TABLE {} LIKE {}", quote_table(staging), quote_table(&landing.table)))?;
        }
        Ok(())
    }

    fn end_copy(&self, target: &Target<Options>, landing: &Landing) -> Result<()> {
        let shape = self.shape(&landing.table)?;
        if let Undo::Staging(staging) = &landing.undo
            && self.engine(staging)?.is_some()
        {
            self.move_rows(target, landing, staging, &shape)?;
        }
        self.add_indexes(target, landing)
    }

    fn add_indexes(&self, target: &Target<Options>, landing: &Landing) -> Result<()> {
        let shape = self.shape(&landing.table)?;
        let design = Design::new(&target.table, target.shared, self.server.is_mariadb);
        for statement in design.add_indexes(&shape).into_iter().filter(|_| landing.creates) {
            system::debug(format_args!("building the indexes of {}", landing.table));
            self.session.execute(&statement, &[]).map_err(super::refusal::without_values)?;
        }
        Ok(())
    }

    /// The rows leave the staging table in the transaction that adds them, so a repeat finds none.
    fn move_rows(&self, target: &Target<Options>, landing: &Landing, staging: &TableName, shape: &Shape) -> Result<()> {
        let columns = match_columns(&target.table, shape).into_iter().flatten().filter(|column| !column.generated);
        let names: Vec<_> = columns.map(|column| column.name.as_str()).collect();
        let (list, table, staging) = (quote_all(&names), quote_table(&landing.table), quote_table(staging));
        let updates: Vec<_> = names.iter().map(|name| format!("{table}.{0} = {staging}.{0}", quote(name))).collect();
        let statement = match landing.write {
            Write::Insert => format!("INSERT INTO {table} ({list}) SELECT {list} FROM {staging}"),
            Write::Replace => format!("REPLACE INTO {table} ({list}) SELECT {list} FROM {staging}"),
            Write::Upsert => format!(
                "INSERT INTO {table} ({list}) SELECT {list} FROM {staging} ON DUPLICATE KEY UPDATE {}",
                updates.join(", ")
            ),
        };
        self.session.run("BEGIN")?;
        self.fence.check(&self.session)?;
        self.session.execute(&statement, &[]).map_err(super::refusal::without_values)?;
        Ok(self.session.run(&format!("DELETE FROM {staging}; COMMIT; DROP TABLE {staging}")).map(drop)?)
    }
}
