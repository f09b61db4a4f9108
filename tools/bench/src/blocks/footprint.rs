//! What the daemon itself costs, and how it behaves when it is full.

use std::thread;

use blockd::Level;

use crate::{
    Result,
    harness::{Daemon, MIB, medians, names, noise, seconds, seconds_each, timed},
    report::{bytes_under, seconds_under, versus},
};

const BUDGET: usize = 256 * MIB;

pub fn run() -> Result<()> {
    let [start, idle] = medians(5, || {
        let (store, start) = timed(|| Daemon::start(&[]))?;
        Ok([start, store.status_bytes("VmRSS")? as f64])
    })?;
    seconds_under("start until the first answer", start, 0.1);
    bytes_under("memory when idle", idle as u64, 30_000_000);
    a_million_blocks()?;
    let mut peak = 0;
    let [wait] = medians(5, || {
        let (wait, bytes) = ten_budgets()?;
        peak = peak.max(bytes);
        Ok([wait])
    })?;
    seconds_under("small get during spills, 99th percentile", wait, 1e-3);
    bytes_under("peak memory, ten budgets of 256 MiB put", peak, (BUDGET + 128 * MIB) as u64);
    Ok(())
}

fn a_million_blocks() -> Result<()> {
    const SAMPLE: usize = 20_000;
    let (store, value, names) =
        (Daemon::start(&["--memory", "2g"])?, noise(1 << 10)?, names(1_000_000));
    let mut random = fastrand::Rng::with_seed(1);
    let mut calls_among = |names: &[String]| {
        for batch in names.chunks(10_000) {
            store.put_many(batch.iter().map(|name| (&**name, &*value)), Level::MEMORY_ONLY)?;
        }
        medians(5, || {
            let mut sample = || {
                (0..SAMPLE).map(|_| names[random.usize(..names.len())].clone()).collect::<Vec<_>>()
            };
            let put = seconds_each(&sample(), |name| {
                Ok(store.put(name, &*value, Level::MEMORY_ONLY)?)
            })?;
            Ok([put, seconds_each(&sample(), |name| Ok(store.get(name).map(drop)?))?])
        })
    };
    let ([few_put, few_get], [put, get]) = (calls_among(&names[..100_000])?, calls_among(&names)?);
    versus("put 1 KiB among a million blocks", put, "among 100,000", few_put, Some(0.5));
    versus("get 1 KiB among a million blocks", get, "among 100,000", few_get, Some(0.5));
    let used = store.stats()?.tiers.memory.used;
    bytes_under(
        "memory then, against `used` + 128 MiB",
        store.status_bytes("VmRSS")?,
        used + 128 * MIB as u64,
    );
    Ok(())
}

/// From the start of a daemon that was killed to its first value.
pub fn restart() -> Result<()> {
    let (value, names) = (noise(1 << 10)?, names(1_000_000));
    for level in [Level::default(), Level::DISK_ONLY] {
        let mut store = Daemon::start(&["--memory", "2g"])?;
        for batch in names.chunks(10_000) {
            store.put_many(batch.iter().map(|name| (&**name, &*value)), level)?;
        }
        let [took] = medians(3, || {
            store.process.kill()?;
            Ok([seconds(|| store.start_again().and_then(|()| Ok(store.get("block/999999")?)))?])
        })?;
        seconds_under(&format!("restart, a million at {level}"), took, 2.0);
    }
    Ok(())
}

/// The 99th percentile of small gets meanwhile, and the peak of memory.
fn ten_budgets() -> Result<(f64, u64)> {
    let (store, mut value) = (Daemon::start(&["--memory", &BUDGET.to_string()])?, noise(32 * MIB)?);
    // Half of it compresses, so that a spill has both kinds of work to do.
    value[..16 * MIB].iter_mut().for_each(|byte| *byte &= 1);
    store.put("small", &value[..1 << 10], Level::MEMORY_ONLY)?;
    let (mut waits, mut peak) = (Vec::new(), 0);
    thread::scope(|scope| -> Result<()> {
        let writer = scope.spawn(|| -> Result<u64> {
            names(10 * BUDGET / value.len()).iter().try_fold(0, |shared, name| {
                store.put(name, &*value, Level::MEMORY_AND_DISK)?;
                Ok(store.shared_bytes()?.max(shared))
            })
        });
        while !writer.is_finished() {
            waits.push(seconds(|| Ok(store.get("small")?))?);
            // Spread over the spill, rather than bunched where it happens to be quick.
            thread::sleep(std::time::Duration::from_micros(200));
            peak = peak.max(store.status_bytes("RssAnon")? + store.status_bytes("RssFile")?);
        }
        peak += writer.join().expect("the writer panicked")?;
        Ok(())
    })?;
    waits.sort_by(f64::total_cmp);
    Ok((waits[waits.len() * 99 / 100], peak))
}
