//! Daemons that are each other's peers.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use blockd::{Client, Health, PrivateDaemon};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{BLOCKD, eventually};

pub struct Cluster {
    pub addresses: Vec<String>,
    daemons: Vec<Option<PrivateDaemon>>,
    clients: Vec<Option<Client>>,
    flags: Vec<String>,
    pub root: TempDir,
}

pub fn keygen(dir: &Path) {
    let made = Command::new(env!("CARGO_BIN_EXE_blockctl"))
        .arg("keygen")
        .arg(dir)
        .args(["0", "1", "2", "3"])
        .output();
    assert!(made.unwrap().status.success());
}

impl Cluster {
    /// On loopback addresses that no other test has. `flags` are separated by spaces.
    pub fn start(size: usize, flags: &str) -> Self {
        let network = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
        let mut cluster =
            Self::plan((1..=size).map(|host| format!("{network}.{host}:7600")).collect(), flags);
        (0..size).for_each(|node| cluster.start_node(node));
        cluster.await_health();
        cluster
    }

    /// With no daemon started yet.
    pub fn plan(addresses: Vec<String>, flags: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        keygen(&root.path().join("tls"));
        let peers = addresses.iter().map(|address| format!("--peer={address}"));
        let flags = flags.split_whitespace().map(String::from).chain(peers).collect();
        let (daemons, clients) = addresses.iter().map(|_| (None, None)).unzip();
        Self { addresses, daemons, clients, flags, root }
    }

    pub fn dir(&self, node: usize) -> PathBuf {
        self.root.path().join(format!("data-{node}"))
    }

    pub fn tls_dir(&self, node: usize) -> PathBuf {
        self.root.path().join(format!("tls/{node}"))
    }

    pub fn start_node(&mut self, node: usize) {
        let own = [
            format!("--listen={}", self.addresses[node]),
            format!("--tls-dir={}", self.tls_dir(node).display()),
            format!("--socket={}/socket-{node}", self.root.path().display()),
        ];
        let daemon =
            PrivateDaemon::start(BLOCKD, self.dir(node), own.iter().chain(&self.flags)).unwrap();
        self.clients[node]
            .get_or_insert_with(|| Client::connect_to(daemon.client().socket()).unwrap());
        self.daemons[node] = Some(daemon);
    }

    pub fn kill(&mut self, node: usize) {
        self.daemons[node].take().unwrap().kill().unwrap();
    }

    pub fn wipe(&mut self, node: usize) {
        self.kill(node);
        fs::remove_dir_all(self.dir(node)).unwrap();
    }

    pub fn pid(&self, node: usize) -> u32 {
        self.daemons[node].as_ref().unwrap().pid()
    }

    pub fn signal(&self, node: usize, signal: Signal) {
        kill_process(Pid::from_raw(self.pid(node) as i32).unwrap(), signal).unwrap();
        // Each thread runs on until it takes the signal.
        let threads = || fs::read_dir(format!("/proc/{}/task", self.pid(node))).unwrap().flatten();
        let is_stopped = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
        };
        eventually("it has stopped", || signal != Signal::STOP || threads().all(is_stopped));
    }

    /// Copies the directory of a daemon that is not running.
    pub fn back_up(&self, node: usize) {
        let backup = self.dir(node).with_extension("old");
        let _ = fs::remove_dir_all(&backup);
        assert!(
            Command::new("cp").arg("-a").args([self.dir(node), backup]).status().unwrap().success()
        );
    }

    /// Puts the copy in its place, if there is one.
    pub fn roll_back(&self, node: usize) {
        let backup = self.dir(node).with_extension("old");
        if backup.exists() {
            fs::remove_dir_all(self.dir(node)).unwrap();
            fs::rename(backup, self.dir(node)).unwrap();
        }
    }

    /// Those of the daemons that are running.
    pub fn clients(&self) -> impl Iterator<Item = &Client> {
        (0..self.daemons.len()).filter(|&node| self.daemons[node].is_some()).map(|node| &self[node])
    }

    /// Waits until the daemons that are running have caught up, and every copy is in place.
    #[track_caller]
    pub fn await_health(&self) {
        let is_well = |cluster: blockd::Cluster| {
            let up = cluster.peers.iter().filter(|peer| peer.health == Health::Up && peer.lag == 0);
            up.count() == self.clients().count() && cluster.under_replicated == 0
        };
        eventually("the cluster is whole", || {
            self.clients().all(|client| client.peers().is_ok_and(is_well))
        });
    }

    /// Which daemons hold a value.
    pub fn holders(&self, name: &str) -> Vec<usize> {
        let copies = self.clients().next().unwrap().info(name).unwrap().copies;
        (0..self.addresses.len()).filter(|&node| copies.contains(&self.addresses[node])).collect()
    }
}

/// One client that lasts through every restart.
impl std::ops::Index<usize> for Cluster {
    type Output = Client;

    fn index(&self, node: usize) -> &Client {
        self.clients[node].as_ref().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.daemons.iter_mut().flatten().for_each(|daemon| drop(daemon.kill()));
    }
}
