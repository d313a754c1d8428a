use schemars::JsonSchema;
use serde::Serialize;
use weir_sdk::builder::BatchBuilder;
use weir_sdk::record::{RowWriter, columns_of};
use weir_sdk::source::{Budget, Next, Output, Plan, Planner, Progress, Reader};
use weir_sdk::{Context, Error, Result, Table, TableInfo, TableName};

use crate::{Flaw, Options};

const ROWS: u64 = 40;

#[derive(Serialize, JsonSchema)]
struct Row {
    id: u64,
    n: u64,
}

pub struct Numbers {
    options: Options,
    table: Table,
    split: u64,
    /// The planner's splits, or the reader's rows.
    done: u64,
}

impl Planner for Numbers {
    type Options = Options;
    type State = u64;
    type Split = u64;

    fn open(options: Options, _: &Context, done: u64) -> Result<Self> {
        let info = TableInfo { name: TableName::parse("numbers"), key: vec!["id".into()], ..TableInfo::default() };
        Ok(Self { options, table: Table::new(info, columns_of::<Row>()?)?, split: 0, done })
    }

    fn discover(&mut self, _: Vec<Table>) -> Result<Vec<Table>> {
        Ok(vec![self.table.clone()])
    }

    fn plan(&mut self, _: Vec<u64>, running: usize) -> Result<Plan<u64>> {
        let mut plan = Plan::new(Next::Done);
        if std::mem::replace(&mut self.done, 1) == 0 || (running == 0 && self.options.has(Flaw::ForgetsPlan)) {
            plan.add(self.table.name(), 0);
        }
        Ok(plan)
    }

    fn state(&self) -> &u64 {
        &self.done
    }
}

impl Reader for Numbers {
    type Options = Options;
    type Split = u64;

    fn open(options: Options, context: &Context) -> Result<Self> {
        Planner::open(options, context, 0)
    }

    fn assign(&mut self, split: u64, done: u64, _: Vec<Table>) -> Result<()> {
        self.split = split;
        self.done = done;
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Option<Output<u64>>> {
        let has = |flaw| self.options.has(flaw);
        let end = ROWS.min(self.done + if has(Flaw::IgnoresBudget) { 7 } else { budget.rows as u64 });
        let writer = RowWriter::new(&self.table);
        let mut batch = BatchBuilder::new(&self.table, 0)?;
        for n in self.done..end {
            let row = Row { id: if has(Flaw::RepeatsKeys) { n / 2 } else { n }, n };
            writer.push(&row, &mut batch).map_err(|misfit| Error::internal(misfit.cause))?;
        }
        let stored = end + u64::from(has(Flaw::StoresPositionEarly)) - u64::from(has(Flaw::StoresPositionLate));
        self.done = end;
        let progress = if end < ROWS { Progress::At(stored) } else { Progress::Finished(end) };
        Ok(Some(Output::new(self.split, progress).with_rows(self.table.name(), batch.finish()?)))
    }
}
