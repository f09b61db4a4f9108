//! A checkpoint's directory on a local file system.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{self, Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use super::{
    directory::{self, Directory, Listing, Writing, taken},
    manifest::{MANIFEST_FILE, PART_PREFIX},
};
use crate::{
    codec::ReadAt,
    shm::Writeback,
    types::{Error, ErrorKind, Result, paths::expand_home},
};

/// Gathers the small chunks of a wide table. Larger writes go straight through.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// Marks a directory that has no manifest yet. Its writer keeps it locked.
const UNFINISHED_FILE: &str = "unfinished";

const ATTEMPT_SUFFIX: &str = ".attempt";

/// Makes `path` hold `bytes`, durably. After a crash it holds them all, or what it held before.
///
/// The bytes pass through `path` with `.tmp` appended, so a path must have one writer at a time.
pub fn commit_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = path::absolute(path)?;
    let mut temporary = path.clone().into_os_string();
    temporary.push(".tmp");
    let mut file = File::create(&temporary)?;
    (file.write_all(bytes))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, &path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    path.parent().map_or(Ok(()), sync_directory)
}

fn sync_directory(path: &Path) -> Result<()> {
    Ok(File::open(path)?.sync_all()?)
}

#[derive(Debug)]
pub struct Local {
    /// Absolute, since parts are opened long after it is given.
    path: PathBuf,
    /// Outermost first.
    made_directories: Vec<PathBuf>,
    /// The lock on [`UNFINISHED_FILE`].
    claim: Option<File>,
    /// The last file. It is synced after the next is written, by when that takes no waiting.
    unsynced: Mutex<Option<File>>,
    /// The writer that hears of a failed sync may not be the one whose file it was.
    failed_sync: OnceLock<Error>,
}

impl Local {
    pub fn new(path: &Path) -> Result<Self> {
        let path = path::absolute(expand_home(path.to_owned()))?;
        Ok(Self {
            path,
            made_directories: Vec::new(),
            claim: None,
            unsynced: Mutex::default(),
            failed_sync: OnceLock::new(),
        })
    }

    fn sync_earlier(&self, latest: Option<File>) -> Result<()> {
        let mut unsynced = self.unsynced.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = std::mem::replace(&mut *unsynced, latest);
        drop(unsynced);
        if let Some(Err(error)) = earlier.map(|earlier| earlier.sync_all()) {
            self.failed_sync.get_or_init(|| error.into());
        }
        self.failed_sync.get().cloned().map_or(Ok(()), Err)
    }
}

impl Directory for Local {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> Result<Listing> {
        let files = fs::read_dir(&self.path).map_err(|error| match error.kind() {
            _ if self.path.is_file() => {
                Error::invalid("it is a file, not a checkpoint. Give the checkpoint's directory.")
            }
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                Error::new(ErrorKind::NotFound, "there is no such directory")
            }
            _ => error.into(),
        })?;
        let mut listing = Listing::new();
        for file in files {
            let file = file?;
            // A link to nothing counts as missing.
            if let (Ok(name), Ok(found)) = (file.file_name().into_string(), file.path().metadata())
            {
                listing.insert(name, found.len());
            }
        }
        Ok(listing)
    }

    fn open(&self, name: &str) -> Result<Arc<dyn ReadAt>> {
        let file = File::open(self.path.join(name)).map_err(damage)?;
        Ok(Arc::new(StoredFile { size: file.metadata()?.len(), file }))
    }

    fn claim(&mut self, first_file: &str) -> Result<()> {
        use io::ErrorKind::{AlreadyExists, NotADirectory, NotFound};
        let missing: Vec<_> = self.path.ancestors().take_while(|dir| !dir.exists()).collect();
        for directory in missing.into_iter().rev() {
            match fs::create_dir(directory) {
                Ok(()) => self.made_directories.push(directory.to_owned()),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error.into()),
            }
        }
        let marker = self.path.join(UNFINISHED_FILE);
        let is_empty = self.path.is_dir() && fs::read_dir(&self.path)?.next().is_none();
        let claim = match File::options().write(true).create_new(is_empty).open(&marker) {
            Err(error) if matches!(error.kind(), AlreadyExists | NotFound | NotADirectory) => {
                return Err(taken());
            }
            opened => opened?,
        };
        // What a killed writer has left is cleared, so that running its job again just works.
        let is_ours = |name: &String| {
            name == UNFINISHED_FILE
                || name.starts_with(PART_PREFIX)
                || *name == format!("{MANIFEST_FILE}.tmp")
        };
        let is_locked = claim.try_lock().is_ok() && claim.metadata()?.nlink() > 0;
        let files = self.list()?;
        if !is_locked || !files.keys().all(is_ours) {
            return Err(taken());
        }
        self.claim = Some(claim);
        let mut left = files.keys().filter(|name| *name != UNFINISHED_FILE);
        left.try_for_each(|name| fs::remove_file(self.path.join(name)))?;
        Ok(File::create(self.path.join(first_file)).map(drop)?)
    }

    fn write(&self, name: &str, write: Writing) -> Result<()> {
        let file = File::create(self.path.join(name))?;
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, Writeback::new(&file));
        write(&mut out)?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        self.sync_earlier(Some(file))
    }

    fn write_whole(&self, name: &str, write: Writing) -> Result<()> {
        let attempt = format!("{name}.{}{ATTEMPT_SUFFIX}", uuid::Uuid::new_v4().simple());
        let unshared =
            "the directory is not on this machine. Use a path that every machine shares.";
        if !self.path.join(UNFINISHED_FILE).exists() {
            return Err(Error::invalid(unshared));
        }
        (self.write(&attempt, write).and_then(|()| self.sync_earlier(None)))
            .and_then(|()| Ok(fs::rename(self.path.join(&attempt), self.path.join(name))?))
            .inspect_err(|_| drop(fs::remove_file(self.path.join(&attempt))))
    }

    fn tidy(&self) {
        let files = self.list().unwrap_or_default().into_keys();
        let attempts =
            files.filter(|name| name.starts_with(PART_PREFIX) && name.ends_with(ATTEMPT_SUFFIX));
        attempts.for_each(|name| drop(fs::remove_file(self.path.join(name))));
    }

    fn commit(&self, manifest: &[u8]) -> Result<()> {
        // The manifest goes last, so that a crash cannot leave it without one of its parts.
        self.sync_earlier(None)?;
        sync_directory(&self.path)?;
        self.made_directories.iter().filter_map(|dir| dir.parent()).try_for_each(sync_directory)?;
        if self.made_directories.is_empty() {
            // Whoever made it may not have synced it. Its parent need not be readable.
            let _ = self.path.parent().map(sync_directory);
        }
        commit_file(&self.path.join(MANIFEST_FILE), manifest)?;
        // Beside a manifest it means nothing, so it need not be gone for good.
        Ok(fs::remove_file(self.path.join(UNFINISHED_FILE))?)
    }

    fn abandon(&self, files: &[String]) {
        files.iter().for_each(|file| drop(fs::remove_file(self.path.join(file))));
        self.claim.as_ref().inspect(|_| drop(fs::remove_file(self.path.join(UNFINISHED_FILE))));
        self.made_directories.iter().rev().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

/// Read and not mapped, so that a file cut short under a reader is an error and not `SIGBUS`.
struct StoredFile {
    file: File,
    size: u64,
}

impl ReadAt for StoredFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn is_local(&self) -> bool {
        true
    }

    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, offset).map_err(damage)
    }
}

fn damage(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => directory::missing(),
        io::ErrorKind::UnexpectedEof => directory::cut_short(),
        _ => error.into(),
    }
}
