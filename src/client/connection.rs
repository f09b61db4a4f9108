//! One connection to the daemon, and the pool that a client keeps of them.

use std::{
    ffi::OsString,
    fs::File,
    io,
    ops::{Deref, DerefMut},
    os::{fd::AsFd, unix::ffi::OsStringExt},
    path::PathBuf,
    sync::{Arc, Mutex, atomic::AtomicUsize},
    thread,
    time::Duration,
};

use rustix::{
    net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt},
    process::Pid,
};

use super::{
    holder::{Standing, unforked},
    launch,
};
use crate::{
    protocol::{
        Frame, Hello, Inbox, Outbox, Reply, Request, SEND_BUFFER_BYTES, SPIN, with_address,
    },
    shm::{
        Answer, Mailbox,
        fork::{PrivateFd, Shield},
    },
    types::{Context, Error, ErrorKind, INTERRUPT_INTERVAL, Result, check_interrupt},
};

const MAX_IDLE_CONNECTIONS: usize = 16;

pub fn unexpected() -> Error {
    Error::new(ErrorKind::Io, "the daemon's reply does not fit the request")
}

#[derive(Debug)]
pub struct Pool {
    pub socket: PathBuf,
    /// What to start if nothing listens.
    daemon_program: Option<PathBuf>,
    #[allow(clippy::vec_box, reason = "a lease moves its connection twice in each call")]
    idle: Mutex<Vec<Box<Connection>>>,
    pub standing: Mutex<Standing>,
    pub threads: AtomicUsize,
}

impl Pool {
    pub fn new(socket: PathBuf, daemon_program: Option<PathBuf>) -> Arc<Self> {
        let threads = thread::available_parallelism().map_or(1, usize::from).into();
        let (idle, standing) = Default::default();
        Arc::new(Self { socket, daemon_program, idle, standing, threads })
    }

    pub fn lease(self: &Arc<Self>) -> Result<Lease> {
        self.lease_if(true)
    }

    /// Starts the daemon only if it `may_start`.
    pub fn lease_if(self: &Arc<Self>, may_start: bool) -> Result<Lease> {
        let connection = loop {
            match self.with_idle(Vec::pop) {
                Some(inherited) if inherited.socket.get().is_err() => {}
                Some(connection) => break connection,
                None => break self.connect(may_start)?,
            }
        };
        Ok(Lease {
            pool: self.clone(),
            connection: Some(connection),
            may_start,
            is_unused: true,
            holds: false,
        })
    }

    pub fn close_idle(&self) {
        self.with_idle(std::mem::take);
    }

    /// The process of a daemon that is running, if it is in our PID namespace. It takes a new
    /// connection, since the one that made systemd start the daemon gives systemd's id.
    pub fn daemon_pid(&self) -> Option<Pid> {
        crate::shm::process::peer(self.dial().ok()?.get().ok()?).ok()?.1
    }

    fn with_idle<T>(&self, act: impl FnOnce(&mut Vec<Box<Connection>>) -> T) -> T {
        unforked(&self.idle, act)
    }

    fn connect(&self, may_start: bool) -> Result<Box<Connection>> {
        let socket = match (self.dial(), &self.daemon_program) {
            (Err(_), Some(program)) if may_start => {
                launch::start_shared(program, &self.socket, || self.dial().is_ok())?;
                self.dial()
            }
            (dialled, _) => dialled,
        };
        let socket = socket.map_err(|cause| {
            let remedy = match cause.kind() {
                io::ErrorKind::PermissionDenied => {
                    "Only the daemon's own user gets in, and the members of its group. A new \
                     member must log in again."
                }
                _ => "Start blockd with that --socket, or check the path.",
            };
            let message =
                format!("cannot reach a daemon at {}: {cause}. {remedy}", self.socket.display());
            Error::new(ErrorKind::Unavailable, message)
        })?;
        let mailbox = Mailbox::create().context(|| "cannot make shared memory for a connection")?;
        Connection::greet(socket, mailbox).map(Box::new).map_err(|fault| self.explain(fault))
    }

    fn dial(&self) -> io::Result<PrivateFd> {
        let shield = Shield::raise();
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let socket = shield.adopt(socket);
        drop(shield);
        let fd = socket.get()?;
        sockopt::set_socket_send_buffer_size(fd, SEND_BUFFER_BYTES)?;
        with_address(&self.socket, |address| {
            rustix::io::retry_on_intr(|| rustix::net::connect(fd, address))
        })?;
        Ok(socket)
    }

    fn explain(&self, fault: io::Error) -> Error {
        fault.downcast().unwrap_or_else(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput => Error::invalid(cause.to_string()),
            _ if cause.raw_os_error() == Some(libc::EMFILE) => {
                Error::new(ErrorKind::Io, format!("{cause}. Close some, or raise `ulimit -n`."))
            }
            _ => Error::new(
                ErrorKind::Unavailable,
                format!(
                    "lost the connection to the daemon at {} ({cause}). A write that was in \
                     flight may or may not have happened.",
                    self.socket.display()
                ),
            ),
        })
    }
}

#[derive(Debug)]
pub struct Connection {
    socket: PrivateFd,
    mailbox: Mailbox,
    inbox: Inbox,
    outbox: Outbox,
    /// Whether the daemon may still send something, which rules out another call.
    is_mid_call: bool,
    pub checkpoint_dir: PathBuf,
}

impl Connection {
    fn greet(socket: PrivateFd, (mailbox, file): (Mailbox, File)) -> io::Result<Self> {
        let (inbox, outbox, checkpoint_dir) = Default::default();
        let mut this = Self { socket, mailbox, inbox, outbox, is_mid_call: false, checkpoint_dir };
        // A daemon that turns us away may close first, and its reason can still be read.
        let _ = Outbox::send(
            this.socket.get()?,
            this.outbox.encode(&Hello::CURRENT, &[])?,
            &[file.as_fd()],
        );
        this.await_socket(Duration::ZERO)?;
        match this.inbox.receive(this.socket.get()?)?.header {
            Reply::Welcome { checkpoint_dir } => {
                this.checkpoint_dir = OsString::from_vec(checkpoint_dir).into()
            }
            Reply::Failed(error) => return Err(error.into()),
            _ => return Err(unexpected().into()),
        }
        Ok(this)
    }

    /// Returns where and when the daemon finds it.
    fn send(&mut self, request: &Request, payload: &[u8]) -> io::Result<Answer> {
        let (socket, frame) = (self.socket.get()?, self.outbox.encode(request, payload)?);
        self.is_mid_call = true;
        let has_reply = !matches!(request, Request::Write);
        let posted = self.mailbox.post_request(has_reply.then_some(frame));
        if posted != Answer::Here {
            Outbox::send(socket, frame, &[])?;
        }
        self.is_mid_call = has_reply;
        Ok(posted)
    }

    /// Returns once the reply has begun to arrive.
    fn await_reply(&mut self, daemon_is_awake: bool) -> io::Result<()> {
        match self.mailbox.await_reply(if daemon_is_awake { SPIN } else { Duration::ZERO }) {
            Answer::Here => {
                self.inbox.deliver(|buffer, at| self.mailbox.take_reply(buffer, at));
                Ok(())
            }
            Answer::Soon => self.await_socket(SPIN),
            Answer::Later => self.await_socket(Duration::ZERO),
        }
    }

    fn await_socket(&mut self, mut spin: Duration) -> io::Result<()> {
        while !self.inbox.wait(self.socket.get()?, std::mem::take(&mut spin), INTERRUPT_INTERVAL)? {
            check_interrupt()?;
        }
        Ok(())
    }
}

/// A connection that one caller has to itself. It goes back to the pool on drop.
#[derive(Debug)]
pub struct Lease {
    pool: Arc<Pool>,
    connection: Option<Box<Connection>>,
    may_start: bool,
    /// Until the first reply, a new connection would do as well as this one.
    is_unused: bool,
    /// Whether the daemon keeps something for this connection that must be let go of.
    pub holds: bool,
}

impl Lease {
    pub fn call(&mut self, request: &Request, payload: &[u8]) -> Result<Frame<'_, Reply>> {
        self.begin(request, payload)?;
        let Connection { socket, inbox, is_mid_call, .. } =
            &mut **self.connection.as_mut().expect(PRESENT);
        let frame = socket.get().and_then(|socket| inbox.receive(socket));
        let frame = frame.map_err(|fault| self.pool.explain(fault))?;
        *is_mid_call = false;
        match frame.header {
            Reply::Failed(error) => Err(error),
            _ => Ok(frame),
        }
    }

    /// Appends to the connection's draft on disk.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.send(&Request::Write, bytes).map(drop).map_err(|fault| self.pool.explain(fault))
    }

    /// Sends a request and waits for its reply to begin. A pooled connection may be to a daemon
    /// that has since died, so a request that cannot have had any effect gets one more try.
    fn begin(&mut self, request: &Request, payload: &[u8]) -> Result<()> {
        if self.is_mid_call {
            return Err(self.pool.explain(io::Error::other("an earlier call was cut short")));
        }
        let may_retry = std::mem::take(&mut self.is_unused);
        let sent = self.send(request, payload);
        let (was_sent, was_posted) = (sent.is_ok(), matches!(sent, Ok(Answer::Here)));
        let Err(fault) = sent.and_then(|posted| self.await_reply(posted != Answer::Later)) else {
            return Ok(());
        };
        let was_seen = was_sent && !(was_posted && self.mailbox.is_request_untaken());
        let error = self.pool.explain(fault);
        if !may_retry
            || error.kind() != ErrorKind::Unavailable
            || (was_seen && !request.is_repeatable())
        {
            return Err(error);
        }
        self.connection = Some(self.pool.connect(self.may_start)?);
        self.begin(request, payload)
    }
}

const PRESENT: &str = "only `drop` takes the connection";

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect(PRESENT)
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect(PRESENT)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.is_unused = false;
        let is_clean = !self.is_mid_call
            && !thread::panicking()
            && (!self.holds || self.call(&Request::Reset, &[]).is_ok());
        // Any that is not kept is closed here, outside the shield.
        let mut connection = self.connection.take();
        self.pool.with_idle(|idle| {
            if is_clean && idle.len() < MAX_IDLE_CONNECTIONS {
                idle.extend(connection.take());
            }
        });
    }
}
