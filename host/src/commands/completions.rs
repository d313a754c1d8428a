//! `host completions`

use std::path::PathBuf;

use weir_contract::Result;

use crate::Exit;
use crate::terminal::show_document;

/// They are for the name by which the program was called.
pub fn execute(shell: clap_complete::Shell, mut command: clap::Command) -> Result<Exit> {
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = if called.ends_with("weir") { "weir" } else { "host" };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    show_document(&String::from_utf8_lossy(&script)).map(|()| Exit::Done)
}
