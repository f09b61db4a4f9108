//! One version of a value, in whatever form it is stored.

use std::{hint, io::Write, sync::Arc};

use rayon::prelude::*;

use super::{
    Dataset, Table, View,
    connection::unexpected,
    on_disk::{Chunks, Witness},
    waves::{self, Waves},
};
use crate::{
    codec::{BytesDecoder, ReadAt, flat},
    shm::{FRAME_BYTES, page_bytes},
    types::{Error, Kind, Meta, Result, check_interrupt, parallel},
};

/// A table on disk up to this size is fetched whole, and so keeps no file open.
const MAX_FETCHED_TABLE_BYTES: u64 = 64 << 20;

/// How much is read between checks for an interrupt.
const READ_STEP_BYTES: usize = 256 << 20;

/// One version of a value, not yet decoded. A large one on disk keeps its file open.
#[derive(Debug)]
pub struct Value {
    pub(super) meta: Meta,
    pub(super) packed: bool,
    pub(super) stored: Stored,
    pub(super) witness: Witness,
}

#[derive(Debug)]
pub(super) enum Stored {
    Here(View),
    OnDisk(Arc<Chunks>),
    /// It counts as a packed table: it has to be decoded to be seen whole.
    Dataset(Dataset),
}

impl Stored {
    pub fn into_source(self) -> Result<Arc<dyn ReadAt>> {
        match self {
            Self::Here(view) => Ok(Arc::new(view.into_buffer())),
            Self::OnDisk(chunks) => Ok(chunks),
            Self::Dataset(_) => Err(unexpected()),
        }
    }
}

fn read_all(source: &dyn ReadAt) -> Result<View> {
    let mut view = View::zeroed(source.size())?;
    if source.size() <= FRAME_BYTES {
        source.read_into(0, &mut view)?;
        return Ok(view);
    }
    // Each thread takes a frame from its file to its checksum while it is in the cache.
    let mut offset = 0;
    for step in view.chunks_mut(READ_STEP_BYTES) {
        check_interrupt()?;
        let (start, len) = (offset, step.len() as u64);
        let read = |(number, frame)| source.read_into(start + number as u64 * FRAME_BYTES, frame);
        let step = step.par_chunks_mut(FRAME_BYTES as usize).enumerate();
        parallel::pool().install(|| step.try_for_each(read))?;
        offset += len;
    }
    Ok(view)
}

impl Value {
    /// What it is.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// Whether this process's user made it, rather than another user or a restored file. If not,
    /// any code in it is a stranger's.
    pub fn is_own(&self) -> bool {
        self.meta.author == Some(rustix::process::geteuid().as_raw())
    }

    /// Whether it is a table whose [view](Self::into_view) takes no copy, and has no
    /// [note](Table::note). Any Arrow library can then read that, without its being parsed here.
    pub fn is_plain_stream(&self) -> bool {
        let is_flat = self.meta.kind == Kind::Table && !self.packed;
        let Stored::Here(view) = &self.stored else { return false };
        // SAFETY: a client stores a flat table only from `flat::Encoder`, a view never changes, and
        // the daemon checks whatever has been through a file.
        is_flat && unsafe { flat::has_note(view) } == Ok(false)
    }

    /// Its bytes, with no copy unless it is compressed or on disk. A table is an Arrow IPC stream.
    pub fn into_view(self) -> Result<View> {
        if self.packed && self.meta.kind == Kind::Table {
            return View::of_waves(self.into_waves()?);
        }
        match self.stored {
            Stored::Here(view) if !self.packed => Ok(view),
            _ => self.with_bytes(read_all),
        }
    }

    /// Reads from the bytes of any kind but a table, decoding only what is read.
    pub(super) fn with_bytes<T>(self, read: impl FnOnce(&dyn ReadAt) -> Result<T>) -> Result<T> {
        let source = self.stored.into_source()?;
        let outcome = match self.packed {
            true => BytesDecoder::open(source).and_then(|bytes| read(&bytes)),
            false => read(&*source),
        };
        outcome.map_err(|error| self.witness.report(error))
    }

    /// The table that it is.
    pub fn into_table(self) -> Result<Table> {
        let is_small =
            matches!(&self.stored, Stored::OnDisk(c) if c.len <= MAX_FETCHED_TABLE_BYTES);
        if is_small && self.meta.kind == Kind::Table { self.fetch()? } else { self }
            .into_table_in_place()
    }

    /// As [`Self::into_table`], but a packed table on disk stays there, with its file open.
    pub(super) fn into_table_in_place(self) -> Result<Table> {
        let Meta { kind, rows, .. } = self.meta;
        match self.stored {
            _ if kind != Kind::Table => {
                Err(Error::invalid(format!("its kind is {kind}, not table")))
            }
            Stored::Dataset(dataset) => Table::of_dataset(dataset),
            _ if self.packed => Table::packed(self.stored.into_source()?, self.witness),
            _ => Table::flat(self.into_view()?.into_buffer(), rows),
        }
    }

    /// Brings the stored bytes into memory, as they are.
    pub(super) fn fetch(self) -> Result<Self> {
        let Stored::OnDisk(chunks) = &self.stored else { return Ok(self) };
        let view = read_all(&**chunks).map_err(|error| self.witness.report(error))?;
        Ok(Self { stored: Stored::Here(view), ..self })
    }

    /// Streams the bytes of [`Self::into_view`] to `out`, in bounded memory.
    pub fn write_to(self, mut out: impl Write) -> Result<()> {
        for wave in self.into_waves()? {
            for piece in wave? {
                // The kernel copies in ever smaller steps from pages that it has to fault in.
                hint::black_box(piece.iter().step_by(page_bytes() as usize).max());
                out.write_all(&piece)?;
            }
        }
        Ok(out.flush()?)
    }

    /// The flat form.
    pub(super) fn into_waves(self) -> Result<Waves<'static>> {
        if self.packed && self.meta.kind == Kind::Table {
            return waves::of_batches(self.into_table()?.stored_batches()?);
        }
        let report = move |error| self.witness.report(error);
        let mut source = self.stored.into_source()?;
        if self.packed {
            source = Arc::new(BytesDecoder::open(source).map_err(&report)?);
        }
        Ok(Box::new(waves::of_source(source).map(move |wave| wave.map_err(&report))))
    }

    /// Copies the bytes, if they are here.
    pub(super) fn duplicate(&self) -> Self {
        let stored = match &self.stored {
            Stored::Here(view) => Stored::Here(View::copy_of(view)),
            Stored::OnDisk(chunks) => Stored::OnDisk(chunks.clone()),
            Stored::Dataset(dataset) => Stored::Dataset(dataset.clone()),
        };
        Self { stored, witness: self.witness.clone(), ..*self }
    }
}
