//! A file system that is really full.

use std::io::Read;

use blockd::{Client, ErrorKind::*, Kind, Level, PrivateDaemon, Source};

use crate::support::*;

const VOLUME_BYTES: u64 = 256 << 20;
const FLAGS: [&str; 3] = ["--memory=32m", "--off-heap=1g", "--disk=1g"];

/// Its socket is elsewhere, since a full file system may have no room for one.
fn start(volume: &Volume) -> PrivateDaemon {
    let socket = format!("--socket={}", volume.path().with_file_name("socket").display());
    let flags = FLAGS.into_iter().chain([&*socket]);
    PrivateDaemon::start(BLOCKD, volume.path().join("data"), flags).unwrap()
}

fn every_kind() -> impl Iterator<Item = (String, Vec<u8>, Level)> {
    let kinds = [Level::DISK_ONLY, Level::OFF_HEAP].map(|level| SIZES.map(|len| (level, len)));
    kinds
        .into_iter()
        .flatten()
        .map(|(level, len)| (format!("{level} {len}"), noise(len, len), level))
}

fn put_every_kind(store: &Client) {
    every_kind().for_each(|(name, bytes, level)| store.put(&name, &bytes, level).unwrap());
}

fn assert_reads_go_on(store: &Client) {
    every_kind().for_each(|(name, bytes, _)| assert_holds(store, &name, &bytes));
    assert!(store.list("").unwrap().len() >= every_kind().count());
}

/// Returns the names that were stored first, in space that the daemon's files already had.
fn put_until_refused(store: &Client, len: usize, level: Level) -> Vec<String> {
    let (mut stored, bytes) = (Vec::new(), noise(len, len));
    loop {
        let name = format!("more {level} {len} {}", stored.len());
        match store.put(&name, &bytes, level) {
            Ok(()) => stored.push(name),
            refused => {
                assert_fails(refused, StoreFull, "file system");
                assert_fails(store.get(&name), NotFound, "");
                return stored;
            }
        }
    }
}

#[test]
fn full_disk_refuses_puts_and_serves_reads_and_deletes_and_recovers_with_no_restart() {
    with_mounts(|| {
        let volume = Volume::new(VOLUME_BYTES);
        let mut daemon = start(&volume);
        let store = &daemon.client().clone();
        put_every_kind(store);
        let (filler, mut stored) = (volume.fill(), Vec::new());
        for level in [Level::OFF_HEAP, Level::DISK_ONLY] {
            for len in [5 * MIB, 300 * KIB, 60 * KIB] {
                stored.extend(put_until_refused(store, len, level).into_iter().map(|n| (n, len)));
            }
        }
        assert_reads_go_on(store);
        assert!(store.delete(&stored.pop().unwrap().0).unwrap());

        // Something else takes what the daemon has released, too.
        let second_filler = volume.fill();
        assert_fails(store.put("a", "small", Level::DISK_ONLY), StoreFull, "file system");
        assert_reads_go_on(store);

        drop((filler, second_filler));
        put_every_kind(store);
        daemon.kill().unwrap();
        volume.cut_power();
        let _daemon = start(&volume);
        stored.iter().for_each(|(name, len)| assert_holds(store, name, &noise(*len, *len)));
    });
}

#[test]
fn store_that_fills_its_own_disk_recovers_when_its_values_are_deleted() {
    with_mounts(|| {
        let volume = Volume::new(96 << 20);
        let daemon = start(&volume);
        let store = daemon.client();
        for level in [Level::DISK_ONLY, Level::OFF_HEAP] {
            let stored = put_until_refused(store, 60 * KIB, level);
            assert!(stored.len() > 500, "only {} fit", stored.len());
            assert_holds(store, stored.last().unwrap(), &noise(60 * KIB, 60 * KIB));
            delete_all(store);
            let large = noise(1, 40 * MIB);
            eventually("the space is back", || store.put("large", &large, level).is_ok());
            store.delete("large").unwrap();
            assert_drains(store);
        }
    });
}

#[test]
fn daemon_starts_on_a_full_disk_even_with_no_ballast_left() {
    with_mounts(|| {
        let volume = Volume::new(VOLUME_BYTES);
        let mut daemon = start(&volume);
        let store = &daemon.client().clone();
        put_every_kind(store);
        store.put("doomed", "value", Level::DISK_ONLY).unwrap();
        store.put("lost", "value", Level::MEMORY_ONLY).unwrap();
        daemon.kill().unwrap();

        let filler = volume.fill();
        daemon = start(&volume);
        assert_reads_go_on(store);
        assert!(store.delete("doomed").unwrap());
        daemon.kill().unwrap();

        let second_filler = volume.fill();
        daemon = start(&volume);
        assert_reads_go_on(store);
        assert_fails(store.get("lost"), Lost, "");
        assert_fails(store.put("a", &noise(1, MIB), Level::OFF_HEAP), StoreFull, "file system");

        drop((filler, second_filler));
        put_every_kind(store);
        daemon.stop().unwrap();
        let _daemon = start(&volume);
        assert_reads_go_on(store);
        assert_fails(store.get("doomed"), NotFound, "");
    });
}

#[test]
fn first_start_on_a_full_disk_says_so_and_the_next_one_works() {
    with_mounts(|| {
        let volume = Volume::new(64 << 20);
        let filler = volume.fill();
        let started = PrivateDaemon::start(BLOCKD, volume.path().join("data"), FLAGS);
        assert_fails(started, Unavailable, "Free some space");
        drop(filler);
        put_every_kind(start(&volume).client());
    });
}

#[test]
fn full_off_heap_file_system_is_an_error_and_never_a_signal() {
    with_mounts(|| {
        let (volume, dir) = (Volume::new(64 << 20), tempfile::tempdir().unwrap());
        let flags = ["--off-heap-dir".as_ref(), volume.path()];
        let daemon = PrivateDaemon::start(BLOCKD, dir.path(), flags).unwrap();
        let (store, bytes) = (daemon.client(), noise(1, SIZES[2]));
        let mut draft =
            store.create("draft", Kind::Bytes, bytes.len() as u64, Level::OFF_HEAP).unwrap();

        // It fills between the daemon's look at the free space and the client's write.
        let mut filler = None;
        let fill = then(|| {
            filler = Some(volume.fill());
            Ok(())
        });
        let stream = bytes.chain(fill).chain(&bytes[..]);
        assert_fails(store.put("a", Source::reader(stream), Level::OFF_HEAP), StoreFull, "");
        store.stats().unwrap();
        let _second_filler = volume.fill();

        draft.copy_from_slice(&bytes);
        draft.publish().unwrap();
        assert_fails(store.create("a", Kind::Bytes, 1 << 20, Level::OFF_HEAP), StoreFull, "");
        for len in SIZES {
            assert_fails(store.put("a", &bytes[..len], Level::OFF_HEAP), StoreFull, "file system");
            store.put("a", &bytes[..len], Level::OFF_HEAP_AND_DISK).unwrap();
            assert_holds(store, "a", &bytes[..len]);
        }
        assert_holds(store, "draft", &bytes);
    });
}

#[test]
fn puts_leave_the_room_that_a_stop_needs_for_what_is_in_memory() {
    with_mounts(|| {
        let (volume, bytes) = (Volume::new(VOLUME_BYTES), noise(1, 30 * MIB));
        let mut daemon = start(&volume);
        daemon.client().put("kept", &bytes, Level::MEMORY_AND_DISK).unwrap();
        put_until_refused(daemon.client(), 5 * MIB, Level::OFF_HEAP_AND_DISK);
        put_until_refused(daemon.client(), 60 * KIB, Level::OFF_HEAP_AND_DISK);
        put_until_refused(daemon.client(), 300 * KIB, Level::MEMORY_AND_DISK);
        daemon.stop().unwrap();
        assert_holds(start(&volume).client(), "kept", &bytes);
    });
}
