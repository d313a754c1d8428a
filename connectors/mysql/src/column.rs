//! MySQL's column types, and the Arrow type that holds each without loss.

mod width;

use arrow_schema::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};
use weir_sdk::table::decimal_type;
use weir_sdk::{ColumnMetadata, Error, Result};

use crate::SYSTEM;
use crate::ddl::unquote;

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    Year,
    Bit,
    /// With the digits and scale of `FLOAT(M,D)`, to which it rounds.
    Float(Option<(u8, u8)>),
    Double(Option<(u8, u8)>),
    Decimal(u8, u8),
    Date,
    /// With the digits of a second.
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    /// `CHAR`, which drops trailing spaces.
    Char,
    Text,
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    /// `BINARY`, which pads to its width.
    FixedBytes(usize),
    Bytes,
    /// Also vectors: bytes that have no order.
    Geometry,
}

impl Kind {
    /// Reads a type as `SHOW COLUMNS` spells it.
    pub fn parse(column_type: &str) -> Option<Self> {
        let name = column_type.split(['(', ' ']).next()?;
        let arguments = column_type[name.len()..]
            .strip_prefix('(')
            .and_then(|rest| rest.rsplit_once(')'))
            .map_or("", |(inside, _)| inside);
        let numbers: Vec<u8> = arguments.split(',').map_while(|number| number.parse().ok()).collect();
        let (first, pair) = (numbers.first().copied(), numbers.first().copied().zip(numbers.get(1).copied()));
        let integer = |bytes| Self::Integer { bytes, unsigned: column_type.contains("unsigned") };
        Some(match name {
            "tinyint" => integer(1),
            "smallint" => integer(2),
            "mediumint" | "int" => integer(4),
            "bigint" => integer(8),
            "year" => Self::Year,
            "bit" => Self::Bit,
            "float" => Self::Float(pair),
            "double" => Self::Double(pair),
            "decimal" => pair
                .filter(|(precision, scale)| scale <= precision && *precision <= 76)
                .map(|(p, s)| Self::Decimal(p, s))?,
            "date" => Self::Date,
            "datetime" => Self::DateTime(first.unwrap_or(0).min(6)),
            "timestamp" => Self::Timestamp(first.unwrap_or(0).min(6)),
            "time" => Self::Time(first.unwrap_or(0).min(6)),
            "char" => Self::Char,
            "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "uuid" | "inet4" | "inet6" => Self::Text,
            "enum" => Self::Enum(labels(arguments)?),
            "set" => Self::Set(labels(arguments)?),
            "json" => Self::Json,
            "binary" => Self::FixedBytes(first?.into()),
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Self::Bytes,
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geomcollection" | "geometrycollection" | "vector" => Self::Geometry,
            _ => return None,
        })
    }

    pub fn data_type(&self) -> DataType {
        match *self {
            Self::Integer { bytes: 1, unsigned: false } => DataType::Int8,
            Self::Integer { bytes: 1, unsigned: true } => DataType::UInt8,
            Self::Integer { bytes: 2, unsigned: false } | Self::Year => DataType::Int16,
            Self::Integer { bytes: 2, unsigned: true } => DataType::UInt16,
            Self::Integer { bytes: 4, unsigned: false } => DataType::Int32,
            Self::Integer { bytes: 4, unsigned: true } => DataType::UInt32,
            Self::Integer { unsigned: false, .. } => DataType::Int64,
            Self::Integer { unsigned: true, .. } | Self::Bit => DataType::UInt64,
            Self::Float(_) => DataType::Float32,
            Self::Double(_) => DataType::Float64,
            Self::Decimal(precision, scale) => decimal_type(precision, scale as i8),
            Self::Date => DataType::Date32,
            Self::DateTime(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamp(_) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Time(_) => DataType::Duration(TimeUnit::Microsecond),
            Self::Char | Self::Text | Self::Enum(_) | Self::Set(_) | Self::Json => DataType::Utf8,
            Self::FixedBytes(_) | Self::Bytes | Self::Geometry => DataType::Binary,
        }
    }

    pub fn has_date(&self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_) | Self::Timestamp(_))
    }
}

fn labels(mut list: &str) -> Option<Vec<String>> {
    let mut labels = Vec::new();
    while !list.is_empty() {
        let (label, rest) = unquote(list)?;
        labels.push(label);
        list = rest.strip_prefix(',').unwrap_or(rest);
    }
    Some(labels)
}

/// A column as the server describes it. It rides in the field's metadata.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: String,
    pub collation: Option<String>,
    pub nullable: bool,
    pub has_default: bool,
    pub auto_increment: bool,
    pub generated: bool,
    /// What follows its name in `CREATE TABLE`.
    pub definition: Option<String>,
}

impl Column {
    pub fn kind(&self) -> Result<Kind> {
        let unknown = || {
            Error::config(format!("column {} has the type {}, which Weir does not know", self.name, self.column_type))
        };
        Kind::parse(&self.column_type).ok_or_else(unknown)
    }

    pub fn charset(&self) -> Option<&str> {
        self.collation.as_ref()?.split('_').next()
    }

    /// The server shows a label's emoji and other characters of four bytes as `?`.
    pub fn doubtful_labels(&self) -> Option<Vec<String>> {
        let (Kind::Enum(labels) | Kind::Set(labels)) = self.kind().ok()? else { return None };
        let is_wide = self
            .charset()
            .is_some_and(|charset| ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030"].contains(&charset));
        Some(labels).filter(|labels| is_wide && labels.iter().any(|label| label.contains('?')))
    }

    pub fn has_value_by_default(&self) -> bool {
        self.definition.as_ref().is_some_and(|text| text.contains(" DEFAULT ") && !text.contains(" DEFAULT NULL"))
    }

    pub fn field(&self) -> Result<Field> {
        let kind = self.kind()?;
        let field = Field::new(&self.name, kind.data_type(), self.nullable).with_native(SYSTEM, self);
        Ok(match kind {
            Kind::Json => field.with_json(),
            Kind::DateTime(digits) | Kind::Timestamp(digits) | Kind::Time(digits) => field.with_fraction_digits(digits),
            _ => field,
        })
    }

    /// The field's MySQL description, unless a transform has changed its type since.
    pub fn of(field: &Field) -> Option<Self> {
        field
            .native::<Self>(SYSTEM)
            .filter(|column| column.kind().is_ok_and(|kind| kind.data_type() == *field.data_type()))
    }

    /// A column of a query's result, from the protocol's description.
    pub fn of_result(column: &weir_sdk::mysql::Column) -> Self {
        const UNSIGNED: u16 = 32;
        const BINARY_COLLATION: u16 = 63;
        let unsigned = column.flag_bits & UNSIGNED != 0;
        let integer = |name: &str| format!("{name}{}", if unsigned { " unsigned" } else { "" });
        let (digits, scale) = (column.decimals.min(6), u32::from(column.decimals.min(30)));
        let column_type = match column.type_code {
            1 => integer("tinyint"),
            2 => integer("smallint"),
            3 | 9 => integer("int"),
            8 => integer("bigint"),
            4 => "float".into(),
            5 => "double".into(),
            0 | 246 => {
                let precision = column.length.saturating_sub(u32::from(scale > 0) + u32::from(!unsigned));
                format!("decimal({},{scale})", precision.clamp(scale.max(1), 65))
            }
            7 => format!("timestamp({digits})"),
            10 | 14 => "date".into(),
            11 => format!("time({digits})"),
            12 => format!("datetime({digits})"),
            13 => "year".into(),
            16 => format!("bit({})", column.length.clamp(1, 64)),
            245 => "json".into(),
            255 => "geometry".into(),
            15 | 253 | 254 if column.length <= 1020 => match column.collation {
                BINARY_COLLATION => format!("varbinary({})", column.length.max(1)),
                _ => format!("varchar({})", column.length.div_ceil(4).max(1)),
            },
            6 => "longtext".into(),
            _ if column.collation == BINARY_COLLATION => "longblob".into(),
            _ => "longtext".into(),
        };
        Self { name: column.name.clone(), column_type, nullable: true, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_hold_what_a_type_is_made_of() {
        let labels = ["it's", "a,b)", "c\\d", " unsigned", ""].map(String::from).to_vec();
        assert_eq!(Kind::parse(r"enum('it''s','a,b)','c\\d',' unsigned','')"), Some(Kind::Enum(labels)));
    }
}
