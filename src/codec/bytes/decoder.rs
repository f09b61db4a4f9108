use std::{ops::Range, sync::Arc};

use super::{FRAME_BYTES, Frame, Index, Method, WAVE_FRAMES, lz4};
use crate::{
    codec::{
        ReadAt,
        container::{Container, Content, Owner, Summary},
        read_at::check_range,
        work,
    },
    types::{Context, Error, Result},
};

/// The bytes that a [`BytesEncoder`](super::BytesEncoder) was given, readable at any offset.
///
/// A read decodes every frame that it touches, so reads of whole multiples of
/// [`FRAME_BYTES`](Self::FRAME_BYTES) waste nothing. Large reads are done in parallel.
pub struct BytesDecoder {
    container: Container<Index>,
    /// Where each frame is stored, and where the last ends.
    offsets: Vec<u64>,
}

/// The share of a read that one frame fills.
struct Piece<'a> {
    frame: usize,
    skip: usize,
    out: &'a mut [u8],
}

impl BytesDecoder {
    /// How much is decoded and checked as one.
    pub const FRAME_BYTES: usize = FRAME_BYTES;

    /// Reads and checks the index.
    pub fn open(source: Arc<dyn ReadAt>) -> Result<Self> {
        let container = Container::<Index>::open(source, Content::Bytes)?;
        let offsets = container.offsets(container.index.frames.iter().map(|f| f.extent.len))?;
        let decoder = Self { container, offsets };
        let frames = &decoder.container.index.frames;
        let fits = |(number, frame): (usize, &Frame)| match frame.method {
            Method::Raw => frame.extent.len == decoder.plain_len(number) as u64,
            Method::Lz4 => frame.extent.len < decoder.plain_len(number) as u64,
        };
        if frames.len() as u64 != decoder.size().div_ceil(FRAME_BYTES as u64)
            || !frames.iter().enumerate().all(fits)
        {
            return Err(Error::corrupt("the frames do not add up to the size of the value"));
        }
        Ok(decoder)
    }

    pub(crate) fn identity(&self) -> (Option<Owner>, Summary) {
        let stored_bytes = self.container.source.size();
        (self.container.owner, Summary { rows: 0, plain_bytes: self.size(), stored_bytes })
    }

    fn plain_len(&self, frame: usize) -> usize {
        (self.size() - (frame * FRAME_BYTES) as u64).min(FRAME_BYTES as u64) as usize
    }

    /// Fills `out`, which starts `skip` bytes into the first of `frames` and ends in the last.
    fn read_wave(&self, frames: Range<usize>, skip: usize, out: &mut [u8]) -> Result<()> {
        let Container { source, index, .. } = &self.container;
        let start = self.offsets[frames.start];
        let stored_len = (self.offsets[frames.end] - start) as usize;
        let all_raw = index.frames[frames.clone()].iter().all(|frame| frame.method == Method::Raw);
        let stored = if all_raw && stored_len == out.len() {
            source.read_into(start, out)?;
            None
        } else {
            Some(source.read_at(start, stored_len)?)
        };

        let bytes = out.len() as u64;
        let (first, rest) = out.split_at_mut(out.len().min(FRAME_BYTES - skip));
        let mut pieces = vec![Piece { frame: frames.start, skip, out: first }];
        let rest = (frames.start + 1..).zip(rest.chunks_mut(FRAME_BYTES));
        pieces.extend(rest.map(|(frame, out)| Piece { frame, skip: 0, out }));
        work::share(
            pieces,
            bytes,
            |piece| piece.out.len() as u64,
            |_: &mut (), piece| {
                let (number, extent) = (piece.frame, index.frames[piece.frame].extent);
                let at = (self.offsets[number] - start) as usize;
                match &stored {
                    Some(stored) => self.decode(&stored[at..][..extent.len as usize], piece),
                    None => extent.check(piece.out),
                }
                .context(|| format!("frame {number}"))
            },
        )?;
        Ok(())
    }

    fn decode(&self, stored: &[u8], Piece { frame, skip, out }: Piece) -> Result<()> {
        let Frame { method, extent } = self.container.index.frames[frame];
        extent.check(stored)?;
        match method {
            Method::Raw => out.copy_from_slice(&stored[skip..][..out.len()]),
            Method::Lz4 if out.len() == self.plain_len(frame) => lz4::decompress(stored, out)?,
            Method::Lz4 => {
                let mut whole = vec![0; self.plain_len(frame)];
                lz4::decompress(stored, &mut whole)?;
                out.copy_from_slice(&whole[skip..][..out.len()]);
            }
        }
        Ok(())
    }
}

impl ReadAt for BytesDecoder {
    fn size(&self) -> u64 {
        self.container.index.plain_bytes
    }

    fn read_into(&self, offset: u64, mut out: &mut [u8]) -> Result<()> {
        check_range(offset, out.len(), self.size())?;
        let mut frame = (offset / FRAME_BYTES as u64) as usize;
        let mut skip = (offset % FRAME_BYTES as u64) as usize;
        while !out.is_empty() {
            let (wave, rest) = out.split_at_mut(out.len().min(WAVE_FRAMES * FRAME_BYTES - skip));
            let end = frame + (skip + wave.len()).div_ceil(FRAME_BYTES);
            self.read_wave(frame..end, skip, wave)?;
            (frame, skip, out) = (end, 0, rest);
        }
        Ok(())
    }
}
