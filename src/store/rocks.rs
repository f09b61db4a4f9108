//! What both RocksDB databases have in common.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use rocksdb::{BlockBasedOptions, DB, DBCompressionType, LogLevel, Options};

use super::ballast::{Ballast, space};
use crate::types::{Error, ErrorKind, Result, limits::share_of_descriptors};

/// Opening replays the log, so on a disk that is as full as before it is tried only this often.
const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

/// The default one comes first, and has the options of the whole database.
pub type Families = Vec<(&'static str, Options)>;

/// A database that outlasts a failed write.
///
/// RocksDB refuses all writes after one has failed, and a failed fsync may have dropped its pages.
/// So the database is opened again, which copies its log into new files and syncs those. Until
/// that works, it is open for reading only.
pub struct Database {
    path: PathBuf,
    families: Families,
    ballast: Arc<Ballast>,
    state: RwLock<State>,
    has_failed: AtomicBool,
    /// The sequence number of the last write that succeeded.
    written: AtomicU64,
}

struct State {
    db: Result<DB>,
    refusal: Option<Refusal>,
}

/// Why it could last not be opened for writing.
struct Refusal {
    error: Error,
    at: Instant,
    free_bytes: u64,
}

impl Database {
    /// On a full disk it may be open for reading only.
    pub fn open(path: &Path, families: Families, ballast: &Arc<Ballast>) -> Result<Self> {
        let this = Self {
            path: path.into(),
            families,
            ballast: ballast.clone(),
            state: RwLock::new(State { db: Err(closed()), refusal: None }),
            has_failed: true.into(),
            written: 0.into(),
        };
        let mut state = this.state.write();
        match this.reopen(&mut state) {
            Err(error) if error.message().contains("No such file") => {
                return Err(Error::corrupt(error.message()));
            }
            Err(error) if error.kind() != ErrorKind::StoreFull || state.db.is_err() => {
                return Err(error);
            }
            opened => this.has_failed.store(opened.is_err(), Ordering::Release),
        }
        drop(state);
        this.written.store(this.read(|db| Ok(db.latest_sequence_number()))?, Ordering::Release);
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    /// `read` must not call this database again.
    pub fn read<T>(&self, read: impl FnOnce(&DB) -> Result<T>) -> Result<T> {
        if let Ok(db) = &self.state.read().db {
            return read(db);
        }
        let _ = self.mend();
        read(self.state.read().db.as_ref().map_err(Error::clone)?)
    }

    pub fn change(&self, change: impl FnOnce(&DB) -> Result<(), rocksdb::Error>) -> Result<()> {
        let state = loop {
            self.mend()?;
            let state = self.state.read();
            if !self.has_failed.load(Ordering::Acquire) {
                break state;
            }
        };
        let db = state.db.as_ref().map_err(Error::clone)?;
        change(db).inspect_err(|error| {
            tracing::error!("cannot write to {}: {error}", self.path.display());
            self.has_failed.store(true, Ordering::Release)
        })?;
        self.written.fetch_max(db.latest_sequence_number(), Ordering::AcqRel);
        Ok(())
    }

    /// As [`Self::change`], with a second try. The first may have met an old failure of a
    /// background job, or a full disk that the ballast can relieve.
    pub fn insist(&self, change: impl Fn(&DB) -> Result<(), rocksdb::Error>) -> Result<()> {
        self.change(&change).or_else(|error| {
            if error.kind() == ErrorKind::StoreFull {
                self.ballast.release();
            }
            self.change(&change)
        })
    }

    /// Makes it writable, if a write has failed.
    pub fn mend(&self) -> Result<()> {
        if !self.has_failed.load(Ordering::Acquire) {
            return Ok(());
        }
        let mut state = self.state.write();
        if !self.has_failed.load(Ordering::Acquire) {
            return Ok(());
        }
        if let Some(Refusal { error, at, free_bytes }) = &state.refusal
            && error.kind() == ErrorKind::StoreFull
            && at.elapsed() < FULL_DISK_RETRY
            && self.free_bytes() <= *free_bytes
        {
            return Err(error.clone());
        }
        self.reopen(&mut state)?;
        // Either a write that succeeded is gone, or one that failed is there after all.
        if state.db.as_ref().is_ok_and(|db| db.latest_sequence_number() != self.written()) {
            let path = self.path.display();
            let why =
                format!("{path} has lost track of a write. Check the disk, and restart blockd.");
            return Err(Error::new(ErrorKind::Io, why));
        }
        self.has_failed.store(false, Ordering::Release);
        Ok(())
    }

    fn reopen(&self, state: &mut State) -> Result<()> {
        let (options, families) = (&self.families[0].1, || self.families.clone());
        let open = || Ok::<_, Error>(DB::open_cf_with_opts(options, &self.path, families())?);
        // The old handle holds the directory's lock.
        *state = State { db: Err(closed()), refusal: None };
        state.db = open();
        if state.db.as_ref().is_err_and(|error| error.kind() == ErrorKind::StoreFull) {
            self.ballast.release();
            state.db = open();
        }
        let Some(error) = state.db.as_ref().err().cloned() else { return Ok(()) };
        if let Ok(db) = DB::open_cf_with_opts_for_read_only(options, &self.path, families(), false)
        {
            state.db = Ok(db);
        }
        let (at, free_bytes) = (Instant::now(), self.free_bytes());
        state.refusal = Some(Refusal { error: error.clone(), at, free_bytes });
        Err(error)
    }

    pub fn free_bytes(&self) -> u64 {
        space(&self.path).map_or(0, |space| space.free_bytes)
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Io, "the database is closed")
}

/// Small, quiet when idle, and uncompressed, since values arrive packed.
pub fn options(table: &BlockBasedOptions) -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_block_based_table_factory(table);
    options.set_compression_type(DBCompressionType::None);
    options.set_max_open_files(share_of_descriptors(16, 128) as i32);
    options.set_max_file_opening_threads(1);
    options.set_skip_stats_update_on_db_open(true);
    // A full disk recovers only once a whole write buffer fits.
    options.set_write_buffer_size(8 << 20);
    options.set_manifest_preallocation_size(0);
    options.set_max_manifest_file_size(16 << 20);
    options.set_ttl(0);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        let (kind, message) = (error.kind(), error.into_string());
        // RocksDB's C interface gives the cause only as text.
        let causes = [
            ("No space left", libc::ENOSPC),
            ("quota exceeded", libc::EDQUOT),
            ("Too many open files", libc::EMFILE),
        ];
        match causes.into_iter().find(|(words, _)| message.contains(words)) {
            Some((_, errno)) => std::io::Error::from_raw_os_error(errno).into(),
            None if kind == rocksdb::ErrorKind::Corruption => Self::corrupt(message),
            None => Self::new(ErrorKind::Io, message),
        }
    }
}
