//! The server's collations.

use weir_sdk::{Error, Result};

use crate::session::Session;

pub struct Collation {
    id: u16,
    pub name: String,
    pub charset: String,
    is_default: bool,
    pub most_bytes: usize,
}

pub struct Collations(Vec<Collation>);

/// Servers differ in which of the two names they show.
fn modern(name: &str) -> String {
    let name = name.to_lowercase();
    name.strip_prefix("utf8")
        .filter(|rest| !rest.starts_with("mb"))
        .map_or(name.clone(), |rest| format!("utf8mb3{rest}"))
}

impl Collations {
    pub fn read(session: &Session) -> Result<Self> {
        let sql = "SELECT ID, COLLATION_NAME, CHARACTER_SET_NAME, IS_DEFAULT, MAXLEN \
                   FROM information_schema.COLLATIONS JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME)";
        let collation = |row: Vec<String>| {
            let id = row[0].parse().ok()?;
            let most_bytes = row[4].parse().ok()?;
            Some(Collation {
                id,
                name: row[1].clone(),
                charset: row[2].clone(),
                is_default: row[3] == "Yes",
                most_bytes,
            })
        };
        Ok(Self(session.select(sql, &[])?.into_iter().filter_map(collation).collect()))
    }

    pub fn with_id(&self, id: u16) -> Option<&Collation> {
        self.0.iter().find(|collation| collation.id == id)
    }

    /// The collation that a clause means, where `usual` holds without one.
    pub fn resolve(&self, charset: Option<&str>, collation: Option<&str>, usual: &str) -> Result<&Collation> {
        let found = match (collation, charset) {
            (None, Some(charset)) => {
                self.0.iter().find(|own| own.is_default && modern(&own.charset) == modern(charset))
            }
            (named, _) => self.0.iter().find(|own| modern(&own.name) == modern(named.unwrap_or(usual))),
        };
        found.ok_or_else(|| {
            Error::data("the statement names a character set or collation that the server does not list")
        })
    }
}
