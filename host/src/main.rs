//! The `host` command.

mod bundled;
mod commands;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{check, connector, import, preview, resync, run, status};
use weir_contract::ErrorClass;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Weir copies and follows databases into queues, lakes and other databases.
#[derive(Parser)]
#[command(
    name = "host",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 invalid job or usage, 4 stopped before its end."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log more detail
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job, going on from its checkpoint
    Run(run::Arguments),
    /// Test a job's settings and privileges, and show its tables, types and guarantee. Writes nothing
    Check(check::Arguments),
    /// Show the first rows as each sink would get them. Writes nothing
    Preview(preview::Arguments),
    /// Show a job's position, lag and totals from its checkpoint
    Status(status::Arguments),
    /// Copy some tables again, replacing their rows, while the others keep their position
    Resync(resync::Arguments),
    /// Print the TOML job for an SQL script, or for a job of ChunJun, DataX or Flink CDC
    Import(commands::JobFileArguments),
    /// List, show, make and test connectors
    #[command(subcommand)]
    Connector(connector::Command),
}

#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Failed = 1,
    Invalid = 2,
    Stopped = 4,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    terminal::start_log(arguments.verbose);
    let result = match arguments.command {
        Command::Run(arguments) => run::execute(arguments),
        Command::Check(arguments) => check::execute(arguments),
        Command::Preview(arguments) => preview::execute(arguments),
        Command::Status(arguments) => status::execute(arguments),
        Command::Resync(arguments) => resync::execute(arguments),
        Command::Import(arguments) => import::execute(arguments),
        Command::Connector(command) => connector::execute(command),
    };
    let exit = result.unwrap_or_else(|error| {
        error.message.lines().for_each(|line| terminal::say(format_args!("error: {line}")));
        if error.class == ErrorClass::Config { Exit::Invalid } else { Exit::Failed }
    });
    ExitCode::from(exit as u8)
}
