//! What daemons say to each other. `format-spec/peers.md` describes the bytes.

use std::{
    io::{self, Read, Write},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::batch::bounded;
use crate::types::{CheckpointInfo, Error, Level, Meta, Tiers};

pub const VERSION: u32 = 1;

/// Room for the heads of the largest batch.
const MAX_MESSAGE_BYTES: u32 = 160 << 20;

/// The most datasets that one request asks after.
pub const MAX_DATASETS_ASKED: usize = 1000;

/// How long the head of a deleted or expired value is kept, for the writes that are in flight.
pub const DELETE_KEPT: Duration = Duration::from_secs(30);

/// The first message each way.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    pub version: u32,
    /// Every daemon's address, in order.
    #[serde(deserialize_with = "bounded")]
    pub members: Vec<String>,
    /// Which of them is speaking.
    pub sender: u32,
    #[serde(deserialize_with = "bounded")]
    pub view: View,
}

/// For each member, how often it has been forgotten or has come back. Odd means forgotten.
pub type View = Vec<u32>;

/// A request or an answer as it is received, with its sender's view.
#[derive(Deserialize)]
pub struct Message<T>(#[serde(deserialize_with = "bounded")] pub View, pub T);

/// Orders the writes to a name. A change of level keeps the version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub version: u64,
    pub moves: u32,
}

impl Stamp {
    /// The moves of the head that ends a version, which now has one copy or has been replaced by
    /// such a value.
    pub const LAST_MOVE: u32 = u32::MAX;

    /// The moves of a value that has just gained copies, under a new version.
    pub const GAINED_COPIES: u32 = 1 << 31;

    /// When the version was made, by its writer's clock.
    pub fn time(version: u64) -> Duration {
        Duration::from_micros(version >> 8)
    }
}

/// What one daemon knows of a name, apart from its bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub meta: Meta,
    /// There is none unless the name is shared by the whole cluster.
    pub moves: Option<u32>,
    pub created_ms: u64,
    pub expires_ms: Option<u64>,
    pub has_copy: bool,
    pub subject: Subject,
}

impl Head {
    pub fn stamp(&self) -> Option<Stamp> {
        self.moves.map(|moves| Stamp { version: self.meta.version, moves })
    }

    /// The dataset that it names, or is a partition of.
    pub fn lent(&self) -> Option<&Lent> {
        match &self.subject {
            Subject::Dataset(lent) | Subject::Partition { of: lent, .. } => Some(lent),
            Subject::Value | Subject::Deleted => None,
        }
    }

    /// Whether both stand for the same bytes.
    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.subject, &other.subject) {
            (Subject::Partition { of, .. }, Subject::Partition { of: other, .. }) => {
                of.redone == other.redone
            }
            _ => (self.meta.version, self.moves) == (other.meta.version, other.moves),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Value,
    Deleted,
    Dataset(Box<Lent>),
    Partition { of: Box<Lent>, cost_ns: u64 },
}

/// As much of a dataset as another daemon needs, to hold or to read its partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lent {
    pub id: Uuid,
    pub origin: Origin,
    pub label: String,
    pub partitions: u32,
    pub level: Level,
    pub redone: u64,
    pub unpersisted: u64,
    pub is_spread: bool,
    /// Its partitions must not be dropped.
    pub is_kept: bool,
    /// Only one at a path of the user's, which other machines may be able to read.
    pub checkpoint: Option<CheckpointInfo>,
    pub meta: Option<String>,
}

impl Lent {
    /// The length of those of its texts that may be long.
    pub fn text_bytes(&self) -> usize {
        let path = self.checkpoint.as_ref().map_or(0, |found| found.path.as_os_str().len());
        path + self.meta.as_ref().map_or(0, String::len)
    }
}

/// The daemon that has a dataset's lineage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub address: String,
    /// Changes when its directory is wiped.
    pub store: Uuid,
}

/// Each goes with the sender's view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    Heads(#[serde(deserialize_with = "bounded")] Vec<String>),
    /// A page of the replicated names and partitions. The first has no position.
    Names {
        position: Option<u64>,
    },
    /// The bytes that go with this head.
    Fetch {
        name: String,
        head: Head,
    },
    /// A body follows, which the connection keeps for an `Install`.
    Stage {
        name: String,
        head: Head,
        body: Body,
    },
    /// In one step, with the bodies that were staged. A write `is_new` unless it is being passed on.
    Install {
        #[serde(deserialize_with = "bounded")]
        heads: Vec<(String, Head)>,
        is_new: bool,
    },
    /// Which of these datasets, whose origin the daemon is, it still needs.
    Datasets(#[serde(deserialize_with = "bounded")] Vec<Uuid>),
    /// Asks the daemon to catch up and restore copies, or only to ask after its guests.
    Nudge {
        only_guests: bool,
    },
}

/// Announces `len` bytes, and then their CRC-32.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Body {
    pub len: u64,
    pub packed: bool,
}

/// Each goes with the sender's view.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Failed(Error),
    Done,
    Heads(Ballot),
    Names {
        #[serde(deserialize_with = "bounded")]
        names: Vec<String>,
        next: Option<u64>,
    },
    Body(Body),
    Datasets {
        store: Uuid,
        #[serde(deserialize_with = "bounded")]
        needed: Vec<Option<Lent>>,
    },
}

/// One daemon's heads for some names at one moment, and how much its word counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ballot {
    #[serde(deserialize_with = "bounded")]
    pub heads: Vec<Option<Head>>,
    /// The latest version whose head it has dropped.
    pub horizon: u64,
    /// Its directory has caught up with the present members at some time.
    pub is_trusted: bool,
    /// It has caught up since it started.
    pub is_in_step: bool,
    /// How many bytes each tier could make room for.
    pub room: Tiers<u64>,
}

pub fn send(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let len = u32::try_from(frame.len() - 4).ok().filter(|&len| len <= MAX_MESSAGE_BYTES);
    frame[..4].copy_from_slice(&len.ok_or_else(|| malformed("it is too long"))?.to_le_bytes());
    out.write_all(&frame)?;
    out.flush()
}

pub fn receive<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    input.read_exact(&mut len)?;
    let len @ ..=MAX_MESSAGE_BYTES = u32::from_le_bytes(len) else {
        return Err(malformed("it is too long"));
    };
    // It grows only as bytes arrive, whatever the length claims.
    let mut frame = Vec::new();
    if input.take(len.into()).read_to_end(&mut frame)? < len as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    match postcard::take_from_bytes(&frame) {
        Ok((message, [])) => Ok(message),
        Ok(_) => Err(malformed("it has bytes left over")),
        Err(cause) => Err(malformed(cause)),
    }
}

pub fn malformed(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed message from a peer: {why}"))
}
