//! A lookup as one transform sees it. What a mask hides must not come back in through a join.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::{Field, FieldRef};
use weir_contract::table::{ColumnMetadata, Derivation, Table};
use weir_contract::{Error, Result};

use super::Transforms;
use super::lookup::Lookup;
use crate::job::Job;

pub struct View {
    pub table: Arc<Table>,
    /// The masks that come before the transform, each with the table that it gets.
    pub masks: Vec<(usize, Arc<Table>)>,
    /// The columns that they hide.
    masked: BTreeSet<String>,
}

impl View {
    pub fn new(job: &Job, transforms: &Transforms, joiner: usize, lookup: &Lookup) -> Result<Self> {
        let mut view = Self { table: lookup.table.clone(), masks: Vec::new(), masked: BTreeSet::new() };
        let applies =
            |index: &usize| transforms.info(*index).masks && job.transforms[*index].settings.takes(lookup.table.name());
        for mask in job.transforms_before(&job.transforms[joiner]).into_iter().filter(applies) {
            let mut output = transforms.ask_mask(mask, &view.table)?;
            let masked = output.info.lineage.take().unwrap_or_default().masked;
            if !masked.is_empty() {
                view.masked.extend(masked.into_keys());
                view.masks.push((mask, std::mem::replace(&mut view.table, Arc::new(output))));
            }
        }
        // A later mask gets these columns in another table, so they say where they come from.
        let is_later = |index: &usize| job.transforms_before(&job.transforms[*index]).contains(&joiner);
        for mask in (0..job.transforms.len()).filter(is_later).filter(applies) {
            let masked = transforms.ask_mask(mask, &view.table)?.info.lineage.unwrap_or_default().masked;
            let marked = |field: &FieldRef| match masked.contains_key(field.name()) {
                true => Field::clone(field)
                    .with_derivation(&Derivation::Copy(view.table.name().clone(), field.name().clone())),
                false => Field::clone(field),
            };
            view.table = Arc::new(Table::new(view.table.info.clone(), view.table.columns().iter().map(marked))?);
        }
        Ok(view)
    }

    /// The lookup's server knows its values only as they were.
    pub fn check_joinable(&self, lookup: &Lookup, columns: &[String]) -> Result<()> {
        let Some(column) = columns.iter().find(|column| self.masked.contains(*column)) else { return Ok(()) };
        Err(lookup
            .stage
            .fault(Error::config(format!("it is joined by {column}, which is masked: put the mask after the join"))))
    }
}
