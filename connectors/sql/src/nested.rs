//! Reaches into lists, maps and structs, and gives them as JSON.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringArray, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{
    Column, DFSchema, Result, ScalarValue, TableReference, internal_err, plan_datafusion_err, plan_err,
};
use datafusion_expr::expr_rewriter::FunctionRewrite;
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, GetFieldAccess, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility, lit,
};
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::name::find_column;
use weir_sdk::nested::members;

type Gives = dyn Fn(ReturnFieldArgs) -> Result<DataType> + Send + Sync;
type Body = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// A function whose arguments may have any type.
struct Untyped {
    name: String,
    signature: Signature,
    gives: Box<Gives>,
    body: Box<Body>,
}

impl std::fmt::Debug for Untyped {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl PartialEq for Untyped {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Untyped {}

impl Hash for Untyped {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Untyped {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its arguments' values", self.name)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(&self.name, (self.gives)(arguments)?, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        (self.body)(&arguments).map(ColumnarValue::Array)
    }
}

pub fn untyped_function(
    name: &str,
    arguments: usize,
    gives: impl Fn(ReturnFieldArgs) -> Result<DataType> + Send + Sync + 'static,
    body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    let signature = Signature::any(arguments, Volatility::Immutable);
    Untyped { name: name.to_owned(), signature, gives: Box::new(gives), body: Box::new(body) }.into()
}

/// Nested values become JSON.
pub fn as_text(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_nested() {
        return Ok(cast(values, &DataType::Utf8)?);
    }
    let text = |row| values.is_valid(row).then(|| Cell::Nested(values, row).to_text());
    Ok(Arc::new(StringArray::from_iter((0..values.len()).map(text))))
}

fn place_of(fields: &[FieldRef], name: Option<&str>) -> Result<usize> {
    let names = fields.iter().map(|field| field.name().as_str());
    let all = || Vec::from_iter(names.clone()).join(", ");
    let name = name.ok_or_else(|| plan_datafusion_err!("a struct's field is chosen by its name, one of {}", all()))?;
    find_column(names.clone(), name)
        .ok_or_else(|| plan_datafusion_err!("the struct has no field {name}, only {}", all()))
}

fn element_type(arguments: ReturnFieldArgs) -> Result<DataType> {
    let name = arguments.scalar_arguments[1].and_then(ScalarValue::try_as_str).flatten();
    let element = match (arguments.arg_fields[0].data_type(), arguments.arg_fields[1].data_type()) {
        (DataType::Struct(fields), _) => &fields[place_of(fields, name)?],
        (DataType::List(item), index) if index.is_integer() => item,
        (DataType::Map(entries, _), _) if let [_, value] = members(entries.data_type()) => value,
        (DataType::List(_), _) => return plan_err!("a list's item is chosen by its number, from 1"),
        _ => return plan_err!("only a list, map or struct has elements: for JSON, use json_value"),
    };
    Ok(element.data_type().clone())
}

/// NULL where the container is, or lacks the element.
fn element(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let all = &arguments[0];
    let keys = &arguments[1];
    let chosen = |values: &ArrayRef, place: &dyn Fn(usize) -> Option<usize>| {
        let place = |row| (all.is_valid(row) && keys.is_valid(row)).then(|| Some(place(row)? as u64)).flatten();
        Ok(take(values, &UInt64Array::from_iter((0..all.len()).map(place)), None)?)
    };
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match all.data_type() {
        DataType::Struct(fields) => {
            let name = as_text(keys)?;
            let place = place_of(fields, name.as_string::<i32>().iter().next().flatten())?;
            chosen(all.as_struct().column(place), &Some)
        }
        DataType::List(_) => {
            let list = all.as_list::<i32>();
            let numbers = cast(keys, &DataType::Int64)?;
            let index = |row| usize::try_from(numbers.as_primitive::<Int64Type>().value(row)).ok()?.checked_sub(1);
            chosen(list.values(), &|row| span(list.offsets(), row).nth(index(row)?))
        }
        _ => {
            let map = all.as_map();
            let plain = Field::new("", DataType::Null, true);
            let own = Cells::new(&plain, map.keys());
            let wanted = Cells::new(&plain, keys);
            chosen(map.values(), &|row| {
                let key = wanted.get(row).to_text();
                span(map.offsets(), row).rfind(|entry| own.get(*entry).to_text() == key)
            })
        }
    }
}

fn element_at() -> ScalarUDF {
    untyped_function("element_at", 2, element_type, element)
}

fn cardinality(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let all = &arguments[0];
    let offsets = all.as_list_opt::<i32>().map_or_else(|| all.as_map().offsets(), |list| list.offsets());
    Ok(Arc::new(Int32Array::new(offsets.lengths().map(|length| length as i32).collect(), all.nulls().cloned())))
}

pub fn functions() -> [ScalarUDF; 2] {
    let count = |arguments: ReturnFieldArgs| match arguments.arg_fields[0].data_type() {
        DataType::List(_) | DataType::Map(..) => Ok(DataType::Int32),
        _ => plan_err!("cardinality takes a list or a map"),
    };
    [element_at(), untyped_function("cardinality", 1, count, cardinality)]
}

#[derive(Debug)]
pub struct Nesting;

impl Nesting {
    /// Makes a cast of a nested value to text give JSON.
    pub fn apply(value: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        match value {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
                if field.data_type().is_string() && expr.get_type(schema)?.is_nested() =>
            {
                let to_json =
                    untyped_function("to_json", 1, |_| Ok(DataType::Utf8), |arguments| as_text(&arguments[0]));
                Ok(Transformed::yes(to_json.call(vec![*expr])))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}

impl FunctionRewrite for Nesting {
    fn name(&self) -> &str {
        "nesting"
    }

    fn rewrite(&self, value: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Self::apply(value, schema)
    }
}

impl ExprPlanner for Nesting {
    fn plan_field_access(&self, access: RawFieldAccessExpr, _: &DFSchema) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let key = match access.field_access {
            GetFieldAccess::NamedStructField { name } => lit(name),
            GetFieldAccess::ListIndex { key } => *key,
            GetFieldAccess::ListRange { .. } => return plan_err!("Weir can't take a range of a list"),
        };
        Ok(PlannerResult::Planned(element_at().call(vec![access.expr, key])))
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        table: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let column = Expr::Column(Column::new(table.cloned(), field.name()));
        Ok(PlannerResult::Planned(names.iter().fold(column, |outer, name| element_at().call(vec![outer, lit(name)]))))
    }
}
