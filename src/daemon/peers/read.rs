//! Reads that may need another daemon's word, or its bytes.

use std::{ops::Range, time::Instant};

use uuid::Uuid;

use super::{
    Cluster,
    link::QUICK,
    members::{active, write_quorum},
    poll::{Poll, Verdict, unexpected},
};
use crate::{
    protocol::{
        BlockId, COMPUTED_PREFIX, Part,
        peers::{Answer, Ask, Head, Stamp, Subject},
    },
    store::{Held, Staged, lost, not_found},
    types::{
        Context, DatasetInfo, Error, ErrorKind, Info, Location, Result, limits::MAX_BATCH_NAMES,
    },
};

const MIN_RETRIES: usize = 16;

/// A read starts again when a name changes under it, for as long as this yields.
fn retries() -> impl Iterator<Item = usize> {
    let started = Instant::now();
    (0..).take_while(move |&made| made < MIN_RETRIES || started.elapsed() < QUICK)
}

fn unsettled() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "the names keep changing before they are read. Try again, with fewer at once.",
    )
}

impl Cluster {
    /// Whether this daemon can answer for all of the names alone.
    fn are_private(&self, names: &[&str]) -> bool {
        let is_in_step = self.standing.lock().is_in_step;
        let sharing = self.store.sharing(names.iter().copied());
        let is_private = |(name, sharing): (&&str, Option<bool>)| {
            name.starts_with(COMPUTED_PREFIX) || (is_in_step && sharing == Some(false))
        };
        names.iter().zip(sharing).all(is_private)
    }

    /// What the names hold in the cluster, at one moment.
    pub fn snapshot(&self, names: &[&str]) -> Vec<Result<Held>> {
        if self.are_private(names) {
            return self.store.snapshot(names);
        }
        let mut retries = retries();
        loop {
            let poll = match self.poll_to_read(names) {
                Ok(poll) => poll,
                Err(cause) => return names.iter().map(|_| Err(cause.clone())).collect(),
            };
            self.pass_on(&poll, names);
            let held: Vec<_> = (0..names.len()).map(|at| self.hold(&poll, at, names[at])).collect();
            if held.iter().all(|held| !matches!(held, Ok(None))) || retries.next().is_none() {
                return held.into_iter().map(|held| held?.ok_or_else(unsettled)).collect();
            }
        }
    }

    /// The members answer at different moments, so one may show a new head before its holders do,
    /// or the end of a version before the value with one copy that follows it. A name has no copy
    /// only if it has none twice running.
    fn poll_to_read(&self, names: &[impl AsRef<str>]) -> Result<Poll> {
        let mut bare_before = vec![None; names.len()];
        for _ in retries() {
            let poll = self.poll(names);
            let bare = |at| match poll.verdict(at) {
                Verdict::Shared(head)
                    if head.moves == Some(Stamp::LAST_MOVE)
                        || (head.subject == Subject::Value
                            && poll.holders(at, head).is_empty()) =>
                {
                    head.stamp()
                }
                _ => None,
            };
            let bare: Vec<_> = (0..names.len()).map(bare).collect();
            if bare.iter().zip(&bare_before).all(|(now, before)| now.is_none() || now == before) {
                return Ok(poll);
            }
            bare_before = bare;
        }
        Err(unsettled())
    }

    /// Makes sure that no later read gives anything older, though the write was cut short.
    fn pass_on(&self, poll: &Poll, names: &[&str]) {
        let (mut heads, mut members) = (Vec::new(), Vec::new());
        for (at, &name) in names.iter().enumerate() {
            let Verdict::Shared(head) = poll.verdict(at) else { continue };
            let behind = poll.behind(at, head);
            if poll.ballots.len() - behind.len() < write_quorum(poll.members()) {
                heads.push((name.to_owned(), head.clone()));
                members.extend(behind);
            }
        }
        members.sort_unstable();
        members.dedup();
        self.ask_all(&poll.view, &members, &Ask::Install { heads, is_new: false });
    }

    /// The head that a read must give, and the members that have its bytes.
    fn current<'a>(&self, poll: &'a Poll, at: usize, name: &str) -> Result<(&'a Head, Vec<usize>)> {
        let unknown =
            || poll.refusal(ErrorKind::Unavailable, format!("cannot tell what {name:?} holds now"));
        match poll.verdict(at) {
            Verdict::Private(member, head) if member == self.me || poll.is_complete() => {
                Ok((head, Vec::from_iter(head.has_copy.then_some(member))))
            }
            Verdict::Doubtful => Err(unknown()),
            _ if !poll.is_complete() => Err(unknown()),
            Verdict::Shared(head) if head.subject != Subject::Deleted => {
                Ok((head, poll.holders(at, head)))
            }
            _ => Err(not_found(name)),
        }
    }

    /// Gives none if the name has moved on since the poll.
    fn hold(&self, poll: &Poll, at: usize, name: &str) -> Result<Option<Held>> {
        let (head, holders) = self.current(poll, at, name)?;
        if let Subject::Dataset(lent) = &head.subject {
            self.store.admit_guest(lent, &self.origin)?;
            return Ok(Some(Held::of_dataset(head.meta, lent.id)));
        }
        if holders.is_empty() {
            return Err(match poll.absent.is_empty() || head.moves.is_none() {
                true => lost(name, head.meta.level),
                false => poll.refusal(
                    ErrorKind::Unavailable,
                    format!("no copy of {name:?} is within reach"),
                ),
            });
        }
        if holders.contains(&self.me) {
            match self.store.hold_sound_copy(name, head, &self.origin) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                held => return held.map(Some),
            }
        }
        let fetched =
            self.fetch(name, head, &holders, true).context(|| format!("cannot read {name:?}"))?;
        Ok(fetched.map(|staged| staged.into_held(head)))
    }

    /// Gets the bytes from the first of the holders that still has them, if any does.
    pub(super) fn fetch(
        &self,
        name: &str,
        head: &Head,
        holders: &[usize],
        visit: bool,
    ) -> Result<Option<Staged>> {
        let ask = Ask::Fetch { name: name.into(), head: head.clone() };
        for member in self.ranked(name, holders.iter().copied().filter(|&member| member != self.me))
        {
            let fetch = || {
                let mut call = self.call(member)?;
                let Answer::Body(body) = call.ask(&self.view(), &ask)? else {
                    return Err(unexpected());
                };
                let staged = self
                    .import(name, head, body, visit, &mut call.wire)
                    .map_err(|cause| call.fail(cause))?;
                call.finish();
                Ok(staged)
            };
            match fetch() {
                Ok(Err(error)) if error.kind() != ErrorKind::Corrupt => return Err(error),
                Ok(Ok(staged)) => return Ok(Some(staged)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// A partition that this daemon lacks, from a peer that has it.
    pub fn partition(&self, name: &str) -> Result<Option<Held>> {
        let block = BlockId::parse(name).filter(|block| block.part == Part::Partition);
        let Some(redone) = block.and_then(|block| self.store.abroad(block.dataset)) else {
            return Ok(None);
        };
        let poll = self.poll(&[name]);
        let is_current =
            |head: &&Head| head.has_copy && head.lent().is_some_and(|of| of.redone == redone);
        let Some(head) = poll.heads(0).map(|(_, head)| head).find(is_current) else {
            return Ok(None);
        };
        let holders = poll.holders(0, head);
        if holders.len() < head.meta.level.replication().into()
            && self.take_copy(name, head, &holders).is_ok()
            && let Ok(held) = self.store.hold_sound_copy(name, head, &self.origin)
        {
            return Ok(Some(held));
        }
        Ok(self.fetch(name, head, &holders, true)?.map(|staged| staged.into_held(head)))
    }

    /// Learns of a dataset from the peer that has its lineage, if one does.
    pub(super) fn admit_from_origin(&self, id: Uuid) -> Result<()> {
        let view = self.view();
        for answer in self.ask_all(&view, &active(&view), &Ask::Datasets(vec![id])) {
            if let Ok(Answer::Datasets { needed, .. }) = answer
                && let [Some(lent)] = &needed[..]
            {
                return self.store.admit_guest(lent, &self.origin);
            }
        }
        Ok(())
    }

    /// There are none if only this daemon can have the dataset's partitions.
    pub fn locate(&self, id: Uuid, numbers: Range<u32>) -> Option<Vec<Option<Location>>> {
        let mut places = Vec::new();
        self.for_each_partition(id, numbers, self.store.abroad(id)?, |head, holders| {
            let daemons = self.addresses(holders.iter().copied());
            let head = head.filter(|_| !holders.is_empty());
            places.push(head.map(|head| Location { daemons, size: head.meta.size }));
        });
        Some(places)
    }

    pub fn info(&self, name: &str) -> Result<Info> {
        if self.are_private(&[name]) {
            let info = self.store.info(name)?;
            if info.partitions.is_none() || info.level.replication() == 1 {
                return Ok(Info {
                    copies: self.addresses((!info.lost).then_some(self.me)),
                    ..info
                });
            }
        }
        self.describe(&self.poll_to_read(&[name])?, 0, name)
    }

    fn describe(&self, poll: &Poll, at: usize, name: &str) -> Result<Info> {
        let (head, holders) = self.current(poll, at, name)?;
        let own = self.store.info(name).ok().filter(|own| own.version == head.meta.version);
        let stored = own.as_ref().map(|own| own.stored).unwrap_or_default();
        let info = Info::of(name.into(), &head.meta, head.created_ms, head.expires_ms);
        let Subject::Dataset(lent) = &head.subject else {
            return Ok(Info {
                stored,
                lost: holders.is_empty(),
                copies: self.addresses(holders),
                ..info
            });
        };
        let mut info =
            Info { stored, level: lent.level, partitions: Some(lent.partitions), ..info };
        let (mut rows, mut size, mut is_whole, mut members) =
            (0_u64, 0_u64, true, vec![false; self.links.len()]);
        self.for_each_partition(lent.id, 0..lent.partitions, lent.redone, |head, holders| {
            if let Some(Head { meta, .. }) = head {
                (rows, size) = (rows.saturating_add(meta.rows), size.saturating_add(meta.size));
            }
            is_whole &= head.is_some();
            holders.iter().for_each(|&member| members[member] = true);
        });
        info.copies = self.addresses((0..members.len()).filter(|&member| members[member]));
        Ok(match (own.filter(|own| !own.lost), &lent.checkpoint) {
            (Some(Info { rows, size, .. }), _) => Info { rows, size, ..info },
            (None, Some(saved)) => Info { rows: Some(saved.rows), size: saved.size, ..info },
            (None, None) => Info { rows: Some(rows), size, lost: !is_whole, ..info },
        })
    }

    fn for_each_partition(
        &self,
        dataset: Uuid,
        numbers: Range<u32>,
        redone: u64,
        mut visit: impl FnMut(Option<&Head>, &[usize]),
    ) {
        let name = |number| BlockId { dataset, part: Part::Partition, number }.name();
        let page = MAX_BATCH_NAMES as u32 / 100;
        for first in numbers.clone().step_by(page as usize) {
            let names: Vec<_> = (first..numbers.end.min(first + page)).map(name).collect();
            let poll = self.poll(&names);
            for at in 0..names.len() {
                let is_current = |head: &&Head| head.lent().is_some_and(|of| of.redone == redone);
                let head = poll.heads(at).map(|(_, head)| head).find(is_current);
                visit(head, &head.map(|head| poll.holders(at, head)).unwrap_or_default());
            }
        }
    }

    /// Says how many of each replicated dataset's partitions have too few copies.
    pub fn count_copies(&self, datasets: &mut [DatasetInfo]) {
        for info in datasets.iter_mut().filter(|info| info.level.replication() > 1) {
            let (wanted, mut short) = (usize::from(info.level.replication()), 0);
            self.for_each_partition(
                info.id,
                0..info.partitions.count,
                info.redone,
                |_, holders| {
                    short += u32::from((1..wanted).contains(&holders.len()));
                },
            );
            info.under_replicated = short;
        }
    }

    /// A page of this daemon's names, with the shared ones as the cluster has them now.
    pub fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<Info>> {
        let mut after = after.map(str::to_owned);
        loop {
            let page = self.store.list(prefix, after.as_deref())?;
            let Some(last) = page.last() else { return Ok(page) };
            after = Some(last.name.clone());
            let names = || page.iter().map(|info| &*info.name);
            let sharing = self.store.sharing(names());
            let shared: Vec<_> = names()
                .zip(&sharing)
                .filter(|(_, s)| **s == Some(true))
                .map(|(n, _)| n.to_owned())
                .collect();
            if shared.is_empty() {
                return Ok(page);
            }
            let (poll, mut places) = (self.poll_to_read(&shared)?, 0..);
            let current = page.into_iter().zip(sharing).filter_map(|(own, sharing)| {
                let Some(at) = (sharing == Some(true)).then(|| places.next()).flatten() else {
                    return Some(own);
                };
                match self.describe(&poll, at, &own.name) {
                    Err(error) if error.kind() == ErrorKind::NotFound => None,
                    described => Some(described.unwrap_or(own)),
                }
            });
            let current: Vec<_> = current.collect();
            if !current.is_empty() {
                return Ok(current);
            }
        }
    }
}
