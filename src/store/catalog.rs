//! The record of what exists. `format-spec/data-directory.md` describes its keys and values.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ChecksumType, ColumnFamily,
    CompactOptions, DB, DBRecoveryMode, ReadOptions, WriteBatch, properties,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{
    ballast::Ballast,
    entry::Role,
    graph,
    rocks::{self, Database, Families},
    rows::{ROWS, read_row, row_checksum, rows},
    tiers::disk,
    watermark::Watermark,
};
use crate::types::{Error, ErrorKind, Meta, Result, limits::BATCH_FRAME_BYTES};

pub const DATASET: u8 = b'd';
pub const NAME: u8 = b'n';
/// Marks a row that no name refers to, so that start-up need not read every row to find them.
const ORPHAN: u8 = b'o';
pub const STATUS: [u8; 1] = *b"s";

/// The least garbage among the rows that is worth a compaction.
const MIN_GARBAGE_BYTES: u64 = 1 << 20;

/// RocksDB's default for the most that one step of a compaction reads, and so writes.
const MAX_COMPACTION_BYTES: u64 = 25 * (64 << 20);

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

pub fn families() -> Families {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(4 << 20));
    let mut names = rocks::options(&table);
    // The log is replayed at start-up, which must be quick.
    names.set_max_total_wal_size(32 << 20);
    names.set_allow_concurrent_memtable_write(false);
    names.set_max_write_buffer_number(3);
    // By default RocksDB drops the log from any damage on, which brings old values back.
    names.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    let mut rows = names.clone();
    // A compaction that meets a bad checksum stops all writes, so each row has its own instead.
    table.set_checksum_type(ChecksumType::NoChecksum);
    rows.set_block_based_table_factory(&table);
    names.set_write_buffer_size(4 << 20);
    vec![(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, names), (ROWS, rows)]
}

pub struct Catalog {
    db: Database,
    synced: Mutex<Ticket>,
    watermark: Watermark,
    /// What a start on a full disk could not write. It goes before any other write.
    postponed: Mutex<Option<Batch>>,
    has_postponed: AtomicBool,
    row_garbage_bytes: AtomicU64,
}

impl Catalog {
    pub fn open(path: &Path, ballast: &Arc<Ballast>) -> Result<Self> {
        let db = Database::open(path, families(), ballast)?;
        let watermark = Watermark::open(path);
        if db.written() < watermark.get() {
            return Err(Error::corrupt("changes that were synced are missing from its log"));
        }
        let (postponed, has_postponed, row_garbage_bytes) = Default::default();
        let synced = Mutex::new(Ticket(0));
        Ok(Self { db, synced, watermark, postponed, has_postponed, row_garbage_bytes })
    }

    pub fn status(&self) -> Result<Status> {
        self.db.read(|db| db.get(STATUS)?.map_or(Ok(Status::default()), |bytes| decode(&bytes)))
    }

    /// Writes and syncs the first batch of a run or, on a full disk, leaves it for later.
    pub fn begin(&self, batch: Batch) -> Result<()> {
        *self.postponed.lock() = Some(batch);
        self.has_postponed.store(true, Ordering::Release);
        match self.make_writable() {
            // Start-up deletes what the log does not mention, so the log must not lose its end.
            Err(error) if error.kind() == ErrorKind::StoreFull => {
                let logs =
                    self.files().filter(|file| file.path().extension() == Some("log".as_ref()));
                logs.into_iter().try_for_each(|log| File::open(log.path())?.sync_data())?;
                *self.synced.lock() = Ticket(self.db.written());
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Must precede the use of a new id in any file, since the first batch records the epoch.
    pub fn make_writable(&self) -> Result<()> {
        if self.has_postponed.load(Ordering::Acquire) {
            let mut postponed = self.postponed.lock();
            if let Some(batch) = &*postponed {
                self.sync(self.append(batch)?)?;
            }
            *postponed = None;
            self.has_postponed.store(false, Ordering::Release);
        }
        self.db.mend()
    }

    /// The batch survives the daemon when this returns, and a loss of power once it is synced.
    pub fn write(&self, batch: Batch) -> Result<Ticket> {
        if batch.0.is_empty() {
            return Ok(Ticket(self.db.written()));
        }
        self.make_writable()?;
        self.append(&batch)
    }

    fn append(&self, batch: &Batch) -> Result<Ticket> {
        self.db.insist(|db| db.write(WriteBatch::from_data(batch.0.data())))?;
        Ok(Ticket(self.db.written()))
    }

    /// Callers that arrive during one fsync share the next.
    pub fn sync(&self, ticket: Ticket) -> Result<()> {
        let mut synced = self.synced.lock();
        if *synced < ticket {
            let latest = self.db.written();
            self.db.insist(|db| db.flush_wal(true))?;
            self.watermark.set(latest);
            *synced = Ticket(latest);
        }
        Ok(())
    }

    /// Empties the log into table files, where damage to one value does not affect the others.
    pub fn flush(&self) -> Result<()> {
        self.db.insist(|db| db.flush().and_then(|()| db.flush_cf(rows(db))))
    }

    /// About how many records there are.
    pub fn len_hint(&self) -> usize {
        let count = self.db.read(|db| Ok(db.property_int_value(properties::ESTIMATE_NUM_KEYS)?));
        count.ok().flatten().unwrap_or(0) as usize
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

    /// Up to `limit` names that have `prefix`, in order, and fewer if they are long.
    pub fn names(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let (mut names, mut bytes) = (Vec::new(), 0);
        // Computed blocks sort first, and are listed only when asked for.
        let first = if prefix.is_empty() { "\x01" } else { prefix };
        self.scan(NAME, after.unwrap_or(first).as_bytes(), |name, _| {
            let name = name_of(name)?;
            if name.starts_with(prefix) && Some(name) != after {
                names.push(name.to_owned());
                bytes += name.len();
            }
            Ok(name.starts_with(prefix) && names.len() < limit && bytes < BATCH_FRAME_BYTES)
        })?;
        Ok(names)
    }

    /// The rows that no name refers to. Only for start-up, when none is on its way to a name.
    pub fn orphan_rows(&self) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        self.scan(ORPHAN, b"", |id, _| {
            ids.push(u64::from_be_bytes(id.try_into().map_err(|_| bad_key())?));
            Ok(true)
        })?;
        Ok(ids)
    }

    fn scan(
        &self,
        family: u8,
        from: &[u8],
        mut goes_on: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound([family + 1]);
        self.db.read(|db| {
            let mut cursor = db.raw_iterator_opt(options);
            cursor.seek([&[family], from].concat());
            while let Some((key, value)) = cursor.item()
                && goes_on(&key[1..], value)?
            {
                cursor.next();
            }
            Ok(cursor.status()?)
        })
    }

    /// Appends a row to `out`.
    pub fn read_row(&self, id: u64, out: &mut Vec<u8>) -> Result<()> {
        self.db.read(|db| read_row(db, id, out))
    }

    pub fn put_row(&self, id: u64, mut bytes: Vec<u8>) -> Result<()> {
        bytes.extend(row_checksum(id, &bytes));
        let mut batch = Batch::default();
        batch.set_orphan(id, true);
        self.write_with_row(batch, |batch, rows| batch.put_cf(rows, id.to_be_bytes(), &bytes))
    }

    /// Takes each row's id and footprint.
    pub fn delete_rows(&self, dead: &[(u64, u64)]) -> Result<()> {
        let mut batch = Batch::default();
        dead.iter().for_each(|&(id, _)| batch.set_orphan(id, false));
        self.write_with_row(batch, |batch, rows| {
            dead.iter().for_each(|(id, _)| batch.delete_cf(rows, id.to_be_bytes()))
        })?;
        let bytes = dead.iter().map(|(_, footprint)| footprint).sum();
        self.row_garbage_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn write_with_row(
        &self,
        batch: Batch,
        add: impl Fn(&mut WriteBatch, &ColumnFamily),
    ) -> Result<()> {
        self.make_writable()?;
        self.db.insist(|db| {
            let mut batch = WriteBatch::from_data(batch.0.data());
            add(&mut batch, rows(db));
            db.write(batch)
        })
    }

    /// For start-up: counts the rows that an earlier daemon deleted and did not compact away.
    pub fn count_garbage(&self, live_bytes: u64) -> Result<()> {
        let size =
            |db: &DB| Ok(db.property_int_value_cf(rows(db), properties::LIVE_SST_FILES_SIZE)?);
        let garbage_bytes = self.db.read(size)?.unwrap_or(0).saturating_sub(live_bytes);
        self.row_garbage_bytes.store(garbage_bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the space of deleted rows, once that is a fair share of the work.
    pub fn compact_rows(&self, live_bytes: u64) -> Result<()> {
        let garbage_bytes = self.row_garbage_bytes.load(Ordering::Relaxed);
        if garbage_bytes < MIN_GARBAGE_BYTES.max(live_bytes / 8) {
            return Ok(());
        }
        // The log holds the rows too, and goes only when both families have been flushed.
        self.flush()?;
        // The live rows are copied before the old files go.
        if self.db.free_bytes() < live_bytes.min(MAX_COMPACTION_BYTES) {
            return Ok(());
        }
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.change(|db| {
            db.compact_range_cf_opt(rows(db), None::<&[u8]>, None::<&[u8]>, &options);
            // A compaction reports no failure, but the next flush does.
            db.flush_cf(rows(db))
        })?;
        self.row_garbage_bytes.fetch_sub(garbage_bytes, Ordering::Relaxed);
        Ok(())
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(self.db.path()).into_iter().flatten().flatten()
    }

    /// What its files take, rows included.
    pub fn file_bytes(&self) -> u64 {
        self.files().filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(96)).expect("a record has a known length")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::corrupt(format!("the catalog has a bad record: {cause}")))
}

fn bad_key() -> Error {
    Error::corrupt("the catalog has a bad key")
}

fn name_of(key: &[u8]) -> Result<&str> {
    str::from_utf8(key).map_err(|_| Error::corrupt("the catalog has a bad name"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{protocol::examples, types::Level};

    #[test]
    fn example_in_the_specification_is_what_is_written() {
        let address = OffHeapAddress::Small { offset: 0, crc: crc32fast::hash(b"hi") };
        let record = Record {
            meta: examples::meta(Level::OFF_HEAP_AND_DISK),
            created_ms: 1_700_000_000_000,
            expires_ms: None,
            stamp: (1 << 40) + 1,
            off_heap: Some(Stored { address, len: 2, packed: false }),
            disk: None,
            role: Role::Value,
            moves: None,
        };
        let expected = examples::dump(include_str!("../../format-spec/data-directory.md"));
        assert_eq!([vec![NAME, b'a'], encode(&record)].concat(), expected);
    }
}
