//! Rows as serde structs.
//!
//! A field's type gives its column's: integers, floats, `bool` and `String` as they are, `Vec<u8>` as bytes, and any
//! other list, map or struct as JSON. `Option` allows NULL. A `String` holds any other [type](crate::columns) as text
//! if the field names it, as do the dates and times of `chrono` and `jiff` by themselves.
//!
//! ```
//! use weir_sdk::builder::BatchBuilder;
//! use weir_sdk::record::{RowReader, RowWriter, columns_of};
//! use weir_sdk::{Table, TableInfo};
//!
//! #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! struct Order {
//!     id: u64,
//!     #[schemars(extend("x-type" = "decimal(8,2)"))]
//!     amount: String,
//!     tags: Option<Vec<String>>,
//! }
//!
//! let table = Table::new(TableInfo::default(), columns_of::<Order>()?)?;
//! let (writer, mut batch) = (RowWriter::new(&table), BatchBuilder::new(&table, 2)?);
//! let order = Order { id: 1, amount: "19.90".into(), tags: Some(vec!["new".into()]) };
//! assert!(writer.push(&order, &mut batch).is_ok());
//!
//! // A value is never rounded.
//! let misfit = writer.push(&Order { id: 2, amount: "0.001".into(), tags: None }, &mut batch).unwrap_err();
//! assert_eq!(misfit.column.as_deref(), Some("amount"));
//!
//! let rows = batch.finish()?;
//! assert_eq!((rows.num_rows(), RowReader::new(&table, &rows).get(0)), (1, Ok(order)));
//! # weir_sdk::Result::<()>::Ok(())
//! ```

mod read;
mod write;

use arrow_schema::Field;
pub use read::RowReader;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use weir_values::units::options_schema;
pub use write::RowWriter;

use crate::columns::typed_field;
use crate::{Error, Rejection, Result, Table};

/// A struct that can become a row.
pub trait Record: Serialize + JsonSchema {}

impl<T: Serialize + JsonSchema> Record for T {}

/// Why a struct is no row of a table, or a row no struct.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Misfit {
    /// The column at fault, if it is known.
    pub column: Option<String>,
    /// Holds no cell value.
    pub cause: String,
}

impl Misfit {
    /// The rejection of the row that has this number in its batch.
    pub fn of_row(self, row: usize) -> Rejection {
        Rejection { row, column: self.column, cause: self.cause }
    }
}

/// The schema of what is not null, and whether it may be.
fn without_null(schema: &Value) -> (&Value, Option<&str>, bool) {
    if let Some([inner, null]) = schema["anyOf"].as_array().map(Vec::as_slice)
        && null["type"] == "null"
    {
        return (inner, without_null(inner).1, true);
    }
    match schema["type"].as_array().map(Vec::as_slice) {
        Some([kind, null]) if null == "null" => (schema, kind.as_str(), true),
        _ => (schema, schema["type"].as_str(), schema["type"].is_null() && schema["oneOf"].is_null()),
    }
}

fn column(name: &str, field: &Value) -> Result<Field> {
    let (schema, kind, is_nullable) = without_null(field);
    // An enum whose cases have comments.
    let is_word = schema["oneOf"].as_array().is_some_and(|cases| cases.iter().all(|case| case["type"] == "string"));
    let type_name = match (kind, schema["format"].as_str().unwrap_or_default()) {
        (Some("boolean"), _) => "boolean",
        (Some("integer"), "int128" | "uint128") => "decimal(39,0)",
        (Some("integer"), "uint") => "uint64",
        (Some("integer"), format) if format.contains("int") => format,
        (Some("integer"), _) => "int64",
        (Some("number"), "float") => "float32",
        (Some("number"), _) => "float64",
        (Some("string"), "date") => "date",
        (Some("string"), "date-time") => "timestamp",
        (Some("string"), "partial-date-time") => "datetime",
        (Some("string"), "partial-time") => "time",
        (Some("string"), _) => "text",
        (Some("array"), _) if schema["items"]["format"] == "uint8" => "bytes",
        _ if is_word => "text",
        _ => "json",
    };
    Ok(typed_field(name, field["x-type"].as_str().unwrap_or(type_name))?.with_nullable(is_nullable))
}

/// A column for each field of a struct, in order.
pub fn columns_of<T: JsonSchema>() -> Result<Vec<Field>> {
    let schema = options_schema::<T>();
    let fields = schema["properties"].as_object();
    let fields = fields.ok_or_else(|| Error::internal("a row must be a struct with named fields"))?;
    fields.iter().map(|(name, field)| column(name, field)).collect()
}

/// Fails if the table lacks a column for a field that the struct can't do without.
pub(crate) fn check_readable<T: JsonSchema>(table: &Table) -> Result<()> {
    let schema = options_schema::<T>();
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let missing = required.filter(|name| !table.column_names().any(|column| column == *name));
    Error::all(missing.map(|name| Error::config(format!("{} has no column {name}", table.name()))))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::TableInfo;
    use crate::builder::BatchBuilder;
    use crate::table::type_name;

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
    enum Colour {
        /// Has a comment.
        Red,
    }

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
    struct All {
        big: u64,
        wide: i128,
        small: f32,
        ratio: Option<f64>,
        flag: bool,
        raw: Vec<u8>,
        colour: Option<Colour>,
        #[schemars(extend("x-type" = "timestamp"))]
        at: String,
        any: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        list: Option<Vec<f64>>,
    }

    fn sample() -> All {
        All {
            big: u64::MAX,
            wide: i128::MIN,
            small: 0.1,
            ratio: Some(f64::INFINITY),
            flag: true,
            raw: vec![0, 255],
            colour: Some(Colour::Red),
            at: "2024-02-29T01:02:03.5Z".into(),
            any: json!({ "a": ["é\"", null] }),
            list: None,
        }
    }

    fn through<T: serde::de::DeserializeOwned>(row: &All) -> Result<T, Misfit> {
        let table = Table::new(TableInfo::default(), columns_of::<All>().unwrap()).unwrap();
        let mut batch = BatchBuilder::new(&table, 1).unwrap();
        RowWriter::new(&table).push(row, &mut batch)?;
        RowReader::new(&table, &batch.finish().unwrap()).get(0)
    }

    #[test]
    fn every_kind_of_field_comes_back() {
        let types = Vec::from_iter(columns_of::<All>().unwrap().iter().map(type_name)).join(" ");
        assert_eq!(types, "uint64 decimal(39,0) float32 float64 boolean bytes text timestamp json json");
        assert_eq!(through(&sample()), Ok(sample()));
        let plain = All { any: json!("text"), colour: None, ratio: None, ..sample() };
        assert_eq!(through(&plain), Ok(plain));
    }

    #[test]
    fn what_json_cannot_hold_never_becomes_null() {
        let misfit = through::<All>(&All { list: Some(vec![f64::NAN]), ..sample() }).unwrap_err();
        assert_eq!(misfit.column.as_deref(), Some("list"));
        let loose: Value = through(&All { ratio: Some(f64::NAN), ..sample() }).unwrap();
        assert_eq!((&loose["ratio"], &loose["raw"], &loose["small"]), (&json!("NaN"), &json!("AP8="), &json!(0.1)));
    }

    #[test]
    fn a_misfit_names_its_column_and_not_its_value() {
        #[derive(Debug, Deserialize)]
        #[allow(dead_code)]
        struct Narrow {
            big: u8,
        }
        let misfit = through::<Narrow>(&sample()).unwrap_err();
        assert_eq!(misfit, Misfit { column: Some("big".into()), cause: "the connector expects u8 there".into() });
    }
}
