//! What a shuffle does with its key columns: hashing, grouping and aggregating.

mod aggregate;
mod groups;
mod hash;
mod reduction;

pub use aggregate::{Aggregate, Aggregation};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, make_array};
use arrow_data::transform::MutableArrayData;
use arrow_schema::DataType;
pub use hash::partition_of_each_row;
pub use reduction::Reduction;

use crate::{codec::schema, types::Result};

/// Whether Arrow's `take` may get a type wrong.
fn has_fault(data_type: &DataType) -> bool {
    schema::contains(data_type, |t| matches!(t, DataType::Union(..) | DataType::RunEndEncoded(..)))
}

pub fn take_rows(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| take(column, rows)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

fn take(column: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    if !has_fault(column.data_type()) {
        return Ok(arrow_select::take::take(column, rows, None)?);
    }
    let data = column.to_data();
    let mut taken = MutableArrayData::new(vec![&data], false, rows.len());
    for &row in rows.values() {
        taken.try_extend(0, row as usize, row as usize + 1)?;
    }
    Ok(make_array(taken.freeze()))
}

/// The column with its values spelled out, if it is a dictionary or in runs.
fn expanded(column: &ArrayRef) -> Result<ArrayRef> {
    match column.data_type() {
        DataType::Dictionary(_, values) => expanded(&arrow_cast::cast(column, values)?),
        DataType::RunEndEncoded(_, values) => {
            expanded(&arrow_cast::cast(column, values.data_type())?)
        }
        _ => Ok(column.clone()),
    }
}
