//! What people read. Data goes to stdout; progress and the log go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{HumanCount, ProgressBar};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use weir_contract::{Error, Result};

/// Hidden until a job runs on a terminal.
pub static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed stderr must not end the job.
        let _ = PROGRESS.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_log(verbose: bool) {
    // Libraries' own lines may hold addresses with credentials.
    let own = Targets::new()
        .with_target("weir", if verbose { Level::DEBUG } else { Level::INFO })
        .with_target("host", Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Log).with_target(false);
    tracing_subscriber::registry().with(lines).with(own).init();
}

/// Names from a database or a file must not steer the terminal.
fn harmless(text: impl Display) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// Writes a line to stderr.
pub fn say(line: impl Display) {
    let _ = Log.write_all((harmless(line) + "\n").as_bytes());
}

/// Writes a line to stdout. A reader that has had enough is no fault.
pub fn show(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", harmless(line)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::internal(format!("can't write: {error}")))
        }
        _ => Ok(()),
    }
}

/// Such as "1 row" or "1,000 rows".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Rows of cells in aligned columns, indented.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).add_rows(rows);
    table.lines().map(|line| format!(" {}", line.trim_end())).collect::<Vec<_>>().join("\n")
}
