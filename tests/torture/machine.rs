//! One daemon and its file system.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use blockd::PrivateDaemon;
use fastrand::Rng;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::{
    history::Fault,
    run::Site,
    support::{BLOCKD, Volume, files_under, kernel},
};

pub struct Machine {
    daemon: PrivateDaemon,
    flags: Vec<String>,
    /// The data directory.
    pub dir: PathBuf,
    /// A power cut needs one.
    volume: Option<Volume>,
    _scratch: TempDir,
}

impl Machine {
    /// `flags` are separated by spaces.
    pub fn start(volume: Option<Volume>, flags: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let dir = volume.as_ref().map_or(scratch.path(), Volume::path).join("data");
        let mut flags: Vec<_> = flags.split_whitespace().map(String::from).collect();
        flags.push(format!("--socket={}", scratch.path().join("socket").display()));
        let daemon = PrivateDaemon::start(program(), &dir, &flags).unwrap();
        Self { daemon, flags, dir, volume, _scratch: scratch }
    }

    pub fn kill(&mut self) {
        self.daemon.kill().unwrap();
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.daemon.pid() as i32).unwrap()
    }

    /// The files that hold nothing but values.
    fn value_files(&self) -> Vec<PathBuf> {
        let holds_values = |path: &PathBuf| {
            let path = path.strip_prefix(&self.dir).unwrap().to_str().unwrap();
            (path.starts_with("chunks") && path.ends_with(".sst"))
                || ["off-heap", "checkpoints"].iter().any(|dir| path.starts_with(dir))
        };
        files_under(&self.dir).into_iter().filter(holds_values).collect()
    }
}

impl Site for Machine {
    fn sockets(&self) -> Vec<PathBuf> {
        vec![self.daemon.client().socket().into()]
    }

    fn strike(&mut self, fault: Fault, random: &mut Rng) {
        match fault {
            Fault::Stop | Fault::Damage if random.bool() => {
                kill_process(self.pid(), Signal::TERM).unwrap();
                let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                let status = waitid(WaitId::Pid(self.pid()), ended).unwrap().unwrap();
                assert_eq!(status.exit_status(), Some(0), "{}", log_of(&self.dir));
            }
            Fault::Stop | Fault::Damage => self.daemon.stop().unwrap(),
            _ => {}
        }
        self.kill();
    }

    fn recover(&mut self, fault: Fault, random: &mut Rng) {
        match fault {
            Fault::PowerCut => {
                // The kernel may write any file back at any time, so half the cuts find some written.
                let share = if random.bool() { random.f32() } else { 0.0 };
                for path in files_under(&self.dir).iter().filter(|_| random.f32() < share) {
                    File::open(path).unwrap().sync_data().unwrap();
                }
                self.volume.as_ref().unwrap().cut_power();
            }
            Fault::Damage => self.value_files().iter().for_each(|path| flip_bits(path, random)),
            _ => {}
        }
        self.daemon = PrivateDaemon::start(program(), &self.dir, &self.flags).unwrap();
    }

    fn trouble(&self) -> Option<String> {
        let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let has_ended = waitid(WaitId::Pid(self.pid()), ended).unwrap().is_some();
        let log = log_of(&self.dir);
        (has_ended || log.contains("panicked")).then(|| format!("the daemon has crashed:\n{log}"))
    }

    fn leak(&self) -> Option<String> {
        let (pid, stats) = (self.daemon.pid(), self.daemon.client().stats().unwrap());
        if stats.names + stats.datasets > 0 || stats.tiers.iter().any(|(_, tier)| tier.used > 0) {
            return Some(format!("{stats:?}"));
        }
        let mut files = self.value_files();
        files.retain(|path| {
            !path.ends_with("small") || kernel::allocated_bytes([path.clone()]) > 4096
        });
        files.extend(files_under(&self.dir.join("holders")));
        if !files.is_empty() || stats.catalog_bytes > MAX_EMPTY_CATALOG_BYTES {
            return Some(format!("{} bytes of catalog, and {files:?}", stats.catalog_bytes));
        }
        let open: Vec<_> = kernel::descriptors(pid).map(|(_, target)| target).collect();
        let count = |words: &str| open.iter().filter(|target| target.contains(words)).count();
        let is_stale = |target: &String| {
            target.starts_with("/")
                && !target.starts_with("/memfd")
                && target.ends_with("(deleted)")
        };
        if count("socket:") > MAX_IDLE_SOCKETS
            || count("/memfd:") > MAX_IDLE_MEMFDS
            || count("/off-heap") > MAX_IDLE_OFF_HEAP
            || count("/holders/") > 0
            || open.iter().any(is_stale)
        {
            return Some(format!("descriptors: {open:?}"));
        }
        let shared = kernel::shared_memory_bytes(pid);
        (shared > 0).then(|| format!("{shared} bytes of shared memory"))
    }
}

/// RocksDB allocates its log ahead, and a little garbage is not worth a compaction.
const MAX_EMPTY_CATALOG_BYTES: u64 = 16 << 20;

/// The listener, this process's connection, and the runtime's three for signals.
const MAX_IDLE_SOCKETS: usize = 5;

/// Its directory, and the file of small values.
const MAX_IDLE_OFF_HEAP: usize = 2;

/// The slots and one segment.
const MAX_IDLE_MEMFDS: usize = 2;

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.daemon.kill();
    }
}

/// Another build can be put to the test: a release, or one with a safeguard taken out.
pub fn program() -> OsString {
    env::var_os("BLOCKD_TORTURE_DAEMON").unwrap_or(BLOCKD.into())
}

fn log_of(dir: &Path) -> String {
    String::from_utf8_lossy(&fs::read(dir.join("blockd.log")).unwrap_or_default()).into()
}

/// Leaves about half of the files alone.
fn flip_bits(path: &Path, random: &mut Rng) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let len = file.metadata().unwrap().len();
    for _ in 0..random.u64(..2) * len.min(4) {
        let (at, mut byte) = (random.u64(..len), [0]);
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ 1 << random.u8(..8)], at).unwrap();
    }
}
