//! A Parquet file, read in ranges and in Weir's own choice of Arrow types.

mod corrections;

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_schema::SchemaRef;
use bytes::Bytes;
use corrections::Corrections;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};
use weir_sdk::source::Budget;
use weir_sdk::storage::{Object, Storage};
use weir_sdk::{Error, RecordBatch, Result};

use crate::parquet_error;

/// Shared among the columns, each of which is read ahead in its own block.
const READ_AHEAD_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Cache {
    blocks: VecDeque<(u64, Bytes)>,
    columns: usize,
    /// The library keeps only the text of an error.
    failure: Option<Error>,
}

#[derive(Clone)]
struct Blocks {
    file: Arc<Object>,
    cache: Arc<Mutex<Cache>>,
    offset: u64,
}

impl Blocks {
    fn cache(&self) -> std::sync::MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least `length` bytes, unless the file ends first.
    fn at(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let mut cache = self.cache();
        let holds = |(from, bytes): &(u64, Bytes)| *from <= start && start + length as u64 <= from + bytes.len() as u64;
        let (from, bytes) = match cache.blocks.iter().position(holds).and_then(|index| cache.blocks.remove(index)) {
            Some(block) => block,
            None => {
                let ahead = (READ_AHEAD_BYTES / cache.columns.max(4)).max(16 << 10);
                let bytes = Storage::main().read(&self.file, start, length.max(ahead));
                (start, bytes.inspect_err(|error| cache.failure = Some(error.clone()))?.into())
            }
        };
        cache.blocks.push_front((from, bytes.clone()));
        let kept = 2 * cache.columns + 2;
        cache.blocks.truncate(kept);
        Ok(bytes.slice((start - from) as usize..))
    }
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.at(self.offset, 1)?[..]).read(buffer).inspect(|count| self.offset += *count as u64)
    }
}

impl Length for Blocks {
    fn len(&self) -> u64 {
        self.file.size
    }
}

impl ChunkReader for Blocks {
    type T = io::BufReader<Self>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(io::BufReader::with_capacity(512, Self { offset: start, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let bytes = self.at(start, length)?;
        Ok((bytes.len() >= length)
            .then(|| bytes.slice(..length))
            .ok_or_else(|| io::Error::from(io::ErrorKind::UnexpectedEof))?)
    }
}

pub struct ParquetFile {
    blocks: Blocks,
    metadata: ArrowReaderMetadata,
    corrections: Rc<Corrections>,
}

impl ParquetFile {
    pub fn open(file: &Object) -> Result<Self> {
        Self::of_blocks(Blocks { file: Arc::new(file.clone()), cache: Arc::default(), offset: 0 })
    }

    pub fn of_bytes(bytes: Bytes) -> Result<Self> {
        let file = Object { path: String::new(), size: bytes.len() as u64, version: String::new() };
        let cache = Cache { blocks: [(0, bytes)].into(), ..Cache::default() };
        Self::of_blocks(Blocks { file: Arc::new(file), cache: Arc::new(cache.into()), offset: 0 })
    }

    fn of_blocks(blocks: Blocks) -> Result<Self> {
        // Parquet's own types are read, so that the writer's choice of Arrow layout makes no difference.
        let plain = ArrowReaderMetadata::load(&blocks, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
            .map_err(parquet_error)?;
        let about = plain.metadata().file_metadata();
        let written =
            parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata()).map_err(parquet_error)?;
        let (stored, corrections) = corrections::of(about, plain.schema(), &written)?;
        let metadata =
            ArrowReaderMetadata::try_new(plain.metadata().clone(), ArrowReaderOptions::new().with_schema(stored));
        Ok(Self { blocks, metadata: metadata.map_err(parquet_error)?, corrections: corrections.into() })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.corrections.schema
    }

    /// Each column that has a type of which only the bytes are read, with that type's name.
    pub fn opaque_columns(&self) -> Vec<(&str, &'static str)> {
        let roots = self.metadata.parquet_schema().root_schema().get_fields();
        roots.iter().filter_map(|root| Some((root.name(), corrections::opaque_type(root)?))).collect()
    }

    /// Whether its values differ from what its statistics say.
    pub fn is_corrected(&self, column: usize) -> bool {
        self.corrections.changes(column)
    }

    pub fn footer(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    /// Reads these columns of one row group.
    pub fn group_rows(&self, columns: &[usize], group: usize) -> Result<ParquetRows> {
        let budget = Budget { rows: usize::MAX, bytes: 4 << 20, wait: Default::default() };
        self.read(columns, group..group + 1, 0, budget)
    }

    /// Reads these columns, which must be in the file's order, after the first `skipped` rows.
    pub fn rows(self, columns: &[usize], skipped: u64, budget: Budget) -> Result<ParquetRows> {
        self.read(columns, 0..self.footer().num_row_groups(), skipped, budget)
    }

    fn read(&self, columns: &[usize], mut range: Range<usize>, skipped: u64, budget: Budget) -> Result<ParquetRows> {
        let groups = &self.footer().row_groups()[range.clone()];
        let total: u64 = groups.iter().map(|group| group.num_rows() as u64).sum();
        let row_bytes = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        let mut offset = skipped;
        for group in groups {
            let Some(rest) = offset.checked_sub(group.num_rows() as u64) else { break };
            range.start += 1;
            offset = rest;
        }
        self.blocks.cache().columns = self.metadata.parquet_schema().num_columns();
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(self.blocks.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.to_vec()))
            .with_row_groups(range.collect())
            .with_offset(offset as usize)
            .with_batch_size(budget.rows.min(budget.bytes / row_bytes.max(1) as usize).clamp(1, 8192));
        let batches = batches.build().map_err(parquet_error)?;
        let corrections = (self.corrections.clone(), columns.to_vec());
        Ok(ParquetRows { batches, blocks: self.blocks.clone(), corrections, read: skipped, total })
    }
}

pub struct ParquetRows {
    batches: ParquetRecordBatchReader,
    blocks: Blocks,
    /// With the columns that are read.
    corrections: (Rc<Corrections>, Vec<usize>),
    pub read: u64,
    pub total: u64,
}

impl ParquetRows {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self
            .batches
            .next()
            .transpose()
            .map_err(|error| self.blocks.cache().failure.take().unwrap_or_else(|| Error::data(error)))?;
        if batch.is_none() && self.read != self.total {
            return Err(Error::data(format!("it has {} rows where its footer says {}", self.read, self.total)));
        }
        self.read += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        batch.map(|batch| self.corrections.0.apply(batch, &self.corrections.1)).transpose()
    }
}
