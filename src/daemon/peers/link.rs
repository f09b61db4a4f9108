//! This daemon's connections to one peer, and what they show of its health.

use std::{
    io::{self, Read},
    net::{Shutdown, TcpStream},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Cluster, members::is_forgotten, tls::Wire};
use crate::{
    protocol::peers::{self, Answer, Ask, Message, View},
    store::Alarm,
    types::{Error, ErrorKind, Result},
};

/// How long a peer has for what needs no disk.
pub const QUICK: Duration = Duration::from_secs(3);

/// How long a transfer may stall, which includes the peer's spills and syncs.
pub const SLOW: Duration = Duration::from_secs(30);

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_IDLE_WIRES: usize = 32;

pub struct Link {
    pub address: String,
    state: Mutex<State>,
    watcher: Alarm,
}

#[derive(Default)]
struct State {
    idle: Vec<Wire>,
    /// A connection that carries nothing, and ends when the peer does.
    watched: Option<Arc<TcpStream>>,
    /// The peer's connections to this daemon.
    visits: Vec<Weak<TcpStream>>,
    outage: Option<Outage>,
    answered_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Outage {
    pub since: Instant,
    pub cause: String,
    /// Its machine says that nothing listens, so it is certainly not running.
    pub is_refused: bool,
    /// Trying it would mean a wait, which is left to its watcher.
    is_silent: bool,
}

impl Link {
    pub fn new(address: &str) -> Self {
        Self { address: address.into(), state: Mutex::default(), watcher: Alarm::default() }
    }

    pub fn outage(&self) -> Option<Outage> {
        self.state.lock().outage.clone()
    }

    /// Has the watcher connect anew, and so nudge the peer.
    pub fn reconnect(&self) {
        self.state.lock().watched.take().map(|socket| socket.shutdown(Shutdown::Both));
        self.watcher.ring();
    }

    pub fn add_visit(&self, socket: &Arc<TcpStream>) {
        let visits = &mut self.state.lock().visits;
        visits.retain(|visit| visit.strong_count() > 0);
        visits.push(Arc::downgrade(socket));
    }

    /// Makes the peer call again. One that has been forgotten is not called, and learns of it so.
    pub fn end_visits(&self) {
        for visit in self.state.lock().visits.drain(..).filter_map(|visit| visit.upgrade()) {
            let _ = visit.shutdown(Shutdown::Both);
        }
    }

    /// The peer has just called, so it is worth trying.
    pub fn heard_from(&self) {
        if let Some(outage) = &mut self.state.lock().outage {
            outage.is_silent = false;
            self.watcher.ring();
        }
    }

    /// Counts against the peer, unless it has answered on another connection in the meantime.
    fn failed(&self, cause: &io::Error, asked_at: Instant) -> Error {
        use io::ErrorKind::*;
        let is_silent =
            matches!(cause.kind(), TimedOut | WouldBlock | HostUnreachable | NetworkUnreachable);
        let text = match cause.kind() {
            TimedOut | WouldBlock => "it does not answer".into(),
            UnexpectedEof => "it closed the connection".into(),
            _ => cause.to_string(),
        };
        let mut state = self.state.lock();
        // It may miss a write now, so it must be nudged when it is back.
        state.watched.take().map(|socket| socket.shutdown(Shutdown::Both));
        if is_silent && state.answered_at > Some(asked_at + QUICK / 2) {
            return self.unavailable(&text);
        }
        let since = state.outage.as_ref().map_or_else(Instant::now, |earlier| earlier.since);
        let is_refused = cause.kind() == ConnectionRefused;
        if state
            .outage
            .replace(Outage { since, cause: text.clone(), is_refused, is_silent })
            .is_none()
        {
            tracing::warn!("the peer {} is down: {text}", self.address);
        }
        state.idle.clear();
        self.unavailable(&text)
    }

    fn unavailable(&self, cause: &str) -> Error {
        Error::new(ErrorKind::Unavailable, format!("{}: {cause}", self.address))
    }
}

/// A connection that one task has to itself. Dropping it closes it, and the peer then lets go of
/// what it has staged.
pub struct Call<'a> {
    cluster: &'a Cluster,
    pub member: usize,
    pub wire: Wire,
    /// It has been idle, and its peer may have restarted since.
    is_old: bool,
    /// Its next request has been sent ahead, and only the answer is left.
    pub has_asked: bool,
    asked_at: Instant,
}

impl Call<'_> {
    pub fn link(&self) -> &Link {
        &self.cluster.links[self.member]
    }

    /// Counts a failure of the connection against the peer.
    pub fn fail(&self, cause: io::Error) -> Error {
        self.link().failed(&cause, self.asked_at)
    }

    /// Starts the time that the peer has for a request.
    pub fn prepare(&mut self, ask: &Ask) -> io::Result<()> {
        self.asked_at = Instant::now();
        let is_quick = matches!(ask, Ask::Heads(_) | Ask::Nudge { .. });
        self.wire.set_patience(Some(if is_quick { QUICK } else { SLOW }))
    }

    fn send(&mut self, view: &View, ask: &Ask) -> io::Result<()> {
        self.prepare(ask).and_then(|()| peers::send(&mut self.wire, &(view, ask)))
    }

    pub fn receive(&mut self) -> io::Result<Answer> {
        let Message(view, answer) = peers::receive(&mut self.wire)?;
        self.cluster.merge(self.member, &view)?;
        (self.is_old, self.link().state.lock().answered_at) = (false, Some(Instant::now()));
        Ok(answer)
    }

    /// The answer to a request that `sent` is the outcome of, which can be made twice.
    pub fn answer(&mut self, view: &View, ask: &Ask, sent: io::Result<()>) -> Result<Answer> {
        use io::ErrorKind::{TimedOut, WouldBlock};
        match sent.and_then(|()| self.receive()) {
            Err(cause) if self.is_old && !matches!(cause.kind(), TimedOut | WouldBlock) => {
                self.link().state.lock().idle.clear();
                *self = self.cluster.dial(self.member)?;
                self.ask(view, ask)
            }
            Err(cause) => Err(self.fail(cause)),
            Ok(Answer::Failed(error)) => Err(error),
            Ok(answer) => Ok(answer),
        }
    }

    pub fn ask(&mut self, view: &View, ask: &Ask) -> Result<Answer> {
        let sent = if std::mem::take(&mut self.has_asked) { Ok(()) } else { self.send(view, ask) };
        self.answer(view, ask, sent)
    }

    /// Keeps the connection for another task. Nothing may be staged on it, or left to read.
    pub fn finish(self) {
        let idle = &mut self.cluster.links[self.member].state.lock().idle;
        if idle.len() < MAX_IDLE_WIRES {
            idle.push(self.wire);
        }
    }
}

impl Cluster {
    pub(super) fn call(&self, member: usize) -> Result<Call<'_>> {
        let link = &self.links[member];
        let mut state = link.state.lock();
        if let Some(outage) = state.outage.as_ref().filter(|outage| outage.is_silent) {
            return Err(link.unavailable(&outage.cause));
        }
        if let Some(wire) = state.idle.pop() {
            return Ok(Call {
                cluster: self,
                member,
                wire,
                is_old: true,
                has_asked: false,
                asked_at: Instant::now(),
            });
        }
        drop(state);
        self.dial(member)
    }

    fn dial(&self, member: usize) -> Result<Call<'_>> {
        let (link, asked_at) = (&self.links[member], Instant::now());
        let greet = || {
            let mut wire = self.tls()?.connect(&link.address, QUICK)?;
            peers::send(&mut wire, &self.greeting())?;
            match self.check_greeting(&peers::receive(&mut wire)?)? {
                sender if sender == member => Ok(wire),
                _ => Err(io::Error::other("another member answers at its address")),
            }
        };
        let wire = greet().map_err(|cause| link.failed(&cause, asked_at))?;
        if link.state.lock().outage.take().is_some() {
            tracing::info!("the peer {} is up", link.address);
            link.watcher.ring();
        }
        Ok(Call { cluster: self, member, wire, is_old: false, has_asked: false, asked_at })
    }

    /// One request with no body, to any member.
    pub(super) fn ask(&self, member: usize, ask: &Ask) -> Result<Answer> {
        self.ask_all(&self.view(), &[member], ask).swap_remove(0)
    }

    /// The same, to several members at once.
    pub(super) fn ask_all(&self, view: &View, members: &[usize], ask: &Ask) -> Vec<Result<Answer>> {
        let begin = |&member: &usize| {
            (member != self.me)
                .then(|| self.call(member).map(|mut call| (call.send(view, ask), call)))
        };
        let finish = |begun: Option<Result<(io::Result<()>, Call)>>| {
            let Some(begun) = begun else { return self.answer(ask.clone(), &mut Vec::new()) };
            let (sent, mut call) = begun?;
            let answer = call.answer(view, ask, sent)?;
            call.finish();
            Ok(answer)
        };
        members.iter().map(begin).collect::<Vec<_>>().into_iter().map(finish).collect()
    }

    /// Notices when a peer goes and when it returns. While it is up, this sleeps in a read.
    pub(super) fn watch(&self, member: usize) {
        let link = &self.links[member];
        loop {
            link.watcher.answer();
            if is_forgotten(self.view()[member]) {
                link.watcher.wait(None);
                continue;
            }
            let was_down = link.outage().is_some();
            let nudged = self.dial(member).and_then(|mut call| {
                let mut state = link.state.lock();
                // A call that has failed since the dial found no connection to end, and nothing
                // would ever try the peer again.
                (state.watched, state.outage) = (Some(call.wire.socket.clone()), None);
                drop(state);
                link.watcher.answer();
                call.ask(&self.view(), &Ask::Nudge { only_guests: false }).map(|_| call)
            });
            if nudged.is_ok() || !was_down {
                self.chores.want_repair();
            }
            match nudged {
                Ok(mut call) => {
                    drop(call.wire.set_patience(None).and_then(|()| call.wire.read(&mut [0])))
                }
                Err(_) => drop(link.watcher.wait(Some(RETRY_INTERVAL))),
            }
        }
    }
}
