//! JSON objects. The sink writes one on each line.

use weir_formats::json::write_lines;
use weir_sdk::storage::{Object, Upload};
use weir_sdk::{RecordBatch, Result, Table};

use super::{FileFormat, FileReader, FileWriter, ReadRequest};
use crate::compression::Encoder;
use crate::sink::{Options, Spelling};
use crate::source::{Survey, TextKind, TextReader};

pub struct Json;

impl FileFormat for Json {
    fn extensions(&self) -> &'static [&'static str] {
        &["jsonl", "json", "ndjson"]
    }

    fn is_text(&self) -> bool {
        true
    }

    fn survey(&self, file: &Object, survey: &mut Survey) -> Result<Vec<String>> {
        survey.add_text(file, TextKind::Json)
    }

    fn open(&self, request: ReadRequest) -> Result<Box<dyn FileReader>> {
        Ok(Box::new(TextReader::open(request, TextKind::Json)?))
    }

    fn create(&self, upload: Upload, table: &Table, options: &Options, _: &RecordBatch) -> Result<Box<dyn FileWriter>> {
        let spelling = Spelling::new(table, options)?;
        Ok(Box::new(JsonWriter { encoder: options.compression().encoder(upload)?, spelling }))
    }
}

struct JsonWriter {
    encoder: Encoder,
    spelling: Spelling,
}

impl FileWriter for JsonWriter {
    fn write(&mut self, table: &Table, rows: &RecordBatch) -> Result<()> {
        let (table, rows) = self.spelling.respell(table, rows)?;
        let mut text = Vec::new();
        write_lines(&table, &rows, &mut text);
        self.encoder.write_all(&text)
    }

    fn size(&self) -> u64 {
        self.encoder.bytes_written()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.encoder.finish()
    }
}
