//! Daemons, scratch space, test bytes and clocks.

use std::{collections::HashMap, env, fs, ops::Deref, os::unix::fs::MetadataExt, time::Instant};

use blockd::{Client, PrivateDaemon};
use memmap2::{Advice, MmapMut};
use tempfile::TempDir;

use crate::Result;

pub const MIB: usize = 1 << 20;

/// Beside the build, because the temporary directory may be in memory.
pub fn scratch_dir() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env::current_exe()?.with_file_name(""))?)
}

/// A daemon in a directory of its own.
pub struct Daemon {
    pub process: PrivateDaemon,
    pub dir: TempDir,
    flags: Vec<String>,
}

impl Daemon {
    pub fn start(flags: &[&str]) -> Result<Self> {
        let (dir, flags) =
            (scratch_dir()?, flags.iter().map(|&flag| flag.into()).collect::<Vec<_>>());
        Ok(Self { process: Self::spawn(&dir, &flags)?, dir, flags })
    }

    fn spawn(dir: &TempDir, flags: &[String]) -> Result<PrivateDaemon> {
        Ok(PrivateDaemon::start(env::current_exe()?.with_file_name("blockd"), dir, flags)?)
    }

    pub fn start_again(&mut self) -> Result<()> {
        self.process = Self::spawn(&self.dir, &self.flags)?;
        Ok(())
    }

    /// What the kernel counts in the daemon's shared memory, mapped or not.
    pub fn shared_bytes(&self) -> Result<u64> {
        let mut bytes_by_inode = HashMap::new();
        for fd in fs::read_dir(format!("/proc/{}/fd", self.process.pid()))? {
            let path = fd?.path();
            if fs::read_link(&path)
                .is_ok_and(|target| target.to_string_lossy().starts_with("/memfd:"))
            {
                bytes_by_inode
                    .extend(fs::metadata(path).map(|file| (file.ino(), file.blocks() * 512)));
            }
        }
        Ok(bytes_by_inode.values().sum())
    }

    /// A field of the kernel's status of the process, such as `VmRSS`.
    pub fn status_bytes(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.pid()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix(field)).ok_or("no such field")?;
        Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>()? << 10)
    }
}

impl Deref for Daemon {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.process.client()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // A clean stop would write out what is about to be deleted.
        let _ = self.process.kill();
    }
}

/// Incompressible bytes in huge pages, as NumPy allocates them.
pub fn noise(len: usize) -> Result<MmapMut> {
    let mut bytes = MmapMut::map_anon(len)?;
    let _ = bytes.advise(Advice::HugePage);
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    Ok(bytes)
}

pub fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("block/{number}")).collect()
}

/// What `work` gives, and the seconds that it took.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64()))
}

pub fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    Ok(timed(work)?.1)
}

/// The mean seconds of a call of `work` on each name.
pub fn seconds_each(names: &[String], mut work: impl FnMut(&str) -> Result<()>) -> Result<f64> {
    Ok(seconds(|| names.iter().try_for_each(|name| work(name)))? / names.len() as f64)
}

/// The median of each figure over the rounds. A round takes all its figures in turn, so that a
/// slow spell of the machine falls on every contender.
pub fn medians<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let mut all = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|figure| {
        all.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        all[rounds / 2][figure]
    }))
}
