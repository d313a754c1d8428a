//! Which tables a logged statement is about. Their definitions are parsed only if they matter.

use std::collections::BTreeSet;

use weir_sdk::{Result, TableName};

use super::tokens::{Cursor, Token, tokenize};

pub enum Statement<'a> {
    Begin,
    BeginXa,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    /// With the transaction's id, and whether it commits.
    EndXa(String, bool),
    CreateTable {
        name: TableName,
        if_missing: bool,
        body: Cursor<'a>,
    },
    /// With its clauses, and any new name among them.
    AlterTable(TableName, Cursor<'a>, Option<TableName>),
    /// An ALTER TABLE that adds rows to these tables or removes some, which the log does not hold.
    MoveRows(Vec<TableName>),
    /// An ALTER TABLE whose clauses are not all text, with any new name.
    Unreadable(TableName, Option<TableName>),
    /// From its kind to its table, and from its columns on.
    CreateIndex(TableName, Cursor<'a>, Cursor<'a>),
    DropIndex(TableName, String),
    Rename(Vec<(TableName, TableName)>),
    DropTables(Vec<TableName>),
    DropDatabase(String),
    Truncate(TableName),
    /// With its table, and all that could name a table in its body.
    CreateTrigger(TableName, Vec<TableName>),
    Write(Write),
    Other,
}

/// A statement that changes rows, and was logged as text.
pub struct Write {
    /// At least the tables that it writes itself.
    pub targets: Vec<TableName>,
    /// All that could name a table or a routine in it.
    pub names: Vec<TableName>,
    /// It has the form in which pt-table-checksum stores its results.
    pub is_checksum: bool,
}

pub fn parse<'a>(mut cursor: Cursor<'a>, database: &str) -> Result<Statement<'a>> {
    if cursor.eat("set statement") {
        while !cursor.eat("for") && !cursor.item().is_empty() {}
    }
    let verbs = [
        "begin",
        "xa start",
        "commit",
        "rollback to",
        "rollback",
        "savepoint",
        "xa commit",
        "xa rollback",
        "create",
        "alter",
        "rename table",
        "rename tables",
        "drop",
        "truncate",
        "insert",
        "replace",
        "update",
        "delete",
        "load",
        "with",
        "select",
    ];
    let all = cursor;
    Ok(match cursor.eat_any(&verbs).unwrap_or_default() {
        "begin" => Statement::Begin,
        "xa start" => Statement::BeginXa,
        "commit" => Statement::Commit,
        "rollback" => Statement::Rollback,
        "savepoint" => Statement::Savepoint(cursor.name()?.to_lowercase()),
        "rollback to" => Statement::RollbackTo(cursor.name()?.to_lowercase()),
        verb @ ("xa commit" | "xa rollback") => Statement::EndXa(cursor.sql().to_lowercase(), verb == "xa commit"),
        "create" => create(cursor, database)?,
        "alter" => alter(cursor, database)?,
        "rename table" | "rename tables" => {
            cursor.eat("if exists");
            let pair = |mut pair: Cursor| {
                let from = pair.table(database)?;
                while !pair.eat("to") && pair.next().is_some() {}
                Ok((from, pair.table(database)?))
            };
            Statement::Rename(cursor.list().into_iter().map(pair).collect::<Result<_>>()?)
        }
        "drop" => drop(cursor, database)?,
        "truncate" => {
            cursor.eat("table");
            Statement::Truncate(cursor.table(database)?)
        }
        "" => Statement::Other,
        _ => Statement::Write(write(all, database)?),
    })
}

fn write(all: Cursor, database: &str) -> Result<Write> {
    let mut cursor = all;
    let names = possible_tables(all, database).collect();
    while !cursor.is_at(&["insert", "replace", "update", "delete", "load", "select"]) && !cursor.item().is_empty() {}
    let verb = cursor.eat_any(&["insert", "replace", "update", "delete", "load"]);
    while cursor.eat_any(&["low_priority", "high_priority", "delayed", "quick", "ignore", "into", "from"]).is_some() {}
    let targets = match verb {
        Some("insert" | "replace") => vec![cursor.table(database)?],
        Some("load") => {
            while !cursor.eat("into table") && !cursor.item().is_empty() {}
            vec![cursor.table(database)?]
        }
        // Of several tables, it may write any.
        Some(_) => {
            let start = cursor.0;
            while !cursor.is_at(&["set", "where"]) && !cursor.item().is_empty() {}
            possible_tables(cursor.since(start), database).collect()
        }
        None => Vec::new(),
    };
    let columns = cursor.brackets().map(|inside| inside.sql().replace(['`', ' '], ""));
    Ok(Write { targets, names, is_checksum: columns.is_some_and(|columns| columns.starts_with("db,tbl,chunk,")) })
}

fn possible_tables(all: Cursor, database: &str) -> impl Iterator<Item = TableName> {
    let is_start = move |at: &usize| {
        !matches!(all.0[*at].0, Token::Text(_)) && (*at == 0 || all.0[at - 1].0 != Token::Symbol('.'))
    };
    (0..all.0.len()).filter(is_start).filter_map(move |at| Cursor(&all.0[at..]).table(database).ok())
}

/// All that could name a table in some SQL.
pub fn names_in(sql: &str, database: &str) -> BTreeSet<TableName> {
    possible_tables(Cursor(&tokenize(sql, 0)), database).collect()
}

fn create<'a>(mut cursor: Cursor<'a>, database: &str) -> Result<Statement<'a>> {
    cursor.eat("or replace");
    if cursor.eat("table") {
        let if_missing = cursor.eat("if not exists");
        return Ok(Statement::CreateTable { name: cursor.table(database)?, if_missing, body: cursor });
    }
    if cursor.eat("definer") {
        while !cursor.is_at(&["trigger", "function", "procedure", "event", "view", "sql"]) && cursor.next().is_some() {}
    }
    if cursor.eat("trigger") {
        while !cursor.eat("on") && cursor.next().is_some() {}
        return Ok(Statement::CreateTrigger(cursor.table(database)?, possible_tables(cursor, database).collect()));
    }
    if !cursor.is_at(&["index", "unique index", "fulltext index", "spatial index"]) {
        return Ok(Statement::Other);
    }
    let head = cursor;
    while !cursor.eat("on") && cursor.next().is_some() {}
    Ok(Statement::CreateIndex(cursor.table(database)?, head, cursor))
}

fn alter<'a>(mut cursor: Cursor<'a>, database: &str) -> Result<Statement<'a>> {
    let mut ignores_errors = false;
    while let Some(word) = cursor.eat_any(&["online", "ignore"]) {
        ignores_errors |= word == "ignore";
    }
    if !cursor.eat("table") {
        return Ok(Statement::Other);
    }
    cursor.eat("if exists");
    let name = cursor.table(database)?;
    if cursor.eat_any(&["nowait", "wait"]) == Some("wait") {
        cursor.next();
    }
    let has = |words: &[&str]| (0..cursor.0.len()).any(|at| Cursor(&cursor.0[at..]).is_at(words));
    // With IGNORE, MariaDB deletes the rows that such a clause would refuse.
    let may_refuse = has(&["unique", "primary", "check", "modify", "change", "convert", "partition"]);
    // Any server deletes the rows whose value is no longer listed.
    let lists_anew = has(&["reorganize partition"]) && has(&["values in"]);
    let partner = partner_of_partition(cursor, database)?;
    let new_name = new_name(cursor, database);
    if partner.is_some() || lists_anew || (ignores_errors && may_refuse) {
        return Ok(Statement::MoveRows([name].into_iter().chain(partner).chain(new_name).collect()));
    }
    Ok(Statement::AlterTable(name, cursor, new_name))
}

/// The table that a partition is exchanged with, becomes, or is made from.
fn partner_of_partition(clauses: Cursor, database: &str) -> Result<Option<TableName>> {
    let moves = |clause: &Cursor| clause.is_at(&["exchange partition", "convert partition", "convert table"]);
    let Some(mut clause) = clauses.list().into_iter().find(moves) else { return Ok(None) };
    while !clause.eat("table") && clause.next().is_some() {}
    clause.table(database).map(Some)
}

fn drop<'a>(mut cursor: Cursor<'a>, database: &str) -> Result<Statement<'a>> {
    let kind = cursor.eat_any(&["table", "tables", "database", "schema", "index"]);
    cursor.eat("if exists");
    Ok(match kind {
        Some("table" | "tables") => Statement::DropTables(
            cursor.list().into_iter().map(|mut name| name.table(database)).collect::<Result<_>>()?,
        ),
        Some("index") => {
            let index = cursor.name()?;
            cursor.eat("on");
            Statement::DropIndex(cursor.table(database)?, index)
        }
        Some(_) => Statement::DropDatabase(cursor.name()?),
        None => Statement::Other,
    })
}

/// The name that an ALTER TABLE gives its table, if any.
fn new_name(clauses: Cursor, database: &str) -> Option<TableName> {
    clauses.list().into_iter().find_map(|mut clause| {
        let renames_table = clause.eat("rename") && !clause.is_at(&["column", "index", "key"]);
        clause.eat_any(&["to", "as"]);
        renames_table.then(|| clause.table(database).ok())?
    })
}

impl Statement<'_> {
    /// For a server that keeps the names of tables in lower case.
    pub fn in_lower_case(mut self) -> Self {
        let names: Vec<&mut TableName> = match &mut self {
            Self::CreateTable { name, .. }
            | Self::CreateIndex(name, ..)
            | Self::DropIndex(name, _)
            | Self::Truncate(name) => vec![name],
            Self::AlterTable(name, _, new_name) | Self::Unreadable(name, new_name) => {
                [name].into_iter().chain(new_name).collect()
            }
            Self::Rename(pairs) => pairs.iter_mut().flat_map(|(from, to)| [from, to]).collect(),
            Self::DropTables(names) | Self::MoveRows(names) => names.iter_mut().collect(),
            Self::CreateTrigger(name, names) => [name].into_iter().chain(names).collect(),
            Self::Write(write) => write.targets.iter_mut().chain(&mut write.names).collect(),
            Self::DropDatabase(name) => return Self::DropDatabase(name.to_lowercase()),
            _ => Vec::new(),
        };
        names
            .into_iter()
            .for_each(|name| *name = TableName::new(name.database.to_lowercase(), name.table.to_lowercase()));
        self
    }
}
