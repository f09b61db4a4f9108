//! Promise 1 when files are damaged: a typed error or a sound copy, never wrong bytes.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use blockd::{ErrorKind::*, Level, Tier};

use crate::{common::files, support::*};

fn largest(files: Vec<PathBuf>) -> PathBuf {
    files.into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap()
}

fn cut_in_half(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
}

fn remove(path: &Path) {
    fs::remove_file(path).unwrap();
}

/// The first read may be the one that finds the damage.
#[track_caller]
fn assert_is_lost_until_put_again(store: &Daemon, level: Level, bytes: &[u8]) {
    let error = store.get("a").unwrap_err();
    assert!(matches!(error.kind(), Corrupt | Lost), "{error:?}");
    assert!(error.to_string().contains("Put it again"), "{error}");
    assert_fails(store.get("a"), Lost, "Put it again");
    store.put("a", bytes, level).unwrap();
    assert_holds(store, "a", bytes);
}

#[test]
fn damaged_chunk_file_is_reported_once_and_spares_the_others() {
    let (bytes, other) = (noise(1, 5 * MIB), noise(2, 3 * MIB));
    let mut store = Daemon::start("");
    store.put("other", &other, Level::DISK_ONLY).unwrap();
    store.put("a", &bytes, Level::DISK_ONLY).unwrap();
    flip_a_byte(&largest(store.sst_files("chunks")));
    assert_is_lost_until_put_again(&store, Level::DISK_ONLY, &bytes);

    for damage in [flip_a_byte, cut_in_half, remove] {
        eventually("the damaged file is gone", || store.sst_files("chunks").len() == 2);
        store.process.stop().unwrap();
        damage(&largest(store.sst_files("chunks")));
        store.start_again();
        assert_is_lost_until_put_again(&store, Level::DISK_ONLY, &bytes);
        assert_holds(&store, "other", &other);
    }
}

#[test]
fn damaged_row_is_reported_once_and_the_store_goes_on() {
    let mut store = Daemon::start("");
    let (bytes, other) = (noise(1, MIB), noise(2, 100 * KIB));
    store.put("other", &other, Level::DISK_ONLY).unwrap();
    store.put("a", &bytes, Level::DISK_ONLY).unwrap();
    // A start moves the rows from the log to a table file.
    store.stop_and_restart();
    let damaged = largest(store.sst_files("catalog"));
    flip_a_byte(&damaged);
    assert_is_lost_until_put_again(&store, Level::DISK_ONLY, &bytes);

    eventually("a compaction has rewritten the damaged file", || !damaged.exists());
    store.stop_and_restart();
    store.put("a", &bytes, Level::DISK_ONLY).unwrap();
    assert_holds(&store, "a", &bytes);
    assert_holds(&store, "other", &other);
}

#[test]
fn damaged_off_heap_file_is_reported_once() {
    for len in [1000, MIB] {
        let bytes = noise(1, len);
        let mut store = Daemon::start("");
        store.put("a", &bytes, Level::OFF_HEAP).unwrap();
        flip_a_byte(&largest(files(&store.off_heap_dir())));
        assert_is_lost_until_put_again(&store, Level::OFF_HEAP, &bytes);

        for damage in [flip_a_byte, cut_in_half, remove] {
            store.delete("a").unwrap();
            store.stop_and_restart();
            store.put("a", &bytes, Level::OFF_HEAP).unwrap();
            store.process.stop().unwrap();
            damage(&largest(files(&store.off_heap_dir())));
            store.start_again();
            assert_is_lost_until_put_again(&store, Level::OFF_HEAP, &bytes);
        }
    }
}

#[test]
fn damaged_off_heap_copy_gives_way_to_the_one_on_disk() {
    for len in SIZES {
        let store = Daemon::start("--memory 1m --off-heap 8m");
        let bytes = noise(1, len);
        store.put("a", &bytes, Level::OFF_HEAP_AND_DISK).unwrap();
        store.spill_all();
        assert_holds(&store, "a", &bytes);
        assert_eq!(store.tiers_of("a"), [Tier::OffHeap, Tier::Disk]);
        assert_eq!(store.tier(Tier::OffHeap).pinned, 0);
        flip_a_byte(&largest(files(&store.off_heap_dir())));
        assert_holds(&store, "a", &bytes);
    }
}

#[test]
fn damaged_log_stops_the_start_instead_of_bringing_old_values_back() {
    let mut store = Daemon::start("");
    store.put("a", "old", Level::DISK_ONLY).unwrap();
    store.put("b", &noise(1, 20_000), Level::DISK_ONLY).unwrap();
    store.put("a", "new", Level::DISK_ONLY).unwrap();
    store.process.kill().unwrap();
    let in_catalog = files(&store.dir().join("catalog")).into_iter();
    flip_a_byte(&largest(
        in_catalog.filter(|file| file.extension() == Some("log".as_ref())).collect(),
    ));
    assert_fails(start_on(store.dir(), &[]), Unavailable, "--salvage");
    assert_holds(start_on(store.dir(), &["--salvage"]).unwrap().client(), "a", b"old");
}

#[test]
fn log_that_has_lost_its_end_stops_the_start() {
    let mut store = Daemon::start("");
    store.put("a", "old", Level::DISK_ONLY).unwrap();
    store.put("a", &noise(1, 20_000), Level::DISK_ONLY).unwrap();
    store.process.kill().unwrap();
    let in_catalog = files(&store.dir().join("catalog")).into_iter();
    cut_in_half(&in_catalog.filter(|file| file.extension() == Some("log".as_ref())).max().unwrap());
    (0..2).for_each(|_| assert_fails(start_on(store.dir(), &[]), Unavailable, "--salvage"));
}

/// `BLOCKD_CATALOG_FLIPS=100` tries more places in each file.
#[test]
fn flipped_bit_in_any_file_of_the_databases_gives_no_wrong_value_and_can_be_salvaged() {
    let flips = std::env::var("BLOCKD_CATALOG_FLIPS").map_or(3, |count| count.parse().unwrap());
    let mut store = Daemon::start("");
    let names: Vec<_> = (0..300).map(|number| format!("name {number}")).collect();
    let value =
        |round: usize, at: usize| noise(1000 * round + at, if at == 0 { 2100 * KIB } else { 40 });
    // The first two rounds end up in table files, and part of the third in the log.
    for (round, count) in [300, 300, 30].into_iter().enumerate() {
        store.kill_and_restart();
        for (at, name) in names.iter().enumerate().take(count).step_by(1 + round / 2) {
            store.put(name, &value(round, at), Level::DISK_ONLY).unwrap();
        }
    }
    store.process.kill().unwrap();
    let latest = |at: usize| if at < 30 && at.is_multiple_of(2) { 2 } else { 1 };

    let (sound, mut random) = (files_under(store.dir()), fastrand::Rng::with_seed(1));
    let sound = sound.iter().map(|path| path.strip_prefix(store.dir()).unwrap());
    let sound: Vec<_> = sound.filter(|path| *path != Path::new("ballast")).collect();
    let is_read = |path: &&&Path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        path.parent() != Some("".as_ref()) && !["LO", "OPTIONS"].iter().any(|s| name.starts_with(s))
    };
    let mut refusals = 0;
    for &victim in sound.iter().filter(is_read).flat_map(|path| std::iter::repeat_n(path, flips)) {
        let (copy, mut place) = (tempfile::tempdir().unwrap(), String::new());
        for &path in &sound {
            let mut bytes = fs::read(store.dir().join(path)).unwrap();
            if path == victim && !bytes.is_empty() {
                let (at, bit) = (random.usize(..bytes.len()), random.u8(..8));
                bytes[at] ^= 1 << bit;
                place = format!("bit {bit} of byte {at} of {} in {path:?}", bytes.len());
            }
            fs::create_dir_all(copy.path().join(path).parent().unwrap()).unwrap();
            fs::write(copy.path().join(path), bytes).unwrap();
        }
        println!("{place}");
        let (mut daemon, is_salvaged) = match start_on(copy.path(), &[]) {
            Ok(daemon) => (daemon, false),
            refused => {
                assert_fails(refused, Unavailable, "--salvage");
                refusals += 1;
                start_on(copy.path(), &["--salvage"]).unwrap().stop().unwrap();
                (start_on(copy.path(), &[]).unwrap(), true)
            }
        };
        let mut kept = 0;
        for (at, name) in names.iter().enumerate() {
            let oldest = if is_salvaged { 0 } else { latest(at) };
            match daemon.client().get(name) {
                Ok(view) => {
                    assert!((oldest..=latest(at)).any(|round| *view == value(round, at)), "{name}");
                    kept += 1;
                }
                Err(error) if is_salvaged && error.kind() == NotFound => {}
                Err(error) => assert!(matches!(error.kind(), Corrupt | Lost), "{error:?}"),
            }
        }
        assert!(kept > 0, "nothing is left");
        daemon.client().put("new", &value(0, 0), Level::DISK_ONLY).unwrap();
        daemon.client().list("").unwrap();
        daemon.kill().unwrap();
    }
    assert!(refusals > 0);
}

#[test]
fn damaged_record_header_in_a_manifest_stops_the_start_and_salvage_keeps_every_value() {
    // The high byte of the first record's length, and its type.
    for (database, at) in [("catalog", 5), ("catalog", 6), ("chunks", 5), ("chunks", 6)] {
        let (large, mut store) = (noise(1, 3 * MIB), Daemon::start(""));
        for value in ["old", "new"] {
            store.put("small", value, Level::DISK_ONLY).unwrap();
            store.kill_and_restart();
        }
        store.put("large", &large, Level::DISK_ONLY).unwrap();
        store.process.kill().unwrap();
        let dir = store.dir().join(database);
        let manifest = dir.join(fs::read_to_string(dir.join("CURRENT")).unwrap().trim());
        let mut bytes = fs::read(&manifest).unwrap();
        bytes[at] ^= if at == 5 { 0x40 } else { 0x04 };
        fs::write(manifest, bytes).unwrap();
        assert_fails(start_on(store.dir(), &[]), Unavailable, "has a bad record");
        let salvaged = start_on(store.dir(), &["--salvage"]).unwrap();
        assert_holds(salvaged.client(), "small", b"new");
        assert_holds(salvaged.client(), "large", &large);
        salvaged.client().delete("large").unwrap();
        eventually("its file is deleted", || store.sst_files("chunks").is_empty());
    }
}

#[test]
fn missing_directory_stops_the_start_and_nothing_is_lost() {
    let (bytes, mut store) = (noise(1, 3 * MIB), Daemon::start(""));
    store.put("off-heap", &bytes, Level::OFF_HEAP).unwrap();
    store.put("disk", &bytes, Level::DISK_ONLY).unwrap();
    let (dir, aside) = (store.dir().to_owned(), store.dir().join("aside"));
    for (missing, remedy) in [
        (store.off_heap_dir(), "Mount it"),
        (dir.join("chunks"), "Mount it"),
        (dir.join("catalog"), "Bring back the right catalog"),
    ] {
        store.process.stop().unwrap();
        fs::rename(&missing, &aside).unwrap();
        assert_fails(start_on(&dir, &[]), Unavailable, remedy);
        let _ = fs::remove_dir_all(&missing);
        fs::rename(&aside, &missing).unwrap();
        store.start_again();
        assert_holds(&store, "off-heap", &bytes);
        assert_holds(&store, "disk", &bytes);
    }
}

fn start_on(dir: &Path, flags: &[&str]) -> blockd::Result<blockd::PrivateDaemon> {
    blockd::PrivateDaemon::start(env!("CARGO_BIN_EXE_blockd"), dir, flags)
}
