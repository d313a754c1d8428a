//! Adds and drops foreign keys and checks.

use weir_sdk::Result;

use super::{Alteration, same};
use crate::ddl::foreign_key::foreign_key;
use crate::ddl::tokens::{Cursor, mentions, tokenize, unknown_syntax};
use crate::foreign_key::ForeignKey;
use crate::session::{quote, quote_all};

impl Alteration<'_> {
    /// `clause` begins with FOREIGN or CHECK. A new check is not tracked, since a target is right without it.
    pub(super) fn add_constraint(&mut self, name: Option<String>, clause: Cursor) -> Result<()> {
        if !clause.is_at(&["foreign"]) || self.table_schema.ignores_foreign_keys {
            return Ok(());
        }
        let mut rule = foreign_key(clause, &self.table_schema.name.database)?;
        if self.dialect.lowers_names {
            rule.parent.database = rule.parent.database.to_lowercase();
            rule.parent.table = rule.parent.table.to_lowercase();
        }
        let of_index = Some(std::mem::take(&mut rule.name)).filter(|name| !name.is_empty());
        let index_name = name.clone().or(of_index.clone());
        rule.name = name.or(of_index.filter(|_| self.dialect.is_mariadb)).unwrap_or_else(|| self.generated_name());
        if self.table_schema.foreign_keys.iter().all(|key| !same(&key.rule.name, &rule.name)) {
            self.unindexed.push((index_name, rule.columns.clone()));
            self.table_schema.foreign_keys.push(ForeignKey { rule, ..ForeignKey::default() });
        }
        Ok(())
    }

    fn generated_name(&self) -> String {
        let prefix = format!("{}_ibfk_", self.table_schema.name.table);
        let number = |name: &String| name.strip_prefix(&prefix)?.parse::<u64>().ok();
        let names = self.table_schema.foreign_keys.iter().map(|key| &key.rule.name).chain(&self.dropped_keys);
        format!("{prefix}{}", names.filter_map(number).max().unwrap_or(0) + 1)
    }

    /// The server gives a new foreign key an index, unless one begins with its columns.
    pub(super) fn index_foreign_keys(&mut self) -> Result<()> {
        for (name, columns) in std::mem::take(&mut self.unindexed) {
            let serves = |parts: &[(String, bool)]| {
                parts.len() >= columns.len() && parts.iter().zip(&columns).all(|((part, _), column)| same(part, column))
            };
            if !self.table_schema.indexes.iter().any(|index| serves(&index.parts)) {
                let clause =
                    format!("KEY {} ({})", name.as_deref().map(quote).unwrap_or_default(), quote_all(&columns));
                self.add_index(Cursor(&tokenize(&clause, 0)), None)?;
            }
        }
        Ok(())
    }

    /// Returns whether the table had it.
    pub(super) fn drop_foreign_key(&mut self, name: &str) -> bool {
        let dropped = self.table_schema.foreign_keys.extract_if(.., |key| same(&key.rule.name, name)).next();
        dropped.map(|key| self.dropped_keys.push(key.rule.name)).is_some()
    }

    /// A server may name a key otherwise than was foreseen, and then only it knows which keys are left.
    pub(super) fn require_foreign_key(&mut self, name: &str, if_there: bool) -> Result<()> {
        let is_settled =
            self.drop_foreign_key(name) || if_there || !self.table_schema.foreign_keys.iter().any(ForeignKey::acts);
        is_settled.then_some(()).ok_or_else(unknown_syntax)
    }

    pub(super) fn drop_check(&mut self, name: &str) {
        self.table_schema.checks.retain(|(own, _)| !same(own, name));
    }

    pub(super) fn drop_checks_on(&mut self, column: &str) {
        self.table_schema.checks.retain(|(_, rule)| !mentions(rule, column));
    }

    pub(super) fn rename_in_constraints(&mut self, old: &str, new: &str) {
        self.table_schema.checks.iter_mut().for_each(|(_, rule)| *rule = rule.replace(&quote(old), &quote(new)));
    }

    /// Follows all clauses, since two columns may swap their names.
    pub(super) fn rename_in_foreign_keys(&mut self, keys_before: &[String]) {
        let mut keys = std::mem::take(&mut self.table_schema.foreign_keys);
        for rule in keys.iter_mut().map(|key| &mut key.rule).filter(|rule| keys_before.contains(&rule.name)) {
            self.rename_columns(&mut rule.columns);
            if rule.parent == self.table_schema.name {
                self.rename_columns(&mut rule.parent_columns);
            }
        }
        self.table_schema.foreign_keys = keys;
    }

    /// From their names before the statement to those after it.
    pub fn rename_columns(&self, names: &mut [String]) {
        for name in names {
            let place =
                self.former_names.iter().position(|former| former.as_ref().is_some_and(|former| same(former, name)));
            place.inspect(|place| name.clone_from(&self.table_schema.columns[*place].name));
        }
    }
}
