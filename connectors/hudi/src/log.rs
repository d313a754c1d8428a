//! Log files: blocks of changed rows and of deleted keys.

mod read;
mod write;

pub use read::{Block, read};
pub use write::{deletes_block, rows_block};

const MAGIC: &[u8] = b"#HUDI#";

// The types of blocks.
const COMMAND: u32 = 0;
const DELETES: u32 = 1;
const AVRO: u32 = 3;
const PARQUET: u32 = 5;

// The keys of their headers.
const INSTANT: u32 = 0;
const TARGET: u32 = 1;
const SCHEMA: u32 = 2;

/// A log's name holds no instant of its own, so Weir spells that as the three numbers of its write token.
pub fn token(instant: &str) -> String {
    format!("{}-{}-{}", &instant[..8], &instant[8..14], &instant[14..])
}

pub fn instant_of_token(token: &str) -> Option<String> {
    token.split('-').map(str::len).eq([8, 6, 3]).then(|| token.replace('-', ""))
}
