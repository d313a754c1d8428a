//! What people read. Data goes to stdout; progress and the log go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{HumanCount, ProgressBar};
use weir_contract::{Error, Result};

/// Hidden until a job runs on a terminal.
pub static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Keeps the progress bar below what is written.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed stderr must not end the job.
        let _ = PROGRESS.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Names from a database or a file must not steer the terminal.
fn harmless(text: impl Display) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// Writes a line to stderr.
pub fn say(line: impl Display) {
    if crate::log::is_json() {
        return tracing::info!("{line}");
    }
    let _ = Stderr.write_all((harmless(line) + "\n").as_bytes());
}

/// Writes a line to stdout.
pub fn show(line: impl Display) -> Result<()> {
    show_document(&harmless(line))
}

/// Writes to stdout what a program is to read. A reader that has had enough is no fault.
pub fn show_document(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::internal(format!("can't write: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line of JSON to stdout.
pub fn show_json(value: &impl serde::Serialize) -> Result<()> {
    show_document(&serde_json::to_string(value)?)
}

/// Such as "1 row" or "1,000 rows".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Rows of cells in aligned columns, indented.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).add_rows(rows);
    table.lines().map(|line| format!(" {}", line.trim_end())).collect::<Vec<_>>().join("\n")
}
