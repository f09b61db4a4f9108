//! The headers of frames. The order of variants and fields is part of the protocol.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use crate::{
    shm::Extent,
    types::{Error, Info, Kind, Level, Meta, Result, Stats, Tier, limits::MAX_NAME_BYTES},
};

/// The first frame of a connection, alike in every version. The mailbox comes with it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub magic: [u8; 6],
    pub version: u32,
}

impl Hello {
    pub const CURRENT: Self = Self { magic: *b"blockd", version: 1 };
}

/// What a client asks. Each gets one reply, except as noted.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Takes a snapshot of the names, waiting up to `wait_ms` for the first to exist.
    Get {
        #[serde(borrow)]
        names: Vec<&'a str>,
        wait_ms: u32,
    },
    /// More of the snapshot.
    Next,
    /// Checks the disk copy of a version, if it is still current, and drops it if it is damaged.
    Check {
        name: &'a str,
        version: u64,
    },
    /// Stages values. With `commit`, publishes all that are staged.
    Put {
        items: Vec<Item<'a>>,
        commit: bool,
    },
    /// Starts a draft, in place of any other. The name and level are for error messages.
    Reserve {
        name: &'a str,
        level: Level,
        tier: Tier,
        bytes: u64,
    },
    /// Makes the draft longer.
    Extend {
        bytes: u64,
    },
    /// Grants all of a draft in memory or off-heap, so that it can be copied to disk.
    Review,
    /// Appends the payload to a draft on disk. It has no reply: a failure answers the next
    /// `Extend` or `Put`.
    Write,
    /// Lets go of the draft, the staged values and the snapshot.
    Reset,
    Delete {
        names: Vec<&'a str>,
    },
    /// Changes a value's level, if its copies suit the new one.
    Relevel {
        name: &'a str,
        level: Level,
    },
    Info {
        name: &'a str,
    },
    /// A page of the names with a prefix, in order.
    List {
        prefix: &'a str,
        after: Option<&'a str>,
    },
    Stats,
    Flush,
    Stop,
}

impl Request<'_> {
    /// Whether doing it twice is the same as doing it once.
    pub fn is_repeatable(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Get { .. } | Check { .. } | Reserve { .. } | Info { .. } | List { .. } | Stats
        )
    }
}

/// One value of a `Put`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Item<'a> {
    pub name: &'a str,
    pub mode: Mode,
    pub level: Level,
    pub kind: Kind,
    /// Bytes before compression.
    pub size: u64,
    pub rows: u64,
    pub packed: bool,
    /// Bytes as stored.
    pub len: u64,
    pub body: Body,
}

/// What a stored value is to the name that it is put under.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Mode {
    /// A new version. A `restored` one came from a file, so its author is unknown.
    New { ttl_ms: Option<u64>, restored: bool },
    /// The only copy of this version from now on. Ignored if the version is no longer current.
    Move { version: u64 },
    /// A copy of this version in its home tier, beside the one on disk. Ignored likewise.
    Promote { version: u64 },
}

/// Where the bytes of an [`Item`] are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Body {
    /// Next in the payload.
    Inline,
    /// In the connection's draft. Only an off-heap draft needs the CRC-32.
    Draft { crc: u32 },
}

/// What the daemon answers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// First in every version, so that a refused handshake can be read.
    Failed(Error),
    /// The answer to [`Hello`].
    Welcome {
        checkpoint_dir: Vec<u8>,
    },
    Done,
    /// The next values of the snapshot. Only the last can be anything but inline.
    Values(Vec<Result<Found>>),
    /// Where to write, in the files that come with it. A draft on disk has no extents.
    Granted(Vec<Extent>),
    /// How many names a `Delete` or a commit changed.
    Changed(u64),
    /// A `Relevel` needs the client to store the value anew.
    NeedsCopy,
    Infos(Vec<Info>),
    Stats(Box<Stats>),
}

/// One value of a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct Found {
    pub meta: Meta,
    pub packed: bool,
    pub len: u64,
    /// Whether the reader should bring it back to its home tier.
    pub promote: bool,
    pub place: Place,
}

/// How a reader gets at the bytes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Place {
    /// They are next in the payload.
    Inline,
    /// It maps the files that come with the reply.
    Mapped(Vec<Extent>),
    /// It reads the file that comes with the reply.
    Chunks(ChunkLayout),
}

/// Where the chunks of a value are in a file: evenly spaced, except for the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChunkLayout {
    pub chunk_bytes: NonZeroU64,
    pub first_offset: u64,
    pub stride_bytes: u64,
    pub last_offset: u64,
}

impl ChunkLayout {
    /// Where a byte of a value of `len` bytes is, and how many bytes are there in one piece.
    pub fn locate(&self, offset: u64, len: u64) -> (u64, u64) {
        let (number, skip) = (offset / self.chunk_bytes, offset % self.chunk_bytes);
        match len.saturating_sub(offset - skip) {
            rest if rest <= self.chunk_bytes.get() => {
                (self.last_offset + skip, rest.saturating_sub(skip))
            }
            _ => (
                self.first_offset + number * self.stride_bytes + skip,
                self.chunk_bytes.get() - skip,
            ),
        }
    }
}

/// Refuses a name that cannot be stored.
pub fn check_name(name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::invalid("a name cannot be empty")),
        1..=MAX_NAME_BYTES => Ok(()),
        len => Err(Error::invalid(format!(
            "a name of {len} bytes is too long: the limit is {MAX_NAME_BYTES}"
        ))),
    }
}
