//! What every packed value has in common: a body, an index of the body, and a trailer.
//!
//! The trailer checks itself and the index, and the index checks each extent of the body. So no
//! length is believed before a checksum has covered it.

use std::{io::Write, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::ReadAt;
use crate::types::{Error, Result};

/// The version of the format that is written, and the newest that can be read.
pub const VERSION: u8 = 1;

const MAGIC: [u8; 4] = *b"BLKD";
const TRAILER_BYTES: usize = 18;

/// One read of this much of the end finds most indexes, and the whole of a small value.
const TAIL_BYTES: u64 = 64 << 10;

/// What a container holds, which decides the form of its index.
#[derive(Clone, Copy, Debug)]
pub enum Content {
    Bytes = 0,
    Table = 1,
    Manifest = 2,
}

/// The place of a part in its checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub checkpoint: [u8; 16],
    pub part: u64,
}

/// The sizes of a finished value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub rows: u64,
    pub plain_bytes: u64,
    pub stored_bytes: u64,
}

/// A stretch of the body. Extents follow one another with no gaps, so none needs an offset.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub len: u64,
    #[serde(with = "postcard::fixint::le")]
    crc: u32,
}

impl Extent {
    pub fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, crc: crc32fast::hash(bytes) }
    }

    pub fn check(&self, bytes: &[u8]) -> Result<()> {
        if crc32fast::hash(bytes) == self.crc {
            return Ok(());
        }
        Err(Error::corrupt("the bytes do not match their checksum"))
    }
}

/// Writes a container.
pub struct Writer<W> {
    out: W,
    written_bytes: u64,
    failure: Option<Error>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out, written_bytes: 0, failure: None }
    }

    /// Passes `result` on. If it is an error, so is every later write: part of the value is
    /// missing, and it must never get a trailer.
    pub fn guard<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.failure = Some(error.clone()))
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.written_bytes += bytes.len() as u64;
        let written = self.out.write_all(bytes);
        self.guard(written.map_err(Error::from))
    }

    pub fn flush(&mut self) -> Result<()> {
        let flushed = self.out.flush();
        self.guard(flushed.map_err(Error::from))
    }

    /// Ends the container, and returns the writer and the container's size.
    pub fn finish(
        mut self,
        content: Content,
        owner: Option<Owner>,
        index: &impl Serialize,
    ) -> Result<(W, u64)> {
        let mut tail = postcard::to_stdvec(&(owner, index))
            .map_err(|error| Error::invalid(format!("cannot write the index: {error}")))?;
        let index_bytes = tail.len();
        let index_len = u32::try_from(index_bytes).map_err(|_| {
            Error::invalid("the value needs an index of over 4 GiB. Store it in several pieces.")
        })?;
        let index_crc = crc32fast::hash(&tail);
        tail.extend(index_len.to_le_bytes());
        tail.extend(index_crc.to_le_bytes());
        tail.extend([content as u8, VERSION]);
        tail.extend(crc32fast::hash(&tail[index_bytes..]).to_le_bytes());
        tail.extend(MAGIC);
        self.append(&tail)?;
        self.flush()?;
        Ok((self.out, self.written_bytes))
    }
}

/// A container whose trailer and index have passed their checks.
pub struct Container<I> {
    pub source: Arc<dyn ReadAt>,
    pub owner: Option<Owner>,
    pub index: I,
    body_bytes: u64,
}

impl<I: DeserializeOwned> Container<I> {
    pub fn open(mut source: Arc<dyn ReadAt>, content: Content) -> Result<Self> {
        let size = source.size();
        let tail_start = size.saturating_sub(TAIL_BYTES);
        let tail = source.read_at(tail_start, (size - tail_start) as usize)?;
        let (index_len, index_crc) = read_trailer(&tail, content)?;
        let body_bytes = (size - TRAILER_BYTES as u64)
            .checked_sub(index_len as u64)
            .ok_or_else(|| Error::corrupt("the start of the data is missing"))?;
        let index = match body_bytes.checked_sub(tail_start) {
            Some(offset) => tail.read_at(offset, index_len)?,
            None => source.read_at(body_bytes, index_len)?,
        };
        if crc32fast::hash(&index) != index_crc {
            return Err(Error::corrupt("the index does not match its checksum"));
        }
        let Ok(((owner, index), [])) = postcard::take_from_bytes(&index) else {
            return Err(Error::corrupt("the index is malformed"));
        };
        if tail_start == 0 {
            source = Arc::new(tail);
        }
        Ok(Self { source, owner, index, body_bytes })
    }

    /// Where each stretch of the body starts, given their lengths, and last where the body ends.
    /// They must fill it exactly, or some bytes would be under no checksum.
    pub fn offsets(&self, lengths: impl Iterator<Item = u64>) -> Result<Vec<u64>> {
        let mut offsets = vec![0];
        let mut end = 0u64;
        for len in lengths {
            end = end.saturating_add(len);
            offsets.push(end);
        }
        if end != self.body_bytes {
            let found = self.body_bytes;
            return Err(Error::corrupt(format!(
                "the index lists {end} bytes, but there are {found}"
            )));
        }
        Ok(offsets)
    }
}

/// The length and the checksum of the index.
fn read_trailer(tail: &[u8], content: Content) -> Result<(usize, u32)> {
    let trailer = tail.last_chunk::<TRAILER_BYTES>().filter(|trailer| trailer.ends_with(&MAGIC));
    let Some(trailer) = trailer else {
        return Err(Error::corrupt("the trailer is missing: the data is cut short or overwritten"));
    };
    let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| trailer[at + byte]));
    if crc32fast::hash(&trailer[..10]) != word(10) {
        return Err(Error::corrupt("the trailer does not match its checksum"));
    }
    let (found, version) = (trailer[8], trailer[9]);
    if version > VERSION {
        return Err(Error::invalid(format!(
            "it is in format version {version}, and this blockd reads up to version {VERSION}. \
             Upgrade blockd."
        )));
    }
    if version == 0 || found != content as u8 {
        return Err(Error::corrupt(format!(
            "expected {content:?}, but the trailer gives content {found} of version {version}"
        )));
    }
    Ok((word(0) as usize, word(4)))
}
