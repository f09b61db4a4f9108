//! The encodings, on generated tables and on chunks that are damaged behind their checksums.

use std::collections::BTreeSet;

use arrow_array::{cast::AsArray, *};
use fastrand::Rng;

use super::{
    generate,
    tables::{batch, pack, unpack},
    *,
};
use crate::codec::{
    TableDecoder, TableEncoder, Tuning,
    encodings::{Input, Output},
    memory::Block,
    table::column,
};

fn open(table: &RecordBatch, compact: bool) -> TableDecoder {
    let tuning = Tuning::checkpoint(table.num_columns(), compact);
    let mut encoder = TableEncoder::tuned(Vec::new(), table.schema(), tuning).unwrap();
    encoder.write(table).unwrap();
    TableDecoder::open(Arc::new(Buffer::from_vec(encoder.finish().unwrap()))).unwrap()
}

/// Arrow compares values of a fixed width by their bytes, so floats must keep their bits.
fn assert_holds(decoder: &TableDecoder, table: &RecordBatch, what: &str) {
    let mut start = 0;
    for group in decoder.batches(None).unwrap() {
        let group = group.unwrap_or_else(|error| panic!("{what}: {error}"));
        group.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        assert!(group == table.slice(start, group.num_rows()), "{what}");
        start += group.num_rows();
    }
    assert_eq!(start, table.num_rows(), "{what}");
}

#[test]
fn generated_tables_come_back_and_use_every_encoding() {
    let mut used = BTreeSet::new();
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let rows = match seed % 100 {
            0 => 131_072 + random.usize(..3),
            1..30 => random.usize(..20_000),
            _ => random.usize(..600),
        };
        let skipped = random.usize(..10);
        let column = |name| (name, generate::array(random, skipped + rows, 2).slice(skipped, rows));
        let table = RecordBatch::try_from_iter(["a", "b", "c"].map(column)).unwrap();
        let decoder = open(&table, seed % 3 == 0);
        assert_holds(&decoder, &table, &format!("seed {seed}"));
        used.extend(decoder.usage().iter().flat_map(|usage| usage.encodings()));
    }
    // Only views that share many megabytes are stored as views.
    let expected =
        "constant decimal delta dictionary huffman packed plain planes runs scaled tokens zstd";
    assert_eq!(Vec::from_iter(used).join(" "), expected);
}

#[test]
fn overlapping_views_are_not_spelled_out() {
    let text = Buffer::from_vec("0123456789".repeat(100_000).into_bytes());
    let mut views = builder::StringViewBuilder::new();
    let block = views.append_block(text);
    for start in 0..1000 {
        views.try_append_view(block, start, 900_000).unwrap();
        views.append_null();
    }
    let table = batch(views.finish());
    let decoder = open(&table, false);
    assert!(decoder.plain_bytes() < 2 << 20 && decoder.usage()[0].encodings().contains(&"views"));
    assert_holds(&decoder, &table, "views");
}

#[test]
fn stretch_that_comes_again_is_stored_once() {
    let stretch = noise(10_000);
    let table = batch(Int64Array::from_iter_values(stretch.repeat(10).into_iter().map(i64::from)));
    assert!(open(&table, false).usage()[0].stored_bytes < 30_000);
}

#[test]
fn compact_setting_is_smaller() {
    let random = &mut Rng::with_seed(1);
    let table = batch(Int32Array::from_iter_values((0..50_000).map(|_| random.i32(0..600))));
    let size = |compact| open(&table, compact).usage()[0].stored_bytes;
    assert!(size(true) < size(false));
}

#[test]
fn dictionary_keeps_its_order_and_its_unused_and_repeated_values() {
    let values = ["z", "unused", "a", "z"].repeat(100).into_iter().map(Some).chain([None]);
    let values: ArrayRef = Arc::new(StringArray::from_iter(values));
    let keys = Int16Array::from_iter([Some(3), None, Some(2), Some(400), Some(0)].repeat(500));
    let read = unpack(pack(&[batch(DictionaryArray::new(keys.clone(), values.clone()))]));
    let read = read[0].column(0).as_dictionary();
    assert_eq!((read.keys(), read.values()), (&keys, &values));
}

#[test]
fn damaged_chunk_gives_a_valid_array_or_corrupt() {
    for seed in 0..600 {
        let random = &mut Rng::with_seed(seed);
        let rows = random.usize(..if seed % 20 == 0 { 8000 } else { 500 });
        let array = match seed % 100 {
            0 => Arc::new(StringArray::from(generate::sentences(random, 2000, 200, 12))),
            _ => generate::array(random, rows, 1),
        };
        let out = Output { compact: random.bool(), ..Output::default() };
        let (chunk, good) = column::encode_values(&array, out).unwrap();
        let dictionaries = column::dictionaries(&array.to_data());
        for _ in 0..300 {
            let mut bad = good.clone();
            // Headers are mostly near the start.
            let at = (random.f64().powi(3) * bad.len() as f64) as usize;
            match random.u8(..5) {
                0 => bad.truncate(at),
                1 => drop(bad.splice(at..at, [0xff; 9].into_iter().chain([1]))),
                2 => bad[at] = random.u8(..13),
                _ => bad[at] ^= 1 << random.u8(..8),
            }
            let input = Input::new(&bad, chunk.plain_bytes as usize, Block::new(0).unwrap());
            match column::decode_values(input, array.data_type(), &dictionaries) {
                Ok(read) => read.to_data().validate_full().unwrap(),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Corrupt, "seed {seed}: {error}"),
            }
        }
    }
}

#[test]
fn pages_nested_too_deeply_are_corrupt() {
    let read = |depth: usize| {
        let chunk = [&[1, 0], &*[8, 0, 2].repeat(depth - 1), &[2, 0]].concat();
        let input = Input::new(&chunk, 8, Block::new(0).unwrap());
        column::decode_values(input, &arrow_schema::DataType::Int64, &[]).map_err(|e| e.kind())
    };
    assert_eq!((read(8).err(), read(9).err()), (None, Some(ErrorKind::Corrupt)));
}
