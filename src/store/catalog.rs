//! The record of what exists. `format-spec/data-directory.md` describes its keys and values.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ChecksumType, ColumnFamily,
    CompactOptions, DB, DBPinnableSlice, DBRecoveryMode, ReadOptions, WriteBatch,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use uuid::Uuid;

use super::{entry::Role, graph, rocks, tiers::disk};
use crate::types::{Error, ErrorKind, Meta, Result};

const ROWS: &str = "rows";

const DATASET: u8 = b'd';
const NAME: u8 = b'n';
/// Marks a row that no name refers to, so that start-up need not read every row to find them.
const ORPHAN: u8 = b'o';
const STATUS: [u8; 1] = *b"s";

/// The least garbage among the rows that is worth a compaction.
const MIN_GARBAGE_BYTES: u64 = 1 << 20;

/// What survives of a name. A copy in memory does not, so a record with no copy is a lost value.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub meta: Meta,
    pub created_ms: u64,
    pub expires_ms: Option<u64>,
    /// Orders the off-heap copy against [`Status::synced_stamp`].
    pub stamp: u64,
    pub off_heap: Option<Stored<OffHeapAddress>>,
    pub disk: Option<Stored<disk::Address>>,
    pub role: Role,
    pub moves: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stored<A> {
    pub address: A,
    pub len: u64,
    pub packed: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum OffHeapAddress {
    Small { offset: u64, crc: u32 },
    File { id: u64, crc: u32 },
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    /// Counts starts. It is the high part of every id, so none is ever reused.
    pub epoch: u64,
    /// Off-heap copies up to this stamp have been synced.
    pub synced_stamp: u64,
    /// Names the page cache that holds the later ones.
    pub page_cache: String,
    pub off_heap_dir: Vec<u8>,
    /// Whether that is in memory, and so is expected to be gone after a reboot.
    pub off_heap_is_volatile: bool,
    /// The latest version of a shared name whose entry has been dropped.
    pub horizon: u64,
}

/// Changes that are applied together.
#[derive(Default)]
pub struct Batch(WriteBatch);

impl Batch {
    pub fn set(&mut self, name: &str, record: Option<&Record>) {
        self.set_record(&[&[NAME], name.as_bytes()].concat(), record);
    }

    pub fn set_dataset(&mut self, id: Uuid, record: Option<&graph::Record>) {
        self.set_record(&[&[DATASET][..], id.as_bytes()].concat(), record);
    }

    fn set_record(&mut self, key: &[u8], record: Option<&impl Serialize>) {
        match record {
            Some(record) => self.0.put(key, encode(record)),
            None => self.0.delete(key),
        }
    }

    pub fn set_orphan(&mut self, row: u64, orphan: bool) {
        let key = [&[ORPHAN][..], &row.to_be_bytes()].concat();
        if orphan { self.0.put(key, []) } else { self.0.delete(key) }
    }

    pub fn set_status(&mut self, status: &Status) {
        self.0.put(STATUS, encode(status));
    }
}

/// Stands for a write and all those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

pub struct Catalog {
    db: DB,
    synced: Mutex<Ticket>,
    row_garbage_bytes: AtomicU64,
}

impl Catalog {
    /// With `salvage`, it opens whatever can still be read.
    pub fn open(dir: &Path, salvage: bool) -> Result<Self> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(4 << 20));
        let mut names = rocks::options(&table);
        // The log is replayed at start-up, which must be quick.
        names.set_max_total_wal_size(32 << 20);
        names.set_allow_concurrent_memtable_write(false);
        names.set_max_write_buffer_number(3);
        // By default RocksDB drops the log from any damage on, which brings old values back.
        names.set_wal_recovery_mode(match salvage {
            false => DBRecoveryMode::TolerateCorruptedTailRecords,
            true => DBRecoveryMode::PointInTime,
        });
        names.set_paranoid_checks(!salvage);
        let mut rows = names.clone();
        // A compaction that meets a bad checksum stops all writes, so each row has its own instead.
        table.set_checksum_type(ChecksumType::NoChecksum);
        rows.set_block_based_table_factory(&table);
        names.set_write_buffer_size(4 << 20);
        let families = [(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, names.clone()), (ROWS, rows)];
        let db = DB::open_cf_with_opts(&names, dir.join("catalog"), families).map_err(|cause| match Error::from(cause) {
            cause if cause.kind() == ErrorKind::Corrupt && !salvage => Error::corrupt(format!(
                "its catalog is damaged ({cause}). Copy the directory, then start with --salvage \
                 to keep what can be read; recent puts and deletes may be undone."
            )),
            other => other,
        })?;
        Ok(Self { db, synced: Mutex::new(Ticket(0)), row_garbage_bytes: AtomicU64::new(0) })
    }

    pub fn status(&self) -> Result<Status> {
        self.db.get_pinned(STATUS)?.map_or_else(|| Ok(Status::default()), |bytes| decode(&bytes))
    }

    /// The batch survives the daemon when this returns, and a loss of power once it is synced.
    pub fn write(&self, batch: Batch) -> Result<Ticket> {
        if !batch.0.is_empty() {
            self.db.write(batch.0)?;
        }
        Ok(Ticket(self.db.latest_sequence_number()))
    }

    /// Callers that arrive during one fsync share the next.
    pub fn sync(&self, ticket: Ticket) -> Result<()> {
        let mut synced = self.synced.lock();
        if *synced < ticket {
            let latest = Ticket(self.db.latest_sequence_number());
            // After a failure RocksDB refuses all writes, so none is acknowledged on a retry.
            self.db.flush_wal(true)?;
            *synced = latest;
        }
        Ok(())
    }

    /// Empties the log into table files, where damage to one value does not affect the others.
    pub fn flush(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.db.flush_cf(self.rows())?)
    }

    pub fn for_each_record(&self, mut take: impl FnMut(&str, Record)) -> Result<()> {
        self.scan(NAME, b"", |name, value| {
            take(name_of(name)?, decode(value)?);
            Ok(true)
        })
    }

    pub fn for_each_dataset(&self, mut take: impl FnMut(Uuid, graph::Record)) -> Result<()> {
        self.scan(DATASET, b"", |id, value| {
            take(Uuid::from_slice(id).map_err(|_| bad_key())?, decode(value)?);
            Ok(true)
        })
    }

    /// Up to `limit` names that have `prefix`, in order.
    pub fn names(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let mut names = Vec::new();
        // Computed blocks sort first, and are listed only when asked for.
        let first = if prefix.is_empty() { "\x01" } else { prefix };
        self.scan(NAME, after.unwrap_or(first).as_bytes(), |name, _| {
            let name = name_of(name)?;
            if name.starts_with(prefix) && Some(name) != after {
                names.push(name.to_owned());
            }
            Ok(name.starts_with(prefix) && names.len() < limit)
        })?;
        Ok(names)
    }

    /// Only for start-up, when no row is on its way to a name.
    pub fn delete_orphan_rows(&self) -> Result<()> {
        self.scan(ORPHAN, b"", |id, _| {
            let id = id.try_into().map_err(|_| bad_key())?;
            self.delete_row(u64::from_be_bytes(id), MIN_GARBAGE_BYTES).map(|()| true)
        })
    }

    fn scan(
        &self,
        family: u8,
        from: &[u8],
        mut goes_on: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound([family + 1]);
        let mut cursor = self.db.raw_iterator_opt(options);
        cursor.seek([&[family], from].concat());
        while let Some((key, value)) = cursor.item()
            && goes_on(&key[1..], value)?
        {
            cursor.next();
        }
        Ok(cursor.status()?)
    }

    fn rows(&self) -> &ColumnFamily {
        self.db.cf_handle(ROWS).expect("it was opened with the database")
    }

    /// A block followed by its checksum, which has been checked.
    pub fn row(&self, id: u64) -> Result<Option<DBPinnableSlice<'_>>> {
        let row = self.db.get_pinned_cf(self.rows(), id.to_be_bytes())?;
        match row.as_deref().map(<[u8]>::split_last_chunk) {
            None => Ok(None),
            Some(Some((bytes, checksum))) if *checksum == row_checksum(id, bytes) => Ok(row),
            Some(_) => Err(Error::corrupt("its row on disk does not match its checksum")),
        }
    }

    pub fn put_row(&self, id: u64, mut bytes: Vec<u8>) -> Result<()> {
        bytes.extend(row_checksum(id, &bytes));
        let mut batch = Batch::default();
        batch.0.put_cf(self.rows(), id.to_be_bytes(), bytes);
        batch.set_orphan(id, true);
        self.write(batch).map(drop)
    }

    pub fn delete_row(&self, id: u64, footprint: u64) -> Result<()> {
        let mut batch = Batch::default();
        batch.0.delete_cf(self.rows(), id.to_be_bytes());
        batch.set_orphan(id, false);
        self.row_garbage_bytes.fetch_add(footprint, Ordering::Relaxed);
        self.write(batch).map(drop)
    }

    /// Returns the space of deleted rows, once that is a fair share of the work.
    pub fn compact_rows(&self, live_bytes: u64) -> Result<()> {
        if self.row_garbage_bytes.load(Ordering::Relaxed) < MIN_GARBAGE_BYTES.max(live_bytes / 8) {
            return Ok(());
        }
        self.row_garbage_bytes.store(0, Ordering::Relaxed);
        // The log holds the rows too, and goes only when both families have been flushed.
        self.flush()?;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_cf_opt(self.rows(), None::<&[u8]>, None::<&[u8]>, &options);
        Ok(())
    }

    /// What its files take, rows included.
    pub fn file_bytes(&self) -> u64 {
        use std::os::unix::fs::MetadataExt;
        let files = std::fs::read_dir(self.db.path()).into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
    }
}

/// It covers the id too, so that a damaged key cannot pass one row off as another.
fn row_checksum(id: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&id.to_be_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(96)).expect("a record has a known length")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::corrupt(format!("the catalog has a bad record: {cause}")))
}

fn bad_key() -> Error {
    Error::corrupt("the catalog has a bad key")
}

fn name_of(key: &[u8]) -> Result<&str> {
    str::from_utf8(key).map_err(|_| Error::corrupt("the catalog has a bad name"))
}
