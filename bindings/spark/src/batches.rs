//! Batches across JNI, as a *layout*: the number of rows, and then for each array, parents first,
//! its length, its count of nulls, and the address and size of each of its Arrow buffers.

use std::slice;

use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};
use blockd::{Error, Result, codec, types::Context};

use crate::{calls::Batches, types};

/// Keeps a column that must be cast within the cache, and its offsets within 32 bits.
const MAX_ROWS: usize = 64 << 10;

/// Copies and validates a batch.
///
/// # Safety
///
/// Each address in the layout must be readable for its size.
pub unsafe fn import(schema: &SchemaRef, layout: &[i64]) -> Result<RecordBatch> {
    let mut words = layout.iter().map(|&word| word as usize);
    let options = RecordBatchOptions::new().with_row_count(words.next());
    let columns = schema.fields().iter().map(|field| {
        // SAFETY: the caller's promise.
        let data = unsafe { import_array(field.data_type(), &mut words) };
        data.map(make_array).context(|| format!("cannot store the column {:?}", field.name()))
    });
    let batch = RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?;
    let advice = || "cannot store it (if a string is not UTF-8, use make_valid_utf8 or binary)";
    codec::validate(slice::from_ref(&batch)).context(advice).map(|()| batch)
}

unsafe fn import_array(
    data_type: &DataType,
    words: &mut dyn Iterator<Item = usize>,
) -> Result<ArrayData> {
    let mut pair =
        || words.next().zip(words.next()).ok_or_else(|| Error::invalid("its layout is cut short"));
    let ((len, nulls), shape) = (pair()?, arrow_data::layout(data_type));
    let mut buffers = Vec::new();
    for number in 0..usize::from(shape.can_contain_null_mask) + shape.buffers.len() {
        buffers.push(match pair()? {
            (_, size) if size == 0 || (number == 0 && nulls == 0) => Buffer::from_iter([0_u64; 0]),
            (address, size) => {
                // SAFETY: the caller's promise.
                Buffer::from(unsafe { slice::from_raw_parts(address as *const u8, size) })
            }
        });
    }
    let validity = shape.can_contain_null_mask.then(|| buffers.remove(0)).filter(|_| nulls > 0);
    let children = match data_type {
        DataType::List(item) | DataType::Map(item, _) => slice::from_ref(item),
        DataType::Struct(fields) => fields,
        _ => &[],
    };
    // SAFETY: the caller's promise.
    let children = children.iter().map(|child| unsafe { import_array(child.data_type(), words) });
    let children = children.collect::<Result<_>>()?;
    if len == 0 {
        return Ok(ArrayData::new_empty(data_type));
    }
    let builder = ArrayData::builder(data_type.clone()).len(len).null_bit_buffer(validity);
    // SAFETY: its sizes are checked here, and its contents before anything reads them.
    let data = unsafe {
        builder.buffers(buffers).child_data(children).align_buffers(true).build_unchecked()
    };
    Ok(data.validate().map(|()| data)?)
}

pub struct Scan {
    batches: Batches,
    /// What Spark expects.
    schema: SchemaRef,
    unsent: Option<RecordBatch>,
    /// What the last layout points into.
    lent: Vec<Buffer>,
}

impl Scan {
    pub fn new(batches: Batches, schema: SchemaRef) -> Self {
        Self { batches, schema, unsent: None, lent: Vec::new() }
    }

    pub fn next_layout(&mut self) -> Result<Option<Vec<i64>>> {
        self.lent.clear();
        let batch = loop {
            match self.unsent.take().filter(|batch| batch.num_rows() > 0) {
                Some(batch) => break batch,
                None => match self.batches.next().transpose()? {
                    None => return Ok(None),
                    next => self.unsent = next,
                },
            }
        };
        let rows = batch.num_rows().min(MAX_ROWS);
        self.unsent = Some(batch.slice(rows, batch.num_rows() - rows));
        let mut layout = vec![rows as i64];
        for (column, field) in batch.columns().iter().zip(self.schema.clone().fields()) {
            let column = types::cast_exactly(column.slice(0, rows), field.data_type());
            let column =
                column.context(|| format!("Spark cannot read the column {:?}", field.name()))?;
            self.export(&column.to_data(), &mut layout);
        }
        Ok(Some(layout))
    }

    fn export(&mut self, data: &ArrayData, layout: &mut Vec<i64>) {
        let nulls =
            if *data.data_type() == DataType::Null { data.len() } else { data.null_count() };
        layout.extend([data.len() as i64, nulls as i64]);
        let validity = data.nulls().filter(|_| nulls > 0).map(|nulls| nulls.inner().sliced());
        let has_validity = arrow_data::layout(data.data_type()).can_contain_null_mask;
        // Only bits can start at an offset: every other kind of buffer has been sliced itself.
        let own = data.buffers().iter().map(|buffer| match data.data_type() {
            DataType::Boolean => buffer.bit_slice(data.offset(), data.len()),
            _ => buffer.clone(),
        });
        for buffer in has_validity.then(|| validity.unwrap_or_default()).into_iter().chain(own) {
            layout.extend([buffer.as_ptr() as i64, buffer.len() as i64]);
            self.lent.push(buffer);
        }
        data.child_data().iter().for_each(|child| self.export(child, layout));
    }
}
