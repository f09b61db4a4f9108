//! Runs an action on several threads, and again if what it read has been redone meanwhile.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use indicatif::ProgressBar;
use uuid::Uuid;

use super::{
    Dataset,
    evaluate::{Evaluator, Want},
    node::{Node, Recipe},
};
use crate::{
    client::{Table, claim::patiently},
    protocol::DatasetRequest,
    types::{
        Error, ErrorKind, INTERRUPT_INTERVAL, Result, check_interrupt,
        limits::MAX_BATCH_NAMES,
        progress::{self, Total},
    },
};

const MAX_ATTEMPTS: usize = 8;

/// As much as a main thread has, since the caller's functions run on it.
const WORKER_STACK_BYTES: usize = 8 << 20;

/// What the threads of one action share.
pub struct Action<'a> {
    pub holder: u64,
    pub progress: &'a ProgressBar,
    work: Mutex<Work>,
    changed: Condvar,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct Work {
    unstarted: Range<u32>,
    unfinished: usize,
    /// Shuffles that idle threads can help with, and the outputs that they have not tried.
    shuffles: Vec<(Arc<Node>, Arc<Recipe>, Range<u32>)>,
    offered: HashSet<Uuid>,
    failure: Option<Error>,
    times: Vec<(Uuid, u64)>,
}

enum Task {
    Partition(u32),
    ShuffleOutput(Arc<Node>, Arc<Recipe>, u32),
}

impl Dataset {
    /// Gives each of the partitions to `each`. Returns what that made of them, and how often the
    /// dataset had been redone.
    pub(super) fn run<T: Send>(
        &self,
        numbers: Range<u32>,
        want: Want,
        each: impl Fn(u32, Table) -> Result<T> + Sync,
    ) -> Result<(Vec<T>, u64)> {
        self.write_pending_checkpoints()?;
        self.0.client.release(Vec::new());
        self.run_since(self.0.describe()?.redone, numbers, want, each)
    }

    /// The next part of an action that has begun, and so waits for a daemon that is restarting.
    pub(super) fn run_more(&self, numbers: Range<u32>, want: Want) -> Result<(Vec<Table>, u64)> {
        self.run_since(patiently(|| self.0.describe())?.redone, numbers, want, |_, table| Ok(table))
    }

    fn run_since<T: Send>(
        &self,
        mut redone: u64,
        numbers: Range<u32>,
        want: Want,
        each: impl Fn(u32, Table) -> Result<T> + Sync,
    ) -> Result<(Vec<T>, u64)> {
        let root = &self.0;
        for _ in 0..MAX_ATTEMPTS {
            let (results, mut times) = attempt(root, numbers.clone(), want, &each)?;
            let now = loop {
                let compute_ns = times.split_off(times.len().saturating_sub(MAX_BATCH_NAMES));
                let report =
                    || DatasetRequest::Report { id: root.id, compute_ns: compute_ns.clone() };
                let now = patiently(|| root.ask(report))?.redone;
                if times.is_empty() {
                    break now;
                }
            };
            if std::mem::replace(&mut redone, now) == now {
                return Ok((results, now));
            }
        }
        Err(came_out_different(root))
    }
}

pub fn came_out_different(node: &Node) -> Error {
    let message = format!(
        "a shuffle before {} was lost, and came out different when it was computed again. \
         Checkpoint its input, or make the functions before it give the same rows each time.",
        node.title()
    );
    Error::new(ErrorKind::Lost, message)
}

type Times = Vec<(Uuid, u64)>;

fn attempt<T: Send>(
    root: &Arc<Node>,
    numbers: Range<u32>,
    want: Want,
    each: &(impl Fn(u32, Table) -> Result<T> + Sync),
) -> Result<(Vec<T>, Times)> {
    let (holder, count) = (root.client.holder()?, numbers.len());
    let threads = root.client.threads().min(if root.follows_shuffle { usize::MAX } else { count });
    progress::show("computing", Total::Partitions(count as u64), |progress| {
        let work = Mutex::new(Work { unstarted: numbers, unfinished: count, ..Work::default() });
        let (changed, has_failed) = Default::default();
        let action = Action { holder, progress, work, changed, has_failed };
        let mut results = thread::scope(|scope| {
            let work = || action.work(root, want, each);
            let spawn = |_| {
                let builder = thread::Builder::new().name("blockd-worker".into());
                // With fewer threads than asked for, the work only takes longer.
                builder.stack_size(WORKER_STACK_BYTES).spawn_scoped(scope, work).ok()
            };
            let others: Vec<_> = (1..threads).filter_map(spawn).collect();
            let mut results = work();
            for other in others {
                results
                    .extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        let Work { failure, times, .. } = std::mem::take(&mut *action.lock());
        results.sort_unstable_by_key(|&(number, _)| number);
        failure.map_or(Ok((results.into_iter().map(|(_, result)| result).collect(), times)), Err)
    })
}

impl Action<'_> {
    fn lock(&self) -> MutexGuard<'_, Work> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work<T>(
        &self,
        root: &Arc<Node>,
        want: Want,
        each: impl Fn(u32, Table) -> Result<T>,
    ) -> Vec<(u32, T)> {
        let _on_panic = StopOthers(self);
        let (mut results, mut evaluator) = (Vec::new(), Evaluator::new(self));
        let mut work = || {
            let mut has_finished_one = false;
            while let Some(task) = self.next_task(has_finished_one)? {
                has_finished_one = matches!(task, Task::Partition(_));
                match task {
                    Task::Partition(number) => {
                        let table = evaluator.partition(root, number, want)?;
                        results.push((number, each(number, table)?));
                        self.progress.inc(1);
                    }
                    Task::ShuffleOutput(node, recipe, number) => {
                        evaluator.shuffle_output(&node, &recipe, number)?
                    }
                }
            }
            Ok(())
        };
        if let Err(error) = work() {
            self.fail(error);
        }
        self.lock().times.extend(evaluator.times);
        results
    }

    fn next_task(&self, has_finished_one: bool) -> Result<Option<Task>> {
        let mut work = self.lock();
        work.unfinished -= usize::from(has_finished_one);
        loop {
            if work.unfinished == 0 || work.failure.is_some() {
                self.changed.notify_all();
                return Ok(None);
            }
            if let Some(number) = work.unstarted.next() {
                return Ok(Some(Task::Partition(number)));
            }
            while let Some((node, recipe, untried)) = work.shuffles.last_mut() {
                match untried.next_back() {
                    Some(n) => {
                        return Ok(Some(Task::ShuffleOutput(node.clone(), recipe.clone(), n)));
                    }
                    None => drop(work.shuffles.pop()),
                }
            }
            let waited = self.changed.wait_timeout(work, INTERRUPT_INTERVAL);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            drop(guard);
            if wait.timed_out() {
                check_interrupt()?;
            }
            work = self.lock();
        }
    }

    /// Lets idle threads compute the outputs of a shuffle.
    pub fn offer_shuffle(&self, node: &Arc<Node>, recipe: &Arc<Recipe>) {
        let mut work = self.lock();
        if work.offered.insert(node.id) {
            work.shuffles.push((node.clone(), recipe.clone(), 0..recipe.parents[0].partitions));
            self.changed.notify_all();
        }
    }

    /// Ends a thread's work once another has failed. Only the first failure is reported.
    pub fn check_running(&self) -> Result<()> {
        match self.has_failed.load(Ordering::Relaxed) {
            true => Err(stopped()),
            false => Ok(()),
        }
    }

    fn fail(&self, error: Error) {
        self.lock().failure.get_or_insert(error);
        self.has_failed.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Interrupted, "another partition failed")
}

struct StopOthers<'a>(&'a Action<'a>);

impl Drop for StopOthers<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.fail(stopped());
        }
    }
}
