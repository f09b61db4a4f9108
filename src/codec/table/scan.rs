//! One pass over some of the columns of a packed table.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};

use super::{
    WAVE_BYTES, WAVE_GROUPS, column,
    decoder::Table,
    index::{Column, total},
};
use crate::{
    codec::work,
    types::{Context, Error, Result},
};

pub struct Scan {
    table: Arc<Table>,
    schema: SchemaRef,
    /// The columns to read, in stored order and once each.
    wanted: Vec<usize>,
    /// For each column of `schema`, its place in `wanted`.
    places: Vec<usize>,
    /// For each of `wanted`, the dictionaries that hold at `next_group`.
    dictionaries: Vec<Arc<[ArrayData]>>,
    next_group: usize,
    ready: VecDeque<RecordBatch>,
}

/// One column of one group.
struct Cell<'a> {
    group: usize,
    column: usize,
    entry: &'a Column,
    offset: u64,
}

impl Scan {
    pub fn new(table: Arc<Table>, projection: &[usize], schema: SchemaRef) -> Self {
        let mut wanted = projection.to_vec();
        wanted.sort_unstable();
        wanted.dedup();
        let places = projection.iter().map(|c| wanted.partition_point(|w| w < c)).collect();
        let dictionaries = vec![Arc::default(); wanted.len()];
        Self { table, schema, wanted, places, dictionaries, next_group: 0, ready: VecDeque::new() }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.ready.is_empty() {
            self.decode_wave()?;
        }
        Ok(self.ready.pop_front())
    }

    /// The next groups to decode, and the plain size of what is wanted of them.
    fn next_wave(&self) -> (Range<usize>, u64) {
        let (mut end, mut bytes) = (self.next_group, 0u64);
        for group in self.table.container.index.groups[end..].iter().take(WAVE_GROUPS) {
            let sizes = self.wanted.iter().map(|&column| group.columns[column].plain_bytes());
            (end, bytes) = (end + 1, bytes.saturating_add(total(sizes)));
            if bytes >= WAVE_BYTES {
                break;
            }
        }
        (self.next_group..end, bytes)
    }

    fn decode_wave(&mut self) -> Result<()> {
        let (groups, bytes) = self.next_wave();
        self.next_group = groups.end;
        let table = &*self.table;
        let cells = table.cells(groups.clone(), &self.wanted);
        let stored = table.fetch(&cells)?;

        let changes = cells.iter().zip(&stored).filter(|(c, _)| c.entry.dictionaries.is_some());
        let decode = |(cell, stored): (_, &Buffer)| table.decode_dictionaries(cell, stored);
        let mut changes = work::map(changes.collect(), bytes, decode)?.into_iter();
        let mut jobs = Vec::with_capacity(cells.len());
        for (place, (cell, stored)) in (0..self.wanted.len()).cycle().zip(cells.iter().zip(stored))
        {
            if let Some(changed) = cell.entry.dictionaries.and_then(|_| changes.next()) {
                self.dictionaries[place] = changed.into();
            }
            jobs.push((cell, stored, self.dictionaries[place].clone()));
        }
        let arrays = work::map(jobs, bytes, |(cell, stored, dictionaries)| {
            table.decode_values(cell, &stored, &dictionaries)
        })?;

        for (number, group) in groups.enumerate() {
            let arrays = &arrays[number * self.wanted.len()..];
            let columns = self.places.iter().map(|&place| arrays[place].clone()).collect();
            let rows = table.container.index.groups[group].rows as usize;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
                .map_err(|error| Error::corrupt(format!("row group {group}: {error}")))?;
            self.ready.push_back(batch);
        }
        Ok(())
    }
}

impl Table {
    /// The `wanted` columns of `groups`, in stored order.
    fn cells(&self, groups: Range<usize>, wanted: &[usize]) -> Vec<Cell<'_>> {
        let mut cells = Vec::with_capacity(groups.len() * wanted.len());
        for group in groups {
            let mut offset = self.offsets[group];
            let mut wanted = wanted.iter().peekable();
            for (column, entry) in self.container.index.groups[group].columns.iter().enumerate() {
                if wanted.next_if_eq(&&column).is_some() {
                    cells.push(Cell { group, column, entry, offset });
                }
                offset += entry.stored_bytes();
            }
        }
        cells
    }

    /// The stored bytes of each cell. Neighbours are read together.
    fn fetch(&self, cells: &[Cell]) -> Result<Vec<Buffer>> {
        let mut stored = Vec::with_capacity(cells.len());
        for run in cells.chunk_by(|a, b| a.offset + a.entry.stored_bytes() == b.offset) {
            let len = |cell: &Cell| cell.entry.stored_bytes() as usize;
            let start = run[0].offset;
            let bytes = self.container.source.read_at(start, run.iter().map(len).sum())?;
            for cell in run {
                stored.push(bytes.slice_with_length((cell.offset - start) as usize, len(cell)));
            }
        }
        Ok(stored)
    }

    fn decode_dictionaries(&self, cell: &Cell, stored: &[u8]) -> Result<Vec<ArrayData>> {
        let (stored, _) = cell.split(stored);
        (cell.entry.dictionaries.iter())
            .try_for_each(|chunk| chunk.extent.check(stored))
            .and_then(|()| column::decode_dictionaries(stored, self.data_type(cell)))
            .context(|| format!("the dictionary of {}", self.describe(cell)))
    }

    fn decode_values(
        &self,
        cell: &Cell,
        stored: &[u8],
        dictionaries: &[ArrayData],
    ) -> Result<ArrayRef> {
        let (_, stored) = cell.split(stored);
        (cell.entry.values.extent.check(stored))
            .and_then(|()| column::decode_values(stored, self.data_type(cell), dictionaries))
            .context(|| self.describe(cell))
    }

    fn data_type(&self, cell: &Cell) -> &DataType {
        self.schema.field(cell.column).data_type()
    }

    fn describe(&self, cell: &Cell) -> String {
        format!("column {:?}, chunk {}", self.schema.field(cell.column).name(), cell.group)
    }
}

impl Cell<'_> {
    /// The bytes of the dictionaries, and those of the values.
    fn split<'a>(&self, stored: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        stored.split_at(stored.len() - self.entry.values.extent.len as usize)
    }
}
