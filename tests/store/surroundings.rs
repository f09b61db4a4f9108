//! The machine changes under the daemon: its clock, its directory, or the memory that it allows.

use std::{
    env, fs,
    io::{self, Read, Write},
    process::Command,
    time::Duration,
};

use blockd::{Client, ErrorKind::*, Level, PutOptions, Source, Tier};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn clock_jumps_neither_end_a_ttl_nor_stretch_it() {
    let dir = tempfile::tempdir().unwrap();
    let (library, offset) = (dir.path().join("clock.so"), dir.path().join("offset"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/store/support/clock.c");
    let compiled =
        Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status();
    assert!(compiled.unwrap().success());
    fs::write(&offset, 0_i64.to_ne_bytes()).unwrap();
    let jump = |hours: i64| {
        let mut file = fs::File::options().write(true).open(&offset).unwrap();
        file.write_all(&(hours * 3600).to_ne_bytes()).unwrap();
    };
    let setting = format!("export LD_PRELOAD={library:?} CLOCK_OFFSET_FILE={offset:?}");
    let mut store = Daemon::start_under(&setting, "");
    let put = |store: &Client, name, ttl| {
        store.put(name, "value", PutOptions { level: Level::DISK_ONLY, ttl: Some(ttl) }).unwrap();
        store.info(name).ok()
    };

    let before = put(&store, "before", HOUR).unwrap();
    jump(24);
    let after = put(&store, "after", HOUR).unwrap();
    assert!(after.created_ms >= before.created_ms + 23 * 3_600_000, "the clock did not jump");
    assert!(after.expires_ms.unwrap().abs_diff(after.created_ms + 3_600_000) < 60_000);
    assert_holds(&store, "before", b"value");

    put(&store, "brief", Duration::from_millis(300));
    jump(-24);
    eventually("it has expired", || store.stats().unwrap().names == 2);

    // Between runs there is only the calendar to go by.
    jump(24);
    store.kill_and_restart();
    assert_holds(&store, "after", b"value");
    assert_fails(store.get("brief"), NotFound, "");
}

#[test]
fn daemon_stops_when_its_directory_goes_and_leaves_a_new_one_alone() {
    let (bytes, mut store) = (noise(1, MIB), Daemon::start(""));
    let (dir, aside) = (store.dir().to_owned(), tempfile::tempdir().unwrap());
    for gone in [dir.clone(), dir.join("catalog"), dir.join("chunks"), dir.join("BLOCKD")] {
        store.put("a", &bytes, Level::OFF_HEAP).unwrap();
        let view = store.get("a").unwrap();
        // Its own background work may add a file meanwhile.
        eventually("it is removed", || {
            fs::remove_dir_all(&gone).or(fs::remove_file(&gone)).is_ok()
        });
        eventually("the daemon has stopped", || store.stats().is_err());
        assert_fails(store.put("a", "value", Level::DISK_ONLY), Unavailable, "Start blockd");
        assert!(*view == *bytes);
        let _ = fs::remove_dir_all(&dir);
        store.start_again();
        assert_fails(store.get("a"), NotFound, "");
    }
    store.put("a", &bytes, Level::DISK_ONLY).unwrap();
    fs::rename(&dir, aside.path().join("moved")).unwrap();
    eventually("the daemon has stopped", || store.stats().is_err());
    fs::rename(aside.path().join("moved"), &dir).unwrap();
    let log = fs::read_to_string(dir.join("blockd.log")).unwrap();
    assert!(log.contains("is gone"), "{log}");
    store.start_again();
    assert_holds(&store, "a", &bytes);
}

/// The limit is shown as a container shows it, in a mount namespace, and then checked by the
/// kernel's own count.
#[test]
fn defaults_fit_a_cgroup_limit_and_large_blocks_need_no_dev_shm() {
    const LIMIT_BYTES: u64 = 512 << 20;
    with_mounts(|| {
        run("mount -t tmpfs -o size=64m none", "/dev/shm".as_ref()).unwrap();
        run("mount -t tmpfs none", "/sys/fs/cgroup".as_ref()).unwrap();
        fs::create_dir("/sys/fs/cgroup/memory").unwrap();
        for file in ["memory.max", "memory/memory.limit_in_bytes"] {
            fs::write(format!("/sys/fs/cgroup/{file}"), format!("{LIMIT_BYTES}\n")).unwrap();
        }
        let (store, bytes) = (Daemon::start(""), prose(1, 100 * MIB));
        assert_eq!(store.tier(Tier::Memory).capacity, LIMIT_BYTES / 4);
        for name in ["a", "b", "c"] {
            store.put(name, &bytes, Level::MEMORY_AND_DISK).unwrap();
        }
        assert_eq!(store.tiers_of("c"), [Tier::Memory]);
        ["c", "a"].iter().for_each(|name| assert_holds(&store, name, &bytes));
        let pid = store.process.pid();
        assert!(
            kernel::status_bytes(pid, &["VmHWM"]) + kernel::shared_memory_bytes(pid) < LIMIT_BYTES
        );
        assert!(files_under("/dev/shm".as_ref()).is_empty());
    });
}

/// Bytes that do not compress, and in which every 4 KiB starts with its own position.
struct Stamped {
    piece: Vec<u8>,
    position: u64,
}

impl Stamped {
    fn next(&mut self, len: usize) -> &[u8] {
        let (start, skip) = (self.position / MIB as u64 * MIB as u64, self.position as usize % MIB);
        if skip == 0 {
            for (at, page) in (start..).step_by(4096).zip(self.piece.chunks_mut(4096)) {
                page[..8].copy_from_slice(&at.to_le_bytes());
            }
        }
        let len = len.min(MIB - skip);
        self.position += len as u64;
        &self.piece[skip..][..len]
    }
}

impl Read for Stamped {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.next(out.len()).read(out)
    }
}

/// Checks what it is given.
impl Write for Stamped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let expected = self.next(bytes.len());
        assert!(bytes.starts_with(expected));
        Ok(expected.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It takes a minute at every level, so it tries only the first unless `BLOCKD_EVERY_LEVEL` is set.
#[test]
fn block_of_5_gib_comes_back_whole() {
    const LEN: u64 = 5 << 30;
    let store = Daemon::start("--memory 6g --off-heap 6g --disk 12g");
    if kernel::available_bytes() < 8 << 30 {
        return skip("it needs 8 GiB of free memory");
    }
    let is_wanted =
        |level: &Level| *level == Level::MEMORY_ONLY || env::var_os("BLOCKD_EVERY_LEVEL").is_some();
    for level in Level::SINGLE_COPY.into_iter().filter(is_wanted) {
        let [source, mut checker] = [(); 2].map(|()| Stamped { piece: noise(1, MIB), position: 0 });
        store.put("huge", Source::reader(source.take(LEN)), level).unwrap();
        assert!(store.info("huge").unwrap().stored[level.home()] > 4 << 30, "at {level}");
        store.open("huge").unwrap().write_to(&mut checker).unwrap();
        assert_eq!(checker.position, LEN);
        store.delete("huge").unwrap();
        assert_drains(&store);
    }
}
