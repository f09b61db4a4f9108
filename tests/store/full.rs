//! Promise 3: a full tier refuses the new value, says why, and drops nothing.

use blockd::{ErrorKind::*, Level, Source, Tier};

use crate::support::*;

#[test]
fn full_tier_refuses_the_put_names_the_cause_and_keeps_the_old_value() {
    let store = Daemon::start("--memory 8m --off-heap 8m --disk 8m");
    let (users, trips, huge) = (noise(1, 5 * MIB), noise(2, 4 * MIB), noise(3, 9 * MIB));
    for (level, flag) in [
        (Level::MEMORY_ONLY, "raise --memory"),
        (Level::MEMORY_ONLY_SER, "raise --memory"),
        (Level::OFF_HEAP, "raise --off-heap"),
        (Level::DISK_ONLY, "raise --disk"),
    ] {
        store.put("users", &users, level).unwrap();
        store.put("trips", "old", level).unwrap();
        for words in ["cannot store \"trips\"", "largest value: \"users\"", flag] {
            assert_fails(store.put("trips", &trips, level), StoreFull, words);
            assert_fails(store.put("trips", Source::reader(&trips[..]), level), StoreFull, words);
        }
        assert_holds(&store, "users", &users);
        assert_holds(&store, "trips", b"old");

        store.delete("users").unwrap();
        assert_fails(store.put("trips", &huge, level), StoreFull, &flag[1..]);
        store.put("trips", &trips, level).unwrap();
        assert_holds(&store, "trips", &trips);
        delete_all(&store);
        assert_drains(&store);
    }
}

#[test]
fn every_acknowledged_value_is_kept_when_all_its_tiers_fill() {
    for level in Level::SINGLE_COPY {
        let store = Daemon::start("--memory 2m --off-heap 2m --disk 4m");
        let value = |n: usize| noise(n, [20 * KIB, 150 * KIB][n % 2]);
        let put = |n: usize| store.put(&n.to_string(), &value(n), level);
        let count = (0..).take_while(|&n| put(n).is_ok()).count();
        assert_fails(put(count), StoreFull, "raise --");
        assert!(count >= if level.use_disk() { 44 } else { 22 }, "{count} fit at {level}");
        (0..count).for_each(|n| assert_holds(&store, &n.to_string(), &value(n)));
        store.flush().unwrap();
        assert!(store.stats().unwrap().tiers.iter().all(|(_, tier)| tier.used <= tier.capacity));
    }
}

#[test]
fn put_that_cannot_fit_evicts_nothing() {
    let store = Daemon::start("--memory 8m");
    store.put("fixed", &noise(1, 4 * MIB), Level::MEMORY_ONLY).unwrap();
    store.put("movable", &noise(2, 3 * MIB), Level::MEMORY_AND_DISK).unwrap();
    assert_fails(store.put("new", &noise(3, 5 * MIB), Level::MEMORY_ONLY), StoreFull, "\"fixed\"");
    assert_eq!(store.tiers_of("movable"), [Tier::Memory]);
}

#[test]
fn persist_to_a_full_tier_leaves_the_value_where_it_is() {
    let store = Daemon::start("--memory 4m");
    let bytes = noise(1, 5 * MIB);
    store.put("a", &bytes, Level::DISK_ONLY).unwrap();
    assert_fails(store.persist("a", Level::MEMORY_ONLY), StoreFull, "--memory");
    assert_eq!(store.info("a").unwrap().level, Level::DISK_ONLY);
    assert_holds(&store, "a", &bytes);
}

#[test]
fn block_as_large_as_the_free_space_fits_after_churn() {
    let store = Daemon::start("--memory 96m");
    let mut random = fastrand::Rng::with_seed(1);
    let source = noise(1, 96 * MIB);
    let mut views = Vec::new();
    for round in 0..3000 {
        let (name, len) = (random.u8(..150).to_string(), random.usize(1..1 << (10 + round % 13)));
        let bytes = &source[round..][..len];
        match store.put(&name, bytes, Level::MEMORY_ONLY) {
            Ok(()) if round % 100 == 0 => views.push((store.get(&name).unwrap(), bytes)),
            Ok(()) => {}
            refused => assert_fails(refused, StoreFull, "--memory"),
        }
    }
    store.delete_many(&(0..150).step_by(2).map(|n| n.to_string()).collect::<Vec<_>>()).unwrap();
    let free = store.tier(Tier::Memory).free as usize;
    store.put("rest", &source[..free], Level::MEMORY_ONLY).unwrap();
    assert_holds(&store, "rest", &source[..free]);
    assert!(free > 32 * MIB && store.tier(Tier::Memory).free == 0);
    assert!(views.iter().all(|(view, bytes)| **view == **bytes));
}

#[test]
fn flush_keeps_the_order_of_eviction() {
    let store = Daemon::start("--memory 4MiB");
    for name in ["hot", "cold", "b", "c"] {
        store.put(name, &noise(1, MIB), Level::MEMORY_AND_DISK).unwrap();
    }
    store.get("hot").unwrap();
    store.flush().unwrap();
    store.put("new", &noise(1, MIB), Level::MEMORY_ONLY).unwrap();
    assert_eq!(store.tiers_of("hot"), [Tier::Memory, Tier::Disk]);
    assert_eq!(store.tiers_of("cold"), [Tier::Disk]);
}

#[test]
fn small_value_goes_to_disk_rather_than_spill_a_large_one() {
    let store = Daemon::start("--memory 16MiB");
    store.put("large", &noise(1, 16 * MIB), Level::MEMORY_AND_DISK).unwrap();
    store.put("small", "text", Level::MEMORY_AND_DISK).unwrap();
    assert_holds(&store, "small", b"text");
    assert_eq!(store.tiers_of("small"), [Tier::Disk]);
    assert_eq!(store.tiers_of("large"), [Tier::Memory]);
}

#[test]
fn stream_longer_than_the_tier_is_told_so() {
    let (store, bytes) = (Daemon::start("--memory 16MiB"), noise(1, 20 * MIB));
    let refused = store.put("a", blockd::Source::reader(&bytes[..]), Level::MEMORY_ONLY);
    assert_fails(refused, blockd::ErrorKind::StoreFull, "more than the whole memory tier");
}
