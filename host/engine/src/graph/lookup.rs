//! Finds a lookup's rows for a transform, and remembers them for a while.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use arrow_array::RecordBatch;
use arrow_select::interleave::interleave_record_batch;
use parking_lot::Mutex;
use weir_contract::documents::Wanted;
use weir_contract::table::{Operation, Table};
use weir_contract::{Error, Result, batch};
use weir_values::cell::Cells;

use super::Rows;
use crate::graph::roles::Identity;
use crate::graph::scan::Scanner;
use crate::job::Stage;
use crate::metrics::telemetry::{Label, Telemetry};

/// What a remembered key takes beside its text.
const KEY_BYTES: u64 = 160;

type Key = Vec<String>;

/// What one round of asking has found.
#[derive(Default)]
struct Fetch {
    batches: Vec<RecordBatch>,
    /// Each key's batches and rows. A key that was asked for in vain has none.
    rows: HashMap<Key, Vec<(usize, usize)>>,
    bytes: u64,
}

/// For one list of columns.
#[derive(Default)]
struct Cache {
    fetches: VecDeque<(Instant, Arc<Fetch>)>,
    by_key: HashMap<Key, Arc<Fetch>>,
    bytes: u64,
}

pub struct Lookup<'job> {
    pub stage: &'job Stage,
    pub table: Arc<Table>,
    telemetry: Arc<Telemetry>,
    label: Label,
    /// One connection serves all readers.
    inner: Mutex<(Scanner<'job>, HashMap<Vec<String>, Cache>)>,
}

impl Fetch {
    fn add(&mut self, rows: Rows, columns: &[String], takes_any: bool) -> Result<()> {
        let all = Cells::of(&rows.table, &rows.batch);
        let cells =
            columns.iter().map(|name| Ok(&all[rows.table.schema.index_of(name)?])).collect::<Result<Vec<_>>>()?;
        for row in 0..rows.len() {
            let key = cells.iter().map(|cells| cells.get(row).to_canonical()).collect::<Option<Key>>();
            // A server may find more than was asked for, as under a collation.
            if let Some(key) = key.filter(|key| takes_any || self.rows.contains_key(key)) {
                self.bytes += if takes_any { size(&key) } else { 0 };
                self.rows.entry(key).or_default().push((self.batches.len(), row));
            }
        }
        self.bytes += rows.bytes.0.len() as u64;
        self.batches.push(rows.batch.clone());
        Ok(())
    }
}

fn size(key: &Key) -> u64 {
    KEY_BYTES + 2 * key.iter().map(String::len).sum::<usize>() as u64
}

impl Cache {
    fn forget_while(&mut self, is_spent: impl Fn(Instant, u64) -> bool) {
        while let Some((_, oldest)) = self.fetches.pop_front_if(|(time, _)| is_spent(*time, self.bytes)) {
            self.bytes -= oldest.bytes;
            oldest.rows.keys().for_each(|key| _ = self.by_key.remove(key));
        }
    }
}

impl<'job> Lookup<'job> {
    pub fn open(stage: &'job Stage, identity: &Identity<'job>) -> Result<Self> {
        let scanner = Scanner::of_source(stage, identity)?;
        let [table] = <[_; 1]>::try_from(scanner.tables()?).map_err(|tables| {
            stage.fault(Error::config(format!("a lookup is one table, and this has {}", tables.len())))
        })?;
        let telemetry = identity.telemetry.clone();
        let label = Arc::new((stage.name.clone(), table.name().to_string()));
        Ok(Self { stage, table, telemetry, label, inner: Mutex::new((scanner, HashMap::new())) })
    }

    fn fetch_all(&self, scanner: &Scanner, columns: &[String]) -> Result<Fetch> {
        let most = self.stage.settings.cache.size();
        let mut fetch = [Fetch::default()];
        let unreadable = scanner.read(
            |_| true,
            &mut fetch,
            |fetch, rows| {
                fetch.add(
                    rows.recast(0, &self.table, Operation::Read).map_err(|error| self.stage.fault(error))?,
                    columns,
                    true,
                )?;
                let refusal =
                    || Error::config(format!("it is read whole, and needs more than the {most} bytes of cache.size"));
                if fetch.bytes > most { Err(self.stage.fault(refusal())) } else { Ok(()) }
            },
        )?;
        let [fetch] = fetch;
        let refusal =
            Error::data(format!("{unreadable} of its rows can't be read: a job with it as the source names them"));
        if unreadable > 0 { Err(self.stage.fault(refusal)) } else { Ok(fetch) }
    }

    /// The rows as a batch, and the number of each one's key.
    pub fn find(&self, Wanted { columns, keys, .. }: &Wanted) -> Result<(Vec<u8>, Vec<u32>)> {
        if columns.is_empty() || keys.iter().any(|key| key.len() != columns.len()) {
            return Err(self.stage.fault(Error::internal("a transform wants keys that do not fit their columns")));
        }
        let (scanner, caches) = &mut *self.inner.lock();
        let settings = self.stage.settings.cache;
        if !caches.contains_key(columns) && caches.len() >= 16 {
            caches.clear();
        }
        let cache = caches.entry(columns.clone()).or_default();
        cache.forget_while(|time, bytes| time.elapsed() >= settings.ttl() || bytes > settings.size());
        let unknown = Vec::from_iter(keys.iter().filter(|key| !cache.by_key.contains_key(*key)).cloned());
        if !unknown.is_empty() && (scanner.info.gets || cache.fetches.is_empty()) {
            let began = Instant::now();
            let rows = unknown.iter().map(|key| (key.clone(), Vec::new())).collect();
            let mut fetch = Fetch { rows, bytes: unknown.iter().map(size).sum(), ..Fetch::default() };
            if scanner.info.gets {
                let keys = crate::graph::scan::in_own_types(
                    &self.table,
                    columns,
                    &vec![Default::default(); columns.len()],
                    &unknown,
                );
                scanner.get(&self.table, columns, &keys, |rows| fetch.add(rows, columns, false))?;
                // Under a collation, two queries may find the same row.
                fetch.rows.values_mut().for_each(|rows| {
                    let first = rows.first().map(|(batch, _)| *batch);
                    rows.retain(|(batch, _)| Some(*batch) == first);
                });
            } else {
                fetch = self.fetch_all(scanner, columns)?;
            }
            let count = fetch.batches.iter().map(RecordBatch::num_rows).sum::<usize>();
            let fetch = Arc::new(fetch);
            self.telemetry.count(&self.stage.name, &self.label, count as u64, fetch.bytes as usize);
            cache.by_key.extend(fetch.rows.keys().map(|key| (key.clone(), fetch.clone())));
            cache.bytes += fetch.bytes;
            cache.fetches.push_back((if scanner.info.gets { began } else { Instant::now() }, fetch));
        }
        let mut batches = Vec::new();
        let mut places = HashMap::new();
        let mut picks = Vec::new();
        let mut numbers = Vec::new();
        for ((key, fetch), number) in
            keys.iter().zip(0..).filter_map(|(key, number)| Some((cache.by_key.get_key_value(key)?, number)))
        {
            for (index, row) in &fetch.rows[key] {
                let place = *places.entry((Arc::as_ptr(fetch), *index)).or_insert_with(|| {
                    batches.push(&fetch.batches[*index]);
                    batches.len() - 1
                });
                picks.push((place, *row));
                numbers.push(number);
            }
        }
        let found = if picks.is_empty() {
            RecordBatch::new_empty(self.table.schema.clone())
        } else {
            interleave_record_batch(&batches, &picks)?
        };
        Ok((batch::encode(&found)?, numbers))
    }
}
