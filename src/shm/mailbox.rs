//! Shared memory that carries small calls while both ends are awake, with no system
//! call. Either end can fall back to the socket at any time; `format-spec/protocol.md` has the
//! rules.

use std::{
    fs::File,
    hint, io,
    os::fd::BorrowedFd,
    ptr,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::SealFlags;

/// Each half has a state word, a length word and then a frame. A reply may hold any inline value.
const REQUEST_HALF: usize = 0;
const REPLY_HALF: usize = 8 << 10;
const FILE_BYTES: usize = 80 << 10;
const FRAME_OFFSET: usize = 8;

// States of the request half.
const CLOSED: u32 = 0;
const LISTENING: u32 = 1;
const POSTED: u32 = 2;

// States of the reply half.
const WAITING: u32 = 0;
const READY: u32 = 1;
const ON_SOCKET: u32 = 2;
const SLEEPING: u32 = 3;

/// Where the next frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// In the mailbox.
    Here,
    /// On the socket, any moment now.
    Soon,
    /// On the socket, some time.
    Later,
}

/// One connection's mailbox.
#[derive(Debug)]
pub struct Mailbox(MmapRaw);

impl Mailbox {
    /// The longest request. The pages of a longer reply cost nothing until there has been one.
    pub const SHORT_FRAME_BYTES: usize = room_in(REQUEST_HALF);

    /// A new mailbox, and the file to send to the daemon.
    pub fn create() -> io::Result<(Self, File)> {
        let file = super::sealed_memfd("blockd-mailbox", FILE_BYTES as u64)?;
        Ok((Self(MmapRaw::map_raw(&file)?), file))
    }

    /// The mailbox that a client sent.
    pub fn open(file: BorrowedFd) -> io::Result<Self> {
        if !rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            || rustix::fs::fstat(file)?.st_size != FILE_BYTES as i64
        {
            let why = "the mailbox is not a sealed memfd of 80 KiB";
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        Ok(Self(MmapOptions::new().len(FILE_BYTES).map_raw(&file)?))
    }

    /// Client: starts a call. Unless the frame is then here, it must go by the socket.
    pub fn post_request(&self, frame: Option<[&[u8]; 2]>) -> Answer {
        self.word(REPLY_HALF).store(WAITING, Ordering::Relaxed);
        let door = self.word(REQUEST_HALF);
        if door.load(Ordering::Acquire) != LISTENING {
            return Answer::Later;
        }
        let fits = frame.is_some_and(|frame| self.write(REQUEST_HALF, frame));
        match change(door, LISTENING, if fits { POSTED } else { CLOSED }) {
            true if fits => Answer::Here,
            true => Answer::Soon,
            false => Answer::Later,
        }
    }

    /// Client: whether the daemon has yet to take the posted request.
    pub fn is_request_untaken(&self) -> bool {
        self.word(REQUEST_HALF).load(Ordering::Acquire) == POSTED
    }

    /// Client: waits up to `patience` for the reply.
    pub fn await_reply(&self, patience: Duration) -> Answer {
        match watch(self.word(REPLY_HALF), WAITING, SLEEPING, patience) {
            READY => Answer::Here,
            ON_SOCKET => Answer::Soon,
            _ => Answer::Later,
        }
    }

    /// Client: copies the reply into `out` at `offset`, and returns its length.
    pub fn take_reply(&self, out: &mut Vec<u8>, offset: usize) -> usize {
        self.read(REPLY_HALF, out, offset)
    }

    /// Daemon: lets the client post its next request. [`await_request`] must follow the reply.
    ///
    /// [`await_request`]: Self::await_request
    pub fn listen(&self) {
        self.word(REQUEST_HALF).store(LISTENING, Ordering::Release);
    }

    /// Daemon: waits up to `patience` for a request, and stops listening.
    pub fn await_request(&self, patience: Duration) -> Answer {
        let started = Instant::now();
        match watch(self.word(REQUEST_HALF), LISTENING, CLOSED, patience) {
            POSTED => Answer::Here,
            _ if started.elapsed() < patience => Answer::Soon,
            _ => Answer::Later,
        }
    }

    /// Daemon: as [`Self::take_reply`], for the posted request.
    pub fn take_request(&self, out: &mut Vec<u8>, offset: usize) -> usize {
        let len = self.read(REQUEST_HALF, out, offset);
        self.word(REQUEST_HALF).store(CLOSED, Ordering::Release);
        len
    }

    /// Daemon: ends a call. If this returns false, the frame must go by the socket.
    pub fn post_reply(&self, frame: Option<[&[u8]; 2]>) -> bool {
        let is_awaited = self.word(REPLY_HALF).load(Ordering::Relaxed) != SLEEPING;
        let fits = is_awaited && frame.is_some_and(|frame| self.write(REPLY_HALF, frame));
        change(self.word(REPLY_HALF), WAITING, if fits { READY } else { ON_SOCKET }) && fits
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: every offset used is aligned and in the mapping, and both ends use atomics there.
        unsafe { AtomicU32::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }

    fn write(&self, half: usize, [head, payload]: [&[u8]; 2]) -> bool {
        let len = head.len() + payload.len();
        if len > room_in(half) {
            return false;
        }
        // SAFETY: `len` fits in the half, which the peer reads only after the state has changed.
        unsafe {
            let frame = self.0.as_mut_ptr().add(half + FRAME_OFFSET);
            ptr::copy_nonoverlapping(head.as_ptr(), frame, head.len());
            ptr::copy_nonoverlapping(payload.as_ptr(), frame.add(head.len()), payload.len());
        }
        self.word(half + 4).store(len as u32, Ordering::Relaxed);
        true
    }

    fn read(&self, half: usize, out: &mut Vec<u8>, offset: usize) -> usize {
        let len = (self.word(half + 4).load(Ordering::Relaxed) as usize).min(room_in(half));
        out.resize(out.len().max(offset + len), 0);
        // SAFETY: `len` fits in the half and in `out`. The bytes are copied once, before anything
        // looks at them, so a peer that breaks the rules can only garble its own frame.
        unsafe {
            let frame = self.0.as_ptr().add(half + FRAME_OFFSET);
            ptr::copy_nonoverlapping(frame, out.as_mut_ptr().add(offset), len);
        }
        len
    }
}

const fn room_in(half: usize) -> usize {
    (if half == REQUEST_HALF { REPLY_HALF } else { FILE_BYTES }) - half - FRAME_OFFSET
}

fn change(word: &AtomicU32, from: u32, to: u32) -> bool {
    word.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire).is_ok()
}

/// Spins until `word` leaves `waiting`, or sets it to `given_up`. Returns what it then holds.
fn watch(word: &AtomicU32, waiting: u32, given_up: u32, patience: Duration) -> u32 {
    let mut started = None;
    while !patience.is_zero() && started.is_none_or(|at: Instant| at.elapsed() < patience) {
        for _ in 0..32 {
            match word.load(Ordering::Acquire) {
                state if state != waiting => return state,
                _ => hint::spin_loop(),
            }
        }
        started.get_or_insert_with(Instant::now);
    }
    word.compare_exchange(waiting, given_up, Ordering::AcqRel, Ordering::Acquire)
        .map_or_else(|state| state, |_| given_up)
}
