//! Frees what no handle, name or descendant needs any more.
//!
//! Only a process that has a dataset's functions reads its ancestors, and that process holds them
//! all. So a dataset with no hold and no name needs no data, and stays only to show the lineage of
//! its descendants.

use std::{collections::HashSet, fs, io, mem, path::Path};

use uuid::Uuid;

use super::{Store, commit::Plan, index::Index};
use crate::{protocol::Part, types::Result};

/// Bounds how long one commit holds the locks.
const MAX_DATASETS_AT_ONCE: usize = 1024;

impl Store {
    /// When it returns, everything that was garbage before the call is gone.
    pub(super) fn collect(&self) -> Result<()> {
        let _one_at_a_time = self.collecting.lock();
        while !self.index.read().graph.loosened.is_empty() {
            let mut index = self.index.write();
            let all = &mut index.graph.loosened;
            let mut loosened = match all.len().checked_sub(MAX_DATASETS_AT_ONCE) {
                Some(rest) => all.split_off(rest),
                None => mem::take(all),
            };
            drop(index);
            loosened.sort_unstable();
            loosened.dedup();
            let planned = self.commit_plan(|index| {
                let mut plan = Plan::default();
                loosened.iter().try_for_each(|&id| plan.free(index, id))?;
                Ok(plan)
            });
            planned.inspect_err(|_| self.index.write().graph.loosened.extend(&loosened))?;
        }
        Ok(())
    }

    /// Deletes the automatic checkpoints that no dataset has, unless their writer is still alive.
    pub(super) fn sweep_checkpoints(&self) {
        let found = fs::read_dir(&self.checkpoints_dir).into_iter().flatten().flatten();
        let writer = |name: &str| u64::from_str_radix(name.split_once('-')?.0, 16).ok();
        let is_abandoned = |file: &fs::DirEntry| {
            let writer = file.file_name().to_str().and_then(writer);
            writer.is_some_and(|holder| self.living.check(holder).is_err())
        };
        let mut orphans: HashSet<_> = found.filter(is_abandoned).map(|file| file.path()).collect();
        if orphans.is_empty() {
            return;
        }
        // Waits for a commit that its writer began before it died.
        let journal = self.journal.lock();
        for (_, dataset) in self.index.read().graph.iter() {
            dataset.record.shape.checkpoint.as_ref().map(|found| orphans.remove(&found.path));
        }
        drop(journal);
        // The catalog must not be able to fall back to a record that has one of them.
        if !orphans.is_empty() && self.sync().is_ok() {
            orphans.iter().for_each(|path| remove_checkpoint(path));
        }
    }
}

pub fn remove_checkpoint(path: &Path) {
    if let Err(error) = fs::remove_dir_all(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot delete the checkpoint {}: {error}", path.display());
    }
}

impl Plan {
    fn free(&mut self, index: &Index, id: Uuid) -> Result<()> {
        let Some(dataset) = index.graph.get(id) else { return Ok(()) };
        let (holds, is_named) = (&dataset.record.holds, !dataset.names.is_empty());
        let has_checkpoint = dataset.record.shape.checkpoint.is_some();
        if has_checkpoint || !holds.iter().any(|hold| hold.computes) {
            self.drop_blocks(index, id, Part::ShuffleOutput);
        }
        if is_named {
            return Ok(());
        }
        if !dataset.record.is_held() {
            self.drop_blocks(index, id, Part::Partition);
            if dataset.children.is_empty() {
                self.datasets.insert(id, None);
            } else if dataset.record.checkpoint_bytes() > 0 {
                self.record(index, id)?.shape.checkpoint = None;
            }
        } else if !dataset.record.is_kept || dataset.record.guest.is_some() {
            self.protect(index, id, false)?;
        } else if has_checkpoint || holds.iter().all(|hold| hold.computes) {
            self.drop_blocks(index, id, Part::Partition);
            self.record(index, id)?.is_kept = false;
        }
        Ok(())
    }
}
