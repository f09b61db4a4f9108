//! Reads: one value, a wait for one, and a snapshot of many.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Client, Table, Value, View,
    connection::{check_interrupt, unexpected},
    remote::Remote,
    value::Stored,
};
use crate::{
    protocol::{Found, Frame, Mode, Place, Reply, Request},
    shm::fork::PrivateFd,
    types::{Context, ErrorKind, Result, limits::check_batch_len, units::millis},
};

impl Client {
    /// The bytes of a value. See [`Value::into_view`].
    pub fn get(&self, name: &str) -> Result<View> {
        self.open(name)?.into_view().context(|| format!("cannot read {name:?}"))
    }

    /// The current version of a table.
    pub fn table(&self, name: &str) -> Result<Table> {
        self.open(name)?.into_table().context(|| format!("cannot read {name:?}"))
    }

    /// The current version of a value of any kind. One that was spilled is brought back from
    /// disk, if there is room.
    pub fn open(&self, name: &str) -> Result<Value> {
        self.wait_for(name, Duration::ZERO)
    }

    /// As [`Self::open`], but waits up to `timeout` for someone to put a missing or lost value.
    pub fn wait_for(&self, name: &str, timeout: Duration) -> Result<Value> {
        let (value, promote) = self.fetch(name, timeout)?;
        if !promote {
            return Ok(value);
        }
        let mode = Mode::Promote { version: value.meta.version };
        match self.put_copy(name, mode, value.meta.level, value.duplicate().into()) {
            Ok(true) => Ok(self.fetch(name, Duration::ZERO).map_or(value, |(home, _)| home)),
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Interrupted) => {
                Err(error)
            }
            _ => Ok(value),
        }
    }

    /// What the names held at one moment. Each fails or succeeds on its own, and nothing is
    /// brought back from disk.
    pub fn get_many(&self, names: &[impl AsRef<str>]) -> Result<Vec<Result<Value>>> {
        check_batch_len(names.len())?;
        let mut lease = self.pool.lease()?;
        let mut values = Vec::with_capacity(names.len());
        let mut request =
            Request::Get { names: names.iter().map(AsRef::as_ref).collect(), wait_ms: 0 };
        while values.len() < names.len() {
            lease.holds = true;
            let Frame { header: Reply::Values(found), mut payload, fds } =
                lease.call(&request, &[])?
            else {
                return Err(unexpected());
            };
            let mut on_disk = None;
            for found in found {
                match found.and_then(|found| Ok((receive(&found, &mut payload, &fds)?, found))) {
                    Ok((Some(view), found)) => values.push(Ok(value(&found, Stored::Here(view)))),
                    Ok((None, found)) => on_disk = Some(found),
                    Err(error) => values.push(Err(error)),
                }
            }
            lease.holds = on_disk.is_some() || values.len() < names.len();
            if let Some(found) = on_disk {
                let mut view = View::zeroed(found.len)?;
                values.push(lease.read(0, &mut view).map(|()| value(&found, Stored::Here(view))));
            }
            request = Request::Next;
        }
        Ok(values)
    }

    /// The value where it is, and whether it should be promoted.
    pub(super) fn fetch(&self, name: &str, timeout: Duration) -> Result<(Value, bool)> {
        let started = (!timeout.is_zero()).then(Instant::now);
        let time_left =
            || started.map_or(Duration::ZERO, |at| timeout.saturating_sub(at.elapsed()));
        loop {
            let wait_ms = millis(time_left()).try_into().unwrap_or(u32::MAX);
            let mut lease = self.pool.lease()?;
            let frame = lease.call(&Request::Get { names: vec![name], wait_ms }, &[])?;
            let Frame { header: Reply::Values(mut found), mut payload, fds } = frame else {
                return Err(unexpected());
            };
            let found = match found.pop().ok_or_else(unexpected)? {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Lost)
                        && !time_left().is_zero() =>
                {
                    check_interrupt()?;
                    continue;
                }
                found => found?,
            };
            let stored = match receive(&found, &mut payload, &fds)? {
                Some(view) => Stored::Here(view),
                None => {
                    lease.holds = true;
                    Stored::OnDisk(Arc::new(Remote::new(
                        lease,
                        name,
                        found.meta.version,
                        found.len,
                    )))
                }
            };
            return Ok((value(&found, stored), found.promote));
        }
    }
}

/// The stored bytes, unless they are on disk.
fn receive(found: &Found, payload: &mut &[u8], fds: &[PrivateFd]) -> Result<Option<View>> {
    Ok(match &found.place {
        Place::Inline => {
            Some(View::copy_of(payload.split_off(..found.len as usize).ok_or_else(unexpected)?))
        }
        Place::Mapped(extents) => Some(View::of_extents(fds, extents, found.len)?),
        Place::Disk => None,
    })
}

fn value(found: &Found, stored: Stored) -> Value {
    Value { meta: found.meta, packed: found.packed, stored }
}
