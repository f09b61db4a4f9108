//! A value of any size as a series of waves: pieces that are worth handling together.

use std::{
    io::{self, Read},
    iter,
    sync::Arc,
    vec,
};

use arrow_array::RecordBatchReader;
use arrow_buffer::Buffer;

use crate::{
    codec::{ReadAt, flat, join_tiny, schema},
    types::{Result, check_interrupt},
};

/// Enough to be copied or encoded on all cores. Only the last wave has less.
pub const WAVE_BYTES: u64 = 8 << 20;

pub type Waves<'a> = Box<dyn Iterator<Item = Result<Vec<Buffer>>> + 'a>;

pub fn len(pieces: &[impl AsRef<[u8]>]) -> u64 {
    pieces.iter().map(|piece| piece.as_ref().len() as u64).sum()
}

fn from_fn<'a>(mut next: impl FnMut() -> Result<Vec<Buffer>> + 'a) -> Waves<'a> {
    let mut is_more = true;
    Box::new(iter::from_fn(move || {
        let wave = is_more.then(|| check_interrupt().and_then(|()| next()))?;
        is_more = wave.as_ref().is_ok_and(|wave| len(wave) >= WAVE_BYTES);
        Some(wave)
    }))
}

pub fn of_source(source: Arc<dyn ReadAt>) -> Waves<'static> {
    let mut position = 0;
    from_fn(move || {
        let piece = source.read_at(position, WAVE_BYTES.min(source.size() - position) as usize)?;
        position += piece.len() as u64;
        Ok(vec![piece])
    })
}

pub fn of_reader<'a>(mut reader: impl Read + 'a) -> Waves<'a> {
    from_fn(move || {
        let mut piece = Vec::with_capacity(WAVE_BYTES as usize);
        reader.by_ref().take(WAVE_BYTES).read_to_end(&mut piece)?;
        Ok(vec![Buffer::from_vec(piece)])
    })
}

/// The flat form of a table.
pub fn of_batches<'a>(batches: impl RecordBatchReader + 'a) -> Result<Waves<'a>> {
    let schema = batches.schema();
    let (mut encoder, expected) = (Some(flat::Encoder::new(&schema)?), schema.clone());
    let check = move |batch| schema::check_batch(&expected, &batch).map(|()| batch);
    let mut batches = join_tiny(schema, batches.map(move |batch| check(batch?)));
    Ok(from_fn(move || {
        let (mut wave, mut bytes) = (Vec::new(), 0);
        while bytes < WAVE_BYTES
            && let Some(mut open) = encoder.take()
        {
            let pieces = match batches.next().transpose()? {
                Some(batch) => open.encode(&batch).inspect(|_| encoder = Some(open))?,
                None => open.finish()?,
            };
            bytes += len(&pieces);
            wave.extend(pieces);
        }
        Ok(wave)
    }))
}

/// The waves' bytes, one after another.
pub fn reader(waves: Waves<'_>) -> impl Read {
    WaveReader { waves, pieces: Vec::new().into_iter(), piece: io::Cursor::default() }
}

struct WaveReader<'a> {
    waves: Waves<'a>,
    pieces: vec::IntoIter<Buffer>,
    piece: io::Cursor<Buffer>,
}

impl Read for WaveReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 {
            match self.pieces.next() {
                Some(piece) => self.piece = io::Cursor::new(piece),
                None => match self.waves.next() {
                    Some(wave) => self.pieces = wave?.into_iter(),
                    None => break,
                },
            }
        }
        self.piece.read(out)
    }
}
