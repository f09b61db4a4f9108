//! `export`.

use std::{ops::Range, sync::Arc};

use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int32Array, ListArray, RecordBatch, UnionArray,
    types::Int8Type,
};
use arrow_buffer::OffsetBuffer;
use arrow_ipc::reader::FileReader;
use arrow_schema::{DataType, Field};
use arrow_select::concat::concat_batches;
use blockd::{Level, Source};
use parquet::{arrow::arrow_reader::ParquetRecordBatchReaderBuilder, basic::Compression};

use crate::support::*;

fn read_arrow(shell: &Shell, name: &str) -> Vec<RecordBatch> {
    FileReader::try_new(open(shell, name), None).unwrap().map(Result::unwrap).collect()
}

/// A dictionary column, and the same inside lists.
fn labels(range: Range<usize>) -> RecordBatch {
    let labels = Vec::from_iter(range.map(|n| (n % 7 != 0).then(|| format!("label {n}"))));
    let flat: DictionaryArray<Int8Type> = labels.iter().map(Option::as_deref).collect();
    let item = Arc::new(Field::new_list_field(flat.data_type().clone(), true));
    let (offsets, flat) = (OffsetBuffer::from_lengths(vec![1; flat.len()]), Arc::new(flat));
    let nested = ListArray::new(item, offsets, flat.clone(), None);
    batch([("flat", flat), ("nested", Arc::new(nested))])
}

fn put_batches(shell: &Shell, name: &str, batches: &[RecordBatch]) {
    let table = Source::table(batches[0].schema(), batches.to_vec());
    shell.client().put(name, table, Level::default()).unwrap();
}

#[test]
fn the_extension_chooses_the_format_in_any_letter_case() {
    let shell = Shell::new();
    for (rows, level) in [(0, Level::OFF_HEAP), (70_000, Level::OFF_HEAP), (900, Level::DISK_ONLY)]
    {
        let table = trips(0..rows);
        shell.client().put("trips", &table, level).unwrap();
        shell.ok("export trips out.ARROW");
        assert!(
            concat_batches(&table.schema(), &read_arrow(&shell, "out.ARROW")).unwrap() == table
        );

        shell.ok("export trips out.Parquet");
        let file = ParquetRecordBatchReaderBuilder::try_new(open(&shell, "out.Parquet")).unwrap();
        let mut chunks = file.metadata().row_groups().iter().flat_map(|group| group.columns());
        assert!(chunks.all(|chunk| matches!(chunk.compression(), Compression::ZSTD(_))));
        let batches = Vec::from_iter(file.build().unwrap().map(Result::unwrap));
        assert!(concat_batches(&table.schema(), &batches).unwrap() == table);
    }
}

#[test]
fn a_long_table_is_cut_into_row_groups() {
    let shell = Shell::new();
    let table =
        batch([("n", Arc::new(Int32Array::from_iter_values((0..1_100_000).map(|n| n / 999))))]);
    shell.client().put("long", &table, Level::MEMORY_ONLY).unwrap();
    shell.ok("export long out.parquet");
    let file = ParquetRecordBatchReaderBuilder::try_new(open(&shell, "out.parquet")).unwrap();
    assert_eq!(file.metadata().num_row_groups(), 2);
    shell.ok("import again out.parquet");
    assert!(shell.table("again") == table);
}

#[test]
fn batches_with_their_own_dictionaries_fit_one_arrow_file() {
    let (shell, batches) =
        (Shell::new(), [labels(0..60), labels(7..8), labels(30..100), labels(0..60)]);
    put_batches(&shell, "labels", &batches);
    shell.ok("export labels out.arrow");
    assert_eq!(read_arrow(&shell, "out.arrow"), batches);

    put_batches(&shell, "labels", &[labels(0..100), labels(100..200)]);
    shell.fails("export labels out.arrow", &["\"flat\"", "too many for Int8", ".parquet"]);
}

#[test]
fn what_cannot_be_exported_is_refused_and_the_old_file_stays() {
    let shell = Shell::new();
    let fields = [(0, Arc::new(Field::new("n", DataType::Int32, true)))].into_iter().collect();
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let union = UnionArray::try_new(fields, vec![0].into(), None, vec![numbers]).unwrap();
    put_batches(&shell, "mixed", &[batch([("either", Arc::new(union))])]);
    shell.client().put("note", "hello", Level::default()).unwrap();
    shell.write("old.parquet", "precious");

    shell.fails("export mixed old.parquet", &["\"either\"", "Export it as .arrow"]);
    shell.fails("export note old.parquet", &["\"note\"", "not table", "blockctl get"]);
    shell.fails("export mixed out.csv", &["out.csv", ".parquet or .arrow"]);
    assert_eq!(shell.read("old.parquet"), b"precious");
    assert_eq!(shell.files(), ["data", "old.parquet"]);
}
