//! Whole parts, of tables and of bytes.

use std::{io::Write, sync::Arc};

use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, UnionFields};
use blockd::{
    Result,
    codec::{BytesDecoder, BytesEncoder, ReadAt, TableDecoder, TableEncoder},
};
use fastrand::Rng;

use crate::{MAX_PLAIN_BYTES, container, generate, golden, memory};

pub fn run(input: &[u8]) -> Result<()> {
    let file = container::seal(input);
    match BytesDecoder::open(file.clone()) {
        Ok(part) => read_bytes(&part),
        Err(error) => {
            crate::assert_is_refusal(&error);
            read_table(&TableDecoder::open(file)?)
        }
    }
}

/// Whether a part of this plain size is small enough to decode.
fn admit(plain_bytes: u64) -> bool {
    let is_small = plain_bytes <= MAX_PLAIN_BYTES as u64;
    memory::declare(if is_small { plain_bytes as usize } else { 0 });
    is_small
}

/// A stretch that starts and ends within frames is the same as in the whole.
fn read_bytes(part: &BytesDecoder) -> Result<()> {
    if !admit(part.size()) {
        return Ok(());
    }
    let whole = part.read_at(0, part.size() as usize)?;
    let (start, len) = (whole.len() / 3, whole.len() / 2);
    assert!(part.read_at(start as u64, len).unwrap() == whole.slice_with_length(start, len));
    Ok(())
}

/// The batches are valid and have the rows that the index gives, and a column can be read alone.
fn read_table(part: &TableDecoder) -> Result<()> {
    let columns = part.usage().len();
    if !admit(part.plain_bytes()) {
        return Ok(());
    }
    let rows = count_valid_rows(part, None)?;
    assert_eq!(rows, part.rows());
    if columns > 1 {
        assert_eq!(count_valid_rows(part, Some(&[columns - 1])).unwrap(), rows);
    }
    Ok(())
}

fn count_valid_rows(part: &TableDecoder, projection: Option<&[usize]>) -> Result<u64> {
    part.batches(projection)?.try_fold(0u64, |rows, batch| {
        let batch = batch?;
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        Ok(rows.saturating_add(batch.num_rows() as u64))
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut files = golden::files("part-00000");
    for column in golden::columns() {
        files.push(pack_table(&column.slice(0, column.num_rows().min(40))));
    }
    let random = &mut Rng::with_seed(0);
    for _ in 0..40 {
        let rows = random.usize(..40);
        let columns = ["a", "b"].map(|name| (name, generate::array(random, rows, 3)));
        files.push(pack_table(&RecordBatch::try_from_iter(columns).unwrap()));
    }
    // Nulls have no plain size, so a mutation can change their number and nothing else.
    let items: [ArrayRef; 3] = [
        Arc::new(NullArray::new(4)),
        Arc::new(StructArray::new_empty_fields(4, None)),
        Arc::new(Int8Array::from(vec![Some(1), None, Some(3), Some(4)])),
    ];
    let once: Vec<_> = items.into_iter().flat_map(nestings).collect();
    let twice = once.iter().cloned().flat_map(nestings).filter(|_| random.u8(..4) == 0);
    for array in once.iter().cloned().chain(twice) {
        files.push(pack_table(&RecordBatch::try_from_iter([("a", array)]).unwrap()));
    }
    let text = generate::sentences(random, 100, 20, 5).concat();
    for len in [0, 20, 1000, 2 * BytesDecoder::FRAME_BYTES + 100] {
        let mut encoder = BytesEncoder::new(Vec::new());
        encoder.write_all(&text.bytes().cycle().take(len).collect::<Vec<_>>()).unwrap();
        files.push(encoder.finish().unwrap());
    }
    files.iter().map(|file| container::unseal(file)).collect()
}

/// Four `items` within each type that has children, as four rows.
fn nestings(items: ArrayRef) -> Vec<ArrayRef> {
    let field = Arc::new(Field::new("item", items.data_type().clone(), true));
    let (field, items) = (|| field.clone(), || items.clone());
    let nulls = || Some(vec![true, true, false, true].into());
    let union = |offsets| {
        let fields = UnionFields::try_new([5], [field()]).unwrap();
        UnionArray::try_new(fields, vec![5; 4].into(), offsets, vec![items()]).unwrap()
    };
    let (lengths, starts, sizes) = ([1, 2, 0, 1], vec![2, 0, 0, 1], vec![2, 4, 0, 1]);
    let mut nested: Vec<ArrayRef> = vec![
        Arc::new(ListArray::new(field(), OffsetBuffer::from_lengths(lengths), items(), nulls())),
        Arc::new(LargeListArray::new(field(), OffsetBuffer::from_lengths(lengths), items(), None)),
        Arc::new(ListViewArray::new(field(), starts.into(), sizes.into(), items(), nulls())),
        Arc::new(FixedSizeListArray::new(field(), 1, items(), None)),
        Arc::new(StructArray::new(vec![field()].into(), vec![items()], None)),
        Arc::new(union(None)),
        Arc::new(union(Some(vec![0, 1, 2, 3].into()))),
        Arc::new(RunArray::try_new(&Int64Array::from(vec![1, 2, 3, 4]), &items()).unwrap()),
    ];
    if !matches!(field().data_type(), DataType::Dictionary(..)) {
        nested.push(Arc::new(DictionaryArray::new(UInt8Array::from(vec![3, 0, 0, 1]), items())));
    }
    nested
}

fn pack_table(table: &RecordBatch) -> Vec<u8> {
    let mut encoder = TableEncoder::new(Vec::new(), table.schema()).unwrap();
    encoder.write(table).unwrap();
    encoder.finish().unwrap()
}
