//! Writes a table one partition at a time, in any order and from any thread.

use std::{
    io::Write,
    path::Path,
    sync::{Mutex, PoisonError},
};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;
use uuid::Uuid;

use super::{
    Checkpoint, Options, directory,
    draft::Draft,
    manifest::{Manifest, part_file},
    write::cannot_write,
};
use crate::{
    codec::{
        self, TableDecoder, TableEncoder, Tuning,
        container::{Owner, Summary},
    },
    types::{Context, Error, Kind, Result},
};

/// A checkpoint with one part for each partition. Unless it is committed, it leaves nothing behind.
pub struct PartitionWriter {
    draft: Draft,
    manifest: Manifest,
    compact: bool,
    written: Mutex<Vec<Option<(SchemaRef, Summary)>>>,
}

impl PartitionWriter {
    /// `path` must not exist, or must be an empty directory.
    pub fn create(path: &Path, partitions: usize, options: &Options) -> Result<Self> {
        let draft = Draft::create(path).context(|| cannot_write(path))?;
        draft.expect_parts(partitions);
        Ok(Self {
            draft,
            manifest: Manifest::new(Kind::Table, None),
            compact: options.compact,
            written: Mutex::new(vec![None; partitions]),
        })
    }

    /// Writes a partition, in place of any earlier one of that number.
    pub fn write(&self, number: usize, batches: impl RecordBatchReader) -> Result<()> {
        let set = |part| {
            let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
            let place = written.get_mut(number);
            *place.ok_or_else(|| Error::invalid(format!("there is no partition {number}")))? = part;
            Ok(())
        };
        let schema = batches.schema();
        (set(None).and_then(|()| self.encode(number, batches)))
            .and_then(|summary| set(Some((schema, summary))))
            .context(|| cannot_write(self.draft.directory.path()))
    }

    fn encode(&self, number: usize, batches: impl RecordBatchReader) -> Result<Summary> {
        let owner = self.manifest.owner(number);
        self.draft.write_part(number, |out| encode(out, batches, self.compact, owner))
    }

    /// Its directory, as an absolute path or a URL.
    pub fn path(&self) -> &Path {
        self.draft.directory.path()
    }

    /// With the path, what another process needs for [`write_part`].
    pub fn id(&self) -> Uuid {
        self.manifest.id
    }

    /// As [`Self::commit`], for partitions that other processes have written.
    pub fn commit_gathered(mut self) -> Result<Checkpoint> {
        self.draft.directory.tidy();
        let (directory, manifest) = (&self.draft.directory, &self.manifest);
        let written = self.written.get_mut().unwrap_or_else(PoisonError::into_inner);
        for (number, place) in written.iter_mut().enumerate() {
            let part = directory.open(&part_file(number)).and_then(TableDecoder::open);
            let part = part
                .context(|| format!("{}: {}", cannot_write(directory.path()), part_file(number)))?;
            let (owner, summary) = part.identity();
            *place = (owner == Some(manifest.owner(number))).then(|| (part.schema(), summary));
        }
        self.commit()
    }

    /// Makes it a checkpoint. A partition whose schema is not the common one, as when it is empty
    /// or a column of it is all null, is first written again with that.
    pub fn commit(self) -> Result<Checkpoint> {
        let path = self.draft.directory.path().to_owned();
        self.finish().context(|| cannot_write(&path))
    }

    fn finish(mut self) -> Result<Checkpoint> {
        let written =
            std::mem::take(self.written.get_mut().unwrap_or_else(PoisonError::into_inner));
        let unwritten = |number| Error::invalid(format!("partition {number} was not written"));
        let parts =
            written.into_iter().enumerate().map(|(n, part)| part.ok_or_else(|| unwritten(n)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let common = codec::unify(parts.iter().map(|(schema, part)| (schema, part.rows)))?;
        for (number, (schema, mut summary)) in parts.into_iter().enumerate() {
            if schema != common {
                let part = TableDecoder::open(self.draft.directory.open(&part_file(number))?)?;
                let conform = |batch: Result<RecordBatch, _>| codec::conform(&batch?, &common);
                let batches = part.batches(None)?.map(conform).collect::<Result<Vec<_>>>()?;
                let batches = RecordBatchIterator::new(batches.into_iter().map(Ok), common.clone());
                summary = self.encode(number, batches)?;
            }
            self.manifest.parts.push(summary);
        }
        self.manifest.schema = Some(common);
        self.draft.commit(&self.manifest)
    }
}

/// Writes one partition of the checkpoint that a [`PartitionWriter`] in any process has begun.
pub fn write_part(
    path: &Path,
    id: Uuid,
    number: usize,
    batches: impl RecordBatchReader,
) -> Result<()> {
    let owner = Owner { checkpoint: id.into_bytes(), part: number as u64 };
    let write = |out: &mut dyn Write| encode(out, batches, false, owner).map(drop);
    (directory::at(path)
        .and_then(|directory| directory.write_whole(&part_file(number), Box::new(write))))
    .context(|| cannot_write(path))
}

fn encode(
    out: &mut dyn Write,
    batches: impl RecordBatchReader,
    compact: bool,
    owner: Owner,
) -> Result<Summary> {
    let tuning = Tuning::checkpoint(batches.schema().fields().len(), compact);
    let mut encoder = TableEncoder::tuned(out, batches.schema(), tuning)?;
    for batch in batches {
        encoder.write(&batch?)?;
    }
    Ok(encoder.finish_as(Some(owner))?.1)
}
