//! What a checkpoint needs of the place where its files are.

use std::{
    collections::HashMap,
    fmt::Debug,
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::local::Local;
use crate::{
    codec::ReadAt,
    types::{Error, Result},
};

/// The size of each file, by name.
pub type Listing = HashMap<String, u64>;

pub type Writing<'a> = Box<dyn FnOnce(&mut dyn Write) -> Result<()> + 'a>;

pub trait Directory: Debug + Send + Sync {
    fn path(&self) -> &Path;

    fn list(&self) -> Result<Listing>;

    fn open(&self, name: &str) -> Result<Arc<dyn ReadAt>>;

    /// Takes a directory that is new or empty, by making an empty file in it. Of two writers that
    /// both find it empty, only one can.
    fn claim(&mut self, first_file: &str) -> Result<()>;

    /// Makes or replaces a file. It is durable after [`Self::commit`].
    fn write(&self, name: &str, write: Writing) -> Result<()>;

    /// As [`Self::write`], for any process: the file appears whole and durable, or not at all.
    fn write_whole(&self, name: &str, write: Writing) -> Result<()> {
        self.write(name, write)
    }

    /// Removes what a killed [`Self::write_whole`] has left.
    fn tidy(&self) {}

    fn commit(&self, manifest: &[u8]) -> Result<()>;

    /// Removes the files, and what `claim` made. The error that ended the write matters more than
    /// any from this.
    fn abandon(&self, files: &[String]);
}

/// Touches nothing.
pub fn at(path: &Path) -> Result<Box<dyn Directory>> {
    let bytes = path.as_os_str().as_bytes();
    let (scheme, rest) =
        bytes.split_at(bytes.iter().take_while(|b| b.is_ascii_alphanumeric()).count());
    match (&scheme.to_ascii_lowercase()[..], rest) {
        // Python's `pathlib` leaves a URL only one slash.
        #[cfg(feature = "s3")]
        (b"s3" | b"s3a", [b':', b'/', rest @ ..]) => Ok(Box::new(super::s3::Prefix::new(rest)?)),
        ([_, ..], [b':', b'/', b'/', ..]) => Err(Error::invalid(format!(
            "{}:// paths are not supported. Give a local path{}.",
            scheme.escape_ascii(),
            if cfg!(feature = "s3") { " or s3://" } else { ", or build with the s3 feature" }
        ))),
        _ => Ok(Box::new(Local::new(path)?)),
    }
}

/// The path as it will be whatever the working directory is later.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    Ok(at(path)?.path().to_owned())
}

pub fn taken() -> Error {
    Error::invalid("the path already exists. Choose another, or delete it first.")
}

pub fn missing() -> Error {
    Error::corrupt("the file is missing")
}

pub fn cut_short() -> Error {
    Error::corrupt("the file is cut short")
}
