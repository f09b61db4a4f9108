//! Starts daemons: the user's shared one, and private ones.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{DirBuilder, File, TryLockError},
    io::{BufRead, BufReader, Read},
    os::unix::{ffi::OsStringExt, fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    thread,
    time::Duration,
};

use super::Client;
use crate::{
    shm::{self, fork::Generation},
    types::{Context, Error, ErrorKind, Result, check_interrupt, paths::READY_PREFIX},
};

const LOCK_INTERVAL: Duration = Duration::from_millis(5);

/// The `blockd` beside this program if there is one, and else the one on the `PATH`.
pub fn default_program() -> PathBuf {
    let beside = env::current_exe().ok().map(|this| this.with_file_name("blockd"));
    beside.filter(|path| path.is_file()).unwrap_or_else(|| "blockd".into())
}

/// Of all the processes that find no daemon at once, one starts it and the others wait.
pub fn start_shared(program: &Path, socket: &Path, is_running: impl Fn() -> bool) -> Result<()> {
    let dir = socket.parent().unwrap_or(Path::new("/"));
    let open_lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        File::create(dir.join("start.lock"))
    };
    let lock = open_lock().context(|| format!("cannot start a daemon in {}", dir.display()))?;
    while let Err(refusal) = lock.try_lock() {
        if let TryLockError::Error(error) = refusal {
            return Err(error.into());
        }
        check_interrupt()?;
        thread::sleep(LOCK_INTERVAL);
    }
    let mut command = Command::new(program);
    command.arg("--dir").arg(dir).arg("--socket").arg(socket).current_dir("/");
    shm::process::detach(&mut command);
    let started = match is_running() {
        true => Ok(()),
        false => spawn(command).map(|(mut go_between, _)| drop(go_between.wait())),
    };
    // Closing is not enough: a child forked meanwhile would keep the lock.
    lock.unlock()?;
    started
}

/// Returns once the daemon answers, with its socket.
fn spawn(mut command: Command) -> Result<(Child, PathBuf)> {
    let failed =
        |why: &str| Error::new(ErrorKind::Unavailable, format!("cannot start a daemon: {why}"));
    command.arg("--background").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|cause| {
        failed(&format!(
            "{}: {cause}. Install blockd, or put it on the PATH.",
            command.get_program().display()
        ))
    })?;
    let (stdout, mut stderr) =
        child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let mut line = Vec::new();
    BufReader::new(stdout).read_until(b'\n', &mut line)?;
    if let Some([socket @ .., b'\n']) = line.strip_prefix(READY_PREFIX.as_bytes()) {
        return Ok((child, OsString::from_vec(socket.to_vec()).into()));
    }
    let mut complaint = Vec::new();
    stderr.read_to_end(&mut complaint)?;
    let (status, complaint) = (child.wait()?, String::from_utf8_lossy(&complaint));
    Err(match complaint.trim().trim_start_matches("blockd: ") {
        "" => failed(&format!("it ended without a word ({status})")),
        complaint => failed(complaint),
    })
}

/// A daemon of this process's own. It stops cleanly when this is dropped, or the process dies.
///
/// ```
/// # let _daemon = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/example_daemon.rs"));
/// let dir = tempfile::tempdir()?;
/// let daemon = blockd::PrivateDaemon::start("blockd", dir.path(), ["--memory", "256MiB"])?;
/// daemon.client().put("greeting", "hello", blockd::Level::MEMORY_ONLY)?;
/// # Ok::<(), blockd::Error>(())
/// ```
#[derive(Debug)]
pub struct PrivateDaemon {
    child: Child,
    client: Client,
    started_in: Generation,
}

impl PrivateDaemon {
    /// Runs `program`, which is the `blockd` command, on `dir` with these further flags.
    pub fn start(
        program: impl AsRef<OsStr>,
        dir: impl AsRef<Path>,
        flags: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        command.arg("--dir").arg(dir.as_ref()).args(flags).env_remove("BLOCKD_SOCKET");
        // In a group of its own, it does not get the terminal's Ctrl-C before its owner is done.
        command.arg("--owner-pid").arg(process::id().to_string()).process_group(0);
        let (child, socket) = spawn(command)?;
        Ok(Self { child, client: Client::connect_to(socket)?, started_in: Generation::current() })
    }

    /// A client of this daemon.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Stops it as [`Client::stop`] does, unless it has ended or this is a forked child.
    pub fn stop(&mut self) -> Result<()> {
        if self.started_in.is_current() && matches!(self.child.try_wait(), Ok(None)) {
            match self.client.stop() {
                // It is dying already, or its socket is gone.
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    let pid = rustix::process::Pid::from_child(&self.child);
                    rustix::process::kill_process(pid, rustix::process::Signal::TERM)?;
                }
                stopped => stopped?,
            }
            self.child.wait()?;
        }
        Ok(())
    }

    /// Ends it with `SIGKILL`, as a crash would.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }
}

impl Drop for PrivateDaemon {
    fn drop(&mut self) {
        if self.stop().is_err() {
            let _ = self.kill();
        }
    }
}
