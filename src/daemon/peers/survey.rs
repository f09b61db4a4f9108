//! The state of the cluster, for an operator.

use std::time::Instant;

use super::{Cluster, members::is_forgotten, poll::Verdict};
use crate::{
    protocol::peers::{Answer, Ask, Subject},
    types::{self, Health, Peer, Result, units::millis},
};

impl Cluster {
    /// Asks every member about every replicated name, so it is as of now.
    pub fn survey(&self) -> Result<types::Cluster> {
        let view = self.view();
        let peer = |member: usize| {
            let (link, started) = (&self.links[member], Instant::now());
            let answer =
                (!is_forgotten(view[member])).then(|| self.ask(member, &Ask::Heads(Vec::new())));
            let health = match &answer {
                Some(Ok(Answer::Heads(ballot))) if ballot.is_in_step => Health::Up,
                Some(Ok(_)) => Health::CatchingUp,
                Some(Err(_)) => Health::Down,
                None => Health::Forgotten,
            };
            let outage = link.outage().filter(|_| health == Health::Down);
            Peer {
                address: link.address.clone(),
                health,
                down_ms: outage.as_ref().map(|outage| millis(outage.since.elapsed())),
                error: outage.map(|outage| outage.cause),
                round_trip_us: matches!(answer, Some(Ok(_)))
                    .then(|| started.elapsed().as_micros() as u64),
                lag: 0,
                copies: 0,
            }
        };
        let mut survey = types::Cluster {
            peers: (0..self.links.len()).map(peer).collect(),
            ..Default::default()
        };
        self.walk(|poll, at, name| {
            if let Verdict::Shared(head) = poll.verdict(at)
                && head.subject != Subject::Deleted
            {
                poll.behind(at, head).into_iter().for_each(|member| survey.peers[member].lag += 1);
            }
            if let Some(head) = poll.replicated(at, name) {
                let holders = poll.holders(at, head);
                survey.replicated += 1;
                survey.under_replicated +=
                    u64::from(holders.len() < head.meta.level.replication().into());
                holders.into_iter().for_each(|member| survey.peers[member].copies += 1);
            }
            Ok(())
        })?;
        Ok(survey)
    }
}
