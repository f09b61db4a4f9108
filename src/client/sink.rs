//! Where the stored bytes of one value go: into the request if they are few, and else straight
//! into a draft that grows with them.

use std::{
    collections::VecDeque,
    io::{self, IoSlice, Write},
    mem,
    os::fd::BorrowedFd,
};

use arrow_buffer::Buffer;

use super::{
    View,
    connection::{Lease, unexpected},
    view::borrow,
    waves,
};
use crate::{
    protocol::{Body, CHUNK_BYTES, Reply, Request},
    shm::{Extent, FRAME_BYTES, Mapping, copy_pieces, fork::PrivateFd, preallocate},
    types::{
        Error, ErrorKind, Level, Result, Tier, check_interrupt, limits::MAX_INLINE_BYTES, parallel,
    },
};

/// Below this, a mapping's page faults cost more than the kernel's copy.
const MIN_MAPPED_BYTES: u64 = 4 << 20;

/// From this size, a file's checksum takes longer than waking a thread for it.
const MIN_PARALLEL_BYTES: u64 = 512 << 10;

/// A smaller file that is given its blocks ahead loses more in its delete than its write gains.
const MIN_PREALLOCATED_BYTES: u64 = 4 << 20;

/// A stream reserves a quarter of its length ahead, up to this.
const MAX_AHEAD_BYTES: u64 = 256 << 20;

/// How much is written between checks for an interrupt.
const MAX_STEP_BYTES: u64 = 256 << 20;

/// Where a value is to go.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub name: &'a str,
    pub level: Level,
    pub tier: Tier,
    /// Whether it goes to disk when `tier` is full.
    pub may_overflow: bool,
    /// How long it took to compute, if it may be dropped.
    pub cost_ns: Option<u64>,
}

impl Target<'_> {
    pub fn overflows_on(&self, error: &Error) -> bool {
        self.may_overflow && self.tier != Tier::Disk && error.kind() == ErrorKind::StoreFull
    }

    pub fn on_disk(self) -> Self {
        Self { tier: Tier::Disk, ..self }
    }
}

/// What the daemon granted at once.
pub struct Region {
    pub fds: Vec<PrivateFd>,
    pub extents: Vec<Extent>,
    mapping: Option<Mapping>,
    len: u64,
    filled: u64,
}

impl Region {
    /// Sends a request that is answered with a grant.
    pub fn request(lease: &mut Lease, request: &Request) -> Result<Self> {
        let frame = lease.call(request, &[])?;
        let (Reply::Granted(extents), fds) = (frame.header, frame.fds) else {
            return Err(unexpected());
        };
        lease.holds = true;
        Ok(Self {
            len: extents.iter().map(|extent| extent.len).sum(),
            fds,
            extents,
            mapping: None,
            filled: 0,
        })
    }
}

pub struct Sink<'a> {
    lease: &'a mut Lease,
    target: Target<'a>,
    /// Bytes that have gone into the draft, and its room. With no draft, both are zero.
    written: u64,
    capacity: u64,
    /// The regions that are not yet full.
    regions: VecDeque<Region>,
    /// What [`Write`] has been given and has not passed on.
    pending: Vec<u8>,
    crc: crc32fast::Hasher,
}

/// A value's stored bytes, ready to be named in a `Put`.
pub struct Written {
    pub len: u64,
    pub body: Body,
    pub inline: Vec<u8>,
}

impl<'a> Sink<'a> {
    pub fn new(lease: &'a mut Lease, target: Target<'a>) -> Self {
        let (regions, pending, crc) = Default::default();
        Self { lease, target, written: 0, capacity: 0, regions, pending, crc }
    }

    /// Makes sure of room for `bytes` more. With `more` to follow, it takes whole frames, which
    /// keeps the later ones aligned.
    pub fn reserve(&mut self, bytes: u64, more: bool) -> Result<()> {
        let needed = (self.written + bytes).saturating_sub(self.capacity);
        if needed == 0 || (self.capacity == 0 && !more && bytes <= MAX_INLINE_BYTES as u64) {
            return Ok(());
        }
        let ahead =
            needed.max((self.written / 4).min(MAX_AHEAD_BYTES)).next_multiple_of(FRAME_BYTES);
        match more.then(|| self.extend(ahead)) {
            Some(Err(error)) if error.kind() != ErrorKind::StoreFull => Err(error),
            Some(Ok(())) => Ok(()),
            _ => self.extend(needed),
        }
    }

    fn extend(&mut self, bytes: u64) -> Result<()> {
        let Target { name, level, tier, cost_ns, .. } = self.target;
        let request = match self.capacity {
            0 => Request::Reserve { name, level, tier, bytes, cost_ns },
            _ => Request::Extend { bytes },
        };
        let region = Region::request(self.lease, &request)?;
        self.capacity += region.len.max(bytes);
        self.regions.extend((tier != Tier::Disk).then_some(region));
        Ok(())
    }

    /// Appends pieces that [`Self::reserve`] has made room for.
    pub fn append(&mut self, pieces: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut pieces: VecDeque<_> =
            pieces.iter().map(AsRef::as_ref).filter(|piece| !piece.is_empty()).collect();
        if self.capacity == 0 {
            pieces.into_iter().for_each(|piece| self.pending.extend_from_slice(piece));
            return Ok(());
        }
        if self.target.tier == Tier::Disk {
            for mut piece in pieces {
                while !piece.is_empty() {
                    let room = CHUNK_BYTES - self.written as usize % CHUNK_BYTES;
                    let (frame, rest) = piece.split_at(room.min(piece.len()));
                    self.lease.write(frame)?;
                    (self.written, piece) = (self.written + frame.len() as u64, rest);
                }
            }
            return Ok(());
        }
        while !pieces.is_empty() {
            let region = self.regions.front_mut().ok_or_else(unexpected)?;
            let step = take_bytes(&mut pieces, (region.len - region.filled).min(MAX_STEP_BYTES));
            let len = waves::len(&step);
            match self.target.tier {
                Tier::Memory => write_to_memory(region, &step, len)?,
                _ => write_to_file(region, &step, len, &mut self.crc)?,
            }
            region.filled += len;
            self.written += len;
            if region.filled == region.len {
                self.regions.pop_front();
            }
            if len == MAX_STEP_BYTES {
                check_interrupt()?;
            }
        }
        Ok(())
    }

    /// Starts again on disk, and returns what had been appended. That stays valid, since its
    /// mapping pins it, when the daemon drops the old draft for the new one.
    pub fn restart_on_disk(&mut self) -> Result<Option<Buffer>> {
        let mut appended = None;
        if self.written > 0 {
            let Region { fds, extents, .. } = Region::request(self.lease, &Request::Review)?;
            appended = Some(View::of_extents(&fds, &extents, self.written)?.into_buffer());
        }
        self.regions.clear();
        (self.target, self.written, self.capacity) = (self.target.on_disk(), 0, 0);
        Ok(appended)
    }

    /// Reserves and appends, moving to disk as it is if the tier is full.
    fn pass_on(&mut self, bytes: &[u8], more: bool) -> Result<()> {
        match self.reserve(bytes.len() as u64, more) {
            Err(error) if self.target.overflows_on(&error) => {
                if let Some(appended) = self.restart_on_disk()? {
                    self.pass_on(&appended, true)?;
                }
                self.pass_on(bytes, more)
            }
            reserved => reserved.and_then(|()| self.append(&[bytes])),
        }
    }

    fn pass_on_pending(&mut self, more: bool) -> Result<()> {
        let mut pending = mem::take(&mut self.pending);
        self.pass_on(&pending, more)?;
        if self.pending.is_empty() {
            pending.clear();
            self.pending = pending;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        if self.capacity > 0 || self.pending.len() > MAX_INLINE_BYTES {
            self.pass_on_pending(false)?;
        }
        // A size hint may have begun a draft for a stream that turned out empty.
        Ok(match self.written {
            0 => {
                Written { len: self.pending.len() as u64, body: Body::Inline, inline: self.pending }
            }
            _ => Written {
                len: self.written,
                body: Body::Draft { crc: self.crc.finalize() },
                inline: Vec::new(),
            },
        })
    }
}

/// For an encoder, whose output has no known length and is the same in any tier.
impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() + bytes.len() <= FRAME_BYTES as usize {
            self.pending.extend_from_slice(bytes);
        } else {
            check_interrupt()?;
            self.pass_on_pending(true)?;
            self.pass_on(bytes, true)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Takes up to `room` bytes from the front.
fn take_bytes<'a>(pieces: &mut VecDeque<&'a [u8]>, mut room: u64) -> Vec<&'a [u8]> {
    let mut taken = Vec::new();
    while room > 0
        && let Some(piece) = pieces.pop_front()
    {
        let (head, rest) = piece.split_at(piece.len().min(room as usize));
        if !rest.is_empty() {
            pieces.push_front(rest);
        }
        room -= head.len() as u64;
        taken.push(head);
    }
    taken
}

fn write_to_memory(region: &mut Region, pieces: &[&[u8]], len: u64) -> Result<()> {
    let files = borrow(&region.fds)?;
    if let ([file], [extent]) = (&files[..], &region.extents[..])
        && region.len < MIN_MAPPED_BYTES
    {
        return write_all_at(*file, pieces, extent.offset + region.filled);
    }
    let mapping = match &mut region.mapping {
        Some(mapping) => mapping,
        unmapped => unmapped.insert(Mapping::shared(&files, &region.extents)?),
    };
    copy_pieces(&mut mapping[region.filled as usize..][..len as usize], pieces.iter().copied());
    Ok(())
}

/// Not through a mapping, so that a full file system is an error and not a signal.
fn write_to_file(
    region: &Region,
    pieces: &[&[u8]],
    len: u64,
    crc: &mut crc32fast::Hasher,
) -> Result<()> {
    let ([file], [extent]) = (&borrow(&region.fds)?[..], &region.extents[..]) else {
        return Err(unexpected());
    };
    let mut checksum = || pieces.iter().for_each(|piece| crc.update(piece));
    let write = || write_all_at(*file, pieces, extent.offset + region.filled);
    if len < MIN_PARALLEL_BYTES {
        checksum();
        return write();
    }
    parallel::pool().in_place_scope(|scope| {
        scope.spawn(move |_| checksum());
        if len >= MIN_PREALLOCATED_BYTES {
            preallocate(file, extent.offset + region.filled, len);
        }
        write()
    })
}

fn write_all_at(file: BorrowedFd, pieces: &[&[u8]], mut offset: u64) -> Result<()> {
    let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
    let mut unwritten = &mut slices[..];
    while !unwritten.is_empty() {
        let len = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, unwritten, offset))?;
        IoSlice::advance_slices(&mut unwritten, len);
        offset += len as u64;
    }
    Ok(())
}
