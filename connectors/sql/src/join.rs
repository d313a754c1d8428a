//! A join with a lookup. The host finds the rows that have the keys.

use std::collections::HashMap;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::DFSchema;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use weir_sdk::cell::Cells;
use weir_sdk::transform::Wanted;
use weir_sdk::{Error, Rejection, Result};

use crate::catalog::refusal;
use crate::steps::{Passed, Steps};

pub struct Join {
    /// Gives the rows so far, and then their keys.
    pub before: Steps,
    pub lookup: String,
    pub columns: Vec<String>,
    pub keeps_unmatched: bool,
    /// Its columns hold the lookup's key.
    pub is_unique: bool,
    pub schema: SchemaRef,
}

/// A join's condition, taken apart.
#[derive(Default)]
pub struct Condition {
    /// Each of the lookup's columns, with the value that it must equal.
    pub equal: Vec<(String, Expr)>,
    pub rest: Vec<Expr>,
}

/// Whether equal values of the two have one canonical text.
fn are_alike(own: &DataType, other: &DataType) -> bool {
    let is_exact = |kind: &DataType| kind.is_numeric() && !kind.is_floating();
    let scale = |kind: &DataType| match kind {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => *scale,
        _ => 0,
    };
    match (own, other) {
        // Only a written CAST narrows, and the lookup is asked for its own values.
        _ if scale(other) < scale(own) => false,
        (DataType::Timestamp(_, own), DataType::Timestamp(_, other)) => own.is_some() == other.is_some(),
        _ => crate::steps::carried(own) == crate::steps::carried(other) || (is_exact(own) && is_exact(other)),
    }
}

impl Condition {
    pub fn of(condition: &Expr, rows: &DFSchema, lookup: &DFSchema) -> Result<Self> {
        let column_of = |value: &Expr| {
            let bare = if let Expr::Cast(cast) = value { &cast.expr } else { value };
            lookup.maybe_index_of_column(bare.try_as_col()?).map(|index| lookup.field(index).clone())
        };
        let is_of_rows = |value: &Expr| value.column_refs().iter().all(|column| rows.has_column(column));
        let mut parts = Self::default();
        for part in split_conjunction(condition) {
            let sides = match part {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => vec![(left, right), (right, left)],
                _ => Vec::new(),
            };
            match sides
                .into_iter()
                .find_map(|(own, value)| Some((column_of(own)?, value)).filter(|_| is_of_rows(value)))
            {
                Some((column, value)) if are_alike(column.data_type(), &value.get_type(rows).map_err(refusal)?) => {
                    parts.equal.push((column.name().clone(), Expr::clone(value)))
                }
                Some((column, _)) => {
                    return Err(Error::config(format!(
                        "query: the lookup's {} is joined with a value of another type: CAST that to {}",
                        column.name(),
                        weir_sdk::table::type_name(&column)
                    )));
                }
                None => parts.rest.push(part.clone()),
            }
        }
        Ok(parts)
    }
}

impl Join {
    fn width(&self) -> usize {
        self.before.schema.fields().len() - self.columns.len()
    }

    /// Also returns the number of each row's key. A key with a NULL has none.
    pub fn wants(&self, passed: &Passed) -> (Wanted, Vec<Option<usize>>) {
        let columns = self.before.schema.fields().iter().zip(passed.batch.columns()).skip(self.width());
        let cells = Vec::from_iter(columns.map(|(field, column)| Cells::new(field, column)));
        let mut numbers = HashMap::new();
        let mut wanted = Wanted { lookup: self.lookup.clone(), columns: self.columns.clone(), keys: Vec::new() };
        let number = |row: usize| {
            let key = cells.iter().map(|cells| cells.get(row).to_canonical()).collect::<Option<Vec<_>>>()?;
            Some(*numbers.entry(key).or_insert_with_key(|key| {
                wanted.keys.push(key.clone());
                wanted.keys.len() - 1
            }))
        };
        let numbers = (0..passed.rows.len()).map(number).collect();
        (wanted, numbers)
    }

    pub fn join(
        &self,
        mut passed: Passed,
        numbers: &[Option<usize>],
        found: &RecordBatch,
        keys: &[u32],
    ) -> Result<Passed> {
        let mut matches = HashMap::<usize, Vec<u32>>::new();
        keys.iter().zip(0..).for_each(|(key, row)| matches.entry(*key as usize).or_default().push(row));
        let mut left = Vec::new();
        let mut right = Vec::new();
        for (number, place) in numbers.iter().zip(0_u32..) {
            match number.and_then(|number| matches.get(&number)).map_or(&[][..], Vec::as_slice) {
                [] => right.extend(self.keeps_unmatched.then_some(None)),
                [_, _, ..] if self.is_unique => {
                    let cause = format!("several rows of the lookup {} have its key", self.lookup);
                    passed.failures.push(Rejection { row: passed.rows[place as usize], column: None, cause });
                }
                all => right.extend(all.iter().copied().map(Some)),
            }
            left.resize(right.len(), place);
        }
        let rows = left.iter().map(|place| passed.rows[*place as usize]).collect();
        let left = UInt32Array::from(left);
        let right = UInt32Array::from(right);
        let own = passed.batch.columns()[..self.width()].iter().map(|column| take(column, &left, None));
        let columns =
            own.chain(found.columns().iter().map(|column| take(column, &right, None))).collect::<Result<_, _>>()?;
        Ok(Passed { batch: RecordBatch::try_new(self.schema.clone(), columns)?, rows, failures: passed.failures })
    }
}
