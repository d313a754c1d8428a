//! How data files are named and written.

use arrow_array::ArrayRef;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parquet::file::metadata::ParquetMetaData;
use weir_lake::filing::Blueprint;
use weir_lake::keys::Rank;
use weir_lake::layout::Layout;
use weir_lake::sink::SinkOptions;
use weir_lake::{Place, Style, uuid};
use weir_sdk::cell::Cell;
use weir_sdk::{RecordBatch, Result};

use crate::metadata::{Metadata, Part};
use crate::partition::{Literal, Partition};
use crate::statistics;

pub struct IcebergStyle {
    folder: String,
    layout: Layout,
    spec: i64,
    parts: Vec<Part>,
    blueprint: Blueprint,
}

impl IcebergStyle {
    pub fn new(place: &Place, metadata: &Metadata, layout: Layout, options: &SinkOptions) -> Result<Self> {
        let (spec, blueprint) =
            (metadata.number("default-spec-id"), Blueprint::new("table", &layout.columns, false, options)?);
        Ok(Self { folder: place.path("data"), spec, parts: metadata.parts(spec, &layout)?, layout, blueprint })
    }
}

impl Style for IcebergStyle {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn blueprint(&self) -> &Blueprint {
        &self.blueprint
    }

    fn stamp(&self) -> i64 {
        self.spec
    }

    fn partition_columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.parts.iter().map(|part| part.values(rows.column(self.layout.index(&part.level.column)?))).collect()
    }

    fn partition(&self, values: &[Cell]) -> Result<String, &'static str> {
        Ok(Partition(self.spec, values.iter().map(|cell| Rank::of(*cell).map(Literal::of)).collect()).text())
    }

    fn file_path(&self, partition: &str, id: u128) -> Result<String> {
        let partition = Partition::parse(partition)?;
        let folder = if partition.0 == self.spec { partition.folder(&self.parts) } else { String::new() };
        Ok(format!("{}/{folder}{}.parquet", self.folder, uuid(id)))
    }

    fn describe(&self, footer: &ParquetMetaData) -> String {
        BASE64_STANDARD.encode(statistics::of_footer(footer, &self.layout.columns))
    }
}
