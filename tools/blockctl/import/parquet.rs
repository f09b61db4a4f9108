//! Decodes Parquet on all cores, in order and in bounded memory.
//!
//! A few row groups are decoded at once, each only a little ahead. The columns of a group are
//! decoded in parallel too, which keeps the cores busy when a group is too large to be held.

use std::{collections::VecDeque, fs::File, ops::Range, os::fd::AsRawFd, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use blockd::{
    Error, Result,
    types::{Context, parallel},
};
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{
            ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
        },
    },
    basic::Type,
    column::page::{Page, PageReader},
    errors::ParquetError,
    file::{metadata::ColumnChunkMetaData, serialized_reader::SerializedPageReader},
};
use rayon::prelude::*;

use super::reader::Batches;

const BATCH_BYTES: u64 = 8 << 20;
const MAX_WHOLE_GROUP_BYTES: u64 = 48 << 20;
const MAX_BATCH_ROWS: u64 = 128 << 10;

/// About what a column's decoder touches, however few its rows.
const DECODER_BYTES: u64 = 32 << 10;

/// How many batches of one row group wait for their turn.
const MAX_READY_BATCHES: usize = 2;
const MAX_OPEN_GROUPS: usize = 4;
const MAX_WHOLE_GROUPS: usize = 2;

/// Each reader takes a descriptor, and walks the whole schema when it is built.
const MAX_READERS_PER_GROUP: usize = 16;

pub fn open(file: File) -> Result<(SchemaRef, Batches)> {
    let metadata = ArrowReaderMetadata::load(&file, Default::default()).map_err(damage)?;
    let groups = metadata.metadata().row_groups();
    let rows: i128 = groups.iter().map(|group| i128::from(group.num_rows())).sum();
    if rows != metadata.metadata().file_metadata().num_rows().into() {
        return Err(Error::corrupt("its counts of rows disagree"));
    }
    let (schema, unopened) = (metadata.schema().clone(), 0..groups.len());
    let mut scan = Scan { source: Source { file, metadata }, unopened, open: VecDeque::new() };
    Ok((schema, Box::new(move || scan.next_batch())))
}

fn damage(error: ParquetError) -> Error {
    Error::corrupt(error.to_string())
}

struct Source {
    file: File,
    metadata: ArrowReaderMetadata,
}

struct Scan {
    source: Source,
    unopened: Range<usize>,
    open: VecDeque<Group>,
}

struct Group {
    number: usize,
    /// Each for a run of columns.
    readers: Vec<ParquetRecordBatchReader>,
    ready: VecDeque<RecordBatch>,
    is_one_batch: bool,
    rows_left: u64,
    file_bytes_per_row: f64,
}

impl Scan {
    fn next_batch(&mut self) -> Result<Option<(RecordBatch, u64)>> {
        while let Some(group) = self.open.front_mut() {
            if let Some(batch) = group.ready.pop_front() {
                let file_bytes = batch.num_rows() as f64 * group.file_bytes_per_row;
                return Ok(Some((batch, file_bytes as u64)));
            }
            if !group.readers.is_empty() {
                break;
            }
            self.open.pop_front();
        }
        if self.open.is_empty() && self.unopened.is_empty() {
            return Ok(None);
        }
        self.decode_ahead()?;
        self.next_batch()
    }

    /// Leaves the first open group with a batch that is ready, unless the file has no more.
    fn decode_ahead(&mut self) -> Result<()> {
        let (pool, schema) = (parallel::pool(), self.source.metadata.schema());
        let place = |number: usize| move || format!("row group {number}");
        while self.open.len() < pool.current_num_threads().min(MAX_OPEN_GROUPS)
            && self.open.iter().filter(|group| group.is_one_batch).count() < MAX_WHOLE_GROUPS
            && let Some(number) = self.unopened.next()
        {
            let group = self.source.open_group(number).map_err(damage).context(place(number))?;
            self.open.extend(group);
        }
        pool.install(|| {
            (self.open.par_iter_mut())
                .try_for_each(|group| group.decode_ahead(schema).context(place(group.number)))
        })
    }
}

impl Group {
    fn decode_ahead(&mut self, schema: &SchemaRef) -> Result<()> {
        while self.ready.len() < MAX_READY_BATCHES && !self.readers.is_empty() {
            let runs: Result<Vec<_>> = match self.is_one_batch {
                // Each reader leaves its memory to the next.
                true => self.readers.par_drain(..).map(only_columns).collect(),
                false => self.readers.par_iter_mut().map(next_columns).collect(),
            };
            let columns = runs?.concat();
            if columns.is_empty() {
                self.readers.clear();
                break;
            }
            let batch = RecordBatch::try_new(schema.clone(), columns)?;
            self.rows_left =
                (self.rows_left.checked_sub(batch.num_rows() as u64)).ok_or_else(too_many_rows)?;
            self.ready.push_back(batch);
        }
        match self.rows_left {
            rows @ 1.. if self.readers.is_empty() => {
                Err(Error::corrupt(format!("{rows} of its rows are missing")))
            }
            _ => Ok(()),
        }
    }
}

/// The Parquet reader builds its arrays unchecked, and the store trusts what it is given.
fn next_columns(reader: &mut ParquetRecordBatchReader) -> Result<Vec<ArrayRef>> {
    let Some(batch) = reader.next().transpose()? else { return Ok(Vec::new()) };
    blockd::codec::validate(std::slice::from_ref(&batch))?;
    Ok(batch.into_parts().1)
}

fn only_columns(mut reader: ParquetRecordBatchReader) -> Result<Vec<ArrayRef>> {
    let columns = next_columns(&mut reader)?;
    reader.next().map_or(Ok(columns), |_| Err(too_many_rows()))
}

fn too_many_rows() -> Error {
    Error::corrupt("it has more rows than it says")
}

impl Source {
    /// Gives none for a group with nothing to decode.
    fn open_group(&self, number: usize) -> Result<Option<Group>, ParquetError> {
        let group = self.metadata.metadata().row_group(number);
        let (rows, columns) =
            (u64::try_from(group.num_rows())?, self.metadata.schema().fields().len());
        if rows == 0 || columns == 0 {
            return Ok(None);
        }
        let bytes = (group.columns().iter()).try_fold(0, |sum: u64, chunk| {
            self.decoded_bytes(chunk).map(|len| sum.saturating_add(len))
        })?;
        // So many decoders would take more memory than the batch that lets them go.
        let is_one_batch = rows <= MAX_BATCH_ROWS
            && bytes <= (columns as u64 * DECODER_BYTES).min(MAX_WHOLE_GROUP_BYTES);
        let most_rows = (BATCH_BYTES / (bytes / rows).max(1)).clamp(1, MAX_BATCH_ROWS);
        // Even batches leave no small one at the end of each group.
        let batch_rows = if is_one_batch { rows } else { rows.div_ceil(rows.div_ceil(most_rows)) };
        let run = columns.div_ceil(MAX_READERS_PER_GROUP);
        let readers = (0..columns).step_by(run).map(|first| {
            let roots = first..columns.min(first + run);
            ParquetRecordBatchReaderBuilder::new_with_metadata(
                self.reopen()?,
                self.metadata.clone(),
            )
            .with_row_groups(vec![number])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), roots))
            .with_batch_size(batch_rows as usize)
            .build()
        });
        Ok(Some(Group {
            number,
            readers: readers.collect::<Result<_, _>>()?,
            ready: VecDeque::new(),
            is_one_batch,
            rows_left: rows,
            file_bytes_per_row: group.compressed_size() as f64 / rows as f64,
        }))
    }

    /// A duplicate of the descriptor would share its position with the other threads.
    fn reopen(&self) -> std::io::Result<File> {
        File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
    }

    /// An estimate. The stored size is no guide, since a dictionary can shrink a chunk without end.
    fn decoded_bytes(&self, chunk: &ColumnChunkMetaData) -> Result<u64, ParquetError> {
        let values = u64::try_from(chunk.num_values())?;
        let width = match (chunk.column_type(), chunk.unencoded_byte_array_data_bytes()) {
            (Type::BYTE_ARRAY, Some(bytes)) => 4 + u64::try_from(bytes)? / values.max(1),
            (Type::BYTE_ARRAY, None) => self.dictionary_width(chunk)?,
            (Type::FIXED_LEN_BYTE_ARRAY, _) => u64::try_from(chunk.column_descr().type_length())?,
            (Type::BOOLEAN, _) => 1,
            (Type::INT32 | Type::FLOAT, _) => 4,
            _ => 8,
        };
        Ok(values.saturating_mul(width).max(u64::try_from(chunk.uncompressed_size())?))
    }

    /// The mean size of the entries in a chunk's dictionary, or zero if it has none.
    fn dictionary_width(&self, chunk: &ColumnChunkMetaData) -> Result<u64, ParquetError> {
        let mut pages = SerializedPageReader::new(Arc::new(self.reopen()?), chunk, 0, None)?;
        if pages.peek_next_page()?.is_some_and(|page| page.is_dict)
            && let Some(Page::DictionaryPage { buf, num_values, .. }) = pages.get_next_page()?
        {
            return Ok(buf.len() as u64 / u64::from(num_values.max(1)));
        }
        Ok(0)
    }
}
