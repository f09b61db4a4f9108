//! Collects what each call that is computing reads.
//!
//! A read on a thread that is computing belongs to that thread's calls. One on any other thread,
//! such as a library's pool, may be for any call, and counts for all.

use std::{
    cell::Cell,
    collections::HashSet,
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    process,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
};

use blockd::types::PerProcess;
use pyo3::prelude::*;
use rustix::thread::{Pid, gettid};

use super::{
    files::{self, ABSENT},
    hooks,
    inputs::{Inputs, Look, State, Subject},
};
use crate::{client::Client, errors::detached};

static ACTIVE: PerProcess<Mutex<Vec<Arc<Call>>>> = PerProcess::new();

/// This process's id while it has an active call, and so never that of a child.
static ACTIVE_IN: AtomicU32 = AtomicU32::new(0);

/// Where Python and its packages are. Their versions stand for their files.
static LIBRARIES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// A call may read only the footers of many files, and hashing them all would cost far more.
const MAX_HASHED_BYTES: u64 = 256 << 20;

thread_local! {
    static IS_PAUSED: Cell<bool> = const { Cell::new(false) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn active() -> MutexGuard<'static, Vec<Arc<Call>>> {
    lock(ACTIVE.get(Mutex::default))
}

/// Whether this thread's reads are being recorded. It is safe to ask after `vfork`.
pub fn is_observed() -> bool {
    let active_in = ACTIVE_IN.load(Ordering::Relaxed);
    active_in != 0 && active_in == process::id() && !IS_PAUSED.get()
}

/// Stops or resumes the recording of this thread's reads. Returns what it was.
#[pyfunction]
pub fn pause_recording(is_paused: bool) -> bool {
    IS_PAUSED.replace(is_paused)
}

/// Records none of the reads that `work` makes.
pub fn unobserved<T>(work: impl FnOnce() -> T) -> T {
    let was_paused = IS_PAUSED.replace(true);
    let outcome = work();
    IS_PAUSED.set(was_paused);
    outcome
}

/// The calls that this thread may be working for.
fn concerned() -> Vec<Arc<Call>> {
    let (mut calls, thread) = (active().clone(), gettid());
    if calls.iter().any(|call| call.thread == thread) {
        calls.retain(|call| call.thread == thread);
    }
    calls
}

fn is_ignored(path: &Path) -> bool {
    let is_pythons = |part| ["__pycache__", "site-packages", "dist-packages"].contains(&part);
    // IPython writes its history on a thread of its own, while a cell runs.
    let is_history = |part: &str| part.starts_with("history.sqlite");
    let mut parts = path.iter().filter_map(|part| part.to_str());
    parts.any(|part| is_pythons(part) || is_history(part))
        || LIBRARIES.get().into_iter().flatten().any(|library| path.starts_with(library))
}

/// Notes a read that is about to happen. A file's content is hashed if it `may_compare`.
fn record(subject: Subject, client: Option<&blockd::Client>, may_compare: bool) {
    let mut calls = concerned();
    calls.retain(|call| !lock(&call.seen).inputs.0.contains_key(&subject));
    let Some(first) = calls.first() else { return };
    if let Subject::Path(path, Look::Content | Look::Status) = &subject {
        files::settle(path.as_ref());
    }
    // What cannot be marked now gets a mark that nothing has later.
    let mark = subject.mark(client.unwrap_or(&first.client)).unwrap_or(u128::MAX);
    let compares =
        |call: &Arc<Call>| !call.reads_times && lock(&call.seen).hashed_bytes < MAX_HASHED_BYTES;
    let path = subject.path().filter(|_| may_compare && calls.iter().any(compares));
    let state = State { mark, content: path.and_then(|path| files::content(path, None)) };
    calls.iter().for_each(|call| call.add(&subject, state));
}

pub fn read_path(path: &Path, look: Look, may_compare: bool) {
    if !is_ignored(path) {
        record(Subject::Path(path.into(), look), None, may_compare);
    }
}

pub fn wrote(path: &Path) {
    for call in concerned() {
        lock(&call.seen).written.insert(path.into());
    }
}

pub fn read_working_directory() {
    concerned().iter().for_each(|call| call.add(&Subject::WorkingDirectory, call.directory));
}

pub fn read_name(client: &blockd::Client, name: &str) {
    if is_observed() {
        let subject = Subject::Name { socket: client.socket().into(), name: name.into() };
        unobserved(|| record(subject, Some(client), false));
    }
}

pub fn read_names(client: &blockd::Client, prefix: &str) {
    if is_observed() {
        let subject = Subject::Names { socket: client.socket().into(), prefix: prefix.into() };
        unobserved(|| record(subject, Some(client), false));
    }
}

struct Call {
    client: blockd::Client,
    thread: Pid,
    /// The working directory that it began in.
    directory: State,
    /// Whether a file's times may be part of its result.
    reads_times: bool,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    inputs: Inputs,
    /// The files that it wrote, and the directories that it made.
    written: HashSet<PathBuf>,
    /// What it read only after writing it.
    own: HashSet<PathBuf>,
    hashed_bytes: u64,
}

fn is_within(paths: &HashSet<PathBuf>, path: &Path) -> bool {
    !paths.is_empty() && path.ancestors().any(|path| paths.contains(path))
}

impl Call {
    fn add(&self, subject: &Subject, state: State) {
        let mut seen = lock(&self.seen);
        if seen.inputs.0.contains_key(subject) {
            return;
        }
        if let Some(path) = subject.path().filter(|path| is_within(&seen.written, path)) {
            seen.own.insert(path.into());
        }
        let state = match subject {
            Subject::WorkingDirectory => self.directory,
            _ => State { content: state.content.filter(|_| !self.reads_times), ..state },
        };
        seen.hashed_bytes += state.content.map_or(0, |(size, _)| size);
        seen.inputs.0.insert(subject.clone(), state);
    }

    /// Takes the call's own doings out of its inputs, and returns the first that changed under it.
    fn conclude(&self) -> Option<String> {
        let Seen { inputs, written, own, .. } = std::mem::take(&mut *lock(&self.seen));
        let (mut kept, mut change) = (Inputs::default(), None);
        for (mut subject, mut state) in inputs.0 {
            if let Subject::Path(path, look) = &mut subject {
                if own.contains(Path::new(path)) && fs::symlink_metadata(&path).is_err() {
                    continue;
                }
                if *look == Look::Status && is_within(&written, path.as_ref()) {
                    (*look, state.mark) = (Look::Existence, files::mark(path.as_ref(), false));
                }
            }
            // A call may change its own working directory.
            if change.is_none() && subject != Subject::WorkingDirectory {
                let now = subject.mark(&self.client);
                change = (now != Some(state.mark)).then(|| subject.change(state.mark, now));
            }
            // The content sorts first, and says all that the status does.
            let is_covered = matches!(&subject, Subject::Path(path, Look::Status)
                if kept.0.contains_key(&Subject::Path(path.clone(), Look::Content)));
            let found = subject.path().filter(|_| state.mark != ABSENT).map(fs::metadata);
            let kind = found.and_then(Result::ok).map(|found| found.file_type());
            if let Subject::Path(path, Look::Content) = &subject
                && kind.is_some_and(|kind| kind.is_fifo())
            {
                change.get_or_insert_with(|| format!("the pipe {} was used up", path.display()));
            }
            if !is_covered && kind.is_none_or(|kind| kind.is_file() || kind.is_dir()) {
                kept.0.insert(subject, state);
            }
        }
        lock(&self.seen).inputs = kept;
        change
    }
}

/// The reads of one call, from now until it is finished.
#[pyclass(frozen, module = "blockd._native")]
pub struct Recording(Arc<Call>);

impl Recording {
    pub fn inputs(&self) -> Inputs {
        lock(&self.0.seen).inputs.clone()
    }

    pub fn include(&self, inputs: &Inputs) {
        inputs.0.iter().for_each(|(subject, &state)| self.0.add(subject, state));
    }

    fn deactivate(&self) {
        let mut calls = active();
        calls.retain(|call| !Arc::ptr_eq(call, &self.0));
        ACTIVE_IN.store(if calls.is_empty() { 0 } else { process::id() }, Ordering::Relaxed);
    }
}

#[pymethods]
impl Recording {
    #[new]
    fn new(
        py: Python,
        client: &Client,
        libraries: Vec<PathBuf>,
        reads_times: bool,
    ) -> PyResult<Self> {
        watch_new_libraries(py)?;
        LIBRARIES.get_or_init(|| libraries);
        let mark = unobserved(|| Subject::WorkingDirectory.mark(&client.0)).unwrap_or(ABSENT);
        let call = Arc::new(Call {
            client: client.0.clone(),
            thread: gettid(),
            directory: State { mark, content: None },
            reads_times,
            seen: Mutex::default(),
        });
        let mut calls = active();
        calls.push(call.clone());
        ACTIVE_IN.store(process::id(), Ordering::Relaxed);
        Ok(Self(call))
    }

    /// Returns what changed while the call ran, if anything did.
    fn finish(&self, py: Python) -> Option<String> {
        self.deactivate();
        py.detach(|| unobserved(|| self.0.conclude()))
    }

    /// Makes its inputs those of a call that is computing.
    fn lend(&self, caller: &Self) {
        caller.include(&self.inputs());
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.deactivate();
    }
}

/// Has the libraries that were loaded since the last time report their reads.
#[pyfunction]
pub fn watch_new_libraries(py: Python) -> PyResult<()> {
    detached(py, || Ok(unobserved(hooks::install)?))
}

/// Records a file as if it had been opened.
#[pyfunction]
pub fn read_file(py: Python, path: PathBuf) {
    py.detach(|| unobserved(|| hooks::opened(libc::AT_FDCWD, &path, libc::O_RDONLY)));
}
