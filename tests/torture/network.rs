//! Three daemons, each in a network namespace of its own, joined by a bridge in a fourth.

use std::{
    fs::{self, File},
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
    process::{self, Command},
    thread,
    time::Duration,
};

use blockd::Level;
use fastrand::Rng;
use rustix::{
    process::Signal,
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use crate::{history::Fault, run::Site, support::Cluster};

const NODES: usize = 3;

/// Longer than a daemon waits for a peer's answer.
const LONG_OUTAGE: Duration = Duration::from_millis(3500);

#[derive(Clone, Copy, Debug)]
enum Harm {
    Killed,
    Wiped,
    RolledBack,
    Paused,
    CutOff,
}

const HARMS: [Harm; 5] = [Harm::Killed, Harm::Paused, Harm::Wiped, Harm::CutOff, Harm::RolledBack];

pub struct Network {
    cluster: Cluster,
    hub: Namespace,
    hosts: Vec<Namespace>,
    struck: Vec<(usize, Harm)>,
}

struct Namespace(File);

impl Namespace {
    fn new() -> Option<Self> {
        let make = || {
            // SAFETY: it changes only this thread's network, and the thread then ends.
            (unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0)
                .then(|| File::open("/proc/thread-self/ns/net").unwrap())
        };
        thread::spawn(make).join().unwrap().map(Self)
    }

    /// The processes that `work` starts are in the namespace too.
    fn enter(&self, work: impl FnOnce() + Send) {
        let inside = || {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        thread::scope(|scope| _ = scope.spawn(inside));
    }

    fn ip(&self, arguments: &str) {
        self.enter(|| {
            assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success())
        });
    }
}

impl Network {
    /// There is none without the privilege to make namespaces.
    pub fn start() -> Option<Self> {
        let (hub, hosts) =
            (Namespace::new()?, (0..NODES).map(|_| Namespace::new()).collect::<Option<Vec<_>>>()?);
        hub.ip("link add hub up type bridge");
        let addresses = (1..=NODES).map(|host| format!("10.0.0.{host}:7600")).collect();
        let cluster = Cluster::plan(addresses, "--memory 96m --off-heap 96m");
        let mut network = Self { cluster, hub, hosts, struck: Vec::new() };
        for node in 0..NODES {
            let path = format!("/proc/{}/fd/{}", process::id(), network.hosts[node].0.as_raw_fd());
            network.hub.ip(&format!(
                "link add port{node} up master hub type veth peer name wire netns {path}"
            ));
            network.hosts[node].ip(&format!("address add 10.0.0.{}/24 dev wire", node + 1));
            network.hosts[node].ip("link set wire up");
            network.start_node(node);
        }
        network.cluster.await_health();
        Some(network)
    }

    fn start_node(&mut self, node: usize) {
        self.hosts[node].enter(|| self.cluster.start_node(node));
    }
}

impl Site for Network {
    fn sockets(&self) -> Vec<PathBuf> {
        (0..NODES).map(|node| self.cluster[node].socket().into()).collect()
    }

    fn levels(&self) -> Vec<Level> {
        let twice = Level::SINGLE_COPY.map(|single| format!("{single}_2"));
        twice
            .iter()
            .map(String::as_str)
            .chain(["DISK_ONLY_3"])
            .map(|name| name.parse().unwrap())
            .collect()
    }

    /// The lineage and the automatic checkpoints are one daemon's, and go when that is wiped.
    fn has_datasets(&self) -> bool {
        false
    }

    fn strike(&mut self, _: Fault, random: &mut Rng) {
        let harm = HARMS[self.struck.len() % HARMS.len()];
        // The one that was killed is the one that has an old copy to return with.
        let node = match harm {
            Harm::RolledBack => self.struck[self.struck.len() - 4].0,
            _ => random.usize(..NODES),
        };
        self.struck.push((node, harm));
        match harm {
            Harm::Killed | Harm::RolledBack => self.cluster.kill(node),
            Harm::Wiped => self.cluster.wipe(node),
            Harm::Paused => self.cluster.signal(node, Signal::STOP),
            Harm::CutOff => self.hub.ip(&format!("link set port{node} nomaster")),
        }
        let is_forgotten = random.u8(..3) == 0;
        println!("daemon {node} is {harm:?}{}", if is_forgotten { ", and forgotten" } else { "" });
        if is_forgotten {
            self.cluster[(node + 1) % NODES].forget_peer(&self.cluster.addresses[node]).unwrap();
        } else if matches!(harm, Harm::Paused | Harm::CutOff) && random.bool() {
            thread::sleep(LONG_OUTAGE);
        }
        thread::sleep(Duration::from_millis(random.u64(..400)));
    }

    fn recover(&mut self, _: Fault, _: &mut Rng) {
        let (node, harm) = self.struck[self.struck.len() - 1];
        match harm {
            Harm::Killed => self.cluster.back_up(node),
            Harm::RolledBack => self.cluster.roll_back(node),
            Harm::Wiped => {}
            Harm::Paused => self.cluster.signal(node, Signal::CONT),
            Harm::CutOff => self.hub.ip(&format!("link set port{node} master hub")),
        }
        if !matches!(harm, Harm::Paused | Harm::CutOff) {
            self.start_node(node);
        }
        self.cluster.await_health();
    }

    fn trouble(&self) -> Option<String> {
        let log = |node| {
            fs::read_to_string(self.cluster.dir(node).join("blockd.log")).unwrap_or_default()
        };
        (0..NODES).map(log).find(|log| log.contains("panicked"))
    }

    fn leak(&self) -> Option<String> {
        let mut all = self.cluster.clients().map(|store| store.stats().unwrap());
        let stats =
            all.find(|stats| stats.names > 0 || stats.tiers.iter().any(|(_, tier)| tier.used > 0))?;
        Some(format!("{stats:?}"))
    }
}
