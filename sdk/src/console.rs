//! The host's standard output. Only sinks may write to it.

use crate::Result;
use crate::host::console;

pub fn is_terminal() -> bool {
    console::is_terminal()
}

pub fn write(text: &[u8]) -> Result<()> {
    Ok(console::write(text)?)
}
