//! Writes the files of a checkpoint on a local file system: all of them, or none.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::fd::AsRawFd,
    path::{self, Path, PathBuf},
};

use super::{directory::Directory, manifest::MANIFEST_FILE};
use crate::types::{Error, Result};

/// Gathers the small chunks of a wide table. Larger writes go straight through.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// The disk is set to work after this much, so that little is left for the final sync.
const WRITEBACK_BYTES: u64 = 1 << 20;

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

/// A checkpoint that has no manifest yet. Dropping it removes what it made, and nothing else.
pub struct Draft {
    path: PathBuf,
    /// Outermost first.
    made_directories: Vec<PathBuf>,
    made_files: Vec<PathBuf>,
    /// The last file. It is synced after the next is written, by when that takes no waiting.
    unsynced: Option<File>,
}

impl Draft {
    /// Makes the directory and its parents, or takes one that is empty.
    pub fn create(path: &Path) -> Result<Self> {
        let path = path::absolute(path)?;
        let mut draft = Self {
            path: path.clone(),
            made_directories: Vec::new(),
            made_files: Vec::new(),
            unsynced: None,
        };
        let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
        for directory in missing.into_iter().rev() {
            match fs::create_dir(directory) {
                Ok(()) => draft.made_directories.push(directory.to_owned()),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error.into()),
            }
        }
        if !path.is_dir() || fs::read_dir(&path)?.next().is_some() {
            return Err(taken());
        }
        Ok(draft)
    }

    /// Makes a file of what `write` writes. It is durable once the draft is committed.
    pub fn add_file<T>(
        &mut self,
        name: &str,
        write: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        let path = self.path.join(name);
        // Of two writers that both found the directory empty, only one can make the first part.
        let file = File::create_new(&path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => taken(),
            _ => error.into(),
        })?;
        self.made_files.push(path);
        let mut out = BufWriter::with_capacity(
            WRITE_BUFFER_BYTES,
            Writeback { file, written_bytes: 0, started_bytes: 0 },
        );
        let written = write(&mut out)?;
        let file = out.into_inner().map_err(io::IntoInnerError::into_error)?.file;
        self.unsynced.replace(file).map_or(Ok(()), |earlier| earlier.sync_all())?;
        Ok(written)
    }

    /// Turns the draft into a checkpoint.
    pub fn commit(mut self, manifest: &[u8]) -> Result<Directory> {
        // The manifest goes last, so that a crash cannot leave it without one of its parts.
        self.unsynced.take().map_or(Ok(()), |last| last.sync_all())?;
        sync_directory(&self.path)?;
        self.made_directories.iter().filter_map(|dir| dir.parent()).try_for_each(sync_directory)?;
        let path = self.path.join(MANIFEST_FILE);
        self.made_files.push(path.clone());
        commit_file(&path, manifest)?;
        self.made_files.clear();
        self.made_directories.clear();
        Ok(Directory(self.path.clone()))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The error that ended the write matters more than any from cleaning up after it.
        self.made_files.iter().rev().for_each(|file| drop(fs::remove_file(file)));
        self.made_directories.iter().rev().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

/// A file whose bytes start on their way to the disk as they are written.
struct Writeback {
    file: File,
    written_bytes: u64,
    started_bytes: u64,
}

impl Write for Writeback {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.write(bytes)?;
        self.written_bytes += len as u64;
        // A page that is still being filled would be written twice.
        let (start, end) =
            (self.started_bytes, self.written_bytes / WRITEBACK_BYTES * WRITEBACK_BYTES);
        if end > start {
            let (file, flags) = (self.file.as_raw_fd(), libc::SYNC_FILE_RANGE_WRITE);
            // SAFETY: the call takes no pointers. It is only a hint: the sync reports any failure.
            unsafe { libc::sync_file_range(file, start as _, (end - start) as _, flags) };
            self.started_bytes = end;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn taken() -> Error {
    Error::invalid("the path already exists. Choose another, or delete it first.")
}
