//! LZ4, where it pays. `lz4_flex` is the quicker encoder, and the C library the quicker decoder.

use lz4_flex::block;

use super::FRAME_BYTES;
use crate::types::{Error, Result};

const SAMPLE_BYTES: usize = 4 << 10;
const MIN_SAMPLES: usize = 3;
const MAX_SAMPLES: usize = 16;

/// A cheap guess, from at most 64 KiB of samples, whether [`BytesEncoder`](super::BytesEncoder)
/// would save at least a tenth of `bytes`.
pub fn compresses(bytes: &[u8]) -> bool {
    let mut scratch = [0; block::get_maximum_output_size(SAMPLE_BYTES)];
    let count = (bytes.len() / FRAME_BYTES).clamp(MIN_SAMPLES, MAX_SAMPLES);
    let (mut plain_bytes, mut stored_bytes) = (0, 0);
    for stretch in bytes.chunks(bytes.len().div_ceil(count).max(SAMPLE_BYTES)) {
        // From the middle, because a header at the start says little about the rest.
        let len = stretch.len().min(SAMPLE_BYTES);
        let sample = &stretch[(stretch.len() - len) / 2..][..len];
        plain_bytes += len;
        stored_bytes += block::compress_into(sample, &mut scratch).unwrap_or(len);
    }
    pays(plain_bytes, stored_bytes)
}

fn pays(plain_bytes: usize, stored_bytes: usize) -> bool {
    stored_bytes < plain_bytes - plain_bytes / 10
}

/// The frame as an LZ4 block, unless it is better left raw.
pub fn compress(frame: &[u8]) -> Option<Vec<u8>> {
    if frame.len() > MIN_SAMPLES * SAMPLE_BYTES && !compresses(frame) {
        return None;
    }
    Some(block::compress(frame)).filter(|block| pays(frame.len(), block.len()))
}

/// Fills `out` exactly.
pub fn decompress(stored: &[u8], out: &mut [u8]) -> Result<()> {
    match lz4::block::decompress_to_buffer(stored, Some(out.len() as i32), out) {
        Ok(len) if len == out.len() => Ok(()),
        Ok(len) => Err(Error::corrupt(format!("it holds {len} bytes, not {}", out.len()))),
        Err(_) => Err(Error::corrupt("it is not an LZ4 block of its size")),
    }
}
