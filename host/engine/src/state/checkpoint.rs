//! Checkpoints are numbered files that are created once and never changed. Whoever created the
//! highest one owns the job.

mod contents;
mod parked;
mod phase;
mod pieces;
mod state;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use contents::Contents;
pub use parked::{Hold, Parked, Recopy, Tie};
use parking_lot::Mutex;
pub use phase::TablePhase;
pub use pieces::{Piece, PieceLog};
use serde_json::Value;
pub use state::{
    BackgroundTask, Blob, Division, Journal, Label, Masking, NO_TABLE, Pending, ResetCause, SourceState, Split, Staged,
    State, StoredArrivals, TableState, Tally, TargetState, Work,
};
use weir_capabilities::storage::Object;
use weir_capabilities::{OwnerCheck, Waiter};
use weir_contract::{Error, ErrorClass, Result};

use crate::job::Place;

const FOLDER: &str = "checkpoints";
const MAGIC: &str = "weir-checkpoint";
/// Version 1 has every value in its place, and no pieces.
const VERSION: u32 = 2;
const DAMAGED: &str = "is damaged. An older one would repeat committed rows: restore it, or start over with --fresh";

/// A job's newest checkpoint.
pub struct Newest {
    /// Zero if there is none.
    pub number: u64,
    /// An error if it is damaged or from a newer Weir.
    pub state: Result<Option<State>>,
    /// The means to store those after it.
    pub successors: Checkpoints,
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

fn frame(json: &Value) -> Vec<u8> {
    let body = format!("{json}\n");
    format!("{MAGIC} {VERSION} {}\n{body}", crate::sha256(body.as_bytes())).into_bytes()
}

/// The version and the JSON of a file.
fn unframe(bytes: &[u8]) -> Result<(u32, &str), &'static str> {
    let (header, body) = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n')).ok_or(DAMAGED)?;
    let [MAGIC, version, rest @ ..] = &Vec::from_iter(header.split(' '))[..] else { return Err(DAMAGED) };
    match version.parse() {
        Ok(version) if version > VERSION => Err("was stored by a newer Weir: use that one again"),
        Ok(version @ 1..) if rest == [crate::sha256(body.as_bytes())] => Ok((version, body)),
        _ => Err(DAMAGED),
    }
}

fn read(place: &Place, waiter: &mut Waiter, file: &Object) -> Result<(State, Contents)> {
    let refusal = |cause| Error::data(format!("the checkpoint {} {cause}", place.store.locate(&file.path)));
    let bytes = place.store.read(waiter, file, 0, file.size)?;
    let (version, body) = unframe(&bytes).map_err(refusal)?;
    if version == 1 {
        return Ok((serde_json::from_str(body).map_err(|_| refusal(DAMAGED))?, Contents::default()));
    }
    let json: Value = serde_json::from_str(body).map_err(|_| refusal(DAMAGED))?;
    let log = serde_json::from_value(json["contents"].clone()).map_err(|_| refusal(DAMAGED))?;
    let contents = Contents::load(log, place, waiter)?;
    Ok((contents.decode(json).ok_or_else(|| refusal(DAMAGED))?, contents))
}

pub fn newest(place: &Place, waiter: &mut Waiter) -> Result<Newest> {
    let mut unread = None;
    loop {
        let files = list(place, waiter)?;
        let Some((number, file)) = files.iter().filter_map(|file| Some((number_of(file)?, file))).next_back() else {
            let successors = Checkpoints::after(place, 0, Stored::default());
            return Ok(Newest { number: 0, state: Ok(None), successors });
        };
        let (state, stored) = match read(place, waiter, file) {
            Ok((state, contents)) => {
                let pieces = piece_names(state.logs().chain([&contents.log]));
                (Ok(Some(state)), Stored { contents, pieces, is_swept: false })
            }
            // Its owner may have stored a newer one, and removed this or its pieces.
            Err(error) if error.class == ErrorClass::Data && unread != Some(number) => {
                unread = Some(number);
                continue;
            }
            Err(error) if error.class == ErrorClass::Data => (Err(error), Stored::default()),
            Err(error) => return Err(error),
        };
        return Ok(Newest { number, state, successors: Checkpoints::after(place, number, stored) });
    }
}

fn piece_names<'a>(logs: impl Iterator<Item = &'a PieceLog>) -> BTreeSet<String> {
    logs.flat_map(PieceLog::pieces).map(|piece| piece.name.clone()).collect()
}

/// What lies beside the last checkpoint.
#[derive(Default)]
struct Stored {
    contents: Contents,
    /// The names of the pieces that are known to be there.
    pieces: BTreeSet<String>,
    /// The pieces that earlier processes left unused have been deleted.
    is_swept: bool,
}

/// Stores one attempt's checkpoints. The first of them claims the job.
#[derive(Clone)]
pub struct Checkpoints {
    place: Place,
    /// The highest number that this attempt has stored, or is storing.
    number: Arc<AtomicU64>,
    stored: Arc<Mutex<Stored>>,
}

impl Checkpoints {
    fn after(place: &Place, number: u64, stored: Stored) -> Self {
        Self { place: place.clone(), number: Arc::new(number.into()), stored: Arc::new(stored.into()) }
    }

    pub fn next_number(&self) -> u64 {
        self.number.load(Ordering::SeqCst) + 1
    }

    /// Adds to a log that the next checkpoint will have, and stores that at once.
    pub fn append(&self, waiter: &mut Waiter, log: &mut PieceLog, content: Vec<u8>) -> Result<()> {
        log.append(self.next_number(), content);
        self.store_pieces(waiter, log, &mut self.stored.lock().pieces)?;
        log.unload();
        Ok(())
    }

    fn store_pieces(&self, waiter: &mut Waiter, log: &PieceLog, known: &mut BTreeSet<String>) -> Result<()> {
        for piece in log.pieces() {
            if !known.contains(&piece.name) {
                piece.store(&self.place, waiter)?;
                known.insert(piece.name.clone());
            }
        }
        Ok(())
    }

    pub fn store(&self, waiter: &mut Waiter, state: &mut State) -> Result<()> {
        let store = &self.place.store;
        let number = self.next_number();
        let Stored { contents, pieces, is_swept } = &mut *self.stored.lock();
        state.stored_at = crate::now_text();
        let json = contents.encode(state, number)?;
        state.logs().chain([&contents.log]).try_for_each(|log| self.store_pieces(waiter, log, pieces))?;
        contents.log.unload();
        state.parked.values_mut().for_each(|parked| parked.log.unload());
        self.number.store(number, Ordering::SeqCst);
        if !store.create_new(waiter, &self.place.path(&file_name(number)), &frame(&json))? {
            self.number.store(number - 1, Ordering::SeqCst);
            return Err(fenced());
        }
        crate::failpoint::pass("created");
        if !*is_swept {
            pieces.extend(self.earlier_pieces(waiter, number)?);
            *is_swept = true;
        }
        // The name may have been free only because a successor had removed it long ago.
        let files = self.list_as_owner(waiter)?;
        let is_spent = |file: &Object| number_of(file).map_or(file.path.ends_with(".tmp"), |found| found < number);
        let mut spent = Vec::from_iter(files.into_iter().filter(is_spent).map(|file| file.path));
        let used = piece_names(state.logs().chain([&contents.log]));
        spent.extend(pieces.difference(&used).map(|name| self.place.path(&format!("{}/{name}", pieces::FOLDER))));
        *pieces = used;
        store.delete_all(waiter, &spent)
    }

    /// Those of a higher number may be of a process that is about to take over.
    fn earlier_pieces(&self, waiter: &mut Waiter, number: u64) -> Result<Vec<String>> {
        let files = self.place.store.list(waiter, &self.place.path(pieces::FOLDER))?;
        let names = files.iter().filter_map(|file| file.path.rsplit('/').next());
        let is_earlier = |name: &&str| pieces::number_of(name).map_or(name.ends_with(".tmp"), |found| found <= number);
        Ok(names.filter(is_earlier).map(str::to_owned).collect())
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
        place.store.delete_all(waiter, &Vec::from_iter(files.into_iter().map(|file| file.path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_changed_or_missing_byte_is_noticed() {
        let decode = |bytes: &[u8]| {
            let (version, body) = unframe(bytes).ok()?;
            Some((version, serde_json::from_str::<Value>(body).ok()?))
        };
        let json = serde_json::json!({ "run": "run", "epoch": 7 });
        let bytes = frame(&json);
        assert_eq!(decode(&bytes), Some((VERSION, json)));
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            assert!(decode(&changed).is_none() && decode(&bytes[..index]).is_none(), "byte {index}");
        }
    }
}
