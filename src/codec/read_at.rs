//! Where packed bytes come from.

use arrow_buffer::Buffer;

use super::memory::Block;
use crate::types::{Error, Result};

/// Bytes that can be read at any offset.
///
/// A call may be costly, so the decoders make few, large reads. They make them on the thread that
/// called them, never on the pool, unless the source [is local](Self::is_local).
pub trait ReadAt: Send + Sync {
    /// How many bytes there are.
    fn size(&self) -> u64;

    /// Fills all of `out`, starting at `offset`. After an error, `out` holds nothing of use.
    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// Whether any thread may read, at little cost for each call, as from a file. Each chunk of a
    /// table is then read by the thread that decodes it, and is still in that thread's cache.
    fn is_local(&self) -> bool {
        false
    }

    /// The `len` bytes at `offset`.
    fn read_at(&self, offset: u64, len: usize) -> Result<Buffer> {
        check_range(offset, len, self.size())?;
        let mut out = Block::new(len)?;
        self.read_into(offset, &mut out)?;
        Ok(out.into())
    }
}

impl ReadAt for Buffer {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self.read_at(offset, out.len())?);
        Ok(())
    }

    fn read_at(&self, offset: u64, len: usize) -> Result<Buffer> {
        check_range(offset, len, self.size())?;
        Ok(self.slice_with_length(offset as usize, len))
    }
}

pub(super) fn check_range(offset: u64, len: usize, size: u64) -> Result<()> {
    if offset.checked_add(len as u64).is_some_and(|end| end <= size) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "cannot read {len} bytes at offset {offset}: there are only {size}"
    )))
}
