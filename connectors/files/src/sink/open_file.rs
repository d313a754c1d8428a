//! A file of rows that is being written.

use std::sync::Arc;

use arrow_array::StringArray;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use weir_formats::{csv, json};

use weir_lakehouse::convert::cast_all;
use weir_lakehouse::layout::{Column, Kind};
use weir_lakehouse::rolling_writer;
use weir_sdk::storage::Upload;
use weir_sdk::table::OPERATION_COLUMN;
use weir_sdk::{ColumnMetadata, Operations, RecordBatch, Result, Table};

use super::config::Options;
use super::text::Spelling;
use crate::compression::{Compression, Encoder};
use crate::{Format, parquet_error};

/// The statistics of a column hold up to four whole values in memory, so one of larger values gets none.
const LARGE_VALUE_BYTES: usize = 4 << 20;

pub enum OpenFile {
    Parquet(Box<ArrowWriter<Upload>>, SchemaRef),
    Csv(Encoder, u8, csv::CsvDialect, Spelling),
    Json(Encoder, Spelling),
}

impl OpenFile {
    /// `sample` are rows like those to come.
    pub fn create(
        upload: Upload,
        format: Format,
        table: &Table,
        options: &Options,
        sample: &RecordBatch,
    ) -> Result<Self> {
        let spelling = Spelling::new(table, options)?;
        Ok(match format {
            Format::Csv => {
                let mut encoder = options.compression().encoder(upload)?;
                let mut header = Vec::new();
                if options.header.unwrap_or(true) {
                    csv::write_header(table, options.delimiter()?, &mut header);
                }
                encoder.write_all(&spelling.encode(&header)?)?;
                Self::Csv(encoder, options.delimiter()?, options.dialect(), spelling)
            }
            Format::Json => Self::Json(options.compression().encoder(upload)?, spelling),
            Format::Parquet | Format::Binary => {
                let stored = super::committer::as_stored(table, &options.as_json)?;
                let fields = stored.columns().iter().map(|field| Field::clone(field).without_weir_metadata());
                let operation = table.info.changes.then(|| Field::new(OPERATION_COLUMN, DataType::Utf8, false));
                let schema = Arc::new(Schema::new(fields.chain(operation).collect::<Vec<_>>()));
                let writer = ArrowWriter::try_new(upload, schema.clone(), Some(properties(table, options, sample)));
                Self::Parquet(Box::new(writer.map_err(parquet_error)?), schema)
            }
        })
    }

    pub fn write(&mut self, table: &Table, rows: &RecordBatch) -> Result<()> {
        let mut text = Vec::new();
        match self {
            Self::Csv(encoder, delimiter, dialect, spelling) => {
                let (table, rows) = spelling.respell(table, rows)?;
                dialect.write_rows(&table, &rows, *delimiter, &mut text);
                encoder.write_all(&spelling.encode(&text)?)
            }
            Self::Json(encoder, spelling) => {
                let (table, rows) = spelling.respell(table, rows)?;
                json::write_lines(&table, &rows, &mut text);
                encoder.write_all(&text)
            }
            Self::Parquet(writer, schema) => {
                let mut columns = rows.columns()[..table.columns().len()].to_vec();
                let operations = Operations::of(table, rows);
                for ((values, field), stored) in columns.iter_mut().zip(table.columns()).zip(schema.fields()) {
                    if field.data_type() != stored.data_type() {
                        *values = cast_all(field, values, &Column::new(field.name(), Kind::Text))?;
                    }
                }
                if table.info.changes {
                    columns.push(Arc::new(StringArray::from_iter_values(
                        (0..rows.num_rows()).map(|row| operations.get(row).name()),
                    )));
                }
                writer.write(&RecordBatch::try_new(schema.clone(), columns)?).map_err(parquet_error)
            }
        }
    }

    /// About how large the file would be if it ended now.
    pub fn size(&self) -> u64 {
        match self {
            Self::Parquet(writer, _) => (writer.bytes_written() + writer.in_progress_size()) as u64,
            Self::Csv(encoder, ..) | Self::Json(encoder, _) => encoder.bytes_written(),
        }
    }

    /// What `release_memory` would free.
    pub fn memory(&self) -> usize {
        if let Self::Parquet(writer, _) = self { writer.memory_size() } else { 0 }
    }

    pub fn release_memory(&mut self) -> Result<()> {
        if let Self::Parquet(writer, _) = self { writer.flush().map_err(parquet_error) } else { Ok(()) }
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::Parquet(writer, _) => writer.into_inner().map_err(parquet_error)?.finish(),
            Self::Csv(encoder, ..) | Self::Json(encoder, _) => encoder.finish(),
        }
    }
}

fn properties(table: &Table, options: &Options, sample: &RecordBatch) -> WriterProperties {
    let columns = table.columns().iter().map(AsRef::as_ref).zip(sample.columns());
    let codec = match options.parquet_compression() {
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Zstd => Codec::ZSTD(Default::default()),
        Compression::Snappy => Codec::SNAPPY,
    };
    let mut properties = rolling_writer::properties(columns.clone());
    for (field, values) in columns {
        if values.to_data().get_slice_memory_size().unwrap_or(0) / values.len().max(1) > LARGE_VALUE_BYTES {
            properties =
                properties.set_column_statistics_enabled(field.name().as_str().into(), EnabledStatistics::None);
        }
    }
    properties.set_compression(codec).set_key_value_metadata(Some(vec![rolling_writer::calendar_note()])).build()
}
