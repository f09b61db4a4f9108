//! Many clients for a long time, on a store that is ten times its memory.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use blockd::{Client, Level, types::units::show_size};

use crate::{
    Result,
    harness::{Daemon, MIB, noise, timed},
    report::{bytes_under, header, seconds_under, show_seconds},
};

const CLIENTS: usize = 256;
const BUDGET: usize = 64 * MIB;
const SMALL_BYTES: usize = 1 << 10;
const LARGE_BYTES: usize = 256 << 10;
const LARGE_EACH: usize = 10 * BUDGET / CLIENTS / LARGE_BYTES;
const LEVEL: Level = Level::MEMORY_AND_DISK;

/// The mean pause between one client's calls, which leaves the machine's cores mostly free.
const PAUSE_MS: u64 = 200;
const WINDOW_SECONDS: u64 = 30;

#[derive(Default)]
struct Shared {
    waits: Mutex<Vec<f64>>,
    calls: AtomicU64,
    is_over: AtomicBool,
}

pub fn run(seconds: u64) -> Result<()> {
    let store = Daemon::start(&["--memory", &BUDGET.to_string()])?;
    let (source, shared) = (&*noise(4 * MIB)?, &Shared::default());
    let owners: Vec<_> = (0..CLIENTS).map(|number| Owner::new(&store, number, source)).collect();
    let (mut all, mut peak) = (Vec::new(), 0);
    thread::scope(|scope| -> Result<()> {
        let threads: Vec<_> =
            owners.into_iter().map(|owner| scope.spawn(move || owner?.work(shared))).collect();
        println!("seconds    calls   spills  small get: median       99th     memory  descriptors");
        let mut watch = || -> Result<()> {
            for second in 1..=seconds {
                thread::sleep(Duration::from_secs(1));
                let own = store.status_bytes("RssAnon")? + store.status_bytes("RssFile")?;
                let memory = own + store.shared_bytes()?;
                peak = peak.max(memory);
                if threads.iter().any(|thread| thread.is_finished()) {
                    break;
                }
                if second % WINDOW_SECONDS == 0 || second == seconds {
                    let mut waits = std::mem::take(&mut *shared.waits.lock().unwrap());
                    let [median, tail] =
                        [50, 99].map(|at| show_seconds(percentile(&mut waits, at)));
                    let (calls, spills) = (shared.calls.load(Relaxed), store.stats()?.spills);
                    let open =
                        std::fs::read_dir(format!("/proc/{}/fd", store.process.pid()))?.count();
                    let memory = show_size(memory);
                    println!(
                        "{second:7} {calls:8} {spills:8} {median:>18} {tail:>10} {memory:>10} {open:12}"
                    );
                    all.extend(waits);
                }
            }
            Ok(())
        };
        let watched = watch();
        shared.is_over.store(true, Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client panicked"))?;
        watched
    })?;
    header();
    seconds_under("small get, 99th percentile", percentile(&mut all, 99), 1e-3);
    bytes_under("peak memory", peak, (BUDGET + 128 * MIB) as u64);
    Ok(())
}

fn percentile(waits: &mut [f64], percent: usize) -> f64 {
    waits.sort_by(f64::total_cmp);
    waits.get(waits.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

/// A client with a connection and names of its own. Its first value is the small one.
struct Owner<'a> {
    store: Client,
    source: &'a [u8],
    values: Vec<(String, &'a [u8])>,
    random: fastrand::Rng,
}

impl<'a> Owner<'a> {
    fn new(daemon: &Client, number: usize, source: &'a [u8]) -> Result<Self> {
        let values = (0..=LARGE_EACH).map(|at| (format!("{number}/{at}"), &source[..0])).collect();
        let (store, random) =
            (Client::connect_to(daemon.socket())?, fastrand::Rng::with_seed(number as u64));
        let mut owner = Self { store, source, values, random };
        (0..=LARGE_EACH).try_for_each(|at| owner.replace(at))?;
        Ok(owner)
    }

    fn replace(&mut self, at: usize) -> Result<()> {
        let len = if at == 0 { SMALL_BYTES } else { LARGE_BYTES };
        let (name, bytes) = &mut self.values[at];
        *bytes = &self.source[self.random.usize(..self.source.len() - len)..][..len];
        Ok(self.store.put(name, *bytes, LEVEL)?)
    }

    /// Returns the seconds that the get took.
    fn read(&self, at: usize) -> Result<f64> {
        let (name, bytes) = &self.values[at];
        let (view, seconds) = timed(|| Ok(self.store.get(name)?))?;
        if *view == **bytes { Ok(seconds) } else { Err(format!("{name} has other bytes").into()) }
    }

    fn work(mut self, shared: &Shared) -> Result<()> {
        while !shared.is_over.load(Relaxed) {
            thread::sleep(Duration::from_millis(self.random.u64(..2 * PAUSE_MS)));
            let large = self.random.usize(1..=LARGE_EACH);
            match self.random.u8(..100) {
                ..2 => self.replace(large)?,
                2..5 => drop(self.read(large)?),
                5..15 => self.replace(0)?,
                _ => self.read(0).map(|wait| shared.waits.lock().unwrap().push(wait))?,
            }
            shared.calls.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}
