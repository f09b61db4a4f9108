//! Random graphs under random losses, and very deep ones.

use std::{thread, time::Instant};

use blockd::{Aggregate, CheckpointOptions, Dataset, Level};
use fastrand::Rng;

use crate::{counted::*, support::*};

/// A dataset beside what plain evaluation gives for each of its partitions.
#[derive(Clone)]
struct Pair(Dataset, Vec<Vec<u64>>);

/// As `format-spec/shuffle.md` has it.
fn partition_of(key: u64, partitions: usize) -> usize {
    let x = (key ^ key >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((u128::from(x ^ x >> 31) * partitions as u128) >> 64) as usize
}

fn grow(store: &Daemon, random: &mut Rng, all: &[Pair]) -> Pair {
    let partitions = random.usize(1..5);
    let Some((Pair(parent, plain), Pair(other, others))) =
        random.choice(all).zip(random.choice(all))
    else {
        let rows = random.u64(..30_000);
        let plain =
            (0..partitions as u64).map(|number| (number * rows..(number + 1) * rows).collect());
        return Pair(Counter::default().source(store, partitions, rows), plain.collect());
    };
    let rows = |plain: &[Vec<u64>]| plain.iter().map(Vec::len).sum::<usize>();
    match random.u8(..6) {
        0 if plain.len() == others.len() => {
            let sums =
                |a: &[u64], b: &[u64]| a.iter().zip(b).map(|(a, b)| a ^ b).collect::<Vec<_>>();
            let zipped = parent
                .zip_partitions(other, move |a, b| Ok(batch_of(sums(&values(&a), &values(&b)))));
            Pair(zipped.unwrap(), plain.iter().zip(others).map(|(a, b)| sums(a, b)).collect())
        }
        1 if rows(plain) + rows(others) < 200_000 && plain.len() + others.len() < 12 => {
            Pair(parent.union(std::slice::from_ref(other)).unwrap(), [&plain[..], others].concat())
        }
        2 | 3 => {
            let (mut dealt, distinct) = (vec![Vec::new(); partitions], random.bool());
            let mut seen = std::collections::HashSet::new();
            let kept = plain.iter().flatten().filter(|&&n| seen.insert(n) || !distinct);
            kept.for_each(|&n| dealt[partition_of(n, partitions)].push(n));
            let count =
                [blockd::Aggregation { output: "count".into(), ..Aggregate::Count.of("n") }];
            let regrouped = match distinct {
                true => parent
                    .reduce_by_key(&["n"], &count, partitions)
                    .unwrap()
                    .map_partitions(|t| Ok(t.select(&["n"])?)),
                false => parent.shuffle(&["n"], partitions).unwrap(),
            };
            Pair(regrouped, dealt)
        }
        4 => grow(store, random, &[]),
        _ => {
            let factor = random.u64(1..1000);
            let scale =
                move |all: &[u64]| all.iter().map(|n| n * factor % 50_021).collect::<Vec<_>>();
            let mapped = parent.map_partitions(move |table| Ok(batch_of(scale(&values(&table)))));
            Pair(mapped, plain.iter().map(|all| scale(all)).collect())
        }
    }
}

#[test]
fn random_graphs_under_random_losses_give_what_plain_evaluation_does() {
    for seed in 0..4 {
        let mut store = Daemon::start("--memory 2MiB --off-heap 2MiB");
        let (mut random, mut all) = (Rng::with_seed(seed), Vec::new());
        for step in 0..250 {
            let new = grow(&store, &mut random, &all);
            all.push(new);
            let Pair(dataset, plain) = all[random.usize(..all.len())].clone();
            match random.u8(..40) {
                0..12 => {
                    let level = random.choice(Level::SINGLE_COPY).unwrap();
                    dataset.unpersist().unwrap().persist(level).unwrap();
                }
                12..14 => {
                    let options = CheckpointOptions { lazy: random.bool(), ..Default::default() };
                    dataset.checkpoint(options).unwrap();
                }
                14..22 => all.iter().for_each(|Pair(dataset, _)| {
                    lose(&store, dataset, random.choice(['p', 's']).unwrap(), random.usize(..4));
                }),
                22 => store.kill_and_restart(),
                _ => {}
            }
            let found: Vec<_> =
                dataset.iter_partitions().map(|table| values(&table.unwrap())).collect();
            assert!(found == plain, "seed {seed}, step {step}:\n{}", dataset.lineage().unwrap());
            if all.len() > 8 {
                all.swap_remove(random.usize(..all.len()));
            }
        }
        all.clear();
        assert_drains(&store);
        assert_eq!(store.stats().unwrap().datasets, 0, "seed {seed}");
    }
}

/// The processor time of this thread, which other work on the machine does not stretch.
fn thread_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[test]
fn chain_100_000_deep_needs_a_small_stack_and_linear_time() {
    let store = Daemon::start("");
    let chain = |depth: u64| {
        let (started, wall, runs) = (thread_seconds(), Instant::now(), Counter::default());
        let last = (1..depth).fold(runs.source(&store, 1, 1), |last, _| runs.plus_one(&last));
        assert_is(&last, depth - 1..depth);
        let lineage = last.lineage().unwrap();
        assert_eq!((lineage.depth, runs.take()), (depth as usize, depth as usize));
        for text in [lineage.to_string(), lineage.to_dot(), lineage.to_mermaid(), lineage.to_svg()]
        {
            assert!(text.len() < 200 * depth as usize);
        }
        drop(last);
        assert_eq!(store.stats().unwrap().datasets, 0);
        println!("{depth} deep: {:?}", wall.elapsed());
        thread_seconds() - started
    };
    let small_stack = thread::Builder::new().stack_size(256 * KIB);
    let (short, long) = thread::scope(|scope| {
        small_stack.spawn_scoped(scope, || (chain(10_000), chain(100_000))).unwrap().join().unwrap()
    });
    assert!(long < 50.0 * short, "ten times the depth took {:.0} times as long", long / short);
}
