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

    /// Whether it may hold a file under the folder, which is empty or ends in a slash, whose name begins so.
    pub(super) fn may_hold(&self, folder: &str, prefix: &str) -> bool {
        let mut parts = self.text().split('/');
        let fits = |part: &str, name: &str| Pattern::new(part).is_ok_and(|part| part.matches(name));
        let name = self.text().rsplit('/').next().unwrap_or_default();
        let fixed = name.split(WILDCARDS).next().unwrap_or_default();
        match self {
            Self::Everything => true,
            Self::File(name) => folder.is_empty() && name.starts_with(prefix),
            Self::Glob(_) => {
                let mut enters = |name: &str| parts.next().is_some_and(|part| fits(part, name));
                let is_inside = folder.split_terminator('/').all(&mut enters) && parts.next().is_some();
                let is_deep = self
                    .text()
                    .split_once("**")
                    .is_some_and(|(before, _)| before.contains(WILDCARDS) || folder.starts_with(before));
                (is_inside || is_deep) && (fixed.starts_with(prefix) || prefix.starts_with(fixed))
            }
        }
    }

    /// Whether a listing would enter this folder.
    pub(super) fn enters(&self, folder: &str) -> bool {
        self.may_hold(&format!("{folder}/"), "")
    }

    /// How many levels a listing must enter.
    pub(super) fn depth(&self) -> usize {
        match self {
            Self::Glob(pattern) if !pattern.as_str().contains("**") => pattern.as_str().split('/').count(),
            _ => usize::MAX,
        }
    }
}
