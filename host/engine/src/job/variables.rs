//! `${NAME}`, `${NAME:-default}` and `${file:PATH}` in a job's strings.

use std::collections::BTreeMap;
use std::path::Path;

use weir_contract::{Error, Result};

use super::document::read_text;

pub struct Variables<'a> {
    /// From `--set`. These come before the environment.
    pub given: &'a BTreeMap<String, String>,
    pub base: &'a Path,
}

/// What stands between `${` and `}`.
pub enum Reference<'a> {
    /// With its default.
    Name(&'a str, Option<&'a str>),
    File(&'a str),
}

impl<'a> Reference<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        if let Some(file) = text.strip_prefix("file:").filter(|file| !file.starts_with('-')) {
            return Ok(Self::File(file));
        }
        let (name, default) = text.split_once(":-").map_or((text, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)) {
            return Err(Error::config(
                "`${` must hold NAME, NAME:-default or file:PATH (write `$${` for the text itself)",
            ));
        }
        Ok(Self::Name(name, default))
    }
}

/// Fills in one pass, so a value is never read as a template. `$${` stands for `${`.
pub fn fill_with(
    mut text: &str,
    is_url: bool,
    mut value_of: impl FnMut(Reference) -> Result<String>,
) -> Result<String> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        filled.push_str(before);
        if before.ends_with('$') {
            filled.push('{');
            text = rest;
            continue;
        }
        let unclosed = || Error::config("`${` is never closed (write `$${` for the text itself)");
        let (reference, after) = rest.split_once('}').ok_or_else(unclosed)?;
        let value = value_of(Reference::parse(reference)?)?;
        // The login is percent-decoded, and no other character in it needs escaping.
        let is_login = is_url && filled.contains("://") && after.contains('@');
        filled.push_str(&if is_login { value.replace('%', "%25") } else { value });
        text = after;
    }
    Ok(filled + text)
}

impl Variables<'_> {
    pub fn fill(&self, text: &str, is_url: bool) -> Result<String> {
        fill_with(text, is_url, |reference| match reference {
            Reference::File(file) => Ok(read_text(&self.base.join(file))?.trim_end_matches('\n').to_owned()),
            Reference::Name(name, default) => self.value(name, default),
        })
    }

    fn value(&self, name: &str, default: Option<&str>) -> Result<String> {
        let value = match (self.given.get(name), std::env::var_os(name)) {
            (Some(given), _) => Some(given.clone()),
            (None, Some(set)) => {
                Some(set.into_string().map_err(|_| Error::config(format!("${{{name}}} is not UTF-8")))?)
            }
            (None, None) => None,
        };
        match (value, default) {
            (Some(value), _) if !value.is_empty() || default.is_none() => Ok(value),
            (_, Some(default)) => Ok(default.to_owned()),
            _ => Err(Error::config(format!("${{{name}}} has no value: export {name}, or pass --set {name}=VALUE"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text() {
        let given = BTreeMap::from([("P".to_owned(), "${P}%41".to_owned()), ("EMPTY".to_owned(), String::new())]);
        let fill = |text, is_url| Variables { given: &given, base: Path::new("") }.fill(text, is_url).unwrap();
        assert_eq!(fill("a${P}b$${P}${EMPTY:-d}", false), "a${P}%41b${P}d");
        assert_eq!(fill("mysql://u:${P}@h/${P}", true), "mysql://u:${P}%2541@h/${P}%41");
    }
}
