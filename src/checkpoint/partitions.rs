//! Writes a table one partition at a time, in any order and from any thread.

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;

use super::{
    Checkpoint, Options,
    draft::Draft,
    manifest::{Manifest, part_file},
    write::cannot_write,
};
use crate::{
    codec::{self, TableDecoder, TableEncoder, Tuning, container::Summary},
    types::{Context, Error, Kind, Result},
};

/// A checkpoint with one part for each partition. Unless it is committed, it leaves nothing behind.
pub struct PartitionWriter {
    draft: Draft,
    manifest: Manifest,
    tuning: Tuning,
    written: Mutex<Vec<Option<(SchemaRef, Summary)>>>,
}

impl PartitionWriter {
    /// `path` must not exist, or must be an empty directory.
    pub fn create(path: &Path, partitions: usize, options: &Options) -> Result<Self> {
        Ok(Self {
            draft: Draft::create(path).context(|| cannot_write(path))?,
            manifest: Manifest::new(Kind::Table, None),
            tuning: Tuning::checkpoint(options.compact),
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
        self.draft.write_part(number, |out| {
            let mut encoder = TableEncoder::tuned(out, batches.schema(), self.tuning)?;
            for batch in batches {
                encoder.write(&batch?)?;
            }
            Ok(encoder.finish_as(Some(self.manifest.owner(number)))?.1)
        })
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
