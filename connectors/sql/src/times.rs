//! Makes a query take instants apart, and put them together, by the clocks of the job's zone. DataFusion sees only UTC.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Int64Type, TimeUnit, TimestampMicrosecondType};
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{DFSchema, Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::expr_rewriter::FunctionRewrite;
use datafusion_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TryCast, Volatility,
};
use weir_sdk::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, is_zero_micros};
use weir_sdk::cell::Cell;
use weir_sdk::time::Moment;
use weir_sdk::zone::Zone;

use crate::functions::{WINDOW_START, function};

pub const CLOCK_TIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const HOUR: i64 = 3600 * MICROS_PER_SECOND;
/// These read an instant's calendar or clock.
const TAKING_APART: [&str; 6] = ["date_part", "date_trunc", "to_char", "to_date", "to_local_time", "to_time"];

fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

fn to_clock(zone: &Zone, instant: i64) -> i64 {
    let offset = if is_zero_micros(instant) { 0 } else { zone.offset_at(instant.div_euclid(MICROS_PER_SECOND)) };
    instant.saturating_add(i64::from(offset) * MICROS_PER_SECOND)
}

/// As in Java: a time that occurs twice is the first, and one that is skipped has the offset from before.
fn to_instant(zone: &Zone, clock: i64) -> i64 {
    if is_zero_micros(clock) {
        return clock;
    }
    let second = clock.div_euclid(MICROS_PER_SECOND);
    let skipped = || zone.offset_at(second - MICROS_PER_DAY / MICROS_PER_SECOND).into();
    let offset = zone.instants(second).map_or_else(skipped, |[first, _]| second - first);
    clock.saturating_sub(offset * MICROS_PER_SECOND)
}

/// The instant at which a period of this width began, whose `start` is a clock time. Short ones keep the two hours apart
/// that have one clock time.
fn period_start(zone: &Zone, instant: i64, start: i64, width: i64) -> i64 {
    if width <= HOUR { instant - (to_clock(zone, instant) - start) } else { to_instant(zone, start) }
}

/// The start that lies a multiple of `step` from this one.
pub fn shifted_start(zone: &Zone, start: i64, step: i64, by: i64) -> i64 {
    if step <= HOUR || by == 0 {
        return start.saturating_add(by);
    }
    // A start that the clocks skipped has moved.
    let clock = to_clock(zone, start);
    to_instant(zone, (clock - clock.rem_euclid(step)).saturating_add(by))
}

pub fn cast(value: Expr, data_type: DataType) -> Expr {
    Expr::Cast(Cast::new(Box::new(value), data_type))
}

fn micros(values: &ArrayRef) -> &TimestampMicrosecondArray {
    values.as_primitive::<TimestampMicrosecondType>()
}

/// A length in microseconds, unless it has months.
fn width_of(interval: &Expr) -> Option<i64> {
    let Some(ScalarValue::IntervalMonthDayNano(Some(span))) = interval.as_literal() else { return None };
    let width = i64::from(span.days).checked_mul(MICROS_PER_DAY)?.checked_add(span.nanoseconds / 1000)?;
    (span.months == 0 && width > 0).then_some(width)
}

#[derive(Debug)]
pub struct Zoning(pub Zone);

impl Zoning {
    fn clock_time(&self, instant: Expr) -> Expr {
        let zone = self.0.clone();
        let convert = move |arguments: &[ArrayRef]| {
            let clocks = micros(&arguments[0]).unary::<_, TimestampMicrosecondType>(|instant| to_clock(&zone, instant));
            Ok(Arc::new(clocks) as ArrayRef)
        };
        function("clock_time", vec![instant_type()], CLOCK_TIME, convert).call(vec![cast(instant, instant_type())])
    }

    fn instant(&self, clock: Expr) -> Expr {
        let zone = self.0.clone();
        let convert = move |arguments: &[ArrayRef]| {
            let instants = micros(&arguments[0]).unary::<_, TimestampMicrosecondType>(|clock| to_instant(&zone, clock));
            Ok(Arc::new(instants.with_timezone("UTC")) as ArrayRef)
        };
        function("instant", vec![CLOCK_TIME], instant_type(), convert).call(vec![cast(clock, CLOCK_TIME)])
    }

    /// The same text with an offset, if it is a time without one.
    fn with_offset(&self, text: Expr) -> Expr {
        let zone = self.0.clone();
        let respell = move |text: &str| {
            // Only a text without an offset reads otherwise in another zone.
            let elsewhere = chrono::FixedOffset::east_opt(3600)?;
            let clock = string_to_datetime(&chrono::Utc, text).ok()?.timestamp_micros();
            let is_local = string_to_datetime(&elsewhere, text).ok()?.timestamp_micros() != clock;
            Some(Cell::of_ticks(to_instant(&zone, clock), TimeUnit::Microsecond, true).filter(|_| is_local)?.to_text())
        };
        let convert = move |arguments: &[ArrayRef]| {
            let texts = arguments[0].as_string::<i32>().iter();
            let texts = texts.map(|text| text.map(|text| respell(text).unwrap_or_else(|| text.to_owned())));
            Ok(Arc::new(StringArray::from_iter(texts)) as ArrayRef)
        };
        function("with_offset", vec![DataType::Utf8], DataType::Utf8, convert).call(vec![cast(text, DataType::Utf8)])
    }

    /// What to cast in place of the value. None if no zone plays a part.
    fn before_cast(&self, value: &Expr, wanted: &DataType, schema: &DFSchema) -> Result<Option<Expr>> {
        let is_shown = |data_type: &DataType| data_type.is_temporal() || data_type.is_string();
        let own = value.get_type(schema)?;
        Ok(match (is_instant(&own), is_instant(wanted)) {
            (true, false) if is_shown(wanted) => Some(self.clock_time(value.clone())),
            (false, true) if own.is_string() => Some(self.with_offset(value.clone())),
            (false, true) if own.is_temporal() => Some(self.instant(value.clone())),
            _ => None,
        })
    }

    /// It keeps its name and arguments, by which a window is known.
    fn bin(&self, arguments: &[Expr], width: i64, gives: DataType, schema: &DFSchema) -> Result<Expr> {
        let zone = self.0.clone();
        let wanted = gives.clone();
        let start = move |instant: i64| {
            let clock = to_clock(&zone, instant);
            period_start(&zone, instant, clock - clock.rem_euclid(width), width)
        };
        let bin = move |arguments: &[ArrayRef]| {
            let starts = micros(&arguments[1]).unary::<_, TimestampMicrosecondType>(&start).with_timezone("UTC");
            Ok(cast_with_options(&starts, &wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
        };
        let takes = vec![arguments[0].get_type(schema)?, instant_type()];
        let arguments = vec![arguments[0].clone(), cast(arguments[1].clone(), instant_type())];
        Ok(function(WINDOW_START, takes, gives, bin).call(arguments))
    }

    fn call(&self, call: &ScalarFunction, gives: DataType, schema: &DFSchema) -> Result<Option<Expr>> {
        let types = call.args.iter().map(|argument| argument.get_type(schema)).collect::<Result<Vec<_>>>()?;
        let part = call.args.first().and_then(|first| first.as_literal()?.try_as_str()?).map(str::to_lowercase);
        let again = |arguments: Vec<Expr>| Expr::ScalarFunction(ScalarFunction::new_udf(call.func.clone(), arguments));
        let local = || {
            let each = call.args.iter().cloned().zip(&types);
            again(each.map(|(value, own)| if is_instant(own) { self.clock_time(value) } else { value }).collect())
        };
        Ok(match (call.name(), &call.args[..]) {
            ("to_unixtime", [time]) => self
                .before_cast(time, &instant_type(), schema)?
                .filter(|_| !types[0].is_numeric())
                .map(|time| again(vec![time])),
            _ if !types.iter().any(is_instant) || part.as_deref() == Some("epoch") => None,
            (WINDOW_START, [width, _]) if let Some(width) = width_of(width) => {
                Some(self.bin(&call.args, width, gives, schema)?)
            }
            // The hour that occurs twice stays two.
            ("date_trunc", [_, time])
                if !["day", "week", "month", "quarter", "year"].contains(&part.as_deref().unwrap_or("day")) =>
            {
                Some(cast(time.clone() - (self.clock_time(time.clone()) - local()), gives))
            }
            (WINDOW_START | "date_trunc", _) => Some(cast(self.instant(local()), gives)),
            (name, _) if TAKING_APART.contains(&name) => Some(cast(local(), gives)),
            _ => None,
        })
    }

    /// Days and months, and the end of a long window, go by the calendar.
    fn shift(&self, sum: &BinaryExpr, gives: DataType, schema: &DFSchema) -> Result<Option<Expr>> {
        let is_left = is_instant(&sum.left.get_type(schema)?);
        let (time, interval) = if is_left { (&sum.left, &sum.right) } else { (&sum.right, &sum.left) };
        // After GROUP BY, a window's start is a column with the name of its call.
        let is_window = time.schema_name().to_string().trim_start_matches('(').starts_with(WINDOW_START);
        let is_calendar = match interval.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(span))) => {
                span.months != 0 || span.days != 0 || (is_window && span.nanoseconds / 1000 > HOUR)
            }
            _ => false,
        };
        let local = BinaryExpr::new(Box::new(self.clock_time(*time.clone())), sum.op, interval.clone());
        Ok((is_calendar && is_instant(&gives)).then(|| cast(self.instant(Expr::BinaryExpr(local)), gives)))
    }

    /// For one step of an expression whose types already fit.
    pub fn apply(&self, value: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let zoned = match &value {
            _ if self.0.is_utc() => None,
            Expr::Cast(Cast { expr, field }) => self
                .before_cast(expr, field.data_type(), schema)?
                .map(|own| Expr::Cast(Cast::new_from_field(Box::new(own), field.clone()))),
            Expr::TryCast(TryCast { expr, field }) => self
                .before_cast(expr, field.data_type(), schema)?
                .map(|own| Expr::TryCast(TryCast { expr: Box::new(own), field: field.clone() })),
            Expr::ScalarFunction(call) => self.call(call, value.get_type(schema)?, schema)?,
            Expr::BinaryExpr(sum) if matches!(sum.op, Operator::Plus | Operator::Minus) => {
                self.shift(sum, value.get_type(schema)?, schema)?
            }
            _ => None,
        };
        Ok(zoned.map_or(Transformed::no(value), Transformed::yes))
    }
}

impl FunctionRewrite for Zoning {
    fn name(&self) -> &str {
        "time_zone"
    }

    fn rewrite(&self, value: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        self.apply(value, schema)
    }
}

/// It gives text for text, as Flink's does, and else a clock time, as MySQL's does.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ConvertTz(Signature);

impl ScalarUDFImpl for ConvertTz {
    fn name(&self) -> &str {
        "convert_tz"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [time, _, _] = types else { return plan_err!("convert_tz takes a time and two zones") };
        Ok(vec![if time.is_string() { DataType::Utf8 } else { CLOCK_TIME }, DataType::Utf8, DataType::Utf8])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.coerce_types(types)?.swap_remove(0))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        let texts = arguments[0].as_string_opt::<i32>();
        if texts.iter().flat_map(|texts| texts.iter().flatten()).any(has_offset) {
            return Err(exec_datafusion_err!("convert_tz takes a time without an offset"));
        }
        let clocks = cast_with_options(&arguments[0], &CLOCK_TIME, &CastOptions { safe: false, ..Default::default() })?;
        let [mut from, mut to] = [1, 2].map(|place| Zones { names: arguments[place].as_string::<i32>(), last: None });
        let convert = |(row, clock): (usize, Option<i64>)| {
            let zones = from.get(row)?.zip(to.get(row)?);
            Ok(clock.zip(zones).map(|(clock, (from, to))| to_clock(to, to_instant(from, clock))))
        };
        let converted =
            micros(&clocks).iter().enumerate().map(convert).collect::<Result<TimestampMicrosecondArray>>()?;
        let spell = |clock: Option<i64>| Some(Cell::of_ticks(clock?, TimeUnit::Microsecond, false)?.to_text());
        Ok(ColumnarValue::Array(match texts {
            Some(_) => Arc::new(StringArray::from_iter(converted.iter().map(spell))),
            None => Arc::new(converted),
        }))
    }
}

fn has_offset(text: &str) -> bool {
    Moment::parse(text.trim().as_bytes()).is_some_and(|moment| moment.offset.is_some())
}

/// A column of zones' names, most often all the same.
struct Zones<'a> {
    names: &'a StringArray,
    last: Option<(&'a str, Zone)>,
}

impl Zones<'_> {
    fn get(&mut self, row: usize) -> Result<Option<&Zone>> {
        if arrow::array::Array::is_null(self.names, row) {
            return Ok(None);
        }
        let name = self.names.value(row);
        if self.last.as_ref().is_none_or(|(last, _)| *last != name) {
            // Flink writes an offset as GMT+08:00.
            let offset =
                ["GMT", "UTC"].iter().find_map(|word| name.strip_prefix(word)).filter(|rest| rest.contains(':'));
            let zone = Zone::parse(offset.unwrap_or(name)).map_err(|_| exec_datafusion_err!("a zone is unknown"))?;
            self.last = Some((name, zone));
        }
        Ok(self.last.as_ref().map(|(_, zone)| zone))
    }
}

pub fn functions() -> Vec<ScalarUDF> {
    let instant_of = |arguments: &[ArrayRef]| {
        let [ticks, digits] = [0, 1].map(|place| arguments[place].as_primitive::<Int64Type>());
        let instant = |(ticks, digits): (Option<i64>, Option<i64>)| {
            let Some((ticks, digits)) = ticks.zip(digits) else { return Ok(None) };
            let micros = (0..=6).contains(&digits).then(|| ticks.checked_mul(10_i64.pow(6 - digits as u32))).flatten();
            micros.map(Some).ok_or_else(|| exec_datafusion_err!("a time is out of range"))
        };
        let instants = ticks.iter().zip(digits).map(instant).collect::<Result<TimestampMicrosecondArray>>()?;
        Ok(Arc::new(instants.with_timezone("UTC")) as ArrayRef)
    };
    vec![
        function("instant_of", vec![DataType::Int64; 2], instant_type(), instant_of),
        ScalarUDF::new_from_impl(ConvertTz(Signature::user_defined(Volatility::Immutable))),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_days_window_is_as_long_as_the_day() {
        let berlin = Zone::parse("Europe/Berlin").unwrap();
        let instant = |text: &str| Moment::parse(text.as_bytes()).unwrap().instant().unwrap();
        for (start, hours) in
            [("2024-10-27 00:00+02:00", 25), ("2024-03-31 00:00+01:00", 23), ("2024-07-01 00:00+02:00", 24)]
        {
            assert_eq!(
                shifted_start(&berlin, instant(start), MICROS_PER_DAY, MICROS_PER_DAY) - instant(start),
                hours * HOUR
            );
        }
    }
}
