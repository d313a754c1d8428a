//! Reads the log's events, and keeps track of the transaction that they belong to.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use weir_sdk::calendar::MICROS_PER_SECOND;
use weir_sdk::source::{Budget, Output, PollInfo, Progress};
use weir_sdk::{ChangeKind, Context, Error, ErrorClass, Mark, Result, Table, TableName, system};

use super::Stream;
use super::clock::Clock;
use super::connection::LogConnection;

use super::log_file::LogFile;
use super::position::file_number;
use super::rows::{Captured, Converter};
use super::tracker::Tracker;
use crate::binlog::charset::Charset;
use crate::binlog::event::{Content, Event, Query, Rows, Start};
use crate::binlog::gtid::Gtid;
use crate::binlog::{Bytes, malformed, table_map};
use crate::ddl::{self, Collations, Cursor, Dialect, Statement};

use crate::source::config::{Mode, Options};

use crate::source::{Split, open_session};

/// Beyond this, rows after a savepoint are passed on, and an XA transaction stops the job.
const MOST_HELD_BYTES: usize = 64 << 20;

#[derive(Default)]
struct Transaction {
    gtid: Option<Gtid>,
    id: String,
    committed_at: i64,
    /// It has a BEGIN, and so ends with a commit and not with its first statement.
    has_body: bool,
    /// It lies before the job's start.
    is_ignored: bool,
    is_xa: bool,
    /// The rows of each table so far, and those that an earlier reader delivered.
    rows: BTreeMap<String, u64>,
    delivered: BTreeMap<String, u64>,
    /// Events that may yet be rolled back.
    held: Option<Vec<u8>>,
    savepoints: Vec<(String, usize)>,
}

/// What one poll has gathered.
#[derive(Default)]
struct Harvest {
    info: PollInfo,
    changes: Vec<(ChangeKind, Table)>,
    touched: Vec<TableName>,
    rows: u64,
    bytes: usize,
    /// The next event must wait for another poll.
    is_full: bool,
}

pub struct Follower {
    id: u64,
    options: Rc<Options>,
    clock: Clock,
    /// When the last transaction was committed.
    read_to: Option<i64>,
    /// The run ends with this split, and the tables' counters have yet to be passed on.
    owes_counters: bool,
    stream: Stream,
    log: LogConnection,
    converter: Converter,
    collations: Collations,
    captured: HashMap<TableName, Captured>,
    /// The captured tables of the current transaction, by their id in the log, with their key in `rows`.
    mapped: HashMap<u64, (TableName, String)>,
    transaction: Option<Transaction>,
}

impl Stream {
    fn has_arrived(&self) -> bool {
        self.until.as_ref().is_some_and(|until| self.position.has_reached(until))
    }

    /// Whether this reader is to give the split back unread.
    pub fn is_spent(&self, context: &Context) -> bool {
        self.fence != context.fence || (self.has_arrived() && !context.until_caught_up)
    }
}

impl Follower {
    pub fn open(
        id: u64,
        mut stream: Stream,
        tables: Vec<Table>,
        options: Rc<Options>,
        context: &Context,
    ) -> Result<Self> {
        let (session, definer) = (open_session(context)?, options.definer());
        let tables = tables.into_iter().filter(|table| definer.takes(table.name()));
        let captured = tables
            .map(|table| Ok((table.name().clone(), Captured::new(table.clone(), definer.zero_dates(table.name()))?)));
        // The server keeps one connection for each id.
        let share = context.share.as_ref().map_or(0, |share| share.index);
        Ok(Self {
            captured: captured.collect::<Result<_>>()?,
            log: LogConnection::open(&mut stream, options.server_id.map(|id| id.wrapping_add(share)))?,
            collations: Collations::read(&session)?,
            converter: Converter { session, charsets: HashMap::new() },
            mapped: HashMap::new(),
            transaction: None,
            id,
            options,
            clock: Clock::default(),
            read_to: None,
            owes_counters: context.until_caught_up,
            stream,
        })
    }

    pub fn poll(&mut self, budget: Budget) -> Result<Option<Output<Split>>> {
        let mut harvest = Harvest::default();
        if self.has_ended() {
            if self.stream.stale.is_empty() && std::mem::take(&mut self.owes_counters) {
                harvest.changes = self.tracker(0).counters()?;
            }
            return self.output(harvest);
        }
        self.clock.keep_measured(&self.converter.session)?;
        let has_events = self.log.receive(budget)?;
        while let Some((events, start)) =
            (!harvest.is_full && !self.has_ended()).then(|| self.log.take_unread()).flatten()
        {
            let (mut unread, mut inserted) = (Bytes(&events[start..]), None);
            while !unread.0.is_empty() && inserted.is_none() && !harvest.is_full && !self.has_ended() {
                inserted = self.handle(Event::read(&mut unread)?, &mut harvest).map_err(|error| match error.class {
                    ErrorClass::Data => error.within(format_args!("in the log after {}", self.stream.position)),
                    _ => error,
                })?;
                harvest.is_full |= harvest.rows >= budget.rows as u64 || harvest.bytes >= budget.bytes;
            }
            let read = events.len() - unread.0.len();
            self.log.put_back(events, read);
            inserted.into_iter().for_each(|first| self.log.insert(first));
        }
        if !has_events && self.log.has_missed_heartbeats() {
            self.read_to = Some(self.log.heard_at + self.clock.skew);
        } else if !has_events {
            self.read_to = Some(system::now() + self.clock.skew);
            return Ok(None);
        }
        self.output(harvest)
    }

    fn has_ended(&self) -> bool {
        !self.stream.stale.is_empty() || (self.transaction.is_none() && self.stream.has_arrived())
    }

    fn output(&mut self, mut harvest: Harvest) -> Result<Option<Output<Split>>> {
        if let Some(open) = self.transaction.as_ref().filter(|open| !open.rows.is_empty()) {
            let mut counts = open.delivered.clone();
            open.rows.iter().for_each(|(table, rows)| {
                _ = counts.insert(table.clone(), open.delivered.get(table).map_or(*rows, |known| *rows.max(known)))
            });
            self.stream.partial = Some((open.id.clone(), counts));
        }
        let split = Split { stream: Some(self.stream.clone()), ..Split::default() };
        // Only a state that goes on is stored with the changes, and no statement may be applied twice.
        let has_ended =
            self.has_ended() && harvest.changes.is_empty() && !(self.owes_counters && self.stream.stale.is_empty());
        let mut output = Output::new(self.id, if has_ended { Progress::Finished(split) } else { Progress::At(split) });
        for name in &harvest.touched {
            let batch = self.captured.get_mut(name).map(|captured| captured.take_batch(&mut harvest.info));
            output.rows.extend(batch.transpose()?.flatten());
        }
        let info = PollInfo {
            position: Some(self.stream.position.to_string()),
            read_to: self.read_to,
            received_at: Some(self.log.heard_at),
            clock_skew_micros: self.clock.skew,
            ..harvest.info
        };
        Ok(Some(Output { changes: harvest.changes, info, ..output }))
    }

    /// Returns any events that are to be read next, before those that follow this one.
    fn handle(&mut self, event: Event, harvest: &mut Harvest) -> Result<Option<Vec<u8>>> {
        let content = event.content()?;

        self.log.pass(&event, &content);
        match content {
            Content::Start(start) => self.begin(start, event.time)?,
            Content::Query(query) => return self.handle_query(event, &query, harvest),
            Content::TableMap(body) => return self.map_table(event, body, harvest),
            Content::Rows(rows) => return self.add_rows(event, rows, harvest),
            Content::Commit | Content::Prepare(None) => return Ok(self.commit(event)),
            Content::Prepare(Some(id)) => {
                let held = self.transaction.as_mut().and_then(|open| open.held.take()).unwrap_or_default();
                self.stream.prepared.insert(id, BASE64_STANDARD.encode(held));
                self.end();
            }
            Content::Format if self.transaction.is_none() => {
                let (name, known) = (&self.log.place().file, &mut self.stream.log_file);
                // Older files may be purged before the job's next start.
                if known.as_ref().is_none_or(|known| file_number(&known.name) < file_number(name)) {
                    *known = Some(LogFile { name: name.clone(), created_at: event.time, first_commit: None });
                }
                self.advance();
            }
            Content::PreviousGtids(earlier) if self.log.awaits_gtids() => self.stream.position.gtids = Some(earlier),
            _ if self.transaction.is_none() => self.advance(),
            _ => {}
        }
        Ok(None)
    }

    fn begin(&mut self, start: Start, time: u32) -> Result<()> {
        let Start { gtid, committed_at, is_transaction: has_body, is_xa } = start;
        if self.transaction.is_some() {
            return Err(Error::data("a transaction has no end, or could not be unpacked"));
        }
        self.stream.position.file.clone_from(&self.log.place().file);
        self.stream.position.offset = self.log.event_offset;
        let (start, committed_at) =
            (&self.stream.position, committed_at.unwrap_or(i64::from(time) * MICROS_PER_SECOND));
        self.read_to = Some(committed_at);
        self.stream.begin.take_if(|begin| !begin.includes(start, None));
        self.stream.begin_time.take_if(|begin| time >= *begin);
        let id = gtid.as_ref().map_or_else(|| format!("{}:{}", start.file, start.offset), Gtid::to_string);
        let delivered = self
            .stream
            .partial
            .as_ref()
            .filter(|(other, _)| *other == id)
            .map(|(_, rows)| rows.clone())
            .unwrap_or_default();
        let (is_ignored, held) =
            (self.stream.begin.is_some() || self.stream.begin_time.is_some(), is_xa.then(Vec::new));
        self.transaction = Some(Transaction {
            gtid,
            id,
            committed_at,
            has_body,
            is_ignored,
            is_xa,
            delivered,
            held,
            ..Transaction::default()
        });
        Ok(())
    }

    fn open_transaction(&mut self) -> Result<&mut Transaction> {
        self.transaction
            .as_mut()
            .ok_or_else(|| Error::data("this is the middle of a transaction: `start` must lie between two"))
    }

    /// Held events come first, and then this commit again.
    fn commit(&mut self, event: Event) -> Option<Vec<u8>> {
        let held = self.transaction.as_mut().and_then(|open| open.held.take());
        if held.is_none() {
            self.end();
        }
        held.map(|held| [&held, event.frame].concat())
    }

    fn end(&mut self) {
        let Some(ended) = self.transaction.take() else { return };
        match (&ended.gtid, &mut self.stream.position.gtids) {
            (Some(gtid), Some(gtids)) => gtids.add(gtid),
            (_, gtids) => *gtids = None,
        }
        self.stream.partial.take_if(|(id, _)| *id == ended.id);
        self.mapped.clear();
        self.advance();
    }

    fn advance(&mut self) {
        let (Stream { position, ahead, .. }, place) = (&mut self.stream, self.log.place());
        position.file.clone_from(&place.file);
        position.offset = place.offset;
        ahead.retain(|ahead| !position.has_reached(&ahead.position));
    }

    fn map_table(&mut self, event: Event, body: &[u8], harvest: &mut Harvest) -> Result<Option<Vec<u8>>> {
        let (id, name, map) = table_map::identify(body)?;
        let open = self.transaction.as_mut().ok_or_else(malformed)?;
        self.mapped.remove(&id);
        let lead = self.stream.lead_of(&name, open.gtid.as_ref());
        // Whether a copy has seen an XA transaction's rows depends on where it commits.
        let is_passed = (open.is_ignored || lead == Some(true)) && !open.is_xa;
        if is_passed || !(self.captured.contains_key(&name) || self.options.definer().takes(&name)) {
            return Ok(None);
        }
        let adopted = match (&mut open.held, self.captured.get_mut(&name)) {
            (Some(held), _) => {
                event.hold(held);
                Ok(())
            }
            (None, Some(captured)) => captured.adopt_map(map, &self.collations, self.log.is_mariadb),
            (None, None) => {
                Err(Error::data("it no longer exists, and its definition is not in the log: choose a later start"))
            }
        };
        if let Err(error) = adopted {
            // The rows so far go first. The event is read again, under whatever definition the table gets here.
            if harvest.rows == 0 {
                let mut tracker = self.tracker(0);
                match tracker.define_from_map(&name, map).map_err(|error| error.within(&name))? {
                    true => harvest.changes = tracker.changes,
                    false if lead.is_some() || self.captured.contains_key(&name) => return Err(error.within(&name)),
                    false => self.stream.stale.push((name, false)),
                }
            }
            harvest.is_full = true;
            return Ok(Some(event.frame.to_vec()));
        }
        let key = name.to_string();
        self.mapped.insert(id, (name, key));
        Ok(None)
    }

    fn add_rows(&mut self, event: Event, rows: Rows, harvest: &mut Harvest) -> Result<Option<Vec<u8>>> {
        self.open_transaction()?;
        let (Some(open), Some((name, key))) = (&mut self.transaction, self.mapped.get(&rows.table_id)) else {
            return Ok(None);
        };
        if let Some(held) = &mut open.held {
            event.hold(held);
            if held.len() > MOST_HELD_BYTES && open.is_xa {
                return Err(Error::data(
                    "an XA transaction changes more than 64 MiB of the job's tables: start over with --fresh",
                ));
            }
            open.savepoints.retain(|_| held.len() <= MOST_HELD_BYTES);
            return Ok(open.held.take_if(|held| held.len() > MOST_HELD_BYTES));
        }
        let captured = self.captured.get_mut(name).ok_or_else(malformed)?;
        let so_far = open.rows.entry(key.clone()).or_default();
        let skipped = open.delivered.get(key).map_or(0, |delivered| delivered.saturating_sub(*so_far));
        captured.mark(Mark {
            row: 0,
            time: open.committed_at,
            file: self.log.place().file.clone(),
            offset: self.log.event_offset,
            id: open.gtid.is_some().then(|| open.id.clone()),
            server: event.server,
        });
        let count =
            captured.add(rows, skipped, &mut self.converter, &mut harvest.info).map_err(|error| error.within(name))?;
        (*so_far, harvest.rows, harvest.bytes) =
            (*so_far + count, harvest.rows + count, harvest.bytes + event.frame.len());
        harvest.touched.extend((!harvest.touched.contains(name)).then(|| name.clone()));
        Ok(None)
    }

    fn handle_query(&mut self, event: Event, query: &Query, harvest: &mut Harvest) -> Result<Option<Vec<u8>>> {
        let open = self.open_transaction()?;
        if query.text == b"BEGIN" {
            open.has_body = true;
            return Ok(None);
        }
        let (mut text, collation) = (Vec::new(), query.collation.and_then(|id| self.collations.with_id(id)));
        let charset =
            collation.map(|collation| collation.charset.as_str()).filter(|charset| !Charset::is_utf8(charset));
        let is_converted =
            charset.map_or(Ok(false), |charset| self.converter.convert(charset, query.text, &mut text))?;
        let tokens =
            ddl::tokenize(&String::from_utf8_lossy(if is_converted { &text } else { query.text }), query.sql_mode);
        let statement = ddl::parse(Cursor(&tokens), &query.database)?;
        let open = self.open_transaction()?;
        match statement {
            Statement::Begin => open.has_body = true,
            Statement::BeginXa => (open.has_body, open.is_xa, open.held) = (true, true, Some(Vec::new())),
            Statement::Commit => return Ok(self.commit(event)),
            Statement::Rollback if open.rows.is_empty() => self.end(),
            Statement::Savepoint(name) => open.savepoints.push((name, open.held.get_or_insert_default().len())),
            Statement::RollbackTo(name) if open.savepoints.iter().any(|(own, _)| *own == name) => {
                while open.savepoints.pop_if(|(own, _)| *own != name).is_some() {}
                open.held.get_or_insert_default().truncate(open.savepoints.last().map_or(0, |(_, length)| *length));
            }
            Statement::Rollback | Statement::RollbackTo(_) => {
                return Err(Error::data("rows that were passed on are rolled back: start over with --fresh"));
            }
            Statement::EndXa(id, commits) => return self.end_xa(event, &id, commits),
            // The rows so far go first, under the definitions that they were read with.
            _ if harvest.rows > 0 => {
                harvest.is_full = true;
                return Ok(Some(event.frame.to_vec()));
            }
            other => {
                let (is_ignored, has_body) = (open.is_ignored, open.has_body);
                if !is_ignored {
                    harvest.changes = self.track(other, query)?;
                    harvest.is_full = !harvest.changes.is_empty();
                }
                if !has_body {
                    self.end();
                }
            }
        }
        Ok(None)
    }

    fn tracker(&mut self, sql_mode: u64) -> Tracker<'_> {
        Tracker {
            session: &self.converter.session,
            definer: self.options.definer(),
            dialect: Dialect { collations: &self.collations, sql_mode, is_mariadb: self.log.is_mariadb },
            captured: &mut self.captured,
            stream: &mut self.stream,
            gtid: self.transaction.as_ref().and_then(|open| open.gtid.as_ref()),
            changes: Vec::new(),
        }
    }

    fn track(&mut self, statement: Statement, query: &Query) -> Result<Vec<(ChangeKind, Table)>> {
        let statement = if self.log.lowers_names { statement.in_lower_case() } else { statement };
        let mut tracker = self.tracker(query.sql_mode);
        tracker.apply(statement, &query.database).map(|()| tracker.changes)
    }

    /// The prepared events stay in the state until they have all been read again.
    fn end_xa(&mut self, event: Event, id: &str, commits: bool) -> Result<Option<Vec<u8>>> {
        let open = self.transaction.as_mut().ok_or_else(malformed)?;
        let is_copied = self
            .stream
            .settled
            .as_ref()
            .is_some_and(|settled| settled.includes(&self.stream.position, open.gtid.as_ref()));
        match self.stream.prepared.get(id) {
            Some(events) if commits && !std::mem::replace(&mut open.has_body, true) => {
                return Ok(Some([&BASE64_STANDARD.decode(events).map_err(Error::internal)?, event.frame].concat()));
            }
            None if commits && !is_copied && !open.is_ignored => {
                let advice = if self.options.mode == Mode::Cdc {
                    "grant XA_RECOVER_ADMIN, and start over with --fresh"
                } else {
                    "choose an earlier start"
                };
                return Err(Error::data(format!(
                    "an XA transaction commits that was prepared before the job's start: {advice}"
                )));
            }
            _ => {}
        }
        self.stream.prepared.remove(id);
        self.end();
        Ok(None)
    }
}
