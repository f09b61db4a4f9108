//! Changes to the lineage graph, as clients ask for them.

use std::collections::HashSet;

use uuid::Uuid;

use super::{
    Store,
    block::Block,
    chores::log_failure,
    commit::Plan,
    entry::{Entry, Role},
    graph::{self, Record},
    index::Index,
    room::Claim,
};
use crate::{
    protocol::{DatasetRequest, Declaration, Hold, Naming, Part, Shape, Token, check_user_name},
    types::{
        CheckpointInfo, DatasetInfo, Error, Kind, Level, Meta, Result, Tier,
        limits::{MAX_LABEL_BYTES, check_batch_len, check_meta, check_parents, check_partitions},
    },
};

impl Store {
    /// Returns the datasets that the request is about, and the `meta` of one that it opens.
    pub fn change_datasets(
        &self,
        request: DatasetRequest,
    ) -> Result<(Vec<DatasetInfo>, Option<String>)> {
        use DatasetRequest::{Commit, Release, Unpersist};
        let may_free = matches!(request, Release(_) | Unpersist { .. } | Commit { .. });
        let (subject, opens) = match request {
            DatasetRequest::Describe(ids) => {
                return Ok((self.index.read().graph.describe(&ids), None));
            }
            DatasetRequest::Declare(new) => self.declare(new).map(|()| (None, false))?,
            DatasetRequest::Release(holds) => self.release(&holds).map(|()| (None, false))?,
            DatasetRequest::Open { id, token, pins } => {
                self.hold(id, token, pins).map(|()| (Some(id), true))?
            }
            DatasetRequest::Persist { id, level, ttl_ms, keep } => {
                self.persist(id, level, ttl_ms, keep).map(|()| (Some(id), false))?
            }
            DatasetRequest::Unpersist { id, unneeded } => {
                self.unpersist(id, unneeded).map(|()| (Some(id), false))?
            }
            DatasetRequest::Commit { id, checkpoint, meta, name } => {
                self.commit_dataset(id, checkpoint, meta, name).map(|()| (Some(id), false))?
            }
            DatasetRequest::Report { id, compute_ns } => {
                self.report(&compute_ns).map(|()| (Some(id), false))?
            }
        };
        if may_free {
            // The change is made, whatever becomes of this. The janitor tries again.
            log_failure(self.collect());
        }
        let Some(id) = subject else { return Ok(Default::default()) };
        let index = self.index.read();
        let dataset = index.graph.find(id)?;
        Ok((vec![dataset.info(id)], dataset.record.meta.as_ref().filter(|_| opens).cloned()))
    }

    fn declare(&self, declarations: Vec<Declaration>) -> Result<()> {
        check_batch_len(declarations.len())?;
        let mut records = Vec::with_capacity(declarations.len());
        for Declaration { id, shape, level, hold } in declarations {
            check_shape(&shape)?;
            let checkpoint =
                shape.checkpoint.map(|found| CheckpointInfo { automatic: false, ..found });
            let record = Record::new(Shape { checkpoint, ..shape }, level);
            records.push((id, Record { holds: vec![hold], ..record }));
        }
        let bytes = records.iter().map(|(_, record)| record.index_bytes()).sum();
        let _room =
            self.room_in_index(bytes, Claim::new("the lineage", Level::MEMORY_ONLY, bytes))?;
        self.commit_plan(|index| {
            let mut plan = Plan::default();
            for (id, record) in records {
                let is_known =
                    |id: &Uuid| plan.datasets.contains_key(id) || index.graph.get(*id).is_some();
                let hold = record.holds[0];
                if is_known(&id) {
                    let known = plan.record(index, id)?;
                    // This daemon was wiped, and had got some of it back from its peers.
                    if hold.computes && known.guest.take().is_some() {
                        known.shape = record.shape;
                    }
                    self.add_hold(known, hold)?;
                } else if record.shape.parents.iter().all(is_known) {
                    self.check_holder(hold)?;
                    plan.datasets.insert(id, Some(record));
                } else {
                    return Err(graph::unknown());
                }
            }
            Ok(plan)
        })
        .map(drop)
    }

    /// Under the journal's lock, so that the holder's death cannot come between this and the commit.
    fn check_holder(&self, hold: Hold) -> Result<()> {
        self.living.check(hold.token.holder)
    }

    fn add_hold(&self, record: &mut Record, hold: Hold) -> Result<()> {
        self.check_holder(hold)?;
        record.holds.retain(|other| other.token != hold.token);
        record.holds.push(hold);
        Ok(())
    }

    fn hold(&self, id: Uuid, token: Token, pins: bool) -> Result<()> {
        self.commit_plan(|index| {
            let dataset = index.graph.find(id)?;
            // It is only remembered for its descendants' lineage.
            if dataset.names.is_empty() && !dataset.record.is_held() {
                return Err(graph::unknown());
            }
            let mut plan = Plan::default();
            self.add_hold(plan.record(index, id)?, Hold { token, computes: false, pins })?;
            if pins {
                plan.protect(index, id, false)?;
            }
            Ok(plan)
        })
        .map(drop)
    }

    fn release(&self, holds: &[(Uuid, Token)]) -> Result<()> {
        self.change_records(holds, |record, token| record.holds.retain(|hold| hold.token != token))
    }

    fn report(&self, times: &[(Uuid, u64)]) -> Result<()> {
        self.change_records(times, |record, compute_ns| record.compute_ns = compute_ns)
    }

    /// Passes over datasets that are gone.
    fn change_records<T: Copy>(
        &self,
        changes: &[(Uuid, T)],
        change: fn(&mut Record, T),
    ) -> Result<()> {
        if !changes.is_empty() {
            self.commit_plan(|index| {
                let mut plan = Plan::default();
                for &(id, value) in changes {
                    let _ = plan.record(index, id).map(|record| change(record, value));
                }
                Ok(plan)
            })?;
        }
        Ok(())
    }

    fn persist(&self, id: Uuid, level: Level, ttl_ms: Option<u64>, keep: bool) -> Result<()> {
        self.check_level("a dataset", level)?;
        self.commit_plan(|index| {
            self.check_open()?;
            let mut plan = Plan::default();
            let record = plan.record(index, id)?;
            (record.level, record.ttl_ms) = (level, ttl_ms.or(record.ttl_ms));
            record.is_kept |= keep;
            plan.protect(index, id, false)?;
            Ok(plan)
        })
        .map(drop)
    }

    fn unpersist(&self, id: Uuid, unneeded: Option<Token>) -> Result<()> {
        self.commit_plan(|index| {
            self.check_open()?;
            let mut plan = Plan::default();
            let record = plan.record(index, id)?;
            (record.level, record.ttl_ms) = (Level::NONE, None);
            record.unpersisted += 1;
            let has_checkpoint = record.shape.checkpoint.is_some();
            let needs_them = |hold: &Hold| !hold.computes && Some(hold.token) != unneeded;
            record.is_kept = !has_checkpoint && record.holds.iter().any(needs_them);
            if !record.is_kept {
                plan.drop_blocks(index, id, Part::Partition);
            }
            if !has_checkpoint {
                let names = &index.graph.find(id)?.names;
                plan.changes.extend(names.iter().map(|name| (name.clone(), None)));
            }
            Ok(plan)
        })?;
        self.claims.lock().revoke(id);
        self.changed.notify_all();
        Ok(())
    }

    fn commit_dataset(
        &self,
        id: Uuid,
        checkpoint: Option<CheckpointInfo>,
        meta: Option<String>,
        name: Option<Naming>,
    ) -> Result<()> {
        meta.as_deref().map(check_meta).transpose()?;
        name.as_ref().map(|naming| check_user_name(&naming.name)).transpose()?;
        let current = self.index.read().graph.find(id)?.record.shape.checkpoint.clone();
        let checkpoint = checkpoint.filter(|new| current.as_ref() != Some(new));
        let _room = checkpoint.as_ref().map(|new| self.room_for_checkpoint(new)).transpose()?;
        self.commit_plan(|index| {
            self.check_open()?;
            let must_sync = checkpoint.is_some() || name.is_some();
            let mut plan = Plan { must_sync, ..Plan::default() };
            let record = plan.record(index, id)?;
            let name = name.filter(|name| record.named_by.replace(name.nonce) != Some(name.nonce));
            if checkpoint.is_some() {
                (record.shape.checkpoint, record.meta) = (checkpoint, None);
                (record.shape.parents, record.is_stale) = (Vec::new(), false);
            }
            record.meta = meta.or(record.meta.take());
            let level = record.level;
            plan.must_sync |= record.shape.checkpoint.is_some();
            plan.protect(index, id, name.is_some())?;
            if let Some(Naming { name, ttl_ms, only_over, .. }) = name {
                let now = index.get(&name).filter(|now| self.is_live(now));
                if only_over.zip(now).is_some_and(|(version, now)| version != now.meta.version) {
                    let why =
                        format!("{name:?} was written by another job meanwhile. Write it again.");
                    return Err(Error::invalid(why));
                }
                let meta =
                    Meta { version: 0, level, kind: Kind::Table, size: 0, rows: 0, author: None };
                let entry = self.dated(Entry::new(meta, Role::Dataset(id)), ttl_ms);
                plan.changes.push((name.into(), Some(entry)));
            }
            Ok(plan)
        })
        .map(drop)
    }

    /// Whether this request has named the dataset already.
    pub fn is_repeat(&self, id: Uuid, naming: &Naming) -> bool {
        self.index.read().graph.get(id).is_some_and(|it| it.record.named_by == Some(naming.nonce))
    }

    /// An automatic checkpoint that does not fit the disk budget is deleted.
    fn room_for_checkpoint(&self, checkpoint: &CheckpointInfo) -> Result<Block> {
        let mut room = Block::empty(&self.storage, Tier::Disk);
        if checkpoint.automatic {
            if checkpoint.path.parent() != Some(&self.checkpoints_dir)
                || checkpoint.path.file_name().is_none()
            {
                return Err(Error::invalid(
                    "an automatic checkpoint must be in the daemon's directory",
                ));
            }
            let claim = Claim::new("a checkpoint", Level::DISK_ONLY, checkpoint.bytes);
            (self.grow(&mut room, checkpoint.bytes, claim))
                .inspect_err(|_| super::collect::remove_checkpoint(&checkpoint.path))?;
        }
        Ok(room)
    }
}

fn check_shape(shape: &Shape) -> Result<()> {
    check_partitions(shape.partitions as usize)?;
    check_partitions(shape.shuffle_outputs.max(1) as usize)?;
    check_parents(shape.parents.len())?;
    match shape.label.len() {
        ..=MAX_LABEL_BYTES => Ok(()),
        _ => Err(Error::invalid(format!("a label can have at most {MAX_LABEL_BYTES} bytes"))),
    }
}

impl Plan {
    pub fn drop_blocks(&mut self, index: &Index, id: Uuid, part: Part) {
        let names = index.graph.get(id).into_iter().flat_map(|found| found.block_names(id, part));
        let names = names.filter(|name| index.get(name).is_some());
        self.changes.extend(names.map(|name| (name.into(), None)));
    }

    /// Makes a dataset's partitions as droppable as it now is, or will be with a new name.
    pub fn protect(&mut self, index: &Index, id: Uuid, gets_name: bool) -> Result<()> {
        let dataset = index.graph.find(id)?;
        let is_named = gets_name || !dataset.names.is_empty();
        let record = self.record(index, id)?;
        let is_droppable = graph::is_droppable(record, is_named);
        let has_checkpoint = record.shape.checkpoint.is_some();
        for name in dataset.block_names(id, Part::Partition) {
            let Some(old) = index.get(&name) else { continue };
            let Role::Computed { cost_ns, .. } = old.role else { continue };
            // Reading a checkpoint takes about a nanosecond for each byte.
            let cost_ns = if has_checkpoint { cost_ns.min(old.meta.size) } else { cost_ns };
            let role = Role::Computed { cost_ns, is_droppable };
            if role != old.role {
                let expires_ms = old.expires_ms.filter(|_| is_droppable);
                self.changes.push((name.into(), Some(Entry { role, expires_ms, ..old.clone() })));
            }
        }
        Ok(())
    }

    /// Drops everything that was computed from a dataset's shuffle outputs or partitions.
    ///
    /// A named descendant that is whole may be the only copy, and agrees with itself. It is redone
    /// only when one of its partitions has to be computed again.
    pub fn redo(index: &Index, origin: Uuid) -> Result<Self> {
        let (mut plan, mut unvisited) = (Self::default(), vec![origin]);
        let mut seen = HashSet::from([origin]);
        while let Some(id) = unvisited.pop() {
            let dataset = index.graph.find(id)?;
            let record = plan.record(index, id)?;
            record.is_stale = record.is_kept && dataset.blocks(Part::Partition).is_whole();
            let is_spared = record.is_stale;
            record.redone += u64::from(!is_spared);
            // The origin's other lost outputs may now differ too, since nothing will have read them.
            let is_lost = |name: &String| index.get(name).is_some_and(|e| e.copies().count() == 0);
            let outputs = dataset.block_names(id, Part::ShuffleOutput);
            let outputs = outputs.filter(|name| id != origin || is_lost(name));
            plan.changes.extend(outputs.map(|name| (name.into(), None)));
            if !is_spared {
                plan.drop_blocks(index, id, Part::Partition);
                unvisited.extend(dataset.children.iter().filter(|&&child| seen.insert(child)));
            }
        }
        Ok(plan)
    }
}
