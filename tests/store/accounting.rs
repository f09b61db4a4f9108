//! Promise 4: the budgets are hard, and the figures are the kernel's.

use std::{thread, time::Duration};

use arrow_array::RecordBatchIterator;
use blockd::{Level, Source, Tier};

use crate::support::*;

/// The figures of the store and of the kernel, at a moment when no chore is changing them.
fn figures(store: &Daemon) -> [(u64, u64); 2] {
    let ours = || [Tier::Memory, Tier::OffHeap].map(|t| store.tier(t)).map(|t| t.used + t.pooled);
    loop {
        let before = ours();
        let memory = kernel::shared_memory_bytes(store.process.pid());
        let off_heap = kernel::directory_bytes(&store.off_heap_dir());
        thread::sleep(Duration::from_millis(50));
        if ours() == before {
            return [(before[0], memory), (before[1], off_heap)];
        }
    }
}

#[track_caller]
fn assert_within_a_hundredth(what: &str, (ours, kernels): (u64, u64)) {
    println!("{what}: the store counts {ours} bytes, and the kernel {kernels}");
    assert!(ours > 0 && ours.abs_diff(kernels) <= kernels / 100, "{what}: {ours} and {kernels}");
}

#[test]
fn stats_agree_with_the_kernel_after_mixed_churn() {
    let store = Daemon::start("--memory 64m --off-heap 64m");
    let mut random = fastrand::Rng::with_seed(4);
    let source = noise(1, 9 * MIB);
    let levels: Vec<_> = Level::SINGLE_COPY.into_iter().filter(|level| level.use_disk()).collect();
    let mut views = Vec::new();
    for round in 0..3000 {
        let (name, len) = (random.u16(..400).to_string(), random.usize(..1 << (11 + round % 13)));
        let level = *random.choice(&levels).unwrap();
        match random.u8(..100) {
            ..60 => store.put(&name, &source[round..][..len], level).unwrap(),
            60..80 => drop(store.delete(&name).unwrap()),
            80..95 => drop(store.get(&name)),
            _ => views.extend(store.get(&name)),
        }
    }
    let tiers = store.stats().unwrap().tiers;
    assert!(tiers.memory.pinned > 0 && tiers.off_heap.pinned > 0 && tiers.disk.reserved > 0);
    let [memory, off_heap] = figures(&store);
    assert_within_a_hundredth("memory", memory);
    assert_within_a_hundredth("off-heap", off_heap);

    let infos = store.list("").unwrap();
    for (tier, stats) in tiers.iter() {
        assert_eq!(stats.stored, infos.iter().map(|info| info.stored[tier]).sum::<u64>());
        assert!(stats.used + stats.pooled <= stats.capacity, "{tier}: {stats:?}");
    }
    let in_chunks = infos.iter().map(|info| info.stored.disk).filter(|&bytes| bytes > 2 << 20);
    let (in_chunks, chunk_files) =
        (in_chunks.sum(), || kernel::allocated_bytes(store.sst_files("chunks")));
    eventually("deleted chunk files are gone", || chunk_files() < in_chunks + (2 << 20));
    assert_within_a_hundredth("chunk files", (in_chunks, chunk_files()));

    drop(views);
    eventually("the pool is given back", || store.tier(Tier::Memory).pooled < 256 << 10);
    let [memory, off_heap] = figures(&store);
    assert_within_a_hundredth("idle memory", memory);
    assert_within_a_hundredth("idle off-heap", off_heap);
}

/// The most that `measure` gives while `work` runs.
fn peak_during(measure: impl Fn() -> u64, work: impl FnOnce() + Send) -> u64 {
    thread::scope(|scope| {
        let (worker, mut peak) = (scope.spawn(work), 0);
        while !worker.is_finished() {
            // One reading can count pages both before they are given back and after others are taken.
            peak = peak.max(measure().min(measure()));
            thread::sleep(Duration::from_millis(1));
        }
        peak
    })
}

#[test]
fn ten_times_the_budget_passes_through_within_the_budget_and_128_mib() {
    const BUDGET: usize = 128 * MIB;
    let store = Daemon::start("--memory 128m --off-heap 128m");
    let (pid, source) = (store.process.pid(), noise(1, 64 * MIB));
    let memory =
        || kernel::shared_memory_bytes(pid) + kernel::status_bytes(pid, &["RssAnon", "RssFile"]);
    let sizes = [vec![20 * KIB; 400], vec![MIB; 16], vec![8 * MIB; 2], vec![56 * MIB]].concat();
    let batches: Vec<_> = (0..4).map(|n| numbers(n << 20..(n + 1) << 20)).collect();
    let peak = peak_during(memory, || {
        // Each round is one budget of bytes and rows, and a little more.
        for round in 0..10 {
            for (n, &len) in sizes.iter().enumerate() {
                let bytes = &source[n..][..len + KIB];
                store.put(&format!("{round}/{n}"), bytes, Level::MEMORY_AND_DISK).unwrap();
            }
            let table =
                RecordBatchIterator::new(batches.iter().cloned().map(Ok), batches[0].schema());
            store.put(&round.to_string(), Source::stream(table), Level::MEMORY_AND_DISK).unwrap();
        }
        for (n, &len) in sizes.iter().enumerate() {
            assert_holds(&store, &format!("0/{n}"), &source[n..][..len + KIB]);
        }
    });
    let pushed: u64 = store.list("").unwrap().iter().map(|info| info.size).sum();
    let resident = kernel::status_bytes(pid, &["VmHWM"]);
    println!("{pushed} bytes pushed: a peak of {peak}, and a peak resident set of {resident}");
    assert!(pushed >= 10 * BUDGET as u64);
    assert!(peak.max(resident) <= (BUDGET + 128 * MIB) as u64, "{peak} and {resident}");
}

#[test]
fn pooled_scraps_make_way_before_a_large_block_takes_new_pages() {
    let store = Daemon::start("--memory 256m");
    let (pid, source) = (store.process.pid(), vec![1; 128 * MIB]);
    let names: Vec<_> = (0..256).map(|n| n.to_string()).collect();
    store.put_many(names.iter().map(|name| (&**name, &source[..MIB])), Level::MEMORY_ONLY).unwrap();
    store.delete_many(&names.iter().step_by(2).collect::<Vec<_>>()).unwrap();
    let put = || store.put("large", &source, Level::MEMORY_ONLY).unwrap();
    let peak = peak_during(|| kernel::shared_memory_bytes(pid), put);
    assert!(peak <= 258 << 20, "{peak}");
}

#[test]
fn names_beyond_the_allowance_count_against_memory() {
    let store = Daemon::start("--memory 4m");
    let put_thousand = |batch: usize| {
        let names: Vec<_> = (0..1000).map(|n| format!("{batch}/{n:01000}")).collect();
        store.put_many(names.iter().map(|name| (&**name, "")), Level::OFF_HEAP)
    };
    let batches = (0..100).take_while(|&batch| put_thousand(batch).is_ok()).count();
    assert_fails(put_thousand(batches), blockd::ErrorKind::StoreFull, "index of names");
    let memory = store.tier(Tier::Memory);
    assert!(memory.index > 2 << 20 && memory.used <= memory.capacity, "{memory:?}");
}

fn assert_space_returns(count: usize, len: usize) {
    let store = Daemon::start("");
    let source = noise(1, len + count);
    let names: Vec<_> = (0..count).map(|n| n.to_string()).collect();
    let values = names.iter().enumerate().map(|(n, name)| (&**name, &source[n..][..len]));
    store.put_many(values, Level::DISK_ONLY).unwrap();
    let on_disk = || -> u64 {
        ["catalog", "chunks"]
            .map(|dir| kernel::directory_bytes(&store.dir().join(dir)))
            .iter()
            .sum()
    };
    let total = (count * len) as u64;
    assert!(on_disk() >= total);
    store.delete_many(&names.iter().filter(|n| !n.ends_with('0')).collect::<Vec<_>>()).unwrap();
    // RocksDB allocates a log's first megabytes ahead.
    eventually("the space returns", || on_disk() < total / 10 + (16 << 20));
    (0..count).step_by(10).for_each(|n| assert_holds(&store, &names[n], &source[n..][..len]));
}

#[test]
fn deleting_nine_tenths_of_the_small_rows_returns_their_space() {
    assert_space_returns(10_000, 10 * KIB);
}

#[test]
fn deleting_nine_tenths_of_the_large_blocks_returns_their_space() {
    assert_space_returns(40, 3 * MIB);
}

#[test]
fn chunk_file_that_is_deleted_while_others_are_read_returns_its_space() {
    let store = Daemon::start("");
    let bytes = noise(1, 8 * MIB);
    store.put_many([("read", &bytes), ("deleted", &bytes)], Level::DISK_ONLY).unwrap();
    let is_deleted = || store.tier(Tier::Disk).blocks == 1;
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !is_deleted() {
                    assert_holds(&store, "read", &bytes);
                }
            });
        }
        eventually("the reads are under way", || store.stats().unwrap().hits.disk > 16);
        store.delete("deleted").unwrap();
    });
    eventually("its file is gone", || store.sst_files("chunks").len() == 1);
}
