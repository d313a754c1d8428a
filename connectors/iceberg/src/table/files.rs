//! The data files of a snapshot, each with the deletes that concern it.

use std::collections::{BTreeMap, HashMap};

use weir_lakehouse::DataFile;
use weir_sdk::{Error, Result};

use super::Iceberg;
use crate::defaults;
use crate::deletes::Deletes;
use crate::equality::Equalities;
use crate::manifest::{DATA, EQUALITY_DELETES, Entry, POSITION_DELETES};

/// Stands for the partition of deletes that concern every file.
const EVERYWHERE: &str = "";

fn sequence(entry: &Entry) -> Option<i64> {
    entry.sequence.map(|both| both.0)
}

impl Iceberg {
    /// By the file or else the partition that they concern.
    fn deletes(&self) -> Result<HashMap<String, Vec<&Entry>>> {
        let mut deletes = HashMap::<String, Vec<&Entry>>::new();
        for entry in self.entries() {
            let is_unpartitioned = || {
                crate::metadata::items(self.metadata.spec(entry.partition.0))
                    .iter()
                    .all(|field| field["transform"] == "void")
            };
            let subject = match entry.content {
                _ if !entry.is_parquet && entry.vector.is_none() => {
                    return Err(Error::config("it has files that are encrypted, or not Parquet"));
                }
                DATA => continue,
                POSITION_DELETES => entry.subject.clone().unwrap_or_else(|| entry.partition.text()),
                _ if self.options.is_some() => {
                    return Err(Error::config(
                        "it has equality deletes, beside which Weir does not write: compact it first",
                    ));
                }
                _ if is_unpartitioned() => EVERYWHERE.into(),
                _ => entry.partition.text(),
            };
            deletes.entry(subject).or_default().push(entry);
        }
        Ok(deletes)
    }

    fn equalities<'a>(&self, deletes: impl Iterator<Item = &'a Entry>) -> Result<Vec<Equalities>> {
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for delete in deletes {
            paths.entry(&delete.compared).or_default().push(self.path_of(&delete.url)?);
        }
        let nested = || Error::config("its equality deletes compare a nested column, or none: compact it first");
        let described = |(ids, paths): (&Vec<i64>, _)| {
            let columns =
                ids.iter().map(|id| self.metadata.column_of(*id)?.ok_or_else(nested)).collect::<Result<Vec<_>>>()?;
            if columns.is_empty() { Err(nested()) } else { Ok(Equalities { columns, paths }) }
        };
        paths.into_iter().map(described).collect()
    }

    fn constants(&self, entry: &Entry) -> Vec<(i32, Option<String>)> {
        let constant = |(id, value): (Option<i64>, &Option<_>)| {
            let column = self.layout.columns.iter().find(|column| Some(column.id.into()) == id)?;
            Some((column.id, value.as_ref().and_then(|value| defaults::of_partition(value, column.kind))))
        };
        self.metadata.identities(entry.partition.0).zip(&entry.partition.1).filter_map(constant).collect()
    }

    pub(super) fn data_files(&self) -> Result<Vec<DataFile<Deletes>>> {
        let deletes = self.deletes()?;
        let file = |entry: &Entry| {
            let partition = entry.partition.text();
            let own =
                [entry.url.as_str(), &partition, EVERYWHERE].into_iter().filter_map(|key| deletes.get(key)).flatten();
            let (by_value, by_position): (Vec<&Entry>, Vec<&Entry>) = own
                .filter(|delete| sequence(delete) >= sequence(entry))
                .partition(|delete| delete.content == EQUALITY_DELETES);
            let deleted: i64 =
                by_position.iter().filter(|delete| delete.subject.is_some()).map(|delete| delete.rows).sum();
            let vector = by_position.iter().find_map(|delete| Some((&delete.url, delete.vector?)));
            let files = by_position.iter().filter(|_| vector.is_none());
            let detail = Deletes {
                url: entry.url.clone(),
                files: files
                    .map(|delete| Ok((self.path_of(&delete.url)?, delete.subject.is_some())))
                    .collect::<Result<_>>()?,
                vector: vector
                    .map(|(url, (offset, length))| self.path_of(url).map(|path| (path, offset, length)))
                    .transpose()?,
                equalities: self
                    .equalities(by_value.into_iter().filter(|delete| sequence(delete) > sequence(entry)))?,
                constants: self.constants(entry),
            };
            let size = entry.size as u64;
            let needs_compaction = deleted > entry.rows / 3;
            Ok(DataFile { path: self.path_of(&entry.url)?, partition, size, needs_compaction, detail })
        };
        self.entries().filter(|entry| entry.content == DATA).map(file).collect()
    }
}
