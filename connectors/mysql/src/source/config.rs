use std::cell::OnceCell;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_database::matches;
use weir_database::snapshot::shares_snapshots;
use weir_database::window::Lookback;
use weir_sdk::source::Share;
use weir_sdk::zone::Zone;
use weir_sdk::{Context, Pattern, Result, Span, TableName};

use super::definition::Definer;
use crate::session::{Session, url_database};
use crate::zone::Setting;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Snapshot,
    Incremental,
    Cdc,
    Binlog,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ZeroDates {
    #[default]
    Keep,
    Null,
    Reject,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Consistency {
    #[default]
    LockFree,
    Exact,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cascades {
    #[default]
    Apply,
    Ignore,
}

/// The options that may differ from table to table.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct TableOptions {
    /// Copy only these columns, in this order.
    pub columns: Option<Vec<String>>,
    /// Copy only the rows for which this SQL condition holds.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// The columns that identify a row of a view, a query or a table without a key.
    pub key: Option<Vec<String>>,
    /// Read a table without a key in parallel, in ranges of this column.
    pub split_by: Option<String>,
    /// In mode "incremental": the integer, date or time column that grows when a row is added or changed.
    pub cursor: Option<String>,
    /// How far behind the highest cursor a row may still commit: a duration, or a number for an integer cursor.
    /// The default is "10s", 1000 for an AUTO_INCREMENT column, and 0 for other integers.
    #[schemars(extend("x-tunable" = true))]
    pub lookback: Option<Lookback>,
    /// What a date such as 0000-00-00 becomes. The default, "keep", rejects its row in a sink that can't store it.
    #[schemars(extend("x-tunable" = true))]
    pub zero_dates: Option<ZeroDates>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Override {
    pub tables: Vec<Pattern>,
    #[serde(flatten)]
    options: TableOptions,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("x-judges-server" = true))]
pub struct Options {
    /// Names or globs, such as "shop.*". Globs match base tables; a view is named in full.
    /// The default is every table of the URL's database.
    #[schemars(extend("x-tunable" = true))]
    pub tables: Option<Vec<Pattern>>,
    /// Names or globs to leave out.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub exclude: Vec<Pattern>,
    #[serde(flatten)]
    pub session: crate::session::UsersSettings,
    /// A SELECT to read in place of `tables`.
    pub query: Option<String>,
    /// The name of the table that `query` gives. The default is "query".
    pub table: Option<String>,
    /// "snapshot" copies once. "incremental" copies what is new by `cursor` at each run.
    /// "cdc" copies, and then follows the binary log. "binlog" only follows it, from `start`.
    #[serde(default)]
    pub mode: Mode,
    /// "exact" copies all tables as they were at one moment, so that the log repeats nothing. It locks them against
    /// writes for some milliseconds, and an interrupted copy starts again.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub consistency: Consistency,
    /// A copy reads under one snapshot, which holds back the server's clean-up. After this long it takes a new one.
    /// The default is "1h".
    #[schemars(extend("x-tunable" = true))]
    pub max_snapshot_age: Option<Span>,
    /// The log lacks the rows that a foreign key deletes or changes. "apply" does the same in the target, and stops
    /// the job where it can't. "ignore" leaves those rows as they are.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub cascades: Cascades,
    /// The copy pauses while the server's Threads_running is above this.
    #[schemars(range(min = 2), extend("x-tunable" = true))]
    pub max_threads_running: Option<u64>,
    /// The copy pauses while the server, or one of the `endpoints`, is a replica that is further behind than this.
    #[schemars(extend("x-tunable" = true))]
    pub max_replica_lag: Option<Span>,
    /// In mode "binlog": "latest" (the default), "earliest", a time such as "2025-01-31T12:00:00Z", FILE:OFFSET,
    /// or a set of GTIDs to leave out.
    pub start: Option<String>,
    /// The replica id with which the log is read. The default is a random one.
    #[schemars(range(min = 1), extend("x-tunable" = true))]
    pub server_id: Option<u32>,
    /// In mode "incremental": keep running, and look again this often.
    #[schemars(extend("x-tunable" = true))]
    pub poll_interval: Option<Span>,
    /// About how many rows make one reader's range. The default is 100000.
    #[schemars(range(min = 1), extend("x-tunable" = true))]
    pub split_rows: Option<u64>,
    #[serde(flatten)]
    defaults: TableOptions,
    /// [[source.override]]: other `columns`, `where`, `key`, `split_by`, `cursor`, `lookback` or `zero_dates`
    /// for some `tables`. The first match wins.
    #[serde(default, rename = "override")]
    pub overrides: Vec<Override>,
    /// The URL's.
    #[serde(skip)]
    pub database: Option<String>,
    #[serde(skip)]
    pub share: Option<Share>,
    #[serde(skip)]
    pub job_zone: Option<Zone>,
    /// It is found before any table is defined.
    #[serde(skip)]
    pub session_zone: OnceCell<Setting>,
}

impl Options {
    pub fn within(self, context: &Context) -> Result<Self> {
        self.session.check()?;
        let job_zone = weir_database::zone::of_job(context)?;
        Ok(Self { database: url_database(context), share: context.share.clone(), job_zone, ..self })
    }

    pub fn find_zone(&self, session: &Session) -> Result<()> {
        if self.session_zone.get().is_none() {
            _ = self.session_zone.set(Setting::find(session, self.job_zone.as_ref())?);
        }
        Ok(())
    }

    /// None if the job has its own.
    pub fn server_zone(&self) -> Option<&Setting> {
        self.session_zone.get().filter(|_| self.job_zone.is_none())
    }

    pub fn definer(&self) -> Definer<'_> {
        Definer { options: self, database: self.database.as_deref(), paced: false }
    }

    pub fn is_in_share(&self, name: &TableName) -> bool {
        self.share.as_ref().is_none_or(|share| share.takes(name))
    }

    pub fn is_exact(&self) -> bool {
        self.consistency == Consistency::Exact
    }

    pub fn follows_log(&self) -> bool {
        matches!(self.mode, Mode::Cdc | Mode::Binlog)
    }

    pub fn applies_cascades(&self) -> bool {
        self.follows_log() && self.cascades == Cascades::Apply
    }

    /// Whether the planner opens snapshots for its copies.
    pub fn takes_snapshots(&self, context: &Context) -> bool {
        self.mode == Mode::Cdc && !context.is_onlooker() || self.mode == Mode::Snapshot && shares_snapshots(context)
    }

    pub fn start_in_the_past(&self) -> Option<&str> {
        self.start.as_deref().map(str::trim).filter(|start| *start != "latest")
    }

    pub fn for_table(&self, name: &TableName) -> TableOptions {
        let database = self.database.as_deref();
        let applies = |entry: &&Override| entry.tables.iter().any(|pattern| matches(pattern, name, database));
        let (own, defaults) = (
            self.overrides.iter().find(applies).map(|entry| entry.options.clone()).unwrap_or_default(),
            self.defaults.clone(),
        );
        TableOptions {
            columns: own.columns.or(defaults.columns),
            filter: own.filter.or(defaults.filter).filter(|filter| !filter.trim().is_empty()),
            key: own.key.or(defaults.key),
            split_by: own.split_by.or(defaults.split_by),
            cursor: own.cursor.or(defaults.cursor),
            lookback: own.lookback.or(defaults.lookback),
            zero_dates: own.zero_dates.or(defaults.zero_dates),
        }
    }
}
