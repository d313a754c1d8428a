//! Reads whichever kind of split it is given.

use std::rc::Rc;

use weir_sdk::source::{self, Budget, Output, Progress};
use weir_sdk::{Context, Error, Result, Table};

use super::config::Options;
use super::definition::Definer;
use super::discovery::has_changed;
use super::follow::Follower;
use super::pages::Reading;
use super::scan::Scan;
use super::{Split, open_session};
use crate::session::{Session, url_database};

enum Work {
    Pages(Box<Reading>),
    Log(Box<Follower>),
    /// The split's one output.
    Ready(Option<Box<Output<Split>>>),
}

pub struct Reader {
    /// For copies. The log has connections of its own.
    session: Option<Session>,
    options: Rc<Options>,
    context: Context,
    work: Work,
}

impl source::Reader for Reader {
    type Options = Options;
    type Split = Split;

    fn open(options: Options, context: &Context) -> Result<Self> {
        Ok(Self { session: None, options: Rc::new(options), context: context.clone(), work: Work::Ready(None) })
    }

    fn assign(&mut self, id: u64, mut split: Split, mut tables: Vec<Table>) -> Result<()> {
        let fence = self.context.fence;
        self.work = if let Some(stream) = split.stream.take_if(|stream| !stream.is_spent(fence)) {
            Work::Log(Box::new(Follower::open(id, stream, tables, self.options.clone(), &self.context)?))
        } else if let Some(table) = tables.pop().filter(|_| split.stream.is_none()) {
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(open_session(&self.context)?),
            };
            let row_bytes = if let Work::Pages(last) = &self.work {
                last.row_bytes.filter(|_| last.split.table == split.table)
            } else {
                None
            };
            let (name, database) = (split.table.clone(), url_database(&self.context));
            let scan =
                Scan::new(&self.options, database.as_deref(), table, split.window.is_some(), self.context.paced)?;
            Work::Pages(Box::new(
                Reading::open(session, id, split, scan, row_bytes).map_err(|error| error.within(name))?,
            ))
        } else {
            let changes = split.changes(fence)?;
            // What is left of them tells the planner that they were made.
            split.changes = split.changes.filter(|(own, _)| *own == fence).map(|(own, _)| (own, Vec::new()));
            Work::Ready(Some(Box::new(Output { changes, ..Output::new(id, Progress::Finished(split)) })))
        };
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Option<Output<Split>>> {
        let output = match &mut self.work {
            Work::Ready(output) => output.take().map(|output| *output),
            Work::Log(follower) => follower.poll(budget)?,
            Work::Pages(reading) => {
                let session = self.session.as_ref().ok_or_else(|| Error::internal("a copy has no connection"))?;
                let database = url_database(&self.context);
                let definer = Definer { options: &self.options, database: database.as_deref(), paced: false };
                return match reading.read(session, budget) {
                    Err(_) if self.options.follows_log() && has_changed(session, &definer, &reading.scan.table) => {
                        let void = Split { table: reading.split.table.clone(), is_void: true, ..Split::default() };
                        Ok(Some(Output::new(reading.id, Progress::Finished(void))))
                    }
                    other => other.map(Some).map_err(|error| error.within(&reading.split.table)),
                };
            }
        };
        // The server keeps a thread for as long as the log's connection is open.
        if output.as_ref().is_some_and(|output| matches!(output.progress, Progress::Finished(_))) {
            self.work = Work::Ready(None);
        }
        Ok(output)
    }
}
