//! What the server says of a table.

use serde::{Deserialize, Serialize};
use weir_sdk::{Error, Result, Table, TableName};

use crate::column::Column;
use crate::ddl::CreateTable;
use crate::session::{DENIED, Session, UNKNOWN_DATABASE, UNKNOWN_TABLE, quote_table};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    pub name: String,
    pub unique: bool,
    /// Each column, and whether it descends. An expression has no name.
    pub parts: Vec<(String, bool)>,
    /// A B-tree on whole columns that queries may use, and so gives rows in order.
    pub ordered: bool,
    /// Its clause in `CREATE TABLE`.
    pub definition: Option<String>,
}

impl Index {
    pub fn columns(&self) -> impl Iterator<Item = &str> + Clone {
        self.parts.iter().map(|(name, _)| name.as_str())
    }
}

/// It rides in the table's metadata, but for `columns`, which ride with their fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub name: TableName,
    /// Tells a sink that it is about to write into this very table.
    pub server: String,
    #[serde(skip)]
    pub columns: Vec<Column>,
    /// False if the user may read only some columns, or it is a view.
    pub is_whole: bool,
    pub column_count: usize,
    pub indexes: Vec<Index>,
    pub checks: Vec<(String, String)>,
    pub options: Vec<String>,
    pub partitioning: Option<String>,
    pub database_collation: Option<String>,
    /// The next AUTO_INCREMENT value.
    pub next_id: Option<u64>,
    /// The tables behind a view or query.
    pub reads: Vec<TableName>,
}

impl Shape {
    /// None if there is no such table.
    pub fn read(session: &Session, name: &TableName) -> Result<Option<Self>> {
        let table = quote_table(name);
        let rows = match session.show(&format!("SHOW FULL COLUMNS FROM {table}")) {
            Err(failure) if [UNKNOWN_TABLE, UNKNOWN_DATABASE].contains(&failure.code) => return Ok(None),
            other => other?,
        };
        let created = match session.show(&format!("SHOW CREATE TABLE {table}")) {
            Err(failure) if DENIED.contains(&failure.code) => None,
            Err(failure) if failure.code == UNKNOWN_TABLE => return Ok(None),
            // A view's answer has four columns.
            other => other?.into_iter().find(|row| row.len() == 2),
        };
        let unreadable = || Error::internal(format!("can't read the definition of {name}"));
        let created = created.map(|row| CreateTable::parse(&row[1]).ok_or_else(unreadable)).transpose()?;
        let (is_whole, created) = (created.is_some(), created.unwrap_or_default());
        let definition_in = |clauses: &[(String, String)], name: &str| {
            clauses.iter().find(|(own, _)| own == name).map(|(_, text)| text.clone())
        };

        let mut columns = Vec::new();
        for row in &rows {
            let [name, column_type, collation, null, _, default, extra, ..] = &row[..] else {
                return Err(unreadable());
            };
            let definition = definition_in(&created.columns, name);
            columns.push(Column {
                name: name.clone(),
                column_type: column_type.clone(),
                collation: Some(collation.clone()).filter(|collation| !collation.is_empty()),
                nullable: null == "YES",
                has_default: !default.is_empty() || definition.as_ref().is_none_or(|text| text.contains(" DEFAULT ")),
                auto_increment: extra.contains("auto_increment"),
                generated: extra.contains("VIRTUAL GENERATED") || extra.contains("STORED GENERATED"),
                definition,
            });
        }
        let mut indexes: Vec<Index> = Vec::new();
        let parts = match session.show(&format!("SHOW INDEX FROM {table}")) {
            Err(failure) if failure.code == UNKNOWN_TABLE => return Ok(None),
            other => other?,
        };
        for row in parts {
            let [_, non_unique, name, _, column, order, _, prefix, _, _, method, _, _, further @ ..] = &row[..] else {
                return Err(unreadable());
            };
            if indexes.last().is_none_or(|index| index.name != *name) {
                let definition = definition_in(&created.indexes, name);
                // MySQL's further columns begin with "Visible", and MariaDB's one is "Ignored".
                let is_hidden = matches!(further, [visible, _] if visible == "NO") || further == ["YES"];
                let ordered = method == "BTREE" && !is_hidden;
                indexes.push(Index {
                    name: name.clone(),
                    unique: non_unique == "0",
                    ordered,
                    definition,
                    parts: Vec::new(),
                });
            }
            let last = indexes.len() - 1;
            indexes[last].ordered &= prefix.is_empty() && !column.is_empty();
            indexes[last].parts.push((column.clone(), order == "D"));
        }
        let CreateTable { checks, options, partitioning, next_id, .. } = created;
        let (name, column_count) = (name.clone(), columns.len());
        Ok(Some(Self {
            name,
            columns,
            is_whole,
            column_count,
            indexes,
            checks,
            options,
            partitioning,
            next_id,
            ..Self::default()
        }))
    }

    /// Column names are blind to case.
    pub fn column(&self, name: &str) -> Option<&Column> {
        weir_sdk::name::find_column(self.columns.iter().map(|column| column.name.as_str()), name)
            .map(|index| &self.columns[index])
    }

    /// The primary key, or else the first unique index whose columns can't be NULL.
    pub fn key(&self) -> Option<&Index> {
        let is_required = |name: &str| self.columns.iter().any(|column| column.name == name && !column.nullable);
        let keys = self.indexes.iter().filter(|index| index.unique && index.columns().all(is_required));
        keys.min_by_key(|index| (index.name != "PRIMARY", !index.ordered))
    }
}

pub struct ForeignKey<'a> {
    pub table: &'a TableName,
    pub name: String,
    /// It changes rows of its table without a trace in the log.
    pub cascades: bool,
}

pub fn foreign_keys<'a>(session: &Session, tables: &'a [Table]) -> Result<Vec<ForeignKey<'a>>> {
    let cascades = |rules: &str| rules.contains("CASCADE") || rules.contains("SET NULL");
    let mut keys = Vec::new();
    if session.select_one("SELECT @@version", &[])?.is_some_and(|version| version.contains("MariaDB")) {
        // Its catalog hides them from a user who may only read.
        for table in tables.iter().map(Table::name) {
            let shown = session.show(&format!("SHOW CREATE TABLE {}", quote_table(table))).unwrap_or_default().concat();
            let own = shown.get(1).and_then(|sql| CreateTable::parse(sql)).unwrap_or_default().foreign_keys;
            let key = |(name, rule): (String, String)| ForeignKey {
                table,
                name,
                cascades: rule.rsplit(')').next().is_some_and(cascades),
            };
            keys.extend(own.into_iter().map(key));
        }
        return Ok(keys);
    }
    let sql = "SELECT CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, CONCAT(DELETE_RULE, ' ', UPDATE_RULE) \
               FROM information_schema.REFERENTIAL_CONSTRAINTS ORDER BY 1, 2, 3";
    for row in session.select(sql, &[])? {
        let table = tables.iter().map(Table::name).find(|name| name.database == row[0] && name.table == row[1]);
        keys.extend(table.map(|table| ForeignKey { table, name: row[2].clone(), cascades: cascades(&row[3]) }));
    }
    Ok(keys)
}
