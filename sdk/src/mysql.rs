//! Connections to a MySQL endpoint. The host logs in; the connector sends SQL.
//!
//! It needs the real host, and so does not work in native tests.
//!
//! ```
//! use weir_sdk::Result;
//! use weir_sdk::mysql::{Connection, Value, Values};
//!
//! fn names_after(id: u64) -> Result<Vec<String>> {
//!     let (connection, mut parameters, mut names) = (Connection::open()?, Vec::new(), Vec::new());
//!     Value::UInt(id).pack(&mut parameters);
//!     connection.query("SELECT name FROM shop.customers WHERE id > ?", &parameters)?;
//!     loop {
//!         let page = connection.fetch(1000, 1 << 20)?;
//!         let mut values = Values(&page.values);
//!         while !values.is_empty() {
//!             if let Value::Bytes(name) = values.read()? {
//!                 names.push(String::from_utf8_lossy(name).into_owned());
//!             }
//!         }
//!         if page.last {
//!             return Ok(names);
//!         }
//!     }
//! }
//! ```

pub use weir_contract::mysql::{Value, Values};

use crate::at_most_u32;
use crate::bindings::weir::connector::mysql;
pub use crate::bindings::weir::connector::mysql::{Answer, Column, Outcome, Page};
use crate::{Error, MAIN_ENDPOINT};

/// An error with the server's number for it. `?` turns it into a plain [`Error`].
#[derive(Debug, Clone)]
pub struct Failure {
    /// The server's error number, or 0 if the fault is not the server's answer.
    pub code: u16,
    /// The server's text may quote a cell value.
    pub error: Error,
}

impl From<mysql::Failure> for Failure {
    fn from(failure: mysql::Failure) -> Self {
        Self { code: failure.code, error: failure.error.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: 0, error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Any call but `fetch` discards what is left of a query's rows. Dropping the connection cuts it,
/// which rolls back its transaction. Parameters are packed [`Value`]s.
pub struct Connection(mysql::Connection);

impl Connection {
    /// Connects to the server that the stage's `url` names.
    pub fn open() -> Result<Self, Failure> {
        Self::open_at(MAIN_ENDPOINT)
    }

    /// Connects to the server of this name among the stage's `endpoints`.
    pub fn open_at(endpoint: &str) -> Result<Self, Failure> {
        Ok(Self(mysql::connect(endpoint)?))
    }

    /// Lets the stage's other instances [`attach`](Self::attach) to it, for as long as it is open.
    pub fn share(&self, name: &str) -> Result<(), Failure> {
        Ok(self.0.share(name)?)
    }

    /// Has the host run `probe` on it about once a second, and close the `holders` when that fails.
    pub fn watch_locks(&self, probe: &str, holders: &[&Self]) -> Result<(), Failure> {
        Ok(self.0.watch_locks(probe, &Vec::from_iter(holders.iter().map(|holder| &holder.0)))?)
    }

    /// A connection that another instance shares, with its session and open transaction.
    pub fn attach(name: &str) -> Result<Self, Failure> {
        Ok(Self(mysql::attach(MAIN_ENDPOINT, name)?))
    }

    /// Runs SQL text, discarding any rows.
    pub fn run(&self, sql: &str) -> Result<Outcome, Failure> {
        Ok(self.0.run(sql)?)
    }

    /// Runs one prepared statement, which is kept for the next call with the same text.
    pub fn execute(&self, sql: &str, parameters: &[u8]) -> Result<Outcome, Failure> {
        Ok(self.0.execute(sql, parameters)?)
    }

    /// Runs a `LOAD DATA LOCAL` statement on these bytes.
    pub fn load(&self, sql: &str, data: &[u8]) -> Result<Outcome, Failure> {
        Ok(self.0.load(sql, data)?)
    }

    /// The columns that a query would give, without running it.
    pub fn describe(&self, sql: &str) -> Result<Vec<Column>, Failure> {
        Ok(self.0.describe(sql)?)
    }

    /// Starts a prepared query, whose values come in their own types.
    pub fn query(&self, sql: &str, parameters: &[u8]) -> Result<Vec<Column>, Failure> {
        Ok(self.0.query(sql, parameters, true)?)
    }

    /// Starts a query that is not prepared. Every value comes as text.
    pub fn query_text(&self, sql: &str) -> Result<Vec<Column>, Failure> {
        Ok(self.0.query(sql, &[], false)?)
    }

    /// Runs statements in one round trip, each of which must give rows. The first that fails is the last to run.
    pub fn query_all(&self, statements: &[String]) -> Vec<Result<Answer, Failure>> {
        self.0.query_all(statements).into_iter().map(|answer| Ok(answer?)).collect()
    }

    /// Asks for the binary log: after these GTIDs, or else from this place.
    pub fn follow(&self, server_id: u32, file: &str, offset: u64, gtids: Option<&str>) -> Result<(), Failure> {
        Ok(self.0.follow(&mysql::LogStart { server_id, file: file.into(), offset, gtids: gtids.map(Into::into) })?)
    }

    /// The events that have arrived, framed as `capabilities.wit` says. Empty if the wait passed.
    pub fn events(&self, max_bytes: usize, wait: std::time::Duration) -> Result<Vec<u8>, Failure> {
        Ok(self.0.events(at_most_u32(max_bytes), at_most_u32(wait.as_millis()))?)
    }

    /// The next rows: at least one, and none after either limit is reached.
    pub fn fetch(&self, max_rows: usize, max_bytes: usize) -> Result<Page, Failure> {
        let limit = |limit: usize| at_most_u32(limit);
        Ok(self.0.fetch(limit(max_rows), limit(max_bytes))?)
    }
}
