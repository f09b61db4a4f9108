//! A shuffle's two sides. `format-spec/shuffle.md` describes what passes between them.

use std::hash::Hasher;

use arrow_array::{RecordBatch, UInt32Array, cast::AsArray};
use arrow_buffer::Buffer;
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

const WORD_BYTES: u64 = size_of::<u64>() as u64;

pub struct Shuffle {
    keys: Vec<String>,
    reduction: Option<Reduction>,
    partitions: u32,
}

/// One partition's share of one output.
pub struct Bucket {
    table: Table,
    /// Of the whole output, so that every partition settles on the same schema.
    output_rows: u64,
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
        let schema = table.schema();
        let mut buckets = vec![Vec::new(); self.partitions as usize];
        for batch in codec::join_tiny(schema.clone(), table.collect()?.into_iter().map(Ok)) {
            let batch = batch?;
            for start in (0..batch.num_rows()).step_by(MAX_BATCH_ROWS) {
                let batch = batch.slice(start, MAX_BATCH_ROWS.min(batch.num_rows() - start));
                self.deal(&batch, &mut buckets)?;
            }
        }
        let (mut body, mut head) = (Vec::new(), vec![table.rows()]);
        let mut offset =
            (WORD_BYTES * (u64::from(self.partitions) + 2)).next_multiple_of(ALIGNMENT);
        head.push(offset);
        for batches in buckets {
            let (mut encoder, first) = (flat::Encoder::new(&schema)?, body.len());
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
        start.resize(head[1] as usize, 0);
        body.insert(0, Buffer::from_vec(start));
        let mut digest = XxHash3_64::new();
        body.iter().for_each(|piece| digest.write(piece));
        Ok((body, digest.finish()))
    }

    /// Adds each row to its bucket, keeping their order.
    fn deal(&self, batch: &RecordBatch, buckets: &mut [Vec<RecordBatch>]) -> Result<()> {
        let key_columns = codec::project(batch.schema_ref(), &self.keys)?;
        let targets = keys::partition_of_each_row(&batch.project(&key_columns)?, self.partitions)?;
        let mut starts = vec![0_u32; buckets.len() + 1];
        targets.iter().for_each(|&target| starts[target as usize + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let (mut order, mut next) = (vec![0; targets.len()], starts.clone());
        for (row, &target) in targets.iter().enumerate() {
            order[next[target as usize] as usize] = row as u32;
            next[target as usize] += 1;
        }
        let sorted = keys::take_rows(batch, &UInt32Array::from(order))?;
        for (bucket, range) in buckets.iter_mut().zip(starts.windows(2)) {
            let (start, len) = (range[0] as usize, (range[1] - range[0]) as usize);
            if len > 0 {
                bucket.push(without_unused_values(sorted.slice(start, len))?);
            }
        }
        Ok(())
    }

    /// Makes a partition of its share of each output.
    pub fn merge(&self, buckets: Vec<Bucket>) -> Result<Table> {
        let schemas: Vec<_> = buckets.iter().map(|bucket| bucket.table.schema()).collect();
        let schema = codec::unify(schemas.iter().zip(buckets.iter().map(|b| b.output_rows)))?;
        let mut batches = Vec::with_capacity(buckets.len());
        for bucket in buckets {
            for batch in bucket.table.collect()? {
                batches.push(codec::conform(&batch, &schema)?);
            }
        }
        match &self.reduction {
            Some(reduction) if !schema.fields().is_empty() => reduction.merge(&schema, batches),
            _ => {
                let joined = codec::join_tiny(schema.clone(), batches.into_iter().map(Ok));
                Ok(Table::loaded(schema, joined.collect::<Result<_>>()?))
            }
        }
    }
}

const ALIGNMENT: u64 = flat::ALIGNMENT_BYTES as u64;

impl Bucket {
    /// Touches only the bucket's own bytes, and copies none that are in memory.
    pub fn of_bytes(bytes: &dyn ReadAt, partition: u32) -> Result<Self> {
        let head = bytes.read_at(0, (WORD_BYTES * (u64::from(partition) + 3)) as usize)?;
        let words = head.as_chunks().0;
        let word = |at: u32| u64::from_le_bytes(words[at as usize]);
        let (start, end) = (word(partition + 1), word(partition + 2));
        let stream = bytes.read_at(start, end.saturating_sub(start) as usize)?;
        // SAFETY: `split` wrote this range with a `flat::Encoder`, a view never changes, and
        // whatever has been through a file has passed its checksum.
        Ok(Self { table: unsafe { Table::from_flat(stream)? }, output_rows: word(0) })
    }
}

/// Otherwise each bucket would carry all of a large dictionary. An ordered one means something whole.
fn without_unused_values(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        if let Some(dictionary) = column.as_any_dictionary_opt()
            && dictionary.values().len() > MAX_WHOLE_DICTIONARY
            && field.dict_is_ordered() != Some(true)
        {
            *column = garbage_collect_any_dictionary(dictionary)?;
        }
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}
