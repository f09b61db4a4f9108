use std::{
    io::{self, Write},
    mem,
};

use super::{FRAME_BYTES, Frame, Index, Method, WAVE_FRAMES, lz4};
use crate::{
    codec::{
        container::{Content, Extent, Owner, Summary, Writer},
        work,
    },
    types::Result,
};

/// Packs bytes: LZ4 where it pays, raw elsewhere. Large writes are done in parallel.
///
/// The output is of no use until [`finish`](Self::finish) has succeeded.
pub struct BytesEncoder<W: Write> {
    writer: Writer<W>,
    index: Index,
    /// The start of a frame that is not full yet.
    partial: Vec<u8>,
}

impl<W: Write> BytesEncoder<W> {
    /// Writes to `out`.
    pub fn new(out: W) -> Self {
        Self { writer: Writer::new(out), index: Index::default(), partial: Vec::new() }
    }

    /// Ends the value, flushes the writer and returns it.
    pub fn finish(self) -> Result<W> {
        Ok(self.finish_as(None)?.0)
    }

    pub(crate) fn finish_as(mut self, owner: Option<Owner>) -> Result<(W, Summary)> {
        self.write_partial()?;
        let (out, stored_bytes) = self.writer.finish(Content::Bytes, owner, &self.index)?;
        Ok((out, Summary { rows: 0, plain_bytes: self.index.plain_bytes, stored_bytes }))
    }

    fn write_partial(&mut self) -> Result<()> {
        let mut partial = mem::take(&mut self.partial);
        self.write_frames(&partial)?;
        partial.clear();
        self.partial = partial;
        Ok(())
    }

    fn write_frames(&mut self, plain: &[u8]) -> Result<()> {
        let frames = work::map(plain.chunks(FRAME_BYTES).collect(), plain.len() as u64, |frame| {
            let block = lz4::compress(frame);
            Ok((Extent::of(block.as_deref().unwrap_or(frame)), block))
        })?;
        // Raw frames that follow one another go out in one write, straight from the caller's bytes.
        let mut raw_start = 0;
        for (number, (extent, block)) in frames.into_iter().enumerate() {
            let method = if block.is_some() { Method::Lz4 } else { Method::Raw };
            self.index.frames.push(Frame { method, extent });
            if let Some(block) = block {
                self.writer.append(&plain[raw_start..number * FRAME_BYTES])?;
                self.writer.append(&block)?;
                raw_start = plain.len().min((number + 1) * FRAME_BYTES);
            }
        }
        self.index.plain_bytes += plain.len() as u64;
        self.writer.append(&plain[raw_start..])
    }
}

impl<W: Write> Write for BytesEncoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.partial.is_empty() && bytes.len() >= FRAME_BYTES {
            let len = (bytes.len() / FRAME_BYTES).min(WAVE_FRAMES) * FRAME_BYTES;
            self.write_frames(&bytes[..len])?;
            return Ok(len);
        }
        let len = bytes.len().min(FRAME_BYTES - self.partial.len());
        self.partial.extend_from_slice(&bytes[..len]);
        if self.partial.len() == FRAME_BYTES {
            self.write_partial()?;
        }
        Ok(len)
    }

    /// Flushes the full frames. Only the last frame may be short, so the rest waits for `finish`.
    fn flush(&mut self) -> io::Result<()> {
        Ok(self.writer.flush()?)
    }
}
