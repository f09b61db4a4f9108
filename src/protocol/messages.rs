//! The headers of frames. The order of variants and fields is part of the protocol.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{COMPUTED_PREFIX, DatasetRequest, Inquiry, Miss, Report, Token, batch::bounded};
use crate::{
    shm::Extent,
    types::{
        Cluster, DatasetInfo, Error, Info, Kind, Level, Location, Meta, Result, Stats, Tier,
        limits::MAX_NAME_BYTES,
    },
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
        #[serde(borrow, deserialize_with = "bounded")]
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
        #[serde(deserialize_with = "bounded")]
        items: Vec<Item<'a>>,
        commit: bool,
    },
    /// Starts a draft, in place of any other. The name, level and cost decide what it may evict.
    Reserve {
        name: &'a str,
        level: Level,
        tier: Tier,
        bytes: u64,
        /// How long it took to compute, if it may be dropped.
        cost_ns: Option<u64>,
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
        #[serde(deserialize_with = "bounded")]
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
    /// Makes this process a holder, for as long as it keeps the file that comes with the reply.
    Join {
        holder: u64,
    },
    /// Fails unless the holder is known.
    Joined {
        holder: u64,
    },
    /// Gets a computed block or, given a token, the right to compute it. It waits up to `wait_ms`
    /// for someone else who has that right.
    Look {
        name: &'a str,
        token: Option<Token>,
        wait_ms: u32,
    },
    /// Gives up the right to compute.
    Unclaim {
        name: &'a str,
        token: Token,
    },
    Datasets(DatasetRequest),
    Peers,
    ForgetPeer {
        address: &'a str,
    },
    Inquire(Inquiry),
    /// Where some of a dataset's partitions are, from `first` on.
    Locate {
        id: Uuid,
        first: u32,
    },
    /// As `List`, with nothing but the names.
    Names {
        prefix: &'a str,
        after: Option<&'a str>,
    },
}

impl Request<'_> {
    /// Whether doing it twice is the same as doing it once.
    pub fn is_repeatable(&self) -> bool {
        use Request::*;
        matches!(self, Get { .. } | Check { .. } | Reserve { .. } | Info { .. } | List { .. })
            || matches!(
                self,
                Stats
                    | Locate { .. }
                    | Peers
                    | Joined { .. }
                    | Look { .. }
                    | Unclaim { .. }
                    | Datasets(_)
            )
            || matches!(self, Inquire(_) | Names { .. })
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
    /// What a `Look` found missing. Ignored if the terms that it gave no longer hold.
    Computed(Computed),
}

impl Mode {
    /// How long it took to compute, if it may be dropped.
    pub fn drop_cost_ns(self) -> Option<u64> {
        let Self::Computed(Computed { cost_ns, is_droppable: true, .. }) = self else {
            return None;
        };
        Some(cost_ns)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Computed {
    /// The right to compute it, which ends once it is stored.
    pub token: Token,
    pub revision: u64,
    pub cost_ns: u64,
    pub is_droppable: bool,
    /// Of a shuffle output.
    pub digest: u64,
    /// Of a cached result. A partition has its dataset's.
    pub ttl_ms: Option<u64>,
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
        /// Where automatic checkpoints go. Its parent is the daemon's `--checkpoint-dir`.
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
    Missing(Box<Miss>),
    /// With the `meta` of one that was opened.
    Datasets(Vec<DatasetInfo>, Option<String>),
    Peers(Cluster),
    Report(Box<Report>),
    Locations(Vec<Option<Location>>),
    Names(Vec<String>),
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
    /// It is the name of a dataset, whose partitions it reads.
    Dataset(Uuid),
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

/// Also refuses the names that computed blocks have.
pub fn check_user_name(name: &str) -> Result<()> {
    if name.starts_with(COMPUTED_PREFIX) {
        return Err(Error::invalid(format!("{name:?} starts with NUL, which no name can")));
    }
    check_name(name)
}
