//! A large value on disk, which the reader takes straight from its file.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use super::Client;
use crate::{
    codec::ReadAt,
    protocol::{ChunkLayout, Request},
    types::{Error, ErrorKind, Result, check_interrupt},
};

/// The file is never changed, so its descriptor is as good as a mapping: it outlasts the name and
/// the daemon, and a forked child can use it.
#[derive(Debug)]
pub struct Chunks {
    pub file: File,
    pub layout: ChunkLayout,
    pub len: u64,
}

impl ReadAt for Chunks {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_into(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        check_interrupt()?;
        while !out.is_empty() {
            let (at, room) = self.layout.locate(offset, self.len);
            let piece =
                out.split_off_mut(..out.len().min(room as usize)).filter(|piece| !piece.is_empty());
            let piece =
                piece.ok_or_else(|| Error::invalid("the read goes past the value's end"))?;
            self.file.read_exact_at(piece, at).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Error::corrupt("its file is cut short"),
                _ => error.into(),
            })?;
            offset += piece.len() as u64;
        }
        Ok(())
    }
}

/// Tells the daemon when bytes that it has not checked itself turn out to be damaged.
#[derive(Clone, Debug, Default)]
pub struct Witness(Option<Arc<(Client, String, u64)>>);

impl Witness {
    pub fn new(client: &Client, name: &str, version: u64) -> Self {
        Self(Some(Arc::new((client.clone(), name.to_owned(), version))))
    }

    /// Has the daemon check the copy on disk, and drop it if it is damaged.
    pub fn check(&self) -> Result<()> {
        let Some((client, name, version)) = self.0.as_deref() else { return Ok(()) };
        client.ask(&Request::Check { name, version: *version }).map(drop)
    }

    /// The daemon's verdict in place of the error, if that is about damage and the daemon agrees.
    pub fn report(&self, error: Error) -> Error {
        let is_damage = |error: &Error| error.kind() == ErrorKind::Corrupt;
        is_damage(&error).then(|| self.check().err()).flatten().filter(is_damage).unwrap_or(error)
    }
}
