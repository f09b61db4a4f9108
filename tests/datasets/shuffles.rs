//! Wide dependencies.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::{
    cast::AsArray,
    types::{Float64Type, Int32Type, Int64Type},
    *,
};
use arrow_cast::cast;
use arrow_schema::{DataType, TimeUnit};
use blockd::{Aggregate, Aggregation, Client, ErrorKind::*, Level, Table};

use crate::{common::gold, counted::*, support::*};

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

/// The partition that each value of a column goes to, of 1,000.
fn partitions_of(store: &Client, keys: ArrayRef) -> Vec<usize> {
    let rows = Arc::new(UInt64Array::from_iter_values(0..keys.len() as u64));
    let mut found = vec![0; keys.len()];
    let dataset = store.from_table(batch([("row", rows), ("key", keys)]), 1).unwrap();
    for (number, partition) in
        dataset.shuffle(&["key"], 1000).unwrap().iter_partitions().enumerate()
    {
        values(&partition.unwrap()).into_iter().for_each(|row| found[row as usize] = number);
    }
    found
}

#[test]
fn hash_is_of_logical_values_and_is_the_one_in_the_specification() {
    use DataType::*;
    let store = Daemon::start("");
    let dictionary = |values| Dictionary(Box::new(Int8), Box::new(values));
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(7), Some(-1), None]));
    let words: ArrayRef = Arc::new(StringArray::from(vec!["spark", ""]));
    let seconds = cast(&numbers, &Timestamp(TimeUnit::Second, None)).unwrap();
    for (column, expected, types) in [
        (numbers, vec![72, 838, 883], vec![Int8, Float32, Decimal128(9, 2), dictionary(Int64)]),
        (words, vec![845, 272], vec![LargeUtf8, Utf8View, Binary, dictionary(Utf8)]),
        (
            seconds,
            vec![435, 587, 883],
            vec![Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))],
        ),
    ] {
        assert_eq!(partitions_of(&store, column.clone()), expected);
        for data_type in types {
            assert_eq!(
                partitions_of(&store, cast(&column, &data_type).unwrap()),
                expected,
                "{data_type}"
            );
        }
    }
    let odd =
        partitions_of(&store, Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN])));
    assert_eq!((odd[0], odd[2]), (odd[1], odd[3]));
}

#[test]
fn every_arrow_type_goes_through_a_shuffle() {
    let store = Daemon::start("");
    for (name, table) in gold() {
        let mut next_row = 0;
        let numbered = |batch: &RecordBatch| {
            let rows = batch_of(next_row..next_row + batch.num_rows() as u64);
            next_row += batch.num_rows() as u64;
            let fields = [&rows.schema().fields()[..], batch.schema().fields()].concat();
            let schema = Arc::new(arrow_schema::Schema::new(fields));
            RecordBatch::try_new(schema, [rows.columns(), batch.columns()].concat()).unwrap()
        };
        let batches: Vec<_> = table.batches.iter().map(numbered).collect();
        let Some(schema) = batches.first().map(RecordBatch::schema) else { continue };
        let expected =
            crate::common::Table { schema: schema.clone(), batches: batches.clone() }.rows();
        let dataset = store.from_table(Table::new(schema, batches).unwrap(), 2).unwrap();
        let shuffled = dataset.shuffle(&["n"], 3).unwrap().collect().unwrap();
        let mut rows = crate::common::Table::read(shuffled.batches().unwrap()).unwrap().rows();
        rows.sort_by_key(|row| values(&row.clone().into())[0]);
        assert!(rows == expected, "{name}");
    }
}

#[test]
fn reduce_by_key_agrees_with_a_plain_fold_and_partitions_like_shuffle() {
    let store = Daemon::start("");
    let mut random = fastrand::Rng::with_seed(3);
    let mut maybe = |below: i32| Some(random.i32(-below..below)).filter(|_| random.u8(..4) > 0);
    let rows: Vec<_> = (0..5000).map(|_| (maybe(600), maybe(1000))).collect();
    let mut expected = BTreeMap::<_, Vec<i64>>::new();
    rows.iter()
        .for_each(|&(key, value)| expected.entry(key).or_default().extend(value.map(i64::from)));
    let [keys, numbers] = [0, 1]
        .map(|at| Arc::new(Int32Array::from_iter(rows.iter().map(|r| [r.0, r.1][at]))) as ArrayRef);
    let all = [Aggregate::Sum, Aggregate::Min, Aggregate::Max, Aggregate::Count, Aggregate::Mean];
    let all =
        all.map(|aggregate| Aggregation { output: aggregate.to_string(), ..aggregate.of("value") });
    let categories = DataType::Dictionary(Box::new(DataType::Int16), Box::new(DataType::Utf8));
    for key_type in [DataType::Int32, DataType::Float64, DataType::Utf8View, categories] {
        let table = batch([("key", cast(&keys, &key_type).unwrap()), ("value", numbers.clone())]);
        let dataset = store.from_table(table, 700).unwrap();
        let reduced = dataset.reduce_by_key(&["key"], &all, 4).unwrap();
        let mut found = BTreeMap::new();
        for batch in reduced.collect().unwrap().collect().unwrap() {
            let keys = cast(batch.column(0), &DataType::Int32).unwrap();
            let ints = [1, 2, 3, 4].map(|at| cast(batch.column(at), &DataType::Int64).unwrap());
            for (row, key) in keys.as_primitive::<Int32Type>().iter().enumerate() {
                let ints =
                    ints.each_ref().map(|c| c.as_primitive::<Int64Type>().iter().nth(row).unwrap());
                let mean = batch.column(5).as_primitive::<Float64Type>().iter().nth(row).unwrap();
                assert!(found.insert(key, (ints, mean)).is_none());
            }
        }
        let fold = |(key, all): (&Option<i32>, &Vec<i64>)| {
            let (sum, count) = (all.iter().copied().reduce(|a, b| a + b), all.len() as i64);
            let ints = [sum, all.iter().min().copied(), all.iter().max().copied(), Some(count)];
            (*key, (ints, sum.map(|sum| sum as f64 / count as f64)))
        };
        assert!(found == expected.iter().map(fold).collect(), "{key_type}");

        let same_keys = |shuffled: Table, reduced: Table| {
            let distinct = |table: Table| {
                let keys = table
                    .collect()
                    .unwrap()
                    .into_iter()
                    .map(|b| cast(b.column(0), &DataType::Int32).unwrap());
                let keys = keys
                    .flat_map(|keys| keys.as_primitive::<Int32Type>().iter().collect::<Vec<_>>());
                keys.collect::<std::collections::BTreeSet<_>>()
            };
            assert_eq!(distinct(shuffled), distinct(reduced.clone()));
            Ok(reduced)
        };
        dataset
            .shuffle(&["key"], 4)
            .unwrap()
            .zip_partitions(&reduced, same_keys)
            .unwrap()
            .count()
            .unwrap();
    }
}

#[test]
fn what_cannot_be_reduced_is_refused_by_name() {
    let store = Daemon::start("");
    let (large, text) = (Int64Array::from(vec![i64::MAX; 2]), StringArray::from(vec!["a"; 2]));
    let dataset =
        store.from_table(batch([("large", Arc::new(large)), ("text", Arc::new(text))]), 2).unwrap();
    let sum = |key, column| dataset.reduce_by_key(&[key], &[Aggregate::Sum.of(column)], 1)?.count();
    assert_fails(sum("text", "large"), Invalid, "sum of \"large\": its sum overflows");
    assert_fails(sum("large", "text"), Invalid, "its type is Utf8, not a number");
    assert_fails(sum("txet", "large"), Invalid, "Did you mean \"text\"");
    assert_fails(sum("text", "text"), Invalid, "two columns named \"text\"");
    assert_fails(dataset.shuffle(&["text"], 0), Invalid, "0 partitions");
}

#[test]
fn lost_partition_reruns_no_parent_and_a_lost_output_only_its_own() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let shuffled = runs.source(&store, 5, 100).shuffle(&["n"], 3).unwrap().cache().unwrap();
    let first = values(&shuffled.collect().unwrap());
    assert_eq!(runs.take(), 5);
    assert!(lose(&store, &shuffled, 'p', 1));
    assert_eq!((values(&shuffled.collect().unwrap()), runs.take()), (first.clone(), 0));
    assert!(lose(&store, &shuffled, 'p', 1) && lose(&store, &shuffled, 's', 4));
    assert_eq!((values(&shuffled.collect().unwrap()), runs.take()), (first, 1));
}

#[test]
fn shuffle_that_comes_out_different_redoes_what_read_the_old_one() {
    let (mut store, runs) = (Daemon::start(""), Counter::default());
    let counter = runs.clone();
    // The same rows never come twice, so a mixture of two runs shows in the count of rows.
    let never_the_same = move |_| {
        let run = counter.add() as u64;
        Ok(batch_of(run * 1000..run * 1000 + 100))
    };
    let shuffled = store.source(1, never_the_same).unwrap().shuffle(&["n"], 4).unwrap();
    let [partial, whole] = [(); 2].map(|()| shuffled.map_partitions(Ok));
    partial.persist(Level::DISK_ONLY).unwrap().partition(0).unwrap();
    whole.persist(named(Level::DISK_ONLY, "whole")).unwrap().count().unwrap();
    let mut streamed = shuffled.iter_partitions();
    store.set_threads(1.try_into().unwrap());
    streamed.next().unwrap().unwrap();
    store.kill_and_restart();
    assert!(sorted(&partial).into_iter().eq(1000..1100));
    assert_fails(streamed.next().unwrap(), Lost, "came out different");
    assert!(
        sorted(&whole).into_iter().eq(0..100),
        "it may be the only copy, and agrees with itself"
    );
    assert!(lose(&store, &whole, 'p', 3));
    assert!(sorted(&whole).into_iter().eq(1000..1100));
}

#[test]
fn shuffle_of_four_times_the_budget_keeps_client_and_daemon_within_bounds() {
    in_own_process(|| {
        let store = Daemon::start("--memory 64MiB");
        store.set_threads(2.try_into().unwrap());
        let rows = 4 * MIB as u64 / 8;
        let scrambled = move |number: usize| {
            let first = number as u64 * rows;
            Ok(batch_of((first..first + rows).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15))))
        };
        let source = store.source(64, scrambled).unwrap();
        let total = |dataset: &blockd::Dataset| {
            let sum = |table: Table| values(&table).into_iter().fold(0, u64::wrapping_add);
            sum(dataset.map_partitions(move |table| Ok(batch_of([sum(table)]))).collect().unwrap())
        };
        let shuffled = source.shuffle(&["n"], 64).unwrap();
        assert_eq!(total(&shuffled), total(&source));
        assert!(store.tier(blockd::Tier::Disk).stored > 150 * MIB as u64);
        // The client's figure counts the store's 64 MiB once for each thread that maps them.
        let peak = |pid| kernel::status_bytes(pid, &["VmHWM"]) as usize / MIB;
        let (client, daemon) = (peak(std::process::id()), peak(store.process.pid()));
        println!("peak MiB: client {client}, daemon {daemon}");
        assert!(client < 2 * 64 + 128 && daemon < 128, "{client} and {daemon} MiB");
    });
}

#[test]
fn a_thin_output_is_fetched_once_by_each_thread_and_loses_no_row() {
    let store = Daemon::start("");
    store.set_threads(2.try_into().unwrap());
    let rows = batch([("n", Arc::new(UInt64Array::from_iter_values(0..5000)))]);
    let shuffled = store.from_table(rows, 40).unwrap().shuffle(&["n"], 40).unwrap();
    for is_cached in [false, true] {
        let dataset = if is_cached { shuffled.cache().unwrap() } else { shuffled.clone() };
        let hits = || store.stats().unwrap().hits.memory;
        let before = hits();
        let mut found = values(&dataset.collect().unwrap());
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(0..5000));
        assert!(hits() - before < 40 * 40 / 4);
    }
}

#[test]
fn rows_reach_the_same_partition_in_order_however_thin_their_outputs_are() {
    let store = Daemon::start("");
    let rows = batch([("n", Arc::new(UInt64Array::from_iter_values(0..400_000)))]);
    // Each partition has a stream of its own, or shares one with a few others, or with all.
    let [apart, some, all] = [1, 20, 100].map(|outputs| {
        let shuffled =
            store.from_table(rows.clone(), outputs).unwrap().shuffle(&["n"], 23).unwrap();
        Vec::from_iter(shuffled.iter_partitions().map(|table| values(&table.unwrap())))
    });
    assert!(apart.iter().all(|partition| partition.len() > 15_000 && partition.is_sorted()));
    assert!(apart == some && apart == all);
}
