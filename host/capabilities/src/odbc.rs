//! The `odbc` capability. Each connection has a thread of its own, since a driver's calls block and can't be timed out.

mod api;
mod connection;
mod parameters;
mod rows;
mod url;

use std::sync::{Arc, mpsc};

use tokio::runtime::Runtime;
use tokio::sync::oneshot;
pub use url::OdbcUrl;
use wasmtime::component::Resource;
use weir_contract::Error;

use self::api::Running;
use self::connection::Connection;
use self::url::DataSource;
use crate::bindings::weir::connector::odbc::{Column, Failure, Host, HostConnection, Listing, Output, Page, Parameter};
use crate::{Capabilities, Waiter};

type Reply<T> = Result<T, Failure>;
type Call = Box<dyn FnOnce(&mut Connection) + Send>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { state: String::new(), code: 0, error: error.into() }
    }
}

pub struct Link {
    calls: mpsc::Sender<Call>,
    running: Running,
    runtime: Runtime,
}

fn ended() -> Error {
    Error::transient("the driver's thread has ended")
}

impl Link {
    fn open(source: Arc<DataSource>, waiter: &mut Waiter) -> Reply<Self> {
        let (calls, queue) = mpsc::channel::<Call>();
        let (answer, opened) = oneshot::channel();
        let running = Running::default();
        let shared = running.clone();
        let serve = move || match Connection::open(&source, shared) {
            Ok(mut connection) => {
                let _ = answer.send(Ok(()));
                queue.into_iter().for_each(|call| call(&mut connection));
            }
            Err(failure) => _ = answer.send(Err(failure)),
        };
        // Some drivers keep large buffers on the stack.
        std::thread::Builder::new().name("odbc".into()).stack_size(8 << 20).spawn(serve).map_err(Error::internal)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(Error::internal)?;
        waiter.wait(&runtime, opened)?.map_err(|_| ended())??;
        Ok(Self { calls, running, runtime })
    }
}

impl Capabilities {
    fn call_driver<T: Send + 'static>(
        &mut self,
        handle: &Resource<Link>,
        work: impl FnOnce(&mut Connection) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        let (link, waiter) = self.held(handle)?;
        let (answer, answered) = oneshot::channel();
        let call = move |connection: &mut Connection| {
            let reply = work(connection).map_err(|failure| connection.classify(failure));
            _ = answer.send(reply);
        };
        link.calls.send(Box::new(call)).map_err(|_| ended())?;
        waiter.wait(&link.runtime, answered).inspect_err(|_| link.running.cancel())?.map_err(|_| ended())?
    }
}

impl Host for Capabilities {
    fn connect(&mut self, endpoint: String) -> Reply<Resource<Link>> {
        let source =
            self.grants.endpoint(&endpoint)?.get().ok_or_else(|| Error::config("the URL must begin with odbc://"))?;
        let link = Link::open(source, &mut self.waiter)?;
        Ok(self.hold(link)?)
    }
}

impl HostConnection for Capabilities {
    fn info(&mut self, handle: Resource<Link>, kind: u16) -> Reply<String> {
        self.call_driver(&handle, move |connection| connection.info(kind))
    }

    fn run(&mut self, handle: Resource<Link>, sql: String) -> Reply<u64> {
        self.call_driver(&handle, move |connection| connection.run(&sql))
    }

    fn execute(
        &mut self,
        handle: Resource<Link>,
        sql: String,
        parameters: Vec<Parameter>,
        values: Vec<u8>,
    ) -> Reply<u64> {
        self.call_driver(&handle, move |connection| connection.execute(sql, &parameters, &values))
    }

    fn query(&mut self, handle: Resource<Link>, sql: String) -> Reply<Vec<Column>> {
        self.call_driver(&handle, move |connection| connection.query(&sql))
    }

    fn list_catalog(
        &mut self,
        handle: Resource<Link>,
        kind: Listing,
        catalog: Option<String>,
        schema: Option<String>,
        table: String,
    ) -> Reply<Vec<Column>> {
        self.call_driver(&handle, move |connection| connection.list(kind, [catalog, schema, Some(table)]))
    }

    fn fetch(&mut self, handle: Resource<Link>, outputs: Vec<Output>, max_rows: u32, max_bytes: u32) -> Reply<Page> {
        self.call_driver(&handle, move |connection| connection.fetch(&outputs, max_rows as usize, max_bytes as usize))
    }

    fn begin(&mut self, handle: Resource<Link>) -> Reply<()> {
        self.call_driver(&handle, Connection::begin)
    }

    fn end(&mut self, handle: Resource<Link>, commits: bool) -> Reply<()> {
        self.call_driver(&handle, move |connection| connection.end(commits))
    }

    fn drop(&mut self, handle: Resource<Link>) -> wasmtime::Result<()> {
        self.handles.delete(handle)?;
        Ok(())
    }
}
