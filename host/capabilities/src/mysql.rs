//! The `mysql` capability. mysql_common spells its commands and proofs, and rows are packed straight from the socket.

mod connection;
mod failure;
mod lock_watch;
mod log;
mod login;
mod read_ahead;
mod row;
mod server;
mod session;
mod silence;
mod url;
mod wire;

use std::sync::Arc;

use connection::Connection;
use parking_lot::Mutex;
pub use server::{MysqlClient, MysqlUrl, Server};
use wasmtime::component::Resource;
use weir_contract::Error;

use crate::Capabilities;
use crate::bindings::weir::connector::mysql::{Answer, Column, Failure, Host, HostConnection, LogStart, Outcome, Page};

/// One instance's hold on a connection.
pub struct Link {
    server: Arc<Server>,
    connection: Arc<Mutex<Connection>>,
    /// The number of the last query that was made through this link.
    query: u64,
}

impl Drop for Link {
    /// A shared connection may outlive its reader, and a query that nobody reads keeps its table locked.
    fn drop(&mut self) {
        if self.query > 0 {
            let is_shared = Arc::strong_count(&self.connection) > 1;
            self.connection.lock().abandon(self.query, is_shared);
        }
    }
}

type Handle = Resource<Link>;

impl Capabilities {
    fn mysql_server(&self, endpoint: &str) -> Result<Arc<Server>, Error> {
        self.grants.endpoint(endpoint)?.get().ok_or_else(|| Error::config("the URL must begin with mysql://"))
    }
}

impl Host for Capabilities {
    fn connect(&mut self, endpoint: String) -> Result<Handle, Failure> {
        let server = self.mysql_server(&endpoint)?;
        let connection = Arc::new(Mutex::new(Connection::open(&server, &mut self.waiter)?));
        Ok(self.hold(Link { server, connection, query: 0 })?)
    }

    fn attach(&mut self, endpoint: String, name: String) -> Result<Handle, Failure> {
        let server = self.mysql_server(&endpoint)?;
        let shared = server.shared.lock().get(&name).and_then(std::sync::Weak::upgrade);
        let connection = shared.ok_or_else(|| Error::transient("a shared connection has been closed"))?;
        Ok(self.hold(Link { server, connection, query: 0 })?)
    }
}

impl HostConnection for Capabilities {
    fn run(&mut self, handle: Handle, sql: String) -> Result<Outcome, Failure> {
        let (link, waiter) = self.held(&handle)?;
        link.connection.lock().run(waiter, sql)
    }

    fn execute(&mut self, handle: Handle, sql: String, parameters: Vec<u8>) -> Result<Outcome, Failure> {
        let (link, waiter) = self.held(&handle)?;
        link.connection.lock().execute(waiter, sql, &parameters)
    }

    fn load(&mut self, handle: Handle, sql: String, data: Vec<u8>) -> Result<Outcome, Failure> {
        let (link, waiter) = self.held(&handle)?;
        link.connection.lock().load(waiter, sql, data)
    }

    fn describe(&mut self, handle: Handle, sql: String) -> Result<Vec<Column>, Failure> {
        let (link, waiter) = self.held(&handle)?;
        link.connection.lock().describe(waiter, sql)
    }

    fn query(
        &mut self,
        handle: Handle,
        sql: String,
        parameters: Vec<u8>,
        prepared: bool,
    ) -> Result<Vec<Column>, Failure> {
        let (link, waiter) = self.held(&handle)?;
        let mut connection = link.connection.lock();
        let columns = connection.query(waiter, sql, prepared.then_some(&parameters))?;
        link.query = connection.queries;
        Ok(columns)
    }

    fn query_all(&mut self, handle: Handle, statements: Vec<String>) -> Vec<Result<Answer, Failure>> {
        match self.held(&handle) {
            Ok((link, waiter)) => link.connection.lock().query_all(waiter, &statements),
            Err(error) => vec![Err(error.into())],
        }
    }

    fn fetch(&mut self, handle: Handle, max_rows: u32, max_bytes: u32) -> Result<Page, Failure> {
        let (link, waiter) = self.held(&handle)?;
        link.connection.lock().fetch(waiter, max_rows, max_bytes as usize)
    }

    fn follow(&mut self, handle: Handle, start: LogStart) -> Result<(), Failure> {
        let (link, waiter) = self.held(&handle)?;
        link.connection.lock().follow(waiter, &start)
    }

    fn events(&mut self, handle: Handle, max_bytes: u32, wait_ms: u32) -> Result<Vec<u8>, Failure> {
        let (link, waiter) = self.held(&handle)?;
        link.connection.lock().events(waiter, max_bytes as usize, std::time::Duration::from_millis(wait_ms.into()))
    }

    fn share(&mut self, handle: Handle, name: String) -> Result<(), Failure> {
        let (link, _) = self.held(&handle)?;
        let mut shared = link.server.shared.lock();
        let own = Arc::downgrade(&link.connection);
        shared.retain(|_, other| other.strong_count() > 0 && !other.ptr_eq(&own));
        shared.insert(name, own);
        Ok(())
    }

    fn watch_locks(&mut self, handle: Handle, probe: String, holders: Vec<Handle>) -> Result<(), Failure> {
        let mut connection_of = |handle: &Handle| self.held(handle).map(|(link, _)| link.connection.clone());
        let watcher = connection_of(&handle)?;
        let holders = holders.iter().map(connection_of).collect::<Result<Vec<_>, _>>()?;
        Ok(lock_watch::start(&watcher, probe, &holders)?)
    }

    fn drop(&mut self, handle: Handle) -> wasmtime::Result<()> {
        self.handles.delete(handle)?;
        Ok(())
    }
}
