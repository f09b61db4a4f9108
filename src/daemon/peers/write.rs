//! Writes that reach other daemons.
//!
//! No head is installed until its bytes are staged everywhere, so a write that is refused has
//! changed nothing. Those that hold bytes install first, so a head is never without them.

use std::{
    collections::HashSet,
    sync::atomic::Ordering,
    thread,
    time::{Duration, Instant, SystemTime},
};

use super::{
    Cluster,
    members::{active, write_quorum},
    poll::{Poll, Verdict},
    stage::Holders,
};
use crate::{
    protocol::{
        COMPUTED_PREFIX, Mode, check_name,
        peers::{Ask, DELETE_KEPT, Head, Stamp, Subject},
    },
    store::Staged,
    types::{Error, ErrorKind, Kind, Level, Meta, Result, units::millis},
};

/// How long the head of a delete is kept for a member that missed it.
const MISSED_DELETE_KEPT: Duration = Duration::from_secs(3600);

/// No clock is this far ahead. Such a version might leave no later one for the next write.
const MAX_LEAD: Duration = Duration::from_secs(200 * 365 * 86_400);

/// The most that is sent with its stamp already on it.
const MAX_BRIEF_BYTES: u64 = 1 << 20;

/// How long a write waits for members that have just met to trust each other. Until they do, the
/// loss of one would leave the others unable to answer.
const TRUST_PATIENCE: Duration = Duration::from_secs(1);
const TRUST_INTERVAL: Duration = Duration::from_millis(5);

/// When this daemon installs the heads of its own write.
pub enum Here {
    /// After the other holders and before the rest, with these copies.
    With(Vec<Staged>),
    /// At the same time as the rest.
    Alongside,
    Already,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Cluster {
    /// Makes the next stamp later than a version, and than those of the shared heads.
    pub(super) fn observe<'a>(
        &self,
        version: u64,
        heads: impl Iterator<Item = &'a Head>,
    ) -> Result<()> {
        let latest =
            heads.filter_map(Head::stamp).map(|stamp| stamp.version).fold(version, u64::max);
        if Stamp::time(latest) > now() + MAX_LEAD {
            return Err(Error::invalid(
                "a peer gives a version that is centuries ahead of this clock",
            ));
        }
        self.clock.fetch_max(latest, Ordering::Relaxed);
        Ok(())
    }

    /// Later than every version that this daemon has seen. Its low byte says who made it.
    pub(super) fn next_stamp(&self) -> Stamp {
        let next =
            |latest: u64| ((now().as_micros() as u64) << 8).max((latest | 255).saturating_add(1));
        let latest = self.clock.update(Ordering::Relaxed, Ordering::Relaxed, next);
        Stamp { version: next(latest) | self.me as u64, moves: 0 }
    }

    /// Asks about names that are to be written.
    pub(super) fn poll_to_write(&self, names: &[&str]) -> Poll {
        let started = Instant::now();
        loop {
            let poll = self.poll(names);
            let are_trusted = poll.ballots.iter().all(|(_, ballot)| ballot.is_trusted);
            if are_trusted || !poll.absent.is_empty() || started.elapsed() > TRUST_PATIENCE {
                return poll;
            }
            thread::sleep(TRUST_INTERVAL);
        }
    }

    /// Refuses unless a majority answers, and so does each holder of what the names have now.
    pub(super) fn check_writable(&self, poll: &Poll, names: &[&str]) -> Result<()> {
        let is_quorum = poll.is_complete() && poll.ballots.len() >= write_quorum(poll.members());
        let lacks_holder = |at: usize| match poll.verdict(at) {
            Verdict::Shared(head @ Head { subject: Subject::Value, .. }) => {
                !poll.absent.is_empty()
                    && poll.holders(at, head).len() < head.meta.level.replication().into()
            }
            _ => false,
        };
        match (0..names.len()).find(|&at| !is_quorum || lacks_holder(at)) {
            Some(at) => Err(poll
                .refusal(ErrorKind::NotEnoughReplicas, format!("cannot change {:?}", names[at]))),
            None => Ok(()),
        }
    }

    /// Shows readers all of the values at once, once every copy is held.
    pub fn publish(&self, mut staged: Vec<Staged>) -> Result<usize> {
        let is_named = |one: &Staged| {
            !one.name().starts_with(COMPUTED_PREFIX) && !matches!(one.mode(), Mode::Promote { .. })
        };
        if !staged.iter().any(is_named) {
            return self.publish_computed(staged);
        }
        let (count, level) = (staged.len(), staged[0].level());
        let is_put = |one: &Staged| matches!(one.mode(), Mode::New { .. }) && one.level() == level;
        if count > 1 && !staged.iter().all(is_put) {
            return Err(Error::invalid(
                "a daemon with peers takes a batch only of puts at one level",
            ));
        }
        // The last value of a name is the one that counts.
        let mut seen = HashSet::new();
        staged.reverse();
        staged.retain(|one| seen.insert(one.name().to_owned()));
        staged.reverse();
        let owned: Vec<_> = staged.iter().map(|one| one.name().to_owned()).collect();
        let names: Vec<_> = owned.iter().map(String::as_str).collect();
        match staged[0].mode() {
            Mode::Move { version } if level.replication() > 1 => {
                self.move_to_copies(names[0], version, staged).map(usize::from)
            }
            _ if level.replication() > 1 => self.replicate(&names, staged).map(|()| count),
            _ => self.replace_shared(&names, || self.store.publish(staged)),
        }
    }

    fn replicate(&self, names: &[&str], staged: Vec<Staged>) -> Result<()> {
        let poll = self.poll_to_write(names);
        self.check_writable(&poll, names)?;
        let head = |one: &Staged| (one.name().to_owned(), self.store.head_of_staged(one));
        let mut heads: Vec<_> = staged.iter().map(head).collect();
        let stamp = |heads: &mut [(String, Head)]| {
            let Stamp { version, moves } = self.next_stamp();
            for (_, head) in heads {
                (head.meta.version, head.moves) = (version, Some(moves));
            }
        };
        // A lone holder has no other to wait for, so it can be told at once to install. A stamp
        // must be recent when it arrives, which rules that out for a long transfer.
        let bytes: u64 = staged.iter().map(|one| one.copy().body().len).sum();
        let installs = staged[0].level().replication() == 2 && bytes <= MAX_BRIEF_BYTES;
        if installs {
            stamp(&mut heads);
        }
        let holders = self.stage_every_copy(&poll, &heads, &staged, installs)?;
        if !installs {
            stamp(&mut heads);
        }
        self.install(&poll, heads, holders, Here::With(staged))
    }

    /// Installs heads on the peers that have staged bytes, and then on the other members.
    pub(super) fn install(
        &self,
        poll: &Poll,
        heads: Vec<(String, Head)>,
        Holders { calls, unanswered, .. }: Holders,
        here: Here,
    ) -> Result<()> {
        let is_alongside = matches!(here, Here::Alongside);
        let is_other = |&m: &usize| {
            if m == self.me { is_alongside } else { calls.iter().all(|call| call.member != m) }
        };
        let others: Vec<_> = poll.voters().filter(is_other).collect();
        let is_write = heads.iter().all(|(_, head)| head.moves == Some(0));
        let (ask, mut failure) = (Ask::Install { heads, is_new: true }, unanswered);
        let mut taken = calls.len() + usize::from(!is_alongside);
        let has_holders = !calls.is_empty() || failure.is_some();
        // One that fails may have installed the head, so the rest go on, to give it its bytes.
        for mut call in calls {
            match call.ask(&poll.view, &ask) {
                Ok(_) => call.finish(),
                Err(cause) => failure = Some(cause),
            }
        }
        if let Here::With(mut staged) = here {
            match self.answer(ask.clone(), &mut staged) {
                Err(cause) if has_holders => return Err(self.unsure(cause)),
                installed => installed?,
            };
        }
        // The owner of a value with one copy asks nobody before it answers with that.
        let is_owner = |member| {
            let is_its = |(other, head): (usize, &Head)| other == member && head.moves.is_none();
            (0..poll.ballots[0].1.heads.len()).any(|at| poll.heads(at).any(is_its))
        };
        let mut missed = None;
        for (&member, answer) in others.iter().zip(self.ask_all(&poll.view, &others, &ask)) {
            match answer {
                Ok(_) => taken += 1,
                Err(cause) if member == self.me || is_owner(member) => failure = Some(cause),
                // That member has a head which would undo it.
                Err(cause) if is_write && cause.kind() == ErrorKind::NotFound => {
                    failure = Some(cause)
                }
                Err(cause) => missed = Some(cause),
            }
        }
        // One that is back since the poll may have caught up too soon to find this.
        for member in active(&poll.view).into_iter().filter(|&m| poll.voters().all(|v| v != m)) {
            if self.links[member].outage().is_none() {
                self.links[member].reconnect();
            }
        }
        let changed = || Error::new(ErrorKind::Unavailable, "the members have just changed");
        let lacks_quorum = missed.filter(|_| taken < write_quorum(poll.members()));
        (failure.or(lacks_quorum).or((poll.view != self.view()).then(changed)))
            .map_or(Ok(()), |cause| Err(self.unsure(cause)))
    }

    fn unsure(&self, cause: Error) -> Error {
        self.nudge_all();
        let message = format!("the change may or may not have been made: {cause}");
        Error::new(ErrorKind::Unavailable, message)
    }

    /// Deletes the names from every member. Returns how many existed.
    pub fn delete(&self, names: &[&str]) -> Result<usize> {
        let (computed, mut names): (Vec<_>, Vec<_>) =
            names.iter().partition(|name| name.starts_with(COMPUTED_PREFIX));
        names.retain(|name: &&str| check_name(name).is_ok());
        names.sort_unstable();
        names.dedup();
        let named = if names.is_empty() { 0 } else { self.delete_named(&names)? };
        Ok(named + if computed.is_empty() { 0 } else { self.store.delete(&computed)? })
    }

    fn delete_named(&self, names: &[&str]) -> Result<usize> {
        let poll = self.poll(names);
        let is_only_here = |at: usize| {
            let is_own = |(member, head): (usize, &Head)| member == self.me && head.moves.is_none();
            poll.heads(at).all(is_own) && (poll.absent.is_empty() || poll.own(at).is_some())
        };
        if (0..names.len()).all(is_only_here)
            && let Some(count) = self.store.delete_unshared(names)?
        {
            return Ok(count);
        }
        self.check_writable(&poll, names)?;
        let exists = |&at: &usize| match poll.verdict(at) {
            Verdict::Nothing => false,
            Verdict::Shared(head) => head.subject != Subject::Deleted,
            Verdict::Private(..) | Verdict::Doubtful => true,
        };
        let count = (0..names.len()).filter(exists).count();
        let head = deletion(&poll, self.next_stamp(), millis(now()));
        let heads = names.iter().map(|&name| (name.to_owned(), head.clone())).collect();
        self.install(&poll, heads, Holders::default(), Here::Alongside).map(|()| count)
    }
}

pub fn deletion(poll: &Poll, Stamp { version, moves }: Stamp, created_ms: u64) -> Head {
    let kept = if poll.absent.is_empty() { DELETE_KEPT } else { MISSED_DELETE_KEPT };
    Head {
        meta: Meta {
            version,
            level: Level::NONE,
            kind: Kind::Bytes,
            size: 0,
            rows: 0,
            author: None,
        },
        moves: Some(moves),
        created_ms,
        expires_ms: Some(millis(now() + kept)),
        has_copy: false,
        subject: Subject::Deleted,
    }
}
