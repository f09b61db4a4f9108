//! The store's share of replication: it shows and takes heads and copies, and decides nothing.

use std::{collections::HashMap, io::Write, sync::Arc};

use super::{
    Held, Staged, Store,
    block::Block,
    clock,
    commit::Plan,
    entry::{Entry, Role},
    index::Index,
};
use crate::{
    protocol::{
        BlockId, COMPUTED_PREFIX, Mode, Part,
        peers::{Body, Head, Origin, Stamp, Subject},
    },
    types::{Error, ErrorKind, Level, Result, Tiers},
};

/// How many entries one page of names looks at, and how many it gives.
const PAGE_ENTRIES: usize = 8192;
const PAGE_NAMES: usize = 256;

/// Why a head is being installed, which decides what it may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Authority {
    /// It is being written.
    New,
    /// A peer passes it on, and may have been paused since it read it.
    PassedOn,
    /// This daemon has just asked the others.
    Agreed,
}

/// A copy that stays as it is for as long as this does.
pub struct Copy(Arc<Block>);

impl Copy {
    pub fn body(&self) -> Body {
        self.0.body()
    }

    pub fn export(&self, out: &mut dyn Write) -> Result<()> {
        self.0.export(out)
    }
}

impl Staged {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn level(&self) -> Level {
        self.entry.meta.level
    }

    pub fn copy(&self) -> Copy {
        Copy(self.entry.copies().next().expect("what is staged has a copy").clone())
    }

    /// Lets a reader have it, though no name does.
    pub fn into_held(self, head: &Head) -> Held {
        let Copy(block) = self.copy();
        block.settle();
        Held::visitor(head.meta, block)
    }
}

impl Store {
    /// The head that a new value would have, but for its stamp.
    pub fn head_of_staged(&self, staged: &Staged) -> Head {
        let (ttl_ms, restored) = match staged.mode {
            Mode::New { ttl_ms, restored } => (ttl_ms, restored),
            _ => (None, false),
        };
        let mut entry = self.dated(staged.entry.clone(), ttl_ms);
        entry.meta.author = entry.meta.author.filter(|_| !restored);
        head(&entry, Subject::Value)
    }

    /// The heads of the names at one moment, and the latest version whose head has been dropped.
    pub fn heads(&self, names: &[impl AsRef<str>], me: &Origin) -> (Vec<Option<Head>>, u64) {
        let index = self.index.read();
        let head_of = |name: &str| {
            let entry = index.get(name)?;
            let subject = match entry.role {
                _ if !self.is_live(entry) => entry.moves.map(|_| Subject::Deleted)?,
                Role::Dataset(id) => Subject::Dataset(index.graph.get(id)?.lend(id, me, true)),
                Role::Computed { cost_ns, .. } => {
                    let id = BlockId::parse(name)?.dataset;
                    Subject::Partition { of: index.graph.get(id)?.lend(id, me, false), cost_ns }
                }
                Role::Value => Subject::Value,
                Role::ShuffleOutput { .. } | Role::Deleted => return None,
            };
            Some(head(entry, subject))
        };
        (names.iter().map(|name| head_of(name.as_ref())).collect(), index.horizon)
    }

    pub fn room(&self) -> Tiers<u64> {
        let index = self.index.read();
        Tiers::from_fn(|tier| {
            self.storage.ledger.account(tier).free() + index.totals[tier].evictable_bytes
        })
    }

    /// Whether each name has an entry here and, if so, whether the whole cluster shares it.
    pub fn sharing<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<Option<bool>> {
        let index = self.index.read();
        let live = |name| index.get(name).filter(|entry| self.is_live(entry));
        names.into_iter().map(|name| live(name).map(|entry| entry.moves.is_some())).collect()
    }

    /// A page of the shared names and the replicated partitions, and where the next starts.
    pub fn replicated_names(&self, position: Option<u64>) -> (Vec<String>, Option<u64>) {
        let index = self.index.read();
        let mut next = position.map_or(index.len(), |position| index.len().min(position as usize));
        let (stop, mut names) = (next.saturating_sub(PAGE_ENTRIES), Vec::new());
        while next > stop && names.len() < PAGE_NAMES {
            next -= 1;
            let Some((name, entry)) = index.at(next) else { break };
            let is_partition = || BlockId::parse(name).is_some_and(|id| id.part == Part::Partition);
            if entry.moves.is_some() || (entry.meta.level.replication() > 1 && is_partition()) {
                names.push(name.to_owned());
            }
        }
        (names, (next > 0).then_some(next as u64))
    }

    /// A sound copy of what the head stands for. One that is found damaged is dropped.
    pub fn sound_copy(&self, name: &str, wanted: &Head, me: &Origin) -> Result<Copy> {
        loop {
            let block =
                self.index.read().get(name).and_then(|entry| entry.copies().next().cloned());
            let is_it =
                self.heads(&[name], me).0[0].as_ref().is_some_and(|now| now.is_same(wanted));
            let is_still =
                |block: &Arc<Block>| self.index.read().get(name).is_some_and(|e| e.has(block));
            let Some(block) = block.filter(|block| is_it && is_still(block)) else {
                return Err(Error::new(ErrorKind::NotFound, "that version has no copy here"));
            };
            match block
                .offer(&mut Vec::new())
                .and_then(|_| if block.packed { block.check() } else { Ok(()) })
            {
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    let error = self.discard(name, &block, error);
                    if is_still(&block) {
                        return Err(error);
                    }
                }
                checked => return checked.map(|()| Copy(block)),
            }
        }
    }

    /// As [`Self::sound_copy`], for a reader here.
    pub fn hold_sound_copy(&self, name: &str, wanted: &Head, me: &Origin) -> Result<Held> {
        let Copy(block) = self.sound_copy(name, wanted, me)?;
        self.index.read().touch(&[name]);
        self.hits[block.tier()].fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Ok(Held::of_block(wanted.meta, block))
    }

    /// Takes the heads in one step, each with its bytes if they are staged. Returns whether every
    /// name is now at least as new as its head.
    pub fn install(
        &self,
        heads: &[(String, Head)],
        staged: Vec<Staged>,
        authority: Authority,
        me: &Origin,
    ) -> Result<bool> {
        let _room_for_names = self.room_for_names(&staged)?;
        let mut staged: HashMap<_, _> =
            staged.into_iter().map(|one| (one.name, one.entry)).collect();
        let mut is_whole = true;
        self.commit_plan(|index| {
            self.check_open()?;
            let mut plan = Plan::default();
            for (name, head) in heads {
                let copies = staged.remove(&**name);
                is_whole &= match BlockId::parse(name) {
                    Some(block) => plan.install_partition(index, name, block, head, copies, me)?,
                    None => plan.install_value(index, name, head, copies, authority, me)?,
                };
            }
            Ok(plan)
        })?;
        Ok(is_whole)
    }

    /// Drops the copies of a head, and with `entirely` the head too, unless the name has moved on.
    pub fn shed(&self, name: &str, head: &Head, entirely: bool) -> Result<()> {
        let shed = self.commit(|index| {
            let is_it =
                |now: &&Entry| (now.meta.version, now.moves) == (head.meta.version, head.moves);
            let change = index.get(name).filter(is_it).map(|now| {
                let bare = Entry { resident: None, disk: None, owed: None, ..now.clone() };
                (name.into(), bare.if_needed().filter(|_| !entirely))
            });
            Ok(change.into_iter().collect())
        });
        shed.map(drop)
    }

    /// For a daemon that the others have gone on without, whose shared names may all be stale.
    pub fn drop_shared_names(&self) -> Result<()> {
        let mut position = None;
        loop {
            let (names, next) = self.replicated_names(position);
            self.commit(|index| {
                let is_shared =
                    |name: &String| index.get(name).is_some_and(|now| now.moves.is_some());
                Ok(names.into_iter().filter(is_shared).map(|name| (name.into(), None)).collect())
            })?;
            position = next;
            if position.is_none() {
                return self.sync();
            }
        }
    }
}

fn head(entry: &Entry, subject: Subject) -> Head {
    let &Entry { meta, moves, created_ms, expires_ms, .. } = entry;
    let has_copy = subject != Subject::Deleted && entry.copies().next().is_some();
    let expires_ms = expires_ms.map(clock::to_calendar);
    Head { meta, moves, created_ms, expires_ms, has_copy, subject }
}

fn entry_for(head: &Head, role: Role, copies: Option<Entry>) -> Entry {
    let &Head { meta, moves, created_ms, expires_ms, .. } = head;
    let copies = copies.unwrap_or_else(|| Entry::new(meta, role));
    let expires_ms = expires_ms.map(clock::from_calendar);
    Entry { meta, role, moves, created_ms, expires_ms, ..copies }
}

impl Plan {
    fn install_value(
        &mut self,
        index: &Index,
        name: &str,
        head: &Head,
        copies: Option<Entry>,
        authority: Authority,
        me: &Origin,
    ) -> Result<bool> {
        let malformed = || Error::invalid(format!("{name:?} cannot have such a head"));
        let stamp =
            head.stamp().filter(|_| !name.starts_with(COMPUTED_PREFIX)).ok_or_else(malformed)?;
        let old = index.get(name);
        let old_stamp =
            old.and_then(|old| Some(Stamp { version: old.meta.version, moves: old.moves? }));
        match (old, old_stamp) {
            (_, Some(old_stamp)) if old_stamp > stamp => return Ok(true),
            (Some(old), Some(old_stamp))
                if old_stamp == stamp && (copies.is_none() || old.copies().next().is_some()) =>
            {
                return Ok(true);
            }
            (_, Some(_)) => {}
            // A value with one copy, which was put here later.
            (Some(old), None)
                if authority != Authority::New && old.created_ms >= head.created_ms =>
            {
                return Ok(true);
            }
            // It may be from before a delete whose head is gone.
            (None, None) if authority == Authority::PassedOn && stamp.version <= index.horizon => {
                return Ok(false);
            }
            _ => {}
        }
        let role = match &head.subject {
            Subject::Value => Role::Value,
            Subject::Deleted => Role::Deleted,
            Subject::Dataset(lent) => {
                self.admit_guest(index, lent, me)?;
                if index.graph.get(lent.id).is_some() {
                    self.protect(index, lent.id, true)?;
                }
                Role::Dataset(lent.id)
            }
            Subject::Partition { .. } => return Err(malformed()),
        };
        let copies = copies.filter(|_| role == Role::Value);
        self.changes.push((name.into(), Some(entry_for(head, role, copies))));
        Ok(true)
    }

    fn install_partition(
        &mut self,
        index: &Index,
        name: &str,
        block: BlockId,
        head: &Head,
        copies: Option<Entry>,
        me: &Origin,
    ) -> Result<bool> {
        let (Subject::Partition { of: lent, cost_ns }, Some(_)) = (&head.subject, &copies) else {
            return Ok(false);
        };
        let is_its =
            (block.dataset, block.part) == (lent.id, Part::Partition) && block.name() == name;
        if !is_its || head.moves.is_some() || !self.admit_guest(index, lent, me)? {
            return Ok(false);
        }
        let is_named = index.graph.get(lent.id).is_some_and(|dataset| !dataset.names.is_empty());
        let record = self.record(index, lent.id)?;
        if block.number >= record.shape.partitions || record.level == Level::NONE {
            return Ok(false);
        }
        let is_droppable = super::graph::is_droppable(record, is_named);
        let entry = entry_for(head, Role::Computed { cost_ns: *cost_ns, is_droppable }, copies);
        self.changes.push((name.into(), Some(entry)));
        Ok(true)
    }
}
