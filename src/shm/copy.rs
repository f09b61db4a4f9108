//! Fills large buffers on all cores.

use std::mem;

use rayon::prelude::*;

use super::FRAME_BYTES;
use crate::types::parallel;

/// Below this, waking the pool costs more than it saves.
const MIN_PARALLEL_BYTES: usize = 4 << 20;

/// From here on, a copy and its source do not stay in a processor's cache.
const MIN_UNCACHEABLE_BYTES: usize = 16 << 20;

/// Copies `pieces` back to back into `out`, which is as long as they are.
pub fn copy_pieces<'a>(mut out: &mut [u8], pieces: impl IntoIterator<Item = &'a [u8]>) {
    let in_parallel = out.len() >= MIN_PARALLEL_BYTES;
    let is_uncacheable = out.len() >= MIN_UNCACHEABLE_BYTES;
    let mut jobs = Vec::new();
    for part in pieces.into_iter().flat_map(|piece| piece.chunks(FRAME_BYTES as usize)) {
        let (target, rest) = mem::take(&mut out).split_at_mut(part.len());
        out = rest;
        if in_parallel { jobs.push((target, part)) } else { target.copy_from_slice(part) }
    }
    if in_parallel {
        let copy = |(target, part): (&mut [u8], &[u8])| match is_uncacheable {
            true => copy_past_cache(target, part),
            false => target.copy_from_slice(part),
        };
        parallel::pool().install(|| jobs.into_par_iter().for_each(copy));
    }
}

/// An ordinary store first reads the line that it overwrites, which halves the speed. `memcpy`
/// avoids that only when one call is larger than the cache.
fn copy_past_cache(target: &mut [u8], source: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the processor has AVX.
        return unsafe { stream_with_avx(target, source) };
    }
    target.copy_from_slice(source);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn stream_with_avx(target: &mut [u8], source: &[u8]) {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    // SAFETY: any bytes are a valid vector.
    let (head, vectors, tail) = unsafe { target.align_to_mut::<__m256i>() };
    let (source_head, rest) = source.split_at(head.len());
    let (source_vectors, source_tail) = rest.split_at(size_of_val(vectors));
    head.copy_from_slice(source_head);
    tail.copy_from_slice(source_tail);
    for (vector, bytes) in vectors.iter_mut().zip(source_vectors.as_chunks::<32>().0) {
        // SAFETY: both are 32 bytes, `vector` is aligned, and the fence precedes any other access.
        unsafe { _mm256_stream_si256(vector, _mm256_loadu_si256(bytes.as_ptr().cast())) };
    }
    _mm_sfence();
}

/// Sets every byte of `out` to zero.
pub fn zero(out: &mut [u8]) {
    if out.len() < MIN_PARALLEL_BYTES {
        return out.fill(0);
    }
    let frames = out.par_chunks_mut(FRAME_BYTES as usize);
    parallel::pool().install(|| frames.for_each(|frame| frame.fill(0)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_length_and_alignment_are_copied_past_the_cache() {
        let mut source = vec![0; MIN_UNCACHEABLE_BYTES + 77];
        fastrand::Rng::with_seed(1).fill(&mut source);
        let (short, long) = source.split_at(10_000);
        let mut out = vec![0; source.len() + 3];
        copy_pieces(&mut out[3..], short.chunks(13).chain(long.chunks(3_000_001)));
        assert!(out[3..] == source);
    }
}
