//! For the `peers` target in `fuzz/`: a member with no port and no certificate.

use std::{
    ffi::OsString,
    fs,
    io::{self, Read, Write},
    path::PathBuf,
    sync::Arc,
};

use clap::Parser;

use super::Cluster;
use crate::{
    daemon::config::{Config, Flags},
    protocol::peers::{self, Answer, Ask, Message},
    store::Store,
    types::{Result, Stats},
};

/// The first of the members `a:1`, `b:1` and `c:1`.
pub struct Unplugged {
    store: Arc<Store>,
    dir: PathBuf,
}

struct Pipes<'a> {
    input: &'a [u8],
    output: Vec<u8>,
}

impl Unplugged {
    /// Takes the daemon's arguments.
    pub fn open(arguments: Vec<OsString>) -> Result<Self> {
        let settings = Config::resolve(Flags::parse_from(arguments))?.store;
        let store = Arc::new(Store::open(&settings)?);
        store.start_chores().map(|()| Self { store, dir: settings.dir })
    }

    /// What it answers on a connection that brings these bytes. It then uses what it has taken.
    pub fn attend(&self, input: &[u8]) -> Result<Vec<u8>> {
        let peers = ["b:1".into(), "c:1".into()];
        let cluster = Cluster::new("a:1".into(), &peers, None, &self.dir, self.store.clone())?;
        let mut wire = Pipes { input, output: Vec::new() };
        if let Ok(mut visit) = cluster.greet(&mut wire) {
            while peers::receive(&mut wire).and_then(|ask| visit.serve(ask, &mut wire)).is_ok() {}
        }
        // What it has taken may be of no use, which must show as an error and not as a panic.
        for name in self.names() {
            let _ = (self.store.info(&name), cluster.info(&name), cluster.partition(&name));
            if let Ok(mut held) = self.store.snapshot(&[&name]).swap_remove(0) {
                let _ =
                    self.store.offer(&name, &mut held, &mut Vec::new(), &mut Default::default());
            }
        }
        let _ = (cluster.survey(), cluster.ask(cluster.me, &Ask::Heads(self.names())));
        if self.store.stats().tiers.memory.blocks > 0 {
            let _ = self.store.flush();
        }
        let _ = fs::remove_file(&cluster.standing_file);
        Ok(wire.output)
    }

    /// Whether the bytes start with an answer.
    pub fn is_answer(mut bytes: &[u8]) -> bool {
        peers::receive::<Message<Answer>>(&mut bytes).is_ok()
    }

    /// Lets go of all that it has been given, and says what is left.
    pub fn empty(&self) -> Result<Stats> {
        self.store.delete(&self.names().iter().map(String::as_str).collect::<Vec<_>>())?;
        self.store.guests().into_iter().try_for_each(|(id, _)| self.store.release_guest(id))?;
        self.store.change_horizon(|_| 0)?;
        Ok(self.store.stats())
    }

    /// One input brings no more than a page.
    fn names(&self) -> Vec<String> {
        self.store.replicated_names(None).0
    }
}

impl Read for Pipes<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.input.read(out)
    }
}

impl Write for Pipes<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
