//! From the flat form to the packed form, a piece at a time.

use std::{
    io::Write,
    panic::{self, AssertUnwindSafe},
};

use arrow_array::RecordBatch;
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_ipc::reader::StreamDecoder;

use super::{BytesEncoder, TableEncoder, flat::NEEDED_ALIGNMENT_BYTES};
use crate::types::{Error, Kind, Result};

/// Takes the flat bytes of a value of any kind, and writes its packed bytes.
pub struct Packer<W: Write>(Packing<W>);

enum Packing<W: Write> {
    Bytes(BytesEncoder<W>),
    Table(Box<TablePacker<W>>),
    Failed(Error),
}

impl<W: Write> Packer<W> {
    /// Writes to `out`: a table as [`TableEncoder`] does, any other kind as [`BytesEncoder`] does.
    pub fn new(kind: Kind, out: W) -> Self {
        Self(match kind {
            Kind::Table => Packing::Table(Box::new(TablePacker {
                decoder: StreamDecoder::new(),
                position: 0,
                out: Some(out),
                encoder: None,
            })),
            _ => Packing::Bytes(BytesEncoder::new(out)),
        })
    }

    /// Takes the next piece, which may be cut anywhere. A table is validated, and the messages
    /// that lie wholly in one aligned piece are not copied.
    ///
    /// The piece may be held for a few more calls, so its memory must not be reused.
    pub fn push(&mut self, flat: Buffer) -> Result<()> {
        let pushed = match &mut self.0 {
            Packing::Bytes(encoder) => encoder.write_all(&flat).map_err(Error::from),
            Packing::Table(packer) => packer.push(flat),
            Packing::Failed(error) => Err(error.clone()),
        };
        pushed.inspect_err(|error| self.0 = Packing::Failed(error.clone()))
    }

    /// Ends the value. A table without its end marker is [`Corrupt`](crate::ErrorKind::Corrupt).
    pub fn finish(self) -> Result<W> {
        match self.0 {
            Packing::Bytes(encoder) => encoder.finish(),
            Packing::Table(packer) => match packer.encoder {
                Some(encoder) if packer.decoder.is_finished() => encoder.finish(),
                _ => Err(Error::corrupt("the table is cut short")),
            },
            Packing::Failed(error) => Err(error),
        }
    }
}

struct TablePacker<W: Write> {
    decoder: StreamDecoder,
    position: usize,
    /// Moves into `encoder` once the schema has arrived.
    out: Option<W>,
    encoder: Option<TableEncoder<W>>,
}

impl<W: Write> TablePacker<W> {
    fn push(&mut self, piece: Buffer) -> Result<()> {
        let mut piece = align(piece, self.position);
        self.position += piece.len();
        loop {
            let batch = self.decode(&mut piece)?;
            if let Some(schema) = self.decoder.schema()
                && let Some(out) = self.out.take()
            {
                self.encoder = Some(TableEncoder::new(out, schema)?);
            }
            match (batch, &mut self.encoder) {
                (Some(batch), Some(encoder)) => encoder.write(&batch)?,
                _ => return Ok(()),
            }
        }
    }

    fn decode(&mut self, piece: &mut Buffer) -> Result<Option<RecordBatch>> {
        // No checksum covers flat bytes, and Arrow's decoder panics on some malformed messages.
        // After an error the decoder is dropped, so its broken state is never seen.
        panic::catch_unwind(AssertUnwindSafe(|| self.decoder.decode(piece)))
            .map_err(|_| Error::corrupt("the table is not a valid Arrow stream"))?
            .map_err(|error| {
                Error::corrupt(format!("the table is not a valid Arrow stream: {error}"))
            })
    }
}

/// The piece, at an address where the buffers in it are as aligned as they are in the stream.
/// Arrow's decoder realigns most buffers itself, but panics on those of a union.
fn align(piece: Buffer, position: usize) -> Buffer {
    let phase = position % NEEDED_ALIGNMENT_BYTES;
    if piece.as_ptr().addr() % NEEDED_ALIGNMENT_BYTES == phase {
        return piece;
    }
    let mut copy = MutableBuffer::with_capacity(phase + piece.len());
    copy.extend_zeros(phase);
    copy.extend_from_slice(&piece);
    Buffer::from(copy).slice(phase)
}
