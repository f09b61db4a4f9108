//! The small disk blocks, which share the catalog's database.

use rocksdb::{ColumnFamily, DB};

use crate::types::{Error, Result};

pub const ROWS: &str = "rows";

pub fn rows(db: &DB) -> &ColumnFamily {
    db.cf_handle(ROWS).expect("it was opened with the database")
}

/// Appends a row to `out`, if it matches the checksum at its end.
pub fn read_row(db: &DB, id: u64, out: &mut Vec<u8>) -> Result<()> {
    let row = db.get_pinned_cf(rows(db), id.to_be_bytes())?;
    match row.as_deref().and_then(<[u8]>::split_last_chunk) {
        Some((bytes, checksum)) if *checksum == row_checksum(id, bytes) => {
            out.extend_from_slice(bytes);
            Ok(())
        }
        _ => Err(Error::corrupt("its row on disk is missing or does not match its checksum")),
    }
}

/// It covers the id too, so that a damaged key cannot pass one row off as another.
pub fn row_checksum(id: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&id.to_be_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}
