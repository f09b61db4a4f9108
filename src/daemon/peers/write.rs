//! Writes that reach other daemons.
//!
//! The bytes are staged everywhere before any head is installed, so a write that is refused has
//! changed nothing. Those that hold bytes install first, so a head is never without them.

use std::{
    sync::atomic::Ordering,
    thread,
    time::{Duration, Instant, SystemTime},
};

use super::{
    Cluster,
    link::Call,
    members::write_quorum,
    poll::{Poll, Verdict},
};
use crate::{
    protocol::{
        BlockId, COMPUTED_PREFIX, DatasetRequest, Mode,
        peers::{Answer, Ask, Head, Stamp, Subject, View},
    },
    store::{Copy, Staged},
    types::{DatasetInfo, Error, ErrorKind, Kind, Level, Meta, Result, units::millis},
};

/// How long the head of a delete is kept: for writes in flight, and for a member that missed it.
const DELETE_KEPT: Duration = Duration::from_secs(30);
const MISSED_DELETE_KEPT: Duration = Duration::from_secs(3600);

/// How long a write waits for members that have just met to trust each other. Until they do, the
/// loss of one would leave the others unable to answer.
const TRUST_PATIENCE: Duration = Duration::from_secs(1);
const TRUST_INTERVAL: Duration = Duration::from_millis(5);

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Cluster {
    pub(super) fn observe(&self, version: u64) {
        self.clock.fetch_max(version, Ordering::Relaxed);
    }

    /// Later than every version that this daemon has seen. Its low byte says who made it.
    fn next_stamp(&self) -> Stamp {
        let next =
            |latest: u64| ((now().as_micros() as u64) << 8).max((latest | 255).saturating_add(1));
        let latest = self.clock.update(Ordering::Relaxed, Ordering::Relaxed, next);
        Stamp { version: next(latest) | self.me as u64, moves: 0 }
    }

    /// Asks about names that are to be written.
    fn poll_to_write(&self, names: &[&str]) -> Poll {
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
    fn check_writable(&self, poll: &Poll, names: &[&str]) -> Result<()> {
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
    pub fn publish(&self, staged: Vec<Staged>) -> Result<usize> {
        let is_named = |one: &Staged| {
            !one.name().starts_with(COMPUTED_PREFIX) && !matches!(one.mode(), Mode::Promote { .. })
        };
        if !staged.iter().all(is_named) {
            return self.publish_computed(staged);
        }
        let owned: Vec<_> = staged.iter().map(|one| one.name().to_owned()).collect();
        let names: Vec<_> = owned.iter().map(String::as_str).collect();
        if staged.iter().any(|one| one.level().replication() > 1) {
            return self.replicate(&names, staged);
        }
        self.replace_shared(&names, || self.store.publish(staged))
    }

    fn replicate(&self, names: &[&str], staged: Vec<Staged>) -> Result<usize> {
        let poll = self.poll_to_write(names);
        self.check_writable(&poll, names)?;
        let mut heads = Vec::new();
        for (at, one) in staged.iter().enumerate() {
            let mut head = self.store.head_of_staged(one);
            if let Mode::Move { version } = one.mode() {
                let (Verdict::Shared(old) | Verdict::Private(_, old)) = poll.verdict(at) else {
                    return Ok(0);
                };
                if old.meta.version != version || old.subject != Subject::Value {
                    return Ok(0);
                }
                let meta = Meta { level: one.level(), ..old.meta };
                head = Head {
                    meta,
                    moves: old.moves.map(|moves| moves.saturating_add(1)),
                    ..old.clone()
                };
            }
            heads.push((names[at].to_owned(), head));
        }
        // One put has one level.
        let (level, copies) = (staged[0].level(), Vec::from_iter(staged.iter().map(Staged::copy)));
        let wanted = usize::from(level.replication()) - 1;
        let (calls, refusal) = self.stage(&poll, &heads, &copies, wanted);
        if calls.len() < wanted {
            let what = format!("cannot store {:?} at {level}", names[0]);
            return Err(match refusal {
                Some(cause) if cause.kind() == ErrorKind::StoreFull => cause,
                Some(cause) => Error::new(ErrorKind::NotEnoughReplicas, format!("{what}: {cause}")),
                None => poll.refusal(ErrorKind::NotEnoughReplicas, what),
            });
        }
        let stamp = self.next_stamp();
        for (_, head) in heads.iter_mut().filter(|(_, head)| head.moves.is_none()) {
            (head.meta.version, head.moves) = (stamp.version, Some(stamp.moves));
        }
        let count = heads.len();
        self.install(&poll, heads, calls, Some(staged)).map(|()| count)
    }

    /// Sends the copies to `wanted` peers. Returns those that took them, and why the last other
    /// refused.
    ///
    /// Each gets all of them, since it will install all of their heads at once.
    fn stage(
        &self,
        poll: &Poll,
        heads: &[(String, Head)],
        copies: &[Copy],
        wanted: usize,
    ) -> (Vec<Call<'_>>, Option<Error>) {
        let peers = self.ranked(&heads[0].0, poll.voters().filter(|&member| member != self.me));
        let (mut calls, mut refusal) = (Vec::new(), None);
        for (tried, &member) in peers.iter().enumerate() {
            if calls.len() == wanted || calls.len() + peers.len() - tried < wanted {
                break;
            }
            let staged = self.call(member).and_then(|mut call| {
                for ((name, head), copy) in heads.iter().zip(copies) {
                    let ask =
                        Ask::Stage { name: name.clone(), head: head.clone(), body: copy.body() };
                    send_copy(&mut call, &poll.view, &ask, copy)?;
                }
                Ok(call)
            });
            match staged {
                Ok(call) => calls.push(call),
                Err(cause) => refusal = Some(cause),
            }
        }
        (calls, refusal)
    }

    /// Installs heads on the peers that have staged bytes, then here unless there is no `staged`,
    /// and then on the other members.
    fn install(
        &self,
        poll: &Poll,
        heads: Vec<(String, Head)>,
        calls: Vec<Call>,
        staged: Option<Vec<Staged>>,
    ) -> Result<()> {
        let others: Vec<_> = poll
            .voters()
            .filter(|m| *m != self.me && calls.iter().all(|call| call.member != *m))
            .collect();
        let (ask, mut taken, mut failure) =
            (Ask::Install { heads, is_new: true }, calls.len() + 1, None);
        let has_holders = !calls.is_empty();
        // One that fails may have installed the head, so the rest go on, to give it its bytes.
        for mut call in calls {
            match call.ask(&poll.view, &ask) {
                Ok(_) => call.finish(),
                Err(cause) => failure = Some(cause),
            }
        }
        let unsure = |cause: Error| {
            self.nudge_all();
            let message = format!("the change may or may not have been made: {cause}");
            Error::new(ErrorKind::Unavailable, message)
        };
        if let Some(mut staged) = staged {
            match self.answer(ask.clone(), &mut staged) {
                Err(cause) if has_holders => return Err(unsure(cause)),
                installed => installed?,
            };
        }
        let mut missed = None;
        for answer in self.ask_all(&poll.view, &others, &ask) {
            taken += usize::from(answer.is_ok());
            missed = answer.err().or(missed);
        }
        let changed = || Error::new(ErrorKind::Unavailable, "the members have just changed");
        let lacks_quorum = missed.filter(|_| taken < write_quorum(poll.members()));
        (failure.or(lacks_quorum).or((poll.view != self.view()).then(changed)))
            .map_or(Ok(()), |cause| Err(unsure(cause)))
    }

    /// Stores a partition here, and then on as many peers as will take it.
    fn publish_computed(&self, staged: Vec<Staged>) -> Result<usize> {
        let is_replicated = |one: &&Staged| {
            matches!(one.mode(), Mode::Computed(_) | Mode::Move { .. })
                && one.level().replication() > 1
                && BlockId::parse(one.name()).is_some()
        };
        let copies: Vec<_> = staged
            .iter()
            .filter(is_replicated)
            .map(|one| (one.name().to_owned(), one.copy()))
            .collect();
        let count = self.store.publish(staged)?;
        for (name, copy) in copies.into_iter().filter(|_| count > 0) {
            let poll = self.poll(&[&name]);
            let Some(head) = poll.own(0) else { continue };
            let wanted = usize::from(head.meta.level.replication()).min(poll.ballots.len()) - 1;
            let heads = vec![(name, head.clone())];
            let (calls, _) = self.stage(&poll, &heads, &[copy], wanted);
            let ask = Ask::Install { heads, is_new: true };
            for mut call in calls {
                if call.ask(&poll.view, &ask).is_ok() {
                    call.finish();
                }
            }
        }
        Ok(count)
    }

    /// Makes a change here that gives the names values with one copy, and deletes what the
    /// cluster shared under them.
    fn replace_shared<T>(&self, names: &[&str], change: impl FnOnce() -> Result<T>) -> Result<T> {
        let sharing = self.store.sharing(names.iter().copied());
        let shared = names.iter().zip(sharing).filter(|(_, sharing)| *sharing == Some(true));
        let shared: Vec<_> = shared.map(|(&name, _)| name).collect();
        if shared.is_empty() {
            return change();
        }
        let poll = self.poll_to_write(&shared);
        self.check_writable(&poll, &shared)?;
        let mut heads = self.deletes(&poll, &shared);
        let outcome = change()?;
        // A change of level is ignored if its version has been replaced, and else keeps its date.
        let (own, _) = self.store.heads(&shared, &self.origin);
        let mut own = own.into_iter().map(|own| own.filter(|own| own.moves.is_none()));
        heads.retain_mut(|(_, head)| {
            own.next().flatten().map(|own| head.created_ms = own.created_ms).is_some()
        });
        self.install(&poll, heads, Vec::new(), None).map(|()| outcome)
    }

    fn deletes(&self, poll: &Poll, names: &[&str]) -> Vec<(String, Head)> {
        let Stamp { version, moves } = self.next_stamp();
        let kept = if poll.absent.is_empty() { DELETE_KEPT } else { MISSED_DELETE_KEPT };
        let head = Head {
            meta: Meta {
                version,
                level: Level::NONE,
                kind: Kind::Bytes,
                size: 0,
                rows: 0,
                author: None,
            },
            moves: Some(moves),
            created_ms: millis(now()),
            expires_ms: Some(millis(now() + kept)),
            has_copy: false,
            subject: Subject::Deleted,
        };
        names.iter().map(|&name| (name.to_owned(), head.clone())).collect()
    }

    /// Deletes the names from every member. Returns how many existed.
    pub fn delete(&self, names: &[&str]) -> Result<usize> {
        let mut names = names.to_vec();
        names.sort_unstable();
        names.dedup();
        if names.iter().all(|name| name.starts_with(COMPUTED_PREFIX)) {
            return self.store.delete(&names);
        }
        names.retain(|name| crate::protocol::check_user_name(name).is_ok());
        let poll = self.poll(&names);
        let is_only_here = |at: usize| {
            let is_own = |(member, head): (usize, &Head)| member == self.me && head.moves.is_none();
            poll.heads(at).all(is_own) && (poll.absent.is_empty() || poll.own(at).is_some())
        };
        if (0..names.len()).all(is_only_here) {
            return self.store.delete(&names);
        }
        self.check_writable(&poll, &names)?;
        let exists = |&at: &usize| match poll.verdict(at) {
            Verdict::Nothing => false,
            Verdict::Shared(head) => head.subject != Subject::Deleted,
            Verdict::Private(..) | Verdict::Doubtful => true,
        };
        let count = (0..names.len()).filter(exists).count();
        self.install(&poll, self.deletes(&poll, &names), Vec::new(), Some(Vec::new()))?;
        Ok(count)
    }

    /// Whether a change of level can be made with this daemon's copies alone.
    pub fn is_local_change(&self, name: &str, level: Level) -> Result<bool> {
        match self.store.sharing([name])[0] {
            _ if name.starts_with(COMPUTED_PREFIX) => Ok(true),
            Some(is_shared) => Ok(!is_shared && level.replication() == 1),
            None if level.replication() > 1 => Ok(false),
            None => Err(Error::invalid(format!(
                "{name:?} belongs to the daemon at {}. Change its level there.",
                self.info(name)?.copies.join(", ")
            ))),
        }
    }

    /// Passes a request to the store, and shares the name of a replicated dataset.
    pub fn change_datasets(
        &self,
        request: DatasetRequest,
    ) -> Result<(Vec<DatasetInfo>, Option<String>)> {
        let describe = |id| {
            Ok::<_, Error>(
                self.store
                    .change_datasets(DatasetRequest::Report { id, compute_ns: Vec::new() })?
                    .0,
            )
        };
        match &request {
            DatasetRequest::Describe(_) => {
                let (mut infos, meta) = self.store.change_datasets(request)?;
                self.count_copies(&mut infos);
                Ok((infos, meta))
            }
            &DatasetRequest::Open { id, .. } => {
                if self.store.spread(id).is_err() {
                    self.admit_from_origin(id)?;
                }
                self.store.change_datasets(request)
            }
            &DatasetRequest::Unpersist { id, .. } => {
                let infos = describe(id)?;
                let names = infos
                    .iter()
                    .filter(|info| info.checkpoint.is_none())
                    .flat_map(|info| &info.names);
                let is_shared = |name: &&str| self.store.sharing([*name]) == [Some(true)];
                self.delete(&names.map(String::as_str).filter(is_shared).collect::<Vec<_>>())?;
                self.store.change_datasets(request)
            }
            DatasetRequest::Commit { id, name: Some(naming), .. } => {
                let (name, infos) = (naming.name.clone(), describe(*id)?);
                if !self.store.spread(*id)?.1
                    && infos.iter().all(|info| info.level.replication() == 1)
                {
                    return self.replace_shared(&[&name], || self.store.change_datasets(request));
                }
                let poll = self.poll_to_write(&[&name]);
                self.check_writable(&poll, &[&name])?;
                let outcome = self.store.change_datasets(request)?;
                let Stamp { version, moves } = self.next_stamp();
                let own = self.store.heads(&[&name], &self.origin).0.swap_remove(0);
                let shared =
                    own.filter(|own| own.moves.is_none() && own.lent().is_some()).map(|own| {
                        (
                            name,
                            Head { meta: Meta { version, ..own.meta }, moves: Some(moves), ..own },
                        )
                    });
                self.install(&poll, shared.into_iter().collect(), Vec::new(), Some(Vec::new()))?;
                Ok(outcome)
            }
            _ => self.store.change_datasets(request),
        }
    }
}

fn send_copy(call: &mut Call, view: &View, ask: &Ask, copy: &Copy) -> Result<()> {
    let mut send = || {
        call.send(view, ask)?;
        copy.export(&mut call.wire)?;
        call.receive()
    };
    match send() {
        Ok(Answer::Failed(cause)) => {
            Err(Error::new(cause.kind(), format!("on {}, {cause}", call.link().address)))
        }
        Ok(_) => Ok(()),
        Err(cause) => Err(call.fail(cause)),
    }
}
