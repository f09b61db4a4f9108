//! The daemon's end of a connection's two paths: the socket and the mailbox.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    protocol::{Inbox, Outbox, Reply},
    shm::{Answer, Mailbox},
    store::Grant,
};

/// A client that came back this soon is watched for this long after its next reply.
const SPIN: Duration = Duration::from_micros(150);

/// After this, the connection gives up its thread.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// How many more threads may spin. Each needs a core, and so does its client.
static SPINNERS: LazyLock<AtomicUsize> =
    LazyLock::new(|| AtomicUsize::new(thread::available_parallelism().map_or(1, usize::from) / 2));

struct SpinPermit;

impl SpinPermit {
    fn take() -> Option<Self> {
        let taken =
            SPINNERS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
        taken.ok().map(|_| Self)
    }
}

impl Drop for SpinPermit {
    fn drop(&mut self) {
        SPINNERS.fetch_add(1, Ordering::Relaxed);
    }
}

pub struct Link {
    socket: UnixStream,
    pub mailbox: Option<Mailbox>,
    outbox: Outbox,
    replied_at: Instant,
    client_is_quick: bool,
    /// Polls in a row that came to nothing, as they do when the client is waiting for this core.
    wasted_polls: u32,
    polls_to_skip: u32,
    listening: Option<SpinPermit>,
}

impl Link {
    pub fn new(socket: UnixStream) -> Self {
        let (outbox, replied_at) = (Outbox::default(), Instant::now());
        Self {
            socket,
            mailbox: None,
            outbox,
            replied_at,
            client_is_quick: false,
            wasted_polls: 0,
            polls_to_skip: 0,
            listening: None,
        }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Whether a request has begun to arrive in `inbox`, or else the connection is idle.
    pub fn await_request(&mut self, inbox: &mut Inbox) -> io::Result<bool> {
        let mut spin = Duration::ZERO;
        if let (Some(_permit), Some(mailbox)) = (self.listening.take(), &self.mailbox) {
            let answer = mailbox.await_request(SPIN);
            self.wasted_polls = if answer == Answer::Later { self.wasted_polls + 1 } else { 0 };
            self.polls_to_skip = (1 << (2 * self.wasted_polls.saturating_sub(1)).min(6)) - 1;
            match answer {
                Answer::Here => inbox.deliver(|buffer| mailbox.take_request(buffer)),
                Answer::Soon => spin = SPIN,
                Answer::Later => {}
            }
        }
        let arrived = inbox.wait(self.socket.as_fd(), spin, IDLE_AFTER)?;
        self.client_is_quick = self.replied_at.elapsed() < SPIN;
        if !arrived {
            (*inbox, self.outbox) = Default::default();
        }
        Ok(arrived)
    }

    /// Sends the one reply to a request.
    pub fn reply(&mut self, reply: &Reply, payload: &[u8], grant: &Grant) -> io::Result<()> {
        let frame = self.outbox.encode(reply, payload)?;
        let mut posted = false;
        if let Some(mailbox) = &self.mailbox {
            let is_worth_it = self.client_is_quick && self.polls_to_skip == 0;
            self.polls_to_skip = self.polls_to_skip.saturating_sub(self.client_is_quick.into());
            self.listening = is_worth_it.then(SpinPermit::take).flatten();
            if self.listening.is_some() {
                mailbox.listen();
            }
            posted = mailbox.post_reply(grant.files.is_empty().then_some(frame));
        }
        if !posted {
            let fds: Vec<_> = grant.files.iter().map(|file| file.as_fd()).collect();
            Outbox::send(self.socket.as_fd(), frame, &fds)?;
        }
        self.replied_at = Instant::now();
        Ok(())
    }

    /// Sends the first or the last frame of a connection.
    pub fn send_on_socket(&mut self, reply: &Reply) -> io::Result<()> {
        self.mailbox.as_ref().map(|mailbox| mailbox.post_reply(None));
        Outbox::send(self.socket.as_fd(), self.outbox.encode(reply, &[])?, &[])
    }
}
