use std::{io::Write, mem};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::{
    WAVE_BYTES, WAVE_GROUPS, column,
    groups::{self, Grouper, PlainColumn, PlainGroup},
    index::{Column, Group, Index},
};
use crate::{
    codec::{
        container::{Content, Owner, Summary, Writer},
        schema, work,
    },
    types::Result,
};

/// Packs a table of any size in bounded memory, encoding its columns in parallel.
///
/// The rows and their order are kept, but not the boundaries between batches. The output is of no
/// use until [`finish`](Self::finish) has succeeded.
pub struct TableEncoder<W: Write> {
    writer: Writer<W>,
    schema: SchemaRef,
    index: Index,
    grouper: Grouper,
    wave: Vec<PlainGroup>,
    /// Stored only if the table has no rows, for the sake of its dictionaries.
    empty_batch: Option<RecordBatch>,
    has_rows: bool,
}

impl<W: Write> TableEncoder<W> {
    /// Writes to `out`. A schema beyond the limits is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn new(out: W, schema: SchemaRef) -> Result<Self> {
        schema::check(&schema)?;
        Ok(Self {
            writer: Writer::new(out),
            index: Index { schema: schema::to_bytes(&schema), groups: Vec::new() },
            grouper: Grouper::new(&schema),
            schema,
            wave: Vec::new(),
            empty_batch: None,
            has_rows: false,
        })
    }

    /// Adds a batch, which must have the table's columns.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        schema::check_batch(&self.schema, batch)?;
        if batch.num_rows() == 0 {
            self.empty_batch = Some(batch.clone());
            return Ok(());
        }
        self.has_rows = true;
        let added = self.add(batch);
        self.writer.guard(added)
    }

    /// Ends the table, flushes the writer and returns it.
    pub fn finish(self) -> Result<W> {
        Ok(self.finish_as(None)?.0)
    }

    pub(crate) fn finish_as(mut self, owner: Option<Owner>) -> Result<(W, Summary)> {
        if let Some(batch) = self.empty_batch.take().filter(|_| !self.has_rows) {
            self.add(&batch)?;
        }
        self.wave.extend(self.grouper.close());
        self.write_wave()?;
        let (out, stored_bytes) = self.writer.finish(Content::Table, owner, &self.index)?;
        let (rows, plain_bytes) = (self.index.rows(), self.index.plain_bytes());
        Ok((out, Summary { rows, plain_bytes, stored_bytes }))
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        for (slice, bytes) in groups::slices(batch) {
            self.wave.extend(self.grouper.push(slice, bytes)?);
            if self.wave.len() >= WAVE_GROUPS || self.wave_bytes() >= WAVE_BYTES {
                self.write_wave()?;
            }
        }
        Ok(())
    }

    fn wave_bytes(&self) -> u64 {
        self.wave.iter().map(|group| group.bytes as u64).sum()
    }

    fn write_wave(&mut self) -> Result<()> {
        let bytes = self.wave_bytes();
        let wave = mem::take(&mut self.wave);
        let jobs = wave.iter().flat_map(|group| &group.columns).collect();
        let mut encoded = work::map(jobs, bytes, encode)?.into_iter();
        for group in &wave {
            let mut columns = Vec::with_capacity(group.columns.len());
            for (column, stored) in encoded.by_ref().take(group.columns.len()) {
                stored.iter().try_for_each(|chunk| self.writer.append(chunk))?;
                columns.push(column);
            }
            self.index.groups.push(Group { rows: group.rows, columns });
        }
        Ok(())
    }
}

/// A column's entry in the index, and the bytes of its two chunks.
fn encode(plain: &PlainColumn) -> Result<(Column, [Vec<u8>; 2])> {
    let dictionaries = plain.dictionaries.as_deref().map(column::encode_dictionaries);
    let (dictionaries, dictionary_bytes) = dictionaries.transpose()?.unzip();
    let (values, value_bytes) = column::encode_values(&groups::join(&plain.pieces)?)?;
    Ok((Column { dictionaries, values }, [dictionary_bytes.unwrap_or_default(), value_bytes]))
}
