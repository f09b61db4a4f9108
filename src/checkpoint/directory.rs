//! Reads the files of a checkpoint on a local file system.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use super::manifest::{MANIFEST_FILE, part_file};
use crate::{
    codec::ReadAt,
    types::{Error, ErrorKind, Result},
};

/// A checkpoint's directory. The path is absolute, since parts are opened long after it is given.
#[derive(Clone, Debug)]
pub struct Directory(pub PathBuf);

impl Directory {
    /// Checks that `path` is a directory with a manifest.
    pub fn find(path: &Path) -> Result<Self> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => {}
            Ok(_) => {
                return Err(Error::invalid(
                    "it is a file, not a checkpoint. Give the checkpoint's directory.",
                ));
            }
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                return Err(Error::new(ErrorKind::NotFound, "there is no such directory"));
            }
            Err(error) => return Err(error.into()),
        }
        if path.join(MANIFEST_FILE).try_exists()? {
            Ok(Self(path::absolute(path)?))
        } else if path.join(part_file(0)).try_exists()? {
            Err(Error::corrupt(
                "it has parts but no manifest, so it is unfinished or damaged. \
                 If nothing is writing it, delete it and write it again.",
            ))
        } else {
            Err(Error::invalid("the directory is not a checkpoint: it has no manifest"))
        }
    }

    pub fn size(&self, name: &str) -> Result<u64> {
        Ok(fs::metadata(self.0.join(name)).map_err(damage)?.len())
    }

    pub fn open(&self, name: &str) -> Result<Arc<dyn ReadAt>> {
        let file = File::open(self.0.join(name)).map_err(damage)?;
        Ok(Arc::new(StoredFile { size: file.metadata()?.len(), file }))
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

    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, offset).map_err(damage)
    }
}

fn damage(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::corrupt("the file is missing"),
        io::ErrorKind::UnexpectedEof => Error::corrupt("the file is cut short"),
        _ => error.into(),
    }
}
