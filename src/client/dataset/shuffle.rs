//! A shuffle's two sides. `format-spec/shuffle.md` describes what passes between them.

use std::{hash::Hasher, ops::Range, sync::Arc};

use arrow_array::{AnyDictionaryArray, RecordBatch, UInt32Array, cast::AsArray, types::UInt32Type};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use twox_hash::XxHash3_64;

use super::keys::{self, Aggregation, Reduction};
use crate::{
    client::Table,
    codec::{self, ReadAt, flat},
    types::{Error, Result},
};

/// Longer batches are cut, which bounds the memory that sorting out one takes.
const MAX_BATCH_ROWS: usize = 1 << 20;

/// A dictionary up to this long reaches every partition whole.
const MAX_WHOLE_DICTIONARY: usize = 1024;

/// Neighbours share a stream up to about this size, since each stream costs as much as many rows.
pub const GROUP_BYTES: u64 = 64 << 10;

/// The rows, and how many partitions share a stream.
const HEAD_WORDS: u64 = 2;

const WORD_BYTES: u64 = size_of::<u64>() as u64;

pub struct Shuffle {
    keys: Vec<String>,
    reduction: Option<Reduction>,
    partitions: u32,
}

/// One partition's share of one output.
pub struct Bucket {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// Of the whole output, so that every partition settles on the same schema.
    output_rows: u64,
}

/// The shares of some neighbouring partitions in one output.
pub struct Group {
    pub partitions: Range<u32>,
    pub bytes: u64,
    /// Whether it can outlive the read without pinning the output.
    pub is_copy: bool,
    all: Bucket,
    /// For each batch, the partition of each row, if there are several.
    targets: Vec<UInt32Array>,
}

impl Shuffle {
    pub fn new(
        keys: Vec<String>,
        aggregations: Option<&[Aggregation]>,
        partitions: u32,
    ) -> Result<Self> {
        if keys.is_empty() {
            return Err(Error::invalid("there must be at least one key column"));
        }
        let reduction = aggregations.map(|all| Reduction::new(&keys, all)).transpose()?;
        Ok(Self { keys, reduction, partitions })
    }

    /// Sorts one of the parent's partitions into buckets. Returns the output, and its digest.
    pub fn split(&self, mut table: Table) -> Result<(Vec<Buffer>, u64)> {
        if let Some(reduction) = &self.reduction {
            table = match reduction.combine(&table) {
                // An empty frame often has no columns, or has them with no type.
                Err(_) if table.rows() == 0 => Table::without_columns(0),
                combined => combined?,
            };
        }
        let (schema, batches) = (table.schema(), table.collect()?);
        let arrays = batches.iter().flat_map(RecordBatch::columns);
        let bytes = arrays.map(|array| codec::measure(array) as u64).sum::<u64>().max(1);
        let partitions = u64::from(self.partitions);
        // Each partition is to have only its own values of a large dictionary.
        let width = match batches.iter().any(|batch| large_dictionaries(batch).next().is_some()) {
            true => 1,
            false => (GROUP_BYTES * partitions / bytes).clamp(1, partitions) as u32,
        };
        let stored = if width > 1 { with_target(&schema) } else { schema.clone() };
        let mut groups = vec![Vec::new(); self.partitions.div_ceil(width) as usize];
        for batch in codec::join_tiny(schema, batches.into_iter().map(Ok)) {
            let batch = batch?;
            for start in (0..batch.num_rows()).step_by(MAX_BATCH_ROWS) {
                let batch = batch.slice(start, MAX_BATCH_ROWS.min(batch.num_rows() - start));
                self.deal(&batch, &stored, width, &mut groups)?;
            }
        }
        let mut offset =
            (WORD_BYTES * (HEAD_WORDS + groups.len() as u64 + 1)).next_multiple_of(ALIGNMENT);
        let (mut body, mut head) = (Vec::new(), vec![table.rows(), width.into(), offset]);
        for batches in groups {
            let (mut encoder, first) = (flat::Encoder::new(&stored)?, body.len());
            for batch in &batches {
                body.extend(encoder.encode(batch)?);
            }
            body.extend(encoder.finish()?);
            let end = offset + body[first..].iter().map(|piece| piece.len() as u64).sum::<u64>();
            offset = end.next_multiple_of(ALIGNMENT);
            body.push(Buffer::from_vec(vec![0_u8; (offset - end) as usize]));
            head.push(offset);
        }
        let mut start: Vec<u8> = head.iter().flat_map(|word| word.to_le_bytes()).collect();
        start.resize(head[HEAD_WORDS as usize] as usize, 0);
        body.insert(0, Buffer::from_vec(start));
        let mut digest = XxHash3_64::new();
        body.iter().for_each(|piece| digest.write(piece));
        Ok((body, digest.finish()))
    }

    /// Adds each row to its group, by partition and else in their order.
    fn deal(
        &self,
        batch: &RecordBatch,
        stored: &SchemaRef,
        width: u32,
        groups: &mut [Vec<RecordBatch>],
    ) -> Result<()> {
        let key_columns = codec::project(batch.schema_ref(), &self.keys)?;
        let targets = keys::partition_of_each_row(&batch.project(&key_columns)?, self.partitions)?;
        let mut starts = vec![0_u32; self.partitions as usize + 1];
        targets.iter().for_each(|&target| starts[target as usize + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let (mut order, mut next) = (vec![0; targets.len()], starts.clone());
        for (row, &target) in targets.iter().enumerate() {
            order[next[target as usize] as usize] = row as u32;
            next[target as usize] += 1;
        }
        let order = UInt32Array::from(order);
        let (_, mut columns, _) = keys::take_rows(batch, &order)?.into_parts();
        if width > 1 {
            columns.push(Arc::new(order.unary::<_, UInt32Type>(|row| targets[row as usize])));
        }
        let sorted = RecordBatch::try_new(stored.clone(), columns)?;
        for (group, first) in groups.iter_mut().zip((0..).step_by(width as usize)) {
            let last = (first + width).min(self.partitions);
            let (start, end) = (starts[first as usize] as usize, starts[last as usize] as usize);
            if end > start {
                group.push(without_unused_values(sorted.slice(start, end - start))?);
            }
        }
        Ok(())
    }

    /// Makes a partition of its share of each output.
    pub fn merge(&self, buckets: Vec<Bucket>) -> Result<Table> {
        let schema = codec::unify(buckets.iter().map(|each| (&each.schema, each.output_rows)))?;
        let batches = buckets.into_iter().flat_map(|bucket| bucket.batches);
        let batches = batches.map(|batch| match *batch.schema_ref() == schema {
            true => Ok(batch),
            false => codec::conform(&batch, &schema),
        });
        let batches = codec::join_tiny(schema.clone(), batches).collect::<Result<_>>()?;
        match &self.reduction {
            Some(reduction) if !schema.fields().is_empty() => reduction.merge(&schema, batches),
            _ => Ok(Table::loaded(schema, batches)),
        }
    }
}

const ALIGNMENT: u64 = flat::ALIGNMENT_BYTES as u64;

impl Group {
    /// The group that has a partition. It touches only its own bytes, and copies none that are in
    /// memory, unless it is shared by several and has at most `max_kept_bytes`.
    pub fn read(output: &dyn ReadAt, partition: u32, max_kept_bytes: u64) -> Result<Self> {
        let pair = |word: u64| -> Result<[u64; 2]> {
            let bytes = output.read_at(WORD_BYTES * word, 2 * WORD_BYTES as usize)?;
            Ok([0, 1].map(|at| u64::from_le_bytes(bytes.as_chunks().0[at])))
        };
        let [output_rows, width] = pair(0)?;
        let (width, number) = (width as u32, partition / width.max(1) as u32);
        let [start, end] = pair(HEAD_WORDS + u64::from(number))?;
        let bytes = end.saturating_sub(start);
        let mut stream = output.read_at(start, bytes as usize)?;
        let is_copy = width > 1 && bytes <= max_kept_bytes;
        if is_copy {
            stream = Buffer::from(stream.as_slice());
        }
        // SAFETY: `split` wrote this range with a `flat::Encoder`, a view never changes, and
        // whatever has been through a file has passed its checksum.
        let table = unsafe { Table::from_flat(stream)? };
        let (mut own, mut targets) = (table.clone(), Vec::new());
        if width > 1 {
            let last = table.schema().fields().len() - 1;
            own = table.project(&Vec::from_iter(0..last))?;
            targets.extend(table.collect()?.iter().map(|b| b.column(last).as_primitive().clone()));
        }
        let all = Bucket { schema: own.schema(), batches: own.collect()?, output_rows };
        Ok(Self { partitions: number * width..(number + 1) * width, bytes, is_copy, all, targets })
    }

    /// The share of one of its partitions.
    pub fn bucket(&self, partition: u32) -> Bucket {
        let share = |(batch, targets): (&RecordBatch, &UInt32Array)| {
            let start = targets.values().partition_point(|&target| target < partition);
            let end = targets.values().partition_point(|&target| target <= partition);
            (end > start).then(|| batch.slice(start, end - start))
        };
        let batches = match self.partitions.len() {
            1 => self.all.batches.clone(),
            _ => self.all.batches.iter().zip(&self.targets).filter_map(share).collect(),
        };
        Bucket { schema: self.all.schema.clone(), batches, ..self.all }
    }
}

fn with_target(schema: &Schema) -> SchemaRef {
    let target = Arc::new(Field::new("", DataType::UInt32, false));
    let fields: Vec<_> = schema.fields().iter().cloned().chain([target]).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// Each with its place. An ordered one is left out, since it means something whole.
fn large_dictionaries(
    batch: &RecordBatch,
) -> impl Iterator<Item = (usize, &dyn AnyDictionaryArray)> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields()).enumerate();
    columns.filter_map(|(at, (column, field))| {
        let dictionary = column.as_any_dictionary_opt()?;
        let is_large = dictionary.values().len() > MAX_WHOLE_DICTIONARY;
        (is_large && field.dict_is_ordered() != Some(true)).then_some((at, dictionary))
    })
}

/// Otherwise each bucket would carry all of a large dictionary.
fn without_unused_values(batch: RecordBatch) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    for (at, dictionary) in large_dictionaries(&batch) {
        columns[at] = garbage_collect_any_dictionary(dictionary)?;
    }
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}
