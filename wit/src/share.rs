//! How a job is divided among workers. Each share has checkpoints of its own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::name::{Pattern, TableName};

/// How a source's work can be divided.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sharing {
    /// One worker reads it all.
    #[default]
    Whole,
    /// The splits that it plans before it first waits for any may be read by other processes, in any order.
    Splits,
    /// Its planner and readers keep to the tables that [`Share::takes`].
    Tables,
    /// Its tables never change, and have no first copy. It keeps to the parts that [`Share::takes_part`].
    Parts,
}

/// One share of a job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    /// From 0.
    pub index: u32,
    /// How many shares the job has.
    pub count: u32,
    /// The job's routes. Tables that they merge belong to one share.
    pub routes: Vec<(String, String)>,
    /// By its routed name, the share of each table that was there at the start. None if all shares write it.
    pub owners: BTreeMap<String, Option<u32>>,
}

impl Share {
    /// The table's name after the job's routes, as `owners` has it.
    pub fn routed(&self, name: &TableName) -> String {
        let route = self.routes.iter().find(|(from, _)| Pattern::from(from.clone()).matches(name));
        route.map_or_else(|| name.to_string(), |(_, to)| name.rename(to).to_string())
    }

    /// The one share that has this table, unless all write it.
    pub fn owner(&self, name: &TableName) -> Option<u32> {
        let routed = self.routed(name);
        // It must be the same in every release.
        let hash = || routed.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        self.owners.get(&routed).copied().unwrap_or_else(|| Some(hash() % self.count.max(1)))
    }

    /// Whether this share reads any of the table.
    pub fn takes(&self, name: &TableName) -> bool {
        self.owner(name).is_none_or(|owner| owner == self.index)
    }

    /// Whether this share reads a part of the table, such as a partition.
    pub fn takes_part(&self, name: &TableName, part: u32) -> bool {
        self.owner(name).unwrap_or(part % self.count.max(1)) == self.index
    }
}
