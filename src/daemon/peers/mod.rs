//! Replication among a fixed list of daemons. `format-spec/peers.md` gives the rules.
//!
//! A replicated name's *head*, its version and little else, goes to every member within reach, and
//! to a majority at least. Its bytes go only to as many as its level asks for. Each read asks the
//! members for their heads, so there is no leader, no lease and no heartbeat.

mod datasets;
mod link;
mod members;
mod mixed;
mod poll;
mod read;
mod repair;
mod serve;
mod stage;
mod survey;
mod tls;
mod unplugged;
mod write;

use std::{
    io,
    net::{TcpListener, ToSocketAddrs, UdpSocket},
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU64},
    thread,
};

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

pub use self::unplugged::Unplugged;
use self::{link::Link, members::Standing, repair::Chores, tls::Tls};
use super::config::PeerSettings;
use crate::{
    protocol::peers::Origin,
    store::Store,
    types::{Context, Error, Result, limits::MAX_CONNECTIONS},
};

/// A version has eight bits for its writer.
const MAX_MEMBERS: usize = 256;

pub struct Cluster {
    store: Arc<Store>,
    /// Without it, no peer can be reached.
    tls: Option<Tls>,
    /// One for each member, in the order of their addresses. This daemon's own is never used.
    links: Vec<Link>,
    me: usize,
    origin: Origin,
    standing: Mutex<Standing>,
    standing_file: PathBuf,
    /// The latest version that it has made or seen.
    clock: AtomicU64,
    chores: Chores,
}

impl Cluster {
    /// Listens, and starts threads that last as long as the process.
    pub fn start(settings: &PeerSettings, dir: &Path, store: Arc<Store>) -> Result<Arc<Self>> {
        let (address, tls) = (own_address(settings)?, Tls::load(&settings.tls_dir)?);
        let cluster = Arc::new(Self::new(address, &settings.peers, Some(tls), dir, store)?);
        let listener = TcpListener::bind(&settings.listen)
            // Each of a peer's clients may cause a connection at the same moment.
            .and_then(|listener| {
                Ok(rustix::net::listen(&listener, MAX_CONNECTIONS as i32).map(|()| listener)?)
            })
            .context(|| format!("cannot listen on {}", settings.listen))?;
        cluster.spawn("blockd-peers", move |cluster| cluster.accept(listener))?;
        cluster.spawn("blockd-repair", |cluster| cluster.keep_repaired())?;
        cluster.spawn("blockd-damage", |cluster| cluster.answer_damage())?;
        cluster.spawn("blockd-lender", |cluster| cluster.tell_of_lent_datasets())?;
        for member in (0..cluster.links.len()).filter(|&member| member != cluster.me) {
            cluster.spawn("blockd-watch", move |cluster| cluster.watch(member))?;
        }
        Ok(cluster)
    }

    /// Opens no port, and starts no thread.
    fn new(
        address: String,
        peers: &[String],
        tls: Option<Tls>,
        dir: &Path,
        store: Arc<Store>,
    ) -> Result<Self> {
        let mut members = [peers, std::slice::from_ref(&address)].concat();
        members.sort();
        members.dedup();
        if members.len() > MAX_MEMBERS {
            return Err(Error::invalid(format!(
                "a cluster can have at most {MAX_MEMBERS} daemons"
            )));
        }
        let standing_file = dir.join("peers");
        store.set_daemons(members.len());
        Ok(Self {
            tls,
            links: members.iter().map(|address| Link::new(address)).collect(),
            me: members.partition_point(|member| *member < address),
            origin: Origin { address, store: store.id() },
            standing: Mutex::new(Standing::load(&standing_file, members)?),
            standing_file,
            clock: AtomicU64::new(0),
            chores: Chores::default(),
            store,
        })
    }

    fn tls(&self) -> io::Result<&Tls> {
        self.tls.as_ref().ok_or_else(|| io::Error::other("this daemon has no certificate"))
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let cluster = self.clone();
        Ok(thread::Builder::new().name(name.into()).spawn(move || work(cluster)).map(drop)?)
    }

    /// Puts members in the order in which they are to hold a name: rendezvous hashing.
    fn ranked(&self, name: &str, members: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let seed = XxHash3_64::oneshot(name.as_bytes());
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|&member| {
            XxHash3_64::oneshot_with_seed(seed, self.links[member].address.as_bytes())
        });
        members
    }

    fn addresses(&self, members: impl IntoIterator<Item = usize>) -> Vec<String> {
        members.into_iter().map(|member| self.links[member].address.clone()).collect()
    }
}

/// What the others call this daemon: its `--listen`, or else the `--peer` that is this machine.
fn own_address(settings: &PeerSettings) -> Result<String> {
    let PeerSettings { listen, peers, .. } = settings;
    let resolve = |address: &str| address.to_socket_addrs().into_iter().flatten();
    let Some(any) = resolve(listen).find(|found| found.ip().is_unspecified()) else {
        return Ok(listen.clone());
    };
    let is_here = |peer: &&String| {
        resolve(peer).any(|at| at.port() == any.port() && UdpSocket::bind((at.ip(), 0)).is_ok())
    };
    peers.iter().find(is_here).cloned().ok_or_else(|| {
        Error::invalid(format!(
            "--listen {listen} does not say what the peers call this daemon. Give that address to \
             --listen, or add it as a --peer."
        ))
    })
}
