//! `import`.

use std::sync::Arc;

use arrow_array::{Int32Array, Int64Array, RecordBatch, StringArray};
use blockd::Level;

use crate::support::*;

#[test]
fn each_format_is_known_by_its_content_in_a_file_or_a_pipe() {
    let (shell, table) = (Shell::new(), trips(0..5000));
    let stream = arrow_stream(&[trips(0..1), trips(1..5000)]);
    for bytes in [parquet(&table, 700), arrow_file(&table), stream] {
        shell.write("in.csv", &bytes);
        assert_eq!(shell.ok("import file in.csv"), "imported 5,000 rows and 3 columns\n");
        succeeded(shell.pipe(&bytes, "import pipe - --level disk-only"));
        assert_eq!(shell.table("file"), table);
        assert_eq!(shell.table("pipe"), table);
    }
}

#[test]
fn rows_keep_their_order_in_row_groups_of_any_size() {
    let shell = Shell::new();
    for (rows, group_rows) in [(0, 1), (300, 1), (700_000, 300_000)] {
        shell.write("in", parquet(&trips(0..rows), group_rows));
        shell.ok("import trips in");
        assert!(shell.table("trips") == trips(0..rows), "{rows} rows");
    }
}

#[test]
fn long_values_that_a_dictionary_hides_are_decoded_a_few_at_a_time() {
    let (shell, page) = (Shell::new(), "x".repeat(100_000));
    let pages = StringArray::from_iter_values((0..400).map(|_| &page));
    shell.write("in", parquet(&batch([("page", Arc::new(pages))]), 400));
    shell.ok("import pages in --level memory-only");
    let batches = shell.client().table("pages").unwrap().collect().unwrap();
    assert_eq!(Vec::from_iter(batches.iter().map(RecordBatch::num_rows)), [80; 5]);
}

#[test]
fn several_files_make_one_table_even_if_only_some_allow_nulls() {
    let shell = Shell::new();
    let first = trips(0..2);
    let names = ["id", "city", "km"].into_iter();
    let required = RecordBatch::try_from_iter(names.zip(first.columns().to_vec())).unwrap();
    shell.write("a", parquet(&required, 10));
    shell.write("b", arrow_file(&trips(2..50)));
    succeeded(shell.pipe(&arrow_stream(&[trips(50..90)]), "import trips a b -"));
    assert_eq!(shell.table("trips"), trips(0..90));
}

#[test]
fn files_that_differ_are_refused_by_file_and_column() {
    let shell = Shell::bare();
    shell.write("a", parquet(&trips(0..5), 10));
    for (other, difference) in [
        (
            batch([("id", Arc::new(Int32Array::from(vec![1])))]),
            "\"id\" is Int32 here, but Int64 in a",
        ),
        (batch([("key", Arc::new(Int64Array::from(vec![1])))]), "\"key\" here, but \"id\" in a"),
        (trips(0..5).project(&[0, 1]).unwrap(), "missing here, but \"km\" in a"),
    ] {
        shell.write("b", arrow_file(&other));
        shell.fails("import trips a b", &["cannot import b", difference, "separate names"]);
    }
}

#[test]
fn a_csv_or_other_foreign_file_gets_advice_and_the_value_stays() {
    let shell = Shell::new();
    shell.client().put("trips", &trips(0..5), Level::default()).unwrap();
    for (bytes, cause, remedy) in [
        (&b"id,city\n1,Oslo\n"[..], "looks like CSV", "read_csv"),
        (b"\n[{\"id\": 1}]", "looks like JSON", "read_json"),
        (b"", "is empty", "Check what wrote it"),
        (b"\x1f\x8b\x08\0", "compressed", "Unpack it"),
        (b"\0\x01\x02", "not Parquet or Arrow", "Convert it"),
    ] {
        shell.write("in.parquet", bytes);
        shell.fails("import trips in.parquet", &["in.parquet", cause, remedy, "blockctl put"]);
    }
    assert_eq!(shell.table("trips"), trips(0..5));
}

#[test]
fn a_damaged_parquet_file_is_named_and_the_value_stays() {
    let shell = Shell::new();
    shell.client().put("trips", &trips(0..5), Level::default()).unwrap();
    let whole = parquet(&trips(0..400_000), 100_000);
    let mut overwritten = whole.clone();
    overwritten[whole.len() * 3 / 4..whole.len() * 7 / 8].fill(0xee);
    shell.write("good", parquet(&trips(0..10), 10));
    for bytes in [&whole[..4], &whole[..whole.len() / 2], &overwritten] {
        shell.write("bad", bytes);
        let phrases = ["cannot import bad", "Parquet file is damaged", "another copy"];
        shell.fails("import trips good bad", &phrases);
    }
    assert_eq!(shell.table("trips"), trips(0..5));
    assert_eq!(shell.json("stats --json")["tiers"]["off_heap"]["reserved"], 0);
}

#[test]
fn a_stream_must_end_at_its_end_marker() {
    let (shell, whole) = (Shell::new(), arrow_stream(&[trips(0..10), trips(10..20)]));
    let between_batches = arrow_stream(&[trips(0..10)]).len() - 8;
    for len in [between_batches, between_batches + 2, whole.len() - 50] {
        failed(
            shell.pipe(&whole[..len], "import t -"),
            &["standard input", "before its end marker"],
        );
    }
    failed(shell.pipe(&whole.repeat(2), "import t -"), &["more after its end marker"]);
    assert!(!shell.client().contains("t").unwrap());
}

#[test]
fn invalid_arrow_data_is_not_stored() {
    let shell = Shell::new();
    let mut bytes = arrow_file(&trips(0..10));
    let text = bytes.windows(6).position(|window| window == b"city 0").unwrap();
    bytes[text] = 0xff;
    shell.write("bad", bytes);
    shell.fails("import trips bad", &["cannot import bad", "UTF8"]);
    assert!(!shell.client().contains("trips").unwrap());
}

#[test]
fn random_damage_gives_a_valid_table_or_a_clear_error() {
    let (shell, table, mut rng) = (Shell::new(), trips(0..40), fastrand::Rng::with_seed(7));
    for whole in [parquet(&table, 25), arrow_file(&table), arrow_stream(&[table])] {
        for _ in 0..60 {
            let mut bytes = whole.clone();
            (0..3).for_each(|_| bytes[rng.usize(..whole.len())] = rng.u8(..));
            shell.write("in", bytes);
            let output = shell.run("import trips in --level memory-only");
            if !output.status.success() {
                failed(output, &["cannot import in"]);
                continue;
            }
            for batch in shell.client().table("trips").unwrap().collect().unwrap() {
                assert!(batch.columns().iter().all(|of| of.to_data().validate_full().is_ok()));
            }
        }
    }
}

#[test]
fn a_page_that_fails_its_checksum_is_refused() {
    // From PyArrow, with `write_page_checksum=True`: the Rust writer has no checksums.
    let (shell, mut bytes) = (Shell::new(), include_bytes!("checksummed.parquet").to_vec());
    succeeded(shell.pipe(&bytes, "import words -"));
    let word = bytes.windows(5).position(|window| window == b"check").unwrap();
    bytes[word] = b'C';
    failed(shell.pipe(&bytes, "import words -"), &["damaged", "CRC"]);
}
