//! Answers the other members.

use std::{
    collections::VecDeque,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Semaphore;

use super::{
    Cluster,
    link::{QUICK, SLOW},
};
use crate::{
    daemon::server::ACCEPT_RETRY,
    protocol::{
        check_name,
        peers::{self, Answer, Ask, Ballot, Body, Head, MAX_DATASETS_ASKED, Message},
    },
    store::{Authority, Staged},
    types::{
        Error, ErrorKind, Result,
        limits::{check_batch_len, max_connections},
    },
};

/// Connections that have yet to show a certificate. Anyone who can reach the port can make those.
const MAX_STRANGERS: usize = 128;

/// While there are that many, one has this long before it must make way for the next.
const STRANGER_PATIENCE: Duration = Duration::from_millis(1500);
const STRANGER_INTERVAL: Duration = Duration::from_millis(5);

/// The connections that have yet to greet, oldest first.
#[derive(Default)]
struct Strangers(VecDeque<(Instant, Weak<TcpStream>)>);

impl Strangers {
    /// Waits for a place, which is free again once the result is dropped. Refusing instead would
    /// make a peer with many clients take this daemon for down.
    fn admit(&mut self, socket: &TcpStream) -> io::Result<Arc<TcpStream>> {
        loop {
            self.0.retain(|(_, stranger)| stranger.strong_count() > 0);
            if self.0.len() < MAX_STRANGERS {
                let place = Arc::new(socket.try_clone()?);
                self.0.push_back((Instant::now(), Arc::downgrade(&place)));
                return Ok(place);
            }
            match self.0.pop_front_if(|(since, _)| since.elapsed() > STRANGER_PATIENCE) {
                Some((_, slow)) => drop(slow.upgrade().map(|slow| slow.shutdown(Shutdown::Both))),
                None => thread::sleep(STRANGER_INTERVAL),
            }
        }
    }
}

/// A peer's connection, once it has greeted.
pub struct Visit<'a> {
    cluster: &'a Cluster,
    member: usize,
    staged: Vec<Staged>,
    /// A copy has been refused, so an `Install` that was sent ahead would lack its bytes.
    is_incomplete: bool,
}

impl Cluster {
    pub(super) fn accept(self: Arc<Self>, listener: TcpListener) {
        let (mut strangers, places) =
            (Strangers::default(), Arc::new(Semaphore::new(max_connections())));
        loop {
            let admit = |(socket, from)| Ok((strangers.admit(&socket)?, socket, from));
            let (stranger, socket, from) = match listener.accept().and_then(admit) {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a peer's connection: {error}");
                    thread::sleep(ACCEPT_RETRY);
                    continue;
                }
            };
            let places = places.clone();
            let _ = self.spawn("blockd-peer", move |cluster| {
                if let Err(error) = cluster.attend(socket, stranger, &places) {
                    tracing::debug!("the connection from {from} has ended: {error}");
                }
            });
        }
    }

    fn attend(
        &self,
        socket: TcpStream,
        stranger: Arc<TcpStream>,
        places: &Semaphore,
    ) -> io::Result<()> {
        let mut wire = self.tls()?.accept(socket, QUICK)?;
        let mut visit = self.greet(&mut wire)?;
        drop(stranger);
        self.links[visit.member].add_visit(&wire.socket);
        let _place = places.try_acquire().map_err(io::Error::other)?;
        loop {
            // What is staged holds room, so a writer that has gone quiet does not keep it long.
            wire.set_patience((!visit.staged.is_empty()).then_some(10 * SLOW))?;
            let request = peers::receive(&mut wire)?;
            wire.set_patience(Some(SLOW))?;
            visit.serve(request, &mut wire)?;
        }
    }

    /// Reads a peer's greeting, and answers it even if it is refused, so that it can say why.
    pub(super) fn greet(&self, wire: &mut (impl Read + Write)) -> io::Result<Visit<'_>> {
        let member = self.check_greeting(&peers::receive(wire)?);
        peers::send(wire, &self.greeting())?;
        let member = member?;
        self.links[member].heard_from();
        Ok(Visit { cluster: self, member, staged: Vec::new(), is_incomplete: false })
    }

    /// Answers what has no body, for a peer or for this daemon itself.
    pub(super) fn answer(&self, ask: Ask, staged: &mut Vec<Staged>) -> Result<Answer> {
        Ok(match ask {
            Ask::Heads(names) => {
                check_batch_len(names.len())?;
                // Read first, so that it never vouches for heads from before it caught up.
                let standing = self.standing.lock();
                let (is_trusted, is_in_step) = (standing.is_trusted, standing.is_in_step);
                drop(standing);
                let (heads, horizon) = self.store.heads(&names, &self.origin)?;
                Answer::Heads(Ballot {
                    heads,
                    horizon,
                    is_trusted,
                    is_in_step,
                    room: self.store.room(),
                })
            }
            Ask::Names { position } => {
                let (names, next) = self.store.replicated_names(position);
                Answer::Names { names, next }
            }
            Ask::Install { heads, is_new } => {
                let staged = std::mem::take(staged);
                check_batch_len(heads.len())?;
                heads.iter().try_for_each(|(name, _)| check_name(name))?;
                self.observe(0, heads.iter().map(|(_, head)| head))?;
                let authority = if is_new { Authority::New } else { Authority::PassedOn };
                match self.store.install(&heads, staged, authority, &self.origin)? {
                    true => Answer::Done,
                    false => return Err(Error::new(ErrorKind::NotFound, "it is out of date")),
                }
            }
            Ask::Datasets(ids) if ids.len() > MAX_DATASETS_ASKED => {
                return Err(peers::malformed("it asks after too many datasets").into());
            }
            Ask::Datasets(ids) => {
                let needed = ids.iter().map(|&id| self.store.needed_dataset(id, &self.origin));
                Answer::Datasets { store: self.origin.store, needed: needed.collect() }
            }
            Ask::Nudge { only_guests } => {
                if only_guests {
                    self.chores.want_review()
                } else {
                    self.chores.want_repair()
                }
                Answer::Done
            }
            Ask::Fetch { .. } | Ask::Stage { .. } => unreachable!("these go only to a peer"),
        })
    }

    /// Reads a body into the store. After any outcome but a failed connection, all of it is read.
    pub(super) fn import(
        &self,
        name: &str,
        head: &Head,
        body: Body,
        visit: bool,
        wire: &mut impl Read,
    ) -> io::Result<Result<Staged>> {
        let mut input = wire.take(body.len.saturating_add(size_of::<u32>() as u64));
        let mut watched = Watched { input: &mut input, failure: None };
        let staged = self.store.import(name, head, body, visit, &mut watched);
        watched.failure.map_or(Ok(()), Err)?;
        io::copy(&mut input, &mut io::sink())?;
        if input.limit() > 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(staged) }
    }
}

/// Tells a failure of the connection from one of the store.
struct Watched<R> {
    input: R,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.input.read(out).inspect_err(|error| {
            if error.kind() != io::ErrorKind::Interrupted {
                self.failure = Some(error.kind().into());
            }
        })
    }
}

impl Visit<'_> {
    /// Answers one request. After an error, the connection is of no more use.
    pub fn serve(
        &mut self,
        Message(view, ask): Message<Ask>,
        wire: &mut (impl Read + Write),
    ) -> io::Result<()> {
        let cluster = self.cluster;
        let is_current = cluster.merge(self.member, &view)?;
        let mut copy = None;
        let answer = match ask {
            Ask::Stage { name, head, body } => {
                let staged = cluster.import(&name, &head, body, false, wire)?;
                let staged = check_batch_len(self.staged.len() + 1).and(staged);
                self.is_incomplete |= staged.is_err();
                staged.map(|staged| {
                    self.staged.push(staged);
                    Answer::Done
                })
            }
            Ask::Install { .. } if self.is_incomplete => {
                (self.staged, self.is_incomplete) = Default::default();
                Err(Error::invalid("one of its copies was refused"))
            }
            Ask::Fetch { name, head } => (cluster.store.sound_copy(&name, &head, &cluster.origin))
                .map(|found| Answer::Body(copy.insert(found).body())),
            // Its quorum was counted among other members.
            Ask::Install { .. } if !is_current => {
                self.staged.clear();
                Err(Error::new(ErrorKind::Unavailable, "the members have just changed"))
            }
            ask => cluster.answer(ask, &mut self.staged),
        };
        peers::send(wire, &(cluster.view(), answer.unwrap_or_else(Answer::Failed)))?;
        Ok(copy.map_or(Ok(()), |copy| copy.export(wire))?)
    }
}
