//! A column as MySQL describes it.

mod width;

use arrow_schema::Field;
use serde::{Deserialize, Serialize};
pub use weir_formats::mysql_type::Kind;
use weir_sdk::{ColumnMetadata, Error, Result};

use crate::SYSTEM;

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
        let digits = column.decimals.min(6);
        let scale = u32::from(column.decimals.min(30));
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
