//! The processes that hold datasets, and their rights to compute blocks.
//!
//! A holder is alive for as long as it keeps a lock on a file of its own. The kernel releases that
//! when the process dies, and not when the daemon does, so a holder outlasts a restart.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    thread,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use uuid::Uuid;

use super::{Held, Store, chores::log_failure, commit::Plan, index::Index};
use crate::{
    protocol::{BlockId, Miss, Part, RESULT_PREFIX, Token, check_name},
    types::{Context, Error, ErrorKind, Level, Result, limits::max_connections},
};

const WATCHER_STACK_BYTES: usize = 256 << 10;

/// The holders that have not been found dead. No other lock is taken under its own.
#[derive(Default)]
pub struct Living(RwLock<HashSet<u64>>);

impl Living {
    pub fn check(&self, holder: u64) -> Result<()> {
        match self.0.read().contains(&holder) {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::NotFound, "the daemon no longer knows this process"))
            }
        }
    }
}

/// Who is computing what.
#[derive(Default)]
pub struct Claims {
    by_holder: HashMap<u64, HashSet<Box<str>>>,
    by_name: HashMap<Box<str>, Token>,
}

impl Claims {
    fn end(&mut self, name: &str, token: Token) {
        if self.by_name.get(name) == Some(&token) {
            self.by_name.remove(name);
            self.by_holder.get_mut(&token.holder).map(|names| names.remove(name));
        }
    }

    /// Ends every right to compute a block of this dataset.
    pub fn revoke(&mut self, dataset: Uuid) {
        let is_its = |name: &str| BlockId::parse(name).is_some_and(|id| id.dataset == dataset);
        for (name, token) in self.by_name.extract_if(|name, _| is_its(name)) {
            self.by_holder.get_mut(&token.holder).map(|names| names.remove(&name));
        }
    }
}

impl Store {
    fn holder_path(&self, holder: u64) -> PathBuf {
        self.holders_dir.join(format!("{holder:016x}"))
    }

    /// Admits a process, which stays a holder until it closes the file.
    pub fn join(self: &Arc<Self>, holder: u64) -> Result<File> {
        let limit = max_connections();
        if self.living.0.read().len() >= limit {
            let message =
                format!("the daemon has its limit of {limit} processes that use datasets");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let admit = || {
            let lock = File::create_new(self.holder_path(holder))?;
            lock.lock()?;
            self.watch(holder)?;
            Ok::<_, io::Error>(lock)
        };
        admit().context(|| format!("cannot make a file in {}", self.holders_dir.display()))
    }

    /// For start-up: watches those that joined an earlier daemon, and forgets those with no file.
    pub(super) fn watch_holders(self: &Arc<Self>) -> Result<()> {
        fs::create_dir_all(&self.holders_dir)?;
        let number = |file: fs::DirEntry| u64::from_str_radix(file.file_name().to_str()?, 16).ok();
        let files = fs::read_dir(&self.holders_dir)?.collect::<io::Result<Vec<_>>>()?;
        let holders: HashSet<_> = files.into_iter().filter_map(number).collect();
        // All are alive before any is found dead, since that sweeps what the dead have left.
        self.living.0.write().extend(&holders);
        holders.iter().try_for_each(|&holder| self.watch(holder))?;
        let known: Vec<_> = self.index.read().graph.holders().collect();
        for gone in known.into_iter().filter(|holder| !holders.contains(holder)) {
            log_failure(self.forget_holder(gone));
        }
        self.sweep_checkpoints();
        Ok(())
    }

    fn watch(self: &Arc<Self>, holder: u64) -> io::Result<()> {
        let (store, file) = (self.clone(), File::open(self.holder_path(holder))?);
        self.living.0.write().insert(holder);
        let watch = move || {
            while file.lock().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
            while let Err(error) = store.forget_holder(holder) {
                tracing::error!(
                    "cannot yet free the datasets of a process that has ended: {error}"
                );
                thread::sleep(super::chores::RETRY_DELAY);
            }
            let _ = fs::remove_file(store.holder_path(holder));
            store.sweep_checkpoints();
        };
        let builder = thread::Builder::new().name("blockd-holder".into());
        let spawned = builder.stack_size(WATCHER_STACK_BYTES).spawn(watch);
        spawned.map(drop).inspect_err(|_| _ = self.living.0.write().remove(&holder))
    }

    fn forget_holder(&self, holder: u64) -> Result<()> {
        self.living.0.write().remove(&holder);
        let mut claims = self.claims.lock();
        for name in claims.by_holder.remove(&holder).into_iter().flatten() {
            claims.by_name.remove(&name);
        }
        self.changed.notify_all();
        drop(claims);
        self.commit_plan(|index| {
            let mut plan = Plan::default();
            for id in index.graph.held_by(holder) {
                plan.record(index, id)?.holds.retain(|hold| hold.token.holder != holder);
            }
            Ok(plan)
        })?;
        self.collect()
    }

    /// A computed block, or else the right to compute it. While someone else has that right, it
    /// waits up to `patience`.
    pub fn look(
        &self,
        name: &str,
        token: Option<Token>,
        patience: Duration,
    ) -> Result<Result<Held, Miss>> {
        check_name(name)?;
        let block = BlockId::parse(name);
        let deadline = Instant::now() + patience;
        let mut claims = self.claims.lock();
        loop {
            let index = self.index.read();
            let dataset = block.map(|block| index.graph.find(block.dataset)).transpose()?;
            let partition_of = dataset.filter(|_| block.is_some_and(|b| b.part == Part::Partition));
            let count =
                || partition_of.map(|dataset| dataset.lookups.fetch_add(1, Ordering::Relaxed));
            if let Some(held) = self.hold_if_stored(&index, name) {
                count();
                return Ok(Ok(held));
            }
            let is_busy = claims.by_name.get(name).is_some_and(|&other| Some(other) != token);
            if is_busy && Instant::now() < deadline {
                drop(index);
                self.changed.wait_until(&mut claims, deadline);
                continue;
            }
            let Some(token) = token.filter(|_| !is_busy) else {
                return Ok(Err(terms(&index, name, is_busy)?));
            };
            if let Some((block, _)) = block.zip(partition_of).filter(|(_, set)| set.record.is_stale)
            {
                drop((index, claims));
                self.commit_plan(|index| Plan::redo(index, block.dataset))?;
                claims = self.claims.lock();
                continue;
            }
            let miss = terms(&index, name, false)?;
            if miss.level != Level::NONE {
                self.living.check(token.holder)?;
                claims.by_holder.entry(token.holder).or_default().insert(name.into());
                claims.by_name.insert(name.into(), token);
            }
            count();
            self.misses.fetch_add(1, Ordering::Relaxed);
            return Ok(Err(miss));
        }
    }

    /// Ends a right to compute, so that a waiter finds the block or takes over.
    pub fn end_claim(&self, name: &str, token: Token) {
        let mut claims = self.claims.lock();
        claims.end(name, token);
        self.changed.notify_all();
    }
}

pub fn terms(index: &Index, name: &str, is_busy: bool) -> Result<Miss> {
    let level = Level::default();
    let result = Miss { is_busy, level, revision: 0, is_droppable: true, checkpoint: None };
    if name.starts_with(RESULT_PREFIX) {
        return Ok(result);
    }
    let unknown = || Error::invalid(format!("{name:?} is not the name of a computed block"));
    let block = BlockId::parse(name).filter(|block| block.name() == name).ok_or_else(unknown)?;
    let dataset = index.graph.find(block.dataset)?;
    let record = &dataset.record;
    Ok(match block.part {
        // A checkpoint has cut its shuffle off.
        Part::ShuffleOutput if record.shape.checkpoint.is_some() => {
            Miss { level: Level::NONE, checkpoint: record.shape.checkpoint.clone(), ..result }
        }
        part if block.number >= dataset.blocks(part).count => return Err(unknown()),
        Part::ShuffleOutput => Miss {
            level: Level::MEMORY_AND_DISK,
            revision: record.redone,
            is_droppable: false,
            ..result
        },
        Part::Partition => Miss {
            is_busy,
            level: record.level,
            revision: record.revision(),
            is_droppable: dataset.is_droppable(),
            checkpoint: record.shape.checkpoint.clone(),
        },
    })
}
