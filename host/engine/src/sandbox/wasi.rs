//! WASI, so that components from standard toolchains load. It grants nothing but clocks, randomness and the log.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;
use wasmtime::component::{Linker, ResourceTable};
use wasmtime::{StoreContextMut, Trap};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host as _;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use weir_capabilities::Grants;

use super::instance::State;

const MAX_HANDLES: usize = 256;
const LONGEST_LINE: usize = 64 << 10;
/// The version that wasmtime-wasi links. A test of a long sleep fails if the two differ.
const CLOCK: &str = "wasi:clocks/monotonic-clock@0.2.12";

pub struct Wasi {
    context: WasiCtx,
    handles: ResourceTable,
}

impl Wasi {
    pub(super) fn new(grants: &Arc<Grants>) -> Self {
        let mut handles = ResourceTable::new();
        let log = || Lines { grants: grants.clone(), line: Vec::new() };
        handles.set_max_capacity(MAX_HANDLES);
        let mut context = WasiCtx::builder();
        context.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).stdout(log()).stderr(log());
        Self { context: context.build(), handles }
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi.context, table: &mut self.wasi.handles }
    }
}

pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    // Nothing can interrupt a wait for a timer, so none may outlast the call.
    let timer = |state: &mut State, nanoseconds: u64| match state.capabilities.waiter.time_left() {
        Some(left) if Duration::from_nanos(nanoseconds) > left => Err(Trap::Interrupt.into()),
        _ => state.clocks().subscribe_duration(nanoseconds).map(|timer| (timer,)),
    };
    let mut clock = linker.allow_shadowing(true).instance(CLOCK)?;
    clock.func_wrap("subscribe-duration", move |mut store: StoreContextMut<State>, (span,): (u64,)| {
        timer(store.data_mut(), span)
    })?;
    clock.func_wrap("subscribe-instant", move |mut store: StoreContextMut<State>, (when,): (u64,)| {
        let now = store.data_mut().clocks().now()?;
        timer(store.data_mut(), when.saturating_sub(now))
    })
}

/// The standard output and error, as lines of the log.
struct Lines {
    grants: Arc<Grants>,
    /// Whole lines are logged, so that no secret is cut in two.
    line: Vec<u8>,
}

impl IsTerminal for Lines {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Lines {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(Self { grants: self.grants.clone(), line: Vec::new() })
    }
}

impl AsyncWrite for Lines {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.line.len() < LONGEST_LINE {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.grants.log(tracing::Level::INFO, String::from_utf8_lossy(&line).trim_end());
            }
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
