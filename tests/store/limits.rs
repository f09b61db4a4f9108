//! Each stated limit, and clients that break the rules. The daemon's memory stays bounded.

use std::{
    io::{ErrorKind as IoKind, Read, Write},
    os::unix::net::UnixStream,
    sync::Arc,
    thread,
};

use arrow_array::{RecordBatch, RecordBatchOptions, new_empty_array};
use arrow_schema::{DataType, Field, Schema};
use blockd::{
    Client,
    ErrorKind::*,
    Level,
    codec::{MAX_SCHEMA_DEPTH, MAX_SCHEMA_FIELDS},
    types::limits::*,
};

use crate::support::*;

/// What the daemon may take beyond its budget.
const OVERHEAD_BYTES: u64 = 128 << 20;

#[track_caller]
fn assert_is_well_and_small(store: &Daemon) {
    store.put("alive", "yes", Level::DISK_ONLY).unwrap();
    let peak = kernel::status_bytes(store.process.pid(), &["VmHWM"]);
    assert!(peak < OVERHEAD_BYTES, "it took {peak} bytes");
}

fn greeted(store: &Client) -> UnixStream {
    let mut socket = UnixStream::connect(store.socket()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&frame(HELLO)).unwrap();
    next_reply(&mut socket);
    socket
}

fn next_reply(socket: &mut UnixStream) -> String {
    let mut lengths = [[0; 4]; 2];
    socket.read_exact(lengths.as_flattened_mut()).unwrap();
    let mut reply = vec![0; lengths.map(u32::from_le_bytes).iter().sum::<u32>() as usize];
    socket.read_exact(&mut reply).unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

#[test]
fn names_and_batches_at_their_limits_work_and_beyond_them_are_refused() {
    let store = Daemon::start("--memory 64m");
    let (longest, too_long) = ("n".repeat(MAX_NAME_BYTES), "\u{1}".repeat(8 * MIB));
    store.put(&longest, "value", Level::MEMORY_ONLY).unwrap();
    assert_fails(store.put(&too_long, "value", Level::MEMORY_ONLY), Invalid, "the limit is 1024");
    assert_fails(store.get(&too_long), Invalid, "the limit is 1024");
    assert_fails(store.info(&too_long), Invalid, "the limit is 1024");

    let put =
        |names: &[String]| store.put_many(names.iter().map(|n| (&**n, "")), Level::MEMORY_ONLY);
    let long: Vec<_> = (0..17_000).map(|number| format!("{number:01000}")).collect();
    let many: Vec<_> = (0..=MAX_BATCH_NAMES).map(|number| number.to_string()).collect();
    for (names, limit) in [(&long, "at most 16777216 bytes"), (&many, "at most 100000 names")] {
        assert_fails(put(names), Invalid, limit);
        assert_fails(store.get_many(names), Invalid, limit);
        assert_fails(store.delete_many(names), Invalid, limit);
    }
    assert_eq!(store.stats().unwrap().names, 1);
    assert_is_well_and_small(&store);
    put(&many[1..]).unwrap();
    assert!(store.get_many(&many[1..]).unwrap().iter().all(Result::is_ok));
}

#[test]
fn largest_frames_from_many_clients_at_once_are_refused_in_bounded_memory() {
    let store = Daemon::start("");
    let count = MAX_FRAME_BYTES - 8;
    let list = |tag: u8| [vec![tag], postcard::to_stdvec(&count).unwrap(), vec![0; count]].concat();
    let (get, delete) = (frame(&[list(0), vec![0]].concat()), frame(&list(9)));
    thread::scope(|scope| {
        for request in [&get, &delete].repeat(5) {
            let mut socket = greeted(&store);
            scope.spawn(move || {
                socket.write_all(request).unwrap();
                assert!(next_reply(&mut socket).contains("at most 100000 names"));
            });
        }
    });
    assert_is_well_and_small(&store);
}

#[test]
fn frames_that_are_announced_and_never_sent_take_no_memory_and_stall_nobody() {
    let store = Daemon::start("");
    let announce = |len: u32| {
        let mut socket = greeted(&store);
        socket.write_all(&[len.to_le_bytes(), [0; 4]].concat()).unwrap();
        socket
    };
    let _silent: Vec<_> = (0..400).map(|_| announce(500_000)).collect();
    let mut largest = announce(MAX_FRAME_BYTES as u32);
    assert_is_well_and_small(&store);
    let names: Vec<_> = (0..MAX_BATCH_NAMES).map(|number| format!("name {number}")).collect();
    assert_eq!(store.delete_many(&names).unwrap(), 0);
    assert_eq!(largest.read(&mut [0]).unwrap(), 0);
    assert_is_well_and_small(&store);
}

#[test]
fn client_that_never_reads_its_replies_harms_nobody_else() {
    let mut store = Daemon::start("--memory 8m");
    let bytes = noise(1, 5 * MIB);
    store.put_many([("i", &bytes[..60 * KIB]), ("m", &bytes)], Level::MEMORY_ONLY).unwrap();
    let [inline, mut mapped] = [b'i', b'm'].map(|name| {
        let mut socket = greeted(&store);
        socket.write_all(&frame(&[0, 1, 1, name, 0]).repeat(2000)).unwrap();
        socket
    });
    // Its descriptors would pile up, so it is sent away.
    eventually("it is sent away", || {
        mapped.write(&[0]).is_err_and(|e| e.kind() == IoKind::BrokenPipe)
    });
    let mut replies = (0..100).map(|_| next_reply(&mut mapped));
    assert!(replies.any(|reply| reply.contains("without reading its replies")));
    assert_is_well_and_small(&store);
    delete_all(&store);
    assert_drains(&store);
    store.process.stop().unwrap();
    drop(inline);
}

#[test]
fn repeated_request_does_not_take_back_a_name_that_was_given_away_meanwhile() {
    let mut store = Daemon::start("");
    let dataset = store.from_table(numbers(0..9), 1).unwrap();
    let dataset = dataset.checkpoint(Default::default()).unwrap();
    let (none, naming) = (None::<u8>, Some(("a", None::<u8>, 7_u64, None::<u64>)));
    let commit = postcard::to_stdvec(&(20_u8, 5_u8, dataset.id(), none, none, naming)).unwrap();
    let send = |store: &Client| {
        let mut socket = greeted(store);
        socket.write_all(&frame(&commit)).unwrap();
        next_reply(&mut socket);
    };
    send(&store);
    assert_eq!(store.table("a").unwrap().rows(), 9);
    store.kill_and_restart();
    store.put("a", "newer", Level::DISK_ONLY).unwrap();
    send(&store);
    assert_holds(&store, "a", b"newer");
}

#[test]
fn schemas_that_are_too_deep_or_too_wide_are_refused() {
    let store = Daemon::start("");
    let put = |fields: Vec<Field>| {
        let columns = fields.iter().map(|field| new_empty_array(field.data_type())).collect();
        let (schema, options) = (Arc::new(Schema::new(fields)), RecordBatchOptions::new());
        let batch = RecordBatch::try_new_with_options(schema, columns, &options).unwrap();
        store.put("table", &batch, Level::DISK_ONLY)
    };
    let nested =
        |depth| (1..depth).fold(DataType::Int8, |inner, _| DataType::new_list(inner, true));
    put(vec![Field::new("deep", nested(MAX_SCHEMA_DEPTH), true)]).unwrap();
    let too_deep = Field::new("deep", nested(MAX_SCHEMA_DEPTH + 2), true);
    assert_fails(put(vec![too_deep]), Invalid, "more than 56 levels");
    let wide = (0..=MAX_SCHEMA_FIELDS).map(|n| Field::new(n.to_string(), DataType::Null, true));
    assert_fails(put(wide.collect()), Invalid, "the limit is 200000");
    assert_eq!(store.table("table").unwrap().schema().field(0).name(), "deep");
    assert_is_well_and_small(&store);
}

#[test]
fn lineage_is_limited_by_its_partitions_its_parents_and_the_memory_budget() {
    let store = Daemon::start("--memory 1m");
    let source = |partitions| store.source(partitions, |_| Ok(numbers(0..1)));
    assert_fails(source(MAX_PARTITIONS + 1), Invalid, "Choose from 1 to 1000000");
    let first = source(1).unwrap();
    assert_fails(first.union(&vec![first.clone(); MAX_PARENTS]), Invalid, "at most 100000");
    let chain = (0..200_000).fold(first, |parent, _| parent.map_partitions(Ok));
    assert_fails(chain.cache(), StoreFull, "the lineage");
    drop(chain);
    assert_drains(&store);
    assert_is_well_and_small(&store);
}

#[test]
fn connections_beyond_the_limit_are_refused_until_some_close() {
    let store = Daemon::start_under("ulimit -n 256", "");
    let mut clients = Vec::new();
    let refusal = loop {
        match Client::connect_to(store.socket()) {
            Ok(client) => clients.push(client),
            refused => break refused,
        }
    };
    assert_fails(refusal, Unavailable, "its limit of 64 connections");
    for (number, client) in clients.iter().enumerate() {
        let (name, bytes) = (number.to_string(), noise(number, 100 * KIB));
        client.put(&name, &bytes, Level::SINGLE_COPY[number % Level::SINGLE_COPY.len()]).unwrap();
        assert_holds(client, &name, &bytes);
    }
    clients.clear();
    eventually("a client gets in", || Client::connect_to(store.socket()).is_ok());
    assert_is_well_and_small(&store);
}

#[test]
fn daemon_with_no_descriptor_left_gives_errors_and_recovers_with_no_restart() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let mut store = Daemon::start("--memory 64m");
    let levels = [Level::DISK_ONLY, Level::OFF_HEAP, Level::MEMORY_AND_DISK];
    let kinds = levels.map(|level| SIZES.map(|len| (format!("{level} {len}"), level, len)));
    let put = |seed, (name, level, len): &(String, Level, usize)| {
        store.put(name, &noise(seed, *len), *level)
    };
    kinds.as_flattened().iter().for_each(|kind| put(1, kind).unwrap());
    let view = store.get(&kinds[1][2].0).unwrap();

    let (pid, limit) = (Pid::from_raw(store.process.pid() as i32), getrlimit(Resource::Nofile));
    let limit = prlimit(pid, Resource::Nofile, Rlimit { current: Some(8), ..limit }).unwrap();
    let mut refusals = 0;
    for kind @ (name, _, len) in kinds.as_flattened() {
        let stored = put(2, kind);
        let expected = noise(1 + usize::from(stored.is_ok()), *len);
        let read = store.get(name).map(|view| assert!(*view == *expected));
        for error in [stored, read, store.flush()].into_iter().filter_map(Result::err) {
            assert!(error.to_string().contains("ulimit -n"), "{error:?}");
            refusals += 1;
        }
    }
    assert!(refusals > 0);
    store.delete(&kinds[1][2].0).unwrap();
    assert!(store.tier(blockd::Tier::OffHeap).pinned >= view.len() as u64);

    prlimit(pid, Resource::Nofile, limit).unwrap();
    kinds.as_flattened().iter().for_each(|kind| put(3, kind).unwrap());
    store.flush().unwrap();
    store.kill_and_restart();
    kinds
        .as_flattened()
        .iter()
        .for_each(|(name, _, len)| assert_holds(&store, name, &noise(3, *len)));
}
