//! Work is done in waves: a bounded amount is read, done in parallel, and handed on in order.
//!
//! Nothing is in flight between calls, so an encoder or a reader can be dropped, used on a thread
//! of the pool, or carried over a `fork`.

use std::{cmp::Reverse, iter, sync::Mutex};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;
use rayon::prelude::*;

use crate::types::{Result, parallel};

/// Below this, waking the pool costs more than it saves.
const MIN_PARALLEL_BYTES: u64 = 512 << 10;

/// Does each of `jobs`, which come to about `bytes` of work, and keeps their order.
pub fn map<J: Send, T: Send>(
    jobs: Vec<J>,
    bytes: u64,
    work: impl Fn(J) -> Result<T> + Send + Sync,
) -> Result<Vec<T>> {
    if jobs.len() < 2 || bytes < MIN_PARALLEL_BYTES {
        return jobs.into_iter().map(work).collect();
    }
    parallel::pool().install(|| jobs.into_par_iter().with_max_len(1).map(work).collect())
}

/// As [`map`], for jobs so short that waking a thread or waiting for the last would show. The
/// calling thread works too, and the costliest jobs go first. Each thread has its own `S`.
pub fn share<J: Send, T: Send, S: Default>(
    jobs: Vec<J>,
    bytes: u64,
    cost: impl Fn(&J) -> u64,
    work: impl Fn(&mut S, J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if jobs.len() < 2 || bytes < MIN_PARALLEL_BYTES {
        let mut state = S::default();
        return jobs.into_iter().map(|job| work(&mut state, job)).collect();
    }
    let mut results: Vec<_> = jobs.iter().map(|_| None).collect();
    let mut queue: Vec<_> = jobs.into_iter().zip(&mut results).collect();
    queue.sort_by_cached_key(|(job, _)| Reverse(cost(job)));
    let threads = parallel::pool().current_num_threads().min(queue.len());
    let queue = Mutex::new(queue.into_iter());
    let next = || queue.lock().expect("taking a job cannot panic").next();
    let drain = || {
        let mut state = S::default();
        while let Some((job, result)) = next() {
            *result = Some(work(&mut state, job));
        }
    };
    parallel::pool().in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| drain()));
        drain();
    });
    drop(queue);
    results.into_iter().flatten().collect()
}

/// As [`map`], while the calling thread does `io`.
pub fn map_beside<J: Send, T: Send, R>(
    jobs: Vec<J>,
    bytes: u64,
    work: impl Fn(J) -> Result<T> + Send + Sync,
    io: impl FnOnce() -> R,
) -> (Result<Vec<T>>, R) {
    if bytes < MIN_PARALLEL_BYTES {
        return (map(jobs, bytes, work), io());
    }
    let mut results = Ok(Vec::new());
    let done = parallel::pool().in_place_scope(|scope| {
        scope.spawn(|_| results = map(jobs, bytes, work));
        io()
    });
    (results, done)
}

/// A reader that calls `next` for each batch. It ends at the first error, so that a caller who
/// reads on cannot take the rest for a whole table.
pub fn batch_reader(
    schema: SchemaRef,
    mut next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static,
) -> Box<dyn RecordBatchReader + Send> {
    let mut ended = false;
    let batches = iter::from_fn(move || {
        if ended {
            return None;
        }
        let batch = next();
        ended = !matches!(batch, Ok(Some(_)));
        batch.map_err(Into::into).transpose()
    });
    Box::new(RecordBatchIterator::new(batches, schema))
}
