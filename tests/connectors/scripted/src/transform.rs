use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::Int64Array;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::columns::typed_field;
use weir_sdk::transform::{Applied, Transform};
use weir_sdk::{Context, RecordBatch, Rejection, Result, Stored, Table, TableInfo};

/// It keeps each table's first column alone, which must be an integer, as `value`.
#[derive(Deserialize, JsonSchema)]
pub struct Options {
    /// Rejects the multiples of this.
    reject_every: Option<i64>,
    /// Gives no row until the input ends, and then one with the sum.
    #[serde(default)]
    sum: bool,
}

/// By table id.
#[derive(Default, Serialize, Deserialize)]
pub struct Sums(BTreeMap<u32, i64>);

impl Stored for Sums {}

pub struct Summer {
    options: Options,
    sums: Sums,
}

fn batch(values: Vec<i64>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("value", Arc::new(Int64Array::from(values)) as _)])?)
}

impl Transform for Summer {
    type Options = Options;
    type State = Sums;

    fn open(options: Options, _: &Context, sums: Sums) -> Result<Self> {
        Ok(Self { options, sums })
    }

    fn state(&self) -> Option<&Sums> {
        self.options.sum.then_some(&self.sums)
    }

    fn define(&mut self, _: u32, table: &Table) -> Result<Table> {
        Table::new(
            TableInfo { name: table.name().clone(), restarts: table.info.restarts, ..TableInfo::default() },
            [typed_field("value", "int64")?],
        )
    }

    fn apply(&mut self, id: u32, table: &Table, rows: RecordBatch) -> Result<Applied> {
        let cells = Cells::of(table, &rows);
        let mut values = Vec::new();
        let mut rejections = Vec::new();
        for row in 0..rows.num_rows() {
            match cells[0].get(row) {
                Cell::Int(value) if self.options.reject_every.is_none_or(|every| value % every != 0) => {
                    values.push(value)
                }
                _ => rejections.push(Rejection {
                    row,
                    column: table.column_names().next().map(Into::into),
                    cause: "the script rejects it".into(),
                }),
            }
        }
        if self.options.sum {
            *self.sums.0.entry(id).or_default() += values.drain(..).sum::<i64>();
        }
        Ok(Applied { rows: Some(batch(values)?), rejections, ..Applied::default() })
    }

    fn clear(&mut self, id: u32) -> Result<()> {
        self.sums.0.remove(&id);
        Ok(())
    }

    fn tick(&mut self, last: bool) -> Result<Vec<(u32, RecordBatch)>> {
        self.sums.0.extract_if(.., |_, _| last).map(|(id, sum)| Ok((id, batch(vec![sum])?))).collect()
    }
}
