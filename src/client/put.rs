//! Puts: one value, many at once, and a change of level.

use std::time::{Duration, Instant};

use super::{
    Client, Source,
    connection::{Lease, unexpected},
    encode::{Encoded, encode},
    sink::Target,
    source::Content,
    value::Stored,
};
use crate::{
    protocol::{Body, Item, Mode, Reply, Request, check_name},
    types::{Error, Level, Result, Tier, limits::BATCH_FRAME_BYTES, units::millis},
};

/// Bounds a frame whose values are tiny and whose names are long.
const MAX_FRAME_ITEMS: usize = 2048;

/// How a value is kept. A [`Level`] converts into one.
#[derive(Clone, Copy, Debug, Default)]
pub struct PutOptions {
    /// The default is `OFF_HEAP_AND_DISK`.
    pub level: Level,
    /// How long it lives. The default is the daemon's `--ttl`, or else until it is deleted.
    pub ttl: Option<Duration>,
}

impl From<Level> for PutOptions {
    fn from(level: Level) -> Self {
        Self { level, ttl: None }
    }
}

impl PutOptions {
    pub(super) fn mode(&self, restored: bool) -> Result<Mode> {
        Ok(Mode::New { ttl_ms: self.ttl_ms()?, restored })
    }

    pub(super) fn ttl_ms(&self) -> Result<Option<u64>> {
        if self.ttl == Some(Duration::ZERO) {
            return Err(Error::invalid(
                "a TTL must be longer than zero. Leave it out to keep the value.",
            ));
        }
        Ok(self.ttl.map(millis))
    }
}

impl Client {
    /// Stores a value, in place of any other of that name. Readers see the old one or the new one,
    /// and after an error other than [`Unavailable`](crate::ErrorKind::Unavailable), the old one.
    pub fn put<'a>(
        &self,
        name: &'a str,
        value: impl Into<Source<'a>>,
        options: impl Into<PutOptions>,
    ) -> Result<()> {
        self.put_many([(name, value)], options)
    }

    /// Stores all of the values or none, and shows them to readers at the same moment.
    pub fn put_many<'a>(
        &self,
        values: impl IntoIterator<Item = (&'a str, impl Into<Source<'a>>)>,
        options: impl Into<PutOptions>,
    ) -> Result<()> {
        let options = options.into();
        let mut batch = Batch::new(self.pool.lease()?);
        for (name, value) in values {
            let source = value.into();
            batch.add(name, options.mode(source.restored)?, options.level, source)?;
        }
        batch.commit().map(drop)
    }

    /// Moves a value to another level. It keeps its version and its TTL.
    pub fn persist(&self, name: &str, level: Level) -> Result<()> {
        loop {
            if let Reply::Done = self.ask(&Request::Relevel { name, level })? {
                // It may be on disk, from where a read brings it home.
                return if level.home() == Tier::Disk { Ok(()) } else { self.open(name).map(drop) };
            }
            let (value, _) = self.fetch(name, Duration::ZERO)?;
            if let Stored::Dataset(dataset) = &value.stored {
                return dataset.move_to(level);
            }
            let mode = Mode::Move { version: value.meta.version };
            if self.put_copy(name, mode, level, value.into())? {
                return Ok(());
            }
        }
    }

    /// Returns whether the version was still current.
    pub(super) fn put_copy(
        &self,
        name: &str,
        mode: Mode,
        level: Level,
        source: Source,
    ) -> Result<bool> {
        let mut batch = Batch::new(self.pool.lease()?);
        batch.add(name, mode, level, source)?;
        Ok(batch.commit()? > 0)
    }
}

/// Values on their way to one commit.
pub(super) struct Batch<'a> {
    lease: Lease,
    pub items: Vec<Item<'a>>,
    payload: Vec<u8>,
}

impl<'a> Batch<'a> {
    pub fn new(lease: Lease) -> Self {
        Self { lease, items: Vec::new(), payload: Vec::new() }
    }

    pub fn add(
        &mut self,
        name: &'a str,
        mut mode: Mode,
        level: Level,
        source: Source,
    ) -> Result<()> {
        check_name(name)?;
        // A connection has one draft, so the daemon must take it before the next is begun.
        let has_draft =
            self.items.last().is_some_and(|item| matches!(item.body, Body::Draft { .. }));
        if has_draft
            || self.payload.len() >= BATCH_FRAME_BYTES
            || self.items.len() >= MAX_FRAME_ITEMS
        {
            self.send(false)?;
        }
        let may_overflow = level.use_disk() && !matches!(mode, Mode::Promote { .. });
        let target =
            Target { name, level, tier: level.home(), may_overflow, cost_ns: mode.drop_cost_ns() };
        let (kind, is_stream) = (source.kind, matches!(source.content, Content::Stream(_)));
        let started = is_stream.then(Instant::now);
        let Encoded { written, packed, size, rows } = encode(&mut self.lease, target, source)?;
        // A stream is computed as it is stored.
        if let (Mode::Computed(computed), Some(started)) = (&mut mode, started) {
            computed.cost_ns += started.elapsed().as_nanos() as u64;
        }
        if self.payload.is_empty() {
            self.payload = written.inline;
        } else {
            self.payload.extend_from_slice(&written.inline);
        }
        self.items.push(Item {
            name,
            mode,
            level,
            kind,
            size,
            rows,
            packed,
            len: written.len,
            body: written.body,
        });
        Ok(())
    }

    fn send(&mut self, commit: bool) -> Result<Reply> {
        let request = Request::Put { items: std::mem::take(&mut self.items), commit };
        let reply = self.lease.call(&request, &self.payload).map(|frame| frame.header);
        // The daemon lets go of everything when a `Put` fails.
        self.lease.holds = !commit && reply.is_ok();
        self.payload.clear();
        reply
    }

    /// Returns how many names changed.
    pub fn commit(mut self) -> Result<u64> {
        match self.send(true)? {
            Reply::Changed(count) => Ok(count),
            _ => Err(unexpected()),
        }
    }
}
