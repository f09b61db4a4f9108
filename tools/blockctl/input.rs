//! A file that the user names, or standard input.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use blockd::{Error, ErrorKind, Result, types::Context};

/// The start of a message about a file that failed.
pub fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", label(path))
}

pub fn label(path: &Path) -> String {
    if is_standard(path) { "standard input".into() } else { path.display().to_string() }
}

/// Whether the path stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path == "-"
}

/// Errors from reading it name the file.
pub struct Input {
    path: PathBuf,
    pub file: File,
    /// What was left to read when it was opened, if it is a regular file.
    pub len: Option<u64>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = match is_standard(path) {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open(path),
        };
        let mut file = opened.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                Error::new(ErrorKind::NotFound, "there is no such file. Check the path.")
            }
            _ => cause.into(),
        })?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(Error::invalid(format!(
                "it is a directory. Name a file in it; `blockctl import` takes several, as in {}",
                path.join("*.parquet").display()
            )));
        }
        let position = file.stream_position().ok().filter(|_| metadata.is_file());
        let len = position.map(|position| metadata.len().saturating_sub(position));
        Ok(Self { path: path.to_owned(), file, len })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        Ok(self.file.read(out).context(|| cannot("read", &self.path))?)
    }
}
