//! Reads Arrow IPC. Arrow's readers validate every array.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    mem,
};

use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::SchemaRef;
use blockd::{Error, Result};

use super::reader::Batches;

pub fn open_file(file: File) -> Result<(SchemaRef, Batches)> {
    let len = file.metadata()?.len();
    let mut reader = FileReader::try_new(file, None)?;
    let (schema, share) = (reader.schema(), len / reader.num_batches().max(1) as u64);
    Ok((schema, Box::new(move || Ok(reader.next().transpose()?.map(|batch| (batch, share))))))
}

pub fn open_stream(source: impl Read + 'static) -> Result<(SchemaRef, Batches)> {
    let mut reader =
        StreamReader::try_new(Stream { source: BufReader::new(source), taken: 0 }, None)?;
    let schema = reader.schema();
    let next = move || match reader.next().transpose()? {
        Some(batch) => Ok(Some((batch, mem::take(&mut reader.get_mut().taken)))),
        // Zeros in place of a message read as the end, and so does the seam of two streams.
        None if reader.get_mut().source.read(&mut [0])? > 0 => {
            Err(Error::corrupt("there is more after its end marker"))
        }
        None => Ok(None),
    };
    Ok((schema, Box::new(next)))
}

/// Insists on the end marker. Without it, a writer that died between two batches would replace a
/// whole table with part of one.
struct Stream<R> {
    source: R,
    taken: u64,
}

impl<R: Read> Read for Stream<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.source.read(out)? {
            0 if !out.is_empty() => Err(io::Error::other("it stops before its end marker")),
            len => {
                self.taken += len as u64;
                Ok(len)
            }
        }
    }
}
