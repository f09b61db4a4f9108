//! Bytes whose number the reader knows: as they are, or through Zstandard.

use std::{cell::RefCell, io::Cursor};

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, ParamSwitch, ResetDirective};

use super::{Encoding, Input, Output, wire::require};
use crate::types::{Error, ErrorKind, Result};

/// Fewer cannot win back a frame's header.
const MIN_COMPRESSED_BYTES: usize = 48;

/// What the bytes are, which decides how hard to look for repeats.
#[derive(Clone, Copy)]
pub enum Content {
    Text,
    /// Unevenly frequent, but seldom repeating.
    Symbols,
    /// Of interest only if they have long repeats.
    Repeats,
}

/// Among a few symbols short repeats are chance, and cost both time and space. This skips most
/// places, and so leaves Huffman coding and the long repeats.
const SKIMMING: &[CParameter] = &[
    CParameter::CompressionLevel(1),
    CParameter::MinMatch(7),
    CParameter::TargetLength(64),
    CParameter::LiteralCompressionMode(ParamSwitch::Enable),
];
const REPEATS_ONLY: &[CParameter] = SKIMMING.split_last().unwrap().1;
const FAST: &[CParameter] = &[CParameter::CompressionLevel(2)];
const THOROUGH: &[CParameter] = &[CParameter::CompressionLevel(4)];

thread_local! {
    // Making a context takes longer than a small leaf does.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn write(bytes: &[u8], content: Content, out: &mut Output) -> Result<()> {
    let mark = out.mark();
    if bytes.len() >= MIN_COMPRESSED_BYTES {
        let parameters = match content {
            Content::Symbols => SKIMMING,
            Content::Repeats => REPEATS_ONLY,
            Content::Text if out.compact => THOROUGH,
            Content::Text => FAST,
        };
        compress(bytes, parameters, out)?;
        let shrank = out.bytes_since(mark) < bytes.len() - bytes.len() / 6;
        if out.compact && shrank && matches!(content, Content::Symbols) {
            out.improve(mark, |other| compress(bytes, FAST, other).map(|()| true))?;
        }
        // A small saving is not worth decompressing at every read.
        if shrank || out.compact && out.bytes_since(mark) < bytes.len() {
            return Ok(());
        }
        out.rewind(mark);
    }
    out.encoding(Encoding::Plain);
    out.bytes.extend_from_slice(bytes);
    Ok(())
}

/// Writes a frame, which says itself where it ends.
fn compress(bytes: &[u8], parameters: &[CParameter], out: &mut Output) -> Result<()> {
    out.encoding(Encoding::Zstd);
    out.bytes.reserve(zstd_safe::compress_bound(bytes.len()));
    let start = out.bytes.len() as u64;
    let mut frame = Cursor::new(&mut out.bytes);
    frame.set_position(start);
    let compressed = COMPRESSOR.with_borrow_mut(|zstd| {
        zstd.reset(ResetDirective::SessionAndParameters)?;
        parameters.iter().try_for_each(|&parameter| zstd.set_parameter(parameter).map(drop))?;
        zstd.compress2(&mut frame, bytes)
    });
    compressed.map(drop).map_err(|code| failure(ErrorKind::Io, code))
}

/// Fills `out` from what follows the id of `encoding`.
pub fn read(encoding: Encoding, input: &mut Input, out: &mut [u8]) -> Result<()> {
    match encoding {
        Encoding::Plain => input.bytes(out.len()).map(|bytes| out.copy_from_slice(bytes)),
        Encoding::Zstd => {
            let corrupt = |code| failure(ErrorKind::Corrupt, code);
            // The library would also take a skippable frame, or one of a version before the RFC.
            require(input.peek().starts_with(&zstd_safe::MAGICNUMBER.to_le_bytes()))?;
            let len = zstd_safe::find_frame_compressed_size(input.peek()).map_err(corrupt)?;
            let frame = input.bytes(len)?;
            let len = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(out, frame));
            require(len.map_err(corrupt)? == out.len())
        }
        other => Err(other.misplaced()),
    }
}

fn failure(kind: ErrorKind, code: zstd_safe::ErrorCode) -> Error {
    Error::new(kind, format!("zstd: {}", zstd_safe::get_error_name(code)))
}
