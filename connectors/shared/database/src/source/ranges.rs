//! Cuts a table into ranges, a few at a time.

use serde::{Deserialize, Serialize};
use weir_sdk::{Error, Result};

use super::{Key, KeyOrder, KeyProbe, Scan, SourceDialect, SplitColumn};

/// Keys this much sparser than the rows are still cut by arithmetic.
const MOST_KEYS_PER_ROW: i128 = 4;
const MOST_COLUMN_RANGES: u64 = 1024;

/// The part of a table that is not cut yet.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rest {
    pub after: Option<Key>,
    /// The last key when the copy began, so that it ends however fast rows are added.
    pub last: Key,
    /// For dense integer keys: where the next range begins, and its width.
    stride: Option<(i128, i128)>,
}

pub(super) struct Cutter<'a, D: SourceDialect> {
    pub dialect: &'a mut D,
    pub snapshot: Option<&'a D::Snapshot>,
    pub scan: &'a D::Scan,
    pub estimated_rows: u64,
    pub split_rows: u64,
    pub readers: u64,
    /// No rows may be read in order to plan, since the throttle would not see them.
    pub is_paced: bool,
}

impl<D: SourceDialect> Cutter<'_, D> {
    pub fn find_key(&mut self, probe: KeyProbe) -> Result<Option<Key>> {
        self.dialect.find_key(self.scan, self.snapshot, probe)
    }

    /// All of the table. None if it is empty.
    pub fn begin(&mut self, order: KeyOrder) -> Result<Option<Rest>> {
        let Some(last) = self.find_key(KeyProbe::Last)? else { return Ok(None) };
        let mut stride = None;
        if order == KeyOrder::Integer
            && let Some(first) = self.find_key(KeyProbe::First)?
        {
            let first = integer(&first)?;
            let keys = integer(&last)? - first + 1;
            let rows = i128::from(self.estimated_rows.max(self.split_rows));
            if keys <= rows * MOST_KEYS_PER_ROW {
                stride = Some((first, i128::from(self.split_rows) * (keys / rows).max(1)));
            }
        }
        Ok(Some(Rest { after: None, last, stride }))
    }

    /// Returns the last key of the next range, and what is left after that.
    pub fn cut(&mut self, rest: &Rest) -> Result<(Key, Option<Rest>)> {
        let end = match rest.stride {
            Some((start, width)) if start + width <= integer(&rest.last)? => {
                Some(vec![(start + width - 1).to_string()])
            }
            Some(_) => None,
            None if self.is_paced || self.readers == 1 => None,
            None => {
                let probe =
                    KeyProbe::Within { after: rest.after.as_ref(), last: &rest.last, skipped: self.split_rows - 1 };
                self.find_key(probe)?.filter(|end| *end != rest.last)
            }
        };
        let Some(end) = end else { return Ok((rest.last.clone(), None)) };
        let stride = rest.stride.map(|(start, width)| (start + width, width));
        Ok((end.clone(), Some(Rest { after: Some(end), last: rest.last.clone(), stride })))
    }

    /// Conditions on the column that together take every row once, those with NULL too.
    pub fn column_ranges(&mut self, column: SplitColumn) -> Result<Vec<String>> {
        // Without an index, each range reads the whole table.
        let count = match column.is_indexed {
            true => (self.estimated_rows / self.split_rows).clamp(self.readers, MOST_COLUMN_RANGES),
            false => self.readers,
        };
        let mut ends = if column.is_integer {
            let extremes = self.dialect.column_extremes(self.scan, self.snapshot)?;
            extremes.map(|(lowest, highest)| even_cuts(lowest, highest, count.into())).unwrap_or_default()
        } else {
            self.dialect.column_quantiles(self.scan, self.snapshot, count)?
        };
        ends.dedup();
        let ends = || ends.iter().map(|end| Some(end.as_str()));
        let bounds = [None].into_iter().chain(ends()).zip(ends().chain([None]));
        Ok(bounds.map(|(after, last)| self.scan.column_range(after, last)).collect())
    }
}

fn even_cuts(lowest: i128, highest: i128, parts: i128) -> Vec<String> {
    (1..parts).map(|part| (lowest + (highest - lowest) * part / parts).to_string()).collect()
}

fn integer(key: &Key) -> Result<i128> {
    let number = key.first().and_then(|digits| digits.parse().ok());
    number.ok_or_else(|| Error::transient("the type of a key changed while its table was planned"))
}
