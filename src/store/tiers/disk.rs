//! RocksDB. A small block is a row beside the catalog, and shares its log. A large block is one
//! ingested SST file of chunks, in a database that is never written to or compacted. Such a file
//! never changes, so readers are given it, and take the chunks from it on all their cores.

use std::{
    collections::HashMap,
    fs::{self, File},
    io, iter, mem,
    num::NonZeroU64,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rocksdb::{BlockBasedOptions, DB, IngestExternalFileOptions, Options, SstFileWriter};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::{
    off_heap::FILE_STEP_BYTES,
    pins::{Grant, is_pinned},
};
use crate::{
    protocol::{CHUNK_BYTES, ChunkLayout},
    shm::pin,
    store::{
        ballast::Ballast,
        catalog::Catalog,
        log_records,
        rocks::{self, Database},
    },
    types::{Error, ErrorKind, Result},
};

const INCOMING: &str = "chunks/incoming";

const MAX_ROW_BYTES: u64 = 2 << 20;
const ROW_OVERHEAD_BYTES: u64 = 32;

/// Bounds how long other writes to the catalog wait.
const MAX_ROWS_DELETED_AT_ONCE: usize = 256;

/// A chunk's key, and the sequence number that RocksDB adds to it.
const HEAD_KEY_BYTES: u64 = 12 + 8;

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
    chunks: Database,
    incoming: PathBuf,
    /// The name and the footprint of each large block's file, by its id.
    files: Mutex<HashMap<u64, (String, u64)>>,
    /// When a file was last deleted, unless a purge has followed.
    deleted_at: Mutex<Option<Instant>>,
    /// Large blocks that a failing disk kept from being deleted.
    undeleted: Mutex<Vec<u64>>,
    /// The id and the footprint of each row that waits for [`Self::delete_dead_rows`].
    dead_rows: Mutex<Vec<(u64, u64)>>,
}

impl Disk {
    /// With `salvage`, a damaged list of the files is made anew.
    pub fn open_chunks(dir: &Path, ballast: &Arc<Ballast>, salvage: bool) -> Result<Database> {
        let (path, incoming) = (dir.join("chunks"), dir.join(INCOMING));
        fs::create_dir_all(&incoming)?;
        fs::read_dir(&incoming)?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
        log_records::check(&path, salvage)?;
        let families = vec![(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, OPTIONS.clone())];
        Database::open(&path, families.clone(), ballast).or_else(|error| {
            if !salvage || error.kind() != ErrorKind::Corrupt {
                return Err(error);
            }
            DB::repair(&OPTIONS, &path)?;
            let chunks = Database::open(&path, families, ballast)?;
            Self::take_back(&chunks, &path.join("lost")).map(|()| chunks)
        })
    }

    /// A repair sets every ingested file aside, since it names no column family.
    fn take_back(chunks: &Database, aside: &Path) -> Result<()> {
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        for file in fs::read_dir(aside).into_iter().flatten() {
            let file = file?.path();
            // One that is damaged stays aside, and `change` logs why.
            if file.extension() == Some("sst".as_ref())
                && let Err(error) =
                    chunks.change(|db| db.ingest_external_file_opts(&options, vec![&file]))
                && error.kind() == ErrorKind::StoreFull
            {
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn new(dir: &Path, catalog: Arc<Catalog>, chunks: Database) -> Result<Self> {
        let files = Mutex::new(chunks.read(live_files)?.collect());
        let (incoming, (deleted_at, undeleted, dead_rows)) =
            (dir.join(INCOMING), Default::default());
        Ok(Self { catalog, chunks, incoming, files, deleted_at, undeleted, dead_rows })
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
    pub fn footprints(&self) -> HashMap<u64, u64> {
        self.files.lock().iter().map(|(&id, &(_, footprint))| (id, footprint)).collect()
    }

    /// Appends a row to `out`.
    pub fn read_row(&self, id: u64, out: &mut Vec<u8>) -> Result<()> {
        self.catalog.read_row(id, out)
    }

    /// Reads a large block through RocksDB, which has a checksum of its own for each chunk.
    pub fn check(&self, id: u64, len: u64) -> Result<()> {
        self.open_file(id)?;
        (0..len.div_ceil(CHUNK_BYTES as u64) as u32).try_for_each(|number| {
            self.chunks.read(|db| db.get_pinned(key(id, number))?.map(drop).ok_or_else(missing))
        })
    }

    /// A pinned, read-only descriptor of a large block's file.
    pub fn grant_read(&self, id: u64) -> Result<Grant> {
        let file = self.open_file(id)?;
        pin::take(&file, 0, 0)?;
        Ok(Grant { files: vec![Arc::new(file)], extents: Vec::new() })
    }

    pub fn is_pinned(&self, id: u64) -> bool {
        is_pinned(self.open_file(id))
    }

    fn open_file(&self, id: u64) -> Result<File> {
        let path = self.files.lock().get(&id).map(|(name, _)| self.dir().join(name));
        File::open(path.ok_or_else(missing)?).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => missing(),
            _ => error.into(),
        })
    }

    /// A row is only noted. What fails, [`Self::purge`] tries again.
    pub fn delete(&self, address: Address, footprint: u64) {
        match address {
            Address::Row(id) => self.dead_rows.lock().push((id, footprint)),
            Address::Chunks(id) => drop(self.delete_file(id)),
        }
    }

    /// Deletes the rows that have been noted, many with each write.
    pub fn delete_dead_rows(&self) -> Result<()> {
        let mut dead = mem::take(&mut *self.dead_rows.lock());
        while !dead.is_empty() {
            let rest = dead.len().saturating_sub(MAX_ROWS_DELETED_AT_ONCE);
            self.catalog
                .delete_rows(&dead[rest..])
                .inspect_err(|_| self.dead_rows.lock().extend(&dead))?;
            dead.truncate(rest);
        }
        Ok(())
    }

    /// Safe only because ids are never reused: this hides nothing that it fails to remove.
    fn delete_file(&self, id: u64) -> Result<()> {
        self.files.lock().remove(&id);
        *self.deleted_at.lock() = Some(Instant::now());
        let deleted = self.chunks.insist(|db| db.delete_file_in_range(key(id, 0), key(id, !0)));
        deleted.inspect_err(|_| self.undeleted.lock().push(id))
    }

    /// RocksDB keeps a file that is deleted while any other is being read, until it next looks for
    /// obsolete files. This makes it look, and returns the time until it should be called again.
    pub fn purge(&self) -> Result<Option<Duration>> {
        self.delete_dead_rows()?;
        iter::from_fn(|| self.undeleted.lock().pop()).try_for_each(|id| self.delete_file(id))?;
        let mut deleted_at = self.deleted_at.lock();
        if deleted_at.take_if(|at| at.elapsed() >= PURGE_DELAY).is_none() {
            return Ok(deleted_at.map(|at| PURGE_DELAY.saturating_sub(at.elapsed())));
        }
        drop(deleted_at);
        self.chunks
            .insist(|db| db.disable_file_deletions().and_then(|()| db.enable_file_deletions()))?;
        Ok(None)
    }
}

fn missing() -> Error {
    Error::corrupt("part of it is missing from the disk tier")
}

fn live_files(chunks: &DB) -> Result<impl Iterator<Item = (u64, (String, u64))> + use<>> {
    Ok(chunks.live_files()?.into_iter().filter_map(|file| {
        let id = u64::from_be_bytes(*file.start_key?.first_chunk()?);
        let footprint = (file.size as u64).next_multiple_of(FILE_STEP_BYTES);
        Some((id, (file.name.trim_start_matches('/').to_owned(), footprint)))
    }))
}

/// Where RocksDB puts the chunks of a block of `len` bytes. Each is a data block to itself: three
/// lengths as varints, the key and its sequence number, the chunk, one restart point and a trailer.
pub fn layout(len: u64) -> ChunkLayout {
    let chunk_bytes = const { NonZeroU64::new(CHUNK_BYTES as u64).unwrap() };
    let head = |len: u64| 2 + u64::from(len.ilog2() / 7 + 1) + HEAD_KEY_BYTES;
    let stride_bytes = head(chunk_bytes.get()) + chunk_bytes.get() + 8 + 5;
    let last_offset = (len - 1) / chunk_bytes * stride_bytes + head((len - 1) % chunk_bytes + 1);
    ChunkLayout { chunk_bytes, first_offset: head(chunk_bytes.get()), stride_bytes, last_offset }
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
        // The last key is where it should be only if every chunk before it is.
        let (mut found, last) = ([0; 12], ((self.len - 1) / CHUNK_BYTES as u64) as u32);
        File::open(&file.path)?
            .read_exact_at(&mut found, layout(self.len).last_offset - HEAD_KEY_BYTES)?;
        if found != key(self.id, last) {
            return Err(Error::new(
                ErrorKind::Io,
                "this build's RocksDB lays its files out differently",
            ));
        }
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        options.set_snapshot_consistency(false);
        let ingest = || {
            disk.chunks.change(|db| db.ingest_external_file_opts(&options, vec![&file.path]))?;
            disk.chunks.read(live_files)?.find(|&(id, _)| id == self.id).ok_or_else(missing)
        };
        // An ingest that fails may have been recorded all the same.
        let (_, (name, footprint)) =
            ingest().inspect_err(|_| disk.undeleted.lock().push(self.id))?;
        disk.files.lock().insert(self.id, (name, footprint));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_where_the_layout_says_whatever_the_last_chunk() {
        let dir = tempfile::tempdir().unwrap();
        let ballast = Arc::new(Ballast::new(dir.path()));
        let catalog = Arc::new(Catalog::open(&dir.path().join("catalog"), &ballast).unwrap());
        let chunks = Disk::open_chunks(dir.path(), &ballast, false).unwrap();
        let disk = Disk::new(dir.path(), catalog, chunks).unwrap();
        for last_chunk in [1, 127, 128, 16_383, 16_384, CHUNK_BYTES] {
            let (id, mut bytes) = (last_chunk as u64, vec![0; MAX_ROW_BYTES as usize + last_chunk]);
            fastrand::Rng::with_seed(id).fill(&mut bytes);
            let mut writer = Writer::new(id);
            writer.write(&disk, &bytes).unwrap();
            writer.finish(&disk).unwrap();

            let (file, len) = (disk.open_file(id).unwrap(), bytes.len() as u64);
            for (number, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
                let (offset, piece_len) = layout(len).locate((number * CHUNK_BYTES) as u64, len);
                let mut found = vec![0; piece_len as usize];
                file.read_exact_at(&mut found, offset).unwrap();
                assert!(found == chunk);
            }
        }
    }
}
