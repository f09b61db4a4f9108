//! The lineage, as people see it.

use std::{process::Command, time::Duration};

use blockd::Level;

use crate::{counted::*, support::*};

#[test]
fn recomputation_time_stops_at_what_is_stored() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let source = runs.slow_source(&store, 4, 10, Duration::from_millis(500)).cache().unwrap();
    let child = runs.plus_one(&source);
    child.count().unwrap();
    let times = || {
        child.lineage().unwrap().datasets.iter().map(|step| step.recompute_ns).collect::<Vec<_>>()
    };
    let cached = times();
    assert!(cached[1] >= 2_000_000_000 && cached[0] < cached[1], "{cached:?}");
    assert!(lose(&store, &source, 'p', 0) && lose(&store, &source, 'p', 1));
    assert_eq!(times(), [cached[0] + cached[1] / 2, cached[1]]);
}

#[test]
fn every_format_shows_each_fact_and_keeps_users_text_as_text() {
    let (store, runs) = (Daemon::start(""), Counter::default());
    let nasty = "a\"b<i>&\n\u{1b}[31m\\";
    let saved =
        runs.source(&store, 2, 10).with_label(nasty).checkpoint(Default::default()).unwrap();
    let shuffled = saved.shuffle(&["n"], 2).unwrap().persist(Level::DISK_ONLY).unwrap();
    let top = shuffled.zip_partitions(&saved, |first, _| Ok(first)).unwrap();
    top.persist(named(Level::MEMORY_ONLY, "top")).unwrap().partition(0).unwrap();
    let show = |option: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_blockctl"));
        let output = command.arg("--socket").arg(store.socket()).args(["lineage", "top", option]);
        String::from_utf8(output.output().unwrap().stdout).unwrap()
    };
    for (format, label, edge) in [
        ("tree", r#"a"b<i>&\n\u{1b}[31m\"#, "└─ #2"),
        ("dot", r#"a\"b<i>&amp;\\n\\u{1b}[31m\\"#, "d2 -> d1 [label=\"shuffle\""),
        ("mermaid", "a#34;b#60;i#62;#38;#92;n", "d2 -. shuffle .-> d1"),
        ("svg", r#"a"b&lt;i&gt;&amp;\n"#, "stroke-dasharray='5'"),
    ] {
        let text = show(&format!("--format={format}"));
        let facts = [
            "MEMORY_ONLY, 1 of 2 stored",
            " B memory",
            "DISK_ONLY",
            "2 of 2 outputs",
            "checkpoint",
            "to recompute",
        ];
        for words in [label, edge].into_iter().chain(facts) {
            assert!(text.contains(words), "no {words} in:\n{text}");
        }
    }
    let json: serde_json::Value = serde_json::from_str(&show("--json")).unwrap();
    assert_eq!((&json["depth"], &json["datasets"][2]["label"]), (&3.into(), &nasty.into()));
}
