//! The `mysql` capability, on mysql_async.

mod connection;
mod failure;
mod log;
mod server;

pub use connection::Connection;
pub use server::{MysqlClient, MysqlUrl, Server};
use wasmtime::component::Resource;
use weir_contract::Error;

use crate::bindings::weir::connector::mysql::{Column, Failure, Host, HostConnection, LogStart, Outcome, Page};
use crate::{Capabilities, Endpoint};

type Handle = Resource<Connection>;

impl Host for Capabilities {
    fn connect(&mut self, endpoint: String) -> Result<Handle, Failure> {
        let Endpoint::Mysql(server) = self.grants.endpoint(&endpoint)? else {
            return Err(Error::config("the URL must begin with mysql://").into());
        };
        let connection = Connection::open(server, &mut self.waiter)?;
        Ok(self.hold(connection)?)
    }
}

impl HostConnection for Capabilities {
    fn run(&mut self, handle: Handle, sql: String) -> Result<Outcome, Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.run(waiter, sql)
    }

    fn execute(&mut self, handle: Handle, sql: String, parameters: Vec<u8>) -> Result<Outcome, Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.execute(waiter, sql, &parameters)
    }

    fn load(&mut self, handle: Handle, sql: String, data: Vec<u8>) -> Result<Outcome, Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.load(waiter, sql, data)
    }

    fn describe(&mut self, handle: Handle, sql: String) -> Result<Vec<Column>, Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.describe(waiter, sql)
    }

    fn query(
        &mut self,
        handle: Handle,
        sql: String,
        parameters: Vec<u8>,
        prepared: bool,
    ) -> Result<Vec<Column>, Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.query(waiter, sql, prepared.then_some(&parameters))
    }

    fn fetch(&mut self, handle: Handle, max_rows: u32, max_bytes: u32) -> Result<Page, Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.fetch(waiter, max_rows, max_bytes as usize)
    }

    fn follow(&mut self, handle: Handle, start: LogStart) -> Result<(), Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.follow(waiter, &start)
    }

    fn events(&mut self, handle: Handle, max_bytes: u32, wait_ms: u32) -> Result<Vec<u8>, Failure> {
        let (connection, waiter) = self.held(&handle)?;
        connection.events(waiter, max_bytes as usize, std::time::Duration::from_millis(wait_ms.into()))
    }

    fn drop(&mut self, handle: Handle) -> wasmtime::Result<()> {
        self.handles.delete(handle)?;
        Ok(())
    }
}
