//! Casts, where DataFusion's would differ from those of MySQL and Flink.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field};
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{DFSchema, Result, plan_err};
use datafusion_expr::expr_rewriter::FunctionRewrite;
use datafusion_expr::{Cast, Expr, ExprSchemable, TryCast, lit};
use datafusion_sql::sqlparser::ast::{self, CharacterLength, ExactNumberInfo};
use weir_sdk::ColumnMetadata;
use weir_sdk::cell::{Cell, Cells};

use crate::functions::function;
use crate::times::cast;
use crate::traits::Traits;

pub fn is_dated(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// The text of a date or time that is written as a number.
pub fn digits_as_time(number: &Expr) -> Result<Expr> {
    let digits =
        number.as_literal().map(ToString::to_string).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    match digits.filter(|digits| [8, 14].contains(&digits.len())).map(|digits| format!("{digits:0<14}")) {
        Some(all) => Ok(lit(format!(
            "{}-{}-{} {}:{}:{}",
            &all[..4],
            &all[4..6],
            &all[6..8],
            &all[8..10],
            &all[10..12],
            &all[12..]
        ))),
        None => plan_err!(
            "a number is no date, unless it is written out as 20240131 or 20240131235959: \
             use to_date(CAST(number AS STRING), 'yyyyMMdd'), or to_timestamp_ltz"
        ),
    }
}

/// As a client shows it: with a space and no zone, and with the digits that its columns are declared with.
fn shown(time: &Expr, schema: &DFSchema) -> Result<Expr> {
    let declared =
        |column: &&datafusion_common::Column| Traits::of(&Expr::Column((*column).clone()), schema).fraction_digits;
    let digits = time.column_refs().iter().filter_map(declared).max().unwrap_or(0);
    let show = move |arguments: &[ArrayRef]| {
        let cells = Cells::new(&Field::new("", DataType::Null, true).with_fraction_digits(digits), &arguments[0]);
        let text = |row| match cells.get(row) {
            Cell::Null => None,
            Cell::Timestamp(date, clock) => Some(Cell::DateTime(date, clock).to_text()),
            other => Some(other.to_text()),
        };
        Ok(Arc::new(StringArray::from_iter((0..arguments[0].len()).map(text))) as ArrayRef)
    };
    Ok(function("shown", vec![time.get_type(schema)?], DataType::Utf8, show).call(vec![time.clone()]))
}

/// The SQL for a cast to a type with a length that DataFusion would pass over. $1 is the plain cast, to the type as it is left.
pub fn with_length(named: &mut ast::DataType) -> Result<Option<String>, &'static str> {
    use ast::DataType::*;
    Ok(match named {
        Char(length) | Character(length) | Varchar(length) | CharacterVarying(length) => match length.take() {
            Some(CharacterLength::IntegerLength { length, .. }) => Some(format!("left($1, {length})")),
            _ => None,
        },
        Datetime(digits) | Timestamp(digits, _) => match digits.take() {
            Some(0) => Some("date_trunc('second', $1)".into()),
            Some(3) => Some("date_trunc('millisecond', $1)".into()),
            Some(..6) => return Err("a cast to a time keeps 0, 3 or 6 digits of a second"),
            _ => None,
        },
        Decimal(digits @ ExactNumberInfo::None) | Numeric(digits @ ExactNumberInfo::None) => {
            *digits = ExactNumberInfo::PrecisionAndScale(10, 0);
            None
        }
        _ => None,
    })
}

/// It goes after DataFusion has chosen the types, and changes none.
#[derive(Debug)]
pub struct Casting;

impl Casting {
    pub fn apply(value: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let (Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })) = &value else {
            return crate::operators::exact(value, schema);
        };
        let own = expr.get_type(schema)?;
        let wanted = field.data_type();
        let is_time =
            |kind: &DataType| matches!(kind, DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_));
        let given = match () {
            () if wanted.is_string() && (is_time(&own) || matches!(own, DataType::Timestamp(..))) => {
                shown(expr, schema)?
            }
            () if own.is_numeric() && is_dated(wanted) => cast(digits_as_time(expr)?, crate::times::CLOCK_TIME),
            () if own.is_numeric() && is_time(wanted) => return plan_err!("a number is no time: cast its text"),
            () if wanted.is_numeric() && (is_dated(&own) || is_time(&own)) => {
                return plan_err!("a date or time is no number: use unix_timestamp, date_format or extract");
            }
            () => return Ok(Transformed::no(value)),
        };
        Ok(Transformed::yes(cast(given, wanted.clone())))
    }
}

impl FunctionRewrite for Casting {
    fn name(&self) -> &str {
        "casting"
    }

    fn rewrite(&self, value: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Self::apply(value, schema)
    }
}
