//! What DataFusion's planner may ask: the tables, the functions and the types.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion_common::alias::AliasGenerator;
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DataFusionError, Result, TableReference, plan_err};
use datafusion_expr::logical_plan::builder::LogicalTableSource;
use datafusion_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion_expr::{AggregateUDF, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_functions_aggregate::planner::AggregateFunctionPlanner;
use datafusion_functions_aggregate::{average, count, first_last, min_max, sum};
use datafusion_optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;
use datafusion_optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion_optimizer::simplify_expressions::SimplifyExpressions;
use datafusion_optimizer::{Analyzer, Optimizer, OptimizerConfig};
use datafusion_sql::planner::SqlToRel;
use datafusion_sql::sqlparser::ast::{self, Statement, TimezoneInfo};
use weir_sdk::zone::Zone;

use crate::casts::Casting;
use crate::functions::{AGGREGATES, own_functions};
use crate::nested::{self, Nesting};
use crate::operators::{Comparing, Computing};
use crate::syntax::INPUT;
use crate::times::{self, Zoning};

static FUNCTIONS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let own = own_functions().into_iter().chain(times::functions()).chain(nested::functions()).map(Arc::new);
    let all = datafusion_functions::all_default_functions().into_iter().chain(own);
    let names = |function: &ScalarUDF| [&[function.name().to_owned()], function.aliases()].concat();
    all.flat_map(|function| names(&function).into_iter().map(move |name| (name, function.clone()))).collect()
});

struct Catalog {
    input: SchemaRef,
    lookups: HashMap<String, SchemaRef>,
    options: ConfigOptions,
    planners: Vec<Arc<dyn ExprPlanner>>,
}

/// With its types made to fit, and no optimisation that would move a step.
pub fn plan(
    statement: Statement,
    input: SchemaRef,
    lookups: HashMap<String, SchemaRef>,
    zone: &Zone,
) -> Result<LogicalPlan> {
    let mut options = ConfigOptions::new();
    options.optimizer.max_passes = 1;
    let parser = &mut options.sql_parser;
    parser.enable_ident_normalization = false;
    parser.map_string_types_to_utf8view = false;
    // So that amount * 1.1 stays exact.
    parser.parse_float_as_decimal = true;
    parser.collect_spans = true;
    let planners: Vec<Arc<dyn ExprPlanner>> = vec![
        Arc::new(Nesting),
        Arc::new(Computing),
        Arc::new(CoreFunctionPlanner::default()),
        Arc::new(DatetimeFunctionPlanner),
        Arc::new(UnicodeFunctionPlanner),
        Arc::new(AggregateFunctionPlanner),
    ];
    let catalog = Catalog { input, lookups, options, planners };
    let written = SqlToRel::new(&catalog).sql_statement_to_plan(statement)?;
    let zoning = ApplyFunctionRewrites::new(vec![Arc::new(Nesting), Arc::new(Zoning(zone.clone())), Arc::new(Casting)]);
    let comparing = ApplyFunctionRewrites::new(vec![Arc::new(Comparing)]);
    let analyzer = Analyzer::with_rules(vec![Arc::new(comparing), Arc::new(TypeCoercion::new()), Arc::new(zoning)]);
    let typed = analyzer.execute_and_check(written, &catalog.options, |_, _| {})?;
    // Some functions, such as coalesce, can only run once they are simplified.
    let timeless = Timeless(Arc::new(catalog.options), Arc::default());
    Optimizer::with_rules(vec![Arc::new(SimplifyExpressions::new())]).optimize(typed, &timeless, |_, _| {})
}

/// DataFusion's own configuration reads a clock that a component does not have.
struct Timeless(Arc<ConfigOptions>, Arc<AliasGenerator>);

impl OptimizerConfig for Timeless {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        None
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.1
    }

    fn options(&self) -> Arc<ConfigOptions> {
        self.0.clone()
    }
}

/// With its place in the query, where DataFusion knows that.
pub fn refusal(error: DataFusionError) -> weir_sdk::Error {
    let message = error.find_root().message();
    // Some messages go on with every signature of a function.
    let message = message.lines().next().unwrap_or_default().replace("input.", "");
    match error.diagnostic().and_then(|diagnostic| diagnostic.span) {
        Some(span) => {
            weir_sdk::Error::config(format!("query, line {}, column {}: {message}", span.start.line, span.start.column))
        }
        None => weir_sdk::Error::config(format!("query: {message}")),
    }
}

impl ContextProvider for Catalog {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let is_input = name.to_string().eq_ignore_ascii_case(INPUT);
        match is_input.then_some(&self.input).or(self.lookups.get(&name.to_string())) {
            Some(schema) => Ok(Arc::new(LogicalTableSource::new(schema.clone()))),
            None => plan_err!(
                "it reads {name}, which is no [[lookup]], and its table is called {INPUT}: the stage's `tables` choose what that is"
            ),
        }
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        FUNCTIONS.get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let all = [
            count::count_udaf,
            sum::sum_udaf,
            average::avg_udaf,
            min_max::min_udaf,
            min_max::max_udaf,
            first_last::first_value_udaf,
            first_last::last_value_udaf,
        ];
        AGGREGATES.iter().position(|own| *own == name).map(|index| all[index]())
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        FUNCTIONS.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        AGGREGATES.map(String::from).to_vec()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}

/// DataFusion's own times are in nanoseconds, which end in the year 2262.
#[derive(Debug)]
struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, named: &ast::DataType) -> Result<Option<FieldRef>> {
        let time = |zone: Option<&str>| DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
        let data_type = match named {
            ast::DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => time(Some("UTC")),
            ast::DataType::Timestamp(..) | ast::DataType::Datetime(_) => time(None),
            ast::DataType::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                DataType::Time64(TimeUnit::Microsecond)
            }
            ast::DataType::Bytes(None) | ast::DataType::Binary(None) | ast::DataType::Varbinary(None) => {
                DataType::Binary
            }
            ast::DataType::Signed | ast::DataType::SignedInteger => DataType::Int64,
            ast::DataType::Unsigned | ast::DataType::UnsignedInteger => DataType::UInt64,
            ast::DataType::Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamp_ltz") => {
                time(Some("UTC"))
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
