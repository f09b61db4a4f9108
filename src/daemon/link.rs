//! The daemon's end of a connection's two paths: the socket and the mailbox.

use std::{
    io, mem,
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

use parking_lot::{Condvar, Mutex};

use crate::{
    protocol::{Inbox, KEPT_BUFFER_BYTES, Outbox, Reply, SPIN},
    shm::{Answer, Mailbox, process},
    store::Grant,
};

/// After this, the connection gives up a large buffer. Hundreds of them would add up.
const BURST_GAP: Duration = Duration::from_millis(10);

/// After this, the connection gives up its thread.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// Descriptors in unread replies count against a limit that all of the user's processes share.
const MAX_UNREAD_FDS: usize = 16;

/// How long the sender of a large frame may fall silent, while others wait for their turn.
const LARGE_FRAME_PATIENCE: Duration = Duration::from_secs(5);

/// How many more threads may spin. Each needs a core, and so does its client.
static SPINNERS: LazyLock<AtomicUsize> =
    LazyLock::new(|| AtomicUsize::new(thread::available_parallelism().map_or(1, usize::from) / 2));

/// How many more connections may have long replies in their mailboxes, which keep the pages.
static LONG_MAILBOXES: AtomicUsize = AtomicUsize::new(128);

/// One of a count, until it is dropped.
struct Permit(&'static AtomicUsize);

impl Permit {
    fn take(left: &'static AtomicUsize) -> Option<Self> {
        let taken = left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
        taken.ok().map(|_| Self(left))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// The right to receive and answer a large frame. There is one, to bound the memory they take.
struct Turn;

static TURN_IS_TAKEN: Mutex<bool> = Mutex::new(false);
static TURN_ENDED: Condvar = Condvar::new();

impl Turn {
    fn wait() -> Self {
        let mut is_taken = TURN_IS_TAKEN.lock();
        TURN_ENDED.wait_while(&mut is_taken, |is_taken| *is_taken);
        *is_taken = true;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TURN_IS_TAKEN.lock() = false;
        TURN_ENDED.notify_one();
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
    listening: Option<Permit>,
    long_mailbox: Option<Permit>,
    turn: Option<Turn>,
    /// Sent since the client was last seen to have read everything.
    unread_fds: usize,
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
            long_mailbox: None,
            turn: None,
            unread_fds: 0,
        }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Whether a request has begun to arrive in `inbox`, or else the connection is idle.
    pub fn await_request(&mut self, inbox: &mut Inbox) -> io::Result<bool> {
        self.turn = None;
        let mut spin = Duration::ZERO;
        if let (Some(_permit), Some(mailbox)) = (self.listening.take(), &self.mailbox) {
            let answer = mailbox.await_request(SPIN);
            self.wasted_polls = if answer == Answer::Later { self.wasted_polls + 1 } else { 0 };
            self.polls_to_skip = (1 << (2 * self.wasted_polls.saturating_sub(1)).min(6)) - 1;
            match answer {
                Answer::Here => inbox.deliver(|buffer, at| mailbox.take_request(buffer, at)),
                Answer::Soon => spin = SPIN,
                Answer::Later => {}
            }
        }
        if inbox.is_large() && !inbox.wait(self.socket.as_fd(), mem::take(&mut spin), BURST_GAP)? {
            *inbox = Inbox::default();
        }
        let arrived = inbox.wait(self.socket.as_fd(), spin, IDLE_AFTER)?;
        self.client_is_quick = self.replied_at.elapsed() < SPIN;
        if !arrived {
            (*inbox, self.outbox) = Default::default();
        } else if let (_, len) = inbox.lengths(self.socket.as_fd())?
            && len > KEPT_BUFFER_BYTES
        {
            self.turn = Some(Turn::wait());
            inbox.fill(self.socket.as_fd(), len, Some(LARGE_FRAME_PATIENCE))?;
        }
        Ok(arrived)
    }

    /// Sends the one reply to a request.
    pub fn reply(&mut self, reply: &Reply, payload: &[u8], grant: &Grant) -> io::Result<()> {
        // Sending may wait for the client.
        self.turn = None;
        self.count_unread(grant.files.len())?;
        let frame = self.outbox.encode(reply, payload)?;
        let mut posted = false;
        if let Some(mailbox) = &self.mailbox {
            let is_worth_it = self.client_is_quick && self.polls_to_skip == 0;
            self.polls_to_skip = self.polls_to_skip.saturating_sub(self.client_is_quick.into());
            self.listening = is_worth_it.then(|| Permit::take(&SPINNERS)).flatten();
            if self.listening.is_some() {
                mailbox.listen();
            }
            let is_long = frame[0].len() + frame[1].len() > Mailbox::SHORT_FRAME_BYTES;
            if is_long && self.listening.is_some() && self.long_mailbox.is_none() {
                self.long_mailbox = Permit::take(&LONG_MAILBOXES);
            }
            let suits = grant.files.is_empty() && (!is_long || self.long_mailbox.is_some());
            posted = mailbox.post_reply(suits.then_some(frame));
        }
        if !posted {
            let fds: Vec<_> = grant.files.iter().map(|file| file.as_fd()).collect();
            Outbox::send(self.socket.as_fd(), frame, &fds)?;
        }
        self.replied_at = Instant::now();
        Ok(())
    }

    fn count_unread(&mut self, fds: usize) -> io::Result<()> {
        if fds > 0 && self.unread_fds >= MAX_UNREAD_FDS {
            if process::has_unread(self.socket.as_fd())? {
                let why = "the client asks for more without reading its replies";
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
            self.unread_fds = 0;
        }
        self.unread_fds += fds;
        Ok(())
    }

    /// Sends the first or the last frame of a connection.
    pub fn send_on_socket(&mut self, reply: &Reply) -> io::Result<()> {
        self.turn = None;
        self.mailbox.as_ref().map(|mailbox| mailbox.post_reply(None));
        Outbox::send(self.socket.as_fd(), self.outbox.encode(reply, &[])?, &[])
    }
}
