//! Standard output, and files that appear whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{self, Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use blockd::{Error, ErrorKind, Result, checkpoint::Writeback, types::Context};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use serde::Serialize;

use crate::input::cannot;

/// The mode of a new file, before the umask.
const NEW_FILE_MODE: u32 = 0o666;

/// Linux's own limit.
const MAX_SYMLINKS: usize = 40;

/// Kept on the side, because the cause does not survive the error types between here and `main`.
static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Whether a write met a closed pipe, which is the reader's choice and not a failure.
pub fn reader_has_left() -> bool {
    READER_HAS_LEFT.load(Ordering::Relaxed)
}

/// An unbuffered writer that notices a closed pipe.
pub struct Output<'a>(&'a mut (dyn Write + Send));

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(|error| {
            READER_HAS_LEFT.fetch_or(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints `text` and a newline.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    to_stdout(|mut out| Ok(out.write_all(&[text.as_ref(), b"\n"].concat())?))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_json_text(&serde_json::to_string_pretty(value).map_err(io::Error::from)?)
}

pub fn print_json_text(json: &str) -> Result<()> {
    print(blockd::types::text::escape_in_strings(json))
}

pub fn to_stdout(write: impl FnOnce(Output) -> Result<()>) -> Result<()> {
    blame(write(Output(&mut stdout()?)), || "cannot write to standard output".into())
}

/// Replaces the file at `path` only if `write` succeeds. A device or a pipe is written directly.
pub fn to_file(path: &Path, write: impl FnOnce(Output) -> Result<()>) -> Result<()> {
    let attempt = || match replaceable(path)? {
        Some(target) => replace(&target, write),
        None => write(Output(&mut open_stream(path)?)),
    };
    blame(attempt(), || cannot("write", path))
}

/// Names the output, unless the fault is in what was being read from the store.
fn blame(outcome: Result<()>, what: impl FnOnce() -> String) -> Result<()> {
    match outcome.as_ref().map_err(Error::kind) {
        Err(
            ErrorKind::Corrupt | ErrorKind::NotFound | ErrorKind::Lost | ErrorKind::Unavailable,
        ) => outcome,
        _ => outcome.context(what),
    }
}

fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Where `path` leads, unless that is a device, a pipe or a descriptor that someone has open.
fn replaceable(path: &Path) -> Result<Option<PathBuf>> {
    let mut path = path::absolute(path)?;
    for _ in 0..MAX_SYMLINKS {
        if path.is_dir() {
            return Err(Error::invalid("it is a directory. Name a file in it."));
        }
        let directory = directory_of(&path);
        let directory = fs::canonicalize(directory).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::invalid(format!(
                "there is no directory {}. Make it first.",
                directory.display()
            )),
            _ => cause.into(),
        })?;
        // `/dev/stdout` and `/dev/fd/N` lead here, even when they stand for a regular file.
        if directory.starts_with("/proc") {
            return Ok(None);
        }
        match fs::read_link(&path) {
            Ok(target) => path = directory.join(target),
            Err(_) => return Ok((path.is_file() || !path.exists()).then_some(path)),
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn open_stream(path: &Path) -> io::Result<File> {
    let (stdout, named) = (stdout()?, fs::metadata(path)?);
    let ours = stdout.metadata()?;
    // Opening standard output anew would lose its position, and fails if it is a socket.
    match (ours.dev(), ours.ino()) == (named.dev(), named.ino()) {
        true => Ok(stdout),
        false => File::options().write(true).append(named.is_file()).open(path),
    }
}

fn replace(path: &Path, write: impl FnOnce(Output) -> Result<()>) -> Result<()> {
    // A rename would get past a file's own write protection.
    let old_permissions = match File::options().write(true).open(path) {
        Ok(old) => Some(old.metadata()?.permissions()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    let fill = |file: &File| -> Result<()> {
        old_permissions.map(|old| file.set_permissions(old)).transpose()?;
        write(Output(&mut Writeback::new(file)))?;
        Ok(file.sync_all()?)
    };
    let (directory, mut temporary) = (directory_of(path), tempfile::Builder::new());
    temporary.prefix(".blockctl-");
    // A file with no name leaves nothing behind even when the process is killed.
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let filled = match rustix::fs::open(directory, flags, Mode::from_raw_mode(NEW_FILE_MODE)) {
        Ok(unnamed) => {
            let file = File::from(unnamed);
            fill(&file)?;
            let source = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| {
                Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
            };
            temporary.make_in(directory, link)?.into_temp_path()
        }
        Err(_) => {
            temporary.permissions(Permissions::from_mode(NEW_FILE_MODE));
            let named = temporary.tempfile_in(directory)?;
            fill(named.as_file())?;
            named.into_temp_path()
        }
    };
    Ok(filled.persist(path).map_err(io::Error::from)?)
}
