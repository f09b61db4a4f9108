//! Datasets whose partitions are computed by other processes, on this daemon or on its peers.
//!
//! A scheduler such as Spark's driver makes one and holds it. Its workers open it by its id.

use std::{sync::Arc, time::Duration};

use uuid::Uuid;

use super::{Dataset, evaluate::Want, node::Node};
use crate::{
    client::{
        Client, Source, Table,
        claim::{Looked, Origin, patiently},
        connection::unexpected,
    },
    protocol::{BlockId, DatasetRequest, Naming, Part, Reply, Request},
    types::{Error, ErrorKind, Level, Location, Result, limits::check_partitions},
};

/// What a partition is taken to have cost while it is still being computed. Its time is added.
const NOMINAL_COST: Duration = Duration::from_millis(200);

impl Client {
    /// A dataset with no function, which other processes [fill](Dataset::fill).
    pub fn spread_dataset(&self, label: &str, partitions: usize, level: Level) -> Result<Dataset> {
        let mut node = Node::new(self, label, check_partitions(partitions)?, None);
        node.is_spread = true;
        Dataset(Arc::new(node)).persist(level)
    }

    /// Another process's dataset, on this daemon or on a peer. It waits for a daemon that restarts.
    pub fn dataset_with_id(&self, id: Uuid) -> Result<Dataset> {
        patiently(|| self.borrow_dataset(id, false))
    }

    /// A partition of such a dataset in one call, if it is stored and sound.
    /// [`Dataset::stored_partition`] takes five calls, and handles every other case.
    pub fn partition_at_hand(&self, dataset: Uuid, number: usize) -> Option<Table> {
        let block = BlockId { dataset, part: Part::Partition, number: number.try_into().ok()? };
        let Ok(Looked::Stored(value, _)) = self.look(&block.name(), None) else { return None };
        value.into_table_in_place().ok()
    }
}

impl Dataset {
    /// Another handle on it. None of its partitions is dropped to make room while that lasts.
    pub fn pin(&self) -> Result<Self> {
        self.0.describe()?;
        self.0.client.borrow_dataset(self.0.id, true)
    }

    /// Where each partition is, if it is stored.
    pub fn locate(&self) -> Result<Vec<Option<Location>>> {
        self.0.describe()?;
        let mut all = Vec::new();
        while all.len() < self.partitions() {
            match self.0.client.ask(&Request::Locate { id: self.0.id, first: all.len() as u32 })? {
                Reply::Locations(page) if !page.is_empty() => all.extend(page),
                _ => return Err(unexpected()),
            }
        }
        Ok(all)
    }

    /// A partition that is stored or checkpointed. It is decoded only when it is scanned.
    pub fn stored_partition(&self, number: usize) -> Result<Option<Table>> {
        let number = self.check_number(number)?;
        match self.run(number..number + 1, Want::Handle, |_, table| Ok(table)) {
            Err(error) if error.kind() == ErrorKind::Lost => Ok(None),
            read => Ok(read?.0.pop()),
        }
    }

    /// Stores the table that `compute` gives as a partition, unless that is stored already or the
    /// dataset is not persisted. It waits for anyone else who is computing it on this daemon.
    pub fn fill<'a>(&self, number: usize, compute: impl FnOnce() -> Source<'a>) -> Result<()> {
        let (client, number) = (&self.0.client, self.check_number(number)?);
        let name = BlockId { dataset: self.0.id, part: Part::Partition, number }.name();
        loop {
            match patiently(|| client.look(&name, Some(client.holder()?)))? {
                Looked::Busy => patiently(|| client.await_computing(&name))?,
                Looked::Missing(_, Some(mut claim)) => {
                    let origin = Origin { cost: NOMINAL_COST, ..Origin::default() };
                    return claim.store(compute(), origin).map(drop);
                }
                Looked::Stored(..) | Looked::Missing(_, None) => return Ok(()),
            }
        }
    }

    /// Names it, in place of whatever had the name. Every partition must be stored. With
    /// `only_over`, it fails if this daemon has any other version under the name.
    pub fn publish(&self, name: &str, only_over: Option<u64>) -> Result<()> {
        let _pinned = self.pin()?;
        if let Some(number) = self.locate()?.iter().position(Option::is_none) {
            let message = format!("cannot store {name:?}: its partition {number} has been lost");
            return Err(Error::new(ErrorKind::Lost, message));
        }
        let (id, level) = (self.0.id, self.level()?);
        self.0.ask(|| DatasetRequest::Persist { id, level, ttl_ms: None, keep: true })?;
        let name = Some(Naming { only_over, ..Naming::new(name.into(), None) });
        self.0
            .ask(|| DatasetRequest::Commit { id, checkpoint: None, meta: None, name: name.clone() })
            .map(drop)
    }
}
