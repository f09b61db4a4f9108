//! The two forms that a value takes, and the way from one to the other.
//!
//! A *flat* value is ready to use: bytes as they are, or a table as an Arrow IPC stream
//! ([`flat`]). A *packed* value is compressed and checksummed, and is written front to back. The
//! same packed bytes serve as a checkpoint part, a `_SER` block and a disk block;
//! `format-spec/checkpoint.md` describes them.
//!
//! Damage is always [`Corrupt`](crate::ErrorKind::Corrupt). An error from the writer or the source
//! underneath keeps its kind.
//!
//! ```
//! use std::{io::Write, sync::Arc};
//!
//! use arrow_buffer::Buffer;
//! use blockd::codec::{BytesDecoder, BytesEncoder, ReadAt};
//!
//! let mut encoder = BytesEncoder::new(Vec::new());
//! encoder.write_all(&b"tick tock ".repeat(1000))?;
//! let packed = encoder.finish()?;
//! assert!(packed.len() < 200);
//!
//! let decoder = BytesDecoder::open(Arc::new(Buffer::from_vec(packed)))?;
//! assert_eq!(decoder.read_at(9995, 4)?.as_slice(), b"tock");
//! # Ok::<(), blockd::Error>(())
//! ```

mod arrays;
mod bytes;
pub(crate) mod container;
mod encodings;
pub mod flat;
#[doc(hidden)]
pub mod fuzz;
mod join;
mod memory;
pub mod note;
mod packer;
mod read_at;
pub(crate) mod schema;
mod table;
#[cfg(test)]
mod tests;
mod unify;
mod validate;
mod work;

pub(crate) use arrays::measure;
pub use bytes::{BytesDecoder, BytesEncoder, compresses};
pub(crate) use join::join_tiny;
pub use packer::Packer;
pub use read_at::ReadAt;
pub use schema::{MAX_SCHEMA_DEPTH, MAX_SCHEMA_FIELDS, project};
pub(crate) use table::Tuning;
pub use table::{ColumnUsage, TableDecoder, TableEncoder};
pub(crate) use unify::{conform, unify};
pub use validate::validate;
pub(crate) use work::batch_reader;
