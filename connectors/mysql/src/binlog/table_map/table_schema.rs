//! A table's definition, from a table map that has the server's full metadata.

use weir_sdk::TableName;

use super::{Layout, MappedColumn, TableMap};
use crate::catalog::{Index, TableSchema};
use crate::column::Column;
use crate::ddl::Collations;

const BINARY_COLLATION: u16 = 63;

impl TableMap {
    /// None if the map lacks a name, sign, character set or label.
    pub fn table_schema(&self, name: &TableName, collations: &Collations) -> Option<TableSchema> {
        let columns = self.columns.iter().map(|column| column.column(collations)).collect::<Option<Vec<_>>>()?;
        let parts = self
            .key
            .iter()
            .map(|index| Some((columns.get(*index)?.name.clone(), false)))
            .collect::<Option<Vec<_>>>()?;
        let key = Index { name: "PRIMARY".into(), unique: true, ordered: true, parts, definition: None };
        let indexes = Vec::from_iter(Some(key).filter(|key| !key.parts.is_empty()));
        Some(TableSchema {
            name: name.clone(),
            is_whole: true,
            column_count: columns.len(),
            columns,
            indexes,
            ..TableSchema::default()
        })
    }
}

impl MappedColumn {
    fn column(&self, collations: &Collations) -> Option<Column> {
        let collation = self.collation.filter(|id| *id != BINARY_COLLATION).map(|id| collations.with_id(id));
        let collation = match collation {
            Some(known) => Some(known?),
            None => None,
        };
        let with_digits =
            |name: &str, digits: u8| if digits == 0 { name.to_owned() } else { format!("{name}({digits})") };
        let string = |prefix: &str, bytes: u16| match collation {
            Some(collation) => Some(format!("{prefix}char({})", usize::from(bytes) / collation.most_bytes.max(1))),
            None => self.collation.map(|_| format!("{prefix}binary({bytes})")),
        };
        let labelled = |name: &str| {
            let is_utf8 = collation?.charset.starts_with("utf8");
            let quoted = |label: &Vec<u8>| {
                let text =
                    str::from_utf8(label).ok().filter(|text| is_utf8 || (text.is_ascii() && !text.contains('\0')))?;
                Some(format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''")))
            };
            Some(format!("{name}({})", self.labels.as_ref()?.iter().map(quoted).collect::<Option<Vec<_>>>()?.join(",")))
        };
        let column_type = match self.layout {
            Layout::Integer(bytes) => {
                let size = ["tiny", "small", "medium", ""].get(usize::from(bytes) - 1).unwrap_or(&"big");
                format!("{size}int{}", if self.unsigned? { " unsigned" } else { "" })
            }
            Layout::Year => "year".into(),
            Layout::Bit(bits) => format!("bit({bits})"),
            Layout::Float => "float".into(),
            Layout::Double => "double".into(),
            Layout::Decimal(precision, scale) => format!("decimal({precision},{scale})"),
            Layout::Date => "date".into(),
            Layout::DateTime(digits) => with_digits("datetime", digits),
            Layout::Timestamp(digits) => with_digits("timestamp", digits),
            Layout::Time(digits) => with_digits("time", digits),
            Layout::Fixed(bytes) => string("", bytes)?,
            Layout::Variable(bytes) => string("var", bytes)?,
            Layout::Blob(bytes) => {
                let size = ["tiny", "", "medium", "long"].get(usize::from(bytes).checked_sub(1)?)?;
                format!("{size}{}", if self.collation? == BINARY_COLLATION { "blob" } else { "text" })
            }
            Layout::Json(_) => "json".into(),
            Layout::Geometry(_) => "geometry".into(),
            Layout::Enum(_) => labelled("enum")?,
            Layout::Set(_) => labelled("set")?,
        };
        let collation = collation.map(|collation| collation.name.clone());
        Some(Column { name: self.name.clone()?, column_type, collation, nullable: self.nullable, ..Column::default() })
    }
}
