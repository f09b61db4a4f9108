//! Large values, where the time goes to the bytes.

use std::{
    env,
    fs::{self, File},
    hint::black_box,
    io::{Read, Write},
    path::Path,
    process::Command,
};

use arrow_ipc::writer::FileWriter;
use blockd::{Client, Level};
use memmap2::{Advice, MmapMut};
use redis::Commands;

use crate::{
    Result,
    harness::{Daemon, MIB, medians, noise, seconds, timed},
    peers::{Redis, memcpy_on_all_cores},
    report::versus,
    tables::Table,
};

const LEN: usize = 256 * MIB;

fn sum(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().fold(0, |sum, &word| sum.wrapping_add(u64::from_ne_bytes(word)))
}

pub fn sum_in_this_process(socket: &Path, name: &str) -> Result<()> {
    let store = Client::connect_to(socket)?;
    let (sum, took) = timed(|| Ok(sum(&store.get(name)?)))?;
    println!("{sum} {took}");
    Ok(())
}

fn sum_in_new_process(store: &Client, name: &str, expected: u64) -> Result<f64> {
    let output =
        Command::new(env::current_exe()?).arg("sum").arg(store.socket()).arg(name).output()?;
    let answer = String::from_utf8(output.stdout)?;
    Ok(answer.strip_prefix(&format!("{expected} ")).ok_or("wrong sum")?.trim().parse()?)
}

/// Times a put, and leaves nothing behind for the next figure to pay for.
fn put_and_sum(store: &Client, value: &[u8], level: Level) -> Result<[f64; 2]> {
    let put = seconds(|| Ok(store.put("large", value, level)?))?;
    let read = sum_in_new_process(store, "large", sum(value))?;
    store.delete("large")?;
    store.stats()?;
    Ok([put, read])
}

pub fn resident() -> Result<()> {
    let (value, mut copy) = (noise(LEN)?, noise(LEN)?);
    let server = Redis::start()?;
    let mut redis = server.connect()?;
    let [new, redis_put, redis_sum] = medians(5, || {
        let [new, _] =
            put_and_sum(&*Daemon::start(&["--memory", "1g"])?, &value, Level::MEMORY_ONLY)?;
        let redis_put = seconds(|| Ok(redis.set::<_, _, ()>("large", &*value)?))?;
        Ok([new, redis_put, seconds(|| Ok(black_box(sum(&redis.get::<_, Vec<u8>>("large")?))))?])
    })?;
    versus("put 256 MiB, new daemon", new, "Redis", redis_put, Some(2.0));

    let store = Daemon::start(&["--memory", "1g"])?;
    let path = store.dir.path().join("plain");
    let [put, read, memcpy, local] = medians(15, || {
        let [put, read] = put_and_sum(&store, &value, Level::MEMORY_ONLY)?;
        let memcpy = memcpy_on_all_cores(&value, &mut copy)?;
        Ok([put, read, memcpy, seconds(|| Ok(black_box(sum(&copy))))?])
    })?;
    let [file_put, file_read, plain] = medians(9, || {
        let [put, read] = put_and_sum(&store, &value, Level::default())?;
        let plain = seconds(|| Ok(fs::write(&path, &value)?))?;
        fs::remove_file(&path)?;
        Ok([put, read, plain])
    })?;
    versus("put 256 MiB, used memory", put, "memcpy on all cores", memcpy, Some(0.85));
    versus("put 256 MiB, default level", file_put, "plain file, no fsync", plain, Some(0.9));
    versus("a new process gets and sums 256 MiB", read, "local memory", local, Some(0.91));
    versus("", read, "Redis", redis_sum, None);
    versus("the same, default level", file_read, "local memory", local, Some(0.91));
    Ok(())
}

pub fn table() -> Result<()> {
    let (table, store) = (Table::load(None)?, Daemon::start(&["--memory", "2g"])?);
    let [ours, theirs] = medians(5, || {
        let ours = seconds(|| Ok(store.put("lineitem", table.source(), Level::MEMORY_ONLY)?))?;
        store.delete("lineitem")?;
        let file = tempfile::tempfile_in("/dev/shm")?;
        let theirs = seconds(|| {
            let mut writer = FileWriter::try_new_buffered(&file, &table.schema)?;
            table.batches.iter().try_for_each(|batch| writer.write(batch))?;
            Ok(writer.finish()?)
        })?;
        Ok([ours, theirs])
    })?;
    versus("put lineitem", ours, "Arrow file in /dev/shm", theirs, Some(3.0));
    Ok(())
}

/// Each contender reads into new huge pages, and is timed on its second read, when it is cached.
pub fn disk() -> Result<()> {
    let (value, store) = (noise(LEN)?, Daemon::start(&[])?);
    let path = store.dir.path().join("plain");
    let twice = |read: &dyn Fn() -> Result<Box<dyn AsRef<[u8]>>>| -> Result<[f64; 2]> {
        let (first, (bytes, second)) = (seconds(read)?, timed(read)?);
        if (*bytes).as_ref() == &*value { Ok([first, second]) } else { Err("wrong bytes".into()) }
    };
    let [write, first_read, read, plain_write, plain_read] = medians(7, || {
        let write = seconds(|| Ok(store.put("large", &*value, Level::DISK_ONLY)?))?;
        let [first_read, read] = twice(&|| Ok(Box::new(store.get("large")?)))?;
        store.delete("large")?;
        store.stats()?;
        let plain_write = seconds(|| {
            let mut file = File::create(&path)?;
            file.write_all(&value)?;
            Ok(file.sync_all()?)
        })?;
        let [_, plain_read] = twice(&|| {
            let mut bytes = MmapMut::map_anon(LEN)?;
            let _ = bytes.advise(Advice::HugePage);
            File::open(&path)?.read_exact(&mut bytes)?;
            Ok(Box::new(bytes))
        })?;
        fs::remove_file(&path)?;
        Ok([write, first_read, read, plain_write, plain_read])
    })?;
    versus(
        "put 256 MiB at DISK_ONLY, incompressible",
        write,
        "plain file and fsync",
        plain_write,
        Some(0.8),
    );
    versus("get it, cached", read, "plain file, cached", plain_read, Some(0.6));
    versus("get it for the first time", first_read, "plain file, cached", plain_read, None);
    Ok(())
}
