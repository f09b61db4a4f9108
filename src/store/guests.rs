//! Datasets whose lineage is on another daemon, of which this one holds or reads partitions.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Store,
    commit::Plan,
    graph::{Dataset, Record},
    index::Index,
};
use crate::{
    protocol::{
        Part, Shape,
        peers::{Lent, Origin},
    },
    types::{
        CheckpointInfo, Error, Result,
        limits::{MAX_LABEL_BYTES, MAX_NAME_BYTES, check_meta, check_partitions},
    },
};

/// Leaves room to count on, and to add the two counts of a dataset's changes.
const MAX_CHANGES: u64 = u64::MAX / 4;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Guest {
    pub origin: Origin,
    /// Until its origin lets go, that counts as a hold.
    pub is_needed: bool,
}

impl Dataset {
    /// From now on, its changes are told to the peers.
    pub fn lend(&self, id: Uuid, me: &Origin, with_meta: bool) -> Box<Lent> {
        self.is_lent.store(true, Ordering::Relaxed);
        let Record { shape, level, redone, unpersisted, meta, guest, .. } = &self.record;
        Box::new(Lent {
            id,
            origin: guest.as_ref().map_or(me, |guest| &guest.origin).clone(),
            label: shape.label.clone(),
            partitions: shape.partitions,
            level: *level,
            redone: *redone,
            unpersisted: *unpersisted,
            is_spread: shape.is_spread,
            is_kept: if guest.is_some() { self.record.is_kept } else { !self.is_droppable() },
            checkpoint: shape.checkpoint.clone().filter(|found| !found.automatic),
            meta: meta.clone().filter(|_| with_meta),
        })
    }
}

fn check(lent: &Lent) -> Result<()> {
    check_partitions(lent.partitions as usize)?;
    lent.meta.as_deref().map(check_meta).transpose()?;
    let is_short = lent.label.len() <= MAX_LABEL_BYTES
        && lent.origin.address.len() <= MAX_NAME_BYTES
        && lent
            .checkpoint
            .as_ref()
            .is_none_or(|found| found.path.as_os_str().len() <= libc::PATH_MAX as usize);
    match is_short && lent.redone.max(lent.unpersisted) <= MAX_CHANGES {
        true => Ok(()),
        false => Err(Error::invalid("a peer describes a dataset that is beyond the limits")),
    }
}

impl Plan {
    /// Adds the dataset or brings it up to date. Returns whether its partitions are those of `lent`.
    pub fn admit_guest(&mut self, index: &Index, lent: &Lent, me: &Origin) -> Result<bool> {
        let &Lent { id, partitions, level, redone, unpersisted, .. } = lent;
        check(lent)?;
        if index.graph.get(id).is_none() && !self.datasets.contains_key(&id) {
            let (label, parents) = (lent.label.clone(), Vec::new());
            let shape = Shape {
                label,
                partitions,
                parents,
                shuffle_outputs: 0,
                is_spread: lent.is_spread,
                checkpoint: None,
            };
            // If this daemon is its origin, it has let go of it.
            let guest = Some(Guest { origin: lent.origin.clone(), is_needed: lent.origin != *me });
            self.datasets.insert(
                id,
                Some(Record { redone, unpersisted, guest, ..Record::new(shape, level) }),
            );
        }
        let record = self.record(index, id)?;
        let Some(guest) = &mut record.guest else { return Ok(record.redone == redone) };
        let is_new_origin = guest.origin != lent.origin;
        if (redone, unpersisted) < (record.redone, record.unpersisted) && !is_new_origin {
            return Ok(false);
        }
        let is_outdated =
            redone != record.redone || (unpersisted != record.unpersisted && !is_new_origin);
        (guest.origin, record.level) = (lent.origin.clone(), level);
        (record.redone, record.unpersisted) = (redone, unpersisted);
        record.shape.checkpoint =
            lent.checkpoint.clone().map(|found| CheckpointInfo { automatic: false, ..found });
        record.meta = lent.meta.clone().or(record.meta.take());
        let was_kept = std::mem::replace(&mut record.is_kept, lent.is_kept);
        if is_outdated {
            self.drop_blocks(index, id, Part::Partition);
        } else if was_kept != lent.is_kept && index.graph.get(id).is_some() {
            self.protect(index, id, false)?;
        }
        Ok(true)
    }
}

impl Store {
    /// Makes a peer's dataset one that a client here can open.
    pub fn admit_guest(&self, lent: &Lent, me: &Origin) -> Result<()> {
        let admit = |index: &Index| {
            let mut plan = Plan::default();
            plan.admit_guest(index, lent, me).map(|_| plan)
        };
        self.commit_plan(admit).map(drop)
    }

    /// The guests that stay for their origin's sake.
    pub fn guests(&self) -> Vec<(Uuid, Origin)> {
        let index = self.index.read();
        let guests = index
            .graph
            .iter()
            .filter_map(|(id, dataset)| Some((id, dataset.record.guest.as_ref()?)));
        guests
            .filter(|(_, guest)| guest.is_needed)
            .map(|(id, guest)| (id, guest.origin.clone()))
            .collect()
    }

    pub fn is_named(&self, id: Uuid) -> bool {
        self.index.read().graph.get(id).is_some_and(|dataset| !dataset.names.is_empty())
    }

    pub fn release_guest(&self, id: Uuid) -> Result<()> {
        self.commit_plan(|index| {
            let mut plan = Plan::default();
            if let Ok(Record { guest: Some(guest), .. }) = plan.record(index, id) {
                guest.is_needed = false;
            }
            Ok(plan)
        })?;
        self.collect()
    }

    /// A dataset whose origin this daemon is, if a handle or a name still needs it.
    pub fn needed_dataset(&self, id: Uuid, me: &Origin) -> Option<Lent> {
        let index = self.index.read();
        let dataset = index.graph.get(id).filter(|dataset| dataset.record.guest.is_none())?;
        let is_needed = !(dataset.names.is_empty() && dataset.record.holds.is_empty());
        is_needed.then(|| *dataset.lend(id, me, false))
    }

    /// How many partitions it has, and whether they are computed on any of the daemons.
    pub fn spread(&self, id: Uuid) -> Result<(u32, bool)> {
        let index = self.index.read();
        let shape = &index.graph.find(id)?.record.shape;
        Ok((shape.partitions, shape.is_spread))
    }

    /// What a partition must have been redone to, if other daemons may have it.
    pub fn abroad(&self, id: Uuid) -> Option<u64> {
        let index = self.index.read();
        let record = &index.graph.get(id)?.record;
        (record.guest.is_some() || record.shape.is_spread || record.level.replication() > 1)
            .then_some(record.redone)
    }
}
