//! Keeps puts from using up the file system, whatever the budgets allow.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use super::{
    Store,
    ballast::{Space, space},
    room::Claim,
};
use crate::types::{Result, Tier, units::show_size};

/// Left free on a file system, so that large values are refused before the catalog's writes fail.
const MAX_MARGIN_BYTES: u64 = 64 << 20;

impl Store {
    /// Refuses `bytes` more in a tier, if a stop could then not write what is only in memory.
    pub(super) fn check_free_space(&self, tier: Tier, bytes: u64, claim: Claim) -> Result<()> {
        let (disk, off_heap) = (self.storage.disk.dir(), self.storage.off_heap.dir());
        let (dir, written) = if tier == Tier::Disk { (disk, claim.held) } else { (off_heap, 0) };
        let promised = self.promised_bytes().saturating_sub(written);
        let device = |dir: &Path| fs::metadata(dir).map(|found| found.dev()).ok();
        self.with_space(|| {
            let Space { free_bytes, total_bytes } = space(dir)?;
            let needed = bytes + MAX_MARGIN_BYTES.min(total_bytes / 16);
            let spare = match free_bytes.checked_sub(needed) {
                Some(spare) if spare >= promised || device(dir) != device(disk) => return Ok(()),
                Some(_) => free_bytes.saturating_sub(promised),
                None => free_bytes,
            };
            Err(claim.refuse(format_args!(
                "the file system of {} has only {} to spare. Delete something there.",
                dir.display(),
                show_size(spare)
            )))
        })
    }

    /// The room on disk that values in memory have reserved, and writes in progress.
    pub(super) fn promised_bytes(&self) -> u64 {
        self.storage.ledger.account(Tier::Disk).reserved
    }
}
