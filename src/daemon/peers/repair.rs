//! Catches up with the other members, and restores the count of copies. Each member takes what it
//! should have itself; none pushes.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::{
    Cluster,
    members::{active, is_forgotten},
    poll::{Poll, Verdict, unexpected},
};
use crate::{
    protocol::{
        Shown,
        peers::{Answer, Ask, Head, MAX_DATASETS_ASKED, Subject},
    },
    store::{Alarm, Authority},
    types::{Context, Error, ErrorKind, Result, Tier},
};

/// How long a peer may be down before its copies are made again elsewhere.
const RESTORE_AFTER: Duration = Duration::from_secs(10);

/// A pass that left something undone is repeated after this, and then less and less often.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(300);

/// How long a dataset's partitions outlast its origin, for its process to come back for them.
const ORPHANS_KEPT: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Chores {
    alarm: Alarm,
    is_repair_due: AtomicBool,
}

impl Chores {
    pub fn want_repair(&self) {
        self.is_repair_due.store(true, Ordering::Relaxed);
        self.alarm.ring();
    }

    pub fn want_review(&self) {
        self.alarm.ring();
    }
}

impl Cluster {
    pub(super) fn keep_repaired(&self) {
        let (mut retry_at, mut retry_after) = (Some(Instant::now()), FIRST_RETRY);
        let mut orphans = HashMap::new();
        loop {
            self.chores.alarm.answer();
            let is_wanted = self.chores.is_repair_due.swap(false, Ordering::Relaxed);
            if is_wanted || retry_at.is_some_and(|at| at <= Instant::now()) {
                retry_after = if is_wanted { FIRST_RETRY } else { LAST_RETRY.min(2 * retry_after) };
                let patience_ends = self.recent_outages().min();
                let failure = self.repair().err();
                failure
                    .as_ref()
                    .inspect(|cause| tracing::warn!("cannot restore every copy yet: {cause}"));
                retry_at = [patience_ends, failure.map(|_| Instant::now() + retry_after)]
                    .into_iter()
                    .flatten()
                    .min();
            }
            if let Err(cause) = self.review_guests(&mut orphans) {
                tracing::warn!("cannot ask after the peers' datasets: {cause}");
            }
            let next = orphans.values().copied().chain(retry_at).min();
            self.chores.alarm.wait(next.map(|at| at.saturating_duration_since(Instant::now())));
        }
    }

    /// When each member that has only just gone will count as lost.
    fn recent_outages(&self) -> impl Iterator<Item = Instant> {
        let outages =
            active(&self.view()).into_iter().filter_map(|member| self.links[member].outage());
        outages.map(|outage| outage.since + RESTORE_AFTER).filter(|&at| at > Instant::now())
    }

    pub(super) fn nudge_all(&self) {
        let view = self.view();
        self.ask_all(&view, &active(&view), &Ask::Nudge { only_guests: false });
    }

    pub(super) fn answer_damage(&self) {
        loop {
            if self.store.damage_found.wait(None) {
                self.store.damage_found.answer();
                self.nudge_all();
            }
        }
    }

    pub(super) fn tell_of_lent_datasets(&self) {
        loop {
            if self.store.lent_changed.wait(None) {
                self.store.lent_changed.answer();
                let view = self.view();
                self.ask_all(&view, &active(&view), &Ask::Nudge { only_guests: true });
            }
        }
    }

    /// Heads come first, since they are quick, and let this daemon's word count.
    fn repair(&self) -> Result<()> {
        let view = self.view();
        let mut failure = Ok(());
        let ballots = self.poll(&[""; 0]).ballots;
        let trusted = ballots.iter().filter(|(_, ballot)| ballot.is_trusted);
        let horizon = trusted.map(|(_, ballot)| ballot.horizon).max().unwrap_or(0);
        let others = self.walk(|poll, at, name| self.settle_head(poll, at, name))?;
        // A new directory knows of old deletes only by this, and in time every directory is new.
        if others + 1 == active(&view).len() && !self.standing.lock().is_trusted {
            self.store.change_horizon(|own| own.max(horizon))?;
        }
        self.caught_up(&view, others)?;
        let mut has_changed = false;
        self.walk(|poll, at, name| {
            match self.settle_copies(poll, at, name).context(|| Shown(name)) {
                Ok(is_changed) => has_changed |= is_changed,
                Err(cause) => failure = Err(cause),
            }
            Ok(())
        })?;
        // Another member may have counted the copies just before, and left one too many or too few.
        if has_changed {
            self.nudge_all();
        }
        failure
    }

    /// Visits each replicated name that any member has, with what all of them say of it. Returns
    /// how many other members took part throughout.
    pub(super) fn walk(
        &self,
        mut visit: impl FnMut(&Poll, usize, &str) -> Result<()>,
    ) -> Result<usize> {
        let members: Vec<_> = self.poll(&[""; 0]).voters().collect();
        for &member in &members {
            let mut position = None;
            loop {
                let Answer::Names { names, next } = self.ask(member, &Ask::Names { position })?
                else {
                    return Err(unexpected());
                };
                if !names.is_empty() {
                    let poll = self.poll(&names);
                    if !poll.voters().eq(members.iter().copied()) {
                        return Err(Error::new(ErrorKind::Unavailable, "a peer has come or gone"));
                    }
                    for (at, name) in names.iter().enumerate() {
                        // An earlier member's list has had it.
                        let is_listed =
                            |head: &Head| head.moves.is_some() || head.meta.level.replication() > 1;
                        if !poll.heads(at).any(|(other, head)| other < member && is_listed(head)) {
                            visit(&poll, at, name)?;
                        }
                    }
                }
                let Some(next) = next.filter(|&next| position.is_none_or(|now| next < now)) else {
                    break;
                };
                position = Some(next);
            }
        }
        Ok(members.len() - 1)
    }

    pub(super) fn settle_head(&self, poll: &Poll, at: usize, name: &str) -> Result<()> {
        match (poll.verdict(at), poll.own(at)) {
            (Verdict::Shared(head), _) if poll.behind(at, head).contains(&self.me) => {
                let head = [(name.to_owned(), head.clone())];
                self.store.install(&head, Vec::new(), Authority::Agreed, &self.origin).map(drop)
            }
            (Verdict::Nothing | Verdict::Private(..), Some(own)) if poll.is_refuted(at, own) => {
                self.store.shed(name, own, true)
            }
            _ => Ok(()),
        }
    }

    /// Takes a copy if there are too few and it is this member's turn, and drops one that is spare.
    /// Returns whether that calls for another pass.
    fn settle_copies(&self, poll: &Poll, at: usize, name: &str) -> Result<bool> {
        let Some(head) = poll.replicated(at, name) else { return Ok(false) };
        let (holders, wanted) =
            (self.ranked(name, poll.holders(at, head)), usize::from(head.meta.level.replication()));
        if let Some(own) =
            poll.own(at).filter(|_| holders.iter().skip(wanted).any(|&spare| spare == self.me))
        {
            return self.store.shed(name, own, false).map(|()| true);
        }
        let missing = wanted.saturating_sub(holders.len() + self.recent_outages().count());
        let mut candidates =
            self.ranked(name, poll.voters().filter(|member| !holders.contains(member)));
        let tier = if head.meta.level.use_disk() { Tier::Disk } else { head.meta.level.home() };
        let is_full = |member| {
            poll.ballots
                .iter()
                .any(|(m, ballot)| *m == member && ballot.room[tier] < head.meta.size)
        };
        candidates.sort_by_key(|&member| is_full(member));
        if holders.is_empty() || !candidates.iter().take(missing).any(|&member| member == self.me) {
            return Ok(false);
        }
        match self.take_copy(name, head, &holders) {
            // A partition that is not worth its room can be computed again.
            Err(error) if error.kind() == ErrorKind::StoreFull && head.lent().is_some() => {
                Ok(false)
            }
            // Taking one partition may evict another, so they do not call for another pass.
            taken => Ok(taken? && head.lent().is_none()),
        }
    }

    pub(super) fn take_copy(&self, name: &str, head: &Head, holders: &[usize]) -> Result<bool> {
        let gone = || Error::new(ErrorKind::Unavailable, "no holder has given its copy");
        let staged = self.fetch(name, head, holders, false)?.ok_or_else(gone)?;
        let heads = [(name.to_owned(), head.clone())];
        self.store.install(&heads, vec![staged], Authority::PassedOn, &self.origin)
    }

    /// Lets go of the peers' datasets that their origins no longer need. `orphans` says when those
    /// whose origin has lost them are due to go.
    fn review_guests(&self, orphans: &mut HashMap<Uuid, Instant>) -> Result<()> {
        let (guests, view) = (self.store.guests(), self.view());
        let mut still = HashMap::new();
        let mut orphan =
            |id| match orphans.get(&id).copied().unwrap_or_else(|| Instant::now() + ORPHANS_KEPT) {
                // A name keeps it from here on.
                due if due <= Instant::now() || self.store.is_named(id) => {
                    self.store.release_guest(id)
                }
                due => Ok(_ = still.insert(id, due)),
            };
        let mut by_member = HashMap::<_, Vec<_>>::new();
        for (id, origin) in &guests {
            match self.links.iter().position(|link| link.address == origin.address) {
                Some(member) if !is_forgotten(view[member]) => {
                    by_member.entry(member).or_default().push((*id, origin))
                }
                _ => orphan(*id)?,
            }
        }
        for (&member, guests) in &by_member {
            for guests in guests.chunks(MAX_DATASETS_ASKED) {
                let ask = Ask::Datasets(guests.iter().map(|&(id, _)| id).collect());
                // One that is down is asked again when it is back.
                let Ok(Answer::Datasets { store, needed }) = self.ask(member, &ask) else { break };
                for (&(id, origin), lent) in guests.iter().zip(needed) {
                    match lent {
                        Some(lent) if lent.id == id => {
                            self.store.admit_guest(&lent, &self.origin)?
                        }
                        _ if store == origin.store => self.store.release_guest(id)?,
                        _ => orphan(id)?,
                    }
                }
            }
        }
        *orphans = still;
        Ok(())
    }
}

impl Poll {
    /// The head of a value or a partition that is to have several copies.
    pub fn replicated(&self, at: usize, name: &str) -> Option<&Head> {
        let head = match crate::protocol::BlockId::parse(name) {
            Some(_) => self
                .heads(at)
                .map(|(_, head)| head)
                .max_by_key(|head| head.lent().map(|of| of.redone))?,
            None => match self.verdict(at) {
                Verdict::Shared(head @ Head { subject: Subject::Value, .. }) => head,
                _ => return None,
            },
        };
        (head.meta.level.replication() > 1).then_some(head)
    }
}
