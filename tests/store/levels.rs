//! Spills, promotion, moves between levels, and values larger than their tier.

use std::{fs, time::Duration};

use arrow_array::{RecordBatchIterator, cast::AsArray, types::UInt64Type};
use blockd::{Client, ErrorKind::*, Kind, Level, PutOptions, Source, Tier};

use crate::support::*;

const SPILLING: [Level; 3] =
    [Level::MEMORY_AND_DISK, Level::MEMORY_AND_DISK_SER, Level::OFF_HEAP_AND_DISK];

#[track_caller]
fn assert_counts_to(store: &Client, name: &str, rows: u64) {
    let batches = store.table(name).unwrap().collect().unwrap();
    let values = batches.iter().flat_map(|b| b.column(0).as_primitive::<UInt64Type>().values());
    assert!(values.copied().eq(0..rows), "{name:?} has other rows");
    assert_eq!(store.info(name).unwrap().rows, Some(rows));
}

#[test]
fn least_recently_used_value_spills_and_a_read_brings_it_back() {
    for level in SPILLING {
        let store = Daemon::start("--memory 19m --off-heap 19m");
        let values = [0, 1, 2, 3].map(|seed| noise(seed, 5 * MIB));
        let put = |n: usize| store.put(&n.to_string(), &values[n], level).unwrap();
        (0..3).for_each(put);
        assert_holds(&store, "0", &values[0]);
        put(3);
        assert_eq!([store.tiers_of("0"), store.tiers_of("1")], [[level.home()], [Tier::Disk]]);
        assert_holds(&store, "1", &values[1]);
        assert_eq!(store.tiers_of("1"), [level.home(), Tier::Disk]);
        assert_eq!(store.tiers_of("2"), [Tier::Disk]);
        let stats = store.stats().unwrap();
        assert_eq!((stats.spills, stats.promotions), (2, 1));
    }
}

#[test]
fn compressed_value_is_promoted_if_it_fits_as_it_is_stored() {
    let store = Daemon::start("--memory 8m --off-heap 1m");
    let bytes = prose(1, 16 * MIB);
    store.put("a", &bytes, Level::MEMORY_AND_DISK_SER).unwrap();
    store.spill_all();
    assert_holds(&store, "a", &bytes);
    assert_eq!(store.tiers_of("a"), [Tier::Memory, Tier::Disk]);
}

#[test]
fn failed_spill_keeps_the_value_and_leaks_nothing() {
    let store = Daemon::start("--memory 8m");
    let bytes = noise(1, 5 * MIB);
    store.put("a", &bytes, Level::MEMORY_AND_DISK).unwrap();
    let before = store.stats().unwrap().tiers;
    let incoming = store.dir().join("chunks/incoming");
    fs::remove_dir(&incoming).unwrap();
    assert_fails(store.put("b", &bytes, Level::MEMORY_ONLY), StoreFull, "cannot write \"a\"");
    assert_fails(store.flush(), Io, "cannot write \"a\"");
    assert_fails(store.stop(), Io, "cannot write \"a\"");
    assert_holds(&store, "a", &bytes);
    assert_eq!(store.stats().unwrap().tiers, before);

    fs::create_dir(&incoming).unwrap();
    store.put("b", &bytes, Level::MEMORY_ONLY).unwrap();
    assert_holds(&store, "a", &bytes);
}

#[test]
fn persist_moves_a_value_between_every_pair_of_levels() {
    let store = Daemon::start("--memory 64m");
    let pairs = Level::SINGLE_COPY.map(|from| Level::SINGLE_COPY.map(|to| (from, to)));
    for len in SIZES {
        let (bytes, table) = (prose(len, len), numbers(0..len as u64 / 8));
        for &(from, to) in pairs.as_flattened() {
            let options = PutOptions { level: from, ttl: Some(Duration::from_secs(3600)) };
            store.put("bytes", &bytes, options).unwrap();
            store.put("table", &table, options).unwrap();
            for name in ["bytes", "table"] {
                let before = store.info(name).unwrap();
                store.persist(name, to).unwrap();
                let (after, tiers) = (store.info(name).unwrap(), store.tiers_of(name));
                assert_eq!(after, blockd::Info { level: to, stored: after.stored, ..before });
                assert_eq!(tiers[0], to.home(), "{from} to {to}");
                assert!(tiers.len() == 1 || to.use_disk(), "{from} to {to}");
            }
            assert_holds(&store, "bytes", &bytes);
            assert_counts_to(&store, "table", len as u64 / 8);
        }
    }
    delete_all(&store);
    assert_drains(&store);
}

#[test]
fn value_of_twice_the_budget_goes_to_disk_and_is_read() {
    const ROWS: u64 = 4 << 20;
    let store = Daemon::start("--memory 16m --off-heap 16m");
    let bytes = noise(1, 32 * MIB);
    let batches: Vec<_> = (0..32).map(|n| numbers(n * ROWS / 32..(n + 1) * ROWS / 32)).collect();
    let schema = batches[0].schema();
    for level in SPILLING {
        store.put("neighbour", "small", level).unwrap();
        store.put("bytes", &bytes, level).unwrap();
        store.put("batches", Source::table(schema.clone(), batches.clone()), level).unwrap();
        let mut draft = store.create("draft", Kind::Bytes, 32 << 20, level).unwrap();
        draft.copy_from_slice(&bytes);
        draft.publish().unwrap();
        if !level.packs() {
            assert_eq!(store.tiers_of("neighbour"), [level.home()], "a known size evicts nothing");
        }
        store.put("reader", Source::reader(&bytes[..]), level).unwrap();
        let stream = RecordBatchIterator::new(batches.iter().cloned().map(Ok), schema.clone());
        store.put("stream", Source::stream(stream), level).unwrap();

        for name in ["bytes", "draft", "reader"] {
            assert_holds(&store, name, &bytes);
            assert_eq!(store.tiers_of(name), [Tier::Disk]);
        }
        for name in ["batches", "stream"] {
            assert_counts_to(&store, name, ROWS);
            assert!(level.packs() || store.tiers_of(name) == [Tier::Disk]);
        }
        assert_holds(&store, "neighbour", b"small");
        delete_all(&store);
        assert_drains(&store);
    }
}
