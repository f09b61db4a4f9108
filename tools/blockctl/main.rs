//! The command line for a blockd store: a thin layer over the client.

mod args;
mod cached;
mod checkpoints;
mod export;
mod head;
mod health;
mod import;
mod input;
mod keygen;
mod lineage;
mod list;
mod output;
mod panics;
mod peers;
mod report;
mod selection;
mod stats;
mod text;
mod top;
mod values;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use blockd::{
    Client, Error, ErrorKind, Result, Source,
    checkpoint::Checkpoint,
    types::{Context, UsageOptions, paths, progress},
};
use clap::{CommandFactory, Parser};

use crate::{
    args::{Args, Command},
    import::Import,
    input::Input,
};

/// Decoding Parquet frees and allocates large buffers all the time. glibc gives each back to the
/// kernel, and faulting in the next then takes a third of an import.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    panics::install_hook();
    match run(Args::parse()) {
        Err(error) if !output::reader_has_left() => {
            let _ = writeln!(io::stderr(), "blockctl: {}", text::escape(&error.to_string()));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Input is opened before connecting, so that a mistyped file starts no daemon.
fn run(Args { socket, system, command }: Args) -> Result<()> {
    let socket = socket.or(system.then(|| paths::SYSTEM_SOCKET.into()));
    let connect = || socket.as_ref().map_or_else(Client::connect, Client::connect_to);
    match command {
        Command::Put { name, file, keep } => {
            let input = Input::open(&file).context(|| input::cannot("read", &file))?;
            values::put(&connect()?, &name, input, keep.into())
        }
        Command::Get { name, output } => values::get(&connect()?, &name, output.as_deref()),
        Command::Import { name, files, keep } => {
            Import::open(files).and_then(|import| import.put(&connect()?, &name, keep.into()))
        }
        Command::Export { name, file } => {
            let format = export::Format::of(&file)?;
            export::run(&connect()?, &name, &file, format)
        }
        Command::Head { name, rows, json } => head::run(&connect()?, &name, rows, json),
        Command::Ls { prefix, json, cached: true, .. } => {
            cached::run(&connect()?, &prefix.unwrap_or_default(), json)
        }
        Command::Ls { prefix, selection, json, .. } => {
            list::run(&connect()?, &prefix.unwrap_or_default(), &selection, json)
        }
        Command::Rm { names } => values::remove(&connect()?, &names),
        Command::Persist { name, level } => {
            progress::during("moving", || connect()?.persist(&name, level))
                .map_err(values::suggest_ls)
        }
        Command::Lineage { name, format, json } => lineage::run(&connect()?, &name, format, json),
        Command::Peers { forget, json } => peers::run(&connect()?, forget.as_deref(), json),
        Command::Keygen { dir, nodes } => keygen::run(&dir, &nodes),
        Command::Stats { ranking, limit, json } => {
            stats::run(&connect()?, &UsageOptions { limit: limit.into(), ..ranking.into() }, json)
        }
        Command::Top { ranking, interval } => {
            top::check_terminal().and_then(|()| top::run(&connect()?, ranking.into(), interval))
        }
        Command::Metrics => output::print(connect()?.stats()?.to_prometheus().trim_end()),
        Command::Doctor { json } => health::doctor(&connect()?, json),
        Command::Reload => health::reload(&running(socket)?),
        Command::Flush => progress::during("flushing", || connect()?.flush()),
        Command::Stop => progress::during("stopping", || running(socket)?.stop()),
        Command::Checkpoint { name, path } => {
            checkpoints::write(&connect()?, &name, path.as_deref())
        }
        Command::Restore { path, name, keep } => {
            let source = Source::checkpoint(&Checkpoint::open(&path)?)?;
            progress::during("restoring", || connect()?.put(&name, source, keep))
        }
        Command::Inspect { path, json } => checkpoints::inspect(&path, json),
        Command::Verify { path: Some(path), .. } => checkpoints::verify(&path),
        Command::Verify { path: None, json } => health::verify(&connect()?, json),
        Command::Man { dir } => clap_mangen::generate_to(Args::command(), &dir)
            .context(|| input::cannot("write to", &dir)),
        Command::Completions { shell } => {
            // The generator panics if its writer fails, as a closed pipe would.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "blockctl", &mut script);
            output::print(script.trim_ascii_end())
        }
    }
}

/// Connects, and starts no daemon.
fn running(socket: Option<PathBuf>) -> Result<Client> {
    let socket = socket.map_or_else(paths::default_socket, Ok)?;
    if matches!(socket.try_exists(), Ok(false)) {
        let message = format!(
            "no daemon is running at {}. If it is elsewhere, give its --socket.",
            socket.display()
        );
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Client::connect_to(&socket)
}
