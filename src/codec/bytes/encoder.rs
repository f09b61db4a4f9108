use std::io::{self, Write};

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
        self.write_frames(&[])?;
        let (out, stored_bytes) = self.writer.finish(Content::Bytes, owner, &self.index)?;
        Ok((out, Summary { rows: 0, plain_bytes: self.index.plain_bytes, stored_bytes }))
    }

    /// Writes the frame that has been begun, and then those of `plain`.
    fn write_frames(&mut self, plain: &[u8]) -> Result<()> {
        let Self { writer, index, partial } = self;
        let bytes = (partial.len() + plain.len()) as u64;
        let frames = partial.chunks(FRAME_BYTES).chain(plain.chunks(FRAME_BYTES)).collect();
        let encode = |_: &mut (), frame| {
            let block = lz4::compress(frame);
            Ok((Extent::of(block.as_deref().unwrap_or(frame)), block))
        };
        let mut frames =
            work::share(frames, bytes, |frame| frame.len() as u64, encode)?.into_iter();
        for plain in [&partial[..], plain] {
            // Raw frames that follow one another go out in one write, straight from the caller's bytes.
            let mut raw_start = 0;
            for (start, (extent, block)) in (0..plain.len()).step_by(FRAME_BYTES).zip(&mut frames) {
                let method = if block.is_some() { Method::Lz4 } else { Method::Raw };
                index.frames.push(Frame { method, extent });
                if let Some(block) = block {
                    writer.append(&plain[raw_start..start])?;
                    writer.append(&block)?;
                    raw_start = plain.len().min(start + FRAME_BYTES);
                }
            }
            writer.append(&plain[raw_start..])?;
        }
        index.plain_bytes += bytes;
        partial.clear();
        Ok(())
    }
}

impl<W: Write> Write for BytesEncoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let gap = if self.partial.is_empty() { 0 } else { FRAME_BYTES - self.partial.len() };
        if self.partial.len() + bytes.len() < FRAME_BYTES {
            self.partial.extend_from_slice(bytes);
            return Ok(bytes.len());
        }
        let (filler, rest) = bytes.split_at(gap);
        self.partial.extend_from_slice(filler);
        let frames = (rest.len() / FRAME_BYTES).min(WAVE_FRAMES - usize::from(gap > 0));
        self.write_frames(&rest[..frames * FRAME_BYTES])?;
        Ok(gap + frames * FRAME_BYTES)
    }

    /// Flushes the full frames. Only the last frame may be short, so the rest waits for `finish`.
    fn flush(&mut self) -> io::Result<()> {
        Ok(self.writer.flush()?)
    }
}
