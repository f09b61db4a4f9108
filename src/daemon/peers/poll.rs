//! What the members say of some names, and what follows from that. Only asking does I/O.

use super::{
    Cluster,
    members::{active, read_quorum, write_quorum},
};
use crate::{
    protocol::peers::{self, Answer, Ask, Ballot, Head, Subject, View},
    types::{Error, ErrorKind, Result},
};

pub struct Poll {
    pub view: View,
    me: usize,
    /// Of the members that answered, this daemon included.
    pub ballots: Vec<(usize, Ballot)>,
    /// Why each of the others did not.
    pub absent: Vec<Error>,
    /// Whether all of those are certainly not running.
    absent_are_stopped: bool,
}

/// What a name is.
pub enum Verdict<'a> {
    Nothing,
    /// The cluster shares it. It may be the head of a delete.
    Shared(&'a Head),
    /// It has one copy, and belongs to this member.
    Private(usize, &'a Head),
    /// Some have a head that others may have dropped.
    Doubtful,
}

impl Cluster {
    pub(super) fn poll(&self, names: &[impl AsRef<str>]) -> Poll {
        let ask = Ask::Heads(names.iter().map(|name| name.as_ref().to_owned()).collect());
        loop {
            let view = self.view();
            let members = active(&view);
            let (mut ballots, mut absent, mut absent_are_stopped) = (Vec::new(), Vec::new(), true);
            for (&member, answer) in members.iter().zip(self.ask_all(&view, &members, &ask)) {
                match answer.and_then(|answer| self.ballot(answer, names.len())) {
                    Ok(ballot) => ballots.push((member, ballot)),
                    Err(cause) => {
                        absent.push(cause);
                        absent_are_stopped &=
                            self.links[member].outage().is_some_and(|o| o.is_refused);
                    }
                }
            }
            if view == self.view() {
                return Poll { view, me: self.me, ballots, absent, absent_are_stopped };
            }
        }
    }

    fn ballot(&self, answer: Answer, names: usize) -> Result<Ballot> {
        match answer {
            Answer::Heads(ballot) if ballot.heads.len() == names => {
                self.observe(ballot.horizon, ballot.heads.iter().flatten()).map(|()| ballot)
            }
            _ => Err(unexpected()),
        }
    }
}

pub fn unexpected() -> Error {
    peers::malformed("it does not answer the request").into()
}

impl Poll {
    pub fn members(&self) -> usize {
        self.ballots.len() + self.absent.len()
    }

    pub fn voters(&self) -> impl Iterator<Item = usize> {
        self.ballots.iter().map(|&(member, _)| member)
    }

    /// Whether the answers must include every write that has been acknowledged.
    pub fn is_complete(&self) -> bool {
        let trusted = self.ballots.iter().filter(|(_, ballot)| ballot.is_trusted).count();
        // Alone, it could be an old copy of a directory, or have been forgotten behind a partition.
        let has_witness = match &self.ballots[..] {
            [(_, own)] => own.is_in_step && self.absent_are_stopped,
            _ => true,
        };
        self.absent.is_empty() || (trusted >= read_quorum(self.members()) && has_witness)
    }

    /// An error that says which members did not answer.
    pub fn refusal(&self, kind: ErrorKind, what: impl std::fmt::Display) -> Error {
        let absent: Vec<_> = self.absent.iter().map(Error::to_string).collect();
        let remedy = "Start it again, or give it up with `blockctl peers --forget ADDRESS`.";
        match absent.is_empty() {
            true => Error::new(
                kind,
                format!("{what}: the cluster is down to {} of its daemons", self.members()),
            ),
            false => Error::new(
                kind,
                format!("{what}, since a peer is down ({}). {remedy}", absent.join("; ")),
            ),
        }
    }

    /// Each voter that has a head for the name at this place.
    pub fn heads(&self, at: usize) -> impl Iterator<Item = (usize, &Head)> + Clone {
        self.ballots
            .iter()
            .filter_map(move |(member, ballot)| Some((*member, ballot.heads[at].as_ref()?)))
    }

    pub fn own(&self, at: usize) -> Option<&Head> {
        self.heads(at).find(|&(member, _)| member == self.me).map(|(_, head)| head)
    }

    /// This daemon's, which is 0 if even it has not answered.
    pub fn horizon(&self) -> u64 {
        let own = self.ballots.iter().find(|&&(member, _)| member == self.me);
        own.map_or(0, |(_, ballot)| ballot.horizon)
    }

    /// Those that have the bytes of a head.
    pub fn holders(&self, at: usize, head: &Head) -> Vec<usize> {
        let has_it = |(_, other): &(usize, &Head)| other.has_copy && other.is_same(head);
        self.heads(at).filter(has_it).map(|(member, _)| member).collect()
    }

    /// Those that would give an older answer than a shared head.
    pub fn behind(&self, at: usize, head: &Head) -> Vec<usize> {
        let is_behind = |ballot: &Ballot| match &ballot.heads[at] {
            Some(other) if other.moves.is_some() => other.stamp() < head.stamp(),
            Some(private) => private.created_ms < head.created_ms,
            None => head.subject != Subject::Deleted || ballot.horizon < head.meta.version,
        };
        self.ballots
            .iter()
            .filter(|(_, ballot)| is_behind(ballot))
            .map(|&(member, _)| member)
            .collect()
    }

    pub fn verdict(&self, at: usize) -> Verdict<'_> {
        let latest = self.heads(at).map(|(_, head)| head).filter(|head| head.moves.is_some());
        let latest = latest.max_by_key(|head| (head.stamp(), head.subject == Subject::Deleted));
        let shared = match latest.map(|head| (head, self.stands(at, head))) {
            Some((_, None)) => return Verdict::Doubtful,
            Some((head, Some(true))) => Some(head),
            _ => None,
        };
        let is_later =
            |head: &Head| shared.is_none_or(|shared| head.created_ms >= shared.created_ms);
        let private = self.heads(at).filter(|(_, head)| head.moves.is_none() && is_later(head));
        match private.max_by_key(|&(member, head)| (member == self.me, head.created_ms)) {
            Some((member, head)) => Verdict::Private(member, head),
            None => shared.map_or(Verdict::Nothing, Verdict::Shared),
        }
    }

    /// Whether a shared head is left from before a delete.
    pub fn is_refuted(&self, at: usize, head: &Head) -> bool {
        head.moves.is_some() && self.stands(at, head) == Some(false)
    }

    /// Whether a head is current, rather than left from before a delete that the others have since
    /// dropped. A write reaches a majority, so a read quorum that lacks it has dropped it.
    fn stands(&self, at: usize, head: &Head) -> Option<bool> {
        let ballots = || self.ballots.iter().map(|(_, ballot)| ballot);
        let stamp_in = |ballot: &Ballot| ballot.heads[at].as_ref().and_then(Head::stamp);
        let have = || ballots().filter(|ballot| stamp_in(ballot) == head.stamp());
        let denies =
            |b: &&Ballot| b.is_trusted && stamp_in(b).is_none() && b.horizon >= head.meta.version;
        let deny = || ballots().filter(denies);
        if head.subject == Subject::Deleted
            || deny().count() == 0
            || have().count() >= write_quorum(self.members())
        {
            Some(true)
        } else if deny().count() >= read_quorum(self.members()) {
            Some(false)
        } else if self.absent.is_empty() {
            // A wiped member has taken the deciding word with it. One that kept running is believed.
            Some(have().any(|ballot| ballot.is_in_step) || !deny().any(|ballot| ballot.is_in_step))
        } else {
            None
        }
    }
}
