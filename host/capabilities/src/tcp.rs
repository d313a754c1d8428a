//! The `tcp` capability: bytes to and from one host and port.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;
use wasmtime::component::Resource;
use weir_contract::documents::EndpointInfo;
use weir_contract::{Error, Result};

use crate::bindings::types;
use crate::bindings::weir::connector::tcp::{Host, HostSocket};
use crate::tls::{self, Certificates, Stream};
use crate::{Capabilities, Endpoint};

const LONGEST_READ: usize = 16 << 20;
const METASTORE_PORT: u16 = 9083;

type Reply<T> = Result<T, types::Error>;

#[derive(Clone)]
pub struct TcpUrl {
    scheme: String,
    host: String,
    port: u16,
}

impl TcpUrl {
    pub(crate) fn parse(scheme: &str, rest: &str) -> Result<Self> {
        let server = tls::host_and_port(rest.trim_end_matches('/'), (scheme == "thrift").then_some(METASTORE_PORT));
        let (host, port) = server.ok_or_else(|| Error::config(format!("the URL must be {scheme}://HOST:PORT")))?;
        Ok(Self { scheme: scheme.to_owned(), host, port })
    }
}

impl fmt::Display for TcpUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}:{}", self.scheme, self.host, self.port)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct TcpClient {
    /// Speak TLS from the first byte.
    #[serde(default)]
    tls: bool,
    #[serde(flatten)]
    certificates: Certificates,
}

pub struct Peer {
    url: TcpUrl,
    client: TcpClient,
    base: PathBuf,
}

impl Peer {
    pub(crate) fn new(url: &TcpUrl, client: TcpClient, base: &Path) -> Result<Self> {
        client.certificates.config(base, false)?;
        Ok(Self { url: url.clone(), client, base: base.to_owned() })
    }

    pub(crate) fn info(&self) -> EndpointInfo {
        EndpointInfo { url: self.url.to_string(), ..EndpointInfo::default() }
    }

    async fn secure(&self, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
        tls::secure(self.client.certificates.config(&self.base, true)?, &self.url.host, stream).await
    }

    async fn connect(&self) -> Result<Box<dyn Stream>> {
        let stream = Box::new(tls::connect(&self.url.host, self.url.port).await?);
        if self.client.tls { self.secure(stream).await } else { Ok(stream) }
    }

    fn lost(&self, error: std::io::Error) -> Error {
        Error::transient(format!("the connection to {} was lost: {error}", self.url))
    }
}

pub struct Socket {
    peer: Arc<Peer>,
    /// None after a failed start of TLS.
    stream: Option<Box<dyn Stream>>,
    runtime: Runtime,
}

fn closed() -> Error {
    Error::internal("a connection was used after a failure")
}

impl Host for Capabilities {
    fn connect(&mut self, endpoint: String) -> Reply<Resource<Socket>> {
        let Endpoint::Tcp(peer) = self.grants.endpoint(&endpoint)?.clone() else {
            return Err(Error::config(format!("the URL of `{endpoint}` must begin with tcp:// or thrift://")).into());
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
        let stream = Some(self.waiter.wait(&runtime, peer.connect())??);
        Ok(self.hold(Socket { peer, stream, runtime })?)
    }
}

impl HostSocket for Capabilities {
    fn start_tls(&mut self, handle: Resource<Socket>) -> Reply<()> {
        let (Socket { peer, stream, runtime }, waiter) = self.held(&handle)?;
        *stream = Some(waiter.wait(runtime, peer.secure(stream.take().ok_or_else(closed)?))??);
        Ok(())
    }

    fn write(&mut self, handle: Resource<Socket>, data: Vec<u8>) -> Reply<()> {
        let (Socket { peer, stream, runtime }, waiter) = self.held(&handle)?;
        let stream = stream.as_mut().ok_or_else(closed)?;
        let sending = async {
            stream.write_all(&data).await?;
            stream.flush().await
        };
        Ok(waiter.wait(runtime, sending)?.map_err(|error| peer.lost(error))?)
    }

    fn read(&mut self, handle: Resource<Socket>, most: u32, wait_ms: Option<u32>) -> Reply<Option<Vec<u8>>> {
        let (Socket { peer, stream, runtime }, waiter) = self.held(&handle)?;
        let (stream, mut bytes) = (stream.as_mut().ok_or_else(closed)?, vec![0; LONGEST_READ.min(most as usize)]);
        let wait = wait_ms.map_or(Duration::MAX, |milliseconds| Duration::from_millis(milliseconds.into()));
        let Ok(count) = waiter.wait(runtime, async { tokio::time::timeout(wait, stream.read(&mut bytes)).await })?
        else {
            return Ok(None);
        };
        bytes.truncate(count.map_err(|error| peer.lost(error))?);
        Ok(Some(bytes))
    }

    fn drop(&mut self, handle: Resource<Socket>) -> wasmtime::Result<()> {
        self.handles.delete(handle)?;
        Ok(())
    }
}
