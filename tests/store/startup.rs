//! Sockets, directories and settings.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use blockd::{Client, ErrorKind::*, Level, PrivateDaemon, Result};
use tempfile::tempdir;

use crate::{common::files, support::*};

fn start(dir: &Path, flags: &[(&str, &Path)]) -> Result<PrivateDaemon> {
    let flags = flags.iter().flat_map(|(flag, path)| [OsStr::new(flag), path.as_os_str()]);
    PrivateDaemon::start(BLOCKD, dir, flags)
}

fn contents(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    };
    files(dir).into_iter().flat_map(read).collect()
}

#[test]
fn long_and_unusual_directories_work_and_their_stale_sockets_are_replaced() {
    let root = tempdir().unwrap();
    for name in ["d".repeat(200), "données de l'été 2".into(), "~".into()] {
        let dir = root.path().join(name);
        let mut first = start(&dir, &[("--socket", &dir.join("blockd.sock"))]).unwrap();
        first.client().put("a", "kept", Level::default()).unwrap();
        first.kill().unwrap();
        assert!(dir.join("blockd.sock").exists());
        let _second = start(&dir, &[]).unwrap();
        assert_holds(&Client::connect_to(dir.join("blockd.sock")).unwrap(), "a", b"kept");
    }
}

#[test]
fn second_daemon_on_a_directory_or_a_socket_is_refused() {
    let (store, other) = (Daemon::start(""), tempdir().unwrap());
    store.put("a", "kept", Level::MEMORY_ONLY).unwrap();
    assert_fails(start(store.dir(), &[]), Unavailable, "another daemon is using it");
    let same_socket = start(other.path(), &[("--socket", store.socket())]);
    assert_fails(same_socket, Unavailable, "another process listens there");
    assert_holds(&Client::connect_to(store.socket()).unwrap(), "a", b"kept");
}

#[test]
fn file_in_the_place_of_the_socket_is_left_alone() {
    let dir = tempdir().unwrap();
    let notes = dir.path().join("notes");
    fs::write(&notes, "mine").unwrap();
    assert_fails(start(dir.path(), &[("--socket", &notes)]), Unavailable, "is not a socket");
    assert_eq!(fs::read(notes).unwrap(), b"mine");
}

#[test]
fn directory_of_an_unknown_version_is_refused_untouched() {
    let mut store = Daemon::start("");
    store.put("a", "kept", Level::DISK_ONLY).unwrap();
    store.process.stop().unwrap();
    let marker = store.dir().join("BLOCKD");
    let text = fs::read_to_string(&marker).unwrap();
    fs::write(&marker, text.replace("version 1", "version 99")).unwrap();
    let before = contents(store.dir());
    assert_fails(start(store.dir(), &[]), Unavailable, "version 99");
    assert!(contents(store.dir()) == before);
}

#[test]
fn forgotten_off_heap_directory_is_refused_and_loses_nothing() {
    let (dir, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let flags = [("--off-heap-dir", elsewhere.path())];
    start(dir.path(), &flags).unwrap().client().put("a", "kept", Level::OFF_HEAP).unwrap();
    assert_fails(start(dir.path(), &[]), Unavailable, "--off-heap-dir");
    assert_holds(start(dir.path(), &flags).unwrap().client(), "a", b"kept");
}

#[test]
fn config_file_sets_what_the_flags_do_not() {
    let dir = tempdir().unwrap();
    let config = dir.path().join("blockd.toml");
    let text = "memory = '1.5GB'\ndisk = 4096\nttl = '2h'\nsocket = 'run/here.sock'";
    fs::write(&config, text).unwrap();
    let daemon = start(dir.path(), &[("--config", &config), ("--disk", "4 MiB".as_ref())]).unwrap();
    let store = daemon.client();
    assert_eq!(store.socket(), dir.path().join("run/here.sock"));
    let capacities = blockd::Tier::ALL.map(|tier| store.stats().unwrap().tiers[tier].capacity);
    assert_eq!(capacities, [1_500_000_000, 4_500_000_000, 4 << 20]);
    store.put("a", "x", Level::default()).unwrap();
    let info = store.info("a").unwrap();
    assert_eq!(info.expires_ms, Some(info.created_ms + 7_200_000));

    for (text, words) in [("memroy = '1g'", "memroy"), ("memory = 'lots'", "is not a size")] {
        fs::write(&config, text).unwrap();
        assert_fails(start(dir.path(), &[("--config", &config)]), Unavailable, words);
    }
}

#[test]
fn private_daemon_ends_with_its_killed_owner() {
    let owner = Role::new(|dir| {
        let daemon = start(dir, &[]).unwrap();
        daemon.client().put("a", "kept", Level::MEMORY_AND_DISK).unwrap();
        pause();
    });
    let dir = tempdir().unwrap();
    drop(owner.spawn(dir.path()).paused());
    eventually("the socket is gone", || !dir.path().join("blockd.sock").exists());
    assert_holds(start(dir.path(), &[]).unwrap().client(), "a", b"kept");
}
