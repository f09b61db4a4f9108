//! One table through every tier, a spill, a checkpoint and a crash.

use std::{
    env,
    io::{self, BufRead, BufReader, Lines, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use blockd::{Client, ErrorKind, Level, codec::flat, types::units::show_size};

use crate::{
    Result,
    harness::{Daemon, MIB, seconds, timed},
    recovery,
    report::show_seconds,
    tables::Table,
};

pub fn run(file: Option<&Path>) -> Result<()> {
    let (table, took) = timed(|| Table::load(file))?;
    let size = flat_size(&table)?;
    let title = file.map_or("TPC-H lineitem".into(), |file| file.display().to_string());
    println!(
        "{title}: {} rows, {} in Arrow, loaded in {}",
        table.rows(),
        show_size(size),
        show_seconds(took)
    );

    // Room for the table once but not twice, even after a small one is rounded up.
    let memory = (size + size / 2).max(size.next_multiple_of(4096) + 16).to_string();
    let off_heap = (3 * size + MIB as u64).to_string();
    let (mut daemon, took) =
        timed(|| Daemon::start(&["--memory", &memory, "--off-heap", &off_heap]))?;
    println!("The daemon answers after {}.", show_seconds(took));
    let mut checker = Checker::start(daemon.socket(), file)?;

    println!("\nEach level, read by another process and compared with the original:");
    println!("  {:<20} {:>10} {:>10} {:>10}", "level", "put", "read", "stored");
    for level in Level::SINGLE_COPY {
        let name = level.to_string();
        let put = show_seconds(seconds(|| Ok(daemon.put(&name, table.source(), level)?))?);
        let stored = show_size(daemon.info(&name)?.stored.iter().map(|(_, bytes)| bytes).sum());
        println!("  {name:<20} {put:>10} {:>10} {stored:>10}  equal", checker.check(&name)?);
        if level.use_memory() {
            daemon.delete(&name)?;
        }
    }

    daemon.put("spilled", table.source(), Level::MEMORY_AND_DISK)?;
    show_stats(&daemon)?;
    let took = seconds(|| Ok(daemon.put("volatile", table.source(), Level::MEMORY_ONLY)?))?;
    let stored = daemon.info("spilled")?.stored;
    if stored.memory > 0 || stored.disk == 0 {
        return Err("the second table did not push the first one to disk".into());
    }
    println!(
        "\nA second table spills the first to disk ({}) in {}.",
        show_size(stored.disk),
        show_seconds(took)
    );
    show_stats(&daemon)?;

    let (checkpoint, took) = timed(|| Ok(daemon.checkpoint("volatile", None)?))?;
    println!(
        "\nA checkpoint of the second takes {} and {}.",
        show_size(checkpoint.stored_bytes()),
        show_seconds(took)
    );
    daemon.process.kill()?;
    let took = seconds(|| daemon.start_again())?;
    println!("The daemon is killed with SIGKILL, and answers again after {}:", show_seconds(took));
    match daemon.open("volatile") {
        Err(error) if error.kind() == ErrorKind::Lost => {
            println!("  {:<20} lost, as MEMORY_ONLY is", "volatile")
        }
        other => return Err(format!("a value in memory should be lost, but gave {other:?}").into()),
    }
    for name in ["OFF_HEAP", "OFF_HEAP_AND_DISK", "DISK_ONLY", "spilled"] {
        println!("  {name:<20} read in {}, equal", checker.check(name)?);
    }
    let took =
        seconds(|| Ok(daemon.restore(checkpoint.path(), "volatile", Level::MEMORY_ONLY)?))?;
    println!(
        "  {:<20} restored in {}, read in {}, equal",
        "volatile",
        show_seconds(took),
        checker.check("volatile")?
    );
    checker.finish()?;
    recovery::run(&mut Daemon::start(&[])?)
}

fn flat_size(table: &Table) -> Result<u64> {
    let (mut encoder, mut pieces) = (flat::Encoder::new(&table.schema)?, Vec::new());
    for batch in &table.batches {
        pieces.extend(encoder.encode(batch)?);
    }
    Ok(pieces.iter().chain(&encoder.finish()?).map(|piece| piece.len() as u64).sum())
}

fn show_stats(store: &Client) -> Result<()> {
    println!(
        "\n  {:<10} {:>10} {:>10} {:>10} {:>7}",
        "tier", "capacity", "stored", "reserved", "blocks"
    );
    for (tier, stats) in store.stats()?.tiers.iter() {
        let [capacity, stored, reserved] =
            [stats.capacity, stats.stored, stats.reserved].map(show_size);
        println!("  {tier:<10} {capacity:>10} {stored:>10} {reserved:>10} {:>7}", stats.blocks);
    }
    Ok(())
}

/// A process that loads the table for itself, and compares what it reads from the store with it.
struct Checker {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Checker {
    fn start(socket: &Path, file: Option<&Path>) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command
            .arg("check")
            .arg("--")
            .arg(socket)
            .args(file)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn()?;
        let answers = BufReader::new(process.stdout.take().ok_or("no pipe")?).lines();
        let mut checker = Self { process, answers };
        checker.answer()?;
        Ok(checker)
    }

    /// Returns how long the read took.
    fn check(&mut self, name: &str) -> Result<String> {
        writeln!(self.process.stdin.as_ref().ok_or("no pipe")?, "{name}")?;
        self.answer()
    }

    fn answer(&mut self) -> Result<String> {
        Ok(self.answers.next().ok_or("the checking process failed")??)
    }

    fn finish(mut self) -> Result<()> {
        self.process.wait()?;
        Ok(())
    }
}

/// The checker's side: answers each name on standard input, and fails on a difference.
pub fn check(socket: &Path, file: Option<&Path>) -> Result<()> {
    let (store, original) = (Client::connect_to(socket)?, Table::load(file)?);
    println!("ready");
    for name in io::stdin().lines() {
        let name = name?;
        let (table, took) = timed(|| Table::read(store.table(&name)?.batches()?))?;
        if !table.equals(&original) {
            return Err(format!("{name} differs from the original").into());
        }
        // A view pins its memory, and the next step may need it.
        drop(table);
        println!("{}", show_seconds(took));
    }
    Ok(())
}
