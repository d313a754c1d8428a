//! MySQL's binary JSON, printed exactly as the server prints it.

use std::borrow::Cow;

use weir_sdk::Result;
use weir_sdk::cell::{Cell, Clock};
use weir_sdk::text::write_json_string;

use super::value::{clock, date_time, write_decimal};
use super::{Bytes, malformed};

/// The server's own limit.
const MOST_LEVELS: usize = 100;
const NULL: Node = Node::Stored(4, &[0]);

/// A value, which is opened only as far as it is printed or changed.
enum Node<'a> {
    /// Its type, and the bytes from its start on.
    Stored(u8, &'a [u8]),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
    Array(Vec<Node<'a>>),
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| malformed())
}

/// Bytes after a length of seven bits to the byte.
fn counted<'a>(bytes: &mut Bytes<'a>) -> Result<&'a [u8]> {
    let mut length = 0_u64;
    for shift in (0..35).step_by(7) {
        let byte = bytes.byte()?;
        length |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return bytes.take(usize::try_from(length).map_err(|_| malformed())?);
        }
    }
    Err(malformed())
}

impl<'a> Node<'a> {
    /// A column that got no value in a lax mode has no bytes.
    fn of(document: &'a [u8]) -> Self {
        document.split_first().map_or(NULL, |(kind, rest)| Self::Stored(*kind, rest))
    }

    /// Opens one level of an object or array.
    fn open(&mut self) -> Result<()> {
        let Self::Stored(kind @ 0..=3, data) = *self else { return Ok(()) };
        let width = if kind % 2 == 0 { 2 } else { 4 };
        let mut entries = Bytes(data);
        let count = entries.little(width)?;
        entries.take(width)?;
        // What an entry points to lies after the entries, so no value can contain itself.
        let from = |offset: u64| data.get(offset as usize..).filter(|_| offset > count).ok_or_else(malformed);
        let mut keys = Vec::new();
        for _ in 0..if kind < 2 { count } else { 0 } {
            let offset = entries.little(width)?;
            let length = entries.little(2)?;
            keys.push(Cow::from(utf8(Bytes(from(offset)?).take(length as usize)?)?));
        }
        let mut values = Vec::new();
        for _ in 0..count {
            let kind = entries.byte()?;
            let field = entries.take(width)?;
            let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
            values.push(Self::Stored(kind, if is_inline { field } else { from(Bytes(field).little(width)?)? }));
        }
        *self = if kind < 2 { Self::Object(keys.into_iter().zip(values).collect()) } else { Self::Array(values) };
        Ok(())
    }

    fn write(mut self, levels: usize, out: &mut Vec<u8>) -> Result<()> {
        self.open()?;
        let (brackets, members): (_, Vec<_>) = match self {
            Self::Stored(kind, data) => return write_scalar(kind, Bytes(data), out),
            Self::Object(members) => (b"{}", members.into_iter().map(|(key, value)| (Some(key), value)).collect()),
            Self::Array(items) => (b"[]", items.into_iter().map(|item| (None, item)).collect()),
        };
        out.push(brackets[0]);
        for (index, (key, value)) in members.into_iter().enumerate() {
            out.extend_from_slice(if index > 0 { b", " } else { b"" });
            if let Some(key) = key {
                write_json_string(&key, out);
                out.extend_from_slice(b": ");
            }
            value.write(levels.checked_sub(1).ok_or_else(malformed)?, out)?;
        }
        out.push(brackets[1]);
        Ok(())
    }

    /// `path` follows the `$`. Without `value` it removes; with `inserts` it adds, and else it replaces.
    fn change(&mut self, mut path: &str, value: Option<Node<'a>>, inserts: bool) -> Result<()> {
        let mut node = self;
        loop {
            node.open()?;
            let (step, rest) = step(path)?;
            path = rest;
            node = match (node, step, path.is_empty()) {
                (Self::Object(members), Step::Key(key), is_last) => {
                    let place = members.binary_search_by(|(own, _)| (own.len(), own.as_ref()).cmp(&(key.len(), &key)));
                    match (place, is_last) {
                        (Ok(index), false) => &mut members[index].1,
                        (Err(_), false) => return Err(malformed()),
                        (_, true) => {
                            members.splice(
                                place.map_or_else(|gap| gap..gap, |index| index..index + 1),
                                value.map(|value| (key.into(), value)),
                            );
                            return Ok(());
                        }
                    }
                }
                (Self::Array(items), Step::Index(index), false) => items.get_mut(index).ok_or_else(malformed)?,
                (Self::Array(items), Step::Index(index), true) if inserts || index < items.len() => {
                    let index = index.min(items.len());
                    items.splice(index..index + usize::from(!inserts), value);
                    return Ok(());
                }
                _ => return Err(malformed()),
            };
        }
    }
}

enum Step {
    Key(String),
    Index(usize),
}

fn step(path: &str) -> Result<(Step, &str)> {
    if let Some((index, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) {
        return Ok((Step::Index(index.parse().map_err(|_| malformed())?), rest));
    }
    let path = path.strip_prefix('.').ok_or_else(malformed)?;
    if !path.starts_with('"') {
        let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        return Ok((Step::Key(key.to_owned()), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(path).into_iter();
    let key = strings.next().and_then(Result::ok).ok_or_else(malformed)?;
    Ok((Step::Key(key), &path[strings.byte_offset()..]))
}

fn write_scalar(kind: u8, mut data: Bytes, out: &mut Vec<u8>) -> Result<()> {
    match kind {
        4 => out
            .extend_from_slice([&b"null"[..], b"true", b"false"].get(usize::from(data.byte()?)).ok_or_else(malformed)?),
        5 => Cell::Int((data.little(2)? as i16).into()).write_text(out),
        7 => Cell::Int((data.little(4)? as i32).into()).write_text(out),
        9 => Cell::Int(data.little(8)? as i64).write_text(out),
        6 | 8 | 10 => Cell::UInt(data.little(1 << (kind / 2 - 2))?).write_text(out),
        11 => write_double(f64::from_bits(data.little(8)?), out),
        12 => write_json_string(utf8(counted(&mut data)?)?, out),
        15 => write_opaque(data.byte()?, Bytes(counted(&mut data)?), out)?,
        _ => return Err(malformed()),
    }
    Ok(())
}

fn write_double(number: f64, out: &mut Vec<u8>) {
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let count = digits.bytes().filter(u8::is_ascii_digit).count() as i32;
    let point = exponent.parse().unwrap_or(0) + 1;
    let text = if point >= -14 && (point <= 15 || count > point) { format!("{number}") } else { scientific };
    out.extend_from_slice(text.as_bytes());
    out.extend_from_slice(if text.contains(['.', 'e']) { b"" } else { b".0" });
}

/// A value of one of MySQL's own types.
fn write_opaque(column_type: u8, mut data: Bytes, out: &mut Vec<u8>) -> Result<()> {
    if column_type == 246 {
        let precision = data.byte()?;
        let scale = data.byte()?;
        return write_decimal(data.0, precision, scale, out);
    }
    let text = if matches!(column_type, 7 | 10..=12) {
        let signed = data.little(8)? as i64;
        let packed = signed.unsigned_abs() >> 24;
        let fraction = (signed.unsigned_abs() & 0xff_ffff) as i64;
        let (date, micros) = date_time(packed);
        match column_type {
            10 => Cell::Date(date),
            11 => Cell::Time(Clock {
                negative: signed < 0,
                digits: 6,
                ..Clock::of_micros(clock(packed & 0x3f_ffff) + fraction)
            }),
            _ => Cell::DateTime(date, Clock { digits: 6, ..Clock::of_micros(micros + fraction) }),
        }
        .to_text()
    } else {
        let lines: Vec<_> = data.0.chunks(57).map(|line| Cell::Bytes(line).to_text()).collect();
        format!("base64:type{column_type}:{}", lines.join("\n"))
    };
    write_json_string(&text, out);
    Ok(())
}

pub fn write(document: &[u8], out: &mut Vec<u8>) -> Result<()> {
    Node::of(document).write(MOST_LEVELS, out)
}

/// Prints a document as a partial update leaves it.
pub fn apply_differences(before: &[u8], differences: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut document = Node::of(before);
    let mut bytes = Bytes(differences);
    while let Ok(operation) = bytes.byte() {
        let path = utf8(bytes.packed_counted()?)?.strip_prefix('$').ok_or_else(malformed)?;
        match ((operation != 2).then(|| bytes.packed_counted()).transpose()?.map(Node::of), path) {
            (Some(value), "") => document = value,
            (value, path) => document.change(path, value, operation == 1)?,
        }
    }
    document.write(MOST_LEVELS, out)
}
