//! A client that is killed leaves nothing partial, and holds nothing.

use std::io::Read;

use blockd::{Client, Kind, Level, Source, Tier};

use crate::support::*;

#[test]
fn killed_writer_leaves_the_old_values_and_its_space_returns() {
    let writer = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        let level = store.info("a").unwrap().level;
        let _draft = store.create("draft", Kind::Bytes, 3 << 20, level).unwrap();
        let bytes = noise(1, 20 * MIB);
        let stalled = bytes.chain(then(|| {
            pause();
            Ok(())
        }));
        let values = [("staged", Source::from(&bytes[..MIB])), ("a", Source::reader(stalled))];
        store.put_many(values, level).unwrap();
    });
    let store = Daemon::start("--memory 64m");
    for level in Level::SINGLE_COPY {
        store.put("a", "old", level).unwrap();
        let before = store.tier(level.home()).used;
        let writer = writer.spawn(store.socket()).paused();
        assert!(store.tier(level.home()).reserved > 8 << 20, "{level}");
        drop(writer);
        eventually("the space returns", || store.tier(level.home()).used == before);
        assert_holds(&store, "a", b"old");
        assert_eq!(store.list("").unwrap().len(), 1);
        store.delete("a").unwrap();
        assert_drains(&store);
    }
}

#[test]
fn values_outlive_their_killed_writer() {
    let writer = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        for level in Level::SINGLE_COPY {
            store.put(&level.to_string(), &noise(1, MIB), level).unwrap();
        }
        pause();
    });
    let store = Daemon::start("");
    drop(writer.spawn(store.socket()).paused());
    for level in Level::SINGLE_COPY {
        assert_holds(&store, &level.to_string(), &noise(1, MIB));
    }
}

#[test]
fn killed_waiter_gives_back_its_connection() {
    let waiter = Role::new(|socket| {
        Client::connect_to(socket).unwrap().wait_for("late", PATIENCE).unwrap();
    });
    let store = Daemon::start("");
    let sockets = || {
        let descriptors = kernel::descriptors(store.process.pid());
        descriptors.filter(|(_, target)| target.starts_with("socket:")).count()
    };
    let before = sockets();
    let waiter = waiter.spawn(store.socket());
    eventually("the waiter has asked in vain", || store.stats().unwrap().misses > 0);
    assert_eq!(sockets(), before + 1);
    drop(waiter);
    eventually("its connection is closed", || sockets() == before);
    store.put("late", &noise(1, MIB), Level::MEMORY_ONLY).unwrap();
    store.delete("late").unwrap();
    assert_drains(&store);
}

#[test]
fn killed_reader_gives_back_what_it_pinned() {
    let reader = Role::new(|socket| {
        let store = Client::connect_to(socket).unwrap();
        let _held = Tier::ALL.map(|tier| store.open(&tier.to_string()).unwrap());
        pause();
    });
    let store = Daemon::start("");
    for level in [Level::MEMORY_ONLY, Level::OFF_HEAP, Level::DISK_ONLY] {
        store.put(&level.home().to_string(), &noise(1, 3 * MIB), level).unwrap();
    }
    let reader = reader.spawn(store.socket()).paused();
    delete_all(&store);
    assert!(Tier::ALL.iter().all(|&tier| store.tier(tier).pinned >= 3 << 20));
    drop(reader);
    // No call prompts the daemon: it must notice on its own.
    eventually("the kernel has the space back", || {
        kernel::shared_memory_bytes(store.process.pid()) == 0
            && kernel::directory_bytes(&store.off_heap_dir()) == 0
            && store.sst_files("chunks").is_empty()
    });
    assert_drains(&store);
}
