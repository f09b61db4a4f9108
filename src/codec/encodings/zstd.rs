//! Each of Arrow's buffers as one Zstandard frame.

use std::cell::RefCell;

use arrow_buffer::Buffer;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::{Input, Output, Shape};
use crate::types::{Error, ErrorKind, Result};

const LEVEL: i32 = 1;

/// A smaller leaf cannot win back a frame's header.
const MIN_LEAF_BYTES: usize = 64;

/// No frame does better: a block of 4 bytes holds a run of at most 128 KiB.
const MAX_RATIO: u64 = 32 << 10;

thread_local! {
    // Making a context takes longer than a small leaf does.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn encode(_: Shape, buffers: &[Buffer], out: &mut Output) -> Result<bool> {
    let plain_bytes: usize = buffers.iter().map(Buffer::len).sum();
    if plain_bytes < MIN_LEAF_BYTES {
        return Ok(false);
    }
    let start = out.bytes.len();
    out.number(buffers.len());
    for buffer in buffers {
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(buffer.len()));
        COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&mut frame, buffer, LEVEL)).map_err(
            |code| Error::new(ErrorKind::Io, format!("zstd: {}", zstd_safe::get_error_name(code))),
        )?;
        out.blob(&frame);
    }
    // A smaller saving is not worth decompressing at every read.
    Ok(out.bytes.len() - start <= plain_bytes - plain_bytes / 16)
}

pub fn decode(_: Shape, input: &mut Input) -> Result<Vec<Buffer>> {
    (0..input.number()?).map(|_| decompress(input.blob()?)).collect()
}

fn decompress(frame: &[u8]) -> Result<Buffer> {
    let len = match zstd_safe::get_frame_content_size(frame) {
        Ok(Some(len)) if len / MAX_RATIO <= frame.len() as u64 => len as usize,
        _ => return Err(Error::corrupt("a zstd frame does not give a possible size")),
    };
    let mut plain = Vec::<u8>::new();
    plain.try_reserve_exact(len).map_err(|error| {
        Error::new(ErrorKind::Io, format!("cannot allocate {len} bytes to decode into: {error}"))
    })?;
    DECOMPRESSOR
        .with_borrow_mut(|zstd| zstd.decompress(&mut plain, frame))
        .map_err(|code| Error::corrupt(format!("zstd: {}", zstd_safe::get_error_name(code))))?;
    Ok(Buffer::from_vec(plain))
}
