//! The event that says how a table's rows are laid out.

mod table_schema;

use weir_sdk::{Error, Result, TableName};

use super::{Bytes, has_bit, malformed, text};
use crate::column::Kind;

/// How a value is stored in a row's image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Integer(u8),
    Year,
    /// With its number of bits.
    Bit(u8),
    Float,
    Double,
    Decimal(u8, u8),
    Date,
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    /// `CHAR` or `BINARY` of at most this many bytes.
    Fixed(u16),
    Variable(u16),
    /// These five have the bytes of their length, or of their number.
    Blob(u8),
    Json(u8),
    Geometry(u8),
    Enum(u8),
    Set(u8),
}

#[derive(Debug, Clone, PartialEq)]
pub struct MappedColumn {
    pub layout: Layout,
    pub nullable: bool,
    /// The rest is there only if the server logs it.
    pub unsigned: Option<bool>,
    pub collation: Option<u16>,
    pub name: Option<String>,
    pub labels: Option<Vec<Vec<u8>>>,
}

pub struct TableMap {
    pub columns: Vec<MappedColumn>,
    /// The primary key's columns, if the server logs them.
    pub key: Vec<usize>,
}

/// The table's id and name, and the rest for [`TableMap::read`].
pub fn identify(body: &[u8]) -> Result<(u64, TableName, &[u8])> {
    let mut bytes = Bytes(body);
    let id = bytes.little(6)?;
    bytes.take(2)?;
    let mut name = || bytes.counted(1).and_then(|name| bytes.byte().map(|_| text(name)));
    Ok((id, TableName::new(name()?, name()?), bytes.0))
}

fn layout(code: u8, details: &mut Bytes) -> Result<Layout> {
    let mut up_to =
        |most: u8| details.byte().and_then(|number| if number <= most { Ok(number) } else { Err(malformed()) });
    Ok(match code {
        1 => Layout::Integer(1),
        2 => Layout::Integer(2),
        9 => Layout::Integer(3),
        3 => Layout::Integer(4),
        8 => Layout::Integer(8),
        4 => up_to(4).map(|_| Layout::Float)?,
        5 => up_to(8).map(|_| Layout::Double)?,
        10 | 14 => Layout::Date,
        13 => Layout::Year,
        15 => Layout::Variable(details.little(2)? as u16),
        16 => Layout::Bit(up_to(7)? + 8 * up_to(8)?),
        17 => Layout::Timestamp(up_to(6)?),
        18 => Layout::DateTime(up_to(6)?),
        19 => Layout::Time(up_to(6)?),
        242 | 255 => Layout::Geometry(up_to(4)?),
        245 => Layout::Json(up_to(4)?),
        246 => up_to(65).and_then(|precision| Ok(Layout::Decimal(precision, up_to(precision)?)))?,
        252 => Layout::Blob(up_to(4)?),
        254 => match (details.byte()?, details.byte()?) {
            (247, bytes @ 1..=2) => Layout::Enum(bytes),
            (248, bytes @ 1..=8) => Layout::Set(bytes),
            // Two bits of the length hide, inverted, in the type.
            (kind, low) => Layout::Fixed(u16::from(!kind & 0x30) << 4 | u16::from(low)),
        },
        7 | 11 | 12 => {
            return Err(Error::data(
                "a time column has the format of MySQL 5.5: rebuild the table with ALTER TABLE ... FORCE",
            ));
        }
        other => return Err(Error::data(format!("a column has the type {other}, which Weir can't read from the log"))),
    })
}

impl TableMap {
    pub fn read(rest: &[u8], is_mariadb: bool) -> Result<Self> {
        let mut bytes = Bytes(rest);
        let codes = bytes.packed_counted()?;
        let mut details = Bytes(bytes.packed_counted()?);
        let nullable = bytes.take(codes.len().div_ceil(8))?;
        let mut map = Self { columns: Vec::new(), key: Vec::new() };
        for (index, code) in codes.iter().enumerate() {
            let layout = layout(*code, &mut details)?;
            let nullable = has_bit(nullable, index);
            map.columns.push(MappedColumn {
                layout,
                nullable,
                unsigned: None,
                collation: None,
                name: None,
                labels: None,
            });
        }
        while let Ok(field) = bytes.byte() {
            map.add_field(field, Bytes(bytes.packed_counted()?), codes, is_mariadb)?;
        }
        Ok(map)
    }

    /// Each optional field lists only the columns of some types.
    fn add_field(&mut self, field: u8, mut value: Bytes, codes: &[u8], is_mariadb: bool) -> Result<()> {
        use Layout::*;
        let is_listed = |layout: Layout, code: u8| match field {
            1 => matches!(layout, Integer(_) | Float | Double | Decimal(..) | Year),
            2 | 3 => matches!(layout, Fixed(_) | Variable(_) | Blob(_)) || code == 242 || (is_mariadb && code == 255),
            5 => matches!(layout, Set(_)),
            6 => matches!(layout, Enum(_)),
            10 | 11 => matches!(layout, Enum(_) | Set(_)),
            _ => field == 4,
        };
        let listed = self.columns.iter_mut().zip(codes).filter(|(column, code)| is_listed(column.layout, **code));
        let mut listed: Vec<_> = listed.map(|(column, _)| column).collect();
        let usual = matches!(field, 2 | 10).then(|| value.packed()).transpose()?;
        for (index, column) in listed.iter_mut().enumerate() {
            match field {
                1 => column.unsigned = Some(value.0.get(index / 8).ok_or_else(malformed)? << (index % 8) >= 0x80),
                3 | 11 => column.collation = Some(value.packed()? as u16),
                4 => column.name = Some(text(value.packed_counted()?)),
                5 | 6 => {
                    column.labels = Some(
                        (0..value.packed()?).map(|_| value.packed_counted().map(Vec::from)).collect::<Result<_>>()?,
                    )
                }
                _ => column.collation = usual.map(|collation| collation as u16),
            }
        }
        while matches!(field, 2 | 8 | 9 | 10) && !value.0.is_empty() {
            let index = value.packed()?;
            let second = if field == 8 { 0 } else { value.packed()? };
            match field {
                8 | 9 => self.key.push(index),
                _ => listed.get_mut(index).ok_or_else(malformed)?.collation = Some(second as u16),
            }
        }
        Ok(())
    }
}

impl MappedColumn {
    /// Whether values of this layout can be of the tracked type.
    pub fn suits(&self, kind: &Kind, column_type: &str) -> bool {
        match (self.layout, kind) {
            (Layout::Integer(own), Kind::Integer { bytes, unsigned }) => {
                own == if column_type.starts_with("mediumint") { 3 } else { *bytes }
                    && self.unsigned.is_none_or(|own| own == *unsigned)
            }
            (Layout::Decimal(precision, scale), Kind::Decimal(p, s)) => (precision, scale) == (*p, *s),
            (Layout::DateTime(own), Kind::DateTime(digits))
            | (Layout::Timestamp(own), Kind::Timestamp(digits))
            | (Layout::Time(own), Kind::Time(digits)) => own == *digits,
            (Layout::Fixed(own), Kind::FixedBytes(width)) => usize::from(own) == *width,
            (Layout::Enum(_), Kind::Enum(labels)) | (Layout::Set(_), Kind::Set(labels)) => {
                self.labels.as_ref().is_none_or(|own| own.len() == labels.len())
            }
            (Layout::Variable(_) | Layout::Blob(_), Kind::Text | Kind::Bytes) => {
                self.collation.is_none_or(|id| (id == 63) == (*kind == Kind::Bytes))
            }
            (Layout::Fixed(own), Kind::Text) => super::address::width(column_type) == Some(own.into()),
            (Layout::Year, Kind::Year)
            | (Layout::Bit(_), Kind::Bit)
            | (Layout::Float, Kind::Float(_))
            | (Layout::Double, Kind::Double(_))
            | (Layout::Date, Kind::Date)
            | (Layout::Fixed(_), Kind::Char)
            | (Layout::Json(_), Kind::Json)
            | (Layout::Geometry(_), Kind::Geometry) => true,
            _ => false,
        }
    }
}
