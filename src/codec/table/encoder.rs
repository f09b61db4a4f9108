use std::{io::Write, iter, mem};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::{
    Tuning, WAVE_GROUPS, column,
    groups::{self, Grouper, PlainColumn, PlainGroup, Slice},
    index::{Column, Group, Index},
};
use crate::{
    codec::{
        container::{Content, Owner, Summary, Writer},
        encodings::Output,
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
    tuning: Tuning,
    wave: Vec<PlainGroup>,
    /// The chunks of the wave before, which are written while the next is encoded.
    unwritten: Vec<[Vec<u8>; 2]>,
    /// Those of the wave before that, whose memory is already faulted in.
    written: Vec<[Vec<u8>; 2]>,
    /// Stored only if the table has no rows, for the sake of its dictionaries.
    empty_slice: Option<Slice>,
    has_rows: bool,
}

impl<W: Write> TableEncoder<W> {
    /// Writes to `out`. A schema beyond the limits is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn new(out: W, schema: SchemaRef) -> Result<Self> {
        let tuning = Tuning::block(schema.fields().len());
        Self::tuned(out, schema, tuning)
    }

    pub(crate) fn tuned(out: W, schema: SchemaRef, tuning: Tuning) -> Result<Self> {
        schema::check(&schema)?;
        Ok(Self {
            writer: Writer::new(out),
            index: Index { schema: schema::to_bytes(&schema), groups: Vec::new() },
            grouper: Grouper::new(&schema, tuning),
            schema,
            tuning,
            wave: Vec::new(),
            unwritten: Vec::new(),
            written: Vec::new(),
            empty_slice: None,
            has_rows: false,
        })
    }

    /// Adds a batch, which must have the table's columns.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        schema::check_batch(&self.schema, batch)?;
        self.tuning.slices(batch).into_iter().try_for_each(|slice| self.write_slice(slice))
    }

    /// Adds one of the slices of a batch that has the table's columns.
    pub(crate) fn write_slice(&mut self, slice: Slice) -> Result<()> {
        if slice.batch.num_rows() == 0 {
            self.empty_slice = Some(slice);
            return Ok(());
        }
        self.has_rows = true;
        let added = self.add(slice);
        self.writer.guard(added)
    }

    /// Ends the table, flushes the writer and returns it.
    pub fn finish(self) -> Result<W> {
        Ok(self.finish_as(None)?.0)
    }

    pub(crate) fn finish_as(mut self, owner: Option<Owner>) -> Result<(W, Summary)> {
        if let Some(slice) = self.empty_slice.take().filter(|_| !self.has_rows) {
            self.add(slice)?;
        }
        if let Some(last) = self.grouper.close() {
            self.add_group(last)?;
        }
        self.encode_wave()?;
        self.unwritten.iter().flatten().try_for_each(|chunk| self.writer.append(chunk))?;
        let (out, stored_bytes) = self.writer.finish(Content::Table, owner, &self.index)?;
        let (rows, plain_bytes) = (self.index.rows(), self.index.plain_bytes());
        Ok((out, Summary { rows, plain_bytes, stored_bytes }))
    }

    fn add(&mut self, slice: Slice) -> Result<()> {
        self.grouper.push(slice)?.map_or(Ok(()), |closed| self.add_group(closed))
    }

    fn add_group(&mut self, group: PlainGroup) -> Result<()> {
        let bytes = group.bytes;
        let lacks_room = |this: &Self| this.wave_bytes() + bytes > this.tuning.wave_bytes();
        if lacks_room(self) && !self.wave.is_empty() {
            self.encode_wave()?;
        }
        self.wave.push(group);
        // The next is likely to be as large, and would be held while this wave is encoded.
        if lacks_room(self) || self.wave.len() == WAVE_GROUPS { self.encode_wave() } else { Ok(()) }
    }

    fn wave_bytes(&self) -> usize {
        self.wave.iter().map(|group| group.bytes).sum()
    }

    fn encode_wave(&mut self) -> Result<()> {
        let (bytes, compact) = (self.wave_bytes() as u64, self.tuning.compact);
        let wave = mem::take(&mut self.wave);
        let spare =
            mem::take(&mut self.written).into_iter().chain(iter::repeat_with(Default::default));
        let jobs = wave.iter().flat_map(|group| &group.columns).zip(spare).collect();
        let (encoded, written) = work::map_beside(
            jobs,
            bytes,
            |(column, spare)| encode(column, spare, compact),
            || self.unwritten.iter().flatten().try_for_each(|chunk| self.writer.append(chunk)),
        );
        self.written = mem::take(&mut self.unwritten);
        let mut encoded = written.and(encoded)?.into_iter();
        for group in &wave {
            let mut columns = Vec::with_capacity(group.columns.len());
            for (column, stored) in encoded.by_ref().take(group.columns.len()) {
                self.unwritten.push(stored);
                columns.push(column);
            }
            self.index.groups.push(Group { rows: group.rows, columns });
        }
        Ok(())
    }
}

/// A column's entry in the index, and the bytes of its two chunks.
fn encode(
    plain: &PlainColumn,
    [_, mut bytes]: [Vec<u8>; 2],
    compact: bool,
) -> Result<(Column, [Vec<u8>; 2])> {
    // One chunk that was far larger than the others must not keep its memory.
    bytes.shrink_to(4 * bytes.len());
    bytes.clear();
    let output = |bytes| Output { bytes, compact, ..Output::default() };
    let dictionaries = plain.dictionaries.as_deref();
    let dictionaries =
        dictionaries.map(|values| column::encode_dictionaries(values, output(Vec::new())));
    let (dictionaries, dictionary_bytes) = dictionaries.transpose()?.unzip();
    let (values, value_bytes) =
        column::encode_values(&groups::join(&plain.pieces)?, output(bytes))?;
    Ok((Column { dictionaries, values }, [dictionary_bytes.unwrap_or_default(), value_bytes]))
}
