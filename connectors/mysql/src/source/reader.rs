//! Reads whichever kind of split it is given.

use std::rc::Rc;

use weir_sdk::source::{self, Budget, Keys, Output, PollInfo, Progress};
use weir_sdk::{Context, RecordBatch, Result, Table, system};

use super::config::Options;
use super::discovery::has_changed;
use super::follow::Follower;
use super::pages::Reading;
use super::pressure::Pressure;
use super::scan::{Filter, Scan};
use super::view::{View, several_servers};
use super::{Split, keys, open_session};
use crate::session::Session;
use crate::zone;

enum Work {
    Pages(Box<Reading>, Rc<Session>),
    Log(Box<Follower>),
    /// The split's one output.
    Ready(Option<Box<Output<Split>>>),
}

pub struct Reader {
    /// For copies. The log has connections of its own.
    session: Option<Rc<Session>>,
    /// The server that `session` has come to, once that matters.
    server: Option<String>,
    pressure: Option<Pressure>,
    options: Rc<Options>,
    context: Context,
    work: Work,
    /// The last table that was copied, and the width of its rows.
    row_bytes: Option<(weir_sdk::TableName, usize)>,
    has_warned: bool,
}

impl source::Reader for Reader {
    type Options = Options;
    type Split = Split;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let (options, context) = (Rc::new(options.within(context)?), context.clone());
        Ok(Self {
            session: None,
            server: None,
            pressure: None,
            options,
            context,
            work: Work::Ready(None),
            row_bytes: None,
            has_warned: false,
        })
    }

    fn assign(&mut self, id: u64, mut split: Split, mut tables: Vec<Table>) -> Result<()> {
        let fence = self.context.fence;
        let ready = |changes, split| {
            Work::Ready(Some(Box::new(Output { changes, ..Output::new(id, Progress::Finished(split)) })))
        };
        self.work = if let Some(stream) = split.stream.take_if(|stream| !stream.is_spent(&self.context)) {
            Work::Log(Box::new(Follower::open(id, stream, tables, self.options.clone(), &self.context)?))
        } else if split.view.is_some_and(|own| own != fence) {
            ready(Vec::new(), Split::void(&split.table))
        } else if let Some(table) = tables.pop().filter(|_| split.stream.is_none()) {
            let is_paced = self.context.paced && !split.is_lookup && split.filter == Filter::Broad;
            let scan = Scan::new(&self.options, table, split.window.is_some(), is_paced)?;
            if self.has_outlived(&split, &scan) {
                ready(Vec::new(), split.returned())
            } else {
                self.begin_copy(id, split, scan)?
            }
        } else {
            let changes = split.changes(fence)?;
            // What is left of them tells the planner that they were made.
            split.changes = split.changes.filter(|(own, _)| *own == fence).map(|(own, _)| (own, Vec::new()));
            ready(changes, split)
        };
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Option<Output<Split>>> {
        let is_spent = |reading: &Reading| reading.has_read() && self.has_outlived(&reading.split, &reading.scan);
        let has_outlived = matches!(&self.work, Work::Pages(reading, _) if is_spent(reading));
        let output = match &mut self.work {
            Work::Pages(reading, _) if has_outlived => {
                Some(Output::new(reading.id, Progress::Finished(reading.split.returned())))
            }
            Work::Ready(output) => output.take().map(|output| *output),
            Work::Log(follower) => follower.poll(budget)?,
            Work::Pages(reading, session) => Some(match pause(reading, &mut self.pressure)? {
                Some(paused) => paused,
                None => match read_page(reading, session, budget) {
                    Err(_) if has_changed(session, &self.options.definer(), &reading.scan.table) => {
                        reading.split.snapshot.as_ref().map(|_| View::release(session)).transpose()?;
                        Output::new(reading.id, Progress::Finished(Split::void(&reading.split.table)))
                    }
                    other => other.map_err(|error| error.within(&reading.split.table))?,
                },
            }),
        };
        // The server keeps a thread for as long as the log's connection is open, and old rows for as long as a view is.
        if output.as_ref().is_some_and(|output| matches!(output.progress, Progress::Finished(_)))
            && let Work::Pages(last, session) = std::mem::replace(&mut self.work, Work::Ready(None))
        {
            last.scan.reading.time_zone.as_ref().map(|_| session.run(&zone::statement(zone::UTC))).transpose()?;
            self.row_bytes = last.row_bytes.map(|bytes| (last.split.table, bytes));
        }
        Ok(output)
    }

    fn get(&mut self, table: &Table, keys: &Keys) -> Result<RecordBatch> {
        if !std::mem::replace(&mut self.has_warned, true) && !keys::are_indexed(table, keys) {
            let columns = Vec::from_iter(keys.table.column_names()).join(" or ");
            system::warn(format_args!("{}: no index begins with {columns}, so each lookup reads it all", table.name()));
        }
        let (name, condition) = (table.name().clone(), Some(keys::condition(table, keys)));
        weir_database::scan::read_whole(
            self,
            Split { table: name, condition, is_lookup: true, ..Split::default() },
            table,
        )
    }
}

impl Reader {
    /// Whether the split is to go back to the planner. One that can't resume is one query, and so a snapshot in itself,
    /// unless the log must know its place.
    fn has_outlived(&self, split: &Split, scan: &Scan) -> bool {
        let is_live = split.snapshot.as_ref().is_some_and(|snapshot| snapshot.is_live(&self.context));
        let needs_snapshot = scan.order.is_some() || scan.table.info.overlaps;
        let can_return = needs_snapshot && split.view.is_none() && !split.is_lookup;
        can_return && !is_live && self.options.takes_snapshots(&self.context)
    }

    fn own_session(&mut self, split: &Split) -> Result<Rc<Session>> {
        let session = self.session.take().map_or_else(|| open_session(&self.context).map(Rc::new), Ok)?;
        let planners = split.server.as_ref().filter(|(fence, _)| *fence == self.context.fence);
        if self.server.is_none() && planners.is_some() {
            self.server = Some(session.server_identity()?);
        }
        if planners.is_some_and(|(_, server)| Some(server) != self.server.as_ref()) {
            return Err(several_servers());
        }
        Ok(self.session.insert(session).clone())
    }

    fn begin_copy(&mut self, id: u64, mut split: Split, mut scan: Scan) -> Result<Work> {
        split
            .snapshot
            .take_if(|snapshot| split.view.is_none() && scan.order.is_none() && !snapshot.is_live(&self.context));
        let session = match &split.snapshot {
            Some(snapshot) => Rc::new(View::attach(snapshot, &self.context)?),
            None => self.own_session(&split)?,
        };
        if self.pressure.is_none() {
            self.pressure = Pressure::open(&self.options, &self.context)?;
        }
        scan.reading.time_zone.as_ref().map(|name| session.run(&zone::statement(name))).transpose()?;
        let name = split.table.clone();
        let row_bytes = self.row_bytes.take().filter(|(last, _)| *last == name).map(|(_, bytes)| bytes);
        scan.order.take_if(|_| split.is_lookup);
        let reading = Reading::open(&session, id, split, scan, row_bytes).map_err(|error| error.within(name))?;
        Ok(Work::Pages(Box::new(reading), session))
    }
}

fn pause(reading: &mut Reading, pressure: &mut Option<Pressure>) -> Result<Option<Output<Split>>> {
    let Some(pressure) = pressure else { return Ok(None) };
    let Some(progress) = reading.pause()? else { return Ok(None) };
    let output = |paused_micros| Output {
        info: PollInfo { paused_micros, ..PollInfo::default() },
        ..Output::new(reading.id, progress)
    };
    Ok(pressure.hold_back()?.map(output))
}

fn read_page(reading: &mut Reading, session: &Session, budget: Budget) -> Result<Output<Split>> {
    let output = reading.read(session, budget)?;
    if reading.split.snapshot.is_some() && !reading.has_open_query() {
        View::release(session)?;
    }
    Ok(output)
}
