//! Storage levels, shared memory and checkpoints for every process on a Linux machine.
//!
//! A [`Client`] talks to a daemon, and starts the user's own if none runs:
//!
//! ```
//! # let _daemon = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/example_daemon.rs"));
//! use blockd::{Client, Level};
//!
//! let store = Client::connect()?;
//! store.put("weights", &vec![7_u8; 1 << 27], Level::MEMORY_AND_DISK)?;
//!
//! // In any process, with no copy:
//! let weights = store.get("weights")?;
//! assert_eq!(weights[0], 7);
//! # Ok::<(), blockd::Error>(())
//! ```
//!
//! With `default-features = false` this crate is the client, the [`checkpoint`] format and the
//! [`codec`], and does not compile RocksDB.

// Half of the protocol and of the shared-memory code serves only the daemon.
#![cfg_attr(not(feature = "daemon"), allow(dead_code, unused_imports))]

pub mod checkpoint;
mod client;
pub mod codec;
#[cfg(feature = "daemon")]
pub mod daemon;
mod protocol;
mod shm;
#[cfg(feature = "daemon")]
mod store;
pub mod types;

pub use client::{
    Aggregate, Aggregation, CheckpointOptions, Client, Dataset, Draft, Lineage, Partitions,
    PersistOptions, PrivateDaemon, PutOptions, Source, Step, Table, Value, View,
};
pub use client::{FunctionInfo, Note, Slot, Turn, digest};
pub use types::{
    Blocks, BoxError, CheckpointInfo, Cluster, DatasetInfo, Error, ErrorKind, Health, Info, Kind,
    Level, Location, Meta, Peer, Result, Reuse, Stats, Tier, TierStats, Tiers, set_interrupt_check,
};
