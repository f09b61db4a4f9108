//! The store's share of replication: it shows heads and copies, and decides nothing.

use std::{io::Write, sync::Arc};

use super::{
    Held, Staged, Store,
    block::Block,
    catalog::{Batch, Status},
    clock,
    entry::{Entry, Role},
    index::Index,
};
use crate::{
    protocol::{
        BlockId, Mode, Part,
        peers::{Body, DELETE_KEPT, Head, Lent, Origin, Subject},
    },
    types::{Error, ErrorKind, Level, Result, Tiers, units::millis},
};

/// How many entries one page of names looks at, and how many it gives.
const PAGE_ENTRIES: usize = 8192;
const PAGE_NAMES: usize = 256;

/// Bounds what the heads in one answer carry of their datasets. A page stays well within it.
const MAX_TEXT_BYTES: usize = 16 << 20;
const PAGE_DATASET_BYTES: u64 = 4 << 20;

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
    pub fn heads(&self, names: &[String], me: &Origin) -> Result<(Vec<Option<Head>>, u64)> {
        let (index, mut text_bytes) = (self.index.read(), 0);
        let within_limit = |name: &String| {
            let head = self.head_in(&index, name, me);
            text_bytes += head.as_ref().and_then(Head::lent).map_or(0, Lent::text_bytes);
            match text_bytes {
                ..=MAX_TEXT_BYTES => Ok(head),
                _ => Err(Error::invalid("the datasets have too much meta. Ask for fewer at once.")),
            }
        };
        Ok((names.iter().map(within_limit).collect::<Result<_>>()?, index.horizon))
    }

    pub fn head(&self, name: &str, me: &Origin) -> Option<Head> {
        self.head_in(&self.index.read(), name, me)
    }

    fn head_in(&self, index: &Index, name: &str, me: &Origin) -> Option<Head> {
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
    }

    /// Sets the latest version whose head counts as dropped.
    pub fn change_horizon(&self, change: impl FnOnce(u64) -> u64) -> Result<()> {
        let (mut journal, mut batch) = (self.journal.lock(), Batch::default());
        let horizon = change(journal.status.horizon);
        if horizon != journal.status.horizon {
            batch.set_status(&Status { horizon, ..journal.status.clone() });
            self.catalog.write(batch)?;
            (journal.status.horizon, self.index.write().horizon) = (horizon, horizon);
        }
        Ok(())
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
        let mut dataset_bytes = 0;
        while next > stop && names.len() < PAGE_NAMES && dataset_bytes < PAGE_DATASET_BYTES {
            next -= 1;
            let Some((name, entry)) = index.at(next) else { break };
            let is_partition = || BlockId::parse(name).is_some_and(|id| id.part == Part::Partition);
            if entry.moves.is_some() || (entry.meta.level.replication() > 1 && is_partition()) {
                names.push(name.to_owned());
                let dataset = entry.dataset().and_then(|id| index.graph.get(id));
                dataset_bytes += dataset.map_or(0, |dataset| dataset.record.index_bytes());
            }
        }
        (names, (next > 0).then_some(next as u64))
    }

    /// A sound copy of what the head stands for. One that is found damaged is dropped.
    pub fn sound_copy(&self, name: &str, wanted: &Head, me: &Origin) -> Result<Copy> {
        loop {
            let block =
                self.index.read().get(name).and_then(|entry| entry.copies().next().cloned());
            let is_it = self.head(name, me).is_some_and(|now| now.is_same(wanted));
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

    /// As [`Self::delete`], unless one of the names has come to be shared.
    pub fn delete_unshared(&self, names: &[&str]) -> Result<Option<usize>> {
        let mut existed = None;
        self.commit(|index| {
            self.check_open()?;
            let entries = || names.iter().filter_map(|name| index.get(name));
            if entries().any(|entry| entry.moves.is_some()) {
                return Ok(Vec::new());
            }
            existed = Some(entries().filter(|entry| self.is_live(entry)).count());
            Ok(names.iter().map(|&name| (name.into(), None)).collect())
        })?;
        Ok(existed)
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

impl Entry {
    /// What is left of it once it has expired. A shared name then counts as deleted, or a write
    /// that it replaced, and that is still in flight, would take its place.
    pub fn remains(&self, now_ms: u64) -> Option<Self> {
        (self.moves.is_some() && self.role != Role::Deleted).then(|| Self {
            moves: self.moves,
            created_ms: self.created_ms,
            expires_ms: Some(now_ms + millis(DELETE_KEPT)),
            ..Self::new(self.meta, Role::Deleted)
        })
    }
}
