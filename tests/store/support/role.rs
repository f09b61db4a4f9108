//! Other processes: this binary again, running part of the same test.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    panic::{self, AssertUnwindSafe, Location},
    path::Path,
    process::{self, Child, ChildStdout, Command, Stdio},
    thread,
};

const ROLE: &str = "BLOCKD_TEST_ROLE";
const SOCKET: &str = "BLOCKD_TEST_SOCKET";
const PAUSED: &str = "the role has paused";
const FINISHED: &str = "the role has finished";

/// What another process is to do. Declare it first in its test, since that process runs the test
/// up to the declaration.
pub struct Role(String);

impl Role {
    /// `act` gets the path of a socket.
    #[track_caller]
    pub fn new(act: impl FnOnce(&Path)) -> Self {
        let id = Location::caller().to_string();
        if env::var(ROLE).is_ok_and(|role| role == id) {
            act(Path::new(&env::var_os(SOCKET).unwrap()));
            println!("{FINISHED}");
            process::exit(0);
        }
        Self(id)
    }

    pub fn spawn(&self, socket: &Path) -> Actor {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(ROLE, &self.0)
            .env(SOCKET, socket)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Actor { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

/// For a test that changes its whole process, or forks: the child would pin other tests' views.
#[track_caller]
pub fn in_own_process(test: impl FnOnce()) {
    Role::new(|_| test()).spawn(Path::new("")).finish();
}

/// In a role, waits for [`Actor::finish`].
pub fn pause() {
    println!("{PAUSED}");
    assert!(io::stdin().read_line(&mut String::new()).unwrap() > 0, "the test has ended");
}

/// A process in a role. Dropping it kills it.
pub struct Actor {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Actor {
    /// Waits until it calls [`pause`].
    pub fn paused(mut self) -> Self {
        self.expect(PAUSED);
        self
    }

    /// Lets it run to its end, which it must reach without a panic.
    pub fn finish(mut self) {
        // One that never pauses may have ended already.
        let _ = self.child.stdin.take().unwrap().write_all(b"\n");
        self.expect(FINISHED);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn expect(&mut self, words: &str) {
        let said = (&mut self.stdout).lines().any(|line| line.unwrap().ends_with(words));
        assert!(said, "the other process failed: {}", self.child.wait().unwrap());
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A forked child.
pub struct Forked(libc::pid_t);

/// Runs `act` in a forked child.
pub fn fork(act: impl FnOnce()) -> Forked {
    // SAFETY: glibc's allocator survives a fork, and the child leaves by `_exit`.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    if pid == 0 {
        // SAFETY: `alarm` has no preconditions. It ends a child that deadlocks.
        unsafe { libc::alarm(super::PATIENCE.as_secs() as u32) };
        let panicked = panic::catch_unwind(AssertUnwindSafe(act)).is_err();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(panicked.into()) }
    }
    Forked(pid)
}

impl Forked {
    /// Waits for its end, which it must reach without a panic.
    pub fn finish(self) {
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(self.0, &raw mut status, 0) };
        assert_eq!(status, 0, "the forked child failed");
    }
}
