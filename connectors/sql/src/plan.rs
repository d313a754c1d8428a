//! Turns DataFusion's plan for one table into steps, and defines the result.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{Cast, Distinct, Expr, ExprSchemable, LogicalPlan};
use weir_sdk::columns::typed_field;
use weir_sdk::name::find_column;
use weir_sdk::{ColumnMetadata, Error, Finding, Operation, Operations, Result, Table, TableInfo};

use crate::accumulator::Function;
use crate::catalog::{self, refusal};
use crate::functions::{NOW, WINDOW_START};
use crate::steps::{Steps, carried};
use crate::syntax::{Syntax, replaced_columns};
use crate::{Late, Lateness, Options, datum, syntax};

/// The key of a result that has one row.
const ONLY_GROUP: &str = "_all";
const NEEDS_EXACT: &str =
    "the log may repeat changes that the copy already held: set consistency = \"exact\" on the source";

pub struct Window {
    /// Which of the group's columns is its start.
    pub column: usize,
    /// In microseconds, as is `lateness`.
    pub width: i64,
    /// None if it goes by the clock.
    pub lateness: Option<i64>,
    pub drops_late_rows: bool,
}

/// `before` gives it the group's columns, then each function's argument and condition, then a window's time.
pub struct Aggregation {
    pub width: usize,
    pub functions: Vec<Function>,
    pub window: Option<Window>,
    pub retracts: bool,
    /// The group's columns and the functions' results, as they are built and as `after` takes them.
    pub types: Vec<DataType>,
    pub schema: SchemaRef,
    pub after: Steps,
}

pub struct Program {
    scanned: SchemaRef,
    hidden: Vec<&'static str>,
    pub before: Steps,
    pub aggregation: Option<Aggregation>,
    pub output: Table,
    /// An update may change the result's key, though it keeps the input's.
    pub has_own_key: bool,
    pub warnings: Vec<Finding>,
}

fn unsupported(what: &str) -> Error {
    Error::config(format!("query: {what}"))
}

fn as_carried(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let own = value.get_type(schema).map_err(refusal)?;
    Ok(if carried(&own) == own { value } else { Expr::Cast(Cast::new(Box::new(value), carried(&own))) })
}

fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

struct Planning<'a> {
    syntax: &'a Syntax,
    options: &'a Options,
    table: &'a Table,
    before: Steps,
    aggregation: Option<Aggregation>,
    /// Every name that a column has had.
    names: Vec<String>,
}

impl Planning<'_> {
    fn steps(&mut self) -> &mut Steps {
        self.aggregation.as_mut().map_or(&mut self.before, |aggregation| &mut aggregation.after)
    }

    fn add(&mut self, plan: &LogicalPlan) -> Result<()> {
        let input = match plan.inputs()[..] {
            [] if matches!(plan, LogicalPlan::TableScan(_)) => return Ok(()),
            [input] => self.add(input).map(|()| input.schema())?,
            _ => return Err(unsupported("it must read `input` once")),
        };
        self.names.extend(input.fields().iter().map(|field| field.name().clone()));
        match plan {
            LogicalPlan::SubqueryAlias(_) => Ok(()),
            LogicalPlan::Filter(filter) => self.steps().filter(&filter.predicate, input),
            LogicalPlan::Projection(projection) => {
                let named = projection.schema.fields().iter().zip(&projection.expr);
                self.steps().project(named.map(|(field, value)| (field.name().clone(), value.clone(), true)), input)
            }
            LogicalPlan::Aggregate(aggregate) => {
                self.aggregate(&aggregate.group_expr, &aggregate.aggr_expr, input, plan.schema())
            }
            LogicalPlan::Distinct(Distinct::All(_)) => self.aggregate(&columns_of(input), &[], input, plan.schema()),
            other => Err(unsupported(&format!("Weir can't run its step {}", other.display()))),
        }
    }

    fn window(&self, groups: &[Expr]) -> Result<Option<(Window, Expr)>> {
        let start = |value: &Expr| match value.clone().unalias_nested().data {
            Expr::ScalarFunction(call) if self.syntax.has_window && call.name() == WINDOW_START => Some(call.args),
            _ => None,
        };
        let mut starts = groups.iter().enumerate().filter_map(|(column, value)| Some((column, start(value)?)));
        let (column, arguments) = match (starts.next(), starts.next(), self.options.lateness) {
            (None, _, None) if !self.syntax.has_window => return Ok(None),
            (Some(only), None, _) => only,
            _ => return Err(unsupported("a window, and `lateness`, need one TUMBLE in GROUP BY")),
        };
        let width = match arguments[0].as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(span))) if span.months == 0 => i64::from(span.days)
                .checked_mul(weir_sdk::calendar::MICROS_PER_DAY)
                .and_then(|days| days.checked_add(span.nanoseconds / 1000)),
            _ => None,
        };
        let width = width
            .filter(|width| *width > 0)
            .ok_or_else(|| unsupported("a window's length is an INTERVAL of seconds, minutes, hours or days"))?;
        let lateness = match (self.options.lateness, arguments[1].is_volatile()) {
            (None, true) => None,
            (Some(_), true) => {
                return Err(unsupported(&format!("a window by {NOW}() or proctime() takes no `lateness`")));
            }
            (Some(Lateness::Time(span)), _) => Some(span.0.as_micros() as i64),
            (Some(Lateness::None(zero)), _) => Some(zero.into()),
            (None, _) => {
                return Err(unsupported(
                    "a window by event time needs `lateness`, such as \"1m\" or 0: how long it waits for rows that come out of order",
                ));
            }
        };
        Ok(Some((
            Window { column, width, lateness, drops_late_rows: self.options.late_rows == Late::Drop },
            arguments[1].clone(),
        )))
    }

    fn aggregate(&mut self, groups: &[Expr], calls: &[Expr], input: &DFSchema, output: &DFSchema) -> Result<()> {
        if self.aggregation.is_some() {
            return Err(unsupported("it may aggregate once"));
        }
        let (window, time) = self.window(groups)?.unzip();
        let names = Vec::from_iter(output.fields().iter().map(|field| field.name().clone()));
        let mut values =
            Vec::from_iter(groups.iter().zip(&names).map(|(value, name)| (name.clone(), value.clone(), true)));
        let types = Vec::from_iter(output.fields().iter().map(|field| carried(field.data_type())));
        let mut functions = Vec::new();
        for (call, place) in calls.iter().zip(groups.len()..) {
            let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
                return Err(unsupported("Weir can't run one of its aggregates"));
            };
            let ([argument], []) = (&call.params.args[..], &call.params.order_by[..]) else {
                return Err(unsupported("an aggregate takes one argument, and no ORDER BY"));
            };
            let taken = carried(&argument.get_type(input).map_err(refusal)?);
            functions.push(
                Function::new(call.func.name(), call.params.distinct, &taken, &types[place]).map_err(unsupported)?,
            );
            let condition = call.params.filter.as_deref().cloned().unwrap_or(datafusion_expr::lit(true));
            values.extend([argument.clone(), condition].map(|value| (names[place].clone(), value, false)));
        }
        values.extend(time.map(|time| ("the window's time".to_owned(), time, false)));
        let values = values.into_iter().map(|(name, value, keeps)| Ok((name, as_carried(value, input)?, keeps)));
        self.before.project(values.collect::<Result<Vec<_>>>()?, input)?;
        if let Some(odd) = self.before.schema.fields().iter().find(|field| !datum::is_held(field.data_type())) {
            return Err(unsupported(&format!(
                "{} is of the type {}, which can't be aggregated",
                odd.name(),
                odd.data_type()
            )));
        }
        let field = |(place, field): (usize, &Arc<Field>)| {
            let origin = self.before.origins[..groups.len()]
                .get(place)
                .copied()
                .flatten()
                .and_then(|index| self.table.columns().get(index));
            let plain = Field::new(field.name(), field.data_type().clone(), true);
            if origin.is_some_and(|origin| origin.may_hold_zero_dates()) { plain.with_zero_dates() } else { plain }
        };
        let schema = Arc::new(Schema::new(Vec::from_iter(output.fields().iter().enumerate().map(field))));
        let (retracts, after) = (self.table.info.changes, Steps::new(schema.clone()));
        self.aggregation = Some(Aggregation { width: groups.len(), functions, window, retracts, types, schema, after });
        Ok(())
    }

    /// Casts what is computed into the types that Weir carries, and adds the key of a result with one row.
    fn finish(&mut self, schema: &DFSchema) -> Result<()> {
        let (is_whole, is_grouped) =
            (self.aggregation.as_ref().is_some_and(|aggregation| aggregation.width == 0), self.aggregation.is_some());
        let (wanted, count) = (self.options.columns.as_ref().map(|columns| &columns.0), schema.fields().len());
        if let Some(wanted) = wanted.filter(|wanted| wanted.len() != count) {
            return Err(Error::config(format!(
                "the query gives {count} columns, and `columns` names {}",
                wanted.len()
            )));
        }
        let (steps, mut values) = (self.steps(), Vec::new());
        let mut origins = steps.origins.clone();
        for (place, (value, field)) in columns_of(schema).into_iter().zip(schema.fields()).enumerate() {
            let (name, kind) = wanted.map_or((field.name(), &None), |wanted| (&wanted[place].0, &wanted[place].1));
            let declared = kind.as_ref().map(|kind| typed_field(name, kind)).transpose()?;
            let value = match declared.filter(|declared| *declared.data_type() != carried(field.data_type())) {
                Some(declared) => {
                    origins[place] = None;
                    Expr::Cast(Cast::new(Box::new(value), declared.data_type().clone()))
                }
                None if origins[place].is_some() && !is_grouped => value,
                None => as_carried(value, schema)?,
            };
            values.push((name.clone(), value, true));
        }
        values.extend(is_whole.then(|| (ONLY_GROUP.to_owned(), datafusion_expr::lit(1_i8), true)));
        steps.project(values, schema)?;
        // A cast from one spelling of a type to another changes no value.
        steps.origins.splice(..origins.len(), origins);
        Ok(())
    }

    fn grouped_table(&self, aggregation: &Aggregation, info: TableInfo) -> Result<Table> {
        let (input, after) = (&self.table.info, &aggregation.after);
        if input.repeats {
            return Err(Error::config(
                "its rows may come again without their old values, so an aggregate would count them twice",
            ));
        } else if input.overlaps {
            return Err(Error::config(format!("an aggregate must see each change once, but {NEEDS_EXACT}")));
        } else if after.is_volatile || (input.changes && self.before.is_volatile) {
            return Err(unsupported("a change can't be taken back from what depends on the clock or on chance"));
        }
        let column = |group: usize| {
            let place = after.origins.iter().position(|origin| *origin == Some(group));
            place.map(|place| after.schema.field(place).name().clone()).ok_or_else(|| {
                unsupported("all that it groups by is the result's key, and must be selected as it is. For a window, that is TUMBLE_START")
            })
        };
        let key = if aggregation.width == 0 {
            vec![ONLY_GROUP.to_owned()]
        } else {
            (0..aggregation.width).map(column).collect::<Result<_>>()?
        };
        if self
            .options
            .key
            .as_ref()
            .is_some_and(|own| own.len() != key.len() || !key.iter().all(|name| own.contains(name)))
        {
            return Err(Error::config("the key of an aggregate is what it groups by: leave `key` out"));
        }
        let field = |(field, origin): (&Arc<Field>, &Option<usize>)| match origin
            .is_some_and(|origin| aggregation.schema.field(origin).may_hold_zero_dates())
        {
            true => Field::clone(field).with_zero_dates(),
            false => Field::clone(field),
        };
        let info = TableInfo { key, changes: true, repeats: true, native: serde_json::Map::new(), ..info };
        Table::new(info, after.schema.fields().iter().zip(&after.origins).map(field))
    }

    fn rowwise_table(&self, mut info: TableInfo, warnings: &mut Vec<Finding>) -> Result<Table> {
        let (steps, input) = (&self.before, self.table);
        let names = steps.schema.fields().iter().map(|field| field.name().as_str());
        let carrier = |index: usize| {
            Some(steps.schema.field(steps.origins.iter().position(|origin| *origin == Some(index))?).name().clone())
        };
        let own = |name: &String| {
            find_column(names.clone(), name).map_or(name.clone(), |place| steps.schema.field(place).name().clone())
        };
        let carried: Option<Vec<_>> = input.key_indices().into_iter().map(carrier).collect();
        info.key =
            self.options.key.as_ref().map_or(carried.clone().unwrap_or_default(), |key| key.iter().map(own).collect());
        info.repeats |= !info.changes && !info.key.is_empty() && carried.as_ref() != Some(&info.key);
        let mut warn = |text: String| warnings.push(Finding::warning(format!("{}: {text}", input.name())));
        if info.key.is_empty() && !input.info.key.is_empty() {
            if info.overlaps {
                return Err(Error::config(format!("the query loses the key, and {NEEDS_EXACT}, or select the key")));
            }
            warn(format!("the query loses the key ({}): select it unchanged, or set `key`", input.info.key.join(", ")));
        }
        if info.changes
            && steps.is_volatile
            && (steps.filters || info.key.is_empty() || carried.as_ref() != Some(&info.key))
        {
            warn(
                "the query depends on the clock or on chance, so a change may miss the row that it was made for".into(),
            );
        }
        if input.info.repeats && steps.filters {
            warn(
                "a row whose new version leaves the filter stays in the target, since its source gives no old values"
                    .into(),
            );
        }
        let field = |(field, origin): (&Arc<Field>, &Option<usize>)| match origin
            .and_then(|origin| input.columns().get(origin))
        {
            Some(copied) => Field::clone(copied).renamed(field.name()),
            None => Field::clone(field),
        };
        Table::new(info, steps.schema.fields().iter().zip(&steps.origins).map(field))
    }
}

impl Program {
    pub fn new(syntax: &Syntax, options: &Options, table: &Table) -> Result<Self> {
        let (mut statement, hidden) = syntax.for_table(table);
        let replaced = replaced_columns(&mut statement);
        // DataFusion acts on some metadata, and must not count on NOT NULL where a later definition may allow it.
        let plain = |field: &Arc<Field>| {
            let plain = Field::new(field.name(), field.data_type().clone(), true);
            if field.may_hold_zero_dates() { plain.with_zero_dates() } else { plain }
        };
        let fields =
            table.columns().iter().map(plain).chain(hidden.iter().map(|name| Field::new(*name, DataType::Utf8, false)));
        let scanned = Arc::new(Schema::new(Vec::from_iter(fields)));
        let plan = catalog::plan(statement, scanned.clone()).map_err(refusal)?;
        let mut planning = Planning {
            syntax,
            options,
            table,
            before: Steps::new(scanned.clone()),
            aggregation: None,
            names: Vec::new(),
        };
        planning.add(&plan)?;
        if let Some(name) = replaced.iter().find(|name| !planning.names.contains(&name.value)) {
            return Err(syntax::refusal(name.span, format!("REPLACE names {name}, which is no column")));
        } else if planning.aggregation.is_some() && table.info.changes && hidden.contains(&"_op") {
            return Err(unsupported("an aggregate takes back what updates and deletes remove, so it can't use _op"));
        } else if planning.aggregation.is_none() && (syntax.has_window || options.lateness.is_some()) {
            return Err(unsupported("a window, and `lateness`, need one TUMBLE in GROUP BY"));
        }
        planning.finish(plan.schema())?;
        let name = options.table.as_ref().map_or(table.name().clone(), |template| table.name().rename(template));
        let (info, mut warnings) = (TableInfo { name, ..table.info.clone() }, Vec::new());
        let output = match &planning.aggregation {
            Some(aggregation) => planning.grouped_table(aggregation, info),
            None => planning.rowwise_table(info, &mut warnings),
        }?;
        let Planning { before, aggregation, .. } = planning;
        Ok(Self { scanned, hidden, before, aggregation, output, has_own_key: options.key.is_some(), warnings })
    }

    /// The rows with the hidden columns that the query names.
    pub fn scan(&self, table: &Table, rows: &RecordBatch) -> Result<RecordBatch> {
        let (count, operations) = (rows.num_rows(), Operations::of(table, rows));
        // Both halves of an update must meet the same fate.
        let operation = |row| match operations.get(row) {
            Operation::UpdateBefore | Operation::UpdateAfter => "update",
            other => other.name(),
        };
        let hidden = self.hidden.iter().map(|name| {
            Arc::new(match *name {
                "_database" => StringArray::new_repeated(&table.name().database, count),
                "_table" => StringArray::new_repeated(&table.name().table, count),
                _ => StringArray::from_iter_values((0..count).map(operation)),
            }) as ArrayRef
        });
        let columns = rows.columns()[..table.columns().len()].iter().cloned().chain(hidden);
        Ok(RecordBatch::try_new(self.scanned.clone(), columns.collect())?)
    }
}
