//! Reads: one value, a wait for one, and a snapshot of many.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Client, Table, Value, View,
    connection::unexpected,
    on_disk::{Chunks, Witness},
    value::Stored,
};
use crate::{
    protocol::{Found, Frame, Mode, Place, Reply, Request},
    shm::fork::PrivateFd,
    types::{
        Context, Error, ErrorKind, Result, check_interrupt, limits::check_batch_len, units::millis,
    },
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
    /// disk, if a put could make room for it.
    pub fn open(&self, name: &str) -> Result<Value> {
        self.wait_for(name, Duration::ZERO)
    }

    /// As [`Self::open`], but waits up to `timeout` for someone to put a missing or lost value.
    pub fn wait_for(&self, name: &str, timeout: Duration) -> Result<Value> {
        let (value, promote) = self.fetch(name, timeout)?;
        if promote { self.promote(name, value) } else { Ok(value) }
    }

    /// The value in its home tier if room can be made there, and else as it was.
    pub(super) fn promote(&self, name: &str, value: Value) -> Result<Value> {
        let mode = Mode::Promote { version: value.meta.version };
        match self.put_copy(name, mode, value.meta.level, value.duplicate().into()) {
            Ok(true) => {
                let home = self.fetch(name, Duration::ZERO).ok().map(|(home, _)| home);
                Ok(home.filter(|home| home.meta.version == value.meta.version).unwrap_or(value))
            }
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
            for found in found {
                let name = names.get(values.len()).ok_or_else(unexpected)?.as_ref();
                let value = found.and_then(|found| self.receive(name, &found, &mut payload, &fds));
                if value.as_ref().is_err_and(is_replaced) {
                    drop(lease);
                    return self.get_many(names);
                }
                // There may be more values on disk than this process can have open files.
                values.push(value.and_then(Value::fetch));
            }
            lease.holds = values.len() < names.len();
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
            match self.receive(name, &found, &mut payload, &fds) {
                Err(error) if is_replaced(&error) => {}
                value => return Ok((value?, found.promote)),
            }
        }
    }

    pub(super) fn receive(
        &self,
        name: &str,
        found: &Found,
        payload: &mut &[u8],
        fds: &[PrivateFd],
    ) -> Result<Value> {
        let &Found { meta, packed, len, .. } = found;
        let mut witness = Witness::default();
        let stored = match &found.place {
            Place::Inline => Stored::Here(View::copy_of(
                payload.split_off(..len as usize).ok_or_else(unexpected)?,
            )),
            Place::Mapped(extents) => Stored::Here(View::of_extents(fds, extents, len)?),
            &Place::Dataset(id) => Stored::Dataset(self.open_dataset(id).map_err(|error| {
                if error.kind() == ErrorKind::NotFound { replaced() } else { error }
            })?),
            &Place::Chunks(layout) => {
                witness = Witness::new(self, name, meta.version);
                let file = fds.first().ok_or_else(unexpected)?.get()?.try_clone_to_owned()?.into();
                Stored::OnDisk(Arc::new(Chunks { file, layout, len }))
            }
        };
        Ok(Value { meta, packed, stored, witness })
    }
}

/// A dataset can lose its name, and be freed, between the reply that names it and the hold on it.
/// The read then starts again.
fn replaced() -> Error {
    Error::new(ErrorKind::Unavailable, "the dataset has just been replaced")
}

fn is_replaced(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable && *error == replaced()
}
