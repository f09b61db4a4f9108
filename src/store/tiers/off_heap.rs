//! Flat files that outlive the daemon. A large block is a file of its own, which readers map.
//! Small blocks share one file, and readers get a copy.

use std::{
    collections::HashSet,
    fs::{self, File, OpenOptions, TryLockError},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use parking_lot::Mutex;

use super::{
    pins::{Grant, PinCache, is_pinned},
    ranges::FreeRanges,
};
use crate::{
    shm::{self, Extent, pin},
    types::{Error, Result},
};

const SMALL_FILE: &str = "small";
const SMALL_FILE_SPAN_BYTES: u64 = 1 << 44;
const SMALL_STEP_BYTES: u64 = 64;

/// The unit in which file systems allocate.
pub const FILE_STEP_BYTES: u64 = 4096;

const READ_AHEAD_BYTES: usize = 16 << 10;
const CHECK_BUFFER_BYTES: usize = 256 << 10;

/// A large block.
pub struct BlockFile {
    pub id: u64,
    pub crc: u32,
    /// The file's modification time when it was last known to match `crc`.
    pub sound_at: Mutex<Option<SystemTime>>,
}

pub struct OffHeap {
    dir: PathBuf,
    small: File,
    free: Mutex<Free>,
    pins: PinCache,
}

struct Free {
    /// In pages that the file has.
    warm: FreeRanges,
    /// Holes.
    cold: FreeRanges,
}

/// Small blocks that lie side by side, on their way to the file or from it.
#[derive(Default)]
pub struct Run {
    offset: u64,
    bytes: Vec<u8>,
}

/// What followed the last small block that was read. It is good only for blocks that were already
/// held then.
#[derive(Default)]
pub struct ReadAhead {
    run: Run,
    /// Where the block after the last would be.
    next_offset: Option<u64>,
}

impl OffHeap {
    /// Nothing is free until [`Self::keep_only`] has said what is not.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        let mut options = OpenOptions::new();
        let small = options.read(true).write(true).create(true).open(dir.join(SMALL_FILE))?;
        // A copy of a data directory has the same id, and would sweep the original's files.
        small.try_lock().map_err(|refusal| match refusal {
            TryLockError::Error(error) => error,
            TryLockError::WouldBlock => io::Error::other(format!(
                "another daemon is using {}. Choose another --off-heap-dir.",
                dir.display()
            )),
        })?;
        let [warm, cold] = [(); 2].map(|()| FreeRanges::new(FILE_STEP_BYTES));
        Ok(Self { dir, small, free: Mutex::new(Free { warm, cold }), pins: PinCache::new(16) })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn file_ids(&self) -> io::Result<HashSet<u64>> {
        let mut ids = HashSet::new();
        for entry in fs::read_dir(&self.dir)? {
            let name = entry?.file_name();
            ids.extend(name.to_str().and_then(|name| u64::from_str_radix(name, 16).ok()));
        }
        Ok(ids)
    }

    /// Frees all of the small file but these ranges.
    pub fn keep_only(&self, mut used: Vec<Range<u64>>) -> io::Result<()> {
        used.sort_unstable_by_key(|range| range.start);
        let mut free = self.free.lock();
        let mut position = 0;
        for range in used {
            free.warm.add(position..range.start.max(position));
            position = position.max(range.end);
        }
        let end = position.next_multiple_of(FILE_STEP_BYTES);
        free.warm.add(position..end);
        free.cold.add(end..SMALL_FILE_SPAN_BYTES);
        self.small.set_len(end.min(self.small.metadata()?.len()))
    }

    pub fn small_footprint(len: u64) -> u64 {
        len.max(1).next_multiple_of(SMALL_STEP_BYTES)
    }

    /// Returns the offset. With a `run`, the bytes are in the file only after [`Self::end_run`].
    pub fn write_small(&self, bytes: &[u8], run: Option<&mut Run>) -> io::Result<u64> {
        let footprint = Self::small_footprint(bytes.len() as u64);
        let mut free = self.free.lock();
        let range = loop {
            if let Some(range) = free.warm.take(footprint) {
                break range;
            }
            let pages = free.cold.take(footprint.next_multiple_of(FILE_STEP_BYTES));
            free.warm.add(pages.ok_or(io::ErrorKind::StorageFull)?);
        };
        drop(free);
        let written = match run {
            Some(run) => self.extend_run(run, &range, bytes),
            None => self.small.write_all_at(bytes, range.start),
        };
        written.inspect_err(|_| self.free.lock().warm.add(range.clone())).map(|()| range.start)
    }

    fn extend_run(&self, run: &mut Run, range: &Range<u64>, bytes: &[u8]) -> io::Result<()> {
        if run.offset + run.bytes.len() as u64 != range.start {
            self.end_run(run)?;
            run.offset = range.start;
        }
        run.bytes.extend_from_slice(bytes);
        run.bytes.resize((range.end - run.offset) as usize, 0);
        Ok(())
    }

    /// Every block of the run must still own its range.
    pub fn end_run(&self, run: &mut Run) -> io::Result<()> {
        self.small.write_all_at(&run.bytes, run.offset).map(|()| run.bytes.clear())
    }

    fn read_small(&self, offset: u64, crc: u32, out: &mut [u8]) -> Result<()> {
        match self.small.read_exact_at(out, offset) {
            Ok(()) if crc32fast::hash(out) == crc => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ => Err(damaged(&self.dir.join(SMALL_FILE))),
        }
    }

    /// As [`Self::read_small`]. Blocks that are read in the order of the file share a system call.
    pub fn read_next(
        &self,
        offset: u64,
        crc: u32,
        out: &mut [u8],
        ahead: &mut ReadAhead,
    ) -> Result<()> {
        let ReadAhead { run, next_offset } = ahead;
        let next = offset + Self::small_footprint(out.len() as u64);
        let follows = next_offset.replace(next) == Some(offset);
        let is_in = |run: &Run| run.offset <= offset && next <= run.offset + run.bytes.len() as u64;
        if follows && !is_in(run) && out.len() <= READ_AHEAD_BYTES / 4 {
            run.bytes.resize(READ_AHEAD_BYTES, 0);
            // Any failure is met again below.
            let len = self.small.read_at(&mut run.bytes, offset).unwrap_or(0);
            run.bytes.truncate(len);
            run.offset = offset;
        }
        if is_in(run) {
            out.copy_from_slice(&run.bytes[(offset - run.offset) as usize..][..out.len()]);
            if crc32fast::hash(out) == crc {
                return Ok(());
            }
        }
        self.read_small(offset, crc, out)
    }

    pub fn free_small(&self, offset: u64, footprint: u64) {
        self.free.lock().warm.add(offset..offset + footprint);
    }

    pub fn pooled_bytes(&self) -> u64 {
        self.free.lock().warm.bytes()
    }

    /// Gives the small file's free pages back to the file system.
    pub fn trim(&self) {
        let take = || self.free.lock().warm.take_whole(SMALL_FILE_SPAN_BYTES);
        while let Some(range) = take() {
            // Where holes cannot be punched, the pages are still reused.
            let _ = shm::punch(&self.small, range.start, range.end - range.start);
            self.free.lock().cold.add(range);
        }
    }

    pub fn path(&self, id: u64) -> PathBuf {
        self.dir.join(format!("{id:016x}"))
    }

    /// A new, pinned file for a client to write.
    pub fn create(&self, id: u64) -> io::Result<File> {
        let file = File::create_new(self.path(id))?;
        pin::take(&file, 0, 0)?;
        Ok(file)
    }

    /// A pinned, read-only descriptor. The file is checked first, unless it is known to be sound.
    pub fn grant_read(&self, block: &BlockFile, len: u64) -> Result<Grant> {
        let file = self.pins.get_or_pin(block.id, || {
            let file = self.open_file(block.id, false)?;
            pin::take(&file, 0, 0)?;
            Ok(file)
        })?;
        let metadata = file.metadata()?;
        let mut sound_at = block.sound_at.lock();
        if metadata.len() != len
            || (*sound_at != Some(metadata.modified()?)
                && checksum(&file, |_, _| Ok(()))? != block.crc)
        {
            return Err(damaged(&self.path(block.id)));
        }
        *sound_at = Some(metadata.modified()?);
        Ok(Grant { files: vec![file], extents: vec![Extent { file: 0, offset: 0, len }] })
    }

    pub fn is_pinned(&self, id: u64) -> bool {
        self.pins.forget(id);
        is_pinned(self.open_file(id, false))
    }

    fn open_file(&self, id: u64, writable: bool) -> Result<File> {
        let opened = File::options().read(true).write(writable).open(self.path(id));
        opened.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damaged(&self.path(id)),
            _ => error.into(),
        })
    }

    /// Checks a block, and writes the same bytes over it.
    pub fn rewrite(&self, block: &BlockFile) -> Result<()> {
        let file = self.open_file(block.id, true)?;
        let crc = checksum(&file, |offset, piece| file.write_all_at(piece, offset))?;
        if crc == block.crc { Ok(()) } else { Err(damaged(&self.path(block.id))) }
    }

    pub fn rewrite_small(&self, offset: u64, len: u64, crc: u32) -> Result<()> {
        let mut bytes = vec![0; len as usize];
        self.read_small(offset, crc, &mut bytes)?;
        Ok(self.small.write_all_at(&bytes, offset)?)
    }

    pub fn delete(&self, id: u64) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path(id)))
    }

    /// Makes the small file and those of these files that still exist survive a loss of power.
    pub fn sync(&self, ids: &[u64]) -> io::Result<()> {
        for &id in ids {
            unless_missing(File::open(self.path(id)).and_then(|file| file.sync_data()))?;
        }
        self.small.sync_data()?;
        self.dir.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all())
    }
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn damaged(path: &Path) -> Error {
    Error::corrupt(format!("{} is missing or does not match its checksum", path.display()))
}

/// `each` is given every piece of the file, and its offset.
fn checksum(file: &File, each: impl Fn(u64, &[u8]) -> io::Result<()>) -> io::Result<u32> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; CHECK_BUFFER_BYTES]);
    let mut offset = 0;
    while let len @ 1.. = file.read_at(&mut buffer, offset)? {
        hasher.update(&buffer[..len]);
        each(offset, &buffer[..len])?;
        offset += len as u64;
    }
    Ok(hasher.finalize())
}
