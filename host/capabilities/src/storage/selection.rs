//! The files that a source's URL picks from under its fixed prefix.

use glob::{MatchOptions, Pattern};
use weir_contract::{Error, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(super) enum Selection {
    Everything,
    File(String),
    Glob(Pattern),
}

/// What a path names, if it exists.
pub(super) enum Found {
    File,
    Folder,
    Nothing,
}

impl Selection {
    /// Splits a path into its fixed folder and the selection. A name that exists is never a glob.
    pub(super) fn split(path: &str, found: Found) -> Result<(&str, Self)> {
        let cut = |end: usize| path.split_at(path[..end].rfind('/').map_or(0, |slash| slash + 1));
        Ok(match (found, path.find(WILDCARDS)) {
            (Found::File, _) => (cut(path.len()).0, Self::File(cut(path.len()).1.to_owned())),
            (Found::Nothing, Some(wildcard)) => {
                let (folder, glob) = cut(wildcard);
                let pattern = Pattern::new(glob).map_err(|error| Error::config(format!("{path}: {}", error.msg)))?;
                (folder, Self::Glob(pattern))
            }
            _ => (path, Self::Everything),
        })
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Everything => "",
            Self::File(name) => name,
            Self::Glob(pattern) => pattern.as_str(),
        }
    }

    pub(super) fn holds(&self, path: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::File(name) => name == path,
            Self::Glob(pattern) => {
                pattern.matches_with(path, MatchOptions { require_literal_separator: true, ..MatchOptions::new() })
            }
        }
    }

    /// How many levels a listing must enter.
    pub(super) fn depth(&self) -> usize {
        match self {
            Self::Glob(pattern) if !pattern.as_str().contains("**") => pattern.as_str().split('/').count(),
            _ => usize::MAX,
        }
    }
}
