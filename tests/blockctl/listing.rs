//! `ls`, `head` and `stats`.

use std::sync::Arc;

use arrow_array::{BooleanArray, Float64Array, ListArray, StringArray, types::Int32Type};
use blockd::{Level, Source};
use serde_json::json;

use crate::support::*;

/// The words of each line.
fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn ls_lists_the_names_with_a_prefix() {
    let shell = Shell::new();
    assert_eq!(shell.json("ls --json"), json!([]));
    shell.client().put("raw/trips", &trips(0..1200), Level::MEMORY_ONLY).unwrap();
    shell.client().put("note", "hello", Level::DISK_ONLY).unwrap();
    let listing = shell.ok("ls");
    let lines = words(&listing);
    assert_eq!(lines[1][..7], ["note", "text", "-", "5", "B", "DISK_ONLY", "disk"]);
    assert_eq!(lines[2][..3], ["raw/trips", "table", "1,200"]);
    let listed = shell.json("ls raw/ --json");
    assert_eq!(listed, json!([shell.client().info("raw/trips").unwrap()]));
}

#[test]
fn after_a_crash_ls_shows_what_is_lost_and_flush_has_saved_the_rest() {
    let mut shell = Shell::new();
    shell.client().put("fleeting", "a", Level::MEMORY_ONLY).unwrap();
    shell.client().put("saved", "b", Level::MEMORY_AND_DISK).unwrap();
    shell.ok("flush");
    shell.crash_and_restart();
    let listing = shell.ok("ls");
    let lost = Vec::from_iter(words(&listing).into_iter().filter(|line| line.contains(&"LOST")));
    assert_eq!(Vec::from_iter(lost.iter().map(|line| line[0])), ["fleeting"]);
    assert_eq!(shell.json("ls fleeting --json")[0]["lost"], true);
    shell.fails("get fleeting", &["was lost", "Put it again"]);
    assert_eq!(shell.ok("get saved"), "b");
}

#[test]
fn head_shows_the_first_rows_across_batches() {
    let shell = Shell::new();
    let table = Source::table(trips(0..0).schema(), vec![trips(0..2), trips(2..1000)]);
    shell.client().put("trips", table, Level::default()).unwrap();
    let expected = concat!(
        "   id  city         km\n",
        "Int64  Utf8    Float64\n",
        "    0  city 0      0.0\n",
        "    1  city 1     0.25\n",
        "    2  null        0.5\n",
        "\n3 of 1,000 rows, 3 columns\n"
    );
    assert_eq!(shell.ok("head trips -n 3"), expected);
    assert_has(&shell.ok("head trips"), &["10 of 1,000 rows"]);
    assert_eq!(shell.json("head trips -n 0 --json"), json!([]));
}

#[test]
fn head_as_json_keeps_the_types() {
    let shell = Shell::new();
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]);
    let table = batch([
        ("flag", Arc::new(BooleanArray::from(vec![true, false]))),
        ("x", Arc::new(Float64Array::from(vec![1.5, f64::NAN]))),
        ("list", Arc::new(lists)),
    ]);
    shell.client().put("t", &table, Level::DISK_ONLY).unwrap();
    let expected = json!([
        {"flag": true, "x": 1.5, "list": [1, null]},
        {"flag": false, "x": "NaN", "list": null},
    ]);
    assert_eq!(shell.json("head t --json"), expected);
}

#[test]
fn head_shows_text_as_lines_and_other_bytes_in_hex() {
    let shell = Shell::new();
    shell.client().put("text", "één\ttwee\n".repeat(50_000).as_bytes(), Level::DISK_ONLY).unwrap();
    assert_eq!(shell.ok("head text -n 2"), "één\ttwee\néén\ttwee\n");
    shell.client().put("binary", b"\0\xffAB", Level::default()).unwrap();
    assert_eq!(words(&shell.ok("head binary")), [["00000000", "00", "ff", "41", "42", "|..AB|"]]);
}

#[test]
fn control_characters_in_user_text_never_reach_the_terminal() {
    let (shell, odd) = (Shell::new(), "red\x1b[31m\r\u{9b}\u{202e}");
    let table = batch([(odd, Arc::new(StringArray::from(vec![odd])))]);
    shell.client().put(odd, &table, Level::default()).unwrap();
    shell.client().put("text", odd, Level::default()).unwrap();
    shell.client().checkpoint(odd, Some(&shell.path("saved"))).unwrap();
    let (head, put) = (format!("head {odd}"), format!("put x {odd}"));
    for line in ["ls", "ls --json", &head, "head text", "inspect saved", &put] {
        let output = shell.run(line);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            text.contains("red\\u") && !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert_eq!(shell.json(&format!("{head} --json")), json!([{odd: odd}]));
}

#[test]
fn stats_shows_each_tier() {
    let shell = Shell::with_flags(&["--memory", "64MiB"]);
    shell.client().put("blob", &noise(4 << 20), Level::MEMORY_ONLY).unwrap();
    let memory = &shell.json("stats --json")["tiers"]["memory"];
    let figures = ["capacity", "used", "blocks", "pinned"].map(|key| memory[key].as_u64());
    assert_eq!(figures, [64 << 20, 4 << 20, 1, 0].map(Some));
    let shown = shell.ok("stats");
    assert_eq!(words(&shown)[1][..5], ["memory", "64.0", "MiB", "4.0", "MiB"]);
    assert_has(&shown, &["off-heap", "disk", "names 1"]);
}
