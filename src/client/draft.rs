//! A value that is filled in place.

use std::ops::{Deref, DerefMut};

use super::{
    Client, PutOptions, Source, View,
    connection::{Lease, unexpected},
    put::Batch,
    sink::{Region, Target},
    view::borrow,
};
use crate::{
    protocol::{Body, Item, Request, check_name},
    shm::{self, Mapping},
    types::{Context, Error, Kind, Result, Tier, limits::MAX_INLINE_BYTES},
};

/// Zeroed bytes to fill in place, which no reader sees until they are published.
///
/// At the deserialized and off-heap levels they are the store's own memory. They must not be used
/// in a child that is forked before they are published.
///
/// ```
/// # let _daemon = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/example_daemon.rs"));
/// # use blockd::{Client, Kind, Level};
/// let mut squares = Client::connect()?.create("squares", Kind::Bytes, 1 << 20, Level::MEMORY_ONLY)?;
/// squares.iter_mut().enumerate().for_each(|(i, byte)| *byte = (i * i) as u8);
/// squares.publish()?;
/// # Ok::<(), blockd::Error>(())
/// ```
pub struct Draft {
    view: View,
    client: Client,
    name: String,
    kind: Kind,
    options: PutOptions,
    state: State,
}

enum State {
    InStore(Lease, Region),
    /// To be copied in, compressed or sent to disk.
    Local,
    Ended,
}

impl Client {
    /// Starts a value of `len` bytes, of any kind but a table.
    pub fn create(
        &self,
        name: &str,
        kind: Kind,
        len: u64,
        options: impl Into<PutOptions>,
    ) -> Result<Draft> {
        let options: PutOptions = options.into();
        check_name(name)?;
        options.mode(false)?;
        if kind == Kind::Table {
            return Err(Error::invalid("a table cannot be filled in place. Put its batches."));
        }
        let (level, tier) = (options.level, options.level.home());
        let mut state = State::Local;
        if !level.packs() && len > MAX_INLINE_BYTES as u64 {
            let target =
                Target { name, level, tier, may_overflow: level.use_disk(), cost_ns: None };
            let mut lease = self.pool.lease()?;
            match Region::request(
                &mut lease,
                &Request::Reserve { name, level, tier, bytes: len, cost_ns: None },
            ) {
                Err(error) if target.overflows_on(&error) => {}
                region => state = State::InStore(lease, region?),
            }
        }
        let view = match &state {
            State::InStore(_, region) => {
                map(region, tier, len).context(|| format!("cannot create {name:?}"))?
            }
            _ => View::zeroed(len)?,
        };
        Ok(Draft { view, client: self.clone(), name: name.to_owned(), kind, options, state })
    }
}

fn map(region: &Region, tier: Tier, len: u64) -> Result<View> {
    let files = borrow(&region.fds)?;
    if tier == Tier::OffHeap {
        // With its blocks allocated, a full file system cannot turn a write into a signal.
        rustix::fs::fallocate(
            files.first().ok_or_else(unexpected)?,
            rustix::fs::FallocateFlags::empty(),
            0,
            len,
        )?;
    }
    let mut mapping = Mapping::shared(&files, &region.extents)?;
    if tier == Tier::Memory {
        shm::zero(&mut mapping);
    }
    View::of_mapping(mapping, len)
}

impl Draft {
    /// Shows the bytes to readers. They stay at their address, and later writes are private.
    pub fn publish(&mut self) -> Result<()> {
        let was_local = matches!(self.state, State::Local);
        let Some(lease) = self.end()? else {
            if !was_local {
                return Err(Error::invalid(format!(
                    "the draft of {:?} has already ended",
                    self.name
                )));
            }
            return self.client.put(
                &self.name,
                Source::from(&*self.view).with_kind(self.kind)?,
                self.options,
            );
        };
        let (level, len) = (self.options.level, self.view.len() as u64);
        let crc = if level.use_off_heap() { crc32fast::hash(&self.view) } else { 0 };
        let (name, kind, mode, body) =
            (&self.name, self.kind, self.options.mode(false)?, Body::Draft { crc });
        let mut batch = Batch::new(lease);
        batch.items.push(Item {
            name,
            mode,
            level,
            kind,
            size: len,
            rows: 0,
            packed: false,
            len,
            body,
        });
        batch.commit().map(drop)
    }

    /// Gives up without publishing. Dropping it does the same, and frees its memory too.
    pub fn abandon(&mut self) -> Result<()> {
        self.end().map(drop)
    }

    fn end(&mut self) -> Result<Option<Lease>> {
        let State::InStore(lease, region) = std::mem::replace(&mut self.state, State::Ended) else {
            return Ok(None);
        };
        let mapping = self.view.mapping_mut().expect("a draft in the store is mapped");
        mapping.make_private(&borrow(&region.fds)?, &region.extents)?;
        Ok(Some(lease))
    }
}

impl Deref for Draft {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.view
    }
}

impl DerefMut for Draft {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.view
    }
}
