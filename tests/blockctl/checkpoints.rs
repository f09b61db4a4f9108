//! `checkpoint`, `restore`, `inspect` and `verify`.

use std::path::Path;

use arrow_array::RecordBatchIterator;
use blockd::{Level, checkpoint};

use crate::support::*;

fn write_checkpoint(shell: &Shell) {
    let table = trips(0..5000);
    let batches = RecordBatchIterator::new([Ok(table.clone())], table.schema());
    checkpoint::write_table(&shell.path("saved"), batches, &Default::default()).unwrap();
}

#[test]
fn a_checkpoint_is_restored_from_the_path_that_was_printed() {
    let shell = Shell::new();
    shell.client().put("trips", &trips(0..5000), Level::default()).unwrap();
    shell.client().put("note", "hello", Level::default()).unwrap();
    assert!(Path::new(shell.ok("checkpoint trips saved").trim_end()).ends_with("saved"));
    shell.fails("checkpoint trips saved", &["already exists", "Choose another"]);
    shell.ok("restore saved again --level memory-only-ser");
    assert_eq!(shell.table("again"), trips(0..5000));
    assert_eq!(shell.client().info("again").unwrap().level, Level::MEMORY_ONLY_SER);

    let chosen = shell.ok("checkpoint note");
    let chosen = Path::new(chosen.trim_end()).strip_prefix(shell.path("")).unwrap();
    shell.ok(&format!("restore {} again", chosen.display()));
    assert_eq!(shell.ok("get again"), "hello");
}

#[test]
fn inspect_and_verify_need_no_daemon() {
    let shell = Shell::bare();
    write_checkpoint(&shell);
    assert_has(&shell.ok("inspect saved"), &["table of 5,000 rows", "city", "Utf8", "part-00000"]);
    let report = shell.json("inspect saved --json");
    assert!(report["rows"] == 5000 && report["columns"][2]["name"] == "km", "{report}");
    assert_has(&shell.ok("verify saved"), &["intact", "5,000 rows"]);
    shell.fails("verify absent", &["absent", "no such directory"]);
    assert_eq!(shell.files(), ["saved"]);
}

#[test]
fn damage_is_located_by_verify_and_refused_by_restore() {
    let shell = Shell::new();
    write_checkpoint(&shell);
    let mut part = shell.read("saved/part-00000");
    part[0] ^= 1;
    shell.write("saved/part-00000", part);
    let verdict = shell.run("verify saved");
    assert_eq!(verdict.status.code(), Some(1));
    failed(verdict, &["part-00000", "\"id\""]);

    shell.client().put("trips", "old", Level::default()).unwrap();
    shell.fails("restore saved trips", &["part-00000"]);
    assert_eq!(shell.ok("get trips"), "old");
}
