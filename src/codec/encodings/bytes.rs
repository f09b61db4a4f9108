//! Bytes whose number the reader knows: as they are, in a Huffman code, or through Zstandard.

use std::{cell::RefCell, io::Cursor};

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, ParamSwitch, ResetDirective};

use super::{Encoding, Input, Output, huffman, wire::require};
use crate::types::{Error, ErrorKind, Result};

/// Fewer cannot win back a frame's header.
const MIN_COMPRESSED_BYTES: usize = 48;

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

/// For bytes that are likely to have repeats.
pub fn write_text(bytes: &[u8], out: &mut Output) -> Result<()> {
    let parameters = if out.compact { THOROUGH } else { FAST };
    if !compress_below(worthwhile(bytes, out), bytes, parameters, out)? {
        write_plain(bytes, out);
    }
    Ok(())
}

/// For bytes that may be unevenly frequent, but seldom repeat.
pub fn write_symbols(bytes: &[u8], out: &mut Output) -> Result<()> {
    let (mark, limit) = (out.mark(), worthwhile(bytes, out));
    let may_pay = limit > 0 && (out.compact || !looks_even(bytes));
    let code = may_pay.then(|| huffman::Code::of(bytes)).flatten();
    let code = code.filter(|code| code.stored_bytes < limit);
    let to_beat = code.as_ref().map_or(limit, |code| code.stored_bytes - code.stored_bytes / 8);
    let repeats = size_without_repeats(bytes, out)? < bytes.len() - bytes.len() / 8;
    if !(repeats && compress_below(to_beat, bytes, SKIMMING, out)?) {
        match &code {
            Some(code) => code.write(bytes, out),
            None => write_plain(bytes, out),
        }
    }
    if out.compact && out.bytes_since(mark) < bytes.len() - bytes.len() / 16 {
        out.improve(mark, |other| compress_below(limit, bytes, FAST, other))?;
    }
    Ok(())
}

/// About how many of `bytes` are not long repeats of earlier ones. Nothing is left in `out`.
pub fn size_without_repeats(bytes: &[u8], out: &mut Output) -> Result<usize> {
    let mark = out.mark();
    let shrank = compress_below(worthwhile(bytes, out), bytes, REPEATS_ONLY, out)?;
    let size = if shrank { out.bytes_since(mark) } else { bytes.len() };
    out.rewind(mark);
    Ok(size)
}

/// The size that `bytes` must fall below. A small saving is not worth decoding at every read.
fn worthwhile(bytes: &[u8], out: &Output) -> usize {
    match bytes.len() {
        ..MIN_COMPRESSED_BYTES => 0,
        len if out.compact => len,
        len => len - len / 6,
    }
}

/// Whether two bytes of a sample are equal so seldom that each has over seven bits of entropy.
fn looks_even(bytes: &[u8]) -> bool {
    const SAMPLED: usize = 256;
    let (mut counts, mut equal_pairs) = ([0; 256], 0);
    for &byte in bytes.iter().step_by((bytes.len() / SAMPLED) | 1).take(SAMPLED) {
        equal_pairs += counts[usize::from(byte)];
        counts[usize::from(byte)] += 1;
    }
    bytes.len() >= SAMPLED && equal_pairs < SAMPLED * SAMPLED / 2 / 128
}

fn write_plain(bytes: &[u8], out: &mut Output) {
    out.encoding(Encoding::Plain);
    out.bytes.extend_from_slice(bytes);
}

/// Writes nothing and returns false unless the frame is shorter than `limit`.
fn compress_below(
    limit: usize,
    bytes: &[u8],
    parameters: &[CParameter],
    out: &mut Output,
) -> Result<bool> {
    let mark = out.mark();
    if limit > 0 {
        compress(bytes, parameters, out)?;
    }
    let is_below = out.bytes_since(mark) < limit;
    if !is_below {
        out.rewind(mark);
    }
    Ok(is_below)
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
        Encoding::Huffman => huffman::read(input, out),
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
