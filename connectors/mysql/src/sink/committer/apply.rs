//! Carries out what was planned. Every step may be repeated.

use weir_database::landing::{Undo, Write};
use weir_sdk::sink::Target;
use weir_sdk::{Error, Result, TableName, system};

use super::{Committer, shape_hash};
use crate::catalog::Shape;
use crate::session::{DENIED, pack, quote, quote_all, quote_table};
use crate::sink::config::Options;
use crate::sink::create::{Clause, Design};
use crate::sink::landing::{Landing, match_columns};
use crate::sink::{LENIENT_MODE, refusal};

const CHECK_NAME_TAKEN: u16 = 3822;
/// So that no transaction grows large enough to hold up the target's replicas.
const ROWS_PER_DELETE: u64 = 100_000;

impl Committer {
    pub(super) fn truncate(&self, name: &TableName) -> Result<()> {
        match self.session.run(&format!("TRUNCATE TABLE {}", quote_table(name))) {
            // It needs the privilege DROP, and no foreign key in force.
            Err(failure) if DENIED.contains(&failure.code) || failure.code == 1701 => {
                self.ddl(&format!("DELETE FROM {}", quote_table(name)))
            }
            other => Ok(other.map(drop)?),
        }
    }

    /// Leaves the rows of the other tables that a route sends here.
    pub(super) fn remove_rows(&self, target: &Target<Options>, landing: &Landing) -> Result<()> {
        let Some((column, value)) = target.origin.as_ref() else { return self.truncate(&landing.table) };
        let (table, column) = (quote_table(&landing.table), quote(column));
        let statement = format!(
            "DELETE FROM {table} WHERE CAST(CONVERT({column} USING utf8mb4) AS BINARY) = ? LIMIT {ROWS_PER_DELETE}"
        );
        while self.session.execute(&statement, &pack(&[value]))?.affected_rows == ROWS_PER_DELETE {}
        Ok(())
    }

    pub(super) fn shape(&self, name: &TableName) -> Result<Shape> {
        Shape::read(&self.session, name)?
            .ok_or_else(|| Error::config("the table was dropped in the target: start over with --fresh"))
    }

    pub(super) fn define(&self, target: &Target<Options>, landing: &Landing) -> Result<()> {
        let (table, design) = (&target.table, Design::new(&target.table, target.shared, &self.server));
        if landing.creates && landing.alteration.is_none() && self.engine(&landing.table)?.is_none() {
            self.create_database(&landing.table.database, design.origin.database_collation.as_deref())?;
            match self.try_ddl(&design.create_table(&landing.table, true)) {
                Err(failure) if failure.code == CHECK_NAME_TAKEN => {
                    self.ddl(&design.create_table(&landing.table, false))?
                }
                other => other?,
            }
        }
        if landing.destroys {
            self.truncate(&landing.table)?;
        }
        if landing.is_exclusive && !target.copied {
            self.void_claims(&landing.table)?;
        }
        self.drop_checks(landing)?;
        // The statement is atomic, so a table that differs from the planned one has had it already.
        if let Some((clauses, planned_for)) = &landing.alteration
            && shape_hash(&self.shape(&landing.table)?)? == *planned_for
        {
            self.ddl(&format!("ALTER TABLE {} {clauses}", quote_table(&landing.table)))?;
        }
        let shape = self.shape(&landing.table)?;
        let missing = table.columns().iter().zip(match_columns(table, &shape)).filter(|(_, column)| column.is_none());
        let additions: Vec<_> =
            missing.map(|(field, _)| format!("ADD COLUMN {}", design.column(field, Clause::Add))).collect();
        if !additions.is_empty() {
            self.ddl(&format!("ALTER TABLE {} {}", quote_table(&landing.table), additions.join(", ")))?;
        }
        self.follow_storage(target, landing, &shape)?;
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

    pub(super) fn end_copy(&self, target: &Target<Options>, landing: &Landing) -> Result<()> {
        if let Undo::Staging(staging) = &landing.undo
            && self.engine(staging)?.is_some()
        {
            self.move_rows(target, landing, staging)?;
        }
        self.add_indexes(target, landing)
    }

    fn add_indexes(&self, target: &Target<Options>, landing: &Landing) -> Result<()> {
        let shape = self.shape(&landing.table)?;
        let design = Design::new(&target.table, target.shared, &self.server);
        for statement in design.add_indexes(&shape).into_iter().filter(|_| landing.creates) {
            system::debug(format_args!("building the indexes of {}", landing.table));
            self.session.execute(&statement, &[]).map_err(refusal::without_values)?;
        }
        Ok(())
    }

    /// The rows leave the staging table in the transaction that adds them, so a repeat finds none.
    fn move_rows(&self, target: &Target<Options>, landing: &Landing, staging: &TableName) -> Result<()> {
        let shape = self.shape(&landing.table)?;
        let columns = match_columns(&target.table, &shape).into_iter().flatten().filter(|column| !column.generated);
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
        // In a mode that checks dates, the server copies a TIMESTAMP by way of its clock time.
        self.session.run("SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'; BEGIN")?;
        self.fence.check(&self.session)?;
        self.locally(|| self.session.execute(&statement, &[]).map_err(refusal::without_values))?;
        let usual = format!("SET SESSION sql_mode = 'STRICT_ALL_TABLES,{LENIENT_MODE}'");
        Ok(self.session.run(&format!("DELETE FROM {staging}; COMMIT; DROP TABLE {staging}; {usual}")).map(drop)?)
    }
}
