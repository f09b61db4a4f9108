use arrow_array::{cast::AsArray, types::*, *};
use arrow_schema::{DataType, Field, Schema, TimeUnit, UnionFields};

use super::*;
use crate::{
    codec::{MAX_SCHEMA_DEPTH, Packer, TableDecoder, TableEncoder, flat, project, schema},
    types::Kind,
};

pub fn batch(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("a", Arc::new(array) as ArrayRef)]).unwrap()
}

pub fn pack(batches: &[RecordBatch]) -> Vec<u8> {
    let mut encoder = TableEncoder::new(Vec::new(), batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| encoder.write(batch).unwrap());
    encoder.finish().unwrap()
}

pub fn unpack(packed: Vec<u8>) -> Vec<RecordBatch> {
    let decoder = TableDecoder::open(Arc::new(Buffer::from_vec(packed))).unwrap();
    decoder.batches(None).unwrap().map(Result::unwrap).collect()
}

fn flatten(batches: &[RecordBatch]) -> Buffer {
    let mut encoder = flat::Encoder::new(batches[0].schema_ref()).unwrap();
    let mut pieces: Vec<_> = batches.iter().flat_map(|b| encoder.encode(b).unwrap()).collect();
    pieces.extend(encoder.finish().unwrap());
    Buffer::from_slice_ref(pieces.iter().map(Buffer::as_slice).collect::<Vec<_>>().concat())
}

fn unflatten(stream: Buffer) -> Vec<RecordBatch> {
    // SAFETY: every caller passes what `flatten` returned.
    unsafe { flat::read(stream, None) }.unwrap().map(Result::unwrap).collect()
}

fn words(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("a string too long to be inlined: {number}"))
}

#[test]
fn huge_batch_is_cut_even_when_its_rows_differ_in_size() {
    let long = "x".repeat(10_000);
    let rows = (0..100_000).map(|row| if row < 4000 { &long } else { "short" });
    let whole = batch(StringArray::from_iter_values(rows));
    let mut start = 0;
    for group in unpack(pack(std::slice::from_ref(&whole))) {
        assert!(group.get_array_memory_size() < 11 << 20);
        assert!(group == whole.slice(start, group.num_rows()));
        start += group.num_rows();
    }
    assert_eq!(start, whole.num_rows());
}

#[test]
fn large_value_that_many_rows_share_is_stored_once() {
    let value = noise(11 << 20);
    let values = BinaryArray::from_iter_values([&value]);
    let runs = RunArray::<Int32Type>::try_new(&Int32Array::from(vec![16]), &values).unwrap();
    let view = BinaryViewArray::from_iter_values([&value]);
    let views = arrow_select::take::take(&view, &UInt8Array::from_value(0, 16), None).unwrap();
    for table in [[batch(runs)], [batch(views)]] {
        let packed = pack(&table);
        assert!(packed.len() < 12 << 20);
        assert!(unpack(packed) == table);
    }
}

#[test]
fn type_that_cannot_be_read_back_is_refused() {
    let twice = |values| DataType::Dictionary(Box::new(DataType::Int8), Box::new(values));
    let types = [DataType::Time32(TimeUnit::Nanosecond), twice(twice(DataType::Utf8))];
    for data_type in types {
        let schema = Arc::new(Schema::new(vec![Field::new("a", data_type, true)]));
        assert_eq!(flat::Encoder::new(&schema).err().unwrap().kind(), ErrorKind::Invalid);
        assert_eq!(TableEncoder::new(io::sink(), schema).err().unwrap().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn tiny_batches_are_joined() {
    let keys =
        Int8Array::from_iter((0..3000).map(|row| (row % 7 > 0).then_some((row % 100) as i8)));
    let labels = DictionaryArray::new(keys, Arc::new(StringArray::from_iter_values(words(100))));
    let whole = RecordBatch::try_from_iter([
        ("label", Arc::new(labels) as ArrayRef),
        ("text", Arc::new(StringViewArray::from_iter_values(words(3000)))),
    ])
    .unwrap();
    let rows: Vec<_> = (0..3000).map(|row| whole.slice(row, 1)).collect();
    assert!(unpack(pack(&rows)) == [whole]);
}

#[test]
fn dictionary_is_stored_once_and_may_change() {
    let labels = |values: &ArrayRef, rows| {
        batch(DictionaryArray::new(Int64Array::from_value(1, rows), values.clone()))
    };
    let large: ArrayRef = Arc::new(BinaryArray::from_iter_values(noise(1 << 20).chunks(32)));
    let small: ArrayRef = Arc::new(BinaryArray::from_iter_values([b"unused", b"chosen"]));
    let batches = [labels(&large, 4_000_000), labels(&small, 5), labels(&small, 5)];
    let packed = pack(&batches);
    let usage = TableDecoder::open(Arc::new(Buffer::from(packed.clone()))).unwrap().usage()[0];
    let dictionary_bytes = usage.plain_bytes - 8 * 4_000_010;
    assert!((1 << 20..3 << 19).contains(&dictionary_bytes), "{usage:?}");
    let groups = unpack(packed);
    let (last, earlier) = groups.split_last().unwrap();
    let values = |group: &RecordBatch| group.column(0).as_any_dictionary().values().clone();
    assert!(earlier.len() > 3 && earlier.iter().all(|group| *values(group) == *large));
    assert_eq!((last.num_rows(), &values(last)), (10, &small));
    assert!(unflatten(flatten(&batches)) == batches);

    assert_eq!(&values(&unpack(pack(&[labels(&small, 0)]))[0]), &small);
}

#[test]
fn small_slice_leaves_its_parent_behind() {
    const ROWS: i32 = 20_000;
    let strings = StringViewArray::from_iter_values(words(ROWS as usize));
    let ends = Int32Array::from_iter_values(1..=ROWS);
    let runs = RunArray::<Int32Type>::try_new(&ends, &strings).unwrap();
    let scattered = || (0..ROWS).map(|row| row * 7919 % ROWS).collect();
    let mut arrays: Vec<ArrayRef> = vec![Arc::new(strings), Arc::new(runs)];
    for _ in 0..2 {
        for items in arrays.clone() {
            let field = Arc::new(Field::new("item", items.data_type().clone(), true));
            let ones = vec![1; ROWS as usize].into();
            arrays.push(Arc::new(ListViewArray::new(
                field.clone(),
                scattered(),
                ones,
                items.clone(),
                None,
            )));
            let (fields, ids) =
                (UnionFields::from_iter([(3, field)]), vec![3; ROWS as usize].into());
            let offsets = Some((0..ROWS).collect());
            arrays.push(Arc::new(UnionArray::try_new(fields, ids, offsets, vec![items]).unwrap()));
        }
    }
    for array in arrays {
        let slice = [batch(array.slice(9000, 10))];
        let (stream, packed) = (flatten(&slice), pack(&slice));
        assert!(stream.len() < 4096 && packed.len() < 4096, "{}", array.data_type());
        assert_eq!(unflatten(stream), slice);
        assert_eq!(unpack(packed), slice);
    }
}

#[test]
fn flat_read_borrows_the_stream_and_needs_it_aligned() {
    let stream = flatten(&[batch(Int64Array::from_iter_values(0..100))]);
    let values = unflatten(stream.clone())[0].column(0).to_data().buffers()[0].as_ptr();
    assert!(stream.as_ptr_range().contains(&values));
    assert_eq!((values.addr() - stream.as_ptr().addr()) % flat::ALIGNMENT_BYTES, 0);

    let shifted = Buffer::from_slice_ref([&[0], stream.as_slice()].concat()).slice(1);
    // SAFETY: the bytes are what `flatten` returned.
    assert_eq!(unsafe { flat::read(shifted, None) }.err().unwrap().kind(), ErrorKind::Invalid);
}

#[test]
fn projection_reads_only_its_columns() {
    let column = |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let values = UInt64Array::from_iter_values((0..500).map(|_| random.u64(..)));
        (format!("c{seed}"), Arc::new(values) as ArrayRef)
    };
    let wide = RecordBatch::try_from_iter((0..1000).map(column)).unwrap();
    let source = Watched::new(pack(std::slice::from_ref(&wide)), usize::MAX);
    let decoder = TableDecoder::open(source.clone()).unwrap();
    source.take_reads();

    let projection = [900, 5, 6, 5];
    let read = decoder.batches(Some(&projection)).unwrap().next().unwrap().unwrap();
    assert_eq!(read, wide.project(&projection).unwrap());
    let chunk = |column: usize| decoder.usage()[column].stored_bytes as usize;
    assert_eq!(source.take_reads(), [chunk(5) + chunk(6), chunk(900)]);
    assert_eq!(decoder.batches(Some(&[1000])).err().unwrap().kind(), ErrorKind::Invalid);
}

#[test]
fn no_two_decoded_buffers_share_memory() {
    let zeros = || Arc::new(Int64Array::from_value(0, 100_000)) as ArrayRef;
    let labels = Arc::new(DictionaryArray::<Int8Type>::from_iter(vec!["same"; 100_000]));
    let table =
        RecordBatch::try_from_iter([("a", zeros()), ("b", zeros()), ("c", labels)]).unwrap();
    let decoder = TableDecoder::open(Arc::new(Buffer::from_vec(pack(&[table])))).unwrap();
    let read = || decoder.batches(Some(&[0, 1, 0, 2, 2])).unwrap().map(Result::unwrap);
    let batches: Vec<_> = read().chain(read()).collect();
    let mut ranges = Vec::new();
    for column in batches.iter().flat_map(RecordBatch::columns).map(Array::to_data) {
        let children = column.child_data().iter().flat_map(|child| child.buffers());
        ranges.extend(column.buffers().iter().chain(children).map(|bytes| bytes.as_ptr_range()));
    }
    ranges.sort_by_key(|range| range.start);
    assert_eq!(ranges.len(), 18);
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
}

#[test]
fn errors_from_underneath_keep_their_kind() {
    let table = batch(UInt8Array::from(noise(1 << 20)));
    let mut encoder = TableEncoder::new(FullOnce::default(), table.schema()).unwrap();
    encoder.write(&table).unwrap();
    assert_eq!(encoder.finish().unwrap_err().kind(), ErrorKind::StoreFull);

    let decoder = TableDecoder::open(Watched::new(pack(&[table]), 1)).unwrap();
    let mut batches = decoder.batches(None).unwrap();
    assert_eq!(Error::from(batches.next().unwrap().unwrap_err()).kind(), ErrorKind::Unavailable);
    assert!(batches.next().is_none());
}

#[test]
fn batch_of_another_schema_is_refused() {
    let (ints, floats) = (batch(Int8Array::from(vec![1])), batch(Float32Array::from(vec![1.0])));
    let flat = flat::Encoder::new(&ints.schema()).unwrap().encode(&floats).unwrap_err();
    let packed = TableEncoder::new(Vec::new(), ints.schema()).unwrap().write(&floats).unwrap_err();
    assert_eq!((flat.kind(), &flat), (ErrorKind::Invalid, &packed));
    assert!(flat.to_string().contains("Float32"), "{flat}");
}

#[test]
fn deepest_schema_comes_back_and_a_deeper_one_is_refused() {
    let nest = |array: ArrayRef| -> ArrayRef {
        let field = Arc::new(Field::new("inner", array.data_type().clone(), true));
        Arc::new(StructArray::from(vec![(field, array)]))
    };
    let leaf: ArrayRef = Arc::new(DictionaryArray::<Int8Type>::from_iter(["leaf"]));
    let deepest = (1..MAX_SCHEMA_DEPTH).fold(leaf, |array, _| nest(array));
    let table = [batch(deepest.clone())];
    let mut packer = Packer::new(Kind::Table, Vec::new());
    packer.push(flatten(&table)).unwrap();
    assert_eq!(unpack(packer.finish().unwrap()), table);

    let refused = flat::Encoder::new(&batch(nest(deepest)).schema()).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Invalid);
}

#[test]
fn schema_that_repeats_one_field_by_reference_is_corrupt() {
    use arrow_ipc as ipc;
    let read = |copies: usize| {
        let out = &mut flatbuffers::FlatBufferBuilder::new();
        let name = Some(out.create_string(&"a".repeat(1000)));
        let type_ = Some(ipc::Null::create(out, &ipc::NullArgs {}).as_union_value());
        let field =
            ipc::FieldArgs { name, type_type: ipc::Type::Null, type_, ..Default::default() };
        let field = ipc::Field::create(out, &field);
        let fields = Some(out.create_vector(&vec![field; copies]));
        let header = ipc::Schema::create(out, &ipc::SchemaArgs { fields, ..Default::default() });
        let (header_type, header) = (ipc::MessageHeader::Schema, Some(header.as_union_value()));
        let message = ipc::MessageArgs { header_type, header, ..Default::default() };
        let message = ipc::Message::create(out, &message);
        out.finish(message, None);
        schema::from_bytes(out.finished_data()).map_err(|error| error.kind())
    };
    assert_eq!((read(2).err(), read(1000).err()), (None, Some(ErrorKind::Corrupt)));
}

#[test]
fn schema_of_many_of_the_smallest_fields_comes_back() {
    let schema = Schema::new(vec![Field::new("", DataType::Null, false); 10_000]);
    assert_eq!(*schema::from_bytes(&schema::to_bytes(&schema)).unwrap(), schema);
}

#[test]
fn packer_refuses_a_table_that_is_cut_short_or_invalid() {
    let pack = |stream: Buffer| {
        let mut packer = Packer::new(Kind::Table, Vec::new());
        packer.push(stream).and_then(|()| packer.finish()).unwrap_err().kind()
    };
    let stream = flatten(&[batch(StringArray::from(vec!["marker"]))]);
    for len in 0..stream.len() {
        assert_eq!(pack(stream.slice_with_length(0, len)), ErrorKind::Corrupt);
    }
    let mut not_utf8 = stream.to_vec();
    not_utf8[stream.windows(6).position(|bytes| bytes == b"marker").unwrap()] = 0xff;
    assert_eq!(pack(Buffer::from_vec(not_utf8)), ErrorKind::Corrupt);
}

#[test]
fn columns_are_found_by_name() {
    let fields =
        ["price", "twin", "twin", "day"].map(|name| Field::new(name, DataType::Int8, true));
    let schema = Schema::new(fields.to_vec());
    assert_eq!(project(&schema, &["day", "price"]).unwrap(), [3, 0]);
    for (name, says) in [("twin", "ambiguous"), ("prise", "mean \"price\""), ("zzz", "\"day\"")] {
        let error = project(&schema, &[name]).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(says), "{error}");
    }
}
