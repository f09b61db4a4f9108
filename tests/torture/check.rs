//! Checks a history against the promises and the table of what survives a restart.
//!
//! Each name is a register, and every put has a value of its own. A read is right if some write
//! explains it and nothing shows that this write had been replaced before the read began.

use std::collections::BTreeMap;

use blockd::{ErrorKind, Level};

use crate::{
    history::{Call, Fault, History, NEVER, Op, Outage, Outcome, PAIR, PATH, Time, Way},
    values::Value,
};

/// Covers the rounding of a TTL to milliseconds.
const TTL_SLACK: Time = 5000;

pub struct Violation<'a> {
    pub call: &'a Call,
    pub why: String,
}

/// The first call that breaks a promise.
pub fn check(history: &History) -> Option<Violation<'_>> {
    let mut registers = BTreeMap::<&str, Register>::new();
    for call in &history.calls {
        for (position, name) in call.op.names().iter().enumerate() {
            let register = registers.entry(name).or_insert_with(|| Register::new(history));
            register.add(call, position);
        }
    }
    let alone = history
        .calls
        .iter()
        .filter_map(|call| Some(Violation { call, why: history.judge_alone(call)? }));
    let reads = registers.iter().flat_map(|(name, register)| {
        register.reads.iter().filter_map(move |&(call, outcome)| {
            Some(Violation { call, why: format!("{name:?}: {}", register.judge(call, outcome)?) })
        })
    });
    alone.chain(reads).min_by_key(|violation| violation.call.end)
}

impl History {
    fn daemon_outages(&self) -> impl Iterator<Item = &Outage> {
        self.outages.iter().filter(|outage| outage.fault.ends_daemon())
    }

    /// The outages that overlap a stretch of time.
    fn during(&self, start: Time, end: Time) -> impl Iterator<Item = &Outage> {
        self.daemon_outages().filter(move |outage| outage.start <= end && outage.recovered >= start)
    }

    fn had(&self, fault: Fault, start: Time, end: Time) -> bool {
        self.during(start, end).any(|outage| outage.fault == fault)
    }

    /// When a call can no longer take effect. A daemon may still have the request of a dead client.
    fn settled(&self, call: &Call) -> Time {
        // What one daemon took can reach the others for as long as they are catching up.
        let over = |outage: &Outage| {
            if outage.fault == Fault::Peer { outage.recovered } else { outage.struck }
        };
        match call.outcomes.first() {
            None => {
                let next = self.daemon_outages().find(|outage| outage.struck >= call.end);
                next.map_or(NEVER, over)
            }
            Some(Outcome::Failed(ErrorKind::Unavailable, _)) => {
                self.during(call.start, call.end).map(over).fold(call.end, Time::max)
            }
            Some(_) => call.end,
        }
    }

    /// What is wrong with a call, whatever the names held.
    fn judge_alone(&self, call: &Call) -> Option<String> {
        if let [Outcome::Found(one), other] | [other, Outcome::Found(one)] = &call.outcomes[..]
            && call.op.names()[0].starts_with(PAIR)
            && (matches!(other, Outcome::Found(other) if other != one)
                || matches!(other, Outcome::Failed(ErrorKind::NotFound, _)))
        {
            return Some("a snapshot shows half of a batch".into());
        }
        call.outcomes.iter().find_map(|outcome| match outcome {
            Outcome::Wrong(why) => Some(why.clone()),
            Outcome::Failed(kind, message) if !self.allows(call, *kind) => {
                Some(format!("nothing explains the error {kind:?}: {message}"))
            }
            _ => None,
        })
    }

    fn allows(&self, call: &Call, kind: ErrorKind) -> bool {
        let overlaps = |outage: &Outage| outage.start <= call.end && outage.recovered >= call.start;
        let is_failing = self.outages.iter().any(|o| o.fault == Fault::FailingDisk && overlaps(o));
        match (kind, &call.op) {
            (ErrorKind::StoreFull | ErrorKind::Io | ErrorKind::Unavailable, _) if is_failing => {
                true
            }
            (ErrorKind::NotFound | ErrorKind::Lost, Op::Get(_) | Op::Persist(..)) => true,
            // The disk is large, so only a level without it may be refused.
            (ErrorKind::StoreFull, Op::Put { level, .. } | Op::Persist(_, level)) => {
                !level.use_disk()
            }
            (ErrorKind::NotEnoughReplicas, _) => self.had(Fault::Peer, call.start, call.end),
            (ErrorKind::Corrupt, _) => self.had(Fault::Damage, 0, call.end),
            (ErrorKind::Unavailable, _) => self.during(call.start, call.end).next().is_some(),
            _ => false,
        }
    }

    /// Whether everything that was stored by `after` had been made durable by `before`.
    fn was_flushed(&self, after: Time, before: Time) -> bool {
        let is_flush = |call: &&Call| matches!(call.op, Op::Flush) && is_acknowledged(call);
        let flushes = self.calls.iter().filter(is_flush).map(|call| (call.start, call.end));
        let stops = self.outages.iter().filter(|outage| outage.fault == Fault::Stop);
        let mut all = flushes.chain(stops.map(|stop| (stop.start, stop.struck)));
        all.any(|(start, end)| after < start && end < before)
    }

    /// The table of what survives, for a value that has been at `level` since `since`.
    fn must_survive(&self, level: Level, since: Time, outage: &Outage) -> bool {
        let (is_off_heap, is_in_memory) = (level.use_off_heap(), level.use_memory());
        match outage.fault {
            Fault::Damage => false,
            Fault::Peer => true,
            _ if is_in_memory && !level.use_disk() => false,
            Fault::Kill if is_in_memory => self.was_flushed(since, outage.start),
            Fault::PowerCut if is_in_memory || is_off_heap => self.was_flushed(since, outage.start),
            _ => true,
        }
    }
}

fn is_acknowledged(call: &Call) -> bool {
    call.outcomes == [Outcome::Done]
}

fn value_of(write: &Call) -> Option<Value> {
    let Op::Put { value, .. } = write.op else { return None };
    Some(value)
}

/// It takes its name before it is whole, and its own process can compute again what is lost.
fn is_dataset(write: &Call) -> bool {
    matches!(write.op, Op::Put { way: Way::Dataset, .. })
}

/// A later stage may fail and leave the value, as when a checkpoint at the user's path is whole
/// and the daemon cannot record it.
fn has_stages(write: &Call) -> bool {
    is_dataset(write) || write.op.names()[0].starts_with(PATH)
}

/// Everything that was done to one name.
struct Register<'a> {
    history: &'a History,
    /// The puts and deletes that may have taken effect.
    writes: Vec<&'a Call>,
    moves: Vec<(&'a Call, Level)>,
    reads: Vec<(&'a Call, &'a Outcome)>,
}

impl<'a> Register<'a> {
    fn new(history: &'a History) -> Self {
        Self { history, writes: Vec::new(), moves: Vec::new(), reads: Vec::new() }
    }

    fn add(&mut self, call: &'a Call, position: usize) {
        match (&call.op, call.outcomes.first()) {
            (Op::Get(_), _) => self.reads.extend(call.outcomes.get(position).map(|o| (call, o))),
            (&Op::Persist(_, level), _) => self.moves.push((call, level)),
            (_, Some(Outcome::Failed(kind, _)))
                if *kind != ErrorKind::Unavailable && !has_stages(call) => {}
            _ => self.writes.push(call),
        }
    }

    fn judge(&self, read: &Call, outcome: &Outcome) -> Option<String> {
        let mut begun = self.writes.iter().copied().filter(|write| write.start <= read.end);
        match *outcome {
            Outcome::Found(value) => {
                let Some(write) = begun.find(|write| value_of(write) == Some(value)) else {
                    return Some(format!("{value:?} was refused, or never put under this name"));
                };
                if let Op::Put { ttl_ms: Some(ttl_ms), .. } = write.op
                    && read.start.saturating_sub(self.history.settled(write))
                        > ttl_ms * 1000 + TTL_SLACK
                {
                    return Some(format!("{value:?} has outlived its TTL"));
                }
                let later = self.successor(Some(write), read, !is_dataset(write))?;
                Some(format!("resurrected: {value:?} came back after {later}"))
            }
            Outcome::Failed(kind @ (ErrorKind::NotFound | ErrorKind::Lost), _) => {
                let explains = |write| {
                    self.successor(write, read, false).is_none() && self.may_give(write, kind, read)
                };
                let is_explained = begun.rev().map(Some).chain([None]).any(explains);
                (!is_explained).then(|| format!("lost write: nothing explains {kind:?}"))
            }
            _ => None,
        }
    }

    /// A call that shows that `write`, or the empty start, was over before `read` began.
    fn successor(&self, write: Option<&Call>, read: &Call, counts_absence: bool) -> Option<&Call> {
        let own = write.and_then(value_of).map(Outcome::Found);
        let sightings = self.reads.iter().filter(|(_, outcome)| Some(*outcome) == own.as_ref());
        let settled = write.map_or(0, |write| self.history.settled(write));
        let in_effect = sightings.map(|(call, _)| call.end).fold(settled, Time::min);
        let is_between = |call: &&Call| in_effect < call.start && call.end < read.start;
        let shows_another = |&&(call, outcome): &&(&Call, &Outcome)| {
            let differs = match outcome {
                Outcome::Found(_) => Some(outcome) != own.as_ref(),
                Outcome::Failed(ErrorKind::NotFound | ErrorKind::Lost, _) => counts_absence,
                _ => false,
            };
            // A reader may see a write that is not yet acknowledged, which a power cut may undo.
            differs && is_between(&call) && !self.history.had(Fault::PowerCut, call.end, read.end)
        };
        let mut acknowledged = self.writes.iter().copied().filter(|call| is_acknowledged(call));
        acknowledged.find(is_between).or_else(|| Some(self.reads.iter().find(shows_another)?.0))
    }

    /// Whether `read` may fail with `kind` while `write` is the latest.
    fn may_give(&self, write: Option<&Call>, kind: ErrorKind, read: &Call) -> bool {
        let history = self.history;
        // The record of a value that was not durable, or of its delete, may itself be lost.
        let is_vague = history.had(Fault::PowerCut, write.map_or(0, |w| w.start), read.end);
        let Some((write, &Op::Put { level, way, ttl_ms, .. })) = write.map(|w| (w, &w.op)) else {
            return kind == ErrorKind::NotFound || (is_vague && write.is_some());
        };
        let age = read.end - write.start + TTL_SLACK;
        if kind == ErrorKind::NotFound && ttl_ms.is_some_and(|ttl_ms| age >= ttl_ms * 1000) {
            return true;
        }
        if kind == ErrorKind::NotFound && !is_vague {
            return false;
        }
        let is_unfilled = is_dataset(write) && !(is_acknowledged(write) && write.end < read.start);
        let may_take = |outage: &Outage| match way {
            Way::Checkpoint => outage.fault == Fault::Damage,
            _ => self
                .levels(write, level, outage)
                .any(|(level, since)| !history.must_survive(level, since, outage)),
        };
        is_unfilled || history.during(write.start, read.end).any(may_take)
    }

    /// The levels that a put's value may have had at an outage, and since when at the latest.
    fn levels(
        &self,
        put: &'a Call,
        level: Level,
        outage: &Outage,
    ) -> impl Iterator<Item = (Level, Time)> {
        let settled = |call| self.history.settled(call);
        let moves = (self.moves.iter().copied())
            .filter(move |(call, _)| settled(call) >= put.start && call.start <= outage.struck);
        let is_current = move |&(placed, _): &(&'a Call, Level)| {
            let (after, before) = (settled(placed).max(settled(put)), outage.start);
            let mut moves = self.moves.iter().map(|(call, _)| call);
            !moves.any(|call| is_acknowledged(call) && after < call.start && call.end < before)
        };
        let all = moves.chain([(put, level)]).filter(is_current);
        all.map(move |(placed, level)| (level, settled(placed).max(settled(put))))
    }
}
