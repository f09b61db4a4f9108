//! The config file, and `--check-config`.

use blockd::daemon::parse_config;

use crate::support::*;

const CLEAN: &str =
    "# Données\ndir = \"données\"\nmemory = \"4 GiB\"\ndisk = \"1.5GB\"\nttl = \"2h\"\n";

#[test]
fn files_as_other_editors_save_them_read_like_a_clean_one() {
    let clean = parse_config(CLEAN.as_bytes()).unwrap();
    assert_eq!((clean.memory, clean.disk), (Some(4 << 30), Some(1_500_000_000)));
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut files = vec![utf16, windows.into_bytes(), CLEAN.replace('\n', "\r").into_bytes()];
    for size in
        ["'4g'", "'4G'", "'4gib'", "' 4096 MiB '", "'4\u{a0}GiB'", "4_294_967_296", "0x100000000"]
    {
        files.push(CLEAN.replace("\"4 GiB\"", size).into_bytes());
    }
    for file in files {
        assert_eq!(parse_config(&file).as_ref(), Ok(&clean), "{}", file.escape_ascii());
    }
}

#[test]
fn mistakes_are_refused_with_their_line_and_the_nearest_spelling() {
    for (line, advice) in [
        ("memroy = '1g'", "Did you mean \"memory\"?"),
        ("OffHeap = '1g'", "Did you mean \"off_heap\"?"),
        ("zzz = 1", "The keys are dir, socket,"),
        ("memory = '4 gigs'", "Did you mean \"4 GiB\"?"),
        ("memory = '1,5g'", "Did you mean \"1.5 g\"?"),
        ("memory = 8", "Did you mean \"8 GiB\"?"),
        ("ttl = '30M'", "write min or months"),
        ("memory = 1.5", "Did you mean \"1.5 GiB\"?"),
        ("memory = 4g", "Did you mean: memory = \"4g\""),
        ("memory = “4g”", "Did you mean: memory = \"4g\""),
        ("memory = -1", "is not a size"),
        ("memory = true", "not a TOML boolean"),
        ("ttl = '7 dyas'", "Did you mean \"7 days\"?"),
        ("ttl = '0s'", "would keep nothing"),
        ("log_level = 'warning'", "Did you mean \"warn\"?"),
        ("metrics = 9477", "Did you mean \"127.0.0.1:9477\"?"),
        ("peer = ['a:1', 'https://b:2']", "Did you mean \"b:2\"?"),
        ("checkpoint_dir = 's3://bucket/x'", "Give a local path"),
        ("off_heap_dir = 'y'", "set twice"),
        ("[blockd]", "no sections"),
        ("\"\\u001b[31m\" = 1", "no key \"\\u{1b}[31m\""),
    ] {
        let file = format!("\u{feff}off-heap-dir = 'x'\r\n\r\n{line}\r\n");
        assert_has(&parse_config(file.as_bytes()).unwrap_err().to_string(), &["line 3 (", advice]);
    }
}

#[test]
fn check_config_prints_the_flags_over_the_file_and_starts_nothing() {
    let site = Site::new();
    site.write("a.toml", CLEAN);
    let line = "./blockd --check-config --config a.toml --disk 3000 --listen a:1 --peer b:2 [::1]:3 \
                --peer c:4 --tls-dir keys";
    let printed = succeeds(&mut site.command(line));
    let peers = r#"peer = ["b:2", "[::1]:3", "c:4"]"#;
    assert_has(&printed, &["memory = \"4.0 GiB\"", "disk = \"3000 B\"", "# metrics is not", peers]);
    assert!(!site.path("données").exists());
    site.write("b.toml", &printed);
    assert_eq!(succeeds(&mut site.command("./blockd --check-config --config b.toml")), printed);

    site.write("c.toml", "\ngroup = 'no such group'");
    for (flags, phrases) in [
        ("--config c.toml", &["c.toml: line 2", "no group"][..]),
        ("--config absent.toml", &["absent.toml", "No such file"]),
        ("--listen a:1 --tls-dir keys", &["--peer is missing"]),
        ("--checkpoint-dir s3://bucket", &["is a URL"]),
    ] {
        fails(&mut site.command(&format!("./blockd --check-config {flags}")), phrases);
    }
}

#[test]
fn sample_has_a_right_value_for_every_flag() {
    let sample = read_source("tools/systemd/blockd.toml");
    let is_setting = |line: &&str| line.contains(" = ") && !line.starts_with("# ");
    let settings = sample.lines().filter(is_setting).map(|line| line.trim_start_matches('#'));
    let options = parse_config(Vec::from_iter(settings).join("\n").as_bytes()).unwrap();
    assert!(!format!("{options:?}").contains("None"), "{options:?}");
}
