//! Avro's container files, in which both formats keep metadata.

use std::io::{Read, Write};
use std::ops::Index;
use std::rc::Rc;

use weir_formats::avro::{Type, read_bytes, read_long, write_bytes, write_long};
use weir_sdk::{Error, Result};

pub const MAGIC: &[u8] = b"Obj\x01";
const LARGEST_BLOCK: usize = 128 << 20;
/// It only has to be unlikely in compressed data.
const SYNC: &[u8; 16] = b"\x9dweir\x1c\xe3lake\x07\xb2\x5a\xf1\x38";

/// A value as it is encoded, without its logical type.
#[derive(Debug, Clone)]
pub enum Datum {
    Null,
    Long(i64),
    Real(f64),
    /// Text too.
    Bytes(Vec<u8>),
    /// A map has keys and values in turn.
    List(Vec<Datum>),
    Record(Rc<[(String, Type)]>, Vec<Datum>),
}

/// A missing field is null.
impl Index<&str> for Datum {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        let Self::Record(fields, values) = self else { return &Self::Null };
        fields.iter().position(|(own, _)| own == name).map_or(&Self::Null, |index| &values[index])
    }
}

impl Datum {
    /// None if the bytes do not fit the type.
    pub fn read(kind: &Type, bytes: &mut &[u8]) -> Option<Self> {
        Some(match kind {
            Type::Null => Self::Null,
            Type::Boolean => Self::Long((*bytes.split_off_first()?).into()),
            Type::Int | Type::Long | Type::Date | Type::Time(..) | Type::Timestamp(..) | Type::Enum(_) => {
                Self::Long(read_long(bytes)?)
            }
            Type::Float => Self::Real(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).into()),
            Type::Double => Self::Real(f64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
            Type::Bytes(Some(size)) | Type::Decimal(_, _, Some(size)) => Self::Bytes(bytes.split_off(..*size)?.into()),
            Type::Text(_) | Type::Bytes(None) | Type::Decimal(..) => Self::Bytes(read_bytes(bytes)?.into()),
            Type::Union(branches) => Self::read(branches.get(usize::try_from(read_long(bytes)?).ok()?)?, bytes)?,
            Type::Record(fields) => Self::Record(
                fields.clone(),
                fields.iter().map(|(_, kind)| Self::read(kind, bytes)).collect::<Option<_>>()?,
            ),
            Type::Array(item) | Type::Map(item) => {
                let mut items = Vec::new();
                while let Some(count) = Some(read_long(bytes)?).filter(|count| *count != 0) {
                    // A negative count is followed by the block's size.
                    if count < 0 {
                        read_long(bytes)?;
                    }
                    for _ in 0..Some(count.unsigned_abs()).filter(|count| *count <= bytes.len() as u64)? {
                        if let Type::Map(_) = kind {
                            items.push(Self::Bytes(read_bytes(bytes)?.into()));
                        }
                        items.push(Self::read(item, bytes)?);
                    }
                }
                Self::List(items)
            }
        })
    }

    pub fn long(&self) -> Option<i64> {
        if let Self::Long(value) = self { Some(*value) } else { None }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// A list's items, or a record's values.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) | Self::Record(_, items) = self { items } else { &[] }
    }

    /// A map's.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.items().chunks_exact(2).filter_map(|pair| Some((pair[0].text()?, &pair[1])))
    }
}

fn unpack(codec: &str, block: &[u8]) -> Option<Vec<u8>> {
    let whole = |reader: &mut dyn Read| {
        let mut bytes = Vec::new();
        reader.take(LARGEST_BLOCK as u64).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    match codec {
        "null" => Some(block.into()),
        "deflate" => whole(&mut flate2::read::DeflateDecoder::new(block)),
        "zstandard" => whole(&mut zstd::Decoder::new(block).ok()?),
        "snappy" => {
            let packed = &block[..block.len().checked_sub(4)?];
            snap::raw::decompress_len(packed).ok().filter(|length| *length <= LARGEST_BLOCK)?;
            snap::raw::Decoder::new().decompress_vec(packed).ok()
        }
        _ => None,
    }
}

/// Calls `take` with each record. It returns None if the record is not what it expects.
pub fn read(path: &str, mut bytes: &[u8], mut take: impl FnMut(Datum) -> Option<()>) -> Result<()> {
    let mut all = || {
        bytes.split_off(..MAGIC.len()).filter(|magic| *magic == MAGIC)?;
        let header = Datum::read(&Type::Map(Type::Bytes(None).into()), &mut bytes)?;
        let setting = |name: &str| header.entries().find(|(key, _)| *key == name)?.1.text();
        let kind = Type::parse(&serde_json::from_str(setting("avro.schema")?).ok()?).ok()?;
        let sync = bytes.split_off(..SYNC.len())?;
        while !bytes.is_empty() {
            let count = read_long(&mut bytes)?;
            let block = unpack(setting("avro.codec").unwrap_or("null"), read_bytes(&mut bytes)?)?;
            bytes.split_off(..sync.len()).filter(|end| *end == sync && (0..=block.len() as i64).contains(&count))?;
            let mut rest = &block[..];
            (0..count).try_for_each(|_| take(Datum::read(&kind, &mut rest)?))?;
            if !rest.is_empty() {
                return None;
            }
        }
        Some(())
    };
    all().ok_or_else(|| Error::data(format!("{path} is damaged, or is not the Avro file that was expected")))
}

/// `records` are `count` encoded ones.
pub fn write(schema: &serde_json::Value, header: &[(&str, String)], count: usize, records: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = MAGIC.to_vec();
    let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".into())];
    write_long((own.len() + header.len()) as i64, &mut bytes);
    for (key, value) in own.iter().chain(header) {
        write_bytes(key.as_bytes(), &mut bytes);
        write_bytes(value.as_bytes(), &mut bytes);
    }
    bytes.push(0);
    bytes.extend(SYNC);
    if count > 0 {
        let mut block = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        block.write_all(records)?;
        write_long(count as i64, &mut bytes);
        write_bytes(&block.finish()?, &mut bytes);
        bytes.extend(SYNC);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_cut_inside_a_block_is_refused() {
        let file = write(&"long".into(), &[], 2, &[2, 3]).unwrap();
        let values = |bytes: &[u8]| {
            let mut values = Vec::new();
            read("f", bytes, |datum| datum.long().map(|value| values.push(value))).map(|()| values)
        };
        assert_eq!(values(&file).unwrap(), [1, -2]);
        assert!((0..file.len()).all(|length| values(&file[..length]).unwrap_or_default().is_empty()));
    }
}
