//! Position deletes. Weir keeps one file of them for each data file.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, StringArray};
use serde::{Deserialize, Serialize};
use weir_lake::filing::{Blueprint, NewFile, OpenFile};
use weir_lake::layout::{Column, Kind};
use weir_lake::scan::{Request, scan_path};
use weir_lake::sink::SinkOptions;
use weir_sdk::Result;

pub const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;

/// What is deleted of a data file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deletes {
    /// The data file's, by which deletes name it.
    pub url: String,
    /// Each with whether it concerns this data file alone.
    pub files: Vec<(String, bool)>,
}

fn columns() -> [Column; 2] {
    [("file_path", PATH_ID, Kind::Text), ("pos", POSITION_ID, Kind::Long)].map(|(name, id, kind)| Column {
        id,
        required: true,
        ..Column::new(name, kind)
    })
}

impl Deletes {
    /// In order.
    pub fn positions(&self) -> Result<Vec<u64>> {
        let (columns, mut positions) = (columns(), Vec::new());
        for (path, is_own) in &self.files {
            for piece in scan_path(path, Request::of(&columns[usize::from(*is_own)..]))? {
                let rows = piece?.rows;
                let urls = (!is_own).then(|| rows.column(0).as_string::<i32>());
                let all = rows.column(rows.num_columns() - 1).as_primitive::<Int64Type>().values().iter().enumerate();
                positions.extend(
                    all.filter(|(row, _)| urls.is_none_or(|urls| urls.value(*row) == self.url))
                        .map(|(_, at)| *at as u64),
                );
            }
        }
        positions.sort_unstable();
        Ok(positions)
    }

    /// Writes the positions so far together with these.
    pub fn write(&self, mut file: OpenFile, more: &[u64], options: &SinkOptions) -> Result<NewFile> {
        let mut blueprint = Blueprint::new("table", &columns(), false, options)?;
        blueprint.plain_columns = 1;
        let mut positions = [&self.positions()?, more].concat();
        positions.sort();
        positions.dedup();
        for chunk in positions.chunks(8192) {
            let numbers = Int64Array::from_iter_values(chunk.iter().map(|at| *at as i64));
            file.write_columns(
                &blueprint,
                vec![Arc::new(StringArray::new_repeated(&self.url, chunk.len())), Arc::new(numbers)],
            )?;
        }
        Ok(file.finish(&blueprint)?.0)
    }
}
