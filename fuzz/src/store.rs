//! Calls on a store, checked against a map. Every four bytes of an input are one call.

use std::{collections::BTreeMap, sync::LazyLock};

use blockd::{ErrorKind, Kind, Level, Result, Source, View};

use crate::daemon::{STORE, empty};

const MAX_CALLS: usize = 48;
const NAMES: [&str; 6] = ["a", "b", "c", "a/b", "é", "a b"];

/// On both sides of each size at which a value is kept in another way.
const LENGTHS: [usize; 12] =
    [0, 1, 64, 1000, 4097, 65_536, 65_537, 100_000, 200_000, 300_000, 524_288, 2_100_000];

/// Every value is a slice of this. Its second half compresses.
static SOURCE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes[5 << 19..].chunks_mut(64).for_each(|line| line[4..].fill(b' '));
    bytes
});

pub fn run(input: &[u8]) -> Result<()> {
    let mut model = BTreeMap::<&str, (&[u8], Level)>::new();
    let mut views = Vec::<(View, &[u8])>::new();
    for &[call, names, level, value] in input.as_chunks().0.iter().take(MAX_CALLS) {
        let [name, other] = [names & 15, names >> 4].map(|at| NAMES[usize::from(at) % NAMES.len()]);
        let level = Level::SINGLE_COPY[usize::from(level) % Level::SINGLE_COPY.len()];
        let bytes = &SOURCE[usize::from(value) * 12_000..][..LENGTHS[usize::from(value) % 12]];
        let (expected, new) = (model.get(name).map(|&(bytes, _)| bytes), (bytes, level));
        // The disk is large, so only a level without it may be refused.
        let is_stored = |outcome: Result<()>| match outcome {
            Err(error) if error.kind() == ErrorKind::StoreFull && !level.use_disk() => false,
            outcome => outcome.map(|()| true).unwrap(),
        };
        let create = |publishes: bool| {
            let mut draft = STORE.create(name, Kind::Bytes, bytes.len() as u64, level)?;
            draft.copy_from_slice(bytes);
            if publishes { draft.publish() } else { draft.abandon() }
        };
        match call % 12 {
            0 => model.extend(is_stored(STORE.put(name, bytes, level)).then_some((name, new))),
            1 => {
                let outcome = STORE.put(name, Source::reader(bytes), level);
                model.extend(is_stored(outcome).then_some((name, new)))
            }
            2 => model.extend(is_stored(create(true)).then_some((name, new))),
            3 => drop(is_stored(create(false))),
            4 if is_stored(STORE.put_many([(name, bytes), (other, bytes)], level)) => {
                model.extend([(name, new), (other, new)])
            }
            5 | 6 => views.extend(check(STORE.get(name), expected).filter(|_| call % 12 == 6)),
            7 => {
                for (name, value) in [name, other].iter().zip(STORE.get_many(&[name, other])?) {
                    check(value.and_then(|value| value.into_view()), model.get(name).map(|v| v.0));
                }
            }
            8 => assert_eq!(STORE.delete(name).unwrap(), model.remove(name).is_some()),
            9 if expected.is_some() && is_stored(STORE.persist(name, level)) => {
                model.get_mut(name).unwrap().1 = level
            }
            10 => STORE.flush().unwrap(),
            11 => assert!(views.pop().is_none_or(|(view, bytes)| *view == *bytes)),
            _ => {}
        }
    }
    let listed = STORE.list("").unwrap();
    let listed = listed.iter().map(|info| (&*info.name, info.size as usize, info.level));
    assert!(listed.eq(model.iter().map(|(&name, &(bytes, level))| (name, bytes.len(), level))));
    assert!(STORE.stats()?.tiers.iter().all(|(_, tier)| tier.used <= tier.capacity));
    model.iter().for_each(|(name, &(bytes, _))| drop(check(STORE.get(name), Some(bytes))));
    assert!(views.drain(..).all(|(view, bytes)| *view == *bytes), "a view has changed");
    empty();
    Ok(())
}

fn check(read: Result<View>, expected: Option<&[u8]>) -> Option<(View, &[u8])> {
    let Some(expected) = expected else {
        assert_eq!(read.unwrap_err().kind(), ErrorKind::NotFound);
        return None;
    };
    let view = read.unwrap();
    assert!(*view == *expected, "a get gave other bytes");
    Some((view, expected))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let calls = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..64).map(|_| random.u8(..)).collect()
    };
    (0..16).map(calls).collect()
}
