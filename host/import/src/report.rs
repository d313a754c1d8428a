//! What the parts of one translation share: the variables, and all that there is to say.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::types::zone_name;

/// Where a zone is stated. A later kind outranks an earlier one.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum ZoneRank {
    Driver,
    Server,
    Job,
}

#[derive(Default)]
pub struct Report {
    variables: BTreeMap<String, String>,
    /// DataX also takes `$name`.
    pub takes_bare_variables: Cell<bool>,
    /// The given variables that have gone into the job.
    pub used: RefCell<BTreeMap<String, String>>,
    /// The job resumes from a checkpoint without a zone, whose rows have the source's table names and times in UTC.
    pub is_begun_in_utc: bool,
    /// The job asks for bad rows to be passed over.
    pub passes_errors: Cell<bool>,
    zone: RefCell<Option<(ZoneRank, String)>>,
    problems: RefCell<Vec<String>>,
    notes: RefCell<Vec<String>>,
    ignored: RefCell<Vec<String>>,
}

fn add_once(list: &RefCell<Vec<String>>, line: String) {
    if !list.borrow().contains(&line) {
        list.borrow_mut().push(line);
    }
}

impl Report {
    pub fn new(variables: BTreeMap<String, String>, is_begun_in_utc: bool) -> Self {
        Self { variables, is_begun_in_utc, ..Self::default() }
    }

    pub fn problem(&self, line: impl Into<String>) {
        add_once(&self.problems, line.into());
    }

    pub fn note(&self, line: impl Into<String>) {
        add_once(&self.notes, line.into());
    }

    /// Among those of one rank, the first counts.
    pub fn state_zone(&self, rank: ZoneRank, written: Option<String>) {
        let mut known = self.zone.borrow_mut();
        if let Some(written) = written
            && known.as_ref().is_none_or(|(other, _)| *other < rank)
        {
            *known = Some((rank, zone_name(&written)));
        }
    }

    pub fn zone(&self) -> Option<String> {
        self.zone.borrow().as_ref().map(|(_, name)| name.clone())
    }

    pub fn ignore(&self, key: String) {
        add_once(&self.ignored, key);
    }

    /// Fills the variables that are given, so that the host will not read their values as templates.
    pub fn fill(&self, text: &str) -> String {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            let bare = || after.split_at(after.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(after.len()));
            let reference = match after.strip_prefix('{') {
                Some(braced) => braced.split_once('}'),
                None => self.takes_bare_variables.get().then(bare),
            };
            let value;
            (value, rest) = match reference.and_then(|(name, rest)| Some((self.variables.get_key_value(name)?, rest))) {
                Some(((name, value), rest)) => {
                    self.used.borrow_mut().insert(name.clone(), value.clone());
                    (value.replace("${", "$${"), rest)
                }
                None => ("$".to_owned(), after),
            };
            filled.extend([before, &value]);
        }
        filled + rest
    }

    /// The notes, or else the problems.
    pub fn conclude(self) -> Result<Vec<String>, Vec<String>> {
        let problems = self.problems.take();
        let mut notes = self.notes.take();
        let ignored = self.ignored.take();
        if !ignored.is_empty() {
            notes.push(format!("left out, since it only tunes the old tool: {}", ignored.join(", ")));
        }
        if problems.is_empty() { Ok(notes) } else { Err(problems) }
    }
}
