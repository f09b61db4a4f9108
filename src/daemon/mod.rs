//! The daemon: its settings, its socket and its connections.

mod access;
mod calls;
mod config;
mod defaults;
mod doctor;
mod link;
mod metrics;
mod names;
mod operating;
mod peers;
mod server;
mod session;
mod systemd;

use std::io::{self, Write};

use clap::{CommandFactory, Parser};
pub use config::{Options, parse_config};
#[doc(hidden)]
pub use peers::Unplugged;
use rustix::{
    fs::Mode,
    process::{Resource, Rlimit, getrlimit, setrlimit, umask},
};

use crate::{
    shm::process,
    types::{Error, Result, text::escape},
};

/// Runs the daemon with the process's arguments, and ends the process when it stops.
pub fn main() -> ! {
    let outcome = run(config::Flags::parse());
    if let Err(error) = &outcome {
        let prefix = if systemd::logs_to_journal() { "<3>" } else { "blockd: " };
        let _ = writeln!(io::stderr(), "{prefix}{}", escape(&error.to_string()));
    }
    process::exit_now(outcome.is_err().into())
}

/// For the targets in `fuzz/`: serves until it is stopped, and leaves the process as it is.
#[doc(hidden)]
pub fn serve_here(arguments: Vec<std::ffi::OsString>) -> Result<()> {
    server::serve(config::Config::resolve(config::Flags::parse_from(arguments))?)
}

fn run(flags: config::Flags) -> Result<()> {
    if let Some(what) = &flags.generate {
        return print(&generate(what)?);
    }
    let config = config::Config::resolve(flags)?;
    if config.flags.check_config {
        return print(config.to_string().as_bytes());
    }
    umask(Mode::RWXG | Mode::RWXO);
    process::bound_heap();
    let maximum = getrlimit(Resource::Nofile).maximum;
    // With the lower limit, the daemon only serves fewer clients at once.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    systemd::start_logging(config.log_level);
    server::serve(config)
}

fn print(text: &[u8]) -> Result<()> {
    Ok(io::stdout().write_all(text).and_then(|()| io::stdout().flush())?)
}

/// The manual page, or a shell's completion script.
fn generate(what: &str) -> Result<Vec<u8>> {
    let (mut command, mut text) = (config::Flags::command(), Vec::new());
    if what == "man" {
        clap_mangen::Man::new(command).section("8").render(&mut text)?;
    } else {
        let shell: clap_complete::Shell = what.parse().map_err(Error::invalid)?;
        clap_complete::generate(shell, &mut command, "blockd", &mut text);
    }
    Ok(text)
}
