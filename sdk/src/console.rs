//! The host's standard output. Only sinks may write to it.

use crate::Result;
use crate::host::console;

/// Whether the output goes to a terminal, and not to a file or pipe. It is false in native tests.
pub fn is_terminal() -> bool {
    console::is_terminal()
}

/// Writes and flushes the bytes in one piece, and adds no line break. It fails in any role but a sink's.
pub fn write(text: &[u8]) -> Result<()> {
    Ok(console::write(text)?)
}
