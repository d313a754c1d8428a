//! Plans and makes changes to whole tables.

mod apply;
mod claims;
mod plan;
mod upkeep;

use std::cell::OnceCell;

use weir_database::claims::Claims;
use weir_database::landing::{NO_STATE, Undo};
use weir_database::matching::{PairBy, by_position};
use weir_sdk::mysql::Failure;
use weir_sdk::sink::{self, Committable, TablePlan, Target};
use weir_sdk::source::ScanInfo;
use weir_sdk::{ChangeKind, Context, Error, Finding, Result, Table, TableName};

use super::config::Options;
use super::create::{check_name, create_database, nearest_collation};
use super::fence::Fence;
use super::landing::{Landing, key_index, match_columns};
use super::{Server, open_session};
use crate::catalog::Shape;
use crate::column::Column;
use crate::ddl::respell_words;
use crate::session::{Session, quote, quote_table, short_hash, url_database};
use crate::zone::{self, Setting};

const UNKNOWN_COLLATION: u16 = 1273;

pub struct Committer {
    session: Session,
    server: Server,
    identity: String,
    options: Options,
    context: Context,
    fence: Fence,
    /// Until `before_sql` has run, the target may not be as the copy will find it.
    awaits_before_sql: bool,
    claims: OnceCell<Claims>,
    /// A change has been applied since the last was planned.
    has_applied: bool,
}

impl sink::Committer for Committer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let (session, server) = open_session(options.foreign_key_checks, context)?;
        let (identity, mut fence, awaits_before_sql) =
            (session.server_identity()?, Fence::new(&options, context), !options.before_sql.is_empty());
        fence.look(&session, &options);
        let (context, claims) = (context.clone(), OnceCell::new());
        Ok(Self { session, server, identity, options, context, fence, awaits_before_sql, claims, has_applied: false })
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        if self.server.is_read_only && self.session.show("SELECT 0 /*!50708 + @@super_read_only */")?.concat() != ["0"]
        {
            return Err(Error::transient("the server is read-only: point `url` at the primary"));
        }
        self.options.session.check()?;
        check_name(&self.fence.table.database)?;
        let mut statements = vec![self.fence.record_statement(0, 0)];
        statements.extend(self.engine(&self.fence.table)?.is_none().then(|| self.fence.create_statement()));
        let advice = format!(
            "Grant SELECT, INSERT, UPDATE and CREATE on {}.*, or set state_database",
            quote(&self.fence.table.database)
        );
        let denied = self.denial(&statements)?.map(|denial| match self.fence.is_absent {
            true => Finding::warning(format!("{NO_STATE}. {advice}")),
            false => Finding::problem(format!("can't keep its state: {denial}. {advice}")),
        });
        Ok(denied
            .into_iter()
            .chain(self.server.is_read_only.then(|| Finding::warning("the server is set read_only")))
            .chain(self.server.zones.of_server().map(Setting::note))
            .collect())
    }

    fn plan(&mut self, kind: ChangeKind, target: &Target<Options>, previous: Option<Table>) -> Result<TablePlan> {
        let name = target.options.destination(target.table.name(), url_database(&self.context).as_deref())?;
        target.table.check_native::<Shape, Column>(crate::SYSTEM)?;
        if std::mem::take(&mut self.has_applied) {
            self.claims.take();
        }
        let planned = match (kind, previous, target.plan.clone()) {
            (ChangeKind::Define, None, _) | (_, _, None) => {
                // A name that is too long is refused below, with a better message than the server's.
                let is_named = check_name(&name.database).and(check_name(&name.table)).is_ok();
                let existing = if is_named { Shape::read(&self.session, &name) } else { Ok(None) };
                existing.and_then(|existing| match &existing {
                    Some(shape) if target.options.pair_by == PairBy::Position => {
                        let stored = shape.columns.iter().map(|column| (&column.name, column.generated));
                        let (target, column_names) = by_position(target, stored)?;
                        Ok(TablePlan { column_names, ..self.plan_first(&target, &name, existing)? })
                    }
                    _ => self.plan_first(target, &name, existing),
                })
            }
            (kind, previous, Some(plan)) => self.plan_change(kind, target, previous, plan),
        };
        planned.map_err(|error| error.within(name))
    }

    fn recover(&mut self, first: bool, _: Vec<Committable>) -> Result<Vec<(u32, u64)>> {
        if self.fence.is_absent && !first {
            weir_database::landing::check_resumable_without_state(self.options.write)?;
        }
        let markers = self.fence.raise(&self.session, |database| self.create_database(database, None))?;
        if first {
            self.run_users_sql("before_sql", &self.options.before_sql)?;
        }
        self.awaits_before_sql = false;
        Ok(markers)
    }

    fn commit(&mut self, number: u64, _: Vec<Target<Options>>, _: Vec<Committable>) -> Result<()> {
        self.fence.mark_progress(&self.session, number)
    }

    fn apply(&mut self, kind: ChangeKind, target: &Target<Options>) -> Result<()> {
        let landing = Landing::of(target)?;
        self.has_applied = true;
        // DDL commits at once and so holds no lock on the fence. A successor ends this session instead.
        self.fence.check(&self.session)?;
        let applied = match (kind, &landing.undo) {
            (ChangeKind::Define, _) => self.define(target, &landing),
            (ChangeKind::Reset, Undo::Staging(staging)) => self.truncate(staging),
            (ChangeKind::Copied, _) => self.end_copy(target, &landing),
            (ChangeKind::Drop, _) if landing.is_dropped => {
                self.ddl(&format!("DROP TABLE IF EXISTS {}", quote_table(&landing.table)))
            }
            _ if landing.destroys => self.remove_rows(target, &landing),
            _ => Ok(()),
        };
        applied.map_err(|error| error.within(&landing.table))
    }

    fn scan(&mut self, target: &Target<Options>) -> Result<ScanInfo> {
        let Landing { table, write, .. } = Landing::of(target)?;
        let shape = Shape::read(&self.session, &table)?.unwrap_or_default();
        let has_key = key_index(&target.table, &shape).is_some();
        let conversion = |(index, column): (usize, Option<&Column>)| {
            column.map_or(Ok(None), |column| self.server.zones.conversion(&target.table, index, column))
        };
        let conversions = match_columns(&target.table, &shape).into_iter().enumerate().map(conversion);
        let time_zones = weir_database::zone::for_scan(&target.table, conversions.collect::<Result<Vec<_>>>()?);
        let upserts = write != weir_database::landing::Write::Insert && has_key && !target.table.info.key.is_empty();
        let has_other_writers = !self.claims()?.on(&table).is_empty();
        Ok(ScanInfo {
            time_zones,
            has_other_writers,
            ..weir_database::scan::of_target(table, upserts, &self.context, &[])
        })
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
    fn engine(&self, name: &TableName) -> Result<Option<String>> {
        let sql = "SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        Ok(self.session.select_one(sql, &[&name.database, &name.table])?)
    }

    /// Prepared, so that it can only be one statement.
    fn ddl(&self, statement: &str) -> Result<()> {
        self.try_ddl(statement).map_err(super::refusal::without_values)
    }

    /// A collation that the server lacks gives way to the nearest that every server has.
    fn try_ddl(&self, statement: &str) -> Result<(), Failure> {
        let failure = match self.session.execute(statement, &[]) {
            Err(failure) if failure.code == UNKNOWN_COLLATION => failure,
            other => return other.map(drop),
        };
        let known = self.session.show("SELECT COLLATION_NAME FROM information_schema.COLLATIONS")?.concat();
        let respelled = respell_words(statement, "collate", |name| nearest_collation(name, &known)).ok_or(failure)?;
        self.session.execute(&respelled, &[]).map(drop)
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
            self.locally(|| Ok(self.session.run(statement)?))
                .map_err(|error| error.within(format!("{option}, statement {number}")))?;
        }
        Ok(())
    }

    /// For what the server evaluates by the session's zone. Definitions are written in UTC.
    fn locally<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        zone::within(&self.session, Some(&self.server.zones.usual.name), work)
    }
}
