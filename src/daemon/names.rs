//! Calls on names, which go to the cluster if there is one, and else to the store.

use std::time::Duration;

use uuid::Uuid;

use super::server::Server;
use crate::{
    protocol::{BlockId, DatasetRequest, Miss, Part, Token},
    store::{Held, Staged},
    types::{self, DatasetInfo, Error, ErrorKind, Info, Level, Location, Result},
};

/// A peer's put of a value with one copy wakes nobody here, so a waiting reader asks this often.
const CLUSTER_WAIT: Duration = Duration::from_millis(50);

const LOCATED_AT_ONCE: u32 = 4096;

impl Server {
    /// Waits up to `wait` for the first name.
    pub fn snapshot(&self, names: &[&str], wait: Duration) -> Vec<Result<Held>> {
        let first = names.first().filter(|_| !wait.is_zero());
        let Some(cluster) = &self.cluster else {
            first.inspect(|name| self.store.wait_for(name, wait));
            return self.store.snapshot(names);
        };
        let snapshot = cluster.snapshot(names);
        let is_missing =
            |error: &Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Lost);
        match first.filter(|_| snapshot[0].as_ref().is_err_and(is_missing)) {
            Some(name) => {
                self.store.wait_for(name, wait.min(CLUSTER_WAIT));
                cluster.snapshot(names)
            }
            None => snapshot,
        }
    }

    pub fn publish(&self, staged: Vec<Staged>) -> Result<usize> {
        match &self.cluster {
            Some(cluster) => cluster.publish(staged),
            None => self.store.publish(staged),
        }
    }

    pub fn delete(&self, names: &[&str]) -> Result<usize> {
        self.cluster
            .as_ref()
            .map_or_else(|| self.store.delete(names), |cluster| cluster.delete(names))
    }

    pub fn relevel(&self, name: &str, level: Level) -> Result<bool> {
        match &self.cluster {
            Some(cluster) if !cluster.is_local_change(name, level)? => Ok(false),
            _ => self.store.relevel(name, level),
        }
    }

    pub fn info(&self, name: &str) -> Result<Info> {
        self.cluster.as_ref().map_or_else(|| self.store.info(name), |cluster| cluster.info(name))
    }

    pub fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<Info>> {
        match &self.cluster {
            Some(cluster) => cluster.list(prefix, after),
            None => self.store.list(prefix, after),
        }
    }

    pub fn names(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>> {
        let Some(cluster) = &self.cluster else { return self.store.names(prefix, after) };
        Ok(cluster.list(prefix, after)?.into_iter().map(|info| info.name).collect())
    }

    /// A peer's copy comes before the right to compute.
    pub fn look(
        &self,
        name: &str,
        token: Option<Token>,
        wait: Duration,
    ) -> Result<Result<Held, Miss>> {
        let looked = self.store.look(name, token, wait)?;
        let (Some(cluster), Err(Miss { is_busy: false, .. })) = (&self.cluster, &looked) else {
            return Ok(looked);
        };
        let Some(found) = cluster.partition(name).transpose() else { return Ok(looked) };
        token.inspect(|&token| self.store.end_claim(name, token));
        found.map(Ok)
    }

    pub fn change_datasets(
        &self,
        request: DatasetRequest,
    ) -> Result<(Vec<DatasetInfo>, Option<String>)> {
        if let Some(cluster) = &self.cluster {
            return cluster.change_datasets(request);
        }
        let (mut infos, meta) = self.store.change_datasets(request)?;
        let replicated = infos.iter_mut().filter(|info| info.level.replication() > 1);
        replicated.for_each(|info| info.under_replicated = info.partitions.stored);
        Ok((infos, meta))
    }

    pub fn locate(&self, id: Uuid, first: u32) -> Result<Vec<Option<Location>>> {
        let numbers = first..self.store.spread(id)?.0.min(first.saturating_add(LOCATED_AT_ONCE));
        let here = |number| {
            let info =
                self.store.info(&BlockId { dataset: id, part: Part::Partition, number }.name());
            let info = info.ok().filter(|info| !info.lost);
            info.map(|info| Location { daemons: Vec::new(), size: info.size })
        };
        let anywhere =
            self.cluster.as_ref().and_then(|cluster| cluster.locate(id, numbers.clone()));
        Ok(anywhere.unwrap_or_else(|| numbers.map(here).collect()))
    }

    pub fn peers(&self) -> Result<types::Cluster> {
        self.cluster.as_ref().map_or_else(|| Ok(Default::default()), |cluster| cluster.survey())
    }

    pub fn forget_peer(&self, address: &str) -> Result<()> {
        self.cluster
            .as_ref()
            .ok_or_else(|| Error::invalid("this daemon has no peers"))?
            .forget(address)
    }
}
