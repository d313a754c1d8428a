//! Whether one column's type has room for every value of another's.

use super::{Column, Kind};
use crate::ddl::SIZES;

impl Column {
    pub fn summary(&self) -> String {
        let collation = self.collation.as_ref().map(|collation| format!(" {collation}")).unwrap_or_default();
        format!("{}{collation}{}", self.column_type, if self.nullable { "" } else { " NOT NULL" })
    }

    /// The bits of an integer, and else the most characters or bytes.
    fn capacity(&self) -> usize {
        let (name, arguments) =
            self.column_type.split_once('(').unwrap_or((self.column_type.split(' ').next().unwrap_or_default(), ""));
        let bits = ["tinyint", "smallint", "mediumint", "int", "", "", "", "bigint"]
            .iter()
            .position(|own| *own == name)
            .map(|index| 8 * (index + 1));
        let size = || {
            SIZES
                .iter()
                .find(|(size, _)| [format!("{size}text"), format!("{size}blob")].iter().any(|own| own == name))
                .map(|(_, bytes)| *bytes)
        };
        bits.or_else(size).or_else(|| arguments.split([',', ')']).next()?.parse().ok()).unwrap_or(0)
    }

    pub fn holds_all_of(&self, old: &Self) -> bool {
        let (Ok(kind), Ok(old_kind)) = (self.kind(), old.kind()) else { return false };
        let room = self.capacity();
        let needed = old.capacity();
        let is_wide_enough = match (&kind, &old_kind) {
            (Kind::Integer { unsigned, .. }, Kind::Integer { unsigned: was_unsigned, .. }) => {
                match (unsigned, was_unsigned) {
                    (true, false) => false,
                    (false, true) => room > needed,
                    _ => room >= needed,
                }
            }
            (Kind::Decimal(precision, scale), Kind::Decimal(old_precision, old_scale)) => {
                scale >= old_scale && precision - scale >= old_precision - old_scale
            }
            (Kind::DateTime(digits), Kind::DateTime(old))
            | (Kind::Timestamp(digits), Kind::Timestamp(old))
            | (Kind::Time(digits), Kind::Time(old)) => digits >= old,
            (Kind::Enum(labels), Kind::Enum(old)) => old.iter().all(|label| labels.contains(label)),
            (Kind::Set(labels), Kind::Set(old)) => labels.starts_with(old),
            // A TEXT type counts bytes, where VARCHAR counts characters.
            (Kind::Text, Kind::Text | Kind::Char)
                if self.column_type.ends_with("text") && !old.column_type.ends_with("text") =>
            {
                room / 4 >= needed
            }
            (Kind::Text, Kind::Text | Kind::Char)
            | (Kind::Char, Kind::Char)
            | (Kind::Bytes, Kind::Bytes | Kind::FixedBytes(_))
            | (Kind::Bit, Kind::Bit) => room >= needed,
            (Kind::Double(None), Kind::Float(None)) => true,
            _ => self.column_type == old.column_type,
        };
        let has_characters = self.charset() == old.charset() || self.charset() == Some("utf8mb4");
        is_wide_enough && has_characters && (self.nullable || !old.nullable)
    }

    /// Whether an ALTER from the old type to this one can change a value. In a strict mode it fails instead,
    /// where the type only has less room.
    pub fn may_change_values_of(&self, old: &Self, is_strict: bool) -> bool {
        let is_exact = self.column_type == old.column_type
            || matches!(self.kind(), Ok(Kind::Integer { .. } | Kind::Text | Kind::Bytes | Kind::Enum(_)));
        let is_of_one_kind = self
            .kind()
            .ok()
            .zip(old.kind().ok())
            .is_some_and(|(new, old)| std::mem::discriminant(&new) == std::mem::discriminant(&old));
        !(self.holds_all_of(old) || (is_strict && is_exact && is_of_one_kind && !self.auto_increment))
    }
}
