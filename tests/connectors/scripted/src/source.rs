use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use weir_sdk::builder::BatchBuilder;
use weir_sdk::columns::{Columns, typed_field};
use weir_sdk::source::{Budget, Next, Output, Plan, Planner, Progress, Reader, SplitInfo};
use weir_sdk::table::OPERATION_COLUMN;
use weir_sdk::value::{Raw, ValueParser};
use weir_sdk::{ChangeKind, Context, Error, Operation, RecordBatch, Result, Table, TableInfo, TableName, system};

use crate::misdeed;

/// One poll's output.
#[derive(Deserialize, JsonSchema)]
struct Step {
    /// Values as text, with the operation's name under `_op`. A missing column is NULL.
    #[serde(default)]
    rows: Vec<Map<String, Value>>,
    /// "truncate" or "drop".
    change: Option<String>,
    /// The table's new definition.
    columns: Option<Columns>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Options {
    table: String,
    columns: Columns,
    #[serde(default)]
    key: Vec<String>,
    #[serde(default)]
    changes: bool,
    #[serde(default)]
    #[schemars(extend("x-tunable" = true))]
    steps: Vec<Step>,
    /// The split stays open after its last step, and logs each acknowledgement.
    #[serde(default)]
    unbounded: bool,
    /// The misdeed comes in `discover`, which may wait long for a server.
    #[serde(default)]
    misbehaves_early: bool,
    /// The planner fails, and quotes this.
    #[schemars(extend("x-secret" = true))]
    refused_pin: Option<String>,
    #[serde(flatten)]
    misdeed: misdeed::Options,
}

pub struct Script {
    options: Options,
    /// For the planner, its splits. For the reader, the steps that it has played.
    count: u64,
    split: u64,
}

impl Script {
    fn table(&self, steps: usize) -> Result<Table> {
        let Options { table, key, changes, .. } = &self.options;
        let Columns(columns) = self.options.steps[..steps]
            .iter()
            .rev()
            .find_map(|step| step.columns.as_ref())
            .unwrap_or(&self.options.columns);
        let field = |(name, kind): &(String, Option<String>)| {
            Ok(typed_field(name, kind.as_deref().unwrap_or("text"))?.with_nullable(!key.contains(name)))
        };
        let info =
            TableInfo { name: TableName::parse(table), key: key.clone(), changes: *changes, ..TableInfo::default() };
        Table::new(info, columns.iter().map(field).collect::<Result<Vec<_>>>()?)
    }
}

fn batch(table: &Table, rows: &[Map<String, Value>]) -> Result<RecordBatch> {
    let mut batch = BatchBuilder::new(table, rows.len())?;
    for row in rows {
        for (field, column) in table.schema.fields().iter().zip(&mut batch.columns) {
            let text =
                row.get(field.name()).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            match Operation::ALL
                .into_iter()
                .find(|operation| field.name() == OPERATION_COLUMN && Some(operation.name()) == text.as_deref())
            {
                Some(operation) => column.push(operation as u8),
                None => ValueParser::new(field)
                    .push(&text.as_deref().map_or(Raw::Null, Raw::Untyped), column)
                    .map_err(Error::config)?,
            }
        }
    }
    batch.finish()
}

impl Planner for Script {
    type Options = Options;
    type State = u64;
    type Split = u64;

    fn open(options: Options, _: &Context, count: u64) -> Result<Self> {
        Ok(Self { options, count, split: 0 })
    }

    fn is_unbounded(&self) -> bool {
        self.options.unbounded
    }

    fn discover(&mut self, known: Vec<Table>) -> Result<Vec<Table>> {
        if let Some(pin) = &self.options.refused_pin {
            return Err(Error::config(format!("the server refused {pin}")));
        }
        if self.options.misbehaves_early {
            self.options.misdeed.commit(&Context::default())?;
        }
        if self.count > 0 { Ok(known) } else { Ok(vec![self.table(0)?]) }
    }

    fn plan(&mut self, _: Vec<u64>, _: usize) -> Result<Plan<u64>> {
        let mut plan = Plan::new(Next::Done);
        if self.count == 0 {
            plan.splits
                .push((0, SplitInfo { unbounded: self.options.unbounded, acknowledges: true, ..SplitInfo::default() }));
        }
        self.count = 1;
        Ok(plan)
    }

    fn state(&self) -> &u64 {
        &self.count
    }
}

impl Reader for Script {
    type Options = Options;
    type Split = u64;

    fn open(options: Options, context: &Context) -> Result<Self> {
        options.misdeed.commit(context).map(|()| Self { options, count: 0, split: 0 })
    }

    fn assign(&mut self, split: u64, count: u64, _: Vec<Table>) -> Result<()> {
        self.split = split;
        self.count = count;
        Ok(())
    }

    fn poll(&mut self, _: Budget) -> Result<Option<Output<u64>>> {
        let Some(step) = self.options.steps.get(self.count as usize) else {
            return Ok((!self.options.unbounded).then(|| Output::new(self.split, Progress::Finished(self.count))));
        };
        self.count += 1;
        let table = self.table(self.count as usize)?;
        let mut output =
            Output::new(self.split, Progress::At(self.count)).with_rows(table.name(), batch(&table, &step.rows)?);
        let named = step.change.as_deref().map(|name| serde_json::from_value(name.into())).transpose()?;
        output.changes.extend(named.or(step.columns.as_ref().map(|_| ChangeKind::Define)).map(|kind| (kind, table)));
        Ok(Some(output))
    }

    fn ack(&mut self, states: Vec<(u64, u64)>) -> Result<()> {
        states.iter().for_each(|(_, count)| system::info(format_args!("acknowledged {count} steps")));
        Ok(())
    }
}
