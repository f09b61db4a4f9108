//! One version of a value, in whatever form it is stored.

use std::{io::Write, sync::Arc};

use rayon::prelude::*;

use super::{
    Table, View,
    on_disk::{Chunks, Witness},
    waves::{self, Waves},
};
use crate::{
    codec::{BytesDecoder, ReadAt},
    shm::FRAME_BYTES,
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
}

impl Stored {
    pub fn len(&self) -> u64 {
        match self {
            Self::Here(view) => view.len() as u64,
            Self::OnDisk(chunks) => chunks.size(),
        }
    }

    pub fn into_source(self) -> Arc<dyn ReadAt> {
        match self {
            Self::Here(view) => Arc::new(view.into_buffer()),
            Self::OnDisk(chunks) => chunks,
        }
    }

    fn fetch(self) -> Result<View> {
        match self {
            Self::Here(view) => Ok(view),
            Self::OnDisk(chunks) => read_all(&*chunks),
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

    /// Its bytes, with no copy unless it is compressed or on disk. A table is an Arrow IPC stream.
    pub fn into_view(self) -> Result<View> {
        if self.packed && self.meta.kind == Kind::Table {
            return View::of_waves(self.into_waves()?);
        }
        let view = match self.packed {
            true => {
                BytesDecoder::open(self.stored.into_source()).and_then(|bytes| read_all(&bytes))
            }
            false => self.stored.fetch(),
        };
        view.map_err(|error| self.witness.report(error))
    }

    /// The table that it is.
    pub fn into_table(self) -> Result<Table> {
        let Meta { kind, rows, .. } = self.meta;
        if kind != Kind::Table {
            return Err(Error::invalid(format!("its kind is {kind}, not table")));
        }
        if !self.packed {
            return Table::flat(self.into_view()?.into_buffer(), rows);
        }
        let value = if self.stored.len() > MAX_FETCHED_TABLE_BYTES { self } else { self.fetch()? };
        Table::packed(value.stored.into_source(), value.witness)
    }

    /// Brings the stored bytes into memory, as they are.
    pub(super) fn fetch(self) -> Result<Self> {
        let view = self.stored.fetch().map_err(|error| self.witness.report(error))?;
        Ok(Self { stored: Stored::Here(view), ..self })
    }

    /// Streams the bytes of [`Self::into_view`] to `out`, in bounded memory.
    pub fn write_to(self, mut out: impl Write) -> Result<()> {
        for wave in self.into_waves()? {
            wave?.iter().try_for_each(|piece| out.write_all(piece))?;
        }
        Ok(out.flush()?)
    }

    /// The flat form.
    pub(super) fn into_waves(self) -> Result<Waves<'static>> {
        if self.packed && self.meta.kind == Kind::Table {
            return waves::of_batches(self.into_table()?.stored_batches()?);
        }
        let report = move |error| self.witness.report(error);
        let mut source = self.stored.into_source();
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
        };
        Self { stored, witness: self.witness.clone(), ..*self }
    }
}
