//! The first SIGINT or SIGTERM takes a last checkpoint; the second stops at once.

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use weir_contract::{Error, Result};
use weir_engine::Control;

use crate::Exit;

/// Returns the control that the signals stop.
pub fn listen() -> Result<Arc<Control>> {
    let control = Arc::new(Control::default());
    let stopped = control.clone();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(Error::internal)?;
    let handlers = runtime.block_on(async {
        Ok::<_, std::io::Error>((signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    });
    let (mut interrupt, mut terminate) = handlers.map_err(Error::internal)?;
    std::thread::spawn(move || {
        let mut await_signal = || {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            })
        };
        await_signal();
        tracing::info!("stopping after a last checkpoint; a second signal stops at once");
        stopped.stop();
        await_signal();
        std::process::exit(Exit::Stopped as i32);
    });
    Ok(control)
}
