//! The flat form of a table: an uncompressed Arrow IPC stream, its buffers aligned to 64 bytes.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader, make_array};
use arrow_buffer::Buffer;
use arrow_data::UnsafeFlag;
use arrow_ipc::{
    Message, MetadataVersion,
    convert::try_fb_to_schema,
    reader::{RecordBatchDecoder, read_dictionary_impl},
    writer::{IpcWriteOptions, StreamEncoder},
};
use arrow_schema::{DataType, Schema, SchemaRef};

use super::{ReadAt, arrays, batch_reader, note, schema};
use crate::types::{Error, Result};

/// Every buffer starts at a multiple of this from the start of the stream.
pub const ALIGNMENT_BYTES: usize = 64;

/// The strictest alignment that any Arrow type needs.
pub(super) const NEEDED_ALIGNMENT_BYTES: usize = 16;

/// Turns batches into pieces whose concatenation is the stream. Most pieces are the batches' own
/// buffers, not copies.
pub struct Encoder {
    schema: SchemaRef,
    stream: StreamEncoder,
    columns_to_trim: Vec<usize>,
}

impl Encoder {
    /// Starts a stream. A schema beyond the limits is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn new(schema: &Schema) -> Result<Self> {
        schema::check(schema)?;
        let options = IpcWriteOptions::try_new(ALIGNMENT_BYTES, false, MetadataVersion::V5)?;
        let columns_to_trim = (0..schema.fields().len())
            .filter(|&index| schema::contains(schema.field(index).data_type(), keeps_parent))
            .collect();
        Ok(Self {
            schema: Arc::new(schema.clone()),
            stream: StreamEncoder::try_new_with_options(schema, options)?,
            columns_to_trim,
        })
    }

    /// The pieces for one more batch, which must have the stream's columns. Its dictionaries may
    /// differ from those of earlier batches.
    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<Buffer>> {
        schema::check_batch(&self.schema, batch)?;
        if self.columns_to_trim.is_empty() {
            return Ok(self.stream.encode(batch)?);
        }
        let mut columns = batch.columns().to_vec();
        for &index in &self.columns_to_trim {
            columns[index] = make_array(arrays::trim(&columns[index])?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let trimmed = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        Ok(self.stream.encode(&trimmed)?)
    }

    /// The pieces that end the stream.
    pub fn finish(self) -> Result<Vec<Buffer>> {
        Ok(self.stream.finish()?)
    }
}

/// Whether Arrow's writer, given a slice of this type, may write all of the parent's data.
fn keeps_parent(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Utf8View | BinaryView | ListView(_) | LargeListView(_) | Union(..))
}

/// The batches of `stream`, which borrow its memory. It must start at a multiple of 16 bytes.
///
/// # Safety
///
/// Nothing is validated: `stream` must be what an [`Encoder`] wrote, unchanged.
pub unsafe fn read(
    stream: Buffer,
    projection: Option<&[usize]>,
) -> Result<Box<dyn RecordBatchReader + Send>> {
    if !stream.as_ptr().addr().is_multiple_of(NEEDED_ALIGNMENT_BYTES) {
        return Err(Error::invalid(format!(
            "a flat table must start at a multiple of {NEEDED_ALIGNMENT_BYTES} bytes. \
             Copy it to an aligned buffer."
        )));
    }
    let mut messages = Messages { stream, position: 0 };
    let header = messages.next()?.and_then(|(message, _)| message.header_as_schema());
    let schema = Arc::new(try_fb_to_schema(header.ok_or_else(no_schema)?)?);
    let projected = schema::projected(&schema, projection)?;

    let mut unvalidated = UnsafeFlag::new();
    // SAFETY: the caller vouches that the stream was written from valid arrays.
    unsafe { unvalidated.set(true) };
    let projection = projection.map(<[usize]>::to_vec);
    let mut dictionaries = HashMap::<i64, ArrayRef>::new();
    Ok(batch_reader(projected, move || {
        while let Some((message, body)) = messages.next()? {
            let (version, flag) = (message.version(), unvalidated.clone());
            if let Some(values) = message.header_as_dictionary_batch() {
                read_dictionary_impl(
                    &body,
                    values,
                    &schema,
                    &mut dictionaries,
                    &version,
                    true,
                    flag,
                )?;
            } else if let Some(batch) = message.header_as_record_batch() {
                let batch = RecordBatchDecoder::try_new(
                    &body,
                    batch,
                    schema.clone(),
                    &dictionaries,
                    &version,
                )?
                .with_projection(projection.as_deref())
                .with_require_alignment(true)
                .with_skip_validation(flag)
                .read_record_batch()?;
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }))
}

/// Whether a stream has a [note](super::note). Its fields, which may be thousands, are not parsed.
///
/// # Safety
///
/// As for [`read`].
pub(crate) unsafe fn has_note(stream: &[u8]) -> Result<bool> {
    // SAFETY: the caller's promise.
    let header = unsafe { message_at(stream)? }.and_then(|(message, _)| message.header_as_schema());
    let metadata = header.ok_or_else(no_schema)?.custom_metadata();
    Ok(metadata.into_iter().flatten().any(|entry| entry.key() == Some(note::KEY)))
}

fn no_schema() -> Error {
    Error::corrupt("the table does not start with a schema")
}

fn cut_short() -> Error {
    Error::corrupt("the table is cut short")
}

/// The message that `rest` starts with, and where its body starts.
///
/// # Safety
///
/// An [`Encoder`] must have written a message or the stream's end there.
unsafe fn message_at(rest: &[u8]) -> Result<Option<(Message<'_>, usize)>> {
    let (&[_, _, _, _, len @ ..], rest) = rest.split_first_chunk::<8>().ok_or_else(cut_short)?;
    let metadata = rest.get(..u32::from_le_bytes(len) as usize).ok_or_else(cut_short)?;
    // SAFETY: the caller's promise.
    let message = || unsafe { arrow_ipc::root_as_message_unchecked(metadata) };
    Ok((!metadata.is_empty()).then(|| (message(), 8 + metadata.len())))
}

/// Walks a stream that the caller of [`read`] has vouched for. Arrow's own stream decoder can
/// neither skip columns nor leave the metadata unverified.
struct Messages {
    stream: Buffer,
    position: usize,
}

impl Messages {
    /// The next message and its body.
    fn next(&mut self) -> Result<Option<(Message<'_>, Buffer)>> {
        // SAFETY: `Encoder` wrote a `Message` here, as the caller of `read` vouches.
        let Some((message, len)) = (unsafe { message_at(&self.stream[self.position..])? }) else {
            return Ok(None);
        };
        let body_start = self.position + len;
        let body = self.stream.read_at(body_start as u64, message.bodyLength() as usize);
        let body = body.map_err(|_| cut_short())?;
        self.position = body_start + body.len();
        Ok(Some((message, body)))
    }
}
