//! What the library would read otherwise than a file's writer meant it, at any depth.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float16Type, Float32Type, TimestampMicrosecondType, TimestampMillisecondType};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::Type;
use weir_sdk::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};
use weir_sdk::nested::{leaves, map_fields, map_values};
use weir_sdk::zone::Zone;
use weir_sdk::{ColumnMetadata, Error, Result};

use crate::convert::batch;

/// 1582-10-15, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01. Before it, Java's old calendar gives a zone its present standard offset.
const FIRST_ZONED_MICROS: i64 = -25_567 * MICROS_PER_DAY;
/// Noon on 2025-01-15 and on 2025-07-15, of which one has the standard offset.
const SEASONS: [i64; 2] = [1_736_942_400, 1_752_580_800];

#[derive(Clone, Copy, PartialEq)]
enum Correction {
    None,
    Float16,
    /// Old days count in the Julian calendar.
    Julian,
}

pub struct Corrections {
    pub schema: SchemaRef,
    /// For each column, those of its leaves.
    columns: Vec<Vec<Correction>>,
    /// The writer's, which only old instants need.
    zone: Result<Zone>,
}

pub fn opaque_type(stored: &Type) -> Option<&'static str> {
    match stored.get_basic_info().logical_type_ref() {
        Some(LogicalType::Geometry { .. }) => Some("GEOMETRY"),
        Some(LogicalType::Geography { .. }) => Some("GEOGRAPHY"),
        Some(LogicalType::Variant { .. }) => Some("VARIANT"),
        _ if stored.is_group() => stored.get_fields().iter().find_map(|member| opaque_type(member)),
        _ => None,
    }
}

/// Also returns the schema to read with. `plain` has Parquet's own types, and `written` the writer's in Arrow.
pub fn of(about: &FileMetaData, plain: &Schema, written: &Schema) -> Result<(SchemaRef, Corrections)> {
    let pairs = about.key_value_metadata().map_or(&[][..], Vec::as_slice);
    let note =
        |key: &str| pairs.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_deref().unwrap_or_default());
    let is_before = |version: &str| note("org.apache.spark.version").is_some_and(|own| own < version);
    let is_julian = |stored: Physical, data_type: &DataType| match (stored, data_type) {
        (Physical::INT96, _) => is_before("3.1") || note("org.apache.spark.legacyINT96").is_some(),
        (_, DataType::Date32) if note("writer.date.proleptic") == Some("false") => true,
        (_, DataType::Date32 | DataType::Timestamp(_, Some(_))) => {
            is_before("3.0") || note("org.apache.spark.legacyDateTime").is_some()
        }
        _ => false,
    };
    let mut described = written.fields().iter().flat_map(|field| leaves(field)).zip(about.schema_descr().columns());
    let mut read = Vec::new();
    let mut given = Vec::new();
    let mut columns = Vec::new();
    for field in plain.fields() {
        let mut corrections = Vec::new();
        let field = map_fields(field, &mut |leaf| {
            let Some((written, stored)) = described.next() else { return leaf.clone() };
            corrections.push(match leaf.data_type() {
                DataType::Float16 => Correction::Float16,
                other if is_julian(stored.physical_type(), other) => Correction::Julian,
                _ => Correction::None,
            });
            match written.data_type() {
                DataType::Duration(_) | DataType::Timestamp(..) if *leaf.data_type() == DataType::Int64 => {
                    leaf.clone().with_data_type(written.data_type().clone())
                }
                // In nanoseconds, dates beyond 2262 would wrap around.
                _ if stored.physical_type() == Physical::INT96 => {
                    leaf.clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None))
                }
                _ if written.is_json() || stored.converted_type() == ConvertedType::JSON => leaf.clone().with_json(),
                _ => leaf.clone(),
            }
        });
        given.push(map_fields(&field, &mut widened));
        read.push(field);
        columns.push(corrections);
    }
    let zone = note("org.apache.spark.timeZone");
    let corrections = Corrections {
        schema: Arc::new(Schema::new(given)),
        columns,
        zone: zone.map_or(Ok(Zone::default()), java_zone),
    };
    Ok((Arc::new(Schema::new(read)), corrections))
}

/// Java also has names such as GMT+8.
fn java_zone(name: &str) -> Result<Zone> {
    let offset =
        name.trim_start_matches(['G', 'M', 'T', 'U', 'C']).split_at_checked(1).filter(|(sign, _)| "+-".contains(sign));
    let spelled = offset.map(|(sign, rest)| (sign, rest.split_once(':').unwrap_or((rest, "00"))));
    let parsed = Zone::parse(
        &spelled.map_or(name.to_owned(), |(sign, (hours, minutes))| format!("{sign}{hours:0>2}:{minutes}")),
    );
    parsed.map_err(|_| {
        Error::data(format!("it has a time before 1900 in Spark's old calendar and the unknown zone {name}"))
    })
}

fn widened(leaf: &Field) -> Field {
    if *leaf.data_type() == DataType::Float16 { leaf.clone().with_data_type(DataType::Float32) } else { leaf.clone() }
}

/// The day that has the same date in the Gregorian calendar. A leap day that this lacks becomes the first of March.
fn gregorian_day(day: i64) -> i64 {
    // Years begin in March here, and count from 4801 BC.
    let year = (4 * (day + 2_472_670) + 3).div_euclid(1461);
    if day >= FIRST_GREGORIAN_DAY { day } else { day + 38 - year.div_euclid(100) + year.div_euclid(400) }
}

impl Corrections {
    pub fn changes(&self, column: usize) -> bool {
        self.columns[column].iter().any(|correction| *correction != Correction::None)
    }

    /// The instant at which the writer's zone shows the same date and time.
    fn gregorian_instant(&self, micros: i64) -> Result<i64> {
        if micros >= FIRST_ZONED_MICROS {
            return Ok(micros);
        }
        let zone = self.zone.as_ref().map_err(Error::clone)?;
        let offset_at = |second| i64::from(zone.offset_at(second)) * MICROS_PER_SECOND;
        let clock = micros.saturating_add(offset_at(SEASONS[0]).min(offset_at(SEASONS[1])));
        let day = clock.div_euclid(MICROS_PER_DAY);
        let clock = clock.saturating_add((gregorian_day(day) - day) * MICROS_PER_DAY);
        Ok(clock.saturating_sub(offset_at(clock.div_euclid(MICROS_PER_SECOND))))
    }

    fn correct(&self, values: &ArrayRef, correction: Correction) -> Result<ArrayRef> {
        Ok(match (correction, values.data_type()) {
            (Correction::Float16, _) => {
                Arc::new(values.as_primitive::<Float16Type>().unary::<_, Float32Type>(|value| value.to_f32()))
            }
            (Correction::Julian, DataType::Date32) => Arc::new(
                values.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| gregorian_day(day.into()) as i32),
            ),
            (Correction::Julian, DataType::Timestamp(TimeUnit::Microsecond, zone)) => {
                let old = values.as_primitive::<TimestampMicrosecondType>();
                let new = old.try_unary::<_, TimestampMicrosecondType, _>(|micros| self.gregorian_instant(micros))?;
                Arc::new(new.with_timezone_opt(zone.clone()))
            }
            (Correction::Julian, DataType::Timestamp(TimeUnit::Millisecond, zone)) => {
                let old = values.as_primitive::<TimestampMillisecondType>();
                let new = old.try_unary::<_, TimestampMillisecondType, Error>(|millis| {
                    millis.checked_mul(1000).map_or(Ok(millis), |micros| Ok(self.gregorian_instant(micros)? / 1000))
                })?;
                Arc::new(new.with_timezone_opt(zone.clone()))
            }
            _ => values.clone(),
        })
    }

    /// `rows` have these of the file's columns.
    pub fn apply(&self, rows: RecordBatch, columns: &[usize]) -> Result<RecordBatch> {
        if !columns.iter().any(|column| self.changes(*column)) {
            return Ok(rows);
        }
        let corrected = |(values, column): (&ArrayRef, &usize)| {
            let mut corrections = self.columns[*column].iter().copied();
            let mut leaf = |leaf: &ArrayRef| self.correct(leaf, corrections.next().unwrap_or(Correction::None));
            map_values(values, self.schema.field(*column).data_type(), &mut leaf)
        };
        let values = rows.columns().iter().zip(columns).map(corrected).collect::<Result<_>>()?;
        batch(&Arc::new(self.schema.project(columns)?), values, rows.num_rows())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_julian_date_keeps_its_spelling() {
        // 0001-01-01, 1000-02-28, 1000-03-01, 1582-10-04 and 1582-10-15.
        let julian = [-719_164, -354_222, -354_220, -141_428, -141_427];
        assert_eq!(julian.map(gregorian_day), [-719_162, -354_227, -354_226, -141_438, -141_427]);
    }
}
