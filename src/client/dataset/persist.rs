//! Levels and names.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use uuid::Uuid;

use super::{Dataset, evaluate::Want, node::Node};
use crate::{
    client::{Client, PutOptions, claim::patiently, connection::unexpected, value::Stored},
    protocol::{BlockId, DatasetRequest, Naming, Part, Token, check_user_name},
    types::{Context, Error, ErrorKind, Level, Result},
};

/// How a dataset is kept. A [`Level`] converts into one.
#[derive(Clone, Debug)]
pub struct PersistOptions {
    /// Where its partitions go.
    pub level: Level,
    /// With a name it outlives this process, and its partitions are never dropped to make room.
    pub name: Option<String>,
    /// How long the name lasts or, with no name, each partition.
    pub ttl: Option<Duration>,
}

impl From<Level> for PersistOptions {
    fn from(level: Level) -> Self {
        Self { level, name: None, ttl: None }
    }
}

impl Dataset {
    /// Persists it at `MEMORY_ONLY`.
    pub fn cache(&self) -> Result<Self> {
        self.persist(Level::MEMORY_ONLY)
    }

    /// Marks it, so that each partition is stored when it is first computed.
    ///
    /// If the name already stands for something else, the dataset is filled now and then takes its
    /// place, so that readers always find one or the other.
    pub fn persist(&self, options: impl Into<PersistOptions>) -> Result<Self> {
        let PersistOptions { level, name, ttl } = options.into();
        let (node, ttl_ms) = (&self.0, PutOptions { level, ttl }.ttl_ms()?);
        name.as_deref().map(check_user_name).transpose()?;
        let now = node.describe()?;
        if now.level != Level::NONE && now.level != level {
            return Err(Error::invalid(format!(
                "{} is already persisted at {}. Call unpersist() before choosing {level}.",
                node.title(),
                now.level
            )));
        }
        let Some(name) = name else {
            return if level == Level::NONE { Ok(()) } else { self.mark(level, ttl_ms, false) }
                .map(|()| self.clone());
        };
        // Stands in for the name until there is one, so that what is filled meanwhile is kept.
        let _reader = node.client.borrow_dataset(node.id, false)?;
        self.mark(level, None, true)?;
        if !now.names.contains(&name) && node.client.contains(&name)? {
            self.run(0..node.partitions, Want::Rows, |_, _| Ok(()))?;
        }
        let name = Some(Naming::new(name, ttl_ms));
        node.remember_as_named();
        let commit = || DatasetRequest::Commit {
            id: node.id,
            checkpoint: None,
            meta: None,
            name: name.clone(),
        };
        patiently(|| node.ask(commit))?;
        Ok(self.clone())
    }

    fn mark(&self, level: Level, ttl_ms: Option<u64>, keep: bool) -> Result<()> {
        self.0.ask(|| DatasetRequest::Persist { id: self.0.id, level, ttl_ms, keep })?;
        self.0.with(|state| state.level = Some(level));
        Ok(())
    }

    /// Frees its partitions, and takes away its level. Its names go too, unless it has a checkpoint.
    /// Partitions that a handle or a descendant could not compute again stay until that is gone.
    pub fn unpersist(&self) -> Result<Self> {
        let node = &self.0;
        node.ask(|| {
            let token = Token { holder: node.held_by.load(Ordering::Relaxed), serial: node.serial };
            let unneeded = (node.children.load(Ordering::Relaxed) == 0).then_some(token);
            DatasetRequest::Unpersist { id: node.id, unneeded }
        })?;
        node.with(|state| state.level = None);
        Ok(self.clone())
    }

    /// Its level, which is `NONE` unless it is persisted.
    pub fn level(&self) -> Result<Level> {
        Ok(self.0.describe()?.level)
    }

    /// Gives it another level, and moves its stored partitions there.
    pub(in crate::client) fn move_to(&self, level: Level) -> Result<()> {
        let node = &self.0;
        self.mark(level, None, node.describe()?.checkpoint.is_none())?;
        for number in 0..node.partitions {
            let name = BlockId { dataset: node.id, part: Part::Partition, number }.name();
            match node.client.persist(&name, level) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                moved => moved?,
            }
        }
        Ok(())
    }
}

impl Client {
    /// The dataset of that name, from any process. A plain table is a dataset of one partition.
    pub fn dataset(&self, name: &str) -> Result<Dataset> {
        let (value, _) = self.fetch(name, Duration::ZERO)?;
        if let Stored::Dataset(dataset) = value.stored {
            return Ok(dataset);
        }
        let table = value.into_table().context(|| format!("cannot read {name:?}"))?;
        Ok(self.from_table(table, 1)?.with_label(&format!("table({name})")))
    }

    /// This process's own dataset, with its functions, if it has it.
    pub(in crate::client) fn open_dataset(&self, id: Uuid) -> Result<Dataset> {
        match Node::named(id).filter(|node| node.client.socket() == self.socket()) {
            Some(node) => Ok(Dataset(node)),
            None => self.borrow_dataset(id, false),
        }
    }

    pub(super) fn borrow_dataset(&self, id: Uuid, pins: bool) -> Result<Dataset> {
        let mut node = Node::new(self, "", 1, None);
        (node.id, node.is_borrowed) = (id, true);
        let (mut infos, meta) = self.as_holder(|holder| {
            node.held_by.store(holder, Ordering::Relaxed);
            let token = Token { holder, serial: node.serial };
            self.ask_of_datasets(DatasetRequest::Open { id, token, pins })
        })?;
        let info = infos.pop().ok_or_else(unexpected)?;
        node.partitions = info.partitions.count;
        node.relabel(&info.names.first().map_or(info.label, |name| format!("{name:?}")));
        node.with(|state| {
            (state.checkpoint, state.meta) = (info.checkpoint.map(|c| (c, None)), meta)
        });
        Ok(Dataset(Arc::new(node)))
    }
}
