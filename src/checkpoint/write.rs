//! Streams a value into parts.

use std::{
    io::{Read, Write},
    path::Path,
};

use arrow_array::RecordBatchReader;

use super::{Checkpoint, draft::Draft, manifest::Manifest};
use crate::{
    codec::{
        BytesEncoder, TableEncoder, Tuning,
        container::{Owner, Summary},
        schema,
    },
    types::{Context, Error, Kind, Result, check_interrupt},
};

const DEFAULT_PART_BYTES: u64 = 512 << 20;

/// How much is read at once, which is enough to be encoded in parallel.
const READ_BYTES: u64 = 8 << 20;

/// How a checkpoint is written.
#[derive(Clone, Debug)]
pub struct Options {
    part_bytes: u64,
    pub(super) compact: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { part_bytes: DEFAULT_PART_BYTES, compact: false }
    }
}

impl Options {
    /// Starts a new part after about this many bytes before encoding. The default is 512 MiB.
    pub fn with_part_bytes(mut self, part_bytes: u64) -> Self {
        self.part_bytes = part_bytes.max(1);
        self
    }

    /// Makes a table smaller, and slower to write and to read. Other kinds are not affected.
    pub fn with_compact(mut self, compact: bool) -> Self {
        self.compact = compact;
        self
    }
}

/// Writes a table of any size as a durable checkpoint, in bounded memory.
///
/// `path` must not exist, or must be an empty directory; missing parents are made. A write that
/// fails leaves nothing behind.
pub fn write_table(
    path: &Path,
    batches: impl RecordBatchReader,
    options: &Options,
) -> Result<Checkpoint> {
    let schema = batches.schema();
    let tuning = Tuning::checkpoint(schema.fields().len(), options.compact);
    let cut = |batch| schema::check_batch(&schema, &batch).map(|()| tuning.slices(&batch));
    let mut slices = batches
        .flat_map(|batch| match batch.map_err(Error::from).and_then(cut) {
            Ok(slices) => slices.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
        .peekable();
    write_parts(path, Manifest::new(Kind::Table, Some(schema.clone())), |out, owner| {
        let mut encoder = TableEncoder::tuned(out, schema.clone(), tuning)?;
        let mut room = options.part_bytes;
        while room > 0
            && let Some(slice) = slices.next().transpose()?
        {
            check_interrupt()?;
            room = room.saturating_sub(slice.bytes as u64);
            encoder.write_slice(slice)?;
        }
        Ok((encoder.finish_as(Some(owner))?.1, slices.peek().is_some()))
    })
}

/// Writes a value of any kind but a table as a durable checkpoint, on the terms of
/// [`write_table`].
pub fn write_bytes(
    path: &Path,
    kind: Kind,
    mut bytes: impl Read,
    options: &Options,
) -> Result<Checkpoint> {
    if kind == Kind::Table {
        return Err(Error::invalid("a table is not checkpointed as bytes. Use `write_table`."));
    }
    // Holds what has been read and not written, which tells whether another part is needed.
    let mut ahead = Vec::new();
    write_parts(path, Manifest::new(kind, None), |out, owner| {
        let mut encoder = BytesEncoder::new(out);
        let mut room = options.part_bytes;
        loop {
            if ahead.is_empty() {
                bytes.by_ref().take(READ_BYTES).read_to_end(&mut ahead)?;
            }
            let len = room.min(ahead.len() as u64) as usize;
            if len == 0 {
                return Ok((encoder.finish_as(Some(owner))?.1, !ahead.is_empty()));
            }
            encoder.write_all(&ahead[..len])?;
            ahead.drain(..len);
            room -= len as u64;
        }
    })
}

/// Calls `write_part` for as long as it says that there is more, and commits the checkpoint.
fn write_parts(
    path: &Path,
    mut manifest: Manifest,
    mut write_part: impl FnMut(&mut dyn Write, Owner) -> Result<(Summary, bool)>,
) -> Result<Checkpoint> {
    let mut write = || -> Result<Checkpoint> {
        let draft = Draft::create(path)?;
        loop {
            let number = manifest.parts.len();
            let owner = manifest.owner(number);
            let (part, more) = draft.write_part(number, |out| write_part(out, owner))?;
            manifest.parts.push(part);
            if !more {
                return draft.commit(&manifest);
            }
        }
    };
    write().context(|| cannot_write(path))
}

pub(super) fn cannot_write(path: &Path) -> String {
    format!("cannot write the checkpoint {}", path.display())
}
