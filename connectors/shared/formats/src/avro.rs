//! Avro's binary encoding, straight from and to columns. The usual library builds a tree for each row,
//! and forgets the logical types that it does not know.

mod read;
mod write;

use std::collections::HashMap;
use std::rc::Rc;

use arrow_schema::{DataType, Field, TimeUnit};
pub use read::{read_bytes, read_long};
use serde_json::Value;
use weir_sdk::nested::{list_of, map_of};
use weir_sdk::table::{MAX_NESTING, decimal_type};
use weir_sdk::{ColumnMetadata, Error, Result};
pub use write::{field_schema, legal_name, legal_names, write_bytes, write_long};

/// A field's attribute, where Avro forbids the column's name.
pub const ORIGINAL_NAME: &str = "originalName";
/// A logical type of Weir's own. Other readers see microseconds.
const DURATION: &str = "duration-micros";

#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Date,
    /// With whether it may be negative, or longer than a day.
    Time(TimeUnit, bool),
    /// With whether it is an instant.
    Timestamp(TimeUnit, bool),
    /// With whether it holds JSON.
    Text(bool),
    /// With its size, if that is fixed.
    Bytes(Option<usize>),
    /// Precision, scale and size.
    Decimal(u8, u8, Option<usize>),
    Enum(Rc<[String]>),
    Array(Rc<Type>),
    Map(Rc<Type>),
    Union(Rc<[Type]>),
    Record(Rc<[(String, Type)]>),
}

#[derive(Default)]
struct Parser {
    /// By the name without its namespace too, where that is the enclosing one.
    named: HashMap<String, Type>,
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str, levels: usize) -> Option<Type> {
        let levels = levels.checked_sub(1)?;
        if let Some(branches) = schema.as_array() {
            return branches
                .iter()
                .map(|branch| self.parse(branch, namespace, levels))
                .collect::<Option<_>>()
                .map(Type::Union);
        }
        let Some(kind) = schema.as_str().or(schema["type"].as_str()) else {
            return self.parse(schema.get("type")?, namespace, levels);
        };
        let own_name = schema["name"].as_str().unwrap_or_default();
        let (namespace, name) =
            own_name.rsplit_once('.').unwrap_or((schema["namespace"].as_str().unwrap_or(namespace), own_name));
        let size = if kind == "fixed" { schema["size"].as_u64().map(|size| size as usize) } else { None };
        let digits = |name: &str| schema[name].as_u64().filter(|digits| *digits <= 76).map(|digits| digits as u8);
        let parsed = match (kind, schema["logicalType"].as_str().unwrap_or_default()) {
            ("null", _) => Type::Null,
            ("boolean", _) => Type::Boolean,
            ("int", "date") => Type::Date,
            ("int", "time-millis") => Type::Time(TimeUnit::Millisecond, false),
            ("int", _) => Type::Int,
            ("long", "time-micros") => Type::Time(TimeUnit::Microsecond, false),
            ("long", DURATION) => Type::Time(TimeUnit::Microsecond, true),
            ("long", logical) => match logical.trim_start_matches("local-") {
                "timestamp-millis" => Type::Timestamp(TimeUnit::Millisecond, !logical.starts_with("local-")),
                "timestamp-micros" => Type::Timestamp(TimeUnit::Microsecond, !logical.starts_with("local-")),
                "timestamp-nanos" => Type::Timestamp(TimeUnit::Nanosecond, !logical.starts_with("local-")),
                _ => Type::Long,
            },
            ("float", _) => Type::Float,
            ("double", _) => Type::Double,
            ("string", logical) => Type::Text(logical == "json"),
            ("fixed", _) if size.is_none() => return None,
            ("bytes" | "fixed", "decimal") => {
                let precision = digits("precision")?;
                let scale = schema.get("scale").map_or(Some(0), |_| digits("scale"))?;
                (precision >= scale.max(1)).then_some(Type::Decimal(precision, scale, size))?
            }
            ("bytes" | "fixed", _) => Type::Bytes(size),
            ("enum", _) => Type::Enum(
                schema["symbols"]
                    .as_array()?
                    .iter()
                    .map(|symbol| Some(symbol.as_str()?.to_owned()))
                    .collect::<Option<_>>()?,
            ),
            ("array", _) => Type::Array(self.parse(schema.get("items")?, namespace, levels)?.into()),
            ("map", _) => Type::Map(self.parse(schema.get("values")?, namespace, levels)?.into()),
            ("record" | "error", _) => {
                let field = |field: &Value| {
                    let name = field[ORIGINAL_NAME].as_str().or(field["name"].as_str())?;
                    Some((name.to_owned(), self.parse(field.get("type")?, namespace, levels)?))
                };
                Type::Record(schema["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
            }
            _ => return self.named.get(&format!("{namespace}.{kind}")).or(self.named.get(kind)).cloned(),
        };
        if !name.is_empty() {
            self.named.insert(format!("{namespace}.{name}").trim_start_matches('.').to_owned(), parsed.clone());
        }
        Some(parsed)
    }
}

impl Type {
    pub fn parse(schema: &Value) -> Result<Self> {
        Parser::default().parse(schema, "", 2 * MAX_NESTING).ok_or_else(|| {
            Error::data(format!(
                "the Avro schema is malformed, refers to itself or to another, or has more than {MAX_NESTING} levels"
            ))
        })
    }

    /// What is left of a union with null.
    pub fn without_null(&self) -> &Self {
        match self {
            Self::Union(branches) => match &branches[..] {
                [Self::Null, only] | [only, Self::Null] | [only] => only,
                _ => self,
            },
            other => other,
        }
    }

    /// The column that takes what [`Type::read_as_json`] gives. A union of several types stays JSON.
    pub fn field(&self, name: &str) -> Field {
        let field = |data_type| Field::new(name, data_type, true);
        let digits = |unit: TimeUnit| if unit == TimeUnit::Millisecond { 3 } else { 6 };
        match *self.without_null() {
            Self::Boolean => field(DataType::Boolean),
            Self::Int => field(DataType::Int32),
            Self::Long => field(DataType::Int64),
            Self::Float => field(DataType::Float32),
            Self::Double => field(DataType::Float64),
            Self::Date => field(DataType::Date32),
            Self::Time(unit, false) => {
                field(DataType::Time64(TimeUnit::Microsecond)).with_fraction_digits(digits(unit))
            }
            Self::Time(_, true) => field(DataType::Duration(TimeUnit::Microsecond)),
            Self::Null | Self::Text(false) | Self::Enum(_) | Self::Timestamp(TimeUnit::Nanosecond, _) => {
                field(DataType::Utf8)
            }
            Self::Timestamp(unit, is_instant) => {
                field(DataType::Timestamp(TimeUnit::Microsecond, is_instant.then(|| "UTC".into())))
                    .with_fraction_digits(digits(unit))
            }
            Self::Bytes(_) => field(DataType::Binary),
            Self::Decimal(precision, scale, _) => field(decimal_type(precision, scale as i8)),
            Self::Array(ref item) => field(list_of(item.member(""))),
            Self::Map(ref value) => field(map_of(field(DataType::Utf8), value.member(""))),
            Self::Record(ref fields) if !fields.is_empty() => {
                field(DataType::Struct(fields.iter().map(|(name, kind)| kind.member(name)).collect()))
            }
            Self::Text(true) | Self::Union(_) | Self::Record(_) => field(DataType::Utf8).with_json(),
        }
    }

    /// Inside a nested value, text that holds JSON is given as a string like any other.
    fn member(&self, name: &str) -> Field {
        if *self.without_null() == Self::Text(true) { Self::Text(false).field(name) } else { self.field(name) }
    }
}
