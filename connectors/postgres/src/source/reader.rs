//! Reads a split, a page at a time.

use twox_hash::XxHash64;
use weir_database::window::{Manner, Sieve};
use weir_sdk::builder::BatchBuilder;
use weir_sdk::source::{self, Budget, Keys, Output, PollInfo, Progress, Unreadable};
use weir_sdk::{Context, Error, RecordBatch, Result, Table};

use super::config::Options;
use super::cursor::{Cursor, Measuring};
use super::decode::Decoder;
use super::scan::Scan;
use super::{Split, keys, open_session, view};
use crate::catalog::Kind;
use crate::session::{Described, Pause, Session, quote};
use crate::wire::{Fields, utf8};

/// Until a table has shown how wide its rows are.
const FIRST_ROWS: usize = 4;
/// Wide rows may follow narrow ones, so pages grow no faster than this.
const GROWTH: usize = 16;
/// The server reads so many rows at once, unseen by a throttle, to spare reading all of a table.
const MOST_SORTED: u64 = 100_000;

pub struct Reader {
    session: Session,
    options: Options,
    schema: String,
    context: Context,
    current: Option<(u64, Pages)>,
}

struct Pages {
    scan: Scan,
    split: Split,
    decoders: Vec<Decoder>,
    /// The table's columns, then any cursor, any filter's verdict and the order's columns.
    selected: Vec<String>,
    conditions: Vec<String>,
    /// The filter is a column, so that the throttle sees the rows that it leaves out.
    sifts: bool,
    /// An index finds the filter's rows. The range is then one query, since each page would sort them again.
    is_narrow: bool,
    sieve: Option<Sieve>,
    /// Where its last query stands.
    pause: Pause,
    /// The rows that the LIMIT of a range's query still allows.
    allowed: usize,
    /// The rows and bytes of the previous page.
    previous: Option<(usize, usize)>,
}

impl source::Reader for Reader {
    type Options = Options;
    type Split = Split;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let mut session = open_session(&options, context)?;
        Ok(Self { schema: session.default_schema()?, session, options, context: context.clone(), current: None })
    }

    fn assign(&mut self, id: u64, mut split: Split, mut tables: Vec<Table>) -> Result<()> {
        let table = tables.pop().ok_or_else(|| Error::internal("a split came without its table"))?;
        let scan = Scan::new(&self.options, &self.schema, table)?;
        let mut selected = Vec::from_iter(scan.table.column_names().map(quote));
        let mut filters =
            Vec::from_iter(split.condition.iter().map(|condition| format!("({condition})")).chain(scan.filter()));
        let mut sieve = None;
        if let Some((window, cursor)) = split.window.take().zip(scan.reading.cursor.as_ref()) {
            let has_key = !scan.table.info.key.is_empty();
            let manner = Manner { scale: cursor.scale, by_cursor: false, has_key, is_first: split.is_first_look };
            let opened =
                Sieve::open(window, manner, &mut Measuring { cursor, session: &mut self.session, scan: &scan });
            filters.push(cursor.within(&sieve.insert(opened.map_err(|error| error.within(&split.table))?).window));
            selected.push(cursor.number(&quote(&cursor.name)));
        }
        let is_filtered = self.context.paced && split.last.is_some() && !filters.is_empty();
        let is_narrow = is_filtered && is_narrow(&mut self.session, &scan)?;
        let sifts = is_filtered && !is_narrow;
        selected.extend(sifts.then(|| format!("({}) IS TRUE", std::mem::take(&mut filters).join(" AND "))));
        selected.extend(split.last.iter().flat_map(|_| scan.key_texts()));
        let decoders = scan
            .table
            .columns()
            .iter()
            .map(|field| Decoder::new(field, self.context.is_among_its_own))
            .collect::<Result<_>>()?;
        let previous =
            self.current.take().and_then(|(_, pages)| pages.previous.filter(|_| pages.split.table == split.table));
        self.current = Some((
            id,
            Pages {
                scan,
                split,
                decoders,
                selected,
                conditions: filters,
                sifts,
                is_narrow,
                sieve,
                pause: Pause::Ended,
                allowed: 0,
                previous,
            },
        ));
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Option<Output<Split>>> {
        let Some((id, pages)) = &mut self.current else { return Ok(None) };
        let has_outlived = pages.split.snapshot.as_ref().is_some_and(|snapshot| !snapshot.is_live(&self.context));
        if has_outlived && pages.pause == Pause::Ended {
            return Ok(Some(pages.leave_snapshot(*id)));
        }
        pages.read(&mut self.session, *id, budget).map(Some).map_err(|error| error.within(pages.scan.table.name()))
    }

    fn get(&mut self, table: &Table, keys: &Keys) -> Result<RecordBatch> {
        let split = Split { table: table.name().clone(), condition: Some(keys::condition(keys)), ..Split::default() };
        weir_database::scan::read_whole(self, split, table)
    }
}

/// Whether the server finds the rows of `where` in an index, and need not sort many.
fn is_narrow(session: &mut Session, scan: &Scan) -> Result<bool> {
    let Some(filter) = scan.filter() else { return Ok(false) };
    let query = format!("{} {}", scan.select(&[], &[filter]), scan.order_by(""));
    let plan = session.select_one(&format!("EXPLAIN (FORMAT JSON) {query}"), &[])?.unwrap_or_default();
    let unindexed = r#"exists(@."Relation Name") && !exists(@."Index Cond") && !exists(@."Recheck Cond")"#;
    let path =
        format!(r#"strict $.** ? (({unindexed}) || (@."Node Type" == "Sort" && @."Plan Rows" > {MOST_SORTED}))"#);
    let sql = "SELECT 1 FROM jsonb_path_query($1::jsonb, $2::jsonpath)";
    Ok(session.select_one(sql, &[&plan, &path])?.is_none())
}

impl Pages {
    /// A range goes back to the planner. Any other split is one query, and so a snapshot in itself.
    fn leave_snapshot(&mut self, id: u64) -> Output<Split> {
        if self.split.last.is_some() {
            return Output::new(id, Progress::Finished(self.split.clone()));
        }
        self.split.snapshot = None;
        let info = PollInfo { counters: [("further_snapshots".to_owned(), 1)].into(), ..PollInfo::default() };
        Output { info, ..Output::new(id, Progress::At(self.split.clone())) }
    }

    /// A range is a short query for each page, so that no lock is held for long.
    fn ask(&mut self, session: &mut Session, most: usize) -> Result<()> {
        let is_paged = self.split.last.is_some() && !self.is_narrow;
        if self.pause == Pause::Ended {
            let (range, parameters) = self.scan.range(self.split.after.as_ref(), self.split.last.as_ref());
            let order = self.split.last.as_ref().map(|_| self.scan.order_by("")).unwrap_or_default();
            let limit = if is_paged { format!("LIMIT {most}") } else { String::new() };
            let sql = format!(
                "{} {order} {limit}",
                self.scan.select(&self.selected, &[range, self.conditions.clone()].concat())
            );
            self.split.snapshot.iter().try_for_each(|snapshot| view::enter(session, snapshot, &self.scan))?;
            let formats =
                self.decoders.iter().map(Decoder::format).chain(std::iter::repeat(0)).take(self.selected.len());
            session.begin_query(&sql, &parameters, &Vec::from_iter(formats))?;
            self.allowed = most;
        }
        Ok(if self.pause == Pause::Unread { Ok(()) } else { session.request((!is_paged).then_some(most)) }?)
    }

    fn read(&mut self, session: &mut Session, id: u64, budget: Budget) -> Result<Output<Split>> {
        let fitting = |(rows, bytes): (usize, usize)| (budget.bytes / (bytes / rows).max(1)).min(rows * GROWTH);
        let most = self.previous.map_or(FIRST_ROWS, fitting).min(budget.rows).max(1);
        let is_continued = self.pause == Pause::Unread;
        self.ask(session, most)?;
        let (table, is_range) = (&self.scan.table, self.split.last.is_some());
        let (mut batch, mut info, mut bytes, mut last_key) =
            (BatchBuilder::new(table, most)?, PollInfo::default(), 0, Vec::new());
        let check = |described: Vec<Described>| match described
            .iter()
            .zip(&self.decoders)
            .find(|(column, decoder)| Kind::of(column) != decoder.kind)
        {
            Some((column, _)) => Err(Error::transient(format!("the type of {} changed during the copy", column.name))),
            None => Ok(()),
        };
        let take = |mut fields: Fields| {
            let (row, mut misfit) = (fields.0, None);
            (info.scanned_rows, bytes) = (info.scanned_rows + 1, bytes + row.len());
            for (index, (decoder, column)) in self.decoders.iter().zip(&mut batch.columns).enumerate() {
                let value = fields.value()?;
                if decoder.push(value, column).is_none() {
                    misfit = misfit.or(Some((index, decoder.cause(value))));
                }
            }
            let mut is_wanted = true;
            if let Some(sieve) = &mut self.sieve {
                let cursor = fields.value()?.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
                is_wanted = sieve.is_new(cursor, XxHash64::oneshot(0, row))?;
            }
            is_wanted &= !self.sifts || fields.value()? == Some(b"t");
            last_key.clear();
            last_key.extend_from_slice(fields.0);
            if let Some(misfit) = misfit.filter(|_| is_wanted) {
                info.unreadable.push(unreadable(table, &self.decoders, Fields(row), misfit)?);
            }
            if is_wanted && misfit.is_none() {
                batch.end_row()
            } else {
                batch.cancel_row()
            }
            // The server has ended the page at `most` rows, unless it was asked for under a larger budget.
            Ok(bytes < 2 * budget.bytes && !(is_continued && info.scanned_rows as usize == most))
        };
        self.pause = match session.fetch(check, take) {
            Err(failure) if failure.is_in_preamble && self.split.snapshot.is_some() => {
                session.run("ROLLBACK").map_err(|_| failure)?;
                return Ok(self.leave_snapshot(id));
            }
            other => other?,
        };
        let count = info.scanned_rows as usize;
        (info.scanned_bytes, info.work) =
            (Some(bytes as u64), if self.sieve.is_some() { 0 } else { info.scanned_rows });
        self.previous = (count > 0).then_some((count, bytes)).or(self.previous);
        self.allowed = self.allowed.saturating_sub(count);
        if is_range && count > 0 {
            let mut key = Fields(&last_key);
            let text = |_| utf8(key.value()?.unwrap_or_default());
            self.split.after = Some(self.scan.reading.order.iter().map(text).collect::<Result<_>>()?);
        }
        let progress = if is_range && (self.pause != Pause::Ended || (self.allowed == 0 && !self.is_narrow)) {
            Progress::At(self.split.clone())
        } else if self.pause == Pause::Ended {
            let finish = |(sieve, cursor): (Sieve, &Cursor)| {
                self.scan.lookback(cursor).and_then(|lookback| sieve.finish(cursor.scale, lookback))
            };
            let window = self.sieve.take().zip(self.scan.reading.cursor.as_ref()).map(finish).transpose()?;
            Progress::Finished(Split { table: self.split.table.clone(), window, ..Split::default() })
        } else {
            Progress::Between
        };
        Ok(Output { info, ..Output::new(id, progress).with_rows(table.name(), batch.finish()?) })
    }
}

fn unreadable(
    table: &Table,
    decoders: &[Decoder],
    mut row: Fields,
    (index, cause): (usize, &str),
) -> Result<Unreadable> {
    let mut raw = serde_json::Map::new();
    for (field, decoder) in table.columns().iter().zip(decoders) {
        raw.insert(field.name().clone(), decoder.show(row.value()?, field));
    }
    let key = serde_json::Value::from_iter(table.info.key.iter().map(|name| (name, raw[name].clone())));
    Ok(Unreadable {
        table: table.name().clone(),
        position: if table.info.key.is_empty() { "a row without a key".into() } else { format!("key {key}") },
        column: Some(table.schema.field(index).name().clone()),
        cause: cause.into(),
        raw: raw.into(),
        is_row: true,
    })
}
