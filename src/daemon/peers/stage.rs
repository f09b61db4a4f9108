//! Sends a write's bytes to the peers that are to hold them.

use std::io::{self, Write};

use super::{Cluster, link::Call, poll::Poll};
use crate::{
    protocol::peers::{self, Answer, Ask, Head, View},
    store::{Copy, Staged},
    types::{Error, ErrorKind, Result, limits::BATCH_FRAME_BYTES},
};

/// How many small copies go out before their answers are read. Those must fit in a socket's buffer.
const MAX_UNANSWERED: usize = 64;

/// What a write has for its holders.
pub struct Load<'a> {
    pub heads: &'a [(String, Head)],
    pub copies: &'a [Copy],
    /// Whether the request to install the heads goes with the last of the bytes.
    pub installs: bool,
}

/// The peers that have a write's bytes.
#[derive(Default)]
pub struct Holders<'a> {
    pub calls: Vec<Call<'a>>,
    /// There are too few, but one that was told to install has not answered, and may yet do so.
    pub unanswered: Option<Error>,
    /// Why the last other refused.
    refusal: Option<Error>,
}

impl Cluster {
    /// Sends the values to as many peers as their level takes, or fails.
    pub(super) fn stage_every_copy(
        &self,
        poll: &Poll,
        heads: &[(String, Head)],
        staged: &[Staged],
        installs: bool,
    ) -> Result<Holders<'_>> {
        let (level, copies) = (staged[0].level(), Vec::from_iter(staged.iter().map(Staged::copy)));
        let wanted = usize::from(level.replication()) - 1;
        let holders = self.stage(poll, &Load { heads, copies: &copies, installs }, wanted);
        if holders.calls.len() == wanted || holders.unanswered.is_some() {
            return Ok(holders);
        }
        let what = format!("cannot store {:?} at {level}", heads[0].0);
        Err(match holders.refusal {
            Some(cause) if cause.kind() == ErrorKind::StoreFull => cause,
            Some(cause) => Error::new(ErrorKind::NotEnoughReplicas, format!("{what}: {cause}")),
            None => poll.refusal(ErrorKind::NotEnoughReplicas, what),
        })
    }

    /// Sends the load to `wanted` peers, or to as many as will take it.
    ///
    /// Each gets all of the copies, since it will install all of their heads at once.
    pub(super) fn stage(&self, poll: &Poll, load: &Load, wanted: usize) -> Holders<'_> {
        let peers =
            self.ranked(&load.heads[0].0, poll.voters().filter(|&member| member != self.me));
        let Holders { mut calls, mut unanswered, mut refusal } = Holders::default();
        for (tried, &member) in peers.iter().enumerate() {
            if calls.len() == wanted || calls.len() + peers.len() - tried < wanted {
                break;
            }
            match self.call(member).map(|mut call| (load.send(&mut call, &poll.view), call)) {
                Ok((Ok(None), call)) => calls.push(call),
                Ok((Ok(Some(cause)), call)) => {
                    let message = format!("on {}, {cause}", call.link().address);
                    refusal = Some(Error::new(cause.kind(), message));
                }
                Ok((Err(cause), call)) if call.has_asked => unanswered = Some(call.fail(cause)),
                Ok((Err(cause), call)) => refusal = Some(call.fail(cause)),
                Err(cause) => refusal = Some(cause),
            }
        }
        Holders { unanswered: unanswered.filter(|_| calls.len() < wanted), calls, refusal }
    }
}

impl Load<'_> {
    /// Gives the peer's refusal, if there is one. Small copies share a write and a round trip.
    fn send(&self, call: &mut Call, view: &View) -> io::Result<Option<Error>> {
        let (mut gathered, mut unanswered) = (Vec::new(), 0);
        for (at, ((name, head), copy)) in self.heads.iter().zip(self.copies).enumerate() {
            let ask = Ask::Stage { name: name.clone(), head: head.clone(), body: copy.body() };
            call.prepare(&ask)?;
            peers::send(&mut gathered, &(view, ask))?;
            let is_large = copy.body().len > BATCH_FRAME_BYTES as u64;
            if is_large {
                call.wire.write_all(&gathered)?;
                gathered.clear();
            }
            copy.export(if is_large { &mut call.wire } else { &mut gathered })?;
            unanswered += 1;
            let is_last = at + 1 == self.copies.len();
            if is_last && self.installs {
                let heads = self.heads.to_vec();
                peers::send(&mut gathered, &(view, Ask::Install { heads, is_new: true }))?;
                call.has_asked = true;
            }
            let is_full = unanswered == MAX_UNANSWERED || gathered.len() >= BATCH_FRAME_BYTES;
            if is_last || is_large || is_full {
                call.wire.write_all(&gathered).and_then(|()| call.wire.flush())?;
                gathered.clear();
                for _ in 0..std::mem::take(&mut unanswered) {
                    if let Answer::Failed(cause) = call.receive()? {
                        return Ok(Some(cause));
                    }
                }
            }
        }
        Ok(None)
    }
}
