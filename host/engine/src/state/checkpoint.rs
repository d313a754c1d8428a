//! Checkpoints are numbered files that are created once and never changed. Whoever created the
//! highest one owns the job.

mod state;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use state::{
    Blob, Division, Journal, Label, Masking, NO_TABLE, Pending, SourceState, Split, Staged, State, StoredArrivals,
    TableState, Tally, TargetState,
};
use weir_capabilities::storage::Object;
use weir_capabilities::{OwnerCheck, Waiter};
use weir_contract::{Error, ErrorClass, Result};

use crate::job::Place;

const FOLDER: &str = "checkpoints";
const MAGIC: &str = "weir-checkpoint";
const VERSION: u32 = 1;

/// A job's newest checkpoint.
pub struct Newest {
    /// Zero if there is none.
    pub number: u64,
    /// An error if the file is damaged or from a newer Weir.
    pub state: Result<Option<State>>,
}

fn file_name(number: u64) -> String {
    format!("{FOLDER}/{number:020}")
}

fn number_of(file: &Object) -> Option<u64> {
    file.path.rsplit('/').next().filter(|name| name.len() == 20)?.parse().ok()
}

fn list(place: &Place, waiter: &mut Waiter) -> Result<Vec<Object>> {
    place.store.list(waiter, &place.path(FOLDER))
}

fn fenced() -> Error {
    Error::fenced("another process has taken over this job's checkpoint, so this one stops")
}

fn encode(state: &State) -> Result<Vec<u8>> {
    let body = serde_json::to_string(state)? + "\n";
    Ok(format!("{MAGIC} {VERSION} {}\n{body}", crate::sha256(body.as_bytes())).into_bytes())
}

fn decode(bytes: &[u8]) -> Result<State, &'static str> {
    const DAMAGED: &str =
        "is damaged. An older one would repeat committed rows: restore it, or start over with --fresh";
    let (header, body) = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n')).ok_or(DAMAGED)?;
    match header.split(' ').collect::<Vec<_>>()[..] {
        [MAGIC, version, ..] if version.parse().is_ok_and(|version: u32| version > VERSION) => {
            Err("was stored by a newer Weir: use that one again")
        }
        [MAGIC, version, checksum] if version.parse() == Ok(VERSION) && checksum == crate::sha256(body.as_bytes()) => {
            serde_json::from_str(body).map_err(|_| DAMAGED)
        }
        _ => Err(DAMAGED),
    }
}

pub fn newest(place: &Place, waiter: &mut Waiter) -> Result<Newest> {
    let mut unread = None;
    loop {
        let files = list(place, waiter)?;
        let Some((number, file)) = files.iter().filter_map(|file| Some((number_of(file)?, file))).next_back() else {
            return Ok(Newest { number: 0, state: Ok(None) });
        };
        let bytes = match place.store.read(waiter, file, 0, file.size) {
            // Its owner has stored a newer one, and removed this.
            Err(error) if error.class == ErrorClass::Data && unread.replace(number) != Some(number) => continue,
            other => other?,
        };
        let refusal = |cause| Error::data(format!("the checkpoint {} {cause}", place.store.locate(&file.path)));
        return Ok(Newest { number, state: decode(&bytes).map(Some).map_err(refusal) });
    }
}

/// Stores one attempt's checkpoints. The first of them claims the job.
#[derive(Clone)]
pub struct Checkpoints {
    place: Place,
    /// The highest number that this attempt has stored, or is storing.
    number: Arc<AtomicU64>,
}

impl Checkpoints {
    pub fn after(place: &Place, number: u64) -> Self {
        Self { place: place.clone(), number: Arc::new(number.into()) }
    }

    pub fn next_number(&self) -> u64 {
        self.number.load(Ordering::SeqCst) + 1
    }

    pub fn store(&self, waiter: &mut Waiter, state: &mut State) -> Result<()> {
        let store = &self.place.store;
        let number = self.number.fetch_add(1, Ordering::SeqCst) + 1;
        state.stored_at = crate::now_text();
        let path = self.place.path(&file_name(number));
        if !store.create_new(waiter, &path, &encode(state)?)? {
            self.number.fetch_sub(1, Ordering::SeqCst);
            return Err(fenced());
        }
        crate::failpoint::pass("created");
        // The name may have been free only because a successor had removed it long ago.
        let files = self.list_as_owner(waiter)?;
        let is_spent = |file: &&Object| number_of(file).map_or(file.path.ends_with(".tmp"), |found| found < number);
        files.iter().filter(is_spent).try_for_each(|file| store.delete(waiter, &file.path))
    }

    /// Some servers that speak S3 ignore the condition that fencing rests on.
    pub fn check_create_only(&self, waiter: &mut Waiter) -> Result<()> {
        let store = &self.place.store;
        let path = self.place.path(&format!("probe-{}", crate::random_id()));
        let replaced = store.create_new(waiter, &path, b"1")? && store.create_new(waiter, &path, b"2")?;
        store.delete(waiter, &path)?;
        if replaced {
            return Err(Error::config(
                "the checkpoint's server ignores conditional writes: choose another checkpoint.url",
            ));
        }
        Ok(())
    }

    fn list_as_owner(&self, waiter: &mut Waiter) -> Result<Vec<Object>> {
        let files = list(&self.place, waiter)?;
        if files.iter().filter_map(number_of).any(|number| number >= self.next_number()) {
            return Err(fenced());
        }
        Ok(files)
    }

    pub fn ensure_owner(&self, waiter: &mut Waiter) -> Result<()> {
        self.list_as_owner(waiter).map(drop)
    }

    pub fn owner_check(&self) -> OwnerCheck {
        let checkpoints = self.clone();
        Arc::new(move |waiter| checkpoints.ensure_owner(waiter))
    }

    /// Deletes files of a folder. It lists before it checks the owner, so a successor's files are safe.
    pub fn sweep(
        &self,
        waiter: &mut Waiter,
        place: &Place,
        folder: &str,
        is_spent: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut files = place.store.list(waiter, &place.path(folder))?;
        files.retain(|file| is_spent(file.path.rsplit('/').next().unwrap_or_default()));
        if !files.is_empty() {
            self.ensure_owner(waiter)?;
        }
        files.iter().try_for_each(|file| place.store.delete(waiter, &file.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_changed_or_missing_byte_is_noticed() {
        let state = State { run: "run".into(), epoch: 7, ..State::default() };
        let bytes = encode(&state).unwrap();
        assert!(decode(&bytes) == Ok(state));
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            assert!(decode(&changed).is_err() && decode(&bytes[..index]).is_err(), "byte {index}");
        }
    }
}
