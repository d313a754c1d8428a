//! Both sides' keys and hashes in temporary files, from which they are matched a part at a time.
//!
//! An entry has its comparison's number (32 bits), its role (8), its row's hash (64), and its key with its length (32).

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use parking_lot::Mutex;
use twox_hash::XxHash64;
use weir_contract::{Error, Result};

use super::Kind;

const FILES: usize = 64;
/// A larger file is gone through several times.
const BYTES_IN_MEMORY: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub struct Role {
    pub is_target: bool,
    /// It takes the place of the key's earlier rows.
    pub replaces: bool,
    pub removes: bool,
}

pub struct Spill(Vec<Mutex<File>>);

/// One batch's entries, by file.
pub struct Entries(Vec<Vec<u8>>);

fn fault(error: io::Error) -> Error {
    Error::data(format!(
        "can't use a temporary file in {}: {error}. TMPDIR chooses another folder",
        std::env::temp_dir().display()
    ))
}

impl Entries {
    pub fn new() -> Self {
        Self(vec![Vec::new(); FILES])
    }

    #[inline]
    pub fn add(&mut self, pair: usize, role: Role, key: &[u8], hash: u64) {
        let out = &mut self.0[XxHash64::oneshot(0, key) as usize % FILES];
        out.extend_from_slice(&(key.len() as u32).to_le_bytes());
        out.push(u8::from(role.is_target) | u8::from(role.replaces) << 1 | u8::from(role.removes) << 2);
        out.extend_from_slice(&hash.to_le_bytes());
        out.extend_from_slice(&(pair as u32).to_le_bytes());
        out.extend_from_slice(key);
    }
}

/// One key on one side: how many rows have it, and the last one's hash.
type Side = (i64, u64);

impl Spill {
    pub fn new() -> Result<Self> {
        (0..FILES).map(|_| tempfile::tempfile().map(Mutex::new)).collect::<io::Result<_>>().map(Self).map_err(fault)
    }

    pub fn write(&self, entries: Entries) -> Result<()> {
        self.0
            .iter()
            .zip(entries.0)
            .filter(|(_, bytes)| !bytes.is_empty())
            .try_for_each(|(file, bytes)| file.lock().write_all(&bytes))
            .map_err(fault)
    }

    /// `tell` gets each key's comparison, its rows in the source and the target, and what is wrong with it.
    pub fn settle(self, mut tell: impl FnMut(usize, &[u8], [u64; 2], Option<Kind>)) -> Result<()> {
        for mut file in self.0.into_iter().map(Mutex::into_inner) {
            let passes = file.metadata().map_err(fault)?.len().div_ceil(BYTES_IN_MEMORY);
            for pass in 0..passes {
                let bytes = part(&mut file, pass, passes).map_err(fault)?;
                let mut keys = HashMap::<&[u8], [Side; 2]>::with_capacity(bytes.len() / 64);
                let mut rest = &bytes[..];
                while let Some(([a, b, c, d, role, hash @ ..], after)) = rest.split_first_chunk::<13>() {
                    let key;
                    (key, rest) = after.split_at(4 + u32::from_le_bytes([*a, *b, *c, *d]) as usize);
                    let side = &mut keys.entry(key).or_default()[usize::from(role & 1)];
                    let before = if role & 2 == 0 { side.0 } else { i64::from(role & 4 != 0) };
                    *side = if role & 4 == 0 { (before + 1, u64::from_le_bytes(*hash)) } else { (before - 1, side.1) };
                }
                for (key, [source, target]) in keys {
                    let Some((pair, key)) = key.split_first_chunk() else { continue };
                    let counts = [source.0, target.0].map(|count| count.max(0) as u64);
                    let kind = match counts[0].cmp(&counts[1]) {
                        std::cmp::Ordering::Greater => Some(Kind::Missing),
                        std::cmp::Ordering::Less => Some(Kind::Extra),
                        std::cmp::Ordering::Equal => (counts[0] > 0 && source.1 != target.1).then_some(Kind::Differing),
                    };
                    tell(u32::from_le_bytes(*pair) as usize, key, counts, kind);
                }
            }
        }
        Ok(())
    }
}

/// The entries of one pass, in their order.
fn part(file: &mut File, pass: u64, passes: u64) -> io::Result<Vec<u8>> {
    file.rewind()?;
    let mut input = BufReader::with_capacity(1 << 20, file);
    let mut bytes = Vec::new();
    if passes == 1 {
        return input.read_to_end(&mut bytes).map(|_| bytes);
    }
    while !input.fill_buf()?.is_empty() {
        let start = bytes.len();
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        bytes.extend_from_slice(&length);
        bytes.resize(start + 17 + u32::from_le_bytes(length) as usize, 0);
        input.read_exact(&mut bytes[start + 4..])?;
        if XxHash64::oneshot(1, &bytes[start + 17..]) % passes != pass {
            bytes.truncate(start);
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_too_large_for_memory_is_matched_in_passes() {
        let spill = Spill::new().unwrap();
        let role = |is_target| Role { is_target, replaces: false, removes: false };
        let keys = (0_u64..)
            .map(|number| number.to_le_bytes().repeat(512))
            .filter(|key| (XxHash64::oneshot(0, key) as usize).is_multiple_of(FILES));
        let mut entries = Entries::new();
        for (number, key) in keys.take(3000).enumerate() {
            entries.add(0, role(false), &key, 1);
            (number != 7).then(|| entries.add(0, role(true), &key, 1 + u64::from(number == 9)));
        }
        assert!(entries.0[0].len() as u64 > BYTES_IN_MEMORY);
        spill.write(entries).unwrap();
        let mut kinds = Vec::new();
        spill.settle(|_, _, _, kind| kinds.push(kind)).unwrap();
        kinds.sort();
        assert_eq!((kinds.len(), &kinds[2997..]), (3000, &[None, Some(Kind::Missing), Some(Kind::Differing)][..]));
    }
}
