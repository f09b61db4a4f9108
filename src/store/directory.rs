//! The data directory's lock, version and identity.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use uuid::Uuid;

use crate::{
    checkpoint::commit_file,
    types::{Error, Result},
};

const FORMAT_FILE: &str = "BLOCKD";
const FORMAT: &str = "blockd data directory, version 1";

/// A daemon that was just killed holds its lock until the kernel has torn it down.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// For when the user has no inotify instance to spare.
const REMOVAL_INTERVAL: Duration = Duration::from_secs(5);

/// A data directory that this process alone uses, for as long as this lasts.
pub struct Directory {
    pub id: Uuid,
    pub path: PathBuf,
    _lock: File,
}

impl Directory {
    /// Makes the directory, or takes one of a version that it knows. Any other is left untouched.
    pub fn claim(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        let lock = File::open(path)?;
        let started = Instant::now();
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(error.into()),
                _ if started.elapsed() < LOCK_PATIENCE => thread::sleep(Duration::from_millis(5)),
                _ => {
                    return Err(Error::invalid(
                        "another daemon is using it. Stop that one, or choose another --dir.",
                    ));
                }
            }
        }
        if let Ok(owner @ 1..) = fs::metadata(path.join(FORMAT_FILE)).map(|file| file.uid())
            && rustix::process::geteuid().is_root()
        {
            return Err(Error::invalid(format!(
                "it belongs to user {owner}, who could not read what root writes there. Run this \
                 with sudo -u '#{owner}'."
            )));
        }
        let id = match fs::read_to_string(path.join(FORMAT_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => initialise(path)?,
            text => parse(&text?)?,
        };
        Ok(Self { id, path: path.into(), _lock: lock })
    }
}

/// The files and directories that a store cannot do without, held open so that no other can be
/// given their inodes.
pub struct Anchors {
    files: Vec<(PathBuf, File)>,
    events: Option<File>,
}

impl Anchors {
    pub fn new(directory: &Directory, off_heap_dir: &Path) -> io::Result<Self> {
        let paths = [FORMAT_FILE, "catalog", "chunks"].map(|name| directory.path.join(name));
        let open = |path: PathBuf| File::open(&path).map(|file| (path, file));
        let files = paths.into_iter().chain([off_heap_dir.into()]).map(open);
        let files = files.collect::<io::Result<Vec<_>>>()?;
        let watch = || {
            let events = inotify::init(CreateFlags::CLOEXEC).ok()?;
            let changes = WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVE_SELF;
            for (path, _) in &files {
                inotify::add_watch(&events, path.parent()?, changes | WatchFlags::MASK_ADD).ok()?;
                for above in path.ancestors().skip(2) {
                    let _ = inotify::add_watch(
                        &events,
                        above,
                        WatchFlags::MOVE_SELF | WatchFlags::MASK_ADD,
                    );
                }
            }
            Some(events.into())
        };
        Ok(Self { events: watch(), files })
    }

    /// Returns the first that is removed, renamed or replaced.
    pub fn await_removal(mut self) -> PathBuf {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let is_gone = |(path, file): &(PathBuf, File)| match (fs::metadata(path), file.metadata()) {
            (Ok(now), Ok(ours)) => identity(now) != identity(ours),
            (now, _) => now.is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
        };
        loop {
            if let Some(position) = self.files.iter().position(is_gone) {
                return self.files.swap_remove(position).0;
            }
            if self.events.as_mut().is_none_or(|events| events.read(&mut [0; 4096]).is_err()) {
                thread::sleep(REMOVAL_INTERVAL);
            }
        }
    }
}

fn initialise(path: &Path) -> Result<Uuid> {
    if let Some(taken) = ["catalog", "chunks"].into_iter().find(|name| path.join(name).exists()) {
        return Err(Error::invalid(format!(
            "it has an entry named {taken} but no {FORMAT_FILE} file, so it is not blockd's. \
             Choose another --dir."
        )));
    }
    let id = Uuid::new_v4();
    commit_file(&path.join(FORMAT_FILE), format!("{FORMAT}\n{id}\n").as_bytes())?;
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())?;
    Ok(id)
}

fn parse(text: &str) -> Result<Uuid> {
    let mut lines = text.lines();
    let format = lines.next().unwrap_or_default();
    if format != FORMAT {
        return Err(Error::invalid(format!(
            "its {FORMAT_FILE} file says {format:?}, and this daemon reads only {FORMAT:?}. \
             Use the release that wrote it, or a later one."
        )));
    }
    let id = lines.next().and_then(|id| id.parse().ok());
    id.ok_or_else(|| Error::corrupt(format!("its {FORMAT_FILE} file has no id on the second line")))
}

/// Changes whenever unsynced writes under these directories may have been lost: with each boot,
/// and when a device is attached anew.
pub fn page_cache_identity(dirs: [&Path; 2]) -> io::Result<String> {
    let mut identity = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    for dir in dirs {
        let device = fs::metadata(dir)?.dev();
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        // A container's overlay has a new anonymous device each time, over the same cache.
        if major != 0 {
            let read = |file| fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/{file}"));
            // A partition has its disk's.
            let attachment = read("diskseq").or_else(|_| read("../diskseq"));
            identity += &format!("{major}:{minor} {}", attachment.unwrap_or_default());
        }
    }
    Ok(identity)
}
