//! Cuts a table into ranges, a few at a time.

use serde::{Deserialize, Serialize};
use weir_sdk::{Error, Result};

use super::Split;
use super::order::{Order, Part};
use super::scan::{Filter, Scan, where_clause};
use crate::session::{Session, quote};

/// Keys this much sparser than the rows are still cut by arithmetic.
const MOST_KEYS_PER_ROW: i128 = 4;
/// A throttled copy lets the server read this many rows at once, if that spares it most of the table.
const MOST_NARROW_ROWS: u64 = 50_000;
const MOST_COLUMN_RANGES: u64 = 1024;

pub struct Cutter<'a> {
    pub session: &'a Session,
    pub scan: &'a Scan,
    pub estimated_rows: u64,
    pub split_rows: u64,
    pub readers: u64,
    /// Rows must not be read in order to plan.
    pub paced: bool,
}

/// The part of a table that is not cut yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rest {
    after: Option<Vec<String>>,
    /// The last key when the copy began, so that it ends however fast rows are added.
    last: Vec<String>,
    /// For dense integer keys: where the next range begins, and its width.
    stride: Option<(i128, i128)>,
}

impl Rest {
    pub fn condition(&self, order: &Order) -> String {
        order.between(self.after.as_deref(), Some(&self.last))
    }
}

impl Cutter<'_> {
    fn places(&self, parts: &[Part], sql: &str) -> Result<Vec<Vec<String>>> {
        self.session.query(sql, &[])?;
        Ok(self.session.map_rows(parts.len(), |index, value| Ok(parts[index].literal(value)))?)
    }

    fn place(&self, order: &Order, bounds: &[String], backwards: bool, offset: u64) -> Result<Option<Vec<String>>> {
        let probes = order.parts.iter().map(Part::probe).collect::<Vec<_>>().join(", ");
        let (relation, hint, bounds, order_by) =
            (&self.scan.relation, order.hint(), where_clause(bounds), order.order_by(backwards));
        Ok(self
            .places(
                &order.parts,
                &format!("SELECT {probes} FROM {relation} {hint} {bounds} {order_by} LIMIT 1 OFFSET {offset}"),
            )?
            .pop())
    }

    /// None if the table is empty.
    pub fn last_key(&self, order: &Order) -> Result<Option<Vec<String>>> {
        self.place(order, &[], true, 0)
    }

    /// Asks the server how it would find the rows of the user's condition.
    pub fn judge_filter(&self) -> Result<Filter> {
        let (Some(order), Some(_)) = (&self.scan.reading.order, &self.scan.options.filter) else {
            return Ok(Filter::Broad);
        };
        let columns =
            self.session.query_text(&format!("EXPLAIN FORMAT = TRADITIONAL {}", self.scan.select(&[], None)))?;
        let [step] = &self.session.text_rows(&columns)?[..] else { return Ok(Filter::Broad) };
        let value = |name: &str| columns.iter().position(|column| column.name == name).map_or("", |place| &step[place]);
        let is_indexed = ["range", "ref", "ref_or_null", "const", "index_merge"].contains(&value("type"));
        let is_few = value("rows").parse().is_ok_and(|rows: u64| rows <= MOST_NARROW_ROWS.min(self.estimated_rows / 4));
        let is_all_key = value("key") == order.index && value("filtered").starts_with("100");
        Ok(match is_indexed {
            true if is_all_key && !self.names_other_columns(order) => Filter::OnKey,
            true if is_few => Filter::Narrow,
            _ => Filter::Broad,
        })
    }

    fn names_other_columns(&self, order: &Order) -> bool {
        let filter = self.scan.options.filter.as_deref().unwrap_or_default();
        let others = self.scan.table.column_names().filter(|name| *name != order.parts[0].column);
        others.into_iter().any(|name| crate::ddl::mentions(filter, name))
    }

    /// None if the table is empty.
    pub fn begin(&self, order: &Order) -> Result<Option<Rest>> {
        let Some(last) = self.last_key(order)? else { return Ok(None) };
        let mut stride = None;
        if let [part] = &order.parts[..]
            && part.is_rising_integer()
            && let Some(first) = self.place(order, &[], false, 0)?
        {
            let (first, keys) = (integer(&first[0])?, integer(&last[0])? - integer(&first[0])? + 1);
            let rows = i128::from(self.estimated_rows.max(self.split_rows));
            stride =
                (keys <= rows * MOST_KEYS_PER_ROW).then(|| (first, i128::from(self.split_rows) * (keys / rows).max(1)));
        }
        Ok(Some(Rest { after: None, last, stride }))
    }

    /// Cuts off the next range, and returns it with what is left.
    pub fn cut(&self, order: &Order, rest: Rest) -> Result<(Split, Option<Rest>)> {
        let (end, stride) = match rest.stride {
            Some((start, width)) => (
                (start + width <= integer(&rest.last[0])?).then(|| vec![(start + width - 1).to_string()]),
                Some((start + width, width)),
            ),
            None if self.paced || self.readers == 1 => (None, None),
            None => {
                let bounds: Vec<_> =
                    rest.after.iter().map(|after| order.after(after)).chain([order.up_to(&rest.last)]).collect();
                (self.place(order, &bounds, false, self.split_rows - 1)?.filter(|end| *end != rest.last), None)
            }
        };
        let split =
            Split { after: rest.after, last: Some(end.clone().unwrap_or(rest.last.clone())), ..Split::default() };
        Ok((split, end.map(|end| Rest { after: Some(end), last: rest.last, stride })))
    }

    /// Conditions on a column that together take every row once, those with NULL too.
    pub fn column_ranges(&self, part: &Part) -> Result<Vec<String>> {
        let (column, relation, parts) = (quote(&part.column), &self.scan.relation, std::slice::from_ref(part));
        // Without an index, each range reads the whole table.
        let count = if part.is_indexed {
            (self.estimated_rows / self.split_rows).clamp(self.readers, MOST_COLUMN_RANGES)
        } else {
            self.readers
        };
        let mut ends = if part.is_rising_integer() {
            let extremes = self
                .places(
                    parts,
                    &format!("SELECT MIN({column}) FROM {relation} UNION ALL SELECT MAX({column}) FROM {relation}"),
                )?
                .concat();
            let extremes: Vec<i128> = extremes.iter().filter_map(|extreme| extreme.parse().ok()).collect();
            let end = |index: i128| {
                Some(
                    (extremes.iter().min()?
                        + (extremes.iter().max()? - extremes.iter().min()?) * index / i128::from(count))
                    .to_string(),
                )
            };
            (1..i128::from(count)).filter_map(end).collect()
        } else {
            let tiles = format!(
                "SELECT {column} AS v, NTILE({count}) OVER (ORDER BY {column}) AS n FROM {relation} WHERE NOT {column} <=> NULL"
            );
            self.places(
                parts,
                &format!(
                    "SELECT {} FROM ({tiles}) AS tiles WHERE n < {count} GROUP BY n ORDER BY n",
                    part.probe_of("MAX(v)")
                ),
            )?
            .concat()
        };
        ends.dedup();
        let (Some(first), Some(last)) = (ends.first(), ends.last()) else { return Ok(vec!["TRUE".into()]) };
        let middle =
            ends.windows(2).map(|pair| format!("{} AND {}", part.compare(">", &pair[0]), part.compare("<=", &pair[1])));
        Ok([format!("{} OR {column} <=> NULL", part.compare("<=", first))]
            .into_iter()
            .chain(middle)
            .chain([part.compare(">", last)])
            .collect())
    }
}

fn integer(literal: &str) -> Result<i128> {
    literal.parse().map_err(|_| Error::transient("the type of a key changed while its table was planned"))
}
