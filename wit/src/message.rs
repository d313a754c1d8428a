//! How the `queue` capability packs messages. They follow each other with nothing between them.
//!
//! Each has its ledger, offset and time (64 bits), index, partition, leader epoch and flags (32), and then four parts: key, value,
//! headers and fault. A part is a 32-bit length and the bytes, and the headers are such parts, two for each.
//! Numbers are little-endian, and all bits set stands for none.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A place in a partition. Kafka has only `offset`. In Pulsar that is the entry, and `index` counts within its batch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Pulsar's ledger. It is 0 in Kafka.
    pub ledger: u64,
    /// Kafka's offset, or Pulsar's entry in the ledger.
    pub offset: u64,
    /// The message's number within a Pulsar batch. It is 0 in Kafka.
    pub index: u32,
}

impl Position {
    /// The position of a Kafka offset.
    pub fn at(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }
}

/// A message to send, or one that was received. Its parts borrow their bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Message<'a> {
    /// Of a message that was received.
    pub position: Position,
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    /// The broker gave it its time, and not its sender. It is the lowest of the flags.
    pub is_broker_time: bool,
    /// Of the Kafka partition's leader that stored it.
    pub leader_epoch: Option<u32>,
    /// Where to send it, modulo the number of partitions. With none, its key decides.
    pub partition: Option<u32>,
    /// None if it has no key, which differs from an empty one.
    pub key: Option<&'a [u8]>,
    /// None for a tombstone, which differs from an empty value.
    pub value: Option<&'a [u8]>,
    /// Kafka's headers, or Pulsar's properties. A name may come more than once in Kafka.
    pub headers: Headers<'a>,
    /// Why the host could not unwrap it.
    pub fault: Option<&'a [u8]>,
}

/// Packed names and values.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Headers<'a>(pub &'a [u8]);

#[inline]
fn pack_part(part: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend_from_slice(&part.map_or(u32::MAX, |bytes| bytes.len() as u32).to_le_bytes());
    if let Some(bytes @ [_, ..]) = part {
        out.extend_from_slice(bytes);
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (field, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*field)
}

#[inline]
fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_le_bytes(take(bytes)?) {
        u32::MAX => Some(None),
        length => bytes.split_off(..length as usize).map(Some),
    }
}

impl Headers<'_> {
    /// Appends one header to `out`. `Headers(&out)` then holds all that were appended.
    pub fn pack(name: &[u8], value: Option<&[u8]>, out: &mut Vec<u8>) {
        pack_part(Some(name), out);
        pack_part(value, out);
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((take_part(&mut self.0)??, take_part(&mut self.0)?))
    }
}

impl<'a> Message<'a> {
    /// Appends the message to `out`, after any others that are to be sent with it.
    #[inline]
    pub fn pack(&self, out: &mut Vec<u8>) {
        let Position { ledger, offset, index } = self.position;
        let last = u64::from(index) | u64::from(self.partition.unwrap_or(u32::MAX)) << 32;
        let origin = u64::from(self.leader_epoch.unwrap_or(u32::MAX)) | u64::from(self.is_broker_time) << 32;
        out.extend_from_slice(
            [ledger, offset, self.time.unwrap_or(-1) as u64, last, origin].map(u64::to_le_bytes).as_flattened(),
        );
        for part in [self.key, self.value, Some(self.headers.0), self.fault] {
            pack_part(part, out);
        }
    }

    /// Reads the first of these packed messages, and leaves the rest.
    #[inline]
    pub fn unpack(bytes: &mut &'a [u8]) -> Result<Self> {
        Self::try_unpack(bytes).ok_or_else(|| Error::internal("packed messages are malformed"))
    }

    #[inline]
    fn try_unpack(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut number = || take(bytes).map(u64::from_le_bytes);
        let ledger = number()?;
        let offset = number()?;
        let time = number()? as i64;
        let last = number()?;
        let origin = number()?;
        Some(Self {
            position: Position { ledger, offset, index: last as u32 },
            time: Some(time).filter(|time| *time >= 0),
            is_broker_time: origin >> 32 & 1 == 1,
            leader_epoch: Some(origin as u32).filter(|epoch| *epoch != u32::MAX),
            partition: Some((last >> 32) as u32).filter(|partition| *partition != u32::MAX),
            key: take_part(bytes)?,
            value: take_part(bytes)?,
            headers: Headers(take_part(bytes)?.unwrap_or_default()),
            fault: take_part(bytes)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_empty_stay_apart_and_a_cut_is_noticed() {
        let mut headers = Vec::new();
        let mut packed = Vec::new();
        Headers::pack(b"a", None, &mut headers);
        Headers::pack(b"a", Some(b""), &mut headers);
        let position = Position { ledger: 1, offset: 2, index: 3 };
        let message = Message { position, value: Some(b""), headers: Headers(&headers), ..Message::default() };
        message.pack(&mut packed);
        assert_eq!(Message::unpack(&mut &packed[..]), Ok(message));
        assert_eq!(Vec::from_iter(message.headers.map(|(_, value)| value)), [None, Some(&b""[..])]);
        assert!((0..packed.len()).all(|length| Message::unpack(&mut &packed[..length]).is_err()));
    }
}
