//! Decides what is done to each column, by the job's globs and by what the column derives from.

use arrow_schema::Field;
use weir_sdk::table::Derivation;
use weir_sdk::{ColumnMetadata, Error, Result, Table, TableName};

use crate::generated::MySqlColumn;

/// A column that several rules name gets the last of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Hash,
    Redact,
    Null,
    Drop,
}

impl Action {
    pub fn participle(self) -> &'static str {
        match self {
            Self::Hash => "hashed",
            Self::Redact => "redacted",
            Self::Null => "emptied",
            Self::Drop => "dropped",
        }
    }
}

pub struct Glob {
    pub text: String,
    /// The column's, the table's and the database's, as far as they are given.
    parts: Vec<glob::Pattern>,
}

impl Glob {
    pub fn new(text: String) -> Result<Self> {
        let parts = text.trim().rsplitn(3, '.').map(|part| glob::Pattern::new(&part.to_lowercase()));
        let parts = parts.collect::<Result<_, _>>();
        Ok(Self { parts: parts.map_err(|error| Error::config(format!("\"{text}\" is no glob: {}", error.msg)))?, text })
    }

    fn names_column(&self, column: &str) -> bool {
        self.parts[0].matches(&column.to_lowercase())
    }

    fn names_table(&self, table: &TableName) -> bool {
        self.parts[1..]
            .iter()
            .zip([&table.table, &table.database])
            .all(|(part, name)| part.matches(&name.to_lowercase()))
    }

    pub fn matches(&self, table: &TableName, column: &str) -> bool {
        self.names_column(column) && self.names_table(table)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    pub action: Action,
    /// What it derives from, if no glob names the column itself.
    pub origin: Option<String>,
}

pub struct Rules {
    pub masks: Vec<(Glob, Action)>,
    pub kept: Vec<Glob>,
}

impl Rules {
    fn action(&self, table: &TableName, column: &str) -> Option<Action> {
        self.masks.iter().filter(|(glob, _)| glob.matches(table, column)).map(|(_, action)| *action).max()
    }

    pub fn keeps(&self, table: &TableName, column: &str) -> bool {
        self.kept.iter().any(|glob| glob.matches(table, column))
    }

    /// A glob for all of a table's columns says nothing of a name.
    pub fn masks_elsewhere(&self, column: &str) -> bool {
        self.masks.iter().any(|(glob, _)| glob.parts[0].as_str() != "*" && glob.names_column(column))
    }

    /// By column.
    pub fn judge(&self, table: &Table) -> Result<Vec<Option<Verdict>>> {
        let named = |field: &Field| Some(Verdict { action: self.action(table.name(), field.name())?, origin: None });
        let mut verdicts = Vec::from_iter(table.columns().iter().map(|field| named(field)));
        let is_open = |index: &usize| !self.keeps(table.name(), table.columns()[*index].name());
        let open = Vec::from_iter((0..verdicts.len()).filter(|index| verdicts[*index].is_none()).filter(is_open));
        // A generated column may be computed from another.
        loop {
            let pending = open.iter().filter(|index| verdicts[**index].is_none());
            let found =
                pending.filter_map(|index| Some((*index, self.inherit(table, &table.columns()[*index], &verdicts)?)));
            let found = Vec::from_iter(found);
            if found.is_empty() {
                break;
            }
            for (index, (action, origin)) in found {
                verdicts[index] = Some(Verdict { action, origin: Some(origin) });
            }
        }
        for index in open.into_iter().filter(|index| verdicts[*index].is_none()) {
            self.check_renaming(table.name(), &table.columns()[index])?;
        }
        for index in table.key_indices() {
            let Some(verdict) = verdicts[index].as_ref().filter(|verdict| verdict.action > Action::Hash) else {
                continue;
            };
            let name = table.name();
            let column = table.columns()[index].name();
            let advice = verdict
                .origin
                .as_ref()
                .map(|origin| format!(". It derives from {origin}: name it in `hash` or `keep`"));
            let advice = advice.unwrap_or_default();
            return Err(Error::config(format!(
                "{name}: {column} is part of the key, which can only be hashed{advice}"
            )));
        }
        Ok(verdicts)
    }

    /// The strongest action on anything that the column derives from, and what that is.
    fn inherit(&self, table: &Table, field: &Field, verdicts: &[Option<Verdict>]) -> Option<(Action, String)> {
        let of_column = |home: &TableName, name: String| {
            let is_it = |own: &Field| *own.name() == name || MySqlColumn::of(own).is_some_and(|own| own.name == name);
            let present = table.columns().iter().zip(verdicts).filter(|(own, _)| is_it(own));
            let action = present.filter_map(|(_, verdict)| Some(verdict.as_ref()?.action)).max();
            Some((action.max(self.action(home, &name))?, name))
        };
        let generated = |home: &TableName| {
            let inputs = MySqlColumn::of(field)?.inputs();
            inputs.into_iter().filter_map(|name| of_column(home, name)).max()
        };
        match field.derivation() {
            Some(Derivation::Computed(names)) => {
                names.into_iter().filter_map(|name| of_column(table.name(), name)).max()
            }
            Some(Derivation::Copy(home, name)) => {
                let own = self.action(&home, &name).map(|action| (action, format!("{home}.{name}")));
                own.or_else(|| generated(&home))
            }
            Some(Derivation::Row) => self.on_content(table),
            Some(Derivation::Replaces(_)) => None,
            None => generated(table.name()),
        }
    }

    /// A message may hold a field before the table has its column.
    fn on_content(&self, table: &Table) -> Option<(Action, String)> {
        let whole = table.columns().iter().filter(|field| field.derivation() == Some(Derivation::Row));
        let is_for_content = |glob: &Glob| {
            let plain = table.columns().iter().filter(|field| field.derivation() != Some(Derivation::Row));
            let names = |field: &arrow_schema::FieldRef| glob.names_column(field.name());
            glob.names_table(table.name()) && (plain.clone().any(names) || !whole.clone().any(names))
        };
        self.masks
            .iter()
            .filter(|(glob, _)| is_for_content(glob))
            .map(|(glob, action)| (*action, glob.text.clone()))
            .max()
    }

    fn check_renaming(&self, table: &TableName, field: &Field) -> Result<()> {
        let (verb, formers) = match (field.former_name(), field.derivation()) {
            (Some(former), _) => ("was", vec![former.clone()]),
            (None, Some(Derivation::Replaces(names))) => ("may have been", names),
            _ => return Ok(()),
        };
        match formers.iter().find(|former| self.action(table, former).is_some()) {
            Some(former) => Err(Error::config(format!(
                "{table}: the masked column {former} {verb} renamed to {}, which no glob names. \
                 Add one for it, or name it in `keep` if it is safe",
                field.name()
            ))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::DataType;
    use weir_sdk::TableInfo;

    use super::*;

    fn judge(kept: &[&str], derivations: &[(&str, Derivation)]) -> Result<Vec<Option<Action>>> {
        let glob = |text: &str| Glob::new(text.to_owned()).unwrap();
        let masks = vec![(glob("users.phone"), Action::Redact), (glob("leads.mail"), Action::Drop)];
        let rules = Rules { masks, kept: kept.iter().map(|text| glob(text)).collect() };
        let text = |name: &str| Field::new(name, DataType::Utf8, true);
        let others = derivations.iter().map(|(name, derivation)| text(name).with_derivation(derivation));
        let info = TableInfo { name: TableName::parse("shop.users"), ..TableInfo::default() };
        let table = Table::new(info, others.chain([text("phone")]))?;
        Ok(rules.judge(&table)?.into_iter().map(|verdict| Some(verdict?.action)).collect())
    }

    #[test]
    fn a_mask_follows_its_column_unless_the_job_keeps_the_result() {
        let computed = |name: &str| Derivation::Computed(vec![name.to_owned()]);
        let copy = Derivation::Copy(TableName::parse("crm.leads"), "mail".into());
        let columns = [("c", computed("b")), ("b", computed("phone")), ("raw", Derivation::Row), ("m", copy)];
        let redact = Some(Action::Redact);
        let drop = Some(Action::Drop);
        assert_eq!(judge(&[], &columns).unwrap(), [redact, redact, redact, drop, redact]);
        assert_eq!(judge(&["b", "users.raw", "phone"], &columns).unwrap(), [None, None, None, drop, redact]);
    }

    #[test]
    fn a_column_that_may_be_a_masked_one_is_refused() {
        let columns = [("mobile", Derivation::Replaces(vec!["phone".into()]))];
        assert!(judge(&[], &columns).unwrap_err().message.contains("may have been renamed to mobile"));
        assert_eq!(judge(&["mobile"], &columns).unwrap(), [None, Some(Action::Redact)]);
    }
}
