//! Every Arrow type through every form, and checkpoints under damage and misuse.

mod common;

use std::{
    fs,
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use arrow_array::{cast::AsArray, types::*, *};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, UnionFields};
use blockd::{
    Error, ErrorKind, Kind, Result,
    checkpoint::{Checkpoint, Options, write_bytes, write_table},
    codec::{Packer, TableDecoder, TableEncoder, flat},
};
use common::{Table, assert_says, files, gold};
use tempfile::tempdir;

impl Table {
    fn of(array: ArrayRef) -> Self {
        let batch = RecordBatch::try_from_iter_with_nullable([("a", array, true)]).unwrap();
        Self { schema: batch.schema(), batches: vec![batch] }
    }

    fn flat_pieces(&self) -> Vec<Buffer> {
        let mut encoder = flat::Encoder::new(&self.schema).unwrap();
        let mut pieces: Vec<_> =
            self.batches.iter().flat_map(|batch| encoder.encode(batch).unwrap()).collect();
        pieces.extend(encoder.finish().unwrap());
        pieces
    }

    fn packed(&self) -> Vec<u8> {
        let mut encoder = TableEncoder::new(Vec::new(), self.schema.clone()).unwrap();
        self.batches.iter().for_each(|batch| encoder.write(batch).unwrap());
        encoder.finish().unwrap()
    }

    fn map(&self, change: impl Fn(&RecordBatch) -> RecordBatch) -> Self {
        Self { schema: self.schema.clone(), batches: self.batches.iter().map(change).collect() }
    }

    fn project(&self, projection: &[usize]) -> Self {
        let schema = Arc::new(self.schema.project(projection).unwrap());
        Self { schema, ..self.map(|batch| batch.project(projection).unwrap()) }
    }
}

fn joined(pieces: &[Buffer]) -> Vec<u8> {
    pieces.iter().map(Buffer::as_slice).collect::<Vec<_>>().concat()
}

fn assert_comes_back_from_every_form(table: &Table, name: &str) {
    let pieces = table.flat_pieces();
    let stream = Buffer::from_slice_ref(joined(&pieces));
    let mut packed = vec![table.packed()];
    let misaligned = |bytes: &[u8]| Buffer::from_slice_ref([&[0], bytes].concat()).slice(1);
    let cut = |step| stream.chunks(step).map(misaligned).collect();
    for pieces in [pieces, vec![stream.clone()], cut(7), cut(usize::MAX)] {
        let mut packer = Packer::new(Kind::Table, Vec::new());
        pieces.into_iter().for_each(|piece| packer.push(piece).unwrap());
        packed.push(packer.finish().unwrap());
    }
    let open = |packed| TableDecoder::open(Arc::new(Buffer::from_vec(packed))).unwrap();
    let decoders: Vec<_> = packed.into_iter().map(open).collect();

    let dir = tempdir().unwrap();
    write_table(dir.path(), table.reader(), &Options::default()).unwrap();
    let checkpoint = Checkpoint::open(dir.path()).unwrap();
    assert_eq!(checkpoint.rows(), Some(table.rows().len() as u64));

    let some: Vec<_> = (0..table.schema.fields().len()).rev().step_by(2).collect();
    for projection in [None, Some(&some[..]), Some(&[])] {
        let projected = projection.map(|projection| table.project(projection));
        let expected = projected.as_ref().unwrap_or(table);
        // SAFETY: `flat::Encoder` wrote the stream, above.
        let flat = unsafe { flat::read(stream.clone(), projection) };
        expected.assert_is(flat.unwrap(), &format!("{name}, flat"));
        for decoder in &decoders {
            expected.assert_is(decoder.batches(projection).unwrap(), &format!("{name}, packed"));
        }
        expected.assert_is(checkpoint.batches(projection).unwrap(), &format!("{name}, checkpoint"));
    }
}

/// One array of at least six rows for each layout in [`gold`].
fn gold_arrays() -> Vec<ArrayRef> {
    let alike = |a: &DataType, b: &DataType| {
        a == b || (a.is_primitive() && a.primitive_width() == b.primitive_width())
    };
    let mut arrays = Vec::<ArrayRef>::new();
    for batch in gold().into_iter().flat_map(|(_, table)| table.batches) {
        for array in batch.columns() {
            if array.len() >= 6
                && arrays.iter().all(|seen| !alike(seen.data_type(), array.data_type()))
            {
                arrays.push(array.clone());
            }
        }
    }
    arrays
}

fn assert_comes_back_however_it_is_cut(whole: Table, name: &str) {
    let sliced = whole.map(|batch| batch.slice(batch.num_rows() / 3, batch.num_rows() / 2));
    let empty = whole.map(|batch| batch.slice(batch.num_rows() / 2, 0));
    let by_row = Table { schema: whole.schema.clone(), batches: whole.rows() };
    for (table, how) in [(whole, "whole"), (sliced, "sliced"), (empty, "empty"), (by_row, "by row")]
    {
        assert_comes_back_from_every_form(&table, &format!("{name}, {how}"));
    }
}

#[test]
fn every_arrow_type_comes_back_whole_sliced_and_empty() {
    for (name, table) in gold() {
        assert_comes_back_however_it_is_cut(table, &name);
    }
}

/// Three rows of each type that has children, made of six `items`.
fn parents(items: ArrayRef) -> Vec<ArrayRef> {
    let field = Arc::new(Field::new("item", items.data_type().clone(), true));
    let nulls = || Some(NullBuffer::from(vec![false, true, true]));
    let (all, half) = (|| items.clone(), || items.slice(2, 3));
    let union = |offsets, child| {
        let fields = UnionFields::from_iter([(3, field.clone())]);
        UnionArray::try_new(fields, vec![3; 3].into(), offsets, vec![child]).unwrap()
    };
    let offsets = OffsetBuffer::new(vec![1, 2, 5, 5].into());
    let (starts, sizes) = (vec![5, 0, 4].into(), vec![1, 1, 2].into());
    let mut parents: Vec<ArrayRef> = vec![
        Arc::new(ListArray::new(field.clone(), offsets, all(), nulls())),
        Arc::new(ListViewArray::new(field.clone(), starts, sizes, all(), nulls())),
        Arc::new(FixedSizeListArray::new(field.clone(), 2, all(), nulls())),
        Arc::new(StructArray::new(vec![field.clone()].into(), vec![half()], nulls())),
        Arc::new(union(None, half())),
        Arc::new(union(Some(vec![0, 2, 5].into()), all())),
        Arc::new(RunArray::try_new(&Int16Array::from(vec![1, 3]), &items.slice(1, 2)).unwrap()),
    ];
    if items.as_any_dictionary_opt().is_none() {
        parents.push(Arc::new(DictionaryArray::new(Int8Array::from(vec![2, 0, 1]), half())));
    }
    parents
}

#[test]
fn every_arrow_type_comes_back_from_inside_every_other() {
    for array in gold_arrays() {
        for parent in parents(array.slice(array.len() - 6, 6)) {
            let name = parent.data_type().to_string();
            assert_comes_back_however_it_is_cut(Table::of(parent), &name);
        }
    }
}

/// Copies of `good` that differ from it in one of its first `len` bytes.
fn mutations(good: &[u8], len: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..len).flat_map(|at| [(at, 0x01), (at, 0x04), (at, 0xff)]).map(|(at, mask)| {
        let mut bytes = good.to_vec();
        bytes[at] ^= mask;
        bytes
    })
}

fn assert_valid_or_corrupt(packed: Result<Vec<u8>>) {
    let read = packed.and_then(|packed| TableDecoder::open(Arc::new(Buffer::from_vec(packed))));
    match read.and_then(|decoder| Table::read(decoder.batches(None)?)) {
        Ok(table) => (table.batches.iter().flat_map(RecordBatch::columns))
            .for_each(|column| column.to_data().validate_full().unwrap()),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}"),
    }
}

#[test]
fn damage_under_repaired_checksums_gives_a_valid_table_or_corrupt() {
    let crc = |bytes: &[u8]| crc32fast::hash(bytes).to_le_bytes();
    for array in gold_arrays() {
        let good = Table::of(array.slice(0, 6)).packed();
        let trailer = good.len() - 18;
        let index = trailer - u32::from_le_bytes(*good[trailer..].first_chunk().unwrap()) as usize;
        let place_of = |chunk| good[index..].windows(4).position(|bytes| bytes == crc(chunk));
        // The values end the body, and any dictionary comes before them.
        let values = (0..index).find(|&start| place_of(&good[start..index]).is_some()).unwrap();
        let chunks = [0..values, values..index].into_iter().filter(|chunk| !chunk.is_empty());
        let mut sums: Vec<_> =
            chunks.map(|chunk| (index + place_of(&good[chunk.clone()]).unwrap(), chunk)).collect();
        sums.extend([(trailer + 4, index..trailer), (trailer + 10, trailer..trailer + 10)]);
        for mut bad in mutations(&good, trailer) {
            for (at, covered) in sums.clone() {
                let sum = crc(&bad[covered]);
                bad[at..at + 4].copy_from_slice(&sum);
            }
            assert_valid_or_corrupt(Ok(bad));
        }
    }
}

#[test]
fn damaged_flat_table_packs_to_a_valid_table_or_is_corrupt() {
    for array in gold_arrays() {
        let good = joined(&Table::of(array.slice(0, 6)).flat_pieces());
        for bad in mutations(&good, good.len()) {
            let mut packer = Packer::new(Kind::Table, Vec::new());
            assert_valid_or_corrupt(packer.push(bad.into()).and_then(|()| packer.finish()));
        }
    }
}

#[test]
fn checkpoint_with_an_empty_time_zone_can_be_read_by_its_writer() {
    let table = Table::of(Arc::new(TimestampSecondArray::from(vec![1]).with_timezone("")));
    let dir = tempdir().unwrap();
    let checkpoint = write_table(dir.path(), table.reader(), &Options::default()).unwrap();
    let expected = Table::of(Arc::new(TimestampSecondArray::from(vec![1])));
    expected.assert_is(checkpoint.batches(None).unwrap(), "no time zone");
}

#[test]
fn rows_without_columns_come_back() {
    let schema = Arc::new(Schema::empty());
    let options = RecordBatchOptions::new().with_row_count(Some(5));
    let batch = RecordBatch::try_new_with_options(schema.clone(), vec![], &options).unwrap();
    assert_comes_back_from_every_form(&Table { schema, batches: vec![batch; 2] }, "no columns");
}

fn trips() -> Table {
    let batch = || {
        let cities = (0..40).map(|row| [Some("Oslo"), Some("Lima"), None][row % 3]);
        RecordBatch::try_from_iter([
            ("id", Arc::new(Int64Array::from_iter_values(0..40)) as ArrayRef),
            ("city", Arc::new(DictionaryArray::<Int8Type>::from_iter(cities))),
        ])
        .unwrap()
    };
    Table { schema: batch().schema(), batches: vec![batch(), batch()] }
}

/// Checkpoints of two equally large parts, so that no mix-up shows in a file's size.
const SMALL_CHECKPOINTS: [fn(&Path) -> Checkpoint; 2] = [
    |path| write_table(path, trips().reader(), &Options::default().with_part_bytes(1)).unwrap(),
    |path| {
        let options = Options::default().with_part_bytes(200);
        write_bytes(path, Kind::Text, "ab".repeat(200).as_bytes(), &options).unwrap()
    },
];

fn failure(path: &Path) -> Error {
    Checkpoint::open(path).and_then(|checkpoint| checkpoint.verify()).unwrap_err()
}

#[test]
fn any_flipped_byte_cut_or_missing_file_is_corrupt() {
    for write in SMALL_CHECKPOINTS {
        let dir = tempdir().unwrap();
        let checkpoint = write(dir.path());
        assert_eq!(files(dir.path()).len(), 3);
        for file in files(dir.path()) {
            let name = file.file_name().unwrap().to_str().unwrap();
            let good = fs::read(&file).unwrap();
            let flips = mutations(&good, good.len());
            let cuts = (0..good.len()).map(|len| good[..len].to_vec());
            for bad in flips.chain(cuts).chain([good.repeat(2)]) {
                fs::write(&file, bad).unwrap();
                assert_says(failure(dir.path()), ErrorKind::Corrupt, name);
            }
            fs::remove_file(&file).unwrap();
            assert_says(failure(dir.path()), ErrorKind::Corrupt, name);
            fs::write(&file, good).unwrap();
        }
        checkpoint.verify().unwrap();
    }
}

#[test]
fn part_from_another_place_is_corrupt() {
    for write in SMALL_CHECKPOINTS {
        let (ours, theirs) = (tempdir().unwrap(), tempdir().unwrap());
        assert_ne!(write(ours.path()).id(), write(theirs.path()).id());
        let first = ours.path().join("part-00000");
        fs::copy(ours.path().join("part-00001"), &first).unwrap();
        assert_says(failure(ours.path()), ErrorKind::Corrupt, "written as part-00001");
        fs::copy(theirs.path().join("part-00000"), &first).unwrap();
        assert_says(failure(ours.path()), ErrorKind::Corrupt, "does not belong");
    }
}

#[test]
fn damage_is_located_and_spares_the_other_columns() {
    let dir = tempdir().unwrap();
    let checkpoint = SMALL_CHECKPOINTS[0](dir.path());
    let part = dir.path().join("part-00001");
    let mut bytes = fs::read(&part).unwrap();
    bytes[2] ^= 1;
    fs::write(part, bytes).unwrap();
    assert_says(failure(dir.path()), ErrorKind::Corrupt, "part-00001: column \"id\", chunk 0");
    trips().project(&[1]).assert_is(checkpoint.batches(Some(&[1])).unwrap(), "city");
}

#[test]
fn newer_version_is_refused_by_name() {
    let dir = tempdir().unwrap();
    SMALL_CHECKPOINTS[0](dir.path());
    let mut bytes = fs::read(dir.path().join("manifest")).unwrap();
    let trailer = bytes.last_chunk_mut::<18>().unwrap();
    trailer[9] = 2;
    let crc = crc32fast::hash(&trailer[..10]);
    trailer[10..14].copy_from_slice(&crc.to_le_bytes());
    fs::write(dir.path().join("manifest"), bytes).unwrap();
    assert_says(failure(dir.path()), ErrorKind::Invalid, "version 2");
}

#[test]
fn what_is_not_a_checkpoint_says_so() {
    let dir = tempdir().unwrap();
    let file = dir.path().join("file");
    assert_says(failure(&file), ErrorKind::NotFound, "no such directory");
    fs::write(&file, "text").unwrap();
    assert_says(failure(&file), ErrorKind::Invalid, "a file, not a checkpoint");
    assert_says(failure(dir.path()), ErrorKind::Invalid, "not a checkpoint");
}

#[test]
fn existing_path_is_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    let checkpoint = SMALL_CHECKPOINTS[0](&dir.path().join("made/on/demand"));
    for path in [dir.path(), checkpoint.path(), &checkpoint.path().join("manifest")] {
        let error = write_table(path, trips().reader(), &Options::default()).unwrap_err();
        assert_says(error, ErrorKind::Invalid, "already exists");
    }
    checkpoint.verify().unwrap();
}

#[test]
fn failed_write_leaves_nothing_behind() {
    let dir = tempdir().unwrap();
    for path in [&dir.path().join("new/parents"), dir.path()] {
        let gone = Error::new(ErrorKind::Unavailable, "the source has gone");
        let batches = trips().reader().chain([Err(gone.into())]);
        let reader = RecordBatchIterator::new(batches, trips().schema);
        let error = write_table(path, reader, &Options::default().with_part_bytes(1)).unwrap_err();
        assert_says(error, ErrorKind::Unavailable, "the source has gone");
        assert!(files(dir.path()).is_empty());
    }
}

#[test]
fn bytes_of_each_kind_come_back_across_parts() {
    let cases = [
        (Kind::Bytes, 0, 1),
        (Kind::Text, 5, 1),
        (Kind::Array, 9 << 20, 3),
        (Kind::Object, 10 << 20, 4),
    ];
    for (kind, len, parts) in cases {
        let dir = tempdir().unwrap();
        let bytes: Vec<_> = (0..len).map(|at| (at / 1001) as u8).collect();
        write_bytes(dir.path(), kind, &bytes[..], &Options::default().with_part_bytes(3 << 20))
            .unwrap();
        let checkpoint = Checkpoint::open(dir.path()).unwrap();
        assert_eq!((checkpoint.kind(), checkpoint.size(), checkpoint.rows()), (kind, len, None));
        assert_eq!(checkpoint.inspect().unwrap().parts.len(), parts);
        let mut read = Vec::new();
        checkpoint.reader().unwrap().read_to_end(&mut read).unwrap();
        assert!(read == bytes);
    }
}

#[test]
fn tables_and_bytes_are_not_confused() {
    let dir = tempdir().unwrap();
    let [table, text] = [0, 1].map(|n| SMALL_CHECKPOINTS[n](&dir.path().join(n.to_string())));
    assert_says(table.reader().err().unwrap(), ErrorKind::Invalid, "kind is table");
    assert_says(text.batches(None).err().unwrap(), ErrorKind::Invalid, "kind is text");
    let written = write_bytes(&dir.path().join("2"), Kind::Table, io::empty(), &Options::default());
    assert_says(written.unwrap_err(), ErrorKind::Invalid, "write_table");
}

#[test]
fn one_large_batch_rolls_into_parts_that_the_report_adds_up() {
    const ROWS: i64 = 5_000_000;
    let ids = Arc::new(Int64Array::from_iter_values(0..ROWS)) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("id", ids)]).unwrap();
    let table = Table { schema: batch.schema(), batches: vec![batch] };
    let dir = tempdir().unwrap();
    let options = Options::default().with_part_bytes(30 << 20);
    let checkpoint = write_table(dir.path(), table.reader(), &options).unwrap();

    let read = Table::read(checkpoint.batches(None).unwrap()).unwrap();
    let ids = read.batches.iter().flat_map(|b| b.column(0).as_primitive::<Int64Type>().values());
    assert!(ids.copied().eq(0..ROWS));

    let report = serde_json::to_value(checkpoint.inspect().unwrap()).unwrap();
    let on_disk: u64 = files(dir.path())[1..].iter().map(|f| f.metadata().unwrap().len()).sum();
    assert_eq!(report["parts"].as_array().unwrap().len(), 2);
    assert_eq!((&report["rows"], &report["stored_bytes"]), (&ROWS.into(), &on_disk.into()));
    let column = &report["columns"][0];
    assert_eq!((&column["type"], &column["encodings"][0]), (&"Int64".into(), &"constant".into()));
    assert_eq!(column["encodings"][1], "delta");
    assert_eq!(column["plain_bytes"], 8 * ROWS);
    assert!((1..on_disk).contains(&column["stored_bytes"].as_u64().unwrap()));
}

#[test]
fn examples_in_the_specification_are_what_is_written() {
    let spec = include_str!("../format-spec/checkpoint.md");
    let dump = |number: usize| -> Vec<u8> {
        let lines = spec.split("```").nth(2 * number + 1).unwrap().lines();
        let bytes = lines.filter_map(|line| line.split('|').next()).flat_map(str::split_whitespace);
        bytes.map(|hex| u8::from_str_radix(hex, 16).unwrap()).collect()
    };
    let batch = RecordBatch::try_from_iter([
        ("a", Arc::new(Int32Array::from(vec![Some(7), None, Some(9), Some(12)])) as ArrayRef),
        ("b", Arc::new(StringArray::from(vec!["ab", "c", "de", "f"]))),
    ])
    .unwrap();
    let packed = Table { schema: batch.schema(), batches: vec![batch] }.packed();
    assert_eq!(packed[..dump(0).len()], dump(0));

    let mut packer = Packer::new(Kind::Text, Vec::new());
    packer.push(Buffer::from(b"hello")).unwrap();
    assert_eq!(packer.finish().unwrap(), dump(1));
}
