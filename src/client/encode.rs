//! Turns a source into the form that its tier keeps: flat if it can, packed if it must.

use std::{cell::Cell, io::Write};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_buffer::Buffer;

use super::{
    connection::Lease,
    sink::{Sink, Target, Written},
    source::{Content, Source},
    value::Stored,
    waves::{self, WAVE_BYTES, Waves},
};
use crate::{
    codec::{self, BytesEncoder, Packer, TableEncoder},
    types::{Kind, Result, Tier, limits::MAX_INLINE_BYTES},
};

pub struct Encoded {
    pub written: Written,
    pub packed: bool,
    pub size: u64,
    pub rows: u64,
}

pub fn encode(lease: &mut Lease, target: Target, source: Source) -> Result<Encoded> {
    let Source { kind, content, size_hint, .. } = source;
    if target.level.packs() || target.tier == Tier::Disk {
        return pack(Sink::new(lease, target), content);
    }
    // What is known to be too large goes to disk before any of it is read.
    let mut sink = Sink::new(lease, target);
    let flat = match &content {
        Content::Batches(schema, batches) => {
            let reader = RecordBatchIterator::new(batches.iter().cloned().map(Ok), schema.clone());
            waves::of_batches(reader)?.collect::<Result<Vec<_>>>()?.concat()
        }
        _ => Vec::new(),
    };
    let reserved = match &content {
        Content::Pieces(pieces) => sink.reserve(waves::len(pieces), false),
        Content::Batches(..) => sink.reserve(waves::len(&flat), false),
        _ => size_hint
            .filter(|&bytes| bytes >= WAVE_BYTES)
            .map_or(Ok(()), |bytes| sink.reserve(bytes, true)),
    };
    match reserved {
        Err(error) if target.overflows_on(&error) => {
            return pack(Sink::new(lease, target.on_disk()), content);
        }
        reserved => reserved?,
    }
    let rows = Cell::new(0);
    let count = |batch: &RecordBatch| rows.set(rows.get() + batch.num_rows() as u64);
    let waves: Waves = match content {
        Content::Pieces(pieces) => return as_they_are(sink, &pieces, 0),
        Content::Batches(_, batches) => {
            batches.iter().for_each(count);
            return as_they_are(sink, &flat, rows.get());
        }
        Content::Reader(reader) => waves::of_reader(reader),
        Content::Stream(batches) => {
            let schema = batches.schema();
            waves::of_batches(RecordBatchIterator::new(
                batches.map(|batch| batch.inspect(count)),
                schema,
            ))?
        }
        Content::Stored(value) if matches!(value.stored, Stored::Dataset(_)) => {
            let table = value.into_table()?;
            rows.set(table.rows());
            waves::of_batches(table.batches()?)?
        }
        Content::Stored(value) => {
            rows.set(value.meta.rows);
            value.into_waves()?
        }
    };
    let encoded = stream(sink, target, kind, waves)?;
    Ok(Encoded { rows: rows.get(), ..encoded })
}

fn as_they_are(mut sink: Sink, pieces: &[impl AsRef<[u8]>], rows: u64) -> Result<Encoded> {
    sink.append(pieces)?;
    Ok(Encoded { written: sink.finish()?, packed: false, size: waves::len(pieces), rows })
}

/// Writes the flat form until the tier is full, and then packs all of it on disk.
fn stream(mut sink: Sink, target: Target, kind: Kind, mut waves: Waves) -> Result<Encoded> {
    let mut size = 0;
    while let Some(wave) = waves.next().transpose()? {
        let bytes = waves::len(&wave);
        size += bytes;
        match sink.reserve(bytes, bytes >= WAVE_BYTES) {
            Err(error) if target.overflows_on(&error) => {
                let appended = sink.restart_on_disk()?;
                let mut packer = Packer::new(kind, sink);
                appended.into_iter().chain(wave).try_for_each(|piece| packer.push(piece))?;
                for wave in waves {
                    for piece in wave? {
                        size += piece.len() as u64;
                        packer.push(piece)?;
                    }
                }
                return Ok(Encoded {
                    written: packer.finish()?.finish()?,
                    packed: true,
                    size,
                    rows: 0,
                });
            }
            reserved => reserved.and_then(|()| sink.append(&wave))?,
        }
    }
    Ok(Encoded { written: sink.finish()?, packed: false, size, rows: 0 })
}

fn pack(mut sink: Sink, content: Content) -> Result<Encoded> {
    match content {
        Content::Pieces(pieces)
            if waves::len(&pieces) <= MAX_INLINE_BYTES as u64
                && !codec::compresses(&pieces.concat()) =>
        {
            as_they_are(sink, &pieces, 0)
        }
        Content::Pieces(pieces) => pack_bytes(sink, [Ok(pieces)]),
        Content::Reader(reader) => pack_bytes(sink, waves::of_reader(reader)),
        Content::Batches(schema, batches) => {
            pack_table(sink, RecordBatchIterator::new(batches.into_iter().map(Ok), schema))
        }
        Content::Stream(batches) => pack_table(sink, batches),
        Content::Stored(value) if value.packed && !matches!(value.stored, Stored::Dataset(_)) => {
            // Nothing here decodes the bytes, and damage must not pass into a new copy.
            value.witness.check()?;
            for wave in waves::of_source(value.stored.into_source()?) {
                wave?.iter().try_for_each(|piece: &Buffer| sink.write_all(piece))?;
            }
            Ok(Encoded {
                written: sink.finish()?,
                packed: true,
                size: value.meta.size,
                rows: value.meta.rows,
            })
        }
        Content::Stored(value) if value.meta.kind == Kind::Table => {
            pack_table(sink, value.into_table()?.stored_batches()?)
        }
        Content::Stored(value) => pack_bytes(sink, value.into_waves()?),
    }
}

fn pack_bytes<P: AsRef<[u8]>>(
    sink: Sink,
    waves: impl IntoIterator<Item = Result<Vec<P>>>,
) -> Result<Encoded> {
    let mut encoder = BytesEncoder::new(sink);
    for wave in waves {
        wave?.iter().try_for_each(|piece| encoder.write_all(piece.as_ref()))?;
    }
    let (sink, summary) = encoder.finish_as(None)?;
    Ok(Encoded { written: sink.finish()?, packed: true, size: summary.plain_bytes, rows: 0 })
}

fn pack_table(sink: Sink, batches: impl RecordBatchReader) -> Result<Encoded> {
    let mut encoder = TableEncoder::new(sink, batches.schema())?;
    for batch in batches {
        encoder.write(&batch?)?;
    }
    let (sink, summary) = encoder.finish_as(None)?;
    Ok(Encoded {
        written: sink.finish()?,
        packed: true,
        size: summary.plain_bytes,
        rows: summary.rows,
    })
}
