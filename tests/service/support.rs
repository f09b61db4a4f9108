//! A directory that any user can enter, the commands in it, and daemons that are started by hand.

use std::{
    fs::{self, File, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output},
    thread,
    time::{Duration, Instant},
};

use blockd::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Long enough that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Ids that need no account.
pub const SERVICE: u32 = 61_000;
pub const GROUP: u32 = 61_500;

pub struct Site(TempDir);

impl Site {
    /// The commands are put here, since other users may be unable to reach the build directory.
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::set_permissions(site.0.path(), Permissions::from_mode(0o777)).unwrap();
        for (built, name) in
            [(env!("CARGO_BIN_EXE_blockd"), "blockd"), (env!("CARGO_BIN_EXE_blockctl"), "blockctl")]
        {
            // A copy made by this process could still be open in a child of another thread.
            if fs::hard_link(built, site.path(name)).is_err() {
                succeeds(Command::new("cp").arg(built).arg(site.path(name)));
            }
        }
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("data/blockd.sock")
    }

    /// `line` is split at its spaces, and runs here.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let program = words.next().unwrap();
        let mut command = match program.strip_prefix("./") {
            Some(ours) => Command::new(self.path(ours)),
            None => Command::new(program),
        };
        command.args(words).current_dir(self.0.path()).env("BLOCKD_SOCKET", self.socket());
        command.env_remove("NOTIFY_SOCKET").env_remove("JOURNAL_STREAM");
        command
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o644)).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        let log = File::create(self.path("log")).unwrap();
        Running(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    /// Returns once the daemon answers.
    pub fn start(&self, command: &mut Command) -> (Running, Client) {
        let mut daemon = self.spawn(command);
        eventually("the daemon listens", || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", self.log());
            self.log().contains("blockd is listening")
        });
        (daemon, Client::connect_to(self.socket()).unwrap())
    }
}

/// Dropping it kills it.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn unprivileged(command: &mut Command) -> &mut Command {
    if geteuid().is_root() { command.uid(SERVICE).gid(GROUP) } else { command }
}

/// Says so if the test cannot run.
pub fn is_root() -> bool {
    if !geteuid().is_root() {
        eprintln!("skipped: only root can become other users");
    }
    geteuid().is_root()
}

fn run(command: &mut Command) -> (Output, String) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    (output, text)
}

/// Returns standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let (output, text) = run(command);
    assert!(output.status.success(), "{command:?}: {}: {text}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn fails(command: &mut Command, phrases: &[&str]) {
    let (output, text) = run(command);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {}: {text}", output.status);
    assert_has(&text, phrases);
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    let missing = Vec::from_iter(phrases.iter().filter(|phrase| !text.contains(**phrase)));
    assert!(missing.is_empty(), "{missing:?} not in:\n{text}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..len.div_ceil(8)).flat_map(|_| random.u64(..).to_le_bytes()).take(len).collect()
}

pub fn numbers(rows: i64) -> arrow_array::RecordBatch {
    let column = std::sync::Arc::new(arrow_array::Int64Array::from_iter_values(0..rows));
    arrow_array::RecordBatch::try_from_iter([("n", column as _)]).unwrap()
}

pub fn read_source(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}
