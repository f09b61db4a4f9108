//! A checkpoint's files under a prefix of an S3 bucket. Settings come from the `AWS_*` variables.

use std::{
    fmt,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig, aws::AmazonS3Builder,
    buffered::BufWriter, path::Path as Key,
};
use tokio::{io::AsyncWriteExt, runtime::Runtime, sync::Mutex};

use super::{
    directory::{self, Directory, Listing, Writing, taken},
    manifest::MANIFEST_FILE,
};
use crate::{
    codec::ReadAt,
    types::{Error, ErrorKind, INTERRUPT_INTERVAL, PerProcess, Result, check_interrupt},
};

/// Files go up and come down in pieces of this size, several at a time.
const PIECE_BYTES: usize = 8 << 20;
const PIECES_IN_FLIGHT: usize = 4;

/// An upload that has begun to end cannot be taken back, but its object can then be deleted.
const ENDING_GRACE: Duration = Duration::from_secs(10);

/// Longer than the 30 s that one attempt may take, or a stalled one would never be made again.
const RETRY_TIMEOUT: Duration = Duration::from_secs(100);
const MAX_RETRIES: usize = 8;

static RUNTIME: PerProcess<Result<Runtime>> = PerProcess::new();

type Bucket = Arc<dyn ObjectStore>;

#[derive(Clone)]
pub struct Prefix {
    url: PathBuf,
    key: Key,
    settings: Arc<AmazonS3Builder>,
    /// Its connections belong to the runtime of one process.
    bucket: Arc<PerProcess<Result<Bucket>>>,
}

impl Prefix {
    /// Takes what follows the URL's scheme.
    pub fn new(rest: &[u8]) -> Result<Self> {
        let rest =
            str::from_utf8(rest).ok().and_then(|rest| rest.trim_matches('/').split_once('/'));
        let (bucket, key) = rest.ok_or_else(|| Error::invalid("write it as s3://bucket/prefix"))?;
        let key = Key::parse(key).map_err(|cause| Error::invalid(cause.to_string()))?;
        let settings = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            // It matters only if the user has set an http:// endpoint.
            .with_allow_http(true)
            .with_retry(RetryConfig {
                retry_timeout: RETRY_TIMEOUT,
                max_retries: MAX_RETRIES,
                ..RetryConfig::default()
            });
        let url = format!("s3://{bucket}/{key}").into();
        Ok(Self { url, key, settings: Arc::new(settings), bucket: Arc::new(PerProcess::new()) })
    }

    fn bucket(&self) -> Result<Bucket> {
        let connect = || {
            // This fails only if the program has already chosen one.
            let _ = crate::types::certificates::provider().install_default();
            Ok(Arc::new(self.settings.as_ref().clone().build()?) as Bucket)
        };
        self.bucket.get(connect).clone()
    }

    fn key(&self, name: &str) -> Key {
        self.key.clone().join(name)
    }
}

impl fmt::Debug for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

impl Directory for Prefix {
    fn path(&self) -> &Path {
        &self.url
    }

    fn list(&self) -> Result<Listing> {
        let (bucket, key) = (self.bucket()?, self.key.clone());
        let found = wait(async move { Ok(bucket.list_with_delimiter(Some(&key)).await?) })?;
        let files = found.objects.iter().filter(|file| file.location != self.key);
        let files = files.map(|file| (&file.location, file.size));
        let listing: Listing = (files.chain(found.common_prefixes.iter().map(|key| (key, 0))))
            .filter_map(|(key, size)| Some((key.filename()?.to_owned(), size)))
            .collect();
        match listing.is_empty() {
            true => Err(Error::new(ErrorKind::NotFound, "the bucket has nothing there")),
            false => Ok(listing),
        }
    }

    fn open(&self, name: &str) -> Result<Arc<dyn ReadAt>> {
        let (bucket, key) = (self.bucket()?, self.key(name));
        let found = wait(async move { bucket.head(&key).await.map_err(damage) })?;
        Ok(Arc::new(Object { prefix: self.clone(), key: found.location, size: found.size }))
    }

    fn claim(&mut self, first_file: &str) -> Result<()> {
        match self.list() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            listed => return listed.and(Err(taken())),
        }
        let (bucket, key) = (self.bucket()?, self.key(first_file));
        wait(async move {
            match bucket.put_opts(&key, PutPayload::new(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Err(taken()),
                made => Ok(made.map(drop)?),
            }
        })
    }

    fn write(&self, name: &str, write: Writing) -> Result<()> {
        let writer = BufWriter::with_capacity(self.bucket()?, self.key(name), PIECE_BYTES);
        let writer = Arc::new(Mutex::new(writer.with_max_concurrency(PIECES_IN_FLIGHT)));
        let mut upload = Upload { writer, is_ending: false };
        let mut out = io::BufWriter::with_capacity(PIECE_BYTES / 8, &mut upload);
        let written = write(&mut out).and_then(|()| Ok(out.flush()?));
        // After a failure, dropping it whole would wait for the server again.
        drop(out.into_parts());
        written.and_then(|()| upload.end())
    }

    fn commit(&self, manifest: &[u8]) -> Result<()> {
        self.write(MANIFEST_FILE, Box::new(|out| Ok(out.write_all(manifest)?)))
    }

    fn abandon(&self, files: &[String]) {
        let keys: Vec<_> = files.iter().map(|name| self.key(name)).collect();
        let _ = self.bucket().and_then(|bucket| {
            wait(async move {
                for key in keys {
                    bucket.delete(&key).await?;
                }
                Ok(())
            })
        });
    }
}

/// Dropping it unfinished frees the pieces that the server has, which no listing would show.
struct Upload {
    /// Shared with the task that uses it, so that it outlives one that is interrupted.
    writer: Arc<Mutex<BufWriter>>,
    is_ending: bool,
}

impl Upload {
    fn end(mut self) -> Result<()> {
        self.is_ending = true;
        let writer = self.writer.clone();
        wait_with_grace(ENDING_GRACE, async move { Ok(writer.lock().await.shutdown().await?) })
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = Bytes::copy_from_slice(&bytes[..bytes.len().min(PIECE_BYTES)]);
        let (writer, len) = (self.writer.clone(), piece.len());
        Ok(wait(async move { Ok(writer.lock().await.put(piece).await?) }).map(|()| len)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.is_ending {
            let writer = self.writer.clone();
            let _ = wait(async move { Ok(writer.lock().await.abort().await?) });
        }
    }
}

struct Object {
    prefix: Prefix,
    key: Key,
    size: u64,
}

impl ReadAt for Object {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_into(&self, mut offset: u64, out: &mut [u8]) -> Result<()> {
        for out in out.chunks_mut(PIECE_BYTES * PIECES_IN_FLIGHT) {
            let (bucket, key, end) =
                (self.prefix.bucket()?, self.key.clone(), offset + out.len() as u64);
            let ranges = (offset..end).step_by(PIECE_BYTES);
            let ranges = ranges.map(move |start| start..end.min(start + PIECE_BYTES as u64));
            let pieces: Vec<Bytes> = wait(async move {
                let pieces = stream::iter(ranges).map(|range| bucket.get_range(&key, range));
                pieces.buffered(PIECES_IN_FLIGHT).try_collect().await.map_err(damage)
            })?;
            for (out, piece) in out.chunks_mut(PIECE_BYTES).zip(pieces) {
                if piece.len() != out.len() {
                    return Err(directory::cut_short());
                }
                out.copy_from_slice(&piece);
            }
            offset = end;
        }
        Ok(())
    }
}

/// Runs on threads of our own, so the caller may itself be in a runtime, and can be interrupted.
fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    wait_with_grace(Duration::ZERO, work)
}

/// After an interrupt, the work has `grace` in which to end.
fn wait_with_grace<T: Send + 'static>(
    grace: Duration,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let start = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Ok(builder.worker_threads(2).thread_name("blockd-s3").enable_all().build()?)
    };
    let runtime = RUNTIME.get(start).as_ref().map_err(Error::clone)?;
    let (sender, outcome) = mpsc::channel();
    let task = runtime.spawn(async move { sender.send(work.await).is_ok() });
    loop {
        match outcome.recv_timeout(INTERRUPT_INTERVAL) {
            Ok(outcome) => return outcome,
            Err(mpsc::RecvTimeoutError::Timeout) => check_interrupt().inspect_err(|_| {
                let _ = outcome.recv_timeout(grace);
                task.abort()
            })?,
            Err(_) => return Err(Error::new(ErrorKind::Io, "the S3 client failed")),
        }
    }
}

fn damage(error: object_store::Error) -> Error {
    match error {
        object_store::Error::NotFound { .. } => directory::missing(),
        other => other.into(),
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        let message = format!(
            "{error}. Check the bucket, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION \
             and AWS_ENDPOINT_URL."
        );
        Self::new(ErrorKind::Io, message)
    }
}
