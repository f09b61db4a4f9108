//! What holds the bytes, `top`, `verify` of the store, `doctor`, and the help.

use std::{
    fs::{self, File},
    os::unix::{fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Command},
    thread,
    time::{Duration, Instant},
};

use blockd::{CheckpointOptions, ErrorKind, Level};
use serde_json::{Value, json};

use crate::support::*;

const MIB: usize = 1 << 20;
const ODD_NAMES: [&str; 4] = ["say \"it's\"", "two\nlines", "\x1b[31mred", "出租车行程"];

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn stats_accounts_for_every_stored_byte_by_value_and_dataset() {
    let shell = Shell::new();
    let store = shell.client();
    store.put("raw/big", &noise(8 * MIB), Level::OFF_HEAP).unwrap();
    store.put("raw/small", "x", Level::MEMORY_ONLY).unwrap();
    store.put("model", &noise(4 * MIB), Level::MEMORY_ONLY).unwrap();
    let dataset = store.source(3, |_| Ok(trips(0..20_000))).unwrap().cache().unwrap();
    dataset.count().unwrap();

    let usage = shell.json("stats --json");
    assert_eq!(column(&usage["largest"], "kind"), json!(["bytes", "bytes", "dataset", "text"]));
    assert_eq!(column(&usage["largest"], "blocks"), json!([1, 1, 3, 1]));
    assert_eq!(usage["rest"], json!({"memory": 0, "off_heap": 0, "disk": 0}));
    let usage = shell.json("stats --json --tier memory -n 1");
    assert_eq!(column(&usage["largest"], "name"), json!(["model"]));
    let stored = usage["tiers"]["memory"]["stored"].as_u64().unwrap();
    assert_eq!(usage["rest"]["memory"], stored - 4 * MIB as u64);
    let names = column(&shell.json("stats raw/ --json")["largest"], "name");
    assert_eq!(names, json!(["raw/big", "raw/small"]));
}

#[test]
fn largest_are_found_among_many_small_values() {
    let shell = Shell::new();
    shell.client().put("large", &noise(MIB), Level::MEMORY_ONLY).unwrap();
    let names = Vec::from_iter((0..30_000).map(|number| number.to_string()));
    let values = names.iter().map(|name| (&**name, "sixteen bytes...".into()));
    shell
        .client()
        .put_many(Vec::<(_, blockd::Source)>::from_iter(values), Level::MEMORY_ONLY)
        .unwrap();
    let usage = shell.json("stats --json");
    assert_eq!(column(&usage["largest"], "name"), json!(["large"]));
    assert_eq!(usage["rest"]["memory"], 30_000 * 16);
}

#[test]
fn stats_says_who_pins_what_even_after_a_delete_and_a_disconnect() {
    let (shell, other) = (Shell::new(), Shell::new());
    let store = shell.client();
    other.client().put("elsewhere", &noise(MIB), Level::MEMORY_ONLY).unwrap();
    store.put("kept", &noise(5 * MIB), Level::MEMORY_ONLY).unwrap();
    store.put("gone", &noise(3 * MIB), Level::MEMORY_ONLY).unwrap();
    store.put("file", &noise(2 * MIB), Level::OFF_HEAP).unwrap();
    store.put("unread", &noise(MIB), Level::MEMORY_ONLY).unwrap();
    let _views = ["kept", "kept", "gone", "file"].map(|name| store.get(name).unwrap());
    let _foreign = other.client().get("elsewhere").unwrap();
    store.delete_many(&["gone", "file"]).unwrap();
    store.disconnect();

    let usage = shell.json("stats --json");
    let clients = usage["clients"].as_array().unwrap();
    let this = clients.iter().find(|client| client["pid"] == process::id()).unwrap();
    assert_eq!(this["pins"], json!({"memory": 8 * MIB, "off_heap": 2 * MIB, "stale": 5 * MIB}));
    let pinners = column(&usage["largest"], "pinned_by");
    assert!(pinners[0].as_array().unwrap().contains(&this["pid"]) && pinners[1] == json!([]));
}

#[test]
fn ls_sorts_and_filters() {
    let shell = Shell::new();
    shell.client().put("b", &noise(3000), Level::DISK_ONLY).unwrap();
    shell.client().put("c", &noise(2000), Level::MEMORY_ONLY).unwrap();
    shell.client().put("a", "text", Level::MEMORY_ONLY).unwrap();
    for (flags, names) in [
        ("--sort size", json!(["b", "c", "a"])),
        ("--sort memory -n 2", json!(["c", "a"])),
        ("--sort age --reverse", json!(["a", "c", "b"])),
        ("--tier memory --min-size 1k", json!(["c"])),
        ("--level disk-only", json!(["b"])),
        ("--kind text", json!(["a"])),
        ("--lost", json!([])),
    ] {
        assert_eq!(column(&shell.json(&format!("ls --json {flags}")), "name"), names, "{flags}");
    }
    let compute = || Ok::<_, blockd::Error>(vec![1]);
    shell.client().cached("render", "key", Level::default(), compute).unwrap();
    for (line, has_functions) in
        [("ls --sort age", true), ("ls --cached", true), ("ls --lost", false)]
    {
        assert_eq!(shell.ok(line).contains("render"), has_functions, "{line}");
    }
    shell.fails("ls --cached --sort size", &["cannot be used with"]);
}

fn put_odd_names(shell: &Shell) {
    for (number, name) in ODD_NAMES.into_iter().enumerate() {
        shell.client().put(name, &noise((number + 1) * MIB), Level::MEMORY_ONLY).unwrap();
    }
}

/// The kind of each odd name must start in the same cell of the terminal as its heading.
#[track_caller]
fn assert_lined_up(text: &str) {
    assert_has(text, &["say \"it's\"", "two\\nlines", "\\u{1b}[31mred", "出租车行程"]);
    let cells = |before: &str| before.chars().map(|c| if c > '\u{2e80}' { 2 } else { 1 }).sum();
    let starts =
        text.lines().filter_map(|line| line.split_once("  KIND").or(line.split_once("  bytes")));
    let starts: Vec<usize> = starts.map(|(before, _)| cells(before)).collect();
    assert!(starts.len() > 4 && starts.iter().all(|&start| start == starts[0]), "{text}");
}

#[test]
fn odd_names_are_spelt_out_and_line_up() {
    let shell = Shell::new();
    put_odd_names(&shell);
    assert_lined_up(&shell.ok("ls"));
    assert_lined_up(&shell.ok("stats"));
    assert_eq!(shell.json("stats --json")["largest"][1]["name"], ODD_NAMES[2]);
}

/// A terminal of tmux's, on a server of its own.
struct Terminal(PathBuf);

impl Terminal {
    fn tmux(&self, line: &str) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.0).args(line.split(' '));
        command.env("LC_ALL", "C.UTF-8");
        command
    }

    fn send(&self, line: &str) {
        assert!(self.tmux(line).status().unwrap().success());
    }

    #[track_caller]
    fn once(&self, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen =
                String::from_utf8(succeeded(self.tmux("capture-pane -p").output().unwrap()));
            match screen.unwrap() {
                screen if holds(&screen) => return screen,
                screen => assert!(Instant::now() < deadline, "the screen is still:\n{screen}"),
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.tmux("kill-server").output();
    }
}

#[test]
fn top_follows_the_store_in_a_real_terminal_of_any_size() {
    let mut shell = Shell::new();
    shell.fails("top", &["needs a terminal", "blockctl stats"]);
    put_odd_names(&shell);
    let terminal = Terminal(shell.path("tmux"));
    let mut start = terminal.tmux("new-session -d -x 80 -y 24 sh -c");
    start.arg(r#""$0" --socket "$1" top --interval 100ms; echo "ended with $?"; read line"#);
    succeeded(
        start.arg(env!("CARGO_BIN_EXE_blockctl")).arg(shell.client().socket()).output().unwrap(),
    );
    assert_lined_up(&terminal.once(|screen| screen.contains("q quit")));

    shell.client().put(&"long".repeat(200), &noise(MIB), Level::DISK_ONLY).unwrap();
    let _view = shell.client().get(ODD_NAMES[3]).unwrap();
    let pid = format!(" {}", process::id());
    let is_pinned = |line: &str| line.starts_with(ODD_NAMES[3]) && line.contains(&pid);
    assert_lined_up(&terminal.once(|screen| screen.contains("…") && screen.lines().any(is_pinned)));
    terminal.send("send-keys d");
    terminal.once(|screen| screen.contains("largest in disk") && !screen.contains("two\\nlines"));

    for size in ["-x 1 -y 1", "-x 30 -y 12", "-x 160 -y 50"] {
        terminal.send(&format!("resize-window {size}"));
        thread::sleep(Duration::from_millis(150));
    }
    terminal.once(|screen| screen.contains("DISK_ONLY"));
    shell.client().stop().unwrap();
    terminal.once(|screen| screen.contains("cannot reach a daemon"));
    shell.start(&[]);
    terminal.once(|screen| screen.contains("q quit"));
    terminal.send("send-keys q");
    terminal.once(|screen| screen.trim() == "ended with 0");
}

/// The one file under `dir` that is larger than a mebibyte.
fn large_file(dir: &Path) -> Option<PathBuf> {
    fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path()).find_map(|path| {
        match path.is_dir() {
            true => large_file(&path),
            false => (path.metadata().ok()?.len() > MIB as u64).then_some(path),
        }
    })
}

/// As decay would, it leaves the file's time alone.
fn flip_a_bit(path: &Path) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let (before, mut byte) = (file.metadata().unwrap(), [0]);
    file.read_exact_at(&mut byte, before.len() / 2).unwrap();
    file.write_all_at(&[byte[0] ^ 1], before.len() / 2).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

#[test]
fn verify_finds_damage_in_each_tier_and_in_automatic_checkpoints() {
    let elsewhere = tempfile::tempdir().unwrap();
    let shell = Shell::with_flags(&["--off-heap-dir", elsewhere.path().to_str().unwrap()]);
    let store = shell.client();
    store.put("mapped\n", &noise(2 * MIB), Level::OFF_HEAP).unwrap();
    store.put("spilt", &noise(6 * MIB), Level::MEMORY_AND_DISK).unwrap();
    store.put("row", "sound", Level::DISK_ONLY).unwrap();
    store.flush().unwrap();
    let options = CheckpointOptions { name: Some("ranks".into()), ..Default::default() };
    let ranks = store.source(1, |_| Ok(trips(0..1000))).unwrap().checkpoint(options).unwrap();
    assert_has(&shell.ok("verify"), &["intact: 4 copies"]);

    flip_a_bit(&large_file(elsewhere.path()).unwrap());
    flip_a_bit(&large_file(&shell.path("data/chunks")).unwrap());
    let automatic = fs::read_dir(shell.path("data/checkpoints")).unwrap().next().unwrap().unwrap();
    let checkpoint = fs::read_dir(automatic.path()).unwrap().next().unwrap().unwrap();
    flip_a_bit(&checkpoint.path().join("part-00000"));
    let output = shell.run("verify");
    assert_eq!(output.status.code(), Some(1));
    let report = String::from_utf8(output.stdout).unwrap();
    assert_has(&report, &["\"mapped\\n\"", "It is lost", "another copy", "dataset \"ranks\""]);
    assert_eq!(store.get("mapped\n").unwrap_err().kind(), ErrorKind::Lost);
    assert!(*store.get("spilt").unwrap() == noise(6 * MIB));

    drop(ranks);
    store.delete("ranks").unwrap();
    assert_eq!(shell.json("verify --json")["damage"], json!([]));
}

#[test]
fn doctor_names_each_trouble_of_the_daemon_and_its_remedy() {
    let (shell, in_ram) = (Shell::bare(), tempfile::tempdir_in("/dev/shm").unwrap());
    let mut daemon = Command::new("prlimit");
    daemon.args(["--nofile=512", env!("CARGO_BIN_EXE_blockd"), "--memory=900t", "--disk=900t"]);
    daemon.arg("--owner-pid").arg(process::id().to_string()).arg("--dir").arg(in_ram.path());
    daemon.arg("--socket").arg(shell.path("sick.sock")).stderr(process::Stdio::null());
    // SAFETY: the closure makes one system call, which takes no pointers.
    unsafe { daemon.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0))) };
    let mut daemon = daemon.stdout(process::Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(daemon.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let output = shell.run("--socket sick.sock doctor");
    shell.ok("--socket sick.sock stop");
    daemon.wait().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(
        &String::from_utf8(output.stdout).unwrap(),
        &[
            "SLOW    huge pages",
            "SLOW    descriptors: the daemon may open 512 files",
            "LimitNOFILE",
            "DANGER  memory budget",
            "DANGER  data directory",
            "Set dir to a directory on a disk",
            "DANGER  disk budget",
        ],
    );

    let modest = Shell::with_flags(&["--memory", "1m", "--disk", "1m"]).client().doctor().unwrap();
    let budgets = modest.iter().filter(|finding| finding.topic.ends_with("budget"));
    assert_eq!(Vec::from_iter(budgets.map(|finding| finding.remedy.is_none())), [true; 2]);
}

#[test]
fn every_command_has_an_example_that_it_accepts() {
    let shell = Shell::bare();
    let help = shell.ok("--help");
    assert_has(&help, &["Examples:\n  blockctl "]);
    let listed = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
    assert!(names.contains(&"top"));
    for name in names {
        let help = shell.ok(&format!("{name} --help"));
        let examples =
            Vec::from_iter(help.lines().filter_map(|line| line.strip_prefix("  blockctl ")));
        assert!(examples.iter().any(|line| line.contains(name)), "{name} has no example");
        for example in examples {
            shell.ok(&format!("{} --help", example.split(" >").next().unwrap()));
        }
    }
}
