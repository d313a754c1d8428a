//! Fits a file's records to the table's columns.

use arrow_array::{ArrayRef, BooleanArray, new_null_array};
use arrow_schema::DataType;
use weir_formats::input::Mark;
use weir_formats::json;
use weir_sdk::builder::{BatchBuilder, ColumnBuilder};
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::source::{Budget, Unreadable};
use weir_sdk::storage::Object;
use weir_sdk::value::{Raw, ValueParser};

use weir_sdk::{Error, RecordBatch, Result, Table};

use super::config::Options;
use super::schema::{check_same_type, column_for};
use super::text_file::{Next, Record, TextFile};
use super::{Place, Portion};
use weir_lakehouse::parquet_file::{ParquetFile, ParquetRows};

/// The column, and the cause.
type Refusal = (Option<String>, String);

/// What each column is when the file lacks it: the value in a `name=value` folder, or None for NULL.
fn folder_values(file: &Object, table: &Table) -> Vec<Option<String>> {
    let mut values = vec![None; table.columns().len()];
    for (name, value) in weir_hive::path::partitions(&file.path) {
        column_for(table.column_names(), &name, &[]).inspect(|index| values[*index] = value);
    }
    values
}

/// The table's column for each name in a header.
fn match_header(names: &[String], table: &Table, options: &Options, file: &Object) -> Result<Vec<Option<usize>>> {
    let columns: Vec<_> = names.iter().map(|name| column_for(table.column_names(), name, names)).collect();
    let in_folders: Vec<_> = weir_hive::path::partitions(&file.path)
        .iter()
        .map(|(name, _)| column_for(table.column_names(), name, &[]))
        .collect();
    let lacking = (0..table.columns().len())
        .find(|index| !columns.contains(&Some(*index)) && !in_folders.contains(&Some(*index)));
    match (&options.columns, names.iter().zip(&columns).find(|(_, column)| column.is_none()), lacking) {
        // The next attempt finds it, and widens the table.
        (None, Some((name, _)), _) => Err(Error::transient(format!("it has the new column {name}"))),
        (Some(_), _, Some(index)) if !names.is_empty() => {
            Err(Error::data(format!("it lacks the column {}", table.columns()[index].name())))
        }
        _ => Ok(columns),
    }
}

pub struct TextReading {
    file: TextFile,
    path: String,
    fitting: Fitting,
}

struct Fitting {
    parsers: Vec<ValueParser>,
    defaults: Vec<Option<String>>,
    /// By the number of a name in the file.
    columns: Vec<Option<usize>>,
    ignores_others: bool,
    is_filled: Vec<bool>,
}

impl TextReading {
    pub fn open(file: &Object, table: &Table, options: &Options, place: Option<Place>) -> Result<Self> {
        let text = TextFile::open(file, options, place)?;
        let columns = match_header(&text.names.all, table, options, file)?;
        let mut marks = vec![None; table.columns().len()];
        for (column, own) in columns.iter().zip(&text.marks) {
            column.inspect(|index| marks[*index] = Some(*own));
        }
        let parser = |(field, marks): (&arrow_schema::FieldRef, Option<_>)| {
            marks
                .into_iter()
                .fold(ValueParser::new(field).with_zone(options.time_zone.clone()), ValueParser::with_marks)
        };
        let fitting = Fitting {
            parsers: table.columns().iter().zip(marks).map(parser).collect(),
            defaults: folder_values(file, table),
            columns,
            ignores_others: options.columns.is_some(),
            is_filled: vec![false; table.columns().len()],
        };
        Ok(Self { file: text, path: file.path.clone(), fitting })
    }

    pub fn read(&mut self, table: &Table, budget: Budget) -> Result<Portion> {
        let mut batch = BatchBuilder::new(table, budget.rows.min(1024))?;
        let end = self.file.offset() + budget.bytes as u64;
        let mut unreadable = Vec::new();
        let mut blank_lines = 0;
        let mut lines = None;
        let mut has_ended = false;
        while batch.rows() + unreadable.len() < budget.rows && self.file.offset() < end && !has_ended {
            match self.file.read()? {
                Next::End => has_ended = true,
                Next::Blank => blank_lines += 1,
                Next::Record(record) => match self.fitting.push(table, &record, &mut batch.columns) {
                    Ok(()) => {
                        batch.end_row();
                        lines = Some((lines.map_or(record.line, |(first, _)| first), record.line));
                    }
                    Err((column, cause)) => {
                        batch.cancel_row();
                        let text = record.written.trim_ascii_end();
                        let raw = str::from_utf8(text)
                            .map_or_else(|_| serde_json::json!({ "base64": Cell::Bytes(text).to_text() }), Into::into);
                        unreadable.push(Unreadable {
                            table: table.name().clone(),
                            position: format!("{}, line {}", self.path, record.line),
                            column,
                            cause,
                            raw,
                            is_row: false,
                        });
                    }
                },
            }
        }
        let numbering =
            lines.filter(|(first, last)| last - first + 1 == batch.rows() as u64).map(|(first, _)| ("line", first));
        let stored_bytes = self.file.stored_bytes.get();
        let next = (!has_ended).then(|| self.file.place());
        Ok(Portion { rows: batch.finish()?, numbering, unreadable, blank_lines, stored_bytes, next })
    }
}

impl Fitting {
    fn push(&mut self, table: &Table, record: &Record, out: &mut [ColumnBuilder]) -> Result<(), Refusal> {
        self.columns.extend(
            record.names[self.columns.len()..].iter().map(|name| column_for(table.column_names(), name, record.names)),
        );
        self.is_filled.fill(false);
        let refusal = |index: usize, cause: String| (Some(table.columns()[index].name().clone()), cause);
        for (number, raw) in record.values.as_ref().map_err(|cause| (None, cause.clone()))? {
            let Some(index) = self.columns[*number] else {
                if self.ignores_others || *raw == Raw::Null {
                    continue;
                }
                return Err((
                    Some(record.names[*number].clone()),
                    "the records that gave the table its columns lack this key".into(),
                ));
            };
            if std::mem::replace(&mut self.is_filled[index], true) {
                return Err(refusal(index, "the record has this key twice".into()));
            }
            // So that a file gives the same value however it was indented.
            let pushed = match raw {
                Raw::Json(text) if text.starts_with(['{', '[']) => {
                    self.parsers[index].push(&Raw::Json(&json::compact(text)), &mut out[index])
                }
                _ => self.parsers[index].push(raw, &mut out[index]),
            };
            pushed.map_err(|cause| refusal(index, cause))?;
        }
        for index in (0..out.len()).filter(|index| !self.is_filled[*index]) {
            let value = self.defaults[index].as_deref().map_or(Raw::Null, Raw::Untyped);
            self.parsers[index].push(&value, &mut out[index]).map_err(|cause| refusal(index, cause))?;
        }
        Ok(())
    }
}

pub struct ParquetReading {
    rows: ParquetRows,
    file: Object,
    defaults: Vec<Option<String>>,
    /// The table's column for each that is read.
    columns: Vec<usize>,
}

impl ParquetReading {
    pub fn open(file: &Object, table: &Table, options: &Options, place: Option<Place>, budget: Budget) -> Result<Self> {
        let parquet = ParquetFile::open(file)?;
        let fields = parquet.schema().fields().clone();
        let matched =
            match_header(&Vec::from_iter(fields.iter().map(|field| field.name().clone())), table, options, file)?;
        let (read, columns): (Vec<usize>, Vec<usize>) =
            matched.iter().enumerate().filter_map(|(own, column)| Some((own, (*column)?))).unzip();
        read.iter()
            .zip(&columns)
            .try_for_each(|(own, column)| check_same_type(&fields[*own], &table.columns()[*column]))?;
        let rows = parquet.rows(&read, place.unwrap_or_default().mark.offset, budget)?;
        Ok(Self { rows, file: file.clone(), defaults: folder_values(file, table), columns })
    }

    fn constant(&self, table: &Table, index: usize, rows: usize) -> Result<ArrayRef> {
        let field = &table.columns()[index];
        let Some(value) = &self.defaults[index] else { return Ok(new_null_array(field.data_type(), rows)) };
        let parser = ValueParser::new(field);
        let mut column = ColumnBuilder::new(field.data_type(), rows)?;
        let pushed = (0..rows).try_for_each(|_| parser.push(&Raw::Untyped(value), &mut column));
        pushed
            .map_err(|cause| Error::data(format!("its folder for {}: {cause}", field.name())))
            .and_then(|()| column.finish())
    }

    pub fn read(&mut self, table: &Table) -> Result<Portion> {
        let first = self.rows.read + 1;
        let stored = self.rows.next_batch()?;
        let count = stored.as_ref().map_or(0, RecordBatch::num_rows);
        let column = |index: usize| {
            let own = stored
                .as_ref()
                .zip(self.columns.iter().position(|column| *column == index))
                .map(|(stored, own)| stored.column(own));
            own.filter(|own| *own.data_type() != DataType::Null).map_or_else(
                || self.constant(table, index, count),
                |own| weir_sdk::nested::extended(own, table.columns()[index].data_type()),
            )
        };
        let mut columns = (0..table.columns().len()).map(column).collect::<Result<Vec<_>>>()?;
        let unreadable = self.remove_keyless(table, &mut columns, first)?;
        Ok(Portion {
            rows: RecordBatch::try_new(table.schema.clone(), columns)?,
            numbering: unreadable.is_empty().then_some(("row", first)),
            unreadable,
            blank_lines: 0,
            stored_bytes: (self.file.size as f64 * self.rows.read as f64 / self.rows.total.max(1) as f64) as u64,
            next: (self.rows.read < self.rows.total)
                .then_some(Place { mark: Mark { offset: self.rows.read, ..Mark::default() }, framing: None }),
        })
    }

    fn remove_keyless(&self, table: &Table, columns: &mut Vec<ArrayRef>, first: u64) -> Result<Vec<Unreadable>> {
        let key: Vec<_> = table.key_indices().into_iter().filter(|index| columns[*index].null_count() > 0).collect();
        if key.is_empty() {
            return Ok(Vec::new());
        }
        let lacking: Vec<_> =
            (0..columns[0].len()).map(|row| key.iter().find(|index| columns[**index].is_null(row))).collect();
        let mut unreadable = Vec::new();
        for (row, index) in lacking.iter().enumerate().filter_map(|(row, index)| Some((row, *(*index)?))) {
            let values = table
                .columns()
                .iter()
                .zip(columns.iter())
                .map(|(field, column)| (field.name(), Cells::new(field, column).get(row)));
            let mut text = Vec::new();
            weir_sdk::text::write_json_object(values, &mut text);
            unreadable.push(Unreadable {
                table: table.name().clone(),
                position: format!("{}, row {}", self.file.path, first + row as u64),
                column: Some(table.columns()[index].name().clone()),
                cause: "the key has no value".into(),
                raw: String::from_utf8_lossy(&text).into(),
                is_row: false,
            });
        }
        let keep = BooleanArray::from_iter(lacking.iter().map(|index| Some(index.is_none())));
        *columns =
            columns.iter().map(|column| arrow_select::filter::filter(column, &keep)).collect::<Result<_, _>>()?;
        Ok(unreadable)
    }
}
