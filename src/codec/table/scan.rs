//! One pass over some of the columns of a packed table.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};

use super::{
    WAVE_BYTES, WAVE_GROUPS, column,
    decoder::Table,
    index::{Chunk, Column, total},
};
use crate::{
    codec::{
        encodings::Input,
        memory::{ALIGNMENT_BYTES, Block},
        schema, work,
    },
    types::{Context, Error, Result},
};

/// Neighbouring chunks of a local source are read together, up to this size.
const READ_BYTES: u64 = 128 << 10;

/// A stored byte takes about as long to decode as this many plain ones take to write.
const STORED_BYTE_COST: u64 = 4;

pub struct Scan {
    table: Arc<Table>,
    schema: SchemaRef,
    /// The stored column behind each column of `schema`.
    projection: Vec<usize>,
    /// The columns to read, in stored order and once each.
    wanted: Vec<usize>,
    /// For each column of `schema`, the dictionaries that hold at `next_group`.
    dictionaries: Vec<Arc<[ArrayData]>>,
    next_group: usize,
    /// The cells of the next wave, which were read while the last was decoded.
    fetched: Option<Result<Vec<Buffer>>>,
    ready: VecDeque<RecordBatch>,
}

/// One column of one group.
struct Cell<'a> {
    group: usize,
    column: usize,
    entry: &'a Column,
    offset: u64,
}

/// The values of a cell, with what it takes to decode them.
struct Job<'a> {
    cell: &'a Cell<'a>,
    /// The cell's bytes, unless the source is local.
    fetched: Option<&'a Buffer>,
    dictionaries: Arc<[ArrayData]>,
    memory: Block,
}

impl Scan {
    pub fn new(table: Arc<Table>, projection: &[usize], schema: SchemaRef) -> Self {
        let mut wanted = projection.to_vec();
        wanted.sort_unstable();
        wanted.dedup();
        Self {
            table,
            schema,
            projection: projection.to_vec(),
            wanted,
            dictionaries: vec![Arc::default(); projection.len()],
            next_group: 0,
            fetched: None,
            ready: VecDeque::new(),
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.ready.is_empty() {
            self.decode_wave()?;
        }
        Ok(self.ready.pop_front())
    }

    /// The groups of the wave that begins at `start`, and the plain size of what is wanted.
    fn wave(&self, start: usize) -> (Range<usize>, u64) {
        let (mut end, mut bytes) = (start, 0u64);
        for group in self.table.container.index.groups[start..].iter().take(WAVE_GROUPS) {
            let sizes = self.projection.iter().map(|&column| group.columns[column].plain_bytes());
            let with_group = bytes.saturating_add(total(sizes));
            if with_group > WAVE_BYTES && end > start {
                break;
            }
            (end, bytes) = (end + 1, with_group);
        }
        (start..end, bytes)
    }

    fn decode_wave(&mut self) -> Result<()> {
        let (groups, bytes) = self.wave(self.next_group);
        let (next_groups, _) = self.wave(groups.end);
        self.next_group = groups.end;
        let table = &*self.table;
        let cells = table.cells(groups.clone(), &self.wanted);
        let stored = self.fetched.take().unwrap_or_else(|| table.fetch(&cells))?;

        // A column that is asked for twice is decoded twice, so that no two share memory.
        let places = self.projection.iter().map(|c| self.wanted.partition_point(|w| w < c));
        let chosen: Vec<_> = (0..groups.len())
            .flat_map(|number| places.clone().map(move |place| (number, place)))
            .map(|(number, place)| number * self.wanted.len() + place)
            .map(|at| (&cells[at], stored.get(at)))
            .collect();

        let changes =
            chosen.iter().filter_map(|&(c, bytes)| Some((c, c.entry.dictionaries?, bytes)));
        let decode = |(cell, chunk, fetched)| table.decode_dictionaries(cell, chunk, fetched);
        let mut changes = work::map(changes.collect(), bytes, decode)?.into_iter();
        let rooms: Vec<_> =
            chosen.iter().map(|(cell, _)| table.room(cell, cell.entry.values)).collect();
        let mut memory =
            Block::new(total(rooms.iter().map(|&room| room as u64)).min(WAVE_BYTES * 2) as usize)?;
        let mut jobs = Vec::with_capacity(chosen.len());
        for (place, (&(cell, fetched), room)) in
            (0..self.projection.len()).cycle().zip(chosen.iter().zip(rooms))
        {
            if let Some(changed) = cell.entry.dictionaries.and_then(|_| changes.next()) {
                self.dictionaries[place] = changed.into();
            }
            let dictionaries = self.dictionaries[place].clone();
            jobs.push(Job { cell, fetched, dictionaries, memory: memory.take(room)? });
        }
        let arrays = if table.container.source.is_local() {
            table.read_and_decode(jobs, bytes)
        } else {
            let decode = |job: Job| {
                let stored = job.fetched.expect("each cell of the wave has been fetched");
                let start = job.cell.values().start - job.cell.offset;
                table.decode_values(job, &stored[start as usize..])
            };
            let fetch = || table.fetch(&table.cells(next_groups, &self.wanted));
            let (arrays, fetched) = work::map_beside(jobs, bytes, decode, fetch);
            self.fetched = Some(fetched);
            arrays
        };

        let mut arrays = arrays?.into_iter();
        for group in groups {
            let columns = arrays.by_ref().take(self.projection.len()).collect();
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

    /// The stored bytes of each cell. Neighbours are read together. Nothing is fetched ahead from
    /// a local source.
    fn fetch(&self, cells: &[Cell]) -> Result<Vec<Buffer>> {
        if self.container.source.is_local() {
            return Ok(Vec::new());
        }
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

    /// Does `jobs`, which come to `bytes` when decoded, each on the thread that reads its chunk.
    fn read_and_decode(&self, jobs: Vec<Job>, bytes: u64) -> Result<Vec<ArrayRef>> {
        let mut runs: Vec<(Range<u64>, Vec<Job>)> = Vec::new();
        for job in jobs {
            let next = job.cell.values();
            match runs.last_mut() {
                Some((at, run)) if at.end == next.start && next.end - at.start <= READ_BYTES => {
                    at.end = next.end;
                    run.push(job);
                }
                _ => runs.push((next, vec![job])),
            }
        }
        let longest = runs.iter().map(|(at, _)| at.end - at.start).max().unwrap_or(0) as usize;
        let cost = |(at, run): &(Range<u64>, Vec<Job>)| {
            let plain_bytes = total(run.iter().map(|job| job.cell.entry.values.plain_bytes));
            plain_bytes.saturating_add((at.end - at.start).saturating_mul(STORED_BYTE_COST))
        };
        let arrays = work::share(runs, bytes, cost, |room: &mut Option<Block>, (at, run)| {
            let room = match room {
                Some(room) => room,
                None => room.insert(Block::new(longest)?),
            };
            let stored = &mut room[..(at.end - at.start) as usize];
            self.container.source.read_into(at.start, stored)?;
            let decode = |job: Job| {
                let Range { start, end } = job.cell.values();
                self.decode_values(
                    job,
                    &stored[(start - at.start) as usize..(end - at.start) as usize],
                )
            };
            run.into_iter().map(decode).collect::<Result<Vec<_>>>()
        })?;
        Ok(arrays.into_iter().flatten().collect())
    }

    /// How much memory to set aside for a chunk. A larger one takes more as its lengths are
    /// checked.
    fn room(&self, cell: &Cell, chunk: Chunk) -> usize {
        // An array has up to three buffers, and each is padded.
        let padding = arrays_in(self.data_type(cell)) * 3 * ALIGNMENT_BYTES;
        let plain_bytes = if chunk.plain_bytes > WAVE_BYTES { 0 } else { chunk.plain_bytes };
        (plain_bytes as usize + padding).next_multiple_of(ALIGNMENT_BYTES)
    }

    fn decode_dictionaries(
        &self,
        cell: &Cell,
        chunk: Chunk,
        fetched: Option<&Buffer>,
    ) -> Result<Vec<ArrayData>> {
        let len = chunk.extent.len as usize;
        let stored = match fetched {
            Some(bytes) => bytes.slice_with_length(0, len),
            None => self.container.source.read_at(cell.offset, len)?,
        };
        // Dictionaries outlive their wave, so they must not keep its memory.
        let memory = Block::new(self.room(cell, chunk))?;
        open(chunk, &stored, memory)
            .and_then(|input| column::decode_dictionaries(input, self.data_type(cell)))
            .context(|| format!("the dictionary of {}", self.describe(cell)))
    }

    fn decode_values(&self, job: Job, stored: &[u8]) -> Result<ArrayRef> {
        let Job { cell, dictionaries, memory, .. } = job;
        open(cell.entry.values, stored, memory)
            .and_then(|input| column::decode_values(input, self.data_type(cell), &dictionaries))
            .context(|| self.describe(cell))
    }

    fn data_type(&self, cell: &Cell) -> &DataType {
        self.schema.field(cell.column).data_type()
    }

    fn describe(&self, cell: &Cell) -> String {
        format!("column {:?}, chunk {}", self.schema.field(cell.column).name(), cell.group)
    }
}

fn open(chunk: Chunk, stored: &[u8], memory: Block) -> Result<Input<'_>> {
    chunk.extent.check(stored)?;
    Ok(Input::new(stored, chunk.plain_bytes as usize, memory))
}

fn arrays_in(data_type: &DataType) -> usize {
    1 + schema::children(data_type).iter().map(|child| arrays_in(child.data_type())).sum::<usize>()
}

impl Cell<'_> {
    /// Where its values are stored, which is after its dictionaries.
    fn values(&self) -> Range<u64> {
        let end = self.offset + self.entry.stored_bytes();
        end - self.entry.values.extent.len..end
    }
}
