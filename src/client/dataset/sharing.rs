//! Whether a function's result still points into what it was given.
//!
//! A column that has been through Arrow's C interface keeps alive the whole batch that it came in.
//! So a chain of steps that pass one on would hold every step's table, and free them recursively.

use std::{ops::Range, slice};

use arrow_array::{Array, RecordBatch};
use arrow_data::ArrayData;

use crate::{client::Table, types::Result};

/// The memory of some loaded tables, in order.
pub struct Footprint(Vec<Range<usize>>);

impl Footprint {
    pub fn of(tables: &[Table]) -> Result<Self> {
        let mut ranges = Vec::new();
        for table in tables {
            let batches = table.collect()?;
            let columns = batches.iter().flat_map(RecordBatch::columns);
            columns.for_each(|column| add_buffers(&column.to_data(), &mut ranges));
        }
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
        Ok(Self(ranges))
    }

    /// It may say so wrongly if the tables have since been freed.
    pub fn is_shared_with(&self, table: &Table) -> Result<bool> {
        let overlaps = |range: &Range<usize>| {
            let first_after = self.0.partition_point(|own| own.end <= range.start);
            self.0.get(first_after).is_some_and(|own| own.start < range.end)
        };
        Ok(!self.0.is_empty() && Self::of(slice::from_ref(table))?.0.iter().any(overlaps))
    }
}

fn add_buffers(data: &ArrayData, ranges: &mut Vec<Range<usize>>) {
    let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
    let spans = buffers.filter(|buffer| !buffer.is_empty()).map(|buffer| buffer.as_ptr_range());
    ranges.extend(spans.map(|span| span.start.addr()..span.end.addr()));
    data.child_data().iter().for_each(|child| add_buffers(child, ranges));
}
