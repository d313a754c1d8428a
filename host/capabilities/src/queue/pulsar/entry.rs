//! An entry of a ledger: one message or a batch of them, maybe compressed.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message as _;
use pulsar::Payload;
use pulsar::proto::{CompressionType, KeyValue, MessageMetadata, SingleMessageMetadata};
use weir_contract::message::{Headers, Message, Position};
use weir_contract::{Error, Result};

const LARGEST_ENTRY: usize = 128 << 20;

/// Snappy is the bare format, as in Java's client.
fn decompress(metadata: &MessageMetadata, data: Vec<u8>) -> Option<Vec<u8>> {
    let size = Some(metadata.uncompressed_size() as usize).filter(|size| *size <= LARGEST_ENTRY)?;
    let mut out = Vec::new();
    match CompressionType::try_from(metadata.compression.unwrap_or(0)).ok()? {
        CompressionType::None => Some(data),
        CompressionType::Lz4 => lz4_flex::block::decompress(&data, size).ok(),
        CompressionType::Zlib => {
            flate2::read::ZlibDecoder::new(&data[..]).take(size as u64).read_to_end(&mut out).ok().map(|_| out)
        }
        CompressionType::Zstd => zstd::bulk::decompress(&data, size).ok(),
        CompressionType::Snappy => {
            snap::raw::decompress_len(&data).ok().filter(|length| *length == size)?;
            snap::raw::Decoder::new().decompress_vec(&data).ok()
        }
    }
}

pub fn codec(name: Option<&str>) -> Result<CompressionType> {
    Ok(match name.unwrap_or("none") {
        "none" => CompressionType::None,
        "lz4" => CompressionType::Lz4,
        "gzip" => CompressionType::Zlib,
        "zstd" => CompressionType::Zstd,
        "snappy" => CompressionType::Snappy,
        other => return Err(Error::config(format!("Pulsar has no compression {other}"))),
    })
}

pub fn compress(codec: CompressionType, data: Vec<u8>) -> Result<Vec<u8>> {
    Ok(match codec {
        CompressionType::None => data,
        CompressionType::Lz4 => lz4_flex::block::compress(&data),
        CompressionType::Zlib => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&data).and_then(|()| encoder.finish())?
        }
        CompressionType::Zstd => zstd::bulk::compress(&data, 1)?,
        CompressionType::Snappy => snap::raw::Encoder::new().compress_vec(&data).map_err(Error::internal)?,
    })
}

fn split_batch(mut data: &[u8], count: i32) -> Option<Vec<(SingleMessageMetadata, &[u8])>> {
    let take = |_| {
        let length = u32::from_be_bytes(data.split_off(..4)?.try_into().ok()?);
        let metadata = SingleMessageMetadata::decode(data.split_off(..length as usize)?).ok()?;
        data.split_off(..usize::try_from(metadata.payload_size).ok()?).map(|value| (metadata, value))
    };
    (0..count).map(take).collect()
}

/// Packs the entry's messages that lie at or after `start`. Returns how many that were.
pub fn unpack(entry: Position, start: Position, Payload { metadata, data }: Payload, out: &mut Vec<u8>) -> usize {
    let time = Some(metadata.publish_time as i64);
    let mut refuse = |fault: &str, value: Option<&[u8]>| {
        Message { position: entry, time, value, fault: Some(fault.as_bytes()), ..Message::default() }.pack(out);
        1
    };
    if metadata.marker_type.is_some() {
        return 0;
    } else if !metadata.encryption_keys.is_empty() {
        return refuse("it is encrypted", Some(&data));
    } else if metadata.num_chunks_from_msg() > 1 {
        return refuse("it is one chunk of a larger message, and Weir does not join chunks", Some(&data));
    }
    let Some(data) = decompress(&metadata, data) else {
        return refuse("it can't be decompressed, or is larger than 128 MiB", None);
    };
    let members = match metadata.num_messages_in_batch {
        Some(count) => split_batch(&data, count),
        None => {
            let MessageMetadata { properties, partition_key, partition_key_b64_encoded, null_value, .. } = metadata;
            let single = SingleMessageMetadata {
                properties,
                partition_key,
                partition_key_b64_encoded,
                null_value,
                ..Default::default()
            };
            Some(vec![(single, &data[..])])
        }
    };
    let Some(members) = members else { return refuse("its batch is malformed", Some(&data)) };
    let mut count = 0;
    let mut headers = Vec::new();
    for ((single, value), index) in members.into_iter().zip(0..) {
        let position = Position { index, ..entry };
        if position < start || single.compacted_out() {
            continue;
        }
        headers.clear();
        single
            .properties
            .iter()
            .for_each(|pair| Headers::pack(pair.key.as_bytes(), Some(pair.value.as_bytes()), &mut headers));
        let binary = single
            .partition_key
            .as_ref()
            .filter(|_| single.partition_key_b64_encoded())
            .and_then(|key| BASE64_STANDARD.decode(key).ok());
        let key = binary.as_deref().or(single.partition_key.as_deref().map(str::as_bytes));
        let value = if !single.null_value() { Some(value) } else { None };
        Message { position, time, key, value, headers: Headers(&headers), ..Message::default() }.pack(out);
        count += 1;
    }
    count
}

/// What precedes a message in a batch. None if a header is not text.
pub fn describe(message: &Message) -> Option<SingleMessageMetadata> {
    let text = |bytes: &[u8]| str::from_utf8(bytes).ok().map(str::to_owned);
    let properties = message.headers.map(|(name, value)| Some(KeyValue { key: text(name)?, value: text(value?)? }));
    Some(SingleMessageMetadata {
        properties: properties.collect::<Option<_>>()?,
        partition_key: message.key.map(|key| text(key).unwrap_or_else(|| BASE64_STANDARD.encode(key))),
        partition_key_b64_encoded: message.key.map(|key| str::from_utf8(key).is_err()),
        payload_size: message.value.map_or(0, <[u8]>::len) as i32,
        null_value: message.value.is_none().then_some(true),
        event_time: message.time.map(|time| time as u64),
        ..Default::default()
    })
}

/// The partition that Java's client gives a key by default.
pub fn partition_of(key: &str, partitions: u32) -> u32 {
    (key.encode_utf16().fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())) & 0x7fff_ffff)
        % partitions
}
