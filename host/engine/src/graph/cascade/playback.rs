//! Plays a window through on the children that have been found so far.

mod contents;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use contents::{Contents, Row};
pub use contents::{Identity, identity_of};
use weir_contract::Result;
use weir_contract::cascade::{Action, Cascade, ParentChange};
use weir_contract::table::Operation;

use super::collation::are_surely_equal;
use super::links::{Link, Links};
use super::stored::Found;
use super::{Entry, Outcome, Setback};
use crate::graph::Origin;

/// What a table's sink gets in its turn.
enum Piece {
    /// The window's entry of this index.
    Logged(usize),
    /// A child's changes that follow from the entry of this index, and from any cascades right after it.
    Derived(usize, usize, Vec<(Operation, usize)>),
}

pub struct Playback<'a> {
    links: &'a Links<'a>,
    found: &'a Found,
    window: &'a [Entry],
    /// By child. None if it does not come to this sink.
    contents: Vec<Option<Contents<'a>>>,
    pieces: Vec<Piece>,
    /// By child: its last piece, unless logged rows have followed that.
    growing: Vec<Option<usize>>,
    cascaded: u64,
    /// By link: the values that the target has yet to be asked for. The result counts only if there are none.
    pub wanted: BTreeMap<usize, BTreeSet<Vec<String>>>,
}

impl<'a> Playback<'a> {
    pub fn new(links: &'a Links<'a>, found: &'a Found, window: &'a [Entry]) -> Self {
        let contents = (0..links.children.len()).map(|child| Contents::new(links, child, found.batches.get(&child)));
        Self {
            links,
            found,
            window,
            contents: contents.collect(),
            pieces: Vec::new(),
            growing: vec![None; links.children.len()],
            cascaded: 0,
            wanted: BTreeMap::new(),
        }
    }

    pub fn play(&mut self) -> Result<(), Setback> {
        let children =
            BTreeMap::from_iter(self.links.children.iter().zip(0..).map(|(child, index)| (child.flow.id, index)));
        for (index, entry) in self.window.iter().enumerate() {
            match entry {
                Entry::Rows(sink, ..) if *sink != self.links.sink => {}
                Entry::Rows(_, flow, rows) => {
                    self.pieces.push(Piece::Logged(index));
                    let Some(&child): Option<&usize> = children.get(&flow.id) else { continue };
                    self.growing[child] = None;
                    self.contents[child].iter_mut().for_each(|contents| contents.apply(&rows.batch));
                }
                Entry::Cascade(cascade, _) => self.follow(index, cascade)?,
            }
        }
        Ok(())
    }

    fn follow(&mut self, entry: usize, cascade: &Cascade) -> Result<(), Setback> {
        let links = self.links;
        let first = self.links.find(&cascade.table, &cascade.key)?;
        for change in &cascade.changes {
            let mut unvisited = VecDeque::from([(first, change.clone())]);
            while let Some((index, change)) = unvisited.pop_front() {
                let link = &links.all[index];
                let action = if change.new.is_some() { link.key.on_update } else { link.key.on_delete };
                if !cascade.reaches.contains(links.name_of(link.child)) {
                    continue;
                }
                let Some(action) = action else {
                    continue;
                };
                for row in self.children(index, &change.old)? {
                    unvisited.extend(self.change_child(entry, link, action, &change, row));
                }
            }
        }
        Ok(())
    }

    fn children(&mut self, index: usize, values: &[String]) -> Result<Vec<usize>, Setback> {
        let link = &self.links.all[index];
        let Some(contents) = &mut self.contents[link.child] else { return Ok(Vec::new()) };
        if !self.found.asked.get(&index).is_some_and(|asked| asked.contains(values)) {
            self.wanted.entry(index).or_default().insert(values.to_vec());
        }
        let rows = contents.referring(index, link.fold(values));
        let is_certain = |row: &usize| {
            let own = link.columns.iter().map(|column| contents.value(*row, *column).unwrap_or_default());
            own.zip(values).zip(&link.collations).all(|((own, value), by)| are_surely_equal(&own, value, *by))
        };
        // Until all is found, a row may be here that an earlier cascade takes away.
        if self.wanted.is_empty() && !rows.iter().all(is_certain) {
            let reason =
                format!("only the source can say whether a row is a child by {}, whose text differs", link.key.name);
            return Err(Setback::Untraceable(self.links.children[link.child].flow.id, reason));
        }
        Ok(rows)
    }

    /// Returns what that means for the keys that point to the row.
    fn change_child(
        &mut self,
        entry: usize,
        link: &Link,
        action: Action,
        change: &ParentChange,
        old: usize,
    ) -> Vec<(usize, ParentChange)> {
        let Some(contents) = &mut self.contents[link.child] else { return Vec::new() };
        let columns = link.key.columns.iter().enumerate();
        let values: Option<Vec<_>> = match (action, &change.new) {
            (Action::Cascade, None) => None,
            (Action::SetNull, _) => Some(link.key.columns.iter().map(|name| (name, None)).collect()),
            // A column that the parent keeps stays as the child spells it.
            (Action::Cascade, Some(new)) => {
                let changed =
                    columns.filter(|(place, _)| new.get(*place).map(Option::as_ref) != Some(change.old.get(*place)));
                Some(changed.map(|(place, name)| (name, new.get(place).cloned().flatten())).collect())
            }
        };
        let new: Option<Row> = values.map(|values| contents.patched(old, values));
        contents.remove(old);
        let new = new.map(|row| contents.insert(row));
        let operations = match new {
            None => vec![(Operation::Delete, old)],
            Some(new) if contents.have_one_key(old, new) => {
                vec![(Operation::UpdateBefore, old), (Operation::UpdateAfter, new)]
            }
            Some(new) => vec![(Operation::Delete, old), (Operation::Insert, new)],
        };
        let consequence = |below: &usize| {
            let columns = contents.linked_table.places(&self.links.all[*below].key.parent_columns);
            let values = |row: usize| Vec::from_iter(columns.iter().map(|column| contents.value(row, *column)));
            let before = values(old);
            let after = new.map(values);
            let old = (after.as_ref() != Some(&before)).then(|| before.into_iter().collect::<Option<_>>())??;
            Some((*below, ParentChange { old, new: after }))
        };
        let consequences = self.links.below(link.child).iter().filter_map(consequence).collect();
        self.record(entry, link.child, operations);
        consequences
    }

    fn record(&mut self, entry: usize, child: usize, operations: Vec<(Operation, usize)>) {
        const MOST_ROWS: usize = 4096;
        self.cascaded += 1;
        match self.growing[child].map(|piece| &mut self.pieces[piece]) {
            Some(Piece::Derived(_, _, rows)) if rows.len() < MOST_ROWS => rows.extend(operations),
            _ => {
                self.growing[child] = Some(self.pieces.len());
                self.pieces.push(Piece::Derived(entry, child, operations));
            }
        }
    }

    pub fn outcome(self) -> Result<Outcome> {
        let finds_rows =
            |own: &Contents| own.linked_table.sink_table.state.plan.as_ref().is_some_and(|plan| plan.finds_rows);
        let finds_rows = self.contents.iter().flatten().any(finds_rows);
        let mut outcome = Outcome { cascaded: self.cascaded, finds_rows, ..Outcome::default() };
        for piece in &self.pieces {
            let (Piece::Logged(entry) | Piece::Derived(entry, ..)) = piece;
            match (piece, &self.window[*entry]) {
                (Piece::Derived(_, child, rows), Entry::Cascade(cascade, timing)) => {
                    let flow = &self.links.children[*child].flow;
                    let marks = Arc::from([cascade.first_mark()]);
                    let origin = Origin { label: flow.label.clone(), timing: *timing, marks, ..Origin::unknown() };
                    let Some(contents) = &self.contents[*child] else { continue };
                    outcome.add(self.links.sink, flow, contents.as_rows(flow.id, rows, origin)?);
                }
                (_, Entry::Rows(_, flow, rows)) => outcome.add(self.links.sink, flow, rows.clone()),
                (Piece::Logged(_), Entry::Cascade(..)) => {}
            }
        }
        Ok(outcome)
    }
}
