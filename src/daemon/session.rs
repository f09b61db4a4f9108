//! One connection: who may have it, its handshake, and its loop.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    sync::Arc,
};

use rustix::net::sockopt;

use super::{access, calls::Calls, link::Link, server::Server};
use crate::{
    protocol::{Caller, Frame, Hello, Inbox, Outbox, Reply, SEND_BUFFER_BYTES},
    shm::{Mailbox, process},
    types::Error,
};

pub struct Session {
    link: Link,
    inbox: Inbox,
    greeted: bool,
    calls: Calls,
}

/// Tells a client why its connection is about to close.
pub fn refuse(socket: BorrowedFd, why: Error) {
    let mut outbox = Outbox::default();
    let _ =
        outbox.encode(&Reply::Failed(why), &[]).and_then(|frame| Outbox::send(socket, frame, &[]));
}

impl Session {
    pub fn admit(socket: UnixStream, server: Arc<Server>) -> Option<Self> {
        let (uid, pid) = process::peer(socket.as_fd()).ok()?;
        let caller = Caller { uid, pid: pid.map(|pid| pid.as_raw_pid() as u32) };
        if let Err(why) = access::check(socket.as_fd(), uid, server.config.group) {
            tracing::warn!("refused a connection from user {uid}");
            refuse(socket.as_fd(), why);
            return None;
        }
        socket.set_nonblocking(false).ok()?;
        sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER_BYTES).ok()?;
        let calls = Calls::new(server, caller);
        Some(Self { link: Link::new(socket), inbox: Inbox::default(), greeted: false, calls })
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.link.socket()
    }

    /// Returns the session if it falls idle. Dropping it gives back all that its client held.
    pub fn serve_while_active(mut self) -> Option<Self> {
        match self.serve() {
            Ok(()) => return Some(self),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("closing a connection: {error}");
                let why = Error::invalid(format!(
                    "{error}. Use a blockd client of the daemon's release."
                ));
                let _ = self.link.send_on_socket(&Reply::Failed(why));
            }
            Err(_) => {}
        }
        None
    }

    fn serve(&mut self) -> io::Result<()> {
        while self.link.await_request(&mut self.inbox)? {
            if self.greeted {
                let Frame { header, payload, .. } = self.inbox.receive(self.link.socket())?;
                self.calls.answer(header, payload, &mut self.link)?;
            } else {
                self.greet()?;
            }
        }
        Ok(())
    }

    fn greet(&mut self) -> io::Result<()> {
        let refuse = |why: String| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        let Frame::<Hello> { header: hello, fds, .. } = self.inbox.receive(self.link.socket())?;
        if hello.magic != Hello::CURRENT.magic {
            return refuse("malformed frame: it is not a blockd handshake".into());
        }
        let (theirs, ours) = (hello.version, Hello::CURRENT.version);
        if theirs != ours {
            return refuse(format!(
                "the client speaks protocol version {theirs}, and the daemon {ours}"
            ));
        }
        let mailbox = fds.first().map(|fd| Mailbox::open(fd.get()?)).transpose()?;
        let checkpoint_dir =
            self.calls.server.store.checkpoints_dir.as_os_str().as_bytes().to_vec();
        self.link.send_on_socket(&Reply::Welcome { checkpoint_dir })?;
        (self.link.mailbox, self.greeted) = (mailbox, true);
        Ok(())
    }
}
