//! Start-up: rebuilds the index from the catalog, and deletes what the catalog does not mention.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    thread,
};

use parking_lot::Mutex;

use super::{
    Settings, Store,
    ballast::Ballast,
    block::{Block, Place},
    catalog::{Batch, Catalog, OffHeapAddress, Record, Status, Stored},
    clock,
    commit::Journal,
    directory::{Directory, page_cache_identity},
    entry::Entry,
    log_records, salvage,
    storage::{COUNT_BITS, Storage},
    tiers::{
        disk::{Address, Disk},
        off_heap::{BlockFile, FILE_STEP_BYTES, OffHeap},
    },
};
use crate::types::{Context, Error, ErrorKind, Result, Tier};

/// What is in the tiers' files. Whatever no record claims is an orphan.
struct Survey {
    off_heap_files: HashSet<u64>,
    chunk_files: HashMap<u64, u64>,
    small_ranges: Vec<Range<u64>>,
}

impl Store {
    /// Opens the data directory, or makes it.
    pub fn open(settings: &Settings) -> Result<Self> {
        let advise = |error: Error| match error.kind() {
            ErrorKind::Corrupt if !settings.salvage => Error::corrupt(format!(
                "its catalog is damaged ({error}). Copy the directory, then start with --salvage \
                 to keep what can be read; recent puts and deletes may be undone."
            )),
            _ => error,
        };
        let opened = Directory::claim(&settings.dir)
            .and_then(|directory| Self::recover(settings, directory).map_err(advise));
        opened.context(|| format!("cannot open {}", settings.dir.display()))
    }

    fn recover(settings: &Settings, directory: Directory) -> Result<Self> {
        clock::start();
        let dir = &settings.dir;
        if dir.join("catalog").exists() && !dir.join("chunks").exists() {
            return Err(missing_tier(&dir.join("chunks")));
        }
        let ballast = Arc::new(Ballast::new(dir));
        fs::create_dir_all(dir.join("chunks"))?;
        let (catalog, chunks) = thread::scope(|scope| {
            let chunks = scope.spawn(|| Disk::open_chunks(dir, &ballast, settings.salvage));
            let catalog = open_catalog(settings, &ballast);
            (catalog, chunks.join().expect("opening a database does not panic"))
        });
        let catalog = Arc::new(catalog?);
        let disk = Disk::new(dir, catalog.clone(), chunks?)?;
        let before = catalog.status()?;
        let off_heap_dir = off_heap_dir(settings, &directory, &before)?;
        if !off_heap_dir.exists() && !before.off_heap_is_volatile {
            let mut is_needed = false;
            catalog.for_each_record(|_, record| is_needed |= record.off_heap.is_some())?;
            if is_needed {
                return Err(missing_tier(&off_heap_dir));
            }
        }
        let off_heap = OffHeap::open(off_heap_dir)?;
        let mut survey = Survey {
            off_heap_files: off_heap.file_ids()?,
            chunk_files: disk.footprints(),
            small_ranges: Vec::new(),
        };
        let ids = survey.off_heap_files.iter().chain(survey.chunk_files.keys());
        let last_epoch = ids.map(|id| id >> COUNT_BITS).fold(before.epoch, u64::max);
        if !settings.salvage && last_epoch > before.epoch {
            return Err(Error::invalid(
                "its tiers hold files that are newer than its catalog, which must be missing or an \
                 old copy. Bring back the right catalog, or start with --salvage to delete them.",
            ));
        }
        let status = Status {
            epoch: last_epoch + 1,
            synced_stamp: before.synced_stamp,
            horizon: before.horizon,
            page_cache: page_cache_identity([dir, off_heap.dir()])?,
            off_heap_is_volatile: rustix::fs::statfs(off_heap.dir())?.f_type == libc::TMPFS_MAGIC,
            off_heap_dir: settings
                .off_heap_dir
                .as_ref()
                .map_or(Vec::new(), |dir| dir.as_os_str().as_bytes().into()),
        };
        let mut batch = Batch::default();
        batch.set_status(&status);
        let kept_cache = status.page_cache == before.page_cache;
        let storage = Storage::new(settings.capacity, off_heap, disk, status.epoch)?;
        let journal = Journal { status, ..Journal::default() };
        let store = Self::new(settings, directory, catalog, ballast, storage, journal);
        store.load(&mut survey, &mut batch, kept_cache)?;
        let orphan_rows = store.catalog.orphan_rows()?;
        store.catalog.begin(batch)?;
        store.delete_unclaimed(survey, orphan_rows)?;
        // Puts are refused until there is room for it.
        let _ = store.ballast.restore();
        Ok(store)
    }

    /// Fills the index. Records that have lost a copy are added to `batch`.
    fn load(&self, survey: &mut Survey, batch: &mut Batch, kept_cache: bool) -> Result<()> {
        let mut datasets = Vec::new();
        self.catalog.for_each_dataset(|id, mut record| {
            // The directory may have been moved or copied, with the checkpoints in it.
            if let Some(kept) = record.shape.checkpoint.as_mut().filter(|kept| kept.automatic)
                && let Some(here) = kept.path.file_name().map(|it| self.checkpoints_dir.join(it))
                && here != kept.path
                && here.exists()
            {
                kept.path = here;
                batch.set_dataset(id, Some(&record));
            }
            datasets.push((id, Some(record)))
        })?;
        self.apply([], datasets);
        let (mut journal, mut index) = (self.journal.lock(), self.index.write());
        index.graph.link_all();
        index.horizon = journal.status.horizon;
        index.reserve(self.catalog.len_hint());
        self.catalog.for_each_record(|name, record| {
            let is_synced = record.stamp <= journal.status.synced_stamp;
            // Its replacement or deletion was not synced either, so an unsynced copy that outlived
            // its page cache may be whole and yet out of date.
            let entry = self.revive(&record, survey, is_synced || kept_cache);
            if let Some(copy) = entry.resident.as_ref().filter(|_| !is_synced) {
                journal.note_unsynced(copy);
            }
            let entry = entry.if_needed();
            let revived = entry.as_ref().and_then(|entry| entry.record(name));
            if revived.as_ref() != Some(&record) {
                batch.set(name, revived.as_ref());
            }
            if let Some(entry) = entry {
                entry.copies().for_each(|copy| copy.settle());
                index.insert(name.into(), entry);
            }
        })?;
        self.count_index(&index);
        let has_unsynced = journal.has_unsynced;
        drop((journal, index));
        if has_unsynced {
            // The last daemon may have ended because they could not be synced.
            *self.last_sync_in_doubt.lock() = true;
            self.syncer.ring();
        }
        Ok(())
    }

    fn delete_unclaimed(&self, survey: Survey, rows: Vec<u64>) -> Result<()> {
        let Storage { off_heap, disk, row_bytes, .. } = &*self.storage;
        self.catalog.count_garbage(row_bytes.load(Ordering::Relaxed))?;
        rows.into_iter().for_each(|id| disk.delete(Address::Row(id), 0));
        survey.chunk_files.into_keys().for_each(|id| disk.delete(Address::Chunks(id), 0));
        survey.off_heap_files.into_iter().try_for_each(|id| off_heap.delete(id))?;
        Ok(off_heap.keep_only(survey.small_ranges)?)
    }

    /// The entry, with those of its copies that are still there.
    fn revive(&self, record: &Record, survey: &mut Survey, trust_off_heap: bool) -> Entry {
        let block = |tier, len, packed| {
            let mut block = Block::empty(&self.storage, tier);
            (block.len, block.packed) = (len, packed);
            block
        };
        let resident = record.off_heap.filter(|_| trust_off_heap).and_then(
            |Stored { address, len, packed }| {
                let (place, footprint) = match address {
                    OffHeapAddress::Small { offset, crc } => {
                        let footprint = OffHeap::small_footprint(len);
                        survey.small_ranges.push(offset..offset + footprint);
                        (Place::Small { offset, crc }, footprint)
                    }
                    OffHeapAddress::File { id, crc } => {
                        survey.off_heap_files.take(&id)?;
                        let file = BlockFile { id, crc, sound_at: Mutex::default() };
                        (Place::File(Box::new(file)), len.next_multiple_of(FILE_STEP_BYTES))
                    }
                };
                let mut block = block(Tier::OffHeap, len, packed);
                block.place = place;
                block.resize(footprint);
                Some(Arc::new(block))
            },
        );
        let disk = record.disk.and_then(|Stored { address, len, packed }| {
            let footprint = match address {
                Address::Row(_) => Disk::footprint(len),
                Address::Chunks(id) => survey.chunk_files.remove(&id)?,
            };
            let mut block = block(Tier::Disk, len, packed);
            block.place_on_disk(address, footprint);
            Some(Arc::new(block))
        });
        let &Record { meta, created_ms, expires_ms, stamp, role, moves, .. } = record;
        Entry { meta, role, moves, created_ms, expires_ms, stamp, resident, disk, owed: None }
    }
}

fn open_catalog(settings: &Settings, ballast: &Arc<Ballast>) -> Result<Catalog> {
    let path = settings.dir.join("catalog");
    log_records::check(&path, settings.salvage)?;
    if settings.salvage && path.exists() {
        salvage::rebuild(&path, ballast)?;
    }
    Catalog::open(&path, ballast)
}

/// Starting without it would record its values as lost, for good.
fn missing_tier(dir: &Path) -> Error {
    Error::invalid(format!(
        "{} is missing. Mount it, or make it as an empty directory to give up its values.",
        dir.display()
    ))
}

/// A directory of the store's own, since the one that the user names may hold anything.
fn off_heap_dir(settings: &Settings, directory: &Directory, before: &Status) -> Result<PathBuf> {
    let name = format!("{}{}", crate::protocol::OFF_HEAP_DIR_PREFIX, directory.id);
    let dir = settings.off_heap_dir.as_ref().unwrap_or(&settings.dir).join(&name);
    let earlier = match &before.off_heap_dir[..] {
        [] => settings.dir.join(&name),
        earlier => Path::new(OsStr::from_bytes(earlier)).join(&name),
    };
    // A forgotten flag must not turn every off-heap value into a lost one.
    if earlier.exists() && earlier.canonicalize().ok() != dir.canonicalize().ok() {
        return Err(Error::invalid(format!(
            "its off-heap values are in {}. Pass that directory's parent as --off-heap-dir, or \
             move it to {}.",
            earlier.display(),
            dir.display()
        )));
    }
    Ok(dir)
}
