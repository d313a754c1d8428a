//! Checks the server, takes over from earlier processes, and runs the user's statements.

mod plan;

use weir_database::claims::Claims;
use weir_database::landing::{NO_STATE, Write};
use weir_database::matching::{PairBy, by_position};
use weir_sdk::sink::{self, Committable, TablePlan, Target};
use weir_sdk::source::ScanInfo;
use weir_sdk::{ChangeKind, Context, Error, Finding, Result, Table, TableName};

use super::apply::{apply, create_schema};
use super::claims;
use super::config::Options;
use super::fence::{Fence, PRIVILEGES};
use super::landing::{Landing, has_key, stands_alone};
use crate::catalog::{ColumnOrigin, Shape, heirs};
use crate::session::{Session, quote, quote_table};
use crate::source::Origin;

pub struct Committer {
    session: Session,
    fence: Fence,
    options: Options,
    context: Context,
    identity: String,
    default_schema: String,
    /// Until `before_sql` has run, the target may not be as the copy will find it.
    awaits_before_sql: bool,
    /// As they were when this round of changes began.
    claims: Option<Claims>,
    /// A change has been applied since the last was planned.
    has_applied: bool,
}

impl Committer {
    fn claims(&mut self) -> Result<(&Claims, &mut Session)> {
        let claims = match &mut self.claims {
            Some(claims) => claims,
            unread => unread.insert(claims::read(&mut self.session, &self.fence, &self.context)?),
        };
        Ok((claims, &mut self.session))
    }
}

impl sink::Committer for Committer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let (mut session, fence) = Fence::connect(&options, context)?;
        let (identity, default_schema) = (session.identity()?, session.default_schema()?);
        Ok(Self {
            session,
            fence,
            identity,
            context: context.clone(),
            default_schema,
            awaits_before_sql: !options.before_sql.is_empty(),
            options,
            claims: None,
            has_applied: false,
        })
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        if self.session.select_one("SHOW transaction_read_only", &[])?.as_deref() == Some("on") {
            return Err(Error::transient(
                "the server is a standby, or the account may only read: point `url` at the primary",
            ));
        }
        let denied =
            denial(&mut self.session, &self.fence.table, &PRIVILEGES)?.map(|denial| match self.fence.is_absent {
                true => Finding::warning(format!("{NO_STATE}: {denial}")),
                false => Finding::problem(format!("can't keep its state: {denial}, or set state_schema")),
            });
        let zone = crate::zone::of_server(&mut self.session, &self.context)?;
        Ok(denied.into_iter().chain(zone.as_ref().map(crate::zone::note)).collect())
    }

    fn plan(&mut self, kind: ChangeKind, target: &Target<Options>, previous: Option<Table>) -> Result<TablePlan> {
        let name = target.options.destination(target.table.name(), &self.default_schema)?;
        target.table.check_native::<Origin, ColumnOrigin>(crate::SYSTEM)?;
        if std::mem::take(&mut self.has_applied) {
            self.claims = None;
        }
        let planned = match target.plan.clone().zip(target.planned::<Landing>()?) {
            Some((plan, landing)) if !landing.is_dropped => self.plan_change(kind, target, previous, plan, landing),
            None if target.options.pair_by == PairBy::Position
                && let Some(shape) = Shape::read(&mut self.session, &name)? =>
            {
                let stored = shape.columns.iter().map(|column| (&column.name, column.is_generated));
                let (target, column_names) = by_position(target, stored)?;
                self.plan_first(&target, &name, None).map(|plan| TablePlan { column_names, ..plan })
            }
            dropped => self.plan_first(target, &name, dropped.map(|(_, landing)| landing.change)),
        };
        planned.map_err(|error| error.within(name))
    }

    fn recover(&mut self, first: bool, _: Vec<Committable>) -> Result<Vec<(u32, u64)>> {
        if self.fence.is_absent && !first {
            weir_database::landing::check_resumable_without_state(self.options.write)?;
        }
        if !self.fence.is_absent && Shape::read(&mut self.session, &self.fence.table)?.is_none() {
            self.session.run("BEGIN")?;
            create_schema(&mut self.session, &self.fence.table.database)?;
            self.session.run(&format!("{}; COMMIT", self.fence.create_statement()))?;
        }
        let markers = self.fence.raise(&mut self.session)?;
        if first {
            run_users_sql(&mut self.session, "before_sql", &self.options.before_sql)?;
        }
        self.awaits_before_sql = false;
        Ok(markers)
    }

    fn commit(&mut self, number: u64, _: Vec<Target<Options>>, _: Vec<Committable>) -> Result<()> {
        self.fence.mark_progress(&mut self.session, number)
    }

    fn apply(&mut self, kind: ChangeKind, target: &Target<Options>) -> Result<()> {
        let landing = Landing::of(target)?;
        self.has_applied = true;
        apply(&mut self.session, &self.fence, kind, target, &landing).map_err(|error| error.within(&landing.table))?;
        if kind == ChangeKind::Define && landing.is_exclusive && !target.copied {
            let (claims, session) = self.claims()?;
            claims::void(session, claims, &landing.table)?;
        }
        Ok(())
    }

    fn scan(&mut self, target: &Target<Options>) -> Result<ScanInfo> {
        let Landing { table, write, .. } = Landing::of(target)?;
        let shape = Shape::read(&mut self.session, &table)?.unwrap_or_default();
        let upserts = write != Write::Insert && has_key(&target.table, &shape);
        let apart =
            if shape.has_heirs && stands_alone(&target.table) { heirs(&mut self.session, &table)? } else { Vec::new() };
        let has_other_writers = !self.claims()?.0.on(&table).is_empty();
        let mut scan =
            ScanInfo { has_other_writers, ..weir_database::scan::of_target(table, upserts, &self.context, &["tls"]) };
        scan.options["exclude"] = apart.iter().map(|(heir, _)| weir_database::scan::pattern(heir)).collect();
        let zone = crate::zone::in_force(&mut self.session, &self.context)?;
        let columns = super::landing::match_columns(&target.table, &shape).into_iter().enumerate();
        let conversions = columns.map(|(index, column)| {
            column.map_or(Ok(None), |column| super::encode::conversion(&target.table, index, column.kind, &zone))
        });
        scan.time_zones = weir_database::zone::for_scan(&target.table, conversions.collect::<Result<Vec<_>>>()?);
        Ok(scan)
    }

    fn finish(&mut self) -> Result<()> {
        self.fence.begin(&mut self.session)?;
        self.session.run("COMMIT")?;
        run_users_sql(&mut self.session, "after_sql", &self.options.after_sql)
    }
}

fn run_users_sql(session: &mut Session, option: &str, statements: &[String]) -> Result<()> {
    let run = |(statement, number): (&String, u32)| {
        session.run_users(statement).map_err(|failure| failure.error.within(format!("{option}, statement {number}")))
    };
    statements.iter().zip(1..).try_for_each(run)
}

/// What must be granted before the table can be used so, or created.
pub fn denial(session: &mut Session, name: &TableName, privileges: &[&str]) -> Result<Option<String>> {
    let sql = "SELECT current_user, n.oid IS NOT NULL, c.oid IS NOT NULL, CASE \
            WHEN n.oid IS NULL THEN has_database_privilege(current_database(), 'CREATE') \
            WHEN c.oid IS NULL THEN has_schema_privilege(n.oid, 'CREATE') \
            ELSE (SELECT bool_and(has_table_privilege(c.oid, one)) FROM unnest(string_to_array($3, ', ')) one) END, \
            current_database() FROM (SELECT) AS one LEFT JOIN pg_namespace n ON nspname = $1::text \
            LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = $2::text";
    let privileges = privileges.join(", ");
    let answer = session.select(sql, &[&name.database, &name.table, &privileges])?.pop();
    Ok(answer.filter(|answer| answer[3] != "t").map(|[user, has_schema, has_table, _, database]| {
        let missing = match (has_schema == "t", has_table == "t") {
            (_, true) => format!("{privileges} ON {}", quote_table(name)),
            (true, _) => format!("CREATE ON SCHEMA {}", quote(&name.database)),
            _ => format!("CREATE ON DATABASE {}", quote(&database)),
        };
        format!("run GRANT {missing} TO {}", quote(&user))
    }))
}
