//! Checkpoints: a directory of packed part files, and a manifest that is committed last.
//!
//! They need no daemon. A path is local, or `s3://bucket/prefix`.
//! `format-spec/checkpoint.md` describes the bytes.
//!
//! ```
//! use std::io::Read;
//!
//! use blockd::{Kind, checkpoint::{self, Checkpoint, Options}};
//!
//! let dir = tempfile::tempdir()?;
//! let path = dir.path().join("notes");
//! checkpoint::write_bytes(&path, Kind::Text, "so far, so good".as_bytes(), &Options::default())?;
//!
//! let mut text = String::new();
//! Checkpoint::open(&path)?.reader()?.read_to_string(&mut text)?;
//! assert_eq!(text, "so far, so good");
//! # Ok::<(), blockd::Error>(())
//! ```

mod directory;
mod draft;
#[doc(hidden)]
pub mod fuzz;
mod local;
mod manifest;
mod partitions;
mod read;
mod report;
#[cfg(feature = "s3")]
mod s3;
mod write;

pub(crate) use directory::resolve;
pub use local::commit_file;
pub use partitions::{PartitionWriter, write_part};
pub use read::Checkpoint;
pub use report::{ColumnReport, PartReport, Report};
pub use write::{Options, write_bytes, write_table};

pub use crate::shm::Writeback;
