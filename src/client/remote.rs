//! A value that stays on disk, and is read through the daemon as it is needed.

use std::sync::{Arc, Mutex, PoisonError};

use super::connection::{Lease, Pool, check_interrupt};
use crate::{
    codec::ReadAt,
    protocol::Request,
    shm::fork::Generation,
    types::{ErrorKind, Result},
};

/// The daemon keeps the version for as long as the connection holds it. After a restart or a
/// fork there is no such connection, and the version can be read only while it is current.
#[derive(Debug)]
pub struct Remote {
    pool: Arc<Pool>,
    name: String,
    version: u64,
    len: u64,
    holder: Mutex<Lease>,
    held_in: Generation,
}

impl Remote {
    pub fn new(holder: Lease, name: &str, version: u64, len: u64) -> Self {
        let (pool, name) = (holder.pool().clone(), name.to_owned());
        Self {
            pool,
            name,
            version,
            len,
            holder: Mutex::new(holder),
            held_in: Generation::current(),
        }
    }

    fn hold_again(&self) -> Result<Lease> {
        let mut lease = self.pool.lease()?;
        lease
            .call(&Request::Hold { name: &self.name, version: self.version, len: self.len }, &[])?;
        lease.holds = true;
        Ok(lease)
    }
}

impl ReadAt for Remote {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        check_interrupt()?;
        // In a child, the lock may have been copied while another thread held it.
        if !self.held_in.is_current() {
            return self.hold_again()?.read(offset, out);
        }
        let mut holder = self.holder.lock().unwrap_or_else(PoisonError::into_inner);
        match holder.read(offset, out) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                *holder = self.hold_again()?;
                holder.read(offset, out)
            }
            read => read,
        }
    }
}
