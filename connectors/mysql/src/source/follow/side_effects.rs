//! Finds out which tables a write may have changed that was logged as a statement.

use std::collections::{BTreeSet, HashMap};

use weir_sdk::{Result, TableName};

use crate::ddl::{Write, names_in};
use crate::session::Session;
use crate::source::definition::SYSTEM_DATABASES;

/// The server's stored code as it is now, by the name that sets it off. None stands for text that is hidden.
pub struct SideEffects {
    /// Triggers and views, which act when that name is written.
    on_write: HashMap<TableName, Vec<Option<String>>>,
    /// Routines, which act wherever they are named. Their names are blind to case.
    on_call: HashMap<TableName, Vec<Option<String>>>,
    sees_triggers: HashMap<String, bool>,
}

/// What a statement may have changed.
#[derive(Default)]
pub struct Reach {
    pub tables: BTreeSet<TableName>,
    /// One whose triggers or text the account can't see.
    pub hidden: Option<TableName>,
}

fn lower(name: &TableName) -> TableName {
    TableName::new(name.database.to_lowercase(), name.table.to_lowercase())
}

impl SideEffects {
    pub fn read(session: &Session) -> Result<Self> {
        let list = |sql: &str| {
            let mut texts = HashMap::<_, Vec<_>>::new();
            for row in session.show(sql)?.into_iter().filter(|row| !SYSTEM_DATABASES.contains(&row[0].as_str())) {
                let text = Some(row[2].clone()).filter(|text| !text.is_empty());
                texts.entry(lower(&TableName::new(&row[0], &row[1]))).or_default().push(text);
            }
            Ok::<_, weir_sdk::Error>(texts)
        };
        let mut on_write =
            list("SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT FROM information_schema.TRIGGERS")?;
        on_write.extend(list("SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS")?);
        let on_call = list("SELECT ROUTINE_SCHEMA, ROUTINE_NAME, ROUTINE_DEFINITION FROM information_schema.ROUTINES")?;
        Ok(Self { on_write, on_call, sees_triggers: HashMap::new() })
    }

    /// Stored code is not parsed, so it counts as writing all that it names.
    pub fn reach(&mut self, session: &Session, write: &Write) -> Result<Reach> {
        let mut reach = Reach::default();
        for name in write.targets.iter().filter(|name| !SYSTEM_DATABASES.contains(&name.database.as_str())) {
            if !self.sees_triggers.contains_key(&name.database) {
                self.sees_triggers.insert(name.database.clone(), session.has_privilege_in("TRIGGER", &name.database)?);
            }
            reach.hidden = reach.hidden.or((!self.sees_triggers[&name.database]).then(|| name.clone()));
        }
        let mut unvisited = Vec::from_iter(write.targets.iter().map(|name| (name.clone(), true)));
        unvisited.extend(write.names.iter().map(|name| (name.clone(), false)));
        // Only a function that writes gets a SELECT into the log, whether the account can see it or not.
        let is_unexplained =
            write.targets.is_empty() && !write.names.iter().any(|name| self.on_call.contains_key(&lower(name)));
        reach.hidden = reach.hidden.or(write.names.get(1).filter(|_| is_unexplained).cloned());
        while let Some((name, is_written)) = unvisited.pop() {
            if is_written && !reach.tables.insert(name.clone()) {
                continue;
            }
            let written = if is_written { self.on_write.get(&lower(&name)) } else { None };
            for text in self.on_call.get(&lower(&name)).into_iter().chain(written).flatten() {
                match text {
                    Some(text) => unvisited.extend(names_in(text, &name.database).into_iter().map(|name| (name, true))),
                    None => reach.hidden = Some(name.clone()),
                }
            }
        }
        Ok(reach)
    }
}
