//! The options that only MySQL's source has.

use std::cell::OnceCell;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_database::source::{self, Mode, OptionsOf, Overridable};
use weir_sdk::zone::Zone;
use weir_sdk::{Result, TableName};

use super::Source;
use super::definition::Definer;
use crate::session::{Session, UsersSettings};
use crate::zone::Setting;

pub type Options = OptionsOf<Source>;
pub type TableOptions = source::TableOptions<OwnTableOptions>;

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ModeName {
    #[default]
    Snapshot,
    Incremental,
    Cdc,
    Binlog,
}

impl From<ModeName> for Mode {
    fn from(name: ModeName) -> Self {
        match name {
            ModeName::Snapshot => Self::Snapshot,
            ModeName::Incremental => Self::Incremental,
            ModeName::Cdc => Self::Cdc,
            ModeName::Binlog => Self::LogOnly,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ZeroDates {
    #[default]
    Keep,
    Null,
    Reject,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cascades {
    #[default]
    Apply,
    Ignore,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct OwnTableOptions {
    /// What a date such as 0000-00-00 becomes. The default, "keep", rejects its row in a sink that can't store it.
    #[schemars(extend("x-tunable" = true, "x-remedy" = { "zero-date": "null" }))]
    pub zero_dates: Option<ZeroDates>,
}

impl Overridable for OwnTableOptions {
    fn or(self, defaults: Self) -> Self {
        Self { zero_dates: self.zero_dates.or(defaults.zero_dates) }
    }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("x-judges-server" = true))]
pub struct OwnOptions {
    /// "snapshot" copies once. "incremental" copies what is new by `cursor` at each run.
    /// "cdc" copies, and then follows the binary log. "binlog" only follows it, from `start`.
    #[serde(default)]
    #[schemars(extend("x-unbounded" = ["cdc", "binlog"], "x-incremental" = ["incremental"]))]
    pub mode: ModeName,
    /// The log lacks the rows that a foreign key deletes or changes. "apply" does the same in the target, and stops
    /// the job where it can't. "ignore" leaves those rows as they are.
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    pub cascades: Cascades,
    /// In mode "binlog": "latest" (the default), "earliest", a time such as "2025-01-31T12:00:00Z", FILE:OFFSET,
    /// or a set of GTIDs to leave out.
    pub start: Option<String>,
    /// The replica id with which the log is read. The default is a random one.
    #[schemars(range(min = 1), extend("x-tunable" = true))]
    pub server_id: Option<u32>,
    // Each session reads these from the context for itself.
    #[serde(flatten)]
    _session: UsersSettings,
    /// It is found before any table is defined.
    #[serde(skip)]
    pub session_zone: OnceCell<Setting>,
}

/// What MySQL's own options and the shared ones mean together.
pub trait SourceOptions {
    fn find_zone(&self, session: &Session) -> Result<()>;
    /// None if the job has its own.
    fn server_zone(&self) -> Option<&Zone>;
    fn definer(&self) -> Definer<'_>;
    fn applies_cascades(&self) -> bool;
    fn start_in_the_past(&self) -> Option<&str>;
    fn of_table(&self, name: &TableName) -> TableOptions;
}

impl SourceOptions for Options {
    fn find_zone(&self, session: &Session) -> Result<()> {
        if self.own.session_zone.get().is_none() {
            _ = self.own.session_zone.set(Setting::find(session, self.job_zone.as_ref())?);
        }
        Ok(())
    }

    fn server_zone(&self) -> Option<&Zone> {
        match self.job_zone {
            Some(_) => None,
            None => Some(&self.own.session_zone.get()?.zone),
        }
    }

    fn definer(&self) -> Definer<'_> {
        Definer { options: self, paced: false }
    }

    fn applies_cascades(&self) -> bool {
        self.follows_log() && self.own.cascades == Cascades::Apply
    }

    fn start_in_the_past(&self) -> Option<&str> {
        self.own.start.as_deref().map(str::trim).filter(|start| *start != "latest")
    }

    fn of_table(&self, name: &TableName) -> TableOptions {
        self.for_table(name, self.database.as_deref())
    }
}
