//! Names and identities that come from hashes.

use std::hash::{DefaultHasher, Hasher};

use twox_hash::XxHash64;

/// The same in every release, since names of files come from it.
pub fn digest(text: &str) -> u128 {
    u128::from(XxHash64::oneshot(1, text.as_bytes())) << 64 | u128::from(XxHash64::oneshot(2, text.as_bytes()))
}

pub fn uuid(bits: u128) -> String {
    // Version 4. A first letter keeps it from looking like the number of a Hudi bucket.
    let hex = format!("{:032x}", bits | 0xc << 124);
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

/// 128 bits that no input can be made to share with another, as long as `secret` is unknown.
pub(crate) fn fingerprint(secret: u64, bytes: &[u8]) -> u128 {
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(secret);
    hasher.write(bytes);
    let first = hasher.finish();
    hasher.write_u8(1);
    u128::from(first) << 64 | u128::from(hasher.finish())
}
