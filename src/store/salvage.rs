//! Makes a sound catalog of what can still be read from a damaged one.

use std::{collections::HashSet, fs, path::Path, sync::Arc};

use rocksdb::{DB, DBRawIterator, DBRecoveryMode, IteratorMode};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use uuid::Uuid;

use super::{
    ballast::Ballast,
    catalog::{
        self, Batch, Catalog, DATASET, NAME, OffHeapAddress, Record, STATUS, Status, decode,
    },
    entry::Role,
    graph,
    rows::read_row,
    storage::COUNT_BITS,
    tiers::disk::Address,
};
use crate::{protocol::BlockId, types::Result};

/// Replaces the catalog at `path`, in one step.
pub fn rebuild(path: &Path, ballast: &Arc<Ballast>) -> Result<()> {
    let old = open_what_is_left(path)?;
    let new_path = path.with_extension("new");
    if new_path.exists() {
        fs::remove_dir_all(&new_path)?;
    }
    let new = Catalog::open(&new_path, ballast)?;

    let mut datasets = Vec::<(Uuid, graph::Record)>::new();
    for_each_readable(&old, DATASET, |id, value| {
        datasets.extend(Uuid::from_slice(id).ok().zip(decode(value).ok()));
        Ok(())
    })?;
    let known: HashSet<_> = datasets.iter().map(|(id, _)| *id).collect();
    let mut batch = Batch::default();
    for (id, mut record) in datasets {
        record.shape.parents.retain(|parent| known.contains(parent));
        batch.set_dataset(id, Some(&record));
    }

    let (mut names, mut last_id) = (0, 0);
    for_each_readable(&old, NAME, |name, value| {
        let (Ok(name), Ok(record)) = (str::from_utf8(name), decode::<Record>(value)) else {
            return Ok(());
        };
        let dataset = match record.role {
            Role::Dataset(id) => Some(id),
            _ => BlockId::parse(name).map(|block| block.dataset),
        };
        if dataset.is_none_or(|id| known.contains(&id)) {
            last_id = ids(&record).fold(last_id, u64::max);
            names += 1;
            copy(&old, &new, name, record)?;
        }
        Ok(())
    })?;

    // With no status, every off-heap copy counts as synced, and is left to its checksum.
    let epoch = last_id >> COUNT_BITS;
    let status = old.get(STATUS).ok().flatten().and_then(|status| decode(&status).ok());
    let status = status.unwrap_or(Status { synced_stamp: last_id, ..Status::default() });
    batch.set_status(&Status { epoch: status.epoch.max(epoch), ..status });
    new.sync(new.write(batch)?)?;
    drop((old, new));
    renameat_with(CWD, &new_path, CWD, path, RenameFlags::EXCHANGE)?;
    path.parent().map_or(Ok(()), |dir| fs::File::open(dir)?.sync_all())?;
    tracing::warn!("salvaged {names} records of the catalog");
    Ok(fs::remove_dir_all(new_path)?)
}

fn open_what_is_left(path: &Path) -> Result<DB> {
    let mut families = catalog::families();
    for (_, options) in &mut families {
        options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        options.set_paranoid_checks(false);
    }
    let options = &families[0].1;
    let open = || DB::open_cf_with_opts_for_read_only(options, path, families.clone(), false);
    let has_an_end = |db: &DB| {
        let ends = [IteratorMode::Start, IteratorMode::End];
        ends.into_iter().any(|end| db.iterator(end).next().is_none_or(|first| first.is_ok()))
    };
    if let Some(db) = open().ok().filter(has_an_end) {
        return Ok(db);
    }
    // It lists the table files anew, and leaves out the whole of any that is damaged.
    DB::repair(options, path)?;
    Ok(open()?)
}

/// Reads from each end up to the damage.
fn for_each_readable(
    db: &DB,
    family: u8,
    mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    let mut walk = |cursor: &mut DBRawIterator, step: fn(&mut DBRawIterator)| -> Result<()> {
        while let Some((key, value)) = cursor.item().filter(|(key, _)| key.starts_with(&[family])) {
            take(&key[1..], value)?;
            step(cursor);
        }
        Ok(())
    };
    let (mut forward, mut backward) = (db.raw_iterator(), db.raw_iterator());
    forward.seek([family]);
    walk(&mut forward, |cursor| cursor.next())?;
    if forward.status().is_err() {
        backward.seek_for_prev([family + 1]);
        walk(&mut backward, |cursor| cursor.prev())?;
    }
    Ok(())
}

/// A value whose row cannot be read is left with no copy on disk.
fn copy(old: &DB, new: &Catalog, name: &str, mut record: Record) -> Result<()> {
    let mut batch = Batch::default();
    if let Some(Address::Row(id)) = record.disk.map(|copy| copy.address) {
        let mut row = Vec::new();
        match read_row(old, id, &mut row) {
            Ok(()) => new.put_row(id, row)?,
            Err(_) => record.disk = None,
        }
        batch.set_orphan(id, false);
    }
    batch.set(name, Some(&record));
    new.write(batch).map(drop)
}

fn ids(record: &Record) -> impl Iterator<Item = u64> {
    let on_disk = record.disk.map(|copy| match copy.address {
        Address::Row(id) | Address::Chunks(id) => id,
    });
    let off_heap = record.off_heap.and_then(|copy| match copy.address {
        OffHeapAddress::File { id, .. } => Some(id),
        OffHeapAddress::Small { .. } => None,
    });
    [record.meta.version, record.stamp].into_iter().chain(on_disk).chain(off_heap)
}
