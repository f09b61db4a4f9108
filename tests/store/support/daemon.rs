//! A daemon in a directory of its own.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use blockd::{Client, Level, PrivateDaemon, Tier, TierStats};
use tempfile::TempDir;

use crate::common::files;

pub const BLOCKD: &str = env!("CARGO_BIN_EXE_blockd");

/// It is also one client that lasts through every restart.
pub struct Daemon {
    pub process: PrivateDaemon,
    client: Client,
    program: PathBuf,
    flags: &'static str,
    dir: TempDir,
}

impl Daemon {
    /// `flags` are separated by spaces.
    pub fn start(flags: &'static str) -> Self {
        Self::start_program(BLOCKD.into(), flags)
    }

    /// As [`Self::start`], after a shell command that sets its limits or its environment.
    pub fn start_under(setting: &str, flags: &'static str) -> Self {
        let name = format!("blockd-{}", std::thread::current().name().unwrap());
        let script = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        // Written by another process, since a child forked meanwhile would keep it busy.
        let write = r#"printf '%s' "$1" >"$2" && chmod +x "$2""#;
        let text = format!("#!/bin/sh\n{setting}\nexec {BLOCKD:?} \"$@\"\n");
        let written = Command::new("sh").args(["-c", write, "-", &text]).arg(&script).status();
        assert!(written.unwrap().success());
        Self::start_program(script, flags)
    }

    fn start_program(program: PathBuf, flags: &'static str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let process = PrivateDaemon::start(&program, dir.path(), flags.split_whitespace()).unwrap();
        let client = Client::connect_to(process.client().socket()).unwrap();
        Self { client, process, program, flags, dir }
    }

    pub fn start_again(&mut self) {
        self.process =
            PrivateDaemon::start(&self.program, self.dir(), self.flags.split_whitespace()).unwrap();
    }

    pub fn stop_and_restart(&mut self) {
        self.process.stop().unwrap();
        self.start_again();
    }

    pub fn kill_and_restart(&mut self) {
        self.process.kill().unwrap();
        self.start_again();
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn off_heap_dir(&self) -> PathBuf {
        let is_it = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("off");
        files(self.dir()).into_iter().find(is_it).unwrap()
    }

    /// The SST files of `"catalog"` or `"chunks"`.
    pub fn sst_files(&self, database: &str) -> Vec<PathBuf> {
        let is_sst = |path: &PathBuf| path.extension().is_some_and(|end| end == "sst");
        files(&self.dir().join(database)).into_iter().filter(is_sst).collect()
    }

    pub fn tier(&self, tier: Tier) -> TierStats {
        self.stats().unwrap().tiers[tier]
    }

    /// The tiers that have a copy of the value.
    pub fn tiers_of(&self, name: &str) -> Vec<Tier> {
        let stored = self.info(name).unwrap().stored;
        Tier::ALL.into_iter().filter(|&tier| stored[tier] > 0).collect()
    }

    /// Pushes everything in memory or off-heap to disk, by asking for the whole of each tier.
    pub fn spill_all(&self) {
        for level in [Level::MEMORY_ONLY, Level::OFF_HEAP] {
            let whole = vec![0; self.tier(level.home()).capacity as usize];
            self.put("filler", &whole, level).unwrap();
            self.delete("filler").unwrap();
        }
    }
}

impl Deref for Daemon {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // A clean stop would write what is about to be deleted.
        let _ = self.process.kill();
    }
}
