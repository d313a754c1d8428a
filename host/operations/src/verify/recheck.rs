//! Looks again at keys that differed, so that a running job's lag is not taken for damage.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use weir_contract::Result;

use super::digest::Key;
use super::sides::Sides;
use super::{Difference, Kind};
use weir_engine::graph::Rows;
use weir_engine::graph::roles::Committer;

const ROUNDS: usize = 6;

/// How many rows have a key, and the hash of each value of the last.
type Version = (i64, Vec<u64>);
type Versions = BTreeMap<Key, Version>;

/// One pair's suspects.
pub struct Suspects {
    pub open: BTreeSet<Key>,
    /// What the target had in the last round, of keys that differed while the source stood still.
    standing: Versions,
    pub found: BTreeMap<Key, Difference>,
}

impl Suspects {
    pub fn new(open: BTreeSet<Key>) -> Self {
        Self { open, standing: Versions::new(), found: BTreeMap::new() }
    }
}

pub struct Recheck<'a, 'job, 'open> {
    pub sides: &'a Sides<'a, 'job>,
    pub committers: &'a mut [Committer<'open>],
}

impl Recheck<'_, '_, '_> {
    /// None if that needs a scan which it may not make.
    fn versions(
        &mut self,
        index: usize,
        keys: &BTreeSet<Key>,
        is_target: bool,
        may_scan: bool,
    ) -> Result<Option<Versions>> {
        let pair = &self.sides.pairs[index];
        let versions = Mutex::new(Versions::from_iter(keys.iter().map(|key| (key.clone(), Version::default()))));
        let replaces = !pair.key.is_empty() && (!is_target || pair.info.is_ordered);
        let visit = |_, rows: &Rows| {
            let (mut digest, removals) = if is_target {
                (pair.actual(rows)?, pair.removals(rows)?)
            } else {
                (pair.expected(rows)?, vec![false; rows.len()])
            };
            for (row, removes) in removals.into_iter().enumerate() {
                let key = if pair.key.is_empty() { digest.row(row).to_le_bytes().to_vec() } else { digest.key(row) };
                if let Some(version) =
                    keys.contains(&key).then(|| versions.lock()).as_mut().and_then(|all| all.get_mut(&key))
                {
                    let count = if replaces { i64::from(!removes) } else { version.0 + if removes { -1 } else { 1 } };
                    *version = (count, if count > 0 { digest.values(row) } else { Vec::new() });
                }
            }
            Ok(())
        };
        let is_read = match is_target {
            true if may_scan || pair.info.gets => {
                self.sides.find_actual(index, keys, &mut self.committers[pair.sink], &visit).map(|()| true)?
            }
            true => false,
            false => self.sides.find_expected(index, keys, may_scan, &visit)?,
        };
        Ok(is_read.then(|| versions.into_inner()))
    }

    fn difference(&self, index: usize, key: &Key, source: &Version, target: &Version) -> Difference {
        let pair = &self.sides.pairs[index];
        let kind = [Kind::Extra, Kind::Differing, Kind::Missing][(source.0.cmp(&target.0) as i8 + 1) as usize];
        let differing =
            pair.columns.iter().zip(source.1.iter().zip(&target.1)).filter(|(_, (own, other))| own != other);
        Difference {
            columns: differing.map(|(column, _)| column.field.name().clone()).collect(),
            ..Difference::new(pair, key, kind, source.0.abs_diff(target.0))
        }
    }

    /// Names the columns that differ, where that needs no second scan.
    pub fn explain(&mut self, index: usize, found: &mut BTreeMap<Key, Difference>) -> Result<()> {
        let keys = BTreeSet::from_iter(
            found.iter().filter(|(_, one)| one.kind == Kind::Differing).take(1000).map(|(key, _)| key.clone()),
        );
        if !keys.is_empty()
            && self.sides.pairs[index].info.gets
            && let Some(source) = self.versions(index, &keys, false, false)?
            && let Some(target) = self.versions(index, &keys, true, false)?
        {
            for (key, one) in found.iter_mut().filter(|(key, _)| keys.contains(*key)) {
                one.columns = self.difference(index, key, &source[key], &target[key]).columns;
            }
        }
        Ok(())
    }

    /// A key is damaged if, twice, the source stood still while the job caught up, and the target kept another row.
    /// False if the job turns out not to run. Keys that are still open kept changing.
    pub fn settle(
        &mut self,
        all: &mut BTreeMap<usize, Suspects>,
        mut catch_up: impl FnMut(&[usize]) -> Result<bool>,
    ) -> Result<bool> {
        for _ in 0..ROUNDS {
            let open =
                Vec::from_iter(all.iter().filter(|(_, suspects)| !suspects.open.is_empty()).map(|(index, _)| *index));
            let earlier = open
                .iter()
                .map(|index| self.versions(*index, &all[index].open, false, true))
                .collect::<Result<Vec<_>>>()?;
            if !open.is_empty() && !catch_up(&open)? {
                return Ok(false);
            }
            for (index, before) in open.into_iter().zip(earlier.into_iter().flatten()) {
                let Some(suspects) = all.get_mut(&index) else { continue };
                let targets = self.versions(index, &suspects.open, true, true)?.unwrap_or_default();
                let after = self.versions(index, &suspects.open, false, true)?.unwrap_or_default();
                for (key, target) in targets {
                    let stood = suspects.standing.remove(&key);
                    let is_still = before[&key] == after[&key];
                    if target == before[&key] || target == after[&key] {
                        suspects.open.remove(&key);
                    } else if is_still && stood.as_ref() == Some(&target) {
                        suspects.open.remove(&key);
                        suspects.found.insert(key.clone(), self.difference(index, &key, &after[&key], &target));
                    } else if is_still {
                        suspects.standing.insert(key, target);
                    }
                }
            }
        }
        Ok(true)
    }
}
