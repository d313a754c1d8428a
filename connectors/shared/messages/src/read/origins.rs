//! Where Debezium's tables come from. A tombstone does not name its table, and two servers may have tables of one name.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use weir_sdk::{Error, Result, TableName};

/// Of a partition's tables, so many are remembered.
const MOST_REMEMBERED: usize = 2;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub table: TableName,
    /// What its topic has before the table's name, if it ends with that.
    server: Option<String>,
    /// If its name has a schema in place of that.
    database: Option<String>,
}

impl Origin {
    pub fn new(table: &TableName, topic: &str, database: Option<&str>) -> Self {
        let server =
            topic.strip_suffix(&table.table).and_then(|rest| rest.strip_suffix('.')?.strip_suffix(&table.database));
        Self { table: table.clone(), server: server.map(str::to_owned), database: database.map(str::to_owned) }
    }

    pub fn remember(&self, remembered: &mut Vec<Self>) {
        if remembered.len() < MOST_REMEMBERED && !remembered.iter().any(|own| own.table == self.table) {
            remembered.push(self.clone());
        }
    }
}

#[derive(Default)]
pub struct Origins(HashMap<TableName, Origin>);

impl Origins {
    /// Fails if another table has had its name.
    pub fn add(&mut self, origin: &Origin) -> Result<()> {
        let Some(known) = self.0.get(&origin.table) else {
            self.0.insert(origin.table.clone(), origin.clone());
            return Ok(());
        };
        let pairs = [(&known.server, &origin.server), (&known.database, &origin.database)];
        match pairs
            .into_iter()
            .filter_map(|(one, other)| one.as_ref().zip(other.as_ref()))
            .find(|(one, other)| one != other)
        {
            Some((one, other)) => Err(Error::config(format!(
                "{} comes from both {} and {}: set table = \"{{topic}}\" to keep them apart, or \"{{database}}.{{table}}\" to merge them",
                origin.table,
                one.trim_end_matches('.'),
                other.trim_end_matches('.')
            ))),
            None => Ok(()),
        }
    }
}
