//! Frames and descriptors over a Unix socket.
//!
//! A frame is the length of its header, the length of its payload, a postcard header, and the
//! payload.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::{self, MaybeUninit},
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    shm::fork::{PrivateFd, Shield},
    types::limits::{MAX_FRAME_BYTES, check_batch_name_bytes},
};

/// Lets a client run well ahead of the daemon while a value goes to disk.
pub const SEND_BUFFER_BYTES: usize = 2 << 20;

const PREFIX_BYTES: usize = 8;
const READ_AHEAD_BYTES: usize = 4 << 10;

/// A buffer larger than this is not kept between frames.
pub const KEPT_BUFFER_BYTES: usize = 512 << 10;

/// Nor is one larger than this, by an end that is between bursts of calls.
pub const RESTING_BUFFER_BYTES: usize = 16 << 10;

/// The kernel's limit for one `sendmsg`.
const FDS_PER_MESSAGE: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(FDS_PER_MESSAGE));

/// Well above the segments that one block can span.
const MAX_FRAME_FDS: usize = 4 * FDS_PER_MESSAGE;

fn malformed(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed frame: {why}"))
}

/// A frame that has arrived.
pub struct Frame<'a, T> {
    pub header: T,
    pub payload: &'a [u8],
    pub fds: Vec<PrivateFd>,
}

/// Encodes and sends frames.
#[derive(Debug, Default)]
pub struct Outbox {
    head: Vec<u8>,
}

impl Outbox {
    /// The frame's two parts: all that precedes the payload, and the payload.
    pub fn encode<'a>(
        &'a mut self,
        header: &impl Serialize,
        payload: &'a [u8],
    ) -> io::Result<[&'a [u8]; 2]> {
        self.head.clear();
        self.head.shrink_to(KEPT_BUFFER_BYTES);
        self.head.extend([0; PREFIX_BYTES]);
        postcard::to_io(header, &mut self.head).map_err(io::Error::other)?;
        let header_len = self.head.len() - PREFIX_BYTES;
        check_batch_name_bytes(header_len + payload.len())?;
        self.head[..4].copy_from_slice(&(header_len as u32).to_le_bytes());
        self.head[4..PREFIX_BYTES].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        Ok([&self.head, payload])
    }

    /// Sends an encoded frame, and `fds` with its first bytes.
    pub fn send(socket: BorrowedFd, frame: [&[u8]; 2], fds: &[BorrowedFd]) -> io::Result<()> {
        let mut slices = frame.map(IoSlice::new);
        let mut unsent = &mut slices[..];
        let mut groups = fds.chunks(FDS_PER_MESSAGE);
        while !unsent.is_empty() {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if let Some(group) = groups.next() {
                control.push(SendAncillaryMessage::ScmRights(group));
            }
            // Each later group needs a byte of its own to travel with.
            let one_byte = [IoSlice::new(&unsent[0][..1])];
            let bytes = if groups.len() > 0 { &one_byte[..] } else { &*unsent };
            let sent = retry_on_intr(|| sendmsg(socket, bytes, &mut control, SendFlags::NOSIGNAL))?;
            IoSlice::advance_slices(&mut unsent, sent);
        }
        Ok(())
    }
}

/// Receives and decodes frames.
#[derive(Debug, Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    /// The bytes of `buffer` that have arrived and are not yet handed out.
    start: usize,
    end: usize,
    /// How far to fill it, so as not to read much of the next frame and then have to move it.
    limit: usize,
    fds: Vec<PrivateFd>,
}

impl Inbox {
    /// Whether the next frame has begun to arrive. Polls for `spin`, and then sleeps for `sleep`.
    pub fn wait(
        &mut self,
        socket: BorrowedFd,
        spin: Duration,
        sleep: Duration,
    ) -> io::Result<bool> {
        if self.start < self.end {
            return Ok(true);
        }
        self.make_room(READ_AHEAD_BYTES);
        let started = Instant::now();
        while started.elapsed() < spin {
            if self.receive_more(socket)? {
                return Ok(true);
            }
        }
        Ok(readable(socket, Some(sleep))? && self.receive_more(socket)?)
    }

    pub fn is_large(&self) -> bool {
        self.buffer.capacity() > RESTING_BUFFER_BYTES
    }

    /// Takes a whole frame from somewhere other than the socket. `copy` puts it in the buffer at
    /// an offset, and returns its length.
    pub fn deliver(&mut self, copy: impl FnOnce(&mut Vec<u8>, usize) -> usize) {
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
        self.end += copy(&mut self.buffer, self.end);
    }

    /// The next frame, however long it takes.
    pub fn receive<'a, T: Deserialize<'a>>(
        &'a mut self,
        socket: BorrowedFd,
    ) -> io::Result<Frame<'a, T>> {
        let (header_len, len) = self.lengths(socket)?;
        self.fill(socket, len, None)?;
        let frame = &self.buffer[self.start..][PREFIX_BYTES..len];
        let (header, payload) = frame.split_at(header_len);
        self.start += len;
        let fds = mem::take(&mut self.fds);
        Ok(Frame { header: decode(header)?, payload, fds })
    }

    /// The lengths of the next frame's header, and of all of it.
    pub fn lengths(&mut self, socket: BorrowedFd) -> io::Result<(usize, usize)> {
        self.fill(socket, PREFIX_BYTES, None)?;
        let (words, _) = self.buffer[self.start..].as_chunks();
        let [header_len, payload_len] = [0, 1].map(|at| u32::from_le_bytes(words[at]) as usize);
        match header_len + payload_len {
            len @ ..=MAX_FRAME_BYTES => Ok((header_len, PREFIX_BYTES + len)),
            len => Err(malformed(format!("it claims {len} bytes; the limit is {MAX_FRAME_BYTES}"))),
        }
    }

    /// Waits until `len` bytes are buffered, unless the sender falls silent for `patience`.
    pub fn fill(
        &mut self,
        socket: BorrowedFd,
        len: usize,
        patience: Option<Duration>,
    ) -> io::Result<()> {
        let mut silent_since = None;
        while self.end - self.start < len {
            if self.start > 0 || self.end >= self.limit {
                // It grows with what has arrived, and not with what a frame claims.
                let earned = (2 * (self.end - self.start)).max(self.buffer.len());
                self.make_room(len.min(earned).max(READ_AHEAD_BYTES));
            }
            if self.receive_more(socket)? {
                silent_since = None;
            } else if patience.is_some_and(|patience| {
                silent_since.get_or_insert_with(Instant::now).elapsed() >= patience
            }) {
                return Err(io::ErrorKind::TimedOut.into());
            } else {
                readable(socket, patience)?;
            }
        }
        Ok(())
    }

    /// Moves what is buffered to the front, with room for `len` bytes in all.
    fn make_room(&mut self, len: usize) {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        self.limit = len.max(self.end);
        if !(self.limit..=KEPT_BUFFER_BYTES).contains(&self.buffer.len()) {
            self.buffer.resize(self.limit, 0);
            self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        }
    }

    /// Never blocks, since it holds off `fork` until the descriptors have an owner.
    fn receive_more(&mut self, socket: BorrowedFd) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut free = [IoSliceMut::new(&mut self.buffer[self.end..self.limit])];
        let shield = Shield::raise();
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = match recvmsg(socket, &mut free, &mut control, flags) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            received => received?,
        };
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds.map(|fd| shield.adopt(fd)));
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        if self.fds.len() > MAX_FRAME_FDS {
            return Err(malformed(format!("it comes with over {MAX_FRAME_FDS} descriptors")));
        }
        self.end += received.bytes;
        if received.bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
    }
}

fn decode<'a, T: Deserialize<'a>>(header: &'a [u8]) -> io::Result<T> {
    match postcard::take_from_bytes(header) {
        Ok((header, [])) => Ok(header),
        Ok(_) => Err(malformed("its header has bytes left over")),
        Err(cause) => Err(malformed(format!("its header cannot be read ({cause})"))),
    }
}

/// A signal ends the wait early.
fn readable(socket: BorrowedFd, timeout: Option<Duration>) -> io::Result<bool> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut [PollFd::from_borrowed_fd(socket, PollFlags::IN)], timeout.as_ref()) {
        Err(Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}
