//! Names, their copies in the three tiers, and the budgets.
//!
//! Every call blocks, and any thread may make it. Locks are taken in the order of their fields in
//! [`Store`], and no bulk I/O happens under `journal` or `index`.

mod alarm;
mod ballast;
mod block;
mod budgets;
mod catalog;
mod chores;
mod clock;
mod collect;
mod commit;
mod datasets;
mod directory;
mod draft;
mod entry;
mod free_space;
mod graph;
mod guests;
mod holders;
mod index;
mod install;
mod ledger;
mod log_records;
mod read;
mod recover;
mod replicas;
mod results;
mod rocks;
mod room;
mod rows;
mod salvage;
mod scrub;
mod spill;
mod storage;
mod sync;
mod tiers;
mod transfer;
mod usage;
mod watermark;
mod worth;
mod write;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

pub use alarm::Alarm;
pub use draft::Draft;
pub use install::Authority;
use parking_lot::{Condvar, Mutex, RwLock};
pub use read::{Held, lost, not_found};
pub use replicas::Copy;
pub use tiers::{off_heap::ReadAhead, pins::Grant};
pub use write::{Content, Staged};

use self::{
    ballast::Ballast,
    catalog::Catalog,
    commit::Journal,
    directory::Directory,
    holders::{Claims, Living},
    index::Index,
    storage::Storage,
};
use crate::types::{Error, ErrorKind, Result, Tiers, units::millis};

/// The paths are absolute.
pub struct Settings {
    pub dir: PathBuf,
    pub off_heap_dir: Option<PathBuf>,
    pub checkpoint_dir: PathBuf,
    pub capacity: Tiers<u64>,
    pub default_ttl: Option<Duration>,
    pub salvage: bool,
}

pub struct Store {
    spilling: Mutex<()>,
    collecting: Mutex<()>,
    /// Whether an fsync of the off-heap files may have failed, and lost pages.
    last_sync_in_doubt: Mutex<bool>,
    journal: Mutex<Journal>,
    claims: Mutex<Claims>,
    index: RwLock<Index>,
    pub living: Living,

    /// Signalled, under `claims`, after each change to it or to the index.
    changed: Condvar,
    syncer: Alarm,
    /// Rung for the peers' sake: when a copy is found damaged, and when a dataset that they know
    /// of changes.
    pub damage_found: Alarm,
    pub lent_changed: Alarm,
    /// How many copies a value can have.
    daemons: AtomicUsize,
    closed: AtomicBool,
    catalog: Arc<Catalog>,
    ballast: Arc<Ballast>,
    storage: Arc<Storage>,
    default_ttl_ms: Option<u64>,
    hits: Tiers<AtomicU64>,
    misses: AtomicU64,
    spills: AtomicU64,
    promotions: AtomicU64,
    drops: AtomicU64,
    computations: AtomicU64,
    holders_dir: PathBuf,
    /// Where the automatic checkpoints are. Several stores may share its parent.
    pub checkpoints_dir: PathBuf,
    directory: Directory,
}

impl Store {
    fn new(
        settings: &Settings,
        directory: Directory,
        catalog: Arc<Catalog>,
        ballast: Arc<Ballast>,
        storage: Storage,
        journal: Journal,
    ) -> Self {
        Self {
            spilling: Mutex::default(),
            collecting: Mutex::default(),
            last_sync_in_doubt: Mutex::default(),
            journal: Mutex::new(journal),
            claims: Mutex::default(),
            living: Living::default(),
            index: RwLock::default(),
            changed: Condvar::new(),
            syncer: Alarm::default(),
            damage_found: Alarm::default(),
            lent_changed: Alarm::default(),
            daemons: AtomicUsize::new(1),
            closed: AtomicBool::new(false),
            catalog,
            ballast,
            storage: Arc::new(storage),
            default_ttl_ms: settings.default_ttl.map(millis),
            hits: Tiers::default(),
            misses: AtomicU64::new(0),
            spills: AtomicU64::new(0),
            promotions: AtomicU64::new(0),
            drops: AtomicU64::new(0),
            computations: AtomicU64::new(0),
            holders_dir: settings.dir.join("holders"),
            checkpoints_dir: settings.checkpoint_dir.join(format!("automatic-{}", directory.id)),
            directory,
        }
    }

    /// Tells this directory from any other, and from itself once it is wiped.
    pub fn id(&self) -> uuid::Uuid {
        self.directory.id
    }

    pub fn set_daemons(&self, count: usize) {
        self.daemons.store(count, Ordering::Relaxed);
    }

    /// Refuses further changes and flushes. If that fails, the store stays open.
    pub fn close(&self) -> Result<()> {
        // Under the journal's lock, so that no put is acknowledged after the flush has begun.
        let set_closed = |closed| {
            let _journal = self.journal.lock();
            self.closed.store(closed, Ordering::Relaxed);
        };
        set_closed(true);
        self.flush().inspect_err(|_| set_closed(false))?;
        // Everything is already durable in the log, which is enough if this fails.
        if let Err(error) = self.catalog.flush() {
            tracing::warn!("cannot flush the catalog: {error}");
        }
        Ok(())
    }

    /// Returns once a read could look up its name.
    pub fn await_index(&self) {
        drop(self.index.read());
    }

    fn check_open(&self) -> Result<()> {
        match self.closed.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Unavailable, "the daemon is stopping")),
            false => Ok(()),
        }
    }

    fn now_ms(&self) -> u64 {
        clock::now_ms()
    }
}
