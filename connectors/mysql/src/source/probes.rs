//! The queries by which the planner finds where to cut a table.

use weir_database::source::{Filter, Key, KeyProbe};
use weir_sdk::Result;

use super::order::{Order, Part};
use super::scan::{Scan, where_clause};
use crate::session::{Session, quote};

/// A throttled copy lets the server read this many rows at once, if that spares it most of the table.
const MOST_NARROW_ROWS: u64 = 50_000;

pub struct Probes<'a> {
    pub session: &'a Session,
    pub scan: &'a Scan,
}

impl Probes<'_> {
    /// The rows of a query, with each value as a literal of its part.
    fn literals(&self, parts: &[Part], sql: &str) -> Result<Vec<Vec<String>>> {
        self.session.query(sql, &[])?;
        Ok(self.session.map_rows(parts.len(), |index, value| Ok(parts[index].literal(value)))?)
    }

    pub fn key(&self, probe: KeyProbe) -> Result<Option<Key>> {
        let Some(order) = &self.scan.read_plan.order else { return Ok(None) };
        let (bounds, skipped) = match probe {
            KeyProbe::First | KeyProbe::Last => (Vec::new(), 0),
            KeyProbe::Within { after, last, skipped } => {
                (after.map(|after| order.after(after)).into_iter().chain([order.up_to(last)]).collect(), skipped)
            }
        };
        let sql = format!(
            "SELECT {} FROM {} {} {} {} LIMIT 1 OFFSET {skipped}",
            Vec::from_iter(order.parts.iter().map(Part::probe)).join(", "),
            self.scan.relation,
            order.hint(),
            where_clause(&bounds),
            order.order_by(matches!(probe, KeyProbe::Last))
        );
        Ok(self.literals(&order.parts, &sql)?.pop())
    }

    /// Asks the server how it would find the rows of the user's condition.
    pub fn judge_filter(&self, estimated_rows: u64) -> Result<Filter> {
        let (Some(order), Some(_)) = (&self.scan.read_plan.order, &self.scan.options.filter) else {
            return Ok(Filter::Broad);
        };
        let columns =
            self.session.query_text(&format!("EXPLAIN FORMAT = TRADITIONAL {}", self.scan.select(&[], None)))?;
        let [step] = &self.session.text_rows(&columns)?[..] else { return Ok(Filter::Broad) };
        let value = |name: &str| columns.iter().position(|column| column.name == name).map_or("", |place| &step[place]);
        let is_indexed = ["range", "ref", "ref_or_null", "const", "index_merge"].contains(&value("type"));
        let is_few = value("rows").parse().is_ok_and(|rows: u64| rows <= MOST_NARROW_ROWS.min(estimated_rows / 4));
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

    pub fn column_extremes(&self) -> Result<Option<(i128, i128)>> {
        let Some(part) = &self.scan.read_plan.split_by else { return Ok(None) };
        let column = quote(&part.column);
        let sql = format!("SELECT MIN({column}), MAX({column}) FROM {}", self.scan.relation);
        let extremes = self.literals(&[part.clone(), part.clone()], &sql)?.concat();
        let [lowest, highest] = &extremes[..] else { return Ok(None) };
        Ok(lowest.parse().ok().zip(highest.parse().ok()))
    }

    pub fn column_quantiles(&self, count: u64) -> Result<Vec<String>> {
        let Some(part) = &self.scan.read_plan.split_by else { return Ok(Vec::new()) };
        let column = quote(&part.column);
        let tiles = format!(
            "SELECT {column} AS v, NTILE({count}) OVER (ORDER BY {column}) AS n FROM {} WHERE NOT {column} <=> NULL",
            self.scan.relation
        );
        let sql = format!(
            "SELECT {} FROM ({tiles}) AS tiles WHERE n < {count} GROUP BY n ORDER BY n",
            part.probe_of("MAX(v)")
        );
        Ok(self.literals(std::slice::from_ref(part), &sql)?.concat())
    }
}
