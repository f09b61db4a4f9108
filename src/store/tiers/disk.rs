//! RocksDB. A small block is a row beside the catalog, and shares its log. A large block is one
//! ingested SST file of chunks, in a database that is never written to or compacted.

use std::{
    collections::HashMap,
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rocksdb::{BlockBasedOptions, DB, IngestExternalFileOptions, Options, SstFileWriter};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::off_heap::FILE_STEP_BYTES;
use crate::{
    store::{catalog::Catalog, rocks},
    types::{Error, Result},
};

const MAX_ROW_BYTES: u64 = 2 << 20;
const ROW_OVERHEAD_BYTES: u64 = 32;

/// Part of the format.
const CHUNK_BYTES: usize = 256 << 10;

/// Longer than a read of one chunk, or an ingest, that was running when a file was deleted.
const PURGE_DELAY: Duration = Duration::from_secs(2);

static OPTIONS: LazyLock<Options> = LazyLock::new(|| {
    let mut table = BlockBasedOptions::default();
    table.disable_cache();
    let mut options = rocks::options(&table);
    options.set_disable_auto_compactions(true);
    // One damaged file must not keep the others from opening.
    options.set_paranoid_checks(false);
    options.set_advise_random_on_open(false);
    options
});

/// Where a block is on disk.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    Row(u64),
    Chunks(u64),
}

pub struct Disk {
    catalog: Arc<Catalog>,
    chunks: DB,
    incoming: PathBuf,
    /// When a file was last deleted, unless a purge has followed.
    deleted_at: Mutex<Option<Instant>>,
}

impl Disk {
    pub fn open_chunks(dir: &Path) -> Result<DB> {
        Ok(DB::open(&OPTIONS, dir.join("chunks"))?)
    }

    pub fn new(dir: &Path, catalog: Arc<Catalog>, chunks: DB) -> io::Result<Self> {
        let incoming = dir.join("chunks").join("incoming");
        fs::create_dir_all(&incoming)?;
        fs::read_dir(&incoming)?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
        Ok(Self { catalog, chunks, incoming, deleted_at: Mutex::default() })
    }

    pub fn dir(&self) -> &Path {
        self.chunks.path()
    }

    /// The most that a block of `len` bytes can take, and exactly what a row takes.
    pub fn footprint(len: u64) -> u64 {
        match len {
            ..=MAX_ROW_BYTES => len + ROW_OVERHEAD_BYTES,
            _ => len.saturating_add(len / 2048 + 2 * FILE_STEP_BYTES),
        }
    }

    /// What each large block takes, by its id.
    pub fn files(&self) -> Result<HashMap<u64, u64>> {
        let sized = self.chunks.live_files()?.into_iter().filter_map(|file| {
            let id = u64::from_be_bytes(*file.start_key?.first_chunk()?);
            Some((id, (file.size as u64).next_multiple_of(FILE_STEP_BYTES)))
        });
        Ok(sized.collect())
    }

    /// Hands the bytes in `range` to `take`, a checked piece at a time.
    pub fn read(
        &self,
        address: Address,
        range: Range<u64>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut position = range.start;
        while position < range.end {
            let (piece, skip) = match address {
                Address::Row(id) => (self.catalog.row(id)?, position as usize),
                Address::Chunks(id) => {
                    let key = key(id, (position / CHUNK_BYTES as u64) as u32);
                    let chunk = match self.chunks.get_pinned(key) {
                        // RocksDB's C interface gives the cause only as text.
                        Err(error) if error.as_ref().contains("No such file") => None,
                        chunk => chunk?,
                    };
                    (chunk, position as usize % CHUNK_BYTES)
                }
            };
            let rest = piece.as_deref().and_then(|piece| piece.get(skip..)).unwrap_or_default();
            if rest.is_empty() {
                return Err(Error::corrupt("part of it is missing from the disk tier"));
            }
            let len = (range.end - position).min(rest.len() as u64);
            take(&rest[..len as usize])?;
            position += len;
        }
        Ok(())
    }

    pub fn delete(&self, address: Address, footprint: u64) -> Result<()> {
        match address {
            Address::Row(id) => self.catalog.delete_row(id, footprint),
            // Safe only because ids are never reused: this hides nothing that it fails to remove.
            Address::Chunks(id) => {
                *self.deleted_at.lock() = Some(Instant::now());
                Ok(self.chunks.delete_file_in_range(key(id, 0), key(id, !0))?)
            }
        }
    }

    /// RocksDB keeps a file that is deleted while any other is being read, until it next looks for
    /// obsolete files. This makes it look, and returns the time until it should be called again.
    pub fn purge(&self) -> Result<Option<Duration>> {
        let mut deleted_at = self.deleted_at.lock();
        if deleted_at.take_if(|at| at.elapsed() >= PURGE_DELAY).is_none() {
            return Ok(deleted_at.map(|at| PURGE_DELAY.saturating_sub(at.elapsed())));
        }
        drop(deleted_at);
        self.chunks.disable_file_deletions()?;
        self.chunks.enable_file_deletions()?;
        Ok(None)
    }
}

fn key(id: u64, chunk: u32) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&id.to_be_bytes());
    key[8..].copy_from_slice(&chunk.to_be_bytes());
    key
}

/// A block on its way to disk. Dropping it leaves nothing behind.
pub struct Writer {
    id: u64,
    len: u64,
    /// Everything, while it may yet be a row; after that, the start of the next chunk.
    pending: Vec<u8>,
    file: Option<ChunkFile>,
}

struct ChunkFile {
    writer: SstFileWriter<'static>,
    path: TempPath,
    chunks: u32,
}

impl Writer {
    pub fn new(id: u64) -> Self {
        Self { id, len: 0, pending: Vec::new(), file: None }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn write(&mut self, disk: &Disk, mut bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        if self.len <= MAX_ROW_BYTES {
            self.pending.extend_from_slice(bytes);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(ChunkFile::create(disk, self.id)?),
        };
        if !self.pending.is_empty() {
            let gap = self.pending.len().next_multiple_of(CHUNK_BYTES) - self.pending.len();
            let (filler, rest) = bytes.split_at(gap.min(bytes.len()));
            self.pending.extend_from_slice(filler);
            bytes = rest;
            let written = file.put_whole_chunks(self.id, &self.pending)?;
            self.pending.drain(..written);
            self.pending.shrink_to(CHUNK_BYTES);
        }
        let written = file.put_whole_chunks(self.id, bytes)?;
        self.pending.extend_from_slice(&bytes[written..]);
        Ok(())
    }

    /// Returns where the block is and what it takes. It is durable once the catalog is next synced.
    pub fn finish(self, disk: &Disk) -> Result<(Address, u64)> {
        let Some(mut file) = self.file else {
            disk.catalog.put_row(self.id, self.pending)?;
            return Ok((Address::Row(self.id), Disk::footprint(self.len)));
        };
        if !self.pending.is_empty() {
            file.writer.put(key(self.id, file.chunks), &self.pending)?;
        }
        file.writer.finish()?;
        let footprint = fs::metadata(&file.path)?.len().next_multiple_of(FILE_STEP_BYTES);
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        options.set_snapshot_consistency(false);
        disk.chunks.ingest_external_file_opts(&options, vec![&file.path])?;
        Ok((Address::Chunks(self.id), footprint))
    }
}

impl ChunkFile {
    fn create(disk: &Disk, id: u64) -> Result<Self> {
        let path = TempPath::try_from_path(disk.incoming.join(format!("{id:016x}.sst")))?;
        let writer = SstFileWriter::create(&OPTIONS);
        writer.open(&path)?;
        Ok(Self { writer, path, chunks: 0 })
    }

    /// Returns how many of the bytes that was.
    fn put_whole_chunks(&mut self, id: u64, bytes: &[u8]) -> Result<usize> {
        for chunk in bytes.chunks_exact(CHUNK_BYTES) {
            self.writer.put(key(id, self.chunks), chunk)?;
            self.chunks += 1;
        }
        Ok(bytes.len() / CHUNK_BYTES * CHUNK_BYTES)
    }
}
