//! The blocking client. Copying, encoding and decoding happen here, in the caller's process.

mod cached;
mod claim;
mod connection;
mod dataset;
mod draft;
mod encode;
mod get;
mod holder;
mod launch;
mod on_disk;
mod operating;
mod peers;
mod processes;
mod put;
mod sink;
mod source;
mod table;
mod value;
mod view;
mod waves;

use std::{
    num::NonZeroUsize,
    path::{self, Path, PathBuf},
    sync::{Arc, atomic::Ordering},
};

pub use cached::{FunctionInfo, Note, Slot, Turn, digest};
pub use dataset::{
    Aggregate, Aggregation, CheckpointOptions, Dataset, Lineage, Partitions, PersistOptions, Step,
};
pub use draft::Draft;
pub use launch::PrivateDaemon;
pub use put::PutOptions;
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{PidfdFlags, pidfd_open},
};
pub use source::Source;
pub use table::Table;
use uuid::Uuid;
pub use value::Value;
pub use view::View;

use self::connection::{Pool, unexpected};
use crate::{
    checkpoint::{self, Checkpoint},
    protocol::{Reply, Request},
    types::{ErrorKind, Info, Kind, Result, Stats, paths},
};

/// How much of a name goes into the name of its checkpoint's directory.
const CHECKPOINT_STEM_CHARS: usize = 48;

/// A handle on a daemon. Clones share their connections; any thread or forked child may use one.
///
/// It reconnects after a restart. A write that was in flight then fails with
/// [`Unavailable`](ErrorKind::Unavailable), and is not retried.
///
/// ```
/// # let _daemon = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/example_daemon.rs"));
/// use std::sync::Arc;
///
/// use arrow_array::{Int64Array, RecordBatch};
/// use blockd::{Client, Level};
///
/// let store = Client::connect()?;
/// let trips = RecordBatch::try_from_iter([("km", Arc::new(Int64Array::from(vec![3, 12])) as _)])?;
/// store.put("trips", &trips, Level::MEMORY_AND_DISK)?;
/// assert_eq!(store.table("trips")?.select(&["km"])?.collect()?, [trips]);
///
/// let checkpoint = store.checkpoint("trips", None)?;
/// store.restore(checkpoint.path(), "trips again", Level::DISK_ONLY)?;
/// # Ok::<(), blockd::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    pool: Arc<Pool>,
}

impl Client {
    /// Connects to `$BLOCKD_SOCKET`, or else to the user's own daemon. If that is not running, it
    /// starts the `blockd` beside this program or on the `PATH`.
    pub fn connect() -> Result<Self> {
        Self::connect_or_start(launch::default_program())
    }

    /// As [`Self::connect`], with the `blockd` to start.
    pub fn connect_or_start(program: impl Into<PathBuf>) -> Result<Self> {
        let program = paths::socket_from_env().is_none().then(|| program.into());
        Self::new(&paths::default_socket()?, program)
    }

    /// Connects to a daemon that is running.
    pub fn connect_to(socket: impl AsRef<Path>) -> Result<Self> {
        Self::new(socket.as_ref(), None)
    }

    fn new(socket: &Path, daemon_program: Option<PathBuf>) -> Result<Self> {
        let pool = Pool::new(path::absolute(socket)?, daemon_program);
        pool.lease()?;
        Ok(Self { pool })
    }

    /// The daemon's socket, as an absolute path.
    pub fn socket(&self) -> &Path {
        &self.pool.socket
    }

    /// The daemon's process id, unless it is in another PID namespace.
    pub fn daemon_pid(&self) -> Result<Option<u32>> {
        self.ask(&Request::Get { names: Vec::new(), wait_ms: 0 })?;
        Ok(self.pool.daemon_pid().map(|pid| pid.as_raw_pid() as u32))
    }

    /// Closes the connections that are not in use. A later call opens a new one.
    pub fn disconnect(&self) {
        self.pool.close_idle();
    }

    /// How many partitions an action works on at once. By default it is one for each core.
    pub fn threads(&self) -> usize {
        self.pool.threads.load(Ordering::Relaxed)
    }

    /// Sets [`Self::threads`] for this client and its clones.
    pub fn set_threads(&self, threads: NonZeroUsize) {
        self.pool.threads.store(threads.get(), Ordering::Relaxed);
    }

    /// Whether the name has a value that can be read.
    pub fn contains(&self, name: &str) -> Result<bool> {
        match self.info(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            info => Ok(!info?.lost),
        }
    }

    /// What the store knows about a name, even a lost one.
    pub fn info(&self, name: &str) -> Result<Info> {
        self.infos(&Request::Info { name })?.pop().ok_or_else(unexpected)
    }

    /// Every name that starts with `prefix`, in the order of their bytes.
    pub fn list(&self, prefix: &str) -> Result<Vec<Info>> {
        let mut all: Vec<Info> = Vec::new();
        loop {
            let after = all.last().map(|info| &*info.name);
            match self.infos(&Request::List { prefix, after })? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }

    /// As [`Self::list`], with nothing but the names. It is about twice as quick.
    pub fn names(&self, prefix: &str) -> Result<Vec<String>> {
        let mut all: Vec<String> = Vec::new();
        loop {
            match self.ask(&Request::Names { prefix, after: all.last().map(String::as_str) })? {
                Reply::Names(page) if page.is_empty() => return Ok(all),
                Reply::Names(page) => all.extend(page),
                _ => return Err(unexpected()),
            }
        }
    }

    /// Returns whether the name existed. Its readers keep what they hold.
    pub fn delete(&self, name: &str) -> Result<bool> {
        Ok(self.delete_many(&[name])? > 0)
    }

    /// Deletes the names at one moment, and returns how many existed.
    pub fn delete_many(&self, names: &[impl AsRef<str>]) -> Result<u64> {
        match self.ask(&Request::Delete { names: names.iter().map(AsRef::as_ref).collect() })? {
            Reply::Changed(count) => Ok(count),
            _ => Err(unexpected()),
        }
    }

    /// Where every byte is.
    pub fn stats(&self) -> Result<Stats> {
        match self.ask(&Request::Stats)? {
            Reply::Stats(stats) => Ok(*stats),
            _ => Err(unexpected()),
        }
    }

    /// Makes every value but those at `MEMORY_ONLY*` survive a crash or a loss of power.
    pub fn flush(&self) -> Result<()> {
        self.ask(&Request::Flush).map(drop)
    }

    /// Flushes, and waits for the daemon to end. If the flush fails, the daemon goes on.
    pub fn stop(&self) -> Result<()> {
        let pid = self.daemon_pid()?.and_then(|pid| rustix::process::Pid::from_raw(pid as i32));
        let process = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        self.ask(&Request::Stop)?;
        self.disconnect();
        if let Some(process) = process {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], None))?;
        }
        Ok(())
    }

    /// Writes a value as a checkpoint: at `path`, or at a new one under the daemon's
    /// `--checkpoint-dir`.
    pub fn checkpoint(&self, name: &str, path: Option<&Path>) -> Result<Checkpoint> {
        let (value, _) = self.fetch(name, std::time::Duration::ZERO)?;
        let path =
            path.map_or_else(|| self.new_checkpoint_path(name), |path| Ok(path.to_owned()))?;
        let options = checkpoint::Options::default();
        match value.meta.kind {
            Kind::Table => {
                checkpoint::write_table(&path, value.into_table()?.stored_batches()?, &options)
            }
            kind => {
                checkpoint::write_bytes(&path, kind, waves::reader(value.into_waves()?), &options)
            }
        }
    }

    /// Puts what a checkpoint holds.
    pub fn restore(
        &self,
        path: impl AsRef<Path>,
        name: &str,
        options: impl Into<PutOptions>,
    ) -> Result<()> {
        self.put(name, Source::checkpoint(&Checkpoint::open(path.as_ref())?)?, options)
    }

    fn new_checkpoint_path(&self, name: &str) -> Result<PathBuf> {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let stem: String = name.chars().take(CHECKPOINT_STEM_CHARS).map(plain).collect();
        Ok(self
            .pool
            .lease()?
            .checkpoint_dir
            .with_file_name(format!("{stem}-{}", Uuid::new_v4().simple())))
    }

    fn ask(&self, request: &Request) -> Result<Reply> {
        Ok(self.pool.lease()?.call(request, &[])?.header)
    }

    /// For cleaning up, which is no reason to start a daemon.
    fn ask_if_running(&self, request: &Request) -> Result<Reply> {
        Ok(self.pool.lease_if(false)?.call(request, &[])?.header)
    }

    fn infos(&self, request: &Request) -> Result<Vec<Info>> {
        match self.ask(request)? {
            Reply::Infos(infos) => Ok(infos),
            _ => Err(unexpected()),
        }
    }
}
