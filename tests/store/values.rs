//! Putting, getting, listing and deleting.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    thread,
    time::Duration,
};

use blockd::{ErrorKind::*, Kind, Level, PutOptions, Source, Tier};

use crate::support::*;

#[test]
fn bytes_of_every_size_come_back_from_every_level() {
    let store = Daemon::start("--memory 64m");
    let edges = [64 * KIB, 2 * MIB, 8 * MIB].into_iter().flat_map(|at| [at - 1, at, at + 1]);
    for len in [0, 1, 4096].into_iter().chain(edges) {
        let (noise, prose) = (noise(len, len), prose(len, len));
        for level in Level::SINGLE_COPY {
            let name = format!("{len} at {level}");
            store.put(&name, &noise, level).unwrap();
            assert_holds(&store, &name, &noise);
            store.put(&name, Source::reader(&prose[..]), level).unwrap();
            assert_holds(&store, &name, &prose);
            let info = store.info(&name).unwrap();
            assert_eq!((info.kind, info.level, info.size), (Kind::Bytes, level, len as u64));
            assert_eq!(store.tiers_of(&name), [level.home()]);
            assert!(store.delete(&name).unwrap() && !store.delete(&name).unwrap());
            assert_fails(store.get(&name), NotFound, &name);
        }
    }
    assert_drains(&store);
}

#[test]
fn stream_comes_back_whatever_its_size_hint_says() {
    let store = Daemon::start("--memory 64m");
    for level in Level::SINGLE_COPY {
        for len in [0, 10, 20 * MIB] {
            let bytes = prose(len, len);
            store.put("a", Source::reader(&bytes[..]).with_size_hint(9 << 20), level).unwrap();
            assert_holds(&store, "a", &bytes);
        }
    }
    delete_all(&store);
    assert_drains(&store);
}

#[test]
fn source_that_fails_leaves_the_old_value_and_no_reservation() {
    let store = Daemon::start("--memory 64m");
    let start = noise(1, 20 * MIB);
    for level in Level::SINGLE_COPY {
        store.put("a", "old", level).unwrap();
        let broken = start.chain(then(|| Err(io::Error::other("the source broke"))));
        assert_fails(store.put("a", Source::reader(broken), level), Io, "the source broke");
        assert_holds(&store, "a", b"old");
    }
    delete_all(&store);
    assert_drains(&store);
}

#[test]
fn unusable_names_and_levels_are_refused() {
    let store = Daemon::start("");
    for len in SIZES {
        let bytes = noise(1, len);
        assert_fails(store.put("a", &bytes, Level::NONE), Invalid, "NONE");
        assert_fails(store.put("", &bytes, Level::default()), Invalid, "empty");
        assert_fails(store.put(&"n".repeat(1025), &bytes, Level::default()), Invalid, "1024");
        for name in ["MEMORY_ONLY_2", "MEMORY_AND_DISK_SER_2", "DISK_ONLY_3"] {
            let level: Level = name.parse().unwrap();
            assert_fails(store.put("a", &bytes, level), NotEnoughReplicas, "no peer");
        }
    }
    assert_eq!(store.list("").unwrap(), []);
    store.put("a", "text", Level::default()).unwrap();
    assert_fails(store.persist("a", Level::NONE), Invalid, "NONE");
    assert_fails(store.persist("a", "DISK_ONLY_2".parse().unwrap()), NotEnoughReplicas, "peer");
    assert_fails(store.table("a"), Invalid, "text, not table");
}

#[test]
fn list_pages_through_names_in_order() {
    let store = Daemon::start("");
    let names: Vec<_> = (0..2500).map(|n| format!("día/{n:04}")).collect();
    let all = names.iter().rev().map(String::as_str).chain(["día", "día0", "a", "z"]);
    store.put_many(all.map(|name| (name, name)), Level::MEMORY_ONLY).unwrap();
    let listed = |prefix| store.list(prefix).unwrap().into_iter().map(|info| info.name);
    assert!(listed("día/").eq(names.iter().cloned()));
    assert_eq!((listed("").len(), listed("día/1").len(), listed("b").len()), (2504, 1000, 0));
    assert_eq!(store.delete_many(&names[..2499]).unwrap(), 2499);
    assert!(listed("día").eq(["día", "día/2499", "día0"]));
}

#[test]
fn bare_names_are_those_of_a_listing_however_many_and_long() {
    let store = Daemon::start("");
    let short = (0..20_000).map(|n| format!("s{n:05}"));
    let names: Vec<_> = (0..300).map(|n| format!("l{n:01000}")).chain(short).collect();
    store.put_many(names.iter().map(|name| (&**name, "x")), Level::MEMORY_ONLY).unwrap();
    let briefly = PutOptions { level: Level::MEMORY_ONLY, ttl: Some(Duration::from_millis(1)) };
    store.put("expired", "x", briefly).unwrap();
    eventually("it has expired", || !store.contains("expired").unwrap());
    assert!(store.names("").unwrap() == names);
    assert!(store.names("s1").unwrap() == names[10_300..]);
    assert!(store.list("l").unwrap().iter().map(|info| &info.name).eq(&names[..300]));
}

#[test]
fn small_values_keep_their_bytes_as_others_leave_and_take_their_places() {
    let (store, mut random) = (Daemon::start(""), fastrand::Rng::with_seed(1));
    for level in [Level::MEMORY_ONLY, Level::OFF_HEAP] {
        let mut expected = BTreeMap::new();
        for round in 0..6 {
            let len = |n: usize| [0, 40, 100, 100, 100, 3000, 9000][n / 100 % 7];
            let new =
                (0..7000).map(|n| (format!("{round}/{n:04}"), noise(round << 16 | n, len(n))));
            let new = Vec::from_iter(new);
            store.put_many(new.iter().map(|(name, bytes)| (&**name, bytes)), level).unwrap();
            expected.extend(new);
            let gone = expected.extract_if(.., |_, _| random.usize(..6) <= round.min(4));
            store.delete_many(&Vec::from_iter(gone.map(|(name, _)| name))).unwrap();
            // This frees their places.
            store.stats().unwrap();
            let found = store.get_many(&Vec::from_iter(expected.keys())).unwrap();
            for ((name, bytes), value) in expected.iter().zip(found) {
                assert!(*value.unwrap().into_view().unwrap() == **bytes, "{name} at {level}");
            }
        }
        delete_all(&store);
    }
    assert_drains(&store);
}

#[test]
fn inline_values_of_any_length_come_back_in_quick_succession() {
    let store = Daemon::start("");
    let values = (8100..8200).chain([32 * KIB, 64 * KIB]).map(|len| noise(len, len));
    for bytes in values {
        store.put("a", &bytes, Level::MEMORY_ONLY).unwrap();
        let views = [(); 20].map(|()| store.get("a").unwrap());
        assert!(views.iter().all(|view| **view == *bytes), "{} bytes", bytes.len());
    }
}

#[test]
fn value_goes_with_its_space_when_its_ttl_ends() {
    let mut store = Daemon::start("--ttl 1h");
    let briefly = |level| PutOptions { level, ttl: Some(Duration::from_millis(200)) };
    for level in Level::SINGLE_COPY {
        store.put(&level.to_string(), &noise(1, MIB), briefly(level)).unwrap();
    }
    assert_drains(&store);
    assert_fails(store.get("DISK_ONLY"), NotFound, "DISK_ONLY");

    store.put("renewed", "old", briefly(Level::DISK_ONLY)).unwrap();
    store.put("renewed", "new", Level::DISK_ONLY).unwrap();
    store.put("brief", "x", briefly(Level::DISK_ONLY)).unwrap();
    store.kill_and_restart();
    eventually("the brief value expires", || store.stats().unwrap().names == 1);
    let info = store.info("renewed").unwrap();
    assert_eq!(info.expires_ms, Some(info.created_ms + 3_600_000));
    let never = PutOptions { ttl: Some(Duration::ZERO), ..PutOptions::default() };
    assert_fails(store.put("a", "x", never), Invalid, "TTL");
}

#[test]
fn put_many_stores_all_or_nothing() {
    let store = Daemon::start("--memory 8m");
    store.put("first", "old", Level::MEMORY_ONLY).unwrap();
    let before = store.tier(Tier::Memory).used;
    let (small, large) = (noise(1, 60 * KIB), noise(2, 5 * MIB));
    let values = [("first", &small), ("b", &large), ("c", &small), ("d", &large)];
    assert_fails(store.put_many(values, Level::MEMORY_ONLY), StoreFull, "\"d\"");
    assert_fails(store.put_many([("b", &large), ("", &small)], Level::OFF_HEAP), Invalid, "empty");
    assert_holds(&store, "first", b"old");
    assert_eq!(store.list("").unwrap().len(), 1);
    eventually("the space is back", || store.tier(Tier::Memory).used == before);

    store.put_many(values.into_iter().chain([("c", &large)]), Level::MEMORY_AND_DISK).unwrap();
    for (name, bytes) in [("first", &small), ("b", &large), ("c", &large), ("d", &large)] {
        assert_holds(&store, name, bytes);
    }
}

#[test]
fn get_many_sees_one_moment_while_put_many_replaces() {
    let store = Daemon::start("--memory 64m");
    let names = ["a", "b", "c", "d", "e", "f"];
    let sizes = [10, 200 * KIB, 60 * KIB, 60 * KIB, 60 * KIB, 3 * MIB];
    let put = |round: u8| {
        let values = sizes.map(|len| vec![round; len]);
        let level = Level::SINGLE_COPY[usize::from(round) % 7];
        store.put_many(names.into_iter().zip(&values), level).unwrap();
    };
    put(0);
    thread::scope(|scope| {
        let writer = scope.spawn(|| (1..100).for_each(put));
        while !writer.is_finished() {
            let values = store.get_many(&names).unwrap().into_iter();
            let views: Vec<_> = values.map(|value| value.unwrap().into_view().unwrap()).collect();
            assert!(views.iter().zip(sizes).all(|(view, len)| **view == vec![views[0][0]; len]));
        }
    });
    let mixed = store.get_many(&["a", "missing", "f"]).unwrap();
    let kinds = mixed.iter().map(|value| value.as_ref().err().map(|error| error.kind()));
    assert!(kinds.eq([None, Some(NotFound), None]));
}

#[test]
fn wait_for_returns_what_a_later_writer_puts() {
    let waiter = Role::new(|socket| {
        let store = blockd::Client::connect_to(socket).unwrap();
        assert_eq!(*store.wait_for("late", PATIENCE).unwrap().into_view().unwrap(), *b"here");
    });
    let store = Daemon::start("");
    let waiter = waiter.spawn(store.socket());
    eventually("the waiter has asked in vain", || store.stats().unwrap().misses > 0);
    store.put("late", "here", Level::MEMORY_ONLY).unwrap();
    waiter.finish();
    assert_fails(store.wait_for("never", Duration::from_millis(20)), NotFound, "never");
}

#[test]
fn draft_starts_zeroed_and_is_seen_only_once_published() {
    let store = Daemon::start("--memory 32m");
    for level in Level::SINGLE_COPY {
        for len in SIZES {
            let bytes = noise(len, len);
            let mut draft = store.create("a", Kind::Array, len as u64, level).unwrap();
            assert!(*draft == vec![0; len], "{level}");
            draft.copy_from_slice(&bytes);
            assert!(!store.contains("a").unwrap());
            draft.publish().unwrap();
            assert!(*draft == bytes);
            draft.fill(1);
            assert_holds(&store, "a", &bytes);
            assert_eq!(store.info("a").unwrap().kind, Kind::Array);
            assert_fails(draft.publish(), Invalid, "already ended");
            store.delete("a").unwrap();
        }
    }
    assert_drains(&store);
}

#[test]
fn abandoned_or_dropped_draft_leaves_the_old_value() {
    let store = Daemon::start("--memory 32m");
    for level in Level::SINGLE_COPY {
        store.put("a", "old", level).unwrap();
        let create = || store.create("a", Kind::Bytes, 3 << 20, level).unwrap();
        let mut abandoned = create();
        abandoned.fill(7);
        abandoned.abandon().unwrap();
        create().fill(8);
        assert!(*abandoned == vec![7; 3 * MIB]);
        assert_holds(&store, "a", b"old");
    }
    delete_all(&store);
    assert_drains(&store);
}
