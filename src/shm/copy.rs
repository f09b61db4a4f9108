//! Fills large buffers on all cores.

use std::mem;

use rayon::prelude::*;

use super::FRAME_BYTES;
use crate::types::parallel;

/// Below this, waking the pool costs more than it saves.
const MIN_PARALLEL_BYTES: usize = 4 << 20;

/// Copies `pieces` back to back into `out`, which is as long as they are.
pub fn copy_pieces<'a>(mut out: &mut [u8], pieces: impl IntoIterator<Item = &'a [u8]>) {
    let in_parallel = out.len() >= MIN_PARALLEL_BYTES;
    let mut jobs = Vec::new();
    for part in pieces.into_iter().flat_map(|piece| piece.chunks(FRAME_BYTES as usize)) {
        let (target, rest) = mem::take(&mut out).split_at_mut(part.len());
        out = rest;
        if in_parallel { jobs.push((target, part)) } else { target.copy_from_slice(part) }
    }
    if in_parallel {
        let copy = |(target, part): (&mut [u8], &[u8])| target.copy_from_slice(part);
        parallel::pool().install(|| jobs.into_par_iter().for_each(copy));
    }
}

/// Sets every byte of `out` to zero.
pub fn zero(out: &mut [u8]) {
    if out.len() < MIN_PARALLEL_BYTES {
        return out.fill(0);
    }
    let frames = out.par_chunks_mut(FRAME_BYTES as usize);
    parallel::pool().install(|| frames.for_each(|frame| frame.fill(0)));
}
