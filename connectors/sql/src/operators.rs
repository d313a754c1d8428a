//! Comparisons and arithmetic, where DataFusion's would differ from those of MySQL and Flink.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType};
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::expr_rewriter::FunctionRewrite;
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use datafusion_sql::sqlparser::ast::BinaryOperator;
use weir_sdk::calendar::{Date, MICROS_PER_DAY};

use crate::casts::{digits_as_time, is_dated};
use crate::functions::function;
use crate::times::{CLOCK_TIME, cast};
use crate::traits::Traits;

/// What text is compared and computed as, beside exact numbers.
pub const ANY_NUMBER: DataType = DataType::Decimal256(76, 30);

/// The text without spaces at its end, but for those that give it this length.
fn padded(text: Expr, length: usize) -> Expr {
    let pad = move |arguments: &[ArrayRef]| {
        let texts = arguments[0].as_string::<i32>().iter();
        let texts = texts.map(|text| Some(format!("{:length$}", text?.trim_end_matches(' '))));
        Ok(Arc::new(StringArray::from_iter(texts)) as ArrayRef)
    };
    function(&format!("padded_to_{length}"), vec![DataType::Utf8], DataType::Utf8, pad).call(vec![text])
}

/// Unlike a cast, it takes a date such as 0000-00-00.
fn midnight(date: Expr) -> Expr {
    let convert = |arguments: &[ArrayRef]| {
        let days = arguments[0].as_primitive::<Date32Type>();
        Ok(Arc::new(days.unary::<_, TimestampMicrosecondType>(|days| Date::from_days(days).to_micros(0))) as ArrayRef)
    };
    function("midnight", vec![DataType::Date32], CLOCK_TIME, convert).call(vec![date])
}

/// Gives values that are compared with each other a type in which none of them changes.
fn align(mut values: Vec<&mut Expr>, stays_text: bool, schema: &DFSchema) -> Result<()> {
    let types = values.iter().map(|value| value.get_type(schema)).collect::<Result<Vec<_>>>()?;
    let traits = Vec::from_iter(values.iter().map(|value| Traits::of(value, schema)));
    let has = |is_it: fn(&DataType) -> bool| types.iter().any(is_it);
    let has_dates = has(is_dated);
    let has_text = has(DataType::is_string);
    let has_numbers = has(DataType::is_numeric) || (traits.iter().any(|own| own.is_number) && !stays_text);
    let number = if has(DataType::is_floating) { DataType::Float64 } else { ANY_NUMBER };
    // A lookup is asked for its own values, so the others take its form.
    let is_padded = traits.iter().any(|own| own.padded_to.is_some());
    let model =
        traits.iter().position(|own| own.is_of_lookup).or(traits.iter().position(|own| own.padded_to.is_some()));
    for (place, (value, own)) in values.iter_mut().zip(&types).enumerate() {
        **value = match std::mem::take(*value) {
            digits if has_dates && own.is_numeric() => cast(digits_as_time(&digits)?, CLOCK_TIME),
            date if *own == DataType::Date32 && (has_text || has_numbers) => midnight(date),
            text if has_numbers && !has_dates && own.is_string() => cast(text, number.clone()),
            text if is_padded
                && own.is_string()
                && let Some(model) = model.filter(|model| *model != place) =>
            {
                padded(text, traits[model].padded_to.unwrap_or(0))
            }
            other => other,
        };
    }
    Ok(())
}

/// It goes before DataFusion chooses the types.
#[derive(Debug)]
pub struct Comparing;

impl FunctionRewrite for Comparing {
    fn name(&self) -> &str {
        "comparing"
    }

    fn rewrite(&self, mut value: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::*;
        let is_equality = matches!(value, Expr::BinaryExpr(BinaryExpr { op: Eq, .. }));
        let compared: Vec<&mut Expr> = match &mut value {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                right,
            }) => {
                vec![left, right]
            }
            Expr::Between(range) => vec![&mut range.expr, &mut range.low, &mut range.high],
            Expr::InList(list) => [&mut *list.expr].into_iter().chain(&mut list.list).collect(),
            Expr::Case(case) if case.expr.is_some() => case
                .expr
                .iter_mut()
                .chain(case.when_then_expr.iter_mut().map(|(when, _)| when))
                .map(AsMut::as_mut)
                .collect(),
            _ => return Ok(Transformed::no(value)),
        };
        // A lookup can only be asked for its text as that is.
        let is_text = |side: &&mut Expr| side.get_type(schema).is_ok_and(|own| own.is_string());
        let is_asked = is_equality
            && compared.iter().all(is_text)
            && compared.iter().any(|side| Traits::of(side, schema).is_of_lookup);
        align(compared, is_asked, schema)?;
        Ok(Transformed::yes(value))
    }
}

#[derive(Debug)]
pub struct Computing;

fn has_time_of_day(value: &Expr, schema: &DFSchema) -> Result<bool> {
    Ok(match value {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) => {
            span.nanoseconds % (MICROS_PER_DAY * 1000) != 0
        }
        _ => matches!(value.get_type(schema)?, DataType::Interval(_) | DataType::Duration(_) | DataType::Time64(_)),
    })
}

impl ExprPlanner for Computing {
    fn plan_binary_op(&self, sum: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if !matches!(sum.op, Plus | Minus | Multiply | Divide | Modulo) {
            return Ok(PlannerResult::Original(sum));
        }
        let widened = |value: &Expr, other: &Expr| -> Result<Expr> {
            // A column of an outer query has no type here yet.
            Ok(match value.get_type(schema) {
                Ok(DataType::Date32) if has_time_of_day(other, schema)? => cast(value.clone(), CLOCK_TIME),
                _ if Traits::of(value, schema).is_number => cast(value.clone(), ANY_NUMBER),
                _ => value.clone(),
            })
        };
        let left = widened(&sum.left, &sum.right)?;
        let right = widened(&sum.right, &sum.left)?;
        Ok(PlannerResult::Original(RawBinaryExpr { left, right, ..sum }))
    }

    fn plan_substring(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        let mut arguments = arguments;
        arguments.resize(3, lit(i64::MAX));
        Ok(PlannerResult::Planned(crate::functions::substring().call(arguments)))
    }
}

/// For an expression whose types already fit. DataFusion cuts a quotient's last digit off, and lets a negation wrap around.
pub fn exact(value: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let digits = |value: &Expr| match value.get_type(schema) {
        Ok(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => Some((precision, scale)),
        _ => None,
    };
    Ok(match &value {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right })
            if let Some(((_, own), (precision, scale))) =
                digits(left).zip(digits(right)).filter(|((_, own), _)| *own < 70) =>
        {
            let finer = cast(*left.clone(), DataType::Decimal256(76, own + 1));
            let quotient = finer / cast(*right.clone(), DataType::Decimal256(precision, scale));
            Transformed::yes(cast(quotient, value.get_type(schema)?))
        }
        Expr::Negative(inner)
            if let Ok(own) = inner.get_type(schema)
                && own.is_signed_integer() =>
        {
            Transformed::yes(lit(ScalarValue::new_negative_one(&own)?) * *inner.clone())
        }
        _ => Transformed::no(value),
    })
}
