//! MariaDB's UUID, INET4 and INET6, which its log holds as bytes and its queries give as text.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::session::hex;

pub fn width(column_type: &str) -> Option<usize> {
    match column_type {
        "uuid" | "inet6" => Some(16),
        "inet4" => Some(4),
        _ => None,
    }
}

/// The log leaves out trailing zero bytes.
pub fn spell(column_type: &str, stored: &[u8]) -> Option<String> {
    let mut bytes = [0; 16];
    bytes.get_mut(..stored.len())?.copy_from_slice(stored);
    let four = |start: usize| Ipv4Addr::new(bytes[start], bytes[start + 1], bytes[start + 2], bytes[start + 3]);
    Some(match column_type {
        "uuid" => [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-"),
        "inet4" => four(0).to_string(),
        _ => {
            let groups = Ipv6Addr::from(bytes).segments();
            let zeros = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
            // The first of the longest runs of zeros is left out, even if it is one group.
            let start = (0..8).rev().max_by_key(|start| zeros(*start))?;
            let spelled =
                |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
            match (start, zeros(start)) {
                (_, 0) => spelled(&groups),
                (0, 6) => format!("::{}", four(12)),
                (0, 5) if groups[5] == 0xffff => format!("::ffff:{}", four(12)),
                (_, length) => format!("{}::{}", spelled(&groups[..start]), spelled(&groups[start + length..])),
            }
        }
    })
}
