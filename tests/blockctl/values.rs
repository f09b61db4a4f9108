//! `put`, `get`, `rm` and `persist`.

use std::{
    fs::{self, File, Permissions},
    io::Read,
    os::unix::fs::{PermissionsExt, symlink},
    process::{Command, Stdio},
    thread,
};

use blockd::Level;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

#[test]
fn a_file_comes_back_from_every_level() {
    let shell = Shell::new();
    for bytes in [vec![], noise(100), noise(9 << 20)] {
        shell.write("in", &bytes);
        for level in Level::SINGLE_COPY {
            shell.ok(&format!("put blob in --level {level}"));
            assert_eq!(shell.client().info("blob").unwrap().level, level);
            assert!(succeeded(shell.run("get blob")) == bytes, "{level}");
        }
    }
}

#[test]
fn put_reads_standard_input_and_takes_a_ttl() {
    let (shell, bytes) = (Shell::new(), noise(300_000));
    succeeded(shell.pipe(&bytes, "put blob - --ttl 2h"));
    shell.ok("get blob -o out");
    assert!(shell.read("out") == bytes);
    let info = shell.client().info("blob").unwrap();
    assert_eq!(info.level, Level::OFF_HEAP_AND_DISK);
    assert_eq!(info.expires_ms, Some(info.created_ms + 7_200_000));
}

#[test]
fn a_missing_file_or_a_directory_is_named_and_starts_no_daemon() {
    let shell = Shell::bare();
    fs::create_dir(shell.path("photos")).unwrap();
    for command in ["put", "import"] {
        shell.fails(&format!("{command} x absent.bin"), &["absent.bin", "no such file"]);
        shell.fails(&format!("{command} x photos"), &["photos", "is a directory"]);
    }
    assert_eq!(shell.files(), ["photos"]);
}

#[test]
fn an_unknown_level_is_refused_with_the_nearest_one_and_the_value_stays() {
    let shell = Shell::new();
    shell.client().put("blob", "old", Level::default()).unwrap();
    shell.write("in", "new");
    for line in ["put blob in --level memry_only", "persist blob memry_only"] {
        shell.fails(line, &["unknown storage level", "Did you mean MEMORY_ONLY?", "DISK_ONLY"]);
    }
    assert_eq!(shell.ok("get blob"), "old");
}

#[test]
fn a_full_tier_says_what_holds_it_and_nothing_is_lost() {
    let (shell, kept) = (Shell::with_flags(&["--memory", "16MiB"]), noise(10 << 20));
    shell.write("big", &kept);
    shell.write("trips", parquet(&trips(0..400_000), 100_000));
    shell.ok("put kept big --level MEMORY_ONLY");
    shell.client().put("next", "old", Level::MEMORY_ONLY).unwrap();
    let phrases = ["cannot store \"next\"", "\"kept\"", "Use a level with disk", "--memory"];
    shell.fails("put next big --level MEMORY_ONLY", &phrases);
    shell.fails("import next trips --level MEMORY_ONLY", &phrases);
    failed(shell.pipe(&kept, "put next - --level MEMORY_ONLY"), &phrases);
    assert_eq!(shell.ok("get next"), "old");

    shell.ok("put next big --level MEMORY_AND_DISK");
    for name in ["kept", "next"] {
        assert!(succeeded(shell.run(&format!("get {name}"))) == kept);
    }
}

#[test]
fn a_write_that_fails_midway_leaves_the_old_file_and_no_other() {
    let shell = Shell::new();
    shell.client().put("trips", &trips(0..300_000), Level::default()).unwrap();
    shell.write("old.arrow", "precious");
    for line in ["get trips -o old.arrow", "export trips old.arrow", "export trips new.parquet"] {
        let blockctl = shell.command(line);
        let mut limited = Command::new("sh");
        limited.args(["-c", "trap '' XFSZ; ulimit -f 600; exec \"$@\"", "sh"]);
        limited.arg(blockctl.get_program()).args(blockctl.get_args()).current_dir(shell.path(""));
        failed(limited.output().unwrap(), &["cannot write", "File too large"]);
    }
    shell.fails("get absent -o old.arrow", &["\"absent\"", "blockctl ls"]);
    shell.fails("get trips -o absent/out", &["there is no directory", "absent"]);
    shell.fails("get trips -o data", &["is a directory"]);
    assert_eq!(shell.read("old.arrow"), b"precious");
    assert_eq!(shell.files(), ["data", "old.arrow"]);
}

#[test]
fn a_replaced_file_keeps_its_mode_and_the_links_to_it() {
    let shell = Shell::new();
    shell.client().put("note", "new", Level::default()).unwrap();
    shell.write("secret", "old and longer");
    fs::set_permissions(shell.path("secret"), Permissions::from_mode(0o600)).unwrap();
    symlink("secret", shell.path("link")).unwrap();
    shell.ok("get note -o link");
    assert_eq!(shell.read("secret"), b"new");
    assert!(shell.path("link").is_symlink());
    assert_eq!(fs::metadata(shell.path("secret")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn get_writes_into_devices_fifos_and_open_descriptors() {
    let shell = Shell::new();
    shell.client().put("note", "hello", Level::default()).unwrap();
    mkfifoat(CWD, shell.path("fifo"), Mode::RWXU).unwrap();
    let fifo = shell.path("fifo");
    let reader = thread::spawn(|| fs::read(fifo).unwrap());
    shell.ok("get note -o fifo");
    assert!(!shell.path("fifo").is_file());
    assert_eq!(reader.join().unwrap(), b"hello");

    assert_eq!(shell.ok("get note -o /dev/null"), "");
    assert_eq!(shell.ok("get note -o /dev/stdout"), "hello");
    shell.write("log", "first ");
    let log = File::options().append(true).open(shell.path("log")).unwrap();
    succeeded(shell.command("get note -o /dev/stdout").stdout(log).output().unwrap());
    assert_eq!(shell.read("log"), b"first hello");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let shell = Shell::new();
    shell.client().put("trips", &trips(0..20_000), Level::default()).unwrap();
    for line in ["get trips", "get trips -o /dev/stdout", "head trips -n 20000 --json"] {
        let mut command = shell.command(line);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        succeeded(child.wait_with_output().unwrap());
    }
}

#[test]
fn rm_deletes_the_others_and_names_what_is_missing() {
    let shell = Shell::new();
    shell
        .client()
        .put_many(["a", "b", "c", "d"].map(|name| (name, "x")), Level::default())
        .unwrap();
    shell.ok("rm a a");
    shell.fails("rm b ghost c spectre", &["\"ghost\", \"spectre\""]);
    let left = shell.client().list("").unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|info| &info.name)), ["d"]);
}

#[test]
fn persist_moves_a_value_to_another_level() {
    let shell = Shell::new();
    shell.client().put("trips", &trips(0..10_000), Level::MEMORY_ONLY).unwrap();
    shell.ok("persist trips disk-only");
    let info = shell.client().info("trips").unwrap();
    assert_eq!((info.level, info.stored.memory), (Level::DISK_ONLY, 0));
    assert_eq!(shell.table("trips"), trips(0..10_000));
    shell.fails("persist absent disk-only", &["\"absent\"", "blockctl ls"]);
}
