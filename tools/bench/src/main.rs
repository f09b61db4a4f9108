//! The demonstration and the benchmarks behind `tools/dev`.

mod blocks;
mod demo;
mod harness;
mod peers;
mod recovery;
mod report;
mod soak;
mod sweep;
mod tables;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
enum Command {
    /// Store a table at every level, crash the daemon, and get it back
    Demo {
        /// A Parquet file [default: TPC-H lineitem at scale 1]
        file: Option<PathBuf>,
    },
    /// Time blockd beside Redis and the machine's limits
    Bench { suites: Vec<blocks::Suite> },
    /// Keep 256 clients at work on a store that is ten times its memory
    Soak {
        #[arg(default_value_t = 600)]
        seconds: u64,
    },
    /// The demonstration's second process
    #[command(hide = true)]
    Check { socket: PathBuf, file: Option<PathBuf> },
    /// The benchmark's second process
    #[command(hide = true)]
    Sum { socket: PathBuf, name: String },
    /// The sweep's rows for Rust
    #[command(hide = true)]
    Calls { socket: PathBuf, level: blockd::Level, size: usize, count: usize },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo { file } => demo::run(file.as_deref()),
        Command::Bench { suites } => blocks::run(&suites),
        Command::Soak { seconds } => soak::run(seconds),
        Command::Check { socket, file } => demo::check(&socket, file.as_deref()),
        Command::Calls { socket, level, size, count } => sweep::calls(&socket, level, size, count),
        Command::Sum { socket, name } => blocks::sum_in_this_process(&socket, &name),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
