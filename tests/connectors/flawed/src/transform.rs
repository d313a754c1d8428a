use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::builder::BatchBuilder;
use weir_sdk::record::{RowReader, RowWriter, columns_of};
use weir_sdk::transform::{Applied, Transform};
use weir_sdk::{Context, Error, Operation, Operations, RecordBatch, Result, Table, TableInfo};

use crate::{Flaw, Options};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Row {
    n: i64,
}

/// Gives one row at the end, with the sum of `n`.
pub struct Counter {
    options: Options,
    output: Table,
    sum: i64,
    has_rows: bool,
}

impl Transform for Counter {
    type Options = Options;
    type State = i64;

    fn open(options: Options, _: &Context, sum: i64) -> Result<Self> {
        let output = Table::new(TableInfo::default(), columns_of::<Row>()?)?;
        Ok(Self { options, output, sum: if options.has(Flaw::ForgetsState) { 0 } else { sum }, has_rows: sum != 0 })
    }

    fn state(&self) -> Option<&i64> {
        Some(&self.sum)
    }

    fn define(&mut self, _: u32, table: &Table) -> Result<Table> {
        if self.options.has(Flaw::RestartsAtNewColumn) && table.columns().len() > 2 {
            self.sum = 0;
        }
        self.output.info.name = table.name().clone();
        Ok(self.output.clone())
    }

    fn apply(&mut self, _: u32, table: &Table, rows: RecordBatch) -> Result<Applied> {
        let reader = RowReader::new(table, &rows);
        let operations = Operations::of(table, &rows);
        for row in 0..rows.num_rows() {
            let Row { n } = reader.get(row).map_err(|misfit| Error::internal(misfit.cause))?;
            self.sum += match operations.get(row) {
                Operation::UpdateBefore if !self.options.has(Flaw::IgnoresUpdates) => -n,
                Operation::Delete if !self.options.has(Flaw::IgnoresDeletes) => -n,
                _ => n,
            };
        }
        self.sum += i64::from(self.options.has(Flaw::CountsBatches));
        self.has_rows = true;
        Ok(Applied::default())
    }

    fn tick(&mut self, last: bool) -> Result<Vec<(u32, RecordBatch)>> {
        assert!(self.has_rows || !self.options.has(Flaw::NeedsInput), "there is nothing to add up");
        let mut batch = BatchBuilder::new(&self.output, 1)?;
        RowWriter::new(&self.output)
            .push(&Row { n: self.sum }, &mut batch)
            .map_err(|misfit| Error::internal(misfit.cause))?;
        Ok(Vec::from_iter(last.then_some((0, batch.finish()?))))
    }
}
