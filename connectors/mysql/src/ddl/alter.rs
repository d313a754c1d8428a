//! Carries out CREATE TABLE and ALTER TABLE on a table's schema.

mod constraints;

use weir_sdk::Result;

use super::definition::{self, Defined, Dialect, INDEX_WORDS, SIZES};
use super::tokens::{Cursor, Token, tokenize, unknown_syntax};
use crate::catalog::{ENCRYPTED, TableSchema};
use crate::column::Column;
use crate::session::quote;

const STRICT: u64 = 3 << 21;
/// They change neither columns nor rows.
const HARMLESS: [&str; 38] = [
    "algorithm",
    "lock",
    "force",
    "engine",
    "auto_increment",
    "comment",
    "row_format",
    "key_block_size",
    "avg_row_length",
    "checksum",
    "compression",
    "encryption",
    "max_rows",
    "min_rows",
    "pack_keys",
    "stats_auto_recalc",
    "stats_persistent",
    "stats_sample_pages",
    "tablespace",
    "delay_key_write",
    "autoextend_size",
    "secondary_engine",
    "secondary_load",
    "secondary_unload",
    "page_compressed",
    "enable keys",
    "disable keys",
    "order by",
    "with validation",
    "without validation",
    "alter index",
    "coalesce partition",
    "analyze partition",
    "check partition",
    "optimize partition",
    "rebuild partition",
    "repair partition",
    "upgrade partitioning",
];

/// A target that has the table's partitions needs them too, or it would refuse rows.
const PARTITIONING: [&str; 4] = ["partition by", "remove partitioning", "add partition", "reorganize partition"];

pub struct Alteration<'a> {
    pub table_schema: TableSchema,
    /// For each column, its name before the statement. None if it is new.
    pub former_names: Vec<Option<String>>,
    /// Rows have changed in a way that the log does not hold, so the table must be copied again.
    pub rewrites_rows: bool,
    /// It has done so by dropping or truncating a partition.
    pub purges_rows: bool,

    /// The names of the foreign keys that it has dropped.
    dropped_keys: Vec<String>,
    /// The columns of those that it has added, each with any name for its index.
    unindexed: Vec<(Option<String>, Vec<String>)>,
    dialect: Dialect<'a>,
    collation: String,
}

fn same(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// Any character set and collation among a table's options.
fn text_options(mut cursor: Cursor) -> Result<(Option<String>, Option<String>)> {
    let mut found = (None, None);
    while !cursor.is_empty() {
        let Some(option) = cursor.eat_any(&["character set", "char set", "charset", "collate"]) else {
            cursor.item();
            continue;
        };
        cursor.eat_symbol('=');
        *if option == "collate" { &mut found.1 } else { &mut found.0 } = Some(cursor.name()?);
    }
    Ok(found)
}

impl<'a> Alteration<'a> {
    pub fn new(table_schema: TableSchema, dialect: Dialect<'a>) -> Result<Self> {
        let option = |key: &str| table_schema.options.iter().find_map(|option| option.strip_prefix(key));
        let usual = table_schema.database_collation.as_deref().unwrap_or("utf8mb4_bin");
        let collation = dialect.collations.resolve(option("CHARSET="), option("COLLATE="), usual)?.name.clone();
        let former_names = table_schema.columns.iter().map(|column| Some(column.name.clone())).collect();
        let table_schema = TableSchema { repartitioning: None, ..table_schema };
        let (dropped_keys, unindexed) = Default::default();
        Ok(Self {
            table_schema,
            former_names,
            rewrites_rows: false,
            purges_rows: false,
            dropped_keys,
            unindexed,
            dialect,
            collation,
        })
    }

    /// `body` follows the table's name.
    pub fn create(mut self, mut body: Cursor) -> Result<TableSchema> {
        let clauses = body.brackets().ok_or_else(unknown_syntax)?.list();
        self.set_options(body)?;
        let (indexes, columns): (Vec<_>, Vec<_>) = clauses.into_iter().partition(|clause| clause.is_at(&INDEX_WORDS));
        columns.into_iter().chain(indexes).try_for_each(|clause| self.add(clause))?;
        self.index_foreign_keys()?;
        while !body.is_empty() {
            // Only a statement that was logged as text gets its rows, and maybe columns, from a query.
            if body.is_at(&["select", "with system versioning"])
                || body.item().0.get(1).is_some_and(|inside| Cursor(std::slice::from_ref(inside)).is_at(&["select"]))
            {
                return Err(unknown_syntax());
            }
        }
        Ok(self.finish().table_schema)
    }

    pub fn alter(mut self, clauses: Cursor) -> Result<Self> {
        let mut rest = clauses;
        while !rest.is_at(&PARTITIONING) && !rest.item().is_empty() {}
        self.table_schema.repartitioning =
            Some(rest.sql().trim_end_matches(';').to_owned()).filter(|sql| !sql.is_empty());
        let keys_before = Vec::from_iter(self.table_schema.foreign_keys.iter().map(|key| key.rule.name.clone()));
        let mut clauses = rest.since(clauses.0).list();
        // What follows these is their own list.
        clauses.truncate(
            clauses
                .iter()
                .position(|clause| clause.is_at(&["order by"]) || names_partitions(*clause))
                .map_or(usize::MAX, |last| last + 1),
        );
        // As on the server: drops come first, defaults hold for new columns, and indexes name columns anew.
        let is_index = |mut clause: Cursor| clause.eat("add") && clause.is_at(&INDEX_WORDS);
        clauses.sort_by_key(|clause| match () {
            () if clause.is_at(&["drop"]) || !clause.is_at(&["add", "change", "modify", "rename", "alter"]) => 0,
            () => 1 + u8::from(is_index(*clause)),
        });
        clauses.into_iter().try_for_each(|clause| self.alter_one(clause))?;
        self.rename_in_foreign_keys(&keys_before);
        self.index_foreign_keys()?;
        Ok(self.finish())
    }

    pub fn finish(mut self) -> Self {
        let key: Vec<_> = self
            .table_schema
            .indexes
            .iter()
            .filter(|index| index.name == "PRIMARY")
            .flat_map(|index| index.columns())
            .collect();
        for column in
            self.table_schema.columns.iter_mut().filter(|column| column.nullable && key.contains(&column.name.as_str()))
        {
            column.nullable = false;
            column.definition = None;
        }
        // It may name columns that have changed.
        self.table_schema.partitioning = None;
        (self.table_schema.is_whole, self.table_schema.column_count) = (true, self.table_schema.columns.len());
        self
    }

    fn alter_one(&mut self, mut clause: Cursor) -> Result<()> {
        if clause.is_at(&HARMLESS) || clause.is_at(&["default", "character set", "charset", "collate"]) {
            return self.set_options(clause);
        } else if clause.eat_any(&["alter check", "alter constraint"]).is_some() {
            let name = clause.name()?;
            clause.is_at(&["not enforced"]).then(|| self.drop_check(&name));
            return Ok(());
        }
        let verbs = [
            "add",
            "drop primary key",
            "drop index",
            "drop key",
            "drop constraint",
            "drop foreign key",
            "drop check",
            "rename column",
            "rename index",
            "rename key",
        ];
        let more =
            ["drop partition", "truncate partition", "convert to", "drop", "change", "modify", "alter", "rename"];
        let verb = clause.eat_any(&verbs).or_else(|| clause.eat_any(&more)).ok_or_else(unknown_syntax)?;
        clause.eat("column");
        let if_there = clause.eat("if exists");
        if if_there && !verb.starts_with("drop ") && self.position(&clause.clone().name()?).is_err() {
            return Ok(());
        }
        match verb {
            "add" => clause
                .brackets()
                .map_or(vec![clause], Cursor::list)
                .into_iter()
                .try_for_each(|clause| self.add(clause))?,
            "drop primary key" => self.drop_index("PRIMARY"),
            "drop index" | "drop key" => self.drop_index(&clause.name()?),
            "drop foreign key" => self.require_foreign_key(&clause.name()?, if_there)?,
            "drop check" => self.drop_check(&clause.name()?),
            "drop constraint" => {
                let name = clause.name()?;
                self.drop_check(&name);
                if !self.drop_foreign_key(&name) {
                    self.drop_index(&name);
                }
            }
            "drop partition" | "truncate partition" => (self.rewrites_rows, self.purges_rows) = (true, true),
            "alter" => {
                let index = self.position(&clause.name()?)?;
                definition::alter_default(&mut self.table_schema.columns[index], clause, self.dialect)?;
            }
            "convert to" => self.convert(clause)?,
            "drop" => self.drop_column(self.position(&clause.name()?)?),
            "change" | "modify" => {
                let index = self.position(&if verb == "change" { clause.name()? } else { clause.clone().name()? })?;
                let defined = definition::column(&mut clause, self.dialect, &self.collation)?;
                let old = self.table_schema.columns.remove(index);
                let former = self.former_names.remove(index);
                self.rewrites_rows |= defined.column.may_change_values_of(&old, self.dialect.sql_mode & STRICT != 0)
                    || (defined.column.generated && defined.column.definition != old.definition);
                self.rename_in_indexes(&old.name, &defined.column.name);
                self.place(defined, former, index, clause)?;
            }
            "rename column" => {
                let index = self.position(&clause.name()?)?;
                let _ = clause.eat("to");
                let name = clause.name()?;
                let old = std::mem::replace(&mut self.table_schema.columns[index].name, name.clone());
                self.rename_in_indexes(&old, &name);
            }
            "rename index" | "rename key" => {
                let old = clause.name()?;
                let _ = clause.eat("to");
                let name = clause.name()?;
                for index in self.table_schema.indexes.iter_mut().filter(|index| same(&index.name, &old)) {
                    index.definition =
                        index.definition.as_ref().map(|text| text.replacen(&quote(&index.name), &quote(&name), 1));
                    index.name.clone_from(&name);
                }
            }
            // The table's name.
            _ => {}
        }
        Ok(())
    }

    /// A statement names columns as they were before it, or as it has added them.
    fn position(&self, name: &str) -> Result<usize> {
        let former =
            self.former_names.iter().position(|former| former.as_ref().is_some_and(|former| same(former, name)));
        former.map_or_else(|| self.current_position(name), Ok)
    }

    fn current_position(&self, name: &str) -> Result<usize> {
        self.table_schema.columns.iter().position(|column| same(&column.name, name)).ok_or_else(unknown_syntax)
    }

    fn set_options(&mut self, options: Cursor) -> Result<()> {
        let mut cursor = options;
        while !cursor.is_empty() {
            let Some(option) = cursor.eat_any(&["engine", "encryption"]) else {
                cursor.item();
                continue;
            };
            cursor.eat_symbol('=');
            let value = cursor.name()?;
            if option == "engine" {
                self.table_schema.ignores_foreign_keys = !same(&value, "InnoDB");
            } else {
                self.table_schema.options.retain(|option| option != ENCRYPTED);
                if same(&value, "Y") {
                    self.table_schema.options.push(ENCRYPTED.to_owned());
                }
            }
        }
        self.set_collation(options)
    }

    fn set_collation(&mut self, options: Cursor) -> Result<()> {
        let (charset, collation) = text_options(options)?;
        let resolved = self.dialect.collations.resolve(charset.as_deref(), collation.as_deref(), &self.collation)?;
        if resolved.name != self.collation
            || !self.table_schema.options.iter().any(|option| option.starts_with("CHARSET="))
        {
            self.table_schema
                .options
                .retain(|option| !option.starts_with("CHARSET=") && !option.starts_with("COLLATE="));
            self.table_schema
                .options
                .extend([format!("CHARSET={}", resolved.charset), format!("COLLATE={}", resolved.name)]);
            self.collation = resolved.name.clone();
        }
        Ok(())
    }

    /// A TEXT column grows, so that it holds as many characters as before.
    fn convert(&mut self, options: Cursor) -> Result<()> {
        self.set_collation(options)?;
        let new = self.dialect.collations.resolve(None, None, &self.collation)?;
        if new.charset == "binary" {
            return Err(unknown_syntax());
        }
        for column in &mut self.table_schema.columns {
            let Some(old) =
                column.collation.as_ref().map(|old| self.dialect.collations.resolve(None, None, old)).transpose()?
            else {
                continue;
            };
            let mut rest =
                column.definition.as_ref().and_then(|text| text.strip_prefix(&column.column_type)).map(str::to_owned);
            for clause in [format!(" CHARACTER SET {}", old.charset), format!(" COLLATE {}", old.name)] {
                rest = rest.map(|rest| rest.strip_prefix(&clause).unwrap_or(&rest).to_owned());
            }
            if let Some((_, bytes)) = SIZES.iter().find(|(size, _)| column.column_type == format!("{size}text")) {
                let needed = (bytes / old.most_bytes).saturating_mul(new.most_bytes).max(*bytes);
                column.column_type =
                    format!("{}text", SIZES.iter().find(|(_, most)| needed <= *most).map_or("long", |(size, _)| size));
            }
            self.rewrites_rows |= new.charset != old.charset && new.charset != "utf8mb4";
            column.definition = rest.map(|rest| format!("{} COLLATE {}{rest}", column.column_type, new.name));
            column.collation = Some(new.name.clone());
        }
        Ok(())
    }

    fn add(&mut self, mut clause: Cursor) -> Result<()> {
        if clause.is_at(&INDEX_WORDS) {
            return self.add_index(clause, None);
        }
        if clause.eat("if not exists") && self.current_position(&clause.clone().name()?).is_ok() {
            return Ok(());
        }
        let defined = definition::column(&mut clause, self.dialect, &self.collation)?;
        self.rewrites_rows |= defined.is_volatile;
        self.place(defined, None, self.table_schema.columns.len(), clause)
    }

    /// `rest` may hold FIRST or AFTER.
    fn place(&mut self, defined: Defined, former: Option<String>, usual: usize, mut rest: Cursor) -> Result<()> {
        let index = match rest.eat_any(&["first", "after"]) {
            Some("first") => 0,
            Some(_) => self.current_position(&rest.name()?)? + 1,
            None => usual,
        };
        let clause = defined.index.map(|kind| tokenize(&format!("{kind} KEY ({})", quote(&defined.column.name)), 0));
        self.table_schema.columns.insert(index, defined.column);
        self.former_names.insert(index, former);
        clause.map_or(Ok(()), |clause| self.add_index(Cursor(&clause), None))
    }

    /// `parts` is for CREATE INDEX, where the table's name comes between.
    pub fn add_index(&mut self, mut head: Cursor, parts: Option<Cursor>) -> Result<()> {
        let (kind, name) = definition::index_head(&mut head)?;
        let Some(kind) = kind else { return self.add_constraint(name, head) };
        let parts = parts.unwrap_or(head).brackets().ok_or_else(unknown_syntax)?;
        let spell = |name: &str| Ok(self.table_schema.columns[self.current_position(name)?].name.clone());
        let first = if parts.peek() == Some(&Token::Symbol('(')) {
            "functional_index".into()
        } else {
            spell(&parts.clone().name()?)?
        };
        let numbered = (1..).map(|number| if number == 1 { first.clone() } else { format!("{first}_{number}") });
        let free =
            numbered.into_iter().find(|name| !self.table_schema.indexes.iter().any(|index| same(&index.name, name)));
        let name = if kind == "PRIMARY" { kind.into() } else { name.or(free).unwrap_or_default() };
        let index = definition::index(kind, name, parts, spell)?;
        self.drop_index(&index.name);
        self.table_schema.indexes.push(index);
        Ok(())
    }

    pub fn drop_index(&mut self, name: &str) {
        self.table_schema.indexes.retain(|index| !same(&index.name, name));
    }

    fn drop_column(&mut self, position: usize) {
        let Column { name, .. } = self.table_schema.columns.remove(position);
        self.former_names.remove(position);
        self.drop_checks_on(&name);
        for index in self.table_schema.indexes.iter_mut().filter(|index| index.columns().any(|column| column == name)) {
            index.parts.retain(|(column, _)| *column != name);
            // Its sink shortens it in the same way.
            index.definition = None;
        }
        self.table_schema.indexes.retain(|index| !index.parts.is_empty());
    }

    fn rename_in_indexes(&mut self, old: &str, new: &str) {
        self.rename_in_constraints(old, new);
        for index in &mut self.table_schema.indexes {
            index.parts.iter_mut().filter(|(column, _)| column == old).for_each(|(column, _)| *column = new.to_owned());
            let parts = index.definition.as_ref().and_then(|text| text.split_once(" ("));
            index.definition =
                parts.map(|(head, columns)| format!("{head} ({}", columns.replace(&quote(old), &quote(new))));
        }
    }
}

fn names_partitions(mut clause: Cursor) -> bool {
    clause.next();
    clause.is_at(&["partition"])
}
