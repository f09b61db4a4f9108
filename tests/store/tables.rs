//! Every Arrow type, by every route through the store.

use blockd::{Client, Level, Source, Tier};

use crate::{
    common::{Table, gold},
    support::*,
};

const BUDGETS: &str = "--memory 16m --off-heap 16m";

/// Each gold file as it is, and repeated until it is too large to travel in a reply.
fn tables() -> Vec<(String, Table)> {
    let mut tables = Vec::new();
    for (name, table) in gold() {
        let batches: Vec<_> = table.batches.iter().cycle().take(256).cloned().collect();
        let bytes = |batch: &arrow_array::RecordBatch| 64 * (1 + batch.num_columns());
        let count = batches.first().map_or(0, |batch| (64 * KIB / bytes(batch)).min(256));
        let repeated = Table { schema: table.schema.clone(), batches: batches[..count].to_vec() };
        tables.extend([(format!("{name}, repeated"), repeated), (name, table)]);
    }
    tables
}

fn put(store: &Client, name: &str, table: &Table, level: Level) {
    store.put(name, Source::table(table.schema.clone(), table.batches.clone()), level).unwrap();
}

fn assert_equal(store: &Client, name: &str, expected: &Table) {
    let table = store.table(name).unwrap();
    expected.assert_is(table.batches().unwrap(), name);
    let rows: usize = expected.batches.iter().map(|batch| batch.num_rows()).sum();
    assert_eq!([table.rows(), store.info(name).unwrap().rows.unwrap()], [rows as u64; 2]);
}

#[test]
fn gold_files_come_back_equal_from_each_level() {
    let store = Daemon::start(BUDGETS);
    for (name, table) in tables() {
        for level in Level::SINGLE_COPY {
            let name = format!("{name} at {level}");
            put(&store, &name, &table, level);
            assert_equal(&store, &name, &table);
            store.put(&name, Source::stream(table.reader()), level).unwrap();
            assert_equal(&store, &name, &table);
            store.delete(&name).unwrap();
        }
    }
}

#[test]
fn gold_files_come_back_equal_after_a_spill() {
    let (store, tables) = (Daemon::start(BUDGETS), tables());
    for level in [Level::MEMORY_AND_DISK, Level::MEMORY_AND_DISK_SER, Level::OFF_HEAP_AND_DISK] {
        tables.iter().for_each(|(name, table)| put(&store, name, table, level));
        store.spill_all();
        for (name, table) in &tables {
            assert_eq!(store.tiers_of(name), [Tier::Disk]);
            assert_equal(&store, name, table);
            assert_eq!(store.tiers_of(name), [level.home(), Tier::Disk]);
        }
    }
}

#[test]
fn gold_files_come_back_equal_after_a_restart() {
    let (mut store, tables) = (Daemon::start(""), tables());
    for level in Level::SINGLE_COPY.into_iter().filter(|l| l.use_disk() || l.use_off_heap()) {
        tables.iter().for_each(|(name, table)| put(&store, name, table, level));
        store.stop_and_restart();
        tables.iter().for_each(|(name, table)| assert_equal(&store, name, table));
    }
}

#[test]
fn gold_files_come_back_equal_from_a_checkpoint() {
    let store = Daemon::start(BUDGETS);
    for (name, table) in gold() {
        put(&store, &name, &table, Level::default());
        for level in Level::SINGLE_COPY {
            let checkpoint = store.checkpoint(&name, None).unwrap();
            store.delete(&name).unwrap();
            store.restore(checkpoint.path(), &name, level).unwrap();
            assert_equal(&store, &name, &table);
        }
    }
}

#[test]
fn bytes_come_back_from_a_checkpoint() {
    let store = Daemon::start(BUDGETS);
    for len in [0].into_iter().chain(SIZES) {
        let bytes = prose(len, len);
        store.put("a", &bytes, Level::default()).unwrap();
        for level in Level::SINGLE_COPY {
            let checkpoint = store.checkpoint("a", None).unwrap();
            store.delete("a").unwrap();
            store.restore(checkpoint.path(), "a", level).unwrap();
            assert_holds(&store, "a", &bytes);
        }
    }
}
