//! The daemon: its settings, its socket and its connections.

mod calls;
mod config;
mod defaults;
mod link;
mod server;
mod session;

use std::io::{self, Write};

use clap::Parser;
use rustix::{
    fs::Mode,
    process::{Resource, Rlimit, getrlimit, setrlimit, umask},
};

use crate::{shm::process, types::Result};

/// Runs the daemon with the process's arguments, and ends the process when it stops.
pub fn main() -> ! {
    let outcome = run(config::Flags::parse());
    if let Err(error) = &outcome {
        let _ = writeln!(io::stderr(), "blockd: {error}");
    }
    process::exit_now(outcome.is_err().into())
}

fn run(flags: config::Flags) -> Result<()> {
    umask(Mode::RWXG | Mode::RWXO);
    process::bound_heap();
    let maximum = getrlimit(Resource::Nofile).maximum;
    // With the lower limit, the daemon only serves fewer clients at once.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    server::serve(&config::Config::resolve(flags)?)
}
