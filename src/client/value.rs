//! One version of a value, in whatever form it is stored.

use std::{io::Write, sync::Arc};

use arrow_buffer::Buffer;

use super::{
    Table, View,
    remote::Remote,
    waves::{self, Waves},
};
use crate::{
    codec::{BytesDecoder, ReadAt},
    shm::copy_pieces,
    types::{Error, Kind, Meta, Result},
};

/// A table on disk up to this size is fetched whole, and so needs no connection and no daemon.
const MAX_FETCHED_TABLE_BYTES: u64 = 64 << 20;

/// One version of a value, not yet decoded. One that is on disk holds a connection.
#[derive(Debug)]
pub struct Value {
    pub(super) meta: Meta,
    pub(super) packed: bool,
    pub(super) stored: Stored,
}

#[derive(Debug)]
pub(super) enum Stored {
    Here(View),
    OnDisk(Arc<Remote>),
}

impl Stored {
    pub fn len(&self) -> u64 {
        match self {
            Self::Here(view) => view.len() as u64,
            Self::OnDisk(remote) => remote.size(),
        }
    }

    pub fn into_source(self) -> Arc<dyn ReadAt> {
        match self {
            Self::Here(view) => Arc::new(view.into_buffer()),
            Self::OnDisk(remote) => remote,
        }
    }

    fn fetch(self) -> Result<View> {
        match self {
            Self::Here(view) => Ok(view),
            Self::OnDisk(remote) => read_all(&*remote),
        }
    }
}

fn read_all(source: &dyn ReadAt) -> Result<View> {
    let mut view = View::zeroed(source.size())?;
    source.read_into(0, &mut view)?;
    Ok(view)
}

impl Value {
    /// What it is.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// Its bytes, with no copy unless it is compressed or on disk. A table is an Arrow IPC stream.
    pub fn into_view(self) -> Result<View> {
        if !self.packed {
            return self.stored.fetch();
        }
        if self.meta.kind != Kind::Table {
            return read_all(&BytesDecoder::open(self.stored.into_source())?);
        }
        let pieces = self.into_waves()?.collect::<Result<Vec<_>>>()?.concat();
        let mut view = View::zeroed(waves::len(&pieces))?;
        copy_pieces(&mut view, pieces.iter().map(Buffer::as_slice));
        Ok(view)
    }

    /// The table that it is.
    pub fn into_table(self) -> Result<Table> {
        let Self { meta: Meta { kind, rows, .. }, packed, stored } = self;
        match (kind, packed) {
            (Kind::Table, false) => Table::flat(stored.fetch()?.into_buffer(), rows),
            (Kind::Table, true) if stored.len() > MAX_FETCHED_TABLE_BYTES => {
                Table::packed(stored.into_source())
            }
            (Kind::Table, true) => Table::packed(Arc::new(stored.fetch()?.into_buffer())),
            _ => Err(Error::invalid(format!("its kind is {kind}, not table"))),
        }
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
        match (self.packed, self.meta.kind) {
            (false, _) => Ok(waves::of_source(self.stored.into_source())),
            (true, Kind::Table) => waves::of_batches(self.into_table()?.batches()?),
            (true, _) => {
                Ok(waves::of_source(Arc::new(BytesDecoder::open(self.stored.into_source())?)))
            }
        }
    }

    /// Copies the bytes, if they are here.
    pub(super) fn duplicate(&self) -> Self {
        let stored = match &self.stored {
            Stored::Here(view) => Stored::Here(View::copy_of(view)),
            Stored::OnDisk(remote) => Stored::OnDisk(remote.clone()),
        };
        Self { stored, ..*self }
    }
}
