//! Finds the damage in RocksDB's logs and manifests that RocksDB does not report.
//!
//! It takes a record whose length runs past the file for a torn end, and silently drops the rest.
//! At a record of some types that it was not set up to write, it loops for ever.

use std::{
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use crate::types::{Error, Result};

const BLOCK_BYTES: usize = 32 << 10;

/// A masked CRC-32C of the type and the body, the body's length, and the type.
const HEADER_BYTES: usize = 7;
const LAST_TYPE: u8 = 4;
const CRC_MASK: u32 = 0xa282_ead8;

/// Checks a database's directory. With `salvage`, what cannot be trusted is cut off.
pub fn check(dir: &Path, salvage: bool) -> Result<()> {
    for file in fs::read_dir(dir).into_iter().flatten() {
        let file = file?;
        let (path, is_manifest) =
            (file.path(), file.file_name().as_bytes().starts_with(b"MANIFEST-"));
        if (is_manifest || path.extension() == Some("log".as_ref()))
            && let Some(offset) = first_misread(&fs::read(&path)?)
        {
            if !salvage {
                return Err(Error::corrupt(format!("{} has a bad record", path.display())));
            }
            // With an empty manifest, the table files are listed anew.
            let kept = if is_manifest { 0 } else { offset as u64 };
            File::options().write(true).open(&path)?.set_len(kept)?;
        }
    }
    Ok(())
}

fn first_misread(bytes: &[u8]) -> Option<usize> {
    bytes.chunks(BLOCK_BYTES).enumerate().find_map(|(number, block)| {
        let mut at = 0;
        while let Some(&[a, b, c, d, low, high, kind]) = block.get(at..)?.first_chunk() {
            let end = at + HEADER_BYTES + usize::from(u16::from_le_bytes([low, high]));
            let crc = u32::from_le_bytes([a, b, c, d]).wrapping_sub(CRC_MASK).rotate_left(15);
            // A record that is really torn matches its checksum at no length.
            let is_whole = || has_prefix_with(crc, &block[at + HEADER_BYTES - 1..]);
            if kind > LAST_TYPE || (end > block.len() && is_whole()) {
                return Some(number * BLOCK_BYTES + at);
            }
            at = end;
        }
        None
    })
}

fn has_prefix_with(crc: u32, bytes: &[u8]) -> bool {
    let mut so_far = 0;
    bytes.iter().any(|&byte| {
        so_far = crc32c::crc32c_append(so_far, &[byte]);
        so_far == crc
    })
}
