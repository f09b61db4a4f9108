//! Checkpoints that cut a dataset's lineage.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use arrow_array::RecordBatchIterator;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Dataset, evaluate::Want, node::Node};
use crate::{
    checkpoint::{Checkpoint, Options, PartitionWriter},
    client::{Client, PutOptions, claim::patiently},
    codec::note,
    protocol::{DatasetRequest, Naming, check_user_name},
    types::{
        CheckpointInfo, Context, Error, ErrorKind, Result,
        limits::{check_meta, check_partitions},
    },
};

/// How many datasets of this process wait for an action to checkpoint them.
static PENDING: AtomicUsize = AtomicUsize::new(0);

/// How a dataset is checkpointed.
#[derive(Clone, Debug, Default)]
pub struct CheckpointOptions {
    /// A new directory or `s3://` prefix, which is yours to delete. With none, the daemon keeps the
    /// checkpoint for as long as something needs it.
    pub path: Option<PathBuf>,
    /// Names the dataset, in place of whatever had the name, in the same step.
    pub name: Option<String>,
    /// Any text, such as a loop's step, to come back from [`Dataset::meta`].
    pub meta: Option<String>,
    /// How long the name lasts.
    pub ttl: Option<Duration>,
    /// Leaves the work to the next action on the dataset or on a descendant.
    pub lazy: bool,
}

pub struct Pending(CheckpointOptions);

impl Pending {
    fn new(options: CheckpointOptions) -> Self {
        PENDING.fetch_add(1, Ordering::Relaxed);
        Self(options)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        PENDING.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The [note] of a checkpoint that has a `meta`.
#[derive(Serialize, Deserialize)]
struct Note {
    meta: String,
}

impl Dataset {
    /// Computes each partition once, writes it durably, and then cuts the lineage. Its ancestors
    /// are freed, unless something else needs them.
    pub fn checkpoint(&self, mut options: CheckpointOptions) -> Result<Self> {
        options.name.as_deref().map(check_user_name).transpose()?;
        options.meta.as_deref().map(check_meta).transpose()?;
        PutOptions { ttl: options.ttl, ..PutOptions::default() }.ttl_ms()?;
        options.path = options.path.as_deref().map(crate::checkpoint::resolve).transpose()?;
        if let Some(path) = options.path.as_ref().filter(|path| path.to_str().is_none()) {
            return Err(Error::invalid(format!("the path {} is not UTF-8", path.display())));
        }
        match options.lazy {
            true => self.0.with(|state| state.pending = Some(Pending::new(options))),
            false => {
                self.write_pending_checkpoints().and_then(|()| self.checkpoint_now(&options))?
            }
        }
        Ok(self.clone())
    }

    /// What it was checkpointed with.
    pub fn meta(&self) -> Option<String> {
        self.0.with(|state| state.meta.clone())
    }

    pub(super) fn write_pending_checkpoints(&self) -> Result<()> {
        if PENDING.load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        let mut due = Vec::new();
        self.0.walk(
            |_| true,
            |node| {
                let pending = node.with(|state| state.pending.take());
                due.extend(pending.map(|pending| (Self(node), pending)));
                Ok(())
            },
        )?;
        let mut outcome = Ok(());
        for (dataset, pending) in due {
            outcome = outcome.and_then(|()| dataset.checkpoint_now(&pending.0));
            if outcome.is_err() {
                dataset.0.with(|state| state.pending = Some(pending));
            }
        }
        outcome
    }

    fn checkpoint_now(&self, options: &CheckpointOptions) -> Result<()> {
        let node = &self.0;
        let mut written = None;
        if node.describe()?.checkpoint.is_none() || options.path.is_some() {
            let checkpoint = self.write(options)?;
            written = Some((describe(&checkpoint, options.path.is_none()), checkpoint));
        }
        let ttl_ms = PutOptions { ttl: options.ttl, ..PutOptions::default() }.ttl_ms()?;
        let name = options.name.clone().map(|name| Naming::new(name, ttl_ms));
        let commit = || DatasetRequest::Commit {
            id: node.id,
            checkpoint: written.as_ref().map(|(info, _)| info.clone()),
            meta: options.meta.clone(),
            name: name.clone(),
        };
        if options.name.is_some() {
            node.remember_as_named();
        }
        patiently(|| node.ask(commit))?;
        if written.is_some() || options.meta.is_some() {
            node.with(|state| state.meta = options.meta.clone());
        }
        if let Some((info, checkpoint)) = written {
            node.cut(info, Some(checkpoint));
        }
        Ok(())
    }

    fn write(&self, options: &CheckpointOptions) -> Result<Checkpoint> {
        let client = &self.0.client;
        let path = match &options.path {
            Some(path) => path.clone(),
            // The daemon deletes it if this holder dies before a dataset has it.
            None => {
                let name = format!("{:016x}-{}", client.holder()?, Uuid::new_v4().simple());
                client.pool.lease()?.checkpoint_dir.join(name)
            }
        };
        let text = options.meta.clone().map(|meta| serde_json::json!(Note { meta }).to_string());
        let writer = PartitionWriter::create(&path, self.partitions(), &Options::default())?;
        self.run(0..self.0.partitions, Want::Batches, |number, table| {
            let schema = note::replace(&table.schema(), text.as_deref());
            writer.write(number as usize, RecordBatchIterator::new(table.batches()?, schema))
        })?;
        writer.commit()
    }
}

fn describe(checkpoint: &Checkpoint, automatic: bool) -> CheckpointInfo {
    CheckpointInfo {
        path: checkpoint.path().to_owned(),
        id: checkpoint.id(),
        automatic,
        rows: checkpoint.rows().unwrap_or(0),
        size: checkpoint.size(),
        bytes: checkpoint.stored_bytes(),
    }
}

impl Node {
    /// The checkpoint that the lineage was cut at, and no other that has since taken its path.
    pub fn open_checkpoint(&self) -> Result<Checkpoint> {
        let known = self.with(|state| state.checkpoint.clone());
        let (info, opened) = known.expect("only a dataset with a checkpoint reads one");
        if let Some(checkpoint) = opened {
            return Ok(checkpoint);
        }
        let checkpoint = Checkpoint::open(&info.path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::Invalid => Error::corrupt(error.to_string()),
            _ => error,
        });
        let checkpoint = checkpoint.context(|| format!("cannot read {}", self.title()))?;
        if checkpoint.id() != info.id {
            let (title, path) = (self.title(), info.path.display());
            return Err(Error::corrupt(format!(
                "cannot read {title}: {path} is now another checkpoint"
            )));
        }
        self.with(|state| {
            if let Some((_, opened)) = state.checkpoint.as_mut().filter(|now| now.0.id == info.id) {
                *opened = Some(checkpoint.clone());
            }
        });
        Ok(checkpoint)
    }
}

impl Client {
    /// The table in a checkpoint, as a dataset with a partition for each part. Nothing is copied.
    pub fn restore_dataset(&self, path: impl AsRef<Path>) -> Result<Dataset> {
        let checkpoint = Checkpoint::open(path.as_ref())?;
        let Some(schema) = checkpoint.schema() else {
            let (path, kind) = (checkpoint.path().display(), checkpoint.kind());
            return Err(Error::invalid(format!(
                "{path} holds {kind}, not a table. Restore it to a name."
            )));
        };
        let node = Node::new(self, "restore", check_partitions(checkpoint.partitions())?, None);
        let note = note::get(&schema).and_then(|text| serde_json::from_str::<Note>(text).ok());
        node.with(|state| state.meta = note.map(|note| note.meta));
        node.cut(describe(&checkpoint, false), Some(checkpoint));
        Ok(Dataset(Arc::new(node)))
    }
}
