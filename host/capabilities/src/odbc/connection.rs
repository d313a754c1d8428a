//! One connection, with its open result and its prepared statements.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ptr::{null, null_mut};

use weir_contract::{Error, ErrorClass};

use super::api::{Api, CONNECTION, ENVIRONMENT, Handle, NO_DATA, Running, STATEMENT, TERMINATED};
use super::rows::Rows;
use super::url::DataSource;
use super::{Reply, parameters};
use crate::bindings::weir::connector::odbc::{Column, Failure, Listing, Output, Page, Parameter};

const ODBC_VERSION: i32 = 200;
const AUTOCOMMIT: i32 = 102;
const LOGIN_TIMEOUT: i32 = 103;
const CONNECTION_DEAD: i32 = 1209;
const GENERAL_ERROR: &str = "HY000";
const ROLLBACK: i16 = 1;
/// Oracle allows a session 300 cursors by default, and some installations only 50.
const MOST_PREPARED: usize = 32;

/// The members are dropped in this order, which ODBC needs.
pub struct Connection {
    result: Option<Rows>,
    prepared: HashMap<String, Handle>,
    session: Session,
    _environment: Handle,
    running: Running,
    quirks: parameters::Quirks,
}

struct Session(Handle);

impl Drop for Session {
    fn drop(&mut self) {
        let Handle { api, raw, .. } = self.0;
        // SAFETY: the handle is connected, and its statements have been freed.
        unsafe {
            (api.end_transaction)(CONNECTION, raw, ROLLBACK);
            (api.disconnect)(raw);
        }
    }
}

/// Drivers give most refusals to connect one state. Only those of a login, a database or a driver last.
fn at_connecting(mut failure: Failure) -> Failure {
    let is_lasting_state = ["01", "28", "3D", "42", "IM"].iter().any(|start| failure.state.starts_with(start));
    let is_refusal = ["authentication failed", "does not exist", "pg_hba.conf"]
        .iter()
        .any(|words| failure.error.message.contains(words));
    failure.error.class =
        if is_lasting_state || is_refusal { ErrorClass::Config } else { ErrorClass::Transient }.into();
    failure
}

/// Passes all further results, among which a failure may be. Returns the count of changed rows in the first.
fn finish(statement: &Handle, code: i16) -> Reply<u64> {
    let Handle { api, raw, .. } = *statement;
    let mut count = 0;
    if statement.check(code)? != NO_DATA {
        // SAFETY: the statement has been run, and `count` takes the number.
        unsafe {
            (api.count_rows)(raw, &mut count);
            while statement.check((api.next_result)(raw))? != NO_DATA {}
        }
    }
    Ok(count.max(0) as u64)
}

impl Connection {
    pub fn open(source: &DataSource, running: Running) -> Reply<Self> {
        let api = Api::get(source.characters)?;
        let environment = Handle::new(api, ENVIRONMENT, None)?;
        environment.set(ODBC_VERSION, 3)?;
        let handle = Handle::new(api, CONNECTION, Some(&environment))?;
        handle.set(LOGIN_TIMEOUT, 10)?;
        let text = api.characters.terminated(&source.connection_string)?;
        // SAFETY: the text ends in a zero, and no completed one is asked for.
        let code =
            unsafe { (api.connect)(handle.raw, null_mut(), text.as_ptr(), TERMINATED, null_mut(), 0, &mut 0, 0) };
        handle.check(code).map_err(at_connecting)?;
        Ok(Self {
            result: None,
            prepared: HashMap::new(),
            session: Session(handle),
            _environment: environment,
            running,
            quirks: source.quirks,
        })
    }

    /// A driver may report a lost connection as a general error, as PostgreSQL's does in its catalog functions.
    pub fn classify(&self, mut failure: Failure) -> Failure {
        if failure.state == GENERAL_ERROR && self.is_dead() {
            failure.error.class = ErrorClass::Transient.into();
        }
        failure
    }

    /// False if the driver can't tell.
    fn is_dead(&self) -> bool {
        let Handle { api, raw, .. } = self.session.0;
        let mut is_dead = 0_usize;
        // SAFETY: the handle is live. The attribute is a number, which drivers write in 32 or 64 bits.
        let code = unsafe { (api.get_connection)(raw, CONNECTION_DEAD, (&raw mut is_dead).cast(), 0, null_mut()) };
        code >= 0 && is_dead != 0
    }

    pub fn info(&mut self, kind: u16) -> Reply<String> {
        let handle = &self.session.0;
        // Other kinds give a handle, take one, or tell the login.
        if ![14, 17, 18, 29].contains(&kind) {
            return Err(
                Error::internal("the connector asks for a kind of information that the host does not give").into()
            );
        }
        let mut text = [0; 256];
        // SAFETY: the buffer has more bytes than are given.
        handle.check(unsafe { (handle.api.info)(handle.raw, kind, text.as_mut_ptr(), 500, &mut 0) })?;
        Ok(handle.api.characters.read(&text))
    }

    fn statement(&mut self) -> Reply<Handle> {
        self.result = None;
        Handle::new(self.session.0.api, STATEMENT, Some(&self.session.0))
    }

    fn start(&mut self, sql: &str) -> Reply<(Handle, i16)> {
        let statement = self.statement()?;
        let text = statement.api.characters.terminated(sql)?;
        // SAFETY: the text ends in a zero.
        let code = self
            .running
            .during(&statement, || unsafe { (statement.api.run)(statement.raw, text.as_ptr(), TERMINATED.into()) });
        Ok((statement, code))
    }

    pub fn run(&mut self, sql: &str) -> Reply<u64> {
        let (statement, code) = self.start(sql)?;
        finish(&statement, code)
    }

    pub fn execute(&mut self, sql: String, parameters: &[Parameter], values: &[u8]) -> Reply<u64> {
        self.result = None;
        let statement = self.prepared.remove(&sql).map_or_else(|| self.prepare(&sql), Ok)?;
        let count =
            self.running.during(&statement, || parameters::execute(&statement, parameters, values, self.quirks))?;
        if self.prepared.len() >= MOST_PREPARED {
            self.prepared.clear();
        }
        self.prepared.insert(sql, statement);
        Ok(count)
    }

    fn prepare(&mut self, sql: &str) -> Reply<Handle> {
        let statement = self.statement()?;
        let text = statement.api.characters.terminated(sql)?;
        // SAFETY: the text ends in a zero.
        statement.check(unsafe { (statement.api.prepare)(statement.raw, text.as_ptr(), TERMINATED.into()) })?;
        Ok(statement)
    }

    pub fn query(&mut self, sql: &str) -> Reply<Vec<Column>> {
        let (statement, code) = self.start(sql)?;
        statement.check(code)?;
        self.result.insert(Rows::new(statement)).describe()
    }

    pub fn list(&mut self, kind: Listing, names: [Option<String>; 3]) -> Reply<Vec<Column>> {
        let statement = self.statement()?;
        let Handle { api, raw, .. } = statement;
        let texts = names.iter().map(|name| name.as_deref().map(|name| api.characters.terminated(name)).transpose());
        let texts = texts.collect::<Reply<Vec<_>>>()?;
        let [catalog, schema, table] =
            [0, 1, 2].map(|place| texts[place].as_ref().map_or((null(), 0), |text| (text.as_ptr(), TERMINATED)));
        // SAFETY: each text is absent, or ends in a zero.
        statement.check(unsafe {
            match kind {
                Listing::Tables => {
                    (api.tables)(raw, catalog.0, catalog.1, schema.0, schema.1, table.0, table.1, null(), 0)
                }
                Listing::PrimaryKey => {
                    (api.primary_keys)(raw, catalog.0, catalog.1, schema.0, schema.1, table.0, table.1)
                }
                Listing::ForeignKeys => (api.foreign_keys)(
                    raw,
                    null(),
                    0,
                    null(),
                    0,
                    null(),
                    0,
                    catalog.0,
                    catalog.1,
                    schema.0,
                    schema.1,
                    table.0,
                    table.1,
                ),
                Listing::ReferringKeys => (api.foreign_keys)(
                    raw,
                    catalog.0,
                    catalog.1,
                    schema.0,
                    schema.1,
                    table.0,
                    table.1,
                    null(),
                    0,
                    null(),
                    0,
                    null(),
                    0,
                ),
                Listing::UniqueIndexes => {
                    (api.statistics)(raw, catalog.0, catalog.1, schema.0, schema.1, table.0, table.1, 0, 0)
                }
            }
        })?;
        self.result.insert(Rows::new(statement)).describe()
    }

    pub fn fetch(&mut self, outputs: &[Output], most_rows: usize, most_bytes: usize) -> Reply<Page> {
        let mut result = self.result.take().ok_or_else(|| Error::internal("the connector fetches without a query"))?;
        let page = result.fetch(&self.running, outputs, most_rows.max(1), most_bytes)?;
        self.result = Some(result);
        Ok(page)
    }

    pub fn begin(&mut self) -> Reply<()> {
        self.result = None;
        self.session.0.set(AUTOCOMMIT, 0)
    }

    pub fn end(&mut self, commits: bool) -> Reply<()> {
        self.result = None;
        let handle = &self.session.0;
        // SAFETY: the handle is connected.
        handle.check(unsafe {
            (handle.api.end_transaction)(CONNECTION, handle.raw, if commits { 0 } else { ROLLBACK })
        })?;
        handle.set(AUTOCOMMIT, 1)
    }
}
