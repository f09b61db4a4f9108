//! Changes of level, and names that go from one copy to several or back.

use super::{
    Cluster,
    poll::{Poll, Verdict},
    stage::Holders,
    write::{Here, deletion},
};
use crate::{
    protocol::{
        COMPUTED_PREFIX,
        peers::{Head, Stamp, Subject},
    },
    store::{Authority, Staged},
    types::{Error, Level, Meta, Result},
};

impl Cluster {
    /// Whether a change of level can be made with this daemon's copies alone.
    pub fn is_local_change(&self, name: &str, level: Level) -> Result<bool> {
        match self.store.sharing([name])[0] {
            _ if name.starts_with(COMPUTED_PREFIX) => Ok(true),
            Some(is_shared) => Ok(!is_shared && level.replication() == 1),
            None if level.replication() > 1 => Ok(false),
            None => Err(belongs_elsewhere(name, &self.info(name)?.copies.join(", "))),
        }
    }

    /// Gives a version a level with several copies. Returns false if it is no longer current.
    pub(super) fn move_to_copies(
        &self,
        name: &str,
        version: u64,
        staged: Vec<Staged>,
    ) -> Result<bool> {
        let poll = self.poll_to_write(&[name]);
        self.check_writable(&poll, &[name])?;
        let Some(old) = self.movable(&poll, name, version)? else { return Ok(false) };
        let meta = Meta { level: staged[0].level(), ..old.meta };
        let moves = old.moves.map(|moves| moves.saturating_add(1));
        let mut heads = vec![(name.to_owned(), Head { meta, moves, ..old.clone() })];
        let holders = self.stage_every_copy(&poll, &heads, &staged, false)?;
        // That may have taken long. A write that this poll misses is after the stamp, or is refused.
        let stamp = self.next_stamp();
        if self.movable(&self.poll(&[name]), name, version)?.is_none() {
            return Ok(false);
        }
        if moves.is_some() {
            return self.install(&poll, heads, holders, Here::With(staged)).map(|()| true);
        }
        // Only this daemon knows whether the value is still there, so it goes first.
        (heads[0].1.meta.version, heads[0].1.moves) = (stamp.version, Some(Stamp::GAINED_COPIES));
        if !self.store.install(&heads, staged, Authority::InPlaceOf(version), &self.origin)? {
            return Ok(false);
        }
        self.install(&poll, heads, holders, Here::Already).map(|()| true)
    }

    fn movable<'a>(&self, poll: &'a Poll, name: &str, version: u64) -> Result<Option<&'a Head>> {
        match poll.verdict(0) {
            Verdict::Private(owner, _) if owner != self.me => {
                Err(belongs_elsewhere(name, &self.links[owner].address))
            }
            Verdict::Shared(head) | Verdict::Private(_, head) => {
                Ok((head.meta.version == version && head.subject == Subject::Value).then_some(head))
            }
            Verdict::Nothing | Verdict::Doubtful => Ok(None),
        }
    }

    /// Makes a change here that gives the names values with one copy, and deletes what the
    /// cluster shared under them.
    pub(super) fn replace_shared<T>(
        &self,
        names: &[&str],
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let catch_up = |poll: &Poll, names: &[&str]| {
            names.iter().enumerate().try_for_each(|(at, name)| self.settle_head(poll, at, name))
        };
        if !self.standing.lock().is_in_step {
            catch_up(&self.poll(names), names)?;
        }
        let sharing = self.store.sharing(names.iter().copied());
        let shared = names.iter().zip(sharing).filter(|(_, sharing)| *sharing == Some(true));
        let shared: Vec<_> = shared.map(|(&name, _)| name).collect();
        if shared.is_empty() {
            return change();
        }
        let poll = self.poll_to_write(&shared);
        self.check_writable(&poll, &shared)?;
        catch_up(&poll, &shared)?;
        let outcome = change()?;
        // Only the version that was replaced here is ended. A later one is on its way, to take the
        // place of the new value, and ending that too would leave the name with neither.
        let after = self.poll(&shared);
        let end = |(at, &name): (usize, &&str)| {
            let heads = poll.heads(at).chain(after.heads(at)).map(|(_, head)| head);
            let replaced = heads
                .filter(|head| head.moves.is_some() && head.meta.version <= after.horizon())
                .max_by_key(|head| head.stamp())
                .filter(|_| after.own(at).is_none_or(|own| own.moves.is_none()))?;
            let stamp = Stamp { version: replaced.meta.version, moves: Stamp::LAST_MOVE };
            Some((name.to_owned(), deletion(&poll, stamp, replaced.created_ms)))
        };
        let heads = shared.iter().enumerate().filter_map(end).collect();
        self.install(&poll, heads, Holders::default(), Here::Already).map(|()| outcome)
    }
}

fn belongs_elsewhere(name: &str, owner: &str) -> Error {
    Error::invalid(format!("{name:?} belongs to the daemon at {owner}. Change its level there."))
}
