//! Takes heads and copies from the cluster, unless what is here is newer.

use std::time::Duration;

use foldhash::HashMap;

use super::{
    Staged, Store,
    block::Block,
    clock,
    commit::Plan,
    entry::{Entry, Role},
    index::{Index, index_bytes},
    room::Claim,
};
use crate::{
    protocol::{
        BlockId, COMPUTED_PREFIX, Part,
        peers::{DELETE_KEPT, Head, Origin, Stamp, Subject},
    },
    types::{Error, Level, Result},
};

/// Why a head is being installed, which decides what it may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Authority {
    /// It is being written.
    New,
    /// A peer passes it on, and may have been paused since it read it.
    PassedOn,
    /// This daemon has just asked the others.
    Agreed,
    /// It shares this version of a value that has had one copy, here.
    InPlaceOf(u64),
}

impl Store {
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
        let _room_for_heads = self.room_for_bare_heads(heads, &staged)?;
        let mut is_whole = true;
        self.commit_plan(|index| {
            self.check_open()?;
            let mut plan = Plan::default();
            for (name, head) in heads {
                let copies = staged.remove(&**name);
                if copies.as_ref().is_some_and(|copies| copies.meta.level != head.meta.level) {
                    return Err(Error::invalid(format!("{name:?} was staged at another level")));
                }
                is_whole &= match BlockId::parse(name) {
                    Some(block) => plan.install_partition(index, name, block, head, copies, me)?,
                    None => plan.install_value(index, name, head, copies, authority, me)?,
                };
            }
            Ok(plan)
        })?;
        Ok(is_whole)
    }

    /// A new head takes room in the index, though it comes with no bytes. A delete is never refused.
    fn room_for_bare_heads(
        &self,
        heads: &[(String, Head)],
        staged: &HashMap<Box<str>, Entry>,
    ) -> Result<Option<Block>> {
        let index = self.index.read();
        let mut bare = heads
            .iter()
            .filter(|(name, head)| {
                head.subject != Subject::Deleted
                    && !staged.contains_key(&**name)
                    && index.get(name).is_none()
            })
            .peekable();
        let Some((name, first)) = bare.peek() else { return Ok(None) };
        let claim = Claim::new(name, first.meta.level, first.meta.size);
        let bytes =
            bare.map(|(name, head)| index_bytes(name, &entry_for(head, Role::Value, None))).sum();
        drop(index);
        self.room_in_index(bytes, claim)
    }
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
        // Anything else may be of a version that has been here, and has been replaced.
        let is_put = authority == Authority::New && matches!(stamp.moves, 0 | Stamp::GAINED_COPIES);
        let is_unseen = stamp.version > index.horizon;
        let is_recent = || {
            Duration::from_millis(clock::calendar_ms()) < Stamp::time(stamp.version) + DELETE_KEPT
        };
        if let Authority::InPlaceOf(version) = authority
            && (old_stamp.is_some() || old.is_none_or(|old| old.meta.version != version))
        {
            return Ok(false);
        }
        match (old, old_stamp) {
            _ if matches!(authority, Authority::InPlaceOf(_)) => {}
            (_, Some(old_stamp)) if old_stamp > stamp => {
                // A value that gains copies takes a new version, which must not pass for a later put.
                let may_be_earlier =
                    old_stamp.version > stamp.version && old_stamp.moves >= Stamp::GAINED_COPIES;
                return Ok(!(is_put && stamp.moves == 0 && may_be_earlier));
            }
            (Some(old), Some(old_stamp))
                if old_stamp == stamp && (copies.is_none() || old.copies().next().is_some()) =>
            {
                return Ok(true);
            }
            (_, Some(_)) => {}
            // A value with one copy, which was put here later.
            (Some(old), None) if !(is_put && is_unseen) && old.created_ms >= head.created_ms => {
                return Ok(true);
            }
            // It may be from before a delete whose head is gone.
            (None, None)
                if !(is_unseen || authority == Authority::Agreed || (is_put && is_recent())) =>
            {
                return Ok(head.subject == Subject::Deleted);
            }
            _ => {}
        }
        let role = match &head.subject {
            Subject::Value => Role::Value,
            Subject::Deleted => Role::Deleted,
            Subject::Dataset(lent) => {
                if index.graph.get(lent.id).is_some() {
                    self.protect(index, lent.id, true)?;
                }
                // Last, so that its dropping of outdated partitions stands.
                self.admit_guest(index, lent, me)?;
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
