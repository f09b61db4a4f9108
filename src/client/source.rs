//! What can be put.

use std::io::Read;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;

use super::Value;
use crate::{
    checkpoint::Checkpoint,
    codec::note,
    types::{Error, Kind, Result},
};

/// A value to put. Byte slices, strings and record batches convert into one.
pub struct Source<'a> {
    pub(super) kind: Kind,
    pub(super) content: Content<'a>,
    pub(super) size_hint: Option<u64>,
    /// Whether it came from a file that anyone may have written.
    pub(super) restored: bool,
}

pub(super) enum Content<'a> {
    Pieces(Vec<&'a [u8]>),
    Reader(Box<dyn Read + 'a>),
    Batches(SchemaRef, Vec<RecordBatch>),
    Stream(Box<dyn RecordBatchReader + 'a>),
    Stored(Value),
}

impl<'a> Source<'a> {
    fn new(kind: Kind, content: Content<'a>) -> Self {
        Self { kind, content, size_hint: None, restored: false }
    }

    /// Bytes in pieces, which are stored back to back.
    pub fn pieces(pieces: Vec<&'a [u8]>) -> Self {
        Self::new(Kind::Bytes, Content::Pieces(pieces))
    }

    /// Bytes of any length, streamed in bounded memory.
    pub fn reader(reader: impl Read + 'a) -> Self {
        Self::new(Kind::Bytes, Content::Reader(Box::new(reader)))
    }

    /// A table that is in memory.
    pub fn table(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self::new(Kind::Table, Content::Batches(schema, batches)).with_note(None)
    }

    /// A table of any size, streamed in bounded memory.
    pub fn stream(batches: impl RecordBatchReader + 'a) -> Self {
        Self::new(Kind::Table, Content::Stream(Box::new(batches))).with_note(None)
    }

    /// What a checkpoint holds.
    pub fn checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let content = match checkpoint.kind() {
            Kind::Table => Content::Stream(Box::new(checkpoint.batches(None)?)),
            _ => Content::Reader(checkpoint.reader()?),
        };
        Ok(Self {
            restored: true,
            ..Self::new(checkpoint.kind(), content).with_size_hint(checkpoint.size())
        })
    }

    /// Says that the bytes are text, an array or an object. Only batches can be a table.
    pub fn with_kind(self, kind: Kind) -> Result<Self> {
        if (kind == Kind::Table) != (self.kind == Kind::Table) {
            return Err(Error::invalid(format!(
                "a source of kind {} cannot become {kind}",
                self.kind
            )));
        }
        Ok(Self { kind, ..self })
    }

    /// Attaches a binding's [note] to a table.
    pub fn with_note(self, text: Option<&str>) -> Self {
        let content = match self.content {
            Content::Batches(schema, batches) => {
                Content::Batches(note::replace(&schema, text), batches)
            }
            Content::Stream(batches) => {
                let schema = note::replace(&batches.schema(), text);
                Content::Stream(Box::new(RecordBatchIterator::new(batches, schema)))
            }
            other => other,
        };
        Self { content, ..self }
    }

    /// Says about how long a stream is, so that one that cannot fit evicts nothing on its way.
    pub fn with_size_hint(self, bytes: u64) -> Self {
        Self { size_hint: Some(bytes), ..self }
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::pieces(vec![bytes])
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Source<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        bytes.as_slice().into()
    }
}

impl<'a> From<&'a Vec<u8>> for Source<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        bytes.as_slice().into()
    }
}

impl<'a> From<&'a str> for Source<'a> {
    fn from(text: &'a str) -> Self {
        Self { kind: Kind::Text, ..text.as_bytes().into() }
    }
}

impl From<&RecordBatch> for Source<'_> {
    fn from(batch: &RecordBatch) -> Self {
        Self::table(batch.schema(), vec![batch.clone()])
    }
}

impl From<Value> for Source<'_> {
    fn from(value: Value) -> Self {
        let meta = value.meta;
        let restored = !value.is_own();
        Self { restored, ..Self::new(meta.kind, Content::Stored(value)).with_size_hint(meta.size) }
    }
}
