//! Finds the key of a table that others wrote. Neither format keeps one unique, so it is proved.

use std::hash::{BuildHasher, RandomState};

use weir_sdk::{Result, system};

use crate::Lake;
use crate::keys::Keys;
use crate::scan::Request;

/// Each takes 8 bytes meanwhile.
const MOST_ROWS: usize = 30_000_000;

/// None if the table is too large to tell.
fn is_unique<L: Lake>(table: &L, key: &[String]) -> Result<Option<bool>> {
    let layout = table.layout();
    let columns = key.iter().map(|name| Ok(layout.columns[layout.index(name)?].clone())).collect::<Result<Vec<_>>>()?;
    let keys = Keys::new(system::random());
    let hasher = RandomState::new();
    let mut hashes = Vec::new();
    for file in table.files() {
        for piece in L::scan(file, Request::of(&columns))? {
            let rows = piece?.live_rows()?;
            hashes.extend(keys.of(rows.columns(), rows.num_rows()).into_iter().map(|key| hasher.hash_one(key)));
            if hashes.len() > MOST_ROWS {
                return Ok(None);
            }
        }
    }
    hashes.sort_unstable();
    Ok(Some(hashes.windows(2).all(|pair| pair[0] != pair[1])))
}

/// The declared key, or that with the partitions' columns. Empty if neither tells the rows apart.
pub fn key_of<L: Lake>(table: &L) -> Result<Vec<String>> {
    let layout = table.layout();
    let name = &table.place().name;
    if layout.key.is_empty() || !(layout.is_external || layout.is_unproved) {
        return Ok(layout.key.clone());
    }
    let further =
        Vec::from_iter(layout.partition_columns(&layout.key).into_iter().filter(|name| layout.index(name).is_ok()));
    let wider = (!further.is_empty()).then(|| [&layout.key[..], &further].concat());
    let mut cause = "repeats";
    for key in [layout.key.clone()].into_iter().chain(wider) {
        match is_unique(table, &key)? {
            Some(true) => return Ok(key),
            Some(false) => {}
            None => {
                cause = "has too many values to check";
                break;
            }
        }
    }
    system::warn(format_args!("{name}: its key {cause}, so it is copied as a table without one"));
    Ok(Vec::new())
}
